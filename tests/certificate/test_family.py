"""The bounds of the other models are true of any answer, and hold only of a right one."""

import warnings

import cvxpy as cp
import numpy as np
import pytest

from svm_cvx import OneClassProblem, SVRProblem, certify, solve
from tests.family import KINDS, RBF, plain_optimum, problem_of, some_weights


def parts_of(solution):
    return {"w": solution.w, "b": solution.b, "alpha": solution.alpha}


def assert_outside_exact(problem, **answer):
    proof, exact = certify(problem, **answer), certify(problem, **answer, exact=True)
    assert proof.dual_objective <= exact.dual_objective
    assert proof.primal_objective >= exact.primal_objective
    return proof, exact


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", [{}, RBF])
def test_both_checks_bracket_the_optimum_at_any_answer(kind, model):
    problem = problem_of(kind, 24, sample_weight=some_weights(24), **model)
    optimum, _ = plain_optimum(problem)
    parts = parts_of(solve(problem, tol=1e-9))
    rng = np.random.default_rng(0)
    for share in (0, 1e-12, 1e-3, 0.1, 3):
        shaken = {
            k: v if v is None else v + share * rng.normal(size=np.shape(v))
            for k, v in parts.items()
        }
        proof, exact = assert_outside_exact(problem, **shaken)
        assert (
            exact.dual_objective
            <= optimum + 1e-8 * abs(optimum)
            <= exact.primal_objective + 2e-8 * abs(optimum)
        )
        assert proof.holds == exact.holds == (share < 1e-6)


@pytest.mark.parametrize("kind", ["nu_svc", "one_class"])
@pytest.mark.parametrize("model", [{}, RBF])
@pytest.mark.parametrize("factor", [0, 0.5, 1 - 1e-4])
def test_too_little_alpha_does_not_raise_the_lower_bound(kind, model, factor):
    """D at such an alpha is above the optimum, and shrinking cannot mend it."""
    problem = problem_of(kind, **model)
    parts = parts_of(solve(problem))
    proof, _ = assert_outside_exact(problem, **parts | {"alpha": factor * parts["alpha"]})
    assert proof.dual_objective <= plain_optimum(problem)[0]
    assert proof.kkt["stationarity_rho"] == pytest.approx(1 - factor, rel=1e-3)
    assert not proof.holds


def test_too_much_alpha_does_not_raise_the_lower_bound_of_nu_regression():
    problem = problem_of("nu_svr")
    proof, _ = assert_outside_exact(problem, **parts_of(solve(problem.replace(nu=0.9))))
    assert proof.dual_objective <= plain_optimum(problem)[0]
    assert proof.kkt["stationarity_epsilon"] == pytest.approx(0.9 / 0.4 - 1, rel=1e-4)


@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_the_allowance_for_a_total_that_is_missed_by_rounding(kernel):
    """A heavy row holds alpha at a small x, and the missing mass belongs on a far one."""
    problem = OneClassProblem(
        [[1.0], [1e6]],
        nu=0.5,
        kernel=kernel,
        degree=1,
        gamma=1.0,
        sample_weight=[1 - 5e-15, 1 + 5e-15],
    )
    assert_outside_exact(problem, alpha=[1 - 5e-15, 0], b=-1, tol=0.9)


def test_the_allowance_for_rounded_targets():
    """Each row lies just outside a wide tube, by less than y - epsilon can show."""
    for seed in range(20):
        rng = np.random.default_rng(seed)
        y = np.array([-1e8, 0.1 * rng.random(), 1e8]) - 1e-3 * rng.random(3) * [1, 0, -1]
        problem = SVRProblem(np.zeros((3, 1)), y, epsilon=1e8)
        assert_outside_exact(problem, w=[0], b=y[1], alpha=[-1, 0, 1])
        assert_outside_exact(problem, w=[0], b=0, alpha=[-1, 0, 1])


def test_the_allowance_for_the_digits_that_the_offset_takes_from_b():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = 1e9 + rng.normal(size=(6, 1))
        problem = SVRProblem(X, X[:, 0], epsilon=0)
        assert_outside_exact(problem, w=[1], b=1e-7 * rng.normal(), alpha=np.zeros(6))


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("w", "b", "holds"),
    [
        (0, 0.5, True),
        (0, np.nextafter(0.5, 0), False),
        (0, np.nextafter(0.5, 1), False),
        (1e-170, 0.5, False),
    ],
)
def test_an_optimum_of_zero_is_proved_only_where_it_is_attained(w, b, holds, exact):
    problem = SVRProblem([[0], [1], [2]], [0, 1, 1], epsilon=0.5)
    assert certify(problem, w=[w], b=b, alpha=[0, 0, 0], exact=exact).holds == holds


@pytest.mark.parametrize(
    "own",
    [
        {"constraints": lambda w, b: [w >= 1e-30]},
        {"constraints": lambda w, b: [b == 0.25]},
        {"constraints": lambda w, b: [cp.norm(w - 1) <= 0.5]},
        {"penalty": lambda w, b: cp.norm(w - 1)},
        {"penalty": lambda w, b: cp.sum(w)},
    ],
)
def test_a_flat_tube_is_not_optimal_where_the_users_own_parts_object(own):
    problem = SVRProblem([[0], [1], [2]], [0, 1, 1], epsilon=5, **own)
    with warnings.catch_warnings(action="ignore"):
        proof = certify(problem, w=[0], b=0.5, alpha=[0, 0, 0])
    assert not proof.holds


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("given", ["w", "alpha", "w b slack"])
def test_the_missing_parts_are_derived(kind, given):
    problem = problem_of(kind)
    solution = solve(problem, tol=1e-10)
    proof = certify(problem, **{name: getattr(solution, name) for name in given.split()})
    assert proof.holds
    assert max(proof.kkt.values()) < 1e-6


def test_a_slack_that_is_too_small_fails():
    problem = problem_of("svr")
    solution = solve(problem)
    assert not certify(problem, **parts_of(solution), slack=solution.slack / 2).holds


@pytest.mark.parametrize("kind", ["svr", "nu_svr"])
def test_the_rows_at_fault_are_named_by_their_own_numbers(kind):
    problem = problem_of(kind)
    solution = solve(problem, tol=1e-10)
    row = int(solution.margins.argmin())  # far below the tube, so that its second term is at fault
    other = int(solution.margins.argmax())
    alpha = solution.alpha.copy()
    alpha[[row, other]] = 0
    assert set(certify(problem, **parts_of(solution) | {"alpha": alpha}).worst_rows) == {row, other}
