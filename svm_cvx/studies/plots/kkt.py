"""`plot_kkt`: each row's multiplier against its margin."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from svm_cvx.certificate.evaluation import evaluate
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.model.answer import Answer
from svm_cvx.model.given_answer import checked_parts
from svm_cvx.model.term_loss import ConvexLoss
from svm_cvx.pipeline.solution import Solution, answer_of
from svm_cvx.problems.svc import SVCProblem, instance_of
from svm_cvx.studies.plots.canvas import (
    BLUE,
    RED,
    VISIBLE,
    axes_or_new,
    finish,
    margin_grid,
    require_drawable,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ANY_TOL = 1e-6  # only the margins are taken from the certificate, and it needs a tolerance


def plot_kkt(
    problem: SVCProblem,
    solution: Solution | None = None,
    ax: "Axes | None" = None,
    *,
    w: Any = None,
    b: float = 0.0,
    alpha: Any = None,
) -> "Axes":
    """Draw each row's alpha / cost against its margin, over the curve that the optimum lies on.

    Rows off the curve break the KKT conditions and are marked. Pass a `solution`, or anyone's
    `w`, `b` and `alpha` (with a kernel, no `w`).

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> ax = svm_cvx.plot_kkt(problem, w=[1], b=-1.5, alpha=[0, 0.5, 0.5, 0])
    >>> ax.get_legend().get_texts()[-1].get_text()
    'violations (2)'
    """
    instance = instance_of(problem)
    loss = instance.loss
    if not isinstance(loss, ConvexLoss):
        raise UnsupportedError("The 0/1 loss has no multipliers, and so no KKT picture.")
    parts = {"w": w, "b": b, "alpha": alpha}
    if solution is not None and w is None and alpha is None and not b:
        parts = {"w": answer_of(solution).w, "b": solution.b, "alpha": solution.alpha}
    elif solution is not None or alpha is None or (w is None and not instance.features.kernel):
        raise InvalidProblemError("Pass either a solution, or w, b and alpha.")
    require_drawable(problem, solution)
    given: dict[str, Any] = {"w": None} | checked_parts(instance, **parts)
    answer = Answer(**given, multipliers=instance.zero_multipliers())

    counted = instance.costs > 0
    margins = evaluate(instance, answer, _ANY_TOL).margins[counted]
    if math.isinf(problem.C):
        u = answer.alpha[counted] / (np.abs(answer.alpha).max() or 1.0)
        y_label = "alpha / largest alpha"
    else:
        u = answer.alpha[counted] / instance.costs[counted]
        y_label = "alpha / cost"
    too_high = u > -loss.derivative(margins - VISIBLE) + VISIBLE
    too_low = u < -loss.derivative(margins + VISIBLE) - VISIBLE
    off = too_high | too_low

    ax = axes_or_new(ax)
    line = margin_grid(min(margins.min(), 0), max(margins.max(), 2))
    ax.plot(line, -loss.derivative(line), c="0.7", zorder=1, label="optimality")
    ax.scatter(margins[~off], u[~off], s=14, color=BLUE, alpha=0.6, lw=0, label="rows")
    ax.scatter(margins[off], u[off], color=RED, marker="x", label=f"violations ({off.sum()})")
    return finish(ax, "margin y f(x)", y_label)
