"""Groups of items that are the same."""

from dataclasses import dataclass, field
from typing import Literal

from lookalike._rpc.connection import Connection
from lookalike._types.items import StoredItem
from lookalike._types.values import Where, encode_where
from lookalike.v1 import duplicates_pb2 as pb

_KINDS: dict[int, Literal["identical", "edited"]] = {
    pb.DUPLICATE_KIND_IDENTICAL: "identical",
    pb.DUPLICATE_KIND_EDITED: "edited",
}


@dataclass(frozen=True)
class DuplicateGroup:
    """`items` has the best first.

    `kind` is "identical" if all have the same bytes, "edited" if some are edits of the first, and otherwise "copies".
    """

    kind: Literal["identical", "copies", "edited"]
    items: list[StoredItem] = field(hash=False)


async def list_duplicates(
    connection: Connection, collection: str, where: Where | None, edited: bool
) -> list[DuplicateGroup]:
    request = pb.ListDuplicatesRequest(collection=collection, where=encode_where(where), edited=bool(edited))
    groups: list[DuplicateGroup] = []
    while True:
        page = await connection.call(request, pb.ListDuplicatesResponse)
        for part in page.groups:
            if not part.continued:
                groups.append(DuplicateGroup(_KINDS.get(part.kind, "copies"), []))
            groups[-1].items.extend(map(StoredItem.from_message, part.items))
        if not page.next_page_token:
            # Deletions between the pages may have left an item alone.
            return [group for group in groups if len(group.items) > 1]
        request.page_token = page.next_page_token
