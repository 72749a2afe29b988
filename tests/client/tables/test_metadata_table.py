import csv
from pathlib import Path

import pytest

from lookalike import MetadataTable
from lookalike._tables.metadata_table import FILE_KEYS, PICTURE_FIELDS, KeyedRows
from lookalike_server import api
from tests.support.making import refused


def metadata_for_files(table, ids, roots):
    rows = KeyedRows(table, FILE_KEYS)
    matches = rows.files(ids, roots)
    return rows.changes(matches, {}, {}), rows.unmatched(matches)


@pytest.fixture
def read(tmp_path):
    def read(content, names=("a.jpg", "b.jpg"), root="/mnt/new", **options):
        (tmp_path / "table.csv").write_text(content)
        table = MetadataTable(tmp_path / "table.csv", **options)
        root = tmp_path / root.lstrip("/")
        root.mkdir(parents=True, exist_ok=True)
        found, unmatched = metadata_for_files(table, [str(root / name) for name in names], [root])
        return {str(Path(each).relative_to(root)): fields for each, fields in found.items()}, unmatched

    return read


@pytest.fixture
def column(tmp_path):
    def column(cells, delimiter=";", **options):
        ids = [f"/p/{n}.jpg" for n in range(len(cells))]
        with (tmp_path / "column.csv").open("w", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([("file", "v"), *zip(ids, cells, strict=True)])
        found, _ = metadata_for_files(MetadataTable(tmp_path / "column.csv", **options), ids, [])
        return [found[each].get("v") for each in ids]

    return column


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["12", "-3", "0", "", "+5"], [12, -3, 0, None, 5]),
        (["1,234.50", "1,234", ".5", "(2.5)", "1.5E-05"], [1234.5, 1234, 0.5, -2.5, 1.5e-05]),
        (["1.234,50", "1.234", "1\u202f234", "\u22120,125"], [1234.5, 1234, 1234, -0.125]),
        (["€ 19,99", "5 €", "-€3", "7"], [19.99, 5, -3, 7]),
        (["1'234.50", "1,23,456"], [1234.5, 123456]),
        (["7%", "12.5 %"], [0.07, 0.125]),
        (["1", "n/a", "#N/A", "-"], [1, None, None, None]),
        (["0,25-"], [-0.25]),
        (["Cafe\u0301"], ["Café"]),
        (["n/a"], [None]),
        (["Namibia", "NA"], ["Namibia", "NA"]),
        (["9223372036854775807"], [2**63 - 1]),
        (["TRUE", "false", "WAHR"], [True, False, True]),
        (["yes", "no"], ["yes", "no"]),
        (["1984", "Dune", "Emma"], ["1984", "Dune", "Emma"]),
        (['="00123"', "'00124", "7"], ["00123", "00124", "7"]),
        (["01/02/2024", "13/02/2024"], ["2024-02-01", "2024-02-13"]),
        (["01/02/2024", "2/13/2024 2:05 PM"], ["2024-01-02", "2024-02-13T14:05:00"]),
        (["01.02.2024", "2024/2/1", "1 Feb 2024", "February 1, 2024"], ["2024-02-01"] * 4),
        (["01/02/2024", "summer 1987"], ["01/02/2024", "summer 1987"]),
        (["Tuesday, February 13, 2024", "2024:02:13 14:05:00"], ["2024-02-13", "2024-02-13T14:05:00"]),
        (["2024-02-13 09:00-12:00"], ["2024-02-13 09:00-12:00"]),
        (["2024-02-13 14:00:00 +0100 CET", "2024-02-13T14:00+01:00[Europe/Berlin]"], ["2024-02-13T13:00:00Z"] * 2),
        (["Tue Feb 13 2024 14:00:00 GMT+0100 (Central European Time)"], ["2024-02-13T13:00:00Z"]),
        (["red", "#N/A", "n/a"], ["red", None, "n/a"]),
    ],
)
def test_cells_become_values(column, cells, values):
    assert repr(column(cells)) == repr(values)


@pytest.mark.parametrize("code", ["00123", "1E5", "A17", "+49 30 1234", "+49301234567", "9223372036854775808"])
def test_one_code_keeps_its_column_text(column, code):
    assert column(["1", "2", code]) == ["1", "2", code]


@pytest.mark.parametrize(
    ("cells", "fix"),
    [
        (["5", "1,234"], "--decimal"),
        (["5", "1.234"], "--decimal"),
        (["1.5", "2,5"], "one way"),
        (["12", "ask"], "among numbers"),
        (["12.50", "O5"], "among numbers"),
        (["$5", "€5"], "one unit"),
        (["20%", "15"], "one unit"),
        (["123", "1.23457E+11"], "long code"),
        (["03/03/2024", "01/02/2024"], "2024-02-01 or 2024-01-02"),
        (["13/02/2024", "02/13/2024"], "day first"),
        (["2024-02-01", "13/02/24"], "century"),
        (["2024-02-13 10:00 UTC", "2024-02-13 10:00 IST"], "zone's name"),
        (["2024-02-13T10:00+01:00", "2024-02-13 10:00"], "only one has a zone"),
        (["2024-02-13T10:00+01:00", "soon"], "among dates"),
        (["2024-02-13 10:00 UTC", "2024-02-13 10:00 Asia/Tokyo"], "zone's name"),
        (["red", "#REF!"], "spreadsheet's error"),
    ],
)
def test_a_guess_is_refused_with_its_line_and_fix(column, cells, fix):
    with refused("INVALID_ARGUMENT", fix) as caught:
        column(cells)
    assert f"line 3 has {cells[1]!r}" in str(caught.value)
    assert column(cells, text=["V"]) == cells


def test_times_with_zones_sort_in_order_of_time(column):
    cells = [
        "2024-03-01T04:30:00+05:30",
        "Fri, 01 Mar 2024 00:15:00 +0100",
        "2024-02-29 23:20:00 UTC",
        "2024-02-29T23:20:00.25Z",
        "2/29/2024 6:30 PM GMT-5",
        "2024-02-29 15:45:00-08",
    ]
    values = column(cells)
    assert values == sorted(values)
    assert [value[11:] for value in values] == [
        f"23:{rest}Z" for rest in ("00:00.00", "15:00.00", "20:00.00", "20:00.25", "30:00.00", "45:00.00")
    ]
    assert column(cells[:1]) == ["2024-02-29T23:00:00Z"]


def test_the_decimal_mark_is_given_or_shown_by_the_table(column, read):
    assert column(["1,234"], decimal=",") == [1.234]
    assert column(["1,234"], decimal=".") == [1234]
    assert column(["1.234"], delimiter=",") == [1.234]
    assert read("file;price;stock\na.jpg;9,99;1.200\n")[0] == {"a.jpg": {"price": 9.99, "stock": 1200}}
    with refused("INVALID_ARGUMENT", "line 2"):
        column(["1.5"], decimal=",")


def test_a_date_saved_as_a_count_of_days_is_refused(read):
    assert read("file,views\na.jpg,43528\n")[0] == {"a.jpg": {"views": 43528}}
    with refused("INVALID_ARGUMENT", "count of days"):
        read("file,Date taken\na.jpg,43528\n")


def test_the_key_column_is_found_below_a_title(read):
    assert read("Photo\n\nID,File_Name,year\n7,a.jpg,2020\n")[0] == {"a.jpg": {"ID": 7, "year": 2020}}
    assert read("Datei,Jahr\nb,2020\n", key="datei")[0] == {"b.jpg": {"Jahr": 2020}}
    with refused("INVALID_ARGUMENT", "--key"):
        read("Datei,Jahr\nb,2020\n")
    with refused("INVALID_ARGUMENT", "no column 'skew'"):
        read("file,sku\nb,1\n", text=["skew"])


@pytest.mark.parametrize("name", ["$price", *api.PICTURE_FIELDS])
def test_a_name_that_no_field_can_have_is_refused(read, name):
    assert PICTURE_FIELDS == api.PICTURE_FIELDS
    with refused("INVALID_METADATA", "Rename"):
        read(f"file,{name}\na.jpg,1\n")


def test_rows_for_one_file_are_joined_unless_they_disagree(read):
    assert read("file,x,y\na.jpg,1,\nA.JPG,1,2\n")[0] == {"a.jpg": {"x": 1, "y": 2}}
    with refused("INVALID_ARGUMENT", "line 4 .* line 2"):
        read("file,x\na.jpg,1\nb.jpg,5\na,2\n")


NAMES = ["2020/a.jpg", "2020/b.jpg", "2021/b.jpg", "2021/Cafe\u0301.jpg", "top.jpg", "x/Z.jpg", "x/z.jpg"]


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("{tmp}/mnt/new/2020/b.jpg", "2020/b.jpg"),
        ("file://{tmp}/mnt/new/2021/Caf%C3%A9.jpg", NAMES[3]),
        ("./mnt/new/2021/b.jpg", "2021/b.jpg"),
        ("2021\\B.JPG", "2021/b.jpg"),
        ("E:\\Photos\\2020\\b.jpg", "2020/b.jpg"),
        ("\\\\nas\\share\\2021\\b.jpg", "2021/b.jpg"),
        ("/Volumes/Old/top.jpg", "top.jpg"),
        ("a.jpg", "2020/a.jpg"),
        ("a", "2020/a.jpg"),
        ("2021/b", "2021/b.jpg"),
        ("CAFÉ.JPG", NAMES[3]),
        ("x/Z.jpg", "x/Z.jpg"),
        *[
            (key, None)
            for key in ["2019/a.jpg", "2019/top.jpg", "E:/Photos/2019/a.jpg", "{tmp}/mnt/new/gone/top.jpg", "b.jpg"]
        ],
        *[(key, None) for key in ["b", "a.cr2", "X/Z.JPG", "", "/", "."]],
    ],
)
def test_a_row_names_its_file_or_is_reported(read, tmp_path, key, name):
    key = key.format(tmp=tmp_path)
    found, unmatched = read(f"file,n\n{key},1\n", NAMES)
    assert found == ({name: {"n": 1}} if name else {})
    assert [(row.line, row.key) for row in unmatched] == ([] if name else [(2, key)])


@pytest.mark.parametrize(
    ("keys", "root", "expected"),
    [
        (["E:/P/2019/a.jpg"], "2020", {}),
        (["E:/P/paris/a.jpg", "E:/P/rome/a.jpg"], "rome", {"a.jpg": {"n": 1}}),
        (["E:/P/paris/a.jpg", "E:/P/oslo/a.jpg"], "rome", {}),
        (["E:/P/gone/a.jpg", "E:/P/sub/b.jpg"], "new", {"sub/b.jpg": {"n": 1}}),
        (["E:/P/a.jpg", "E:/P/sub/b.jpg"], "new", {"a.jpg": {"n": 0}, "sub/b.jpg": {"n": 1}}),
        (["E:/2019/a.jpg", "E:/2019/sub/b.jpg"], "2019", {"a.jpg": {"n": 0}, "sub/b.jpg": {"n": 1}}),
    ],
)
def test_an_old_place_must_be_borne_out_by_the_other_rows(read, keys, root, expected):
    text = "file,n\n" + "".join(f"{key},{n}\n" for n, key in enumerate(keys))
    assert read(text, ["a.jpg", "sub/b.jpg"], root)[0] == expected
