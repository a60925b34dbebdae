"""Calling the user's functions of w and b once, and checking what they return."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.core.conic import cones_of, count_on_past, is_mistaken_for_another
from svm_cvx.core.constraints import auxiliary
from svm_cvx.core.constraints.system import Constraints
from svm_cvx.core.constraints.translation import as_stated, read_rows
from svm_cvx.core.constraints.violations import domain_of, excess_of, is_affine
from svm_cvx.errors import InvalidProblemError

Function = Callable[..., Any] | None

_USAGE = {
    "constraints": 'Write constraints=lambda w, b: {"name": w >= 0, ...}; a list works too.',
    "penalty": "Write penalty=lambda w, b: cp.norm(w[:3]), or any other convex scalar.",
}


def trace(
    constraints: Function, penalty: Function, d: int, fit_intercept: bool
) -> Constraints | None:
    """Call each of the user's functions once. Returns None if they add nothing to the model."""
    w = cp.Variable(d, name="w")
    b = cp.Variable(name="b")
    arguments = (w, b if fit_intercept else cp.Constant(0.0))
    named = (
        {} if constraints is None else _constraints(_call("constraints", constraints, arguments))
    )
    term = None if penalty is None else _penalty(_call("penalty", penalty, arguments))
    parts = [*named.values(), *([] if term is None else [term])]
    if not parts:
        return None
    count_on_past(parts)
    if is_mistaken_for_another(w, parts) or is_mistaken_for_another(b, parts):
        return trace(constraints, penalty, d, fit_intercept)  # an unpickled function brought it

    own = {v.id: v for part in parts for v in part.variables() if v is not w and v is not b}
    u = auxiliary.stand_ins(own.values())
    swap = {}
    implied: dict[str, cp.Constraint] = {}
    for stand_in, variable in zip(u, own.values(), strict=True):
        swap[id(variable)] = auxiliary.with_attributes(stand_in, variable)
        for part in variable.domain:
            name = auxiliary.unused_name(f"domain of {stand_in.name()}", named | implied)
            implied[name] = _checked_constraint(name, part)
    named = {name: part.tree_copy(dict(swap)) for name, part in (named | implied).items()}
    term = None if term is None else term.tree_copy(dict(swap))
    return _split(named, frozenset(implied), term, (w, *u, b))


def require_convex_constraint(name: str, constraint: Any) -> None:
    """Refuse, by its name, anything but a convex CVXPY constraint with finite constants."""
    if not isinstance(constraint, cp.Constraint):
        fault = f"is {constraint!r}, not a CVXPY constraint"
    elif not constraint.is_dcp() or isinstance(constraint, cp.constraints.FiniteSet):
        fault = "is not convex by CVXPY's rules. Write it as convex <= concave or affine == affine"
    elif not is_finite(constraint):
        fault = "holds NaN or infinity. Leave out the entries that have no bound"
    else:
        return
    raise InvalidProblemError(f"Constraint {name!r} {fault}.")


def is_finite(part: Any) -> bool:
    """Say whether every constant in an expression or a constraint is finite."""
    values = [constant.value for constant in part.constants()]
    return all(np.isfinite(sp.coo_array(v).data if sp.issparse(v) else v).all() for v in values)


def _call(argument: str, function: Function, arguments: tuple[cp.Expression, ...]) -> Any:
    if not callable(function):
        raise InvalidProblemError(f"{argument} must be a function of w and b. {_USAGE[argument]}")
    try:
        return function(*arguments)
    except Exception as error:
        raise InvalidProblemError(
            f"The {argument} function failed for w of length {arguments[0].size}: {error}. "
            f"{_USAGE[argument]}"
        ) from error


def _constraints(given: Any) -> dict[str, cp.Constraint]:
    if isinstance(given, cp.Constraint):
        given = [given]
    if isinstance(given, list | tuple):
        given = {f"constraint_{i}": constraint for i, constraint in enumerate(given)}
    if not isinstance(given, Mapping):
        raise InvalidProblemError(
            f"The constraints function returned {given!r}. {_USAGE['constraints']}"
        )
    return {str(name): _checked_constraint(str(name), part) for name, part in given.items()}


def _checked_constraint(name: str, constraint: Any) -> cp.Constraint:
    require_convex_constraint(name, constraint)
    _refuse_parameters(f"Constraint {name!r}", constraint)
    stated = as_stated(f"Constraint {name!r}", constraint)
    require_convex_constraint(name, stated)  # what CVXPY had rounded may have hidden a fault
    return stated


def _penalty(given: Any) -> cp.Expression:
    if isinstance(given, numbers.Real) and not isinstance(given, bool):  # as from an empty sum
        given = cp.Constant(given)
    _require_convex_scalar(given)
    _refuse_parameters("The penalty", given)
    stated = as_stated("The penalty", given)
    _require_convex_scalar(stated)
    return cp.sum(stated) if stated.shape else stated


def _require_convex_scalar(term: Any) -> None:
    if not isinstance(term, cp.Expression):
        fault = f"is {term!r}, not a CVXPY expression. {_USAGE['penalty']}"
    elif term.size != 1:
        fault = f"has the shape {term.shape}, and must be a scalar. Add up its entries with cp.sum."
    elif term.is_complex() or not term.is_convex():
        fault = "is not a real convex function by CVXPY's rules."
    elif not is_finite(term):
        fault = "holds NaN or infinity."
    else:
        return
    raise InvalidProblemError(f"The penalty {fault}")


def _refuse_parameters(subject: str, part: Any) -> None:
    if part.parameters():
        raise InvalidProblemError(
            f"{subject} has CVXPY parameters, whose values could change after the proof. Use "
            "constants in their place."
        )


def _split(
    named: dict[str, cp.Constraint],
    implied: frozenset[str],
    penalty: cp.Expression | None,
    variables: tuple[cp.Variable, ...],
) -> Constraints:
    """Read rows off the affine constraints and domains, and find the cones of the rest."""
    w, *u, b = variables
    auxiliary_ids = {variable.id for variable in u}

    def is_lifted(part: cp.Constraint) -> bool:
        return any(variable.id in auxiliary_ids for variable in part.variables())

    nonlinear = {name: part for name, part in named.items() if not is_affine(part)}
    affine = [(name, part) for name, part in named.items() if name not in nonlinear]
    spans = {}
    end = 0
    for name, constraint in affine:
        if not is_lifted(constraint):
            spans[name] = slice(end, end + constraint.size)
            end += constraint.size

    domains = [] if penalty is None else [("penalty", part) for part in penalty.domain]
    for name, constraint in nonlinear.items():
        excess_of(constraint)  # refuses a kind that cannot be checked
        domains += [(name, part) for part in domain_of(constraint)]
    affine += [(name, part) for name, part in domains if is_affine(part) and part.variables()]
    rows = read_rows([(name, part) for name, part in affine if not is_lifted(part)], (w, b))
    lifted = read_rows([(name, part) for name, part in affine if is_lifted(part)], variables)
    for variable in variables:  # reading the rows left them far away
        variable.value = np.zeros(variable.shape)

    cones = frozenset[str]()
    if nonlinear or penalty is not None:
        cones = cones_of(0.0 if penalty is None else penalty, list(nonlinear.values()))
    return Constraints(
        w=w,
        b=b,
        u=tuple(u),
        named=named,
        implied=implied,
        penalty=penalty,
        G=rows.G,
        h=rows.h,
        equality=rows.equality,
        spans=spans,
        owners=rows.owners,
        lifted=lifted,
        cones=cones,
    )
