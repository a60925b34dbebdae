import math

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.svm import SVC, LinearSVC

import svm_cvx
from svm_cvx import SVCProblem, audit, compare, compare_losses, regularization_path, solve
from tests.support import LINE, SIGNS, blobs, cancer


def test_comparison_table():
    result = compare(SVCProblem(*blobs()), solvers=["clarabel", "osqp"])
    assert result.agree
    assert set(result.solutions) == {
        (f, s) for f in ("primal", "hinge", "dual") for s in ("clarabel", "osqp")
    }
    table = result.table
    np.testing.assert_allclose(table["reported"], table["primal_objective"], rtol=1e-6)
    assert (table["rows"] == 60).all()
    assert table["w_distance"].min() == 0 < table["w_distance"].max() < 1e-4


def test_a_crash_is_a_row_and_a_form_without_a_certificate_is_no_agreement():
    svm_cvx.register_solver("broken", lambda *_: 1 / 0, forms=["dual"])
    result = compare(SVCProblem(LINE, SIGNS), solvers=["ipm", "broken"])
    assert list(result.table["status"]) == ["certified", "failed"]
    assert "ZeroDivisionError" in result.table["solver_status"][1]
    assert not result.agree
    assert "dual form" in repr(result)


def test_an_interrupt_does_not_move_on_to_the_next_solver():
    def interrupted(*_):
        raise KeyboardInterrupt

    svm_cvx.register_solver("interrupted", interrupted)
    with pytest.raises(KeyboardInterrupt):
        compare(SVCProblem(LINE, SIGNS), solvers=["interrupted", "ipm"])


@pytest.mark.parametrize(
    "model",
    [
        {"C": math.inf},
        {"kernel": "rbf"},
        {"loss": "zero_one"},
        {"constraints": lambda w, b: [w <= 0.5]},
    ],
)
def test_other_models_agree(model):
    assert compare(SVCProblem(LINE, SIGNS, **model)).agree


def test_audit_finds_svc_two_percent_short_on_raw_breast_cancer():
    X, y = cancer(standardised=False)
    found = audit(SVC(kernel="linear").fit(X, y), X, y)
    assert 0.01 < found.suboptimality < 0.03
    assert found.broken
    assert (
        found.changed_predictions
        == (SVC(kernel="linear").fit(X, y).predict(X) != found.solution.predict(X)).sum()
    )


# Whichever of the two this version of scikit-learn has not deprecated.
STRONGER = {"alpha": 4.0} if hasattr(LogisticRegression(), "alpha") else {"C": 0.25}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "estimator",
    [
        SVC(tol=1e-9, class_weight="balanced"),
        SVC(kernel="linear", tol=1e-9),
        LinearSVC(tol=1e-10, intercept_scaling=3, class_weight="balanced"),
        LinearSVC(tol=1e-10, loss="hinge", max_iter=10**6, random_state=0),
        LinearSVC(tol=1e-10, penalty="l1", max_iter=10**5, random_state=0),
        LogisticRegression(tol=1e-12, solver="newton-cholesky", **STRONGER),
        LogisticRegression(tol=1e-10, solver="liblinear"),
        LogisticRegression(tol=1e-10, solver="saga", l1_ratio=0.4, max_iter=10**5, random_state=0),
    ],
)
def test_audit_states_each_estimators_own_problem(estimator, weighted):
    X, y = blobs(80)
    X, weights = X + 1, np.arange(80) % 3 if weighted else None
    found = audit(estimator.fit(X, y, sample_weight=weights), X, y, weights)
    assert abs(found.suboptimality) < 1e-6
    assert (found.changed_predictions, found.w_distance) == (0, pytest.approx(0, abs=1e-3))


def test_audit_refuses_what_it_cannot_judge():
    X, y = blobs()
    for estimator, rows in ((Ridge().fit(X, y), X), (SVC(), X), (SVC().fit(X, y), X[::-1])):
        with pytest.raises(svm_cvx.SVMError):
            audit(estimator, rows, y)


@pytest.mark.parametrize(
    "estimator",
    [
        LinearSVC(multi_class="crammer_singer"),
        LogisticRegression(**({"alpha": 0.0} if "alpha" in STRONGER else {"C": np.inf})),
    ],
)
def test_audit_refuses_a_joint_loss_or_no_penalty(estimator):
    X, y = blobs()
    with pytest.raises(svm_cvx.UnsupportedError, match="needs a penalty"):
        audit(estimator.fit(X, y), X, y)


@pytest.mark.parametrize(
    ("n", "model"),
    [
        (80, {}),
        (80, {"kernel": "rbf"}),
        (600, {"kernel": "rbf"}),
        (3_000, {}),
        (80, {"loss": "logistic"}),
    ],
)
def test_a_warm_path_equals_cold_solves(n, model):
    problem, Cs = SVCProblem(*blobs(n), **model), [10, 0.01, 1, 0.1]
    table = regularization_path(problem, Cs).table
    cold = [solve(problem.replace(C=C)) for C in Cs]
    np.testing.assert_allclose(table["objective"], [s.objective for s in cold], rtol=1e-6)
    assert list(table["C"]) == Cs
    assert table["errors"][2] == (cold[2].predict(problem.X) != problem.y).sum()
    assert table.sort_values("C")["margin"].is_monotonic_decreasing


def test_cross_validation_matches_grid_search():
    X, y = blobs(120)
    Cs = [0.01, 0.3, 30]
    search = GridSearchCV(
        SVC(tol=1e-8), {"C": Cs}, cv=StratifiedKFold(4, shuffle=True, random_state=0)
    ).fit(X, y)
    path = regularization_path(SVCProblem(X, y, kernel="rbf"), Cs, cv=4)
    np.testing.assert_allclose(1 - path.table["cv_error"], search.cv_results_["mean_test_score"])
    assert path.best_C == search.best_params_["C"]
    with pytest.raises(svm_cvx.UnsupportedError, match="needs cv"):
        regularization_path(SVCProblem(X, y), Cs, n_jobs=2)


def test_losses_under_noise_with_failures_kept():
    X, y = blobs(120, distance=6)
    study = compare_losses(
        X, y, losses=["hinge", "logistic"], noise=[0, 0.5], seeds=3, Cs=[1], solver="piqp"
    )
    assert list(study.summary["failed"]) == [0, 0, 3, 3]
    assert "exponential cone" in study.table["message"].iloc[-1]
    clean, noisy = study.summary["mean_error"][:2]
    assert clean < 0.05 < 0.2 < noisy


def test_exports_keep_small_gaps_and_plain_text(tmp_path):
    svm_cvx.register_solver("=<b>a|b&%_$x$", "CLARABEL")
    result = compare(SVCProblem(LINE, SIGNS), forms=["dual"], solvers=["=<b>a|b&%_$x$"])
    gap = f"{result.table['relative_gap'][0]:.1e}"
    assert all(
        gap in text for text in (result.to_markdown(), result.to_latex(), result._repr_html_())
    )
    assert "&lt;b&gt;" in result._repr_html_()
    assert r"=\<b\>a\|b\&%\_\$x\$" in result.to_markdown()
    assert r"a\textbar{}b\&\%\_\$x\$" in result.to_latex()
    result.to_csv(tmp_path / "table.csv")
    again = pd.read_csv(tmp_path / "table.csv")
    assert again["solver"][0] == "'=<b>a|b&%_$x$"
    assert again["relative_gap"][0] == pytest.approx(result.table["relative_gap"][0])
