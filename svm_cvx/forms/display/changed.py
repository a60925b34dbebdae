"""The formula of a changed declaration: its old lines, and CVXPY's own structure for the new."""

from dataclasses import replace

import cvxpy as cp

from svm_cvx.forms.display.describe import LETTERS, variables_of
from svm_cvx.forms.display.expressions import CONSTANT, Notation
from svm_cvx.forms.display.formula import Formula, Line


def describe_change(
    old: Formula,
    *,
    objective: cp.Minimize | cp.Maximize | None,
    constraints: dict[str, cp.Constraint | None],
    variables: dict[str, cp.Variable],
    margins: cp.Expression | None,
) -> Formula:
    """Return the new formula. The objective or a constraint is None where it is unchanged."""
    notation = Notation(letters_taken=sum(line.label == CONSTANT for line in old.definitions))
    for name, variable in variables.items():
        notation.call(variable, LETTERS.get(name, name))
    if margins is not None:
        # A sum that holds the margins keeps their terms, and not the margins themselves.
        notation.call(margins.args[0], "Y X w")
        for on_b in margins.args[1:]:
            notation.call(on_b, "y b" if on_b.variables() else "0")

    old_lines = {line.label: line for line in old.constraints}
    lines = [
        old_lines[name] if new is None else Line(mathematics=notation.constraint(new), label=name)
        for name, new in constraints.items()
    ]
    formula = replace(old, constraints=lines, variables=variables_of(variables))
    if objective is not None:
        sense = "minimise" if isinstance(objective, cp.Minimize) else "maximise"
        formula = replace(formula, sense=sense, objective=notation.expression(objective.expr))
    return replace(formula, definitions=old.definitions + notation.constants)
