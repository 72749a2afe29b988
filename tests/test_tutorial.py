"""The tutorial and the example package work as written."""

import json
import re
import shlex
import shutil

import pytest

from lookalike import Client, Id
from lookalike_server.cli.scenes import draw_samples
from tests.support.author import Author
from tests.support.pages import blocks
from tests.support.processes import ROOT, Commands


@pytest.mark.parametrize("real_pip", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_tutorial(tmp_path, real_pip):
    author, said = Author(tmp_path, real_pip=real_pip), []
    steps = sorted((line, kind, code) for kind in ("sh", "python") for line, code in blocks("tutorial", kind))
    for _, kind, code in steps:
        if kind == "sh":
            said += [author(line + " --json report.json" * (" eval " in line)) for line in code.splitlines()]
        elif "@hookimpl" in code:
            (path,) = re.findall(r"Replace `(.*?)` with", (ROOT / "docs/tutorial.md").read_text())
            assert (author.folder / path).exists()
            (author.folder / path).write_text(code)
        else:
            said.append(author(shlex.join(["python", "-c", code])))
    assert "scenes/sea/1.jpg" in said[-1].splitlines()[0]
    assert "scenes/sea/" in said[-2]
    results = json.loads((author.folder / "report.json").read_text())["results"]
    ours, default = (results[name]["differences"]["unjudged P@20 round 1"] for name in ("expand", "diffusion"))
    assert results["expand"]["differences"]["P@20"]["mean"] == 0
    assert 2 * ours["error"] < ours["mean"] < default["mean"]


@pytest.mark.slow
def test_the_example_package_installs_and_is_served(tmp_path):
    author = Author(tmp_path, real_pip=True)
    shutil.copytree(ROOT / "examples/lookalike-palette", author.folder / "package")
    author(f"pip install --no-deps --target {tmp_path / 'site'} ./package")
    assert "5 passed" in author("pytest package")
    shutil.rmtree(author.folder / "package")

    cli = Commands(tmp_path)
    assert "1 passed" in cli("plugins", "check", "palette").stdout
    with cli.serving("--http-port", 0) as server, Client(server.address) as client:
        photos = client.create_collection("photos", "palette")
        scenes = draw_samples(tmp_path / "scenes", each=3)
        assert photos.add_folder(scenes).added == 30
        for ranker in "auto", "rare_colours":
            hits = photos.search(like=Id(str(scenes / "sunset/1.jpg")), ranker=ranker, limit=3)
            assert hits.measure == "palette_match"
            assert all("sunset" in hit.id for hit in hits)
