"""`plot_boundary`: the rows, the boundary and its margins, for one feature or two."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from svm_cvx.core.problem import Problem, program_of
from svm_cvx.core.solution import BoundaryView, Solution, record_of
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.models.one_class import OneClassProblem
from svm_cvx.models.svr import RegressionProblem
from svm_cvx.studies.plots.canvas import (
    BLUE,
    ORANGE,
    RED,
    axes_or_new,
    finish,
    mark_size,
    require_drawable,
    slacks_to_draw,
    solution_in,
)
from svm_cvx.studies.plots.tube import draw_tube

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PADDING = 0.08  # of the data's range, on each side
_MOST_GROWTH = 0.25  # of that range, on each side, to take in the ends of slack lines
_SAME_SCALE = 5.0  # two features whose ranges differ by more are taken to have different units
_BAND = 1.4  # times the legend's height, which allows for its border and for a later layout
_LARGEST_BAND = 0.6  # of the height; in a tiny picture the data keep the rest
_LEGEND_COLUMNS = (3, 2, 1)  # the first that fits is taken

_GRID = 250  # scores along each side, at which a contour looks smooth
_LARGEST_HALO = 3.0  # the slack beyond which a halo stops growing
_AT_BOUND = 1 - 1e-4  # an alpha above this share of its cost is at it, but for inaccuracy
_ARROW_PLACES = 41  # tried along the boundary, for the one farthest from any row
_SCORES_SHOWN = 2.0  # with one feature, at least up to here on both sides


@dataclass(frozen=True, kw_only=True)
class Frame:
    """A rectangle, by its lower left and its upper right corner."""

    low: Array
    high: Array

    def without_padding(self) -> "Frame":
        """Return about the part that holds the rows."""
        padding = _PADDING / (1 + 2 * _PADDING) * (self.high - self.low)
        return Frame(low=self.low + padding, high=self.high - padding)

    def holds(self, points: Array) -> Array:
        """Say which points lie inside."""
        return np.asarray(((points >= self.low) & (points <= self.high)).all(axis=-1))

    def cut(self, starts: Array, ends: Array) -> Array:
        """Return the ends of lines that start inside, moved back to where they leave."""
        steps = ends - starts
        to_edge = np.where(steps > 0, self.high, self.low) - starts
        shares = np.divide(to_edge, steps, out=np.ones_like(steps), where=steps != 0)
        shortened = starts + np.minimum(shares.min(axis=1, keepdims=True), 1.0) * steps
        return np.asarray(np.clip(shortened, self.low, self.high))


def frame_around(points: Array, ends: Array) -> Frame:
    """Return a frame around all the points, and around the other ends that are not far off."""
    ranges = np.where(np.ptp(points, axis=0), np.ptp(points, axis=0), 1.0)
    low = points.min(axis=0)
    high = points.max(axis=0)
    near = np.clip(ends, low - _MOST_GROWTH * ranges, high + _MOST_GROWTH * ranges)
    both = np.vstack([points, near])
    return Frame(
        low=both.min(axis=0) - _PADDING * ranges, high=both.max(axis=0) + _PADDING * ranges
    )


def share_a_scale(X: Array) -> bool:
    """Say whether two features can be drawn on equal axes."""
    ranges = np.ptp(X, axis=0)
    return bool(ranges.max() <= _SAME_SCALE * ranges.min() or not ranges.min())


def lay_out(
    ax: "Axes", frame: Frame, *, equal: bool, axis_labels: list[str], legend: dict[str, Any]
) -> Frame:
    """Label the axes, and fit the frame in below the legend. Returns the limits of the axes."""
    figure = ax.get_figure()
    assert figure is not None
    box = ax.get_position(original=True).transformed(figure.transSubfigure)
    for columns in _LEGEND_COLUMNS:
        options: dict[str, Any] = {
            "loc": "upper center",
            "ncols": columns,
            "framealpha": 1,
            "columnspacing": 1,
        }
        finish(ax, *axis_labels, handles=list(legend.values()), labels=list(legend), **options)
        drawn = ax.get_legend()
        assert drawn is not None
        extent = drawn.get_window_extent()
        if extent.width <= box.width:
            break
    band = min(_BAND * extent.height, _LARGEST_BAND * box.height)

    pixels = np.array([box.width, box.height - band])
    units_per_pixel = (frame.high - frame.low) / pixels
    if equal:
        units_per_pixel[:] = units_per_pixel.max()
    low = (frame.low + frame.high - units_per_pixel * pixels) / 2
    high = low + units_per_pixel * [box.width, box.height]
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal" if equal else "auto")
    return Frame(low=low, high=high)


def plot_boundary(
    problem: Problem,
    solution: Any,
    ax: "Axes | None" = None,
    *,
    row_labels: Any = False,
    show_width: bool = False,
) -> "Axes":
    """Draw the rows with the boundary (solid), the margins (dashed), support vectors and slacks.

    A ring marks a support vector. With the hinge it is filled if the row is bounded, which means
    that alpha equals its cost. A slack is a line from the row to its margin, or with a kernel a
    halo that grows with it; at most 40 are drawn. The axes are equal unless one feature's range is
    over five times the other's.

    With one feature, the vertical axis is the score. Each row stands at its label, -1 or +1, and
    its slack is the line from there to the score.

    One class has a boundary and no margins. For regression it draws the tube: over the only
    feature or, with any more, over the predictions.

    Parameters
    ----------
    problem : SVCProblem or another problem
    solution : Solution, or an estimator that was fitted on the problem's rows
    ax : matplotlib Axes, optional
    row_labels : bool or list
        True writes each row's number beside it. A list gives a text for each row, or None.
    show_width : bool
        Whether to state the margin's width in the legend, and to mark it with an arrow where both
        margins are straight and in view.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0, 0], [1, 1], [3, 1], [4, 0]], [0, 0, 1, 1])
    >>> ax = svm_cvx.plot_boundary(problem, svm_cvx.solve(problem), show_width=True)
    >>> ax.get_xlabel(), ax.get_legend().get_texts()[-1].get_text()
    ('feature 1', 'margin width 2')
    """
    solution = solution_in(solution)
    require_drawable(problem, solution)
    n, d = problem.X.shape
    texts = _row_texts(row_labels, n)
    show_width = inputs.as_flag("show_width", show_width)
    if isinstance(problem, RegressionProblem):
        ax, points = draw_tube(problem, solution, ax, show_width=show_width)
        _write_beside(ax, points, texts)
        return ax
    if d > 2 or problem.kernel == "precomputed":
        given = (
            "a precomputed kernel has none" if problem.kernel == "precomputed" else f"there are {d}"
        )
        raise UnsupportedError(
            f"A boundary can be drawn for one or two features, and {given}. plot_kkt works in any "
            "dimension."
        )
    X = arrays.dense(problem.X)
    names = [
        str(name)
        for name in program_of(problem).model.feature_names or ("feature 1", "feature 2")[:d]
    ]
    signs = program_of(problem).signs
    unit = record_of(solution).view.unit
    points = X if d == 2 else np.column_stack([X, signs * _margin_scores(solution)[-1]])
    shown, slack_name = slacks_to_draw(problem, solution)
    ends = _slack_ends(problem, solution, points, shown)
    in_view = points
    if d == 1:
        reach = unit * _SCORES_SHOWN
        in_view = np.vstack([points, [points[0, 0], -reach], [points[0, 0], reach]])
    frame = frame_around(in_view, points[shown] if ends is None else ends)

    ax = axes_or_new(ax)
    size = mark_size(n)
    legend = _draw_classes(ax, problem, solution, points, size)
    legend |= _draw_support_vectors(ax, problem, solution, points, size)
    if len(shown) and ends is None:
        legend[slack_name] = _draw_halos(ax, points[shown], solution.slack[shown] / unit)
    elif len(shown):
        legend[slack_name] = _draw_slack_lines(ax)
    if show_width:
        name = f"margin width {solution.margin_width:.3g}"
        legend[name] = _draw_width(ax, solution, points, frame.without_padding())
    _write_beside(ax, points, texts)

    axis_labels = names if d == 2 else [*names, "score f(x), and label y"]
    equal = d == 2 and share_a_scale(X)
    limits = lay_out(ax, frame, equal=equal, axis_labels=axis_labels, legend=legend)
    if len(shown) and ends is not None:
        starts = points[shown]
        legend[slack_name].set_segments(np.stack([starts, limits.cut(starts, ends)], axis=1))
    _draw_scores(ax, solution, limits, d)
    return ax


def _row_texts(row_labels: Any, n: int) -> list[Any]:
    if isinstance(row_labels, bool | np.bool_):
        return list(range(n)) if row_labels else [None] * n
    if np.shape(row_labels) != (n,):
        raise InvalidProblemError(
            f"row_labels must be True, False, or a list with a text for each of the {n:,} rows."
        )
    return list(row_labels)


def _margin_scores(solution: Solution) -> list[float]:
    """Return the scores of the boundary and of any margins, from the lowest up."""
    view = record_of(solution).view
    return [0.0] if isinstance(view, BoundaryView) else [-view.unit, 0.0, view.unit]


def _slack_ends(problem: Problem, solution: Solution, points: Array, rows: Array) -> Array | None:
    """Return where each row's slack line ends, or None if no straight line leads to a margin."""
    score_changes = (program_of(problem).signs * solution.slack)[rows]
    if problem.X.shape[1] == 1:
        return np.asarray(points[rows] - np.outer(score_changes, [0, 1]))
    w = solution.w
    if w is None or not w.any():
        return None
    return np.asarray(points[rows] + np.outer(score_changes, w / (w @ w)))


def _draw_classes(
    ax: "Axes", problem: Problem, solution: Solution, points: Array, size: float
) -> dict[str, Any]:
    if isinstance(problem, OneClassProblem):
        names = ["outlier", "inlier"]
        signs = np.where(solution.roles == "outlier", -1, 1)
    else:
        names = [f"class {label}" for label in np.asarray(program_of(problem).model.classes)]
        signs = program_of(problem).signs
    legend = {}
    styles: dict[int, Any] = {
        -1: {"color": BLUE, "marker": "o"},
        1: {"color": ORANGE, "marker": "^"},
    }
    for name, (sign, style) in zip(names, styles.items(), strict=True):
        x, y = points[signs == sign].T
        legend[name] = ax.scatter(x, y, s=20 * size, lw=0, zorder=3, label=name, **style)
    return legend


def _draw_support_vectors(
    ax: "Axes", problem: Problem, solution: Solution, points: Array, size: float
) -> dict[str, Any]:
    def rings(rows: Array, label: str, **style: Any) -> Any:
        x, y = points[rows].T
        return ax.scatter(x, y, label=label, **style)

    support = solution.support
    hollow = rings(support, "support vector", s=80 * size, fc="none", ec="k", lw=0.7 * size)
    if not record_of(solution).piecewise_linear:  # a smooth loss has no rows that rest at a bound
        return {"support vector": hollow}
    is_bounded = solution.alpha[support] >= _AT_BOUND * problem.costs[support]
    legend = {}
    if not is_bounded.all():
        # However many rows there are, few are free, so these keep their full size.
        style = {"s": 80, "fc": "none", "ec": "k", "lw": 1.3, "zorder": 4}
        legend["free support vector"] = rings(support[~is_bounded], "free", **style)
    if is_bounded.any():
        style = {"s": 80 * size, "fc": "0.75", "ec": "0.45", "lw": 0.7 * size, "zorder": 2}
        legend["bounded support vector"] = rings(support[is_bounded], "bounded", **style)
    return legend


def _draw_slack_lines(ax: "Axes") -> Any:
    """Add the lines with no segments yet, since they stop at limits that depend on the legend."""
    from matplotlib.collections import LineCollection

    lines = LineCollection([], colors=RED, linewidths=0.9, zorder=3.2, label="slack")
    return ax.add_collection(lines, autolim=False)


def _draw_halos(ax: "Axes", points: Array, slack: Array) -> Any:
    areas = 100 + 200 * np.minimum(slack, _LARGEST_HALO)
    x, y = points.T
    return ax.scatter(x, y, s=areas, color=RED, alpha=0.15, lw=0, zorder=0.9, label="slack")


def _draw_width(ax: "Axes", solution: Solution, points: Array, frame: Frame) -> Any:
    """Draw an arrow across the margin, far from the rows, and return its key for the legend."""
    from matplotlib.lines import Line2D

    key = Line2D([], [], color="k", marker=r"$\leftrightarrow$", markersize=11, mew=0, ls="")
    if solution.w is None or not solution.w.any() or len(_margin_scores(solution)) == 1:
        return key
    w = np.append(solution.w, 0.0)[:2]  # with one feature, the score does not depend on the height
    to_boundary = w / (w @ w)
    to_margin = _margin_scores(solution)[-1] * to_boundary
    ranges = frame.high - frame.low
    diagonals = [
        np.linspace(frame.low, frame.high, _ARROW_PLACES),
        np.linspace(frame.low + [0, 1] * ranges, frame.low + [1, 0] * ranges, _ARROW_PLACES),
    ]
    places = np.vstack(diagonals)
    places -= np.outer(places @ w + solution.b, to_boundary)
    places = places[frame.holds(places - to_margin) & frame.holds(places + to_margin)]
    if len(places):
        clearances = [np.abs((points - place) / ranges).max(axis=1).min() for place in places]
        middle = places[np.argmax(clearances)]
        style = {"arrowstyle": "<->", "shrinkA": 0, "shrinkB": 0, "lw": 1.3}
        ax.annotate("", tuple(middle + to_margin), tuple(middle - to_margin), arrowprops=style)
    return key


def _write_beside(ax: "Axes", points: Array, texts: list[Any]) -> None:
    """Label the rows. Those at the same place share one label."""
    at_place: dict[tuple[float, float], list[str]] = {}
    for (x, y), text in zip(points, texts, strict=True):
        if text is not None:
            at_place.setdefault((x, y), []).append(str(text))
    for place, shared in at_place.items():
        offset: dict[str, Any] = {"xytext": (6, -9), "textcoords": "offset points"}
        ax.annotate(
            ", ".join(shared), place, **offset, fontsize="small", parse_math=False, zorder=4
        )


def _draw_scores(ax: "Axes", solution: Solution, limits: Frame, d: int) -> None:
    """Shade the two sides, and draw the boundary and the margins."""
    x, y = np.meshgrid(*np.linspace(limits.low, limits.high, _GRID).T)
    grid = np.column_stack([x.ravel(), y.ravel()])
    scores = solution.decision_function(grid[:, :d]).reshape(x.shape)
    ax.contourf(x, y, scores, [-np.inf, 0, np.inf], colors=[BLUE, ORANGE], alpha=0.08, zorder=0)
    levels = _margin_scores(solution)
    lines: dict[str, Any] = {
        "linestyles": ["--" if level else "-" for level in levels],
        "linewidths": [0.8 if level else 1.6 for level in levels],
    }
    ax.contour(x, y, scores, levels, colors="k", zorder=3.5, **lines)
    if d == 1:
        ax.plot(x[0], scores[0], color="0.4", lw=1.2, zorder=2.2, label="score")
