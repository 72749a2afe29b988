"""What adding did."""

from dataclasses import dataclass, field

from lookalike.errors import ItemsFailedError


@dataclass(frozen=True)
class Failure:
    """An item that was not added. `reason` gives the cause in words, and `code` its stable code."""

    id: str
    reason: str
    code: str


@dataclass
class AddReport:
    """`skipped` counts the files of a folder that are not pictures. `total` is None until it is known."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    skipped: int = 0
    failed: list[Failure] = field(default_factory=list)
    total: int | None = field(default=None, repr=False, compare=False)

    @property
    def done(self) -> int:
        """How many items have been dealt with, of `total`."""
        return self.added + self.updated + self.unchanged + len(self.failed)

    def raise_for_failures(self) -> None:
        if self.failed:
            shown = "".join(f"\n  {failure.id!r}: {failure.reason}" for failure in self.failed[:5])
            more = "\n  ... the report's `failed` lists them all." if len(self.failed) > 5 else ""
            raise ItemsFailedError("ITEMS_FAILED", f"{len(self.failed):,} of {self.done:,} items failed:{shown}{more}")
