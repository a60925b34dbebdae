"""Each folder is read in memory and on Dask, and both must give the rows that were written."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from svm_cvx import InvalidProblemError, read_data
from svm_cvx.files.tables import parquet
from svm_cvx.files.tables.dataset import Known, ReadOptions


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["memory", "dask"])
def read(request):
    def rows_and_labels(path, **options):
        if request.param == "memory":
            data = read_data(path, **options)
        else:
            data = parquet.read_lazy_parquet(Path(path), ReadOptions(**options), Known())
        return np.asarray(data.X).tolist(), np.asarray(data.y).tolist()

    return rows_and_labels


def write(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(columns).to_parquet(Path(path).absolute())


def test_a_column_is_widened_to_hold_every_part(read):
    write("d/0.parquet", a=[1, 2], y=[0, 1])
    write("d/1.parquet", y=[0, 1], a=[0.4, 0.6])
    assert read("d") == ([[1], [2], [0.4], [0.6]], [0, 1, 0, 1])


@pytest.mark.parametrize("path", ["a=5/d", "a=5/d/0.parquet", "a=5"])
def test_a_folder_above_the_parts_is_no_partition(read, path):
    write("a=5/d/0.parquet", a=[1, 2], y=[0, 1])
    assert read(path) == ([[1], [2]], [0, 1])


@pytest.mark.parametrize("index", [pd.Index([7, 3], name="id"), pd.Index([7, 3])])
def test_the_index_of_pandas_is_no_data(read, index):
    pd.DataFrame({"a": [1, 2], "y": [0, 1]}, index=index).to_parquet("d.parquet")
    assert read("d.parquet") == ([[1], [2]], [0, 1])
    pd.DataFrame({"a": [1, 2], "y": [0, 1], "z": 5}, index=index).to_parquet("d.parquet")
    assert read("d.parquet", drop=("z",)) == ([[1], [2]], [0, 1])


def test_an_index_can_still_be_asked_for_by_name(read):
    pd.DataFrame({"a": [1, 2], "y": [0, 1]}, pd.Index([7, 3], name="id")).to_parquet("d.parquet")
    assert read("d.parquet", drop=("id",)) == ([[1], [2]], [0, 1])
    assert read("d.parquet", label="id") == ([[1, 0], [2, 1]], [7, 3])


def test_the_files_are_those_that_arrow_reads(read):
    write("d/0.parquet", a=[1], y=[0])
    write("d/1.parq", a=[2], y=[1])
    write("d/_temporary/0.parquet", a=[1], y=[0])
    write("d/.1.parquet", a=[2], y=[1])
    Path("d/_SUCCESS").touch()
    Path("d/README.txt").write_text("Rows of a survey")
    assert read("d") == ([[1], [2]], [0, 1])
    assert "'README.txt'" in read_data("d").notes[0]


def test_parts_come_in_the_order_that_they_were_written(read):
    for number in range(12):
        write(f"d/part.{number}.parquet", a=[number], y=[number % 2])
    assert read("d")[0] == [[number] for number in range(12)]


@pytest.mark.parametrize("labels", [[0, 1], ["no", "yes, or so"]])
def test_a_folder_partitioned_by_the_label(read, labels):
    pd.DataFrame({"a": [1.5, 2.5], "y": labels}).to_parquet("d", partition_cols=["y"])
    assert read("d") == ([[1.5], [2.5]], labels)


def test_a_partition_that_is_also_stored_in_the_files(read):
    pl.DataFrame({"a": [0.5, 2.5], "y": [0, 1]}).write_parquet("d", partition_by=["a", "y"])
    assert read("d") == ([[0.5], [2.5]], [0, 1])


def test_a_name_may_start_with_a_tilde(read):
    write("~old.parquet", a=[Decimal("1.5"), Decimal(2)], y=[0, 1])
    assert read("~old.parquet") == ([[1.5], [2]], [0, 1])


def test_a_large_file_is_split_between_its_groups_of_rows(monkeypatch):
    pd.DataFrame({"a": range(100), "y": 0}).to_parquet("d.parquet", row_group_size=10)
    monkeypatch.setattr(parquet, "_CHUNK_BYTES", 500)
    X = parquet.read_lazy_parquet(Path("d.parquet"), ReadOptions(), Known()).X
    assert X.numblocks[0] > 1
    assert X.compute().ravel().tolist() == list(range(100))


def test_a_damaged_part_is_named(read):
    write("d/0.parquet", a=[1, 2], y=[0, 1])
    Path("d/1.parquet").write_bytes(Path("d/0.parquet").read_bytes()[:-20])
    with pytest.raises(InvalidProblemError, match=r"'1\.parquet' is damaged"):
        read("d")


def test_parts_whose_types_conflict_are_refused(read):
    write("d/0.parquet", a=[1, 2], y=[0, 1])
    write("d/1.parquet", a=["u", "v"], y=[0, 1])
    with pytest.raises(InvalidProblemError, match="Field a has incompatible types"):
        read("d")


def test_an_empty_folder_is_refused(read):
    Path("d").mkdir()
    with pytest.raises(InvalidProblemError, match="no Parquet file"):
        read("d")


def test_categories_and_gaps():
    colours = pd.Categorical(["red", "blue", "red"])
    write("d/0.parquet", n=pd.array([1, None, 3]), ok=[True, None, False], c=colours, y=[1, 0, 0])
    write("d/1.parquet", ok=[True], c=["blue"], y=[1])
    data = read_data("d", missing="impute")
    assert data.feature_names == ["n", "ok", "c=blue", "c=red"]
    np.testing.assert_allclose(data.X, [[1, 1, 0, 1], [2, 2 / 3, 1, 0], [3, 0, 0, 1], [2, 1, 1, 0]])


def test_declared_text_is_believed():
    texts = ["01234", "1234", "NA", "1234"]
    cases = pd.Categorical(["AA", "Aa", "aa", "aa"])
    write("d.parquet", s=texts, c=cases, n=pd.Categorical([3, 1, 3, 1]), y=["01", "1", "1", "01"])
    data = read_data("d.parquet")
    assert data.feature_names == ["s=01234", "s=1234", "s=NA", "c=AA", "c=Aa", "c=aa", "n=1", "n=3"]
    assert data.y.tolist() == ["01", "1", "1", "01"]


def test_a_list_of_numbers_is_that_many_features():
    write("d.parquet", e=[[1.0, 2.0], None, [3.0, 6.0]], x=[7, 8, 9], y=[0, 1, 0])
    data = read_data("d.parquet", missing="impute")
    assert data.feature_names == ["e[0]", "e[1]", "x"]
    assert data.X.tolist() == [[1, 2, 7], [2, 4, 8], [3, 6, 9]]
    assert read_data("d.parquet", missing="impute", na_values=[6]).X[:, 1].tolist() == [2, 2, 2]
    write("new.parquet", e=[[1.0, 2.0], [3.0]], x=[7, 8])
    with pytest.raises(InvalidProblemError, match="row 2, column 'e' has a list of 1 numbers"):
        read_data("new.parquet", like=data)


def test_an_integer_category_matches_the_floats_that_a_gap_makes_of_it():
    write("d.parquet", g=[1, 2, 2, 2], y=[0, 1, 0, 1])
    write("new.parquet", g=[1, None, 2])
    training = read_data("d.parquet", categorical="g", missing="impute")
    new = read_data("new.parquet", like=training, missing="impute")
    assert new.X.tolist() == [[1, 0], [0.25, 0.75], [0, 1]]


def test_dates_times_and_durations_are_days():
    moments = pd.to_datetime(["1970-01-02 12:00", None, "1970-01-04 12:00"])
    zoned = moments.tz_localize("UTC").tz_convert("Asia/Tokyo")
    spans = moments - pd.Timestamp(0)
    write("d.parquet", a=moments, b=zoned, c=moments.date, d=moments.time, e=spans, y=[0, 1, 0])
    X = read_data("d.parquet", missing="drop").X
    assert X.tolist() == [[1.5, 1.5, 1, 0.5, 1.5], [3.5, 3.5, 3, 0.5, 3.5]]


def test_keys_are_set_aside(read):
    write("d.parquet", user_id=[11, 12, 13], a=[1, 2, 4], y=[0, 1, 0])
    assert read("d.parquet") == ([[1], [2], [4]], [0, 1, 0])
    assert read("d.parquet", keep=("user_id",))[0] == [[11, 1], [12, 2], [13, 4]]


def test_the_index_of_pandas_is_among_the_ids():
    index = pd.to_datetime(["2024-01-05", "2024-01-06"]).rename("day")
    pd.DataFrame({"a": [1, 2], "y": [0, 1]}, index).to_parquet("d.parquet")
    data = read_data("d.parquet")
    assert (data.feature_names, data.ids["day"].tolist()) == (["a"], ["2024-01-05", "2024-01-06"])


def test_a_new_file_whose_columns_are_empty_or_of_another_type():
    day = pd.to_datetime(["1970-01-02", "1970-01-04"])
    write("d.parquet", n=[1, 3], d=day, e=[[1, 2], [3, 4]], t=["a", "b"], y=[0, 1])
    training = read_data("d.parquet", missing="impute")
    write("new.parquet", n=[None], d=[None], e=[None], t=[None])
    assert read_data("new.parquet", like=training, missing="impute").X.tolist() == [
        [2, 2, 2, 3, 0.5, 0.5]
    ]
    write("new.parquet", n=["7"], d=["3 Jan 1970"], e=[[5.5, 6]], t=["B"])
    assert read_data("new.parquet", like=training).X.tolist() == [[7, 2, 5.5, 6, 0, 1]]
    for wrong, message in [
        ({"n": [[1]]}, "'n' must hold one number"),
        ({"e": [1]}, "'e' must hold lists"),
        ({"d": [45_000]}, "'45000' among dates"),
    ]:
        write("new.parquet", **{"n": [1], "d": day[:1], "e": [[1, 2]], "t": ["a"]} | wrong)
        with pytest.raises(InvalidProblemError, match=message):
            read_data("new.parquet", like=training)
