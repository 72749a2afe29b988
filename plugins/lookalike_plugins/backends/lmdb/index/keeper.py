"""The life of one collection's approximate index: loading, training, keeping up and saving."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from lookalike_plugins.backends.lmdb.index import index_file
from lookalike_plugins.backends.lmdb.index.exact import ExactIndex
from lookalike_plugins.backends.lmdb.index.index_file import Training, UnusableIndexError
from lookalike_plugins.backends.lmdb.index.inverted_lists import InvertedLists
from lookalike_plugins.backends.lmdb.index.quantizer import Quantizer, list_count, sample_size
from lookalike_plugins.backends.lmdb.store.catalogue import Catalogue, Header
from lookalike_plugins.backends.lmdb.store.environment import Environment
from lookalike_plugins.backends.lmdb.store.reader import LmdbReader
from lookalike_plugins.backends.lmdb.store.tables import Tables
from lookalike_server.api import RefusalError
from lookalike_server.api.allocator import return_free_memory

# A search or write catches the index up by at most this many keys. More are left to the background thread.
MOST_CAUGHT_UP = 2**15
# How much of an index may be unsaved: amid writes, and when someone waits for it to be ready.
_UNSAVED_IN_PASSING, _UNSAVED_AT_REST = 1 / 4, 1 / 64
_REMOVED_SHARE = 1 / 4
_SPARE_OUTLIERS = 256
_SAMPLED_AT_ONCE = 1024
_RETRY_SECONDS = 60
_TOUCHED_AT_ONCE = 256
_STEPS_PER_TRIM = 64

_log = logging.getLogger(__name__)


class _StoppedError(Exception):
    pass


@dataclass(frozen=True)
class IndexVersion:
    """An index, which serves the snapshots from revision `since` on."""

    index: InvertedLists
    training: Training
    since: int


class IndexKeeper:
    """Does nothing until a search, a write or `tend` asks. Its owner keeps `name` up to date."""

    def __init__(
        self, environment: Environment, worker: Executor, path: Path, header: Header, threshold: int, exact: ExactIndex
    ) -> None:
        self.name = header.name
        self._environment = environment
        self._worker = worker
        self._path = path
        self._uid = header.uid
        self._threshold = threshold
        self._exact = exact
        self._version: IndexVersion | None = None
        self._coming: IndexVersion | None = None
        self._loading = threading.Lock()
        self._has_tried_loading = self._is_cold = False
        self._saved_key = 0
        self._lock = threading.Lock()
        self._is_busy = False
        self._retry_at = 0.0
        self._is_stopped = self._is_dropped = False

    def wants_index(self, header: Header) -> bool:
        """An index is given up only at half the threshold, so that a collection near it is not often re-indexed."""
        if header.count >= self._threshold:
            return True
        return 2 * header.count >= self._threshold and (self._version is not None or self._path.exists())

    def serving(self, revision: int) -> InvertedLists | None:
        for version in (self._coming, self._version):
            if version is not None and version.since <= revision:
                return version.index
        return None

    def for_search(self, snapshot: LmdbReader, held: InvertedLists | None) -> InvertedLists | None:
        """`held` is what was serving when the snapshot was taken. Loading a saved index beats scanning without."""
        if held is None and self.wants_index(snapshot.header):
            with suppress(_StoppedError):
                self._load()
            held = self.serving(snapshot.header.revision)
        self.follow(snapshot)
        return held

    def follow(self, snapshot: LmdbReader) -> None:
        """Takes in the latest writes, and leaves all long work to the background."""
        version = self._version
        if version is not None and snapshot.header.next_key - version.index.contents.next_key <= MOST_CAUGHT_UP:
            while version.index.advance(snapshot, wait=False):
                pass
        self._tend(snapshot.header, _UNSAVED_IN_PASSING)

    def tend(self, header: Header) -> bool:
        """Starts what work is due, and says whether there is none."""
        return self._tend(header, _UNSAVED_AT_REST)

    def stop(self, *, dropped: bool) -> None:
        with self._lock:
            self._is_stopped, self._is_dropped = True, dropped

    def _tend(self, header: Header, unsaved_share: float) -> bool:
        with self._lock:
            is_free = not (self._is_busy or self._is_stopped) and time.monotonic() >= self._retry_at
            if is_free and self._is_due(header, unsaved_share):
                self._worker.submit(self._work)
                self._is_busy = True
            return not self._is_busy

    def _is_due(self, header: Header, unsaved_share: float) -> bool:
        if not self.wants_index(header):
            return self._version is not None
        version = self._version
        return (
            version is None
            or self._is_cold
            or _needs_retraining(version, header)
            or header.next_key - version.index.contents.next_key > MOST_CAUGHT_UP
            or self._is_unsaved(version, header, unsaved_share)
        )

    def _is_unsaved(self, version: IndexVersion, header: Header, share: float) -> bool:
        return version.index.contents.next_key - self._saved_key > share * header.count

    def _work(self) -> None:
        """One step, so that collections take turns."""
        try:
            self._step()
        except _StoppedError:
            pass
        except Exception:
            _log.exception("Indexing the collection %r failed, and will be tried again. Searches go on.", self.name)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        return_free_memory()
        with self._lock:
            self._is_busy = False
        if self._is_dropped:
            self._path.unlink(missing_ok=True)
        with suppress(_StoppedError), self._reading() as snapshot:
            self._tend(snapshot.header, _UNSAVED_IN_PASSING)

    def _step(self) -> None:
        self._load()
        with self._reading() as snapshot:
            header = snapshot.header
        version = self._version
        if not self.wants_index(header):
            self._path.unlink(missing_ok=True)
            with self._new_revision():
                self._version = None
        elif version is None or _needs_retraining(version, header):
            del version
            self._publish(*self._build())
            self._is_cold = True
        elif header.next_key - version.index.contents.next_key > MOST_CAUGHT_UP:
            self._fill(version.index)
            self._publish(version.index, version.training)
        elif self._is_unsaved(version, header, _UNSAVED_AT_REST):
            self._save(version)
        elif self._is_cold:
            self._warm_up()

    def _save(self, version: IndexVersion) -> None:
        self._saved_key = version.index.contents.next_key
        try:
            index_file.save(self._path, self._uid, version.index, version.training, self._check)
        except OSError as error:
            _log.warning("The index of the collection %r could not be saved: %s. It is in use still.", self.name, error)

    def _load(self) -> None:
        with self._loading:
            if self._has_tried_loading:
                return
            with self._reading() as snapshot:
                header = snapshot.header
            try:
                index, training = index_file.load(self._path, header, self._check)
            except FileNotFoundError:
                pass
            except (UnusableIndexError, OSError) as error:
                _log.warning("The index of the collection %r will be built anew, as %s.", self.name, error)
            else:
                self._saved_key = index.contents.next_key
                if header.next_key - self._saved_key <= MOST_CAUGHT_UP:
                    self._fill(index)
                self._version, self._is_cold = IndexVersion(index, training, 0), True
            self._has_tried_loading = True

    def _build(self) -> tuple[InvertedLists, Training]:
        with self._reading() as snapshot:
            header, keys = snapshot.header, snapshot.keys()
            if not len(keys):
                raise _StoppedError
            size = min(sample_size(header.count, header.dimensions), len(keys))
            chosen = np.sort(np.random.default_rng(0).choice(keys, size, replace=False))
            sample = np.empty((size, header.dimensions), np.float32)
            for start in range(0, size, _SAMPLED_AT_ONCE):
                self._check()
                sample[start : start + _SAMPLED_AT_ONCE] = snapshot.vectors(chosen[start : start + _SAMPLED_AT_ONCE])
        quantizer = Quantizer.trained(header.spec.metric, sample, list_count(header.count), self._check)
        index = InvertedLists(quantizer, int(keys[0]))
        del sample, keys
        self._fill(index)
        outliers = int(index.contents.outliers.searchsorted(header.next_key))
        self._saved_key = -header.count
        return index, Training(header.count, header.turnover, outliers)

    def _fill(self, index: InvertedLists) -> None:
        """In many short snapshots, since a long one would make the store's file grow."""
        for step in count(1):
            with self._reading() as snapshot:
                if not index.advance(snapshot, wait=True):
                    return
            if not step % _STEPS_PER_TRIM:
                return_free_memory()

    def _warm_up(self) -> None:
        """Reads the vectors into the page cache. A page fault for each would make a search several times slower."""
        key: int | None = 0
        while key is not None:
            with self._reading() as snapshot:
                key = snapshot.blocks.touch(key, _TOUCHED_AT_ONCE)
        with self._reading() as snapshot:
            self._exact.cache(snapshot, load=bool(snapshot.header.count))
        self._is_cold = False

    def _publish(self, index: InvertedLists, training: Training) -> None:
        """The index changes with the revision, so that pages of one revision stay in one order."""
        try:
            with self._new_revision() as revision:
                self._coming = IndexVersion(index, training, revision)
            self._version = self._coming
        except RefusalError:
            # On a full disk, an index under the old revision is better than none.
            self._version = IndexVersion(index, training, 0)
        finally:
            self._coming = None

    @contextmanager
    def _new_revision(self) -> Iterator[int]:
        with self._environment.write() as tables:
            header = self._header(tables)
            header.revision += 1
            yield header.revision
            Catalogue(tables).save(header)

    @contextmanager
    def _reading(self) -> Iterator[LmdbReader]:
        self._check()
        with self._environment.read() as tables:
            yield LmdbReader(tables, self._header(tables))

    def _header(self, tables: Tables) -> Header:
        with suppress(RefusalError):
            if (header := Catalogue(tables)[self.name]).uid == self._uid:
                return header
        raise _StoppedError

    def _check(self) -> None:
        if self._is_stopped:
            raise _StoppedError


def _needs_retraining(version: IndexVersion, header: Header) -> bool:
    """Whether the collection has doubled or changed as much, many codes are of removed items, or few vectors fit."""
    training, contents = version.training, version.index.contents
    return (
        header.turnover - training.turnover >= training.count
        or contents.count - header.count > _REMOVED_SHARE * contents.count
        or len(contents.outliers) > 2 * training.outliers + _SPARE_OUTLIERS + header.count // 1000
    )


# At a lower priority, the thread could be kept off the processor for long while it holds the GIL.
_NICENESS = 5


def background_worker() -> Executor:
    """One thread, which starts with its first job."""
    return ThreadPoolExecutor(1, "lookalike-index", _lower_priority)


def _lower_priority() -> None:
    # Elsewhere, priority belongs to the whole process.
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(_NICENESS)
