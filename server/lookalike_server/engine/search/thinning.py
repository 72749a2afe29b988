"""Keeps the best hit of each group, and of each set of copies."""

from lookalike_server.api import Filter, Value, View, checkpoint
from lookalike_server.api.filters import And, Exists, In, Not, Or, identity
from lookalike_server.engine.duplicates.matching import CopyCollapser
from lookalike_server.engine.search.request import Hit, Search


class Thinner:
    """Is shown a search's hits in order. `repeats` counts those that it dropped for their group."""

    def __init__(self, search: Search, view: View) -> None:
        self.shown = self.repeats = 0
        self._field = search.group_by
        self._groups: dict[object, Value] = {}
        self._collapser = CopyCollapser(view) if search.collapse_copies else None

    def keeps(self, hit: Hit) -> bool:
        self.shown += 1
        value = hit.item.fields.get(self._field) if self._field else None
        if value is not None and identity(value) in self._groups:
            self.repeats += 1
            return False
        if self._collapser:
            checkpoint()
            if not self._collapser.is_new(hit.item, hit.key):
                return False
        if value is not None:
            self._groups[identity(value)] = value
        return True

    def other_groups(self) -> Filter:
        """Passes the items that are of no group seen so far."""
        field, seen = self._field, self._groups.values()
        lists = In(field, tuple(value for value in seen if isinstance(value, list)))
        scalars = In(field, tuple(value for value in seen if not isinstance(value, list)))
        # A list is a group of its own, though `In` matches it by any of its elements.
        return And((Not(lists), Or((Not(scalars), Exists(field, as_list=True)))))
