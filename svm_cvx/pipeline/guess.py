"""A quick estimate of the hinge's solution, good enough to tell which rows are near the margin.

The hinge is rounded off over a band around the margin and minimised by Newton steps. The band
then narrows, and rows far from it are set aside, until it holds only a few rows per column.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from svm_cvx.model.arrays import Array, RowVector
from svm_cvx.model.instance import Answer, Instance
from svm_cvx.model.rows import Block, Rows, shift_intercept
from svm_cvx.solvers.descent import Descent, thinned
from svm_cvx.solvers.entry import Settings

_WIDEST, _NARROWEST, _NARROWING = 2.0, 1e-3, 4.0
_STEPS = 25  # at one width


@dataclass(frozen=True)
class SmoothedHinge:
    """The hinge, made quadratic where the margin is within `width` / 2 of 1."""

    width: float

    def value(self, margins: Array) -> Array:
        share = self.derivative(margins)
        return share * (margins - 1 + self.width / 2 * (-1 - share))

    def derivative(self, margins: Array) -> Array:
        slope = (margins - (1 + self.width / 2)) * (1 / self.width)
        return np.clip(slope, -1.0, 0.0, out=slope)

    def second_derivative(self, margins: Array) -> Array:
        return (np.abs(margins - 1) < self.width / 2) * (1 / self.width)


def rows_to_keep(d: int) -> int:
    """Say how many rows the first collapse keeps."""
    return 3 * d + 100


def guess(instance: Instance, settings: Settings) -> tuple[Array, float]:
    """Return z = (w, b) for the centred rows, and the width of the last band."""
    rows, z, width = instance.rows, np.zeros(instance.rows.d + 1), _WIDEST
    if instance.hard:  # a large finite cost finds much the same rows
        cost = 1e3 / instance.size**2
        rows = rows.with_costs(rows.map(lambda block: cost * (block.costs > 0), features=False))
    if start := settings.start:
        z, width = _centred(start, rows), _WIDEST / _NARROWING**2
    else:
        z, width = _from_sample(instance, rows, settings)

    descent, previous = Descent(instance, rows, z), np.inf
    while True:
        _converge(descent, width, settings)
        band = _count_within(descent, width / 2)
        # A band that hardly shrinks holds rows that really lie on the margin.
        enough = band <= rows_to_keep(rows.d) or (band > 0.7 * previous and width < 0.05)
        if enough or settings.expired or (width < _NARROWEST and band > 0.4 * previous):
            return descent.z, width
        if 2 * band <= min(rows.room, descent.rows.n // 3):
            descent = _set_aside(descent, width)
        width, previous = width / _NARROWING, band


def _centred(start: Answer, rows: Rows) -> Array:
    return np.append(start.weights, shift_intercept(start.b, start.weights, rows.centre))


def _from_sample(instance: Instance, rows: Rows, settings: Settings) -> tuple[Array, float]:
    """Take the first steps, which need not be precise, on a sample of the rows."""
    spacing = min(rows.n // (20 * rows_to_keep(rows.d)), max(16, rows.n // (1 + rows.room // 2)))
    if spacing < 3:
        return np.zeros(rows.d + 1), _WIDEST
    sample = thinned(rows, spacing)
    z, width = _from_sample(instance, sample, settings)
    descent = Descent(instance, sample, z)
    _converge(descent, width, settings)
    while _count_within(descent, width / 2) > 30 * rows_to_keep(rows.d) / 3 and width > 0.05:
        width /= _NARROWING
        _converge(descent, width, settings)
    return descent.z, width


def _converge(descent: Descent, width: float, settings: Settings) -> None:
    """Step until a full step would carry hardly any row across a good part of the band."""
    loss, d = SmoothedHinge(width), descent.rows.d
    for _ in range(_STEPS):
        if settings.expired:
            return
        band = _count_within(descent, width / 2)
        descent.stride = max(1, band // (100 * d + 1_000))
        before = descent.margins
        length, change = descent.step(loss, *descent.slope(loss))
        moved = descent.rows.total(partial(_moved, loss), before, change, features=False)
        if not length or moved <= min(band / 20, d):
            return


def _moved(loss: SmoothedHinge, block: Block, margins: Array, change: Array) -> int:
    far = np.flatnonzero(np.abs(change) > loss.width / 4)
    shift = loss.derivative(margins[far] + change[far]) - loss.derivative(margins[far])
    return int(np.count_nonzero(np.abs(shift) > 0.25))


def _count_within(descent: Descent, radius: float) -> int:
    def count(block: Block, margins: Array) -> int:
        return int(np.count_nonzero(_within(radius, block, margins)))

    return int(descent.rows.total(count, descent.margins, features=False))


def _within(radius: float, block: Block, margins: Array) -> Array:
    return np.asarray((np.abs(margins - 1) < radius) & (block.costs > 0))


def _set_aside(descent: Descent, radius: float) -> Descent:
    """Go on with the rows near the margin; those well inside it become a linear term."""
    rows = descent.rows
    near: RowVector = rows.map(partial(_within, radius), descent.margins, features=False)
    inside = rows.total(
        lambda block, m, near: block.combine(block.costs * ((m < 1) & ~near)), descent.margins, near
    )
    narrowed = Descent(descent.instance, rows.select(near), descent.z)
    narrowed.tilt = descent.tilt + inside
    return narrowed
