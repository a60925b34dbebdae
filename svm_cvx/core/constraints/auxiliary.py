"""Variables of the user's own, in a penalty or a constraint: their stand-ins, and their sizes."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.wraps import nonneg_wrap, nonpos_wrap, symmetric_wrap
from cvxpy.constraints import Equality

from svm_cvx.data.arrays import Array, dense
from svm_cvx.errors import InvalidProblemError

_NAMES_OF_FORMS = (
    *("w", "b", "slack", "margins", "alpha", "multipliers", "dropped"),
    *("slack_star", "alpha_star", "residuals"),
)
NOT_REAL = {
    **dict.fromkeys(("boolean", "integer"), "which is not convex"),
    **dict.fromkeys(("complex", "imag", "hermitian"), "so use two real variables"),
}
_NOT_FULL = dict.fromkeys(("diag", "sparsity"), "so build the matrix from a vector of its entries")
_UNEQUAL = (0.5, 1.5)  # the range of typical entries, whose differences must not look like zero
TYPICAL_B = 1.0731  # near 1, but no number that a user would subtract from b, which would cancel it
_WIDEST_EXPONENT = 200  # of a unit, so that its square is still a float


def stand_ins(variables: Iterable[cp.Variable]) -> list[cp.Variable]:
    """Return a plain variable for each, so that solving never gives the user's own a value."""
    taken = set(_NAMES_OF_FORMS)
    copies = []
    for variable in variables:
        is_unnamed = re.fullmatch(r"var\d+", variable.name())
        name = unused_name("u" if is_unnamed else variable.name(), taken)
        require_none_of(variable, NOT_REAL | _NOT_FULL)
        taken.add(name)
        copies.append(cp.Variable(variable.shape, name=name))
    return copies


def require_none_of(variable: cp.Variable, remedies: dict[str, str]) -> None:
    """Refuse a variable that has one of these attributes."""
    for attribute, remedy in remedies.items():
        if variable.attributes[attribute]:
            raise InvalidProblemError(
                f"The variable {variable.name()!r} has the attribute {attribute}, {remedy}."
            )


def unused_name(name: str, taken: Collection[str]) -> str:
    """Return the name or, if it is taken, the name with the first number that is not."""
    candidates = [name, *(f"{name}{number}" for number in range(2, len(taken) + 2))]
    return next(candidate for candidate in candidates if candidate not in taken)


def with_attributes(stand_in: cp.Variable, variable: cp.Variable) -> cp.Expression:
    """Tell CVXPY's rules of convexity what they knew of the variable."""
    expression = stand_in
    if any(variable.attributes[name] for name in ("symmetric", "PSD", "NSD")):
        expression = symmetric_wrap((stand_in + stand_in.T) / 2)
    if variable.is_nonneg():
        return nonneg_wrap(expression)
    return nonpos_wrap(expression) if variable.is_nonpos() else expression


def fresh_copies(variables: Iterable[cp.Variable]) -> list[cp.Variable]:
    """Return new variables of the same names and shapes, with entries near 1."""
    rng = np.random.default_rng(1)
    return [
        cp.Variable(variable.shape, name=variable.name(), value=typical(variable.shape, rng))
        for variable in variables
    ]


def typical(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Return entries near 1, at which nothing cancels by accident."""
    return rng.uniform(*_UNEQUAL, shape)


@np.errstate(all="ignore")
def natural_units(
    variables: Sequence[cp.Variable],
    constraints: Sequence[cp.Constraint],
    penalty: cp.Expression | None,
    objective_size: float,
) -> list[float]:
    """Return the size of each variable at which it matches what it is added to or compared with.

    Every variable holds a typical value, which for these is near 1. A solved value would be no
    guide: in the unit of a t that happens to be 1e-12, a solver could not see that t may move.
    """
    in_sums = [terms for part in [*constraints, penalty] for terms in _inner_sums(part)]
    compared = [_both_sides(constraint) for constraint in constraints if not _is_bound(constraint)]
    # A bound may be loose, and a price says little of a quantity, so these two come last.
    last_resorts = [_both_sides(constraint) for constraint in constraints if _is_bound(constraint)]
    if penalty is not None:
        last_resorts.append([cp.Constant(objective_size), *_terms_of(penalty)])
    ranks = [_by_variable(in_sums + compared), _by_variable(last_resorts)]

    units: dict[int, float] = {}
    unknown = {variable.id: variable for variable in variables}
    while found := _next_units(unknown, ranks):
        for key, unit in found.items():
            variable = unknown.pop(key)
            variable.value = unit * variable.value
        units |= found
    return [units.get(variable.id, 1.0) for variable in variables]


_Sum = Sequence[cp.Expression]


def _next_units(
    unknown: dict[int, cp.Variable], ranks: list[dict[int, list[_Sum]]]
) -> dict[int, float]:
    """Return the units that follow from those already known. Too large is the safer side."""
    for sums in ranks:
        largest = {
            key: max((_balance(variable, terms, unknown) for terms in sums.get(key, [])), default=0)
            for key, variable in unknown.items()
        }
        if found := {key: unit for key, unit in largest.items() if unit}:
            return found
    return {}


def _balance(variable: cp.Variable, terms: _Sum, unknown: dict[int, cp.Variable]) -> float:
    """Return the power of two at which its terms match the known ones, or 0 if none does."""
    holders = [{v.id for v in term.variables() if v.id in unknown} for term in terms]
    known_size = _size([term for term, held in zip(terms, holders, strict=True) if not held])
    own = [term for term, held in zip(terms, holders, strict=True) if variable.id in held]
    together = {key for held in holders if variable.id in held for key in held}
    starts = {key: unknown[key].value for key in together}
    sizes = []
    for factor in (4, 2, 1):
        for key, start in starts.items():
            unknown[key].value = factor * start
        sizes.append(_size(own))
    at_four, at_two, at_one = sizes
    degree = np.log2(at_two / at_one)
    exponent = np.log2(known_size / at_one) / degree
    is_homogeneous = math.isclose(at_four / at_two, at_two / at_one, rel_tol=1e-6)
    return 2.0 ** round(exponent) if is_homogeneous and abs(exponent) < _WIDEST_EXPONENT else 0.0


def _size(terms: _Sum) -> np.float64:
    return np.float64(max((np.abs(dense(term.value)).max() for term in terms), default=0.0))


def _is_bound(constraint: cp.Constraint) -> bool:
    """Say whether it is an inequality between one variable and a constant."""
    return len(constraint.variables()) == 1 and not isinstance(constraint, Equality)


def _both_sides(constraint: cp.Constraint) -> _Sum:
    return [term for side in constraint.args for term in _terms_of(side)]


def _terms_of(expression: cp.Expression) -> _Sum:
    return expression.args if isinstance(expression, AddExpression) else [expression]


def _inner_sums(node: Any) -> Iterator[_Sum]:
    for arg in () if node is None else node.args:
        if isinstance(arg, AddExpression):
            yield arg.args
        yield from _inner_sums(arg)


def _by_variable(sums: list[_Sum]) -> dict[int, list[_Sum]]:
    index: dict[int, list[_Sum]] = {}
    for terms in sums:
        for key in {variable.id for term in terms for variable in term.variables()}:
            index.setdefault(key, []).append(terms)
    return index
