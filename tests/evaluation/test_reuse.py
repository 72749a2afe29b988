"""Features are kept between runs exactly as long as they are right."""

import importlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock

from lookalike_plugins.extractors.dino import Dino
from lookalike_server import embedded
from lookalike_server.api import Part, Preset
from lookalike_server.evaluation import evaluate, sources
from tests.support import swatch
from tests.support.making import png

EXTRACTOR = """
from lookalike_server.api import Extractor, Features
class Mine(Extractor):
    name = "mine"
    calls = 0
    def extract(self, picture):
        {imports}
        Mine.calls += 1
        return Features(picture.getpixel((0, 0)))
"""
PACKAGE = {
    "kit/__init__.py": "from kit import ranker, sibling",
    "kit/mine.py": EXTRACTOR.format(imports="from . import helper; 'borrowed/table.bin'"),
    "kit/helper.py": "from kit.deep.scales import SCALE\nimport beside",
    "kit/deep/scales.py": "SCALE = 1",
    "kit/data/weights.bin": "1",
    "kit/other/code.py": "",
    "kit/other/table.bin": "",
    "kit/borrowed/code.py": "",
    "kit/borrowed/table.bin": "",
    "kit/ranker.py": "",
    "kit/sibling.py": "from kit import helper",
    "kit/dynamic.py": EXTRACTOR.format(imports="import importlib; importlib.import_module('kit.ranker')"),
    "beside.py": "",
    "alone.py": EXTRACTOR.format(imports="import beside; 'tables', 'table.txt'"),
    "tables/table.txt": "1",
    "notes.txt": "",
}


def write(path, text):
    """As if before this process started."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (1e9, 1e9))


@pytest.fixture
def site(tmp_path, monkeypatch):
    for name, text in PACKAGE.items():
        write(tmp_path / "site" / name, text)
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield tmp_path / "site"
    for name in [name for name in sys.modules if name.split(".")[0] in ("kit", "alone", "beside")]:
        del sys.modules[name]


def extracting(dataset, extractor=swatch.Swatch, **arguments):
    before = extractor.calls
    report = evaluate(dataset, [], preset=extractor.name, plugins=[extractor], rounds=0, **arguments)
    return extractor.calls - before, report


@pytest.mark.parametrize(
    ("module", "matters"),
    [
        (
            "kit.mine",
            {
                "kit/mine.py",
                "kit/helper.py",
                "kit/deep/scales.py",
                "kit/data/weights.bin",
                "kit/borrowed/table.bin",
                "beside.py",
            },
        ),
        ("kit.dynamic", {name for name in PACKAGE if name.startswith("kit/")} | {"beside.py"}),
        ("alone", {"alone.py", "beside.py", "tables/table.txt"}),
    ],
)
def test_the_digest_follows_what_an_extractor_uses_and_nothing_else(site, module, matters):
    extractor = importlib.import_module(module).Mine
    for name, text in PACKAGE.items():
        before = sources.source_digest([extractor])
        write(site / name, text + "\n# changed")
        assert (sources.source_digest([extractor]) != before) == (name in matters), name


def test_code_that_no_file_vouches_for_has_no_digest(site):
    extractor = importlib.import_module("kit.mine").Mine

    class Local(extractor):
        pass

    assert sources.source_digest([extractor])
    assert sources.source_digest([Local]) is None
    assert sources.source_digest([type("InNotebook", (extractor,), {"__module__": "cell"})]) is None
    (site / "kit/helper.py").write_text("# The module in memory may be older than this.")
    assert sources.source_digest([extractor]) is None


def test_a_built_in_extractor_depends_on_no_other_plugin(monkeypatch):
    read = []
    monkeypatch.setattr(sources, "weights_digest", lambda file: read.append(file))
    assert sources.source_digest([Dino])
    outside = {file.name for file in read if file.parent.name not in ("dino", "vit")}
    assert outside == {"patch_regions.py", "codes.py", "codebook.npz", "py.typed"}
    assert "graph.py" in {file.name for file in read}


def test_features_are_reused_until_a_helper_changes_and_then_dropped(folder, site, cache):
    extractor = importlib.import_module("kit.mine").Mine
    assert [extracting(folder, extractor)[0] for _ in range(2)] == [12, 0]
    write(site / "kit/deep/scales.py", "SCALE = 2")
    assert extracting(folder, extractor)[0] == 12
    (data,) = [path for path in (cache / "eval").iterdir() if path.is_dir()]
    with embedded(data) as client:
        assert len(client.collections()) == 1


def test_removed_and_damaged_files_do_not_linger(folder, tmp_path):
    extracting(folder)
    (folder / "0/0.png").unlink()
    (folder / "1/1.png").write_bytes(b"damaged")
    (folder / "2/2.png").write_bytes(png(99))
    calls, report = extracting(folder)
    assert (calls, report.items, [failure.id for failure in report.failed]) == (1, 10, ["1/1.png"])
    _, fresh = extracting(folder, cache=tmp_path / "other")
    assert report.results["average_vector"].curves == fresh.results["average_vector"].curves


def test_the_users_own_store_is_never_opened(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("LOOKALIKE_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("LOOKALIKE_BACKEND", f"lmdb://{tmp_path}/backend")
    assert extracting(folder)[0] == 12
    assert {path.name for path in tmp_path.iterdir()} == {"set", "cache"}


def test_a_second_evaluation_of_the_same_features_waits_and_others_need_not(folder, cache):
    extracting(folder)
    (lock,) = [f"{path}.lock" for path in (cache / "eval").iterdir() if path.is_dir()]
    told = threading.Event()
    with ThreadPoolExecutor() as pool:
        with FileLock(lock):
            assert extracting(folder, subset=9)[1].items == 9
            second = pool.submit(extracting, folder, say=lambda message: told.set())
            assert told.wait(30)
            assert not second.done()
        assert second.result()[0] == 0


def test_a_changed_preset_starts_afresh(folder):
    for weight, expected in (1, 12), (1, 0), (2, 12):
        before, preset = swatch.Swatch.calls, Preset(name="p", parts=[Part(extractor="swatch", weight=weight)])
        evaluate(folder, [], preset="p", plugins=[swatch, preset], rounds=0)
        assert swatch.Swatch.calls - before == expected
