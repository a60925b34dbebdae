"""By how much a point breaks one CVXPY constraint, and the size to measure that against."""

import math
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.constraints import (
    PSD,
    SOC,
    Equality,
    ExpCone,
    Inequality,
    NonNeg,
    NonPos,
    PowCone3D,
    PowConeND,
    Zero,
)

from svm_cvx.data.arrays import Array, dense
from svm_cvx.errors import UnsupportedError


def domain_of(constraint: cp.Constraint) -> list[cp.Constraint]:
    """Return what a constraint implies. Outside it, CVXPY's functions may still give a value."""
    return [part for side in constraint.args for part in side.domain]


def excess_of(constraint: Any) -> cp.Expression:
    """Return a convex expression that is at most 0 exactly where the constraint holds.

    CVXPY's own residual cannot tell a point on the boundary from one well inside, and for some
    cones it is only a solver's estimate.
    """
    args = constraint.args
    if isinstance(constraint, Inequality | NonPos):
        return constraint.expr
    if isinstance(constraint, NonNeg):
        return -constraint.expr
    if isinstance(constraint, PSD):
        return cp.lambda_max(-(args[0] + args[0].H) / 2)
    if isinstance(constraint, ExpCone):
        return args[0] + cp.rel_entr(args[1], args[2])
    if isinstance(constraint, SOC):
        return cp.norm(_one_cone_a_column(args[1], constraint.axis), axis=0) - _flat(args[0])
    if isinstance(constraint, PowCone3D):
        alpha = np.broadcast_to(np.ravel(constraint.alpha.value, order="F"), args[0].size)
        bases = cp.vstack([_flat(args[0]), _flat(args[1])])
        return cp.abs(_flat(args[2])) - _geometric_means(bases, np.array([alpha, 1 - alpha]))
    if isinstance(constraint, PowConeND):
        bases = _one_cone_a_column(args[0], constraint.axis)
        powers = _one_cone_a_column(constraint.alpha, constraint.axis).value
        return cp.abs(_flat(args[1])) - _geometric_means(bases, powers)
    if type(constraint).__name__ == "RSOC":  # 2 t u >= |x|^2, from CVXPY 1.10
        t = _flat(args[0])
        u = _flat(args[1])
        x = _one_cone_a_column(args[2], constraint.axis)
        return cp.norm(cp.vstack([math.sqrt(2) * x, (t - u)[None, :]]), axis=0) - (t + u)
    raise UnsupportedError(
        f"A constraint of the kind {type(constraint).__name__} cannot be checked. Write it with "
        "<=, >=, == or >>."
    )


@np.errstate(all="ignore")
def measure(constraint: cp.Constraint) -> tuple[Array, Array]:
    """Return the excess of a constraint on constants, and the size of its terms."""
    sizes = [size_of_terms(side) for side in constraint.args]
    if not isinstance(constraint, Inequality | NonNeg | NonPos):
        sizes = [size.max() for size in sizes]
    try:
        excess = np.asarray(excess_of(constraint).value, float)
    except ValueError:  # an eigenvalue of a matrix that is not finite
        excess = np.array(np.inf)
    return np.where(np.isnan(excess), np.inf, excess), np.asarray(sum(sizes))


def size_of_terms(expression: cp.Expression) -> Array:
    """Add up the sizes of a sum's terms, so that `f - 1 <= 0` is measured like `f <= 1`."""
    if isinstance(expression, AddExpression | NegExpression):
        return np.asarray(sum(size_of_terms(term) for term in expression.args))
    if isinstance(expression, Sum):
        return np.asarray(expression.copy([cp.Constant(size_of_terms(*expression.args))]).value)
    return np.asarray(np.abs(dense(expression.value)))


def _flat(expression: cp.Expression) -> cp.Expression:
    return cp.vec(expression, order="F")


def _one_cone_a_column(expression: cp.Expression, axis: int) -> cp.Expression:
    if expression.ndim < 2:
        return cp.reshape(expression, (expression.size, 1), order="F")
    return expression.T if axis == 1 else expression


def _geometric_means(bases: cp.Expression, powers: Array) -> cp.Expression:
    means = [cp.geo_mean(bases[:, k], powers[:, k], approx=False) for k in range(bases.shape[1])]
    return cp.hstack(means)


def is_affine(constraint: Any) -> bool:
    """Say whether a constraint compares two affine expressions."""
    comparison = isinstance(constraint, Inequality | Equality | Zero | NonNeg)
    return comparison and bool(constraint.expr.is_affine())
