import bz2
import gzip
import re

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from sklearn.datasets import dump_svmlight_file, load_digits

from svm_cvx import CertifiedSVC, InvalidProblemError, read_data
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
KEEL = "@inputs size, colour\n@outputs ok\n@data"
EXPECTED = [[1.5, 0, 1], [2, 1, 0], [-300, 0, 1]]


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
        (CLEAN.replace(",", ";").replace(".", ","), {}),
        (CLEAN.replace(",", " ").replace(".", ","), {}),
        (CLEAN.replace("1.5", '"1,5"'), {}),
        (CLEAN.replace(",", "|"), {}),
        (CLEAN.replace(",", "::"), {"separator": "::"}),
        (CLEAN.replace(",", "\t"), {"separator": "\\t"}),
        (re.sub(r"[a-z]{3,}", r' "\g<0>"', CLEAN), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace("\n", ",\n").replace("ok,", "ok"), {}),
        (",,,\n" + re.sub("(?m)^(?=.)", ",", CLEAN), {}),
        (CLEAN + "Total,,\n", {}),
        ("sep=;\n" + CLEAN.replace(",", ";"), {}),
        ("Survey of 2024\n" + CLEAN, {}),
        ("Survey,,\n,,\n" + CLEAN, {}),
        ("Survey, wave two, north\n\n" + CLEAN, {}),
        ("Survey, 2024\nBy: Ann, Bo\n" + CLEAN.replace(",", ";").replace(".", ","), {}),
        ("Exported:,2024-01-05\nRows:,3\n" + CLEAN, {}),
        ("# from a survey\n# of apples, pears, plums\n" + CLEAN, {}),
        ('"size" "colour" "ok"\n"1" 1.5 "red" "yes"\n"2" 2 "blue" "no"\n"3" -300 "red" "no"\n', {}),
        (CLEAN.encode("utf-16"), {}),
        (CLEAN.encode("utf-32"), {}),
        (CLEAN.encode("utf-16-le"), {"encoding": "utf-16-le"}),
        (ARFF.replace("1.5,red,yes", "1.5\tred\tyes").replace("2,blue,no", "2 blue, no,"), {}),
        (ARFF.replace("red,yes", "red,yes % it's ripe").replace("numeric", "real % in cm"), {}),
        (ARFF.replace("numeric", "real [-300.0, 2.0]").replace("@data", KEEL), {}),
        (ARFF.replace("@data", KEEL) + "<null>, red, no\n", {"missing": "drop"}),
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
        (CLEAN + "1,red,no,extra\n", "has 3 columns, but line 5 has 4"),
        (CLEAN.replace("\n2,blue", "\n\n2"), "has 3 columns, but line 4 has 2"),
        (CLEAN.replace("1.5,red", "1.5"), "line 2 has 2"),
        (CLEAN.replace("size,", "size,odd,"), "line 1 has 4"),
        (CLEAN.replace("size,", ""), "line 1 has 2"),
        ("1.5,yes\n2,blue,no\n3,red,no\n4,red,yes\n", "line 1 has 2"),
        ("Survey\n\n" + CLEAN + "7,red,no\n" * 500 + "8\n", "line 507 has 1"),
        (CLEAN + '4,red,"no\n5,red,no\n6,red,no\n', "row 4, column 'ok' has a quote that never"),
        (CLEAN + "inf,red,no\n", "row 4, column 'size' holds 'inf'"),
        (ARFF + "4,30%,no\n", "line 10 .*30%"),
        ("1,2 1:1\n3 2:1\n", "line 1 has several labels"),
        (b"\x00\x01\x02 binary \xfe", "NUL bytes"),
        ("oops,2,a\n3,4,b\n5,6,a\n", "header=False"),
        ("0,1,2,3\n3,1,5,0\n0,6,2,1\n1,0,1,9\n", "header=True"),
        ("a,a,y\n1,2,3\n4,5,6\n", "two columns"),
        ("id,y\n" + "".join(f"n{i},a\n" for i in range(2_001)), "no feature left.*keys: id.*keep"),
        ("1 2:1 1:3\n", "line 1 is not valid LIBSVM"),
        ("# a comment\n1 1:1\n\n-1 2:1 1:3\n1 1:2\n", "line 4 is not valid LIBSVM"),
        ("1 1:1\n-1 1:0,5\n", "line 2 .*decimal points"),
        ("cat 1:1 2:3\ndog 1:2 2:4\n", "line 1 .*numeric label"),
        ("1 1:1 2:x:y\n-1 1:2 2:4\n", "line 1 is not valid LIBSVM"),
        (ALIGNED + "4 no\n", "line 5 has 2"),
        (ARFF + "4,green,no\n", "line 10 .*ARFF.*green"),
        (ARFF + "4,red\n", "line 10 .*ARFF"),
        (ARFF + "big,red,no\n", "line 10 .*ARFF"),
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


def test_like_matches_columns_by_name(read):
    new = read("colour,extra,size\ngreen,x,4\nred,y,5\n", like=read(CLEAN))
    np.testing.assert_array_equal(new.X, [[4, 0, 0], [5, 0, 1]])
    assert new.y is None
    assert "'green' in colour" in new.notes[-1]


@pytest.mark.parametrize(
    ("test", "expected"), [("1 2:5\n", [0, 5, 0]), ("\ufeff1 3:1 9:4\r\n", [0, 0, 1])]
)
def test_libsvm_test_files_take_the_training_width(read, test, expected):
    np.testing.assert_array_equal(read(test, like=read("1 1:1 3:2\n-1\n")).X.toarray(), [expected])


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_an_apostrophe_is_no_quote(read, separator):
    text = "x,era,y\n1,'70s,a\n2,old,b\n3,new,a\n4,80s',b\n5,it's,a\n"
    data = read(text.replace(",", separator))
    assert data.X[:, 0].tolist() == [1, 2, 3, 4, 5]
    assert {"era='70s", "era=80s'", "era=it's"} < set(data.feature_names)


def test_a_cell_wrapped_whole_in_single_quotes_is_one_cell(read):
    data = read("x,t,y\n1,'a, b',p\n2,'it''s \"so\"',q\n")
    assert data.feature_names == ["x", "t=a, b", 't=it\'s "so"']
    assert read("x,t,y\n1,'a',p\n3,\"c,'d',e\",p\n").feature_names == ["x", "t=a", "t=c,'d',e"]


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
    as_text = sum(name.endswith(("10:30", "11:45")) for name in data.feature_names) == 2
    assert as_text if "Mon" in text else np.isclose(np.diff(data.X, axis=0), 75 / 1440).sum() == 1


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


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("400,402,404,kind\n.1,.5,.2,a\n.3,.1,.4,b\n.2,.2,.9,a\n", ["400", "402", "404"], 3),
        ("400,402,404,406\n.1,.5,.2,0\n.3,.1,.4,1\n.2,.2,.9,0\n", ["400", "402", "404"], 3),
        ("400.1,402.6,kind\n.1,.5,a\n.3,.1,b\n.2,.2,a\n", ["400.1", "402.6"], 3),
        ("0,1,2,y\n3,1,5,b\n0,6,2,a\n1,0,1,a\n", ["0", "1", "2"], 3),
        (",2019,2020,y\n0,2100,1900,b\n1,3,6000,a\n2,70,0,a\n", ["2019", "2020"], 3),
        ("area,2019,2020,y\n7,2100,1900,b\n4,3,6000,a\n7,70,0,a\n", ["area", "2019", "2020"], 3),
        (",c,y\n0,red,a\n1,red,b\n", ["c=red"], 2),
        ("My survey\nc\ty\nred\ta\nred\tb\n", ["c=red"], 2),
        ("Wines, 2024\n\nx,y\n5,0\n7,1\n6,1\n", ["x"], 3),
        ("7 -8,87 c\n118 49,6 c\n43 -5,8 d\n", ["1", "2"], 3),
        ("a,b,y\n1,2,y\n3,4,n\n", ["a", "b"], 2),
        ("5.1,3.5,1.4,rare\n4.9,3.1,1.5,a\n6.2,2.9,4.3,a\n5.0,3.6,1.2,b\n", ["1", "2", "3"], 4),
        ("1,2,3,a\n4,5,6,b\n7,8,9,b\n", ["1", "2", "3"], 3),
        ("Two words\nNew York,1,a\nNew York,2,b\n", ["1=New York", "2"], 2),
        ("1,2,\n3,4,a\n5,6,b\n7,8,b\n", ["1", "2"], 3),
        ("1,x|y|z|w,0\n2,x|y|z|w,1\n", ["1", "2=x|y|z|w"], 2),
        ("1,5;2,5;a\n3,5;4,1;b\n", ["1", "2"], 2),
        ("a\tb\ty\nu, v\tu, v\tp, q\nu, v\tu, v\tr, s\n", ["a=u, v", "b=u, v"], 2),
        ('"a" "y"\n"Ng, Li" 1\n"Ng, Li" 2\n', ["a=Ng, Li"], 2),
    ],
)
def test_the_header_and_the_separator_are_found(read, text, names, rows):
    data = read(text, missing="drop")
    assert (data.feature_names, len(data.y)) == (names, rows)


def test_an_empty_column_is_left_out_with_a_note(read):
    data = read("a,b,y\n1,?,p\n2,?,q\n")
    assert (data.feature_names, data.notes) == (["a"], ("Left out the empty columns: b.",))


def test_notes_stay_short_however_many_columns_they_concern(read):
    cells = {"id": "{i}", "text": "t{k}", "day": "2024-01-1{i}", "none": "", "case": "{word}"}
    lines = [",".join(f"{name}_{j}" for name in cells for j in range(100)) + ",y"]
    for i, word in enumerate(["red", "RED", "red.", "blue"]):
        row = [cell.format(i=i, k=i % 2, word=word) for cell in cells.values() for _ in range(100)]
        lines.append(",".join(row) + f",{i % 2}")
    notes = read("\n".join(lines)).notes
    assert len(notes) == 6
    assert max(map(len, notes)) < 160


def test_sparse_arff_stays_sparse_with_a_feature_for_each_flag(read):
    X = np.random.default_rng(0).random((30, 60)) < 0.05
    header = "@relation r\n" + "".join(f"@attribute w{j} {{0,1}}\n" for j in range(60))
    header += "@attribute y {no,yes}\n@data\n"
    pairs = [
        [f"{j} 1" for j in np.flatnonzero(row)] + ["60 yes"] * (i % 2) for i, row in enumerate(X)
    ]
    sparse = read(header + "".join(f"{{{', '.join(row)}}}\n" for row in pairs))
    rows = [[*map(str, 1 * row), ["no", "yes"][i % 2]] for i, row in enumerate(X)]
    dense = read(header + "\n".join(map(",".join, rows)))
    assert (sparse.X.format, sparse.notes) == ("csr", ())
    for X_read, data in ((sparse.X.toarray(), sparse), (dense.X, dense)):
        np.testing.assert_array_equal(X_read, X)
        assert data.y.tolist() == ["no", "yes"] * 15


def test_sparse_arff_with_gaps_categories_and_a_flag_as_label(read):
    header = "@relation r\n@attribute x real\n@attribute c {u,v}\n@attribute y {0,1}\n@data\n"
    data = read(header + "{0 4, 2 1}\n{0 ?, 1 v}\n{}\n", missing="impute")
    assert data.X.toarray().tolist() == [[4, 1, 0], [2, 0, 1], [0, 1, 0]]
    assert data.y.tolist() == ["1", "0", "0"]


def test_the_types_of_arff_are_believed(read):
    header = "@relation r\n@attribute z {NA,EU,eu}\n@attribute s string\n"
    header += '@attribute d date "dd/MM/yyyy"\n@attribute y {p,q}\n@data\n'
    data = read(header + "NA,01,02/01/1970,p\nEU,1,03/01/1970,q\n", missing="impute")
    assert data.feature_names == ["z=EU", "z=NA", "s=01", "s=1", "d"]
    assert data.X.tolist() == [[0, 1, 1, 0, 1], [1, 0, 0, 1, 2]]


def test_keel_names_its_label(read):
    assert read(ARFF.replace("@data", "@outputs colour\n@data")).y.tolist() == [
        "red",
        "blue",
        "red",
    ]


def test_libsvm_text_that_may_count_from_either_number_gets_a_message(tmp_path):
    X, y = load_digits(return_X_y=True)
    model = CertifiedSVC().fit(X[:200], y[:200])
    path = str(tmp_path / "digits")
    for zero_based, comment in ((False, None), (True, "scikit-learn then states the base")):
        dump_svmlight_file(X, y, path, zero_based=zero_based, comment=comment)
        np.testing.assert_array_equal(read_data(path, like=model).X.toarray(), X)
    dump_svmlight_file(X, y, path)
    with pytest.raises(InvalidProblemError, match=r"may count from 0 or from 1.*first_index=0"):
        read_data(path, like=model)
    np.testing.assert_array_equal(read_data(path, like=model, first_index=0).X.toarray(), X)


def test_a_libsvm_row_of_zeros_is_a_row(read):
    on_arrays = CertifiedSVC().fit([[0, 0, 0], [1, 1, 1]], [1, -1])
    for like in (read("1 1:1 3:2\n-1\n"), on_arrays):
        assert read("1 \n", like=like).X.toarray().tolist() == [[0, 0, 0]]


def test_a_qid_gets_a_note(read):
    assert "qid" in read("1 qid:7 1:2\n0 qid:7 1:3\n").notes[0]


@pytest.mark.parametrize(
    ("content", "option"),
    [(CLEAN, {"first_index": 0}), (ARFF, {"decimal": ","}), ("1 1:2\n", {"keep": [1]})],
)
def test_an_option_of_another_format_is_refused(read, content, option):
    with pytest.raises(InvalidProblemError, match=f"{next(iter(option))} does not apply"):
        read(content, **option)


@pytest.mark.parametrize("seed", range(60))
def test_a_table_reads_the_same_however_pandas_saves_it(read, seed):
    rng = np.random.default_rng(seed)
    count = rng.choice([12, 150])
    draws = [
        lambda: (rng.normal(size=count) * 10.0 ** rng.integers(4)).round(2),
        lambda: rng.integers(-5, 500, count),
        lambda: rng.choice(["a, b", "c; d", "it's", 'say "x"', "dark blue"], count),
        lambda: pd.Timestamp(0) + pd.to_timedelta(rng.integers(900, size=count), "D"),
    ]
    frame = pd.DataFrame(
        {f"size ({j})": draws[rng.integers(4)]() for j in range(rng.integers(1, 5))}
    )
    y = rng.choice(["class A", "class B"], count)
    layout = {"sep": rng.choice(list(",;\t| ")), "decimal": rng.choice(list(".,"))}
    text = frame.assign(y=y).to_csv(
        index=rng.random() < 0.5, quoting=int(rng.integers(3)), **layout
    )
    data = read(rng.choice(["", "Survey\n", "A survey of the wines of the north, 2024\n\n"]) + text)
    parts = [
        pd.get_dummies(column) if column.dtype.kind == "O" else column
        for _, column in frame.items()
    ]
    days = [(p - pd.Timestamp(0)).dt.days if p.to_numpy().dtype.kind == "M" else p for p in parts]
    np.testing.assert_array_equal(data.X, pd.concat(days, axis=1).astype(float))
    assert data.y.tolist() == y.tolist()


def test_a_plain_table_is_parsed_just_once(read, monkeypatch):
    calls = []
    parse = pyarrow.csv.read_csv
    monkeypatch.setattr(pyarrow.csv, "read_csv", lambda *given: calls.append(1) or parse(*given))
    assert read(",a,b,y\n0,1.5,2,p\n1,3,NA,q\n2,-4e2,5,p\n", missing="drop").X.shape == (2, 2)
    assert len(calls) == 1
