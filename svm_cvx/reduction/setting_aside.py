"""Going on with only the terms near the smoothed hinge's band, and noticing when that fails."""

import numpy as np

from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.model.terms import Block
from svm_cvx.reduction.smoothed_hinge import NARROWING
from svm_cvx.solvers.native.descent import Descent

_SWING = 2.0  # times its last move, by which a term may yet move in either direction


def count_within(descent: Descent, radius: float) -> int:
    def count(block: Block, margins: Array) -> int:
        return int(np.count_nonzero(is_within(radius, block, margins)))

    return int(descent.terms.total(count, descent.margins, read_X=False))


def is_within(radius: float, block: Block, margins: Array) -> Array:
    return np.asarray((np.abs(block.distances(margins)) <= radius) & (block.costs > 0))


def set_aside(descent: Descent, near: RowVector) -> Descent:
    """Go on with the terms near the margin; those well inside it become a linear term."""

    def linear_term(block: Block, margins: Array, near: Array) -> Array:
        return block.combine(block.costs * ((margins < block.targets) & ~near))

    terms = descent.terms
    narrowed = Descent(descent.instance, terms.select(near), descent.z)
    narrowed.linear_term = descent.linear_term + terms.total(linear_term, descent.margins, near)
    return narrowed


def has_left_its_terms(descent: Descent, width: float) -> bool:
    """Say whether most terms that were near the margin no longer are, so others were needed."""
    return 2 * count_within(descent, NARROWING * width) < descent.terms.n


def with_swung_terms(before: Descent, after: Descent, width: float) -> Descent | None:
    """Set terms aside anew, if the steps since have swung some far across their kink.

    In regression a row far from the others pulls on the fit from either side. Once it is set aside,
    nothing stops the fit from running past it. Returns None if that did not happen.
    """
    if before.instance.is_classifier:
        return None
    radius = NARROWING * width
    step = after.z - before.z

    def may_matter(block: Block, margins: Array) -> tuple[Array, bool]:
        distances = np.abs(block.distances(margins))
        moves = np.abs(block.margins(step[:-1], step[-1]))
        counts = block.costs > 0
        swung = counts & (distances > radius) & (moves > distances + radius)
        return counts & (distances <= np.maximum(radius, _SWING * moves)), bool(swung.any())

    near, have_swung = before.terms.map_blocks(may_matter, before.margins)
    return set_aside(before, near) if any(have_swung) else None
