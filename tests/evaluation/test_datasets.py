import numpy as np
import pytest

from lookalike_server.evaluation.datasets import read_dataset
from tests.support.making import png, refused


def test_a_category_is_the_first_folder_below_the_dataset(folder):
    (folder / "1/more").mkdir()
    for name in "1/more/deep.png", "loose.png":
        (folder / name).write_bytes(png(0))
    labels = read_dataset(folder).labels
    assert (len(labels), labels["1/more/deep.png"], labels["0/3.png"], labels["loose.png"]) == (14, {"1"}, {"0"}, set())


def test_a_table_outranks_the_folders_and_may_come_from_windows(folder):
    (folder / "labels.csv").write_bytes(b"Path,Labels\r\n.\\0\\0.png,sea ; sky;\r\n1\\1.png,\r\n0/0.png,sun\r\n")
    for given in folder, folder / "labels.csv":
        assert read_dataset(given).labels == {"0/0.png": {"sea", "sky", "sun"}, "1/1.png": set()}


def test_an_accent_is_the_same_joined_to_its_letter_or_apart(folder):
    (folder / "caf\u00e9.png").write_bytes(png(0))
    (folder / "labels.csv").write_text("path,labels\ncafe\u0301.png,fore\u0302t\n0/0.png,for\u00eat;sea", "utf-8")
    assert list(read_dataset(folder).labels.values()) == [{"for\u00eat", "sea"}, {"for\u00eat"}]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("0/0.png,a\n0/gone.png,b", "Line 3 .*gone.png"),
        ("0/0.png,a\n,b", "Line 3"),
        ('0/0.png,"a\n0/3.png,b"', "Line 2 .*line break"),
        ("0/0.png,a\n0/3.png,a", "fewer than two labels"),
        ("", "0 items"),
    ],
)
def test_a_table_that_cannot_be_used_says_why(folder, rows, words):
    (folder / "labels.csv").write_text(f"path,labels\n{rows}\n")
    with refused("INVALID_ARGUMENT", words):
        read_dataset(folder)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"vectors": np.eye(2)}, "labels"),
        ({"vectors": np.eye(2), "labels": [1, 2, 3]}, r"labels \(3,\)"),
        ({"vectors": np.eye(2), "labels": np.array(["a", "b"], object)}, "without objects"),
        ({"vectors": np.eye(2), "labels": [1, 2], "ids": ["a", "a"]}, "more than once"),
    ],
)
def test_vectors_that_cannot_be_used_say_why(tmp_path, arrays, words):
    np.savez(tmp_path / "set.npz", **arrays)
    with refused("INVALID_ARGUMENT", words):
        read_dataset(tmp_path / "set.npz")


def test_a_missing_or_damaged_file_is_named(tmp_path):
    with refused("FILE_NOT_FOUND", "set.npz"):
        read_dataset(tmp_path / "set.npz")
    (tmp_path / "set.npz").write_text("no archive")
    with refused("INVALID_ARGUMENT", "set.npz"):
        read_dataset(tmp_path / "set.npz")
