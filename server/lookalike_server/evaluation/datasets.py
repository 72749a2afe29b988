"""Reads labelled items: a folder of categories, a table of labels or captions, or a file of vectors."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import NamedTuple, Self
from unicodedata import normalize
from zipfile import BadZipFile

import numpy as np

from lookalike import Failure, Item, id_of, path_of
from lookalike._ingest.folders import list_pictures
from lookalike._tables.csv_file import Row, read_table
from lookalike._types.files import expanded
from lookalike._types.pictures import unreadable
from lookalike.errors import invalid

Labels = Mapping[str, frozenset[str]]
_EDGES = "left", "top", "right", "bottom"
_CAPTIONS = "captions.csv"


class Query(NamedTuple):
    """What has the role `query`. It is searched with, and never stored."""

    item: Item
    labels: frozenset[str]


class Box(NamedTuple):
    """Where a label's thing lies in an item: left, top, right and bottom, in fractions."""

    id: str
    label: str
    edges: tuple[float, float, float, float]


class Caption(NamedTuple):
    """A text that describes an item."""

    id: str
    text: str


@dataclass(frozen=True)
class Dataset:
    """`items`, their `labels` and `queries` are by id. An item without labels is never relevant."""

    path: Path
    items: Mapping[str, Item]
    labels: Labels
    failed: tuple[Failure, ...] = ()
    queries: Mapping[str, Query] = field(default_factory=dict)
    boxes: tuple[Box, ...] = ()
    captions: tuple[Caption, ...] = ()

    @property
    def dimensions(self) -> int:
        """The length of its vectors, or 0 if it has pictures."""
        vector = next(iter(self.items.values())).vector
        return 0 if vector is None else len(vector)

    def only(self, ids: Iterable[str]) -> Self:
        """Keeps these items. A query that would lose all its right answers goes too."""
        labels = {i: self.labels[i] for i in sorted(ids)}
        before, after = (set[str]().union(*each.values()) for each in (self.labels, labels))
        queries = {i: query for i, query in self.queries.items() if query.labels & after or not query.labels & before}
        boxes = tuple(box for box in self.boxes if box.id in labels)
        captions = tuple(caption for caption in self.captions if caption.id in labels)
        items = {i: self.items[i] for i in labels}
        return replace(self, items=items, labels=labels, queries=queries, boxes=boxes, captions=captions)

    def with_boxes(self, encoding: str) -> Self:
        """From the boxes.csv beside its table."""
        if self.path.is_dir() or self.dimensions or not (path := self.path.with_name("boxes.csv")).is_file():
            raise invalid(f"The protocol crops needs a labels.csv with a boxes.csv beside it, and {self.path} is none.")
        boxes = []
        for row in read_table(path, ("path", "label", *_EDGES), encoding).rows:
            item_id, label = _name_on_disk(path.parent, row.cells["path"]), normalize("NFC", row.cells["label"]).strip()
            if item_id in self.queries:
                continue
            if item_id is None or label not in self.labels.get(item_id, ()):
                raise invalid(
                    f"Line {row.line} of {path} gives {row.cells['path']!r} the label {label!r}, and "
                    f"{self.path.name} does not. Correct one of them."
                )
            boxes.append(Box(item_id, label, _checked_edges(row.cells, f"Line {row.line} of {path}")))
        return replace(self, boxes=tuple(boxes))

    def with_captions(self, path: Path, encoding: str) -> Self:
        """From that table. A picture that only the table names becomes an item, without labels."""
        table, items, captions = read_table(path, ("path", "caption"), encoding), dict(self.items), []
        # The table may spell a picture's path another way, such as in full, and that must not store it twice.
        ids = {_identity(item): i for i, item in (items | {i: q.item for i, q in self.queries.items()}).items()}
        for row in table.rows:
            item = _item_of(row, path)
            if item.id not in items:
                item = replace(item, id=ids.setdefault(_identity(item), item.id))
            later_cells = (
                cell for line in row.cells["caption"].split("\n")[1:] for cell in line.split(table.delimiter)
            )
            if any(_name_on_disk(path.parent, cell.strip()) for cell in later_cells):
                raise invalid(f"Line {row.line} of {path} opens a quotation mark that takes in later rows. Close it.")
            if item.id not in self.queries:
                items.setdefault(item.id, item)
                if text := " ".join(normalize("NFC", row.cells["caption"]).split()):
                    captions.append(Caption(item.id, text))
        if not captions:
            raise invalid(f"{path} has no captions. Give each a row, with its picture's path.")
        labels = {i: self.labels.get(i, frozenset()) for i in items}
        return replace(self, items=items, labels=labels, captions=tuple(captions)).only(items)

    def with_roles(self, roles: Mapping[str, str]) -> Self:
        """Moves the items whose role is `query` to `queries`."""
        queries = {i: Query(self.items[i], self.labels[i]) for i, role in roles.items() if role == "query"}
        if queries and len(queries) == len(self.items):
            raise invalid(f"{self.path} has only queries. Give the role item to those that they are to find.")
        return replace(self.only(self.items.keys() - queries.keys()), queries=queries)

    def subset(self, size: int, seed: int) -> Self:
        ids = sorted(self.items)
        # The subset has its own random stream, so that it does not affect which items become queries.
        return self.only(ids[n] for n in np.random.default_rng([seed, 1]).permutation(len(ids))[:size])


def read_dataset(given: str | os.PathLike[str], encoding: str = "utf-8", *, captions: bool | None = False) -> Dataset:
    """`captions` says whether to read its captions.csv. None reads it only if it is named, or labels are lacking."""
    try:
        path = expanded(given).absolute()
        path.stat()
        if path.name.lower() == _CAPTIONS and captions is not False:
            path, captions = path.parent, True
        if path.is_dir():
            table = _table_in(path, "labels.csv")
            dataset = _from_table(table, encoding) if table else _from_folders(path.resolve())
        else:
            dataset = _from_vectors(path) if path.suffix.lower() == ".npz" else _from_table(path, encoding)
        if captions or (captions is None and not _is_labelled(dataset)):
            if path.suffix.lower() != ".npz" and (
                table := _table_in(path if path.is_dir() else path.parent, _CAPTIONS)
            ):
                return dataset.with_captions(table, encoding)
            if captions:
                raise invalid(
                    f"The protocol captions needs pictures with a captions.csv, and {given} has none. "
                    "Put one in the dataset's folder, with the columns path and caption."
                )
    except OSError as error:
        raise unreadable(given, error) from None
    if not _is_labelled(dataset):
        raise invalid(
            f"{given} has {len(dataset.items):,} items and fewer than two labels, so there is nothing to tell apart. "
            "Give a folder with a folder of pictures for each category, a labels.csv, or an .npz file of vectors."
        )
    return dataset.only(dataset.items)


def _table_in(folder: Path, name: str) -> Path | None:
    return min((file for file in folder.iterdir() if file.name.lower() == name), default=None)


def _is_labelled(dataset: Dataset) -> bool:
    return bool(dataset.queries) or len({label for labels in dataset.labels.values() for label in labels}) > 1


def _from_folders(root: Path) -> Dataset:
    listing = list_pictures([root])
    items, labels = {}, {}
    for file_id, version in listing.versions.items():
        relative = PurePath(file_id).relative_to(id_of(root))
        item_id = relative.as_posix()
        items[item_id] = Item(item_id, image=path_of(file_id), version=str(version))
        labels[item_id] = frozenset(relative.parts[:-1][:1])
    return Dataset(root, items, labels, tuple(listing.failed))


def _from_table(path: Path, encoding: str) -> Dataset:
    items, labels, roles = {}, dict[str, frozenset[str]](), dict[str, str]()
    table = read_table(path, ("path", "labels"), encoding)
    role_column = next((name for name in table.columns if name.casefold() == "role"), None)
    for row in table.rows:
        item = _item_of(row, path)
        item_id, named = item.id, _split(row.cells["labels"])
        if any("\n" in label for label in named):
            raise invalid(f"Line {row.line} of {path} has a line break within a label. Separate labels with ';'.")
        items[item_id] = item
        labels[item_id] = labels.get(item_id, frozenset()) | named
        if role_column:
            role = _checked_role(row.cells[role_column], f"Line {row.line} of {path}")
            if roles.setdefault(item_id, role) != role:
                raise invalid(
                    f"Line {row.line} of {path} makes {item_id!r} both a query and an item. Give it one role."
                )
    return Dataset(path.parent.resolve() / path.name, items, labels).with_roles(roles)


def _item_of(row: Row, table: Path) -> Item:
    item_id = _name_on_disk(table.parent, row.cells["path"])
    if item_id is None:
        raise invalid(
            f"Line {row.line} of {table} names {row.cells['path']!r}, which is not a file. "
            "Paths start from the table's folder. Correct the row, or remove it."
        )
    file = table.parent / item_id
    status = file.stat()
    return Item(item_id, image=file, version=f"{status.st_size}:{status.st_mtime_ns}")


def _identity(item: Item) -> object:
    """The same for every path to one file. Some file systems number no files."""
    status = Path(str(item.image)).stat()
    return (status.st_dev, status.st_ino) if status.st_ino else item.id


def _checked_edges(cells: Mapping[str, str], where: str) -> tuple[float, float, float, float]:
    with suppress(ValueError):
        # A fraction has no thousands, so a comma in it can only be a decimal mark.
        left, top, right, bottom = (float(cells[edge].replace(",", ".")) for edge in _EDGES)
        if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
            return left, top, right, bottom
    raise invalid(f"{where} is not a box. Give left < right and top < bottom, as fractions from 0 to 1, not pixels.")


def _checked_role(written: str, where: str) -> str:
    if (role := written.strip().casefold()) not in ("query", "item"):
        raise invalid(f"{where} has the role {written!r}. Write query or item, or leave the roles out.")
    return role


def _name_on_disk(folder: Path, written: str) -> str | None:
    name = posixpath.normpath(written.replace("\\", "/"))
    # macOS writes an accent apart from its letter, and other systems as one character.
    spellings = name, normalize("NFC", name), normalize("NFD", name)
    # Unlike Path's, this does not raise on a name that is too long.
    return next((spelling for spelling in spellings if os.path.isfile(folder / spelling)), None)  # noqa: PTH113


def _from_vectors(path: Path) -> Dataset:
    expected = "It needs `vectors`, with a row of numbers for each item, and `labels`, with a text or integer for each"
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            vectors, labels = arrays["vectors"], arrays["labels"]
            ids = arrays["ids"] if "ids" in arrays else np.arange(labels.size)
            roles = arrays["roles"].astype(str) if "roles" in arrays else np.full(labels.shape, "item")
        names, texts = ids.astype(str).tolist(), labels.astype(str).tolist()
    except (BadZipFile, KeyError, ValueError) as error:
        raise invalid(f"Cannot read {path}: {error}. {expected}, saved by numpy.savez without objects.") from None
    shaped = vectors.ndim == 2 and vectors.size and labels.shape == ids.shape == vectors.shape[:1]
    if not shaped or vectors.dtype.kind not in "fiu":
        raise invalid(f"{path} has vectors {vectors.shape}, labels {labels.shape} and ids {ids.shape}. {expected}.")
    if roles.shape != labels.shape:
        raise invalid(f"{path} has roles {roles.shape} and labels {labels.shape}. Give each row one role.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise invalid(f"{path} has the id {repeated[0]!r} more than once. Give each item its own.")
    return Dataset(
        path.resolve(),
        {name: Item(name, vector=vector) for name, vector in zip(names, vectors, strict=True)},
        {name: _split(text) for name, text in zip(names, texts, strict=True)},
    ).with_roles(
        {name: _checked_role(role, f"{name!r} in {path}") for name, role in zip(names, roles.tolist(), strict=True)}
    )


def _split(labels: str) -> frozenset[str]:
    return frozenset(label.strip() for label in normalize("NFC", labels).split(";")) - {""}
