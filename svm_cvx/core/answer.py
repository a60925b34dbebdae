"""A primal-dual point, from a solver or from the user."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from svm_cvx.data.arrays import Array, Numbers, RowVector
from svm_cvx.data.centring import shift_intercept

Multipliers = Mapping[str, Any]  # of the constraints, by name


@dataclass(frozen=True, kw_only=True)
class Answer:
    """A proposed solution, which nothing has checked yet. With a kernel there is no w."""

    w: Array | None
    b: Numbers
    alpha: RowVector
    beta: Array = field(default_factory=partial(np.zeros, 0))  # empty also while it is not known
    slack: RowVector | None = None
    multipliers: Multipliers = field(default_factory=dict)
    status: Any = "optimal"  # as the solver put it; a stack has a list
    reported: Numbers = math.nan  # the objective that the solver claimed
    borrowed_alpha: bool = False  # whether alpha is not the solver's, and serves only the bound
    is_thinned: bool = False  # whether alpha is far from feasible, to spare kernel values
    b_was_rounded: bool = False  # whether the targets' offset took digits from the user's b
    bound: float = 0.0  # a mixed-integer solver's lower bound

    @property
    def weights(self) -> Array:
        """w, for code that a kernel never reaches."""
        assert self.w is not None
        return self.w

    def point(self, centre: Array) -> Array:
        """Return z = (w, b), with the intercept that goes with rows centred there."""
        return np.append(self.weights, shift_intercept(self.b, self.weights, centre))

    def uncentred(self, centre: Array) -> "Answer":
        """Return an answer that was found on rows centred there, for the rows as they were."""
        return replace(self, b=shift_intercept(self.b, self.weights, -centre))

    def rescaled(self, factor: float) -> "Answer":
        """Return the answer with every margin multiplied by `factor`."""
        if self.w is None:
            return replace(self, alpha=factor * self.alpha, b=factor * self.b, slack=None)
        return replace(self, w=factor * self.w, b=factor * self.b, slack=None)
