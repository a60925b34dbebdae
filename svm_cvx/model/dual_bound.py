"""A lower bound on a loss's dual term, from the values of the loss alone.

The dual term is the least value of g(m) = loss(m) + u m. Since g is convex, it lies above each of
its secants outside that secant's ends. So values of g at growing distances on both sides of any
point bound it everywhere, and closely if that point is near the lowest. docs/rounding.md has more.
"""

from collections.abc import Callable

import numpy as np

from svm_cvx.data.arrays import EPS, Array

Function = Callable[[Array], Array]
WithErrors = Callable[[Array], tuple[Array, Array]]  # gives values, and the error of each

FARTHEST_MARGIN = 2.0**50  # beyond it, floats are too coarse to tell a margin of 1 from one of 0
# At the steepest slope g is level for ever, which no values could prove. A u that is lower by
# this share makes g rise many times faster than the errors of its values do.
BELOW_STEEPEST = 2.0**-40

_VALUE_ERROR = 16 * EPS  # of a value of g, as a share of its terms, beyond the loss's own error
_HALVINGS = 52  # which place the lowest point to within the first step
_FIRST_STEP = 2.0**-44  # as a share of 1 + |m|
_GROWTH = 16.0  # of each step; the bound loses about twice this many errors of a value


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
