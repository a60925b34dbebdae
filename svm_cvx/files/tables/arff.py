"""ARFF, the format of Weka, OpenML and KEEL, read by liac-arff."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import arff
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from svm_cvx.data.arrays import Matrix
from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.tables.table import Kind, Table

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_COMMENT_OR_LAST_COMMA = re.compile(rf"({_QUOTED})|(?:^|,?\s+|,)%.*|,\s*$")
_BLANKS_BETWEEN_VALUES = re.compile(rf"({_QUOTED}|[^\s,]+)\s+(?=[^\s,])|({_QUOTED}|[^\s,]+)")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\w*)\s*(.*)", re.IGNORECASE)
# Weka takes any number for an integer, which the library would truncate. It has no dates.
_TYPES = {"integer": "numeric", "date": "string"}
_JAVA_DATES = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "dd": "%d"}
_JAVA_DATES |= {"HH": "%H", "mm": "%M", "ss": "%S", "SSS": "%f", "Z": "%z", "'": "", '"': ""}
_FLAG = ["0", "1"]


@dataclass(frozen=True, kw_only=True)
class _SparseTable(Table):
    """Its numeric columns are in `entries`, and stand empty in `cells`."""

    entries: Matrix
    positions: dict[str, int]

    def renamed(self, names: list[str]) -> Self:
        pairs = enumerate(zip(self.types, names, strict=True))
        positions = {name: j for j, (own, name) in pairs if own in self.positions}
        return replace(super().renamed(names), positions=positions)

    def kinds(self, names: list[str]) -> dict[str, Kind]:
        return super().kinds(names) | {name: "number" for name in names if name in self.positions}

    def numbers(self, names: list[str]) -> Matrix:
        if not all(name in self.positions for name in names):
            raise InvalidProblemError("a column that was numeric in training is text here.")
        return sp.csr_array(self.entries[:, [self.positions[name] for name in names]])

    def texts(self, name: str) -> pd.Series:
        if name not in self.positions:
            return super().texts(name)
        numbers = pd.Series(self.numbers([name]).toarray().ravel())
        return numbers.map("{:.17g}".format, na_action="ignore")


class _PlainLines:
    """The lines as Weka reads them, in the stricter spelling that the library needs."""

    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self.number = 0
        self.dates: dict[str, str] = {}  # the format of each such attribute
        self.output: str | None = None  # KEEL's word for the label

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            self.number += 1
            yield self._plain(_COMMENT_OR_LAST_COMMA.sub(r"\1", line.strip()))

    def _plain(self, line: str) -> str:
        keyword, *rest = line.lower().split() or [""]
        if attribute := _ATTRIBUTE.match(line):
            name, kind, details = attribute.groups()
            if kind.lower() == "date":
                self.dates[name.strip("'\"")] = details
            return f"@attribute {name} {_TYPES.get(kind.lower(), kind) or details}"
        if keyword.startswith("@output") and len(rest) == 1:
            self.output = line.split()[1]
        if keyword.startswith(("@relation", "@input", "@output")):
            return "@relation table" if keyword == "@relation" else ""
        if line.startswith(("{", "@")) or not re.search(r"[\s<]", line):
            return line
        values = _BLANKS_BETWEEN_VALUES.sub(lambda m: m[2] or f"{m[1]},", line)
        return values.replace("<null>", "?")  # KEEL's missing value


def read_arff(text: str) -> Table:
    """Return the table, with the types that it declares. A sparse file stays sparse."""
    lines = _PlainLines(text)
    is_sparse = not re.search(r"^\s*[^\s{%]", re.split("(?im)^\\s*@data.*", text)[-1], re.MULTILINE)
    try:
        content = arff.ArffDecoder().decode(
            iter(lines), encode_nominal=True, return_type=arff.LOD if is_sparse else arff.DENSE
        )
    except (arff.ArffException, ValueError) as error:
        # str() of the library's own errors fails on a value that holds a % sign.
        cause = error.message if isinstance(error, arff.ArffException) else str(error)
        cause = cause.replace("%d", str(lines.number))
        raise InvalidProblemError(f"line {lines.number} is not valid ARFF. {cause}") from None

    attributes = dict(content["attributes"])
    rows = content["data"]
    flags = frozenset(name for name, kind in attributes.items() if kind == _FLAG)
    nominal = frozenset(name for name, kind in attributes.items() if isinstance(kind, list))
    declared: dict[str, Any] = {"categories": nominal - flags, "flags": flags}
    declared["label"] = lines.output if lines.output in attributes else None
    positions = {
        name: j
        for j, (name, kind) in enumerate(attributes.items())
        if is_sparse and kind in (_FLAG, "NUMERIC", "REAL")
    }
    cells = {}
    for j, (name, kind) in enumerate(attributes.items()):
        if name in positions:
            cells[name] = pa.nulls(len(rows))
            continue
        omitted = "0" if kind == "STRING" else 0
        values = [row.get(j, omitted) if is_sparse else row[j] for row in rows]
        cells[name] = _typed(name, values, kind, lines.dates.get(name))
    if not positions:
        return Table(cells=pa.table(cells), **declared)
    entries = _entries(rows, set(positions.values()), len(attributes))
    return _SparseTable(cells=pa.table(cells), entries=entries, positions=positions, **declared)


def _typed(name: str, values: list[Any], kind: Any, date_format: str | None) -> Any:
    if kind == _FLAG:
        return pa.array(values, pa.int64())
    if isinstance(kind, list):
        return pa.array(kind).take(pa.array(values, pa.int64()))
    if date_format is None:
        return pa.array(values, pa.string() if kind == "STRING" else pa.float64())
    pattern = re.sub("|".join(_JAVA_DATES), lambda found: _JAVA_DATES[found[0]], date_format)
    texts = pd.Series(values, dtype=object)
    moments = pd.to_datetime(texts, format=pattern or "ISO8601", utc=True, errors="coerce")
    if (is_bad := moments.isna() & texts.notna()).any():
        raise InvalidProblemError(
            f"row {is_bad.argmax() + 1}, column {name!r} holds {texts[is_bad.argmax()]!r}, which "
            f"is not a date of its declared form, {date_format or 'ISO 8601'}."
        )
    return pa.array(moments)


def _entries(rows: list[dict[int, Any]], columns: set[int], width: int) -> Matrix:
    stored = [(i, j, x) for i, row in enumerate(rows) for j, x in row.items() if j in columns]
    i, j, values = np.array(stored, float).reshape(-1, 3).T  # None becomes NaN
    return sp.csc_array((values, (i.astype(np.int32), j.astype(np.int32))), (len(rows), width))
