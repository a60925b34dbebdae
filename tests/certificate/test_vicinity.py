"""The bounds on the optimum itself, against optima found by hand or by plain CVXPY."""

import io
import json
import pickle
import zipfile
from dataclasses import replace

import cvxpy as cp
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import svm as theirs
from sklearn.metrics.pairwise import rbf_kernel

import svm_cvx
from svm_cvx import SVCProblem
from svm_cvx.certificate.evaluation import evaluate
from svm_cvx.certificate.screening import narrowed
from svm_cvx.core.problem import program_of
from svm_cvx.core.program import internal_answer
from svm_cvx.solving.batch import solution_at
from tests.command import run
from tests.halved import Halved
from tests.support import LINE, SIGNS, blobs, cancer, libsvm

X, Y = blobs(80, 4)
NEW = blobs(30, 4, seed=1)[0] * 3
_CLARABEL = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
_LOSSES = {
    "hinge": lambda m: cp.pos(1 - m),
    "squared_hinge": lambda m: cp.square(cp.pos(1 - m)),
    "logistic": lambda m: cp.logistic(-m),
    "exponential": lambda m: cp.exp(-m),
}


def plain_optimum(rows, signs, C=1.0, loss="hinge", l1_ratio=0.0, constraints=None):
    w, b = cp.Variable(rows.shape[1]), cp.Variable()
    paid = C * cp.sum(_LOSSES[loss](cp.multiply(signs, rows @ w + b)))
    penalty = (1 - l1_ratio) / 2 * cp.sum_squares(w) + l1_ratio * cp.norm1(w)
    cp.Problem(cp.Minimize(penalty + paid), constraints(w, b) if constraints else []).solve(
        "CLARABEL", **_CLARABEL
    )
    return w.value, b.value


def spoilt(problem, share, part):
    """The solution at the optimum with one part off by this share."""
    program = program_of(problem)
    answer = internal_answer(program, svm_cvx.solve(problem))
    values = getattr(answer, part)
    noise = share * np.random.default_rng(0).normal(size=np.shape(values) or None)
    changed = values + noise if part == "b" else values * (1 + noise)
    return solution_at(program, evaluate(program, replace(answer, **{part: changed}), 1e-6), "", 0)


def holds(bounds, values, accuracy=1e-5):
    lower, upper = bounds
    return bool(((lower <= values + accuracy) & (values - accuracy <= upper)).all())


def widths(bounds):
    return bounds[1] - bounds[0]


@pytest.mark.parametrize("part", ["w", "b", "alpha"])
@pytest.mark.parametrize(
    "model",
    [
        *({"loss": loss} for loss in _LOSSES),
        {"l1_ratio": 0.5},
        {"constraints": lambda w, b: [w[0] <= 0, b >= 0.3]},
    ],
)
def test_a_poor_answer_still_bounds_the_optimum(model, part):
    w, b = plain_optimum(X, Y, **model)
    for share in (1e-3, 0.1):
        solution = spoilt(SVCProblem(X, Y, **model), share, part)
        assert holds(solution.w_bounds, w)
        assert holds(solution.score_bounds(NEW), NEW @ w + b)
    assert np.isfinite(spoilt(SVCProblem(X, Y, **model), 1e-3, part).score_bounds(NEW)).all()
    assert widths(svm_cvx.solve(SVCProblem(X, Y, **model)).score_bounds(NEW)).max() < 0.05


def test_the_bounds_hold_the_whole_range_of_optimal_intercepts():
    """At C = 0.01 every alpha is C, so w = 0.07, and b is anywhere from -1 to 1 - 5 w."""
    lower, upper = svm_cvx.solve(SVCProblem(LINE, SIGNS, C=0.01)).score_bounds([[0.0], [10.0]])
    assert (lower <= [-1, -0.3]).all() and (upper >= [0.65, 1.35]).all()
    assert np.allclose([lower, upper], [[-1, -0.3], [0.65, 1.35]], atol=1e-5)


def test_the_optimal_b_is_bounded_though_it_is_outside_the_loose_answers_own_range():
    rows, y = cancer()
    _, b = plain_optimum(rows, 2 * y - 1)
    loose = svm_cvx.solve(SVCProblem(rows, y), solver="ipm", tol=0.1, polish=False)
    assert not loose.b_interval[0] - 1e-4 <= b <= loose.b_interval[1] + 1e-4
    assert holds(loose.score_bounds(np.zeros((1, 30))), b)


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
@pytest.mark.parametrize("kind", [np.asarray, lambda rows: da.from_array(rows, (32, -1))])
def test_under_a_smooth_loss_rows_that_share_the_gap_pin_the_intercept(loss, kind):
    """With rows of zeros and equal classes the optimal b is 0, and all of the gap comes from b."""
    problem = SVCProblem(kind(np.zeros((512, 1))), np.tile([-1, 1], 256), loss=loss)
    solution = spoilt(problem, 0.1, "b")
    [lower], [upper] = solution.score_bounds([[0.0]])
    assert lower <= 0 <= upper
    assert upper - lower < 15 * abs(solution.b)  # one row alone would leave 48 times b


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVR", "OneClassSVM"])
def test_the_bounds_are_narrow_and_hold_libsvms_tight_scores(name, kernel):
    y = X[:, 0] + Y if "SVR" in name else Y
    model = {"kernel": kernel, "gamma": 0.2, "coef0": 1.0}
    tight = getattr(theirs, name)(**model, tol=1e-9).fit(X + 2, y)
    scores = tight.predict(NEW / 3) if "SVR" in name else tight.decision_function(NEW / 3)
    [solution] = getattr(svm_cvx.svm, name)(**model).fit(X + 2, y).solutions_
    bounds = solution.score_bounds(NEW / 3)
    size = np.abs(scores).max()
    assert holds(bounds, scores, 1e-3 * size)  # LIBSVM keeps K in float32
    assert holds(bounds, solution.decision_function(NEW / 3), 0.0)
    assert widths(bounds).max() < 1e-2 * size


def test_the_joint_model_is_bounded_with_intercepts_of_the_same_sum():
    labels = np.digitize(X[:, 0] + X[:, 1], [-1, 1])
    W, b = cp.Variable((4, 3)), cp.Variable((1, 3))
    own = np.eye(3)[labels]
    scores = X @ W + np.ones((80, 1)) @ b
    paid = cp.sum(cp.max(scores + 1 - own, axis=1)) - cp.sum(cp.multiply(own, scores))
    cp.Problem(cp.Minimize(cp.sum_squares(W) / 2 + paid), [cp.sum(b) == 0]).solve("CLARABEL")
    problem = svm_cvx.MulticlassProblem(X, labels)
    for solution in (svm_cvx.solve(problem), *(spoilt(problem, 0.01, p) for p in ("w", "b"))):
        assert holds(solution.w_bounds, W.value.T)
        assert holds(solution.score_bounds(NEW), NEW @ W.value + b.value + solution.b.mean())
    assert widths(svm_cvx.solve(problem).score_bounds(NEW)).max() < 0.05


def test_far_off_rows_do_not_move_the_sum_of_the_joint_intercepts():
    """Adding one vector to every class's w changes no margin, but far out it changes each score."""
    problem = svm_cvx.MulticlassProblem(X + 1e6, np.digitize(X[:, 0], [-1, 1]))
    program = program_of(problem)
    exact = svm_cvx.solve(problem)
    answer = replace(internal_answer(program, exact), w=exact.w + 1e-5)
    solution = solution_at(program, evaluate(program, answer, 1e-6), "", 0)
    assert holds(solution.score_bounds(NEW + 1e6), exact.decision_function(NEW + 1e6), 1e-2)
    assert widths(solution.score_bounds(NEW + 1e6)).max() < 1


def test_a_large_column_does_not_spoil_the_bounds():
    """A ball around w would leave each score open by its radius times a million."""
    units = np.array([1e6, 1, 1, 1])
    solution = svm_cvx.solve(SVCProblem(X * units, Y))
    assert solution.certificate.w_distance_bound * 1e6 > 1
    assert widths(solution.score_bounds(NEW * units)).max() < 0.01
    w, b = cp.Variable(4), cp.Variable()
    objective = cp.sum_squares(w / units) / 2 + cp.sum(cp.pos(1 - cp.multiply(Y, X @ w + b)))
    cp.Problem(cp.Minimize(objective)).solve("CLARABEL", **_CLARABEL)
    for answer in (solution, spoilt(SVCProblem(X * units, Y), 1e-4, "w")):
        assert holds(answer.score_bounds(NEW * units), NEW @ w.value + b.value, 1e-7)
        assert holds(np.array(answer.w_bounds) * units, w.value, 1e-7)


def test_many_short_rows_get_a_bound_on_each_weight_too():
    rows, y = blobs(3_000, 3)
    solution = svm_cvx.solve(SVCProblem(rows, y), solver="ipm", polish=False)
    w, b = plain_optimum(rows, y)
    assert holds(solution.score_bounds(rows), rows @ w + b, 1e-7)
    assert widths(solution.score_bounds(rows)).mean() < solution.certificate.w_distance_bound


def test_the_copies_of_one_row_do_not_crowd_out_the_other_rows_on_the_margin():
    rng = np.random.default_rng(0)
    rows = 1e3 * rng.integers(-10, 11, (3_000, 1))
    y = np.where(rows[:, 0] + 6e3 * rng.normal(size=3_000) > 0, 1, -1)
    solution = svm_cvx.solve(SVCProblem(rows, y))
    w, b = plain_optimum(rows / 1e3, y, C=1e6)
    assert holds(solution.score_bounds(rows), rows / 1e3 @ w + b, 1e-7)
    assert widths(solution.score_bounds(rows)).max() < 0.01


def test_narrowing_never_cuts_off_a_point_that_meets_its_premises():
    rng = np.random.default_rng(0)
    for rows, columns in [(3, 6), (6, 6), (12, 4)]:
        M = rng.normal(size=(rows, columns)) * 10 ** rng.uniform(-4, 4, columns)
        u = rng.normal(size=columns) * 10 ** rng.uniform(-9, 0, columns)
        assert (np.abs(u) <= narrowed(np.full(columns, 9.0), M, 1.001 * np.abs(M @ u))).all()
    assert np.allclose(narrowed(np.ones(2), np.array([[1e3, 0]]), np.ones(1)), [1e-3, 1], rtol=0.01)


def test_a_far_row_loosens_no_other_rows_bounds():
    solution = svm_cvx.solve(SVCProblem(X, Y, kernel="rbf"))
    with_far = solution.score_bounds(np.vstack([NEW, np.full(4, 1e12)]))
    assert np.allclose(widths(with_far)[:-1], widths(solution.score_bounds(NEW)))
    assert holds(np.array(with_far)[:, -1], solution.b, 0.0)


def test_a_loss_of_ones_own_has_bounds():
    solution = svm_cvx.solve(SVCProblem(X, Y, loss=Halved()))
    w, b = plain_optimum(X, Y, C=0.5, loss="logistic")
    assert holds(solution.score_bounds(NEW), NEW @ w + b)
    assert widths(solution.score_bounds(NEW)).max() < 0.1


@pytest.mark.parametrize(
    "model",
    [
        {"l1_ratio": 1},
        {"kernel": rbf_kernel},
        {"kernel": "poly", "coef0": -1e-9, "degree": 1},
        {"penalty": lambda w, b: cp.norm(w[:2])},
        {"loss": lambda m: cp.abs(1 - m)},
    ],
    ids=["pure L1", "own kernel", "indefinite", "own penalty", "written loss"],
)
def test_where_nothing_is_proved_the_bounds_are_infinite(model):
    lower, upper = svm_cvx.solve(SVCProblem(X, Y, **model)).score_bounds(NEW)
    assert (lower == -np.inf).all() and (upper == np.inf).all()


def test_a_kernel_has_no_bounds_on_w_and_a_program_none_at_all():
    assert svm_cvx.solve(SVCProblem(X, Y, kernel="rbf")).w_bounds is None
    solution = svm_cvx.solve(cp.Problem(cp.Minimize(cp.square(cp.Variable() - 1) + 1)))
    with pytest.raises(svm_cvx.UnsupportedError, match="no score_bounds"):
        solution.score_bounds(NEW)


def test_sparse_and_dask_rows_get_the_bounds_of_dense_ones():
    expected = svm_cvx.solve(SVCProblem(X, Y)).score_bounds(NEW)
    for kind in (sp.csr_array, lambda rows: da.from_array(rows, (16, -1))):
        bounds = svm_cvx.solve(SVCProblem(kind(X), Y)).score_bounds(kind(NEW))
        assert np.allclose(bounds, expected, atol=0.02)


def proved_zeros(solution):
    lower, upper = solution.w_bounds
    return (lower == 0) & (upper == 0)


@pytest.mark.parametrize("l1_ratio", [0.5, 1.0])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic"])
def test_l1_proves_just_the_zeros_of_an_interior_point_optimum(loss, l1_ratio):
    rows, y = blobs(40, 120, distance=4)
    rows, y = np.vstack([rows, rows[:9]]), np.append(y, y[:9])
    w, _ = plain_optimum(rows, y, 0.5, loss, l1_ratio)
    problem = SVCProblem(rows, y, 0.5, loss=loss, l1_ratio=l1_ratio)
    assert (proved_zeros(svm_cvx.solve(problem, tol=1e-9)) == (np.abs(w) < 1e-6)).all()
    for part in ("w", "alpha"):
        for share in (1e-7, 1e-4, 0.1):
            assert (np.abs(w[proved_zeros(spoilt(problem, share, part))]) < 1e-6).all()


def test_a_weight_that_is_zero_at_only_some_optima_is_not_proved_zero():
    """Under pure L1 two equal columns can share their weight in any way."""
    twice = np.column_stack([X, X[:, 0]])
    problem = SVCProblem(twice, Y, l1_ratio=1)
    program = program_of(problem)
    answer = internal_answer(program, svm_cvx.solve(problem))
    one_sided = np.array([answer.w[0] + answer.w[4], *answer.w[1:4], 0.0])
    solution = solution_at(program, evaluate(program, replace(answer, w=one_sided), 1e-6), "", 0)
    assert solution.status == "certified" and solution.w[0]
    assert not proved_zeros(solution)[[0, 4]].any()


def test_every_gene_that_l1_drops_is_proved_to_be_dropped():
    rows, y = libsvm("colon-cancer")
    solution = svm_cvx.solve(SVCProblem(rows.toarray(), y, 0.1, l1_ratio=1))
    assert (proved_zeros(solution) == (solution.w == 0)).all()
    assert 1_900 < proved_zeros(solution).sum() < 2_000


@pytest.fixture
def stored(tmp_path):
    """A model with all three kinds of bound, its file, and the file of its data."""
    rows = np.column_stack([X * [1e3, 1, 1, 1], blobs(80, 6, seed=5)[0] / 100])
    pd.DataFrame(rows).add_prefix("x").assign(y=Y).to_csv(tmp_path / "data.csv", index=False)
    run("fit", tmp_path / "data.csv", "--l1-ratio", 0.5, "-o", tmp_path / "m.svm")
    return rows, tmp_path / "m.svm", tmp_path / "data.csv"


def test_files_and_pickles_keep_the_bounds(stored):
    rows, path, data = stored
    fresh = svm_cvx.CertifiedSVC(l1_ratio=0.5).fit(rows, Y).solutions_[0]
    assert proved_zeros(fresh).any()
    loaded = svm_cvx.load_model(path).solutions_[0]
    for solution in (loaded, pickle.loads(pickle.dumps(fresh))):
        assert np.allclose(solution.w_bounds, fresh.w_bounds, atol=1e-6)
        assert np.allclose(solution.score_bounds(rows), fresh.score_bounds(rows), atol=1e-4)
    run("verify", path, data)


@pytest.mark.parametrize(
    ("key", "fault"), [("b", "bounds on b"), ("w", "bounds on w"), ("open_weights", "are zero")]
)
def test_verify_refuses_bounds_that_claim_too_much(stored, key, fault):
    _, path, data = stored
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    content = json.loads(members["model.json"])
    vicinity = content["fit"]["solutions"][0]["vicinity"]
    if key == "b":
        vicinity["b"] = [0.0, 0.0]
        members["model.json"] = json.dumps(content).encode()
    else:
        name = f"{vicinity[key]['$array']}.npy"
        values = np.load(io.BytesIO(members[name]))
        np.save(buffer := io.BytesIO(), values / 100 if key == "w" else values[1:])
        members[name] = buffer.getvalue()
    with zipfile.ZipFile(path, "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    assert fault in " ".join(run("verify", path, data, status=2).output.split())
