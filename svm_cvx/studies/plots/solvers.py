"""The two pictures of a paper on solvers: convergence, and a performance profile."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from svm_cvx.core.solution import Solution
from svm_cvx.errors import InvalidProblemError
from svm_cvx.solvers.custom import among
from svm_cvx.solving.history import RESULT
from svm_cvx.studies.benchmarking import Benchmark, labels_of, solved_seconds
from svm_cvx.studies.plots.canvas import GAPS, axes_or_new, finish

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STYLES = ("-", "--", "-.", ":")  # one for each round of the colours, and for print in grey
_COLOURS = 10  # in matplotlib's cycle
_BEYOND = 2.0  # a profile runs on this factor past its last step, so that the step shows


def plot_convergence(
    solutions: Solution | Iterable[Solution] | Mapping[str, Solution],
    ax: "Axes | None" = None,
    *,
    x: str = "seconds",
    y: str = "gap",
) -> "Axes":
    """Draw the history of one traced solution or of several. A star marks a polished result.

    Parameters
    ----------
    solutions : Solution, list or dict
        From ``solve(..., trace=True)``. A dict's keys are the labels.
    x : "seconds" or "iteration"
    y : "gap" or "bounds"
        The relative gap on a logarithmic axis, or the upper bound with the lower one dashed.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> svm_cvx.plot_convergence(svm_cvx.solve(problem, solver="ipm", trace=True)).get_yscale()
    'log'
    """
    among("x", [x], ("seconds", "iteration"))
    among("y", [y], ("gap", "bounds"))
    traced = _labelled(solutions)
    ax = axes_or_new(ax)
    for number, (label, solution) in enumerate(traced):
        history: Any = solution.history
        history = history.assign(gap=history["relative_gap"].clip(*GAPS))
        own = history[history["stage"] != RESULT]
        last = history[history["stage"] == RESULT]
        colour = f"C{number}"
        column = "gap" if y == "gap" else "primal_objective"
        ax.plot(own[x], own[column], ".-", color=colour, label=f" {label}")
        if y == "bounds":
            ax.plot(own[x], own["dual_objective"], ".--", color=colour)
        if len(last):
            ax.plot(last[x], last[column], "*", color=colour, ms=10)
    if x == "seconds":  # solvers can be many powers of ten apart
        ax.set_xscale("log")
    if y == "bounds":
        return finish(ax, x, "upper and lower bound")
    ax.axhline(traced[0][1].certificate.tol, c="k", ls=":", label="tolerance")
    ax.set_yscale("log")
    return finish(ax, x, "relative gap")


def plot_profile(study: Benchmark, ax: "Axes | None" = None) -> "Axes":
    """Draw the performance profile of Dolan and Moré.

    A solver's curve is the share of the problems that it solved within a factor of the fastest.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> study = svm_cvx.benchmark({"line": problem}, solvers=["ipm", "smo"])
    >>> len(svm_cvx.plot_profile(study).get_lines())
    2
    """
    if not isinstance(study, Benchmark):
        raise InvalidProblemError(f"Expected the result of benchmark, not {type(study).__name__}.")
    ax = axes_or_new(ax)
    seconds = solved_seconds(study)
    ratios = seconds.div(seconds.min(axis=1), axis=0).to_numpy()
    end = _BEYOND * np.nanmax(ratios, initial=1.0)
    for number, (label, own) in enumerate(zip(labels_of(seconds), ratios.T, strict=True)):
        factors = np.unique([1.0, *own[~np.isnan(own)], end])
        shares = (own[:, None] <= factors).mean(axis=0)
        style = _STYLES[(number + number // _COLOURS) % len(_STYLES)]
        ax.step(factors, shares, style, where="post", label=f" {label}")
    ax.set(xscale="log", xlim=(1, end), ylim=(-0.02, 1.02))
    legend = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
    return finish(ax, "time over the fastest solver's", "share of problems solved", **legend)


def _labelled(solutions: Any) -> list[tuple[str, Solution]]:
    given = solutions.values() if isinstance(solutions, Mapping) else solutions
    traced = list(given) if isinstance(given, Iterable) else [given]
    if not traced or any(getattr(solution, "history", None) is None for solution in traced):
        raise InvalidProblemError("There is no history to draw. Use solve(problem, trace=True).")
    labels = solutions if isinstance(solutions, Mapping) else [s.solver for s in traced]
    return list(zip(map(str, labels), traced, strict=True))
