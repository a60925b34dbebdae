"""The model that a Newton step under L1 minimises, on a working set of columns."""

from dataclasses import dataclass

from svm_cvx.data.arrays import Array, RowVector


@dataclass(frozen=True, kw_only=True)
class L1Model:
    """A quadratic around z = (w, b), plus l1 |w|_1. Its w has only the weights in `columns`.

    The Hessian is diag(own) plus the sum over terms of curvature * (x, 1)(x, 1)'.
    """

    columns: Array
    z: Array
    gradient: Array
    own: Array
    curvatures: RowVector
    l1: float
    fit_intercept: bool
    violations: Array  # of the conditions for a minimum, at z
