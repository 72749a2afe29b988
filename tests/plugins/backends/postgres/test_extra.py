import subprocess
import sys

_WITHOUT_THE_EXTRA = """
import sys
sys.modules.update(psycopg=None, psycopg_pool=None, pgvector=None)
from lookalike_server.cli.main import main
sys.exit(main())
"""


def test_without_the_extra_it_is_listed_and_names_the_extra(cli):
    def run(*arguments):
        line = [sys.executable, "-c", _WITHOUT_THE_EXTRA, *arguments]
        return subprocess.run(line, env=cli.env, capture_output=True, text=True, timeout=120)

    assert "postgresql" in run("plugins").stdout
    refused = run("collections", "--backend", f"postgres://me:hunter2@/photos?host={cli.data}")
    assert refused.returncode
    assert ".[postgres]" in refused.stderr
    assert "hunter2" not in refused.stderr
