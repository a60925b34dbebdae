"""A fit as plain data, in which its solutions hold nothing that they have in common.

Pairs of classes share their rows. So each row's label, its cost and, if it is a support vector, its
features stand once for the whole fit, and each solution takes its own part of them. Of alpha, only
the entries that are not zero are kept. Files and pickles hold a fit in this form, and so does a
large one in memory.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from svm_cvx.core.scoring import Predictor
from svm_cvx.core.solution import Result, Solution, is_support, record_of, used_rows
from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import NotKnownError
from svm_cvx.estimators.entries import (
    UNKNOWN,
    Entry,
    build_certificate,
    build_predictor,
    build_solution,
    describe_solution,
)
from svm_cvx.estimators.multiclass import JOINT, MULTILABEL, REST_AND_ONE, Fit, Rows, sides_of

LEFT_OUT = -1  # in the place of the position of a row's class, if that has no weight

# The fit holds each of these, and a solution only a value that differs.
_USUALLY_SHARED = ("columns", "column_names", "kernel", "centre", "piecewise_linear", "tube")
_BY_ROW = ("classes", "labels", "vectors")


def entry_of(fit: Fit, shape: tuple[int, int]) -> Entry:
    """Return the keys of a fit on an X of this shape, but for its support vectors."""
    entries = [describe_solution(result.solution) for result in fit.results]
    keys = pooled(entries, fit.rows, fit.classes, fit.scheme, shape)
    return keys | {"class_weight": fit.class_weight}


def pooled(
    entries: list[Entry], rows: Rows, classes: Array | None, scheme: str, shape: tuple[int, int]
) -> Entry:
    """Do the same, given the entries of its solutions."""
    count, columns = shape
    shared = {key: entries[0][key] for key in _USUALLY_SHARED} | {"columns": columns}
    costs = np.zeros(count)
    for entry, index in zip(entries, rows, strict=True):
        costs[_selection(index)] = entry["costs"]
    own_costs = (costs[_selection(index)] for index in rows)
    return shared | {
        "rows": count,
        "classes": classes,
        "scheme": scheme,
        "labels": None if classes is None else _labels(entries, rows, classes, scheme, count),
        "costs": float(costs[0]) if (costs == costs[0]).all() else costs,
        "solutions": [_own_part(*each, shared) for each in zip(entries, own_costs, strict=True)],
    }


def without_margins(fit: Entry) -> Entry:
    """Return a fit that keeps no number for each row of each problem, nor any target."""
    tube = fit["tube"] and fit["tube"] | {"targets": None}
    return fit | {"tube": tube, "solutions": [own | {"margins": None} for own in fit["solutions"]]}


def without_proof(fit: Entry) -> Entry:
    """Return only the keys of a fit that prediction needs."""
    if "solutions" not in fit:
        return fit
    predictors = []
    for own, result, index in zip(fit["solutions"], *_results_and_rows(fit), strict=True):
        kept = {key: own[key] for key in ("w", "b", "rho", *_USUALLY_SHARED) if key in own}
        if result.has_kernel:
            kept |= {"used": result.used(index), "weights": result.predictor.weights}
        predictors.append(kept | {"certified": result.certified})
    has_kernel = any("used" in own for own in predictors)
    return {key: fit[key] for key in (*_USUALLY_SHARED, "rows", "classes", "scheme")} | {
        "tube": fit["tube"] and fit["tube"] | {"targets": None},
        "vectors": fit["vectors"] if has_kernel else None,
        "predictors": predictors,
    }


def fit_of(entry: Entry) -> Fit:
    """Return the fit that an entry holds. Each solution is built only when it is asked for."""
    results, rows = _results_and_rows(entry)
    return Fit(
        classes=entry["classes"],
        class_weight=entry.get("class_weight"),
        scheme=entry["scheme"],
        rows=rows,
        results=results,
        entry=entry,
    )


def pooled_vectors(entries: list[Entry], rows: Rows, support: Array, vectors: Matrix) -> Entry:
    """Return the rows of `support`, and any more that a kernel refers to, in order and once."""
    numbers = [support]
    parts = [vectors]
    for entry, index in zip(entries, rows, strict=True):
        if entry["vectors"] is None:
            continue
        used = used_rows(entry["alpha"], index)
        if len(places := np.flatnonzero(~np.isin(used, np.concatenate(numbers)))):
            numbers.append(used[places])
            parts.append(entry["vectors"][places])
    joined = np.concatenate(numbers)
    order = np.argsort(joined)
    return {"numbers": joined[order], "rows": arrays.stack(parts)[order]}


def vectors_at(vectors: Entry, wanted: Array) -> Matrix:
    """Return the stored rows with these numbers."""
    places = np.searchsorted(vectors["numbers"], wanted)
    if not np.array_equal(vectors["numbers"][places], wanted):
        raise ValueError("it lacks a support vector")
    return vectors["rows"][places].astype(float, copy=False)


def _results_and_rows(fit: Entry) -> tuple[list[Result], Rows]:
    if "solutions" not in fit:
        return [_Unproved(fit, own) for own in fit["predictors"]], [None] * len(fit["predictors"])
    rows = _ProblemRows(fit)
    if len(rows) != len(fit["solutions"]):
        raise ValueError("its solutions are not one for each problem")
    return [_Pooled(fit, rows, number) for number in range(len(rows))], rows


class _ProblemRows(Sequence[Array | None]):
    """Each problem's row numbers, or None for all, as they follow from the labels."""

    def __init__(self, fit: Entry) -> None:
        self._fit = fit
        is_one = fit["classes"] is None or fit["scheme"] == JOINT
        self._sides = [(None, 0)] if is_one else sides_of(fit["scheme"], fit["classes"])

    def __len__(self) -> int:
        return len(self._sides)

    def __getitem__(self, number: Any) -> Any:
        negative, positive = self._sides[number]
        labels = self._fit["labels"]
        if negative is None:
            is_part = self._fit["scheme"] == JOINT and LEFT_OUT in labels
            return np.flatnonzero(labels != LEFT_OUT) if is_part else None
        if len(self._sides) == 1 and LEFT_OUT not in labels:
            return None
        return np.flatnonzero((labels == negative) | (labels == positive))

    def classes_of(self, number: int, index: Array | None) -> Entry:
        """Return a problem's classes, and the positions among them of its rows, `index`."""
        fit = self._fit
        if fit["classes"] is None:
            return {"classes": None, "labels": None}
        own = fit["labels"][_selection(index)]
        negative, positive = self._sides[number]
        if fit["scheme"] == JOINT:
            return {"classes": fit["classes"], "labels": own}
        if fit["scheme"] == MULTILABEL:
            return {"classes": REST_AND_ONE, "labels": own[:, positive].copy()}
        pair = REST_AND_ONE if negative is None else fit["classes"][[negative, positive]]
        return {"classes": pair, "labels": np.where(own == UNKNOWN, UNKNOWN, own == positive)}


class _Stored(Result):
    """A result that is one entry of a pooled fit."""

    def __init__(self, fit: Entry, own: Entry, *, certified: bool) -> None:
        self._fit = fit
        self._own = own
        self.certified = certified
        self.b = own["b"]
        self.rho = own["rho"]
        self.has_kernel = own["w"] is None

    def _entry(self) -> Entry:
        return {key: self._fit[key] for key in (*_USUALLY_SHARED, "classes")} | self._own

    def _vectors(self, used: Any) -> Matrix:
        is_kept = self.has_kernel and self._fit["vectors"]
        return vectors_at(self._fit["vectors"], used) if is_kept else None


class _Pooled(_Stored):
    """It keeps nothing that it builds."""

    def __init__(self, fit: Entry, rows: _ProblemRows, number: int) -> None:
        own = fit["solutions"][number]
        super().__init__(fit, own, certified=build_certificate(own["certificate"]).holds)
        self._rows = rows
        self._number = number

    @property
    def alpha(self) -> Array:
        sparse = self._own["alpha"]
        alpha = np.zeros(sparse["shape"])
        alpha.ravel()[sparse["places"]] = sparse["values"]
        return alpha

    @property
    def solution(self) -> Solution:  # type: ignore[override]
        fit = self._fit
        index = self._rows[self._number]
        alpha = self.alpha
        entry = self._entry() | self._rows.classes_of(self._number, index) | {"alpha": alpha}
        if "costs" not in entry:
            entry["costs"] = np.broadcast_to(fit["costs"], fit["rows"])[_selection(index)]
        elif isinstance(entry["costs"], list):
            entry["costs"] = np.take(entry["costs"], entry["labels"])
        entry["vectors"] = self._vectors(used_rows(alpha, index))
        if self.has_kernel and fit["scheme"] == "ovr":
            # Were such a row of this class, its alpha here would have told the class.
            entry["labels"][(entry["labels"] == UNKNOWN) & (alpha != 0)] = 0
        return build_solution(entry)

    @property
    def is_support(self) -> Array:
        return np.asarray(is_support(self.solution))

    @property
    def predictor(self) -> Predictor:
        return record_of(self.solution).predictor


class _Unproved(_Stored):
    """The result of a model that was saved without its proof. It has only a predictor."""

    def __init__(self, fit: Entry, own: Entry) -> None:
        super().__init__(fit, own, certified=own["certified"])

    @property
    def solution(self) -> Solution:  # type: ignore[override]
        raise NotKnownError(
            "This model was saved with ⟦proof=False⟧, so it holds only what prediction needs. For "
            "its solutions, its support vectors or proved labels, or to verify or export it, save "
            "it with its proof."
        )

    @cached_property
    def predictor(self) -> Predictor:
        own = self._own
        entry = self._entry() | {"vectors": self._vectors(own.get("used"))}
        return build_predictor(entry, own.get("used"), own.get("weights"))

    def used(self, index: Array | None) -> Array:
        return np.asarray(self._own["used"])


def _own_part(entry: Entry, usual_costs: Array, shared: Entry) -> Entry:
    def is_held_by_the_fit(key: str) -> bool:
        return key in _BY_ROW or (key in shared and _same(entry[key], shared[key]))

    own = {key: value for key, value in entry.items() if not is_held_by_the_fit(key)}
    alpha = entry["alpha"]
    places = np.flatnonzero(alpha)
    own["alpha"] = {
        "shape": list(alpha.shape),
        "places": places.astype(np.min_scalar_type(alpha.size)),
        "values": alpha.ravel()[places],
    }
    costs = own.pop("costs")
    if not np.array_equal(costs, usual_costs):  # the problem weighs its two sides in its own way
        by_side = costs[[entry["labels"].argmin(), entry["labels"].argmax()]]
        own["costs"] = by_side.tolist() if _same(by_side[entry["labels"]], costs) else costs
    return own


def _labels(entries: list[Entry], rows: Rows, classes: Array, scheme: str, count: int) -> Array:
    if scheme == MULTILABEL:
        return np.column_stack([entry["labels"] for entry in entries])
    labels = np.full(count, LEFT_OUT, np.min_scalar_type(-len(classes) - 1))
    if scheme == JOINT:
        labels[_selection(rows[0])] = entries[0]["labels"]
        return labels
    for entry, index, sides in zip(entries, rows, sides_of(scheme, classes), strict=True):
        numbers = np.arange(count) if index is None else index
        for side, position in enumerate(sides):
            if position is not None:
                labels[numbers[entry["labels"] == side]] = position
        is_new = labels[numbers] == LEFT_OUT
        labels[numbers[is_new & (entry["labels"] == UNKNOWN)]] = UNKNOWN
    return labels


def _selection(index: Array | None) -> Any:
    return slice(None) if index is None else index


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    return first is second or bool(first == second)
