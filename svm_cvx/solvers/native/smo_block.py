"""How `smo` solves one block of terms, whose kernel values are all at hand.

Pair steps find which multipliers are free, but then converge slowly if K is ill-conditioned. A
Newton step is indifferent to that. The two take turns, and each gets about the same time.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.solvers.entry import Settings

_STEPS_PER_BLOCK = 100  # charged for each block, so that the budget runs out even without a step
_WORK = 30_000_000  # entries that pair steps read between checks of the clock

# What a Newton step on f free terms costs, in entries that pair steps could read meanwhile.
_NEWTON_CALL = 20_000
_NEWTON_PER_SQUARE = 3  # times f squared, to gather and solve the system
_NEWTON_PER_CUBE = 0.012  # times f cubed, to factor it
_BOUND_PER_SQUARE = 0.2  # times f squared, for each multiplier that meets a bound

_EXACT = 1e-11  # a violation that is a few thousand roundings, and beyond any use
_FEW_FREE = 400  # up to here a Newton step takes about a millisecond
_FINISHING_STEPS = 3  # one is enough, unless it shows that other terms should be free

_FIRST_RIDGE = 1e-13  # of the largest kernel value, which is about that value's own rounding
_RIDGE_GROWTH = 100  # where rounding has left the system indefinite
_LARGEST_RIDGE = 1e-2  # with a larger one, the step would be no better than a pair's


@dataclass(kw_only=True, slots=True)
class Box:
    """Multipliers between their bounds. `gradient` is s t - K beta, which is b on a free one."""

    low: Array
    high: Array
    beta: Array
    gradient: Array

    @property
    def vectors(self) -> tuple[Array, Array, Array, Array]:
        """The four, in the order in which the compiled loops take them."""
        return self.low, self.high, self.beta, self.gradient

    def free(self) -> Array:
        """Return the positions of the multipliers that are at neither bound."""
        return ((self.low < self.beta) & (self.beta < self.high)).nonzero()[0]

    def of_sign(self, positive: bool) -> "Box":
        """Return a view in which the terms of the other sign are held where they are."""
        moves = (self.high > 0) == positive
        low = np.where(moves, self.low, self.beta)
        high = np.where(moves, self.high, self.beta)
        return Box(low=low, high=high, beta=self.beta, gradient=self.gradient)

    def take(self, index: Array) -> "Box":
        """Return a copy of some of the terms."""
        return Box(
            low=self.low[index],
            high=self.high[index],
            beta=self.beta[index],
            gradient=self.gradient[index],
        )

    def take_over(self, part: "Box", index: Array) -> Array:
        """Set these entries of beta from a copy, and return the change in the whole vector."""
        change = np.zeros(len(self.beta))
        change[index] = part.beta - self.beta[index]
        self.beta[index] = part.beta
        return change


class BlockSolver:
    """Solves block after block, within one budget of steps."""

    def __init__(self, settings: Settings, *, sums: int, steps: float) -> None:
        from svm_cvx.solvers.native import smo_free_loops, smo_loops

        self.sums = sums  # that the multipliers keep: none, one over all, or one for each sign
        by_sums = (smo_loops.single_steps, smo_loops.pair_steps, smo_loops.pair_steps_by_sign)
        self._take_steps = by_sums[sums]
        self._free_loops = smo_free_loops
        self._settings = settings
        self._steps_left = steps
        self._ridge = _FIRST_RIDGE

    @property
    def stopped(self) -> bool:
        return self._steps_left <= 0 or self._settings.expired

    def solve(self, K: Array, box: Box, accuracy: float, *, finish: bool) -> None:
        """Work until no term violates by more than `accuracy`. With `finish`, try for exactness."""
        K = arrays.read_only(np.ascontiguousarray(K, float))  # so that one compiled form serves
        self._steps_left -= _STEPS_PER_BLOCK
        work = len(K) ** 2 / 2  # at first, enough pair steps to move every term once
        since_newton = 0.0
        while not self._step_until(K, box, accuracy, work) and not self.stopped:
            since_newton += min(work, _WORK)
            free = box.free()
            work = _newton_work(len(free))
            if since_newton < work:
                work -= since_newton
            else:
                bounds_met = self._newton_step(K, box, free)
                work += _BOUND_PER_SQUARE * bounds_met * len(free) ** 2
                since_newton = 0.0
        if finish:
            self._finish(K, box)

    def _finish(self, K: Array, box: Box) -> None:
        """Take a nearly solved block to its exact optimum, if that is cheap."""
        for _ in range(_FINISHING_STEPS):
            free = box.free()
            if len(free) > _FEW_FREE or self.stopped:
                return
            self._newton_step(K, box, free)
            if self._step_until(K, box, _EXACT, _newton_work(len(free))):
                return

    def _step_until(self, K: Array, box: Box, accuracy: float, work: float) -> bool:
        """Take pair steps that read about so many entries. Says whether they reached `accuracy`."""
        limit = int(min(max(work, _NEWTON_CALL), _WORK) / len(K)) + 1
        steps = self._take_steps(K, *box.vectors, accuracy, limit)
        self._steps_left -= steps
        self._settings.ledger.count(steps)
        return steps < limit

    def _newton_step(self, K: Array, box: Box, free: Array) -> int:
        """Solve for the free multipliers. Returns how many of them met a bound."""
        while len(free) and self._ridge <= _LARGEST_RIDGE:
            system = self._free_loops.free_system(K, box.high, free, self.sums, self._ridge)
            lower, failed = dpotrf(system.T, lower=True, clean=False, overwrite_a=True)
            if not failed:
                return self._free_loops.free_steps(K, *box.vectors, free, lower.T, self.sums)
            self._ridge *= _RIDGE_GROWTH
        return 0


def _newton_work(free: int) -> float:
    return _NEWTON_CALL + _NEWTON_PER_SQUARE * free**2 + _NEWTON_PER_CUBE * free**3
