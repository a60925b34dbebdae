"""Affine constraints as the rows of a matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.constraints import Equality, NonNeg, Zero

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.model.constraints.translation import affine_parts


@dataclass(frozen=True, kw_only=True)
class AffineRows:
    """G z <= h, with equality where `equality` is true. `owners` names what each row came from."""

    G: Matrix
    h: Array
    equality: Array
    owners: list[str]

    def joined(self, other: "AffineRows") -> "AffineRows":
        """Return these rows, and then the others."""
        return AffineRows(
            G=arrays.stack([self.G, other.G]),
            h=np.append(self.h, other.h),
            equality=np.append(self.equality, other.equality),
            owners=self.owners + other.owners,
        )


def read_rows(
    constraints: Sequence[tuple[str, cp.Constraint]], variables: Sequence[cp.Variable]
) -> AffineRows:
    """Read the rows off affine constraints, each with its owner. z joins the variables' entries."""
    matrices = [sp.csr_array((0, sum(variable.size for variable in variables)))]
    h: list[float] = []
    equality = []
    owners = []
    for name, constraint in constraints:
        excess = -constraint.expr if isinstance(constraint, NonNeg) else constraint.expr
        matrix, right_side = affine_parts(name, excess, variables)
        matrices.append(matrix)
        h += list(right_side)
        equality += [isinstance(constraint, Equality | Zero)] * excess.size
        owners += [name] * excess.size
    G = sp.csr_array(sp.vstack(matrices))
    G.eliminate_zeros()
    return AffineRows(G=G, h=np.array(h), equality=np.array(equality, bool), owners=owners)


def with_zero_columns(G: Matrix, count: int) -> Matrix:
    """Turn rows on (w, b) into rows on (w, u, b), where u has `count` entries."""
    if not count:
        return G
    G = sp.csr_array(G)
    return sp.hstack([G[:, :-1], sp.csr_array((G.shape[0], count)), G[:, [-1]]], format="csr")


def moved_rows(G: Matrix, centre: Array, scale: float) -> Matrix:
    """Return rows on (w, b) or (w, u, b) for the problem whose X is scale * (X - centre)."""
    d = len(centre)
    on_b = sp.csr_array(G[:, [-1]])
    on_w = scale * (G[:, :d] - on_b @ sp.csr_array(centre[None, :]))
    return sp.hstack([on_w, G[:, d:]], format="csr")
