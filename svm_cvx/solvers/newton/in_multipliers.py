"""`newton` with a kernel or on few rows, where w is a weighted sum of the rows' features.

It minimises coef' K coef / 2 + the sum of cost * loss, over coef = alpha s and b. At the optimum
each alpha is -cost * slope, and a step solves that condition to first order, as in Chapelle:

    (K + diag(1 / curvatures)) u + b = right,    where u adds up to zero if there is a b

Conjugate gradients need only products with K. Their preconditioner takes a low-rank part of K, as
in Cutajar et al., and keeps the sum of u at zero.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from svm_cvx.core.answer import Answer
from svm_cvx.core.program import Program
from svm_cvx.data.arrays import TINY, Array
from svm_cvx.kernels.gram import MAX_FACTORED_ROWS, Gram, rows_that_fit
from svm_cvx.runtime.clock import OutOfTimeError
from svm_cvx.solvers.entry import ITERATION_LIMIT, OPTIMAL, STALLED, TIME_LIMIT, Settings
from svm_cvx.solvers.linear_systems import Cholesky, RowEquations, conjugate_gradients
from svm_cvx.solvers.newton.descent import curvatures_of, line_search

_PIVOTS = 100  # drawn at once, so that the work is in matrix products
_NEGLIGIBLE = 1e-12  # of a row's own kernel value; a smaller remainder is mostly rounding error

_ITERATIONS = 300  # about ten are usual, and some tens at a large C
_GAP_LEFT = 0.03  # of the present gap, which an inexact step may leave
_FLAT = 1e-8  # a term with this share of any curvature that matters is taken to have none
_LONGEST_STEP = 1.0  # a longer one would carry multipliers that belong at zero past it
_UNSEEN = 1e-13  # a slope below this share of the objective is rounding error
_NOISE = 1e-7  # so is a change in the margins this small, if the gap did not shrink

_BEARABLE_NOISE = 2e-3  # in a score, for the products within one step
_FEW_TERMS = 700  # up to here a factorisation takes less time than the products would
_TERMS_PER_PRODUCT = 25  # a factorisation takes about as long as one product for so many terms
_MOST_PRODUCTS = 200  # beyond this, a fresh model is worth more
_TERMS_PER_FEATURE = 10  # the preconditioner then costs about what a few products do
_MOST_FEATURES = 1_000  # it is formed anew at each step, at a cost of their square
_FEATURE_ENTRIES = 25_000_000  # 200 MB


@dataclass(frozen=True, kw_only=True)
class LowRank:
    """K is about features' features + diag(remainder). Each row of `features` is one feature."""

    features: Array
    remainder: Array


def low_rank(gram: Gram, most: int, expired: Callable[[], bool]) -> LowRank:
    """Find up to `most` features, from the rows that the earlier ones explain least."""
    n = len(gram.sizes)
    parts = np.array_split(np.arange(n), n // _PIVOTS + 1)
    diagonal = np.concatenate([gram.block(part).diagonal() for part in parts])
    remainder = np.maximum(diagonal, 0.0)
    features = np.empty((most, n))
    random = np.random.default_rng(0)
    rank = 0
    while rank < most and not expired():
        odds = np.where(remainder > _NEGLIGIBLE * diagonal, remainder, 0.0)
        if not odds.any():
            break
        pivots = np.unique(random.choice(n, min(_PIVOTS, most - rank), p=odds / odds.sum()))
        rows = gram.between(pivots, np.arange(n))
        rows -= features[:rank, pivots].T @ features[:rank]
        noise = _NEGLIGIBLE * diagonal[pivots].max() + gram.eigenvalue_bound
        lower, order, found, _ = dpstrf(rows[:, pivots], tol=noise, lower=True)
        if not found:
            break
        new = solve_triangular(lower[:found, :found], rows[order[:found] - 1], lower=True)
        features[rank : rank + found] = new
        remainder = np.maximum(remainder - np.einsum("ij,ij->j", new, new), 0.0)
        rank += found
    return LowRank(features=features[:rank], remainder=remainder)


def with_table(program: Program, settings: Settings) -> Program:
    """Compute all of a K that fits, for the steps and for the certificate."""
    K = program.features.K
    return program.with_gram(_tabulated(K)) if K else program


def _tabulated(gram: Gram) -> Gram:
    return gram.tabulated() if gram.n_rows <= rows_that_fit({}) else gram


def descend(program: Program, settings: Settings) -> Answer:
    """Step from the start, or from zero if that is better, until the gap is small enough."""
    descent = _KernelDescent(program, settings)
    if settings.start:
        with suppress(OutOfTimeError):
            descent.try_start(settings.start)
    status = ITERATION_LIMIT
    move = np.inf
    gap = np.inf
    for _ in range(_ITERATIONS):
        previous_gap = gap
        gap, overshoot = descent.gaps()
        if gap + overshoot <= settings.tol * descent.objective / 2:
            status = OPTIMAL
            break
        if move < _NOISE and not gap < previous_gap / 2:
            status = STALLED
            break
        with suppress(OutOfTimeError):
            move = descent.step(_GAP_LEFT * min(gap, descent.objective))
        settings.report(descent.answer)
        if settings.expired:
            status = TIME_LIMIT
            break
        if not np.isfinite(move):
            status = STALLED
            break
    answer = replace(descent.answer(), status=status, reported=descent.objective)
    # Short of the optimum, clipping could spoil the scores.
    return replace(answer, alpha=descent.feasible_alpha()) if status == OPTIMAL else answer


class _KernelDescent:
    """The point (coef, b), with its scores K coef."""

    def __init__(self, program: Program, settings: Settings) -> None:
        self._block = program.terms.as_block()
        self._loss = program.convex_loss
        self._gram = replace(_tabulated(program.gram), deadline=settings.deadline)
        self._fit_intercept = program.fit_intercept
        self._settings = settings
        self._steps = KernelSteps(self._gram, program.fit_intercept, settings)
        self.coef = np.zeros(program.terms.n)
        self.scores = np.zeros(program.terms.n)
        self.b = 0.0
        self.objective = self._objective_at(self.coef, self.scores, self.b)

    @property
    def margins(self) -> Array:
        return np.asarray(self._block.signs * (self.scores + self.b))

    def answer(self) -> Answer:
        return Answer(w=None, b=self.b, alpha=self.coef * self._block.signs)

    def feasible_alpha(self) -> Array:
        return self._loss.clip(self._block, self.coef * self._block.signs)

    def try_start(self, start: Answer) -> None:
        coef = start.alpha * self._block.signs
        scores = self._gram.product(coef)
        objective = self._objective_at(coef, scores, start.b)
        if objective < self.objective:
            self.objective = objective
            self.coef = coef
            self.scores = scores
            self.b = float(start.b)

    def gaps(self) -> tuple[float, float]:
        """Return the terms' share of P - D, and a bound on what making alpha feasible adds."""
        block = self._block
        margins = self.margins
        alpha = self.feasible_alpha()
        paid = self._loss.paid(block, margins)
        clipped = np.abs(alpha * block.signs - self.coef)
        gap = np.abs(paid + alpha * margins - self._loss.dual_terms(block, alpha)).sum()
        gap += clipped @ np.abs(block.shortfalls(margins))

        sizes = self._gram.sizes
        distance = sizes @ clipped  # by which w then moves
        overshoot = distance**2 * (1 + curvatures_of(self._loss, block, margins) @ sizes**2) / 2
        imbalance = self._fit_intercept * abs(alpha @ block.signs) / (alpha.sum() + TINY)
        return float(gap), float(overshoot + imbalance * self.objective)

    def step(self, allowed_gap: float) -> float:
        """Take one step, and return the largest change in a margin that a full one makes."""
        block = self._block
        margins = self.margins
        wanted = self._wanted_coef(margins)
        curvatures = curvatures_of(self._loss, block, margins)
        d_coef = self._direction(wanted - self.coef, curvatures, allowed_gap)
        if self._settings.expired:
            return 0.0
        d_scores = self._gram.product(d_coef)
        # Where no term has any curvature, this caps the step in b at one margin.
        b_curvature = max(curvatures.sum(), abs(wanted.sum()) / self._loss.longest_b_step, TINY)
        d_b = self._fit_intercept * (wanted.sum() - curvatures @ d_scores) / b_curvature
        change = d_scores + d_b

        def slope_at(length: float) -> float:
            penalty_slope = (self.coef + length * d_coef) @ d_scores
            moved = margins + length * block.signs * change
            return float(penalty_slope - self._wanted_coef(moved) @ change)

        # Where K is singular, coef can be far from right while the objective shows nothing.
        length = 1.0
        if (first_slope := slope_at(0.0)) < -_UNSEEN * self.objective:
            length = line_search(slope_at, first_slope=first_slope, longest=_LONGEST_STEP)
        if not length:
            return 0.0
        self.coef = self.coef + length * d_coef
        self.scores = self.scores + length * d_scores
        self.b += float(length * d_b)
        self.objective = self._objective_at(self.coef, self.scores, self.b)
        return float(np.abs(change).max())

    def _direction(self, lack: Array, curvatures: Array, allowed_gap: float) -> Array:
        """Solve d_coef + curvatures * (K d_coef + d_b) = lack, with coef + d_coef balanced."""
        sizes = self._gram.sizes
        is_flat = curvatures <= _FLAT * min(curvatures.max(), 1 / (sizes @ sizes))
        d_coef = np.where(is_flat, lack, 0.0)
        curved = np.flatnonzero(~is_flat)
        if not len(curved):
            return d_coef
        if self._fit_intercept:  # one term takes the imbalance, so that the rest add up to zero
            d_coef[curvatures.argmax()] -= (self.coef + d_coef).sum()
        right = (lack - d_coef)[curved] / curvatures[curved] - self._gram.product(d_coef, curved)
        d_coef[curved] += self._steps.solve(curved, curvatures[curved], right, allowed_gap)
        return d_coef

    def _wanted_coef(self, margins: Array) -> Array:
        block = self._block
        return np.asarray(-block.signs * block.weigh(self._loss.slopes(margins, block.targets)))

    def _objective_at(self, coef: Array, scores: Array, b: float) -> float:
        margins = self._block.signs * (scores + b)
        return float(coef @ scores / 2 + self._loss.paid(self._block, margins).sum())


class KernelSteps:
    """Solves the system for the terms that have curvature."""

    def __init__(self, gram: Gram, fit_intercept: bool, settings: Settings) -> None:
        self._gram = gram
        self._fit_intercept = fit_intercept
        self._settings = settings
        self._most_factored = _FEW_TERMS

    def solve(self, index: Array, curvatures: Array, right: Array, allowed_gap: float) -> Array:
        """Return u for these terms, so accurately that its error adds little more to P - D."""
        if len(index) > self._most_factored:
            u, converged = self._iterative(index, curvatures, right, allowed_gap)
            if converged or len(index) > MAX_FACTORED_ROWS or self._settings.expired:
                return u
            self._most_factored = MAX_FACTORED_ROWS
        matrix = self._gram.block(index)
        matrix.flat[:: len(index) + 1] += 1 / curvatures
        sums = np.ones((int(self._fit_intercept), len(index)))
        u, _ = RowEquations(matrix, sums).solve(right, totals=0.0)
        return u

    def _iterative(
        self, index: Array, curvatures: Array, right: Array, allowed_gap: float
    ) -> tuple[Array, bool]:
        shares = self._fit_intercept * curvatures / curvatures.sum()
        weights = np.zeros(len(self._gram.sizes))
        is_quiet = self._gram.single_noise(curvatures.max()) <= _BEARABLE_NOISE
        gram = self._gram.in_single_precision() if is_quiet else self._gram

        def less_b(values: Array) -> Array:
            return np.asarray(values - shares @ values)

        def times(u: Array) -> Array:
            weights[index] = u
            return less_b(gram.product(weights, index) + u / curvatures)

        may_factor = len(index) <= MAX_FACTORED_ROWS
        return conjugate_gradients(
            times,
            less_b(right),
            precondition=self._preconditioner(index, curvatures),
            is_small=lambda residual: bool(curvatures @ residual**2 / 2 <= allowed_gap),
            most_steps=len(index) // _TERMS_PER_PRODUCT if may_factor else _MOST_PRODUCTS,
            settings=self._settings,
        )

    def _preconditioner(self, index: Array, curvatures: Array) -> Callable[[Array], Array]:
        """Invert the system with the low-rank K, by Woodbury's identity."""
        roots = 1 / np.sqrt(1 / curvatures + self._low_rank.remainder[index])
        features = self._low_rank.features.take(index, axis=1)
        features *= roots
        inner = Cholesky(np.eye(len(features)) + features @ features.T) if len(features) else None

        def inverse(residual: Array) -> Array:
            scaled = roots * residual
            explained = inner.solve(features @ scaled) @ features if inner else 0.0
            return np.asarray(roots * (scaled - explained))

        if not self._fit_intercept:
            return inverse
        from_b = inverse(np.ones(len(index)))

        def balanced_inverse(residual: Array) -> Array:
            u = inverse(residual)
            return np.asarray(u - u.sum() / from_b.sum() * from_b)

        return balanced_inverse

    @cached_property
    def _low_rank(self) -> LowRank:
        n = len(self._gram.sizes)
        most = min(n // _TERMS_PER_FEATURE, _MOST_FEATURES, _FEATURE_ENTRIES // n)
        return low_rank(self._gram, most, lambda: self._settings.expired)
