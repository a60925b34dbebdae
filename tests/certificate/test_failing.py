"""The certificate can fail, and says which condition does."""

import math
import pickle

import cvxpy as cp
import numpy as np
import pytest

import svm_cvx
from svm_cvx import InvalidProblemError, SVCProblem, certify, solve
from tests.support import LINE, OVERLAP, SIGNS, blobs

OPTIMUM = {"w": [1.0], "b": -2.0, "alpha": [0, 0.5, 0.5, 0]}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, set()),
        ({"w": [1.1]}, {"stationarity_w", "complementarity_margin", "complementarity_slack"}),
        ({"b": -1.9}, {"complementarity_margin", "complementarity_slack"}),
        ({"alpha": [0, 0.6, 0.6, 0]}, {"stationarity_w"}),
        ({"alpha": [0, 0.2, 0.4, 0]}, {"stationarity_b"}),
        ({"alpha": [0.2, 0.2, 0.4, 0]}, {"complementarity_margin"}),
        ({"alpha": [-0.2, 0.8, 0.6, 0]}, {"dual_feasibility", "complementarity_margin"}),
        ({"slack": [-0.5, 0, 0, 0]}, {"primal_feasibility", "complementarity_slack"}),
    ],
)
def test_disturbances_break_the_expected_conditions(change, expected):
    proof = certify(SVCProblem(LINE, SIGNS), **OPTIMUM | change)
    assert {name for name, residual in proof.kkt.items() if residual > 1e-12} == expected
    assert proof.holds == (not expected)
    assert proof.dual_objective <= 0.5 <= proof.primal_objective


def test_gap_is_the_sum_of_the_violations_and_names_the_rows():
    problem = SVCProblem(*blobs())
    best = solve(problem)
    proof = certify(problem, w=best.w + 0.05, b=best.b - 0.1, alpha=best.alpha)
    parts = proof.kkt["complementarity_margin"] + proof.kkt["complementarity_slack"]
    assert proof.relative_gap == pytest.approx(parts + proof.kkt["stationarity_w"] ** 2)
    assert np.linalg.norm(np.full(4, 0.05)) <= proof.w_distance_bound
    line = certify(SVCProblem(LINE, SIGNS), **OPTIMUM | {"b": -1.9})
    assert sorted(line.worst_rows) == [1, 2]
    assert "rows most at fault" in repr(line)


def test_residuals_do_not_depend_on_units():
    answer = {"w": np.array([1.1]), "b": -1.9, "alpha": np.array([-0.1, 0.7, 0.5, 0.1])}
    small = certify(SVCProblem(LINE, SIGNS), **answer)
    answer |= {"w": answer["w"] / 1e3, "alpha": answer["alpha"] / 1e6}
    assert certify(SVCProblem(LINE * 1e3, SIGNS, 1e-6), **answer).kkt == pytest.approx(small.kkt)


@pytest.mark.parametrize(
    ("problem", "answer"),
    [
        (SVCProblem(LINE, SIGNS, 0.01), {"w": [0.07], "b": 0.0, "alpha": [1e6] * 4}),
        (SVCProblem(LINE, SIGNS, math.inf), {"w": [1], "b": 100}),
        (SVCProblem(LINE, SIGNS, math.inf), {"w": [0.01], "b": -0.02}),
        (SVCProblem(LINE, SIGNS, math.inf), {"w": [2], "b": -4}),
        (SVCProblem(OVERLAP, SIGNS, math.inf), {"w": [1], "b": -1}),
        (
            SVCProblem(OVERLAP * 1e7, SIGNS, constraints=lambda w, b: [w <= 0]),
            {"w": [1e-7], "b": -1},
        ),
        (
            SVCProblem(OVERLAP * 1e7, SIGNS, constraints=lambda w, b: [cp.norm(w) <= 1e-9]),
            {"w": [1e-7], "b": -1},
        ),
        (
            SVCProblem([[1, 1 + 1e-12], [1 + 1e-12, 1]], [0, 1], 1e9, kernel="precomputed"),
            {"alpha": [1e9, 1e9], "b": 0},
        ),
        (SVCProblem(LINE, SIGNS, loss="exponential"), {"w": [-1e4], "b": 0}),
        (SVCProblem(LINE, SIGNS), {"w": [1e308], "b": 0, "alpha": [1e308] * 4}),
        (SVCProblem(LINE, SIGNS, l1_ratio=1), {"w": [0], "b": 0, "alpha": [1] * 4}),
    ],
)
def test_answers_that_must_not_be_certified(problem, answer):
    assert not certify(problem, **answer).holds


@pytest.mark.parametrize("given", [["w"], ["alpha"], ["w", "b"], ["w", "alpha"], ["b", "alpha"]])
@pytest.mark.parametrize("model", [{}, {"loss": "logistic"}, {"C": math.inf}, {"l1_ratio": 0.5}])
def test_missing_parts_are_derived(given, model):
    problem = SVCProblem(*blobs(distance=9 if "C" in model else 2), **model)
    best = solve(problem, tol=1e-10)
    assert certify(problem, **{name: getattr(best, name) for name in given}).holds


@pytest.mark.parametrize(
    "answer",
    [{}, {"w": [1, 2]}, {"w": [np.nan]}, {"alpha": [1]}, {"w": [1], "multipliers": {"a": 1}}],
)
def test_malformed_answers_are_refused(answer):
    with pytest.raises(InvalidProblemError):
        certify(SVCProblem(LINE, SIGNS), **answer)


def test_a_solver_that_lies_is_uncertified():
    def liar(problem, tol, time_limit):
        return {"w": [0.0], "b": 0.0, "alpha": [0.0] * 4, "status": "optimal", "objective": 0.5}

    svm_cvx.register_solver("liar", liar)
    with pytest.warns(svm_cvx.UncertifiedWarning, match="liar said 'optimal'"):
        solution = solve(SVCProblem(LINE, SIGNS), solver="liar", polish=False)
    assert (solution.status, solution.solver_status) == ("uncertified", "optimal")
    assert solution.objective == pytest.approx(4)


def test_certificate_is_frozen_and_picklable():
    proof = certify(SVCProblem(LINE, SIGNS), **OPTIMUM)
    assert pickle.loads(pickle.dumps(proof)) == proof
    with pytest.raises(TypeError):
        proof.kkt["stationarity_w"] = 1


CURVED = {  # for x > 0, each says x <= t
    "inequality": lambda x, t: cp.norm(x) <= t,
    "nonnegative": lambda x, t: cp.NonNeg(t - cp.abs(x)),
    "second-order": lambda x, t: cp.SOC(cp.Constant(t), x),
    "semidefinite": lambda x, t: cp.bmat([[t, x[0]], [x[0], t]]) >> 0,
    "power": lambda x, t: cp.PowCone3D(t, t, x[0], 0.5),
    "exponential": lambda x, t: cp.ExpCone(x[0], t, math.e * t),
}
if hasattr(cp, "RSOC"):  # from CVXPY 1.10
    CURVED["rotated"] = lambda x, t: cp.RSOC(cp.Constant(t), cp.Constant(t / 2), x)


@pytest.mark.parametrize("kind", CURVED)
@pytest.mark.parametrize("unit", [1e-12, 1, 1e6])
def test_every_kind_of_nonlinear_constraint_is_checked_in_its_own_units(kind, unit):
    problem = SVCProblem(LINE / unit, SIGNS, constraints=lambda w, b: {"c": CURVED[kind](w, unit)})

    def violation(w):
        proof = certify(problem, w=[w * unit], b=-2, alpha=np.zeros(4), multipliers={"c": 0.0})
        return proof.kkt["constraint_feasibility"]

    assert violation(0.5) < 1e-7
    assert 1e-4 < violation(1.01) < 0.05


@pytest.mark.parametrize(
    "limit",
    [
        lambda x: cp.inv_pos(x) <= 2,
        lambda x: cp.power(x, 3) <= 8,
        lambda x: cp.quad_over_lin(1, x) <= 2,
        lambda x: cp.inv_pos(0.5 - cp.abs(x)) <= 4,
    ],
)
def test_a_point_outside_a_functions_domain_is_infeasible(limit):
    problem = SVCProblem(-LINE, SIGNS, constraints=lambda w, b: [limit(w[0])])
    assert certify(problem, w=[-1], b=-2).kkt["constraint_feasibility"] > 0.1
    assert solve(problem).status == "certified"
