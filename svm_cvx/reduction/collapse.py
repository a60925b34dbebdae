"""The collapse: an exact stand-in for a large hinge problem, with a few hundred terms.

Terms near the margin are kept, with duplicates merged. Terms outside it are dropped. Terms inside
it become one for each sign, with their mean row, their mean target and their total cost. The idea
is Portnoy and Koenker's for quantile regression, and Park and Klabjan's for SVMs.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.data.duplicates import find_duplicates
from svm_cvx.data.training import totals_by_sign
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.term_loss import ConvexLoss
from svm_cvx.model.terms import Block, Terms, join_blocks

_GROWTH = 1.25  # of the kept terms, when the misplaced ones join them
_FAR_OFF_GROWTH = 3  # the same, when so many are misplaced that only some can join
_FAR_OFF_SHARE = 0.1  # of its distance is then left to a misplaced term, so the nearer ones join
_SPARE_COST = 1 + 1e-9  # of alpha's total, which rounding cannot account for
EXTRA_TERMS = 10  # so that even a handful of kept terms grows


@dataclass(frozen=True, kw_only=True)
class Split:
    """Which terms are kept, merged and dropped.

    `distances` says how far each is thought to be from the margin, and is negative inside it. Those
    within `radius` are kept.
    """

    distances: RowVector
    radius: float


@dataclass(frozen=True, kw_only=True)
class Collapse:
    """The small problem, whose rows are the centred rows of the large one, and the way back."""

    whole: Instance
    small: Instance
    split: Split
    kept: Array  # the numbers of the kept terms
    groups: Array  # for each of those, its term in the small problem
    merged: Array  # for each sign, the small problem's term for those inside, or -1

    def lift(self, answer: Answer) -> Answer:
        """Return an answer for all terms, sharing each small term's alpha out by cost."""
        loss = self.whole.convex_loss
        radius = self.split.radius
        kept = self.kept
        # Where costs are infinite, a group's members share equally.
        is_finite = np.isfinite(self.small.costs).all()
        rates = answer.alpha / (self.small.costs if is_finite else np.bincount(self.groups))
        kept_rates = rates[self.groups]
        inside_rates = np.append(rates, 0.0)[self.merged]

        def share_out(block: Block, distances: Array) -> Array:
            rates = (distances < -radius) * inside_rates.take(block.signs > 0)
            return block.fill_in(rates, kept, kept_rates) * loss.finite_costs(block.costs)

        alpha = self.whole.terms.map(share_out, self.split.distances, read_X=False)
        return replace(answer, alpha=alpha, slack=None).uncentred(self.whole.rows.centre)

    def misplaced(self, margins: RowVector) -> tuple[int, float]:
        """Count the terms left out that fell on the wrong side, and the loss that they hid."""
        loss = self.whole.convex_loss
        radius = self.split.radius

        def count_and_loss(block: Block, distances: Array, margins: Array) -> Array:
            wrong = np.flatnonzero(_is_misplaced(loss, radius, block, distances, margins))
            part = block.take(wrong)
            hidden = loss.finite_costs(part.costs) @ np.abs(part.shortfalls(margins[wrong]))
            return np.array([len(wrong), hidden])

        terms = self.whole.terms
        count, hidden = terms.total(count_and_loss, self.split.distances, margins, read_X=False)
        return int(count), float(hidden)

    def widened(self, margins: RowVector, misplaced: int) -> Split:
        """Return a split that keeps these terms, the misplaced ones and a few more.

        If very many are misplaced, the answer was far off and says less than the start does.
        """
        loss = self.whole.convex_loss
        radius = self.split.radius
        if misplaced <= len(self.kept):
            share_left = 0.0
            count = misplaced + int(_GROWTH * len(self.kept))
        else:
            share_left = _FAR_OFF_SHARE
            count = _FAR_OFF_GROWTH * len(self.kept)

        def draw_in(block: Block, distances: Array, margins: Array) -> Array:
            nearer = np.where(np.abs(distances) <= radius, 0.0, distances)
            wrong = _is_misplaced(loss, radius, block, distances, margins)
            # A row with great leverage moves far, and is the one to hold the answer in place.
            moves = np.abs(block.distances(margins) - distances)[wrong]
            if len(moves):
                nearer[wrong] *= share_left * np.minimum(np.median(moves) / moves, 1.0)
            return nearer

        terms = self.whole.terms
        distances = terms.map(draw_in, self.split.distances, margins, read_X=False)
        return nearest(terms, distances, count + EXTRA_TERMS)


def has_optimum(small: Instance) -> bool:
    """Say whether enough of each sign is left. With too little, b or the level could run off."""
    costs = totals_by_sign(small.signs, small.convex_loss.finite_costs(small.costs))
    if small.alpha_total is None:
        return bool(costs.all())
    negative, positive = costs
    scarcest = min(negative, positive) if small.fit_intercept else positive  # as in one class
    return bool(scarcest > _SPARE_COST * small.total_by_sign)


def distances_at(terms: Terms, z: Array, level: float = 0.0) -> RowVector:
    """Return each term's distance from the margin. One of cost zero is infinitely far outside."""

    def distances(block: Block) -> Array:
        found = block.distances(block.margins(z[:-1], z[-1]))
        found -= level
        return found if block.costs.all() else np.where(block.costs > 0, found, np.inf)

    return terms.map(distances)


def nearest(terms: Terms, distances: RowVector, count: int) -> Split:
    """Return the split that keeps the `count` terms nearest to the margin."""

    def smallest(sizes: Array) -> Array:
        return np.partition(sizes, count - 1)[:count] if len(sizes) > count else sizes

    parts = terms.scan(lambda _, distances: smallest(np.abs(distances)), distances, read_X=False)
    candidates = np.concatenate(parts)
    radius = smallest(candidates[candidates < np.inf]).max()
    return Split(distances=distances, radius=float(radius))


@dataclass(frozen=True, kw_only=True)
class _Gathered:
    """One block's kept terms and, for each sign, cost-weighted sums over its terms inside."""

    kept: Block
    numbers: Array
    rows: Array
    targets: Array
    costs: Array


def collapse(instance: Instance, split: Split) -> Collapse:
    """Build the small problem in one pass."""
    work = partial(_gather, instance.convex_loss, split.radius)
    parts = instance.terms.scan(work, split.distances)

    kept = join_blocks([part.kept for part in parts])
    _, kinds = np.unique(kept.signs + 1j * kept.targets, return_inverse=True)
    first, groups = find_duplicates(kept.X, kinds)
    blocks = [replace(kept.take(first), costs=np.bincount(groups, kept.costs))]

    costs = np.sum([part.costs for part in parts], axis=0)
    present = np.flatnonzero(costs)  # 0 for the negative sign, and 1 for the positive
    merged = np.full(2, -1)
    merged[present] = len(first) + np.arange(len(present))
    if len(present):
        rows = np.sum([part.rows for part in parts], axis=0)
        targets = np.sum([part.targets for part in parts], axis=0)
        means = Block(
            X=rows[present] / costs[present, None],
            signs=2.0 * present - 1,
            targets=targets[present] / costs[present],
            costs=costs[present],
        )
        blocks.append(means)

    small = instance.with_terms(join_blocks(blocks))
    return Collapse(
        whole=instance,
        small=replace(small, constraints=instance.centred_constraints, task=instance.task.merged()),
        split=split,
        kept=np.concatenate([part.numbers for part in parts]),
        groups=groups,
        merged=merged,
    )


def _gather(loss: ConvexLoss, radius: float, block: Block, distances: Array) -> _Gathered:
    near = np.flatnonzero(np.abs(distances) <= radius)
    inside = loss.finite_costs(block.costs) * loss.may_fall_short(distances < -radius)
    positive = inside * (block.signs > 0)
    by_sign = np.array([inside - positive, positive])
    return _Gathered(
        kept=block.take(near),
        numbers=block.start + near,
        rows=arrays.weighted_sum(block.X, by_sign),
        targets=(by_sign * block.targets).sum(axis=1),
        costs=by_sign.sum(axis=1),
    )


def _is_misplaced(
    loss: ConvexLoss, radius: float, block: Block, distances: Array, margins: Array
) -> Array:
    is_left_out = (np.abs(distances) > radius) & (block.costs > 0)
    was_merged = loss.may_fall_short(distances < -radius)
    return np.asarray(is_left_out & (was_merged == (margins > block.targets)))
