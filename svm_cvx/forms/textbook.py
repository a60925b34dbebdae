"""Which textbook form an instance starts from, and its arguments."""

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.forms import nu_svc, nu_svr, one_class, svr
from svm_cvx.forms.dual import dual
from svm_cvx.forms.form import Form
from svm_cvx.forms.hinge import hinge
from svm_cvx.forms.primal import primal
from svm_cvx.model.instance import Instance
from svm_cvx.model.tasks import LooseTerms, NuRegression, OneClass, Regression
from svm_cvx.model.terms import CLASS_TARGET

_CLASSIFIER = {"primal": primal, "hinge": hinge, "dual": dual}


def textbook_form(instance: Instance, name: str) -> Form:
    """Declare this form of the instance's model, with the ridge, the hinge and an intercept."""
    X = instance.rows.once.X
    n = X.shape[0]
    c = instance.costs[:n]
    task = instance.task
    nu = instance.alpha_total and nu_of(instance)
    form: Form
    match task:
        case NuRegression():
            form = getattr(nu_svr, name)(X, task.y - task.offset, c, nu)
        case Regression():
            form = getattr(svr, name)(X, task.y - task.offset, c, instance.costs[n:], task.epsilon)
        case OneClass():
            form = getattr(one_class, name)(X, c, nu)
        case _ if nu:
            form = getattr(nu_svc, name)(X, instance.signs, c, nu)
        case _:
            form = _CLASSIFIER[name](X, instance.signs, c)
    return _with_targets(form, instance) if isinstance(task, LooseTerms) else form


def row_costs(instance: Instance) -> Array:
    """Return the cost of each of the user's rows, before a quantile tilts it."""
    if isinstance(instance.task, Regression):
        return np.asarray(instance.costs.reshape(2, -1).mean(axis=0))
    return instance.costs


def nu_of(instance: Instance) -> float:
    """Return the nu of these rows, which is not the user's if a collapse has dropped some."""
    assert instance.alpha_total
    return min(instance.alpha_total / float(row_costs(instance).sum()), 1.0)


def _with_targets(form: Form, instance: Instance) -> Form:
    """Give a classifier's form a target for each term, which is what a collapsed regression is."""
    extra = instance.terms.targets - (0.0 if instance.alpha_total else CLASS_TARGET)
    if "alpha" in form.variables:
        return form.changed(data_term=form.data_term + extra @ form.variables["alpha"])
    if "margin" in form.constraints:
        changed = {"margin": form.constraints["margin"].expr + extra <= 0}
    else:
        changed = {"margins": form.constraints["margins"].expr + extra == 0}
    return form.changed(constraints=form.constraints | changed)
