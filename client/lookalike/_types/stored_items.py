"""What syncing a folder and applying a table need of a collection, which in turn offers them as methods."""

from collections.abc import AsyncGenerator, Iterable
from typing import Protocol

from lookalike._types.items import Item, StoredItem
from lookalike._types.reports import AddReport
from lookalike._types.values import Where


class StoredItems(Protocol):
    name: str

    async def add(self, items: Iterable[Item]) -> AddReport: ...

    async def get(self, ids: Iterable[str]) -> list[StoredItem]: ...

    def items(self, where: Where | None = None, *, prefix: str = "") -> AsyncGenerator[StoredItem]: ...

    async def count(self) -> int: ...

    async def update(self, ids: Iterable[str], *, unset: str) -> int: ...
