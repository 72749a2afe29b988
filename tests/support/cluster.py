"""Runs a Dask scheduler and its workers as processes on loopback."""

import asyncio
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import distributed
import distributed.utils

ROOT = Path(__file__).parents[2]
HOST = "127.0.0.1"
# Even without a dashboard each node serves HTTP, by default on every interface.
_PRIVATE = {"host": HOST, "dashboard": False, "dashboard_address": f"{HOST}:0"}
_START_SECONDS = 120

# Dask finds its own address by aiming a socket at another host, by default a public one.
assert hasattr(distributed.utils, "_get_ip")
distributed.utils._get_ip = lambda *_, **__: HOST


class Cluster:
    """`workers` holds the processes by name. Each has one thread."""

    def __init__(self, folder, env):
        self.workers, self._folder, self._env, self._processes = {}, folder, env, []

    def start_scheduler(self):
        self.scheduler = self._start("scheduler")
        self.address = self._wait_for("scheduler", self.scheduler)

    def start_workers(self, *names, env=None):
        for name in names:
            self.workers[name] = self._start(name, self.address, env=env)
        for name in names:
            self._wait_for(name, self.workers[name])

    def kill_worker(self, name):
        process = self.workers.pop(name)
        process.kill()
        process.wait()

    @contextmanager
    def replacing_the_dead(self):
        """As Dask's nanny does. Gives the names of those that have died."""
        dead, stop = [], threading.Event()

        def watch():
            while not stop.wait(0.05):
                for name in [name for name, process in self.workers.items() if process.poll() is not None]:
                    dead.append(name)
                    del self.workers[name]
                    self.workers[f"{name}+"] = self._start(f"{name}+", self.address)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield dead
        finally:
            stop.set()
            watcher.join()

    def stop(self):
        for process in reversed(self._processes):
            process.kill()
            process.wait()

    def _start(self, name, *scheduler, env=None):
        command = [sys.executable, "-m", "tests.support.cluster", self._folder / name, *scheduler]
        with (self._folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(command, cwd=ROOT, env=self._env | (env or {}), stdout=log, stderr=log)
        self._processes.append(process)
        return process

    def _wait_for(self, name, process):
        file, deadline = self._folder / name, time.monotonic() + _START_SECONDS
        while not (file.exists() and file.read_text()):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{name} did not start: {(self._folder / f'{name}.log').read_text()}")
            time.sleep(0.05)
        return file.read_text()


@contextmanager
def running_cluster(env=None):
    """Gives a cluster with a scheduler and no workers yet."""
    with tempfile.TemporaryDirectory(prefix="dask") as folder:
        cluster = Cluster(Path(folder), {**(env or os.environ), "DASK_TEMPORARY_DIRECTORY": folder})
        try:
            cluster.start_scheduler()
            yield cluster
        finally:
            cluster.stop()


async def _serve(file, scheduler=None):
    if scheduler:
        node = distributed.Worker(scheduler, name=Path(file).name, nthreads=1, memory_limit=0, **_PRIVATE)
    else:
        node = distributed.Scheduler(port=0, **_PRIVATE)
    async with node:
        Path(file).write_text(node.address)
        await node.finished()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
