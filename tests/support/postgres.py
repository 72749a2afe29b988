"""Runs a throwaway PostgreSQL with pgvector, from scripts/install_postgres.sh."""

import os
import pwd
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

PROGRAMS = Path(os.environ.get("POSTGRES_PREFIX") or Path(__file__).parents[2] / ".tools/postgres", "bin")
_START_SECONDS = 60


class PostgresUnavailableError(Exception):
    pass


class Postgres:
    """It listens only on a socket in a private folder, so it needs no password."""

    def __init__(self, folder, settings):
        self.data, self._log = Path(folder, "data"), Path(folder, "log")
        settings = {**settings, "listen_addresses": "", "unix_socket_directories": folder, "port": 5432}
        self._flags = [f"--{name}={value}" for name, value in settings.items()]
        self._folder, self._as_owner = folder, _owner_of(folder)
        self._place = f"host={quote(folder)}&port=5432"
        self.url = self.url_of("postgres")
        initdb = [PROGRAMS / "initdb", self.data, "--username=postgres", "--auth=trust", "--no-locale", "--no-sync"]
        if self._spawn([*initdb, "--encoding=UTF8"]).wait():
            raise PostgresUnavailableError(f"initdb failed: {self._log.read_text()}")

    def url_of(self, database, user="postgres"):
        return f"postgresql://{user}@/{database}?{self._place}"

    def start(self):
        self._server = self._spawn([PROGRAMS / "postgres", "-D", self.data, *self._flags])
        deadline = time.monotonic() + _START_SECONDS
        while subprocess.run([PROGRAMS / "pg_isready", "--quiet", "--dbname", self.url]).returncode:
            if self._server.poll() is not None or time.monotonic() > deadline:
                raise PostgresUnavailableError(f"PostgreSQL did not start: {self._log.read_text()}")
            time.sleep(0.05)

    def crash(self):
        """Stops at once, with no checkpoint, so the next start must recover."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    def _spawn(self, command):
        with self._log.open("a") as output:
            return subprocess.Popen([*self._as_owner, *command], stdout=output, stderr=output, cwd=self._folder)


@contextmanager
def postgres_server(**settings):
    if not (PROGRAMS / "postgres").exists():
        raise PostgresUnavailableError("PostgreSQL is not installed. Run scripts/install_postgres.sh.")
    with tempfile.TemporaryDirectory(prefix="pg") as folder:
        server = Postgres(folder, settings)
        try:
            server.start()
            yield server
        finally:
            server.crash()


@contextmanager
def running_postgres(**settings):
    """Gives the URL of an empty database."""
    with postgres_server(**settings) as server:
        yield server.url


def _owner_of(folder):
    """PostgreSQL refuses to run as root, so root hands the folder to `nobody`. Gives the start of a command.

    Popen's own `user=` would fork this process, which crashes gRPC while other threads are making calls.
    """
    if os.geteuid():
        return []
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
