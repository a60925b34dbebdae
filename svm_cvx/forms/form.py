"""A CVXPY problem together with its parts, so that an extension can exchange one of them."""

from dataclasses import dataclass, field, replace
from typing import Any

import cvxpy as cp


@dataclass(frozen=True, kw_only=True, eq=False)
class Form:
    """The program minimises data_term + penalty_term, or maximises data_term - penalty_term."""

    program: cp.Problem
    variables: dict[str, cp.Variable]
    constraints: dict[str, cp.Constraint]
    data_term: cp.Expression
    penalty_term: cp.Expression
    user_constraints: dict[str, cp.Constraint] = field(default_factory=dict)
    user_penalty: cp.Expression | None = None  # which is a part of `penalty_term`

    def changed(self, **parts: Any) -> "Form":
        """Return a copy with other parts, and the program that they make."""
        form = replace(self, **parts)
        if isinstance(self.program.objective, cp.Minimize):
            objective = cp.Minimize(form.penalty_term + form.data_term)
        else:
            objective = cp.Maximize(form.data_term - form.penalty_term)
        constraints = [*form.constraints.values(), *form.user_constraints.values()]
        return replace(form, program=cp.Problem(objective, constraints))

    def public_name(self, user_name: str) -> str:
        """Return the name under which one of the user's constraints stands beside the form's."""
        return f"user {user_name}" if user_name in self.constraints else user_name
