"""Reads each column of a table as the kind of value that its field holds, or that its cells show if it is new."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import ROUND_DOWN, Context, Decimal
from functools import cached_property
from math import isclose

from lookalike.cell_dates import date_in, same_date, spelling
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
# Text such as 3-4, 2023-04 or SEPT2, which a spreadsheet takes for a date, and how it then shows it: 04-Mar or Apr-23.
_PART_DATE = re.compile(r"(?i)(?:\d+[-/.]|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W?)\d+")
_SHORT_DATE = re.compile(r"\d\d?\W+[^\W\d]{3,4}\.?|[^\W\d]{3,4}\W+\d\d")
_EXCEL_PRECISION = Context(prec=15, rounding=ROUND_DOWN)
_ROUNDED_CODE = re.compile(r"\d(?:[.,]\d{1,5})?E\+(?:1[1-9]|2\d)")
_FORMULA_ERROR = re.compile(r"#[^\sa-z]+[!?]|#{3,}|(?:Err|Fehler):\d{3}")
_USE_ISO = "Format the column as YYYY-MM-DD"


@dataclass
class Column:
    name: str
    as_text: bool
    cells: Mapping[str, int]  # the first line of each distinct cell that is not empty
    stored: Mapping[str, Value]  # the field's values by id, on the table's items and on a sample of the others
    writes: Sequence[tuple[str, Value | None]]  # for each of the table's items, its cell and the value that it has
    left: Sequence[Value]  # the stored values that the table does not replace

    @cached_property
    def known(self) -> set[Scalar]:
        return {each for value in self.stored.values() for each in _elements(value)}

    @cached_property
    def known_dates(self) -> dict[str, str]:
        """The dates among the stored text, each in ISO 8601 if it has a reading."""
        readings = ((old, date_in(old)) for old in self.known if isinstance(old, str))
        return {old: iso.get("day", "?") for old, iso in readings if iso is not None}

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if not is_placeholder(cell)]

    def refuse(self, cells: Iterable[str], problem: str) -> None:
        """Raises for the first of these cells, if there is one."""
        for cell in cells:
            raise csv.Error(
                f"line {self.cells[cell]} has {cell[:80]!r} in the column {self.name!r}, {problem}, "
                "or keep the column as text with text= or --text-columns."
            )


def is_placeholder(cell: str) -> bool:
    """Whether the cell is empty among numbers, booleans or dates."""
    return cell.casefold() in _NO_VALUE


def unguarded(cell: str) -> str:
    """Without the ="..." or the apostrophe that keeps a spreadsheet from taking a code for a number."""
    found = _GUARDED.fullmatch(cell)
    return found[1] or found[2] or "" if found else cell


def column_values(columns: Sequence[Column], decimal: str | None, delimiter: str) -> dict[str, Mapping[str, Value]]:
    """For each column, the value of each cell that has one."""
    read = [_texts(column.cells) if column.as_text else _read(column) for column in columns]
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
    if _takes_dates(column) and kinds.keys() <= {"text"}:
        return _dates(column)
    if "text" in kinds:
        _refuse_rewritten(column)
        return _texts(column.cells)
    if "a boolean" in kinds or (not kinds and 2 * sum(cell.casefold() in _BOOLEANS for cell in cells) > len(cells)):
        words = _ANSWERS if kinds else _BOOLEANS
        column.refuse((cell for cell in cells if cell.casefold() not in words), "among TRUE and FALSE. Correct it")
        return {cell: words[cell.casefold()] for cell in cells}
    numbers = _numbers(column)
    return _texts(column.cells) if numbers is None else numbers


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


def _refuse_rewritten(column: Column) -> None:
    """Text is stored as it is written, unless a spreadsheet has taken it for a number or a date."""
    writes = [(cell, old if isinstance(old, str) else "") for cell, old in column.writes if cell != old]
    for cell, old in writes:
        if old and _is_rewriting(cell, old):
            column.refuse([cell], f"which is how a spreadsheet rewrites the stored text {old!r}. Restore it")
    if dates := column.known_dates:
        mostly_dates = 2 * len(dates) > len(column.known)
        writes = [(cell, old) for cell, old in writes if mostly_dates or old in dates]
        problem = f"whose field holds dates such as {min(dates)!r}. Write it that way"
        column.refuse((cell for cell, _ in writes if _DAY_COUNT.fullmatch(cell)), problem)
        writes = [(cell, old) for cell, old in writes if date_in(cell) is not None]
        # Dates in another format do no harm if none of them differs from the stored one, which is then kept.
        if not all(same_date(cell, old) for cell, old in writes):
            usual = {trait for date in dates for trait in spelling(date).items()}
            shown = {name for name, _ in usual}
            odd = (cell for cell, _ in writes for name, _ in spelling(cell).items() - usual if name in shown)
            column.refuse(odd, problem)


def _is_rewriting(cell: str, old: str) -> bool:
    if cell.upper() == old.upper() in ("TRUE", "FALSE"):
        return True
    if _PART_DATE.fullmatch(old):
        shortened = _SHORT_DATE.fullmatch(cell) and not _SHORT_DATE.fullmatch(old)
        if shortened or _DAY_COUNT.fullmatch(cell) or date_in(cell) is not None:
            return True
    with suppress(ArithmeticError):
        new, exact = (Decimal(text.replace(",", ".")) for text in (cell, old))
        restores_zeros = re.match(r"0\d", cell)
        return not restores_zeros and new in (exact, _EXCEL_PRECISION.plus(exact))
    return False


def _takes_dates(column: Column) -> bool:
    """False for text, and for a field that holds dates in a format of its own."""
    found = [readings for cell in column.filled if (readings := date_in(cell)) is not None]
    zoned = any(iso.endswith("Z") for readings in found for iso in readings.values())
    if zoned and 2 * len(found) >= len(column.filled):
        return True  # left as text, times with zones would sort wrongly
    if column.known:
        return column.known == {old for old, iso in column.known_dates.items() if old == iso or iso.endswith("Z")}
    day_counts = _DATE_COLUMN.fullmatch(column.name) and all(map(_DAY_COUNT.fullmatch, column.filled))
    return len(found) == len(column.filled) or bool(day_counts)


def _dates(column: Column) -> dict[str, str]:
    found = {cell: readings for cell in column.filled if (readings := date_in(cell)) is not None}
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
    dates = {cell: readings[first or "day"] for cell, readings in found.items()}
    # An example of a time, by whether it has a zone.
    held = {iso.endswith("Z"): old for old, iso in column.known_dates.items() if "T" in iso}
    seen = dict(held) if len(held) == 1 else {}
    for cell, iso in dates.items():
        if "T" in iso and seen.setdefault(iso.endswith("Z"), cell) and len(seen) > 1:
            column.refuse([cell], f"beside {seen[iso[-1] != 'Z']!r}, and only one has a zone. Give all a zone, or none")
    if column.known and not held:
        dates = {cell: iso.removesuffix("T00:00:00") for cell, iso in dates.items()}
    return dates | _in_utc(column, {cell: iso for cell, iso in dates.items() if iso.endswith("Z")})


def _in_utc(column: Column, times: Mapping[str, str]) -> dict[str, str]:
    """The times, spelt so that as text they sort in order, among themselves and with those left on other items."""
    stored = column.known_dates
    left = {old: stored[old] for old in map(str, column.left) if stored.get(old, "").endswith("Z")}
    # Z sorts after a decimal point, so with it all the fractions of a second need one length.
    width = max(map(len, [*times.values(), *left.values()]), default=0) - 1
    plus_zero = any(old.endswith("+00:00") for old in left or stored)

    def spelt(iso: str) -> str:
        return f"{iso[:-1]}+00:00" if plus_zero else f"{iso[:19]}.{iso[20:-1]}".ljust(width, "0").rstrip(".") + "Z"

    for old in (old for old, iso in left.items() if spelt(iso) != old):
        column.refuse(times, f"which in UTC would not sort with another item's {old!r}. Give every item's time")
    return {cell: spelt(iso) for cell, iso in times.items()}


def _numbers(column: Column) -> dict[str, Number] | None:
    """None for a new column of text or codes."""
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
    for cell, old in column.writes:
        if cell in found and isinstance(old, int | float) and old and _mistakes_percent(found[cell], old):
            column.refuse([cell], f"over the stored {old}, but 15% is stored as 0.15. Write it as before")
    return found


def _mistakes_percent(number: Number, old: float) -> bool:
    if number.unit == "%":
        return any(isclose(new * 100, old) for new in number.readings.values())
    # Only a fraction is taken for a percentage: a stock may well go from 1 to 100.
    return not number.unit and abs(old) < 1 and any(isclose(new, old * 100) for new in number.readings.values())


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
