import pytest

from lookalike._tables.csv_file import read_table
from tests.support.making import refused

CLEAN = [{"path": "a.jpg", "labels": "sea;café"}, {"path": "b, c.jpg", "labels": ""}]


@pytest.fixture
def read(tmp_path):
    def reading(content, required=("path", "labels"), **options):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "t.csv", required, **options)

    return reading


@pytest.mark.parametrize(
    "text",
    [
        'path,labels\na.jpg,sea;café\n"b, c.jpg",',
        '\ufeff"path","labels"\r\na.jpg,sea;café\r\n"b, c.jpg"\r\n',
        'path;labels\ra.jpg;"sea;café"\rb, c.jpg;\r',
        "labels\tpath\nsea;café\ta.jpg\n\tb, c.jpg\n",
        "sep=~\npath~labels\na.jpg~sea;café\nb, c.jpg~\n",
        'My photos; all, sorted\n,\n Path , LABELS ,,\n\n a.jpg ,\xa0sea;café,,\n,,\n "b, c.jpg" , \n\n',
        ',path,labels\n0,a.jpg,sea;café\n,path,labels\n1,"b, c.jpg",\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert [row.cells for row in read(text).rows] == CLEAN


def test_other_columns_keep_their_spelling_and_rows_their_lines(read):
    table = read('Stock\n\nPATH;Code;Note\na.jpg;00123;"two\nlines"\nb.jpg;1,5\n', required=["path"])
    assert (table.columns, table.delimiter) == (["path", "Code", "Note"], ";")
    assert [(row.line, *row.cells.values()) for row in table.rows] == [
        (4, "a.jpg", "00123", "two\nlines"),
        (6, "b.jpg", "1,5", ""),
    ]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_is_known_by_its_byte_order_mark(read, encoding):
    content = '\ufeffpath,labels\r\na.jpg,sea;café\r\n"b, c.jpg",'.encode(encoding)
    assert [row.cells for row in read(content).rows] == CLEAN


@pytest.mark.parametrize("encoding", ["cp1252", "utf-32", "utf-16-le"])
def test_another_encoding_must_be_named(read, encoding):
    content = 'path,labels\na.jpg,sea;café\n"b, c.jpg",'.encode(encoding)
    with refused("INVALID_ARGUMENT", "not utf-8 text.*CSV UTF-8.*encoding"):
        read(content)
    assert [row.cells for row in read(content, encoding=encoding).rows] == CLEAN


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "header with the columns path, labels"),
        ("a.jpg,sea\n", "header with the columns path, labels"),
        ("path,labels,Path\n", "line 1 names the column 'path' twice"),
        ("path;labels\na.jpg;sea;sky\n", "line 2 has more cells"),
        ('path,labels\na.jpg,"sea\nb.jpg,sky\n', "line 2 opens a quotation mark"),
        pytest.param('path,labels\na.jpg,"sea\n' + "b.jpg,sky\n" * 20_000, "line 2 .* quotation mark", id="long"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_line(read, text, words):
    with refused("INVALID_ARGUMENT", words):
        read(text)


def test_an_unknown_encoding_is_named(read):
    with refused("INVALID_ARGUMENT", "no text encoding 'ansi-ish'"):
        read("path,labels", encoding="ansi-ish")
