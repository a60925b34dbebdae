"""Numbers, dates and categories, however they are spelled."""

import numpy as np
import pandas as pd
import pytest

from svm_cvx import InvalidProblemError

MOMENTS = pd.to_datetime(["2023-12-31 23:30", "2024-02-01 08:05", "2024-03-15 14:00"])
DAYS = [19722, 19754, 19797]  # since 1970, as `date -d 2023-12-31 +%s` over 86,400 gives them
TIMES = [23.5 / 24, (8 + 5 / 60) / 24, 14 / 24]


def column(cells, separator=";"):
    return f"x{separator}y\n" + "".join(
        f"{cell}{separator}{i % 2}\n" for i, cell in enumerate(cells)
    )


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1.457,64", "3,5", "1.200"], [1457.64, 3.5, 1200]),
        (["1,457.64", "3.5", "1,200"], [1457.64, 3.5, 1200]),
        (["1\u00a0457,64", "-3,5e1", ",5"], [1457.64, -35, 0.5]),
        (["1'457.64", "\u22123"], [1457.64, -3]),
        (["1,23,456", "7"], [123456, 7]),
        (["$1,457.64", "-$3", "$-4"], [1457.64, -3, -4]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["12.5%", "3 %"], [0.125, 0.03]),
        (["12.5 kg", "3 kg"], [12.5, 3]),
        (["1.200", "3.456"], [1.2, 3.456]),
        (["1.200"] * 300 + ["1.200,5"], [1200] * 300 + [1200.5]),
    ],
)
def test_numbers(read, cells, numbers):
    assert read(column(cells)).X.ravel().tolist() == numbers


def test_one_column_settles_the_mark_of_another(read):
    assert read("a;b;y\n1.200;0,5;p\n3.400;2;q\n").X.tolist() == [[1200, 0.5], [3400, 2]]


def test_every_digit_of_a_float_is_kept(read):
    numbers = np.random.default_rng(0).normal(size=200) * 10.0 ** np.arange(-100, 100)
    for mark in ".,":
        cells = [repr(x).replace(".", mark) for x in numbers.tolist()]
        np.testing.assert_array_equal(read(column(cells)).X.ravel(), numbers)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,200", "3,456"], "row 1, column 'x' holds '1,200', whose mark may group thousands"),
        (["1.5", "2.5", "3,5"], "row 3, column 'x' holds '3,5' among numbers"),
        (["$1", "$2", "€3"], "row 3, column 'x' holds '€3' among numbers"),
        (["1 kg", "2 kg", "300 g"], "row 3, column 'x' holds '300 g' among numbers"),
        (["01/02/2024", "03/04/2024"], "row 1.*'01/02/2024'.*whether its day or its month"),
        (["13/02/2024", "02/13/2024"], "row 2.*'02/13/2024'.*reversed"),
        (["2024-01-05", "2024-02-30"], "row 2.*'2024-02-30' among dates"),
        (["2024-01-05", "2024-01-06", "soon"], "row 3.*'soon' among dates"),
        (["AA", "Aa", "aa"], r"codes \['AA', 'Aa', 'aa'\].*categorical='x'"),
        (["AaBb", "AABB"], "whose case may matter"),
    ],
)
def test_what_is_ambiguous_gets_a_message(read, cells, message):
    with pytest.raises(InvalidProblemError, match=message):
        read(column(cells))


def test_a_new_file_follows_the_training_file_only_where_it_is_in_doubt(read):
    training = read("x;d;y\n0,5;13/01/1970;p\n1,5;14/01/1970;q\n")
    assert read("x;d\n1,200;02/01/1970\n", like=training).X.tolist() == [[1.2, 1]]
    assert read("x;d\n1.5;1/20/1970\n", like=training).X.tolist() == [[1.5, 19]]
    with pytest.raises(InvalidProblemError, match="may group thousands"):
        read("x;d\n1.200;1970-01-01\n", like=training)


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m/%d/%y"),
        *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%d%b%Y", "%A, %d %B %Y"),
        *("%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M %p"),
        *("%a %b %d %H:%M:%S %Y", "%a, %d %b %Y %H:%M:%S +0000", "%H:%M", "%I:%M %p"),
    ],
)
def test_a_date_is_one_number_whatever_its_spelling(read, form):
    expected = np.multiply(DAYS, "%d" in form) + np.multiply(TIMES, "%M" in form)
    data = read(column(["", *MOMENTS.strftime(form)]), missing="drop")
    np.testing.assert_allclose(data.X.ravel(), expected, rtol=0, atol=1e-9)


def test_spellings_and_zones_may_be_mixed(read):
    cells = ["1970-01-02", "3 Jan 1970", "14/01/1970", "1970-01-02T18:00+06:00"]
    assert read(column(cells)).X.ravel().tolist() == [1, 2, 13, 1.5]


@pytest.mark.parametrize(
    "cells",
    [
        ["0", "1", "2", "3+"] * 2,
        ["2010-11", "2011-12", "2012-13"],
        ["10:30", "45:10"],
        ["1.2.10", "1.3.11"],
        ["1 Main", "2 High", "3 Park"],
    ],
)
def test_what_only_resembles_numbers_or_dates_is_text(read, cells):
    assert read(column(cells)).feature_names == [f"x={cell}" for cell in sorted(set(cells))]


@pytest.mark.parametrize("cell", ["-200", "-200.0", "-200,0", "-2e2"])
@pytest.mark.parametrize("mark", ["-200", -200.0])
def test_a_number_that_marks_a_gap_does_so_in_any_spelling(read, cell, mark):
    training = read(column(["1", cell, "3"]), na_values=[mark], missing="impute")
    assert training.X.ravel().tolist() == [1, 2, 3]
    assert read(column([cell]), like=training, missing="impute").X.tolist() == [[2]]


def test_such_a_mark_also_counts_among_categories(read):
    data = read(column(["1", "-200.0", "3"]), na_values=["-200"], missing="drop", categorical="x")
    assert data.feature_names == ["x=1", "x=3"]


def test_a_word_is_one_category_in_any_case(read):
    training = read("c,y\nred,apple\nRED,APPLE\nred,apple\nblue,No\nblue,NO\nblue,No\n")
    assert training.feature_names == ["c=blue", "c=red"]
    assert training.y.tolist() == ["apple"] * 3 + ["No"] * 3
    assert "'APPLE' for 'apple'" in training.notes[-1]
    new = read("Y,C\nApple,Blue\npear,rEd\n", like=training)
    assert (new.X.tolist(), new.y.tolist()) == ([[1, 0], [0, 1]], ["apple", "pear"])


def test_codes_can_be_kept_apart(read):
    training = read(column(["AA", "Aa", "aa"]), categorical="x")
    assert training.feature_names == ["x=AA", "x=Aa", "x=aa"]
    assert read("x\nAa\naA\n", like=training).X.tolist() == [[0, 1, 0], [0, 0, 0]]
    assert len(read(column(["Y", "y", "N", "n"])).feature_names) == 2


def test_texts_that_differ_by_a_full_stop_are_noted(read):
    notes = read("c,y\nred,yes\nred.,yes.\n").notes
    assert "Kept these apart: 'red' in c, 'red.' in c." in notes
    assert "Kept these labels apart: 'yes', 'yes.'." in notes


def test_a_new_row_may_lack_its_date(read):
    training = read("x;d;y\n1;2 Jan 1970;p\n3;4 Jan 1970;q\n", missing="impute")
    assert read("x;d\n5;\n", like=training, missing="impute").X.tolist() == [[5, 2]]


@pytest.mark.parametrize("form", ["%d/%m/%y", "%m/%d/%y %H:%M", "%d-%b-%y", "%d.%m.%y"])
def test_a_year_of_two_digits_does_not_depend_on_today(read, form):
    moments = pd.to_datetime(["1950-01-25", "1975-06-25", "1999-12-31", "2000-01-13", "2049-12-31"])
    expected = (moments - pd.Timestamp(0)).days
    assert read(column(moments.strftime(form))).X.ravel().tolist() == expected.tolist()


def test_a_weekday_does_not_hide_the_order_of_day_and_month(read):
    assert read(column(["Fri 02/01/1970", "Tue 13/01/1970"])).X.ravel().tolist() == [1, 12]
    with pytest.raises(InvalidProblemError, match="whether its day or its month"):
        read(column(["Fri 02/01/1970", "Sat 03/01/1970"]))


def test_a_new_file_may_leave_out_the_unit_but_not_change_it(read):
    training = read(column(["1.5 kg", "2 kg"]))
    assert read("x;z\n3 kg;0\n", like=training).X.tolist() == [[3]]
    assert read("x;z\n3;0\n", like=training).X.tolist() == [[3]]
    with pytest.raises(InvalidProblemError, match="'x' is in 'g', but was in 'kg'"):
        read("x;z\n300 g;0\n", like=training)
