"""Each allowance for rounding, on an answer built so that its rounding is the one that counts.

The certificate and the exact check evaluate the same point, so the certificate's bounds must lie
outside the exact ones to the last digit. Removing an allowance breaks that for some of the seeds.
"""

import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

from svm_cvx import SVCProblem, certify, solve
from svm_cvx.certificate.constrained.allowances import largest_change, longest_residual
from svm_cvx.certificate.constrained.existence import Condition, distance_to_solution
from svm_cvx.certificate.constrained.feasible_point import onto_constraints
from svm_cvx.certificate.constrained.own_part import planes_below_loss
from svm_cvx.certificate.dual_point import feasible_dual_point
from svm_cvx.certificate.evaluation import evaluate_count
from svm_cvx.certificate.infeasibility.rays import _has_exact_ray
from svm_cvx.core.answer import Answer
from svm_cvx.core.cone_program import Compiled
from tests.support import LINE, SIGNS

rational = np.vectorize(Fraction, otypes=[object])
LOOSE = 0.9  # a tolerance at which the certificate takes its quick sums


@pytest.fixture
def generators():
    return [np.random.default_rng(seed) for seed in range(25)]


def alternating(n):
    return 2.0 * (np.arange(n) % 2) - 1


def assert_outside_exact(problem, **answer):
    proof, exact = certify(problem, **answer), certify(problem, **answer, exact=True)
    assert proof.dual_objective <= exact.dual_objective
    assert proof.primal_objective >= exact.primal_objective
    return exact


def absorbed(d):
    """Return a vector whose small squares vanish when they are added to the large ones."""
    return np.where(np.arange(d) < 64, 1.0, 1e-8)


@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_the_sums_of_the_losses_and_of_the_dual_terms(kernel, generators):
    for rng in generators:
        costs = rng.uniform(0, 1, 40)
        problem = SVCProblem(
            np.zeros((40, 1)),
            alternating(40),
            sample_weight=costs,
            kernel=kernel,
            fit_intercept=False,
        )
        assert_outside_exact(problem, alpha=costs, b=0)


def test_the_sum_of_the_zero_one_loss(generators):
    for rng in generators:
        costs = rng.uniform(0, 1, 40)
        problem = SVCProblem(
            np.ones((40, 1)), alternating(40), sample_weight=costs, loss="zero_one"
        )
        proof = evaluate_count(
            problem._program, Answer(w=np.zeros(1), b=0.0, alpha=None), 1e-6
        ).certificate
        assert proof.primal_objective >= rational(costs).sum()


def test_an_objective_that_underflows_is_not_certified():
    unit = 2.0**-536
    # This w is 5% too long, but so far down half its square rounds to the optimum.
    answer = {"w": [1.05 * unit], "b": -2.1, "alpha": np.array([0, 0.5, 0.5, 0]) * unit**2}
    assert not certify(SVCProblem(LINE / unit, SIGNS), **answer).holds


def test_multipliers_whose_total_overflows_give_no_false_bound():
    """Shrinking the heavier sign by a factor of 0 would leave the other unbalanced."""
    problem = SVCProblem([[1], [1], [0], [1]], [1, 1, 0, 1], math.inf)
    proof = certify(problem, w=[2], b=-1, alpha=[1e308, 1e308, 1e6, 1e308])
    assert proof.dual_objective <= 2


def test_the_margins(generators):
    for rng in generators:
        X, w = rng.normal(size=(2, 30)) * 1e6, rng.normal(size=30)
        X[:, 0] -= (X @ w) / w[0]  # so that the terms of each margin cancel
        problem = SVCProblem(X, [-1, 1], 1e3, fit_intercept=False)
        assert_outside_exact(problem, w=w, alpha=np.zeros(2))


def test_the_intercept_of_centred_rows(generators):
    for rng in generators:
        w = rng.uniform(0.1, 0.2, 1)
        problem = SVCProblem(LINE + 1e9 + 0.1, SIGNS, sample_weight=[1, 1, 3, 3])
        assert_outside_exact(problem, w=w, b=-1e9 * w[0], alpha=np.zeros(4))


@pytest.mark.parametrize("constraints", [None, lambda w, b: {"c": w[0] <= 9}])
def test_the_squared_length_of_w(constraints):
    problem = SVCProblem(sp.eye_array(2, 40_000), [-1, 1], 1e-9, constraints=constraints)
    multipliers = {"c": 0.0} if constraints else {}
    assert_outside_exact(problem, w=absorbed(40_000), b=0, alpha=[0, 0], multipliers=multipliers)


def test_the_squared_length_of_v():
    X = np.array([np.zeros(40_000), absorbed(40_000)])
    problem = SVCProblem(X, [-1, 1], fit_intercept=False)
    exact = assert_outside_exact(problem, w=np.zeros(40_000), alpha=[0, 1 / 64])
    assert exact.dual_objective > 0


@pytest.mark.parametrize(
    ("size", "tol", "intercept"),
    [(1e9, LOOSE, False), (1e14, 1e-15, False), (1e10, 1e-15, True)],
    ids=["quick", "in extended precision", "with classes that balance only to rounding"],
)
def test_the_sum_of_alpha_y_x(size, tol, intercept, generators):
    for rng in generators:
        X, y, alpha = size * rng.uniform(1, 2, (6, 1)), alternating(6), rng.uniform(0.5, 1, 6)
        alpha[-1] = alpha[-1] if not intercept else -(alpha * y)[:-1].sum() % 9 + 1e-9
        balanced = alpha * np.where(y > 0, (alpha @ (y < 0)) / (alpha @ (y > 0)), 1) ** intercept
        X[-1] -= ((balanced * y) @ X - 1) / balanced[-1]  # so that v is near 1
        problem = SVCProblem(X, y, 10, fit_intercept=intercept)
        assert_outside_exact(problem, w=[0], b=0, alpha=alpha, tol=tol)


def test_the_pull_of_constraints_on_v(generators):
    for rng in generators:
        a, price = 1e9 * rng.uniform(1, 2, 2), rng.uniform(0.5, 1, 2)
        a[1] = (a[0] * price[0] - 1) / price[1]
        limits = lambda w, b, a=a: {"up": a[0] * w[0] <= 0, "down": -a[1] * w[0] <= 0}  # noqa: E731
        problem = SVCProblem(np.zeros((4, 1)), SIGNS, constraints=limits)
        multipliers = {"up": price[0], "down": price[1]}
        assert_outside_exact(problem, w=[0], b=0, alpha=np.ones(4), multipliers=multipliers)


def test_the_price_of_constraints(generators):
    for rng in generators:
        h, price = 1e9 * rng.uniform(1, 2), rng.uniform(0.5, 1)
        limits = lambda w, b, h=h: {"up": 1e-9 * w[0] <= h, "down": 1e-9 * w[0] >= h}  # noqa: E731
        problem = SVCProblem(np.zeros((4, 1)), SIGNS, constraints=limits)
        answer = {"w": [0], "b": 0, "alpha": np.ones(4)}
        answer["multipliers"] = {"up": price, "down": price * (1 + 1e-9)}
        exact = certify(problem, **answer, exact=True)
        assert certify(problem, **answer).dual_objective <= exact.dual_objective


def test_a_constraint_that_holds_only_in_floating_point():
    """1 + 1e-17 > 1, so with w[0] = 1 the second weight may not be positive."""
    limits = lambda w, b: {"fixed": w[0] == 1, "sum": w[0] + 1e-17 * w[1] <= 1}  # noqa: E731
    problem = SVCProblem(np.hstack([0 * LINE, LINE]), SIGNS, constraints=limits)
    answer = {"w": [1, 1], "b": -2, "alpha": np.zeros(4), "multipliers": {"fixed": 0, "sum": 0}}
    assert certify(problem, **answer).primal_objective >= 4.5


def test_a_feasible_point_lies_within_the_radii(generators):
    for rng in generators:
        a, h = rng.uniform(1, 2, 2)
        problem = SVCProblem(LINE, SIGNS, constraints=lambda w, b, a=a, h=h: [a * w == h])
        for w in (h / a * (1 + 1e-12), 9.0):
            point = onto_constraints(
                problem._program, Answer(w=np.array([w]), b=0.0, alpha=None), None
            )
            assert abs(Fraction(point.middle[0]) - Fraction(h) / Fraction(a)) <= point.radii[0]


@pytest.mark.parametrize("X", [LINE, 0 * LINE], ids=["through the loss", "through the penalty"])
def test_the_objective_over_those_radii(X):
    """The step falls a little short of w = 3, so only the radii make up the rest."""
    problem = SVCProblem(X, -SIGNS, fit_intercept=False, constraints=lambda w, b: {"c": w == 3})
    assert_outside_exact(problem, w=[0.5], alpha=np.zeros(4), multipliers={"c": [0]})


def test_the_margins_at_a_feasible_point(generators):
    for rng in generators:
        X, w = rng.normal(size=(2, 30)) * 1e6, rng.normal(size=30)
        X[:, 0] -= (X @ w) / w[0]
        limits = lambda w, b: {"c": w[0] <= 9}  # noqa: E731
        problem = SVCProblem(X, [-1, 1], 1e3, fit_intercept=False, constraints=limits)
        assert_outside_exact(problem, w=w, alpha=np.zeros(2), multipliers={"c": 0})


def test_the_least_singular_value(generators):
    for rng in generators:
        a, tilt = Fraction(int(rng.integers(100, 900)), 997), Fraction(1, 3 * 10**8)
        # The residuals lie along the weak direction, where the bound is all but attained.
        rows = [
            ({0: Fraction(1), 1: a}, Fraction(1)),
            ({0: Fraction(1), 1: a + tilt}, Fraction(-1)),
        ]
        second = 2 / tilt
        conditions = [Condition(coefficients=c, excess=e, equality=True) for c, e in rows]
        assert Fraction(distance_to_solution(conditions)) ** 2 >= second**2 + (1 + a * second) ** 2


@pytest.mark.parametrize("unit", [1.0, 1e-200], ids=["of order 1", "whose squares underflow"])
def test_the_length_of_a_rational_residual(unit, generators):
    for rng in generators:
        excesses = list(rational(unit * rng.normal(size=5)) / 3)
        assert Fraction(longest_residual(excesses)) ** 2 >= sum(excess**2 for excess in excesses)


def test_the_change_that_a_move_within_the_radii_can_make(generators):
    for rng in generators:
        sizes, radii = rng.uniform(0, 1, (2, 30))
        assert Fraction(largest_change(sizes @ radii)) >= rational(sizes) @ rational(radii)


def test_a_dual_ray_that_works_only_in_floating_point(generators):
    """Each x has an upper limit, and their sum a lower one that those only just reach."""
    x = cp.Variable(30)

    def is_proved_empty(limits, least):
        program = Compiled(cp.Problem(cp.Minimize(0), [x <= limits, cp.sum(x) >= least])).program
        return _has_exact_ray(program, np.ones(31))

    for rng in generators:
        limits = rng.uniform(1, 2, 30)
        limits[-1] = -limits[:-1].sum()  # so that the sum's rounding is large beside the sum
        reachable = float(rational(limits).sum())
        assert reachable == rational(limits).sum()
        assert not is_proved_empty(limits, reachable)
        assert is_proved_empty(limits, reachable + 1e-6)


def test_the_value_of_a_nonlinear_constraint():
    """1 + 1e-17 > 1 again, so the second weight must be 0."""
    limits = lambda w, b: {"fixed": w[0] == 1, "sum": cp.abs(w[0]) + 1e-17 * cp.abs(w[1]) <= 1}  # noqa: E731
    problem = SVCProblem(np.hstack([0 * LINE, LINE]), SIGNS, constraints=limits)
    answer = {"w": [1, 1], "b": -2, "alpha": np.zeros(4), "multipliers": {"fixed": 0, "sum": 0}}
    assert certify(problem, **answer).primal_objective >= 4.5


def test_a_nonlinear_bound_at_an_optimum_by_hand(generators):
    for rng in generators[:8]:
        radius = Fraction(rng.uniform(0.05, 0.3))
        limits = lambda w, b, radius=radius: {"c": cp.norm(w) <= float(radius)}  # noqa: E731
        problem = SVCProblem(LINE, SIGNS, constraints=limits)
        answer = {"w": [float(radius) / 2], "b": -0.5, "alpha": np.ones(4), "multipliers": {"c": 0}}
        assert certify(problem, **answer).dual_objective <= radius**2 / 2 + 4 - 7 * radius


def test_the_planes_below_the_loss(generators):
    for rng in generators:
        X, y, alpha = rng.uniform(1, 2, (30, 1)), alternating(30), rng.uniform(0.5, 1, 30)
        limits = lambda w, b: {"c": cp.norm(w) <= 9}  # noqa: E731
        program = SVCProblem(X, y, fit_intercept=False, constraints=limits)._program
        answer = Answer(w=np.zeros(1), b=0.0, alpha=alpha, multipliers={"c": 0.0})
        planes = planes_below_loss(program, answer, feasible_dual_point(program, answer), None)
        by_sign = rational(np.array([alpha * (y < 0), alpha * (y > 0)]))
        slopes = -by_sign @ rational(y * X[:, 0])
        assert abs(rational(planes.rows[:, 0]) - slopes).sum() <= planes.errors[0]
        assert (rational(planes.rows[:, -1]) <= by_sign.sum(axis=1)).all()


def test_scips_tolerance(generators):
    for rng in generators[:8]:
        X = LINE * rng.uniform(1, 2)
        proof = solve(SVCProblem(X, SIGNS, 9, loss="zero_one")).certificate
        assert proof.dual_objective <= 2 / (Fraction(X[2, 0]) - Fraction(X[1, 0])) ** 2


KERNEL_VALUES = {
    # Two close rows far from the others lose digits in the matrix product of the fast form.
    "rbf": lambda rng: (np.array([[-30], [-30], [30], [30]]) + rng.normal(0, 0.1, (4, 1)), 1.0),
    # Small terms vanish in the sum of a long distance.
    "laplacian": lambda rng: (np.outer([0, 1, 0, 1], absorbed(3_000)[63:] ** 2), rng.uniform(1, 2)),
    "poly": lambda rng: (rng.uniform(0.999, 1, (4, 1)), rng.uniform(0.999, 1)),
}


@pytest.mark.parametrize("C", [1.0, 1e6], ids=["in the squared length", "in the margins"])
@pytest.mark.parametrize("kernel", KERNEL_VALUES)
def test_the_kernels_values(kernel, C, generators):
    for rng in generators[:10]:
        X, gamma = KERNEL_VALUES[kernel](rng)
        model = {"kernel": kernel, "gamma": gamma, "degree": 900, "fit_intercept": False}
        alpha = rng.uniform(0.5, 1, 4) * [1, 0.5, 1, 0.5]
        assert_outside_exact(SVCProblem(X, alternating(4), C, **model), alpha=alpha, tol=LOOSE)


def test_the_sums_of_kernel_values():
    """One large term and a tile of small ones, which vanish beside it."""
    n, y = 128, np.append(np.ones(127), -1.0)
    alpha = np.where(np.arange(n) < 8, 1 / 8, 2.0**-57)
    alpha[-1] = 0
    K, costs = np.ones((n, n)), np.append(np.full(127, 1e-30), 1e6)
    problem = SVCProblem(K, y, sample_weight=costs, kernel="precomputed")
    score = rational(alpha).sum()
    proof = certify(problem, alpha=alpha, b=-2 + 2.0**-30, tol=LOOSE)
    assert proof.primal_objective >= score**2 / 2 + 10**6 * (score - 1 + Fraction(1, 2**30))


def test_adding_the_intercept_to_a_kernel_score(generators):
    for rng in generators:
        problem = SVCProblem(
            [[1], [1]], [-1, 1], sample_weight=[1e-30, 1e9], kernel="poly", gamma=1.0, degree=1
        )
        score = rng.uniform(1e-5, 2e-5)
        assert_outside_exact(problem, alpha=[0, score], b=1 - 2 * score)


@pytest.mark.parametrize(("excess", "C"), [(1e-12, 1e9), (1e-9, 1e6)])
def test_a_negative_eigenvalue_is_charged_to_both_bounds_or_mended(excess, C):
    K = np.array([[1, 1 + excess], [1 + excess, 1]])
    proof = certify(SVCProblem(K, [0, 1], C, kernel="precomputed"), alpha=[C, C], b=0)
    assert proof.dual_objective <= 2 * C  # which is what w = 0 costs
    assert proof.holds == bool(proof.diagonal_shift) == (excess > 1e-10)


@pytest.mark.parametrize("excess", [1e-9, 1e-12, 1e-15, 2e-16])
def test_the_bound_on_an_eigenvalue(generators, excess):
    for rng in generators:
        a, c = rng.uniform(1, 2, 2)
        b = math.sqrt(a * c) * (1 + excess)
        problem = SVCProblem([[a, b], [b, c]], [0, 1], kernel="precomputed")
        K = problem._program.features.K
        lift = Fraction(K.eigenvalue_bound + K.shift)
        assert (Fraction(a) + lift) * (Fraction(c) + lift) >= Fraction(b) ** 2


def test_rounding_a_score_from_extended_precision():
    """The kernel is 1 exactly, and the score 1e6 - 5e-11 rounds up to put a row on the margin."""
    problem = SVCProblem([[0], [0]], [-1, 1], sample_weight=[1e-9, 1e12], kernel="poly", degree=0)
    assert_outside_exact(problem, alpha=[5e-11, 1e6], b=1 - 1e6, tol=1e-15)


def test_the_sum_that_gives_a_kernels_squared_length():
    """Each small term vanishes beside the first, and the last then cancels most of that."""
    n = 30_000
    y, alpha = np.append(np.ones(n - 1), -1), np.full(n, 0.99 * 2.0**-53)
    alpha[[0, -1]] = 1, 7 / 8
    problem = SVCProblem(np.zeros((n, 1)), y, 1e-30, kernel="poly", degree=0)
    proof = certify(problem, alpha=alpha, b=0, tol=LOOSE)
    assert proof.primal_objective >= (rational(alpha) @ rational(y)) ** 2 / 2


def test_a_slope_too_small_for_the_solver_to_see():
    """The constraint holds w[0] at 0, so R* is half the square of v[1], which is 1e-11 of v[0]."""
    limits = lambda w, b: {"c": cp.pos(w[0]) <= 0}  # noqa: E731
    problem = SVCProblem([[0, 0], [1e7, 1e-4]], [-1, 1], fit_intercept=False, constraints=limits)
    proof = certify(problem, w=[0, 0], alpha=[1, 1], multipliers={"c": 0})
    assert 1.99 < proof.dual_objective <= 2 - 0.5e-8


def test_a_monomials_rounding_in_a_margin(generators):
    """Centring leaves the monomials small, but not the errors that they had before it."""
    for rng in generators:
        x = 1e3 + rng.uniform(-1, 1, (6, 1))
        problem = SVCProblem(x, alternating(6), kernel="poly", gamma=1, degree=3)
        assert_outside_exact(problem, w=[2.0**-22], b=-1e9 * 2.0**-22, alpha=np.zeros(6))


def test_a_monomials_rounding_in_v(generators):
    for rng in generators:
        x = 1e5 + rng.uniform(0, 1e-9)
        X = np.array([[x], [np.nextafter(x, np.inf)]])
        problem = SVCProblem(X, [-1, 1], kernel="poly", gamma=1, degree=3)
        exact = assert_outside_exact(problem, w=[0], b=0, alpha=[1, 1])
        assert exact.dual_objective > 0
