import errno
import os
import random
import shutil
import socket
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from itertools import pairwise
from unittest.mock import Mock

import pytest
from huggingface_hub import constants

from lookalike_plugins.extractors.siglip import weights as siglip
from lookalike_plugins.extractors.vit.hub import Span, fetch
from lookalike_server.api import Reason, RefusalError
from tests.support.hub import REVISION, Hub, Reply, stand_in_hub
from tests.support.processes import python

FILE = random.Random(0).randbytes(300_000)
PART = FILE[100_000:200_000]
WHOLE_RANGE = "100000-199999"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with stand_in_hub(monkeypatch, tmp_path) as hub:
        hub.files["file"] = FILE
        yield hub


@pytest.fixture
def part(hub):
    return hub.part("file", 100_000, 200_000)


@pytest.fixture
def partial(part, tmp_path):
    (tmp_path / "cache/downloads").mkdir(parents=True)
    return tmp_path / f"cache/downloads/{part.sha256}.partial"


@pytest.fixture
def whole_file(tmp_path):
    path = tmp_path / f"hf/hub/models--owner--model/snapshots/{REVISION}/file"
    path.parent.mkdir(parents=True)
    path.write_bytes(FILE)
    return path


@pytest.fixture
def refusal(tmp_path):
    def message(*downloads):
        with pytest.raises(RefusalError) as raised:
            fetch(*downloads)
        assert raised.value.reason == Reason.MODEL_UNAVAILABLE
        assert str(tmp_path) not in raised.value.message
        return raised.value.message

    return message


@pytest.fixture
def bars_disabled(monkeypatch):
    module = import_module("huggingface_hub.utils.tqdm")
    return lambda disabled: monkeypatch.setattr(module, "HF_HUB_DISABLE_PROGRESS_BARS", disabled)


def read(download):
    return fetch(download)[0].read()


def program(download):
    return f"from lookalike_plugins.extractors.vit.hub import Download, fetch; fetch({download!r})"


def test_each_part_is_downloaded_alone_and_once(hub, part, tmp_path):
    spans = fetch(part, hub.part("file", 0, 10), part)
    assert [span.read() for span in spans] == [PART, FILE[:10], PART]
    assert spans[0].path.parent == tmp_path / "cache/downloads"
    assert fetch(part) == spans[:1]
    assert hub.ranges == [WHOLE_RANGE, "0-9"]


def test_threads_and_processes_share_one_download(hub, part):
    hub.replies = [Reply(cut=500, stalls=True)]
    with ThreadPoolExecutor(3) as pool:
        try:
            threads = [pool.submit(read, part) for _ in range(3)]
            process = subprocess.Popen([sys.executable, "-c", program(part)], stderr=subprocess.PIPE, text=True)
            first_line = process.stderr.readline()
        finally:
            hub.released.set()
    process.communicate(timeout=120)
    assert first_line == "Downloading the part (1 MB). This happens once.\n"
    assert process.returncode == 0
    assert [thread.result() for thread in threads] == [PART] * 3
    assert hub.ranges == [WHOLE_RANGE, "100500-199999"]


def test_a_whole_file_in_the_hugging_face_cache_is_used_in_place(hub, part, whole_file):
    assert fetch(part) == [Span(whole_file, 100_000, 100_000)]
    assert read(part) == PART
    assert not hub.requests


@pytest.mark.parametrize("content", [FILE[:150_000], FILE[::-1]], ids=["cut", "changed"])
def test_a_damaged_file_in_the_hugging_face_cache_is_left_alone(part, whole_file, content):
    whole_file.write_bytes(content)
    assert read(part) == PART
    assert whole_file.read_bytes() == content


@pytest.mark.parametrize("content", [b"", PART[:-1], PART[::-1]], ids=["empty", "cut", "changed"])
def test_a_damaged_part_is_downloaded_again(part, content):
    path = fetch(part)[0].path
    path.write_bytes(content)
    os.utime(path, (1, 1))
    assert read(part) == PART


@pytest.mark.parametrize("in_place", [False, True])
def test_an_unchanged_file_is_hashed_once(part, monkeypatch, request, in_place):
    if in_place:
        request.getfixturevalue("whole_file")
    spans = fetch(part)
    monkeypatch.setattr("lookalike_plugins.extractors.vit.hub._blocks", lambda span: pytest.fail("hashed again"))
    assert fetch(part) == spans


def test_a_copied_cache_needs_no_network(hub, part, tmp_path, monkeypatch):
    fetch(part)
    shutil.copytree(tmp_path / "cache", tmp_path / "copy", copy_function=shutil.copy)
    monkeypatch.setenv("LOOKALIKE_CACHE", str(tmp_path / "copy"))
    assert read(part) == PART
    assert len(hub.requests) == 1


def test_hf_home_serves_when_the_cache_cannot_be_written(hub, part, tmp_path):
    (tmp_path / "cache").touch()
    assert read(part) == read(part) == PART
    assert len(hub.requests) == 1


def test_a_download_needs_a_writable_folder(part, tmp_path, refusal, caplog):
    (tmp_path / "cache").touch()
    (tmp_path / "hf").touch()
    assert "LOOKALIKE_CACHE writable" in refusal(part)
    assert "Neither LOOKALIKE_CACHE nor HF_HOME" in caplog.text


def test_cut_connections_resume_while_there_is_progress(hub, part):
    hub.usual = Reply(cut=10_000)
    assert read(part) == PART
    assert hub.ranges == [f"{first}-199999" for first in range(100_000, 200_000, 10_000)]


def test_retries_end_without_progress_and_the_next_call_resumes(hub, refusal):
    hub.files["large"] = bytes(5_000_000)
    large = hub.part("large")
    hub.replies = [Reply(cut=3_000_000), *[Reply(status=503)] * 3]
    assert "the part (2 MB still needed)" in refusal(large)
    assert read(large) == hub.files["large"]
    assert hub.ranges == ["0-4999999", *["3000000-4999999"] * 4]


def test_a_stalled_download_ends(hub, part, refusal, monkeypatch, caplog):
    hub.usual = Reply(cut=0, stalls=True)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.05)
    refusal(part)
    assert "ReadTimeout" in caplog.text


def test_a_killed_download_resumes(hub, part, partial):
    hub.replies = [Reply(cut=500, stalls=True)]
    with subprocess.Popen([sys.executable, "-c", program(part)]) as process:
        try:
            while not partial.exists() or partial.stat().st_size < 500:
                assert process.poll() is None
                time.sleep(0.01)
        finally:
            process.kill()
    assert read(part) == PART
    assert hub.ranges == [WHOLE_RANGE, "100500-199999"]


@pytest.mark.parametrize(
    ("content", "ranges"),
    [(PART, []), (b"wrong", ["100005-199999", WHOLE_RANGE]), (FILE, [WHOLE_RANGE])],
    ids=["complete", "wrong", "too long"],
)
def test_a_partial_file_is_checked(hub, part, partial, content, ranges):
    partial.write_bytes(content)
    assert read(part) == PART
    assert hub.ranges == ranges
    assert not partial.exists()


def test_a_mirror_may_ignore_ranges(hub, part):
    hub.replies, hub.usual = [Reply(ignores_range=True, cut=150_000)], Reply(ignores_range=True)
    assert fetch(part)[0].path.read_bytes() == PART


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        *[(Reply(status=status), f"HTTP status {status}") for status in (403, 404, 416, 500)],
        (Reply(ignores_range=True, headers={"Content-Type": "text/html"}, body=b"<p>Log in"), "login page"),
        (Reply(headers={"Content-Range": "bytes 0-99999/300000"}), "wrong range"),
        (Reply(ignores_range=True, body=b"short"), "too few bytes"),
        (Reply(body=PART[::-1]), "damaged"),
    ],
)
def test_a_wrong_reply_is_explained_and_leaves_nothing_behind(hub, part, refusal, reply, cause):
    hub.replies = [reply]
    assert cause in refusal(part)
    assert read(part) == PART
    assert hub.ranges == [WHOLE_RANGE] * 2


def test_free_space_is_checked_first(hub, part, refusal, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: Mock(free=part.size - 1))
    assert "disk is too full" in refusal(part)
    assert not hub.requests


def test_a_disk_that_fills_up_is_reported(part, refusal, monkeypatch):
    monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    assert "disk is too full" in refusal(part)


def test_without_a_network_the_refusal_says_what_to_do(hub, refusal, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: Mock(free=10**12))
        pictures, text = refusal(siglip.PICTURE_TOWER), refusal(siglip.HEADER, siglip.TEXT_TOWER, siglip.TOKEN_TABLE)
    assert "SigLIP 2 (372 MB still needed)" in pictures
    assert "use the preset once on a connected machine with LOOKALIKE_CACHE" in pictures
    assert "SigLIP 2's text model (1,129 MB still needed)" in text
    assert "do a text search once on a connected machine" in text


def test_offline_mode_is_obeyed(hub, part, refusal, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in refusal(part)
    assert not hub.requests


def test_the_token_does_not_follow_a_redirect(hub, part, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up")
    with Hub() as storage:
        storage.files = hub.files
        hub.usual = Reply(status=302, headers={"Location": f"{storage.url}/file"}, body=b"")
        assert read(part) == PART
    assert hub.requests[0]["Authorization"] == "Bearer made-up"
    assert "Authorization" not in storage.requests[0]


def test_a_download_is_not_held_in_memory(hub, part):
    fetch(part)
    hub.files["large"] = bytes(20_000_000)
    large, hub.usual = hub.part("large"), Reply(ignores_range=True)
    tracemalloc.start()
    try:
        fetch(large)
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()


def test_the_log_shows_each_tenth_of_one_total(hub, caplog, bars_disabled):
    bars_disabled(None)
    hub.usual = Reply(cut=1_000)
    fetch(hub.part("file", 0, 10_000, "this"), hub.part("file", 10_000, 20_000, "that"))
    assert caplog.messages == [
        "Downloading this and that (1 MB). This happens once.",
        *[f"Downloading this and that: {percent}% of 1 MB." for percent in range(10, 101, 10)],
    ]


@pytest.mark.parametrize(("terminal", "disabled"), [(True, False), (True, True), (False, True)])
def test_a_terminal_gets_a_bar_unless_progress_is_disabled(
    part, capsys, caplog, monkeypatch, bars_disabled, terminal, disabled
):
    bars_disabled(disabled)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    fetch(part)
    assert ("100%" in capsys.readouterr().err) != disabled
    assert len(caplog.messages) == 1


def test_a_span_past_the_end_of_its_file_is_refused(part):
    with pytest.raises(RefusalError, match="truncated"):
        replace(fetch(part)[0], start=1).read()


def test_siglips_parts_follow_each_other():
    parts = [siglip.HEADER, siglip.TOKEN_TABLE, siglip.TEXT_TOWER, siglip.PICTURE_TOWER]
    assert all(first.start + first.size == second.start for first, second in pairwise(parts))


def test_importing_the_downloader_loads_no_heavy_library():
    modules = "lookalike_plugins.extractors.siglip.weights, lookalike_plugins.extractors.vit.tensors"
    loaded = python(f"import sys, {modules}; print(*sys.modules)").split()
    assert not {"onnx", "onnxruntime", "huggingface_hub", "httpx", "httpx2", "torch"} & set(loaded)
