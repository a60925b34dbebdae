"""Blocks of K and products with it, by compiled loops. Import this only when it is needed.

Long work is cut into pieces, for the threads and for the clock. Each lane is a column of K. Those
columns' rows are laid side by side in a *panel*, and the rows of the other side pass by it. Every
value goes through the same operations wherever it stands, so it does not depend on the tiles or on
the threads.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array
from svm_cvx.kernels.values import (
    EXPONENTIAL,
    PRODUCTS,
    SQUARED_DIFFERENCES,
    TABLE,
    TILE_COLUMNS,
    Flat,
    Formula,
    RowCache,
    Values,
)
from svm_cvx.runtime import clock
from svm_cvx.runtime.compiling import compiled, inlined, inner
from svm_cvx.runtime.intrinsics import keep_apart, part, smaller
from svm_cvx.runtime.lanes import (
    LANE_BYTES,
    as_exponent,
    at_least,
    at_most,
    count_in,
    filled,
    load,
    store,
)
from svm_cvx.runtime.parallel import in_threads

_LINE = 64  # bytes in a line of the processor's cache; a load that straddles two is slower
_WIDE = 48  # entries in a row, from which laying out the fewer rows repays turning the result
_DOUBLES = LANE_BYTES // 8
_PANEL = TILE_COLUMNS + 1  # rows of lanes that come before the panel

# For `exponential`; a pair is for double and for single precision. docs/rounding.md has its error.
_LOG2_E = 1 / math.log(2)
_LN2_HEAD = 355 / 512  # so short that its product with any exponent is exact
_LN2_TAIL = -2.1219444005469058e-4  # ln 2 less the head
_LEAST = (-709.0, -88.0)  # where the power of two becomes zero
_ROUNDER = (1.5 * 2**52 + 1023, 1.5 * 2**23 + 127)  # leaves a biased integer in the last bits
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13))
_DEGREE = (12, 6)

_PIECE_WORK = 30_000_000  # multiplications, about a millisecond, which repays a thread
_MOST_PIECES = 256  # so that a piece of a long product is long beside Python's time for it
_LONGEST_PIECE = 3e9  # multiplications, about a tenth of a second
_EXPONENTIAL_WORK = 25  # multiplications that take as long as finishing one kernel value
_WHOLE_PANELS = 64  # columns; every count of lanes divides it
_FEWEST_ROWS = 256  # in a piece of a block, each of which lays out all the columns again

_FEWEST_ALIKE = 4  # blocks; with fewer, copying their values costs what sharing them saves
_MOST_WASTE = 3  # times the blocks' own multiplications, which a matrix product still does sooner


def block(values: Values, rows: Array, columns: Array) -> Array:
    """Return K[rows][:, columns]."""
    K = np.empty((len(rows), len(columns)))
    _fill(values, rows, columns, K.reshape(-1))
    return K


def product(
    values: Values, rows: Array, weights: Array, columns: Array, deadline: float = math.inf
) -> Array:
    """Return weights @ K[rows][:, columns], added up in the precision of `weights`."""
    step = _piece(values, len(columns), len(rows), _WHOLE_PANELS)

    def of_piece(first: int) -> Array:
        if first and clock.now() > deadline:
            raise clock.OutOfTimeError
        own = columns[first : first + step]
        if weights.dtype == np.float64:
            return of_blocks(values, rows, weights, own, np.array([[0, 0], [len(rows), len(own)]]))
        return in_tiles(weights, lambda tile: block(values, rows[tile], own), len(own))

    if len(columns) <= step:
        return of_piece(0)
    return np.hstack(in_threads(of_piece, range(0, len(columns), step)))


def in_tiles(weights: Array, rows_at: Callable[[slice], Array], columns: int) -> Array:
    """Add up the same product in NumPy, which has extended precision, given a tile's rows."""
    totals = np.zeros((len(weights), columns), weights.dtype)
    for top in range(0, weights.shape[1], TILE_COLUMNS):
        tile = slice(top, top + TILE_COLUMNS)
        totals += weights[:, tile] @ rows_at(tile)
    return totals


def of_blocks(values: Values, rows: Array, weights: Array, columns: Array, starts: Array) -> Array:
    """Do the same where K has blocks along its diagonal, which begin at these rows and columns."""
    totals = np.zeros((len(weights), len(columns)))
    multiply(values, rows, weights, columns, starts, totals)
    return totals


def of_alike_blocks(
    values: Values, rows: Array, weights: Array, columns: Array, starts: Array
) -> Array | None:
    """Do the same by one matrix product, if the blocks have mostly the same rows, as folds do."""
    heights, widths = np.diff(starts, axis=0).T
    if len(heights) < _FEWEST_ALIKE:
        return None
    (all_rows, row_places), (all_columns, column_places) = _distinct(rows), _distinct(columns)
    is_worth_it = len(heights) * len(all_rows) * len(all_columns) < _MOST_WASTE * (heights @ widths)
    # The allowance for a block's sums counts the tiles that its own columns would make.
    if not is_worth_it or len(all_rows) // TILE_COLUMNS > widths.min() // TILE_COLUMNS:
        return None
    blocks = np.arange(len(heights))
    spread = np.zeros((len(weights), len(blocks), len(all_rows)))
    spread[:, blocks.repeat(heights), row_places] = weights
    if np.count_nonzero(spread) < np.count_nonzero(weights):  # a block has some row twice
        return None
    flat = spread.reshape(-1, len(all_rows))
    totals = in_tiles(
        flat, lambda tile: block(values, all_rows[tile], all_columns), len(all_columns)
    )
    places = (len(all_columns) * blocks).repeat(widths) + column_places
    return totals.reshape(len(weights), -1).take(places, axis=1)


def _distinct(numbers: Array) -> tuple[Array, Array]:
    """Do as `np.unique` does with `return_inverse`, but without a sort."""
    is_there = np.bincount(numbers) > 0
    return is_there.nonzero()[0], (is_there.cumsum() - 1)[numbers]


def of_whole_rows(table: Array, rows: Array, weights: Array, starts: Array | None = None) -> Array:
    """Return weights @ table[rows], with an axis for the runs of rows that have these `starts`."""
    runs = np.array([0, len(rows)]) if starts is None else starts
    n = table.shape[1]
    totals = np.zeros((len(weights), len(runs) - 1, n))
    add_rows(arrays.read_only(table.reshape(-1)), n, rows, weights, runs, totals)
    return totals[:, 0] if starts is None else totals


def from_cache(
    cache: RowCache, values: Values, numbers: Array, used: Array, weights: Array
) -> Array:
    """Return weights @ K[used], for the K among `numbers`. Missing rows join the cache."""
    n = len(numbers)
    missing = used[cache.slots[used] < 0]
    if len(missing):
        known = cache.count[0]
        _fill(values, numbers[missing], numbers, cache.table[known * n :])
        cache.slots[missing] = known + np.arange(len(missing))
        cache.count += len(missing)
    return of_whole_rows(cache.table.reshape(n, n), cache.slots[used], weights)


def _fill(values: Values, rows: Array, columns: Array, out: Array) -> None:
    step = _piece(values, len(rows), len(columns), _FEWEST_ROWS)

    def of_piece(top: int) -> None:
        fill_rows(values, rows[top : top + step], columns, out[top * len(columns) :])

    in_threads(of_piece, range(0, len(rows), step))


def _piece(values: Values, count: int, across: int, unit: int) -> int:
    """Return how many of `count` rows or columns make a piece. The threads have no say in it."""
    work = (across + 1) * (values.longest + _EXPONENTIAL_WORK)
    size = min(max(_PIECE_WORK // work, count // _MOST_PIECES), int(_LONGEST_PIECE // work))
    return unit * (size // unit + 1)


@inlined
def exponential(x: Any) -> Any:
    """Return exp(x) in each lane, for x <= 0, as 2^k exp(r) with |r| about ln(2) / 2 at most."""
    precision = 1 if count_in(x) > _DOUBLES else 0
    x = at_most(at_least(x, _LEAST[precision]), 0.0)
    biased = x * _LOG2_E + _ROUNDER[precision]
    k = biased - _ROUNDER[precision]
    r = x - k * _LN2_HEAD - k * _LN2_TAIL

    # The odd and the even powers do not wait for each other.
    square = r * r
    even = filled(x, _TAYLOR[_DEGREE[precision]])
    odd = filled(x, _TAYLOR[_DEGREE[precision] - 1])
    for power in range(_DEGREE[precision] - 2, 0, -2):
        even = even * square + _TAYLOR[power]
        odd = odd * square + _TAYLOR[power - 1]
    return ((even * r + odd) * r + 1.0) * as_exponent(biased)


@inlined
def room_for(values: Values) -> tuple[Array, Array]:
    """Return room for a tile, a spare row and a panel, and for the places in a sparse panel."""
    lanes = count_in(values.left.entries)
    depth = smaller(values.width, lanes * values.longest) + 1
    room = np.empty((_PANEL + depth + 1) * lanes + depth, values.left.entries.dtype)
    first = (_LINE - np.int64(room.ctypes.data) % _LINE) // room.itemsize
    for k in range(len(room)):
        room[k] = 0.0
    places = np.empty(values.width + depth if len(values.left.pointers) else 0, np.int64)
    for k in range(len(places)):
        places[k] = 0
    return part(room, first, len(room) - first), places


@inlined
def fill(
    values: Values, rows: Array, columns: Array, out: Array, tile: Array, places: Array
) -> None:
    """Write a symmetric K[rows][:, columns] into the flat array `out`, row after row."""
    lanes = count_in(tile)
    n = len(columns)
    if values.formula.summand == TABLE:
        gather(part(values.left.entries, 0, 0), values.width, rows, columns, out)
        return
    is_turned = (values.longest > _WIDE) & (len(rows) < n)
    laid, passing = (rows, columns) if is_turned else (columns, rows)
    along, down = (n, 1) if is_turned else (1, n)
    for first in range(0, len(laid), lanes):
        count = smaller(lanes, len(laid) - first)
        _lay_out(values.right, values.width, part(laid, first, count), tile, places)
        for top in range(0, len(passing), TILE_COLUMNS):
            own = part(passing, top, smaller(TILE_COLUMNS, len(passing) - top))
            corner = part(out, top * down + first * along, 0)
            is_direct = (count == lanes) & (along == 1)
            into, stride = (corner, down) if is_direct else (tile, lanes)
            _compute(values.formula, values.left, values.width, own, tile, places, into, stride)
            for k in range(0 if is_direct else count):
                for i in range(len(own)):
                    corner[np.uint64(i * down + k * along)] = tile[np.uint64(i * lanes + k)]


@compiled
def fill_rows(values: Values, rows: Array, columns: Array, out: Array) -> None:
    """Do the same when called from Python."""
    tile, places = room_for(values)
    fill(values, rows, columns, out, tile, places)


@compiled
def multiply(
    values: Values, rows: Array, weights: Array, columns: Array, starts: Array, totals: Array
) -> None:
    """Add weights @ K[rows][:, columns] to `totals`, within tiles of rows and then across them.

    K has blocks along its diagonal. `starts` holds the first row and column of each, and the ends.
    """
    tile, places = room_for(values)
    lanes = count_in(tile)
    sums = part(tile, TILE_COLUMNS * lanes, lanes)
    is_table = values.formula.summand == TABLE
    for block in range(len(starts) - 1):
        last_row, last_column = starts[block + 1, 0], starts[block + 1, 1]
        for first in range(starts[block, 1], last_column, lanes):
            count = smaller(lanes, last_column - first)
            laid = part(columns, first, count)
            stride = count if is_table else lanes
            if not is_table:
                _lay_out(values.right, values.width, laid, tile, places)
            for top in range(starts[block, 0], last_row, TILE_COLUMNS):
                own = part(rows, top, smaller(TILE_COLUMNS, last_row - top))
                if is_table:
                    gather(part(values.left.entries, 0, 0), values.width, own, laid, tile)
                else:
                    _compute(
                        values.formula, values.left, values.width, own, tile, places, tile, lanes
                    )
                for v in range(len(weights)):
                    factors = part(weights, v * len(rows) + top, len(own))
                    total = filled(tile, 0.0)
                    for i in range(len(own)):
                        total = total + load(tile, i * stride) * factors[i]
                    store(sums, 0, total)
                    add_multiple(part(totals, v * len(columns) + first, count), 1.0, sums)


@compiled
def add_rows(
    table: Array, width: int, rows: Array, weights: Array, starts: Array, totals: Array
) -> None:
    """Add up weighted rows of a flat table in the same order, for each run that `starts` there.

    `totals` has an axis for the vectors of weights, one for the runs and one for the columns.
    """
    vectors, runs, n = totals.shape
    partial = np.empty(vectors * n, np.float64)
    for k in range(len(partial)):
        partial[k] = 0.0
    for run in range(runs):
        for i in range(starts[run], starts[run + 1]):
            ends_tile = (i + 1 - starts[run]) % TILE_COLUMNS == 0 or i + 1 == starts[run + 1]
            for v in range(vectors):
                sums = part(partial, v * n, n)
                add_multiple(sums, weights[v, i], part(table, rows[i] * width, n))
                if ends_tile:
                    add_multiple(part(totals, (v * runs + run) * n, n), 1.0, sums)
                    for k in range(n):
                        sums[k] = 0.0


@inner
def gather(table: Array, width: int, rows: Array, columns: Array, out: Array) -> None:
    """Copy these rows and columns of a flat table into `out`."""
    keep_apart()
    for i in range(len(rows)):
        row = part(table, rows[i] * width, width)
        copy = part(out, i * len(columns), len(columns))
        for k in range(len(columns)):
            copy[k] = row[np.uint64(columns[k])]  # unsigned, to spare the test for a negative one


@inner
def add_multiple(vector: Array, multiple: float, other: Array) -> None:
    """Add a multiple of the first entries of another vector."""
    keep_apart()
    for k in range(len(vector)):
        vector[k] += multiple * other[k]


@inner
def _lay_out(right: Flat, width: int, columns: Array, tile: Array, places: Array) -> None:
    """Fill the panel, which follows the tile.

    Of sparse rows it holds only the features that they store, after a line of zeros that stands for
    all others. Past the features, `places` holds the count of those lines and each one's feature.
    """
    keep_apart()
    entries, indices, pointers = right
    lanes = count_in(tile)
    panel = part(tile, _PANEL * lanes, 0)
    if not len(pointers):
        for j in range(width):
            line = part(panel, j * lanes, lanes)
            for k in range(len(columns)):
                line[k] = entries[np.uint64(columns[k] * width + j)]
        return

    for line in range(places[width]):
        places[places[width + 1 + line]] = 0
    lines = 0
    for k in range(len(columns)):
        for q in range(pointers[columns[k]], pointers[columns[k] + 1]):
            feature = indices[q]
            if not places[feature]:
                lines += 1
                places[feature] = lines
                places[width + lines] = feature
                store(panel, lines * lanes, filled(panel, 0.0))
            panel[places[feature] * lanes + k] = entries[q]
    places[width] = lines


@inner
def _compute(
    formula: Formula,
    left: Flat,
    width: int,
    rows: Array,
    tile: Array,
    places: Array,
    out: Array,
    stride: int,
) -> None:
    """Write the values of these rows against the panel, each `stride` entries after the last."""
    keep_apart()
    entries, indices, pointers = left
    lanes = count_in(tile)
    panel = part(tile, _PANEL * lanes, 0)
    zero = filled(panel, 0.0)
    last = len(rows) - 1

    if len(pointers) and formula.summand == PRODUCTS:
        for i in range(len(rows)):
            total = zero
            for q in range(np.uint64(pointers[rows[i]]), np.uint64(pointers[rows[i] + 1])):
                total = total + load(panel, places[np.uint64(indices[q])] * lanes) * entries[q]
            store(tile, i * lanes, total)
    elif formula.summand == PRODUCTS:
        for i in range(0, len(rows), 4):  # which share each load from the panel
            row_0 = part(entries, rows[i] * width, width)
            row_1 = part(entries, rows[smaller(i + 1, last)] * width, width)
            row_2 = part(entries, rows[smaller(i + 2, last)] * width, width)
            row_3 = part(entries, rows[smaller(i + 3, last)] * width, width)
            total_0 = total_1 = total_2 = total_3 = zero
            for j in range(width):
                line = load(panel, j * lanes)
                total_0 = total_0 + line * row_0[j]
                total_1 = total_1 + line * row_1[j]
                total_2 = total_2 + line * row_2[j]
                total_3 = total_3 + line * row_3[j]
            store(tile, i * lanes, total_0)
            store(tile, (i + 1) * lanes, total_1)
            store(tile, (i + 2) * lanes, total_2)
            store(tile, (i + 3) * lanes, total_3)
    else:
        is_squared = formula.summand == SQUARED_DIFFERENCES
        for i in range(len(rows)):
            row = part(entries, rows[i] * width, width)
            outside = 0.0
            if len(pointers):  # it is written out after the panel, but for features that this lacks
                lines = places[width] + 1
                written = part(panel, lines * lanes, lines)
                for j in range(lines):
                    written[j] = 0.0
                for q in range(pointers[rows[i]], pointers[rows[i] + 1]):
                    written[places[indices[q]]] = entries[q]
                    if not places[indices[q]]:
                        outside += entries[q] * entries[q] if is_squared else abs(entries[q])
                written[0] = 0.0
                row = written
            total = zero + outside
            for j in range(len(row)):
                difference = load(panel, j * lanes) - row[j]
                if is_squared:
                    total = total + difference * difference
                else:
                    total = total + at_least(difference, zero - difference)
            store(tile, i * lanes, total)

    for i in range(len(rows)):
        base = load(tile, i * lanes) * formula.scale + formula.shift
        value = exponential(base) if formula.degree == EXPONENTIAL else zero + 1.0
        for _ in range(formula.degree):
            value = value * base
        store(out, i * stride, value)
