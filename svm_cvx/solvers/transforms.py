"""Transforms, each of which makes a program easier for a solver and brings its answer back.

A classifier's margins are so already. Regression has the units of its targets, and the margin of a
nu model is a variable. The solvers and the polish can then keep their constants in margins.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from svm_cvx.core.answer import Answer, Multipliers
from svm_cvx.core.penalty import Penalty
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Terms
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix, is_lazy
from svm_cvx.errors import RowsChangedError, SVMError
from svm_cvx.solvers.entry import NoPointError, Settings, Solver

_NEGLIGIBLE = 1e-8  # of the largest effect, which is about a general solver's accuracy
_SMALL_EFFECT = 1e-3  # a weight that moves a margin by more is never taken for zero
_DOMINANCE = 10.0  # of the two factors whose product should vanish, the weight is this much smaller


@dataclass(frozen=True, kw_only=True)
class InUnits:
    """The problem in (w, b) / unit, whose objective is P / size."""

    program: Program
    unit: float
    size: float

    def enter(self, answer: Answer) -> Answer:
        """Return an answer to the original problem in these units."""
        return _rescaled(answer, 1 / self.unit, 1 / self.size)

    def restore(self, answer: Answer) -> Answer:
        """Return an answer in these units as one to the original problem."""
        return _rescaled(answer, self.unit, self.size)


def in_units(program: Program, unit: float) -> InUnits:
    """Divide every margin by `unit`, and P by what keeps the penalty an elastic net."""
    if unit == 1:
        return InUnits(program=program, unit=1.0, size=1.0)
    penalty = program.penalty
    size = penalty.l2 * unit**2 + penalty.l1 * unit
    cost_factor = (unit if program.loss.piecewise_linear else unit**2) / size
    terms = program.terms.with_costs(lambda block: cost_factor * block.costs)
    scaled = replace(
        program,
        terms=with_targets_in(terms, unit),
        penalty=Penalty(l1=penalty.l1 * unit / size),
        constraints=program.constraints and program.constraints.in_units(unit, size),
        task=program.task.in_units(unit),
        alpha_total=program.alpha_total and cost_factor * program.alpha_total,
    )
    return InUnits(program=scaled, unit=unit, size=size)


def with_targets_in(terms: Terms, unit: float) -> Terms:
    """Return the terms with their targets divided by `unit`."""
    return terms if unit == 1 else replace(terms, targets=terms.targets / unit)


def _rescaled(answer: Answer, unit: float, size: float) -> Answer:
    if unit == 1:
        return answer
    return replace(
        answer,
        w=None if answer.w is None else unit * answer.w,
        b=unit * answer.b,
        level=unit * answer.level,
        slack=None if answer.slack is None else unit * answer.slack,
        alpha=size / unit * answer.alpha,
        multipliers={name: size * value for name, value in answer.multipliers.items()},
        reported=size * answer.reported,
    )


@dataclass(frozen=True, kw_only=True)
class Scaled:
    """The problem with rows factor * (x - centre) and costs divided by factor squared."""

    program: Program
    centre: Array
    factor: float
    divisors: Multipliers  # of the constraints, by name

    def restore(self, answer: Answer) -> Answer:
        """Return an answer to the scaled problem in the original units."""
        square = self.factor**2
        multipliers = {
            name: square * value / self.divisors[name] for name, value in answer.multipliers.items()
        }
        unscaled = replace(
            answer,
            w=self.factor * answer.weights,
            alpha=square * answer.alpha,
            multipliers=multipliers,
            reported=square * answer.reported,
        )
        return unscaled.uncentred(self.centre)


def scale(program: Program, *, unit_rows: bool) -> Scaled:
    """Centre X, and scale it so that a typical cost is 1 or, with `unit_rows`, a typical row is."""
    X, centre = fully_centred(program, arrays.compact(program.X))
    typical_cost = float(np.median(program.costs))
    if program.penalty.l1:  # the two parts of the penalty would scale differently
        factor = 1.0
    elif unit_rows or math.isinf(typical_cost):
        factor = 1 / math.sqrt(float(arrays.squared_norms(X).mean()) or 1.0)
    else:
        factor = math.sqrt(typical_cost)
    scaled = program.with_rows(factor * X, costs=program.costs / factor**2)

    scaled = replace(scaled, alpha_total=program.alpha_total and program.alpha_total / factor**2)
    divisors: Multipliers = {}
    if program.constraints:
        # A weight is held back by the penalty, and by the margins once the rows are long.
        weight = min(1.0, 1 / scaled.row_length)
        size = float(program.convex_loss.finite_costs(scaled.costs).sum())
        constraints, divisors = program.constraints.moved(centre, factor).rescaled(weight, size)
        scaled = replace(scaled, constraints=constraints)
    return Scaled(program=scaled, centre=centre, factor=factor, divisors=divisors)


def fully_centred(program: Program, X: Matrix) -> tuple[Matrix, Array]:
    """Return the program's X, in the given storage, and its centre: the mean, where it may be."""
    centre = program.rows.centre
    if program.fit_intercept and isinstance(X, np.ndarray):
        centre = X.mean(axis=0)
    return arrays.centred(X, centre), centre


def zero_weights(program: Program, answer: Answer) -> Answer:
    """Zero the weights that complementarity says are zero: those with |v_j| < l1_ratio."""
    w = answer.weights
    if program.constraints:  # a weight that moves no margin may still be needed by a constraint
        effect = np.abs(w) / program.units_near(w)[:-1]
    else:
        effect = np.abs(w) * program.terms.column_scale

    if program.beyond_rows:  # its share of v is not known
        is_zero = effect <= _NEGLIGIBLE * effect.max()
    else:
        depth_in_box = 1 - np.abs(program.v_of(answer)) / program.penalty.l1
        is_zero = (effect < depth_in_box / _DOMINANCE) & (effect < _SMALL_EFFECT)
    sparse = np.where(is_zero, 0.0, w)
    return replace(answer, w=sparse, b=answer.b + float((w - sparse) @ program.rows.centre))


@dataclass(frozen=True, kw_only=True)
class Plan:
    """One thing to try."""

    form: str
    solver: Solver
    monomials: bool = False  # solve a polynomial kernel as a linear problem on its monomials
    working_set: bool = False  # solve on a growing set of columns
    collapse: bool = False
    unit_scale: bool = False  # scale X to unit size, instead of scaling C to 1
    options: Mapping[str, float] = field(default_factory=dict)


def run_solver(program: Program, plan: Plan, settings: Settings) -> Answer:
    """Return the solver's answer, or raise `NoPointError`. It never sees a term of cost zero."""
    answer = _on_counted_terms(program, plan, settings)
    if settings.listener:
        settings.listener(lambda: answer, True)
    return answer


def _on_counted_terms(program: Program, plan: Plan, settings: Settings) -> Answer:
    if not program.rows.in_memory or program.costs.all():
        return _in_margin_units(program, plan, settings)
    used = np.flatnonzero(program.costs)

    def on_all_terms(answer: Answer) -> Answer:
        slack = None if answer.slack is None else program.terms.scatter(used, answer.slack)
        return replace(answer, alpha=program.terms.scatter(used, answer.alpha), slack=slack)

    start = settings.start and replace(settings.start, alpha=settings.start.alpha[used])
    settings = replace(settings, start=start).reporting_through(on_all_terms)
    return on_all_terms(_in_margin_units(program.subset(used), plan, settings))


def _in_margin_units(program: Program, plan: Plan, settings: Settings) -> Answer:
    """Make the usual margin 1, unless the solver is someone else's and gets the user's problem."""
    if program.task.unit == 1 or plan.solver.is_foreign:
        return _on_features(program, plan, settings)
    units = in_units(program, program.task.unit)
    settings = replace(settings, start=settings.start and units.enter(settings.start))
    answer = _on_features(units.program, plan, settings.reporting_through(units.restore))
    return units.restore(answer)


def _on_features(program: Program, plan: Plan, settings: Settings) -> Answer:
    """Write out a kernel's features, for a solver that needs them."""
    features = program.features
    as_stated = partial(features.own_answer, signs=program.terms.signs)
    if plan.solver.explicit_features:
        start = settings.start and features.explicit_answer(settings.start, program.terms.signs)
        settings = replace(settings, start=start)
        program = program.with_explicit_features()
    return as_stated(_scaled(program, plan, settings.reporting_through(as_stated)))


def _scaled(program: Program, plan: Plan, settings: Settings) -> Answer:
    """Scale the problem, for a general solver."""
    if plan.solver.scaled:
        with settings.ledger.building():
            scaled = scale(program, unit_rows=plan.unit_scale)
        answer = scaled.restore(_call(scaled.program, plan, replace(settings, start=None)))
    else:
        answer = _call(program, plan, settings)
    return zero_weights(program, answer) if program.penalty.l1 else answer


@contextmanager
def crashes_as_failures(settings: Settings) -> Iterator[None]:
    """Turn a solver's exception into `NoPointError`, with the exception as its cause."""
    try:
        yield
    except (NoPointError, RowsChangedError):
        raise
    except SVMError as error:
        if settings.options:  # the user's options are at fault, and no other solver can help
            raise
        raise NoPointError(str(error)) from error
    except Exception as error:  # a solver's crash is a failed attempt, not the end of the run
        raise NoPointError(f"{type(error).__name__}: {error}") from error


def _call(program: Program, plan: Plan, settings: Settings) -> Answer:
    options = {**plan.options, **settings.options}
    with crashes_as_failures(settings):
        answer = plan.solver.run(program, plan.form, replace(settings, options=options))
    at_hand = [
        part for part in (answer.w, answer.b, answer.level, answer.alpha) if not is_lazy(part)
    ]
    if not all(part is None or np.isfinite(part).all() for part in at_hand):
        raise NoPointError(f"{answer.status}, but not finite")
    return answer
