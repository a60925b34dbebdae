"""The diagnostics: how far the answer, as it was given, is from each KKT condition."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from svm_cvx.certificate.bounds import Bounds, TermValues
from svm_cvx.certificate.constrained.bounds import on_centred_w
from svm_cvx.certificate.dual_point import DualPoint
from svm_cvx.core.answer import Answer
from svm_cvx.core.constraints.system import Constraints
from svm_cvx.core.losses import ConvexLoss
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array

_NAMED_ROWS = 5  # as many as fit on a line of a printed certificate
_MINOR_FAULT = 0.01  # a row with less than this share of its block's worst fault is not named


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """The residuals by name, the rows most at fault, and the largest error of a margin."""

    kkt: dict[str, float]
    worst_rows: tuple[int, ...]
    margin_error: float


@dataclass(frozen=True, kw_only=True)
class _AlphaResiduals:
    """What one block's alpha says on its own."""

    v: Array | None  # the sum of alpha s x; None with a kernel, where w is that sum
    signed_sum: float
    absolute_sum: float
    largest: float
    most_negative: float
    excess: float  # the worst share by which an alpha exceeds its range


@dataclass(frozen=True, kw_only=True)
class _MarginResiduals:
    """What one block's margins say beside its alpha and slacks."""

    infeasibility: float
    complementarity_margin: float
    complementarity_slack: float
    margin_error: float
    faults: list[tuple[float, int]]  # the largest shares of the gap, with their rows


def observe_block(
    loss: ConvexLoss, block: Block, values: TermValues, alpha: Array, slack: Array | None
) -> tuple[_AlphaResiduals, _MarginResiduals]:
    """Measure one block, during the pass that the bounds make."""
    on_alpha = _alpha_residuals(loss, block, alpha)
    return on_alpha, _margin_residuals(loss, block, values, alpha, slack)


def diagnose(
    program: Program, answer: Answer, dual: DualPoint, bounds: Bounds, tol: float
) -> Diagnosis:
    """Combine the blocks' observations into residuals that are free of units."""
    on_alpha, on_margins = zip(*bounds.observations, strict=True)
    constraints = program.constraints
    multipliers = constraints.pack(answer.multipliers) if constraints else np.zeros(0)
    usual_size = bounds.upper if bounds.upper < math.inf else bounds.penalty
    if program.least_objective < 0 and len(
        program.g
    ):  # the objective then passes through zero on its way down
        usual_size = max(abs(usual_size), bounds.penalty)
    unit = program.model.unit_at(answer)
    objective = np.float64(bounds.size or usual_size)

    w_error = _stationarity_w(program, answer, bounds, on_alpha, multipliers)
    b_is_free = program.fit_intercept and not dual.imbalance
    off_margin = sum(part.complementarity_margin for part in on_margins)
    off_slack = sum(part.complementarity_slack for part in on_margins)
    kkt = {
        "stationarity_w": _ratio(w_error, np.sqrt(2 * objective)),
        "stationarity_b": _imbalance(constraints, on_alpha, multipliers) if b_is_free else 0.0,
        "primal_feasibility": _largest(part.infeasibility for part in on_margins) / unit,
        "dual_feasibility": _dual_infeasibility(constraints, on_alpha, multipliers),
        "complementarity_margin": _ratio(off_margin, objective),
        "complementarity_slack": _ratio(off_slack, objective),
    }
    if len(program.g):
        kkt[f"stationarity_{program.model.beta_name}"] = _stationarity_beta(program, answer.alpha)
    if centred := program.centred_constraints:
        z = answer.point(program.rows.centre)
        kkt["constraint_feasibility"] = max(centred.worst_violation(z), bounds.displacement)
        slackness = np.abs(multipliers) @ np.abs(centred.G @ z - centred.h)
        kkt["complementarity_constraints"] = _ratio(slackness, objective)

    faults = sorted((fault for part in on_margins for fault in part.faults), reverse=True)
    fair_share = tol * objective / program.terms.n
    rows = program.rows.n  # a regression's second terms repeat them
    worst = [term % rows for share, term in faults[:_NAMED_ROWS] if share > fair_share]
    return Diagnosis(
        kkt={name: math.inf if math.isnan(r) else abs(float(r)) for name, r in kkt.items()},
        worst_rows=tuple(dict.fromkeys(worst)),
        margin_error=_largest(part.margin_error for part in on_margins),
    )


def _alpha_residuals(loss: ConvexLoss, block: Block, alpha: Array) -> _AlphaResiduals:
    sizes = np.abs(alpha)
    largest = arrays.largest(sizes)
    ceilings = loss.ceilings(block.costs)
    excess = 0.0
    held = alpha if block.slacks is None else block.sharing.spread(block.sharing.sum(alpha))
    if len(over := (held > ceilings).nonzero()[0]):
        # A term of cost zero has no range to measure its excess by.
        ranges = np.where(ceilings[over] > 0, ceilings[over], largest)
        excess = arrays.largest((held[over] - ceilings[over]) / ranges)
    return _AlphaResiduals(
        v=None if block.X is None else arrays.weighted_sum(block.X, alpha * block.signs),
        signed_sum=alpha.dot(block.signs),
        absolute_sum=sizes.sum(),
        largest=largest,
        most_negative=arrays.largest(-alpha),
        excess=excess,
    )


def _margin_residuals(
    loss: ConvexLoss, block: Block, values: TermValues, alpha: Array, slack: Array | None
) -> _MarginResiduals:
    all_count = block.all_count
    counted = slice(None) if all_count else np.flatnonzero(block.costs)
    shortfalls = block.shortfalls(values.margins)
    slack = loss.allowed_slack(slack, block)
    infeasibility = 0.0
    if slack is not None:
        infeasibility = arrays.largest(np.maximum(shortfalls - slack, -slack)[counted])

    if loss.piecewise_linear:
        slack = np.maximum(shortfalls, 0.0) if slack is None else slack
        mu = loss.finite_costs(block.costs) - alpha
        if block.slacks is not None:  # each run has one slack, and one mu
            runs = block.sharing
            slack = runs.spread(runs.largest(slack))
            mu = (block.costs - runs.spread(runs.sum(alpha))) * runs.leaders(shortfalls)
        off_margin = np.abs(alpha * (slack - shortfalls))[counted]
        off_slack = np.abs(mu * slack)[counted]
    else:
        # The Fenchel-Young inequality is tight exactly where alpha = -cost * slope.
        off_margin = np.abs(values.paid + values.alpha * values.margins - values.dual_terms)[
            counted
        ]
        off_slack = np.zeros_like(off_margin)

    faults = off_margin + off_slack
    worst = (faults > _MINOR_FAULT * arrays.largest(faults)).nonzero()[0]
    if len(worst) > _NAMED_ROWS:
        worst = worst[faults[worst].argpartition(-_NAMED_ROWS)[-_NAMED_ROWS:]]
    numbers = block.start + (worst if all_count else np.flatnonzero(block.costs)[worst])
    return _MarginResiduals(
        infeasibility=infeasibility,
        complementarity_margin=off_margin.sum(),
        complementarity_slack=off_slack.sum(),
        margin_error=arrays.largest(values.margin_errors[counted]),
        faults=list(zip(faults[worst].tolist(), numbers.tolist(), strict=True)),
    )


def _stationarity_w(
    program: Program,
    answer: Answer,
    bounds: Bounds,
    on_alpha: Sequence[_AlphaResiduals],
    multipliers: Array,
) -> float:
    if answer.w is None:
        return 0.0
    if bounds.stationary_w is not None:
        return float(np.linalg.norm(answer.w - bounds.stationary_w))
    v = reduce(add, (part.v for part in on_alpha if part.v is not None))
    if program.constraints:
        v = v - on_centred_w(multipliers @ program.constraints.G, program.rows.centre)
    return program.penalty.stationarity(answer.w, v)


def _imbalance(
    constraints: Constraints | None, on_alpha: Sequence[_AlphaResiduals], multipliers: Array
) -> float:
    imbalance = sum(part.signed_sum for part in on_alpha)
    size = sum(part.absolute_sum for part in on_alpha)
    if constraints:
        on_b = multipliers * constraints.on_b
        imbalance -= on_b.sum()
        size += np.abs(on_b).sum()
    return _ratio(abs(imbalance), size)


def _stationarity_beta(program: Program, alpha: Array) -> float:
    """Return the share by which E' alpha misses g or, if that is only a limit, exceeds it."""
    assert program.terms.E is not None
    excess = alpha @ program.terms.E - program.g
    missed = np.maximum(excess, 0.0) if program.beta_is_nonnegative else np.abs(excess)
    return _ratio(missed.sum(), np.abs(program.g).sum() or np.abs(alpha).sum())


def _dual_infeasibility(
    constraints: Constraints | None, on_alpha: Sequence[_AlphaResiduals], multipliers: Array
) -> float:
    largest = _largest(part.largest for part in on_alpha)
    most_negative = _largest(part.most_negative for part in on_alpha)
    excess = _largest(part.excess for part in on_alpha)
    infeasibility = max(_ratio(most_negative, largest), excess)
    if not constraints:
        return float(infeasibility)
    wrong_sign = -multipliers[~constraints.equality].min(initial=0.0)
    return float(max(infeasibility, _ratio(wrong_sign, np.abs(multipliers).max(initial=largest))))


def _largest(values: Iterable[float]) -> float:
    return float(reduce(np.maximum, values))  # which passes NaN on, where Python's can drop it


def _ratio(part: float, whole: float) -> float:
    return float(np.float64(part) / whole) if part else 0.0
