"""Each allowance in the proof for cone programs, against rational arithmetic."""

import math
from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.linalg import cho_solve

from svm_cvx import SVCProblem, SVRProblem
from svm_cvx.certificate.bounds import shifts_of
from svm_cvx.certificate.conic import reach as reach_module, rounding
from svm_cvx.certificate.conic.lower import lower_bound
from svm_cvx.certificate.conic.reach import Rows, dual_lengths, solved_reach
from svm_cvx.certificate.conic.upper import feasible_point, rows_inside, upper_bound
from svm_cvx.certificate.constrained.own_part import planes_below_loss
from svm_cvx.certificate.constrained.polyhedron import Enclosure
from svm_cvx.certificate.dual_point import feasible_dual_point
from svm_cvx.core.answer import Answer
from svm_cvx.core.cone_program import Compiled, ConePoint, ConeProgram
from svm_cvx.core.cones import NonNegative, Zero
from svm_cvx.core.curvature import curvature_of
from svm_cvx.core.problem import program_of

rational = np.vectorize(Fraction, otypes=[object])


@pytest.fixture
def generators():
    return [np.random.default_rng(seed) for seed in range(40)]


def linear(q, A, c, P=None):
    """Return the program that minimises x'Px / 2 + q.x where A x <= c."""
    q, c = np.array(q, float), np.array(c, float)
    P = sp.csr_array((len(q), len(q)) if P is None else P)
    cones = [NonNegative(np.arange(len(c))[:, None])]
    return ConeProgram(P=P, q=q, A=sp.csr_array(np.array(A, float)), c=c, cones=cones)


def bound_at(program, x, y, **options):
    point = ConePoint(x=np.array(x, float), y=np.array(y, float))
    options = {"units": np.ones(len(x)), "gap": 1e-3} | options
    return lower_bound(program, curvature_of(program.P), point, **options)


@pytest.mark.parametrize(("in_A", "unit"), [(1.0, 1.0), (1e-250, 1e-100), (1e-100, 1e-250)])
@pytest.mark.parametrize("radius", [0.0, 1e-3])
def test_the_slack(generators, in_A, unit, radius):
    for rng in generators:
        A, x = in_A * rng.uniform(1, 2, (3, 20)), unit * rng.normal(size=20)
        radii = np.full(20, radius * unit)
        s, errors = rounding.slack(linear(0 * x, A, np.zeros(3)), x, radii)
        lowest = -rational(A) @ (rational(x) + rational(radii))
        assert (abs(lowest - rational(s)) <= rational(errors)).all()


@pytest.mark.parametrize("radius", [0.0, 1e-3])
def test_the_objective(generators, radius):
    for rng in generators:
        P, q, x = rng.uniform(1, 2, (3, 20))
        program = linear(q, [q], [0], np.diag(P))
        corner = rational(x) + Fraction(radius)
        highest = rational(P) @ corner**2 / 2 + rational(q) @ corner
        assert upper_bound(program, Enclosure(middle=x, radii=np.full(20, radius))) >= highest


def test_the_gradients(generators):
    for rng in generators:
        A, (P, q, x), y = rng.normal(size=(20, 4)), rng.uniform(1, 2, (3, 4)), rng.normal(size=20)
        program = linear(q, A, np.zeros(20), np.diag(P))
        *found, errors = rounding.gradients(program, ConePoint(x=x, y=y))
        gradient = rational(P) * rational(x) + rational(q)
        for computed, true in zip(
            found, (gradient, gradient + rational(y) @ rational(A)), strict=True
        ):
            assert (abs(rational(computed) - true) <= rational(errors)).all()


@pytest.mark.parametrize("error", [0.0, 1e-3])
def test_the_product_of_the_multipliers_and_the_slack(generators, error):
    for rng in generators:
        y, s = rng.uniform(1, 2, (2, 20))
        found, allowed = rounding.product(y, s, np.full(20, error))
        assert abs(rational(y) @ (rational(s) + Fraction(error)) - Fraction(found)) <= allowed


@pytest.mark.parametrize("own", [np.inf, 1e12])
def test_a_reach_through_one_row(generators, own):
    for rng in generators:
        M, others, limit = rng.uniform(1, 2, (1, 9)), rng.uniform(1, 2, 8), rng.uniform(1, 2, 1)
        reach = np.tile(np.append(own, others), (2, 1))
        Rows(M).narrow(reach, limit)
        room = Fraction(limit[0]) + rational(M[0, 1:]) @ rational(others)
        assert room / Fraction(M[0, 0]) <= reach[0, 0] < 100


@pytest.mark.parametrize("tilt", [1.0, 1e-9, 1e-12])
def test_a_reach_through_an_inverse(tilt):
    for B in 1 + tilt * np.random.default_rng(0).uniform(0, 1, (1_000, 2, 2)):
        if (found := solved_reach(B)) is not None:
            (a, b), (c, d) = rational(B)
            assert (rational(found) >= np.array([d + b, c + a]) / abs(a * d - b * c)).all()
    assert solved_reach(np.array([[1, 1], [1, 1 + tilt]])) is not None
    assert solved_reach(np.ones((2, 2))) is None


@pytest.mark.parametrize("gap", [1.0, 1e-10], ids=["diagonal", "nearly singular"])
@pytest.mark.parametrize("share", [1.0, 0.5], ids=["solved", "solved badly"])
def test_a_reach_through_an_ellipsoid(monkeypatch, gap, share):
    monkeypatch.setattr(reach_module, "cho_solve", lambda *system: share * cho_solve(*system))
    for a, c, u, v in np.random.default_rng(0).uniform(1, 2, (150, 4)):
        b = math.sqrt(a * c) * (1 - gap)
        [found] = dual_lengths(
            curvature_of(sp.csr_array([[a, b], [b, c]])), sp.csr_array([[u, -v]])
        )
        a, b, c, u, v = map(Fraction, (a, b, c, u, v))
        assert Fraction(found) ** 2 >= (c * u**2 + 2 * b * u * v + a * v**2) / (a * c - b**2)


def test_an_unknown_that_an_equality_defines(generators):
    for rng in generators:
        a, start = rng.uniform(1, 2, (2, 9))
        x = cp.Variable(9)
        program = Compiled(cp.Problem(cp.Minimize(0), [a @ x == 1])).program
        point = feasible_point(program, start, np.eye(9)[0])
        needed = (1 - rational(a[1:]) @ rational(start[1:])) / Fraction(a[0])
        assert abs(needed - Fraction(point.middle[0])) <= point.radii[0]


def test_a_defined_unknown_that_underflows():
    program = replace(linear([0], [[1e200]], [1e-200]), cones=[Zero(np.zeros((1, 1), int))])
    point = feasible_point(program, np.zeros(1), np.ones(1))
    assert abs(Fraction(1e-200) / Fraction(1e200) - Fraction(point.middle[0])) <= point.radii[0]


def test_a_row_that_only_rounding_satisfies():
    program = linear([0, 0], [[1, 1e-17]], [1])
    assert not rows_inside(program, Enclosure(middle=np.ones(2), radii=np.zeros(2)))


def test_the_lower_bound_where_only_the_objective_is_rounded(generators):
    for rng in generators:
        q = rng.uniform(1, 2, 20)
        program = linear(q, [0 * q], [1], np.eye(20))
        assert -math.inf < bound_at(program, -q, [0], gap=1e-20) <= -rational(q) @ rational(q) / 2


@pytest.mark.parametrize("share", [0.0, 1.0], ids=["without multipliers", "with the best"])
def test_the_lower_bound_where_only_the_slack_is_rounded(generators, share):
    """Equalities fix z, and the objective t is what rounding left of a.z - a.z."""
    for rng in generators:
        a, z = rng.uniform(1, 2, (2, 20))
        A = np.block([[-1, a], [np.zeros((20, 1)), -np.eye(20)]])
        program = linear(np.eye(21)[0], A, np.append(a @ z, -z))
        program = replace(program, cones=[Zero(np.arange(21)[:, None])])
        bound = bound_at(program, np.append(0, z), share * np.append(1, a))
        assert -1e-9 < bound <= rational(a) @ rational(z) - Fraction(a @ z)


def test_the_lower_bound_at_an_exact_optimum(generators):
    """The residual is exactly zero, so only the allowances of the two sums are left."""
    for rng in generators:
        q, least = rng.uniform(1, 2, (2, 20))
        program = linear(q, -np.eye(20), -least)
        optimum = rational(q) @ rational(least)
        for x in (least, 0 * least):
            assert optimum - Fraction(1, 10**9) < bound_at(program, x, q) <= optimum


def test_a_residual_that_rounds_to_zero():
    """The slope 1 + 1e-17 - 1 of x vanishes in floats, and over the box it is worth 1e-5."""
    A = [[1, -1, 0, 0], [1e-17, 0, -1, 0], [-1, 0, 0, -1], [1, 0, 0, 0], [-1, 0, 0, 0]]
    program = linear([0, 1, 1, 1], A, [0, 0, 0, 1e12, 1e12])
    assert -math.inf < bound_at(program, np.zeros(4), [1, 1, 1, 0, 0], gap=1.0) <= -1e-5


def test_a_rough_slope_along_a_curve():
    program = linear([0], [[0]], [1], np.eye(1))
    assert -1 < bound_at(program, [0], [0], gap=1.0, slope_errors=np.array([0.1])) <= -0.005


def test_a_residual_that_outgrows_the_excess():
    """The multiplier bounds the step at every level, and yet the program falls for ever."""
    assert bound_at(linear([-1], [[-1]], [0]), [0], [1e-3]) == -math.inf


def test_slopes_that_are_known_only_roughly():
    program = linear([1], [[-1], [1]], [-5, 6])
    for x in (5, 0):
        assert 4 < bound_at(program, [x], [1, 0], gap=1.0, slope_errors=np.array([0.01])) <= 4.95


@pytest.mark.parametrize("slope", [1e-3, 1e-9, 1e-18, 1e-300])
def test_a_program_that_falls_for_ever_however_slowly_has_no_bound(slope):
    program = linear([1, -slope], -np.eye(2), [-1, 0])
    assert bound_at(program, [1, 0], [1, 0]) == -math.inf


def test_a_direction_that_is_idle_only_to_rounding_is_followed():
    """The first program does not feel x - y at all, and the second falls for ever along it."""

    def bound(tilt, **options):
        A = [[1, 1, -1], [-1, -1 - tilt, -1]]
        return bound_at(linear([0, 0, 1], A, [-1, -1]), [0, 0, 1], [0.5, 0.5], **options)

    assert bound(0.0) == pytest.approx(1)
    assert bound(2.0**-52) == -math.inf
    assert bound(0.0, slope_errors=np.array([1e-20, 1e-20, 0])) == -math.inf


@pytest.mark.parametrize("is_regression", [False, True])
def test_the_planes_below_a_loss(generators, is_regression):
    """A regression's rows lie just outside a wide tube, so its targets cancel."""
    for rng in generators:
        X, alpha = rng.normal(size=(31, 1)), rng.uniform(0, 1, 31)
        y = np.append(0.1, np.resize([-1, 1], 30) * (1e6 + rng.uniform(0, 1, 30)))
        problem = SVCProblem(X, y > 0, penalty=lambda w, b: cp.norm(w))
        if is_regression:
            problem = SVRProblem(X, y, epsilon=1e6, penalty=problem.penalty)
            alpha *= np.append(0, np.sign(y[1:]))
        program = program_of(problem)
        answer = program.model.internal(Answer(w=np.zeros(1), b=0.0, alpha=alpha))
        dual = feasible_dual_point(program, answer)
        planes = planes_below_loss(program, answer, dual, shifts_of(program, answer))

        signs = rational(program.signs)
        used = rational(np.concatenate(program.terms.scan(dual.alpha, answer.alpha)))
        heights = used
        if is_regression:
            centred = rational(np.tile(y, 2)) - Fraction(program.model.offset)
            heights = used * (signs * centred - 10**6)
        slopes = -signs * used * rational(np.resize(X, len(signs)))
        errors = 0
        for plane, side in zip(planes.rows, (signs < 0, signs > 0), strict=True):
            assert plane[-1] <= heights[side].sum()
            errors += abs(Fraction(plane[0]) - slopes[side].sum())
        assert errors <= planes.errors[0]
