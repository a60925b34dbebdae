"""Terms that stand for no problem class: what a collapse leaves of a regression, or any program."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp

from svm_cvx.core.form import Form
from svm_cvx.core.program import Model, Program
from svm_cvx.core.terms import CLASS_TARGET
from svm_cvx.forms.dual import dual
from svm_cvx.forms.hinge import hinge
from svm_cvx.forms.primal import primal

_FORMS = {"primal": primal, "hinge": hinge, "dual": dual}


@dataclass(frozen=True, kw_only=True)
class General(Model):
    """Its forms are the classifier's, with a target for each term and with any totals."""

    name = "program"

    def form(self, program: Program, name: str) -> Form:
        form = _FORMS[name](program.terms.X, program.signs, program.costs)
        extra: Any = program.terms.targets - CLASS_TARGET
        totals = program.totals
        if name == "dual":
            alpha = form.variables["alpha"]
            total = {"total": cp.sum(alpha) == totals.total} if totals else {}
            gain = form.data_term + extra @ alpha
            return form.changed(data_term=gain, constraints=form.constraints | total)

        if totals:
            beta = cp.Variable(name=self.beta_name)
            extra = extra - totals.direction * beta
            variables = form.variables | {self.beta_name: beta}
            form = form.changed(variables=variables, data_term=form.data_term + program.g[0] * beta)
        if name == "primal":
            changed = {"margin": form.constraints["margin"].expr + extra <= 0}
        else:
            changed = {"margins": form.constraints["margins"].expr + extra == 0}
        return form.changed(constraints=form.constraints | changed)
