"""What the readers of tables return: named columns, as numbers, dates, vectors or text."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NoReturn, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from svm_cvx.data.arrays import Array, Matrix
from svm_cvx.data.inputs import WHOLE_NUMBERS
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.tables import spelling

Kind = Literal["number", "date", "vector", "text", "empty"]

_SAMPLED_CELLS = 1_000  # enough to tell a column of numbers from one of text
_FEW_VALUES = 20  # so that 0, 1, 2 and 3+ can be categories, and lose nothing by it
_NAMES_SHOWN = 5  # in a note, however many columns it concerns
_DAY = 86_400_000_000  # microseconds


@dataclass(frozen=True, kw_only=True)
class Table:
    """A file's cells, in which a missing one is null.

    A file that declares its types is believed. Delimited text declares none, so it comes with
    `as_written`, which returns columns as the file spells them.
    """

    cells: pa.Table
    as_written: Callable[[list[str]], pa.Table] | None = None
    decimal: str | None = None  # the mark with which its numbers were read, if that is settled
    named: bool = True  # whether the names are the file's own
    notes: tuple[str, ...] = ()
    # The columns that the file itself gives a meaning.
    label: str | None = None
    index: tuple[str, ...] = ()
    categories: frozenset[str] = frozenset()
    flags: frozenset[str] = frozenset()  # whose two categories are 0 and 1

    @cached_property
    def types(self) -> dict[str, Any]:
        return {name: column.type for name, column in self.columns.items()}

    @cached_property
    def columns(self) -> dict[str, Any]:
        return dict(zip(self.cells.column_names, self.cells.columns, strict=True))

    def renamed(self, names: list[str]) -> Self:
        """Return the same table with these names for its columns."""
        if names == list(self.types):
            return self
        own = dict(zip(names, self.types, strict=True))
        renamed = replace(self, cells=self.cells.rename_columns(names))
        if not (written := self.as_written):
            return renamed

        def as_written(some: list[str]) -> pa.Table:
            return written([own[name] for name in some]).rename_columns(some)

        return replace(renamed, as_written=as_written)

    def kinds(self, names: list[str]) -> dict[str, Kind]:
        """Return what each of these columns holds."""
        kinds = {name: _kind_of(self.columns[name]) for name in names}
        if self.as_written and (worded := [name for name in names if kinds[name] == "text"]):
            kinds |= _judged(self.cells.select(worded))
        return kinds

    def with_numbers(self, names: list[str], usual: str) -> tuple[Self, str]:
        """Turn the text in these columns into numbers. Return the decimal mark too."""
        worded = [name for name in names if not is_numeric(self.types[name])]
        if nested := [name for name in worded if pa.types.is_nested(self.types[name])]:
            raise InvalidProblemError(f"column {nested[0]!r} must hold one number in each row.")
        cells = _joined(self.columns[name] for name in worded)
        has_commas = pc.any(pc.match_substring(cells, ",")).as_py()
        may_be_comma = False
        if self.as_written and not self.decimal and (has_commas or usual == ","):
            may_be_comma = True  # and then 1.234 may not be what Arrow took it for
            worded = names
            cells = _joined(self.as_written(names).columns) if names else cells
        if not worded:
            return self, self.decimal or "."

        def refuse(position: int, cause: str) -> NoReturn:
            column, row = divmod(position, len(self.cells))
            _refuse(row, worded[column], cells[position].as_py(), cause)

        decimal = (
            spelling.decimal_mark(cells, usual, refuse) if may_be_comma else self.decimal or "."
        )
        numbers = spelling.numbers_in(cells, len(worded), decimal, refuse)
        columns = self.columns | dict(zip(worded, numbers, strict=True))
        return replace(self, cells=pa.table(columns)), decimal

    def units(self, names: list[str]) -> dict[str, str]:
        """Return the currency or unit of each of these columns of numbers that has one."""
        worded = [name for name in names if is_text(self.types[name])]
        firsts = {name: self.columns[name].drop_null()[:1] for name in worded}
        filled = [name for name, first in firsts.items() if len(first)]
        forms = spelling.forms_of(_joined(firsts[name] for name in filled))
        return {name: form for name, form in zip(filled, forms, strict=True) if form}

    def numbers(self, names: list[str]) -> Matrix:
        """Return these numeric columns, with NaN in each missing cell."""
        numbers = np.empty((len(self.cells), len(names)))
        columns = self.cells.select(names)
        if not all(map(_is_real, {self.types[name] for name in names})):
            columns = columns.cast(pa.schema(dict.fromkeys(names, pa.float64())), safe=False)
        start = 0
        for batch in columns.to_batches() if names else ():
            numbers[start : start + len(batch)] = batch.to_tensor(null_to_nan=True).to_numpy()
            start += len(batch)
        return numbers

    def require_exact(self, names: list[str], numbers: Array, *, is_training: bool) -> None:
        """Refuse infinity in these columns and, to train on, an integer that float64 rounds."""
        is_large = (numbers >= WHOLE_NUMBERS) | (numbers <= -WHOLE_NUMBERS)
        for j in np.flatnonzero(is_large.any(axis=0)) if is_large.any() else ():
            name = names[j]
            for row, cell in self.texts(name)[is_large[:, j]].items():
                if np.isinf(numbers[row, j]):
                    _refuse(row, name, cell, ". Count it as missing with ⟦the argument na_values⟧.")
                if is_training and cell.lstrip("+-").isdecimal() and int(cell) != float(cell):
                    advice = "Subtract an offset, or leave it out with ⟦the argument drop⟧."
                    _refuse(row, name, int(cell), f", which float64 would round. {advice}")

    def days(self, name: str, day_first: bool | None) -> tuple[Array, bool | None]:
        """Return a column's dates as days since 1970, and whether their days come first."""
        column = self.columns[name]
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return spelling.days_since_1970(column.to_pandas(date_as_object=False)), day_first
        if pa.types.is_temporal(column.type):
            ticks = pa.time64("us") if pa.types.is_time(column.type) else pa.duration("us")
            return column.cast(ticks, safe=False).cast(pa.int64()).to_numpy() / _DAY, day_first
        texts = self.texts(name)
        return spelling.days_in(
            texts, day_first, lambda row, cause: _refuse(row, name, texts[row], cause)
        )

    def vectors(self, name: str, length: int | None) -> Array:
        """Return a column of lists as a matrix. They must be as long as the first, or `length`."""
        column = self.columns[name]
        if _kind_of(column) not in ("vector", "empty"):
            raise InvalidProblemError(f"column {name!r} must hold lists of numbers.")
        lists = column.cast(pa.large_list(pa.float64()))
        lengths = pc.list_value_length(lists).to_numpy()
        is_present = ~np.isnan(lengths)
        length = length or int(lengths[is_present.argmax()])
        if (is_odd := is_present & (lengths != length)).any():
            raise InvalidProblemError(
                f"row {is_odd.argmax() + 1}, column {name!r} has a list of "
                f"{lengths[is_odd.argmax()]:g} numbers, where {length} are expected."
            )
        matrix = np.full((len(column), length), np.nan)
        matrix[is_present] = pc.list_flatten(lists).to_numpy().reshape(is_present.sum(), length)
        return matrix

    def texts(self, name: str) -> pd.Series:
        """Return a column as text, with a gap for each missing cell."""
        column = self.columns[name]
        if self.as_written and not is_text(column.type):
            column = self.as_written([name])[name]
        values = column.to_pandas(integer_object_nulls=True)
        return values if is_text(column.type) else values.dropna().astype(str).reindex(values.index)


def is_numeric(kind: Any) -> bool:
    """Say whether an Arrow type holds numbers, or nothing at all."""
    types = pa.types
    return bool(_is_real(kind) or types.is_boolean(kind) or types.is_null(kind))


def is_text(kind: Any) -> bool:
    """Say whether an Arrow type holds text."""
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def whole_labels(labels: Array) -> Array:
    """Return labels that are whole numbers as integers."""
    whole = np.all(np.abs(labels) < WHOLE_NUMBERS) and np.all(labels == np.round(labels))
    return labels.astype(np.int64) if whole else labels


def listed(names: Iterable[str]) -> str:
    """Return the first few names, for a note."""
    names = list(names)
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _is_real(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _kind_of(column: Any) -> Kind:
    kind = column.type
    if column.null_count == len(column):
        return "empty"
    if is_numeric(kind):
        return "number"
    if pa.types.is_temporal(kind):
        return "date"
    has_lists = pa.types.is_nested(kind) and hasattr(kind, "value_type")
    return "vector" if has_lists and is_numeric(kind.value_type) else "text"


def _judged(cells: pa.Table) -> dict[str, Kind]:
    """A column holds numbers of one unit, or dates, if at least half its cells do."""
    present = [column.drop_null() for column in cells.columns]
    samples = [column[:: len(column) // _SAMPLED_CELLS + 1] for column in present]
    texts = _joined(samples)
    sample = pd.DataFrame(
        {
            "column": np.repeat(cells.column_names, list(map(len, samples))),
            "text": texts.to_pandas(),
            "form": spelling.forms_of(texts),
        }
    )
    columns = sample.groupby("column").agg(size=("text", "size"), values=("text", "nunique"))
    counts = sample.value_counts(["column", "form"]).reset_index().drop_duplicates("column")
    commonest = counts.join(columns, on="column")
    others = commonest["size"] - commonest["count"]
    is_few = (commonest["values"] <= _FEW_VALUES) & (2 * commonest["values"] <= commonest["size"])
    are_categories = is_few & (others > 1)  # a single stray cell is more likely a slip
    is_partial = (commonest["form"] == spelling.PART_OF_DATE) & (others > 0)
    settled = commonest[(others <= commonest["count"]) & ~are_categories & ~is_partial]
    return {
        name: "date" if form in (spelling.DATE, spelling.PART_OF_DATE) else "number"
        for name, form in zip(settled["column"], settled["form"], strict=True)
    }


def _joined(columns: Iterable[Any]) -> Any:
    """Return the columns as one array of text, so that one call reads them all."""
    chunks = [chunk for column in columns for chunk in column.cast(pa.large_string()).chunks]
    return pa.chunked_array(chunks, pa.large_string()).combine_chunks()


def _refuse(row: int, name: str, cell: str | int, cause: str) -> NoReturn:
    raise InvalidProblemError(f"row {row + 1}, column {name!r} holds {cell!r}{cause}")
