"""What a person typed stays with its picture, and is lost only by deleting."""

import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from lookalike import Item
from lookalike_server import embedded
from tests.support import swatch
from tests.support.folders import described, state, write
from tests.support.making import encoded, picture, png
from tests.support.records import Strip

FILES = {"a.png": 1, "x/b.png": 2, "y/b.png": 2}
OWN = {name: name for name in FILES}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "photos"


def prune(photos, root):
    return photos.add_folder(root, prune=True, confirm=True)


def kept(photos):
    return b"".join(each for page in photos.export() for each in page.pruned)


def shoot(path, seed, hour):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: f"2020:05:31 {hour:02}:03:00"}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(picture(seed), "JPEG", exif=exif.tobytes()))


@pytest.mark.parametrize("place", ["photos", "another mount point"])
def test_pruned_files_get_their_metadata_back(photos, root, tmp_path, place):
    described(photos, root, FILES)
    root.rename(tmp_path / "away")
    assert (prune(photos, root).pruned, photos.count()) == (3, 0)
    shutil.copytree(tmp_path / "away", tmp_path / place)
    photos.add_folder(tmp_path / place)
    assert state(photos, tmp_path / place) == OWN
    write(tmp_path / place, {"copy.png": 1})
    photos.add_folder(tmp_path / place)
    assert state(photos, tmp_path / place) == OWN | {"copy.png": None}


@pytest.mark.parametrize("place", ["photos", "another mount point"])
def test_a_backup_that_is_added_meanwhile_leaves_the_unplugged_drive_its_metadata(photos, root, tmp_path, place):
    described(photos, root, FILES)
    shutil.copytree(root, tmp_path / "backup")
    root.rename(tmp_path / "away")
    photos.add_folder(tmp_path / "backup")
    (tmp_path / "away").rename(tmp_path / place)
    photos.add_folder(tmp_path / place)
    assert state(photos, tmp_path / place) == OWN | {f"../backup/{name}": name for name in FILES}


def test_a_file_that_moves_back_has_its_latest_fields(photos, root):
    described(photos, root, {"a.png": 1})
    for old, new in "ab", "bc", "ca":
        photos.update(everything=True, set={"was": old})
        (root / f"{old}.png").rename(root / f"{new}.png")
        photos.add_folder(root)
    assert state(photos, root) == {"a.png": "c"}


def test_two_cards_at_one_mount_point_keep_their_own_metadata(photos, root, tmp_path):
    described(photos, root, {"a.png": 1})
    root.rename(tmp_path / "first")
    write(root, {"a.png": 2})
    photos.add_folder(root)
    photos.update(everything=True, set={"was": "second"})
    for out, back, was in ("second", "first", "a.png"), ("first", "second", "second"):
        root.rename(tmp_path / out)
        (tmp_path / back).rename(root)
        photos.add_folder(root)
        assert state(photos, root) == {"a.png": was}


@pytest.mark.parametrize("order", [["."], ["inbox", "party"], ["party", "inbox"]])
def test_new_photos_under_old_names_inherit_nothing_in_whatever_order(photos, root, order):
    described(photos, root, {"inbox/a.png": 1})
    (root / "inbox").rename(root / "party")
    write(root, {"inbox/a.png": 2})
    for folder in order:
        photos.add_folder(root / folder)
    assert state(photos, root) == {"inbox/a.png": None, "party/a.png": "inbox/a.png"}


@pytest.mark.parametrize(
    ("name", "put_aside", "hour", "keeps"),
    [
        ("SKU1.jpg", None, 9, True),
        ("SKU1.jpg", "SKU1_old.jpg", 9, True),
        ("SKU1.jpg", "Originals/SKU1.jpg", 9, True),
        ("IMG_0001.jpg", None, 8, True),
        ("IMG_0001.jpg", "elsewhere/x.jpg", 8, True),
        ("IMG_0001.jpg", None, 9, False),
        ("IMG_0001.jpg", "IMG_0001 party.jpg", 9, False),
        ("SKU1.jpg", "old/SKU1.jpg", 9, True),
        ("P1010001.jpg", None, 9, False),
        ("DCIM/100RICOH/R0010001.jpg", None, 9, False),
        ("burst_1.jpg", "burst_2.jpg", 8, False),
        ("image.jpg", "image of a cat.jpg", 9, False),
        ("scan.jpg", "done/scan.jpg", 9, False),
    ],
)
def test_an_edit_or_a_reshoot_keeps_its_fields_and_another_shot_does_not(photos, root, name, put_aside, hour, keeps):
    shoot(root / name, 1, hour=8)
    photos.add_folder(root)
    photos.update(everything=True, set={"was": "typed"})
    if put_aside:
        shoot(root / put_aside, 1, hour=8)
    shoot(root / name, 2, hour)
    photos.add_folder(root)
    assert state(photos, root)[name] == ("typed" if keeps else None)
    shoot(root / (put_aside or "found again.jpg"), 1, hour=8)
    photos.add_folder(root)
    assert state(photos, root)[put_aside or "found again.jpg"] == "typed"


def test_undoing_an_edit_does_not_undo_the_fields(photos, root):
    described(photos, root, {"a.png": 1})
    for seed in 2, 1:
        photos.update(everything=True, set={"was": seed})
        write(root, {"a.png": seed})
        photos.add_folder(root)
    assert state(photos, root) == {"a.png": 1}


def test_a_placeholder_passes_nothing_from_one_product_to_another(photos, root):
    described(photos, root, {"a.png": 0, "b.png": 0})
    for files in {"a.png": 1}, {"c.png": 0}:
        write(root, files)
        photos.add_folder(root)
    assert state(photos, root) == {"a.png": "a.png", "b.png": "b.png", "c.png": None}


def test_a_file_that_was_moved_over_keeps_its_metadata(photos, root):
    described(photos, root, {"a.png": 1, "b.png": 2})
    (root / "a.png").replace(root / "b.png")
    photos.add_folder(root)
    write(root, {"rescued.png": 2})
    photos.add_folder(root)
    assert state(photos, root) == {"b.png": "a.png", "rescued.png": "b.png"}


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("choice", ["ids", "where", "everything"])
def test_deleting_erases_all_earlier_names_and_contents(photos, root, choice, pruned):
    described(photos, root, {"0.png": 0})
    for n in range(3):
        (root / f"{n}.png").rename(root / f"{n + 1}.png")
        photos.add_folder(root)
        write(root, {f"{n + 1}.png": n + 1})
        photos.add_folder(root)
    if pruned:
        (root / "3.png").unlink()
        prune(photos, root)
    assert b"0.png" in kept(photos)
    chosen = {"ids": str(root / "3.png"), "where": {"was": "0.png"}, "everything": True}
    assert photos.delete(**{choice: chosen[choice]}) == (not pruned)
    assert kept(photos) == b""


def test_deleting_another_item_erases_nothing_of_a_pruned_one(photos, root):
    described(photos, root, {"a.png": 1, "twin.png": 1})
    (root / "a.png").unlink()
    prune(photos, root)
    write(root, {"a.png": 2})
    photos.add_folder(root)
    assert photos.delete([str(root / "a.png"), str(root / "twin.png")]) == 2
    photos.add([Item("upload", png(1))])
    assert photos.get("upload")[0].metadata == {}
    photos.delete("upload")
    write(root, {"found.png": 1})
    photos.add_folder(root)
    assert state(photos, root)["found.png"] == "a.png"


def test_a_file_that_is_replaced_without_end_keeps_only_so_much(photos):
    sizes = []
    for start in 100, 150:
        photos.add(Item("/cam.png", png(n), metadata={"n": n}, version=f"file:1:{n}") for n in range(start, start + 50))
        sizes.append(kept(photos).count(b"file:1:"))
    assert sizes == [32, 32]


def test_backups_and_rebuilds_carry_it(root, tmp_path):
    with embedded(tmp_path / "data", plugins=[swatch, Strip]) as client:
        photos = client.create_collection("photos", "swatch")
        described(photos, root, FILES | {"stays.png": 3})
        for name in FILES:
            (root / name).unlink()
        prune(photos, root)
        photos.rebuild("strip")
        assert client.backup(tmp_path / "b") == {"photos": 1}
        client.restore(tmp_path / "b", new_name="restored")
        write(root, FILES)
        (restored := client.collection("restored")).add_folder(root)
        assert state(restored, root) == OWN | {"stays.png": "stays.png"}


_STEPS = st.tuples(st.sampled_from(["write", "move", "remove", "delete", "page"]), st.integers(0, 3), st.integers(0, 3))


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(_STEPS, min_size=6, max_size=14))
def test_an_export_follows_pruned_items_through_any_changes(client, create, tmp_path_factory, small_pages, steps):
    photos, root = create("swatch"), tmp_path_factory.mktemp("photos")
    described(photos, root, {f"{n}.png": n for n in range(4)})
    copy, token = client.start_import(f"{photos.name} copy"), ""
    for step, one, other in steps:
        path = root / f"{one}.png"
        if step == "write":
            write(root, {path.name: other})
        elif step == "move" and path.exists():
            path.replace(root / f"{other}.png")
        elif step == "page":
            copy.write(page := next(photos.export(token)))
            token = page.token
        else:
            path.unlink(missing_ok=True)
        if step == "delete":
            photos.delete(str(path))
        prune(photos, root)
    for page in photos.export(token):
        copy.write(page)
    copy.finish(page.count)
    assert kept(client.collection(f"{photos.name} copy")) == kept(photos)


@pytest.mark.parametrize("name", ["{}/cover.png", "renamed {}/front.png"])
def test_many_identical_files_each_get_metadata_back(photos, root, tmp_path, name):
    described(photos, root, {f"{n}/cover.png": 1 for n in range(100)})
    shutil.rmtree(root)
    prune(photos, root)
    write(tmp_path / "new", {name.format(n): 1 for n in range(100)})
    photos.add_folder(tmp_path / "new")
    found = state(photos, tmp_path / "new")
    assert set(found.values()) == {f"{n}/cover.png" for n in range(100)}
    assert "renamed" in name or all(path == was for path, was in found.items())


@pytest.mark.parametrize("place", ["photos", "third"])
def test_a_file_that_moved_before_it_was_pruned_returns_with_its_latest_fields(photos, root, tmp_path, place):
    described(photos, root, {"a.png": 1})
    photos.add_folder(second := root.rename(tmp_path / "second"))
    photos.update(everything=True, set={"was": "corrected"})
    second.rename(tmp_path / "away")
    prune(photos, second)
    photos.add_folder((tmp_path / "away").rename(tmp_path / place))
    assert state(photos, tmp_path / place) == {"a.png": "corrected"}
    photos.delete(str(tmp_path / place / "a.png"))
    assert kept(photos) == b""


def test_an_unedited_file_that_replaces_its_pruned_edit_has_the_latest_fields(photos, root):
    described(photos, root, {"a.png": 1})
    write(root, {"a.png": 2})
    photos.add_folder(root)
    photos.update(everything=True, set={"was": "corrected"})
    (root / "a.png").unlink()
    prune(photos, root)
    write(root, {"a.png": 1})
    photos.add_folder(root)
    assert state(photos, root) == {"a.png": "corrected"}
    photos.delete(str(root / "a.png"))
    assert kept(photos) == b""


def test_a_file_that_is_overwritten_with_a_pruned_ones_bytes_keeps_its_own_fields(photos, root):
    described(photos, root, {"placeholder.png": 0, "product.png": 1})
    (root / "placeholder.png").unlink()
    prune(photos, root)
    write(root, {"product.png": 0})
    photos.add_folder(root)
    assert state(photos, root) == {"product.png": "product.png"}


def test_a_pruned_drive_that_returns_while_its_backup_is_away_has_its_own_fields(photos, root, tmp_path):
    described(photos, root, {"drive/a.png": 1})
    described(photos, root, {"backup/a.png": 1})
    (root / "drive").rename(tmp_path / "away")
    prune(photos, root)
    shutil.rmtree(root / "backup")
    (tmp_path / "away").rename(root / "remounted")
    photos.add_folder(root)
    assert state(photos, root) == {"remounted/a.png": "drive/a.png"}


def test_an_unplugged_drive_that_was_added_in_format_1_keeps_its_metadata(photos, root, tmp_path):
    write(root, {"a.png": 1})
    version = "file:{0.st_size}:{0.st_mtime_ns}".format((root / "a.png").stat())
    photos.add([Item(str(root / "a.png"), png(1), metadata={"was": "typed"}, version=version)])
    shutil.copytree(root, tmp_path / "backup")
    root.rename(tmp_path / "remounted")
    for folder in "backup", "remounted":
        photos.add_folder(tmp_path / folder)
    assert state(photos, tmp_path) == {"backup/a.png": "typed", "remounted/a.png": "typed"}
