"""The compiled rounds of `smo`, over a batch of programs. Import them only when they are needed.

A round surveys the terms, chooses a block, computes the rows of K that it lacks, solves the block,
and updates the gradient of all terms. The block keeps the terms near the margin and takes in the
worst violators, so only their rows are ever computed.
"""

import math

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.kernels.products import add_multiple, fill, gather, room_for
from svm_cvx.kernels.values import Values
from svm_cvx.runtime.compiling import compiled, inlined, inner, inner_sum
from svm_cvx.runtime.intrinsics import keep_apart, larger, ordered, part, smaller, unordered
from svm_cvx.solvers.smo_state import (
    CLOSED,
    CLOSINGS,
    CREDIT,
    DUAL,
    EXACT,
    FEW_FREE,
    FREE,
    GAP,
    LARGEST_FREE,
    OUT_OF_STEPS,
    REPORT_LENGTH,
    ROUNDS,
    STATUS,
    STEPS,
    STEPS_PER_ROUND,
    STUCK,
    SUPPORT,
    WORK,
    WORST,
    B,
    Box,
    Goal,
    Rows,
)
from svm_cvx.solvers.smo_steps import MOMENT, newton_work, solve_block

# The choice of a block. The mean time changes little if one of the first five is halved or doubled.
_NEWCOMERS = 12  # on each side
_NEWCOMERS_PER_SUPPORT = 0.17  # on top of those, so that the rounds grow only as a logarithm
_MOST_NEWCOMERS = 64  # beyond which copying the block costs more than another round
_FIRST_HANDS = 128  # for the free terms on each side; with more, K leaves the processor's cache
_HELD = 0.1  # of the worst violation; a term that its bound holds less firmly stays in the block
_HANDS_PER_WORST = 4  # where no rows are kept, one hand in so many gives its worst
_NEARLY_WORST = 0.99  # of the worst violation; no lot displaces such a term, so every block moves
_SIDES = 6  # above and below b, for free terms, for others with a known row, and for the rest

_BLOCK_GAIN = 8.0  # the violation falls by this within one block, whose neighbours have yet to move
_MOST_GAIN = 1e3  # and by at most this before the terms that were set aside are checked
_NEARLY_SOLVED = 1e-2  # a violation from which few terms still change sides
_FINISHING_ROUNDS = 3  # that may seek the exact optimum once the gap is closed
_FINEST = 1e-13  # below this, a violation is rounding error in the gradient

_WORK_PER_SECOND = 1e9  # roughly, which matters only just before a deadline

# The work of the rest of a round.
_COPYING = 0.5  # for each entry of the block
_UPDATING = 0.25  # for each entry of a row whose multiplier moved
_SURVEYING = 5  # for each term
_PRODUCTS_PER_WORK = 32  # multiplications, in a kernel value


@compiled
def run_rounds(
    values: Values,
    rows: Rows,
    all_terms: Box,
    goal: Goal,
    reports: Array,
    program: int,
    seconds: float,
) -> int:
    """Work on the programs from this one on, for a moment or else about so many seconds.

    Returns the first that is unfinished. Where the work is broken off changes no result.
    """
    tile, places = room_for(values)
    violations = np.empty(rows.most_terms, np.float64)
    lists = np.empty(_lists_for(rows.most_terms), np.int64)
    room = np.empty(rows.most_terms, np.float64)
    allowed = larger(smaller(MOMENT, seconds * _WORK_PER_SECOND), 0.0)
    spent = 0.0
    while program < len(reports) and spent <= allowed:
        first_row, first = rows.starts[program, 0], rows.starts[program, 1]
        n = rows.starts[program + 1, 0] - first_row
        terms = rows.starts[program + 1, 1] - first
        numbers, slots = part(rows.numbers, first_row, n), part(rows.slots, first_row, n)
        owners = part(rows.owners, first, terms)
        box = _terms_from(all_terms, first, terms)
        report = part(reports, program * REPORT_LENGTH, REPORT_LENGTH)

        _survey(box, goal, report, violations)
        accuracy = _next_accuracy(goal, report, _BLOCK_GAIN)
        if report[STATUS]:
            program += 1
            rows.known[0] *= program == len(reports)  # the next program gets an empty cache
            continue

        m = _choose(box, violations, owners, slots, goal.sums, report, lists)
        block, block_rows = part(lists, 0, m), part(lists, m, m)
        block_slots, missing = part(lists, 2 * m, m), part(lists, 3 * m, m)
        known = rows.known[0]
        count = 0
        for p in range(m):
            row = owners[block[p]]
            if slots[row] < 0:
                slots[row] = known + count
                missing[count] = numbers[row]
                count += 1
            block_slots[p] = slots[row]
            block_rows[p] = row
        if count:
            vacant = part(rows.cache, known * n, count * n)
            fill(values, part(missing, 0, count), numbers, vacant, tile, places)
            rows.known[0] += count

        needed = m * (2 * m + 11) + n  # four vectors, K, and what `solve_block` or the update takes
        if len(room) < needed:
            room = np.empty(2 * needed, np.float64)
        low, high = part(room, 0, m), part(room, m, m)
        coef, gradient = part(room, 2 * m, m), part(room, 3 * m, m)
        K, spare = part(room, 4 * m, m * m), part(room, m * (m + 4), n)
        for p in range(m):
            k = block[p]
            low[p], high[p] = box.low[k], box.high[k]
            coef[p], gradient[p] = box.coef[k], box.gradient[k]
        gather(rows.cache, n, block_slots, block_rows, K)
        steps, work, report[CREDIT], _ = solve_block(
            K, low, high, coef, gradient, goal.sums, accuracy, report[CREDIT], missing, spare
        )

        moved = _pass_on(box, owners, block, coef, rows.cache, block_slots, spare)
        work += _UPDATING * moved * n + _COPYING * m * m + _SURVEYING * terms
        report[STEPS] += steps
        report[WORK] += work
        report[ROUNDS] += 1
        spent += work + count * n * (1 + values.longest / _PRODUCTS_PER_WORK)
    return program


@compiled
def look_over(box: Box, goal: Goal, report: Array, hands: int) -> tuple[float, Array, Array]:
    """Begin a round on a program that keeps no rows. Returns its accuracy, violations and block."""
    n = len(box.coef)
    violations = np.empty(n, np.float64)
    _survey(box, goal, report, violations)
    # Far from the optimum the terms that are set aside soon spoil what the others gained.
    gain = smaller(larger(1 / report[WORST], _BLOCK_GAIN), _MOST_GAIN)
    accuracy = _next_accuracy(goal, report, gain)
    lists = np.empty(n + 2 * _SIDES * (hands + 1), np.int64)
    no_rows = part(lists, 0, 0)
    m = _deal(box, violations, no_rows, no_rows, goal.sums, report, hands, hands, lists)
    return accuracy, violations, part(lists, 0, m)


@compiled
def change_sums(alpha: Array, costs: Array, may_move: Array, ends: Array, changes: Array) -> None:
    """Change each program's sum through a few terms, the free ones first, so that most stay put.

    From zero, both terms of a regression's row rise together, which leaves w at zero.
    """
    for program in range(len(ends)):
        left = changes[program]
        for only_free in (True, False):
            for k in range(ends[program - 1] if program else 0, ends[program]):
                if left and may_move[k] and (not only_free or 0 < alpha[k] < costs[k]):
                    wanted = alpha[k] + left
                    alpha[k] = smaller(larger(wanted, 0.0), costs[k])
                    left = wanted - alpha[k]


@inner
def _lists_for(terms: int) -> int:
    """Count the integers that a round needs: a block, and its hands or three more lists."""
    return terms + 2 * _SIDES * (terms + 1)


@inlined
def _terms_from(box: Box, first: int, count: int) -> Box:
    return Box(
        part(box.low, first, count),
        part(box.high, first, count),
        part(box.coef, first, count),
        part(box.gradient, first, count),
        part(box.targets, first, count),
        part(box.is_new, first, count),
    )


@inner
def _pass_on(
    box: Box, owners: Array, block: Array, coef: Array, cache: Array, slots: Array, changes: Array
) -> int:
    """Take over a block's multipliers, and update every gradient. Returns how many moved."""
    keep_apart()
    n = len(changes)
    for row in range(n):
        changes[row] = 0.0
    moved = 0
    for p in range(len(block)):
        change = coef[p] - box.coef[block[p]]
        if change:
            add_multiple(changes, change, part(cache, slots[p] * n, n))
            box.coef[block[p]] = coef[p]
            moved += 1
    for k in range(len(owners)):
        box.gradient[k] -= changes[np.uint64(owners[k])]
    return moved


@inner
def _next_accuracy(goal: Goal, report: Array, gain: float) -> float:
    """Return the violation that the next block should get below, or set the program's status."""
    worst: float = report[WORST]
    allowed_gap = goal.tol * abs(report[DUAL]) / 2
    is_closed = (report[GAP] <= allowed_gap) | (worst <= goal.accuracy)
    report[CLOSINGS] += is_closed
    may_finish = report[FREE] <= FEW_FREE
    finest = larger(EXACT, goal.accuracy)
    is_finished = (not may_finish) | (worst <= finest) | (report[CLOSINGS] > _FINISHING_ROUNDS)
    is_spent = report[STEPS] + STEPS_PER_ROUND * report[ROUNDS] >= goal.most_steps
    is_noise = not worst >= larger(_FINEST, goal.noise * report[LARGEST_FREE])
    if is_closed & (is_finished | is_spent | is_noise):
        report[STATUS] = CLOSED
    elif is_noise | (-2 * report[DUAL] <= goal.least_square):
        report[STATUS] = STUCK
    elif is_spent:
        report[STATUS] = OUT_OF_STEPS

    if may_finish & (worst < _NEARLY_SOLVED):
        return smaller(finest, worst) / 2
    # The gap is about in step with the violations, and this aims at half of what is allowed.
    enough = larger(goal.accuracy, worst * allowed_gap / report[GAP]) / 2
    return larger(worst / gain, smaller(worst / 2, enough))


@inner_sum
def _survey(box: Box, goal: Goal, report: Array, violations: Array) -> None:
    """Report b, the worst violation, D, the gap, and the counts of support and free terms.

    `violations` gets how far each term wants to move, which is negative where a bound holds it. b
    is the free terms' mean gradient or, with none, the middle of what the others allow. Where each
    sign keeps its own sum, it has its own b.
    """
    keep_apart()
    low, high, coef, gradient, targets, _ = box
    n = len(coef)
    all_free = 0
    worst = 0.0
    for group in range(larger(goal.sums, 1)):
        free = 0
        total = 0.0
        highest = lowest = ordered(-math.inf)
        for k in range(n):
            is_member = (goal.sums < 2) | ((high[k] > 0) == group)
            can_rise = is_member & (coef[k] < high[k])
            can_fall = is_member & (coef[k] > low[k])
            value = gradient[k]
            highest = larger(highest, ordered(value if can_rise else -math.inf))
            lowest = larger(lowest, ordered(-value if can_fall else -math.inf))
            free += can_rise & can_fall
            total += value if can_rise & can_fall else 0.0
        top = unordered(highest)
        bottom = -unordered(lowest)

        if not goal.sums:
            b = 0.0
        elif free:
            b = total / free
        elif top == -math.inf or bottom == math.inf:
            b = bottom if top == -math.inf else top
        else:
            b = (top + bottom) / 2
        report[B + group] = report[B + 1] = b
        worst = larger(larger(top - b, b - bottom), worst)
        all_free += free

    support = 0
    largest = 0
    dual = gap = 0.0
    b_negative, b_positive = report[B], report[B + 1]
    for k in range(n):
        floor, ceiling, value = low[k], high[k], coef[k]
        slope = gradient[k] - (b_positive if ceiling > 0 else b_negative)
        to_rise = slope if value < ceiling else -math.inf
        to_fall = -slope if value > floor else -math.inf
        violations[k] = larger(to_rise, to_fall)
        gap += slope * ((ceiling if slope > 0 else floor) - value)
        dual += value * (targets[k] + gradient[k])
        support += value != 0
        largest = larger(
            largest, ordered(abs(value) if (floor < value) & (value < ceiling) else 0.0)
        )
    report[WORST] = worst
    report[DUAL] = dual / 2
    report[SUPPORT] = support
    report[FREE] = all_free
    report[LARGEST_FREE] = unordered(largest)
    # For the hard margin, lengthening w to meet the worst term costs twice its share, and alpha as
    # much again.
    report[GAP] = 2 * dual * worst if goal.is_hard and support else gap


@inlined
def _choose(
    box: Box, violations: Array, owners: Array, slots: Array, sums: int, report: Array, block: Array
) -> int:
    """Do as `_deal` does, with as many hands as the work so far calls for."""
    hands = _FIRST_HANDS
    while newton_work(3 * hands) < report[WORK]:  # so that a Newton step on them is affordable
        hands += hands // 2
    newcomers = _NEWCOMERS + math.floor(_NEWCOMERS_PER_SUPPORT * report[SUPPORT])
    newcomers = smaller(newcomers, _MOST_NEWCOMERS)
    return _deal(box, violations, owners, slots, sums, report, hands, newcomers, block)


@inner
def _deal(
    box: Box,
    violations: Array,
    owners: Array,
    slots: Array,
    sums: int,
    report: Array,
    hands: int,
    newcomers: int,
    block: Array,
) -> int:
    """Write the numbers of a block's terms, and return their count.

    The candidates of each side are dealt into hands, and each hand gives its worst. That needs no
    sort, and spreads the choice where many are tied. Free terms have sides of their own, since
    violators on only one side of b would have no partner. One that has just joined stays for a
    second round, or the blocks would undo each other in turn. Without `slots`, most newcomers are
    drawn by lot: the very worst lie together, and moving a few of them satisfies the others.
    """
    keep_apart()
    low, high, coef, gradient, _, is_new = box
    n = len(coef)
    top = _NEARLY_WORST * report[WORST]
    held = -_HELD * smaller(report[WORST], 1.0)
    hands = smaller(hands, n)
    newcomers = smaller(newcomers, hands)
    # For each side: how many it has dealt, and then the place in the block of each of its hands.
    dealt = part(block, n, 2 * _SIDES * (hands + 1))
    for side in range(2 * _SIDES):
        dealt[side * (hands + 1)] = 0
    count = 0
    for k in range(n):
        is_new[k] &= (low[k] < coef[k]) & (coef[k] < high[k])
        block[count] = k
        count += is_new[k]
    kept = count
    for k in range(n):
        if is_new[k] or not violations[k] > held:
            continue
        is_known = len(slots) > 0 and slots[np.uint64(owners[k])] >= 0
        is_free = (low[k] < coef[k]) & (coef[k] < high[k])
        if not (is_free | is_known | (violations[k] > 0)):
            continue
        group = (sums == 2) & (high[k] > 0)
        kind = 0 if is_free else 2 - is_known
        side = (_SIDES * group + 2 * kind + (gradient[k] > report[B + group])) * (hands + 1)
        own_hands = hands if kind == 0 else newcomers
        hand = side + 1 + dealt[side] % own_hands
        if dealt[side] < own_hands:
            dealt[hand] = count
            block[count] = k
            count += 1
        else:
            rival = block[dealt[hand]]
            is_by_lot = (kind == 2) & (len(slots) == 0) & ((hand - side - 1) % _HANDS_PER_WORST > 0)
            is_by_lot &= (violations[k] > top) == (violations[rival] > top)
            wins = _lot(k) > _lot(rival) if is_by_lot else violations[k] > violations[rival]
            block[dealt[hand]] = k if wins else rival
        dealt[side] += 1
    for p in range(count):
        is_new[block[p]] = p >= kept
    return count


@inner
def _lot(k: int) -> int:
    """Scramble a term's number, by Knuth's multiplicative hash."""
    return k * 2654435761 % 2**32
