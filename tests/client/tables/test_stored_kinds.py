"""A table over stored fields, through each way of applying one."""

import csv
import os
import subprocess
import sys

import pytest
from PIL import ExifTags, Image

from lookalike import Item, MetadataTable
from lookalike_server.cli.main import run
from tests.support.making import encoded, fill, picture, png, refused


class Shop:
    """Three pictures, a.png to c.png, and a nightly table."""

    def __init__(self, photos, folder, way):
        self.photos, self.folder, self.way = photos, folder, way
        for seed, name in enumerate("abc"):
            (folder / f"{name}.png").write_bytes(png(seed))
        photos.add_folder(folder)

    def store(self, **metadata):
        items = [Item(str(self.folder / f"{name}.png"), metadata=fields) for name, fields in metadata.items()]
        self.photos.add(items).raise_for_failures()

    def write(self, *rows):
        with (self.folder / "night.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        return self.folder / "night.csv"

    def apply(self, *rows, **options):
        table = MetadataTable(self.write(*rows), **options)
        if self.way == "apply_table":
            return self.photos.apply_table(table)
        before = self.metadata()
        foreseen = self.photos.add_folder(self.folder, metadata=table, dry_run=True)
        assert self.metadata() == before
        assert self.photos.add_folder(self.folder, metadata=table) == foreseen
        return foreseen

    def metadata(self):
        return [item.metadata for item in self.photos.items()]


@pytest.fixture(params=["apply_table", "add_folder"])
def shop(request, photos, tmp_path):
    return Shop(photos, tmp_path, request.param)


@pytest.mark.parametrize(
    ("stored", "cell", "value"),
    [
        ("B4", "808", "808"),
        ("17", "18.50", "18.50"),
        ("maybe", "TRUE", "TRUE"),
        ("A-1", "1.2.2024", "1.2.2024"),
        ("NA", "NA", "NA"),
        ("42", "0042", "0042"),
        ("20231224", "31007", "31007"),
        ("3-4", "5-6", "5-6"),
        ("Mar-23", "Apr-23", "Apr-23"),
        ("x", "#sale!", "#sale!"),
        (1, "100", 100),
        ("2/3/2024", "12/13/2024", "12/13/2024"),
        (True, "0", False),
        (False, "Yes", True),
        (3, "4.0", 4),
        (3, "4.5", 4.5),
        (2.5, "3", 3.0),
        ("2023-12-24", "13.02.2024", "2024-02-13"),
        ("2023-12-24", "2/13/2024 0:00", "2024-02-13"),
        ("24.12.2023", "13.02.2024", "13.02.2024"),
        ("2023-12-24 10:00:00", "2024-02-13 11:00:00", "2024-02-13 11:00:00"),
        ("2023-12-24T10:00:00+00:00", "2024-02-13T10:00:00+01:00", "2024-02-13T09:00:00+00:00"),
        (["sea", "sky"], "7", ["7"]),
        ([1, 2], "7", [7]),
    ],
)
def test_a_field_keeps_its_kind_and_spelling_whichever_item_has_it(shop, stored, cell, value):
    shop.store(a={"itemNo": stored})
    for name in "ba":
        shop.apply(["file", "ITEMNO"], [name, cell])
    assert repr(shop.metadata()) == repr([{"itemNo": value}, {"itemNo": value}, {}])


@pytest.mark.parametrize(
    ("stored", "cell", "cause"),
    [
        (5, "A17", "holds numbers"),
        (5, "007", "holds numbers"),
        (5, "TRUE", "holds numbers"),
        (5, "2024-02-13", "holds numbers"),
        (1200, "1.200", "--decimal"),
        (1200.0, "1.200", "--decimal"),
        (True, "2", "TRUE and FALSE"),
        ("2023-12-24", "45284", "count of days"),
        ("2023-12-24T10:00:00", "45284.42", "count of days"),
        ("24 Dec 2023", "45284", "dates such as"),
        ("24/12/23", "45284", "dates such as"),
        ("2023-12", "45261", "rewrites"),
        ("2023-12", "Dec-23", "rewrites"),
        ("5-6", "06-May", "rewrites"),
        ("1.2", "01. Feb", "rewrites"),
        ("5/6", "06/05/2024", "rewrites"),
        ("SEPT2", "2-Sep", "rewrites"),
        ("0.70", "0.7", "rewrites"),
        ("9876543210987659", "9876543210987650", "rewrites"),
        *[("A1", error, "spreadsheet's error") for error in ["#SPILL!", "#¡VALOR!", "#ИМЯ?", "Err:502"]],
        (7, "7%", "stored as 0.15"),
        (0.07, "7", "stored as 0.15"),
        ("24/12/2023", "12/25/2023", "that way"),
        ("24/12/2023", "25/12/23", "that way"),
        ("01/02/2024", "2/1/2024", "that way"),
        ("2023-02-24 10:00:00", "2023-02-24 9:00:00", "that way"),
        ("2023-12-24", "soon", "among dates"),
        ("24.12.2023", "2023-12-25", "that way"),
        ("2023-12-24 10:00:00", "2023-12-24T11:00:00", "that way"),
        ("2023-12-24T10:00:00Z", "2023-12-24 10:00", "zone"),
        ("2023-12-24T10:00:00", "2023-12-24T10:00:00Z", "zone"),
        ("0042", "42", "rewrites"),
        ("1.10", "1.1", "rewrites"),
        ("42", "42.0", "rewrites"),
        ("true", "TRUE", "rewrites"),
        ("4006381333931", "4.00638E+12", "long code"),
        (["sea"], "sea, sky", "holds lists"),
    ],
)
def test_a_cell_of_another_kind_is_refused_unless_text_is_asked_for(shop, stored, cell, cause):
    shop.store(a={"v": stored})
    rows = ["file", "new", "v"], ["a", "x", cell]
    with refused("INVALID_ARGUMENT", f"line 2 .* 'v'.*{cause}"):
        shop.apply(*rows)
    assert shop.metadata() == [{"v": stored}, {}, {}]
    shop.apply(*rows, text=["v"])
    assert shop.metadata()[0] == {"new": "x", "v": cell}


def test_a_date_among_other_text_is_not_replaced_by_a_count_of_days(shop):
    shop.store(a={"made": "1987-06-05"}, b={"made": "summer 1987"})
    with refused("INVALID_ARGUMENT", "line 2 .*dates such as '1987-06-05'"):
        shop.apply(["file", "made"], ["a", "31933"], ["b", "summer 1987"])
    assert shop.apply(["file", "made"], ["a", "1987-06-05"], ["b", "spring 1988"]).updated == 1


def test_a_field_of_two_kinds_is_refused_with_an_item_of_each(shop):
    shop.store(a={"code": "A17"}, b={"code": 123})
    rows = ["file", "code"], ["a", "122"], ["b", "123"]
    with refused("INVALID_ARGUMENT", r"text on .*a\.png.* a number on .*b\.png"):
        shop.apply(*rows)
    shop.apply(*rows, text="code")
    assert shop.apply(*rows).updated == 0
    assert shop.metadata() == [{"code": "122"}, {"code": "123"}, {}]


@pytest.mark.parametrize(("old", "cell"), [(0, ""), (9.5, "#N/A"), (False, "-"), ("red", "#N/A"), (["x"], "")])
def test_an_empty_cell_over_a_stored_value_needs_a_decision(shop, old, cell):
    shop.store(a={"n": 1}, b={"n": 2, "sale": old}, c={"sale": old})
    before, rows = shop.metadata(), (["file", "n", "Sale"], ["a", "5", cell], ["b", "2", cell])
    with refused("INVALID_ARGUMENT", """line 3 .*'Sale'.*empty="clear".*empty="keep".*--empty"""):
        shop.apply(*rows)
    assert shop.metadata() == before
    assert shop.apply(*rows, empty="keep").updated == 1
    assert shop.metadata() == [{"n": 5}, *before[1:]]
    assert shop.apply(*rows, empty="clear").updated == 1
    assert shop.metadata() == [{"n": 5}, {"n": 2}, {"sale": old}]
    assert shop.apply(*rows).updated == 0


@pytest.mark.parametrize("empty", [None, "clear", "keep"])
def test_a_placeholder_over_text_is_text_whatever_the_other_rows_hold(shop, empty):
    shop.store(a={"land": "SE"}, b={"land": "NO"})
    shop.apply(["file", "land"], ["a", "NA"], empty=empty)
    shop.apply(["file", "land"], ["b", "None"], ["c", "47"], empty=empty)
    assert shop.metadata() == [{"land": "NA"}, {"land": "None"}, {"land": "47"}]


@pytest.mark.parametrize(
    ("stored", "cell"), [("24/03/2023", "3/24/2023"), ("01/02/2024", "1/2/2024"), ("2023-12-24T00:00:00", "2023-12-24")]
)
def test_the_same_date_in_another_format_leaves_the_stored_text(shop, stored, cell):
    shop.store(a={"day": stored})
    assert shop.apply(["file", "day"], ["a", cell]).updated == 0
    assert shop.metadata()[0] == {"day": stored}


def test_a_date_that_could_be_either_way_round_is_refused_beside_a_respelt_one(shop):
    shop.store(a={"day": "24/03/2023"}, b={"day": "01/02/2023"})
    with refused("INVALID_ARGUMENT", "line 2 .*that way"):
        shop.apply(["file", "day"], ["a", "03/24/2023"], ["b", "02/01/2023"])


@pytest.mark.parametrize(
    ("other", "cell", "times"),
    [
        ("2023-12-24T09:00:00+05:00", "2023-12-24T10:00:00+05:00", ["05:00:00Z", "04:00:00Z"]),
        ("2023-12-24T09:00:00Z", "2023-12-24T09:00:00.5Z", ["09:00:00.5Z", "09:00:00.0Z"]),
    ],
)
def test_times_that_would_not_sort_with_those_left_need_a_full_table(shop, other, cell, times):
    shop.store(a={"at": other}, b={"at": other})
    for rest in [], [["b", "n/a"]]:
        with refused("INVALID_ARGUMENT", "line 2 .*would not sort"):
            shop.apply(["file", "at"], ["a", cell], *rest, empty="keep")
    shop.apply(["file", "at"], ["a", cell], ["b", other])
    assert [fields["at"][11:] for fields in shop.metadata()[:2]] == times


def test_the_items_that_a_table_does_not_name_show_the_kind_too(shop):
    shop.store(a={"made": "1987-06-05", "code": "123"}, b={"made": "unknown", "code": 123})
    assert shop.apply(["file", "made"], ["a", "spring 1988"]).updated == 1
    with refused("INVALID_ARGUMENT", "one kind"):
        shop.apply(["file", "code"], ["a", "124"])


def test_a_row_that_was_cut_off_clears_nothing(shop):
    shop.store(a={"price": 5, "stock": 3})
    with refused("INVALID_ARGUMENT", "line 2 has fewer cells"):
        shop.apply(["file", "price", "stock"], ["a", "6"], empty="clear")
    assert shop.metadata()[0] == {"price": 5, "stock": 3}


def test_another_row_may_fill_an_empty_cell(shop):
    shop.store(a={"x": 1, "y": 1})
    for empty in None, "clear":
        shop.apply(["file", "x", "y"], ["a", "2", ""], ["a.png", "", "3"], empty=empty)
        assert shop.metadata()[0] == {"x": 2, "y": 3}


def test_an_item_that_fails_keeps_the_field_that_would_be_cleared(photos, tmp_path):
    shop = Shop(photos, tmp_path, "apply_table")
    shop.store(a={"sale": 1}, b={"sale": 2})
    report = shop.apply(["file", "note", "sale"], ["a", "x" * 70_000, ""], ["b", "", ""], empty="clear")
    assert (report.updated, len(report.failed), shop.metadata()) == (1, 1, [{"sale": 1}, {}, {}])


@pytest.fixture
def synced(photos, tmp_path):
    return Shop(photos, tmp_path, "add_folder")


def test_a_moved_file_has_the_stored_values_of_the_item_that_it_was(synced, tmp_path):
    synced.store(a={"code": "A17", "sale": 5})
    (tmp_path / "a.png").rename(tmp_path / "d.png")
    (tmp_path / "a.png").write_bytes(png(7))
    rows = ["file", "Code", "Sale"], ["a", "122", ""], ["d", "123", ""]
    table = synced.write(*rows)
    for dry_run in True, False:
        with refused("INVALID_ARGUMENT", r"line 3 is empty.*d\.png"):
            synced.photos.add_folder(tmp_path, metadata=table, dry_run=dry_run)
    assert synced.metadata() == [{"code": "A17", "sale": 5}, {}, {}]
    report = synced.apply(*rows, empty="clear")
    assert (report.added, report.moved) == (1, 1)
    assert synced.metadata() == [{"code": "122"}, {}, {}, {"code": "123"}]


def test_a_file_that_returns_after_pruning_is_cleared_too(synced, tmp_path):
    synced.store(a={"caption": "kept", "sale": 5})
    (tmp_path / "a.png").unlink()
    synced.photos.add_folder(tmp_path, prune=True)
    (tmp_path / "a.png").write_bytes(png(0))
    synced.apply(["file", "sale"], ["a", ""], empty="clear")
    assert synced.metadata()[0] == {"caption": "kept"}


def test_a_new_picture_that_inherits_nothing_gets_its_whole_row(synced, tmp_path):
    for day in 1, 2:
        exif = Image.Exif()
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: f"2020:05:0{day} 14:03:00"}
        (tmp_path / "IMG_0001.jpg").write_bytes(encoded(picture(day), "JPEG", exif=exif.tobytes()))
        synced.photos.add_folder(tmp_path, metadata=synced.write(["file", "year"], ["IMG_0001", "2020"]))
        assert synced.metadata()[0] == {"year": 2020}


def test_a_header_alone_and_an_unknown_choice_are_refused(shop):
    with refused("INVALID_ARGUMENT", "header, but no rows"):
        shop.apply(["file", "price"], ["", ""], ["file", "price"])
    with refused("INVALID_ARGUMENT", '"clear" or "keep"'):
        shop.apply(["file", "price"], ["a", "1"], empty="drop")


def test_a_field_is_found_on_one_far_item_of_many(vectors, tmp_path):
    fill(vectors, 1100, dimensions=2)
    vectors.update(everything=True, set={"code": ""})
    vectors.update(["01099"], set={"code": "A17"})
    (tmp_path / "t.csv").write_text("n,Code\n3,123\n")
    vectors.apply_table(tmp_path / "t.csv", match="n")
    assert vectors.get(["00003"])[0].metadata == {"n": 3, "code": "123"}


def test_a_bad_table_creates_no_collection(client, synced, capsys):
    table = synced.write(["file", "price"], ["a", "1.5"], ["b", "ask"])
    command = ["add", "unborn", str(synced.folder), "--preset", "classic", "--server", client.address]
    assert run([*command, "--metadata", str(table)]) == 1
    assert "line 3" in capsys.readouterr().err
    with refused("COLLECTION_NOT_FOUND"):
        client.collection("unborn").info()


def test_a_file_has_one_id_and_its_row_under_an_ascii_locale(client, synced):
    path = synced.folder / "é" / "ü.png"
    path.parent.mkdir()
    path.write_bytes(png(9))
    table = synced.write(["file", "x", "y"], ["ü.png", "1", ""], [path, "", "2"])
    code = "import sys, lookalike; _, at, name, folder, table = sys.argv\n"
    code += "lookalike.Client(at).collection(name).add_folder(folder, metadata=table).raise_for_failures()"
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", code, client.address, synced.photos.name, synced.folder, table]
    subprocess.run(command, env=ascii_locale, check=True)
    assert synced.photos.get([str(path)])[0].metadata == {"x": 1, "y": 2}


def test_the_command_line_takes_the_choice(shop, client, capsys):
    shop.store(a={"sale": 5, "code": "A17"})
    table = shop.write(["file", "sale", "code"], ["a", "", "123"])
    command = ["items", shop.photos.name] if shop.way == "apply_table" else ["add", shop.photos.name, str(shop.folder)]
    command += ["--server", client.address]
    assert run([*command, "--empty", "clear"]) == 1
    assert "--empty describes a table" in capsys.readouterr().err
    assert run([*command, "--metadata", str(table)]) == 1
    assert "--empty clear" in capsys.readouterr().err
    assert run([*command, "--metadata", str(table), "--empty", "clear"]) == 0
    assert shop.metadata()[0] == {"code": "123"}
