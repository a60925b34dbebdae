"""Models that have no problem class, as programs: any E, and terms that share a slack.

Plain CVXPY states each model in its own words, and knows nothing of terms.
"""

from dataclasses import replace
from functools import cache

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import rbf_kernel

from svm_cvx.certificate.evaluation import evaluate
from svm_cvx.core.losses import Hinge, Penalty
from svm_cvx.core.program import Features, Program
from svm_cvx.core.terms import Terms
from svm_cvx.data.rows import MemoryRows
from svm_cvx.kernels.functions import Gaussian
from svm_cvx.kernels.gram import make_gram
from svm_cvx.models.general import General
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.registry import SOLVERS
from svm_cvx.solvers.transforms import Plan, run_solver
from svm_cvx.solving.attempts import Workbench
from svm_cvx.solving.plan import make_plans
from svm_cvx.solving.polish import polish

C = 0.7
CLASSES = 4
GAMMA = 0.3
IPM = Plan(form="primal", solver=SOLVERS["ipm"])


def grades(n):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 3))
    return X, np.digitize(X @ [1.5, -1, 0.2] + rng.normal(size=n), [-1, 0.3, 1.5])


def classes(n):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 3))
    return X, (X @ rng.normal(size=(3, CLASSES)) + rng.gumbel(size=(n, CLASSES)) / 3).argmax(axis=1)


def moved(answer, size, seed=0):
    rng = np.random.default_rng(seed)
    parts = {name: getattr(answer, name) for name in ("w", "beta", "alpha")}
    noisy = {k: p * (1 + size * rng.normal(size=len(p))) for k, p in parts.items() if p is not None}
    return replace(answer, **noisy)


def program_of(X, signs, *, copies=1, targets=1.0, fit_intercept=False, g=None, **parts):
    rows = MemoryRows(X, weights=np.ones(X.shape[0]), may_centre=fit_intercept).repeated(copies)
    terms = Terms(rows=rows, signs=signs, targets=targets, costs=np.full(len(signs), C), **parts)
    g = np.zeros(terms.E.shape[1] if terms.E is not None else 0) if g is None else g
    return Program(terms=terms, g=g, loss=Hinge(), fit_intercept=fit_intercept, model=General())


def ordinal(X, y):
    """Chu and Keerthi: each row should be on its own side of every threshold."""
    signs = np.where(y > np.arange(CLASSES - 1)[:, None], 1.0, -1.0).ravel()
    E = -signs[:, None] * np.repeat(np.eye(CLASSES - 1), len(y), axis=0)
    w, thresholds = cp.Variable(X.shape[1]), cp.Variable(CLASSES - 1)
    loss = sum(
        cp.sum(cp.pos(1 - cp.multiply(np.where(y > k, 1, -1), X @ w - thresholds[k])))
        for k in range(CLASSES - 1)
    )
    return program_of(X, signs, copies=CLASSES - 1, E=E), w, C * loss


def ranking(X, y):
    """Herbrich, Graepel and Obermayer: of two rows, the one of higher grade should score more."""
    first, second = np.random.default_rng(0).integers(len(y), size=(2, 3 * len(y)))
    higher, lower = first[y[first] > y[second]], second[y[first] > y[second]]
    w = cp.Variable(X.shape[1])
    loss = cp.sum(cp.pos(1 - (X[higher] @ w - X[lower] @ w)))
    return program_of(X[higher] - X[lower], np.ones(len(higher))), w, C * loss


def crammer_singer(X, y, intercepts=False):
    """A row pays for its best rival alone. The first class's intercept is 0."""
    own = np.eye(CLASSES)[y]
    rows, rivals = np.nonzero(1 - own)
    contrasts = own[rows] - np.eye(CLASSES)[rivals]
    A = sp.csr_array((contrasts[:, :, None] * X[rows, None, :]).reshape(len(rows), -1))
    E = contrasts[:, 1:] if intercepts else None

    W, b = cp.Variable((CLASSES, X.shape[1])), cp.Variable((1, CLASSES))
    scores = X @ W.T + intercepts * np.ones((len(y), 1)) @ b
    loss = cp.sum(cp.max(scores + 1 - own, axis=1)) - cp.sum(cp.multiply(own, scores))
    return program_of(A, np.ones(len(rows)), slacks=rows, E=E), cp.vec(W, order="C"), C * loss


def with_intercepts(X, y):
    return crammer_singer(X, y, intercepts=True)


def tied_classes(X, y):
    """On grades, the two middle classes get the same w, and most slacks have two largest terms."""
    return crammer_singer(X, y)


def one_slack_tube(X, y):
    """A tube whose half-width is found and has a slope, beside b. A row's sides share a slack."""
    signs = np.tile([1.0, -1.0], len(y))
    widths = np.column_stack([np.ones(len(y)), np.abs(X[:, 0])])
    g = 0.3 * C * widths.sum(axis=0)
    w, b, beta = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(2)
    loss = C * cp.sum(cp.pos(cp.abs(y - X @ w - b) - widths @ beta)) + g @ beta
    program = program_of(
        np.repeat(X, 2, axis=0),
        signs,
        targets=signs * np.repeat(y, 2),
        fit_intercept=True,
        E=np.repeat(widths, 2, axis=0),
        g=g,
        slacks=np.repeat(np.arange(len(y)), 2),
    )
    return program, w, loss


MODELS = [ordinal, ranking, crammer_singer, with_intercepts, one_slack_tube]


@cache
def stated(model, n, l1=0.0, kernel=False):
    """Return the program, and the optimum and the w that plain CVXPY finds."""
    X, y = classes(n) if model in (crammer_singer, with_intercepts) else grades(n)
    program, w, loss = model(X, y)
    if kernel:
        rows = program.rows.X
        gram = make_gram(Gaussian(gamma=GAMMA, centre=None), rows, np.arange(len(rows)))
        program = replace(program, features=Features(kernel=gram.kernel, K=gram))
        values, vectors = np.linalg.eigh(rbf_kernel(X, gamma=GAMMA))
        features = vectors * np.sqrt(np.maximum(values, 0))
        _, w, loss = model(np.column_stack([X[:, :1], features]), y)
        constraints = [w[0] == 0]  # that column only sets the tube's width
    penalty = (1 - l1) * cp.sum_squares(w) / 2 + l1 * cp.norm1(w)
    tight = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}
    plain = cp.Problem(cp.Minimize(penalty + loss), constraints if kernel else [])
    optimum = plain.solve("CLARABEL", **tight)
    return replace(program, penalty=Penalty(l1=l1)), optimum, w.value


CASES = [(model, l1, False) for model in MODELS for l1 in (0.0, 0.5)]
CASES += [(ordinal, 0.0, True), (one_slack_tube, 0.0, True)]


@pytest.mark.parametrize(("model", "l1", "kernel"), [*CASES, (tied_classes, 0.0, False)])
def test_ipm_alone_reaches_the_optimum(model, l1, kernel):
    program, optimum, w = stated(model, 80, l1, kernel)
    answer = run_solver(program, IPM, Settings(tol=1e-6))
    assert answer.status == "optimal"
    assert evaluate(program, answer, 1e-6).certificate.primal_objective == pytest.approx(optimum)
    if not kernel:
        np.testing.assert_allclose(answer.w, w, atol=1e-3)


@pytest.mark.parametrize(("model", "l1", "kernel"), CASES)
def test_the_polish_makes_a_rough_answer_exact(model, l1, kernel):
    program, optimum, _ = stated(model, 80, l1, kernel)
    rough = moved(run_solver(program, IPM, Settings(tol=1e-6)), 1e-4)
    rough = evaluate(program, rough, 1e-9)
    assert rough.certificate.primal_objective > optimum * (1 + 1e-7)
    exact = polish(program, rough, Settings(tol=1e-9)).certificate
    assert exact.primal_objective == pytest.approx(optimum, rel=1e-9)
    assert max(exact.kkt.values()) < 1e-9


@pytest.mark.parametrize("model", MODELS)
def test_the_collapse_keeps_few_terms_and_the_optimum(model):
    program, optimum, w = stated(model, 6_000)
    plans = make_plans(program, "auto", "auto", "auto")
    [outcome] = Workbench(program).try_plans([next(plans)], Settings(tol=1e-6, polish=False))
    assert outcome.plan.collapse
    assert outcome.attempt.rows < program.terms.n / 3
    assert outcome.objective == pytest.approx(optimum, rel=1e-7)
    assert outcome.error < 1e-5
    np.testing.assert_allclose(outcome.evaluation.answer.w, w, atol=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_the_bounds_are_true_and_only_a_standard_program_is_proved(model):
    program, optimum, _ = stated(model, 80)
    best = run_solver(program, IPM, Settings(tol=1e-6))
    assert evaluate(program, best, 1e-6).certificate.holds == (model is ranking)
    for seed in range(20):
        proof = evaluate(program, moved(best, 0.5**seed, seed), 1e-6).certificate
        assert proof.dual_objective <= optimum * (1 + 1e-9)
        assert proof.primal_objective >= optimum * (1 - 1e-9)


def test_no_other_solver_is_offered_such_a_program():
    program, _, _ = stated(ordinal, 80)
    assert [name for name, entry in SOLVERS.items() if not entry.objection(program)] == ["ipm"]
