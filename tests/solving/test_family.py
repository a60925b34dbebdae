"""Regression, the nu models and one class, against plain CVXPY and values derived by hand."""

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import scale

from svm_cvx import (
    InvalidProblemError,
    NuSVCProblem,
    OneClassProblem,
    SVCProblem,
    SVRProblem,
    compare,
    solve,
)
from tests.family import (
    KINDS,
    RBF,
    assert_brackets,
    noisy_plane,
    plain_optimum,
    problem_of,
    public,
    some_weights,
)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", [{}, RBF, {"container": sp.csr_array}], ids=str)
def test_every_form_and_native_solver_reaches_the_optimum_unaided(kind, model):
    problem = problem_of(kind, sample_weight=some_weights(50), **model)
    optimum, scores = plain_optimum(problem)
    natives = {"squared": ["newton"], "svr": ["ipm", "smo", "cd"]}.get(kind, ["ipm", "smo"])
    study = compare(problem, solvers=["clarabel", *natives])
    assert study.agree
    assert len(study.solutions) == 3 + len(natives)
    for solution in study.solutions.values():
        assert_brackets(solution.certificate, optimum)
        np.testing.assert_allclose(solution.decision_function(problem.X), scores, atol=2e-2)


@pytest.mark.parametrize("kind", ["svr", "squared"])
@pytest.mark.parametrize("form", ["primal", "hinge", "dual", "auto"])
@pytest.mark.parametrize(
    "model",
    [
        {"quantile": 0.9, "epsilon": 0},
        {"quantile": 0.2, **RBF},
        {"fit_intercept": False},
        {"l1_ratio": 1.0, "C": 0.05},
        {"l1_ratio": 0.4},
        {"constraints": lambda w, b: [w >= 0, b <= 2]},
        {"constraints": lambda w, b: [cp.sum(w) == 1]},
    ],
)
def test_the_variants_of_regression(kind, form, model):
    problem = problem_of(kind, **model)
    solution = solve(problem, form=form)
    assert_brackets(solution.certificate, plain_optimum(problem)[0])
    assert len(solution.attempts) == 1


@pytest.mark.parametrize("kind", ["svr", "squared"])
@pytest.mark.parametrize("n", [50, 1500])
@pytest.mark.parametrize("scale", [1, 1e3])
def test_a_penalty_and_a_curved_constraint(kind, n, scale):
    own = {
        "penalty": lambda w, b: 9 * scale * cp.norm(w[:2]),
        "constraints": lambda w, b: [cp.norm(w) <= 2 * scale],
    }
    problem = problem_of(kind, n, **own)
    C = 0.7 * (scale if kind == "svr" else 1)
    problem = problem.replace(y=scale * problem.y, epsilon=0.3 * scale, C=C)
    plain = {
        "penalty": lambda w, b: 9 * cp.norm(w[:2]),
        "constraints": lambda w, b: [cp.norm(w) <= 2],
    }
    optimum, _ = plain_optimum(problem_of(kind, n, **plain))
    assert_brackets(solve(problem).certificate, scale**2 * optimum)


def b_through_a_variable(w, b):
    limit = cp.Variable()
    return [b <= limit, limit <= 2]


@pytest.mark.parametrize(
    "own",
    [
        {"constraints": b_through_a_variable},
        {"constraints": lambda w, b: [cp.square(b) <= 4]},
        {"penalty": lambda w, b: 30 * cp.square(b)},
        {"penalty": lambda w, b: -30 * cp.log(2 - b)},
    ],
)
def test_whatever_holds_b_sees_the_users_own_and_not_that_of_the_centred_targets(own):
    problem = problem_of("svr", **own)
    solution = solve(problem)
    assert solution.b < 2 + 1e-6
    assert_brackets(solution.certificate, plain_optimum(problem)[0])


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.75])
def test_a_quantile_leaves_its_share_of_the_rows_below(quantile):
    problem = problem_of("svr", 400, epsilon=0, quantile=quantile, C=10)
    solution = solve(problem)
    np.testing.assert_allclose(solution.predict(problem.X), plain_optimum(problem)[1], atol=1e-5)
    below = np.mean(solution.roles == "below_tube")
    assert below <= quantile <= below + np.mean(solution.roles == "on_tube")


@pytest.mark.parametrize("kind", ["nu_svr", "nu_svc", "one_class"])
@pytest.mark.parametrize("model", [{}, RBF])
@pytest.mark.parametrize("nu", [0.37, 0.55, 0.81])
def test_nu_bounds_the_shares_of_errors_and_of_support_vectors(kind, model, nu):
    weights = some_weights(300)
    solution = solve(problem_of(kind, 300, nu=nu, sample_weight=weights, **model))
    is_error = np.isin(
        solution.roles, ["above_tube", "below_tube", "inside", "misclassified", "outlier"]
    )
    errors = weights[is_error].sum() / weights.sum()
    support = weights[solution.support].sum() / weights.sum()
    assert errors <= nu <= support
    assert support - errors < 0.25


@pytest.mark.parametrize("kind", ["svr", "nu_svr", "nu_svc", "one_class"])
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_the_collapse_gives_the_optimum_from_few_rows(kind, solver, container):
    problem = problem_of(kind, 4000, container=container, sample_weight=some_weights(4000))
    solution = solve(problem, solver=solver)
    [attempt] = solution.attempts
    assert attempt.rows < 1500
    assert_brackets(solution.certificate, solve(problem, reduce=False, tol=1e-9).objective)


@pytest.mark.parametrize("kind", ["svr", "nu_svr"])
@pytest.mark.parametrize("form", ["primal", "hinge", "dual"])
def test_every_form_takes_a_collapsed_regression(kind, form):
    problem = problem_of(kind, 400)
    solution = solve(problem, form=form, solver="clarabel", reduce=True, polish=False)
    assert_brackets(solution.certificate, plain_optimum(problem)[0])


def test_a_nearly_exact_fit_is_collapsed_too():
    X, _ = noisy_plane(20_000)
    y = X @ [9, 5, 1] + 1e-3 * np.random.default_rng(1).normal(size=len(X))
    [attempt] = solve(SVRProblem(X, y, epsilon=1e-3)).attempts
    assert attempt.status == "certified"
    assert attempt.rows < 600


def test_rows_of_great_leverage_do_not_swell_the_collapse():
    X, y = public("concrete")
    rng = np.random.default_rng(0)
    X = np.tile(X, (20, 1)) + 0.01 * rng.normal(size=(20 * len(y), 8))
    X = np.column_stack([X, X[:, 0] + 0.01 * rng.normal(size=len(X))])
    X[::4000, -1] += 40
    [attempt] = solve(SVRProblem(X, np.tile(y, 20) + rng.normal(size=len(X)))).attempts
    assert attempt.status == "certified"
    assert attempt.rows < 600


@pytest.mark.parametrize("kind", ["svr", "squared"])
@pytest.mark.parametrize("model", [{}, {"l1_ratio": 1.0}, {"quantile": 0.8}])
def test_dask_rows_give_what_rows_in_memory_give(kind, model):
    problem = problem_of(kind, 2000, sample_weight=some_weights(2000), **model)
    lazy = solve(problem.replace(X=da.from_array(problem.X, (700, -1))))
    expected = solve(problem, tol=1e-9)
    assert_brackets(lazy.certificate, expected.objective)
    np.testing.assert_allclose(lazy.table["residual"], expected.margins, atol=5e-3)


@pytest.mark.parametrize("kind", ["svr", "squared", "nu_svr"])
@pytest.mark.parametrize("model", [{}, RBF])
@pytest.mark.parametrize("n", [60, 1200])
class TestTheUnitsOfTheTargets:
    @pytest.mark.parametrize("scale", [1e6, 1e-6])
    def test_scaling_everything_scales_the_answer(self, kind, model, n, scale):
        problem = problem_of(kind, n, **model)
        changes = {"y": scale * problem.y, "C": 0.7 * (1 if kind == "squared" else scale)}
        changes |= {} if kind == "nu_svr" else {"epsilon": 0.3 * scale}
        scaled = solve(problem.replace(**changes))
        assert_brackets(scaled.certificate, scale**2 * solve(problem, tol=1e-8).objective)
        assert len(scaled.attempts) == 1

    def test_scaling_the_targets_alone(self, kind, model, n):
        problem = problem_of(kind, n, **model)
        assert solve(problem.replace(y=1e6 * problem.y)).status == "certified"

    def test_an_offset_moves_only_b(self, kind, model, n):
        problem = problem_of(kind, n, **model)
        far = problem.replace(y=problem.y + 1e9)
        solution = solve(far)
        near = solve(far.replace(y=far.y - 1e9), tol=1e-8)
        assert_brackets(solution.certificate, near.objective)
        assert solution.b - 1e9 == pytest.approx(near.b, abs=1e-2)

    def test_a_constant_target_has_an_optimum_of_exactly_zero(self, kind, model, n):
        problem = problem_of(kind, n, **model).replace(y=np.full(n, 0.1))
        solution = solve(problem if kind == "nu_svr" else problem.replace(epsilon=0))
        assert (solution.status, solution.objective, solution.b) == ("certified", 0, 0.1)


@pytest.mark.parametrize(
    "model", [{}, RBF, {"l1_ratio": 1.0}, {"constraints": lambda w, b: [w >= 0]}]
)
@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_a_flat_tube_that_holds_every_row(model, solver):
    problem = problem_of("svr", epsilon=20, **model)
    solution = solve(problem, solver=solver)
    assert (solution.status, solution.objective) == ("certified", 0)
    assert set(solution.roles) == {"inside_tube"}
    assert not len(solution.support)
    assert solution.b == pytest.approx((problem.y.min() + problem.y.max()) / 2)
    assert solution.b_interval == pytest.approx((problem.y.max() - 20, problem.y.min() + 20))


def test_a_tilted_tube_that_holds_every_row():
    X = np.arange(9.0)[:, None]
    solution = solve(SVRProblem(X, 3 * X[:, 0], C=1e4, epsilon=2))
    assert solution.objective == pytest.approx(2.5**2 / 2, rel=1e-6)  # the slope is (24 - 4) / 8
    assert solution.slack.max() < 1e-9


def test_nu_regression_finds_the_epsilon_at_which_regression_agrees():
    problem = problem_of("nu_svr", 200)
    found = solve(problem, tol=1e-9)
    same = solve(SVRProblem(problem.X, problem.y, problem.C, epsilon=found.epsilon), tol=1e-9)
    np.testing.assert_allclose(same.w, found.w, atol=1e-6)


def test_the_nu_classifier_is_the_classifier_at_one_over_rho():
    problem = problem_of("nu_svc", 200)
    found = solve(problem, tol=1e-9)
    same = solve(SVCProblem(problem.X, problem.y, 1 / found.rho), tol=1e-9)
    np.testing.assert_allclose(same.w, found.w / found.rho, atol=1e-6)
    assert found.margin_width == pytest.approx(same.margin_width)


@pytest.mark.parametrize("n", [40, 3000])
@pytest.mark.parametrize("solver", ["auto", "ipm"])
def test_a_w_of_zero_is_an_error_that_says_why(n, solver):
    X, _ = noisy_plane(n)
    with pytest.raises(InvalidProblemError, match=r"w is zero.*centred"):
        solve(OneClassProblem(X - X.mean(axis=0), kernel="linear"), solver=solver)
    with pytest.raises(InvalidProblemError, match=r"w is zero.*Raise nu"):
        solve(NuSVCProblem(X, np.arange(n) % 2, nu=0.3), solver=solver)


@pytest.mark.parametrize("seed", range(3))
def test_a_w_of_zero_where_rare_categories_make_the_hulls_only_touch(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(600) % 2
    rare = np.eye(600)[:, :24:2]  # each is in one row, of the first class
    X = scale(np.column_stack([rng.normal(size=(600, 5)), rare]))
    with pytest.raises(InvalidProblemError, match="w is zero"):
        solve(NuSVCProblem(X, labels, nu=0.4))


def test_a_w_of_zero_with_a_kernel():
    X, _ = noisy_plane(10)
    with pytest.raises(InvalidProblemError, match="w is zero"):
        solve(NuSVCProblem(np.vstack([X, X]), np.arange(20) < 10, **RBF))


def test_a_short_w_beside_a_large_column_is_not_called_zero():
    X, y = noisy_plane(60)
    X = np.column_stack([1e-3 * X, 1e4 * np.random.default_rng(1).normal(size=60)])
    assert solve(NuSVCProblem(X, y > 3, nu=0.7)).status == "certified"


def test_a_regression_speaks_of_its_tube():
    problem = SVRProblem([[0]] * 5, [0, 2, 2.5, 3, 9], epsilon=0.5, sample_weight=[1, 2, 1, 2, 1])
    solution = solve(problem)
    table = solution.table
    assert list(table) == ["target", "prediction", "residual", "slack", "alpha", "mu", "role"]
    assert list(table["role"]) == ["below_tube", "on_tube", "inside_tube", "on_tube", "above_tube"]
    np.testing.assert_allclose(table["prediction"], 2.5, atol=1e-7)
    np.testing.assert_allclose(table["slack"], [2, 0, 0, 0, 6], atol=1e-7)
    np.testing.assert_allclose(table["alpha"][[0, 2, 4]], [-1, 0, 1], atol=1e-7)
    assert (solution.margin_width, solution.epsilon, solution.rho) == (1, 0.5, None)


def test_one_class_speaks_of_its_boundary():
    solution = solve(OneClassProblem([[1], [4], [5], [6]], nu=0.4, kernel="linear"))
    # alpha is (1, 0.6, 0, 0), so w = 3.4, and the boundary is at x = 4.
    np.testing.assert_allclose([solution.w[0], solution.rho, solution.margin_width], [3.4, 13.6, 4])
    np.testing.assert_allclose(solution.table["score"], [-10.2, 0, 3.4, 6.8], atol=1e-7)
    assert solution.predict([[1], [4], [6]]).tolist() == [-1, 1, 1]


@pytest.mark.parametrize("kind", ["nu_svc", "one_class"])
def test_the_width_with_a_kernel_is_that_of_the_same_features_written_out(kind):
    problem = problem_of(kind)
    by_kernel = solve(problem.replace(X=problem.X @ problem.X.T, kernel="precomputed"))
    assert by_kernel.margin_width == pytest.approx(solve(problem).margin_width, rel=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_polynomial_kernel_is_solved_on_its_monomials(kind):
    problem = problem_of(kind, kernel="poly", degree=2, gamma=0.5, coef0=1.0)
    solution = solve(problem)
    K = (0.5 * problem.X @ problem.X.T + 1) ** 2
    assert solution.monomial_weights is not None
    assert_brackets(
        solution.certificate, solve(problem.replace(X=K, kernel="precomputed"), tol=1e-8).objective
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_start_saves_steps(kind):
    problem = problem_of(kind, 400, **RBF)
    cold = solve(problem)
    [warm] = solve(problem, start=cold).attempts
    assert warm.status == "certified"
    assert (warm.iterations or 0) < cold.attempts[0].iterations / 4


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", [{}, RBF])
def test_a_trace_brackets_the_optimum_at_every_point(kind, model):
    problem = problem_of(kind, **model)
    history = solve(problem, solver="newton" if kind == "squared" else "ipm", trace=True).history
    optimum, _ = plain_optimum(problem)
    assert len(history) > 2
    assert (history["dual_objective"] <= optimum + 1e-7).all()
    assert (history["primal_objective"] >= optimum - 1e-7).all()


@pytest.mark.parametrize("kind", ["svr", "nu_svr", "nu_svc", "one_class"])
def test_smo_with_a_cache_too_small_for_the_rows(kind):
    problem = problem_of(kind, 500, **RBF)
    small = solve(problem, solver="smo", solver_options={"cache_size": 0.1}, polish=False)
    assert_brackets(small.certificate, solve(problem, solver="ipm", tol=1e-8).objective)


@pytest.mark.parametrize("kind", ["svr", "nu_svr", "nu_svc", "one_class"])
@pytest.mark.parametrize("model", [{}, RBF])
def test_the_polish_finishes_a_rough_answer(kind, model):
    rough = {"solver": "scs", "solver_options": {"eps_abs": 1e-4, "eps_rel": 1e-4}, "tol": 1e-9}
    polished = 0
    for n in range(60, 64):
        problem = problem_of(kind, n, **model)
        solution = solve(problem, **rough)
        polished += solution.attempts[-1].polished
        assert_brackets(solution.certificate, plain_optimum(problem)[0])
    assert polished
