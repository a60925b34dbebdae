"""The attempts to make: on which features, rows and columns, in which form, by which solver."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.forms.catalogue import forms_of, require_form
from svm_cvx.model.instance import Instance
from svm_cvx.model.tasks import Regression
from svm_cvx.pipeline.abilities import forms_for, require_able
from svm_cvx.pipeline.polynomials import has_few_monomials, starts_on_monomials
from svm_cvx.pipeline.solver_order import DUAL_METHODS, patience, solvers_by_shape
from svm_cvx.reduction.columns import suits_working_set
from svm_cvx.reduction.rounds import first_kept
from svm_cvx.solvers.entry import Solver
from svm_cvx.solvers.native import ipm
from svm_cvx.solvers.native.normal_equations import MAX_HESSIAN_COLUMNS
from svm_cvx.solvers.registry import find_solver
from svm_cvx.solvers.run import Plan

Reduce = bool | Literal["auto"]

_RESCALED_RETRIES = 2  # general solvers that get a second try, with X at unit size

_FEWEST_TO_COLLAPSE = 1_000  # rows; a solver takes fewer in a few milliseconds anyway
_LEAST_REDUCTION = 3  # the rows must be this many times those kept, to repay the smoothed start


def make_plans(
    instance: Instance, form: str, solver: str | Solver, reduce: Reduce
) -> Iterator[Plan]:
    """Return the attempts in order, or refuse what cannot work.

    The first is nearly always the last, so the others are worked out only when they are asked for.
    """
    if solver != "auto" and reduce == "auto" and find_solver(solver).is_peer:
        # Whoever names another library wants to see it at work on the problem as it is.
        return _plans_as_stated(instance, form, solver, as_it_is(instance))
    if starts_on_monomials(instance, reduce):
        return _on_monomials(instance, form, solver, reduce)
    plans = _plans_as_stated(instance, form, solver, reduce)
    if solver != "auto" or not has_few_monomials(instance):
        return plans

    def kernel_then_monomials() -> Iterator[Plan]:
        yield next(plans)
        yield from _on_monomials(instance, form, solver, reduce)

    return kernel_then_monomials()


def _on_monomials(
    instance: Instance, form: str, solver: str | Solver, reduce: Reduce
) -> Iterator[Plan]:
    plans = _plans_as_stated(instance.on_monomials, form, solver, reduce)
    return (replace(plan, monomials=True) for plan in plans)


def _plans_as_stated(
    instance: Instance, form: str, solver: str | Solver, reduce: Reduce
) -> Iterator[Plan]:
    forms = _forms_by_shape(instance) if form == "auto" else [form]
    for name in forms:
        require_form(instance, name)
    if solver != "auto":
        reduce = reduce_for(find_solver(solver), instance, reduce)
    collapse = should_collapse(instance, reduce)
    # A user's function may rely on getting every column, so other solvers get a set only in "auto".
    may_narrow = solver == "auto" or find_solver(solver) is ipm.ENTRY
    working_set = may_narrow and reduce is not False and suits_working_set(instance)
    judged = instance
    if working_set:  # which is not known yet, so a solver is judged by one column, and again later
        judged = instance.with_rows(instance.X[:, :1], costs=instance.costs)
    if solver == "auto":
        entries = solvers_by_shape(judged, forms, collapse, reduce)
        first = next(entries)
    else:
        entries = iter(())
        first = find_solver(solver)
        require_able(first, judged, forms)
    may_skip_collapse = collapse and solver == reduce == "auto" and instance.rows.in_memory

    def plan_for(entry: Solver) -> Plan:
        first_form = forms_for(entry, forms)[0]
        return Plan(form=first_form, solver=entry, working_set=working_set, collapse=collapse)

    def plans() -> Iterator[Plan]:
        yield replace(
            plan_for(first),
            # `cd` and `smo` are chosen where they are quick on all rows.
            collapse=collapse and not (may_skip_collapse and first.name in DUAL_METHODS),
            options=patience(instance, first, forms) if solver == "auto" else {},
        )
        usual = [plan_for(entry) for entry in (first, *entries)]
        yield from usual[1:]
        if "auto" in (form, solver):
            yield from _retries(usual, forms)
        if may_skip_collapse:
            # The collapsed attempts share one smoothed start, and so any fault in it.
            whole = next((p for p in usual if p.solver.name not in DUAL_METHODS), usual[0])
            yield replace(whole, working_set=False, collapse=False)

    return plans()


def reduce_for(solver: Solver, instance: Instance, reduce: Reduce) -> Reduce:
    """Keep a regression whole for someone else's code, which could not take its collapsed terms."""
    if not (solver.is_foreign and isinstance(instance.task, Regression)):
        return reduce
    if reduce is True:
        raise UnsupportedError(
            "reduce=True cannot be honoured: a collapsed regression no longer has whole rows, so "
            f'{solver.name} cannot take it. Use reduce="auto".'
        )
    return as_it_is(instance)


def as_it_is(instance: Instance) -> Reduce:
    """Return the `reduce` that leaves a problem whole, unless its rows are not in memory."""
    return False if instance.rows.in_memory else "auto"


def require_valid_reduce(reduce: Reduce) -> None:
    """Check the `reduce` argument."""
    if not isinstance(reduce, bool) and reduce != "auto":
        raise InvalidProblemError(f'reduce must be True, False or "auto", not {reduce!r}.')


def should_collapse(
    instance: Instance, reduce: Reduce, fewest_rows: int = _FEWEST_TO_COLLAPSE
) -> bool:
    """Resolve the `reduce` argument."""
    require_valid_reduce(reduce)
    rows = instance.rows
    obstacle = _obstacle_to_collapse(instance)
    if reduce is True and obstacle:
        raise UnsupportedError(f'reduce=True cannot be honoured: {obstacle}. Use reduce="auto".')
    if not rows.in_memory and instance.loss.piecewise_linear:
        if reduce is False or obstacle:
            raise UnsupportedError(
                f"The hinge loss on Dask data needs the collapse, but {obstacle or 'reduce=False'}."
            )
        return True
    if reduce != "auto":
        return reduce
    is_long = rows.n >= max(fewest_rows, _LEAST_REDUCTION * first_kept(instance))
    return not obstacle and is_long and rows.d <= MAX_HESSIAN_COLUMNS


def _obstacle_to_collapse(instance: Instance) -> str | None:
    if instance.features.kernel or not instance.loss.piecewise_linear:
        return "merging rows is exact only for the hinge loss, with linear features or monomials"
    if instance.constraints and instance.rows.d > MAX_HESSIAN_COLUMNS:
        return f"with constraints or a penalty it takes at most {MAX_HESSIAN_COLUMNS:,} columns"
    return None


def _retries(plans: list[Plan], forms: list[str]) -> list[Plan]:
    """Give the first general solvers other units, and then the very first the other forms."""
    general = [plan for plan in plans if plan.solver.scaled]
    retries = [replace(plan, unit_scale=True) for plan in general[:_RESCALED_RETRIES]]
    if general:
        other_forms = forms_for(general[0].solver, forms)[1:]
        retries += [replace(general[0], form=form) for form in other_forms]
    return retries


def _forms_by_shape(instance: Instance) -> list[str]:
    """Put the dual first where it is the smaller program."""
    forms = forms_of(instance)
    if instance.features.kernel or (instance.ridge_only and instance.rows.d > instance.rows.once.n):
        return sorted(forms, key=lambda form: form != "dual")
    return forms
