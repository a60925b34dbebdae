"""Which textbook form a program starts from, and its arguments."""

import numpy as np

from svm_cvx.core.program import LooseTerms, NuRegression, OneClass, Program, Regression
from svm_cvx.core.terms import CLASS_TARGET
from svm_cvx.data.arrays import Array
from svm_cvx.forms import nu_svc, nu_svr, one_class, svr
from svm_cvx.forms.dual import dual
from svm_cvx.forms.form import Form
from svm_cvx.forms.hinge import hinge
from svm_cvx.forms.primal import primal

_CLASSIFIER = {"primal": primal, "hinge": hinge, "dual": dual}


def textbook_form(program: Program, name: str) -> Form:
    """Declare this form of the program's model, with the ridge, the hinge and an intercept."""
    X = program.rows.once.X
    n = X.shape[0]
    c = program.costs[:n]
    task = program.task
    nu = program.alpha_total and nu_of(program)
    form: Form
    match task:
        case NuRegression():
            form = getattr(nu_svr, name)(X, task.y - task.offset, c, nu)
        case Regression():
            form = getattr(svr, name)(X, task.y - task.offset, c, program.costs[n:], task.epsilon)
        case OneClass():
            form = getattr(one_class, name)(X, c, nu)
        case _ if nu:
            form = getattr(nu_svc, name)(X, program.signs, c, nu)
        case _:
            form = _CLASSIFIER[name](X, program.signs, c)
    return _with_targets(form, program) if isinstance(task, LooseTerms) else form


def row_costs(program: Program) -> Array:
    """Return the cost of each of the user's rows, before a quantile tilts it."""
    if isinstance(program.task, Regression):
        return np.asarray(program.costs.reshape(2, -1).mean(axis=0))
    return program.costs


def nu_of(program: Program) -> float:
    """Return the nu of these rows, which is not the user's if a collapse has dropped some."""
    assert program.alpha_total
    return min(program.alpha_total / float(row_costs(program).sum()), 1.0)


def _with_targets(form: Form, program: Program) -> Form:
    """Give a classifier's form a target for each term, which is what a collapsed regression is."""
    extra = program.terms.targets - (0.0 if program.alpha_total else CLASS_TARGET)
    if "alpha" in form.variables:
        return form.changed(data_term=form.data_term + extra @ form.variables["alpha"])
    if "margin" in form.constraints:
        changed = {"margin": form.constraints["margin"].expr + extra <= 0}
    else:
        changed = {"margins": form.constraints["margins"].expr + extra == 0}
    return form.changed(constraints=form.constraints | changed)
