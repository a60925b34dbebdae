"""`svm-cvx audit`, on model files that LIBSVM itself wrote."""

import json
from pathlib import Path

import numpy as np
import pytest
from libsvm import svmutil
from sklearn.datasets import dump_svmlight_file, load_diabetes, load_iris
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from tests.command import run

IRIS, SPECIES = load_iris(return_X_y=True)
X = scale(IRIS)
TWO = np.where(SPECIES == 1, -1, 1)
THREE = np.array([5, 2, 9])[SPECIES]  # LIBSVM keeps the labels in the order that it meets them


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(options, y=TWO, rows=X):
    dump_svmlight_file(rows, y, "data", zero_based=False)
    return train_on_file(options)


def train_on_file(options):
    problem = svmutil.svm_problem(*svmutil.svm_read_problem("data"), isKernel="-t 4" in options)
    svmutil.svm_save_model("model", svmutil.svm_train(problem, f"-q {options}"))
    return svmutil.svm_load_model("model")


def audit(*flags):
    return json.loads(run("audit", "model", "data", "--json", *flags).stdout)


# LIBSVM keeps kernel values as 32-bit floats, so it gets this close only where they are small.
@pytest.mark.parametrize("kernel", ["-t 0", "-t 1 -d 2 -r 1 -g 0.05", "-t 2 -g 0.3"])
@pytest.mark.parametrize(
    ("options", "flags", "y"),
    [
        ("-c 3", "--C 3", TWO),
        ("-c 3", "--C 3", 2 - 3 * (TWO > 0)),
        ("-c 3 -b 1", "--C 3", THREE),
        ("-c 2 -w9 4", "--C 2 --class-weight 9=4", THREE),
        ("-s 1 -n 0.6", "--nu 0.6", TWO),
        ("-s 1 -n 0.3", "--nu 0.3", THREE),
        ("-s 3 -c 2 -p 0.2", "--C 2 --epsilon 0.2", X[:, 0] * X[:, 1]),
        ("-s 4 -c 2 -n 0.4", "--C 2 --nu 0.4", X[:, 0] * X[:, 1]),
    ],
)
def test_a_model_trained_to_the_end_is_at_the_optimum(options, flags, y, kernel):
    train(f"{options} {kernel} -e 1e-9", y)
    result = audit(*flags.split())
    assert abs(result["suboptimality"]) < 1e-5
    assert (result["changed_predictions"], result["rows"]) == (0, 150)


def test_one_class():
    train("-s 2 -n 0.2 -e 1e-9")
    close = audit("--nu", 0.2)["suboptimality"]
    train("-s 2 -n 0.2 -e 1")
    assert abs(close) < 1e-6 < 1e-3 < audit("--nu", 0.2)["suboptimality"]


def test_the_distance_is_that_of_the_objectives_computed_by_hand():
    def objective(coefficients, vectors, b):
        scores = rbf_kernel(X, vectors, 0.3) @ coefficients + b
        square = coefficients @ rbf_kernel(vectors, vectors, 0.3) @ coefficients
        return square / 2 + 10 * np.maximum(0, 1 - TWO * scores).sum()

    model = train("-c 10 -g 0.3 -e 1")
    vectors = [[vector.get(j, 0) for j in range(1, 5)] for vector in model.get_SV()]
    theirs = objective(np.ravel(model.get_sv_coef()), vectors, -model.rho[0])
    best = SVC(C=10, gamma=0.3, tol=1e-10).fit(X, TWO)
    optimum = objective(best.dual_coef_[0], best.support_vectors_, best.intercept_[0])
    assert audit("--C", 10)["suboptimality"] == pytest.approx(theirs / optimum - 1, rel=1e-3)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_changed_predictions_are_those_between_two_runs_of_libsvm(classes):
    rows, progress = load_diabetes(return_X_y=True)
    y = progress // (350 / classes)
    predictions = []
    for tolerance in (1e-9, 1.5):
        model = train(f"-c 10 -e {tolerance}", y, scale(rows))
        predictions.append(svmutil.svm_predict(*svmutil.svm_read_problem("data"), model, "-q")[0])
    changed = np.not_equal(*predictions).sum()
    assert audit("--C", 10)["changed_predictions"] == changed > 0
    assert f"would change {changed} of 442" in run("audit", "model", "data", "-C", 10).stdout


def test_equal_rows_with_different_targets():
    rows = np.round(X[:, :1])
    train("-s 3 -e 1e-9", X[:, 1], rows)
    assert audit("--C", 1)["table"][0]["broken"] == ""


def test_a_precomputed_kernel():
    K = rbf_kernel(X)
    dump_svmlight_file(np.column_stack([np.arange(1, 151), K]), THREE, "data")
    train_on_file("-t 4 -e 1e-9")
    assert abs(audit("--C", 1)["suboptimality"]) < 1e-5


@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        ("", "", "does not record C. Give --C"),
        ("-s 2", "--nu 0.5 --C 1", "--C does not apply to a model of one_class"),
        ("-s 3", "--C 1 --class-weight 1=2", "--class-weight does not apply"),
        ("-c 4", "--C 1", "4 times its cost, so it was not trained with --C 1"),
        ("-t 3", "--C 1", "sigmoid"),
    ],
)
def test_flags_that_do_not_suit_the_model_are_refused(options, flags, message):
    train(options)
    assert message in run("audit", "model", "data", *flags.split(), status=2).stderr


def test_a_larger_cost_than_the_models_is_pointed_out():
    train("-c 0.5")
    assert "as if it was trained with --C 0.5" in run("audit", "model", "data", "-C", 2).stderr


def test_other_data_is_refused():
    train("")
    dump_svmlight_file(IRIS, TWO, "data", zero_based=False)
    assert (
        "vector on line 10 of the model" in run("audit", "model", "data", "-C", 1, status=2).stderr
    )


@pytest.mark.parametrize(
    ("number", "text", "message"),
    [
        (1, "solver_type L2R_LR", "line 1 starts with 'solver_type'"),
        (1, "svm_type svc", "line 1 needs a svm_type"),
        (3, "gamma fast", "line 3 has 'fast' where a number"),
        (3, "", "line 9 ends the header, which lacks gamma"),
        (4, "nr_class 1", "line 4 gives 1 classes"),
        (6, "rho 1 2", "line 6 has 2 values of rho, and needs 1"),
        (6, "gamma 1", "line 6 repeats gamma"),
        (7, "label 1 1", "line 7 repeats a label"),
        (8, "nr_sv 1 1", "line 8 needs counts that add up"),
        (12, "nan 1:1", "line 12 has 'nan' where a number"),
        (12, "1 2:1 1:1", "line 12 has the index 1 out of order"),
        (12, "1 1:1 7", "line 12 has '7' where index:value"),
        (12, "", "line 5 promises"),
    ],
)
def test_a_malformed_model_gets_an_error_with_its_line(number, text, message):
    train("")
    lines = Path("model").read_text().splitlines()
    lines[number - 1] = text
    Path("model").write_text("\n".join(lines))
    assert message in run("audit", "model", "data", "--C", 1, status=2).stderr
