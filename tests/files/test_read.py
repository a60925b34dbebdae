import bz2
import gzip

import numpy as np
import pandas as pd
import pytest

from svm_cvx import InvalidProblemError, read_data
from tests.support import data_file

CLEAN = "size,colour,ok\n1.5,red,yes\n2,blue,no\n-3e2,red,no\n"
EXPECTED = [[1.5, 0, 1], [2, 1, 0], [-300, 0, 1]]


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_data(tmp_path / name, **options)

    return write_and_read


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        (CLEAN, {"name": "odd [1]*.txt"}),
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace("yes\n", "yes\r\n  \n"), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace(",", " "), {"separator": " "}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\n\n") + ",,\n", {}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        ("Survey of 2024\n" + CLEAN, {"skip_rows": 1}),
        (CLEAN + "?,red,no\n7,NA,no\nlost,red,no\n", {"missing": "drop", "na_values": ["lost"]}),
        (gzip.compress(CLEAN.encode(), mtime=0), {"name": "data.csv.gz"}),
        (bz2.compress(CLEAN.encode()), {"name": "data.bz2"}),
    ],
)
def test_ordinary_files_read_like_a_clean_one(read, content, options):
    data = read(content, **options)
    np.testing.assert_array_equal(data.X, EXPECTED)
    assert list(data.y) == ["yes", "no", "no"]
    assert data.feature_names == ["size", "colour=blue", "colour=red"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b,y\n", "no complete row"),
        (CLEAN + "oops,red,no\n", "row 4, column 'size' holds 'oops'.*--na-values"),
        (CLEAN + "4,,no\n", "row 4, column 'colour' is missing.*--missing drop"),
        (CLEAN.replace(",", ";").replace(".", ","), "--decimal"),
        ("1,5;2,5;a\n3,5;4,1;b\n", "--decimal"),
        ("Survey of 2024\n" + CLEAN, "--skip-rows"),
        ("Survey,,\n" + CLEAN, "--skip-rows"),
        (CLEAN + "1,red,no,extra\n", "same number of cells"),
        ("oops,2,a\n3,4,b\n5,6,a\n", "--no-header"),
        ("0,1,2,kind\n3,4,5,b\n5,6,7,a\n", "--header"),
        ("a,a,y\n1,2,3\n4,5,6\n", "two columns"),
        ("price,y\n$3,a\n$4,b\n", r"'\$3'"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("red", "r\xe9d").encode("latin-1"), "UTF-8"),
        ("id,y\n" + "".join(f"n{i},a\n" for i in range(2_001)), "limit.*2,000.*--drop"),
        ("1 2:1 1:3\n", "LIBSVM"),
        ("1 1:1\n-1 99999999999:1\n", "limit"),
    ],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(InvalidProblemError, match=message):
        read(content)


def test_columns_by_name_and_position(read):
    data = read("7,a,1.5,3\n8,b,2.5,4\n9,a,1,3\n", label=2, drop=["1"], categorical=[-1])
    assert (data.feature_names, list(data.y)) == (["3", "4=3", "4=4"], ["a", "b", "a"])
    with pytest.raises(InvalidProblemError, match="size, colour, ok"):
        read(CLEAN, label="okay")
    with pytest.raises(InvalidProblemError, match="does not apply to LIBSVM"):
        read("1 1:2\n", label="y")


def test_near_duplicate_categories_are_noted(read):
    assert "['RED', 'red']" in read(CLEAN + "4,RED,no\n").notes[0]


def test_like_matches_columns_by_name(read):
    new = read("colour,extra,size\ngreen,x,4\nred,y,5\n", like=read(CLEAN))
    np.testing.assert_array_equal(new.X, [[4, 0, 0], [5, 0, 1]])
    assert new.y is None
    assert "'green'" in new.notes[0]


@pytest.mark.parametrize(
    ("test", "expected"), [("1 2:5\n", [0, 5, 0]), ("\ufeff1 3:1 9:4\r\n", [0, 0, 1])]
)
def test_libsvm_test_files_take_the_training_width(read, test, expected):
    np.testing.assert_array_equal(read(test, like=read("1 1:1 3:2\n-1\n")).X.toarray(), [expected])


def test_parquet(tmp_path):
    frame = pd.DataFrame(
        {"size": [1.5, 2, -300], "colour": pd.Categorical(["red", "blue", "red"]), "ok": [1, 0, 0]}
    )
    frame.set_axis([5, 3, 9]).to_parquet(tmp_path / "data.parquet")
    for path in (tmp_path / "data.parquet", tmp_path):
        np.testing.assert_array_equal(read_data(path).X, EXPECTED)


def test_svmlight_format_files():
    assert read_data(data_file("format/svmlight_classification.txt")).X.shape == (6, 21)
    for name in ("invalid", "invalid_order", "multilabel"):
        with pytest.raises(InvalidProblemError):
            read_data(data_file(f"format/svmlight_{name}.txt"))
