"""What `smo` and its compiled rounds hand to each other."""

from typing import NamedTuple

from svm_cvx.data.arrays import Array

EXACT = 1e-11  # a violation that is a few thousand roundings, and beyond any use
FEW_FREE = 400  # up to here a Newton step takes about a millisecond, and gives the exact optimum

# A program's report is a row of floats. These places count what has been done:
STATUS, STEPS, ROUNDS, WORK = range(4)
CREDIT = 4  # work of pair steps that Newton steps have not matched yet
CLOSINGS = 5  # surveys that found the gap closed
# These hold what the last survey found. B and the place after it have the b of each sign.
WORST, GAP, DUAL, SUPPORT, FREE, LARGEST_FREE, B = range(6, 13)
REPORT_LENGTH = B + 2

RUNNING, CLOSED, STUCK, OUT_OF_STEPS = range(4)

STEPS_PER_ROUND = 100  # charged for each round, so that the budget runs out even without a step


class Box(NamedTuple):
    """Multipliers between their bounds. `gradient`, which is b on a free one, is t - K coef."""

    low: Array
    high: Array
    coef: Array
    gradient: Array
    targets: Array
    is_new: Array  # whether a term joined the last block


class Rows(NamedTuple):
    """The rows of K that the terms of some programs have, end to end, and a cache of them."""

    starts: Array  # of each program's rows and of its terms, and then the ends of the last
    numbers: Array  # of the rows, among the kernel's values
    owners: Array  # each term's row, among its program's
    cache: Array  # flat, with room for all of any one program's K
    slots: Array  # where each row is in the cache, or -1
    known: Array  # one number: how many rows the cache holds
    most_terms: int  # of any one program


class Goal(NamedTuple):
    """When to stop: at a relative gap of `tol`, or where no violation exceeds `accuracy`."""

    sums: int  # that the multipliers keep: none, one over all, or one for each sign
    tol: float
    accuracy: float
    noise: float  # in a gradient, for each unit of the largest free multiplier
    is_hard: bool
    least_square: float  # -2 D is the squared length of a w that may vanish; less is rounding
    most_steps: float
