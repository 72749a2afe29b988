"""The bookkeeping that the built-in backends share. Another backend may use it, and need not."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from lookalike_server.api.codec import array_tag, pack_array
from lookalike_server.api.records import CollectionSpec, ModelStamp, StoredArray


@dataclass(kw_only=True)
class BaseHeader:
    """A collection's entry in the catalogue. Its contents are stored under `number`.

    The change log holds all that happened after the revision `log_start`.
    `array_counts` says how many items have an array, by its name and then its version.
    """

    number: int
    uid: str
    spec: CollectionSpec
    dimensions: int = 0
    region_dimensions: int = 0
    count: int = 0
    revision: int = 0
    turnover: int = 0
    next_key: int = 0
    log_start: int = 0
    models: dict[str, ModelStamp] = field(default_factory=dict)
    array_counts: dict[str, dict[str, int]] = field(default_factory=dict)

    def array_tags(self, names: Iterable[str] | None = None) -> dict[bytes, tuple[str, str]]:
        """The name and version behind each tag that is in use, for these names or for all."""
        return {
            array_tag(name, version): (name, version)
            for name in (self.array_counts if names is None else names)
            for version in self.array_counts.get(name, ())
        }

    def add_arrays(self, arrays: Mapping[int, Mapping[str, StoredArray]]) -> dict[bytes, dict[int, bytes]]:
        """Counts arrays that their items lacked, and gives the bytes to store, by tag and key."""
        packed: dict[bytes, dict[int, bytes]] = {}
        for key, named in arrays.items():
            for name, (version, values) in named.items():
                packed.setdefault(array_tag(name, version), {})[int(key)] = pack_array(values)
                self.count_arrays(name, version, 1)
        return packed

    def count_arrays(self, name: str, version: str, change: int) -> None:
        versions = self.array_counts.setdefault(name, {})
        versions[version] = versions.get(version, 0) + change
        if not versions[version]:
            del versions[version]
        if not versions:
            del self.array_counts[name]

    def count_lacking(self, name: str, version: str) -> int:
        return self.count - self.array_counts.get(name, {}).get(version, 0)
