"""Hestenes and Stiefel's conjugate gradients, with a preconditioner and a deadline."""

from collections.abc import Callable

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.solvers.entry import Settings


def conjugate_gradients(
    times: Callable[[Array], Array],
    right: Array,
    *,
    precondition: Callable[[Array], Array],
    is_small: Callable[[Array], bool],
    most_steps: int,
    settings: Settings,
) -> tuple[Array, bool]:
    """Solve times(x) = right until the residual is small. Says too whether that was reached."""
    solution = np.zeros(len(right))
    residual = right.copy()
    direction = precondition(residual)
    square = residual @ direction
    for _ in range(most_steps):
        if settings.expired:
            break
        image = times(direction)
        curvature = direction @ image
        if not (square > 0 and curvature > 0):  # only rounding error is left
            break
        solution += square / curvature * direction
        residual -= square / curvature * image
        if is_small(residual):
            break
        preconditioned = precondition(residual)
        previous_square = square
        square = residual @ preconditioned
        direction = preconditioned + square / previous_square * direction
    return solution, is_small(residual)
