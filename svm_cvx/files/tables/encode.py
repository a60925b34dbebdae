"""Turning a table's columns into features, labels and keys."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from svm_cvx.data import arrays
from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.tables import categories
from svm_cvx.files.tables.columns import (
    MAX_CATEGORIES,
    Roles,
    aligned,
    choose_columns,
    notes_on_keys,
    roles_like,
)
from svm_cvx.files.tables.dataset import Dataset, Encoding, Known, ReadOptions
from svm_cvx.files.tables.spelling import numbers_among
from svm_cvx.files.tables.table import Kind, Table, listed, whole_labels

_DENSE_ENTRIES = 50_000_000  # 400 MB; one-hot columns that would need more stay sparse


def encode(table: Table, options: ReadOptions, known: Known) -> Dataset:
    """Choose the columns' roles, by the options or as the training file had them, and read them."""
    if not len(table.cells):
        raise InvalidProblemError("it has no complete row of data.")
    like = known.encoding
    notes = list(table.notes)
    if like:
        table = aligned(table, like)
        roles = roles_like(table, like, is_training=known.is_training)
    else:
        roles = _without_empty_columns(choose_columns(table, options, known), notes)
        notes += notes_on_keys([key for key in roles.keys if key != roles.group])
    values = _Values(table, roles, options, like or Encoding())

    gaps = values.gaps()
    keeps_every_row = options.missing != "drop" and not known.is_training
    if like and keeps_every_row and roles.label in gaps:  # new rows can be scored without labels
        del gaps[roles.label]
        roles = replace(roles, label=None)
    kept = _rows_to_keep(gaps, roles, len(table.cells), options.missing, notes)
    values.keep(kept)

    encoding = like or _encoding(table, roles, values, options)
    X = _features(values, encoding, notes)
    y = _labels(values, roles, known, notes) if roles.label else None
    means = _means(X, known) if options.missing == "impute" else None
    if count := sum(kept[rows].sum() for name, rows in gaps.items() if name in roles.kinds):
        notes.append(f"Filled in {count:,} missing cells with the training rows' means.")
    ids = pd.DataFrame({key: table.texts(key) for key in roles.keys})
    return Dataset(
        X=X,
        y=y,
        rows=np.flatnonzero(kept) + 1,
        ids=ids[kept].reset_index(drop=True) if roles.keys else None,
        notes=tuple(notes),
        _encoding=encoding,
        _means=means,
        _weights=_weights(values, roles.weight, kept) if roles.weight else None,
    )


class _Values:
    """The cells of the columns that are used. A missing one is NaN."""

    def __init__(self, table: Table, roles: Roles, options: ReadOptions, like: Encoding) -> None:
        kinds = roles.kinds | _other_kinds(table, roles, like)
        numeric = [name for name, kind in kinds.items() if kind == "number"]
        self.units = table.units(numeric)
        table, self.decimal = table.with_numbers(numeric, like.decimal)
        _require_same_units(self.units, like)
        self._table = table
        self._marks = options.na_values
        self._is_training = not like.features
        self.names = [name for name in numeric if name in roles.kinds]
        self.numbers = self._numbers(self.names)  # of those features, in one matrix
        self.others: dict[str, Any] = {}
        self.day_first: dict[str, bool | None] = {}
        for name, kind in kinds.items():
            if kind == "date":
                self.others[name], self.day_first[name] = table.days(name, like.dates.get(name))
            elif kind == "vector":
                self.others[name] = self._with_gaps(table.vectors(name, like.lengths.get(name)))
            elif kind != "number":
                self.others[name] = categories.without(table.texts(name), self._marks)
            elif name not in roles.kinds:
                self.others[name] = arrays.dense(self._numbers([name])).ravel()

    def gaps(self) -> dict[str, Array]:
        """Return the rows of the missing cells, for each column that has any."""
        if sp.issparse(self.numbers):
            entries = sp.coo_array(self.numbers)
            rows, columns = (index[np.isnan(entries.data)] for index in entries.coords)
        else:
            rows, columns = np.divmod(np.flatnonzero(np.isnan(self.numbers)), len(self.names))
        places = pd.Series(rows).groupby(columns).indices
        gaps = {self.names[column]: rows[own] for column, own in places.items()}
        for name, column in self.others.items():
            are_missing = np.asarray(pd.isna(column)).reshape(len(column), -1).any(axis=1)
            if are_missing.any():
                gaps[name] = np.flatnonzero(are_missing)
        return gaps

    def keep(self, rows: Array) -> None:
        """Leave out all but the marked rows."""
        if not rows.all():
            self.numbers = self.numbers[rows]
            self.others = {name: column[rows] for name, column in self.others.items()}

    def _numbers(self, names: list[str]) -> Matrix:
        numbers = self._with_gaps(self._table.numbers(names))
        if not sp.issparse(numbers):
            self._table.require_exact(names, numbers, is_training=self._is_training)
        return numbers

    def _with_gaps(self, numbers: Matrix) -> Matrix:
        """Put NaN in the place of each number that marks a missing cell."""
        entries = numbers.data if sp.issparse(numbers) else numbers
        if len(marks := numbers_among(self._marks)):
            entries[np.isin(entries, marks)] = np.nan
        return numbers


def _require_same_units(units: dict[str, str], like: Encoding) -> None:
    for name, unit in units.items():
        if like.units.get(name, unit) != unit:
            raise InvalidProblemError(
                f"column {name!r} is in {unit!r}, but was in {like.units[name]!r} in training. "
                "Convert it."
            )


def _other_kinds(table: Table, roles: Roles, like: Encoding) -> dict[str, Kind]:
    """Return how to read the label, the weights and the groups."""
    kinds: dict[str, Kind] = {}
    if label := roles.label:
        [kind] = table.kinds([label]).values()
        is_named = label in roles.as_spelled - table.categories or label in table.flags
        is_text = like.text_label if like.features and kind == "number" else is_named
        kinds[label] = "number" if kind == "number" and not is_text else "text"
    if roles.weight:
        kinds[roles.weight] = "number"
    if roles.group:
        kinds[roles.group] = "text"
    return kinds


def _without_empty_columns(roles: Roles, notes: list[str]) -> Roles:
    kinds: dict[str, Kind] = {name: kind for name, kind in roles.kinds.items() if kind != "empty"}
    if not kinds:
        raise InvalidProblemError("it has no feature with a value in any row.")
    if empty := [name for name in roles.kinds if name not in kinds]:
        notes.append(f"Left out the empty columns: {listed(empty)}.")
    return replace(roles, kinds=kinds)


def _rows_to_keep(
    gaps: dict[str, Array], roles: Roles, count: int, missing: str, notes: list[str]
) -> Array:
    """Mark the rows that stay. Only a feature can be filled in."""
    fatal = {
        name: rows for name, rows in gaps.items() if missing != "impute" or name not in roles.kinds
    }
    kept = np.ones(count, bool)
    for rows in fatal.values():
        kept[rows] = False
    if fatal and missing == "error":
        name = min(fatal, key=lambda name: fatal[name].min())
        raise InvalidProblemError(
            f"row {fatal[name].min() + 1}, column {name!r} is missing. Leave out the "
            f'{(~kept).sum()} incomplete rows with ⟦missing="drop"⟧, fill them in with '
            '⟦missing="impute"⟧, or leave out the column with ⟦the argument drop⟧.'
        )
    if not kept.any():
        raise InvalidProblemError("it has no complete row of data.")
    if fatal:
        lacking = [role for role in ("label", "weight", "group") if getattr(roles, role) in fatal]
        cause = "missing cells" if missing == "drop" else f"no {' or '.join(lacking)}"
        notes.append(f"Dropped {(~kept).sum()} rows with {cause}.")
    return kept


def _encoding(table: Table, roles: Roles, values: _Values, options: ReadOptions) -> Encoding:
    """Return what a training file settles for all later ones."""
    features: dict[str, list[str] | None] = dict.fromkeys(roles.kinds)
    spellings = {}
    for name in (name for name, kind in roles.kinds.items() if kind == "text"):
        as_spelled = name in roles.as_spelled
        found = categories.categories_of(values.others[name], name, as_spelled=as_spelled)
        features[name] = distinct = sorted(set(found.values()))
        if len(distinct) > MAX_CATEGORIES:
            raise InvalidProblemError(
                f"column {name!r} has {len(distinct):,} distinct texts, and the limit for one-hot "
                f"encoding is {MAX_CATEGORIES:,}. Leave it out with ⟦drop={name!r}⟧."
            )
        if others := {text: category for text, category in found.items() if text != category}:
            spellings[name] = others
    vectors = [name for name, kind in roles.kinds.items() if kind == "vector"]
    return Encoding(
        features=features,
        columns=list(table.types),
        label=roles.label,
        named=table.named,
        text_label=isinstance(values.others.get(roles.label or ""), pd.Series),
        dates=values.day_first,
        lengths={name: values.others[name].shape[1] for name in vectors},
        flags=[name for name in values.names if name in table.flags],
        spellings=spellings,
        keys=roles.keys,
        weight=roles.weight,
        group=roles.group,
        units=values.units,
        decimal=values.decimal,
        na_values=list(options.na_values),
    )


def _features(values: _Values, encoding: Encoding, notes: list[str]) -> Matrix:
    """Return X, with NaN in each feature of a missing cell."""
    others = [name for name in encoding.features if name in values.others]
    if not others:
        return values.numbers
    parts = [values.numbers]
    unseen = []
    for name in others:
        column = values.others[name]
        if (known := encoding.features[name]) is None:
            parts.append(column.reshape(len(column), -1))
            continue
        codes = categories.codes_of(column, known)
        gaps = column.isna().to_numpy()
        parts.append(categories.one_hot(codes, gaps, len(known)))
        unseen += [f"{text!r} in {name}" for text in column[(codes < 0) & ~gaps][:1]]
    notes += _notes_on_features(encoding, unseen)

    places = {name: place for place, name in enumerate(encoding.features)}
    widths = [1] * len(values.names) + [part.shape[1] for part in parts[1:]]
    owners = np.repeat([places[name] for name in values.names + others], widths)
    order = np.argsort(owners, kind="stable")
    has_text = any(encoding.features.values())
    is_large = has_text and sum(math.prod(part.shape) for part in parts) > _DENSE_ENTRIES
    if is_large or sp.issparse(values.numbers):
        X = sp.hstack([sp.csr_array(part) for part in parts], format="csr")
        return X[:, order].sorted_indices()
    return np.hstack([arrays.dense(part) for part in parts]).take(order, axis=1)


def _notes_on_features(encoding: Encoding, unseen: list[str]) -> list[str]:
    lists = {
        "One-hot encoded the text columns": [n for n, known in encoding.features.items() if known],
        "Merged the texts that differ only in case in": list(encoding.spellings),
        "Kept these apart": [
            f"{text!r} in {name}"
            for name, known in encoding.features.items()
            for text in (categories.look_alikes(known) if known else ())
        ],
        "Turned dates into days since 1970 in": list(encoding.dates),
        "Values not seen in training count as no category, such as": unseen,
    }
    return [f"{note}: {listed(names)}." for note, names in lists.items() if names]


def _labels(values: _Values, roles: Roles, known: Known, notes: list[str]) -> Array:
    name = str(roles.label)
    column = values.others[name]
    if not isinstance(column, pd.Series):
        return whole_labels(column)
    if known.encoding:
        classes = [] if known.classes is None else list(map(str, known.classes))
        codes = categories.codes_of(column, classes)
        return np.where(codes < 0, column.to_numpy(dtype=str), np.array([*classes, ""])[codes])
    found = categories.categories_of(column, name, as_spelled=name in roles.as_spelled)
    if others := [f"{text!r} for {label!r}" for text, label in found.items() if text != label]:
        notes.append(f"Among the labels, took {listed(others)}.")
    if alike := categories.look_alikes(found.values()):
        notes.append(f"Kept these labels apart: {listed(map(repr, alike))}.")
    codes, texts = pd.factorize(column)
    return np.asarray(np.array([found[text] for text in texts])[codes])


def _weights(values: _Values, name: str, kept: Array) -> Array:
    weights: Array = values.others[name]
    if (weights < 0).any():
        row = np.flatnonzero(kept)[np.argmax(weights < 0)] + 1
        raise InvalidProblemError(f"row {row}, column {name!r} holds a weight below zero.")
    return weights


def _means(X: Matrix, known: Known) -> Array:
    """Return what fills each feature's missing cells."""
    from svm_cvx.files.models.steps import mean_imputer

    if known.means is None:
        return np.asarray(mean_imputer().fit(X).statistics_)
    if len(known.means) != X.shape[1]:
        raise InvalidProblemError(
            f"it has {X.shape[1]} features, but the model was trained on {len(known.means)}."
        )
    return known.means
