"""The formula of a declared form. Each line is chosen by the parts that the form really has."""

import math
from typing import cast

import cvxpy as cp

from svm_cvx.forms.display import family
from svm_cvx.forms.display.expressions import Notation, exponent
from svm_cvx.forms.display.family import DualSymbols
from svm_cvx.forms.display.formula import Formula, Line, number, space
from svm_cvx.forms.form import Form
from svm_cvx.kernels.functions import Gaussian, Laplacian, Polynomial
from svm_cvx.model.constraints.system import Constraints
from svm_cvx.model.instance import Instance
from svm_cvx.model.penalty import Penalty
from svm_cvx.model.term_loss import SlackLoss

LETTERS = {
    **{"slack": "ξ", "margins": "m", "alpha": "α", "multipliers": "λ", "dropped": "z"},
    **{"slack_star": "ξ*", "alpha_star": "α*", "residuals": "r", "rho": "ρ", "epsilon": "ε"},
}


def describe_form(form: Form, instance: Instance) -> Formula:
    """Return the formula of a form of a problem with a convex loss."""
    if "alpha" in form.variables:
        return _dual(form, instance)
    return _minimisation(form, instance)


def margin_of_row(instance: Instance) -> str:
    """Write the margin of row i."""
    return f"yᵢ({family.score_of_row(instance)})"


def variables_of(variables: dict[str, cp.Variable]) -> list[str]:
    """Write each variable with the set that it lies in."""
    texts = []
    for name, variable in variables.items():
        values = space(variable.shape)
        if variable.attributes["boolean"]:
            values = values.replace("ℝ", "{0, 1}")
        texts.append(f"{LETTERS.get(name, name)} ∈ {values}")
    return texts


def costs_of(instance: Instance) -> list[Line]:
    """State the costs, or their range. The hard margin has none."""
    lines = []
    for symbol, costs in family.cost_vectors(instance).items():
        lowest = costs.min()
        highest = costs.max()
        if lowest < highest:
            lines.append(Line(mathematics=f"{number(lowest)} ≤ {symbol} ≤ {number(highest)}"))
        elif lowest < math.inf:
            lines.append(Line(mathematics=f"{symbol} = {number(lowest)}"))
    return lines + family.parameters_of(instance)


def labelled(form: Form, texts: dict[str, str]) -> list[Line]:
    """Return a line for each of the form's own constraints."""
    return [Line(mathematics=texts[name], label=name) for name in form.constraints]


def _minimisation(form: Form, instance: Instance) -> Formula:
    notation = Notation()
    objective = _penalty(instance.penalty)
    if form.user_penalty is not None:
        objective = f"{objective} + {notation.expression(form.user_penalty)}".replace("+ −", "− ")
    if instance.is_classifier:
        loss, texts = _loss_and_constraints(form, instance, notation)
    else:
        loss, texts = family.loss_and_constraints(form, instance)
    objective += loss
    constraints = labelled(form, texts)
    for name, constraint in form.user_constraints.items():
        text = notation.constraint(constraint)
        constraints.append(Line(mathematics=text, label=form.public_name(name)))
    return Formula(
        sense="minimise",
        objective=objective,
        constraints=constraints,
        variables=variables_of(form.variables),
        definitions=costs_of(instance) + _kernel("φ(x)·φ(z)", instance) + notation.constants,
    )


def _loss_and_constraints(
    form: Form, instance: Instance, notation: Notation
) -> tuple[str, dict[str, str]]:
    """Write what a classifier's form adds to the penalty, and its constraints by name."""
    loss = instance.convex_loss
    margin = margin_of_row(instance)
    texts = {"margin": f"{margin} ≥ 1", "slack": "ξᵢ ≥ 0", "margins": f"mᵢ = {margin}"}
    if "slack" in form.variables:
        texts["margin"] += " − ξᵢ"
        paid = cast(SlackLoss, loss).slack_cost(_entry("ξᵢ"))
    elif "margins" in form.variables:
        paid = loss.expression(_entry("mᵢ"))
    else:
        return "", texts
    return f" + Σᵢ cᵢ {notation.factor(paid)}", texts


def _dual(form: Form, instance: Instance) -> Formula:
    notation = Notation()
    loss = instance.convex_loss
    penalty = instance.penalty
    variables = variables_of(form.variables)
    definitions = costs_of(instance) + _kernel("k(x, z)", instance)
    ceiling = "cᵢ" if loss.dual_limit == 1 else f"{number(loss.dual_limit)} cᵢ"
    symbols = DualSymbols(gain="Σᵢ αᵢ") if instance.is_classifier else family.dual_symbols(instance)
    texts = symbols.constraints | {
        "lower": "αᵢ ≥ 0",
        "upper": f"αᵢ ≤ {ceiling}",
        "balance": f"{symbols.balance} = 0",
        "v": f"v = Σᵢ {symbols.coefficient} xᵢ",
    }

    objective = symbols.gain
    if instance.is_classifier and not loss.piecewise_linear:
        objective = f"Σᵢ cᵢ {notation.factor(loss.dual_expression(_entry('uᵢ')))}"
        definitions.insert(0, Line(mathematics="uᵢ = αᵢ/cᵢ"))

    if constraints := instance.constraints:
        objective += " − h·λ"
        texts["multipliers"] = "λⱼ ≥ 0"
        texts["v"] += " − Gᵀλ"
        if constraints.on_b.any():
            texts["balance"] = f"{symbols.balance} = g·λ"
        definitions += _affine_rows(constraints, notation)

    if "v" not in form.variables:
        objective += f" − ½ Σᵢ Σⱼ {symbols.pair} k(xᵢ, xⱼ)"
    elif not penalty.l1:
        objective += " − ½‖v‖²"
    else:
        inside_box = "vⱼ"
        if penalty.l2:
            objective += f" − ‖e‖²/{number(2 * penalty.l2)}".removesuffix("/1")
            variables.append(f"e ∈ {space((instance.rows.d,))}")
            inside_box = "vⱼ − eⱼ"
        texts["v_upper"] = f"{inside_box} ≤ {number(penalty.l1)}"
        texts["v_lower"] = f"{inside_box} ≥ {number(-penalty.l1)}"
    return Formula(
        sense="maximise",
        objective=objective if symbols.gain else objective.replace(" − ", "−", 1),
        constraints=labelled(form, texts),
        variables=variables,
        definitions=definitions + notation.constants,
    )


def _affine_rows(constraints: Constraints, notation: Notation) -> list[Line]:
    """Say what G, g and h stand for."""
    left = "G w + g b" if constraints.on_b.any() else "G w"
    label = "these rows"
    if constraints.equality.any():
        label += "; an equality's multiplier may have either sign"
    return [Line(mathematics=f"{left} ≤ h", label=label)] + [
        Line(mathematics=notation.constraint(constraint), label=name)
        for name, constraint in constraints.named.items()
    ]


def _penalty(penalty: Penalty) -> str:
    if not penalty.l1:
        return "½‖w‖²"
    if not penalty.l2:
        return "‖w‖₁"
    return f"{number(penalty.l2 / 2)}‖w‖² + {number(penalty.l1)}‖w‖₁"


def _kernel(product: str, instance: Instance) -> list[Line]:
    """Define the dot product of two rows' features."""
    match instance.features.kernel:
        case None:
            return []
        case Gaussian(gamma=gamma):
            value = f"exp({number(-gamma)}‖x − z‖²)"
        case Laplacian(gamma=gamma):
            value = f"exp({number(-gamma)}‖x − z‖₁)"
        case Polynomial(gamma=gamma, degree=degree, coef0=coef0):
            constant = f" + {number(coef0)}".replace("+ −", "− ") if coef0 else ""
            value = f"({number(gamma)} x·z{constant}){exponent(degree)}"
        case _:
            return [Line(mathematics=product, label="the given kernel")]
    return [Line(mathematics=f"{product} = {value}")]


def _entry(symbol: str) -> cp.Variable:
    """Return a vector that prints as one of its entries, to put through a loss."""
    return cp.Variable(2, name=symbol)
