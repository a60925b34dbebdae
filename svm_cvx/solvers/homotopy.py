"""The hinge's optimum at every C, as in Hastie, Rosset, Tibshirani and Zhu.

Each term is outside the margin with alpha = 0, inside it with alpha at its cost, or free and on it.
While those three sets stay as they are, the KKT conditions are linear in alpha, b and C together.
So the optimum moves along a straight line, until a free alpha meets a bound or another term meets
the margin. That one term changes its set, and the next line starts.

A term joins the free ones only if its margin moves, and so their rows stay independent. Where
several would change at once they take turns, in an order that tiny raises of their targets settle.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from svm_cvx.core.terms import CLASS_TARGET
from svm_cvx.data.arrays import EPS, Array
from svm_cvx.solvers.active_set import FreeTerms

OUTSIDE, FREE, INSIDE = range(3)

_TIE_BREAK = 1e-10  # the most that a target is raised, and so the share that this adds to a gap
_STILL = 200 * EPS  # of the sizes of its terms; a slower change is rounding
_FIRST_SCORE = 0.25  # no x.w is larger at the first C, which is then before every breakpoint
_STEPS_PER_TERM = 100  # three to six are usual, so with more the sets are going round in circles


class Piece(NamedTuple):
    """A straight part of the path, from C on. The last two hold a value there, and then a slope."""

    C: float
    sets: Array
    free_alpha: Array
    b: Array

    def at(self, C: float, weights: Array) -> tuple[Array, float]:
        """Return alpha and b."""
        step = np.array([1.0, C - self.C])
        alpha = C * weights * (self.sets == INSIDE)
        alpha[self.sets == FREE] = step @ self.free_alpha
        return np.clip(alpha, 0.0, C * weights), float(step @ self.b)


def pieces_of(K: Array, signs: Array, weights: Array, fit_intercept: bool) -> Iterator[Piece]:
    """Yield the path from C = 0 up. A last piece at an infinite C shows that it is complete."""
    first_C = _FIRST_SCORE / (weights.sum() * (K.diagonal().max() or 1.0))
    costs = first_C * weights
    totals = np.bincount(signs > 0, weights)
    # If the classes weigh the same, every alpha is at its cost at so small a C. So the heavier
    # class starts with less than its costs, and the same steps raise them.
    balanced = costs * (totals.min() / totals)[1 * (signs > 0)] if fit_intercept else costs
    walk = _Walk(K, signs, balanced, fit_intercept)
    deque(walk.follow(balanced, costs - balanced, 0.0, 1.0), maxlen=0)

    # Before that C, alpha and x.w shrink in proportion.
    free = walk.sets == FREE
    b_at_zero = (signs * walk.targets)[free][0] if fit_intercept else 0.0
    free_alpha = np.outer([0.0, 1 / first_C], walk.alpha[free])
    b = np.array([b_at_zero, (walk.b - b_at_zero) / first_C])
    yield Piece(0.0, walk.sets.copy(), free_alpha, b)
    last_C = first_C / EPS  # from where rounding is as large as the margin, and fakes breakpoints
    for piece in walk.follow(np.zeros(len(K)), weights, first_C, last_C):
        yield piece._replace(C=math.inf) if last_C == piece.C else piece


class _Walk:
    """An optimum and its sets, which follow the costs as those move along a line."""

    def __init__(self, K: Array, signs: Array, costs: Array, fit_intercept: bool) -> None:
        self._K = K
        self._signs = signs
        self._lengths = np.sqrt(np.abs(K.diagonal()))
        self._fit_intercept = fit_intercept
        self.targets = CLASS_TARGET + _TIE_BREAK * np.random.default_rng(0).random(len(K))
        self.sets = np.full(len(K), INSIDE, np.int8)
        self.alpha = costs.copy()
        self.b = 0.0

    def follow(self, base: Array, rates: Array, start: float, end: float) -> Iterator[Piece]:
        """Yield the pieces on which the costs are base + t rates. The last one starts at `end`."""
        signs = self._signs
        lines = signs * np.array([base, rates])
        # What the terms inside add to each score. So many updates would lose digits in float64.
        pulls = np.asarray(lines * (self.sets == INSIDE), np.longdouble) @ self._K
        t = start
        for _ in range(_STEPS_PER_TERM * len(signs)):
            costs = base + t * rates
            is_inside = self.sets == INSIDE
            self.alpha = np.where(self.sets == FREE, self.alpha, costs * is_inside)
            from_inside = np.array([pulls[0] + t * pulls[1], pulls[1]], float)
            if self._fit_intercept and FREE not in self.sets:
                term, new_set = self._first_met_by_b(from_inside[0], lines[1] @ is_inside), FREE
            else:
                slopes, b_slope, margins = self._direction(from_inside, rates * is_inside)
                free = self.sets == FREE
                free_alpha = np.array([self.alpha[free], slopes[free]])
                yield Piece(t, self.sets.copy(), free_alpha, np.array([self.b, b_slope]))
                length, term, new_set = self._next_change(costs, rates, slopes, margins)
                if t == end:
                    return
                length = min(length, end - t)
                self.alpha += length * slopes
                self.b += length * b_slope
                if length == end - t:
                    t = end
                    continue
                t += length
            gained = int(new_set == INSIDE) - int(is_inside[term])
            pulls += gained * np.outer(lines[:, term], self._K[term])
            self.sets[term] = new_set

    def _direction(self, from_inside: Array, slopes: Array) -> tuple[Array, float, Array]:
        """Return the slopes of alpha and b, and the margins with their slopes.

        The same factors first put the free terms back on the margin, so that no error builds up.
        """
        signs = self._signs
        free = np.flatnonzero(self.sets == FREE)
        rows = self._K[free]
        b_slope = 0.0
        if len(free):
            block = rows[:, free]
            sums = np.ones((int(self._fit_intercept), len(free)))
            system = FreeTerms(block, sums)
            scores = from_inside[0, free] + block @ (signs * self.alpha)[free] + self.b
            errors = (signs * self.targets)[free] - scores
            change, shift = system.solve(errors, -(signs @ self.alpha) * sums[:, 0])
            self.alpha[free] += signs[free] * change
            self.b += shift.sum()
            change, shift = system.solve(-from_inside[1, free], -(signs @ slopes) * sums[:, 0])
            slopes[free] = signs[free] * change
            b_slope = shift.sum()
        from_free = (signs * np.array([self.alpha, slopes]))[:, free] @ rows
        return slopes, b_slope, signs * (from_inside + from_free + [[self.b], [b_slope]])

    @np.errstate(divide="ignore", invalid="ignore")
    def _next_change(
        self, costs: Array, rates: Array, slopes: Array, margins: Array
    ) -> tuple[float, int, int]:
        """Return how far t can go, which term then changes, and the set that it joins."""
        is_free = self.sets == FREE
        side = np.where(self.sets == INSIDE, -1.0, 1.0)
        # In the order of the sets that a term can join: how far it is from that, and how fast.
        room = np.array([self.alpha, side * (margins[0] - self.targets), costs - self.alpha])
        speeds = np.array([-slopes, -side * margins[1], slopes - rates])
        sizes = np.abs(slopes)
        of_alpha = np.full(len(side), _STILL * sizes.sum())
        lengths = np.maximum(
            self._lengths, self._fit_intercept * self._lengths[is_free].max(initial=0)
        )
        of_margins = _STILL * lengths * (self._lengths @ sizes)
        can_join = np.array([is_free, ~is_free, is_free])
        moves = can_join & (speeds > [of_alpha, of_margins, of_alpha])
        steps = np.where(moves, np.maximum(room, 0.0) / speeds, np.inf)
        new_set, term = np.unravel_index(steps.argmin(), steps.shape)
        return float(steps[new_set, term]), int(term), int(new_set)

    def _first_met_by_b(self, scores: Array, imbalance: float) -> int:
        """With an empty margin, b has a range. Move it to the end whose term can keep the balance.

        If the inside pulls towards the positive class, that term is a positive one which can pull
        less, or a negative one which can start to pull. A rising b meets just those.
        """
        shifts = self._signs * self.targets - scores - self.b
        is_above = (self._signs > 0) == (self.sets == INSIDE)
        direction = 1.0 if imbalance > 0 else -1.0
        distances = np.where(is_above == (direction > 0), direction * shifts, np.inf)
        term = int(distances.argmin())
        self.b += shifts[term]
        return term
