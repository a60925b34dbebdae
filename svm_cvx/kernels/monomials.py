"""The features of a polynomial kernel, written out.

By the multinomial theorem, (gamma x.z + coef0)^degree is a sum over the ways to choose `degree`
factors among the columns and a constant. Each way gives a monomial, times a coefficient.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.kernels.functions import Kernel, Polynomial
from svm_cvx.kernels.rounding import monomial_error

_SAFE_DIGITS = 290  # a number within so many powers of ten of 1 is a float with all its digits
_CHUNK_ENTRIES = 2**16  # a chunk and its temporaries stay in the processor's cache


@dataclass(frozen=True, kw_only=True)
class Monomials:
    """The monomials of rows with so many columns. Model files rely on their order."""

    kernel: Polynomial
    columns: int

    @property
    def count(self) -> int:
        return math.comb(self._choices + self.kernel.degree - 1, self.kernel.degree)

    @property
    def error(self) -> float:
        """A bound on the relative error of each computed feature."""
        return monomial_error(self.kernel.degree)

    @cached_property
    def factors(self) -> Array:
        """The columns that each monomial multiplies. The number `columns` is the constant."""
        ways = combinations_with_replacement(range(self._choices), self.kernel.degree)
        return np.array(list(ways), int)

    def of(self, X: Matrix) -> Array:
        """Return the features of these rows."""
        features = np.empty((X.shape[0], self.count))
        for span, part in self._chunks(X):
            features[span] = part
        return features

    def apply(self, work: Callable[[Array], Array], X: Matrix) -> Array:
        """Return work(features), row by row, without holding the features of all the rows."""
        return np.concatenate([work(part) for _, part in self._chunks(X)])

    def stay_in_range(self, X: Matrix) -> bool:
        """Say whether no product on the way can overflow or underflow, as `error` assumes."""
        sizes = np.abs(X.data if arrays.is_sparse(X) else X)
        parameters = (1.0, self.kernel.gamma, self.kernel.coef0 or 1.0)
        lowest = math.log10(min(parameters)) + math.log10(sizes.min(where=sizes > 0, initial=1.0))
        highest = math.log10(max(parameters) * self._choices) + math.log10(sizes.max(initial=1.0))
        return self.kernel.degree * max(-lowest, highest) < _SAFE_DIGITS

    def _chunks(self, X: Matrix) -> Iterator[tuple[slice, Array]]:
        coefficients = _coefficients(self)
        size = _CHUNK_ENTRIES // self.count + 1
        for start in range(0, max(X.shape[0], 1), size):
            rows = arrays.dense(arrays.row_range(X, start, start + size))
            with_constant = arrays.with_columns(rows, np.ones(len(rows)))
            part = np.tile(coefficients, (len(rows), 1))
            for columns in self.factors.T:
                part *= with_constant.take(columns, axis=1)
            yield slice(start, start + size), part

    @property
    def _choices(self) -> int:
        return self.columns + (self.kernel.coef0 > 0)


def monomials_of(kernel: Kernel | None, columns: int) -> Monomials | None:
    """Return the kernel's monomials, if it has real ones."""
    if isinstance(kernel, Polynomial) and kernel.semidefinite:
        return Monomials(kernel=kernel, columns=columns)
    return None


@lru_cache(maxsize=8)  # the pairs of classes and the folds of one model all ask for the same
def _coefficients(monomials: Monomials) -> Array:
    """Return the root of each multinomial coefficient times its powers of gamma and coef0."""
    kernel = monomials.kernel
    squares = []
    for factors in monomials.factors.tolist():
        powers = Counter(factors)
        orders = math.factorial(kernel.degree) // math.prod(map(math.factorial, powers.values()))
        constants = powers[monomials.columns]
        from_gamma = Fraction(kernel.gamma) ** (kernel.degree - constants)
        squares.append(float(orders * from_gamma * Fraction(kernel.coef0) ** constants))
    return np.sqrt(squares)
