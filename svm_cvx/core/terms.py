"""Terms: the one shape in which the certificate, the collapse and the solvers see the data.

A term has a row x, a sign s, a target t and a cost c:

    margin     m = s (x.w + b)
    shortfall  r = t - m
    P = R(w) + sum of c loss(r)

A classifier has one term for each row, with the label as its sign and a target of 1. Regression has
two, with the signs +1 and -1 and the targets s y - epsilon.

The nu models have one more variable without a penalty, the *level*. It is subtracted from every
margin, and P gains -level * alpha_total. Its condition in the dual is that alpha adds up to that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix, RowVector
from svm_cvx.data.centring import shift_intercept
from svm_cvx.data.rows import Rows

T = TypeVar("T")

# One number if all terms share it, which spares every pass a vector; otherwise one for each term.
Targets: TypeAlias = Any

CLASS_TARGET = 1.0  # the margin that a classifier asks of every row
MEDIAN = 0.5  # the quantile at which both sides cost C


@dataclass(kw_only=True, slots=True)  # every pass builds some, and freezing would slow that
class Block:
    """Consecutive terms, with their rows centred. `start` is the number of the first."""

    X: Matrix
    signs: Array
    targets: Targets
    costs: Array
    start: int = 0

    @property
    def all_count(self) -> bool:
        """Whether every term has a cost."""
        return not len(self.costs) or bool(self.costs[self.costs.argmin()] > 0)

    def margins(self, w: Array, b: float) -> Array:
        """Return s (x.w + b), for an intercept that goes with centred rows."""
        margins: Array = self.X @ w
        margins += b
        margins *= self.signs
        return margins

    def shortfalls(self, margins: Array) -> Array:
        """Return by how much each margin is below its target."""
        return np.asarray(self.targets - margins)

    def distances(self, margins: Array) -> Array:
        """Return each term's distance from the margin, which is negative inside it."""
        return np.asarray(margins - self.targets)

    def combine(self, alpha: Array) -> Array:
        """Return the sum of alpha s (x, 1): the vector v, and then the imbalance of the signs."""
        signed = alpha * self.signs
        combined = np.empty(self.X.shape[1] + 1)
        combined[:-1] = arrays.weighted_sum(self.X, signed)
        combined[-1] = signed.sum()
        return combined

    def margin_matrix(self, fit_intercept: bool = True) -> Matrix:
        """Return the matrix that takes (w, b) to the margins."""
        with_ones = arrays.with_columns(self.X, np.full(len(self.signs), float(fit_intercept)))
        return arrays.scale_rows(with_ones, self.signs)

    def weigh(self, values: Array) -> Array:
        """Return cost * value, which is zero at cost zero even for an infinite value."""
        if not self.all_count:
            values = np.where(self.costs, values, 0.0)
        return np.asarray(self.costs * values)

    def per_cost(self, values: Array) -> Array:
        """Return value / cost, which is zero at cost zero."""
        if not self.all_count:
            return np.asarray(values / np.where(self.costs, self.costs, np.inf))
        return np.asarray(values / self.costs)

    def take(self, index: Array) -> "Block":
        """Return the terms at these positions."""
        return Block(
            X=None if self.X is None else arrays.take(self.X, index),
            signs=self.signs[index],
            targets=arrays.pick(self.targets, index),
            costs=self.costs[index],
            start=self.start,
        )

    def fill_in(self, entries: Array, numbers: Array, values: Array) -> Array:
        """Write into this block's `entries` the values whose sorted term numbers fall in it."""
        first, last = np.searchsorted(numbers, [self.start, self.start + len(entries)])
        entries[numbers[first:last] - self.start] = values[first:last]
        return entries


def join_blocks(blocks: Sequence[Block]) -> Block:
    """Return the terms of several blocks as one, with a target for each term."""
    matrices = [block.X for block in blocks]
    return Block(
        X=None if matrices[0] is None else arrays.stack(matrices),
        signs=np.concatenate([block.signs for block in blocks]),
        targets=np.concatenate([np.full(len(block.signs), block.targets) for block in blocks]),
        costs=np.concatenate([block.costs for block in blocks]),
    )


@dataclass(frozen=True, kw_only=True)
class Terms:
    """All the terms of a problem, held wherever its rows are. A cost of zero drops a term.

    `work(block, *parts)` gets each `Block`, and the matching part of each vector. With
    `read_X=False` the rows are not read, and `block.X` is None.
    """

    rows: Rows
    signs: RowVector
    targets: Targets
    costs: RowVector

    @property
    def n(self) -> int:
        return self.rows.n

    @property
    def d(self) -> int:
        return self.rows.d

    @property
    def centre(self) -> Array:
        return self.rows.centre

    @cached_property
    def column_scale(self) -> Array:
        """The root mean square of each centred column, over every term that has a cost."""

        def squares_and_count(block: Block) -> Array:
            counted = 1.0 * (block.costs > 0)
            return np.append(arrays.column_squares(block.X, counted), counted.sum())

        totals = self.total(squares_and_count)
        return np.asarray(np.sqrt(totals[:-1] / totals[-1]))

    @cached_property
    def column_maxima(self) -> Array:
        """The largest size of each centred column, over every term that has a cost."""

        def maxima(block: Block) -> Array:
            return arrays.column_maxima(arrays.scale_rows(block.X, 1.0 * (block.costs > 0)))

        return np.asarray(np.max(self.scan(maxima), axis=0))

    def map_blocks(
        self, work: Callable[..., tuple[Array | None, T]], *vectors: RowVector, read_X: bool = True
    ) -> tuple[RowVector, list[T]]:
        """Return an entry for each term, and a summary of each block."""
        return self.rows.map_blocks(partial(_on_block, work), *self._own, *vectors, read_X=read_X)

    def map(
        self, work: Callable[..., Array], *vectors: RowVector, read_X: bool = True
    ) -> RowVector:
        """Return an entry for each term."""
        return self.rows.map(partial(_on_block, work), *self._own, *vectors, read_X=read_X)

    def scan(self, work: Callable[..., T], *vectors: RowVector, read_X: bool = True) -> list[T]:
        """Return a summary of each block."""
        return self.rows.scan(partial(_on_block, work), *self._own, *vectors, read_X=read_X)

    def total(self, work: Callable[..., Any], *vectors: RowVector, read_X: bool = True) -> Any:
        """Return the sum of the blocks' summaries."""
        return sum(self.scan(work, *vectors, read_X=read_X))

    def margins(self, w: Array, b: float) -> RowVector:
        """Return s (x.w + b), for an intercept in the user's coordinates."""
        b_centred = shift_intercept(b, w, self.centre)
        return self.map(lambda block: block.margins(w, b_centred))

    def zeros(self) -> RowVector:
        """Return a zero for each term."""
        return self.map(lambda block: np.zeros_like(block.signs), read_X=False)

    def scatter(self, numbers: Array, values: Array) -> RowVector:
        """Return a vector with these values at these sorted term numbers, and zero elsewhere."""

        def place(block: Block) -> Array:
            return block.fill_in(np.zeros(len(block.signs), values.dtype), numbers, values)

        return self.map(place, read_X=False)

    def with_costs(self, cost_of: Callable[[Block], Array]) -> "Terms":
        """Return the same terms with the costs that a function gives for each block."""
        return replace(self, costs=self.map(cost_of, read_X=False))

    def select(self, mask: RowVector) -> "Terms":
        """Copy the terms where `mask` is true, with their rows centred."""
        rows, (signs, targets, costs) = self.rows.select(mask, *self._own)
        return Terms(rows=rows, signs=signs, targets=targets, costs=costs)

    def originals(self, mask: RowVector) -> tuple[Block, Array]:
        """Fetch the terms where `mask` is true, with their rows not centred, and their numbers."""
        X, numbers = self.rows.originals(mask)
        blocks = self.scan(lambda block, mask: block.take(np.flatnonzero(mask)), mask, read_X=False)
        return replace(join_blocks(blocks), X=X), numbers

    def as_block(self, X: Matrix = None) -> Block:
        """Return terms that are in memory as one block, with the rows X."""
        return Block(X=X, signs=self.signs, targets=self.targets, costs=self.costs)

    @property
    def _own(self) -> tuple[RowVector, Targets, RowVector]:
        return self.signs, self.targets, self.costs


def _on_block(
    work: Callable[..., T],
    X: Matrix,
    start: int,
    signs: Array,
    targets: Targets,
    costs: Array,
    *parts: Array,
) -> T:
    return work(Block(X=X, signs=signs, targets=targets, costs=costs, start=start), *parts)
