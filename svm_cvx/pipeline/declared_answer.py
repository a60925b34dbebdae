"""Reading a model that can predict out of a solved declaration, whatever else was changed."""

from dataclasses import replace
from typing import Any

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.forms.declaration import Declaration, source_of
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.problems.svc import instance_of


def read_declared(declaration: Declaration, values: Any) -> tuple[Answer, Array]:
    """Return the answer in CVXPY's `Solution` of the program, and its margins, for all the rows."""
    source = source_of(declaration)
    whole = instance_of(source.problem)
    primal = {name: values.primal_vars[v.id] for name, v in declaration.variables.items()}
    duals = {name: _dual(values, c) for name, c in declaration.constraints.items()}
    read = _from_dual if source.form == "dual" else _from_primal
    answer = read(source.instance, primal, duals)

    alpha = whole.terms.scatter(np.flatnonzero(whole.costs), answer.alpha)
    answer = replace(answer, alpha=alpha, multipliers=duals)
    if answer.w is not None:
        return answer, whole.terms.margins(answer.w, answer.b)
    scores = whole.features.gram(whole.rows).product(alpha * whole.signs) + answer.b
    return answer, whole.signs * scores


def _dual(values: Any, constraint: Any) -> Any:
    multiplier = values.dual_vars.get(constraint.id, np.nan)
    return np.asarray(multiplier)[()] if not isinstance(multiplier, list) else multiplier


def _from_primal(instance: Instance, primal: dict[str, Any], duals: dict[str, Any]) -> Answer:
    """Take alpha from the constraint on the margins. Where that is gone, alpha is unknown."""
    alpha = duals.get("margin", duals.get("margins", np.nan))
    if np.shape(alpha) != (instance.rows.n,):
        alpha = np.full(instance.rows.n, 0.0 if instance.features.kernel else np.nan)
    # The objective may have changed, and so alpha need not give this w.
    answer = Answer(w=primal["w"], b=float(primal.get("b", 0.0)), alpha=alpha, borrowed_alpha=True)
    return instance.features.own_answer(answer, instance.signs)


def _from_dual(instance: Instance, primal: dict[str, Any], duals: dict[str, Any]) -> Answer:
    """w and b are the multipliers of "v" and "balance"."""
    alpha = primal["alpha"]
    w = None
    if not instance.features.kernel:
        w = duals.get("v", (alpha * instance.signs) @ instance.X)
    return Answer(w=w, b=float(duals.get("balance", 0.0)), alpha=alpha)
