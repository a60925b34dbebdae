"""Proving that a problem has no solution. A solver's word for it is not enough."""

import math

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.errors import InfeasibleError, NotSeparableError
from svm_cvx.model import arrays
from svm_cvx.model.arrays import EPS, Array, Matrix
from svm_cvx.model.constraints import Constraints
from svm_cvx.model.gram import MAX_FACTORED_ROWS
from svm_cvx.model.instance import Instance
from svm_cvx.model.kernels import Gaussian, Laplacian
from svm_cvx.model.programs import run_small
from svm_cvx.solvers.entry import Settings

_DENSE_ENTRIES = 4_000_000


def require_consistent(instance: Instance, settings: Settings) -> None:
    """Raise `InfeasibleError` if the constraints contradict each other."""
    limits = instance.constraints
    if limits is None or not limits.worst_violation(np.zeros(instance.rows.d + 1)):
        return
    A, target, owners = _inequalities(limits)
    if (witness := _witness(A, target, settings)) is not None:
        names = sorted({owners[i] for i in np.flatnonzero(witness)})
    elif limits.curved and _solver_finds_none(limits):
        names = list(limits.named)
    else:
        return
    raise InfeasibleError(f"No w and b satisfy the constraints {names}. Relax or remove one.")


def require_separable(instance: Instance, settings: Settings) -> None:
    """Raise if the hard margin is shown to be impossible."""
    used, gram = np.flatnonzero(instance.costs), instance.gram
    signs = instance.signs[used]
    X = arrays.centred(arrays.take(instance.X, used), instance.rows.centre)
    if gram and (isinstance(gram.kernel, Gaussian | Laplacian) or len(used) > MAX_FACTORED_ROWS):
        # The first two separate any distinct rows, and the others are too many to examine.
        key = X @ np.random.default_rng(0).normal(size=X.shape[1])
        order = np.lexsort((signs, key))
        for i in np.flatnonzero((np.diff(key[order]) == 0) & (np.diff(signs[order]) != 0)):
            if not arrays.dense(X[order[[i]]] - X[order[[i + 1]]]).any():
                raise _not_separable(2)
        return
    if gram:
        X = gram.block(used)
    A = arrays.scale_rows(
        arrays.with_columns(X, np.full(len(used), 1.0 * instance.fit_intercept)), signs
    )
    if (witness := _witness(A, np.ones(len(used)), settings)) is not None:
        raise _not_separable(int(np.count_nonzero(witness)))
    if limits := instance.centred_constraints:
        G, target, _ = _inequalities(limits)
        if (
            _witness(arrays.stack([A, G]), np.append(np.ones(len(used)), target), settings)
            is not None
        ):
            raise InfeasibleError(
                "No hyperplane that satisfies the constraints separates the classes. Use a finite "
                "C, or relax the constraints."
            )


def _not_separable(rows: int) -> NotSeparableError:
    return NotSeparableError(
        f"The classes cannot be separated: a weighted average of {rows} rows shows that they "
        "overlap. The hard margin (C=inf) has no solution; use a finite C."
    )


def _inequalities(limits: Constraints) -> tuple[Matrix, Array, list[str]]:
    """Write the affine constraints as A z >= target, with each row's name."""
    twice = np.flatnonzero(limits.equality)
    A, target = arrays.stack([-limits.G, limits.G[twice]]), np.append(-limits.h, limits.h[twice])
    return A, target, limits.owners + [limits.owners[i] for i in twice]


def _witness(A: Matrix, target: Array, settings: Settings) -> Array | None:
    """Find weights >= 0 with weights.A = 0 and weights.target = 1, which rule out A z >= target."""
    from scipy.optimize import linprog, nnls

    if not (target > 0).any():
        return None
    system = arrays.with_columns(A, target)
    sizes = arrays.dense(abs(system).max(axis=0)).ravel()
    system = (system @ sp.diags_array(1 / np.where(sizes, sizes, 1.0))).T
    goal = np.append(np.zeros(A.shape[1]), 1.0)
    support = np.arange(len(target))
    if math.prod(system.shape) > _DENSE_ENTRIES:
        options = {"time_limit": min(max(settings.seconds_left, 0.01), 1e9)}
        found = linprog(np.zeros(len(target)), A_eq=system, b_eq=goal, options=options)
        if found.x is None:
            return None
        support = np.flatnonzero(found.x > 0)
    system = system[:, support]
    equations = np.flatnonzero(abs(system).sum(axis=1) + goal)
    system, goal = arrays.dense(system[equations]), goal[equations]
    try:
        weights = nnls(system, goal, maxiter=30 * len(support))[0]
    except RuntimeError:
        return None
    kept = weights > 1e-14 * weights.max()
    system, weights, support = system[:, kept], weights[kept], support[kept]
    if not kept.any():
        return None
    weights = np.maximum(weights + np.linalg.lstsq(system, goal - system @ weights)[0], 0.0)
    rounding = (len(weights) + 8) * EPS * np.abs(system).max(axis=1) * weights.sum()
    combined = system @ weights
    if (np.abs(combined[:-1]) > rounding[:-1]).any() or not combined[-1] > 1e3 * rounding[-1]:
        return None
    witness = np.zeros(len(target))
    witness[support] = weights
    return witness


def _solver_finds_none(limits: Constraints) -> bool:
    placed = limits.at(cp.Variable(limits.w.size), cp.Variable())
    return run_small(cp.Problem(cp.Minimize(0), list(placed.values())), 1e-8) == "infeasible"
