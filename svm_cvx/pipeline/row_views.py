"""How each model speaks of its rows: their margins, slacks and roles."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.model.answer import Answer
from svm_cvx.model.tasks import NuClassification, OneClass, Regression, Task
from svm_cvx.model.terms import CLASS_TARGET

ON_MARGIN = 1e-4  # about how well a gap of 1e-6 to 1e-8 locates a margin

_FINEST_TUBE = 1e-2  # of the targets' spread; roles are not told apart on a finer scale than this


@dataclass(frozen=True, kw_only=True, eq=False)
class RowView:
    """A classifier's rows, whose margins y f(x) should reach 1 or, in nu-SVC, rho."""

    roles: ClassVar[Array] = np.array(["misclassified", "inside", "on_margin", "outside"])

    rho: float | None = None

    @property
    def target(self) -> float:
        return CLASS_TARGET if self.rho is None else self.rho

    @property
    def unit(self) -> float:
        """The size that the distances from the margin are judged by."""
        return abs(self.target) or 1.0

    def distances(self, margins: RowVector) -> RowVector:
        """Return how far each row is from paying anything, which is negative if it does."""
        return margins - self.target

    def ceilings(self, costs: RowVector, alpha: RowVector) -> RowVector:
        """Return the cost that bounds each alpha."""
        return costs

    def role_numbers(self, margins: RowVector) -> RowVector:
        """Return each row's place in `roles`."""
        return 1 * (margins > 0) + self._sides(margins)

    def width(self, length: float) -> float:
        """Return the width of the margin, for a w of this length."""
        return 2 * self.target / length if length else math.inf

    def products(self, margins: RowVector, signs: RowVector, b: float) -> RowVector:
        """Return each row's x.w."""
        return signs * margins - b

    def columns(self, margins: RowVector) -> dict[str, Any]:
        """Return the columns of a solution's table that stand before the slack."""
        return {"margin": margins}

    def _sides(self, margins: RowVector) -> RowVector:
        """Return 0 for a row that pays, 1 for one on the margin, and 2 for the rest."""
        distances = self.distances(margins) / self.unit
        return 1 * (distances >= -ON_MARGIN) + (distances > ON_MARGIN)


@dataclass(frozen=True, kw_only=True, eq=False)
class BoundaryView(RowView):
    """The rows of one class, whose margins x.w should reach rho."""

    roles = np.array(["outlier", "on_boundary", "inlier"])

    def role_numbers(self, margins: RowVector) -> RowVector:
        """A row is an outlier just where it is flagged."""
        scores = self.distances(margins)
        return 1 * (scores > 0) + (scores > ON_MARGIN * self.unit)

    def width(self, length: float) -> float:
        return super().width(length) / 2

    def products(self, margins: RowVector, signs: RowVector, b: float) -> RowVector:
        return margins

    def columns(self, margins: RowVector) -> dict[str, Any]:
        return {"score": self.distances(margins), "margin": margins}


@dataclass(frozen=True, kw_only=True, eq=False)
class TubeView(RowView):
    """A regression's rows, whose margins are the residuals y - f(x)."""

    roles = np.array(["above_tube", "on_tube", "inside_tube", "below_tube"])

    y: RowVector
    epsilon: float
    quantile: float
    spread: float  # of y

    @property
    def unit(self) -> float:
        return float(np.clip(self.epsilon, _FINEST_TUBE * self.spread, self.spread))

    def distances(self, margins: RowVector) -> RowVector:
        return self.epsilon - np.abs(margins)

    def ceilings(self, costs: RowVector, alpha: RowVector) -> RowVector:
        share = (alpha < 0) * (1 - self.quantile) + (alpha >= 0) * self.quantile
        return 2 * costs * share

    def role_numbers(self, margins: RowVector) -> RowVector:
        sides = self._sides(margins)
        return sides + 3 * ((sides == 0) & (margins < 0))

    def width(self, length: float) -> float:
        return 2 * self.epsilon

    def products(self, margins: RowVector, signs: RowVector, b: float) -> RowVector:
        return (self.y - b) - margins

    def columns(self, margins: RowVector) -> dict[str, Any]:
        return {"target": self.y, "prediction": self.y - margins, "residual": margins}


def view_of(task: Task, answer: Answer) -> RowView:
    """Return the view of an answer to this task."""
    if isinstance(task, Regression):
        epsilon = float(task.half_width(answer))
        return TubeView(y=task.y, epsilon=epsilon, quantile=task.quantile, spread=task.unit)
    if isinstance(task, OneClass):
        return BoundaryView(rho=float(answer.level))
    return RowView(rho=float(answer.level) if isinstance(task, NuClassification) else None)


def row_margins(task: Task, targets: Any, answer: Answer, margins: RowVector) -> RowVector:
    """Return the rows' margins as users see them, given the terms' margins less the level."""
    if not isinstance(task, Regression):
        return margins + answer.level if answer.level else margins
    n = len(task.y)
    return targets[:n] - margins[:n] + task.half_width(answer)
