"""The 0/1 loss as a mixed-integer quadratic program, after Brooks.

    minimise    1/2 |w|^2 + sum_i c_i dropped_i
    subject to  y_i (x_i.w + b) >= 1 - M_i dropped_i
                dropped_i in {0, 1}

M_i must be at least the shortfall of row i at an optimum. The smaller it is, the faster the search.
"""

import math

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.core.form import Form, Symbols
from svm_cvx.core.program import Program
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.data.rows import totals_by_sign
from svm_cvx.forms.display import costs_of, labelled, margin_of_row, variables_of
from svm_cvx.forms.extensions import without_intercept
from svm_cvx.forms.formula import Formula, Line, number

_HEADROOM = 1e-4  # above a known objective, so that SCIP's tolerances cannot cut that answer off
_CONFLICTS_PER_ROW = 20  # the closest pairs only, so that the relaxations stay small


def zero_one(X: Array, y: Array, c: Array, M: Array) -> Form:
    """Declare the program."""
    n, d = X.shape
    Y = sp.diags_array(y)

    w = cp.Variable(d, name="w")
    b = cp.Variable(name="b")
    dropped = cp.Variable(n, boolean=True, name="dropped")

    penalty = cp.sum_squares(w) / 2
    loss = c @ dropped
    constraints = {"margin": Y @ X @ w + y * b >= 1 - cp.multiply(M, dropped)}

    return Form(
        program=cp.Problem(cp.Minimize(penalty + loss), list(constraints.values())),
        variables={"w": w, "b": b, "dropped": dropped},
        constraints=constraints,
        penalty_term=penalty,
        data_term=loss,
    )


def tightened_form(program: Program, known: float = math.inf) -> Form:
    """Declare it with cuts. The lower the `known` objective of some answer, the tighter it is."""
    from scipy.spatial.distance import cdist

    X = arrays.dense(program.rows.X)
    y = program.signs
    c = program.costs
    known = _objective_limit(program, known)
    radius = math.sqrt(2 * known)  # no better answer has a longer w
    distances = cdist(X, X)
    if program.fit_intercept:
        form = zero_one(X, y, c, M=_shortfall_bounds(distances, y, c, known, radius))
    else:
        form = without_intercept(zero_one(X, y, c, M=1 + radius * np.linalg.norm(X, axis=1)))
    cuts = {
        "known": form.penalty_term + form.data_term <= known,
        "conflict": _conflicts(form.variables["dropped"], distances, y, radius),
    }
    return form.changed(constraints=form.constraints | cuts)


def describe_zero_one(form: Form, program: Program) -> Formula:
    """Return the formula of the form that knows no answer yet."""
    objective = "½‖w‖² + Σᵢ cᵢ zᵢ"
    known = _objective_limit(program, math.inf)
    texts = {
        "margin": f"{margin_of_row(program)} ≥ 1 − Mᵢ zᵢ",
        "known": f"{objective} ≤ {number(known)}",
        "conflict": "zᵢ + zⱼ ≥ 1, (i, j) ∈ S",
    }
    definitions = [
        Line(mathematics="Mᵢ", label="a bound on the shortfall of row i"),
        Line(mathematics="S", label="pairs of opposite classes, too close to keep both"),
    ]
    return Formula(
        sense="minimise",
        objective=objective,
        constraints=labelled(form, texts),
        variables=variables_of(form.variables),
        definitions=costs_of(program, Symbols()) + definitions,
    )


def _objective_limit(program: Program, known: float) -> float:
    # With w = 0, an intercept keeps one class; without one, every row is lost.
    class_costs = totals_by_sign(program.signs, program.costs)
    trivial = class_costs.min() if program.fit_intercept else program.costs.sum()
    return float(min(known, trivial) * (1 + _HEADROOM))


def _conflicts(dropped: cp.Variable, distances: Array, y: Array, radius: float) -> cp.Constraint:
    """Rows of opposite classes can both be kept only if w is at least 2 / distance long."""
    first, second = np.nonzero((y[:, None] > y) & (radius * distances < 2))
    if not len(first):  # a constraint that always holds keeps the name in place
        return dropped[0] >= 0
    closest = np.argsort(distances[first, second])[: _CONFLICTS_PER_ROW * len(y)]
    return dropped[first[closest]] + dropped[second[closest]] >= 1


def _shortfall_bounds(
    distances: Array, y: Array, costs: Array, known: float, radius: float
) -> Array:
    """Bound 1 - margin for each row, at an optimum.

    Dropping all of a row's nearest classmates would cost more than `known`, so one of them is
    kept, and the row's margin is within radius * distance of that one's.
    """
    bounds = np.empty(len(y))
    for i, sign in enumerate(y):
        mates = np.flatnonzero(y == sign)
        mates = mates[np.argsort(distances[i, mates])]
        enough = np.searchsorted(np.cumsum(costs[mates]), known, side="right")
        if enough < len(mates):
            bounds[i] = radius * distances[i, mates[enough]]
        else:  # the whole class may be dropped, and then w = 0 leaves it at margin -1
            bounds[i] = max(2.0, radius * distances[i, mates[-1]])
    return bounds
