"""Proving that the constraints contradict each other. A solver's word for it is not enough."""

from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.certificate.farkas import find_witness
from svm_cvx.errors import InfeasibleError
from svm_cvx.model import arrays
from svm_cvx.model.arrays import Array, Matrix
from svm_cvx.model.constraints import Constraints
from svm_cvx.model.instance import Instance
from svm_cvx.solvers.entry import Settings

_CANCELLED = 1e-9  # a ray must cancel this well in each unknown, relative to that unknown's terms
_NOISE = (1e-13, 1e-11, 1e-9, 1e-7)  # shares of a ray's largest entry that may stand for zero
_CLEAR = 1e-6  # the contradiction must be this large, relative to the constants that make it


def require_consistent(instance: Instance, settings: Settings) -> None:
    """Raise `InfeasibleError` if the constraints contradict each other."""
    constraints, d = instance.constraints, instance.rows.d
    if constraints is None or not constraints.worst_violation(np.zeros(d + 1)):
        return
    A, target, owners = as_inequalities(constraints)
    if (witness := find_witness(A, target, np.zeros(d), settings.seconds_left)) is not None:
        names = sorted({owners[i] for i in np.flatnonzero(witness)})
    elif constraints.curved and _has_dual_ray(constraints):
        names = list(constraints.named)
    else:
        return
    raise InfeasibleError(f"No w and b satisfy the constraints {names}. Relax or remove one.")


def as_inequalities(constraints: Constraints) -> tuple[Matrix, Array, list[str]]:
    """Write the affine constraints as A z >= target, with each row's name."""
    G, h, twice = constraints.G, constraints.h, np.flatnonzero(constraints.equality)
    owners = constraints.owners + [constraints.owners[i] for i in twice]
    return arrays.stack([-G, G[twice]]), np.append(-h, h[twice]), owners


def _has_dual_ray(constraints: Constraints) -> bool:
    """Check Clarabel's witness for the cone program A x + s = c: y with y A = 0 and y.c < 0.

    Clarabel accepts any y A that is small, so it calls log(w) >= 40 infeasible, where w need only
    be large. Here each entry of y A must vanish beside its own terms, whatever their units.
    """
    for weight in (1.0, 1e-8, 1e8):  # nothing says yet what size w has
        named = constraints.rescaled(weight)[0].named
        program = cp.Problem(cp.Minimize(0), list(named.values()))
        data, chain, _ = program.get_problem_data(cp.CLARABEL, solver_opts={})
        options = {"tol_infeas_abs": 1e-8, "tol_infeas_rel": 1e-14}
        ray = np.array(chain.solve_via_data(program, data, solver_opts=options).z)
        A, c = data["A"], data["b"]
        for share in _NOISE:
            y = np.where(_cone_sizes(ray, data["dims"]) > share * np.abs(ray).max(), ray, 0.0)
            cancels = np.abs(y @ A) <= _CANCELLED * (np.abs(y) @ abs(A))
            if cancels.all() and y @ c < -_CLEAR * (np.abs(y) @ np.abs(c)):
                return True
    return False


def _cone_sizes(ray: Array, cones: Any) -> Array:
    """Return the size by which to drop each entry, so that what is left stays in the dual cone.

    Small entries of a linear or second-order cone may go singly; other cones must go whole.
    """
    sizes = np.abs(ray)
    start = cones.zero + cones.nonneg + sum(cones.soc)
    lengths = [side * (side + 1) // 2 for side in cones.psd] + [3] * (cones.exp + len(cones.p3d))
    for length in lengths + [len(powers) + 1 for powers in cones.pnd]:
        sizes[start : start + length] = sizes[start : start + length].max()
        start += length
    return sizes
