"""Spoils good requests, by their descriptors, and makes up filters."""

import json
import math
import struct

from google.protobuf.descriptor import FieldDescriptor as Field

from tests.support.making import png

TEXTS = [
    *[
        "",
        " ",
        "\0",
        "a\0b",
        "../x",
        "é" * 300,
        "x" * 5000,
        "%s{0}",
        "\U0010ffff",
        "$",
        "$and",
        "{}",
        "[]",
        "null",
        "-1",
    ],
    *["photos", "vectors", "new", "0", "1", "00000", "00001", "n", "tags", "picture.width", "swatch", "top", "l2"],
]
BYTES = [
    *[b"", b"\0", bytes(4), bytes(32), b"\xff" * 32, b"\xff" * 48, bytes(300_000), png(1), png(1)[:60]],
    *[struct.pack("<f", value) * n for value in (1, -1e15, 1e-44, 1e-20, 3e38, math.inf) for n in (1, 4, 8, 12, 16)],
]
UNSIGNED = [0, 1, 2, 7, 100, 9999, 10_000, 10_001, 2**31, 2**32 - 1]
NUMBERS = [0.0, -0.0, 1e-320, 1e-9, 0.25, 0.5, 0.999999, 1.0, -1.0, 1e9, 1e308, math.inf, -math.inf, math.nan]
SCALARS = {
    Field.TYPE_STRING: TEXTS,
    Field.TYPE_BYTES: BYTES,
    Field.TYPE_BOOL: [False, True],
    Field.TYPE_UINT32: UNSIGNED,
    Field.TYPE_UINT64: [*UNSIGNED, 2**63, 2**64 - 1],
    Field.TYPE_INT64: [*UNSIGNED, -1, -(2**63), 2**63 - 1],
    Field.TYPE_DOUBLE: NUMBERS,
}
OPERATORS = ["$eq", "$ne", "$gt", "$gte", "$lt", "$lte", "$in", "$nin", "$exists", "$not", "$and", "$or", "$regex"]


class Fuzzer:
    def __init__(self, rng, words):
        """`words` has more values for text fields and the keys of maps, by the field's name."""
        self.rng, self.words = rng, words

    def spoil(self, message, depth=0):
        """Changes one field, at any depth."""
        rng = self.rng
        if not message.DESCRIPTOR.fields or depth > 6:
            return
        present = [field for field, _ in message.ListFields() if field.message_type]
        field = rng.choice([*message.DESCRIPTOR.fields, *present, *present])
        value = getattr(message, field.name)
        if rng.random() < 0.08:
            message.ClearField(field.name)
        elif field.message_type and field.message_type.GetOptions().map_entry:
            self.spoil(value[self._scalar(field, "", Field.TYPE_STRING)], depth + 1)
        elif field.message_type and hasattr(value, "add"):
            self.spoil(rng.choice(value) if value and rng.random() < 0.7 else value.add(), depth + 1)
            value.extend([value[0]] * rng.choice([0, 0, 0, 0, 1, 8, 70]))
        elif field.message_type:
            value.SetInParent()
            self.spoil(value, depth + 1)
        elif hasattr(value, "extend"):
            value.extend([self._scalar(field, "", field.type)] * rng.choice([1, 1, 1, 2, 2001]))
        else:
            setattr(message, field.name, self._scalar(field, value, field.type))

    def _scalar(self, field, old, kind):
        rng = self.rng
        if field.name == "where":
            return self.filter()
        if field.name in self.words and rng.random() < 0.8:
            return rng.choice(self.words[field.name])
        if old and isinstance(old, bytes | str) and rng.random() < 0.4:
            return self.damaged(old) if isinstance(old, bytes) else self.damaged(old.encode()).decode(errors="ignore")
        return rng.choice(SCALARS[kind])

    def damaged(self, data):
        rng, data = self.rng, bytearray(data)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.choice([0, 1, 1, 1, 4, len(data)])] = rng.choice([rng.randbytes(1), b"9", b"-", b""])
        return bytes(data)

    def filter(self):
        text = json.dumps(self._clause(0))
        return self.damaged(text.encode()).decode(errors="ignore") if self.rng.random() < 0.2 else text

    def _clause(self, depth):
        rng = self.rng
        if depth < 4 and rng.random() < 0.3:
            inner = [self._clause(depth + 1) for _ in range(rng.randint(1, 3))]
            return rng.choice([{"$and": inner}, {"$or": inner}, {"$not": inner[0]}, {rng.choice(OPERATORS): inner}])
        name = rng.choice(["n", "n", "tags", "picture.width", "picture.taken", rng.choice(TEXTS)])
        return {name: rng.choice([self._value(0), {rng.choice(OPERATORS): self._value(0)}])}

    def _value(self, depth):
        rng = self.rng
        if depth < 3 and rng.random() < 0.3:
            values = [self._value(depth + 1) for _ in range(rng.randint(0, 3))]
            return rng.choice([values, values, {rng.choice(OPERATORS): each for each in values}])
        odd = [None, True, False, "\ud800", 2**63 - 1, 2**63, -(2**63), 10**400]
        return rng.choice(rng.choice([TEXTS, NUMBERS, UNSIGNED, odd]))
