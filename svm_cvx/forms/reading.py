"""Taking a primal-dual point out of a solved form, for linear features."""

import cvxpy as cp
import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.forms.form import Form
from svm_cvx.model.answer import Answer, Multipliers
from svm_cvx.model.instance import Instance


def read_answer(form: Form, instance: Instance) -> Answer:
    """Return the form's variables, and from its multipliers the other half of the point."""
    return _read_dual(form, instance) if "alpha" in form.variables else _read_primal(form)


def read_hyperplane(form: Form) -> tuple[Array, float]:
    """Return w and b from a form that has them as variables."""
    b = form.variables.get("b")
    return form.variables["w"].value, 0.0 if b is None else float(b.value)


def multipliers_of(solved: dict[str, cp.Constraint]) -> Multipliers:
    """Return each solved constraint's multipliers; a cone's parts are joined in one vector."""
    multipliers = {}
    for name, constraint in solved.items():
        if isinstance(constraint.dual_value, list):
            multipliers[name] = np.concatenate([np.ravel(part) for part in constraint.dual_value])
        else:
            multipliers[name] = np.asarray(constraint.dual_value, float)[()]
    return multipliers


def _read_primal(form: Form) -> Answer:
    w, b = read_hyperplane(form)
    on_margins = form.constraints["margins" if "margins" in form.variables else "margin"]
    slack = form.variables.get("slack")
    return Answer(
        w=w,
        b=b,
        alpha=on_margins.dual_value,
        slack=None if slack is None else slack.value,
        multipliers=multipliers_of(form.user_constraints),
    )


def _read_dual(form: Form, instance: Instance) -> Answer:
    alpha = form.variables["alpha"].value
    duals = {name: constraint.dual_value for name, constraint in form.constraints.items()}
    multipliers = {}
    if instance.constraints:
        multipliers = instance.constraints.unpack(form.variables["multipliers"].value)
    return Answer(
        w=duals["v"] if "v" in duals else (alpha * instance.signs) @ instance.X,
        b=float(duals.get("balance", 0.0)),
        alpha=alpha,
        slack=duals.get("upper") if instance.loss.piecewise_linear else None,
        multipliers=multipliers,
    )
