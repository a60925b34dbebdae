"""Which cones can always be satisfied by moving an unknown that no other cone minds.

A slack can be raised until its rows hold, and an unknown that stands in one equality alone is
defined by it. Once those cones are peeled off, further unknowns may be free in the same way. So a
point of the cones that are left, the *core*, can be completed layer by layer in reverse.
"""

from dataclasses import dataclass

import numpy as np

from svm_cvx.core.cone_program import ConeProgram, best_by_row
from svm_cvx.data.arrays import Array, with_entries

_MOST_LAYERS = 40  # CVXPY nests a function a few layers deep, and a longer chain stays in the core


@dataclass(frozen=True, kw_only=True)
class Layer:
    """Each of `rows` is mended by one of `columns`, whose entry of A there is in `entries`.

    Those columns have no entry in any cone that is peeled later, or in the core.
    """

    rows: Array
    columns: Array
    entries: Array
    peeled: Array  # marks all the rows of their cones


def peel(program: ConeProgram, units: Array, kept: Array) -> tuple[list[Layer], Array]:
    """Return the layers, and a mark on each row of the core.

    An unknown with a unit of 0 does not move, and the `kept` rows stay in the core.
    """
    A = program.A
    lengths = np.diff(A.indptr)
    easing = program.by_row(lambda cones: cones.easing) * ~kept
    gains = -A.data * easing.repeat(lengths)
    pattern = with_entries(A, np.ones(A.nnz))
    balance = with_entries(A, np.sign(gains))
    preference = units / np.maximum(np.bincount(A.indices, minlength=len(units)), 1)

    layers = []
    remaining = np.ones(len(program.c), bool)
    for _ in range(_MOST_LAYERS):
        counts = remaining @ pattern
        eases_all = np.abs(remaining @ balance) == counts
        defines = (counts == 1) & ((remaining & program.is_equality & ~kept) @ pattern == 1)
        columns = np.flatnonzero((counts > 0) & (units > 0) & (eases_all | defines))
        if not len(columns):
            break
        candidates = A[:, columns].tocoo()
        is_open = remaining[candidates.row]
        rows, entries = candidates.row[is_open], candidates.data[is_open]
        columns = columns[candidates.col[is_open]]
        best = best_by_row(rows, np.abs(entries) * preference[columns])
        peeled = program.whole_cones(np.bincount(rows, minlength=len(remaining)) > 0)
        layers.append(
            Layer(rows=rows[best], columns=columns[best], entries=entries[best], peeled=peeled)
        )
        remaining = remaining & ~peeled
    return layers, remaining
