"""A fitted model in memory, with its cache of encoded items."""

import threading
from typing import Any

import numpy as np

from lookalike_server.api import Arrays, FeatureBatch, Floats, Indices, Model, Sample, View, checkpoint
from lookalike_server.plugin_errors import blaming, plugin_fault

_SEED = 0
_CACHE_BYTES = 32 << 20


def sample_for(model: Model, view: View) -> Sample:
    keys = view.sample(model.sample_size, _SEED)
    name = model.needs_array
    arrays = [own[name].values if name in own else None for own in view.arrays(keys, [name])] if name else []
    return Sample(view.vectors(keys), view.regions(keys) if model.uses_regions else None, arrays=arrays)


def fit(model: Model, sample: Sample, count: int) -> Arrays:
    with blaming("model", model.name):
        arrays: dict[str, Any] = {name: np.array(array, order="C") for name, array in model.fit(sample, count).items()}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise plugin_fault("model", model.name, "was fitted with NaN or infinity")
    return arrays


class FittedModel:
    """Keys are never used twice, so a cached row cannot go stale."""

    def __init__(self, model: Model, arrays: Arrays) -> None:
        self._model = model
        self.arrays = arrays
        # The arrays are read-only, since all searches share them.
        for array in arrays.values():
            array.flags.writeable = False
        self._lock = threading.Lock()
        self._places: dict[int, int] = {}
        self._rows: Floats = np.empty(0)

    def encode(self, items: FeatureBatch) -> Floats:
        if items.keys is None:
            return self._encoded(items)
        with self._lock:
            cached: Floats = self._rows
            places: Indices = np.array([self._places.get(key, -1) for key in items.keys.tolist()])
        missing = np.flatnonzero(places < 0)
        if not len(missing):
            return cached[places]
        fresh = self._encoded(items.take(missing))
        rows = cached[places] if len(missing) < len(items) else np.empty_like(fresh)
        rows[missing] = fresh
        stored = items.keys[missing] >= 0
        self._remember(items.keys[missing][stored].tolist(), fresh[stored])
        return rows

    def _encoded(self, items: FeatureBatch) -> Floats:
        checkpoint()
        with blaming("model", self._model.name):
            rows = np.asarray(self._model.encode(self.arrays, items))
            if len(rows) != len(items) or not np.isfinite(rows).all():
                raise plugin_fault("model", self._model.name, "did not encode one finite row for each item")
        return rows

    def _remember(self, keys: list[int], rows: Floats) -> None:
        with self._lock:
            new = {key: row for row, key in enumerate(keys) if key not in self._places}
            used = len(self._places)
            if not new:
                return
            if used + len(new) > len(self._rows):
                # A full cache starts afresh. Readers keep the array they took, so it is replaced, not reused.
                if used * (rows[0].nbytes + 100) > _CACHE_BYTES:
                    self._places, used = {}, 0
                grown = np.empty((2 * used + len(new), *rows.shape[1:]), rows.dtype)
                if used:
                    grown[:used] = self._rows[:used]
                self._rows = grown
            self._rows[used : used + len(new)] = rows[list(new.values())]
            self._places.update(zip(new, range(used, used + len(new)), strict=True))
