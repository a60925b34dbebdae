"""The hinge with its corner rounded off over a band, which Newton's method can minimise."""

from dataclasses import dataclass

import numpy as np

from svm_cvx.data.arrays import Array
from svm_cvx.model.terms import Targets

NARROWING = 4.0  # a larger factor means fewer widths, but more steps at each


@dataclass(frozen=True)
class SmoothedHinge:
    """The hinge, made quadratic where the margin is within `width` / 2 of its target."""

    width: float

    def values(self, margins: Array, targets: Targets) -> Array:
        slopes = SmoothedHinge.slopes(self, margins, targets)
        return np.asarray(slopes * (margins - targets + self.width / 2 * (-1 - slopes)))

    def slopes(self, margins: Array, targets: Targets) -> Array:
        slopes: Array = margins - (targets + self.width / 2)
        slopes *= 1 / self.width
        return slopes.clip(-1.0, 0.0, out=slopes)

    def curvatures(self, margins: Array, targets: Targets) -> Array:
        return np.asarray((np.abs(margins - targets) <= self.width / 2) * (1 / self.width))


class Narrowing(SmoothedHinge):
    """The narrower parabola, continued over the terms of the wider band that came before it."""

    def slopes(self, margins: Array, targets: Targets) -> Array:
        on_parabola = (margins - targets) / self.width - 1 / 2
        on_hinge = -1.0 * (margins < targets)
        return np.asarray(np.where(self._was_in_band(margins, targets), on_parabola, on_hinge))

    def curvatures(self, margins: Array, targets: Targets) -> Array:
        return np.asarray(self._was_in_band(margins, targets) * (1 / self.width))

    def _was_in_band(self, margins: Array, targets: Targets) -> Array:
        return np.asarray(np.abs(margins - targets) <= self.width * NARROWING / 2)
