"""The same constraint with every value near 1, because a solver's tolerances are absolute.

CVXPY gives each nonlinear function variables of its own, in the units of its argument. So it is
not enough to divide a constraint by its size: norm(x) must become s * norm(x / s), and so on down.
"""

import math
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms import GeoMean, MatrixFrac, Pnorm, QuadForm
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.elementwise.power import Power
from cvxpy.expressions.leaf import Leaf

from svm_cvx.data.arrays import Array, dense

# f(s x, s y, ...) = s f(x, y, ...) for s > 0.
_HOMOGENEOUS = (
    *(Pnorm, cp.norm1, cp.norm_inf, cp.normNuc, cp.sigma_max, cp.abs, GeoMean),
    *(cp.max, cp.min, cp.maximum, cp.minimum, cp.sum_largest),
    *(cp.lambda_max, cp.lambda_sum_largest, cp.rel_entr, cp.kl_div),
)
_CLIPPING = (cp.max, cp.min, cp.maximum, cp.minimum)
_QUOTIENTS = (cp.quad_over_lin, MatrixFrac)  # f(s x, t y) = s^2 / t f(x, y)
_NEAR_ONE = 16.0  # sizes within this factor of 1 are left alone
_OFFSET = (0.05, 0.15)  # the range of random offsets that keep values from cancelling by accident


def variable_near(centre: Array) -> cp.Variable:
    """Return a variable whose value, a little off `centre`, tells `rescaled` its size."""
    variable = cp.Variable(centre.shape)
    variable.value = centre + np.random.default_rng(0).uniform(*_OFFSET, centre.shape)
    return variable


@np.errstate(all="ignore")
def rescaled(constraint: cp.Constraint) -> tuple[cp.Constraint, float]:
    """Return an equivalent constraint, and the number that its sides were divided by.

    Its variables must hold typical values, at which nothing cancels by accident.
    """
    sides = [rescaled_inside(side) for side in constraint.args]
    divisor = _unit(*sides)
    return constraint.copy([_divided(side, divisor) for side in sides]), divisor


@np.errstate(all="ignore")
def rescaled_inside(node: Any) -> Any:
    """Return an expression of the same value, in which each function's argument is near 1."""
    if isinstance(node, Leaf) or node.is_affine():
        return node
    args = [rescaled_inside(arg) for arg in node.args]
    if isinstance(node, _HOMOGENEOUS):
        unit = _unit(*args)
        return unit * node.copy([_divided(arg, unit) for arg in args])
    if isinstance(node, _QUOTIENTS):
        above, below = map(_unit, args)
        return above**2 / below * node.copy([_divided(args[0], above), _divided(args[1], below)])

    unit = _unit(args[0])
    x = _divided(args[0], unit)
    if isinstance(node, QuadForm):  # CVXPY scales the matrix itself
        return unit**2 * node.copy([x, args[1]])
    if isinstance(node, Power):
        return np.power(unit, float(node.p.value)) * node.copy([x])
    if type(node) is cp.log:
        return cp.log(x) + math.log(unit)
    if type(node) is cp.log_det:
        return cp.log_det(x) + x.shape[0] * math.log(unit)
    if type(node) is cp.entr and x.is_affine():
        return unit * (cp.entr(x) - math.log(unit) * x)
    if type(node).__name__ in ("huber", "HuberAtom"):
        return unit**2 * cp.huber(x, float(node.M.value) / unit)
    return node.copy(args)


def _unit(*expressions: cp.Expression) -> float:
    """Return a power of two near the largest entry, so that dividing by it is exact."""
    size = max(float(_magnitudes(expression).max()) for expression in expressions)
    if not 0 < size < math.inf or 1 / _NEAR_ONE <= size <= _NEAR_ONE:
        return 1.0
    return float(2.0 ** round(math.log2(size)))


def _magnitudes(node: Any) -> Array:
    """Return how large each entry can get nearby, even where a maximum clips it for now."""
    values = np.abs(dense(node.value))
    passes_size_on = isinstance(node, (AffAtom, *_CLIPPING, Pnorm, cp.norm1, cp.quad_over_lin))
    is_rising_power = isinstance(node, Power) and node.p.value > 0
    if node.is_affine() or not (passes_size_on or is_rising_power):
        return np.asarray(values)
    inner = [_magnitudes(arg) for arg in node.args]
    if isinstance(node, _CLIPPING):
        if any(arg.is_constant() and not arg.is_zero() for arg in node.args):
            return np.asarray(values)  # a limit other than zero is a size of the user's choosing
        return np.asarray(np.fmax(values, max(part.max() for part in inner)))
    return np.asarray(np.fmax(values, np.abs(dense(node.numeric(inner)))))


def _divided(expression: cp.Expression, unit: float) -> cp.Expression:
    return expression if unit == 1 else expression / unit
