"""The steps from checked data to a program that several problem classes take."""

import math
import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from svm_cvx.core.constraints.system import Constraints
from svm_cvx.core.constraints.tracing import trace
from svm_cvx.core.features import Features, KernelFeatures, LinearFeatures
from svm_cvx.core.terms import Block, Terms
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, is_lazy
from svm_cvx.data.rows import TrainingRows
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.kernels.functions import resolve_kernel
from svm_cvx.kernels.gram import Gram, make_gram


def is_linear(kernel: Any) -> bool:
    """Say whether this argument names the linear kernel."""
    return isinstance(kernel, str) and kernel == "linear"


def gram_of(data: TrainingRows, kernel: Any, gamma: Any, degree: Any, coef0: Any) -> Gram | None:
    """Check the kernel's arguments, and prepare its Gram matrix unless it is the linear one."""
    X = data.rows.X
    function = resolve_kernel(kernel, gamma, degree, coef0, X, data.sample_weight)
    return make_gram(function, X, np.flatnonzero(data.weights)) if function else None


def features_of(gram: Gram | None) -> Features:
    """Return the features that this Gram matrix stands for, or the rows themselves."""
    return KernelFeatures(gram) if gram else LinearFeatures()


def own_parts(constraints: Any, penalty: Any, d: int, fit_intercept: bool) -> Constraints | None:
    """Trace the user's constraints and penalty, if there are any."""
    if constraints is None and penalty is None:
        return None
    return trace(constraints, penalty, d, fit_intercept)


def priced(terms: Terms, C: float) -> Terms:
    """Return terms whose costs are weights, with each multiplied by C."""

    def costs_at_C(block: Block) -> tuple[Array, bool]:
        weights = block.costs
        if math.isinf(C):
            return np.where(weights > 0, C, 0.0), True
        with np.errstate(over="ignore"):
            costs = C * weights
        none_vanished = np.count_nonzero(costs) == np.count_nonzero(weights)
        return costs, bool(none_vanished and costs.max(initial=0.0) < math.inf)

    costs, representable = terms.map_blocks(costs_at_C, read_X=False)
    if not all(representable):
        raise InvalidProblemError("C times a weight is outside float64's range. Rescale them.")
    return replace(terms, costs=arrays.read_only(costs))


def refuse_meaningless(*, convex: bool, linear: bool, ridge_only: bool, lazy: bool) -> None:
    """Refuse the combinations of arguments that state no problem, or none that can be solved."""
    if not linear and not ridge_only:
        raise UnsupportedError(
            "l1_ratio, penalty and constraints apply to the weights w, and a kernel model has "
            'none. Use kernel="linear", on explicit features if you need a curved boundary.'
        )
    if not convex and not (linear and ridge_only):
        raise UnsupportedError(
            "The 0/1 loss takes only the linear kernel, with no l1_ratio, penalty or constraints. "
            'A convex loss such as "hinge" takes them all.'
        )
    if lazy and not (linear and convex):
        raise UnsupportedError(
            "Dask data takes the linear kernel and a convex loss. For anything else, bring the "
            "rows into memory with .compute()."
        )


def checked_nu(nu: Any, X: Any) -> float:
    """Check what the three nu models ask of their arguments, and return nu."""
    if is_lazy(X):
        raise UnsupportedError("A nu model needs its rows in memory. Use X.compute().")
    if isinstance(nu, bool) or not isinstance(nu, numbers.Real) or not 0 < float(nu) <= 1:
        raise InvalidProblemError(f"nu must be a number above 0 and at most 1, not {nu!r}.")
    return float(nu)
