"""`solve`: check its arguments, make the plans, and try them."""

import math
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from svm_cvx.certificate.infeasibility.refusals import require_consistent
from svm_cvx.certificate.zero import flat_fit
from svm_cvx.core.answer import Answer
from svm_cvx.core.problem import Problem, program_in
from svm_cvx.core.program import Program, internal_answer
from svm_cvx.core.report import PASSED
from svm_cvx.core.solution import Solution, record_of
from svm_cvx.data import inputs
from svm_cvx.data.arrays import is_lazy
from svm_cvx.errors import (
    InvalidProblemError,
    UnsupportedError,
)
from svm_cvx.runtime import clock
from svm_cvx.runtime.parallel import one_blas_thread
from svm_cvx.solvers.entry import Settings, Solver
from svm_cvx.solvers.registry import find_solver
from svm_cvx.solvers.transforms import Plan
from svm_cvx.solving.advice import (
    advice_on,
    advice_without_point,
    no_point_error,
    warn_if_uncertified,
)
from svm_cvx.solving.attempts import Outcome, Workbench, make_solution
from svm_cvx.solving.declarations.declaration import Declaration, source_of
from svm_cvx.solving.declarations.solve import DeclaredSolvers, require_solvable, solve_declared
from svm_cvx.solving.history import History
from svm_cvx.solving.intercept import centred
from svm_cvx.solving.plan import Reduce, make_plans
from svm_cvx.solving.stand_in import (
    choose,
    flat_outcome,
)

_AT_BOUND = 1 - 1e-6  # an alpha above this share of its cost is at it, but for inaccuracy
_THREADED_ENTRIES = 20_000_000  # from here on, passes over X outweigh the small BLAS calls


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
    problem: Problem | Program | Declaration,
    *,
    form: str = "auto",
    solver: str | Solver = "auto",
    tol: float = 1e-6,
    time_limit: float | None = None,
    reduce: Reduce = "auto",
    polish: bool = True,
    start: Solution | None = None,
    solver_options: Mapping[str, Any] | None = None,
    trace: bool = False,
) -> Solution:
    """Do what `solve` does, for callers that report the status themselves."""
    began = clock.now()
    program = program_behind(problem)
    options = checked_options(solver_options, None if solver == "auto" else find_solver(solver))
    settings = make_settings(program, tol, time_limit)
    if start is not None or options:
        settings = replace(settings, start=_hint(program, start), options=options)
    settings = replace(settings, polish=inputs.as_flag("polish", polish))
    trace = inputs.as_flag("trace", trace)
    if isinstance(problem, Declaration):
        require_solvable(problem, [] if form == "auto" else [form], reduce)
        registry = DeclaredSolvers(problem)
        solvers = registry.automatic() if solver == "auto" else [registry.named(solver)]
        return solve_declared(problem, solvers, settings, trace=trace)

    plans = make_plans(program, form, solver, reduce)
    solution, outcomes = solve_by_plans(
        program,
        plans,
        settings,
        began=began,
        automatic=solver == "auto",
        trace=trace,
    )
    if solution is None:
        last = outcomes[-1]
        advice = "The fault is in the registered function, or in what it returned."
        if not last.plan.solver.is_function:
            advice = advice_without_point(program, settings, automatic=solver == "auto")
        cause = last.failure.__cause__ if last.failure else None
        raise no_point_error([outcome.attempt for outcome in outcomes], advice) from cause
    return solution


def program_behind(problem: Problem | Program | Declaration) -> Program:
    """Return a problem's program, or that of the problem which a declaration came from."""
    return program_in(source_of(problem).problem if isinstance(problem, Declaration) else problem)


def make_settings(program: Program, tol: float, time_limit: float | None) -> Settings:
    """Check `tol` and `time_limit`, and start the clock."""
    deadline = clock.now() + checked_time_limit(program, time_limit)
    return Settings(tol=inputs.as_number("tol", tol, 0, 1), deadline=deadline)


def checked_time_limit(program: Program, time_limit: float | None) -> float:
    """Return the seconds that a solve may take."""
    if time_limit is None:
        return program.loss.default_seconds
    return math.inf if time_limit == math.inf else inputs.as_number("time_limit", time_limit, 0)


def checked_options(given: Mapping[str, Any] | None, solver: Solver | None) -> dict[str, Any]:
    """Return the options for a solver, or for "auto" if it is None."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InvalidProblemError(f"solver_options must be a dict, not {given!r}.")
    if solver is None:
        raise UnsupportedError('solver_options needs a named solver, such as solver="osqp".')
    if solver.option_names is not None and (unknown := given.keys() - solver.option_names):
        raise InvalidProblemError(
            f"{solver.name} has no option {min(unknown)!r}. It has: "
            f"{', '.join(solver.option_names) or 'none'}."
        )
    return dict(given)


def _hint(program: Program, start: Solution | None) -> Answer | None:
    """Return as much of the start as fits this problem."""
    if start is None:
        return None
    if not isinstance(start, Solution):
        raise InvalidProblemError(f"start must be an earlier Solution, not {type(start).__name__}.")
    if record_of(start).known == "nothing":
        return None
    rows = program.rows
    hint = internal_answer(program, start)
    hint = replace(hint, b=hint.b * program.fit_intercept)
    if program.features.kernel:
        monomials = program.features.monomials
        weights = start.monomial_weights
        fits = monomials and weights is not None and len(weights) == monomials.count
        hint = replace(hint, w=weights if fits else None)
    has_alpha = rows.in_memory and not is_lazy(start.alpha) and len(start.alpha) == rows.n
    has_w = hint.w is not None and len(hint.w) == rows.d
    if not (has_alpha if program.features.kernel else has_w):
        return None
    if not has_alpha:  # no solver of Dask data reads it
        return replace(hint, alpha=np.zeros(program.terms.n if rows.in_memory else 0))
    # A row at its bound is likely to stay there.
    record = record_of(start)
    ceilings = record.view.ceilings(record.costs, start.alpha)
    was_at_bound = np.abs(start.alpha) >= _AT_BOUND * ceilings
    stays = np.resize(was_at_bound, program.terms.n) & np.isfinite(program.costs)
    stays &= record.piecewise_linear  # for no other loss is the cost a bound
    at_bound = np.where(hint.alpha > 0, program.costs, 0.0)
    known = np.where(np.isnan(hint.alpha), 0.0, hint.alpha)  # a declaration may have no alpha
    return replace(hint, alpha=np.where(stays, at_bound, known))


def solve_by_plans(
    program: Program,
    plans: Iterable[Plan],
    settings: Settings,
    *,
    began: float,
    estimate: bool = True,
    automatic: bool = False,
    trace: bool = False,
) -> tuple[Solution | None, list[Outcome]]:
    """Return the best solution, if any, and what came of each attempt."""
    history = History(began) if trace else None
    bench = Workbench(program, history)
    entries = program.terms.n * program.width
    with nullcontext() if entries > _THREADED_ENTRIES else one_blas_thread():
        if program.constraints:
            require_consistent(program, settings.deadline)
        flat = flat_fit(program) if settings.polish else None
        if flat and automatic:  # which leaves nothing to solve
            outcomes = [flat_outcome(program, next(iter(plans)), flat, settings.tol)]
        else:
            outcomes = bench.try_plans(plans, settings)
        if flat and outcomes[-1].attempt.status not in PASSED:
            outcomes.append(flat_outcome(program, outcomes[0].plan, flat, settings.tol))

    chosen: Outcome | None = outcomes[-1]
    if outcomes[-1].attempt.status not in PASSED:
        chosen = choose(bench, outcomes, settings, automatic=automatic, estimate=estimate)
    if not (chosen and chosen.evaluation):
        return None, outcomes

    best, b_interval = centred(bench.for_plan(chosen.plan).program, chosen.evaluation)
    holds = best.certificate.holds
    solution = make_solution(
        program,
        best,
        b_interval=b_interval,
        chosen=chosen.attempt,
        attempts=[outcome.attempt for outcome in outcomes],
        history=history.table(best.certificate) if history else None,
        seconds=clock.now() - began,
        advice="" if holds else advice_on(program, best.certificate, settings, automatic=automatic),
    )
    return solution, outcomes
