"""An option that names weights counts by their contents."""

from pathlib import Path

import numpy as np
import pytest

from lookalike import Item
from lookalike_server import embedded
from lookalike_server.api import Features, Part, Preset
from lookalike_server.api.weights import weights_digest
from lookalike_server.evaluation import evaluate
from tests.support.making import png, refused
from tests.support.records import Strip


class Undeclared(Strip):
    name = "model"

    class Options(Strip.Options):
        file: str = ""

    def load(self):
        self.scale = float(Path(self.options.file).read_text()) if self.options.file else 1

    def extract(self, picture):
        return Features(np.append(super().extract(picture).vector, self.scale))


class Declared(Undeclared):
    weights_options = ("file",)


def plugins(file, extractor=Declared):
    return [extractor, Preset(name="p", parts=(Part(extractor="model", options={"file": str(file)}),))]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "weights").write_text("1")
    return tmp_path / "weights"


@pytest.fixture
def problem(tmp_path):
    """What a newly started server says of the collection, which the first one creates."""

    def problem(*arguments):
        with embedded(tmp_path / "data", plugins(*arguments)) as client:
            if not client.collections():
                client.create_collection("c", "p").add([Item("a", png(1))]).raise_for_failures()
            problem.info = client.collection("c").info()
            return problem.info.problem

    return problem


def test_other_contents_are_refused_and_another_place_is_not(problem, file):
    assert problem(file) == ""
    moved = file.rename(file.with_name("moved"))
    assert problem(moved) == ""
    assert str(moved) in problem.info.fingerprint, "a cluster's workers look there"
    moved.write_text("2")
    assert "has changed" in problem(moved)
    moved.write_text("1")
    assert problem(moved, Undeclared) == "", "going back to the earlier release locks nothing"


def test_a_collection_from_before_the_declaration_adopts_the_digest_as_does_its_backup(problem, file, tmp_path):
    problem(file, Undeclared)
    with embedded(tmp_path / "data", plugins(file, Undeclared)) as client:
        client.backup(tmp_path / "backup")
    with embedded(tmp_path / "data", plugins(file)) as client:
        client.restore(tmp_path / "backup", new_name="restored")
        assert [each.problem for each in client.collections()] == ["", ""]
    file.write_text("2")
    with embedded(tmp_path / "data", plugins(file)) as client:
        assert ["has changed" in each.problem for each in client.collections()] == [True, True]
        assert client.collection("c").rebuild("p").problem == ""


def test_weights_that_are_missing_or_change_before_they_are_loaded_are_refused(problem, file, tmp_path):
    problem(file)
    file.unlink()
    with embedded(tmp_path / "data", plugins(file)) as client:
        client.create_collection("needs none", "model")
        with refused("MODEL_UNAVAILABLE", "'model' cannot read .* option `file` names: No such file"):
            client.collection("c").add([Item("b", png(2))])
        file.write_text("1")
        assert client.collection("c").info().problem == ""
        file.write_text("2")
        with refused("MODEL_UNAVAILABLE", "changed since the server first read them"):
            client.collection("c").add([Item("b", png(2))])


def test_eval_extracts_again_only_for_other_contents(file, tmp_path, monkeypatch):
    monkeypatch.setattr("lookalike_server.evaluation.workspace.source_digest", lambda classes: "the same code")
    for n in range(4):
        (tmp_path / f"set/{n % 2}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"set/{n % 2}/{n}.png").write_bytes(png(n))

    def extracted():
        before = Strip.calls
        evaluate(tmp_path / "set", [], preset="p", plugins=plugins(file), rounds=0, cache=tmp_path / "cache")
        return Strip.calls - before

    assert [extracted(), extracted(), file.write_text("2") and extracted()] == [4, 0, 4]


def test_a_folder_counts_by_the_names_and_contents_of_its_visible_files(tmp_path):
    (tmp_path / "deep").mkdir()
    with pytest.raises(FileNotFoundError, match="empty"):
        weights_digest(tmp_path)
    digests = []
    for name, text in ("deep/a", "1"), (".hidden", "1"), ("deep/a", "2"):
        (tmp_path / name).write_text(text)
        digests.append(weights_digest(tmp_path))
    (tmp_path / "deep/a").rename(tmp_path / "deep/b")
    assert digests[0] == digests[1]
    assert len({*digests, weights_digest(tmp_path)}) == 3
