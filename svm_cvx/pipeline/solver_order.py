"""The order in which "auto" tries the solvers, and how long it waits for the first."""

from collections.abc import Iterator

from svm_cvx.data import arrays
from svm_cvx.errors import UnsupportedError
from svm_cvx.kernels.cache import rows_that_fit
from svm_cvx.model.features import MonomialFeatures
from svm_cvx.model.instance import Instance
from svm_cvx.pipeline.abilities import capable, who_can
from svm_cvx.pipeline.polynomials import has_few_monomials
from svm_cvx.solvers.entry import Solver
from svm_cvx.solvers.native.normal_equations import MAX_HESSIAN_COLUMNS, SMALL_HESSIAN
from svm_cvx.solvers.registry import SOLVERS, find_solver

_GENERAL = ("clarabel", "piqp", "ecos")  # the interior-point solvers, which reach small gaps
DUAL_METHODS = ("cd", "smo")  # which move a few multipliers at a time
_GENERAL_ENTRIES = 4_000_000  # beyond this a general solver could run for hours

_MANY_ROWS = 5_000  # from here on, a few epochs of `cd` can beat a collapse
_SMALL_STEP = 0.5  # the stiffness up to which they do

# Where `smo` beats `ipm` on linear features, as benchmarks/auto_rules.py measures it.
_SMO_ROWS = 1_000
_SMO_ROWS_PER_COLUMN = 3
_SMO_STIFFNESS = 1e5  # beyond this, dot products of rows lose the digits that a proof needs

# What `cd` and `smo` may spend before `ipm` takes over, which is about what `ipm` would.
_CD_PASSES = 2e3
_SMO_STEPS = 100_000  # and a third of the squared rank, for the factorisations


def solvers_by_shape(
    instance: Instance, forms: list[str], collapse: bool, reduce: bool | str
) -> Iterator[Solver]:
    """Yield the installed solvers to try. If there are none, raise."""
    chosen = []
    first = [*_hinge_solvers(instance, reduce), *_before_newton(instance), "newton", "scip"]
    for entry in capable(first, instance, forms):
        chosen.append(entry)
        if entry.installed:
            yield entry
    if not chosen or _entries(instance, collapse) <= _GENERAL_ENTRIES:
        general = [entry for entry in capable(_GENERAL, instance, forms) if entry not in chosen]
        chosen += general
        yield from (entry for entry in general if entry.installed)
    if not chosen:
        raise UnsupportedError(
            f"No general solver can take {SOLVERS['clarabel'].objection(instance)}. "
            + who_can(instance, forms)
        )
    if not any(entry.installed for entry in chosen):
        yield find_solver(chosen[0].name)  # which says how to install it


def _hinge_solvers(instance: Instance, reduce: bool | str) -> list[str]:
    rows = instance.rows
    if instance.features.kernel:
        return ["smo", "ipm"]
    is_huge = min(rows.n, rows.d) > MAX_HESSIAN_COLUMNS
    if is_huge and instance.alpha_total is not None:
        return ["smo", "ipm"]
    if is_huge and isinstance(instance.features, MonomialFeatures):  # too correlated for `cd`
        return ["ipm", "cd"]
    if is_huge and (reduce is True or arrays.is_sparse(rows.once.X)):
        return ["cd", "ipm"]
    if reduce is True:  # a collapse merges rows into heavy ones, on which small steps are slow
        return ["ipm"]
    if _suits_pair_steps(instance):
        return ["smo", "ipm"]
    return ["cd", "ipm"] if is_huge or _few_epochs_will_do(instance) else ["ipm"]


def _before_newton(instance: Instance) -> list[str]:
    """Each of its steps is then a CVXPY problem with a Hessian that is larger than X."""
    is_wide = instance.rows.d > max(instance.rows.once.n, SMALL_HESSIAN)
    return ["clarabel"] if is_wide and instance.beyond_rows else []


def _entries(instance: Instance, collapse: bool) -> int:
    """Count the entries of the matrix that a general solver would get, if it is not collapsed."""
    if instance.features.kernel:
        return instance.rows.once.n**2
    return instance.rows.entries if instance.rows.in_memory and not collapse else 0


def patience(instance: Instance, solver: Solver, forms: list[str]) -> dict[str, float]:
    """Return options that stop a solver once it has spent about what `ipm` would, if that is next.

    `ipm` is indifferent to conditioning, and `cd` and `smo` are not.
    """
    if solver.name not in DUAL_METHODS:
        return {}
    monomials = instance.features.monomials if has_few_monomials(instance) else None
    if not (monomials or any(capable(["ipm"], instance, forms))):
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
    if not arrays.is_sparse(instance.rows.once.X) or instance.rows.n < _MANY_ROWS:
        return False
    return _stiffness(instance) <= _SMALL_STEP


def _stiffness(instance: Instance) -> float:
    """Return cost times squared row length, which is how far one alpha can move a margin."""
    cost = float(arrays.largest(instance.costs)) / instance.task.unit
    return cost * instance.row_length * instance.row_length
