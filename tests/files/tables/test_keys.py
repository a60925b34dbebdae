"""Row numbers, ids and names are set aside, and a real feature that resembles one is not."""

import pickle

import numpy as np
import pandas as pd
import pytest

from svm_cvx import CertifiedSVC, InvalidProblemError

N = 60
COUNT = np.arange(N)
RANDOM = np.random.default_rng(0)
SCATTERED = RANDOM.choice(900, N, replace=False) + 50
BASE = pd.DataFrame({"a": RANDOM.normal(size=N), "y": COUNT % 2})


def with_column(name, values):
    return pd.concat([pd.Series(values, name=name), BASE], axis=1).to_csv(index=False)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Id", COUNT + 1),
        ("id", COUNT // 20),
        ("PassengerId", SCATTERED),
        ("patient_id", COUNT // 2),
        ("ID number", [f"{n:05}" for n in SCATTERED]),
        ("user_id", SCATTERED + 2**62),
        ("Subject", COUNT // 2),
        ("Unnamed: 0", SCATTERED),
        ("rownames", SCATTERED),
        ("X", COUNT + 1),
        ("ticket", RANDOM.permutation(N)),
        ("Sample code number", SCATTERED + 1_000_000),
        ("case", COUNT + 101),
        ("player", [f"p{n}" for n in SCATTERED]),
        ("author", [f"a{n % 48}" for n in COUNT]),
        ("last_name", [f"n{n % 40}" for n in COUNT]),
    ],
)
def test_a_key_is_set_aside_with_a_note_and_kept(read, name, values):
    data = read(with_column(name, values))
    assert data.feature_names == ["a"]
    assert data.ids.to_dict("list") == {name: list(map(str, values))}
    assert f"Set aside as keys: {name}." in data.notes[0]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("year", COUNT + 1960),
        ("season", COUNT + 1960),
        ("price", np.sort(SCATTERED)),
        ("Day", COUNT + 1),
        ("dose_mg", COUNT),
        ("population", SCATTERED * 1_000),
        ("price index", np.sort(SCATTERED) / 7),
        ("acid", SCATTERED),
        ("paid", SCATTERED),
        ("number", SCATTERED),
        ("shop_id", COUNT % 5),
        ("country_name", [f"c{n % 12}" for n in COUNT]),
        ("when", pd.date_range("2024-01-01", periods=N)),
    ],
)
def test_a_feature_stays_although_it_is_distinct_or_sorted(read, name, values):
    data = read(with_column(name, values))
    assert data.ids is None
    assert data.feature_names[0].startswith(name)


@pytest.mark.parametrize("index", [COUNT, SCATTERED, COUNT % 7, [f"r{n}" for n in COUNT]])
def test_the_index_of_pandas_and_the_row_names_of_r(read, index):
    frame = BASE.set_axis(index)
    for text in (frame.to_csv(), frame.to_csv(quoting=1)):
        data = read(text)
        assert (data.feature_names, data.ids["1"].tolist()) == (["a"], list(map(str, index)))


def test_row_numbers_without_a_header(read):
    assert read(BASE.to_csv(header=False)).feature_names == ["2"]


def test_keep_and_categorical_make_a_feature_of_a_key(read):
    text = with_column("Id", COUNT)
    assert read(text, keep="id").X[:, 0].tolist() == COUNT.tolist()
    assert read(text, categorical="Id").X.shape == (N, N + 1)
    assert read(text, drop="Id").ids is None
    with pytest.raises(InvalidProblemError, match="both the argument drop and the argument keep"):
        read(text, drop="Id", keep="Id")


def test_the_ids_follow_the_rows_that_stay_and_survive_a_pickle(read):
    data = read("id,a,y\n007,1,p\n008,,q\n,3,q\n", missing="drop")
    for same in (data, pickle.loads(pickle.dumps(data))):
        assert (same.ids["id"].fillna("none").tolist(), same.rows.tolist()) == (
            ["007", "none"],
            [1, 3],
        )


def test_a_new_file_may_lack_the_keys_or_have_others(read):
    training = read(with_column("Id", COUNT))
    assert read("a\n1.5\n", like=training).ids is None
    new = read("ID,name,a,remark\n7,Ann,1.5,x\n", like=training)
    assert new.ids.to_dict("list") == {"Id": ["7"], "name": ["Ann"]}


def test_a_model_that_was_fitted_on_arrays_gets_the_columns_that_it_needs(read):
    text = with_column("Id", COUNT)
    for X in (np.column_stack([COUNT, BASE["a"]]), BASE[["a"]].to_numpy()):
        np.testing.assert_array_equal(read(text, like=CertifiedSVC().fit(X, BASE["y"])).X, X)
