import json
import shutil

import numpy as np
import pytest
from PIL import Image

from lookalike_server.api import Ranker, Reason, RefusalError
from lookalike_server.evaluation import Estimate, evaluate
from lookalike_server.evaluation.datasets import read_dataset
from tests.support import colour_names, swatch
from tests.support.colour_names import ColourNames
from tests.support.making import refused
from tests.support.processes import install

NAMES = {"preset": "colour_names", "plugins": [colour_names], "protocol": "captions", "baselines": False}
COLOURS = ["red", "lime", "blue", "yellow", "cyan", "magenta", "orange", "teal", "navy", "pink", "olive", "black"]
# Each picture is described rightly once, and once as the next colour.
ROWS = [(c, text) for n, c in enumerate(COLOURS) for text in (f"all {c}", f"café, {COLOURS[(n + 1) % 12]}")]


def write(folder, rows):
    lines = [f'pictures/{name}.png,"{text}"' for name, text in rows]
    (folder / "captions.csv").write_text("\n".join(["path,caption", *lines]), "utf-8")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "set/pictures").mkdir(parents=True)
    for colour in COLOURS:
        Image.new("RGB", (16, 16), colour).save(tmp_path / f"set/pictures/{colour}.png")
    write(tmp_path / "set", ROWS)
    return tmp_path / "set"


def test_recall_matches_a_literal_version(folder):
    report = evaluate(folder, ["knn", "auto"], **NAMES | {"baselines": True})
    assert sorted(report.queries) == sorted((f"pictures/{name}.png", text) for name, text in ROWS)
    assert [(name, result.problem) for name, result in report.results.items()] == [
        (name, None) for name in ("knn", "auto", "average_vector")
    ]
    reader = ColourNames()
    vectors = {f"pictures/{c}.png": reader.extract_text(c).vector for c in COLOURS}
    ranks = []
    for name, text in report.queries:
        cosines = {i: v @ reader.extract_text(text).vector / np.linalg.norm(v) for i, v in vectors.items()}
        ranks.append(sum(cosine > cosines[name] for cosine in cosines.values()))
    for method in "knn", "average_vector":
        assert report.results[method].by_query == {f"recall@{k}": [rank < k for rank in ranks] for k in (1, 5, 10)}
    assert report.results["knn"].figures["recall@1"].mean == 0.5


def test_repeating_what_a_caption_says_does_not_shrink_the_errors(folder):
    def errors(takes):
        write(folder, [(c, f"{c} gray {n} {take}") for n, c in enumerate(COLOURS) for take in range(takes)])
        knn, other = evaluate(folder, ["knn", "knn:measure=l1"], **NAMES).results.values()
        estimates = [*knn.figures.values(), *knn.curves["recall-by-k"].y, *other.differences.values()]
        return [estimate.error for estimate in estimates]

    once = errors(1)
    assert any(once[-3:])
    assert errors(3) == pytest.approx(once)


def test_the_clustered_error_is_that_of_the_clusters_means():
    clustered = Estimate.of([1, 0, 1, 1, 0, 0], list("abcabc"))
    assert (clustered.mean, clustered.error) == pytest.approx((0.5, Estimate.of([1, 0, 0.5]).error))


def test_any_picture_with_the_same_caption_or_bytes_is_right(folder):
    shutil.copy(folder / "pictures/lime.png", folder / "pictures/a.png")
    shutil.copy(folder / "pictures/lime.png", folder / "pictures/z.png")
    write(folder, [("blue", "A  Red thing"), ("red", "a red thing"), ("lime", "lime"), ("pink", "")])
    report = evaluate(folder, "knn", **NAMES)
    assert (report.items, report.results["knn"].by_query["recall@1"]) == (14, [1, 1])


def test_queries_are_seeded_and_a_subset_or_a_damaged_picture_drops_its_captions(folder):
    everything = evaluate(folder, "knn", **NAMES).queries
    write(folder, ROWS[::-1])
    assert evaluate(folder, "knn", queries=5, **NAMES).queries == everything[:5]
    assert evaluate(folder, "knn", queries=5, seed=1, **NAMES).queries != everything[:5]
    assert len(evaluate(folder, "knn", subset=4, **NAMES).queries) == 8
    (folder / "pictures/red.png").write_bytes(b"damaged")
    report = evaluate(folder, "knn", **NAMES)
    assert (len(report.queries), [failure.id for failure in report.failed]) == (22, ["pictures/red.png"])


def test_two_queries_are_of_two_pictures(folder):
    write(folder, [("blue", "blue"), *(("red", f"red {n}") for n in range(50))])
    assert evaluate(folder, "knn", queries=2, **NAMES).results["knn"].figures["recall@1"] == Estimate(1, 0)


def test_refused_captions_are_misses_and_are_counted(folder, cli):
    write(folder, [("red", "red"), ("blue", "blue"), ("lime", "lime " * 9), ("pink", "pink " * 3000)])
    install(cli.site, "colour_names", "tests.support.colour_names")
    cli.env["LOOKALIKE_CACHE"] = str(folder.parent / "cache")
    said = cli("eval", folder, "--preset", "colour_names", "--json", folder / "report.json").stdout
    assert "2 of 4 queries refused, and counted as misses" in said
    result = json.loads((folder / "report.json").read_text())["results"]["auto"]
    assert result["figures"]["recall@10"]["mean"] == 0.5
    assert {each["id"] for each in result["refused"]} == {"pictures/lime.png", "pictures/pink.png"}


def test_a_method_that_refuses_every_text_is_not_scored(folder):
    class Fussy(Ranker):
        name = "fussy"

        def rank(self, *arguments):
            raise RefusalError(Reason.INVALID_ARGUMENT, "Not today.")

    report = evaluate(folder, ["knn", "fussy"], **NAMES | {"plugins": [colour_names, Fussy]})
    assert "Not today" in report.results["fussy"].problem


def test_a_preset_that_reads_no_text_is_refused_before_indexing(folder, cache):
    class Illiterate(ColourNames):
        name = "illiterate"

        def load(self):
            self.reads_text = False

        def extract(self, picture):
            raise AssertionError

    with refused("INVALID_ARGUMENT", "'swatch' cannot read.*'siglip' and 'full'"):
        evaluate(folder, preset="swatch", plugins=[swatch])
    assert not cache.exists()
    with refused("INVALID_ARGUMENT", "'illiterate' cannot read.*'siglip' and 'full'"):
        evaluate(folder, preset="illiterate", plugins=[Illiterate])


@pytest.mark.slow
def test_the_default_preset_is_siglip(folder):
    report = evaluate(folder / "captions.csv", queries=2)
    assert (report.preset, report.protocol) == ("siglip", "captions")


def test_labels_choose_the_pictures_and_keep_their_protocol(folder):
    rows = "pictures/red.png,a,item\npictures/blue.png,b,item\npictures/pink.png,a,query"
    (folder / "labels.csv").write_text(f"path,labels,role\n{rows}")
    write(folder, [("red", "red"), ("lime", "lime"), ("pink", "pink")])
    assert not read_dataset(folder, captions=None).captions
    for given in folder, folder / "labels.csv", folder / "captions.csv":
        data = read_dataset(given, captions=True)
        assert list(data.items) == [f"pictures/{name}.png" for name in ("blue", "lime", "red")]
        assert [caption.text for caption in data.captions] == ["red", "lime"]


@pytest.mark.parametrize(
    ("header", "row", "encoding"),
    [
        ("path;caption", "pictures/{0}.png;{1}", "utf-8-sig"),
        ("Caption\tPATH", "{1}\tpictures\\{0}.png", "utf-16"),
        ('\r\n"n","caption","path"\r\n', '1," {1}\n","./pictures/{0}.png"\r\n,,', "utf-8"),
        ("path,caption", '{2}/pictures/{0}.png,"{1}"', "utf-8"),
    ],
)
def test_captions_read_the_same_however_they_were_saved(folder, header, row, encoding):
    clean = read_dataset(folder, captions=True)
    (folder / "captions.csv").unlink()
    lines = [header, *(row.format(name, text, folder) for name, text in ROWS)]
    (folder / "Captions.CSV").write_bytes("\r\n".join(lines).encode(encoding))
    assert read_dataset(folder, captions=True) == clean


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (None, "needs pictures with a captions.csv"),
        ("file,text\npictures/red.png,red", "columns path, caption"),
        ("path,caption\npictures/red.png,", "has no captions"),
        ("path,caption\ngone.png,red", "Line 2 .*'gone.png', which is not a file"),
        ("path,caption\npictures/red.png,red, bright", "line 2 has more cells"),
        ('path,caption\npictures/red.png,"red\npictures/blue.png,a 5" nail', "Line 2 .*quotation mark"),
        ("path,caption\npictures/red.png,café", "not utf-8 text"),
        ("path,caption\npictures/red.png,red\npictures/red.png,bright", "at least two pictures"),
    ],
)
def test_bad_captions_are_refused_with_the_cause(folder, table, cause):
    (folder / "captions.csv").unlink()
    if table:
        (folder / "captions.csv").write_text(table, "cp1252")
    with refused("INVALID_ARGUMENT", cause):
        evaluate(folder, **NAMES)
