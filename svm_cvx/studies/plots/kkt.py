"""`plot_kkt`: each row's multiplier against its margin."""

from typing import TYPE_CHECKING, Any

import numpy as np

from svm_cvx.certificate.evaluation import evaluate
from svm_cvx.core.answer import Answer
from svm_cvx.core.given_answer import checked_parts, completed
from svm_cvx.core.losses import ConvexLoss, HardMargin
from svm_cvx.core.problem import Problem, program_of
from svm_cvx.core.solution import answer_of
from svm_cvx.core.terms import CLASS_TARGET
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.models.svr import RegressionProblem
from svm_cvx.studies.plots.canvas import (
    VISIBLE,
    draw_against_curve,
    finish,
    margin_grid,
    require_drawable,
    solution_in,
)
from svm_cvx.studies.plots.tube import draw_tube_kkt

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ANY_TOL = 1e-6  # only the margins are taken from the certificate, and it needs a tolerance


def plot_kkt(
    problem: Problem,
    solution: Any = None,
    ax: "Axes | None" = None,
    *,
    w: Any = None,
    b: float = 0.0,
    alpha: Any = None,
) -> "Axes":
    """Draw each row's alpha / cost against its margin, over the curve that the optimum lies on.

    Rows off the curve break the KKT conditions and are marked. Pass a `solution`, which may be a
    fitted estimator, or anyone's `w`, `b` and `alpha` (with a kernel, no `w`). A margin of nu-SVC
    or one class is drawn as a share of rho, and regression has the residual in its place.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> ax = svm_cvx.plot_kkt(problem, w=[1], b=-1.5, alpha=[0, 0.5, 0.5, 0])
    >>> ax.get_legend().get_texts()[-1].get_text()
    'violations (2)'
    """
    program = program_of(problem)
    loss = program.loss
    if not isinstance(loss, ConvexLoss):
        raise UnsupportedError(
            "The 0/1 loss has no multipliers, and so no KKT picture. Nor has a loss that is a "
            "function, whose slope is not known."
        )
    solution = None if solution is None else solution_in(solution)
    parts = {"w": w, "b": b, "alpha": alpha}
    if solution is not None and w is None and alpha is None and not b:
        parts = {"w": answer_of(solution).w, "b": solution.b, "alpha": solution.alpha}
    elif solution is not None or alpha is None or (w is None and not program.features.kernel):
        raise InvalidProblemError("Pass either a solution, or w, b and alpha.")
    require_drawable(problem, solution)
    given: dict[str, Any] = {"w": None} | checked_parts(program, **parts)
    stated = Answer(**given, multipliers=program.zero_multipliers())
    evaluation = evaluate(program, completed(program, program.model.internal(stated)), _ANY_TOL)
    answer = evaluation.answer
    if isinstance(problem, RegressionProblem):
        return draw_tube_kkt(program, answer, evaluation.margins, ax)

    counted = program.costs > 0
    margins = evaluation.margins[counted]
    x_label = "margin y f(x)"
    if program.totals:
        margins = CLASS_TARGET + margins / program.model.unit_at(answer)
        x_label = "margin / rho"
    if isinstance(loss, HardMargin):
        u = answer.alpha[counted] / (np.abs(answer.alpha).max() or 1.0)
        y_label = "alpha / largest alpha"
    else:
        u = answer.alpha[counted] / program.costs[counted]
        y_label = "alpha / cost"
    too_high = u > -loss.derivative(margins - VISIBLE) + VISIBLE
    too_low = u < -loss.derivative(margins + VISIBLE) - VISIBLE
    off = too_high | too_low

    line = margin_grid(min(margins.min(), 0), max(margins.max(), 2))
    ax = draw_against_curve(ax, (line, -loss.derivative(line)), (margins, u), off)
    return finish(ax, x_label, y_label)
