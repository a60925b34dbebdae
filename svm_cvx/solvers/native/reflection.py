"""What takes the place of centring where there is no intercept.

Columns that lie far from the origin are nearly parallel, and the normal equations square that
fault. A Householder reflection gathers their offsets into one column. It changes neither the
margins nor the length of w, and so neither the objective nor alpha.
"""

from dataclasses import dataclass

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.data.centring import choose_centre


@dataclass(frozen=True)
class Reflection:
    """The reflection in the plane with this unit normal. It is its own inverse."""

    normal: Array

    def __call__(self, vectors: Array) -> Array:
        """Reflect one vector, or each row of a matrix."""
        return np.asarray(vectors - 2 * np.multiply.outer(vectors @ self.normal, self.normal))


def gathering_offsets(X: Array) -> Reflection | None:
    """Return the reflection that leaves one far column, or None if X has no more than that."""
    mean, deviation = arrays.column_moments(X)
    offsets, _ = choose_centre(mean, deviation, may_centre=True)
    if np.count_nonzero(offsets) < 2:
        return None
    # The plane that mirrors the offsets onto the farthest column's axis has the normal
    # u + |u| e, for u along the offsets and e along that axis. Dividing by the farthest offset
    # makes that entry of u positive, so that the sum cannot cancel.
    farthest = np.abs(offsets).argmax()
    normal = offsets / offsets[farthest]
    normal[farthest] += np.linalg.norm(normal)
    return Reflection(normal / np.linalg.norm(normal))
