"""`smo`: Platt's sequential minimal optimisation, on blocks of terms, for kernels.

It maximises (s t).coef - coef' K coef / 2 over coef = alpha s. Compiled rounds solve a program, or
a whole stack, and keep the rows of K that they compute.

A large program is first brought down to that size. While many terms are on the wrong side, blocks
of them are solved, and one product with K passes each change on without keeping any value. Terms
that sit firmly at a bound are set aside until the rest are solved, which is Joachims's shrinking.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from svm_cvx.core.answer import Answer
from svm_cvx.core.losses import HardMargin
from svm_cvx.core.program import Program
from svm_cvx.data import arrays, inputs
from svm_cvx.data.arrays import EPS, Array
from svm_cvx.kernels.gram import Gram, rows_that_fit
from svm_cvx.kernels.values import RowCache
from svm_cvx.runtime.clock import OutOfTimeError
from svm_cvx.runtime.parallel import one_blas_thread
from svm_cvx.solvers import smo_state
from svm_cvx.solvers.entry import (
    GRACE,
    ITERATION_LIMIT,
    OPTIMAL,
    STALLED,
    TIME_LIMIT,
    Settings,
    Solver,
    hinge_only,
)
from svm_cvx.solvers.smo_state import (
    DUAL,
    FREE,
    GAP,
    REPORT_LENGTH,
    ROUNDS,
    STATUS,
    STEPS,
    STEPS_PER_ROUND,
    SUPPORT,
    WORST,
    B,
    Box,
    Goal,
    Rows,
)

_STEPS = 5_000_000  # allowed by default, which is some minutes
_STEPS_PER_TERM = 1_000  # allowed on top of those

_FEW_VALUES = 1_500_000  # of K, which cost less to keep than Python's rounds would to spare them
_WIDE = 48  # entries in a row, from which computing a value twice costs more than keeping it
_FEWEST_HANDS = 128  # on each side, for a block of a large program
_MOST_HANDS = 256  # with more, the block leaves the processor's cache
_BLOCK_PER_HAND = 8  # terms at most: four sides, and as many that stay from the last block
_TERMS_PER_HAND = 40  # so that a block costs less than passing its change on
_BLOCK_GAIN = 8  # the violation falls by this within such a block
_FIRMLY_HELD = 0.5  # of the worst violation, or of a margin; such a term stays at its bound a while
_WORTH_SHRINKING = 0.4  # the largest share of active terms for which setting the rest aside pays

_SINGLE_ACCURACY = 2e-3  # that steps in single precision aim at, unless their noise is more
_MOST_NOISE = 3e-2  # in a score; with more, most terms would count as near the margin
_WITHIN_NOISE = 3  # times that; a term so near the margin may be on either side of it
_NEAR_MARGIN = 10  # times that; those within this are computed again with it

_DUST = 1e-10  # of the largest alpha; an interior-point method leaves this where zero belongs
_TRACED = 0.5 ** np.arange(14)  # the accuracies at which a trace gets a point
_ZERO = 1e-15  # of the largest squared length that alpha could give w; a few roundings

_STATUSES = {
    smo_state.RUNNING: TIME_LIMIT,
    smo_state.CLOSED: OPTIMAL,
    smo_state.STUCK: STALLED,
    smo_state.OUT_OF_STEPS: ITERATION_LIMIT,
}


class Search:
    """The settings and the budget that all levels of the recursion share."""

    def __init__(self, program: Program, gram: Gram, settings: Settings) -> None:
        from svm_cvx.solvers import smo_loops

        terms = program.terms
        largest = terms.programs.sizes.max() if terms.is_stack else terms.n
        steps = float(_STEPS + _STEPS_PER_TERM * largest)
        if "max_steps" in settings.options:
            steps = inputs.as_number("max_steps", settings.options["max_steps"], 0)
        least_square = math.nan
        if program.may_vanish and program.totals:
            least_square = _ZERO * float(program.totals.total * np.median(gram.sizes)) ** 2
        self.goal = Goal(
            sums=program.fit_intercept + len(program.g),
            tol=settings.tol,
            accuracy=0.0,
            noise=EPS * float(arrays.largest(gram.sizes)) ** 2,
            is_hard=isinstance(program.loss, HardMargin),
            least_square=least_square,
            most_steps=steps,
        )
        self._loops = smo_loops
        self._settings = settings
        self._cached_rows = rows_that_fit(settings.options)
        self._spent = 0.0  # steps, with those that rounds are charged
        self._gram = gram
        self._terms = terms.n
        self._reserve = 0.0  # seconds before the deadline, which the certificate will need

    def towards(self, accuracy: float) -> Goal:
        """Return the goal of a part of the work, which knows nothing of the gap."""
        return self.goal._replace(tol=0.0, accuracy=accuracy, is_hard=False, least_square=math.nan)

    def takes_whole(self, gram: Gram) -> bool:
        """Say whether the compiled rounds take these terms from their start."""
        return gram.starts is not None or _keeps_rows(gram, self._cached_rows)

    def improve(self, gram: Gram, box: Box, goal: Goal) -> Array:
        """Work until the goal is met, or the steps or the time run out. Returns the reports."""
        if self.takes_whole(gram):
            return self._run_rounds(gram, box, goal)
        reports = np.zeros((1, REPORT_LENGTH))
        [report] = reports
        while True:
            accuracy, violations, block = self.look_over(box, goal, report)
            if report[STATUS] or self._is_late():
                return reports
            active = np.flatnonzero(violations > -_FIRMLY_HELD * min(report[WORST], 1.0))
            may_shrink = 2 <= len(active) < _WORTH_SHRINKING * len(violations)
            if may_shrink and self._improve_part(gram, box, active, accuracy):
                continue
            misplaced = np.count_nonzero(violations > 0) - report[FREE]
            if gram.n_rows <= self._cached_rows and misplaced * gram.n_rows <= _FEW_VALUES:
                return self._run_rounds(gram, box, goal)
            accuracy = max(accuracy, report[WORST] / _BLOCK_GAIN)
            if not self._improve_part(gram, box, block, accuracy, is_block=True):
                report[STATUS] = smo_state.STUCK
                return reports

    def look_over(self, box: Box, goal: Goal, report: Array) -> tuple[float, Array, Array]:
        """Survey the terms. Returns the next accuracy, each term's violation and a block."""
        hands = min(max(len(box.coef) // _TERMS_PER_HAND, _FEWEST_HANDS), _MOST_HANDS)
        hands = min(hands, self._cached_rows // _BLOCK_PER_HAND) // max(goal.sums, 1) or 1
        self._spent += STEPS_PER_ROUND
        found = self._loops.look_over(box, self._within_budget(goal), report, hands)
        if len(box.coef) == self._terms:
            self._show(report)
            if self._settings.deadline < math.inf:
                self._reserve = report[SUPPORT] * self._gram.seconds_for_a_row - GRACE / 2
        return found

    def _improve_part(
        self, gram: Gram, box: Box, index: Array, accuracy: float, *, is_block: bool = False
    ) -> bool:
        """Work on some terms alone, and pass the change on. Says whether any of them moved."""
        part = Box(*(vector[index] for vector in box))
        own = gram.subset(index)
        try:
            (self._run_rounds if is_block else self.improve)(own, part, self.towards(accuracy))
        finally:  # the multipliers are worth having, even if the time ran out for their gradient
            change = np.zeros(len(box.coef))
            change[index] = part.coef - box.coef[index]
            box.coef[index] = part.coef
        is_resting = np.ones(len(change), bool)
        is_resting[index] = False
        resting = is_resting.nonzero()[0]
        box.gradient[index] = part.gradient
        box.gradient[resting] -= gram.product(change, resting)
        return bool(change.any())

    def _run_rounds(self, gram: Gram, box: Box, goal: Goal) -> Array:
        n = gram.n_rows
        terms = len(box.coef)
        if gram.starts is None:
            starts = np.array([[0, 0], [n, terms]])
            owners = np.arange(n) if gram.owners is None else gram.owners
            cache = gram.cache or RowCache(n)
        else:
            starts = gram.starts.repeat(2).reshape(-1, 2)
            sizes = gram.starts[1:] - gram.starts[:-1]
            owners = np.arange(n) - gram.starts[:-1].repeat(sizes)
            terms = int(sizes.max())
            cache = RowCache(terms, n)
        rows = Rows(starts, gram.numbers, owners, cache.table, cache.slots, cache.count, terms)

        goal = self._within_budget(goal)
        reports = np.zeros((len(starts) - 1, REPORT_LENGTH))
        run_rounds = self._loops.run_rounds
        program = 0
        try:
            while True:
                seconds = self._settings.seconds_left
                program = run_rounds(gram.values, rows, box, goal, reports, program, seconds)
                if program == len(reports) or self._is_late():
                    return reports
                if len(box.coef) == self._terms:
                    self._show(reports[program])
        finally:
            totals = np.add.reduce(reports).tolist()
            self._spent += totals[STEPS] + STEPS_PER_ROUND * totals[ROUNDS]
            self._settings.ledger.count(totals[STEPS])

    def _within_budget(self, goal: Goal) -> Goal:
        return goal._replace(most_steps=self.goal.most_steps - self._spent) if self._spent else goal

    def _is_late(self) -> bool:
        self._settings.ledger.is_late |= bool(self._settings.seconds_left < self._reserve)
        return self._settings.expired

    def _show(self, report: Array) -> None:
        self._settings.ledger.gap = report[GAP] / (report[GAP] + abs(report[DUAL]))


def with_cache(program: Program, settings: Settings) -> Program:
    """Keep the rows of K that the rounds compute, so that the certificate need not do so again."""
    K = program.features.K
    if K and not K.is_table and _keeps_rows(K, rows_that_fit(settings.options)):
        return program.with_gram(K.cached())
    return program


def _keeps_rows(gram: Gram, cached_rows: int) -> bool:
    """Say whether the compiled rounds should take a program from its start."""
    n = gram.n_rows
    is_worth_it = n * n <= _FEW_VALUES or gram.is_table or gram.values.longest > _WIDE
    return n <= cached_rows and is_worth_it


def first_alpha(program: Program, start: Answer | None) -> Array:
    """Return the start's alpha, or zero, made feasible."""
    signs = program.signs
    costs = program.costs
    if start is None and not program.totals:
        return np.zeros(len(signs))
    from svm_cvx.solvers.smo_loops import change_sums

    alpha = np.clip(start.alpha, 0.0, costs) if start else np.zeros(len(signs))
    programs = program.terms.programs
    alpha[alpha < _DUST * programs.spread(programs.largest(alpha))] = 0.0
    sides = signs < 0, signs > 0
    sums = np.array([programs.sum(alpha * side) for side in sides]).reshape(2, -1)
    wanted = sums.min(axis=0) if program.fit_intercept else sums
    wanted = program.totals.by_sign if program.totals else wanted
    ends = programs.sizes.cumsum() if program.terms.is_stack else np.array([len(signs)])
    for side, changes in zip(sides, wanted - sums, strict=True):
        change_sums(alpha, np.array(costs), side, ends, changes)
    return np.asarray(alpha)


@np.errstate(all="ignore")
@one_blas_thread()  # its BLAS calls are small; the threads go to kernel values
def run(program: Program, form: str, settings: Settings) -> Answer:
    """Lower the violations until the duality gap is small enough."""
    terms = program.terms
    gram = program.gram
    if settings.deadline < math.inf:
        gram = replace(gram, deadline=settings.deadline)
    targets = terms.signs * terms.targets
    bounds = terms.signs * terms.costs
    coef = first_alpha(program, settings.start) * terms.signs
    low, high = np.minimum(bounds, 0.0), np.maximum(bounds, 0.0)
    box = Box(low, high, coef, targets.copy(), targets, np.zeros(terms.n, bool))
    search = Search(program, gram, settings)

    def answer(reports: Array) -> Answer:
        return program.with_w(_answer_of(program, np.abs(box.coef), reports))

    def improve() -> Array:
        for accuracy in _TRACED if settings.listener else ():  # the rounds cannot report
            settings.report(partial(answer, search.improve(gram, box, search.towards(accuracy))), 0)
        return search.improve(gram, box, search.goal)

    try:
        reports = _from_single_precision(search, gram, box, improve)
    except OutOfTimeError:
        reports = np.zeros((1, REPORT_LENGTH))
        search.look_over(box, search.goal, reports[0])
        reports[0, STATUS] = smo_state.RUNNING
    settings.ledger.by_program = reports[:, STEPS].astype(int).tolist()
    return answer(reports)


def _from_single_precision(
    search: Search, gram: Gram, box: Box, improve: Callable[[], Array]
) -> Array:
    """Set the gradient and `improve`. A large program first goes as far as float32 can take it."""
    is_large = not search.takes_whole(gram)
    noise = gram.single_noise(arrays.largest(box.high - box.low)) if is_large else math.inf
    rough = gram.in_single_precision() if noise <= _MOST_NOISE else gram
    if np.count_nonzero(box.coef):
        box.gradient[:] -= rough.product(box.coef)
    if rough is gram:
        return improve()

    goal = search.towards(max(noise, _SINGLE_ACCURACY))
    reports = search.improve(rough, box, goal)
    if reports[0, STATUS] == smo_state.RUNNING:  # the time is up
        return reports
    # The noise matters only near the margin, which further terms may reach as the work goes on.
    is_noisy = np.ones(len(box.coef), bool)
    noise = goal.accuracy
    is_solved = False
    while True:
        _, violations, _ = search.look_over(box, goal, np.zeros(REPORT_LENGTH))
        distances = np.where(is_noisy, -violations / noise, np.inf)
        if is_noisy.all() or distances.min() < _WITHIN_NOISE:
            near = np.flatnonzero(distances <= max(distances.min(), _NEAR_MARGIN))
            exact = box.targets[near] - gram.product(box.coef, near)
            noise = max(noise, np.abs(exact - box.gradient[near]).max())  # no longer an estimate
            box.gradient[near] = exact
            is_noisy[near] = False
            is_solved = False
        elif is_solved:
            return reports
        else:
            reports = improve()
            is_solved = True
            if reports[0, STATUS] != smo_state.CLOSED:
                return reports


def _answer_of(program: Program, alpha: Array, reports: Array) -> Answer:
    """Read b and beta off the multipliers of the sums. A free term's gradient is b + s e.beta."""
    if program.terms.is_stack:
        statuses = list(map(_STATUSES.get, reports[:, STATUS].tolist()))
        b, dual = reports[:, B].copy(), reports[:, DUAL]
        return Answer(w=None, b=b, alpha=alpha, status=statuses, reported=dual)
    [report] = reports.tolist()
    negative, positive = report[B:]
    b = (negative + positive) / 2
    beta = []
    if totals := program.totals:
        beta = [totals.direction * ((positive - negative) / 2 if program.fit_intercept else b)]
        b *= program.fit_intercept
    status = _STATUSES[report[STATUS]]
    return Answer(
        w=None, b=b, beta=np.array(beta), alpha=alpha, status=status, reported=report[DUAL]
    )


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
