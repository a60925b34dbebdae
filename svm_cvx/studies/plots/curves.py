"""The losses, a path over C, and a comparison of solvers, each as curves or marks."""

from typing import TYPE_CHECKING

import numpy as np

from svm_cvx.core.losses import LOSSES
from svm_cvx.core.solution import CERTIFIED, record_of
from svm_cvx.data import inputs
from svm_cvx.errors import UnsupportedError
from svm_cvx.studies.comparison import Comparison
from svm_cvx.studies.path import RegularizationPath
from svm_cvx.studies.plots.canvas import BLUE, GAPS, ORANGE, axes_or_new, finish, margin_grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARGINS = (-2, 3)  # from clearly wrong to clearly right
_POINTS = 200  # along C, besides those of the table
_LOSSES = (-0.1, 4)  # high enough to tell all five apart


def plot_losses(ax: "Axes | None" = None) -> "Axes":
    """Draw the five losses against the margin.

    Examples
    --------
    >>> len(svm_cvx.plot_losses().get_legend().get_texts())
    5
    """
    ax = axes_or_new(ax)
    margins = margin_grid(*_MARGINS)
    for name, loss in LOSSES.items():
        ax.plot(margins, loss.value(margins), label=name)
    ax.set(xlim=_MARGINS, ylim=_LOSSES)
    return finish(ax, "margin y f(x)", "loss")


def plot_path(
    path: RegularizationPath, ax: "Axes | None" = None, *, show: str = "errors"
) -> "Axes":
    """Draw the errors and the share of support vectors against C, or else alpha or w.

    For regression the errors are root mean squares, in the units of y. ``show="alpha"`` draws each
    row's alpha over C, and ``show="w"`` each weight of a linear model.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> svm_cvx.plot_path(svm_cvx.regularization_path(problem, [0.1, 1])).get_xscale()
    'log'
    """
    inputs.require_among("show", show, ("errors", "alpha", "w"))
    if path.table.empty:
        raise UnsupportedError("This path has no breakpoint, and so nothing to draw.")
    if show != "errors":
        return _plot_point(path, show, ax)
    ax = axes_or_new(ax)
    table = path.table.sort_values("C")
    if "rmse" in table:
        training_errors = table["rmse"]
    else:
        rows = int((record_of(path.solutions[0]).costs > 0).sum())
        training_errors = table["errors"] / rows
        shares = table["support_vectors"] / rows
        ax.semilogx(table["C"], shares, ".-", c="0.5", label="support vectors")
    ax.semilogx(table["C"], training_errors, ".-", c=BLUE, label="training errors")
    if path.best_C is not None:
        error = table["cv_error"]
        deviation = table["cv_std"]
        ax.semilogx(table["C"], error, ".-", c=ORANGE, label="cross-validation errors")
        ax.fill_between(
            table["C"], error - deviation, error + deviation, color=ORANGE, alpha=0.2, lw=0
        )
        ax.axvline(path.best_C, c="k", ls=":", label=f"best C = {path.best_C:.3g}")
    ax.set_ylim(bottom=0)
    return finish(ax, "C", "root mean squared error" if "rmse" in table else "share of rows")


def _plot_point(path: RegularizationPath, show: str, ax: "Axes | None") -> "Axes":
    if show == "w" and path.solutions[0].w is None:
        raise UnsupportedError('A kernel model has no w to draw. Use show="alpha".')
    values = np.array([getattr(solution, show) for solution in path.solutions])
    Cs = path.table["C"].to_numpy()
    order = np.argsort(Cs)[: np.isfinite(Cs).sum()]
    Cs, values = Cs[order], values[order]
    # A straight line in C is a curve on this axis.
    drawn = np.union1d(Cs, np.geomspace(Cs[0], Cs[-1], _POINTS))
    curves = np.column_stack([np.interp(drawn, Cs, column) for column in values.T])
    ax = axes_or_new(ax)
    ax.semilogx(drawn, curves if show == "w" else curves / drawn[:, None], lw=0.8)
    ax.set(xlabel="C", ylabel="w" if show == "w" else "alpha / C")
    return ax


def plot_comparison(comparison: Comparison, ax: "Axes | None" = None) -> "Axes":
    """Draw each row's gap against its time. Hollow marks fell short; failures are left out.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> svm_cvx.plot_comparison(svm_cvx.compare(problem, solvers=["piqp"])).get_xlabel()
    'seconds'
    """
    ax = axes_or_new(ax)
    table = comparison.table[comparison.table["status"] != "failed"]
    colours = {solver: f"C{i}" for i, solver in enumerate(table["solver"].unique())}
    markers = {"primal": "o", "hinge": "^", "dual": "s"}
    for row in table.itertuples():
        colour = colours[row.solver]
        gap = np.clip(row.relative_gap, *GAPS)
        fill = colour if row.status == CERTIFIED else "none"
        ax.loglog(row.seconds, gap, markers[row.form], color=colour, mfc=fill, ms=7)
    for solver, colour in colours.items():
        ax.plot([], [], color=colour, lw=6, label=f" {solver}")
    for form in table["form"].unique():
        ax.plot([], [], markers[form], color="0.4", label=form)
    for solution in list(comparison.solutions.values())[:1]:
        ax.axhline(solution.certificate.tol, c="k", ls=":", label="tolerance")
    return finish(ax, "seconds", "relative gap", loc="center left", bbox_to_anchor=(1, 0.5))
