"""The working sets of `smo`.

Each round solves a block of terms, and then updates the gradient of all by one product with K.
Where K fits in the cache, the block keeps the terms near the margin and takes in the worst
violators, so only their rows of K are ever computed. In a larger problem the blocks have a fixed
size, and terms that sit firmly at a bound are set aside until the rest fit. That is Joachims's
shrinking.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from svm_cvx.data import inputs
from svm_cvx.data.arrays import Array
from svm_cvx.kernels.cache import rows_that_fit
from svm_cvx.kernels.gram import Gram
from svm_cvx.model.instance import Instance
from svm_cvx.solvers.entry import Settings
from svm_cvx.solvers.native.smo_block import BlockSolver, Box

BLOCK = 512  # terms, whose kernel values fit in the processor's cache

_STEPS = 5_000_000  # allowed by default, which is some minutes
_STEPS_PER_TERM = 1_000  # allowed on top of those

_ONE_BLOCK = 300  # terms; up to here, all of K costs less than the rounds that would spare some
_NEWCOMERS = 20  # to a block, on each side; with fewer, a round is mostly Python's time
_NEWCOMERS_PER_SUPPORT = 0.25  # on top of those, so that the rounds grow only as a logarithm
_WORTH_SHRINKING = 0.6  # the largest share of active terms for which copying them pays
_SHRUNK_GAIN = 1e3  # the violation falls by at most this before the resting terms are checked
_BLOCK_GAIN = 20  # and by this within one block, whose neighbours have yet to move


class Search:
    """The settings and the budget that all levels of the recursion share."""

    def __init__(self, instance: Instance, settings: Settings) -> None:
        from svm_cvx.solvers.native import smo_choice_loops

        steps = settings.options.get("max_steps", _STEPS + _STEPS_PER_TERM * instance.terms.n)
        steps = inputs.as_number("max_steps", steps, 0)
        sums = instance.fit_intercept + (instance.alpha_total is not None)
        self.blocks = BlockSolver(settings, sums=sums, steps=steps)
        self._cached_terms = rows_that_fit(settings.options)
        self._loops = smo_choice_loops

    def violations(self, box: Box) -> tuple[Any, float, Array]:
        """Return b, the worst violation, and each term's; negative where a bound holds it.

        Where each sign keeps its own sum it has its own b, and then there is one for each term.
        """
        if self.blocks.sums < 2:
            return self._loops.violations_of(*box.vectors, bool(self.blocks.sums))
        b_negative, worst_negative, negative = self._violations_of_sign(box, positive=False)
        b_positive, worst_positive, positive = self._violations_of_sign(box, positive=True)
        b = np.where(box.high > 0, b_positive, b_negative)
        return b, max(worst_negative, worst_positive), np.maximum(negative, positive)

    def improve(self, gram: Gram, box: Box, accuracy: float, *, finish: bool = True) -> None:
        """Work until no term violates by more than `accuracy`. With `finish`, try for exactness."""
        if len(gram.once.sizes) > self._cached_terms:
            self._improve_large(gram, box, accuracy)
        elif len(box.beta) > _ONE_BLOCK:
            self._improve_cached(gram.cached(), box, accuracy, finish=finish)
        else:
            self.blocks.solve(gram.whole(), box, accuracy, finish=finish)

    def _violations_of_sign(self, box: Box, *, positive: bool) -> tuple[float, float, Array]:
        return self._loops.violations_of(*box.of_sign(positive).vectors, True)

    def _choose_block(
        self, box: Box, violations: Array, b: Any, kept: Array, newcomers: int
    ) -> Array:
        """Return some violators and the kept terms. Each sum that is kept gets its own share."""
        if self.blocks.sums < 2:
            return self._loops.choose_block(*box.vectors, violations, b, kept, newcomers)
        centred = replace(box, gradient=box.gradient - b)
        for positive in (False, True):
            own = np.where((box.high > 0) == positive, violations, -np.inf)
            vectors = centred.of_sign(positive).vectors
            kept = self._loops.choose_block(*vectors, own, 0.0, kept, (newcomers + 1) // 2)
        return kept

    def _improve_cached(self, gram: Gram, box: Box, accuracy: float, *, finish: bool) -> None:
        block = box.free()
        while not self.blocks.stopped:
            b, worst, violations = self.violations(box)
            if not worst > accuracy:
                return
            kept = block[violations[block] > _firmly_held(worst)]
            newcomers = _NEWCOMERS + int(_NEWCOMERS_PER_SUPPORT * np.count_nonzero(box.beta))
            block = self._choose_block(box, violations, b, kept, newcomers)
            goal = max(worst / _BLOCK_GAIN, accuracy)
            is_last = finish and goal < _BLOCK_GAIN * accuracy
            self._improve_block(gram, box, block, goal, finish=is_last)

    def _improve_large(self, gram: Gram, box: Box, accuracy: float) -> None:
        size = min(BLOCK, self._cached_terms)
        block = np.zeros(0, int)
        while not self.blocks.stopped:
            b, worst, violations = self.violations(box)
            if not worst > accuracy:
                return
            active = np.flatnonzero(violations > _firmly_held(worst))
            if 2 <= len(active) < _WORTH_SHRINKING * len(violations):
                goal = max(worst / _SHRUNK_GAIN, accuracy / 2)
                if self._improve_active(gram, box, active, goal):
                    continue
            kept = block[box.take(block).free()][: size // 2]
            newcomers = (size - len(kept)) // 2
            block = self._choose_block(box, violations, b, kept, newcomers)
            goal = max(worst / _BLOCK_GAIN, accuracy / 2)
            self._improve_block(gram, box, block, goal, finish=False)

    def _improve_active(self, gram: Gram, box: Box, active: Array, accuracy: float) -> bool:
        """Work on the active terms alone. Says whether any of them moved."""
        part = box.take(active)
        self.improve(gram.subset(active), part, accuracy)
        change = box.take_over(part, active)
        resting = np.delete(np.arange(len(change)), active)
        box.gradient[resting] -= gram.product(change, resting)
        box.gradient[active] = part.gradient
        return bool(change.any())

    def _improve_block(
        self, gram: Gram, box: Box, block: Array, accuracy: float, *, finish: bool
    ) -> None:
        part = box.take(block)
        self.blocks.solve(gram.block(block), part, accuracy, finish=finish)
        box.gradient -= gram.product(box.take_over(part, block))
        box.gradient[block] = part.gradient


def _firmly_held(worst: float) -> float:
    """Return the violation below which a term is unlikely to leave its bound soon."""
    return -min(worst, 1.0) / 2
