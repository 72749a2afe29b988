"""Gives each column of a table one kind of value: numbers, booleans, dates or text."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import TypeVar

from lookalike.cell_dates import date_in
from lookalike.cell_numbers import Number, number_in
from lookalike.values import Scalar

T = TypeVar("T")
# A column's distinct cells that are not empty, each with the first line that has it.
Cells = Mapping[str, int]

_AS_TEXT = "keep the column as text with text= or --text-columns"
_NO_VALUE = frozenset({"n/a", "#n/a", "#nv", "na", "n.a.", "nan", "null", "none", "?", "-", "--", "\u2013", "\u2014"})
_BOOLEANS = {
    **dict.fromkeys(["true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], True),
    **dict.fromkeys(["false", "falsch", "faux", "falso", "onwaar"], False),
}
_GUARDED = re.compile(r'="(.*)"|\'([-+=]?\d[^\']*)', re.DOTALL)
_CODE = re.compile(
    r"""0\d[\d /-]*                       # 00123
      | \d{19,}                           # past 64 bits, as shorter ones are numbers
      | (?=.*\d)(?:[A-Za-z]|[\d_-]+[A-Z])[\w/-]*   # A17, 1E5
      | \d+(?:-\d+){2,}                   # 978-3-16-148410-0""",
    re.VERBOSE,
)
_PHONE = re.compile(r"\+(?:\d{7,}|\d+[ (/-][\d ()/-]+)")
_DATE_COLUMN = re.compile(r"(?:.*[ _])?(?:date|datum|taken)(?:[ _].*)?", re.IGNORECASE | re.DOTALL)
_DAY_COUNT = re.compile(r"[1-5]\d{4}(?:[.,]\d+)?")
_ROUNDED_CODE = re.compile(r"\d(?:[.,]\d{1,5})?E\+(?:1[1-9]|2\d)")


class CellError(Exception):
    """A cell that cannot be read without a guess."""

    def __init__(self, column: str, cells: Cells, cell: str, problem: str) -> None:
        super().__init__(f"line {cells[cell]} has {cell[:80]!r} in the column {column!r}, {problem}.")


def unguarded(cell: str) -> str:
    """Without the ="..." or the apostrophe that keeps a spreadsheet from taking a code for a number."""
    found = _GUARDED.fullmatch(cell)
    return found[1] or found[2] or "" if found else cell


def column_values(
    columns: Mapping[str, Cells], text: Collection[str], decimal: str | None, delimiter: str
) -> dict[str, Mapping[str, Scalar]]:
    """For each column, the value of each cell that has one."""
    values: dict[str, Mapping[str, Scalar]] = {}
    numeric: dict[str, dict[str, Number]] = {}
    for name, cells in columns.items():
        filled = {cell: line for cell, line in cells.items() if cell.casefold() not in _NO_VALUE}
        if name in text:
            values[name] = _texts(cells)
        elif not filled:
            values[name] = {}
        elif booleans := _booleans(name, filled):
            values[name] = booleans
        elif dates := _dates(name, filled):
            values[name] = dates
        elif numbers := _numbers(name, filled):
            numeric[name] = numbers
        else:
            values[name] = _texts(cells)
    shown = {name: _forced({cell: each.readings for cell, each in found.items()}) for name, found in numeric.items()}
    in_table = {mark for marks in shown.values() for mark in marks}
    for name, numbers in numeric.items():
        marks = [decimal] if decimal else list(shown[name])[:1] or list(in_table)
        values[name] = _read_numbers(name, columns[name], numbers, marks, delimiter)
    return values


def _texts(cells: Cells) -> dict[str, str]:
    return {cell: unicodedata.normalize("NFC", text) for cell in cells if (text := unguarded(cell))}


def _forced(readings: Mapping[str, Mapping[str, T]]) -> dict[str, str]:
    """The conventions that some cell can only be read by, each with the first such cell."""
    forced: dict[str, str] = {}
    for cell, options in readings.items():
        if len(options) == 1:
            forced.setdefault(next(iter(options)), cell)
    return forced


def _booleans(name: str, cells: Cells) -> dict[str, bool] | None:
    found = {cell: _BOOLEANS[cell.casefold()] for cell in cells if cell.casefold() in _BOOLEANS}
    if 2 * len(found) <= len(cells):
        return None
    if stray := next((cell for cell in cells if cell not in found), None):
        raise CellError(name, cells, stray, f"among TRUE and FALSE. Correct or empty it, or {_AS_TEXT}")
    return found


def _dates(name: str, cells: Cells) -> dict[str, str] | None:
    fix = f"Format the column as YYYY-MM-DD, or {_AS_TEXT}"
    if _DATE_COLUMN.fullmatch(name) and all(map(_DAY_COUNT.fullmatch, cells)):
        raise CellError(name, cells, next(iter(cells)), f"which is a spreadsheet's count of days. {fix}")
    found = {}
    for cell in cells:
        if (readings := date_in(cell)) is None:
            return None
        found[cell] = readings
    forced = _forced(found)
    first = next(iter(forced), None)
    for cell, readings in found.items():
        if not readings:
            raise CellError(name, cells, cell, f"a date without its century. {fix}")
        if first and first not in readings:
            raise CellError(name, cells, cell, f"but {forced[first]!r} has the {first} first. {fix}")
        if not first and readings["day"] != readings["month"]:
            raise CellError(name, cells, cell, f"which could be {readings['day']} or {readings['month']}. {fix}")
    return {cell: readings[first or "day"] for cell, readings in found.items()}


def _numbers(name: str, cells: Cells) -> dict[str, Number] | None:
    if rounded := next(filter(_ROUNDED_CODE.fullmatch, cells), None):
        fix = f"Format the column as text or as a whole number and export it again, or {_AS_TEXT}"
        raise CellError(name, cells, rounded, f"which is how a spreadsheet rounds a long code. {fix}")
    found = {cell: number for cell in cells if (number := number_in(cell)) and not _PHONE.fullmatch(cell)}
    others = [cell for cell in cells if cell not in found]
    if len(others) > len(found):
        return None
    if others:
        # One typing error must not turn a column of prices into text, which no filter on numbers would find.
        amounts = any(each.unit or "." in cell or "," in cell for cell, each in found.items())
        if not amounts and any(map(_is_code, others)):
            return None
        raise CellError(name, cells, others[0], f"among numbers. Correct or empty it, or {_AS_TEXT}")
    _check_one_unit(name, cells, found)
    return found


def _is_code(cell: str) -> bool:
    return len(cell) < 200 and any(pattern.fullmatch(cell) for pattern in (_CODE, _PHONE, _GUARDED))


def _check_one_unit(name: str, cells: Cells, numbers: Mapping[str, Number]) -> None:
    units: dict[str, str] = {}
    for cell, number in numbers.items():
        if any(number.readings.values()):
            units.setdefault(number.unit, cell)
    # A price without its sign is still a price, but 15 beside 20% may be 15% or 1500%.
    if "%" not in units:
        units.pop("", None)
    if len(units) > 1:
        first, second, *_ = units.values()
        raise CellError(name, cells, second, f"in another unit than {first!r}. Use one unit, or {_AS_TEXT}")


def _read_numbers(
    name: str, cells: Cells, numbers: Mapping[str, Number], marks: list[str], delimiter: str
) -> dict[str, Scalar]:
    values: dict[str, Scalar] = {}
    for cell, (readings, _) in numbers.items():
        if len(marks) == 1:
            if marks[0] not in readings:
                fix = f"Write all its numbers one way, or {_AS_TEXT}"
                raise CellError(name, cells, cell, f"whose decimal mark is {marks[0]!r}. {fix}")
            values[cell] = readings[marks[0]]
        # Where commas part the cells, a point is the decimal mark unless the table shows otherwise.
        elif len(set(readings.values())) == 1 or (delimiter == "," and not marks and "." in cell):
            values[cell] = readings["."]
        else:
            fix = "Give the decimal mark, '.' or ',', with decimal= or --decimal"
            raise CellError(name, cells, cell, f"which could be {readings['.']} or {readings[',']}. {fix}")
    return values
