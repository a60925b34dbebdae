"""`ipm`: Mehrotra's predictor-corrector interior-point method for the hinge loss.

Each term has the complementary pairs (surplus, alpha) and (slack, mu), where surplus = margin +
slack - target and mu = cost - alpha. The hard margin has only the first. Eliminating them leaves
d + 1 normal equations in z = (w, b), as in Ferris and Munson.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.kernels.gram import factorise
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.losses import HardMargin
from svm_cvx.model.term_loss import ConvexLoss
from svm_cvx.model.terms import Block
from svm_cvx.solvers.entry import (
    ITERATION_LIMIT,
    OPTIMAL,
    STALLED,
    TIME_LIMIT,
    Settings,
    Solver,
    hinge_only,
)
from svm_cvx.solvers.native.normal_equations import NormalEquations
from svm_cvx.solvers.native.reflection import gathering_offsets
from svm_cvx.solvers.scaling import fully_centred

MAX_SIDE = 5_000  # of the matrix that each iteration factors

_ITERATIONS = 150  # twenty or thirty are usual
_DENSE_WORK = 1e7  # multiplications in a dense step that cost less than SciPy's sparse calls
_TOL_DIVISOR = 50  # the last iterations each gain two digits, so aiming lower is almost free
_EXHAUSTED = 1e-14  # complementarity below this share of the objective is rounding error
_TO_BOUNDARY = 0.995  # of the longest step, so that every variable stays positive
_LONGEST_STEP = 1e3  # stands in where no variable falls
_LAGGING = 100  # w - v needs refining once its square exceeds the complementarity over this
_LEAST_DISTANCE = 1e-3  # from the margin, in a warm start, so that it begins in the interior
_SIDES = np.array([[1.0], [-1.0]])  # mu falls as alpha rises


@dataclass(kw_only=True, slots=True)
class _Point:
    """An iterate, or a direction. Row 0 is (surplus, alpha), and any row 1 is (slack, mu)."""

    z: Array
    primal: Array
    dual: Array

    @property
    def alpha(self) -> Array:
        return np.asarray(self.dual[0])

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

    def __init__(
        self, block: Block, point: _Point, margins: Array, v: Array, fit_intercept: bool
    ) -> None:
        self.block = block
        self.point = point
        self.sides = _SIDES[: len(point.primal)]
        self.curvature = np.ones(len(point.z))  # of the penalty
        self.curvature[-1] = 0.0
        self.weights = 1 / (point.primal / point.dual).sum(axis=0)
        self.primal_residual = block.shortfalls(margins) + (self.sides * point.primal).sum(axis=0)
        self.dual_residual = v - self.curvature * point.z

        matrix = arrays.weighted_gram(block.X, self.weights)
        matrix.flat[:: len(point.z) + 1] += self.curvature
        self.equations = NormalEquations(matrix, fit_intercept)

    def direction(self, product_change: Array, refine: bool) -> _Point:
        """Return the direction that changes each product primal * dual by this much."""
        block = self.block
        right = self.primal_residual + (self.sides * product_change / self.point.dual).sum(axis=0)
        dz = self.equations.solve(self.dual_residual + block.combine(self.weights * right))
        d_alpha = self.weights * (right - block.margins(dz[:-1], dz[-1]))
        if refine:  # huge weights magnify the rounding in d_alpha, so solve for what it left
            left = self.dual_residual + block.combine(d_alpha) - self.curvature * dz
            correction = self.equations.solve(left)
            dz = dz + correction
            d_alpha = d_alpha - self.weights * block.margins(correction[:-1], correction[-1])
        d_dual = self.sides * d_alpha
        d_primal = (product_change - self.point.primal * d_dual) / self.point.dual
        return _Point(z=dz, primal=d_primal, dual=d_dual)


@np.errstate(all="ignore")
def run(instance: Instance, form: str, settings: Settings) -> Answer:
    """Solve the problem, in the span of the rows if they are fewer than the columns."""
    X = arrays.compact(instance.X)
    n, d = X.shape
    if d <= n and n * d * d <= _DENSE_WORK:
        X = arrays.dense(X)
    X, centre = fully_centred(instance, X)
    block = instance.terms.as_block(X)

    if d <= n:
        start = settings.start.point(centre) if settings.start else None
        answer = _on_columns(instance, block, start, settings)
        if settings.start and answer.status == ITERATION_LIMIT:  # a poor start can jam it
            answer = _on_columns(instance, block, None, settings)
    elif isinstance(X, np.ndarray):  # QR keeps the digits that X X' would lose
        basis, coordinates = np.linalg.qr(X.T)
        answer = _iterate(instance, replace(block, X=coordinates.T), None, settings)
        answer = replace(answer, w=basis @ answer.weights)
    else:
        coordinates = factorise(arrays.dense(X @ X.T))
        answer = _iterate(instance, replace(block, X=coordinates), None, settings)
        answer = replace(answer, w=block.combine(answer.alpha)[:-1])
    return answer.uncentred(centre)


def _on_columns(
    instance: Instance, block: Block, start: Array | None, settings: Settings
) -> Answer:
    """Iterate on the columns as they are, or reflected if they could not be centred."""
    may_reflect = not instance.fit_intercept and isinstance(block.X, np.ndarray)
    reflect = gathering_offsets(block.X) if may_reflect else None
    if reflect is None:
        return _iterate(instance, block, start, settings)
    if start is not None:
        start = np.append(reflect(start[:-1]), start[-1])
    answer = _iterate(instance, replace(block, X=reflect(block.X)), start, settings)
    return replace(answer, w=reflect(answer.weights))


def _iterate(instance: Instance, block: Block, start: Array | None, settings: Settings) -> Answer:
    """Step until the gap is closed, and return the best point that was met."""
    is_hard = isinstance(instance.loss, HardMargin)
    point = _first_hard_point(block) if is_hard else _first_point(block, start)
    best = point
    best_objective = math.nan
    least_error = np.inf
    status = ITERATION_LIMIT

    for _ in range(_ITERATIONS):
        margins = block.margins(point.z[:-1], point.z[-1])
        v = block.combine(point.alpha)
        v[-1] *= instance.fit_intercept
        objective, error = _progress(instance.convex_loss, block, point, margins, v)
        if error < least_error:
            best = point
            best_objective = objective
            least_error = error
        if error <= settings.tol / _TOL_DIVISOR:
            status = OPTIMAL
            break
        products = point.primal * point.dual
        if settings.expired or not products.sum() > _EXHAUSTED * objective:
            status = TIME_LIMIT if settings.expired else STALLED
            break
        point = _step(_NewtonSystem(block, point, margins, v, instance.fit_intercept), products)
    return Answer(
        w=best.z[:-1], b=best.z[-1], alpha=best.alpha, status=status, reported=best_objective
    )


def _step(system: _NewtonSystem, products: Array) -> _Point:
    """Predict with the products sent to zero, then aim as high as that direction fell short."""
    point = system.point
    complementarity = products.sum()
    refine = system.dual_residual @ system.dual_residual > complementarity / _LAGGING

    predictor = system.direction(-products, refine)
    step = min(point.longest_step(predictor), 1.0)
    predicted = point.moved(predictor, step)
    share_left = np.vdot(predicted.primal, predicted.dual) / complementarity
    goal = share_left**3 * complementarity / products.size  # the cube is Mehrotra's rule

    second_order = step * predictor.primal * predictor.dual
    corrector = system.direction(goal - products - second_order, refine)
    return point.moved(corrector, min(_TO_BOUNDARY * point.longest_step(corrector), 1.0))


def _first_point(block: Block, z: Array | None) -> _Point:
    """Return a feasible primal point at z, or at zero, whose products are all equal."""
    z = np.zeros(block.X.shape[1] + 1) if z is None else z
    distances = block.distances(block.margins(z[:-1], z[-1]))
    product = _middle(block.costs) * max(_middle(np.abs(distances)), _LEAST_DISTANCE)
    # surplus - slack = distance and alpha + mu = cost leave a quadratic equation for each term.
    floor = product / block.costs
    larger = (np.abs(distances) + np.hypot(distances, 2 * floor)) / 2
    smaller = floor**2 / larger
    primal = floor + np.where(distances > 0, [larger, smaller], [smaller, larger])
    return _Point(z=z, primal=primal, dual=product / primal)


def _first_hard_point(block: Block) -> _Point:
    """Start from an alpha at which one term alone would move its margin by about 1."""
    n, d = block.X.shape
    squared_length = float(arrays.squared_norms(block.X).mean()) or 1.0
    alpha = np.full((1, n), 1 / squared_length)
    return _Point(z=np.zeros(d + 1), primal=np.ones((1, n)), dual=alpha)


def _middle(values: Array) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _progress(
    loss: ConvexLoss, block: Block, point: _Point, margins: Array, v: Array
) -> tuple[float, float]:
    """Return the objective, and roughly the certificate error of this point."""
    w = point.z[:-1]
    objective = w @ w / 2 + loss.paid(block, margins).sum()
    gap = abs(objective - loss.dual_terms(block, point.alpha).sum() + v[:-1] @ v[:-1] / 2)
    infeasibility = 1 - 1 / loss.feasible_scale(block, margins)
    imbalance = abs(v[-1]) / point.alpha.sum()
    return objective, gap / objective + infeasibility + imbalance


def _too_large(instance: Instance) -> str | None:
    if min(instance.rows.n, instance.rows.d) > MAX_SIDE:
        return f"a problem with more than {MAX_SIDE:,} of both rows and columns"
    return None


ENTRY = Solver(
    name="ipm",
    run=run,
    forms=("primal",),
    takes_loss=hinge_only,
    extensions=False,
    too_large=_too_large,
)
