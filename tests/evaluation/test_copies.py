import io

from PIL import Image

from lookalike import Collection, Crop
from lookalike_server.evaluation import evaluate
from tests.support import swatch
from tests.support.making import refused


def test_every_method_gets_the_same_uploads_and_is_scored_on_its_first_hit(folder, monkeypatch):
    asked, search = [], Collection.search

    def recording(self, **query):
        hits = search(self, **query)
        asked.append((query["like"], hits[0].id))
        return hits

    monkeypatch.setattr(Collection, "search", recording)
    report = evaluate(folder, "knn", preset="swatch", plugins=[swatch], protocol="copies", queries=12)
    # Each method has an untimed query first.
    runs = asked[2:26], asked[28:]
    assert [upload for upload, _ in runs[0]] == [upload for upload, _ in runs[1]]
    for result, searches in zip(report.results.values(), runs, strict=True):
        for kind, firsts in ("copy", searches[::2]), ("crop", searches[1::2]):
            expected = [first == query for (_, first), (query,) in zip(firsts, report.queries, strict=True)]
            assert result.by_query[f"first for a {kind}"] == expected
    assert report.results["knn"].figures["first for a copy"].mean == 1

    (copy, _), (crop, _) = runs[0][:2]
    assert (Image.open(io.BytesIO(copy)).format, Image.open(io.BytesIO(copy)).size) == ("JPEG", (24, 16))
    assert isinstance(crop, Crop)
    left, top, right, bottom = crop.box
    assert (right, bottom) == (left + 0.5, top + 0.5)
    assert len({upload.box for upload, _ in runs[0][1::2]}) == 12


def test_vectors_cannot_be_copied(clusters):
    with refused("INVALID_ARGUMENT", "needs pictures"):
        evaluate(clusters, protocol="copies")
