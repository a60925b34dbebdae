"""Reading a model that can predict out of a solved declaration, whatever else was changed."""

from dataclasses import replace
from typing import Any

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.forms.declaration import Declaration, source_of
from svm_cvx.forms.reading import alpha_of, level_of
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.tasks import Regression
from svm_cvx.problems.base import instance_of


def read_declared(declaration: Declaration, values: Any) -> tuple[Answer, Array]:
    """Return the answer in CVXPY's `Solution` of the program, and its margins, for all the rows."""
    source = source_of(declaration)
    whole = instance_of(source.problem)
    primal = {name: values.primal_vars[v.id] for name, v in declaration.variables.items()}
    duals = {name: _dual(values, c) for name, c in declaration.constraints.items()}
    read = _from_dual if source.form == "dual" else _from_primal
    answer = read(source.instance, primal, duals)

    if whole.alpha_total is not None:
        answer = replace(answer, level=level_of(primal, duals))
    if isinstance(whole.task, Regression):  # the declaration has the user's own y
        answer = replace(answer, b=answer.b - whole.task.offset)
    alpha = whole.terms.scatter(np.flatnonzero(whole.costs), answer.alpha)
    answer = replace(answer, alpha=alpha, multipliers=duals)
    return answer, whole.margins_at(answer)


def _dual(values: Any, constraint: Any) -> Any:
    multiplier = values.dual_vars.get(constraint.id, np.nan)
    return np.asarray(multiplier)[()] if not isinstance(multiplier, list) else multiplier


def _from_primal(instance: Instance, primal: dict[str, Any], duals: dict[str, Any]) -> Answer:
    """Take alpha from the constraint on the margins. Where that is gone, alpha is unknown."""
    own_names: tuple[str, ...] = ("margin", "margins")
    if isinstance(instance.task, Regression):
        own_names = ("residuals", "above", "below")
    alpha = alpha_of({}, {name: duals[name] for name in own_names if name in duals})
    if np.shape(alpha) != (instance.rows.n,):
        alpha = np.full(instance.rows.n, 0.0 if instance.features.kernel else np.nan)
    # The objective may have changed, and so alpha need not give this w.
    answer = Answer(w=primal["w"], b=float(primal.get("b", 0.0)), alpha=alpha, borrowed_alpha=True)
    return instance.features.own_answer(answer, instance.signs)


def _from_dual(instance: Instance, primal: dict[str, Any], duals: dict[str, Any]) -> Answer:
    """w and b are the multipliers of "v" and "balance"."""
    alpha = alpha_of(primal, duals) if isinstance(instance.task, Regression) else primal["alpha"]
    alpha = np.pad(alpha, (0, instance.rows.n - len(alpha)))  # a change may have dropped alpha*
    w = None
    if not instance.features.kernel:
        w = duals.get("v", (alpha * instance.signs) @ instance.X)
    return Answer(w=w, b=float(duals.get("balance", 0.0)), alpha=alpha)
