"""`solve`: check its arguments, make the plans, and try them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from svm_cvx.data import clock, inputs
from svm_cvx.data.arrays import is_lazy
from svm_cvx.errors import (
    InvalidProblemError,
    UnsupportedError,
)
from svm_cvx.forms.declaration import Declaration, source_of
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.pipeline.advice import advice_without_point, no_point_error, warn_if_uncertified
from svm_cvx.pipeline.attempts import try_plans
from svm_cvx.pipeline.declared import solve_declared
from svm_cvx.pipeline.declared_solvers import DeclaredSolvers, require_solvable
from svm_cvx.pipeline.plan import Reduce, make_plans
from svm_cvx.pipeline.routes import route_of
from svm_cvx.pipeline.solution import Solution, answer_in_terms, record_of
from svm_cvx.problems.base import Problem, instance_of
from svm_cvx.solvers.entry import Settings, Solver
from svm_cvx.solvers.registry import find_solver

_AT_BOUND = 1 - 1e-6  # an alpha above this share of its cost is at it, but for inaccuracy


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
    problem: Problem | Declaration,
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
    instance = instance_behind(problem)
    options = checked_options(solver_options, None if solver == "auto" else find_solver(solver))
    settings = make_settings(instance, tol, time_limit)
    if start is not None or options:
        settings = replace(settings, start=_hint(instance, start), options=options)
    polish = inputs.as_flag("polish", polish)
    trace = inputs.as_flag("trace", trace)
    if isinstance(problem, Declaration):
        require_solvable(problem, [] if form == "auto" else [form], reduce)
        registry = DeclaredSolvers(problem)
        solvers = registry.automatic() if solver == "auto" else [registry.named(solver)]
        return solve_declared(problem, solvers, settings, trace=trace)

    plans = make_plans(instance, form, solver, reduce)
    solution, outcomes = try_plans(
        problem,
        plans,
        settings,
        polished=polish,
        began=began,
        automatic=solver == "auto",
        trace=trace,
    )
    if solution is None:
        last = outcomes[-1]
        advice = "The fault is in the registered function, or in what it returned."
        if not last.plan.solver.is_function:
            advice = advice_without_point(instance, settings, automatic=solver == "auto")
        cause = last.failure.__cause__ if last.failure else None
        raise no_point_error([outcome.attempt for outcome in outcomes], advice) from cause
    return solution


def instance_behind(problem: Problem | Declaration) -> Instance:
    """Return a problem's instance, or that of the problem which a declaration came from."""
    return instance_of(source_of(problem).problem if isinstance(problem, Declaration) else problem)


def make_settings(instance: Instance, tol: float, time_limit: float | None) -> Settings:
    """Check `tol` and `time_limit`, and start the clock."""
    deadline = clock.now() + checked_time_limit(instance, time_limit)
    return Settings(tol=inputs.as_number("tol", tol, 0, 1), deadline=deadline)


def checked_time_limit(instance: Instance, time_limit: float | None) -> float:
    """Return the seconds that a solve may take."""
    if time_limit is None:
        return route_of(instance).default_seconds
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


def _hint(instance: Instance, start: Solution | None) -> Answer | None:
    """Return as much of the start as fits this problem."""
    if start is None:
        return None
    if not isinstance(start, Solution):
        raise InvalidProblemError(f"start must be an earlier Solution, not {type(start).__name__}.")
    if record_of(start).known == "nothing":
        return None
    rows = instance.rows.once
    hint = answer_in_terms(instance, start)
    hint = replace(hint, b=hint.b * instance.fit_intercept)
    if instance.features.kernel:
        monomials = instance.features.monomials
        weights = start.monomial_weights
        fits = monomials and weights is not None and len(weights) == monomials.count
        hint = replace(hint, w=weights if fits else None)
    has_alpha = rows.in_memory and not is_lazy(start.alpha) and len(start.alpha) == rows.n
    has_w = hint.w is not None and len(hint.w) == rows.d
    if not (has_alpha if instance.features.kernel else has_w):
        return None
    if not has_alpha:  # no solver of Dask data reads it
        return replace(hint, alpha=np.zeros(instance.terms.n if rows.in_memory else 0))
    # A row at its bound is likely to stay there.
    record = record_of(start)
    ceilings = record.view.ceilings(record.costs, start.alpha)
    was_at_bound = np.abs(start.alpha) >= _AT_BOUND * ceilings
    stays = np.resize(was_at_bound, instance.terms.n) & np.isfinite(instance.costs)
    stays &= record.piecewise_linear  # for no other loss is the cost a bound
    at_bound = np.where(hint.alpha > 0, instance.costs, 0.0)
    known = np.where(np.isnan(hint.alpha), 0.0, hint.alpha)  # a declaration may have no alpha
    return replace(hint, alpha=np.where(stays, at_bound, known))
