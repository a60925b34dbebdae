"""Each cone's test of membership, on points within rounding of its boundary, against Arb."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from flint import arb, ctx

import svm_cvx
from svm_cvx.core import cones
from svm_cvx.core.curvature import curvature_of, has_eigenvalues_above

COUNT = 3_000
ROWS = np.arange(3 * COUNT).reshape(-1, 3)
rational = np.vectorize(Fraction, otypes=[object])


@pytest.fixture(autouse=True)
def _many_digits():
    with ctx.workprec(200):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def nudged(values, rng):
    """Move each by up to some hundred units in its last place, and mostly by very few."""
    return values * (1 + rng.choice([-1, 1], COUNT) * 2 ** rng.uniform(-54, -40, COUNT))


def assert_never_wrong(said, points, is_inside):
    assert 0.02 < said.mean() < 0.5
    assert all(is_inside(*map(arb, point)) for point in points[said].tolist())


def test_a_box_holds_its_corners(rng):
    middle, radii = rng.uniform(0, 1, (2, 200)) * [[1], [1e-17]]
    low, high = map(rational, cones.box_around(middle, radii))
    assert (low <= rational(middle) - rational(radii)).all()
    assert (high >= rational(middle) + rational(radii)).all()


def test_the_second_order_cone(rng):
    tails = rng.normal(size=(COUNT, 2))
    s = np.column_stack([nudged(np.hypot(*tails.T), rng), tails])
    said = cones.SecondOrder(ROWS).contains(s, 0 * s)
    assert_never_wrong(said, s, lambda t, u, v: t**2 >= u**2 + v**2)


@pytest.mark.parametrize("is_dual", [False, True])
def test_the_power_cone(rng, is_dual):
    p = 0.1  # whose complement is rounded
    u, v = 10 ** rng.uniform(-30, 30, (2, COUNT))
    shares = (p, 1 - p) if is_dual else (1, 1)
    s = np.column_stack([u, v, nudged((u / shares[0]) ** p * (v / shares[1]) ** (1 - p), rng)])
    cone = cones.Power(ROWS, p)
    first, second = (arb(p), 1 - arb(p)) if is_dual else (1, 1)
    assert_never_wrong(
        (cone.dual_contains if is_dual else cone.contains)(s, 0 * s),
        s,
        lambda u, v, z: (u / first) ** p * (v / second) ** (1 - arb(p)) >= z,
    )


def test_the_longest_tail_of_a_power_cone(rng):
    heads = 10 ** rng.uniform(-30, 30, (COUNT, 2))
    limits = cones.Power(ROWS, 0.1).tail_limit(heads).tolist()
    for (u, v), limit in zip(heads.tolist(), limits, strict=True):
        assert arb(u) ** 0.1 * arb(v) ** (1 - arb(0.1)) <= limit


def test_the_exponential_cone(rng):
    y, z = 10 ** rng.uniform(-9, 9, (2, COUNT))
    s = np.column_stack([nudged(y * np.log(z / y), rng), y, z])
    said = cones.Exponential(ROWS).contains(s, 0 * s)
    assert_never_wrong(said, s, lambda x, y, z: x <= y * (z / y).log())


def test_the_dual_of_the_exponential_cone(rng):
    u, w = 10 ** rng.uniform(-9, 9, (2, COUNT)) * [[-1], [1]]
    y = np.column_stack([u, nudged(u * (1 + np.log(-w / u)), rng), w])
    said = cones.Exponential(ROWS).dual_contains(y, 0 * y)
    assert_never_wrong(said, y, lambda u, v, w: -u * (v / u - 1).exp() <= w)


@pytest.mark.parametrize(
    ("cone", "point"),
    [
        (cones.NonNegative(ROWS[:1, :1]), [0.1]),
        (cones.SecondOrder(ROWS[:1]), [1.1, 0.6, 0.8]),
        (cones.Power(ROWS[:1], 0.3), [1, 1, -0.9]),
        (cones.Exponential(ROWS[:1]), [-0.1, 1, 1]),
        (cones.Semidefinite(ROWS[:1]), [1, 0.9 * np.sqrt(2), 1]),
    ],
)
@pytest.mark.parametrize("method", ["contains", "dual_contains"])
def test_a_box_that_leaves_the_cone_is_not_inside(cone, point, method):
    s = np.array([point], float)
    assert getattr(cone, method)(s, 1e-9 + 0 * s)
    assert not getattr(cone, method)(s, 0.4 + 0 * s)
    assert not getattr(cone, method)(s * np.nan, 0 * s)


def test_a_box_that_all_but_reaches_the_edge_of_a_dual_power_cone(rng):
    u = rng.uniform(1, 2, COUNT)
    radii = np.column_stack([u * (1 - 1e-13), 0 * u, 0 * u])
    z = ((u - radii[:, 0]) / 0.3) ** 0.3 * (1 + 2 ** rng.uniform(-20, -1, COUNT)) ** rng.choice(
        [-1, 1], COUNT
    )
    said = cones.Power(ROWS, 0.3).dual_contains(np.column_stack([u, 0.7 + 0 * u, z]), radii)
    corners = np.column_stack([u - radii[:, 0], z])
    assert_never_wrong(said, corners, lambda u, z: (u / 0.3) ** 0.3 >= z)


def test_a_wide_box_beside_the_edge_of_the_dual_exponential_cone(rng):
    u = -rng.uniform(1, 2, COUNT)
    v = np.full(COUNT, 1e9)
    radius = (
        v - u * (1 + np.log(2)) + rng.choice([-1, 1], COUNT) * 2 ** rng.uniform(-26, -10, COUNT)
    )
    radii = np.column_stack([0 * u, radius, 0 * u])
    said = cones.Exponential(ROWS).dual_contains(np.column_stack([u, v, -2 * u]), radii)
    assert_never_wrong(
        said, np.column_stack([u, v, radius]), lambda u, v, r: (v - r) / u <= 1 + arb(2).log()
    )


def test_a_box_whose_lowest_corner_alone_is_semidefinite():
    s, radii = np.array([[1.0, 1.0, 1.0]]), np.array([[0.0, 1.0, 0.0]])
    assert not cones.Semidefinite(ROWS[:1]).contains(s, radii)


def test_a_matrix_that_only_factors_in_floating_point(rng):
    said = []
    for a, c in rng.uniform(1, 2, (2_000, 2)):
        b = np.sqrt(a * c) * (1 - 2 ** rng.uniform(-56, -42))
        said.append(has_eigenvalues_above(np.array([[a, b], [b, c]]), 0.0))
        assert not said[-1] or Fraction(a) * Fraction(c) >= Fraction(b) ** 2
    assert any(said)


@pytest.mark.parametrize("excess", [-0.1, -1e-9, 0.0, 1e-12])
def test_a_quadratic_form_curves_at_least_as_much_as_is_claimed(rng, excess):
    for a, c in rng.uniform(1, 2, (30, 2)):
        b = np.sqrt(a * c) * (1 + excess)
        found = curvature_of(sp.csr_array([[a, b], [b, c]]))
        left = rational(found.P.diagonal()) - rational(found.floor)
        assert found.floor.min() > 0
        assert left.prod() >= Fraction(b) ** 2
        assert found.shift < 1e-11
        assert bool(found.shift) == (excess >= 0)


def test_an_indefinite_form_is_refused():
    with pytest.raises(svm_cvx.InvalidProblemError, match="not convex"):
        curvature_of(sp.csr_array([[1, 1.001], [1.001, 1]]))
