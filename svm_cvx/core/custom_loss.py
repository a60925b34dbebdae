"""A loss of the user's: checked, and then bounded by the values of its expression alone.

The dual term is the least value of g(m) = loss(m) + u m. Since g is convex, it lies above each of
its secants outside that secant's ends. So values of g at growing distances on both sides of any
point bound it everywhere, and closely if that point is near the lowest. docs/rounding.md has more.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom

from svm_cvx.core.loss_interface import Loss
from svm_cvx.core.losses import LOSSES, ConvexLoss, TermLoss, WrittenLoss
from svm_cvx.core.terms import Targets
from svm_cvx.data.arrays import EPS, Array, dense
from svm_cvx.errors import InvalidProblemError

FARTHEST_MARGIN = 2.0**50  # beyond it, floats are too coarse to tell a margin of 1 from one of 0
# The margins at which a loss is checked: closely where losses bend, and sparsely out to 100.
_FAR_MARGINS = np.geomspace(4, 100, 15)
_MARGINS = np.concatenate([-_FAR_MARGINS[::-1], np.linspace(-3.9, 3.9, 313), _FAR_MARGINS])
_DISTANT_MARGINS = np.geomspace(100, FARTHEST_MARGIN, 30)
_EVEN_SLOPES = 41  # values of u that are checked besides the slopes at those margins
_STEP_ERROR = 2 * EPS  # of one function's value; NumPy's and SciPy's are within a last digit or two
_TOO_HIGH = 1e-11  # a dual term may exceed its bound only by rounding
_TOO_LOW = 1e-9  # one that falls short only loosens the lower bound, so it gets more room

Function = Callable[[Array], Array]
WithErrors = Callable[[Array], tuple[Array, Array]]  # gives values, and the error of each

# At the steepest slope g is level for ever, which no values could prove. A u that is lower by
# this share makes g rise many times faster than the errors of its values do.
BELOW_STEEPEST = 2.0**-40

_VALUE_ERROR = 16 * EPS  # of a value of g, as a share of its terms, beyond the loss's own error
_HALVINGS = 52  # which place the lowest point to within the first step
_FIRST_STEP = 2.0**-44  # as a share of 1 + |m|
_GROWTH = 16.0  # of each step; the bound loses about twice this many errors of a value


class CustomLoss(ConvexLoss):
    """Passes each call on to the user's `Loss`, so that no name of theirs meets one of ours."""

    def __init__(self, loss: Loss) -> None:
        self._loss = loss
        self.name = loss.name
        self.dual_limit = loss.dual_limit

    @property
    def argument(self) -> Loss:
        return self._loss

    def value(self, margins: Array) -> Array:
        return self._loss.value(margins)

    def derivative(self, margins: Array) -> Array:
        return self._loss.derivative(margins)

    def second_derivative(self, margins: Array) -> Array:
        return self._loss.second_derivative(margins)

    def dual(self, u: Array) -> Array:
        return self._loss.dual(u)

    def expression(self, margins: cp.Expression) -> cp.Expression:
        return self._loss.expression(margins)

    def dual_expression(self, u: cp.Expression) -> cp.Expression:
        return self._loss.dual_expression(u)

    @cached_property
    def for_proof(self) -> ConvexLoss:
        return _Expressed(self._loss)


class _Expressed(CustomLoss):
    """The loss as `expression` states it, which CVXPY has proved convex.

    Both bounds come from its values. The user's other formulas serve only to find an answer.
    """

    def __init__(self, loss: Loss) -> None:
        super().__init__(loss)
        with np.errstate(all="ignore"):
            steepest = -loss.derivative(np.array([-FARTHEST_MARGIN]))[0]
        self.dual_limit = float(np.fmin(loss.dual_limit, steepest)) * (1 - BELOW_STEEPEST)

    def value(self, margins: Array) -> Array:
        """Return the loss from above, as P needs it."""
        values, errors = _expressed(self._loss, margins)
        return np.asarray(values + errors)

    def value_bounds(self, margins: Array, targets: Targets) -> tuple[Array, Array]:
        values, errors = _expressed(self._loss, margins)
        return values - errors, values + errors

    def dual(self, u: Array) -> Array:
        return dual_bound(partial(_expressed, self._loss), self.derivative, u)


@np.errstate(all="ignore")
def _expressed(loss: Loss, margins: Array) -> tuple[Array, Array]:
    """Return the values of `expression`, and how far rounding may have moved each."""
    return _with_errors(loss.expression(cp.Constant(margins)))


def _with_errors(node: cp.Expression) -> tuple[Array, Array]:
    """Evaluate each function again with each argument moved by that argument's error.

    So terms that cancel, as in ``logistic(m) - m``, leave their errors in the result.
    """
    if not isinstance(node, Atom):
        value = np.asarray(dense(node.value), float)
        return value, _own_error(value)
    arguments, errors = zip(*map(_with_errors, node.args), strict=True)
    value = np.asarray(node.numeric(list(arguments)), float)
    total = _own_error(value)
    for place, error in enumerate(errors):
        effect = np.zeros_like(value)
        for move in (-error, error):
            moved = list(arguments)
            moved[place] = arguments[place] + move
            effect = np.fmax(effect, np.abs(node.numeric(moved) - value))  # NaN is off the domain
        total = total + effect
    return value, total


def _own_error(value: Array) -> Array:
    return np.where(np.isfinite(value), _STEP_ERROR * np.abs(value), 0.0)


def is_function(loss: Any) -> bool:
    """Say whether this argument is a loss in one line. A CVXPY atom, such as cp.abs, is a class."""
    is_loss_class = isinstance(loss, type) and issubclass(loss, Loss)
    return callable(loss) and not (isinstance(loss, Loss) or is_loss_class)


def checked_loss(loss: Any) -> TermLoss:
    """Check a loss that is not the name of a built-in one."""
    if is_function(loss):
        return WrittenLoss(loss)
    if not isinstance(loss, Loss):
        raise InvalidProblemError(
            f"Unknown loss {loss!r}. Use one of {', '.join(LOSSES)}, a function of the margins, or "
            "an instance of a subclass of svm_cvx.Loss."
        )
    _check(loss)
    # A registered solver is handed the built-in objects, and may pass them back.
    built_in: dict[type, TermLoss] = {type(known): known for known in LOSSES.values()}
    return built_in.get(type(loss)) or CustomLoss(loss)


def _check(loss: Loss) -> None:
    """Refuse a loss whose methods disagree, since no solver could then reach its optimum."""

    def require(condition: Array | bool, fault: str) -> None:
        if not np.all(condition):
            raise InvalidProblemError(f"The loss {loss.name!r} is not usable: {fault}.")

    margins = _MARGINS.copy()
    values = loss.value(margins)
    steepness = -loss.derivative(margins)
    require(values >= 0, "value must be non-negative")
    require(steepness >= 0, "it must not increase with the margin")
    require(steepness <= loss.dual_limit, "its slope is steeper than dual_limit")
    require(loss.second_derivative(margins) >= 0, "second_derivative must be non-negative")

    largest_u = min(loss.dual_limit, 2 * steepness.max())
    u = np.append(steepness, np.linspace(0, largest_u, _EVEN_SLOPES))
    bounds = values + np.outer(u, margins)  # a row for each u, and a column for each margin
    sizes = 1 + values + np.abs(bounds - values)
    excess = (loss.dual(u)[:, None] - bounds) / sizes
    require(excess <= _TOO_HIGH, "dual(u) exceeds value(m) + u m, so it would not be a lower bound")
    require(np.diag(excess) >= -_TOO_LOW, "dual(u) must equal value(m) + u m at u = -derivative(m)")

    x = cp.Variable(2)
    for name in ("expression", "dual_expression"):
        stated = getattr(loss, name)(x)
        require(isinstance(stated, cp.Expression), f"{name} must return a CVXPY expression")
        unknowns = {leaf.id for leaf in stated.variables() + stated.parameters()}
        require(unknowns <= {x.id}, f"{name} may hold no variable or parameter of its own")
        require(stated.shape == x.shape, f"{name} must have one entry for each of its argument's")
    require(loss.expression(x).is_convex(), "CVXPY does not find expression convex")
    require(loss.dual_expression(x).is_concave(), "CVXPY does not find dual_expression concave")
    expressed, _ = _expressed(loss, margins)
    require(np.allclose(expressed, values), "expression and value differ")
    expressed = loss.dual_expression(cp.Constant(u)).value
    require(np.allclose(expressed, loss.dual(u)), "dual_expression and dual differ")

    # A convex function that does not rise at the far end does not rise anywhere before it.
    distant, _ = _expressed(loss, _DISTANT_MARGINS)
    require(distant >= 0, "expression must be non-negative at large margins too")
    require(
        distant <= (1 + _TOO_HIGH) * values[-1] + _TOO_HIGH, "it must not increase with the margin"
    )
    ends = loss.expression(cp.Constant([-FARTHEST_MARGIN, FARTHEST_MARGIN]))
    with np.errstate(all="ignore"):
        is_defined = all(condition.value() for condition in ends.domain)
    require(is_defined, "expression must be defined at every margin")


@np.errstate(all="ignore")
def dual_bound(value: WithErrors, derivative: Function, u: Array) -> Array:
    """Bound the least value(m) + u m for a convex `value` that is never negative.

    `derivative` only says where to look, so a wrong one loosens the bound and cannot falsify it.
    """
    bounds = np.zeros(len(u))
    slopes, places = np.unique(u[u != 0], return_inverse=True)
    if len(slopes):
        centre = _lowest_point(derivative, slopes)
        sides = [_bound_on_side(value, slopes, centre, side) for side in (-1.0, 1.0)]
        bounds[u != 0] = np.minimum(*sides)[places]
    return bounds


def _lowest_point(derivative: Function, u: Array) -> Array:
    """Find where the slope is -u by bisection, in asinh(m) so that every size of m is as easy."""
    radius = float(np.arcsinh(FARTHEST_MARGIN / _GROWTH))
    middle = np.zeros(len(u))
    for _ in range(_HALVINGS):
        radius /= 2
        middle += np.where(derivative(np.sinh(middle)) + u < 0, radius, -radius)
    return np.asarray(np.sinh(middle))


def _bound_on_side(value: WithErrors, u: Array, centre: Array, side: float) -> Array:
    """Walk away from the centre until g is proved to rise, and bound it on each step."""

    def enclose(margins: Array) -> tuple[Array, Array]:
        losses, loss_errors = value(margins)
        error = loss_errors + _VALUE_ERROR * u * (1 + np.abs(margins))
        low = (1 - _VALUE_ERROR) * losses + u * margins - error
        high = (1 + _VALUE_ERROR) * losses + u * margins + error
        return low, high

    step = _FIRST_STEP * (1 + np.abs(centre))
    behind = centre - side * step
    here = centre
    _, high_behind = enclose(behind)
    bound = np.full(len(u), np.inf)
    walking = np.ones(len(u), bool)
    while walking.any():
        low, high = enclose(here)
        least_slope = (low - high_behind) / np.abs(here - behind)
        ahead = np.clip(centre + side * step, -FARTHEST_MARGIN, FARTHEST_MARGIN)
        on_step = low + np.minimum(least_slope, 0.0) * np.abs(ahead - here)
        rises = least_slope >= 0
        is_lost = (ahead == here) & ~rises
        if side > 0:  # no loss is negative, so from here on g is at least u m
            on_step = np.where(is_lost, (1 - EPS) * u * here, on_step)
        else:
            on_step = np.where(is_lost, -np.inf, on_step)
        bound = np.where(walking, np.minimum(bound, on_step), bound)
        walking &= ~(rises | is_lost)
        behind, here, high_behind = here, ahead, high
        step = _GROWTH * step
    return bound
