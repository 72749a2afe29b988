"""Tells apart the versions of a class that is edited in a notebook, where nobody raises a `version`."""

import hashlib
from collections.abc import Iterator
from types import CodeType, FunctionType

_CONSTANTS = int, float, str, bytes, type(None)


def stamped(label: str, kind: type) -> str:
    """The label, followed by a digest of the class's code if it was defined in a notebook or a script."""
    if kind.__module__ != "__main__":
        return label
    return f"{label}+{hashlib.sha256(ascii(list(_parts(kind, set()))).encode()).hexdigest()[:12]}"


def _parts(value: object, seen: set[object]) -> Iterator[object]:
    """Follows the notebook's own classes and functions, and the constants that they name."""
    if isinstance(value, _CONSTANTS):
        yield value
    elif isinstance(value, tuple):
        for part in value:
            yield from _parts(part, seen)
    elif isinstance(value, staticmethod | classmethod):
        yield from _parts(value.__func__, seen)
    elif isinstance(value, property):
        yield from _parts(value.fget, seen)
    elif isinstance(value, type | FunctionType) and value.__module__ == "__main__" and value not in seen:
        seen.add(value)
        if isinstance(value, FunctionType):
            yield from _parts(value.__defaults__, seen)
            yield from _code_parts(value.__code__, value.__globals__, seen)
        else:
            members = [one for name, one in vars(value).items() if callable(one) or not name.startswith("__")]
            yield from _parts((*value.__bases__, *members), seen)


def _code_parts(code: CodeType, names: dict[str, object], seen: set[object]) -> Iterator[object]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        yield from _code_parts(constant, names, seen) if isinstance(constant, CodeType) else _parts(constant, seen)
    # Attributes are among `co_names` too, so of the variables only those in capitals count: `size` may be anything.
    named = [names[name] for name in code.co_names if name in names and (name.isupper() or callable(names[name]))]
    yield from _parts(tuple(named), seen)
