import pytest
from PIL import Image

from lookalike import Crop, Id, Item
from lookalike_server import embedded
from lookalike_server.evaluation import evaluate
from tests.support import swatch
from tests.support.making import ids, picture, refused

SWATCH = {"preset": "swatch", "plugins": [swatch], "protocol": "crops", "baselines": False}
HEADER = "path,label,left,top,right,bottom"
LABELS = {f"{n}.png": ("red", "blue", "")[n % 3] for n in range(24)}
# The sides of the patches, in pictures of 200 pixels: large enough to search with, too narrow for that, and small.
SIDES = {name: (100, 100, 46, 30)[n % 4] for n, name in enumerate(LABELS)}


@pytest.fixture
def folder(tmp_path):
    for n, (name, label) in enumerate(LABELS.items()):
        photo = picture(n, (200, 200))
        if label:
            photo.paste(Image.new("RGB", (SIDES[name],) * 2, label))
        photo.save(tmp_path / name)
    boxes = [f"{name},{label},0,0,{SIDES[name] / 200},{SIDES[name] / 200}" for name, label in LABELS.items() if label]
    (tmp_path / "labels.csv").write_text("\n".join(["path,labels", *map(",".join, LABELS.items())]))
    (tmp_path / "boxes.csv").write_text("\n".join([HEADER, *boxes]))
    return tmp_path


def literal_ap(order, right):
    places = [place for place, name in enumerate(order, 1) if name in right]
    return sum(found / place for found, place in enumerate(places, 1)) / len(right)


def test_the_figures_match_a_literal_version(folder, tmp_path_factory):
    report = evaluate(folder, "knn", **SWATCH)
    figures = report.results["knn"].by_query
    assert list(figures) == [f"{name}{after}" for name in ("mAP", "small") for after in ("", " round 1", " round 2")]
    assert sorted(query[0] for query in report.queries) == sorted(n for n in LABELS if LABELS[n] and SIDES[n] == 100)
    with embedded(tmp_path_factory.mktemp("data"), [swatch]) as client:
        photos = client.create_collection("photos", "swatch")
        photos.add(Item(name, folder / name) for name in LABELS)
        for number, (name, label, _) in enumerate(report.queries):
            order = ids(photos.search(like=Crop(Id(name), box=(0, 0, 0.5, 0.5)), ranker="knn", limit=50))
            right = {other for other in LABELS if LABELS[other] == label} - {name}
            small = {other for other in right if SIDES[other] == 30}
            assert figures["mAP"][number] == pytest.approx(literal_ap(order, right))
            rest = [other for other in order if other not in right - small]
            assert figures["small"][number] == pytest.approx(literal_ap(rest, small))
    assert sum(figures["mAP round 2"]) > sum(figures["mAP"])


def test_boxes_with_decimal_commas_give_the_same_queries(folder):
    before = evaluate(folder, "knn", rounds=0, **SWATCH)
    table = folder / "boxes.csv"
    table.write_text(table.read_text().replace(",", ";").replace("0.", "0,").replace("0,png", "0.png"), "utf-8-sig")
    assert evaluate(folder, "knn", rounds=0, **SWATCH).results["knn"].by_query == before.results["knn"].by_query


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (None, "with a boxes.csv beside it"),
        ("0.png,red,0,0,100,100", "Line 2 .* not pixels"),
        ("0.png,red,0,0,nan,", "Line 2 .* not a box"),
        ("0.png,blue,0,0,1,1", "Line 2 .* the label 'blue'"),
        ("absent.png,red,0,0,1,1", "Line 2 .* 'absent.png'"),
        ("0.png,red,0,0,1,1", "at least two boxes"),
    ],
)
def test_bad_boxes_are_refused_with_the_cause(folder, row, cause):
    (folder / "boxes.csv").unlink()
    if row:
        (folder / "boxes.csv").write_text(f"{HEADER}\n{row}")
    with refused("INVALID_ARGUMENT", cause):
        evaluate(folder, "knn", **SWATCH)
