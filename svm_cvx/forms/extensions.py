"""From a textbook form to the user's model. Each function makes one change."""

from typing import Any, cast

import cvxpy as cp
import numpy as np

from svm_cvx.core.constraints.system import Constraints
from svm_cvx.core.losses import HardMargin, Hinge, SlackLoss
from svm_cvx.core.penalty import Penalty
from svm_cvx.core.program import Program, Regression
from svm_cvx.data.arrays import Array
from svm_cvx.forms.form import Form
from svm_cvx.forms.hinge import hinge
from svm_cvx.forms.primal import hard_margin, primal
from svm_cvx.forms.textbook import textbook_form


def build_form(program: Program, name: str) -> Form:
    """Declare a form of a problem with a convex loss."""
    if name != "dual":
        return _minimisation(program.with_explicit_features(), name)
    if program.features.kernel:
        return gram_dual(program, program.features.gram(program.rows).once.matrix)
    form = _with_dual_loss(textbook_form(program, "dual"), program)
    if program.constraints:
        form = _with_multipliers(form, program.constraints)
    if program.penalty.l1:
        form = _with_l1_conjugate(form, program.penalty)
    return form if program.fit_intercept else _without_balance(form)


def gram_dual(program: Program, K: Array) -> Form:
    """Declare the dual with the kernel trick: |v|^2 is (alpha y)' K (alpha y), so v can go."""
    form = _with_dual_loss(textbook_form(program, "dual"), program)
    alpha = form.variables["alpha"]
    if "alpha_star" in form.variables:
        square = cp.quad_form(alpha - form.variables["alpha_star"], cp.psd_wrap(K))
    else:
        square = cp.quad_form(alpha, cp.psd_wrap(K * np.outer(program.signs, program.signs)))
    form = form.changed(
        variables=_without(form.variables, "v"),
        constraints=_without(form.constraints, "v"),
        penalty_term=square / 2,
    )
    return form if program.fit_intercept else _without_balance(form)


def without_intercept(form: Form) -> Form:
    """Put zero in the place of b."""
    zero = {id(form.variables["b"]): cp.Constant(0.0)}
    return form.changed(
        variables=_without(form.variables, "b"),
        constraints={name: c.tree_copy(dict(zero)) for name, c in form.constraints.items()},
    )


def _minimisation(program: Program, name: str) -> Form:
    """Declare the primal or the hinge form, for explicit features."""
    form = _with_loss(program, name)
    w = form.variables["w"]
    if program.penalty.l1:
        form = form.changed(penalty_term=program.penalty.expression(w))
    if not program.fit_intercept and "b" in form.variables:
        form = without_intercept(form)
    return _with_own_parts(form, program.constraints) if program.constraints else form


def _with_own_parts(form: Form, constraints: Constraints) -> Form:
    """Add the user's constraints, penalty and auxiliary variables."""
    u = [cp.Variable(variable.shape, name=variable.name()) for variable in constraints.u]
    point = (form.variables["w"], form.variables.get("b", 0.0), u)
    parts = {
        "variables": form.variables | {variable.name(): variable for variable in u},
        "user_constraints": constraints.at(*point),
    }
    if constraints.penalty is not None:
        penalty = constraints.penalty_at(*point)
        parts |= {"user_penalty": penalty, "penalty_term": form.penalty_term + penalty}
    return form.changed(**parts)


def _with_loss(program: Program, name: str) -> Form:
    if not program.is_classifier:
        form = textbook_form(program, name)
        return form if program.loss.piecewise_linear else _with_squares(form, program)
    X = program.X
    y = program.signs
    c = program.costs
    match loss := program.convex_loss:
        case HardMargin():
            return hard_margin(X, y)
        case Hinge():
            return primal(X, y, c) if name == "primal" else hinge(X, y, c)
        case SlackLoss() if name == "primal":
            form = primal(X, y, c)
            return form.changed(data_term=c @ loss.slack_cost(form.variables["slack"]))
    # A loss that has no slack is applied to the margins, in its primal too.
    form = hinge(X, y, c)
    return form.changed(data_term=c @ loss.expression(form.variables["margins"]))


def _with_squares(form: Form, program: Program) -> Form:
    """Square the loss of a regression. In the dual, alpha then has no ceiling but pays a square."""
    c, c_star = np.split(program.costs, 2)
    variables = form.variables
    if "alpha" in variables:
        squares = (1 / c) @ cp.square(variables["alpha"])
        squares += (1 / c_star) @ cp.square(variables["alpha_star"])
        constraints = _without(form.constraints, "upper", "upper_star")
        return form.changed(data_term=form.data_term - squares / 4, constraints=constraints)
    if "residuals" in variables:
        epsilon = cast(Regression, program.task).epsilon
        above = cp.pos(variables["residuals"] - epsilon)
        below = cp.pos(-variables["residuals"] - epsilon)
    else:
        above = variables["slack"]
        below = variables["slack_star"]
    return form.changed(data_term=c @ cp.square(above) + c_star @ cp.square(below))


def _with_dual_loss(form: Form, program: Program) -> Form:
    """Replace alpha_i by c_i dual(alpha_i / c_i), and c_i by the loss's own ceiling."""
    if not program.is_classifier:
        return form if program.loss.piecewise_linear else _with_squares(form, program)
    loss = program.convex_loss
    c = program.costs
    alpha = form.variables["alpha"]
    if not loss.piecewise_linear:
        form = form.changed(data_term=c @ loss.dual_expression(alpha / c))
    ceilings = loss.ceilings(c)
    if np.isinf(ceilings).all():
        return form.changed(constraints=_without(form.constraints, "upper"))
    if loss.dual_limit != 1:
        return form.changed(constraints=form.constraints | {"upper": alpha <= ceilings})
    return form


def _with_multipliers(form: Form, constraints: Constraints) -> Form:
    """Give G (w, b) <= h multipliers, which enter the objective, the balance and v."""
    multipliers = cp.Variable(len(constraints.h), name="multipliers")
    named = _without(form.constraints, "balance", "v")
    if not constraints.equality.all():
        named["multipliers"] = multipliers[np.flatnonzero(~constraints.equality)] >= 0
    named["balance"] = form.constraints["balance"].expr - constraints.on_b @ multipliers == 0
    named["v"] = form.constraints["v"].expr - constraints.G[:, :-1].T @ multipliers == 0
    return form.changed(
        variables=_without(form.variables, "v") | {"multipliers": multipliers} | form.variables,
        constraints=named,
        data_term=form.data_term - constraints.h @ multipliers,
    )


def _with_l1_conjugate(form: Form, penalty: Penalty) -> Form:
    """Replace |v|^2 / 2 by R*(v), which counts only the excess of v over the box [-l1, l1]."""
    v = form.variables["v"]
    if penalty.l2:
        excess = cp.Variable(v.size, name="excess")
        conjugate = cp.sum_squares(excess) / (2 * penalty.l2)
    else:  # pure L1 allows no excess
        excess = np.zeros(v.size)
        conjugate = cp.Constant(0.0)
    box = {"v_upper": v - excess <= penalty.l1, "v_lower": v - excess >= -penalty.l1}
    return form.changed(constraints=form.constraints | box, penalty_term=conjugate)


def _without_balance(form: Form) -> Form:
    """Drop the condition that came from b."""
    return form.changed(constraints=_without(form.constraints, "balance"))


def _without(named: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: part for name, part in named.items() if name not in names}
