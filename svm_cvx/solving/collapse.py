"""The collapse: solving a large hinge program through an exact stand-in of a few hundred terms.

Terms near the margin are kept, with duplicates merged. Terms outside it are dropped. Terms inside
it become one for each sign, with their mean row, their mean target and their total cost. Of the
terms that share a slack, all are kept or at most one is inside. The idea is Portnoy and Koenker's
for quantile regression, and Park and Klabjan's for SVMs.

Which terms are near is told by the smoothed start. Where beta or a shared slack leaves no one
width at which to smooth the hinge, it is told by the solution on a sample.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from svm_cvx.certificate.evaluation import Evaluation, best_of, project_and_evaluate
from svm_cvx.certificate.infeasibility.refusals import require_separable
from svm_cvx.certificate.zero import require_nonzero_w
from svm_cvx.core.answer import Answer
from svm_cvx.core.losses import ConvexLoss, HardMargin
from svm_cvx.core.program import Program
from svm_cvx.core.terms import Block, Terms, join_blocks
from svm_cvx.core.totals import best_offsets
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.data.duplicates import find_duplicates
from svm_cvx.data.rows import totals_by_sign
from svm_cvx.solvers import ipm
from svm_cvx.solvers.entry import NoPointError, Settings
from svm_cvx.solvers.transforms import Plan, run_solver
from svm_cvx.solving.intercept import optimal_intercepts
from svm_cvx.solving.polish import leave_room, polish, rescale
from svm_cvx.solving.smoothed_start import SmoothedStart, smoothed_start, terms_to_keep

_GROWTH = 1.25  # of the kept terms, when the misplaced ones join them
_FAR_OFF_GROWTH = 3  # the same, when so many are misplaced that only some can join
_FAR_OFF_SHARE = 0.1  # of its distance is then left to a misplaced term, so the nearer ones join
_SPARE_COST = 1 + 1e-9  # of alpha's total, which rounding cannot account for
EXTRA_TERMS = 10  # so that even a handful of kept terms grows

_FEWEST_OF_A_SIGN = 200  # terms; a rare class is sampled more densely, or taken whole

_PRECISE_WIDTH = 0.1  # a start from a wider band is worse for an interior-point method than none
_NEARLY_RIGHT = 1e-2  # hidden loss below this share of the objective may yield to a rescaling
_NEGLIGIBLE = 1e-2  # hidden loss below this share of the tolerance is not what fails
_FAR_SHORT = 1e-2  # more terms cannot help a solver with this certificate error on the small ones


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

    whole: Program
    small: Program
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
            hidden = loss.finite_costs(block.costs[wrong]) @ np.abs(block.distances(margins)[wrong])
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
            if block.slacks is None:
                return nearer
            runs = block.sharing  # whose terms come or stay together
            least = np.minimum.reduceat(np.abs(nearer), runs.starts)
            return np.asarray(np.copysign(runs.spread(least), nearer))

        terms = self.whole.terms
        distances = terms.map(draw_in, self.split.distances, margins, read_X=False)
        return nearest(terms, distances, count + EXTRA_TERMS)


def has_optimum(small: Program) -> bool:
    """Say whether enough of each sign is left. With too little, b or beta could run off."""
    costs = totals_by_sign(small.signs, small.convex_loss.finite_costs(small.costs))
    if not small.totals:
        return bool(costs.all()) or not (small.fit_intercept or small.model.targets_are_one)
    negative, positive = costs
    scarcest = min(negative, positive) if small.fit_intercept else positive  # as in one class
    return bool(scarcest > _SPARE_COST * small.totals.by_sign)


def distances_at(terms: Terms, z: Array, beta: Array | None = None) -> RowVector:
    """Return each term's distance from the margin. One of cost zero is infinitely far outside."""

    def distances(block: Block) -> Array:
        margins = block.margins(z[:-1], z[-1])
        found = block.distances(margins if block.E is None else margins + block.E @ beta)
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
    E: Any  # less its first row, so that the mean of equal rows is exact


def collapse(program: Program, split: Split) -> Collapse:
    """Build the small problem in one pass."""
    work = partial(_gather, program.convex_loss, split.radius, arrays.pick(program.terms.E, 0))
    parts = program.terms.scan(work, split.distances)

    kept = join_blocks([part.kept for part in parts])
    first, groups = _duplicates_among(kept, program)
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
        if program.terms.E is not None:
            differences = np.sum([part.E for part in parts], axis=0)
            means.E = program.terms.E[0] + differences[present] / costs[present, None]
        if kept.slacks is not None:
            means.slacks = kept.slacks.max() + 1 + present
        blocks.append(means)

    small = _on_loose_terms(program, join_blocks(blocks))
    return Collapse(
        whole=program,
        small=replace(small, constraints=program.centred_constraints),
        split=split,
        kept=np.concatenate([part.numbers for part in parts]),
        groups=groups,
        merged=merged,
    )


def _on_loose_terms(program: Program, block: Block) -> Program:
    """Return a program on chosen terms. Its beta is free, as it is to every solver."""
    loose = program.with_terms(block)
    return replace(loose, model=program.model.merged(), beta_is_nonnegative=False)


def _duplicates_among(kept: Block, program: Program) -> tuple[Array, Array]:
    """Return the first of each group of equal terms, and each term's group."""
    if kept.slacks is not None:
        return (np.arange(len(kept.signs)),) * 2
    _, kinds = np.unique(kept.signs + 1j * kept.targets, return_inverse=True)
    if kept.E is None or program.totals:
        return find_duplicates(kept.X, kinds)
    return find_duplicates(arrays.with_columns(kept.X, kept.E), kinds)


def _gather(
    loss: ConvexLoss, radius: float, first_e: Any, block: Block, distances: Array
) -> _Gathered:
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
        E=None if block.E is None else by_sign @ (block.E - first_e),
    )


def _is_misplaced(
    loss: ConvexLoss, radius: float, block: Block, distances: Array, margins: Array
) -> Array:
    is_left_out = (np.abs(distances) > radius) & (block.costs > 0)
    was_merged = loss.may_fall_short(distances < -radius)
    return np.asarray(is_left_out & (was_merged == (block.distances(margins) > 0)))


def sample_size(terms: Terms) -> int:
    """Say how many terms to sample. The estimate then misjudges about as many, which are kept."""
    return int(((terms.d + 1) * terms.n) ** (2 / 3))


def sampled_start(program: Program, settings: Settings) -> SmoothedStart:
    """Take the estimate from the start or a sample. With totals, then choose the best offsets."""
    best = settings.start or _on_sample(program, settings)
    if program.totals and program.is_standard:
        best = best_offsets(program, best, program.margins_at(best)).answer
    return SmoothedStart(z=best.point(program.rows.centre), beta=best.beta, width=0.0)


def _starts_from_sample(program: Program) -> bool:
    return program.terms.E is not None or program.terms.slacks is not None


def _on_sample(program: Program, settings: Settings) -> Answer:
    """Solve on evenly spaced slacks, or terms of each sign, which get the others' cost too.

    One that costs as much as all those between two samples is taken as it is.
    """
    terms = program.terms
    spacing = max(terms.n // sample_size(terms), 1)
    is_heavy = program.costs > spacing * program.costs.mean()
    light = np.where(is_heavy, 0.0, program.costs)
    costs = np.zeros(terms.n)
    for group in program.sign_groups if terms.slacks is None else ():
        counted = group[light[group] > 0]
        chosen = counted[:: max(min(spacing, len(counted) // _FEWEST_OF_A_SIGN), 1)]
        costs[chosen] = light[chosen] * light[counted].sum() / (light[chosen].sum() or 1.0)
    if terms.slacks is not None:
        costs = spacing * light * (terms.as_block().sharing.owners % spacing == 0)
    costs[is_heavy] = program.costs[is_heavy]
    block, _ = replace(terms, costs=costs).originals(costs > 0)
    sample = _on_loose_terms(program, block)
    unheard = Settings(tol=settings.tol, deadline=settings.deadline)
    return run_solver(sample, Plan(form="primal", solver=ipm.ENTRY), unheard)


@dataclass(frozen=True, kw_only=True)
class _Round:
    """An answer on all terms and, if more terms might certify it, what to keep next."""

    evaluation: Evaluation
    wider: Split | None = None


class Reduction:
    """Runs plans on one problem through its collapse. They all share one smoothed start."""

    def __init__(self, program: Program, settings: Settings) -> None:
        self.program = program
        self.settings = settings
        estimate = sampled_start if _starts_from_sample(program) else smoothed_start
        self.start = estimate(program, settings)

    def solve(self, plan: Plan, settings: Settings) -> Evaluation:
        """Return the plan's best answer, or raise `NoPointError`."""
        self.settings = settings
        split: Split | None = self._first_split()
        results: list[Evaluation] = []
        while split:
            reduced = self._collapse(split)
            start = None if results else self._small_start(reduced.small)
            on_small = replace(settings, start=start).reporting_through(reduced.lift)
            try:
                answer = run_solver(reduced.small, plan, on_small)
            except NoPointError:
                if not results:
                    raise
                break
            own = project_and_evaluate(self.program, reduced.lift(answer), settings.tol)
            require_nonzero_w(self.program, own.answer, own.certificate)
            outcome = self._improve(reduced, answer, own)
            results = [best_of(*results, outcome.evaluation.polished_from(own))]
            split = outcome.wider
        return results[0]

    def _first_split(self) -> Split:
        """Keep the nearest terms and, unless that is half of them already, the whole band."""
        terms = self.program.terms
        count = min(first_kept(self.program), (terms.n + 1) // 2)
        split = nearest(terms, distances_at(terms, self.start.z, self.start.beta), count)
        if count < terms.n // 2:
            return replace(split, radius=max(split.radius, self.start.width / 2))
        return split

    def _collapse(self, split: Split) -> Collapse:
        """Return a collapse that holds enough of each sign, or raise if it shows that none can."""
        terms = self.program.terms
        reduced = collapse(self.program, split)
        while not has_optimum(reduced.small):
            wider = nearest(terms, split.distances, 2 * len(reduced.kept) + EXTRA_TERMS)
            if wider.radius == reduced.split.radius:  # all are kept, as the largest nu needs
                break
            reduced = collapse(self.program, wider)
        self.settings.ledger.rows = reduced.small.terms.n
        require_separable(self.program, self.settings.deadline, among=reduced.kept)
        return reduced

    def _small_start(self, small: Program) -> Answer | None:
        start = self.start
        if not start.width < _PRECISE_WIDTH * small.model.unit:
            return None
        alpha = np.zeros(small.terms.n)
        return Answer(w=start.z[:-1], b=start.z[-1], beta=start.beta, alpha=alpha)

    def _improve(self, reduced: Collapse, answer: Answer, on_whole: Evaluation) -> _Round:
        """Find out why a small answer is not certified on all terms, if it is not."""
        whole = self.program
        small = reduced.small
        tol = self.settings.tol
        if self.settings.polish and _has_free_intercept(small, answer):
            # The objective hardly tells such answers apart, though their predictions differ.
            answer = polish(small, project_and_evaluate(small, answer, tol), self.settings).answer
            on_whole = project_and_evaluate(whole, reduced.lift(answer), tol)
        if on_whole.certificate.holds or self.settings.expired:
            return _Round(evaluation=on_whole)

        on_small = project_and_evaluate(small, answer, tol)
        if self.settings.polish and not on_small.certificate.holds:
            on_small = polish(small, on_small, self.settings)
            refined = project_and_evaluate(whole, reduced.lift(on_small.answer), tol)
            on_whole = best_of(on_whole, refined)

        margins = on_whole.margins
        proof = on_whole.certificate
        size = proof.dual_objective if on_whole.has_proof else proof.primal_objective
        objective = np.nan_to_num(abs(size), posinf=0.0)
        if isinstance(whole.loss, HardMargin):
            # That answer was rescaled until no term fell short, and hidden loss has no cost here.
            lifted = answer.uncentred(whole.rows.centre)
            margins = whole.terms.margins(lifted.weights, lifted.b)
            objective = 1.0
        misplaced, hidden_loss = reduced.misplaced(margins)
        if self.settings.polish and hidden_loss < _NEARLY_RIGHT * objective:
            on_whole = leave_room(whole, rescale(whole, on_whole, tol), self.settings)

        terms_are_at_fault = misplaced and not hidden_loss <= _NEGLIGIBLE * tol * objective
        solver_fell_short = on_small.error > _FAR_SHORT
        may_grow = len(reduced.kept) <= whole.rows.most_fetched
        if on_whole.certificate.holds or solver_fell_short or not (terms_are_at_fault and may_grow):
            return _Round(evaluation=on_whole)
        return _Round(evaluation=on_whole, wider=reduced.widened(margins, misplaced))


def first_kept(program: Program) -> int:
    """Say how many terms the first collapse keeps. An estimate from a sample needs more."""
    fewest = terms_to_keep(program.terms.d)
    return max(fewest, sample_size(program.terms)) if _starts_from_sample(program) else fewest


def _has_free_intercept(small: Program, answer: Answer) -> bool:
    if _starts_from_sample(small):
        return False
    low, high = optimal_intercepts(small, answer, small.terms.margins(answer.weights, answer.b))
    return bool(low < high)
