"""The entries of an estimator's solutions, with what they have in common held once.

Pairs of classes share their rows. So each row's label, its cost and, if it is a support vector, its
features stand once for the whole fit, and each solution takes its own part of them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.estimators.multiclass import REST_AND_ONE, Rows, sides_in, sides_of, used_rows

Entry = dict[str, Any]

# In the place of the position of a row's class.
LEFT_OUT = -1  # its class has no weight
UNKNOWN = -2  # the model was first stored by a release that kept no labels

# The fit holds each of these, and a solution only a value that differs.
_USUALLY_SHARED = ("columns", "column_names", "kernel", "centre", "piecewise_linear", "tube")
_BY_ROW = ("classes", "labels", "costs", "vectors")


def pooled(
    entries: list[Entry], rows: Rows, classes: Array | None, shape: tuple[int, int]
) -> Entry:
    """Return the keys of a fit on an X of this shape, but for its support vectors."""
    count, columns = shape
    shared = {key: entries[0][key] for key in _USUALLY_SHARED} | {"columns": columns}
    costs = np.zeros(count)
    for entry, index in zip(entries, rows, strict=True):
        costs[_selection(index)] = entry["costs"]
    return shared | {
        "classes": classes,
        "against_the_rest": len(rows) > 1 and rows[0] is None,
        "labels": None if classes is None else _labels(entries, rows, classes, count),
        "costs": costs,
        "solutions": [_own_part(entry, shared) for entry in entries],
    }


def pooled_vectors(entries: list[Entry], rows: Rows, support: Array, vectors: Matrix) -> Entry:
    """Return the rows of `support`, and any more that a kernel refers to, in order and once."""
    numbers = [support]
    parts = [vectors]
    seen = set(support.tolist())
    for entry, index in zip(entries, rows, strict=True):
        if entry["vectors"] is None:
            continue
        used = used_rows(entry["alpha"], index)
        if places := [place for place, row in enumerate(used.tolist()) if row not in seen]:
            numbers.append(used[places])
            parts.append(entry["vectors"][places])
            seen.update(numbers[-1].tolist())
    joined = np.concatenate(numbers)
    order = np.argsort(joined)
    return {"numbers": joined[order], "rows": arrays.stack(parts)[order]}


def unpooled(fit: Entry) -> Iterator[tuple[Array | None, Entry]]:
    """Yield each solution's row numbers, or None for all, and its whole entry."""
    shared = {key: fit[key] for key in _USUALLY_SHARED}
    for (index, of_classes), own in zip(_problems(fit), fit["solutions"], strict=True):
        entry = shared | own | of_classes
        entry["costs"] = fit["costs"][_selection(index)]
        entry["vectors"] = None
        if entry["w"] is None and fit["vectors"]:
            entry["vectors"] = vectors_at(fit["vectors"], used_rows(entry["alpha"], index))
        if entry["w"] is None and fit["against_the_rest"]:
            # Were such a row of this class, its alpha here would have told the class.
            entry["labels"][(entry["labels"] == UNKNOWN) & (entry["alpha"] != 0)] = 0
        yield index, entry


def vectors_at(vectors: Entry, wanted: Array) -> Matrix:
    """Return the stored rows with these numbers."""
    places = np.searchsorted(vectors["numbers"], wanted)
    if not np.array_equal(vectors["numbers"][places], wanted):
        raise ValueError("it lacks a support vector")
    return vectors["rows"][places]


def _own_part(entry: Entry, shared: Entry) -> Entry:
    def is_held_by_the_fit(key: str) -> bool:
        return key in _BY_ROW or (key in shared and _same(entry[key], shared[key]))

    return {key: value for key, value in entry.items() if not is_held_by_the_fit(key)}


def _labels(entries: list[Entry], rows: Rows, classes: Array, count: int) -> Array:
    labels = np.full(count, LEFT_OUT, np.int32)
    for entry, index, sides in zip(entries, rows, sides_in(rows, classes), strict=True):
        numbers = np.arange(count) if index is None else index
        for side, position in enumerate(sides):
            if position is not None:
                labels[numbers[entry["labels"] == side]] = position
        is_new = labels[numbers] == LEFT_OUT
        labels[numbers[is_new & (entry["labels"] == UNKNOWN)]] = UNKNOWN
    return labels


def _problems(fit: Entry) -> Iterator[tuple[Array | None, Entry]]:
    """Yield each problem's rows, with its two classes and its rows' positions among those."""
    classes = fit["classes"]
    labels = fit["labels"]
    if classes is None:
        yield None, {"classes": None, "labels": None}
        return
    for negative, positive in sides_of("ovr" if fit["against_the_rest"] else "ovo", classes):
        index = None
        if negative is not None and (len(classes) > 2 or LEFT_OUT in labels):
            index = np.flatnonzero((labels == negative) | (labels == positive))
        own = labels[_selection(index)]
        pair = REST_AND_ONE if negative is None else classes[[negative, positive]]
        yield index, {"classes": pair, "labels": np.where(own == UNKNOWN, UNKNOWN, own == positive)}


def _selection(index: Array | None) -> Any:
    return slice(None) if index is None else index


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    return first is second or bool(first == second)
