import hashlib
import threading

import numpy as np
import pytest
from PIL import Image

from lookalike import Item
from tests.support.making import counts, encoded, ids, picture, png


def test_adding_reads_only_a_bounded_way_ahead_and_on_the_callers_thread(photos):
    taken, leads, threads = [0], [], set()

    def items():
        for n in range(1000):
            taken[0] += 1
            threads.add(threading.current_thread())
            yield Item(str(n), png(n % 3))

    report = photos.add(items(), progress=lambda report: leads.append(taken[0] - report.done))
    assert (report.added, report.total, leads[-1]) == (1000, 1000, 0)
    assert max(leads) <= 256
    assert threads == {threading.current_thread()}


def test_an_error_in_the_callers_iterable_is_theirs_and_loses_nothing(vectors):
    def items():
        yield Item("a", vector=[1])
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        vectors.add(items())
    assert ids(vectors.items()) == ["a"]


def test_a_reused_array_and_dict_are_copied_in_time(vectors):
    vector, metadata = np.ones(2, np.float32), {}

    def items():
        for n in range(3):
            vector[0] = metadata["n"] = n
            yield Item(str(n), vector=vector, metadata=metadata, version="1")

    vectors.add(items())
    assert [(i.vector[0], i.metadata["n"]) for i in vectors.get(list("012"), with_vectors=True)] == [
        (0, 0),
        (1, 1),
        (2, 2),
    ]


def test_a_known_version_is_not_read_but_its_metadata_is_applied(photos):
    photos.add([Item("a", png(1), version="etag-1")])
    assert counts(photos.add([Item("a", "absent.png", version="etag-1")])) == (0, 0, 1, 0)
    assert counts(photos.add([Item("a", "absent.png", metadata={"x": 1}, version="etag-1")])) == (0, 1, 0, 0)
    assert photos.add([Item("a", "absent.png", version="etag-2")]).failed[0].code == "FILE_NOT_FOUND"


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "CMYK", "YCbCr", "HSV"])
def test_pil_images_of_any_mode(photos, mode):
    photos.add(Item(str(n), png(n)) for n in range(10))
    assert photos.search(like=picture(4).convert(mode))[0].id == "4"


def test_an_opened_pil_image_is_as_upright_as_its_file(photos, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "turned.jpg").write_bytes(encoded(picture(1), "JPEG", exif=exif))
    photos.add_folder(tmp_path)
    with Image.open(tmp_path / "turned.jpg") as image:
        assert photos.search(like=image)[0].similarity == pytest.approx(1)


def test_a_generator_may_reuse_its_file_even_with_versions(photos, tmp_path):
    def downloads():
        for n in range(4):
            (tmp_path / "download").write_bytes(png(n))
            yield Item(str(n), tmp_path / "download", version="etag")

    photos.add(downloads())
    assert [item.digest for item in photos.items()] == [hashlib.sha256(png(n)).hexdigest() for n in range(4)]
