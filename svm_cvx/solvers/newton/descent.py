"""Damped Newton steps on a smooth loss, over terms wherever they are held.

This is the engine of both the `newton` solver and the smoothed start that precedes a collapse.
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from svm_cvx.core.answer import Multipliers
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block, Targets, Terms
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.linear_systems import MAX_HESSIAN_COLUMNS, NormalEquations
from svm_cvx.solvers.newton.l1_step import L1Steps
from svm_cvx.solvers.newton.proximal_step import proximal_step
from svm_cvx.solvers.newton.ridge_step import RidgeSteps

_TRIALS = 60  # enough to shorten a step by a factor of 500 even at the slowest rate
_FLAT = 0.1  # a slope below this share of the first is near enough to zero
_INSIDE = (0.1, 0.9)  # the next trial stays this far inside the bracket, so that it shrinks

_LEAST_CURVATURE = 1e-100  # in b, which keeps the Hessian invertible at a flat optimum
_USUAL_CURVATURE = 1.0  # that of the ridge
_LONGEST_STEP = 1e3  # in Newton steps; one under constraints or L1 ends where its model did
_GOLDEN_HASH = 2_654_435_761  # Knuth's multiplier: 2^32 over the golden ratio


class Smooth(Protocol):
    """What Newton's method needs of a loss."""

    def values(self, margins: Array, targets: Targets) -> Array: ...
    def slopes(self, margins: Array, targets: Targets) -> Array: ...
    def curvatures(self, margins: Array, targets: Targets) -> Array: ...


@np.errstate(over="ignore", invalid="ignore")
def gradient_of(loss: Smooth, block: Block, margins: Array) -> Array:
    """Return the gradient in (w, b)."""
    return block.combine(block.weigh(loss.slopes(margins, block.targets)))


def change_and_gradient(
    loss: Smooth, dz: Array, block: Block, margins: Array
) -> tuple[Array, Array]:
    """Return what a step changes in the margins, and the gradient at its end."""
    change = block.margins(dz[:-1], dz[-1])
    return change, gradient_of(loss, block, margins + change)


@np.errstate(over="ignore", invalid="ignore")
def hessian_of(loss: Smooth, stride: int, block: Block, margins: Array) -> Array:
    """Return the Hessian in (w, b), from dense rows at this spacing or from all sparse ones."""
    if stride > 1 and not sp.issparse(block.X):
        stride |= 1  # an even one would see only one of two alternating classes
        every = slice(None, None, stride)
        block = Block(
            X=block.X[every],
            signs=block.signs[every],
            targets=arrays.pick(block.targets, every),
            costs=stride * block.costs[every],
        )
        margins = margins[every]
    return arrays.weighted_gram(block.X, curvatures_of(loss, block, margins))


def derivatives_of(loss: Smooth, stride: int, block: Block, margins: Array) -> Array:
    """Return the gradient, above the Hessian."""
    return np.vstack([gradient_of(loss, block, margins), hessian_of(loss, stride, block, margins)])


def curvatures_of(loss: Smooth, block: Block, margins: Array) -> Array:
    """Return each term's second derivative in its margin."""
    return block.weigh(loss.curvatures(margins, block.targets))


@np.errstate(over="ignore", invalid="ignore")
def slope_along(loss: Smooth, length: float, block: Block, margins: Array, change: Array) -> float:
    """Return the slope along a step, at this share of its length."""
    return float(block.weigh(loss.slopes(margins + length * change, block.targets)) @ change)


def line_search(slope_at: Callable[[float], float], *, first_slope: float, longest: float) -> float:
    """Find where the slope of a convex function is nearly zero, trying the full step first."""
    if not first_slope < 0:  # only rounding error is left, and the model knows best
        return 1.0
    low = 0.0
    low_slope = first_slope
    high = np.inf
    high_slope = np.inf
    length = 1.0
    for _ in range(_TRIALS):
        slope = slope_at(length)
        if abs(slope) <= -_FLAT * first_slope or (slope < 0 and length == longest):
            return length
        if slope < 0:
            low = length
            low_slope = slope
        else:
            high = length
            high_slope = slope

        if high == np.inf:
            length = min(2 * length, longest)
        else:  # the secant rule
            share = low_slope / (low_slope - high_slope) if np.isfinite(high_slope) else 0.0
            length = low + (high - low) * min(max(share, _INSIDE[0]), _INSIDE[1])
    return low


class Steps(Protocol):
    """A way to minimise the quadratic model, whose Hessian is diag(own) plus the terms' part."""

    def goal(
        self, z: Array, gradient: Array, own: Array, curvatures: RowVector, settings: Settings
    ) -> Array: ...
    def learn(self, length: float) -> None: ...


class Descent:
    """Minimises R(w) + sum of cost * loss - linear_term.z over z = (w, b), b being centred.

    `linear_term` stands for terms that were set aside on the straight part of the loss.
    """

    def __init__(self, program: Program, terms: Terms, z: Array) -> None:
        self.program = program
        self.terms = terms
        self.z = z
        self.margins: RowVector = self._margins(z)
        self.linear_term = np.zeros(len(z))
        self.multipliers: Multipliers = {}
        self.own_penalty = 0.0  # the user's, from above; it is known after the first step
        self.last_slope = -np.inf  # of the objective, at the start of the last step
        self.stride = 1  # dense rows enter the Hessian at this spacing
        self._gradient_ahead: Array | None = None  # the terms' part, if the last step found it
        self._feasible = program.constraints is None
        self.steps: Steps | None = None  # if None, each step forms the Hessian in (w, b)
        if program.penalty.l1 and not program.constraints:
            self.steps = L1Steps(program, terms)
        elif terms.d > MAX_HESSIAN_COLUMNS:
            self.steps = RidgeSteps(program, terms)
        self.set_continuation(1.0)

    def set_continuation(self, factor: float) -> None:
        """Multiply the quadratic penalty by `factor`, which is like dividing C by it."""
        self._curvature = np.append(np.full(self.terms.d, factor * self.program.penalty.l2), 0.0)

    def gradient(self, loss: Smooth) -> Array:
        """Return the gradient of the smooth part."""
        from_terms = self._gradient_ahead
        if from_terms is None:
            from_terms = self.terms.total(partial(gradient_of, loss), self.margins)
        return self._whole_gradient(from_terms)

    def hessian(self, loss: Smooth, gradient: Array) -> Array | None:
        """Return its Hessian, or None if the steps do without."""
        if self.steps:
            return None
        from_terms = self.terms.total(partial(hessian_of, loss, self.stride), self.margins)
        return self._whole_hessian(from_terms, gradient)

    def derivatives(self, loss: Smooth) -> tuple[Array, Array | None]:
        """Return both, from one pass."""
        if self.steps:
            return self.gradient(loss), None
        sums = self.terms.total(partial(derivatives_of, loss, self.stride), self.margins)
        gradient = self._whole_gradient(sums[0])
        return gradient, self._whole_hessian(sums[1:], gradient)

    def objective(self, loss: Smooth) -> float:
        """Return the objective without the linear term and the user's penalty."""

        def paid(block: Block, margins: Array) -> float:
            return float(block.weigh(loss.values(margins, block.targets)).sum())

        total = self.terms.total(paid, self.margins, read_X=False)
        return float(self.program.penalty.value(self.z[:-1]) + total)

    def step(
        self,
        loss: Smooth,
        gradient: Array,
        hessian: Array | None,
        settings: Settings,
        *,
        exact: bool = False,
        search: bool = True,
        look_ahead: bool = False,
    ) -> tuple[float, RowVector]:
        """Take one step. Returns its length, and the change in margins of a full step.

        With `look_ahead`, the pass that finds that change also takes the gradient at the step's
        end. That saves a pass if the step is whole and the next one has the same loss.
        """
        program = self.program
        z = self.z
        own_rise = 0.0
        if hessian is None:
            assert self.steps
            curvatures = self.terms.map(partial(curvatures_of, loss), self.margins, read_X=False)
            goal = self.steps.goal(z, gradient, self._curvature, curvatures, settings)
        elif program.ridge_only:
            goal = z - NormalEquations(hessian, program.fit_intercept).solve(gradient)
        else:
            found = proximal_step(
                program,
                z,
                gradient,
                hessian,
                settings,
                objective=self.objective(loss),
                exact=exact,
            )
            goal = found.z
            own_rise = found.own_penalty - self.own_penalty
            self.multipliers = found.multipliers
        self._gradient_ahead = None
        if look_ahead:
            work = partial(change_and_gradient, loss, goal - z)
            change, gradients = self.terms.map_blocks(work, self.margins)
            self._gradient_ahead = np.sum(gradients, axis=0)
        else:
            change = self._margins(goal - z)

        length = 1.0
        if search and self._feasible:  # the first step under constraints is whole, to meet them
            longest = _LONGEST_STEP if program.ridge_only else 1.0
            length = self._search(loss, gradient, goal, change, own_rise, longest)
        self._feasible = True
        if length != 1:
            self._gradient_ahead = None
        if self.steps:
            self.steps.learn(length)
        self.own_penalty += length * own_rise
        self.z = goal if length == 1 else z + length * (goal - z)
        self.margins = self.terms.map(
            lambda _, margins, change: margins + length * change, self.margins, change, read_X=False
        )
        return length, change

    def _search(
        self,
        loss: Smooth,
        gradient: Array,
        goal: Array,
        change: RowVector,
        own_rise: float,
        longest: float,
    ) -> float:
        """Choose the length of the step to `goal`. L1 and the user's penalty count by chords."""
        dz = goal - self.z
        l1_slope = self.program.penalty.l1 * (np.abs(goal[:-1]) - np.abs(self.z[:-1])).sum()
        chord_slope = l1_slope + own_rise
        penalty_slope = self._penalty_gradient(self.z) @ dz + chord_slope
        penalty_curvature = self._curvature @ dz**2

        def slope_at(length: float) -> float:
            if length == 1 and self._gradient_ahead is not None:
                loss_slope = self._gradient_ahead @ dz
            else:
                work = partial(slope_along, loss, length)
                loss_slope = self.terms.total(work, self.margins, change, read_X=False)
            return float(loss_slope + penalty_slope + length * penalty_curvature)

        self.last_slope = float(gradient @ dz + chord_slope)
        return line_search(slope_at, first_slope=self.last_slope, longest=longest)

    def _whole_gradient(self, from_terms: Array) -> Array:
        gradient: Array = from_terms + self._penalty_gradient(self.z)
        gradient[-1] *= self.program.fit_intercept
        return gradient

    def _whole_hessian(self, hessian: Array, gradient: Array) -> Array:
        hessian.flat[:: len(gradient) + 1] += self._curvature
        # Where no term has any curvature, this caps the step in b at one margin.
        capping = abs(gradient[-1]) / self.program.convex_loss.longest_b_step
        # With no slope either, any curvature leaves b where it is. Constraints measure b's step by
        # its curvature, so they need one of a usual size.
        flat = _USUAL_CURVATURE if self.program.constraints else 0.0
        hessian[-1, -1] = max(max(hessian[-1, -1], capping) or flat, _LEAST_CURVATURE)
        return hessian

    def _penalty_gradient(self, z: Array) -> Array:
        return np.asarray(self._curvature * z - self.linear_term)

    def _margins(self, z: Array) -> RowVector:
        if not z.any():
            return self.terms.zeros()
        return self.terms.map(lambda block: block.margins(z[:-1], z[-1]))


def thinned(terms: Terms, spacing: int) -> Terms:
    """Return a scattered sample of one term in `spacing`, weighted to stand for them all."""

    def is_chosen(block: Block) -> Array:
        # A multiplicative hash, unlike a stride, cannot fall in step with the order of the rows.
        numbers = np.arange(block.start, block.start + len(block.signs), dtype=np.uint32)
        return np.asarray(numbers * np.uint32(_GOLDEN_HASH) < 2**32 // spacing)

    sampled = terms.select(terms.map(is_chosen, read_X=False))
    return sampled.with_costs(lambda block: spacing * block.costs)
