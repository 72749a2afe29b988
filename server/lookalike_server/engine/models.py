"""Decides when a collection's models are fitted, stores them, and keeps the busy ones in memory."""

import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from weakref import WeakValueDictionary

from cachetools import LRUCache

from lookalike_server.api import Backend, CollectionInfo, Model, ModelStamp, Ranker, Reason, RefusalError, View
from lookalike_server.blame import blaming, plugin_fault
from lookalike_server.code_digest import stamped
from lookalike_server.engine.background import background_pool
from lookalike_server.engine.fitted import FittedModel, fit
from lookalike_server.engine.registry import Registry

_log = logging.getLogger(__name__)

_IN_MEMORY = 16
_REFIT_SHARE = 0.1
# Fitting so few is quick, and a refit in the background would change the revision between two pages.
_ALWAYS_FRESH = 500

_Identity = tuple[str, str, ModelStamp]


def models_of(ranker: Ranker) -> list[Model]:
    with blaming("ranker", ranker.name):
        models = list(ranker.models())
    if not all(isinstance(model, Model) and isinstance(getattr(model, "name", None), str) for model in models):
        raise plugin_fault("ranker", ranker.name, "must give instances of Model, each with a `name`, from `models`")
    return models


def _stored_name(model: Model) -> str:
    return stamped(model.name, type(model))


def _stamp(collection: CollectionInfo) -> ModelStamp:
    return ModelStamp(collection.count, collection.turnover)


def _is_stale(collection: CollectionInfo, stamp: ModelStamp) -> bool:
    return collection.count > 0 and collection.turnover - stamp.turnover > _REFIT_SHARE * stamp.count


def _usable_stamp(collection: CollectionInfo, name: str) -> ModelStamp | None:
    """None if the model must be fitted before use: the size has doubled or halved, or half the items are new."""
    stamp = collection.models.get(name)
    if stamp is None or 2 * collection.count <= stamp.count or collection.turnover - stamp.turnover >= stamp.count:
        return None
    return None if collection.count <= _ALWAYS_FRESH and _is_stale(collection, stamp) else stamp


class Models:
    def __init__(self, backend: Backend, registry: Registry) -> None:
        self._backend = backend
        self._registry = registry
        self._lock = threading.Lock()
        self._in_memory: LRUCache[_Identity, FittedModel] = LRUCache(_IN_MEMORY)
        self._fitting: WeakValueDictionary[tuple[str, str], threading.Semaphore] = WeakValueDictionary()
        self._queued: set[tuple[str, str]] = set()
        self._given_up: LRUCache[_Identity, None] = LRUCache(1024)
        self._background = background_pool(1, "fit")

    @staticmethod
    def must_fit(collection: CollectionInfo, models: Sequence[Model]) -> bool:
        return any(_usable_stamp(collection, _stored_name(model)) is None for model in models)

    def prepare(self, collection: CollectionInfo, models: Sequence[Model]) -> None:
        """Fits and stores what cannot be used as it is. Done ahead of a search, whose revision then holds."""
        for model in models:
            self._known[_stored_name(model)] = model
            if not collection.count:
                continue
            if (stamp := _usable_stamp(collection, _stored_name(model))) is None:
                self._refit(collection, model)
            elif _is_stale(collection, stamp):
                self._queue(collection, model)

    def fitted(self, view: View, model: Model) -> FittedModel:
        """The stored model or, if this snapshot has none that will do, one fitted to it."""
        stamp = _usable_stamp(view.info, _stored_name(model))
        return self._load(view, model, stamp or _stamp(view.info))

    def refresh(self, collection: CollectionInfo) -> bool:
        """Queues the stale models, and says whether there were none."""
        stale = [name for name, stamp in collection.models.items() if _is_stale(collection, stamp)]
        return not any([self._queue(collection, self._known[name]) for name in stale if name in self._known])  # noqa: C419

    def close(self) -> None:
        self._background.shutdown(cancel_futures=True)

    @cached_property
    def _known(self) -> dict[str, Model]:
        """Lets a stored model be refreshed before any search has named it."""
        known = {}
        for ranker in self._registry.rankers.plugins.values():
            # A ranker that cannot even do this is reported when it is used.
            with suppress(Exception, SystemExit):
                known.update({_stored_name(model): model for model in ranker().models()})
        return known

    def _load(self, view: View, model: Model, stamp: ModelStamp) -> FittedModel:
        identity = view.info.uid, _stored_name(model), stamp
        with self._lock:
            fitted = self._in_memory.get(identity)
        if fitted is None:
            stored = view.info.models.get(_stored_name(model)) == stamp
            fitted = FittedModel(model, view.model(_stored_name(model)) if stored else fit(model, view))
            with self._lock:
                self._in_memory[identity] = fitted
        return fitted

    def _refit(self, collection: CollectionInfo, model: Model) -> None:
        with self._lock:
            turn = self._fitting.setdefault((collection.uid, _stored_name(model)), threading.Semaphore())
        with turn:
            with self._backend.view(collection.name) as view:
                info = view.info
                stamp = _usable_stamp(info, _stored_name(model))
                if not info.count or (stamp and not _is_stale(info, stamp)):
                    return
                arrays = self._load(view, model, _stamp(info)).arrays
            try:
                with self._backend.write(info.name) as transaction:
                    # Another server may have fitted it meanwhile, to the same items or later ones.
                    stored = transaction.info.models.get(_stored_name(model))
                    if transaction.info.uid == info.uid and (stored is None or stored.turnover < info.turnover):
                        transaction.put_model(_stored_name(model), arrays, _stamp(info))
            except RefusalError as refusal:
                # On a full disk searches go on, with the model in memory.
                if refusal.reason != Reason.STORAGE_FULL:
                    raise
                self._give_up(info, model)

    def _queue(self, collection: CollectionInfo, model: Model) -> bool:
        """False if fitting the collection as it is now has already failed."""
        with self._lock:
            if (collection.uid, _stored_name(model), _stamp(collection)) in self._given_up:
                return False
            if (collection.uid, _stored_name(model)) not in self._queued:
                self._queued.add((collection.uid, _stored_name(model)))
                self._background.submit(self._refit_in_background, collection, model)
        return True

    def _refit_in_background(self, collection: CollectionInfo, model: Model) -> None:
        try:
            self._refit(collection, model)
        except Exception as error:
            _log.warning("Could not fit the model '%s' of '%s' again: %s", _stored_name(model), collection.name, error)
            self._give_up(collection, model)
        finally:
            with self._lock:
                self._queued.discard((collection.uid, _stored_name(model)))

    def _give_up(self, collection: CollectionInfo, model: Model) -> None:
        with self._lock:
            self._given_up[collection.uid, _stored_name(model), _stamp(collection)] = None
