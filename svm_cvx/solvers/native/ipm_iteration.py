"""The iteration of `ipm`: Mehrotra's predictor and corrector.

Each term has the complementary pairs (surplus, alpha) and (slack, mu), where surplus = margin +
slack - target and mu = cost - alpha. The hard margin has only the first.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.tasks import NuClassification
from svm_cvx.model.terms import Block
from svm_cvx.solvers.entry import ITERATION_LIMIT, OPTIMAL, STALLED, TIME_LIMIT, Settings
from svm_cvx.solvers.native.ipm_system import Hinges, InColumns, InRows

_ITERATIONS = 150  # twenty or thirty are usual
_TOL_DIVISOR = 50  # the last iterations each gain two digits, so aiming lower is almost free
_L1_TOL_DIVISOR = 5_000  # lower still, since rounding the small weights to zero moves the margins
_EXHAUSTED = 1e-14  # complementarity below this share of the objective is rounding error
_TO_BOUNDARY = 0.995  # of the longest step, so that every variable stays positive
_LONGEST_STEP = 1e3  # stands in where no variable falls
_LAGGING = 100  # w - v needs refining once its square exceeds the complementarity over this
_SHORTEST_W = 1e-13  # of the longest that alpha could give; a shorter one is rounding error
_LEAST_DISTANCE = 1e-3  # from the margin, in a warm start, so that it begins in the interior
# With targets of 0, a cold start shows no distance. One too small jams the steps, and one too large
# costs only a few more.
_UNKNOWN_DISTANCE = 16.0


@dataclass(kw_only=True, slots=True)
class _Point:
    """An iterate, or a direction. `primal` and `dual` are the two halves of every pair."""

    z: Array
    primal: Array
    dual: Array

    def moved(self, direction: "_Point", step: float) -> "_Point":
        return _Point(
            z=self.z + step * direction.z,
            primal=self.primal + step * direction.primal,
            dual=self.dual + step * direction.dual,
        )

    def longest_step(self, direction: "_Point") -> float:
        """Return the step at which the first variable would reach zero."""
        primal_fall = -(direction.primal / self.primal).min()
        dual_fall = -(direction.dual / self.dual).min()
        return float(1 / max(primal_fall, dual_fall, 1 / _LONGEST_STEP))


class _NewtonSystem:
    """The KKT conditions, linearised at a point and factored once for both directions."""

    def __init__(self, hinges: Hinges, point: _Point, margins: Array, v: Array) -> None:
        self.hinges = hinges
        self.point = point
        self.primal_residual = hinges.targets - margins + hinges.fold(point.primal, -1.0)
        self.dual_residual = v - hinges.curvature * point.z - hinges.linear_term
        if hinges.l1:
            self.dual_residual[:-1] += point.dual[hinges.n : len(margins)]
        is_wide = hinges.l1 and len(point.z) > hinges.n
        weights = 1 / hinges.fold(point.primal / point.dual, 1.0)
        self.system = InRows(hinges, weights) if is_wide else InColumns(hinges, weights)

    def direction(self, product_change: Array, refine: bool) -> _Point:
        """Return the direction that changes each product primal * dual by this much."""
        hinges = self.hinges
        shortfalls = self.primal_residual + hinges.fold(product_change / self.point.dual, -1.0)
        dz, d_alpha = self.system.solve(self.dual_residual, shortfalls)
        if refine:  # huge weights magnify the rounding in d_alpha, so solve for what it left
            left = self.dual_residual + hinges.combine(d_alpha) - hinges.curvature * dz
            more_z, more_alpha = self.system.solve(left, np.zeros(len(shortfalls)))
            dz = dz + more_z
            d_alpha = d_alpha + more_alpha
        d_dual = hinges.unfold(d_alpha)
        d_primal = (product_change - self.point.primal * d_dual) / self.point.dual
        return _Point(z=dz, primal=d_primal, dual=d_dual)


def iterate(instance: Instance, block: Block, start: Array | None, settings: Settings) -> Answer:
    """Step until the gap is closed, and return the best point that was met."""
    hinges = Hinges(instance, block)
    block = hinges.block
    if start is not None and settings.start and hinges.has_level:
        start = np.insert(start, -1, settings.start.level)
    least_size = _least_size(instance)
    has_no_scale = start is None and isinstance(instance.task, NuClassification)
    least = _UNKNOWN_DISTANCE if has_no_scale else _LEAST_DISTANCE
    point = _first_hard_point(hinges) if hinges.first_capped else _first_point(hinges, start, least)
    goal = settings.tol / (_L1_TOL_DIVISOR if hinges.l1 else _TOL_DIVISOR)
    best = point
    best_objective = math.nan
    least_error = np.inf
    status = ITERATION_LIMIT

    for _ in range(_ITERATIONS):
        margins = hinges.margins(point.z)
        alpha = point.dual[: hinges.n]
        v = block.combine(alpha)
        v[-1] *= instance.fit_intercept
        objective, gap, infeasibility = _progress(instance, hinges, point, margins[: hinges.n], v)
        size = max(abs(objective), least_size)
        error = gap / size + infeasibility
        if least_size and error > 1:
            # Where the optimal w is zero, the relative gap never falls, and only v shows progress.
            longest = alpha.sum() * instance.row_length
            error = 1 + np.linalg.norm(v[: len(point.z) - 2]) / longest + infeasibility
        if error < least_error:
            best = point
            best_objective = objective
            least_error = error
        if error <= goal:
            break
        products = point.primal * point.dual
        if settings.expired or not products.sum() > _EXHAUSTED * size:
            status = TIME_LIMIT if settings.expired else STALLED
            break
        point = _step(_NewtonSystem(hinges, point, margins, v), products)
        settings.report(partial(hinges.answer, point.z, point.dual))
    status = OPTIMAL if least_error <= settings.tol / _TOL_DIVISOR else status
    return replace(hinges.answer(best.z, best.dual), status=status, reported=best_objective)


def _step(system: _NewtonSystem, products: Array) -> _Point:
    """Predict with the products sent to zero, then aim as high as that direction fell short."""
    point = system.point
    complementarity = products.sum()
    lags = system.dual_residual @ system.dual_residual > complementarity / _LAGGING
    refine = bool(lags or system.hinges.l1)  # under L1 the gap is of first order in that residual

    predictor = system.direction(-products, refine)
    step = min(point.longest_step(predictor), 1.0)
    predicted = point.moved(predictor, step)
    share_left = np.vdot(predicted.primal, predicted.dual) / complementarity
    goal = share_left**3 * complementarity / products.size  # the cube is Mehrotra's rule

    second_order = step * predictor.primal * predictor.dual
    corrector = system.direction(goal - products - second_order, refine)
    return point.moved(corrector, min(_TO_BOUNDARY * point.longest_step(corrector), 1.0))


def _first_point(hinges: Hinges, z: Array | None, least_distance: float) -> _Point:
    """Return a feasible primal point at z, or at zero, whose products are all equal."""
    z = np.zeros(len(hinges.curvature)) if z is None else z
    distances = hinges.margins(z) - hinges.targets
    typical_distance = max(_middle(np.abs(distances[: hinges.n])), least_distance)
    product = _middle(hinges.block.costs) * typical_distance
    # surplus - slack = distance and alpha + mu = cost leave a quadratic equation for each term.
    floor = product / hinges.costs
    larger = (np.abs(distances) + np.hypot(distances, 2 * floor)) / 2
    smaller = floor**2 / larger
    primal = (floor + np.where(distances > 0, [larger, smaller], [smaller, larger])).ravel()
    return _Point(z=z, primal=primal, dual=product / primal)


def _first_hard_point(hinges: Hinges) -> _Point:
    """Start from an alpha at which one term alone would move its margin by about 1."""
    squared_length = float(arrays.squared_norms(hinges.block.X).mean()) or 1.0
    alpha = hinges.curvature[0] / squared_length + hinges.l1 / math.sqrt(squared_length)
    on_weights = hinges.costs[hinges.n :] / 2
    dual = np.concatenate([np.full(hinges.n, alpha), on_weights, on_weights])
    return _Point(z=np.zeros(len(hinges.curvature)), primal=alpha / dual, dual=dual)


def _middle(values: Array) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _least_size(instance: Instance) -> np.float64:
    """Return the size below which an objective is zero, as that of a nu model may be."""
    if not isinstance(instance.task, NuClassification) or not instance.alpha_total:
        return np.float64(0.0)
    return np.float64(_SHORTEST_W * instance.alpha_total * instance.row_length) ** 2


def _progress(
    instance: Instance, hinges: Hinges, point: _Point, margins: Array, v: Array
) -> tuple[float, float, float]:
    """Return the objective, roughly the gap, and the share by which this point is infeasible."""
    loss = instance.convex_loss
    block = hinges.block
    alpha = point.dual[: hinges.n]
    w = point.z[: -1 - hinges.has_level]
    on_w = v[: len(w)]
    paid = loss.paid(block, margins).sum()
    infeasibility = 1 - 1 / loss.feasible_scale(block, margins) + abs(v[-1]) / alpha.sum()
    if instance.alpha_total is not None:
        paid -= instance.alpha_total * point.z[-2]
        infeasibility += abs(alpha.sum() / instance.alpha_total - 1)
    objective = instance.penalty.value(w) + paid
    from_terms = paid - loss.dual_terms(block, alpha).sum() + on_w @ w
    gap = abs(from_terms + instance.penalty.gap(w, on_w, objective))
    return objective, gap, infeasibility
