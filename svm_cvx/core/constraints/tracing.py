"""Calling the user's functions of w and b once, and checking what they return."""

import numbers
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.core.conic import cones_of, count_on_past, is_mistaken_for_another
from svm_cvx.core.constraints import auxiliary
from svm_cvx.core.constraints.system import Constraints
from svm_cvx.core.constraints.translation import as_stated, read_rows, require_exact
from svm_cvx.core.constraints.violations import domain_of, excess_of, is_affine
from svm_cvx.errors import InvalidProblemError

Function = Callable[..., Any] | None

NOT_CONVEX = (
    "is not convex by CVXPY's rules. Minimise a convex expression, or maximise a concave one."
)
_NOT_A_SET = "is not convex by CVXPY's rules. Write it as convex <= concave or affine == affine"
_SHOWN = 60  # characters of a constraint, which may print whole matrices

_USAGE = {
    "constraints": 'Write constraints=lambda w, b: {"name": w >= 0, ...}; a list works too.',
    "penalty": "Write penalty=lambda w, b: cp.norm(w[:3]), or any other convex scalar.",
    "score_constraints": "Write score_constraints=lambda f, X, y: [cp.sum(f(X)) == 0], or a dict.",
    "score_penalty": "Write score_penalty=lambda f, X, y: cp.norm1(f(X)), or any convex scalar.",
}


def trace(
    constraints: Function, penalty: Function, on_scores: Function, d: int, fit_intercept: bool
) -> Constraints | None:
    """Call each of the user's functions once. Returns None if they add nothing to the model.

    `on_scores` takes w and b too, and returns checked constraints and a penalty or None.
    """
    w = cp.Variable(d, name="w")
    b = cp.Variable(name="b")
    arguments = (w, b if fit_intercept else cp.Constant(0.0))
    named = {}
    term = None
    if constraints is not None:
        named = named_constraints("constraints", called("constraints", constraints, arguments))
    if penalty is not None:
        term = scalar_penalty("penalty", called("penalty", penalty, arguments))
    if on_scores is not None:
        more_named, more = on_scores(*arguments)
        if twice := named.keys() & more_named.keys():
            raise InvalidProblemError(
                f"constraints and score_constraints both have the name {min(twice)!r}. Rename one."
            )
        named |= more_named
        term = more if term is None else term if more is None else term + more
    parts = [*named.values(), *([] if term is None else [term])]
    if not parts:
        return None
    count_on_past(parts)
    if is_mistaken_for_another(w, parts) or is_mistaken_for_another(b, parts):
        # An unpickled function brought it.
        return trace(constraints, penalty, on_scores, d, fit_intercept)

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
    elif not _is_convex(constraint):
        fault = _NOT_A_SET
    elif not is_finite(constraint):
        fault = "holds NaN or infinity. Leave out the entries that have no bound"
    else:
        return
    raise InvalidProblemError(f"Constraint {name!r} {fault}.")


def is_finite(part: Any) -> bool:
    """Say whether every constant in an expression or a constraint is finite."""
    values = [constant.value for constant in part.constants()]
    return all(np.isfinite(sp.coo_array(v).data if sp.issparse(v) else v).all() for v in values)


def require_convex_program(problem: cp.Problem) -> None:
    """Refuse, by its name, whatever keeps CVXPY's cone program from being this convex problem."""
    for variable in problem.variables():
        auxiliary.require_none_of(variable, auxiliary.NOT_REAL)
    if not problem.variables():
        raise InvalidProblemError("The program has no variable, so there is nothing to solve.")
    if unset := [parameter.name() for parameter in problem.parameters() if parameter.value is None]:
        raise InvalidProblemError(f"The parameter {unset[0]!r} has no value. Give it one.")
    if not problem.objective.is_dcp():
        raise InvalidProblemError(f"The objective {NOT_CONVEX}")
    require_exact("The objective", problem.objective.expr)
    for number, constraint in enumerate(problem.constraints):
        if not _is_convex(constraint):
            raise InvalidProblemError(
                f"Constraint {number}, {_start_of(constraint)}, {_NOT_A_SET}."
            )
        require_exact(f"Constraint {number}", constraint)


def _is_convex(constraint: cp.Constraint) -> bool:
    return bool(constraint.is_dcp()) and not isinstance(constraint, cp.constraints.FiniteSet)


def _start_of(constraint: cp.Constraint) -> str:
    return textwrap.shorten(str(constraint), _SHOWN, placeholder=" ...")


def called(argument: str, function: Function, arguments: tuple[Any, ...]) -> Any:
    """Call the function that the user passed as this argument: on (w, b), or on (f, X, y)."""
    is_of_scores = callable(arguments[0])
    if not callable(function):
        of = "f, X and y" if is_of_scores else "w and b"
        raise InvalidProblemError(f"{argument} must be a function of {of}. {_USAGE[argument]}")
    try:
        return function(*arguments)
    except Exception as error:
        on = (
            f"X of shape {arguments[1].shape}"
            if is_of_scores
            else f"w of length {arguments[0].size}"
        )
        raise InvalidProblemError(
            f"The {argument} function failed for {on}: {error}. {_USAGE[argument]}"
        ) from error


def named_constraints(argument: str, given: Any) -> dict[str, cp.Constraint]:
    """Check what that function returned, and give each constraint a name."""
    if isinstance(given, cp.Constraint):
        given = [given]
    if isinstance(given, list | tuple):
        given = {f"{argument[:-1]}_{i}": constraint for i, constraint in enumerate(given)}
    if not isinstance(given, Mapping):
        raise InvalidProblemError(f"The {argument} function returned {given!r}. {_USAGE[argument]}")
    return {str(name): _checked_constraint(str(name), part) for name, part in given.items()}


def _checked_constraint(name: str, constraint: Any) -> cp.Constraint:
    require_convex_constraint(name, constraint)
    _refuse_parameters(f"Constraint {name!r}", constraint)
    stated = as_stated(f"Constraint {name!r}", constraint)
    require_convex_constraint(name, stated)  # what CVXPY had rounded may have hidden a fault
    return stated


def scalar_penalty(argument: str, given: Any) -> cp.Expression:
    """Check what the function that the user passed as this argument returned."""
    if isinstance(given, numbers.Real) and not isinstance(given, bool):  # as from an empty sum
        given = cp.Constant(given)
    _require_convex_scalar(argument, given)
    _refuse_parameters(f"The {argument}", given)
    stated = as_stated(f"The {argument}", given)
    _require_convex_scalar(argument, stated)
    return cp.sum(stated) if stated.shape else stated


def _require_convex_scalar(argument: str, term: Any) -> None:
    if not isinstance(term, cp.Expression):
        fault = f"is {term!r}, not a CVXPY expression. {_USAGE[argument]}"
    elif term.size != 1:
        fault = f"has the shape {term.shape}, and must be a scalar. Add up its entries with cp.sum."
    elif term.is_complex() or not term.is_convex():
        fault = "is not a real convex function by CVXPY's rules."
    elif not is_finite(term):
        fault = "holds NaN or infinity."
    else:
        return
    raise InvalidProblemError(f"The {argument} {fault}")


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
