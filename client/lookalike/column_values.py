"""Reads each column of a table as the kind of value that its field holds, or that its cells show if it is new."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from functools import cached_property

from lookalike.cell_dates import date_in
from lookalike.cell_numbers import Number, number_in
from lookalike.values import Scalar, Value

_NO_VALUE = frozenset({"n/a", "na", "n.a.", "nan", "null", "none", "?", "-", "--", "\u2013", "\u2014"})
_BOOLEANS = {
    **dict.fromkeys(["true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], True),
    **dict.fromkeys(["false", "falsch", "faux", "falso", "onwaar"], False),
}
_ANSWERS = _BOOLEANS | {"yes": True, "1": True, "no": False, "0": False}
_KINDS = {str: "text", bool: "a boolean", int: "a number", float: "a number"}
_GUARDED = re.compile(r'="(.*)"|\'([-+=]?\d[^\']*)', re.DOTALL)
_PHONE = re.compile(r"\+(?:\d{7,}|\d+[ (/-][\d ()/-]+)")
# 00123; digits past 64 bits, as fewer are a number; A17 or 1E5; 978-3-16-148410-0.
_CODE = re.compile(r"0\d[\d /-]*|\d{19,}|(?=.*\d)(?:[A-Za-z]|[\d_-]+[A-Z])[\w/-]*|\d+(?:-\d+){2,}")
_DATE_COLUMN = re.compile(r"(?:.*[ _])?(?:date|datum|taken)(?:[ _].*)?", re.IGNORECASE | re.DOTALL)
_DAY_COUNT = re.compile(r"[1-5]\d{4}(?:[.,]\d+)?")
_MONTH_OR_DIGITS = re.compile(r"(?:19|20)\d\d(?:-[01]\d|[01]\d[0-3]\d)")
_ROUNDED_CODE = re.compile(r"\d(?:[.,]\d{1,5})?E\+(?:1[1-9]|2\d)")
_FORMULA_ERROR = re.compile(r"#(?:REF!|VALUE!|DIV/0!|NUM!|NULL!|NAME\?|BEZUG!|WERT!|#{3,})")
_USE_ISO = "Format the column as YYYY-MM-DD"


@dataclass
class Column:
    name: str
    as_text: bool
    stored: Mapping[str, Value]  # its field's values, by id
    cells: dict[str, int] = field(default_factory=dict)  # the first line of each distinct cell that is not empty
    replaced: list[tuple[str, str]] = field(default_factory=list)  # each cell that overwrites other text, and that text

    @cached_property
    def known(self) -> set[Scalar]:
        return {each for value in self.stored.values() for each in _elements(value)}

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell in self.known or cell.casefold() not in _NO_VALUE]

    def refuse(self, cells: Iterable[str], problem: str) -> None:
        """Raises for the first of these cells, if there is one."""
        for cell in cells:
            raise csv.Error(
                f"line {self.cells[cell]} has {cell[:80]!r} in the column {self.name!r}, {problem}, "
                "or keep the column as text with text= or --text-columns."
            )


def unguarded(cell: str) -> str:
    """Without the ="..." or the apostrophe that keeps a spreadsheet from taking a code for a number."""
    found = _GUARDED.fullmatch(cell)
    return found[1] or found[2] or "" if found else cell


def column_values(columns: Sequence[Column], decimal: str | None, delimiter: str) -> dict[str, Mapping[str, Value]]:
    """For each column, the value of each cell that has one."""
    read = [_texts(column.cells) if column.as_text else _read(column) if column.filled else {} for column in columns]
    numbers = [{cell: each.readings for cell, each in cells.items() if isinstance(each, Number)} for cells in read]
    shown = [_forced(readings) for readings in numbers]
    result: dict[str, Mapping[str, Value]] = {}
    for column, cells, readings, own in zip(columns, read, numbers, shown, strict=True):
        marks = [decimal] if decimal else list(own)[:1] or list(set[str]().union(*shown))
        values = {cell: each for cell, each in cells.items() if not isinstance(each, Number)}
        values |= _settled(column, readings, marks, delimiter)
        if listed := not column.as_text and any(isinstance(value, list) for value in column.stored.values()):
            several = (cell for cell, value in values.items() if re.search(r"[,;|\n\[]", str(value)))
            column.refuse(several, "whose field holds lists. A cell gives one element: set longer lists with `add`")
        result[column.name] = {cell: [value] for cell, value in values.items()} if listed else values
    return result


def _read(column: Column) -> Mapping[str, Scalar | Number]:
    cells = column.filled
    column.refuse(filter(_FORMULA_ERROR.fullmatch, cells), "which is a spreadsheet's error. Correct it")
    rounded = (cell for cell in cells if _ROUNDED_CODE.fullmatch(cell) and cell not in column.known)
    column.refuse(rounded, "which is how a spreadsheet rounds a long code. Export it again as a whole number")
    kinds = {_KINDS[type(each)]: item_id for item_id, value in column.stored.items() for each in _elements(value)}
    if len(kinds) > 1:
        holders = " and ".join(f"{kind} on {item_id!r}" for kind, item_id in kinds.items())
        column.refuse(cells, f"whose field is {holders}. Give it one kind with `update`")
    if "text" in kinds:
        return _dates(column) or _over_text(column)
    if "a boolean" in kinds or (not kinds and 2 * sum(cell.casefold() in _BOOLEANS for cell in cells) > len(cells)):
        words = _ANSWERS if kinds else _BOOLEANS
        column.refuse((cell for cell in cells if cell.casefold() not in words), "among TRUE and FALSE. Correct it")
        return {cell: words[cell.casefold()] for cell in cells}
    return (not kinds and _dates(column)) or _numbers(column) or _texts(column.cells)


def _elements(value: Value) -> Sequence[Scalar]:
    return [value] if isinstance(value, str | int | float) else value


def _texts(cells: Iterable[str]) -> dict[str, str]:
    return {cell: unicodedata.normalize("NFC", text) for cell in cells if (text := unguarded(cell))}


def _forced(readings: Mapping[str, Mapping[str, object]]) -> dict[str, str]:
    """The conventions that some cell can only be read by, each with the first such cell."""
    forced: dict[str, str] = {}
    for cell, options in readings.items():
        if len(options) == 1:
            forced.setdefault(next(iter(options)), cell)
    return forced


def _over_text(column: Column) -> dict[str, str]:
    """Text is stored as it is written, unless a spreadsheet has taken the stored text for another kind."""
    for cell, old in column.replaced:
        with suppress(InvalidOperation):
            if (cell.upper() == old.upper() in ("TRUE", "FALSE")) or (cell[0] != "0" and Decimal(cell) == Decimal(old)):
                column.refuse([cell], f"which is how a spreadsheet rewrites the stored text {old!r}. Restore it")
    dates = {old for old in map(str, column.known) if date_in(old) is not None or _MONTH_OR_DIGITS.fullmatch(old)}
    shapes = set(map(_shape, dates))
    for cell in column.filled if dates == column.known else [cell for cell, old in column.replaced if old in dates]:
        if _DAY_COUNT.fullmatch(cell) or (date_in(cell) is not None and _shape(cell) not in shapes):
            column.refuse([cell], f"whose field holds dates such as {min(dates)!r}. Write it that way")
    words = any(number_in(cell) is None and date_in(cell) is None for cell in column.filled)
    return _texts(column.cells if words else column.filled)


def _shape(date: str) -> str:
    return re.sub(r"\d+", "0", re.sub(r"[A-Za-z]{2,}", "a", date))


def _dates(column: Column) -> dict[str, str] | None:
    """None for a column of text, and for a field that holds dates in a spelling of its own."""
    found = {cell: readings for cell in column.filled if (readings := date_in(cell)) is not None}
    stored = {old: iso.get("day", "?") for old in map(str, column.known) if (iso := date_in(old)) is not None}
    zoned = any(iso[-1] == "Z" for readings in found.values() for iso in readings.values())
    own_spelling = any(old != iso and iso[-1] != "Z" for old, iso in stored.items())
    by_name = _DATE_COLUMN.fullmatch(column.name) and all(map(_DAY_COUNT.fullmatch, column.filled))
    by_cells = len(found) == len(column.filled)
    dated = stored and (by_cells or len(stored) == len(column.known)) if column.known else by_cells or by_name
    # Left as text, times with zones would sort wrongly, so a few other cells among them are refused.
    if (own_spelling or not dated) and not (zoned and 2 * len(found) >= len(column.filled)):
        return None
    column.refuse(filter(_DAY_COUNT.fullmatch, column.filled), f"which is a spreadsheet's count of days. {_USE_ISO}")
    column.refuse((cell for cell in column.filled if cell not in found), "among dates. Correct it")
    unreadable = (cell for cell, readings in found.items() if not readings)
    column.refuse(unreadable, "a date without its century, or with a zone's name. Write it as 2024-02-13T14:05+01:00")
    forced = _forced(found)
    first = next(iter(forced), None)
    for cell, readings in found.items():
        if first and first not in readings:
            column.refuse([cell], f"but {forced[first]!r} has the {first} first. {_USE_ISO}")
        if not first and readings["day"] != readings["month"]:
            column.refuse([cell], f"which could be {readings['day']} or {readings['month']}. {_USE_ISO}")
    return _comparable(column, {cell: readings[first or "day"] for cell, readings in found.items()}, stored)


def _comparable(column: Column, dates: Mapping[str, str], stored: Mapping[str, str]) -> dict[str, str]:
    """The dates, spelt so that as text they sort in order of time, among themselves and with the stored ones."""
    # An example of a time, by whether it has a zone.
    held = {iso[-1] == "Z": old for old, iso in stored.items() if "T" in iso}
    seen = dict(held) if len(held) == 1 else {}
    for cell, iso in dates.items():
        if "T" in iso and seen.setdefault(iso[-1] == "Z", cell) and len(seen) > 1:
            column.refuse([cell], f"beside {seen[iso[-1] != 'Z']!r}, and only one has a zone. Give all a zone, or none")
    if stored and not held:
        dates = {cell: iso.removesuffix("T00:00:00") for cell, iso in dates.items()}
    utc = "+00:00" if any(old.endswith("+00:00") for old in stored) else "Z"
    # Z sorts after a decimal point, so all the fractions of a second need one length.
    width = max(map(len, dates.values())) - 1
    return {
        cell: f"{iso[:19]}.{iso[20:-1]}".ljust(width, "0").rstrip(".") + utc if iso[-1] == "Z" else iso
        for cell, iso in dates.items()
    }


def _numbers(column: Column) -> dict[str, Number] | None:
    found = {cell: number for cell in column.filled if (number := number_in(cell)) and not _PHONE.fullmatch(cell)}
    others = [cell for cell in column.filled if cell not in found]
    # One typing error must not turn a column of prices into text, which no filter on numbers would find.
    amounts = any(each.unit or "." in cell or "," in cell for cell, each in found.items())
    codes = (form.fullmatch(cell) for cell in others if len(cell) < 200 for form in (_CODE, _PHONE, _GUARDED))
    if not column.known and (len(others) > len(found) or (not amounts and any(codes))):
        return None
    column.refuse(others, "whose field holds numbers. Correct it" if column.known else "among numbers. Correct it")
    units: dict[str, str] = {}
    for cell, number in found.items():
        if any(number.readings.values()):
            units.setdefault(number.unit, cell)
    # A price without its sign is still a price, but 15 beside 20% may be 15% or 1500%.
    if examples := [cell for unit, cell in units.items() if unit or "%" in units]:
        column.refuse(examples[1:], f"in another unit than {examples[0]!r}. Use one unit")
    return found


def _settled(
    column: Column, numbers: Mapping[str, Mapping[str, int | float]], marks: list[str], delimiter: str
) -> dict[str, Scalar]:
    """Each number under the one decimal mark that is known, and as an int or a float if the stored ones all are."""
    values: dict[str, Scalar] = {}
    types = set(map(type, column.known))
    # Where commas part the cells, a point is the decimal mark, unless the table or a field of counts shows otherwise.
    point = delimiter == "," and not marks and types != {int}
    for cell, readings in numbers.items():
        if len(marks) == 1 and marks[0] not in readings:
            column.refuse([cell], f"whose decimal mark is {marks[0]!r}. Write all its numbers one way")
        if len(marks) != 1 and len(set(readings.values())) > 1 and not (point and "." in cell):
            fix = "Give the decimal mark, '.' or ',', with decimal= or --decimal"
            column.refuse([cell], f"which could be {readings['.']} or {readings[',']}. {fix}")
        value = readings[marks[0] if len(marks) == 1 else next(iter(readings))]
        alike = float(value) if types == {float} else int(value) if types == {int} and abs(value) < 2**63 else value
        values[cell] = alike if alike == value else value
    return values
