"""Which forms and solvers to try, in which order: the rules of "auto"."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

from svm_cvx.data import arrays
from svm_cvx.errors import InvalidProblemError, UnsupportedError
from svm_cvx.forms.catalogue import forms_of, require_form
from svm_cvx.kernels.cache import rows_that_fit
from svm_cvx.model.features import MonomialFeatures
from svm_cvx.model.instance import Instance
from svm_cvx.pipeline.polynomials import has_few_monomials, starts_on_monomials
from svm_cvx.reduction.columns import suits_working_set
from svm_cvx.reduction.smoothed_start import terms_to_keep
from svm_cvx.solvers.entry import Solver
from svm_cvx.solvers.native import ipm
from svm_cvx.solvers.native.normal_equations import MAX_HESSIAN_COLUMNS
from svm_cvx.solvers.registry import SOLVERS, find_solver
from svm_cvx.solvers.run import Plan

Reduce = bool | Literal["auto"]

_GENERAL = ("clarabel", "piqp", "ecos")  # the interior-point solvers, which reach small gaps
_DUAL_METHODS = ("cd", "smo")  # which move a few multipliers at a time
_GENERAL_ENTRIES = 4_000_000  # beyond this a general solver could run for hours
_RESCALED_RETRIES = 2  # general solvers that get a second try, with X at unit size

_MANY_ROWS = 5_000  # from here on, a few epochs of `cd` can beat a collapse
_SMALL_STEP = 0.5  # the stiffness up to which they do

# Where `smo` beats `ipm` on linear features, as benchmarks/auto_rules.py measures it.
_SMO_ROWS = 1_000
_SMO_ROWS_PER_COLUMN = 3
_SMO_STIFFNESS = 1e5  # beyond this, dot products of rows lose the digits that a proof needs

_FEWEST_TO_COLLAPSE = 1_000  # rows; a solver takes fewer in a few milliseconds anyway
_LEAST_REDUCTION = 3  # the rows must be this many times those kept, to repay the smoothed start

# What `cd` and `smo` may spend before `ipm` takes over, which is about what `ipm` would.
_CD_PASSES = 2e3
_SMO_STEPS = 100_000  # and a third of the squared rank, for the factorisations


def make_plans(
    instance: Instance, form: str, solver: str | Solver, reduce: Reduce
) -> Iterator[Plan]:
    """Return the attempts in order, or refuse what cannot work.

    The first is nearly always the last, so the others are worked out only when they are asked for.
    """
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
    collapse = should_collapse(instance, reduce)
    # A user's function may rely on getting every column, so other solvers get a set only in "auto".
    may_narrow = solver == "auto" or find_solver(solver) is ipm.ENTRY
    working_set = may_narrow and reduce is not False and suits_working_set(instance)
    # That set is not known yet, so each solver is judged by one column, and again when it is.
    judged = (
        instance.with_rows(instance.X[:, :1], costs=instance.costs) if working_set else instance
    )
    if solver == "auto":
        entries = _solvers_by_shape(judged, forms, collapse, reduce)
        first = next(entries)
    else:
        entries = iter(())
        first = find_solver(solver)
        require_able(first, judged, forms)
    may_skip_collapse = collapse and solver == reduce == "auto" and instance.rows.in_memory

    def plans() -> Iterator[Plan]:
        yield Plan(
            form=_forms_for(first, forms)[0],
            solver=first,
            working_set=working_set,
            # `cd` and `smo` are chosen where they are quick on all rows.
            collapse=collapse and not (may_skip_collapse and first.name in _DUAL_METHODS),
            options=_patience(instance, first, forms) if solver == "auto" else {},
        )
        usual = [
            Plan(
                form=_forms_for(entry, forms)[0],
                solver=entry,
                working_set=working_set,
                collapse=collapse,
            )
            for entry in (first, *entries)
        ]
        yield from usual[1:]
        if "auto" in (form, solver):
            yield from _retries(usual, forms)
        if may_skip_collapse:
            # The collapsed attempts share one smoothed start, and so any fault in it.
            whole = next((p for p in usual if p.solver.name not in _DUAL_METHODS), usual[0])
            yield replace(whole, working_set=False, collapse=False)

    return plans()


def able_solvers(instance: Instance, forms: list[str]) -> list[Solver]:
    """Return the installed solvers that can take the problem in one of these forms."""
    return [entry for entry in _capable(SOLVERS, instance, forms) if entry.installed]


def require_able(entry: Solver, instance: Instance, forms: list[str]) -> None:
    """Refuse a solver that cannot take the problem, and name those that can."""
    reason = entry.objection(instance)
    if reason is None and not _forms_for(entry, forms):
        reason = f"the {' or '.join(forms)} form, only the {' or '.join(entry.forms)}"
    if reason:
        raise UnsupportedError(f"{entry.name} cannot solve {reason}. {_advice(instance, forms)}")


def should_collapse(
    instance: Instance, reduce: Reduce, fewest_rows: int = _FEWEST_TO_COLLAPSE
) -> bool:
    """Resolve the `reduce` argument."""
    if not isinstance(reduce, bool) and reduce != "auto":
        raise InvalidProblemError(f'reduce must be True, False or "auto", not {reduce!r}.')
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
    is_long = rows.n >= max(fewest_rows, _LEAST_REDUCTION * terms_to_keep(rows.d))
    return not obstacle and is_long and rows.d <= MAX_HESSIAN_COLUMNS


def _obstacle_to_collapse(instance: Instance) -> str | None:
    if instance.features.kernel or not instance.loss.piecewise_linear:
        return "merging rows is exact only for the hinge loss, with linear features or monomials"
    if instance.constraints and instance.rows.d > MAX_HESSIAN_COLUMNS:
        return f"with constraints it takes at most {MAX_HESSIAN_COLUMNS:,} columns"
    return None


def _retries(plans: list[Plan], forms: list[str]) -> list[Plan]:
    """Give the first general solvers other units, and then the very first the other forms."""
    general = [plan for plan in plans if plan.solver.scaled]
    retries = [replace(plan, unit_scale=True) for plan in general[:_RESCALED_RETRIES]]
    if general:
        other_forms = _forms_for(general[0].solver, forms)[1:]
        retries += [replace(general[0], form=form) for form in other_forms]
    return retries


def _forms_for(entry: Solver, forms: list[str]) -> list[str]:
    return [form for form in forms if form in entry.forms]


def _capable(names: Iterable[str], instance: Instance, forms: list[str]) -> Iterator[Solver]:
    """Yield those of these solvers that could take the problem, installed or not."""
    for name in names:
        entry = SOLVERS[name]
        if _forms_for(entry, forms) and not entry.objection(instance):
            yield entry


def _forms_by_shape(instance: Instance) -> list[str]:
    """Put the dual first where it is the smaller program."""
    forms = forms_of(instance)
    if instance.features.kernel or (instance.ridge_only and instance.rows.d > instance.rows.n):
        return sorted(forms, key=lambda form: form != "dual")
    return forms


def _solvers_by_shape(
    instance: Instance, forms: list[str], collapse: bool, reduce: Reduce
) -> Iterator[Solver]:
    """Yield the installed solvers to try. If there are none, raise."""
    chosen = []
    for entry in _capable([*_hinge_solvers(instance, reduce), "newton", "scip"], instance, forms):
        chosen.append(entry)
        if entry.installed:
            yield entry
    if not chosen or _entries(instance, collapse) <= _GENERAL_ENTRIES:
        general = list(_capable(_GENERAL, instance, forms))
        chosen += general
        yield from (entry for entry in general if entry.installed)
    if not chosen:
        raise UnsupportedError(
            f"No general solver can take {SOLVERS['clarabel'].objection(instance)}. "
            + _advice(instance, forms)
        )
    if not any(entry.installed for entry in chosen):
        yield find_solver(chosen[0].name)  # which says how to install it


def _hinge_solvers(instance: Instance, reduce: Reduce) -> list[str]:
    rows = instance.rows
    if instance.features.kernel:
        return ["smo", "ipm"]
    is_huge = min(rows.n, rows.d) > MAX_HESSIAN_COLUMNS
    if is_huge and isinstance(instance.features, MonomialFeatures):  # too correlated for `cd`
        return ["ipm", "cd"]
    if is_huge and (reduce is True or arrays.is_sparse(instance.X)):
        return ["cd", "ipm"]
    if reduce is True:  # a collapse merges rows into heavy ones, on which small steps are slow
        return ["ipm"]
    if _suits_pair_steps(instance):
        return ["smo", "ipm"]
    return ["cd", "ipm"] if is_huge or _few_epochs_will_do(instance) else ["ipm"]


def _entries(instance: Instance, collapse: bool) -> int:
    """Count the entries of the matrix that a general solver would get, if it is not collapsed."""
    if instance.features.kernel:
        return instance.rows.n**2
    return arrays.stored(instance.X) if instance.rows.in_memory and not collapse else 0


def _patience(instance: Instance, solver: Solver, forms: list[str]) -> dict[str, float]:
    """Return options that stop a solver once it has spent about what `ipm` would, if that is next.

    `ipm` is indifferent to conditioning, and `cd` and `smo` are not.
    """
    if solver.name not in _DUAL_METHODS:
        return {}
    monomials = instance.features.monomials if has_few_monomials(instance) else None
    if not (monomials or any(_capable(["ipm"], instance, forms))):
        return {}
    if solver.name == "cd":
        return {"max_passes": _CD_PASSES}
    width = monomials.count if monomials else instance.features.width(instance.rows)
    rank = min(instance.rows.n, width)
    return {"max_steps": _SMO_STEPS + rank**2 / 3}


def _suits_pair_steps(instance: Instance) -> bool:
    """Say whether `smo`, whose cost grows with the rows, should beat `ipm` on linear features."""
    rows = instance.rows
    most_rows = min(_SMO_ROWS + _SMO_ROWS_PER_COLUMN * rows.d, rows_that_fit({}))
    return rows.in_memory and rows.n < most_rows and _stiffness(instance) <= _SMO_STIFFNESS


def _few_epochs_will_do(instance: Instance) -> bool:
    """Coordinate descent needs only a few passes where no step can move a margin by much."""
    if not arrays.is_sparse(instance.X) or instance.rows.n < _MANY_ROWS:
        return False
    return _stiffness(instance) <= _SMALL_STEP


def _stiffness(instance: Instance) -> float:
    """Return cost times squared row length, which is how far one alpha can move a margin."""
    return float(arrays.largest(instance.costs)) * instance.row_length * instance.row_length


def _advice(instance: Instance, forms: list[str]) -> str:
    if able := able_solvers(instance, forms):
        return f"Installed solvers that can: {', '.join(sorted(entry.name for entry in able))}."
    if able := able_solvers(instance, forms_of(instance)):
        return f'With form="auto", these can: {", ".join(sorted(entry.name for entry in able))}.'
    return "No installed solver can. Use fewer rows."
