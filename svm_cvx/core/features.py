"""What a row means: itself, its image under a kernel, or a polynomial kernel's monomials."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.kernels.functions import Kernel, Polynomial
from svm_cvx.kernels.gram import MAX_FACTORED_ROWS, Gram
from svm_cvx.kernels.monomials import Monomials, monomials_of

_LEAST_DIRECTION = 1e-7  # of a factor's longest; its square is K's own rounding


@dataclass(frozen=True, kw_only=True)
class Features:
    """The space that w lives in. With a kernel an answer is (alpha, b), and w is implied."""

    kernel: Kernel | None = None  # as the user named it
    K: Gram | None = None  # of the data's rows
    # If the rows are rounded monomials: which ones, and of which rows.
    written_out: Monomials | None = None
    X: Matrix = None

    @cached_property
    def monomials(self) -> Monomials | None:
        """A polynomial kernel's, if they can be computed."""
        if not (self.K and isinstance(self.kernel, Polynomial)):
            return None
        found = monomials_of(self.kernel, self.K.left.shape[1])
        return found if found and found.stay_in_range(self.K.left) else None

    @property
    def entry_error(self) -> float:
        """The share by which an entry of the rows may differ from the true one."""
        return self.written_out.error if self.written_out else 0.0

    def subset(self, rows: Array) -> "Features":
        """Return the features of some of the rows."""
        X = None if self.X is None else arrays.take(self.X, rows)
        return replace(self, K=self.K and self.K.subset(rows), X=X)

    def explicit_objection(self) -> str | None:
        """Say why the features cannot be written out, if they cannot."""
        if not self.K or len(self.K.sizes) <= MAX_FACTORED_ROWS:
            return None
        return (
            f"a kernel on {len(self.K.sizes):,} rows, since the limit for a dense Gram matrix is "
            f"{MAX_FACTORED_ROWS:,} rows"
        )


def features_of(gram: Gram | None) -> Features:
    """Return the features that this Gram matrix stands for, or the rows themselves."""
    return Features(kernel=gram.source if gram else None, K=gram)


def alpha_that_gives(w: Array, alpha: Array, signs: Array, factor: Array) -> Array:
    """Return the nearest alpha for which the sum of alpha s times the rows of K's factor is w."""
    lack = w - (alpha * signs) @ factor
    return np.asarray(alpha + signs * np.linalg.lstsq(factor.T, lack, _LEAST_DIRECTION)[0])
