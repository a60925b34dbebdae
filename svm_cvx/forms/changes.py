"""The checks of a change to a declaration, and the names of the variables that it brings."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp

from svm_cvx.errors import InvalidProblemError
from svm_cvx.model.constraints.auxiliary import unused_name
from svm_cvx.model.constraints.tracing import is_finite, require_convex_constraint
from svm_cvx.model.constraints.translation import as_stated, is_approximated


def changed_objective(old: Any, new: Any) -> Any:
    """Return the new objective. A bare expression keeps the old one's sense."""
    if new is None:
        return old
    expression = new.expr if isinstance(new, cp.Minimize | cp.Maximize) else new
    if not isinstance(expression, cp.Expression) or expression.size != 1 or expression.is_complex():
        raise InvalidProblemError(
            "The objective must be a real CVXPY scalar, or cp.Minimize or cp.Maximize of one, "
            f"not {new!r}."
        )
    objective = type(old)(new) if new is expression else new
    if is_approximated(expression):
        objective = type(objective)(as_stated("The objective", expression))
    if not objective.is_dcp():
        raise InvalidProblemError(
            "The objective is not convex by CVXPY's rules. Minimise a convex expression, or "
            "maximise a concave one."
        )
    if not is_finite(objective):
        raise InvalidProblemError("The objective holds NaN or infinity.")
    return objective


def changed_constraints(old: dict[str, cp.Constraint], changes: Any) -> dict[str, cp.Constraint]:
    """Return the constraints by name, after replacing, adding and removing."""
    if changes is None:
        return dict(old)
    if not isinstance(changes, Mapping):
        raise InvalidProblemError(
            f"constraints must be a dict from names to constraints or None, not {changes!r}. "
            f"The names so far are {list(old)}."
        )
    new = dict(old)
    for name, constraint in changes.items():
        if constraint is not None:
            require_convex_constraint(name, constraint)
            if is_approximated(constraint):
                constraint = as_stated(f"Constraint {name!r}", constraint)
            new[str(name)] = constraint
        elif new.pop(name, None) is None:
            raise InvalidProblemError(
                f"There is no constraint {name!r} to remove. There are {list(old)}."
            )
    return new


def variables_in(
    program: cp.Problem, old: dict[str, cp.Variable], first: Mapping[str, cp.Variable]
) -> dict[str, cp.Variable]:
    """Name the program's variables: as they were named before or at first, or else as they are."""
    present = {variable.id: variable for variable in program.variables()}
    known = {**first, **old}
    named = {name: v for name, v in known.items() if present.pop(v.id, None) is not None}
    for variable in present.values():
        if variable.attributes["boolean"] or variable.attributes["integer"]:
            raise InvalidProblemError(
                f"The variable {variable.name()!r} takes whole numbers, which is not convex."
            )
        named[unused_name(variable.name(), known | named)] = variable
    return named
