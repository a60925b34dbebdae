"""The pictures of a regression: its rows in the tube, and its multipliers against its residuals."""

from typing import TYPE_CHECKING, Any

import numpy as np

from svm_cvx.core.answer import Answer
from svm_cvx.core.problem import program_of
from svm_cvx.core.program import Program
from svm_cvx.core.solution import Solution, TubeView
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.models.svr import RegressionProblem
from svm_cvx.studies.plots.canvas import (
    BLUE,
    CURVE_POINTS,
    RED,
    VISIBLE,
    axes_or_new,
    draw_against_curve,
    finish,
    mark_size,
    slacks_to_draw,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_tube(
    problem: RegressionProblem, solution: Solution, ax: "Axes | None", *, show_width: bool
) -> tuple["Axes", Array]:
    """Draw the targets against the only feature or, with more, against the predictions.

    Returns the rows' places too.
    """
    epsilon = solution.epsilon
    assert epsilon is not None
    y = problem.y
    predictions = y - solution.margins
    has_one_feature = problem.X.shape[1] == 1 and problem.kernel != "precomputed"
    x = arrays.dense(problem.X)[:, 0] if has_one_feature else predictions
    line = np.linspace(x.min(), x.max(), CURVE_POINTS)
    fit = solution.predict(line[:, None]) if has_one_feature else line

    ax = axes_or_new(ax)
    size = mark_size(len(y))
    name = f"tube, of width {2 * epsilon:.3g}" if show_width else "tube"
    ax.fill_between(line, fit - epsilon, fit + epsilon, color=BLUE, alpha=0.15, lw=0, label=name)
    ax.plot(line, np.column_stack([fit - epsilon, fit + epsilon]), "k--", lw=0.8, zorder=3.5)
    ax.plot(line, fit, "k", lw=1.6, zorder=3.5, label="fit")
    ax.scatter(x, y, s=20 * size, color=BLUE, lw=0, zorder=3, label="rows")
    support = solution.support
    rings: dict[str, Any] = {"s": 80 * size, "fc": "none", "ec": "k", "lw": 0.7 * size}
    ax.scatter(x[support], y[support], label="support vector", **rings)

    shown, name = slacks_to_draw(problem, solution)
    if len(shown):
        edges = (predictions + epsilon * np.sign(solution.margins))[shown]
        ax.vlines(x[shown], edges, y[shown], color=RED, lw=0.9, zorder=3.2, label=name)
    feature = str((program_of(problem).model.feature_names or ["feature 1"])[0])
    finish(ax, feature if has_one_feature else "prediction", "target")
    return ax, np.column_stack([x, y])


def draw_tube_kkt(program: Program, answer: Answer, margins: Array, ax: "Axes | None") -> "Axes":
    """Draw each row's (alpha - alpha*) / cost against its residual, for an internal answer."""
    model = program.model
    view = model.view(answer)
    assert isinstance(view, TubeView)
    costs = program.row_costs
    counted = costs > 0
    residuals = model.row_margins(program, answer, margins)[counted]
    u = model.stated(answer).alpha[counted] / costs[counted]
    epsilon = view.epsilon

    def optimal(residuals: Array) -> Array:
        above = -program.convex_loss.slopes(epsilon - residuals, 0.0)
        below = -program.convex_loss.slopes(epsilon + residuals, 0.0)
        return np.asarray(2 * view.quantile * above - 2 * (1 - view.quantile) * below)

    blur = VISIBLE * view.unit
    allowed = VISIBLE * (1.0 if program.loss.piecewise_linear else view.unit)
    off = (u > optimal(residuals + blur) + allowed) | (u < optimal(residuals - blur) - allowed)
    reach = max(np.abs(residuals).max(), 2 * epsilon, blur)
    kinks = np.add.outer([-epsilon, epsilon], [-VISIBLE * blur, VISIBLE * blur])
    line = np.sort(np.append(np.linspace(-reach, reach, CURVE_POINTS), kinks))
    ax = draw_against_curve(ax, (line, optimal(line)), (residuals, u), off)
    return finish(ax, "residual y - f(x)", "(alpha - alpha*) / cost")
