"""The commands with --task, --epsilon, --nu and --quantile."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import f1_score, r2_score, root_mean_squared_error
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from typer.testing import CliRunner

from svm_cvx import CertifiedOneClassSVM, CertifiedSVC, InvalidProblemError, load_model, save_model
from svm_cvx.cli.main import app
from tests.family import noisy_plane

X, Y = noisy_plane(80)


def run(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame(X, columns=list("abc"))
    rows.to_csv("rows.csv", index=False)
    rows.assign(y=Y).to_csv("targets.csv", index=False)
    rows.assign(y=np.where(Y > 3, "high", "low")).to_csv("labels.csv", index=False)
    dump_svmlight_file(X, Y, "targets.txt")


@pytest.mark.parametrize("file", ["targets.csv", "targets.txt"])
@pytest.mark.parametrize(
    ("options", "theirs"),
    [
        ("--epsilon 0.4 -C 2", SVR(kernel="linear", epsilon=0.4, C=2)),
        ("--nu 0.3 --kernel rbf", NuSVR(nu=0.3)),
    ],
)
def test_regression_is_fitted_measured_and_verified(file, options, theirs):
    fitted = json.loads(
        run(f"fit {file} -o m.svm --task regress {options} --json --plot t.png").stdout
    )
    found = json.loads(run(f"predict m.svm {file} --json").stdout)
    expected = theirs.set_params(tol=1e-9).fit(X, Y).predict(X)
    np.testing.assert_allclose(found["predictions"], expected, atol=1e-3)
    for measures in (fitted, found):
        assert measures["r2"] == pytest.approx(r2_score(Y, expected), abs=1e-4)
        assert measures["rmse"] == pytest.approx(root_mean_squared_error(Y, expected), abs=1e-4)
    assert "RMSE" in run(f"predict m.svm {file}").stderr
    assert "is certified" in run(f"verify m.svm {file} --exact").stdout
    assert Path("t.png").read_bytes().startswith(b"\x89PNG")


def test_regression_on_dask_is_saved_and_verified():
    pd.read_csv("targets.csv").to_parquet("targets.parquet")
    run("fit targets.parquet -o m.svm --task regress --standardize --scheduler threads")
    expected = SVR(kernel="linear", tol=1e-9).fit(scale(X), Y).coef_
    np.testing.assert_allclose(load_model("m.svm")[-1].coef_, expected, atol=1e-3)
    for options in ("", "--scheduler threads"):
        assert "is certified" in run(f"verify m.svm targets.parquet {options}").stdout


def test_a_quantile_reaches_the_model_and_new_rows_need_no_target():
    run("fit targets.csv -o m.svm --task regress --quantile 0.9 --epsilon 0 --standardize")
    found = json.loads(run("predict m.svm rows.csv --json").stdout)
    assert np.mean(found["predictions"] > Y) == pytest.approx(0.9, abs=0.05)
    assert found["rmse"] is None


@pytest.mark.parametrize("data", ["rows.csv", "labels.csv --label y", "targets.txt"])
def test_outliers_need_no_label_and_have_the_rbf_kernel(data):
    fitted = json.loads(run(f"fit {data} -o m.svm --task outliers --nu 0.2 --json").stdout)
    file = data.split()[0]
    found = json.loads(run(f"predict m.svm {file} --json").stdout)
    outliers = OneClassSVM(nu=0.2, tol=1e-9).fit(X).decision_function(X) < -1e-5
    assert found["predictions"] == np.where(outliers, -1, 1).tolist()
    assert fitted["flagged"] == found["flagged"] == outliers.mean()
    run(f"verify m.svm {file}")


def test_one_class_from_python_is_verified_on_rows_without_a_label():
    save_model(CertifiedOneClassSVM().fit(pd.read_csv("rows.csv")), "m.svm")
    assert "is certified" in run("verify m.svm rows.csv").stdout


def test_nu_alone_gives_the_nu_classifier():
    run("fit labels.csv -o m.svm --nu 0.61")  # with a whole number of errors, rho is not unique
    expected = NuSVC(nu=0.61, kernel="linear", tol=1e-9).fit(X, Y <= 3).coef_
    np.testing.assert_allclose(load_model("m.svm").coef_, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("tune targets.csv -o m.svm --task regress --Cs 0.001,1", "C = 1, with a mean r2"),
        ("path targets.csv --task regress --nu 0.5 --Cs 0.001,1 --cv 3", "cross-validation is 1."),
        ("compare --task regress --solver piqp", "SVRProblem(442 x 10"),
        ("compare rows.csv --task outliers --solver piqp", "All three forms agree"),
        ("benchmark targets.csv --task regress --solver ipm --repeats 1", "certified"),
    ],
)
def test_the_other_commands_take_a_task(line, shown):
    assert shown in run(line).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("labels.csv --epsilon 0.1", "--epsilon does not apply to --task classify"),
        ("labels.csv --nu 0.5 -C 1", "--C does not apply to --task classify with --nu"),
        ("labels.csv --nu 1", "the largest nu that works is"),
        ("labels.csv --task regress", "Regression needs numbers in y"),
        ("labels.csv --task rank", "--task must be classify, regress or outliers"),
        ("targets.csv --task regress --nu 0.5 --quantile 0.9", "--quantile does not apply"),
        ("targets.csv --task regress --class-weight balanced", "--class-weight does not apply"),
        ("targets.csv --task regress --multiclass ovo", "--multiclass does not apply"),
        ("targets.csv --task regress --n-jobs 2", "this model has just one"),
        ("targets.csv --task regress --loss hinge", "must be epsilon_insensitive or"),
        ("targets.csv --task regress --epsilon -1", "epsilon must be a number of at least 0"),
        ("targets.csv", "add --task regress"),
        ("rows.csv --task outliers --no-intercept", "--intercept does not apply"),
        ("rows.csv --task outliers --kernel linear --standardize", "The optimal w is zero"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(options, message):
    assert message in run(f"fit {options} -o m.svm", status=2).stderr
    assert not Path("m.svm").exists()


def test_tune_needs_a_model_with_a_C():
    assert "has none" in run("tune rows.csv -o m.svm --task outliers", status=2).stderr


@pytest.mark.parametrize(
    ("values", "rows", "options", "stops"),
    [
        (501, 5009, "", True),
        (501, 5009, "--task classify", False),
        (500, 1000, "", False),
        (501, 5010, "", False),
    ],
)
def test_a_label_of_many_numbers_stops_before_any_fit(values, rows, options, stops, monkeypatch):
    def fit(self, X, y):
        raise InvalidProblemError("the fit began")

    monkeypatch.setattr(CertifiedSVC, "fit", fit)
    pd.DataFrame({"x": np.arange(rows) / 2, "y": np.arange(rows) % values}).to_csv(
        "many.csv", index=False
    )
    message = run(f"fit many.csv -o m.svm {options}", status=2).stderr
    assert ("add --task regress" if stops else "the fit began") in message


def test_tune_fits_small_targets():
    pd.DataFrame(X, columns=list("abc")).assign(y=1e-3 * Y).to_csv("small.csv", index=False)
    found = json.loads(run("tune small.csv --task regress -o m.svm --json").stdout)
    assert found["best_score"] > 0.7  # the noise leaves about 0.8
    assert r2_score(1e-3 * Y, load_model("m.svm").predict(X)) > 0.7


def test_tune_scores_f1_with_labels_that_are_words():
    result = run("tune labels.csv --scoring f1 --cv loo --Cs 1 -o m.svm")
    is_low = Y <= 3
    predicted = cross_val_predict(SVC(kernel="linear"), X, is_low, cv=LeaveOneOut())
    assert f"with a pooled f1 of {f1_score(is_low, predicted):.4g} " in result.stdout
