"""`solve`, which is a batch of one."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from svm_cvx.core.problem import Problem, program_of
from svm_cvx.core.program import Program
from svm_cvx.core.solution import Result, Solution
from svm_cvx.errors import InvalidProblemError
from svm_cvx.runtime.progress import showing_progress
from svm_cvx.solving.advice import warn_if_uncertified
from svm_cvx.solving.batch import Batch, solve_batch
from svm_cvx.solving.declarations.declaration import Declaration, source_of
from svm_cvx.solving.declarations.solve import DeclaredSolvers, require_solvable, solve_declared
from svm_cvx.solving.plan import Reduce
from svm_cvx.solving.request import checked_request


def solve(
    problem: Problem | Declaration,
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
    problem : SVCProblem, SVRProblem, NuSVCProblem, NuSVRProblem, OneClassProblem or Declaration
        A declaration goes to a CVXPY solver as it stands, with no collapse, polish or start, and
        its variables get the answer's values. Its status is at best "checked", which is no proof.
    form : "auto", "primal", "hinge" or "dual"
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
        Whether the solver's answer may be refined by an exact solve of its active set.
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
        If the solver raised an exception, that is this one's cause.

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
    problem: Problem | Declaration, *, start: Solution | None = None, **arguments: Any
) -> Solution:
    """Do what `solve` does, for callers that report the status themselves."""
    request = checked_request(**arguments)
    if start is not None and not isinstance(start, Solution):
        raise InvalidProblemError(f"start must be an earlier Solution, not {type(start).__name__}.")
    if not isinstance(problem, Declaration):
        starts = None if start is None else [Result(start)]
        [result] = solve_batch(Batch.of(problem), request, starts)
        return result.solution

    settings = request.settings(program_behind(problem))
    require_solvable(problem, [] if request.form == "auto" else [request.form], request.reduce)
    registry = DeclaredSolvers(problem)
    solvers = registry.automatic() if request.is_automatic else [registry.named(request.solver)]
    return solve_declared(problem, solvers, settings, trace=request.trace)


def program_behind(problem: Problem | Declaration) -> Program:
    """Return a problem's program, or that of the problem which a declaration came from."""
    return program_of(source_of(problem).problem if isinstance(problem, Declaration) else problem)
