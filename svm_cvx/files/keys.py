"""Telling the columns that only say which row is which: row numbers, ids and names."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from svm_cvx.files.table import Kind, Table, is_numeric

MAX_CATEGORIES = 2_000  # a column with more distinct texts is a name or an id

_NEARLY_ALL = 0.9  # of the rows; a real list of ids has a few repeats
_MOST = 0.75  # of the rows; with so many texts, most categories would have a single row
_FEW_ROWS = 10  # in fewer, any column may have a different value in each row
_FEW_IDS = 20  # so few shops or sites are categories, whatever the column is called
_LONG_NUMBER = 10_000  # serial numbers have many digits, and all the same number of them

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # so that userId and user_id have the word id
# What pandas, R and Polars call a column of row names that has no name.
_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|row[._ ]?(names?|nr)|\.\.\.1|level_0", re.IGNORECASE)
_IDS = {"id", "uuid", "guid", "identifier"}
_PERSONS = {"subject", "patient", "participant"}  # as the whole name
_NAMES = {"name", "names", "surname"}
_SERIALS = {"no", "nr", "num", "number", "code", "index", "idx", "key", "row", "serial", "record"}
_SERIALS |= {"case", "obs", "observation", "sample", "seq", *_PERSONS}
# These may count from 1 and still be measured.
_QUANTITIES = {"year", "quarter", "month", "week", "day", "hour", "minute", "second", "time", "t"}
_QUANTITIES |= {"period", "trend", "age", "dose", "rank", "price", "size", "step", "depth"}


def keys_among(table: Table, kinds: dict[str, Kind]) -> list[str]:
    """Return those of the columns that are keys."""
    candidates = [name for name, kind in kinds.items() if kind in ("number", "text")]
    keys = [name for name in candidates if _is_key(table, name, kinds[name])]
    keys += [name for name in table.index if name in kinds]
    if len(kinds) == 1:  # the only feature may well be 1, 2, 3 and so on
        return keys
    counters = [name for name in candidates if _counts_the_rows(table.columns[name])]
    found = {*keys, *(name for name in counters if not _QUANTITIES & _singulars(name))}
    return [name for name in kinds if name in found]


def _is_key(table: Table, name: str, kind: Kind) -> bool:
    if _UNNAMED.fullmatch(name):
        return True
    words = [word.lower() for word in _WORD.findall(name)] or [""]
    is_called_id = bool(_IDS & {words[0], words[-1]}) or name.lower() in _PERSONS
    column = table.columns[name]
    if kind == "text" and not pa.types.is_nested(column.type):
        count: int = pc.count_distinct(column).as_py()
        rows = len(column) - column.null_count
        if is_called_id or words[-1] in _NAMES:
            return words == ["id"] or count == rows or 2 * count > max(rows, _FEW_ROWS)
        return count > MAX_CATEGORIES or count >= max(_FEW_ROWS, _MOST * rows)
    if kind == "text" or not (is_called_id or words[-1] in _SERIALS) or _has_fractions(column):
        return False
    count = pc.count_distinct(column).as_py()
    if is_called_id:
        return words == ["id"] or 2 * count > min(len(column), 2 * _FEW_IDS)
    if count < max(_FEW_ROWS, _NEARLY_ALL * len(column)) or not is_numeric(column.type):
        return False
    least, most = pc.min_max(column).as_py().values()
    is_long = least >= _LONG_NUMBER and len(f"{least:.0f}") == len(f"{most:.0f}")
    return bool(most - least < 2 * count or is_long)


def _counts_the_rows(column: Any) -> bool:
    """Say whether a column holds just the numbers from 0 or 1 on, each once, in any order."""
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if not is_number or len(column) < 2 * _FEW_ROWS:
        return False
    if (column[0].as_py() or 0) % 1:  # which settles most columns at once
        return False
    least, most = pc.min_max(column).as_py().values()
    if least not in (0, 1) or most - least + 1 != len(column):
        return False
    return pc.count_distinct(column).as_py() == len(column) and not _has_fractions(column)


def _has_fractions(column: Any) -> bool:
    if pa.types.is_floating(column.type):
        return bool(pc.any(pc.not_equal(column, pc.floor(column))).as_py())
    return not is_numeric(column.type) and pc.any(pc.match_substring(column, ",")).as_py()


def _singulars(name: str) -> set[str]:
    return {word.lower().removesuffix("s") for word in _WORD.findall(name)}
