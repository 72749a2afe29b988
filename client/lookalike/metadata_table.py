"""Metadata from a table, in which one column says what each row describes."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lookalike.column_values import CellError, column_values, unguarded
from lookalike.errors import invalid
from lookalike.file_matching import NoMatch, match_files
from lookalike.tables import letters, read_table
from lookalike.values import Value

# In order of preference.
_FILE_COLUMNS = ("path", "file path", "full path", "source file", "file", "file name", "image", "photo", "picture")
FILE_KEYS = (*_FILE_COLUMNS, "image path", "image file", "image name", "id", "name")
ITEM_KEYS = ("id", "item id", *(name for name in FILE_KEYS if name != "id"))
PICTURE_FIELDS = ("picture.width", "picture.height", "picture.format", "picture.file_size", "picture.taken")


@dataclass(frozen=True)
class MetadataTable:
    """A CSV file, and how to read it.

    `key` is the column that names the file or item; by default it is found by its usual names. The columns in `text`
    stay text whatever they hold. `decimal` is needed only where the numbers do not show it.
    """

    path: str | os.PathLike[str]
    key: str | None = None
    encoding: str = "utf-8"
    text: Sequence[str] = ()
    decimal: Literal[".", ","] | None = None


TableSource = MetadataTable | str | os.PathLike[str]


@dataclass(frozen=True)
class UnmatchedRow:
    """A row that changed nothing, because its key names nothing or is ambiguous."""

    line: int
    key: str
    reason: str


@dataclass(frozen=True)
class KeyedRow:
    line: int
    key: str
    fields: dict[str, Value]


@dataclass(frozen=True)
class KeyedRows:
    path: Path
    rows: list[KeyedRow]

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(row.key for row in self.rows if row.key))

    def files(self, ids: Collection[str], roots: Sequence[Path]) -> dict[str, Sequence[str] | NoMatch]:
        """The file that each key names."""
        found = match_files(self.keys, ids, self.path.parent.resolve(), roots)
        return {key: [match] if isinstance(match, str) else match for key, match in found.items()}

    def assigned(
        self, matches: Mapping[str, Sequence[str] | NoMatch]
    ) -> tuple[dict[str, dict[str, Value]], list[UnmatchedRow]]:
        """The fields of each id, given the ids of each key. Rows for one id are joined, unless they disagree."""
        metadata: dict[str, dict[str, Value]] = {}
        unmatched = []
        for row in self.rows:
            ids = matches[row.key] if row.key else NoMatch("its key is empty")
            if isinstance(ids, NoMatch):
                unmatched.append(UnmatchedRow(row.line, row.key, ids.reason))
                continue
            for item_id in ids:
                fields = metadata.setdefault(item_id, {})
                for name, value in row.fields.items():
                    if fields.setdefault(name, value) != value:
                        raise invalid(
                            f"Cannot read {self.path}: line {row.line} gives {row.key!r} the {name!r} {value!r}, but "
                            f"line {self._first_line(matches, item_id, name)} gives it {fields[name]!r}. Keep one."
                        )
        return metadata, unmatched

    def _first_line(self, matches: Mapping[str, Sequence[str] | NoMatch], item_id: str, field: str) -> int:
        keys = {key for key, ids in matches.items() if not isinstance(ids, NoMatch) and item_id in ids}
        return next(row.line for row in self.rows if row.key in keys and field in row.fields)


def metadata_for_files(
    table: TableSource, ids: Collection[str], roots: Sequence[Path]
) -> tuple[dict[str, dict[str, Value]], list[UnmatchedRow]]:
    """The fields for each of the files with these ids that has a row, and the rows that name none of them."""
    rows = read_rows(table, FILE_KEYS)
    given = [Path(root).expanduser() for root in roots]
    return rows.assigned(rows.files(ids, [(root if root.is_dir() else root.parent).resolve() for root in given]))


def read_rows(source: TableSource, usual_keys: Sequence[str]) -> KeyedRows:
    """Reads and checks the whole table."""
    table = _checked(source)
    path = Path(os.path.expanduser(table.path))  # noqa: PTH111 - Path's raises on an unknown user
    keys = [table.key] if table.key else usual_keys
    read = read_table(path, (), table.encoding, one_of=keys)
    key = next(column for name in keys for column in read.columns if letters(column) == letters(name))
    names = [name for name in read.columns if name != key]
    for name in names:
        if name.startswith("$") or name in PICTURE_FIELDS:
            why = "is read from the picture" if name in PICTURE_FIELDS else "starts with $"
            raise invalid(f"Cannot read {path}: the column {name!r} {why}. Rename it.", "INVALID_METADATA")
    text = [table.text] if isinstance(table.text, str) else table.text
    if unknown := [name for name in text if letters(name) not in map(letters, read.columns)]:
        raise invalid(f"{path} has no column {unknown[0]!r} to keep as text. It has {', '.join(read.columns)}.")
    columns: dict[str, dict[str, int]] = {name: {} for name in names}
    # Rows without a key hold totals and notes, which say nothing of a column's kind.
    for row in read.rows:
        for name in names if row.cells[key] else ():
            if cell := row.cells[name]:
                columns[name].setdefault(cell, row.line)
    try:
        as_text = [name for name in names if letters(name) in map(letters, text)]
        values = column_values(columns, as_text, table.decimal, read.delimiter)
    except CellError as error:
        raise invalid(f"Cannot read {path}: {error}") from None
    rows = [
        KeyedRow(
            row.line,
            unguarded(row.cells[key]),
            {name: value for name in names if (value := values[name].get(row.cells[name])) is not None},
        )
        for row in read.rows
    ]
    return KeyedRows(path, rows)


def _checked(source: TableSource) -> MetadataTable:
    table = source if isinstance(source, MetadataTable) else MetadataTable(source)
    if not isinstance(table.path, str | os.PathLike):
        raise invalid(f"A table is a CSV file's path or a MetadataTable, not a {type(table.path).__name__}.")
    if table.decimal not in (None, ".", ","):
        raise invalid(f"The decimal mark is '.' or ',', not {table.decimal!r}.")
    return table
