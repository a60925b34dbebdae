"""Routes to a false claim through constraints. Answers are derived by hand or by plain CVXPY."""

import math
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import svm_cvx
from svm_cvx import SVCProblem, certify, solve
from svm_cvx.certificate.constrained import own_part
from svm_cvx.certificate.infeasibility.rays import has_dual_ray
from svm_cvx.core.constraints import translation
from tests.support import LINE, SIGNS, blobs, cancer, solved_at_once

UNCONSTRAINED = {"w": [1.0], "b": -2.0, "alpha": [0, 0.5, 0.5, 0]}
ROWS = np.random.default_rng(0).normal(size=(2, 4))


@pytest.mark.parametrize(
    "spelling",
    [
        lambda w: w**1,
        lambda w: 2 * w**1 - w,
        lambda w: -((-w) ** 1),
        lambda w: w + w**0 - 1,
        lambda w: cp.real(w),
    ],
)
def test_an_affine_constraint_without_a_gradient_is_not_read_as_zero(spelling):
    solution = solve(SVCProblem(*cancer(), constraints=lambda w, b: [spelling(w) <= 0]))
    assert solution.objective == pytest.approx(36.4665, abs=1e-4)
    assert solution.w.max() <= 0
    assert len(solution.attempts) == 1


def test_such_a_constraint_is_not_called_infeasible():
    spelled = solve(SVCProblem(*cancer(), constraints=lambda w, b: [cp.sum(w**1) >= 1]))
    plain = solve(SVCProblem(*cancer(), constraints=lambda w, b: [cp.sum(w) >= 1]))
    assert spelled.objective == pytest.approx(plain.objective, rel=1e-6)


def test_a_triangle_of_weights_can_be_constrained():
    def upper(w, b):
        return [cp.upper_tri(cp.reshape(w, (2, 2), order="C")) <= 0]

    spelled = solve(SVCProblem(*blobs(), constraints=upper))
    plain = solve(SVCProblem(*blobs(), constraints=lambda w, b: [w[1] <= 0]))
    assert spelled.objective == pytest.approx(plain.objective, rel=1e-6)


def test_a_matrix_that_differs_from_its_constraint_is_refused(monkeypatch):
    gradient = translation._gradient
    monkeypatch.setattr(translation, "_gradient", lambda *parts: 1.000001 * gradient(*parts))
    with pytest.raises(svm_cvx.UnsupportedError, match="'cap' does not reproduce"):
        SVCProblem(LINE, SIGNS, constraints=lambda w, b: {"cap": w <= 1e9})


def test_a_constraint_keeps_its_own_copy_of_the_users_arrays():
    radius = np.array([0.5])
    problem = SVCProblem(LINE, SIGNS, constraints=lambda w, b: [cp.abs(w) <= radius])
    radius[0] = 9
    assert solve(problem).w == pytest.approx([0.5], rel=1e-5)


@pytest.mark.parametrize("exact", [False, True])
def test_a_violation_is_not_hidden_by_an_offset(exact):
    problem = SVCProblem(
        LINE + 1e6, SIGNS, 10, constraints=lambda w, b: {"c": (1e6 + 1.5) * w[0] + b >= 1}
    )
    answer = UNCONSTRAINED | {"b": -1e6 - 2}
    proof = certify(problem, **answer, multipliers={"c": 0.0}, exact=exact)
    assert not proof.holds
    assert proof.kkt["constraint_feasibility"] > 0.1
    assert proof.dual_objective <= 8 <= proof.primal_objective
    assert solve(problem).objective == pytest.approx(8, rel=1e-6)


@pytest.mark.parametrize("price", [0.0, 1.0, 1e6])
@pytest.mark.parametrize("limit", [lambda w: w <= 0.1, lambda w: w == 0.1, lambda w: w**2 <= 0.01])
def test_the_bounds_at_an_infeasible_point_still_hold_the_optimum(limit, price):
    problem = SVCProblem(LINE, SIGNS, constraints=lambda w, b: {"c": limit(w)})
    proof = certify(problem, **UNCONSTRAINED, multipliers={"c": [price]})
    assert not proof.holds
    assert proof.dual_objective <= 3.305 <= proof.primal_objective < math.inf
    assert proof.w_distance_bound >= 0.9


def test_a_small_violation_of_nearly_parallel_constraints_is_far_from_feasible():
    """Together they say w[1] >= 1, and (1, 0) misses the second by only 1e-9."""
    X, tilt = np.hstack([LINE, 0 * LINE]), 2.0**-30
    problem = SVCProblem(
        X, SIGNS, constraints=lambda w, b: {"a": w[0] <= 1, "b": w[0] + tilt * w[1] >= 1 + tilt}
    )
    answer = UNCONSTRAINED | {"w": [1.0, 0.0], "multipliers": {"a": 0.0, "b": 0.0}}
    proof = certify(problem, **answer)
    assert proof.kkt["constraint_feasibility"] < 1e-6
    assert not proof.holds
    assert proof.primal_objective >= 1


@pytest.mark.parametrize("exact", [False, True])
def test_without_a_feasible_point_the_upper_bound_is_infinite(exact):
    problem = SVCProblem(LINE, SIGNS, constraints=lambda w, b: [w >= 1, w <= np.nextafter(1, 0)])
    multipliers = {"constraint_0": [0.0], "constraint_1": [0.0]}
    proof = certify(problem, **UNCONSTRAINED, multipliers=multipliers, exact=exact)
    assert (proof.primal_objective, proof.w_distance_bound) == (math.inf, math.inf)


@pytest.mark.parametrize(
    "constraints",
    [
        lambda w, b: [3 * w[0] == 1],
        lambda w, b: [3 * w[0] == 1, 6 * w[0] == 2],
        lambda w, b: [3 * w[0] <= 1, 3 * w[0] >= 1],
        lambda w, b: [w[0] == 3 * w[1], w[1] == w[2], w[0] == 3 * w[2], cp.sum(w) + b == 0.7],
        lambda w, b: [w >= 0, cp.diff(w) <= 0, 7 * cp.sum(w) == 1],
    ],
)
def test_equalities_that_no_float_satisfies_are_certified(constraints):
    problem = SVCProblem(*blobs(), constraints=constraints)
    found = solve(problem)
    answer = {"w": found.w, "b": found.b, "alpha": found.alpha, "multipliers": found.multipliers}
    assert found.status == "certified"
    assert certify(problem, **answer, exact=True).holds


@pytest.mark.parametrize(
    "constraints",
    [
        lambda w, b: [w[0] == 0.1, w[1] == 0.2, w[0] + w[1] == 0.3],
        lambda w, b: [ROWS @ w == 0, ROWS.sum(axis=0) @ w == 0],
    ],
)
def test_constraints_that_agree_only_to_rounding_get_advice_that_fits(constraints):
    with pytest.warns(svm_cvx.UncertifiedWarning, match="follows from the others"):
        solve(SVCProblem(*blobs(), constraints=constraints))


def test_a_hard_margin_with_a_single_feasible_point():
    solution = solve(SVCProblem(LINE, SIGNS, math.inf, constraints=lambda w, b: [w <= 1]))
    assert solution.objective == pytest.approx(0.5)


def test_a_hard_margin_is_not_mended_by_breaking_a_constraint():
    cap = 1 - 1e-9
    problem = SVCProblem(LINE, SIGNS, math.inf, constraints=lambda w, b: {"c": w <= cap})
    answer = UNCONSTRAINED | {"w": [cap], "b": -2 * cap}
    assert certify(problem, **answer, multipliers={"c": [0.0]}).primal_objective == math.inf


@pytest.mark.parametrize(
    "limit",
    [
        lambda w, approx: cp.sum(cp.power(cp.abs(w), 1.999, approx=approx)) <= 0.1,
        lambda w, approx: cp.pnorm(w, 1.999, approx=approx) <= 0.3,
        lambda w, approx: cp.geo_mean(w[:3], [0.1234, 0.3, 0.5], approx=approx) >= 1,
        lambda w, approx: cp.sum(cp.power(-w, 1.0001, approx=approx)) <= 0.5,
    ],
)
@pytest.mark.filterwarnings("ignore:.*is being approximated")
def test_an_exponent_is_not_rounded(limit):
    X, y = cancer()
    X, signs = X[:, :10], 2 * y - 1
    w, b = cp.Variable(10), cp.Variable()
    loss = cp.sum(cp.pos(1 - (signs[:, None] * X) @ w - signs * b))
    program = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + loss), [limit(w, False)])
    optimum = program.solve("SCS", eps=1e-9)
    proof = solve(SVCProblem(X, y, constraints=lambda w, b: [limit(w, True)])).certificate
    assert proof.dual_objective <= optimum * (1 + 1e-7)
    assert proof.primal_objective == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize(
    "limit",
    [
        lambda w: cp.constraints.RelEntrConeQuad(w[0], w[1], w[2], 3, 3),
        lambda w: cp.von_neumann_entr(cp.diag(w), quad_approx=(3, 3)) >= 0.1,
    ],
)
def test_a_quadrature_is_refused_by_name(limit):
    with pytest.raises(svm_cvx.UnsupportedError, match=r"'c' uses .* quadrature"):
        SVCProblem(*blobs(), constraints=lambda w, b: {"c": limit(w)})


@pytest.mark.parametrize(
    "matrix",
    [
        1e-12 * np.diag([1.0, -1, 1, 1]),
        cp.psd_wrap(np.diag([1.0, -1, 1, 1])),
        cp.psd_wrap(sp.csr_array(np.diag([1.0, -1, 1, 1]))),
        cp.psd_wrap(sp.csr_array(1 - np.eye(4))),
    ],
)
def test_an_indefinite_form_is_refused_however_small_or_wrapped(matrix):
    with pytest.raises(svm_cvx.InvalidProblemError, match="not convex"):
        SVCProblem(*blobs(), constraints=lambda w, b: [cp.quad_form(w, matrix) <= 1e-13])


@pytest.mark.parametrize("given", [np.asarray, cp.psd_wrap, sp.csr_array])
def test_a_small_quadratic_form_is_not_taken_for_zero(given):
    matrix = given(1e-12 * np.eye(4))
    small = SVCProblem(*blobs(), constraints=lambda w, b: [cp.quad_form(w, matrix) <= 1e-14])
    ball = SVCProblem(*blobs(), constraints=lambda w, b: [cp.norm(w) <= 0.1])
    assert solve(small).objective == pytest.approx(solve(ball).objective, rel=2e-6)


IN_UNITS = {
    "ball": lambda w, R: cp.norm(w - R) <= R / 10,
    "log": lambda w, R: cp.log(w[0]) >= math.log(R),
    "squares": lambda w, R: cp.sum_squares(w) <= R**2 / 100,
    "ellipse": lambda w, R: cp.quad_form(w, np.array([[2, 1], [1, 2]]) / R**2) <= 0.01,
    "reciprocal": lambda w, R: cp.inv_pos(w[0]) <= 1 / R,
    "cone": lambda w, R: cp.SOC(w[0] - R, w[1:]),
    "affine": lambda w, R: w >= R,
}


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
@pytest.mark.parametrize("R", [1e-6, 1e3, 1e5, 1e7, 1e9])
@pytest.mark.parametrize("kind", IN_UNITS)
def test_constraints_are_certified_in_any_units(kind, R, loss):
    def solved(R):
        X, limit = np.hstack([LINE, LINE**2]) / R, IN_UNITS[kind]
        return solve(SVCProblem(X, SIGNS, R**2, loss=loss, constraints=lambda w, b: [limit(w, R)]))

    assert solved(R).objective == pytest.approx(R**2 * solved(1.0).objective, rel=2e-6)


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
@pytest.mark.parametrize("limit", [lambda score: score >= 1, lambda score: cp.abs(score - 2) <= 1])
def test_a_constraint_on_a_score_is_solved_as_well_with_an_offset(limit, loss):
    def solved(offset):
        def constraints(w, b):
            return [limit((offset + 1.5) * w[0] + b)]

        return solve(SVCProblem(LINE + offset, SIGNS, 10, loss=loss, constraints=constraints))

    far = solved(1e6)
    assert far.objective == pytest.approx(solved(0.0).objective, rel=2e-6)
    assert len(far.attempts) == 1


def test_a_nonlinear_bound_is_not_fooled_by_tiny_units():
    """The optimum is at w = 1 / (1e12 + 1), and is 2 less that, to within its square."""
    problem = SVCProblem(
        [[1e12], [1e12 + 1]], [0, 1], fit_intercept=False, constraints=lambda w, b: [w**2 <= 81]
    )
    proof = certify(problem, w=[0], alpha=[1, 1], multipliers={"constraint_0": [0]})
    assert 1.4 < proof.dual_objective <= 2 - 1e-12


@pytest.mark.parametrize("factor", [0.0, 0.9, 1.1, -1.0, 1e6])
def test_a_wrong_proposal_gives_no_false_bound(monkeypatch, factor):
    problem = SVCProblem(LINE, SIGNS, constraints=lambda w, b: {"c": cp.norm(w) <= 0.5})
    found, proposal = solve(problem), own_part.proposal

    def wrong(*arguments, **options):
        point = proposal(*arguments, **options)
        return replace(point, x=point.x + 0.1, y=factor * point.y)

    monkeypatch.setattr(own_part, "proposal", wrong)
    proof = certify(problem, w=0.9 * found.w, b=found.b, alpha=found.alpha, multipliers={"c": 0.0})
    assert proof.dual_objective <= 1.125 <= proof.primal_objective  # 1/8, and 1 for the slacks
    assert not proof.holds


@pytest.mark.parametrize("limit", [lambda w: cp.log(w) >= 40, lambda w: cp.inv_pos(w) <= 1e-15])
def test_a_feasible_set_far_from_the_origin_is_not_called_empty(limit):
    problem = SVCProblem(LINE, SIGNS, constraints=lambda w, b: [limit(w)])
    assert not has_dual_ray(problem._program.constraints)


@pytest.mark.parametrize(
    "constraints",
    [
        lambda w, b: [cp.norm1(w) <= 1, np.arange(1, 5) @ w >= 10],
        lambda w, b: [cp.norm(w) <= 1e9, w[0] >= 2e9],
        lambda w, b: [cp.norm(w - 1) <= 0.5, cp.norm(w + 1) <= 0.5, cp.exp(b) <= 3],
        lambda w, b: [cp.log(w[0]) >= 1, w[0] <= 2],
        lambda w, b: [cp.PowCone3D(w[0], w[1], w[2], 0.3), w[:2] <= 1, w[2] >= 2],
        lambda w, b: [cp.bmat([[w[0], 1], [1, w[1]]]) >> 0, w[:2] <= 0.5],
    ],
)
def test_contradictory_nonlinear_constraints_have_a_witness(constraints):
    with pytest.raises(svm_cvx.InfeasibleError):
        solve(SVCProblem(*blobs(), constraints=constraints))


def test_a_wrapped_sparse_matrix_may_be_singular():
    differences = sp.csr_array(np.diff(np.eye(4), axis=0))
    wrapped = cp.psd_wrap(differences.T @ differences)
    form = SVCProblem(*blobs(), penalty=lambda w, b: cp.quad_form(w, wrapped))
    squares = form.replace(penalty=lambda w, b: cp.sum_squares(differences @ w))
    assert solve(form).objective == pytest.approx(solve(squares).objective, rel=2e-6)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("loggamma", lambda w: cp.sum(cp.loggamma(w + 2))),
        ("loggamma", lambda w: cp.loggamma(0.3 * w[0] + 2)),
        ("log_normcdf", lambda w: -cp.sum(cp.log_normcdf(w))),
    ],
)
def test_a_fitted_formula_is_refused_wherever_it_stands(name, function):
    problem = SVCProblem(*blobs())
    primal = svm_cvx.declare(problem, "primal")
    on_w = function(primal.variables["w"])
    for state in (
        lambda: problem.replace(penalty=lambda w, b: function(w)),
        lambda: problem.replace(constraints=lambda w, b: [function(w) <= 5]),
        lambda: primal.replace(objective=primal.program.objective.expr + on_w),
        lambda: primal.replace(constraints={"new": on_w <= 5}),
    ):
        with pytest.raises(svm_cvx.UnsupportedError, match=f"uses {name}"):
            state()


def test_a_declaration_keeps_the_digits_of_an_exponent():
    primal = svm_cvx.declare(SVCProblem(LINE, SIGNS, 100), "primal")
    limit = cp.power(primal.variables["w"], 1.0004) <= 0.1
    found = solve(primal.replace(constraints={"short": limit}))
    assert found.w == pytest.approx(0.1 ** (1 / 1.0004), rel=1e-5)


def test_power_cones_of_different_sizes_are_certified():
    rows, labels = (part[:300] for part in cancer())

    def cones(w, b):
        three = cp.PowCone3D(1 + w[2], 1 + w[3], 10 * w[0], 0.3)
        four = cp.PowConeND(1 + w[4:7], 10 * w[1], np.array([0.2, 0.3, 0.5]))
        return [three, four, cp.norm(w) <= 1]

    def means(w, b):
        three = 10 * cp.abs(w[0]) <= cp.geo_mean(1 + w[2:4], [3, 7])
        four = 10 * cp.abs(w[1]) <= cp.geo_mean(1 + w[4:7], [2, 3, 5])
        return [three, four, cp.norm(w) <= 1]

    problem = SVCProblem(rows, labels, constraints=cones)
    expected = solve(problem.replace(constraints=means)).objective
    assert solved_at_once(problem).objective == pytest.approx(expected, rel=2e-6)
    primal = svm_cvx.declare(problem, "primal")
    five = cp.PowConeND(9 + primal.variables["w"][:4], primal.variables["b"], np.full(4, 0.25))
    changed = solve(primal.replace(constraints={"slack cone": five}))
    assert changed.objective == pytest.approx(expected, rel=2e-6)
