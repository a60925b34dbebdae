"""The three forms of a program that was recognised as a support vector machine.

    primal  minimise  |w|^2 / 2 + g.z + c.slack   subject to  a_i.z >= t_i - slack_k,  slack >= 0
    hinge   minimise  |w|^2 / 2 + g.z + sum of c_k max(0, t_i - m_i),   where m_i = a_i.z
    dual    maximise  t.alpha - |v|^2 / 2   subject to  0 <= alpha <= c,  A'alpha - g = (v, 0)

Here z = (w, beta), and term i belongs to slack k. Constraints G z <= h bring multipliers.
"""

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.core.cone_program import ConePoint
from svm_cvx.core.form import Form
from svm_cvx.core.recognition import Shape
from svm_cvx.core.terms import Segments
from svm_cvx.forms.display import variables_of
from svm_cvx.forms.formula import Formula, Line, number


def shape_form(shape: Shape, name: str) -> Form:
    """Declare one form. It minimises what the cone program does, or maximises the dual."""
    return _dual(shape) if name == "dual" else _minimisation(shape, name)


def point_of(shape: Shape, form: Form, values: Any) -> ConePoint:
    """Return the program's point, given CVXPY's `Solution` of one of its forms."""
    found = {name: values.primal_vars[v.id] for name, v in form.variables.items()}
    found |= {f"of {name}": values.dual_vars[c.id] for name, c in form.constraints.items()}

    def joined(*names: str) -> Any:
        return np.concatenate([np.zeros(0), *(np.ravel(found[n]) for n in names if n in found)])

    if "v" in found or "of balance" in found:
        return shape.point(joined("of v", "of balance"), joined("alpha"), joined("multipliers"))
    multipliers = np.zeros(len(shape.constraints.h))
    multipliers[shape.constraints.equality] = joined("of equalities")
    multipliers[~shape.constraints.equality] = joined("of inequalities")
    return shape.point(joined("w", "beta"), joined("of margin", "of margins"), multipliers)


def _sized(**lengths: int) -> dict[str, cp.Variable]:
    """Return a variable of each name, but for those that would be empty."""
    return {name: cp.Variable(length, name=name) for name, length in lengths.items() if length}


def _minimisation(shape: Shape, name: str) -> Form:
    n = len(shape.targets)
    variables = _sized(w=shape.d, beta=len(shape.g) - shape.d)
    z = cp.hstack(list(variables.values()))
    penalty = cp.sum_squares(variables["w"]) / 2 if shape.d else cp.Constant(0.0)
    paid = shape.g @ z + shape.constant
    constraints = {}

    if n and name == "primal":
        slack = variables["slack"] = cp.Variable(len(shape.costs), name="slack")
        paid += shape.costs @ slack
        constraints["margin"] = shape.A @ z >= shape.targets - slack[shape.slacks]
        constraints["slack"] = slack >= 0
    elif n:
        margins = variables["margins"] = cp.Variable(n, name="margins")
        runs = Segments(np.bincount(shape.slacks))
        for size in np.unique(runs.sizes):  # the slacks with so many terms
            alike = runs.sizes == size
            terms = runs.starts[alike] + np.arange(size)[:, None]
            paid += shape.costs[alike] @ cp.maximum(
                0, *(shape.targets[k] - margins[k] for k in terms)
            )
        constraints["margins"] = margins == shape.A @ z

    G, h, equality = shape.constraints.G, shape.constraints.h, shape.constraints.equality
    if equality.any():
        constraints["equalities"] = G[equality] @ z == h[equality]
    if not equality.all():
        constraints["inequalities"] = G[~equality] @ z <= h[~equality]
    return Form(
        program=cp.Problem(cp.Minimize(penalty + paid), list(constraints.values())),
        variables=variables,
        constraints=constraints,
        penalty_term=penalty,
        data_term=paid,
    )


def _dual(shape: Shape) -> Form:
    rows = shape.constraints
    n = len(shape.targets)
    variables = _sized(alpha=n, multipliers=len(rows.h), v=shape.d)
    gain = cp.Constant(shape.constant)
    pull = cp.Constant(-shape.g)
    constraints: dict[str, cp.Constraint] = {}

    if n:
        alpha = variables["alpha"]
        gain += shape.targets @ alpha
        pull += shape.A.T @ alpha
        by_slack = sp.csr_array((np.ones(n), (shape.slacks, np.arange(n))))
        constraints |= {"lower": alpha >= 0, "upper": by_slack @ alpha <= shape.costs}
    if len(rows.h):
        multipliers = variables["multipliers"]
        gain -= rows.h @ multipliers
        pull -= rows.G.T @ multipliers
        if not rows.equality.all():
            constraints["multipliers"] = multipliers[np.flatnonzero(~rows.equality)] >= 0
    if shape.d < len(shape.g):
        constraints["balance"] = pull[shape.d :] == 0
    penalty = cp.Constant(0.0)
    if shape.d:
        penalty = cp.sum_squares(variables["v"]) / 2
        constraints["v"] = pull[: shape.d] - variables["v"] == 0
    return Form(
        program=cp.Problem(cp.Maximize(gain - penalty), list(constraints.values())),
        variables=variables,
        constraints=constraints,
        penalty_term=penalty,
        data_term=gain,
    )


def describe_shape(shape: Shape, form: Form) -> Formula:
    """Return the formula of one of those forms, with only the parts that this shape has."""
    has_w, has_beta = shape.d > 0, shape.d < len(shape.g)
    on_w, on_beta = shape.g[: shape.d].any(), shape.g[shape.d :].any()
    has_rows = len(shape.constraints.h) > 0
    has_terms = len(shape.targets) > 0
    is_shared = len(shape.costs) < len(shape.targets)
    k = "ₖ" if is_shared else "ᵢ"

    def total(*parts: tuple[Any, str]) -> str:
        text = " + ".join(text for is_present, text in parts if is_present)
        return text.replace("+ −", "− ") or "0"

    margin = total((has_w, "aᵢ·w"), (has_beta, "eᵢ·β"))
    left = total((has_w, "G w"), (has_beta, "F β"))
    texts = {
        "margin": f"{margin} ≥ tᵢ − ξ{k}",
        "slack": f"ξ{k} ≥ 0",
        "margins": f"mᵢ = {margin}",
        "equalities": f"({left})ⱼ = hⱼ",
        "inequalities": f"({left})ⱼ ≤ hⱼ",
        "lower": "αᵢ ≥ 0",
        "upper": "Σᵢ αᵢ ≤ cₖ" if is_shared else "αᵢ ≤ cᵢ",
        "multipliers": "λⱼ ≥ 0",
        "balance": total((has_terms, "Σᵢ αᵢ eᵢ"), (has_rows, "−Fᵀλ"))
        + (" = g" if on_beta else " = 0"),
        "v": "v = " + total((has_terms, "Σᵢ αᵢ aᵢ"), (has_rows, "−Gᵀλ"), (on_w, "−q")),
    }
    constant = (shape.constant, number(shape.constant))
    is_dual = isinstance(form.program.objective, cp.Maximize)
    if is_dual:
        objective = total((has_terms, "Σᵢ tᵢ αᵢ"), (has_rows, "−h·λ"), (has_w, "−½‖v‖²"), constant)
    else:
        largest = "max(0, maxᵢ (tᵢ − mᵢ))" if is_shared else "max(0, tᵢ − mᵢ)"
        paid = f"Σ{k} c{k} " + (f"ξ{k}" if "slack" in form.variables else largest)
        parts = (has_w, "½‖w‖²"), (on_w, "q·w"), (on_beta, "g·β"), (has_terms, paid)
        objective = total(*parts, constant)

    definitions = []
    for symbol, values in ((f"c{k}", shape.costs), ("tᵢ", shape.targets)) if has_terms else ():
        low, high = number(values.min()), number(values.max())
        text = f"{symbol} = {low}" if low == high else f"{low} ≤ {symbol} ≤ {high}"
        definitions.append(Line(mathematics=text))
    if is_shared:
        definitions.append(Line(mathematics="i ∈ k", label="the terms that share slack k"))
    return Formula(
        sense="maximise" if is_dual else "minimise",
        objective=objective,
        constraints=[Line(mathematics=texts[name], label=name) for name in form.constraints],
        variables=variables_of(form.variables),
        definitions=definitions,
    )
