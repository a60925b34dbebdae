"""The cone program, its cones and its check, on programs whose answers are known."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

from svm_cvx.solving.declarations import check as cones
from svm_cvx.solving.declarations.check import ConePoint, ConeProgram, check

A = np.array([1.0, -2, 3, 0.5])
TERMS = {
    "linear": cp.norm1,
    "second order": lambda x: cp.norm(x[:2]) + cp.norm(x[2:]) + cp.norm(x),
    "exponential": lambda x: cp.sum(cp.logistic(x)),
    "semidefinite": lambda x: cp.normNuc(cp.reshape(x, (2, 2), order="F")),
    "power": lambda x: cp.sum(cp.power(cp.abs(x), 1.3, approx=False)),
    "long power": lambda x: -cp.geo_mean(x, approx=False),
}
CONES = [
    cones.NonNegative(1, 1),
    cones.SecondOrder(1, 4),
    cones.Semidefinite(3),
    cones.Exponential(1, 3),
    cones.Power(np.array([0.3])),
]


def solved(term, *, quadratic=True):
    x = cp.Variable(4)
    problem = cp.Problem(cp.Maximize(7 - cp.sum_squares(x - A) - term(x)), [cp.sum(x) == 1, x <= 2])
    program = ConeProgram(problem, quadratic=quadratic)
    program.for_solver.solve("SCS", eps=1e-9)
    return problem, program, program.solved_point()


@pytest.mark.parametrize("quadratic", [True, False])
@pytest.mark.parametrize("name", TERMS)
def test_an_optimum_passes_with_the_objective_of_the_first_problem(name, quadratic):
    problem, program, point = solved(TERMS[name], quadratic=quadratic)
    found = check(program, point)
    assert found.error < 1e-6
    assert found.objective == pytest.approx(problem.solve("CLARABEL"), rel=1e-6)
    multiplier = program.in_users_terms(point, 0.0).dual_vars[problem.constraints[0].id]
    assert multiplier == pytest.approx(problem.constraints[0].dual_value, abs=1e-3)


@pytest.mark.parametrize("part", ["x", "y"])
@pytest.mark.parametrize("name", TERMS)
def test_a_point_that_is_slightly_off_fails(name, part):
    _, program, point = solved(TERMS[name])
    assert check(program, replace(point, **{part: 1.001 * getattr(point, part)})).error > 1e-5


@pytest.mark.parametrize(
    ("x", "y", "broken"),
    [
        (1.0, [0.5, 0], "stationarity"),
        (0.9, [1, 0], "primal_feasibility"),
        (2.0, [0, -1], "dual_feasibility"),
        (1.5, [1, 0], "complementarity"),
    ],
)
def test_each_residual_sees_its_own_fault(x, y, broken):
    """Minimise x over 1 <= x <= 2, whose optimum is x = 1 with multipliers (1, 0)."""
    variable = cp.Variable()
    problem = cp.Problem(cp.Minimize(variable), [variable >= 1, variable <= 2])
    point = ConePoint(x=np.array([x]), y=np.array(y, float))
    assert check(ConeProgram(problem, quadratic=True), point).kkt[broken] > 0.05


@pytest.mark.parametrize("cone", CONES, ids=lambda cone: type(cone).__name__)
def test_distances_agree_with_a_projection(cone):
    """By Moreau, the distance from s to the dual cone is the length of the projection of -s."""

    def projection(target):
        s = cp.Variable(cone.size)
        cp.Problem(cp.Minimize(cp.norm(s - target)), [cone.constraint(s)]).solve("CLARABEL")
        return s.value

    for s in np.random.default_rng(0).normal(size=(15, cone.size)) + 0.5:
        true = np.linalg.norm(projection(s) - s), np.linalg.norm(projection(-s))
        ours = cone.distances(s[None])[0], cone.dual_distances(s[None])[0]
        for estimate, distance in zip(ours, true, strict=True):
            assert (estimate == 0) == (distance < 1e-4)
            assert estimate >= distance / 2 - 1e-4
