"""`solve`, which is a batch of one."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import cvxpy as cp

from svm_cvx.core.problem import Problem
from svm_cvx.core.solution import Result, Solution
from svm_cvx.errors import InvalidProblemError
from svm_cvx.runtime.progress import showing_progress
from svm_cvx.solving.advice import warn_if_uncertified
from svm_cvx.solving.batch import Batch, solve_batch
from svm_cvx.solving.declarations.declaration import Declaration
from svm_cvx.solving.plan import Reduce
from svm_cvx.solving.programs.solve import solve_stated
from svm_cvx.solving.request import Start, checked_request


def solve(
    problem: Problem | Declaration | cp.Problem,
    *,
    form: str = "auto",
    solver: str = "auto",
    tol: float = 1e-6,
    time_limit: float | None = None,
    reduce: Reduce = "auto",
    polish: bool = True,
    start: Solution | None = None,
    solver_options: Mapping[str, Any] | None = None,
    trace: bool = False,
    verbose: bool = False,
) -> Solution:
    """Solve a problem and certify the answer, or warn that it is not certified.

    Parameters
    ----------
    problem : SVCProblem or another problem, or a program
        A program is any convex `cvxpy.Problem`, or a `Declaration`. Its variables get the answer's
        values, and its constraints their multipliers, as in CVXPY. If it is shaped like an SVM, it
        goes to "ipm", and otherwise to a CVXPY solver. It takes no hint from `start`.
    form : "auto", "primal", "hinge" or "dual"
        A program has the form "cone" and, if it is shaped like an SVM, those three.
    solver : "auto" or a name from `list_solvers`
        A named form or solver is the one that runs. "auto" picks by the problem's shape and,
        if the certificate fails, tries the next; `Solution.attempts` records each try.
    tol : float
        The largest relative gap and feasibility residual that count as certified.
    time_limit : float, optional
        Seconds for the whole call, after which the best answer so far is returned with its gap.
        The 0/1 loss has 60 by default.
    reduce : "auto", True or False
        Whether to collapse the rows far from the margin before the solver sees them. False also
        keeps all the columns of a wide problem with L1.
    polish : bool
        Whether the solver's answer may be refined by an exact solve of its active set or, for a
        program, by solving again in the units that the answer shows.
    start : Solution, optional
        A solution of a similar problem, as a hint for the collapse and the native solvers.
    solver_options : dict, optional
        Passed to the named solver.
    trace : bool
        Whether to certify the solver's iterates too, for `Solution.history`. That time counts in no
        `seconds` or `time_limit`.
    verbose : bool
        Whether to print a line of progress each second, to standard error.

    Raises
    ------
    UnsupportedError
        If the form or solver cannot take this problem.
    InfeasibleError, NotSeparableError
        If the problem is proved to have no feasible point.
    SolverFailedError
        If no attempt returned a point. With solver="auto", a feasible constant stands in instead.
        If the solver raised an exception, that is this one's cause. An unbounded program raises it
        too, and the message says whether that is proved.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> solution = svm_cvx.solve(problem, form="dual", solver="osqp")
    >>> solution.status, solution.w.round(6), round(solution.b, 6)
    ('certified', array([1.]), -2.0)
    """
    with showing_progress(verbose) if verbose else nullcontext():
        solution = solve_quietly(
            problem,
            form=form,
            solver=solver,
            tol=tol,
            time_limit=time_limit,
            reduce=reduce,
            polish=polish,
            start=start,
            solver_options=solver_options,
            trace=trace,
        )
    warn_if_uncertified(solution, stacklevel=3)
    return solution


def solve_quietly(
    problem: Problem | Declaration | cp.Problem, *, start: Solution | None = None, **arguments: Any
) -> Solution:
    """Do what `solve` does, for callers that report the status themselves."""
    request = checked_request(**arguments)
    if start is not None and not isinstance(start, Solution):
        raise InvalidProblemError(f"start must be an earlier Solution, not {type(start).__name__}.")
    if isinstance(problem, Declaration | cp.Problem):
        return solve_stated(problem, request)
    starts = None if start is None else [Start(Result(start))]
    [result] = solve_batch(Batch.of(problem), request, starts)
    return result.solution
