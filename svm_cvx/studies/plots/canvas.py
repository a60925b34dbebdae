"""What the pictures share: colours, axes and labels."""

from typing import TYPE_CHECKING, Any

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError
from svm_cvx.model.terms import CLASS_TARGET
from svm_cvx.pipeline.solution import Solution
from svm_cvx.problems.svc import SVCProblem, instance_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The first two are Okabe and Ito's, which colour-blind readers can tell apart.
BLUE = "#0072b2"
ORANGE = "#e69f00"
RED = "#d7191c"

VISIBLE = 1e-3  # a slack or a violation below this would not show, and may be a solver's trace
GAPS = (1e-16, 10)  # a gap outside this range, such as 0 or infinity, is drawn at its end

_CURVE_POINTS = 501  # about one for each pixel
_JUST_BELOW = 1e-9  # so that a jump at the margin is drawn upright


def margin_grid(low: float, high: float) -> Array:
    """Return margins to draw a curve over, with one on either side of the kink."""
    kink = [CLASS_TARGET - _JUST_BELOW, CLASS_TARGET]
    return np.sort(np.append(np.linspace(low, high, _CURVE_POINTS), kink))


def require_drawable(problem: SVCProblem, solution: Solution | None) -> None:
    """Refuse rows that are not at hand, and a solution of other rows."""
    rows = instance_of(problem).rows
    rows.require_in_memory("This picture shows every row, so it needs them in memory.")
    if solution is not None and len(solution.alpha) != rows.n:
        raise InvalidProblemError("The solution is of another problem: their rows differ.")


def axes_or_new(ax: "Axes | None") -> "Axes":
    """Return the user's Axes, or those of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def finish(ax: "Axes", x_label: str, y_label: str, **legend_options: Any) -> "Axes":
    """Label the picture. Users' names are plain text, even with dollar signs in them."""
    texts = [ax.set_xlabel(x_label), ax.set_ylabel(y_label)]
    if ax.get_legend_handles_labels()[0]:
        texts += ax.legend(fontsize="small", **legend_options).get_texts()
    for text in texts:
        text.set_parse_math(False)
    return ax
