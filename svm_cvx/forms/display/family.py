"""The symbols in which regression and the nu models differ from the classifier."""

from dataclasses import dataclass, field

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.forms.display.formula import Line, number
from svm_cvx.forms.form import Form
from svm_cvx.model.instance import Instance
from svm_cvx.model.tasks import OneClass, Regression
from svm_cvx.problems.tube import MEDIAN

_DIFFERENCE = "(αᵢ − αᵢ*)"


@dataclass(frozen=True, kw_only=True)
class DualSymbols:
    """What a model's dual is written from."""

    gain: str  # the objective before the penalty's part
    balance: str = "Σᵢ αᵢ yᵢ"
    coefficient: str = "αᵢ yᵢ"  # of a row in v
    pair: str = "αᵢ αⱼ yᵢ yⱼ"  # the coefficient of a kernel's value
    constraints: dict[str, str] = field(default_factory=dict)


def score_of_row(instance: Instance) -> str:
    """Write the score of row i."""
    row = "φ(xᵢ)" if instance.features.kernel else "xᵢ"
    return f"{row}·w + b" if instance.fit_intercept else f"{row}·w"


def loss_and_constraints(form: Form, instance: Instance) -> tuple[str, dict[str, str]]:
    """Write what the primal or the loss form adds to the penalty, and its constraints by name."""
    score = score_of_row(instance)
    if isinstance(instance.task, Regression):
        return _tube_loss(form, instance), {
            "above": f"yᵢ − ({score}) ≤ ε + ξᵢ",
            "below": f"({score}) − yᵢ ≤ ε + ξᵢ*",
            "slack": "ξᵢ ≥ 0",
            "slack_star": "ξᵢ* ≥ 0",
            "epsilon": "ε ≥ 0",
            "residuals": f"rᵢ = yᵢ − ({score})",
        }
    margin = score if isinstance(instance.task, OneClass) else f"yᵢ({score})"
    loss = "ξᵢ" if "slack" in form.variables else "max(0, ρ − mᵢ)"
    texts = {"margin": f"{margin} ≥ ρ − ξᵢ", "slack": "ξᵢ ≥ 0", "margins": f"mᵢ = {margin}"}
    return f" − ν ρ Σᵢ cᵢ + Σᵢ cᵢ {loss}", texts


def dual_symbols(instance: Instance) -> DualSymbols:
    """Return the symbols of the dual."""
    task = instance.task
    if not isinstance(task, Regression):
        total = {"total": "Σᵢ αᵢ = ν Σᵢ cᵢ"}
        if isinstance(task, OneClass):
            return DualSymbols(gain="", coefficient="αᵢ", pair="αᵢ αⱼ", constraints=total)
        return DualSymbols(gain="", constraints=total)
    below = "cᵢ*" if _is_tilted(instance) else "cᵢ"
    gain = f"Σᵢ yᵢ {_DIFFERENCE}"
    if task.nu is None:
        gain += " − ε Σᵢ (αᵢ + αᵢ*)"
    if not instance.loss.piecewise_linear:
        gain += f" − Σᵢ (αᵢ²/cᵢ + (αᵢ*)²/{below})/4"
    return DualSymbols(
        gain=gain,
        balance=f"Σᵢ {_DIFFERENCE}",
        coefficient=_DIFFERENCE,
        pair=f"{_DIFFERENCE}(αⱼ − αⱼ*)",
        constraints={
            "lower_star": "αᵢ* ≥ 0",
            "upper_star": f"αᵢ* ≤ {below}",
            "total": "Σᵢ (αᵢ + αᵢ*) ≤ ν Σᵢ cᵢ",
        },
    )


def cost_vectors(instance: Instance) -> dict[str, Array]:
    """Return the costs by their symbols. A quantile gives the two sides of a tube their own."""
    if not _is_tilted(instance):
        return {"cᵢ": instance.costs}
    above, below = np.split(instance.costs, 2)
    return {"cᵢ": above, "cᵢ*": below}


def parameters_of(instance: Instance) -> list[Line]:
    """State nu, or the epsilon that was given."""
    task = instance.task
    if task.nu is not None:
        return [Line(mathematics=f"ν = {number(task.nu)}")]
    return [Line(mathematics=f"ε = {number(task.epsilon)}")] if isinstance(task, Regression) else []


def _is_tilted(instance: Instance) -> bool:
    return isinstance(instance.task, Regression) and instance.task.quantile != MEDIAN


def _tube_loss(form: Form, instance: Instance) -> str:
    square = "" if instance.loss.piecewise_linear else "²"
    width = " + ν ε Σᵢ cᵢ" if "epsilon" in form.constraints else ""
    if "slack" in form.variables:
        above = f"ξᵢ{square}"
        below = "(ξᵢ*)²" if square else "ξᵢ*"
        both = f"({above} + {below})"
    else:
        above = f"max(0, rᵢ − ε){square}"
        below = f"max(0, −rᵢ − ε){square}"
        both = f"max(0, |rᵢ| − ε){square}"
    if _is_tilted(instance):
        return f" + Σᵢ cᵢ {above} + Σᵢ cᵢ* {below}"
    return f"{width} + Σᵢ cᵢ {both}"
