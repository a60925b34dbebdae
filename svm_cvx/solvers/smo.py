"""`smo`: Platt's sequential minimal optimisation, on blocks of terms, for kernels.

It maximises (s t).coef - coef' K coef / 2 over coef = alpha s.

Pair steps find which multipliers are free, but then converge slowly if K is ill-conditioned. A
Newton step is indifferent to that. The two take turns, and each gets about the same time.

Each round solves a block of terms, and then updates the gradient of all by one product with K.
Where K fits in the cache, the block keeps the terms near the margin and takes in the worst
violators, so only their rows of K are ever computed. In a larger problem the blocks have a fixed
size, and terms that sit firmly at a bound are set aside until the rest fit. That is Joachims's
shrinking.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

from svm_cvx.core.answer import Answer
from svm_cvx.core.losses import HardMargin
from svm_cvx.core.program import Program
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import Array, Numbers
from svm_cvx.kernels.gram import (
    SINGLE_ACCURACY,
    Gram,
    StackedGram,
    in_single_precision,
    rows_that_fit,
)
from svm_cvx.runtime.parallel import one_blas_thread
from svm_cvx.solvers.entry import (
    ITERATION_LIMIT,
    OPTIMAL,
    STALLED,
    TIME_LIMIT,
    Settings,
    Solver,
    hinge_only,
    with_cache,
)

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

BLOCK = 512  # terms, whose kernel values fit in the processor's cache

_STEPS = 5_000_000  # allowed by default, which is some minutes
_STEPS_PER_TERM = 1_000  # allowed on top of those

ONE_BLOCK = 300  # terms; up to here, all of K costs less than the rounds that would spare some
_NEWCOMERS = 20  # to a block, on each side; with fewer, a round is mostly Python's time
_NEWCOMERS_PER_SUPPORT = 0.25  # on top of those, so that the rounds grow only as a logarithm
_WORTH_SHRINKING = 0.6  # the largest share of active terms for which copying them pays
_SHRUNK_GAIN = 1e3  # the violation falls by at most this before the resting terms are checked
_BLOCK_GAIN = 20  # and by this within one block, whose neighbours have yet to move

_DUST = 1e-10  # of the largest alpha; an interior-point method leaves this where zero belongs

_FIRST_ACCURACY = 100  # times tol; only the few free terms add their violation to the gap
_ROUGHEST = 0.1  # in margins, whatever the tolerance is
_FINEST = 1e-13  # below this, a violation is rounding error in the gradient
_MOST_TIGHTENING = 1e-3  # in one go, since the gap is only roughly in step with the accuracy
_TRACED = 0.5 ** np.arange(40)  # the accuracies at which a trace gets a point
_ZERO = 1e-15  # of the largest squared length that alpha could give w; a few roundings

_NEAR_MARGIN = 10 * SINGLE_ACCURACY  # no noise can carry a term from beyond here to the margin


class Box(NamedTuple):
    """Multipliers between their bounds. `gradient` is s t - K coef, which is b on a free one."""

    low: Array
    high: Array
    coef: Array
    gradient: Array

    def free(self) -> Array:
        """Return the positions of the multipliers that are at neither bound."""
        return ((self.low < self.coef) & (self.coef < self.high)).nonzero()[0]

    def of_sign(self, positive: bool) -> "Box":
        """Return a view in which the terms of the other sign are held where they are."""
        moves = (self.high > 0) == positive
        low = np.where(moves, self.low, self.coef)
        high = np.where(moves, self.high, self.coef)
        return Box(low=low, high=high, coef=self.coef, gradient=self.gradient)

    def take(self, index: Array) -> "Box":
        """Return a copy of some of the terms."""
        return Box(
            low=self.low[index],
            high=self.high[index],
            coef=self.coef[index],
            gradient=self.gradient[index],
        )

    def take_over(self, part: "Box", index: Array) -> Array:
        """Set these entries of coef from a copy, and return the change in the whole vector."""
        change = np.zeros(len(self.coef))
        change[index] = part.coef - self.coef[index]
        self.coef[index] = part.coef
        return change


class BlockSolver:
    """Solves block after block, within one budget of steps."""

    def __init__(self, settings: Settings, *, sums: int, steps: float) -> None:
        from svm_cvx.solvers import smo_loops

        self.sums = sums  # that the multipliers keep: none, one over all, or one for each sign
        by_sums = (smo_loops.single_steps, smo_loops.pair_steps, smo_loops.pair_steps_by_sign)
        self._take_steps = by_sums[sums]
        self._free_loops = smo_loops
        self._settings = settings
        self._budget = steps
        self.start_afresh()

    def start_afresh(self) -> None:
        """Turn to another program, which has a budget of its own."""
        self.steps_taken = 0
        self._steps_left = self._budget
        self._ridge = _FIRST_RIDGE

    @property
    def stopped(self) -> bool:
        return self._steps_left <= 0 or self._settings.expired

    def solve(self, K: Array, box: Box, accuracy: float, *, finish: bool) -> None:
        """Work until no term violates by more than `accuracy`. With `finish`, try for exactness."""
        K = np.ascontiguousarray(K, float).view()
        K.flags.writeable = False  # so that one compiled form serves
        before = self.steps_taken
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
        self._settings.ledger.count(self.steps_taken - before)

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
        steps = self._take_steps(K, *box, accuracy, limit)
        self._steps_left -= steps
        self.steps_taken += steps
        return steps < limit

    def _newton_step(self, K: Array, box: Box, free: Array) -> int:
        """Solve for the free multipliers. Returns how many of them met a bound."""
        while len(free) and self._ridge <= _LARGEST_RIDGE:
            system = self._free_loops.free_system(K, box.high, free, self.sums, self._ridge)
            lower, failed = dpotrf(system.T, lower=True, clean=False, overwrite_a=True)
            if not failed:
                return self._free_loops.free_steps(K, *box, free, lower.T, self.sums)
            self._ridge *= _RIDGE_GROWTH
        return 0


def _newton_work(free: int) -> float:
    return _NEWTON_CALL + _NEWTON_PER_SQUARE * free**2 + _NEWTON_PER_CUBE * free**3


class Search:
    """The settings and the budget that all levels of the recursion share."""

    def __init__(self, program: Program, gram: Gram, settings: Settings) -> None:
        steps = settings.options.get("max_steps", _STEPS + _STEPS_PER_TERM * program.terms.n)
        steps = inputs.as_number("max_steps", steps, 0)
        sums = program.fit_intercept + len(program.g)
        self.blocks = BlockSolver(settings, sums=sums, steps=steps)
        self.settings = settings
        self.first_accuracy = min(_FIRST_ACCURACY * settings.tol, _ROUGHEST)
        self._is_hard = isinstance(program.loss, HardMargin)
        # Where w may vanish, -2 D is its squared length, and below this it is only rounding.
        self._least_square = math.nan
        if program.may_vanish and program.totals:
            longest = program.totals.total * np.median(gram.sizes)
            self._least_square = _ZERO * longest**2
        self._cached_terms = rows_that_fit(settings.options)
        from svm_cvx.solvers import smo_loops

        self._loops = smo_loops

    def converge(
        self, improve: Callable[[float], None], box: Box, signed_targets: Array
    ) -> tuple[Any, str, float]:
        """Ask for ever smaller violations until the gap is closed. Returns b, the status and D."""
        tol = self.settings.tol
        accuracy = self.first_accuracy
        while True:
            improve(accuracy)
            b, worst, violations = self.violations(box)
            violations = np.maximum(violations, 0.0)
            dual = float(box.coef @ (signed_targets + box.gradient) / 2)
            if self._is_hard:
                # Rescaling w to meet the worst term costs twice its share, and alpha as much again.
                gap = float(4 * dual * violations.max())
            else:
                distance_to_bound = np.where(
                    box.gradient > b, box.high - box.coef, box.coef - box.low
                )
                gap = float(distance_to_bound @ violations)

            if gap <= tol * abs(dual) / 2:
                return b, OPTIMAL, dual
            if -2 * dual <= self._least_square:
                return b, STALLED, dual
            if self.blocks.stopped or not accuracy >= _FINEST:
                return b, TIME_LIMIT if self.settings.expired else ITERATION_LIMIT, dual
            factor = max(tol * abs(dual) / gap / 4, _MOST_TIGHTENING)  # which aims at tol / 4
            accuracy = min(accuracy, worst) * factor

    def violations(self, box: Box) -> tuple[Any, float, Array]:
        """Return b, the worst violation, and each term's; negative where a bound holds it.

        Where each sign keeps its own sum it has its own b, and then there is one for each term.
        """
        if self.blocks.sums < 2:
            return self._loops.violations_of(*box, bool(self.blocks.sums))
        b_negative, worst_negative, negative = self._violations_of_sign(box, positive=False)
        b_positive, worst_positive, positive = self._violations_of_sign(box, positive=True)
        b = np.where(box.high > 0, b_positive, b_negative)
        return b, max(worst_negative, worst_positive), np.maximum(negative, positive)

    def improve(self, gram: Gram, box: Box, accuracy: float, *, finish: bool = True) -> None:
        """Work until no term violates by more than `accuracy`. With `finish`, try for exactness."""
        if gram.n_rows > self._cached_terms:
            self._improve_large(gram, box, accuracy)
        elif len(box.coef) > ONE_BLOCK:
            self._improve_cached(gram.cached(), box, accuracy, finish=finish)
        else:
            self.blocks.solve(gram.whole(), box, accuracy, finish=finish)

    def _violations_of_sign(self, box: Box, *, positive: bool) -> tuple[float, float, Array]:
        return self._loops.violations_of(*box.of_sign(positive), True)

    def _choose_block(
        self, box: Box, violations: Array, b: Any, kept: Array, newcomers: int
    ) -> Array:
        """Return some violators and the kept terms. Each sum that is kept gets its own share."""
        if self.blocks.sums < 2:
            return self._loops.choose_block(*box, violations, b, kept, newcomers)
        centred = box._replace(gradient=box.gradient - b)
        for positive in (False, True):
            own = np.where((box.high > 0) == positive, violations, -np.inf)
            vectors = centred.of_sign(positive)
            kept = self._loops.choose_block(*vectors, own, 0.0, kept, (newcomers + 1) // 2)
        return kept

    def _improve_cached(self, gram: Gram, box: Box, accuracy: float, *, finish: bool) -> None:
        block = box.free()
        while not self.blocks.stopped:
            b, worst, violations = self.violations(box)
            if not worst > accuracy:
                return
            kept = block[violations[block] > _firmly_held(worst)]
            newcomers = _NEWCOMERS + int(_NEWCOMERS_PER_SUPPORT * np.count_nonzero(box.coef))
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
        box.gradient[:] -= gram.product(box.take_over(part, block))
        box.gradient[block] = part.gradient


def _firmly_held(worst: float) -> float:
    """Return the violation below which a term is unlikely to leave its bound soon."""
    return -min(worst, 1.0) / 2


def first_alpha(program: Program, start: Answer | None) -> Array:
    """Return the start's alpha, or zero, made feasible."""
    signs = program.signs
    costs = program.costs
    if start is None and not program.totals:
        return np.zeros(len(signs))
    alpha = np.clip(start.alpha, 0.0, costs) if start else np.zeros(len(signs))
    programs = program.terms.programs
    alpha[alpha < _DUST * programs.spread(programs.largest(alpha))] = 0.0
    if program.totals:
        for group in program.sign_groups:
            _change_sum(alpha, costs, group, program.totals.by_sign - alpha[group].sum())
    elif program.fit_intercept:
        imbalances = programs.dot(alpha, signs)
        heavier = np.flatnonzero(signs * programs.spread(imbalances) > 0)
        groups = (
            np.split(heavier, programs.among(heavier).starts[1:])
            if program.terms.is_stack
            else [heavier]
        )
        for group, imbalance in zip(groups, np.atleast_1d(imbalances), strict=True):
            _change_sum(alpha, costs, group, -abs(imbalance))
    return np.asarray(alpha)


def _change_sum(alpha: Array, costs: Array, among: Array, change: float) -> None:
    """Change the sum through a few terms, so that the others stay at their bounds.

    From zero, both terms of a regression's row rise together, which leaves w at zero.
    """
    shares = alpha[among] / costs[among]
    if change < 0:
        order = among[np.argsort(shares, kind="stable")]
        alpha[order] = np.clip(np.cumsum(alpha[order]) + change, 0.0, alpha[order])
    else:
        order = among[np.argsort(-shares, kind="stable")]
        room = costs[order] - alpha[order]
        alpha[order] = costs[order] - np.clip(np.cumsum(room) - change, 0.0, room)


@np.errstate(all="ignore")
@one_blas_thread()  # its BLAS calls are small; the threads go to tiles of kernel values
def run(program: Program, form: str, settings: Settings) -> Answer:
    """Tighten the violations until the duality gap is small enough."""
    terms = program.terms
    gram = program.gram
    signed_targets = terms.signs * terms.targets
    coef = first_alpha(program, settings.start) * terms.signs
    box = Box(
        low=np.where(terms.signs > 0, 0.0, -terms.costs),
        high=np.where(terms.signs > 0, terms.costs, 0.0),
        coef=coef,
        gradient=signed_targets - gram.product(coef) if coef.any() else signed_targets.copy(),
    )
    search = Search(program, gram, settings)

    def answer(b: Any, status: Any = OPTIMAL, dual: Numbers = math.nan) -> Answer:
        intercept, beta = _b_and_beta(program, b)
        alpha = np.abs(box.coef)
        found = Answer(w=None, b=intercept, beta=beta, alpha=alpha, status=status, reported=dual)
        return program.with_w(found)

    if isinstance(gram, StackedGram):
        return answer(*_each_in_turn(search, gram, box, signed_targets))

    if single := in_single_precision(gram, arrays.largest(terms.costs)):
        search.improve(single, box, SINGLE_ACCURACY)
        _remove_noise(search, gram, box, signed_targets)
    if settings.listener:  # the compiled steps cannot report, so they stop on the way
        for rougher in _TRACED[search.first_accuracy < _TRACED]:
            search.improve(gram, box, rougher, finish=False)
            settings.report(partial(answer, search.violations(box)[0]), 0)

    def improve(accuracy: float) -> None:
        search.improve(gram, box, accuracy)
        if settings.listener:
            settings.report(partial(answer, search.violations(box)[0]), 0)

    return answer(*search.converge(improve, box, signed_targets))


def _each_in_turn(
    search: Search, gram: StackedGram, box: Box, signed_targets: Array
) -> tuple[Array, list[str], Array]:
    """Solve each program of a stack, as one block."""
    results = []
    steps = []
    end = 0
    for K in gram.blocks():
        own = slice(end, end + len(K))
        end = own.stop
        part = Box(box.low[own], box.high[own], box.coef[own], box.gradient[own])
        search.blocks.start_afresh()
        improve = partial(search.blocks.solve, K, part, finish=True)
        results.append(search.converge(improve, part, signed_targets[own]))
        steps.append(search.blocks.steps_taken)
    search.settings.ledger.by_program = steps
    b, statuses, duals = zip(*results, strict=True)
    return np.array(b), list(statuses), np.array(duals)


def _b_and_beta(program: Program, b: Any) -> tuple[Any, Array]:
    """Read both off the multipliers of the sums. A free term's gradient is b + s e.beta."""
    if not program.totals:
        return b, np.zeros(0)
    direction = program.totals.direction
    if not program.fit_intercept:
        return 0.0, np.array([direction * b])
    negative, positive = (b[group[0]] for group in program.sign_groups)
    return (negative + positive) / 2, np.array([direction * (positive - negative) / 2])


def _remove_noise(search: Search, gram: Gram, box: Box, signed_targets: Array) -> None:
    """Recompute the gradient near the margin, the only place where single precision matters."""
    _, _, violations = search.violations(box)
    near = np.flatnonzero(violations > -_NEAR_MARGIN)
    box.gradient[near] = signed_targets[near] - gram.product(box.coef, near)


ENTRY = Solver(
    name="smo",
    run=run,
    prepare=with_cache,
    forms=("dual",),
    takes_loss=hinge_only,
    takes_l1=False,
    takes_constraints=False,
    takes_penalty=False,
    takes_stacks=True,
    explicit_features=False,
    option_names=frozenset({"cache_size", "max_steps"}),
)
