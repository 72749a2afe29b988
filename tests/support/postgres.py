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

PROGRAMS = Path(__file__).parents[2] / ".tools/postgres/bin"
_START_SECONDS = 60


class PostgresUnavailableError(Exception):
    pass


@contextmanager
def running_postgres(**settings):
    """Gives the URL of an empty database. It listens only on a socket in a private folder, so it needs no password."""
    if not (PROGRAMS / "postgres").exists():
        raise PostgresUnavailableError("PostgreSQL is not installed. Run scripts/install_postgres.sh.")
    with tempfile.TemporaryDirectory(prefix="pg") as folder:
        data, log = Path(folder, "data"), Path(folder, "log")
        settings = {**settings, "listen_addresses": "", "unix_socket_directories": folder, "port": 5432}
        flags = [f"--{name}={value}" for name, value in settings.items()]
        url = f"postgresql://postgres@/postgres?host={quote(folder)}&port=5432"
        with log.open("w") as output:
            popen = {"cwd": folder, "stdout": output, "stderr": output, **_owner_of(folder)}
            initdb = [PROGRAMS / "initdb", data, "--username=postgres", "--auth=trust", "--no-locale", "--no-sync"]
            try:
                failed = subprocess.run([*initdb, "--encoding=UTF8"], **popen).returncode
            except PermissionError:
                raise PostgresUnavailableError(f"PostgreSQL's user may not run the programs in {PROGRAMS}.") from None
            if failed:
                raise PostgresUnavailableError(f"initdb failed: {log.read_text()}")
            server = subprocess.Popen([PROGRAMS / "postgres", "-D", data, *flags], **popen)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while subprocess.run([PROGRAMS / "pg_isready", "--quiet", "--dbname", url]).returncode:
                if server.poll() is not None or time.monotonic() > deadline:
                    raise PostgresUnavailableError(f"PostgreSQL did not start: {log.read_text()}")
                time.sleep(0.05)
            yield url
        finally:
            # Stops at once, with no checkpoint: the data is thrown away.
            server.send_signal(signal.SIGQUIT)
            server.wait()


def _owner_of(folder):
    """PostgreSQL refuses to run as root, so root hands the folder to `nobody`. Gives the arguments for `Popen`."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
