"""The witness that nonlinear constraints leave no point: a dual ray of their cone program.

CVXPY writes them as A x + s = c with s in a cone K. No x does that if some y in the dual cone has
y A = 0 and y.c < 0. Clarabel is content with a small y A, and so calls log(w) >= 40 infeasible,
where w need only be large. Its ray counts only once an exact one is shown to lie beside it.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.certificate.constrained import allowances
from svm_cvx.certificate.constrained.existence import Condition, distance_to_solution
from svm_cvx.core.conic import CLARABEL
from svm_cvx.core.constraints.system import Constraints
from svm_cvx.data.arrays import Array, Matrix

Test = Callable[[Array, float], bool]  # whether a ball around a point lies in a dual cone

_WEIGHTS = (1.0, 1e-8, 1e8)  # the sizes of w to try, since nothing says yet which it has
_NOISE = (1e-13, 1e-11, 1e-9, 1e-7)  # shares of a ray's largest entry that may stand for zero
_TOLERANCE = 1e-12  # Clarabel's usual 1e-8 leaves a ray too rough to have an exact one near


def has_dual_ray(constraints: Constraints) -> bool:
    """Say whether the constraints are proved to leave no point."""
    versions = (constraints.rescaled(weight)[0].named for weight in _WEIGHTS)
    return any(is_infeasible(list(named.values())) for named in versions)


def is_infeasible(constraints: list[cp.Constraint]) -> bool:
    """Say the same of any CVXPY constraints, in the units that they have."""
    program = cp.Problem(cp.Minimize(0), constraints)
    data, chain, _ = program.get_problem_data(CLARABEL, solver_opts={})
    result = chain.solve_via_data(program, data, solver_opts={"tol_infeas_rel": _TOLERANCE})
    if "PrimalInfeasible" not in str(result.status):
        return False
    ray = np.array(result.z) / np.abs(result.z).max()
    return any(_is_proof(data["A"], data["b"], data["dims"], ray, noise) for noise in _NOISE)


def _is_proof(A: Matrix, c: Array, cones: Any, ray: Array, noise: float) -> bool:
    """Drop the cones that take no part, and look for an exact ray near what is left."""
    kept = np.zeros(len(ray), bool)
    tests = []
    for span, test in _dual_cones(cones):
        if np.abs(ray[span]).max() > noise:
            kept[span] = True
            tests.append((span, test))
    support = np.flatnonzero(kept)
    columns = sp.csc_array(sp.csr_array(A)[support])
    equations = []
    for j in range(columns.shape[1]):
        span = slice(columns.indptr[j], columns.indptr[j + 1])
        entries = zip(support[columns.indices[span]].tolist(), columns.data[span], strict=True)
        coefficients = {i: Fraction(entry) for i, entry in entries if entry}
        excess = sum((entry * Fraction(ray[i]) for i, entry in coefficients.items()), Fraction(0))
        equations.append(Condition(coefficients=coefficients, excess=excess, equality=True))
    distance = distance_to_solution(equations)
    if distance is None:
        return False
    inside = all(
        test(ray[span], distance + allowances.ray_errors(np.linalg.norm(ray[span])))
        for span, test in tests
    )
    radii = distance + allowances.ray_errors(np.abs(ray[support]))
    highest_product = ray[support] @ c[support] + radii @ np.abs(c[support])
    return bool(inside and highest_product < 0)


def _dual_cones(cones: Any) -> Iterator[tuple[slice, Test]]:
    """Yield each cone's entries and its test, in Clarabel's order."""
    blocks: list[tuple[int, Test]] = [(1, lambda y, radius: True)] * cones.zero
    blocks += [(length, _in_second_order) for length in [1] * cones.nonneg + list(cones.soc)]
    blocks += [(side * (side + 1) // 2, partial(_in_semidefinite, side)) for side in cones.psd]
    blocks += [(3, _in_exponential)] * cones.exp
    blocks += [(3, partial(_in_power, np.array([alpha, 1 - alpha]))) for alpha in cones.p3d]
    start = 0
    for length, test in blocks:
        yield slice(start, start + length), test
        start += length


def _in_second_order(y: Array, radius: float) -> bool:
    return bool(y[0] - radius >= np.linalg.norm(y[1:]) + radius)


def _in_semidefinite(side: int, y: Array, radius: float) -> bool:
    rows, columns = np.tril_indices(side)
    lower = np.zeros((side, side))
    lower[rows, columns] = np.where(rows == columns, y, y / math.sqrt(2))
    return bool(np.linalg.eigvalsh(lower)[0] >= radius)


def _in_exponential(y: Array, radius: float) -> bool:
    """The condition v >= u + u log(w / -u) is convex in u, so its two extremes decide."""
    v = y[1] - radius
    w = y[2] - radius
    extremes = y[0] - radius, y[0] + radius
    return bool(w > 0 and all(u < 0 and v >= u + u * math.log(w / -u) for u in extremes))


def _in_power(alpha: Array, y: Array, radius: float) -> bool:
    bases = y[:-1] - radius
    return bool(bases.min() > 0 and np.prod((bases / alpha) ** alpha) >= abs(y[-1]) + radius)
