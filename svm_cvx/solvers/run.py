"""Running one solver on one problem, and putting its answer back in the problem's own terms."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from svm_cvx.data.arrays import is_lazy
from svm_cvx.errors import RowsChangedError, SVMError
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.units import in_units
from svm_cvx.solvers.entry import NoPointError, Settings, Solver
from svm_cvx.solvers.scaling import scale
from svm_cvx.solvers.zeros import zero_weights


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


def run_solver(instance: Instance, plan: Plan, settings: Settings) -> Answer:
    """Return the solver's answer, or raise `NoPointError`. It never sees a term of cost zero."""
    answer = _on_counted_terms(instance, plan, settings)
    if settings.listener:
        settings.listener(lambda: answer, True)
    return answer


def _on_counted_terms(instance: Instance, plan: Plan, settings: Settings) -> Answer:
    if not instance.rows.in_memory or instance.costs.all():
        return _in_margin_units(instance, plan, settings)
    used = np.flatnonzero(instance.costs)

    def on_all_terms(answer: Answer) -> Answer:
        slack = None if answer.slack is None else instance.terms.scatter(used, answer.slack)
        return replace(answer, alpha=instance.terms.scatter(used, answer.alpha), slack=slack)

    start = settings.start and replace(settings.start, alpha=settings.start.alpha[used])
    settings = replace(settings, start=start).reporting_through(on_all_terms)
    return on_all_terms(_in_margin_units(instance.subset(used), plan, settings))


def _in_margin_units(instance: Instance, plan: Plan, settings: Settings) -> Answer:
    """Make the usual margin 1, unless the solver is someone else's and gets the user's problem."""
    if instance.task.unit == 1 or plan.solver.is_foreign:
        return _on_features(instance, plan, settings)
    units = in_units(instance, instance.task.unit)
    settings = replace(settings, start=settings.start and units.enter(settings.start))
    answer = _on_features(units.instance, plan, settings.reporting_through(units.restore))
    return units.restore(answer)


def _on_features(instance: Instance, plan: Plan, settings: Settings) -> Answer:
    """Write out a kernel's features, for a solver that needs them."""
    features = instance.features
    as_stated = partial(features.own_answer, signs=instance.terms.signs)
    if plan.solver.explicit_features:
        start = settings.start and features.explicit_answer(settings.start, instance.terms.signs)
        settings = replace(settings, start=start)
        instance = instance.with_explicit_features()
    return as_stated(_scaled(instance, plan, settings.reporting_through(as_stated)))


def _scaled(instance: Instance, plan: Plan, settings: Settings) -> Answer:
    """Scale the problem, for a general solver."""
    if plan.solver.scaled:
        with settings.ledger.building():
            scaled = scale(instance, unit_rows=plan.unit_scale)
        answer = scaled.restore(_call(scaled.instance, plan, replace(settings, start=None)))
    else:
        answer = _call(instance, plan, settings)
    return zero_weights(instance, answer) if instance.penalty.l1 else answer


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


def _call(instance: Instance, plan: Plan, settings: Settings) -> Answer:
    options = {**plan.options, **settings.options}
    with crashes_as_failures(settings):
        answer = plan.solver.run(instance, plan.form, replace(settings, options=options))
    at_hand = [
        part for part in (answer.w, answer.b, answer.level, answer.alpha) if not is_lazy(part)
    ]
    if not all(part is None or np.isfinite(part).all() for part in at_hand):
        raise NoPointError(f"{answer.status}, but not finite")
    return answer
