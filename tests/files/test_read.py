import bz2
import gzip
import re

import numpy as np
import pytest

from svm_cvx import InvalidProblemError, read_data
from tests.support import data_file

CLEAN = "size,colour,ok\n1.5,red,yes\n2,blue,no\n-3e2,red,no\n"
ALIGNED = "size   colour ok\n  1.5   red    yes  \n    2   blue   no\n -3e2   red    no\n"
ARFF = """% From a survey, of 2024
@relation survey
@attribute size numeric
@attribute colour {red, blue}
@attribute 'ok' {yes, no}
@data
1.5,red,yes
2,blue,no
-3e2,'red',no
"""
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
        (ALIGNED, {}),
        (ALIGNED, {"separator": " "}),
        (ALIGNED.replace("   ", " \t"), {"separator": " "}),
        (ALIGNED.replace("red", '"red"').replace("blue", "'blue'"), {}),
        (CLEAN.replace(",", " ") + "4  no\n", {"separator": " ", "missing": "drop"}),
        (re.sub(r"[a-z]{2,}", r"'\g<0>'", CLEAN), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (ARFF, {}),
        ("\ufeff" + ARFF.replace("@relation", "@RELATION").replace("\n", "\r\n"), {}),
        (ARFF.replace("numeric", "integer").replace("attribute ", "attribute\t"), {}),
        (ARFF.replace("{red, blue}", "string"), {}),
        (ARFF.replace("2,blue,no", "{0 2, 1 blue, 2 no}"), {}),
        (ARFF + "?,red,no\n", {"missing": "drop"}),
        (gzip.compress(ARFF.encode(), mtime=0), {"name": "data.arff.gz"}),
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
        (CLEAN + "oops,red,no\n", "row 4, column 'size' holds 'oops'.*argument na_values"),
        (CLEAN + "4,,no\n", "row 4, column 'colour' is missing.*missing=.drop"),
        (CLEAN.replace(",", ";").replace(".", ","), 'decimal=","'),
        ("1,5;2,5;a\n3,5;4,1;b\n", 'decimal=","'),
        ("Survey of 2024\n" + CLEAN, "argument skip_rows"),
        ("Survey,,\n" + CLEAN, "argument skip_rows"),
        (CLEAN + "1,red,no,extra\n", "same number of cells"),
        ("oops,2,a\n3,4,b\n5,6,a\n", "header=False"),
        ("0,1,2,kind\n3,4,5,b\n5,6,7,a\n", "header=True"),
        ("a,a,y\n1,2,3\n4,5,6\n", "two columns"),
        ("price,y\n$3,a\n$4,b\n", r"'\$3'"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("red", "r\xe9d").encode("latin-1"), "UTF-8"),
        ("id,y\n" + "".join(f"n{i},a\n" for i in range(2_001)), "limit.*2,000.*drop='id'"),
        ("1 2:1 1:3\n", "line 1 is not valid LIBSVM"),
        ("# a comment\n1 1:1\n\n-1 2:1 1:3\n1 1:2\n", "line 4 is not valid LIBSVM"),
        ("1 1:1\n-1 1:0,5\n", "line 2 .*decimal points"),
        ("cat 1:1 2:3\ndog 1:2 2:4\n", "line 1 .*numeric label"),
        ("1 1:1 2:x:y\n-1 1:2 2:4\n", "line 1 is not valid LIBSVM"),
        (",a,y\n,1,p\n,2,q\n", "column '1' is empty in every row.*drop='1'"),
        ("a,b,y\n1,?,p\n2,?,q\n", "column 'b' is empty in every row.*drop='b'"),
        ("Two words\nNew York,1,a\nSan Jose,2,b\n", "argument skip_rows"),
        (ALIGNED + "4 no\n", "same number of cells"),
        (ARFF + "4,green,no\n", "ARFF.*green.*line 10"),
        (ARFF + "4,red\n", "ARFF.*line 10"),
        (ARFF + "big,red,no\n", "ARFF.*line 10"),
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


def test_near_duplicate_labels_are_noted(read):
    data = read("x,y\n1,yes\n2,Yes\n3,YES\n4,no\n")
    assert data.notes == ("Column 'y' keeps these apart: ['YES', 'Yes', 'yes'].",)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_an_apostrophe_is_no_quote(read, separator):
    text = "x,era,y\n1,'70s,a\n2,old,b\n3,new,a\n4,80s',b\n5,it's,a\n"
    data = read(text.replace(",", separator))
    assert data.X[:, 0].tolist() == [1, 2, 3, 4, 5]
    assert {"era='70s", "era=80s'", "era=it's"} < set(data.feature_names)


def test_a_cell_wrapped_whole_in_single_quotes_is_one_cell(read):
    data = read("x,t,y\n1,'a, b',p\n2,'it''s \"so\"',q\n3,\"c,'d',e\",p\n")
    assert data.feature_names == ["x", "t=a, b", "t=c,'d',e", 't=it\'s "so"']


def test_a_cell_of_several_lines_is_noted(read):
    data = read('x,era,y\n1,new,b\n2,"70s,a\n3,old,b\n4,80s",b\n5,old,a\n')
    assert data.notes[0].startswith("Row 2, column 'era' spans several lines")


@pytest.mark.parametrize(
    "text",
    [
        "when,x,y\n2024-01-05 10:30,1,a\n2024-01-05 11:45,2,b\n",
        "x,y,when\n1,a,Mon 10:30\n2,b,Tue 11:45\n",
        "x\twhen\ty\n1\t10:30\ta\n2\t11:45\tb\n",
        "x\twhen\n1\t10:30\n2\t11:45\n",
        "1\t10:30\t5\n2\t11:45\t6\n",
        "2024-01-05 10:30,1,a\n2024-01-05 11:45,2,b\n",
    ],
)
def test_a_time_is_not_a_libsvm_pair(read, text):
    data = read(text, label=False, header=not text[0].isdigit())
    assert sum(name.endswith(("10:30", "11:45")) for name in data.feature_names) == 2


def test_ecoli_is_aligned_with_spaces():
    data = read_data(data_file("csv/ecoli.data.gz"), drop=[1])
    assert data.X.shape == (336, 7)
    assert data.X[0].tolist() == [0.49, 0.29, 0.48, 0.50, 0.56, 0.24, 0.35]


def test_the_only_column_may_have_spaces_in_it(read):
    training = read("home town,y\nNew York,a\nSan Jose,b\n")
    assert read("home town\nSan Jose\n", like=training).X.tolist() == [[0, 1]]


def test_a_nominal_attribute_is_text_even_if_it_holds_numbers(read):
    header = "@relation r\n@attribute g {1,2}\n@attribute d date yyyy\n@attribute y {0,1}\n@data\n"
    data = read(header + "1,2001,0\n2,2002,1\n")
    assert (data.feature_names, data.y.tolist()) == (["g=1", "g=2", "d"], ["0", "1"])


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("1 1:2 3:4\r-1 2:5\r", {}),
        ("1\t1:2\t3:4\t\n-1\t2:5\t\n", {}),
        (b"# caf\xe9\n+1 qid:7 1:2 3:4 # one\n-1 qid:7 2:5e0\n", {}),
        ("Exported, 2024\n1 1:2 3:4\n-1 2:5\n", {"skip_rows": 1}),
    ],
)
def test_ordinary_libsvm_text_reads_like_clean_text(read, content, options):
    data = read(content, **options)
    assert (data.X.toarray().tolist(), data.y.tolist()) == ([[2, 0, 4], [0, 5, 0]], [1, -1])


def test_imputing_fills_in_the_training_means(read):
    training = read("a,t,y\n1,u,p\n,v,q\n5,?,p\n6,u,q\n100,u,\n", missing="impute")
    np.testing.assert_allclose(training.X, [[1, 1, 0], [4, 0, 1], [5, 2 / 3, 1 / 3], [6, 1, 0]])
    assert "Dropped 1 rows with no label." in training.notes
    assert "Filled in 2 missing cells with the training rows' means." in training.notes
    new = read("a,t,y\n,?,\n70,v,p\n", missing="impute", like=training)
    np.testing.assert_allclose(new.X, [[4, 2 / 3, 1 / 3], [70, 0, 1]])


def test_imputing_needs_the_means_of_the_training_data(read):
    with pytest.raises(InvalidProblemError, match="those means were not kept"):
        read(CLEAN, missing="impute", like=read(CLEAN))


def test_svmlight_format_files():
    assert read_data(data_file("format/svmlight_classification.txt")).X.shape == (6, 21)
    for name in ("invalid", "invalid_order", "multilabel"):
        with pytest.raises(InvalidProblemError):
            read_data(data_file(f"format/svmlight_{name}.txt"))
