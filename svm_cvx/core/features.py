"""What a row means: itself, or its image under a kernel. Both answer the same questions."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np

from svm_cvx.core.answer import Answer
from svm_cvx.core.terms import Block, Terms
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.data.rows import Rows, in_memory
from svm_cvx.kernels.functions import Kernel
from svm_cvx.kernels.gram import MAX_FACTORED_ROWS, Gram, linear_gram, twice
from svm_cvx.kernels.monomials import Monomials, monomials_of

_LEAST_DIRECTION = 1e-7  # of a factor's longest; its square is K's own rounding


class Features(ABC):
    """The space that w lives in."""

    kernel: Kernel | None  # as the user named it
    monomials: Monomials | None = None  # a polynomial kernel's, if they can be computed
    entry_error = 0.0  # the share by which an entry of the rows may differ from the true one

    @abstractmethod
    def width(self, rows: Rows) -> int:
        """Say how many columns the features can need."""

    @abstractmethod
    def subset(self, index: Array) -> "Features":
        """Return the features of some of the rows."""

    def cached(self) -> "Features":
        """Return the same features, with a cache for kernel values if there are any."""
        return self

    def precise(self, rows: Rows) -> "Features":
        """Return the same features, with any kernel in the form that rounds least."""
        return self

    @abstractmethod
    def gram(self, rows: Rows) -> Gram:
        """Return the dot products of the centred features."""

    @abstractmethod
    def explicit(self, terms: Terms, fit_intercept: bool) -> Terms:
        """Return terms whose rows are the features themselves."""

    @abstractmethod
    def explicit_objection(self) -> str | None:
        """Say why the features cannot be written out, if they cannot."""

    @abstractmethod
    def from_dual(self, answer: Answer, terms: Terms) -> Answer:
        """Complete an answer (alpha, b) that was found from `gram` alone."""


class LinearFeatures(Features):
    """The rows as they are. An answer is (w, b, alpha)."""

    kernel = None

    def width(self, rows: Rows) -> int:
        return rows.d

    def subset(self, index: Array) -> Features:
        return self

    def gram(self, rows: Rows) -> Gram:
        gram = linear_gram(arrays.centred(rows.once.X, rows.centre))
        return twice(gram) if rows.repeats else gram

    def explicit(self, terms: Terms, fit_intercept: bool) -> Terms:
        return terms

    def explicit_objection(self) -> str | None:
        return None

    def from_dual(self, answer: Answer, terms: Terms) -> Answer:
        w = terms.total(Block.combine, answer.alpha)[:-1]
        return replace(answer, w=w).uncentred(terms.centre)


class MonomialFeatures(LinearFeatures):
    """Rows that are the rounded monomials of the user's rows X. An answer is (w, b, alpha)."""

    def __init__(self, source: Monomials, X: Matrix) -> None:
        self.source = source
        self.X = X
        self.entry_error = source.error

    def subset(self, index: Array) -> Features:
        return MonomialFeatures(self.source, arrays.take(self.X, index))


class KernelFeatures(Features):
    """Features known only by their dot products K. An answer is (alpha, b), and w is implied."""

    def __init__(self, K: Gram) -> None:
        self.K = K
        self.kernel = K.source

    @cached_property
    def monomials(self) -> Monomials | None:  # type: ignore[override]
        found = monomials_of(self.kernel, self.K.left.shape[1])
        return found if found and found.stay_in_range(self.K.left) else None

    def width(self, rows: Rows) -> int:
        return len(self.K.once.sizes)

    def subset(self, index: Array) -> Features:
        return KernelFeatures(self.K.subset(index))

    def cached(self) -> Features:
        return KernelFeatures(self.K.cached())

    def precise(self, rows: Rows) -> Features:
        return KernelFeatures(self.K.precise(rows.X))

    def gram(self, rows: Rows) -> Gram:
        return self.K

    def explicit(self, terms: Terms, fit_intercept: bool) -> Terms:
        repeated = bool(terms.rows.repeats)
        rows = in_memory(self.K.factor, terms.costs, may_centre=fit_intercept, repeated=repeated)
        return replace(terms, rows=rows)

    def explicit_objection(self) -> str | None:
        n = len(self.K.once.sizes)
        if n <= MAX_FACTORED_ROWS:
            return None
        return (
            f"a kernel on {n:,} rows, since the limit for a dense Gram matrix is "
            f"{MAX_FACTORED_ROWS:,} rows"
        )

    def from_dual(self, answer: Answer, terms: Terms) -> Answer:
        return answer


def alpha_that_gives(w: Array, alpha: Array, signs: Array, factor: Array) -> Array:
    """Return the nearest alpha for which the sum of alpha s times the rows of K's factor is w."""
    lack = w - (alpha * signs) @ factor
    return np.asarray(alpha + signs * np.linalg.lstsq(factor.T, lack, _LEAST_DIRECTION)[0])
