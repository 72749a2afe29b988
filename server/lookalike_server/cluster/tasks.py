"""Keeps a bounded number of tasks on a Dask cluster, and finds the file that kills workers."""

import re
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from itertools import islice
from typing import Any

import distributed

from lookalike._types.items import Item
from lookalike._types.reports import Failure
from lookalike.errors import LookalikeError, UnavailableError, error_for, invalid
from lookalike_server.api import Reason, RefusalError
from lookalike_server.cluster.worker import Extracted, Job, extract_files
from lookalike_server.rpc.status import CODES

Results = list[tuple[Item, Extracted]]

_FILES_A_TASK = 16
# Results are taken in order, so each thread needs work in hand while a slow task holds the others up.
_TASKS_A_THREAD, _MOST_TASKS = 4, 4096
_TASKS_A_COMMIT = 8
_CONNECT_SECONDS, _POLL_SECONDS, _WORKERLESS_SECONDS = 10, 2, 120
_ADDRESS = re.compile(r"((tcp|tls)://)?([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}")


class Cluster:
    def __init__(self, scheduler: str) -> None:
        # Given no address, Dask would start a cluster of its own.
        if not _ADDRESS.fullmatch(scheduler):
            raise invalid(f"A scheduler's address is HOST:PORT, tcp://HOST:PORT or tls://HOST:PORT, not {scheduler!r}.")
        self._scheduler = scheduler
        try:
            self._client: Any = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, TypeError, ValueError, RuntimeError) as error:
            raise UnavailableError("UNAVAILABLE", f"No Dask scheduler answers at {scheduler}. ({error})") from None

    def close(self) -> None:
        """The scheduler then drops the tasks that are left."""
        self._client.close()

    def extract(self, job: Job, files: Iterator[Item]) -> Generator[Results]:
        """Gives each file's result, a few at a time and in order."""
        try:
            yield from self._extract(job, files)
        except RefusalError as refusal:
            raise error_for(CODES[refusal.reason], refusal.reason, refusal.message) from None
        except LookalikeError:
            raise
        except Exception as error:  # Dask has no common class for a lost scheduler, or a task that cannot be loaded
            raise UnavailableError(
                "UNAVAILABLE",
                f"The Dask cluster at {self._scheduler} failed ({type(error).__name__}: {error}). Check that it is up, "
                "with this version of Lookalike on its scheduler and workers. What was finished is kept.",
            ) from error

    def _extract(self, job: Job, files: Iterator[Item]) -> Generator[Results]:
        window: deque[tuple[list[Item], Any]] = deque()

        def fill() -> None:
            room = min(_TASKS_A_THREAD * max(self._threads(), 1), _MOST_TASKS)
            while len(window) < room and (batch := list(islice(files, _FILES_A_TASK))):
                window.append((batch, self._submit(job, batch)))

        fill()
        while window:
            results: Results = []
            for _ in range(_TASKS_A_COMMIT):
                batch, task = window.popleft()
                if (extracted := self._wait(task)) is None:
                    # Dask blames a worker's death on all its tasks, so each file is tried again alone.
                    for _, other in window:
                        self._wait(other)
                    extracted = [self._alone(job, file) for file in batch]
                results += zip(batch, extracted, strict=True)
                if not (window and window[0][1].done()):
                    break
            fill()
            yield results

    def _alone(self, job: Job, file: Item) -> Extracted:
        if extracted := self._wait(self._submit(job, [file])):
            return extracted[0]
        cause = "Each worker that was given this file died. It may crash a decoder or a plugin, or need more memory."
        return Extracted(Failure(file.id, cause, Reason.PLUGIN_FAILED.value))

    def _submit(self, job: Job, batch: Sequence[Item]) -> Any:
        return self._client.submit(extract_files, job, tuple(file.id for file in batch), pure=False)

    def _wait(self, task: Any) -> list[Extracted] | None:
        """None if the scheduler, which runs a dead worker's tasks again, has given up on this one."""
        staffed = time.monotonic()
        while True:
            try:
                extracted: list[Extracted] = task.result(timeout=_POLL_SECONDS)
            except distributed.KilledWorker:
                return None
            except TimeoutError:
                if task.status == "error" and isinstance(task.exception(), TimeoutError):
                    raise
            else:
                return extracted
            if self._threads():
                staffed = time.monotonic()
            elif time.monotonic() - staffed > _WORKERLESS_SECONDS:
                raise UnavailableError(
                    "UNAVAILABLE",
                    f"The Dask scheduler at {self._scheduler} has had no workers for {_WORKERLESS_SECONDS} seconds. "
                    "Start some, and add again. What was finished is kept.",
                )

    def _threads(self) -> int:
        return sum(self._client.nthreads().values())
