"""`cd`: the dual coordinate descent of Hsieh et al., with shrinking, for wide sparse data.

The intercept's condition, sum of alpha s = 0, is kept by the method of multipliers: a quadratic
penalty on the imbalance, with b as its multiplier. So b itself is never penalised.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from svm_cvx.core.answer import Answer
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block
from svm_cvx.data import inputs
from svm_cvx.data.arrays import Array
from svm_cvx.solvers.entry import ITERATION_LIMIT, OPTIMAL, TIME_LIMIT, Settings, Solver, hinge_only
from svm_cvx.solvers.transforms import fully_centred

_VISITS = 500_000  # terms visited between checks of the clock and of Ctrl-C
_TRACE_DIVISOR = 10  # a trace gets a point each time the visits have grown by one in this many
_BALANCE_WEIGHT = 0.05  # of the penalty on the imbalance, beside a row's squared length
_FIRST_ACCURACY = 0.1  # in margins; LIBLINEAR stops there
_TIGHTENING = (0.03, 0.5)  # the range of factors by which the accuracy falls in one go
_MAX_PASSES = 20_000  # enough for badly scaled data; other solvers are faster by then
_FEW_TERMS = 1_000  # a smaller problem gets as many visits as one of this size


@np.errstate(all="ignore")
def run(program: Program, form: str, settings: Settings) -> Answer:
    """Run epochs, ever more accurately, until the duality gap is small enough."""
    from svm_cvx.solvers.cd_loops import epochs

    X, centre = fully_centred(program, program.terms.X)
    X = sp.csr_array(X)
    block = program.terms.as_block(X)
    n = program.terms.n
    terms = _pack(block)
    typical_square = float(terms["squared_length"].mean()) or 1.0
    balance_weight = _BALANCE_WEIGHT * typical_square * program.fit_intercept
    alpha, w, state = _first_point(block, centre, settings.start)

    def intercept() -> float:
        return float(state["b"] + balance_weight * state["imbalance"])

    def answer() -> Answer:
        return Answer(w=w, b=intercept(), alpha=alpha).uncentred(centre)

    passes = settings.options.get("max_passes", _MAX_PASSES * max(1, _FEW_TERMS // n))
    budget = math.ceil(inputs.as_number("max_passes", passes, 0) * n)
    order = np.arange(n)
    active = n
    accuracy = _FIRST_ACCURACY
    objective = np.inf
    status = ITERATION_LIMIT
    spent = 0  # visits
    while spent < budget:
        stretch = max(n, spent // _TRACE_DIVISOR) if settings.listener else _VISITS
        problem = (X.data, X.indices, X.indptr, terms, balance_weight)
        active, visits, converged = epochs(
            *problem,
            alpha,
            w,
            state,
            order,
            active,
            accuracy,
            min(stretch, _VISITS, budget - spent),
        )
        # An iteration is as many visits as there are terms.
        settings.report(answer, math.ceil((spent + visits) / n) - math.ceil(spent / n))
        spent += visits
        if settings.expired:
            status = TIME_LIMIT
            break
        if not converged and active < n:
            active = n if visits >= _VISITS else active  # slow progress may need the others back
            continue

        margins = block.margins(w, intercept())
        objective, error = _progress(program, block, w, alpha, margins, state)
        if error <= settings.tol / 2:
            status = OPTIMAL
            break
        if converged:  # the gap falls about in step with the accuracy, so aim at tol / 4
            accuracy *= float(np.clip(settings.tol / 4 / error, *_TIGHTENING))
            order, active = _revive(block, alpha, margins, accuracy)
    return replace(answer(), status=status, reported=objective)


def _pack(block: Block) -> Array:
    """Return each term's numbers as one record."""
    from svm_cvx.solvers.cd_loops import TERM, row_squares

    terms = np.empty(len(block.signs), TERM)
    terms["sign"] = block.signs
    terms["target"] = block.targets
    terms["cost"] = block.costs
    terms["squared_length"] = row_squares(block.X.data, block.X.indptr)
    return terms


def _first_point(block: Block, centre: Array, start: Answer | None) -> tuple[Array, Array, Any]:
    """Return alpha, the w that goes with it, and the state of the compiled loop."""
    from svm_cvx.solvers.cd_loops import STATE

    state = np.zeros(1, STATE)[0]
    state["worst_violation"] = np.inf
    state["seed"] = 1
    if start is None:
        return np.zeros(len(block.signs)), np.zeros(block.X.shape[1]), state
    alpha = np.clip(start.alpha, 0.0, block.costs)
    combined = block.combine(alpha)
    state["b"] = start.point(centre)[-1]
    state["imbalance"] = combined[-1]
    return alpha, combined[:-1], state


def _revive(block: Block, alpha: Array, margins: Array, accuracy: float) -> tuple[Array, int]:
    """Put first the terms that are not safely at a bound, and count them."""
    safely_outside = (alpha == 0) & (margins > block.targets + accuracy)
    safely_inside = (alpha == block.costs) & (margins < block.targets - accuracy)
    safe = safely_outside | safely_inside
    return np.argsort(safe, kind="stable"), int(len(safe) - safe.sum())


def _progress(
    program: Program, block: Block, w: Array, alpha: Array, margins: Array, state: Any
) -> tuple[float, float]:
    """Return the objective, and roughly the certificate error of this point."""
    loss = program.convex_loss
    penalty = w @ w / 2
    scale = loss.feasible_scale(block, margins)
    objective = np.square(scale) * penalty + loss.paid(block, margins).sum()
    error = abs(1 - (loss.dual_terms(block, alpha).sum() - penalty) / objective)
    if program.fit_intercept:
        error += abs(state["imbalance"]) * (1 + abs(state["b"])) / alpha.sum()
    return float(objective), float(np.nan_to_num(error, nan=1.0))


ENTRY = Solver(
    name="cd",
    run=run,
    forms=("dual",),
    takes_loss=hinge_only,
    takes_l1=False,
    takes_totals=False,
    takes_constraints=False,
    takes_penalty=False,
    option_names=frozenset({"max_passes"}),
)
