"""A real server process on a temporary folder, with its memory watched."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lookalike import Client

_INDEX_FORCED_ON = {"index_threshold": 1}
_SAMPLE_SECONDS = 0.05


class Server:
    """`peak_mb` is the most anonymous memory seen since the start, which leaves out the page cache."""

    def __init__(self, folder: Path, force_index: bool, backend: str | None = None, command: str | None = None) -> None:
        self._folder = folder
        self._command = command or Path(sys.executable).with_name("lookalike")
        self._store = ["--backend", backend] if backend else ["--data", str(folder / "data")]
        # The user's own settings could name their real store.
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().startswith("LOOKALIKE_") or name == "LOOKALIKE_CACHE"
        }
        if force_index:
            self._environment["LOOKALIKE_BACKEND_OPTIONS"] = json.dumps(_INDEX_FORCED_ON)

    def start(self, **settings: object) -> None:
        log = self._folder / "log"
        command = [self._command, "serve", *self._store, "--port", "0"]
        environment = self._environment | {f"LOOKALIKE_{name.upper()}": str(each) for name, each in settings.items()}
        with log.open("w") as output:
            self._process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        self.peak_mb = 0.0
        self._watcher = threading.Thread(target=self._watch_memory, daemon=True)
        self._watcher.start()
        while not (found := re.search(r"serving .* at (\S+:\d+) ", log.read_text())):
            if self._process.poll() is not None:
                sys.exit(f"The server did not start: {log.read_text()}")
            time.sleep(0.01)
        self.address = found[1]

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait()
        self._watcher.join()

    def bytes_on_disk(self) -> int:
        return sum(512 * path.stat().st_blocks for path in (self._folder / "data").rglob("*"))

    def _watch_memory(self) -> None:
        status = Path(f"/proc/{self._process.pid}/status")
        with suppress(OSError):
            while found := re.search(r"RssAnon:\s*(\d+)", status.read_text()):
                self.peak_mb = max(self.peak_mb, int(found[1]) * 1024 / 1e6)
                time.sleep(_SAMPLE_SECONDS)


@contextmanager
def serving(force_index: bool = False, backend: str | None = None, command: str | None = None) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="lookalike-bench-") as folder:
        server = Server(Path(folder), force_index, backend, command)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@contextmanager
def connected(force_index: bool = False) -> Iterator[Client]:
    with serving(force_index) as server, Client(server.address) as client:
        yield client
