import random

import numpy as np
import pytest

from lookalike import Id, Item, Record
from lookalike_plugins.backends.lmdb.store import change_log
from lookalike_server import embedded
from tests.support.making import counts, encoded, fill, ids, picture, png, refused
from tests.support.records import add_pictures, contents


def applied(held, page):
    kept = {} if page.restart else {id_: record for id_, record in held.items() if id_ not in page.removed}
    return kept | {record.item.id: record for record in page.records}


def test_a_collection_is_copied_whole_to_a_server_without_its_plugin(photos, tmp_path, small_pages):
    add_pictures(photos, 5)
    photos.update("001", set={"big": 2**63 - 1, "one": 1.0, "tags": ["a", True], "none": []})
    with embedded(tmp_path) as target:
        copy = target.start_import("copy")
        copy.write(first := next(photos.export()))
        assert target.collections() == []
    with embedded(tmp_path) as target:
        copy = target.start_import("copy", resume=copy.id)
        with refused("INVALID_ARGUMENT", "holds 1 items, not 5"):
            copy.finish(5)
        for page in photos.export(first.token):
            copy.write(page)
        copy.finish(page.count)
        copy.finish(page.count)
        copy.discard()
        copied = target.collection("copy")
        assert contents(copied) == contents(photos)
        assert copied.get("001", with_vectors=True, with_copies=True) == photos.get(
            "001", with_vectors=True, with_copies=True
        )
        assert copied.info().fingerprint == photos.info().fingerprint
        assert "lookalike rebuild copy --preset" in copied.info().problem


@pytest.mark.parametrize("seed", range(6))
def test_pages_add_up_to_the_final_state_whatever_is_written_between(vectors, small_pages, monkeypatch, seed):
    if seed % 2:
        monkeypatch.setattr(change_log, "LOG_BYTES", 3000)
    chance = random.Random(seed)
    names = [f"{'p' * 400 * (n % 5 == 0)}{n}" for n in range(60)]
    vectors.add(Item(name, vector=[1, n]) for n, name in enumerate(names[:40]))
    held, restarts, writes = {}, 0, 25
    for page in vectors.export():
        held, restarts = applied(held, page), restarts + page.restart
        if (writes := writes - 1) > 0 and not page.complete:
            some = chance.sample(names, chance.choice([1, 2, 20]))
            match chance.randrange(3):
                case 0:
                    vectors.add(Item(name, vector=[1, chance.random()]) for name in some)
                case 1:
                    vectors.update(some, set={"at": writes})
                case 2:
                    vectors.delete(some)
    assert held == contents(vectors)
    assert page.count == len(held)
    assert seed % 2 or not restarts


def test_a_complete_token_gives_only_later_changes_and_a_replaced_collection_restarts(client, vectors):
    fill(vectors, 5)
    (page,) = vectors.export()
    vectors.delete("00001")
    vectors.update("00002", set={"n": 9})
    (page,) = vectors.export(page.token)
    assert (page.removed, [record.item.id for record in page.records], page.restart) == (["00001"], ["00002"], False)
    client.delete_collection(vectors.name)
    fill(client.create_collection(vectors.name, "vectors"), 2)
    (page,) = vectors.export(page.token)
    assert (page.restart, len(page.records)) == (True, 2)


@pytest.mark.parametrize("token", ["x", "[]", '{"since": -1}', '{"partway": [1]}', '{"after": "\\ud800"}'])
def test_a_made_up_token_is_refused(vectors, token):
    with refused("INVALID_ARGUMENT", "token"):
        next(vectors.export(token))


def test_records_are_added_to_a_collection_as_pictures_are(photos, create, vectors):
    add_pictures(photos, 3)
    records, other = list(contents(photos).values()), create("swatch")
    other.add([Item("000", png(9), metadata={"kept": True})])
    assert counts(other.import_records(records, photos.info().fingerprint)) == (2, 1, 0, 0)
    assert counts(other.import_records(records, photos.info().fingerprint)) == (0, 0, 3, 0)
    assert other.get("000")[0].metadata == {"kept": True, "n": 0}
    assert ids(other.search(like=Id("001"))) == ids(photos.search(like=Id("001")))
    with refused("FINGERPRINT_MISMATCH"):
        vectors.import_records(records, photos.info().fingerprint)


def floats(*values):
    return np.array(values, "<f4").tobytes()


@pytest.fixture(scope="module")
def good(create):
    add_pictures(source := create("swatch"), 2)
    return next(source.export())


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("item.id", "", "INVALID_ARGUMENT"),
        ("item.id", "x" * 4097, "LIMIT_EXCEEDED"),
        ("item.version", "x" * 4097, "LIMIT_EXCEEDED"),
        ("item.digest", b"x" * 300, "INVALID_ARGUMENT"),
        ("item.vector", b"", "INVALID_VECTOR"),
        ("item.vector", b"abcde", "INVALID_VECTOR"),
        ("item.vector", floats(1, 2), "INVALID_VECTOR"),
        ("item.vector", floats(*[np.nan] * 12), "INVALID_VECTOR"),
        ("item.vector", floats(*[1] * 65_537), "LIMIT_EXCEEDED"),
        ("item.metadata.n.number", float("inf"), "INVALID_METADATA"),
        ("item.metadata.n.text", "x" * 70_000, "LIMIT_EXCEEDED"),
        ("item.picture", None, "INVALID_ARGUMENT"),
        ("item.picture.width", 0, "INVALID_ARGUMENT"),
        ("item.picture.width", 2**31, "LIMIT_EXCEEDED"),
        ("item.picture.taken", "yesterday", "INVALID_ARGUMENT"),
        ("item.working_copy", b"", "INVALID_ARGUMENT"),
        ("item.working_copy", png(1), "INVALID_PICTURE"),
        ("item.working_copy", encoded(picture(1, (600, 8)), "JPEG"), "INVALID_PICTURE"),
        ("signature", b"x", "INVALID_ARGUMENT"),
        ("regions", None, "INVALID_VECTOR"),
        ("regions.vectors", floats(*[1] * 8), "INVALID_VECTOR"),
        ("regions.vectors", floats(*[1] * 13), "INVALID_VECTOR"),
        ("regions.weights", floats(1, 1, 1, 1), "INVALID_VECTOR"),
        ("regions.weights", floats(np.nan, 1, 0, 0), "INVALID_VECTOR"),
        ("regions.boxes", floats(*[np.inf] * 16), "INVALID_VECTOR"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_record_fails_alone_in_a_collection_and_fails_an_import(client, photos, good, field, value, reason):
    part = message = good.records[0].to_message()
    *path, last = field.split(".")
    for name in path:
        part = part[name] if name == "n" else getattr(part, name)
    part.ClearField(last) if value is None else setattr(part, last, value)
    bad = Record.from_message(message)

    report = photos.import_records([bad, good.records[1]], good.spec.fingerprint)
    assert [failure.code for failure in report.failed] == [reason]
    assert ids(photos.items()) == ["001"]

    copy = client.start_import(f"{photos.name} copy")
    with refused(reason, "is refused"):
        copy.write(type(good)(**vars(good) | {"records": [good.records[1], bad]}))
    copy.finish(0)


def test_the_record_of_a_vector_must_be_its_own(vectors):
    fill(vectors, 1, dimensions=2)
    message = contents(vectors)["00000"].to_message()
    for values, reason in [((0, 0), "INVALID_VECTOR"), ((1, 2), "INVALID_ARGUMENT")]:
        message.item.vector = floats(*values)
        assert vectors.import_records([Record.from_message(message)], "vectors").failed[0].code == reason


def test_an_import_never_replaces_a_collection_or_mixes_with_a_later_one(client, good):
    first, second = client.start_import("contested"), client.start_import("contested")
    first.write(good)
    second.write(good)
    first.discard()
    for step in (lambda: first.write(good)), (lambda: first.finish(2)):
        with refused("COLLECTION_CHANGED"):
            step()
    with refused("INVALID_ARGUMENT"):
        client.collection("contested/import")
    existing = client.create_collection("contested", "vectors")
    for step in (lambda: second.finish(2)), (lambda: client.start_import("contested").write(good)):
        with refused("COLLECTION_EXISTS"):
            step()
    assert existing.info().preset == "vectors"
    client.delete_collection("contested")
    with refused("COLLECTION_CHANGED"):
        second.finish(2)
