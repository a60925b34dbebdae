"""What the terms of an instance stand for, and the way between them and the user's rows.

An answer is *stated* as users see it: with one alpha for each row, and the b that predicts. The
core sees it *in terms*. For a classifier the two are the same.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.data.row_vectors import end_to_end
from svm_cvx.model.answer import Answer

CLASSIFICATION = "SVCProblem"


@dataclass(frozen=True, kw_only=True)
class Task:
    """Two classes, with a margin of 1. The other models are subclasses."""

    problem_name: ClassVar[str] = CLASSIFICATION
    level_name: ClassVar[str] = ""
    total_is_limit: ClassVar[bool] = False  # whether alpha may add up to less than its total

    unit: float = 1.0  # a power of two near the size of a shortfall that matters
    nu: float | None = None  # as the user gave it

    def unit_at(self, answer: Answer) -> float:
        """Return that size, as well as this answer shows it."""
        return self.unit

    def in_terms(self, stated: Answer) -> Answer:
        """Return a stated answer as the core takes it."""
        return stated

    def stated(self, answer: Answer) -> Answer:
        """Return an answer as users see it."""
        return answer

    def as_it_will_be_stated(self, answer: Answer) -> Answer:
        """Return the answer in terms, with whatever stating it would change, changed already."""
        return answer

    def subset(self, index: Array) -> "Task":
        """Return the task of some terms, among which every row has all of its own or none."""
        return self

    def merged(self) -> "Task":
        """Return the task of terms that a collapse has chosen and merged."""
        return self

    def in_units(self, unit: float) -> "Task":
        """Return the task whose margins are these divided by `unit`."""
        return replace(self, unit=1.0)


@dataclass(frozen=True, kw_only=True)
class NuClassification(Task):
    """Two classes with targets of 0. The level is the margin rho."""

    problem_name = "NuSVCProblem"
    level_name = "rho"

    def unit_at(self, answer: Answer) -> float:
        return abs(answer.level) if 0 < abs(answer.level) < math.inf else self.unit


@dataclass(frozen=True, kw_only=True)
class OneClass(NuClassification):
    """The same with positive signs alone and no intercept. Users see b = -rho."""

    problem_name = "OneClassProblem"

    def in_terms(self, stated: Answer) -> Answer:
        return replace(stated, b=0.0, level=-stated.b)

    def stated(self, answer: Answer) -> Answer:
        return replace(answer, b=-answer.level)


@dataclass(frozen=True, kw_only=True)
class LooseTerms(Task):
    """What a collapse leaves of regression: terms that no longer come in pairs."""

    problem_name = "collapsed regression"
    level_name = "epsilon"


@dataclass(frozen=True, kw_only=True)
class Regression(Task):
    """For n rows, n terms that pay above the tube and then n that pay below it.

    The terms see y - offset, and so b - offset too. A stated alpha is that of a row's first term
    less that of its second.
    """

    problem_name = "SVRProblem"

    y: RowVector
    epsilon: float
    quantile: float
    offset: float
    lowest: float  # of y, among the rows that have a cost
    highest: float

    def in_terms(self, stated: Answer) -> Answer:
        alpha = stated.alpha if stated.alpha is None else by_side(stated.alpha)
        b = stated.b - self.offset
        was_rounded = stated.b_was_rounded or b + self.offset != stated.b
        return replace(stated, b=b, alpha=alpha, b_was_rounded=bool(was_rounded))

    def stated(self, answer: Answer) -> Answer:
        n = len(self.y)
        alpha = answer.alpha[:n] - answer.alpha[n:]
        return replace(answer, b=answer.b + self.offset, alpha=alpha)

    def as_it_will_be_stated(self, answer: Answer) -> Answer:
        return self.in_terms(self.stated(answer))

    def subset(self, index: Array) -> Task:
        return replace(self, y=self.y[index[: len(index) // 2]])

    def merged(self) -> Task:
        return LooseTerms(unit=self.unit)

    def in_units(self, unit: float) -> Task:
        lengths = ("y", "epsilon", "offset", "lowest", "highest")
        return replace(self, unit=1.0, **{name: getattr(self, name) / unit for name in lengths})

    def half_width(self, answer: Answer) -> float:
        """Return the epsilon of this answer's tube."""
        return self.epsilon - answer.level


@dataclass(frozen=True, kw_only=True)
class NuRegression(Regression):
    """The same with `epsilon` at 0. The level is minus the tube's own epsilon, and not positive."""

    problem_name = "NuSVRProblem"
    level_name = "epsilon"
    total_is_limit = True

    def as_it_will_be_stated(self, answer: Answer) -> Answer:
        return replace(super().as_it_will_be_stated(answer), level=min(answer.level, 0.0))


def by_side(signed: RowVector) -> RowVector:
    """Return the positive part of each entry, and then the negative part of each."""
    return end_to_end(np.maximum(signed, 0.0), np.maximum(-signed, 0.0))
