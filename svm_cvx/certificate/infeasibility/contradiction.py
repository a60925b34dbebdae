"""Proving that the constraints contradict each other. A solver's word for it is not enough."""

import numpy as np

from svm_cvx.certificate.infeasibility.dual_ray import has_dual_ray
from svm_cvx.certificate.infeasibility.farkas import find_witness
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InfeasibleError
from svm_cvx.model.constraints.system import Constraints
from svm_cvx.model.instance import Instance


def require_consistent(instance: Instance, deadline: float) -> None:
    """Raise `InfeasibleError` if the constraints contradict each other."""
    constraints = instance.constraints
    if constraints is None:
        return
    if not constraints.u and not constraints.worst_violation(np.zeros(instance.rows.d + 1)):
        return
    A, target, owners = as_inequalities(constraints)
    witness = None
    if (target > 0).any():  # or else zero meets every row
        witness = find_witness(A, target, np.zeros(A.shape[1] - 1), deadline)
    if witness is not None:
        names = sorted({owners[i] for i in np.flatnonzero(witness)})
    elif constraints.nonlinear and has_dual_ray(constraints):
        names = list(constraints.named)
    else:
        return
    raise InfeasibleError(f"No w and b satisfy the constraints {names}. Relax or remove one.")


def as_inequalities(constraints: Constraints) -> tuple[Matrix, Array, list[str]]:
    """Write the affine constraints as A (w, u, b) >= target, with each row's name."""
    rows = constraints.all_rows
    twice = np.flatnonzero(rows.equality)
    owners = rows.owners + [rows.owners[i] for i in twice]
    return arrays.stack([-rows.G, rows.G[twice]]), np.append(-rows.h, rows.h[twice]), owners
