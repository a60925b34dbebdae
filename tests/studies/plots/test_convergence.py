import numpy as np
import pytest

import svm_cvx
from svm_cvx import SVCProblem, plot_convergence, solve
from tests.support import blobs

PROBLEM = SVCProblem(*blobs())


def traced(solver):
    return solve(PROBLEM, solver=solver, polish=False, trace=True)


def test_each_solution_is_a_curve_of_its_gaps_under_its_own_label():
    runs = {"_first $x$": traced("ipm"), "second": traced("cd")}
    ax = plot_convergence(runs, x="iteration")
    for line, solution in zip(ax.get_lines(), runs.values(), strict=False):
        np.testing.assert_allclose(
            line.get_xydata(), solution.history[["iteration", "relative_gap"]]
        )
    texts = ax.get_legend().get_texts()
    assert [text.get_text().strip() for text in texts] == [*runs, "tolerance"]
    assert not texts[0].get_parse_math()


def test_both_bounds_can_be_drawn():
    solution = traced("ipm")
    upper, lower = plot_convergence(solution, y="bounds").get_lines()
    np.testing.assert_allclose(upper.get_ydata(), solution.history["primal_objective"])
    np.testing.assert_allclose(lower.get_ydata(), solution.history["dual_objective"])


def test_a_solution_with_no_trace_and_a_wrong_axis_are_refused():
    with pytest.raises(svm_cvx.InvalidProblemError, match="trace=True"):
        plot_convergence([solve(PROBLEM)])
    with pytest.raises(svm_cvx.InvalidProblemError, match="seconds, iteration"):
        plot_convergence(traced("ipm"), x="time")
