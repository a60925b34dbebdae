"""`declare`: one form of a problem, for the user to read, change or solve."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.errors import UnsupportedError
from svm_cvx.forms.catalogue import require_form
from svm_cvx.forms.declaration import Declaration, Original, Source
from svm_cvx.forms.form import Form
from svm_cvx.model.instance import Instance
from svm_cvx.model.tasks import Regression
from svm_cvx.pipeline.routes import route_of
from svm_cvx.problems.base import Problem, instance_of


def declare(problem: Problem, form: str) -> Declaration:
    """Write one form of a problem in CVXPY, to read, to change with `replace`, and to `solve`.

    Parameters
    ----------
    problem : SVCProblem, SVRProblem, NuSVCProblem, NuSVRProblem or OneClassProblem
    form : "primal", "hinge" or "dual"
        "hinge" is the form in which the loss stands in the objective, with no slacks.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> dual = svm_cvx.declare(problem, "dual")
    >>> print(f"{dual.program.solve(solver='CLARABEL'):.4f}")
    0.5000
    """
    instance = instance_of(problem)
    require_form(instance, form)
    instance.rows.require_in_memory("A form holds every row, so bring Dask data into memory first.")
    if reason := instance.features.explicit_objection():
        raise UnsupportedError(f'CVXPY cannot take {reason}. solve(problem, solver="smo") can.')
    if not instance.costs.all():
        instance = instance.subset(np.flatnonzero(instance.costs))
    if isinstance(instance.task, Regression):  # a form in the user's units has the user's own y
        instance = replace(instance, task=replace(instance.task, offset=0.0))
    declared, describe = route_of(instance).declare(form)
    users = {declared.public_name(name): c for name, c in declared.user_constraints.items()}
    constraints = declared.constraints | users
    has_w = "w" in declared.variables
    original = Original(
        objective=declared.program.objective,
        variables=dict(declared.variables),
        constraints=dict(constraints),
    )
    factor = instance.with_explicit_features().X if has_w and instance.features.kernel else None
    return Declaration(
        program=declared.program,
        variables=declared.variables,
        constraints=constraints,
        margins=_margins(declared, instance) if has_w else None,
        _source=Source(
            problem=problem,
            instance=instance,
            form=form,
            original=original,
            describe=describe,
            factor=factor,
        ),
    )


def _margins(form: Form, instance: Instance) -> cp.Expression:
    X = instance.with_explicit_features().rows.once.X
    w = form.variables["w"]
    b = form.variables.get("b", cp.Constant(0.0))
    if isinstance(instance.task, Regression):
        return instance.task.y - (X @ w + b)
    y = instance.signs
    return sp.diags_array(y) @ X @ w + y * b
