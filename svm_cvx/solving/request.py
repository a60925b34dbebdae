"""The arguments of `solve`: checked once for a batch, and made the settings of each program."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from svm_cvx.core.answer import Answer
from svm_cvx.core.program import Program, stated_answer
from svm_cvx.core.solution import Result, answer_of, record_of
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, RowVector, is_lazy
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.runtime import clock
from svm_cvx.solvers.entry import Settings, Solver
from svm_cvx.solvers.registry import find_solver
from svm_cvx.solvers.transforms import Plan
from svm_cvx.solving.plan import Reduce, make_plans

_AT_BOUND = 1 - 1e-6  # an alpha above this share of its cost is at it, but for inaccuracy


@dataclass(frozen=True, kw_only=True)
class Request:
    """A named solver is held as its entry, since a worker lacks one that the user registered."""

    form: str
    solver: str | Solver
    tol: float
    time_limit: float | None
    reduce: Reduce
    polish: bool
    options: dict[str, Any]
    trace: bool

    @property
    def is_automatic(self) -> bool:
        return self.solver == "auto"

    def plans(self, program: Program) -> Iterator[Plan]:
        """Return the attempts to make on a program."""
        return make_plans(program, self.form, self.solver, self.reduce)

    def settings(self, program: Program | None = None, start: Answer | None = None) -> Settings:
        """Start the clock. A program may have a limit of its own, for when the user sets none."""
        usual = program.loss.default_seconds if program else math.inf
        seconds = usual if self.time_limit is None else self.time_limit
        return Settings(
            tol=self.tol,
            deadline=clock.now() + seconds if seconds < math.inf else math.inf,
            polish=self.polish,
            start=start,
            options=self.options,
        )


def checked_request(
    *,
    form: str = "auto",
    solver: str | Solver = "auto",
    tol: float = 1e-6,
    time_limit: float | None = None,
    reduce: Reduce = "auto",
    polish: bool = True,
    solver_options: Mapping[str, Any] | None = None,
    trace: bool = False,
) -> Request:
    """Check the arguments that do not depend on the problem."""
    entry = None if solver == "auto" else find_solver(solver)
    if time_limit not in (None, math.inf):
        time_limit = inputs.as_number("time_limit", time_limit, 0)
    return Request(
        form=form,
        solver=entry or "auto",
        options={} if solver_options is None else checked_options(solver_options, entry),
        tol=inputs.as_number("tol", tol, 0, 1),
        time_limit=time_limit,
        reduce=reduce,
        polish=inputs.as_flag("polish", polish),
        trace=inputs.as_flag("trace", trace),
    )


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


class Start(NamedTuple):
    """The result of a similar program, and the place of a row of it that the new one lacks."""

    result: Result
    dropped: int | None = None

    @property
    def alpha(self) -> RowVector:
        return self._kept(self.result.alpha)

    @property
    def costs(self) -> RowVector:
        return self._kept(self.result.costs)

    def hint(self, program: Program) -> Answer | None:
        """Return as much of it as fits this program."""
        start = self.result.solution
        record = record_of(start)
        if record.known == "nothing":
            return None
        given = self.alpha
        if program.is_joint or given.ndim == 2:
            fits = program.is_joint and given.shape == program.is_own.shape
            alpha = fits and given * ~program.is_own
            has_w = program.features.kernel or np.asarray(start.w).shape[1:] == (program.rows.d,)
            return replace(answer_of(start), alpha=alpha) if fits and has_w else None
        rows = program.rows
        hint = program.model.internal(replace(stated_answer(program, start), alpha=given))
        hint = replace(hint, b=hint.b * program.fit_intercept)
        if program.features.kernel:
            monomials = program.features.monomials
            weights = start.monomial_weights
            fits = monomials and weights is not None and len(weights) == monomials.count
            hint = replace(hint, w=weights if fits else None)
        has_alpha = rows.in_memory and not is_lazy(given) and len(given) == rows.n
        has_w = hint.w is not None and len(hint.w) == rows.d
        if not (has_alpha if program.features.kernel else has_w):
            return None
        if not has_alpha:  # no solver of Dask data reads it
            return replace(hint, alpha=np.zeros(program.terms.n if rows.in_memory else 0))
        alpha = np.where(np.isnan(hint.alpha), 0.0, hint.alpha)  # a declaration may have no alpha
        if record.piecewise_linear:  # for no other loss is the cost a bound
            ceilings = np.resize(record.view.ceilings(self.costs, given), len(alpha))
            alpha = carried_over(alpha, ceilings, program.costs)
        return replace(hint, alpha=alpha)

    def _kept(self, by_row: RowVector) -> RowVector:
        return by_row if self.dropped is None else arrays.without(by_row, self.dropped)


def carried_over(alpha: Array, old_costs: Array, costs: Array) -> Array:
    """Return alpha for other costs. One that was at its bound is likely to stay there."""
    stays = (alpha > 0) & (alpha >= _AT_BOUND * old_costs) & np.isfinite(costs)
    return np.where(stays, costs, alpha)
