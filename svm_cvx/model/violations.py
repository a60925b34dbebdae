"""By how much a point breaks one CVXPY constraint, and the size to measure that against."""

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.constraints import Inequality, NonNeg

from svm_cvx.model.arrays import Array


def domain_of(constraint: cp.Constraint) -> list[cp.Constraint]:
    """Return what a constraint implies. Outside it, CVXPY's functions may still give a value."""
    return [part for side in constraint.args for part in side.domain]


@np.errstate(all="ignore")
def violation_of(constraint: cp.Constraint) -> tuple[Array, Array]:
    """Return by how much a constraint on constants is broken, and the size of its terms."""
    sizes = [_size_of_terms(side) for side in constraint.args]
    if isinstance(constraint, Inequality | NonNeg):
        size, residual = sum(sizes), constraint.residual
    else:
        # CVXPY finds the distance to some cones with a solver, which is accurate only near size 1.
        size, residual = sum(part.max() for part in sizes), np.inf
        if np.isfinite(size):
            sides = [cp.Constant(side.value / (size or 1.0)) for side in constraint.args]
            residual = size * np.asarray(constraint.copy(sides).residual, float)
    # The sign of a residual differs between CVXPY's versions.
    return np.nan_to_num(np.abs(np.asarray(residual, float)), nan=np.inf), np.asarray(size)


def _size_of_terms(expression: cp.Expression) -> Array:
    """Add up the sizes of a sum's terms, so that `f - 1 <= 0` is judged like `f <= 1`."""
    if isinstance(expression, AddExpression | NegExpression):
        return np.asarray(sum(_size_of_terms(term) for term in expression.args))
    if isinstance(expression, Sum):
        return np.asarray(expression.copy([cp.Constant(_size_of_terms(*expression.args))]).value)
    return np.asarray(np.abs(expression.value))
