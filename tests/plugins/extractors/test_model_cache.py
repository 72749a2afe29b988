import hashlib
import subprocess
import sys
from unittest.mock import Mock

import pytest

from lookalike_plugins.extractors.vit.cache import cache_folder, cached


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOKALIKE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"], ids=["empty", "cut", "changed"]
)
def test_a_damaged_file_is_built_again_once(folder, damage):
    cached("name", lambda: b"model")
    (folder / "name").write_bytes(damage((folder / "name").read_bytes()))
    build = Mock(return_value=b"model")
    assert cached("name", build) == cached("name", build) == b"model"
    build.assert_called_once()


def test_a_failed_build_can_be_tried_again(folder):
    with pytest.raises(OSError, match="no weights"):
        cached("name", Mock(side_effect=OSError("no weights")))
    assert cached("name", lambda: b"model") == b"model"


@pytest.mark.parametrize("obstruct", [lambda path: path.touch(), lambda path: (path / "name").mkdir(parents=True)])
def test_a_cache_that_cannot_be_written_still_gives_the_model(folder, caplog, obstruct):
    obstruct(folder)
    assert cached("name", lambda: b"model") == b"model"
    assert "LOOKALIKE_CACHE" in caplog.text
    assert not (folder / "name.partial").exists()


def test_processes_that_start_together_share_one_build(folder):
    script = """
import os, time
from lookalike_plugins.extractors.vit.cache import cached
print("ready", flush=True)
input()
print(cached("name", lambda: time.sleep(0.2) or b"built by %d" % os.getpid()).decode())
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 2
    for process in processes:
        print(file=process.stdin, flush=True)
    first, second = (process.communicate(timeout=60)[0] for process in processes)
    assert first.startswith("built by")
    assert first == second


def test_a_model_is_kept_behind_its_digest(folder):
    cached("name", lambda: b"model")
    assert cache_folder() == folder
    assert (folder / "name").read_bytes() == hashlib.sha256(b"model").digest() + b"model"
