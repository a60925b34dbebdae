"""Which of a table's columns are the features, the label and the keys."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from svm_cvx.errors import InvalidProblemError, Message, marked
from svm_cvx.files.tables.categories import plain
from svm_cvx.files.tables.dataset import Column, Encoding, Known, ReadOptions
from svm_cvx.files.tables.table import Kind, Table, is_numeric, listed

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

_NAMES_SHOWN = 40  # of the columns, in an error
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


@dataclass(frozen=True, kw_only=True)
class Roles:
    """What the columns are for. `kinds` has the features, and says what each holds."""

    kinds: dict[str, Kind]
    label: str | None
    keys: list[str]
    weight: str | None
    group: str | None  # which is also a key
    as_spelled: frozenset[str] = frozenset()  # the text whose case counts


def choose_columns(table: Table, options: ReadOptions, known: Known) -> Roles:
    """Return the roles in a file whose columns no earlier one has settled."""
    columns = list(table.types)

    def named(argument: str) -> list[str]:
        wanted = getattr(options, argument)
        if not isinstance(wanted, tuple):
            wanted = [] if wanted is None or wanted is False else [wanted]
        return find_columns(wanted, columns, argument)

    taken = {argument: named(argument) for argument in ("drop", "label", "weight", "group")}
    others = {name for names in taken.values() for name in names}
    left = [name for name in columns if name not in others]
    if options.label is None:
        data = [name for name in left if name not in table.index]  # pandas stores its index last
        taken["label"] = [table.label] if table.label in left else data[-1:]
        left = [name for name in left if name not in taken["label"]]
    _require_one_role(taken | {"keep": named("keep")})

    categorical = {*named("categorical")}
    kinds = table.kinds(left)
    kinds |= {name: "text" for name in left if name in categorical or name in table.categories}
    wanted = {*categorical, *named("keep"), *known.names}
    if len(kinds) == known.width:  # a model that was fitted on arrays needs every one of them
        wanted = set(kinds)
    keys = {*keys_among(table, kinds)} - wanted
    if keys.issuperset(kinds):
        raise InvalidProblemError(
            " ".join(["it has no feature left.", *map(marked, notes_on_keys(sorted(keys)))])
        )
    label, weight, group = (min(taken[role], default=None) for role in ("label", "weight", "group"))
    return Roles(
        kinds={name: kind for name, kind in kinds.items() if name not in keys},
        label=label,
        keys=[name for name in columns if name in keys or name == group],
        weight=weight,
        group=group,
        as_spelled=table.categories | categorical,
    )


def roles_like(table: Table, like: Encoding, *, is_training: bool) -> Roles:
    """Return the roles that the columns had in training. Any new column may be a key."""
    kinds: dict[str, Kind] = {
        n: "number" if c is None else "text" for n, c in like.features.items()
    }
    kinds.update((name, "date") for name in like.dates)
    kinds.update((name, "vector") for name in like.lengths)
    known = set(like.columns)
    keys = {*like.keys, *keys_among(table, table.kinds([n for n in table.types if n not in known]))}
    return Roles(
        kinds=kinds,
        label=like.label if like.label in table.types else None,
        keys=[name for name in table.types if name in keys],
        weight=like.weight if is_training and like.weight in table.types else None,
        group=like.group if is_training and like.group in table.types else None,
    )


def notes_on_keys(keys: list[str]) -> list[str]:
    """Return the note on the columns that were set aside, if any were."""
    advice = "To use one as a feature, give ⟦the argument keep⟧."
    return [Message(f"Set aside as keys: {listed(keys)}. {advice}")] if keys else []


def find_columns(wanted: Iterable[Column], columns: list[str], argument: str) -> list[str]:
    """Find columns by name, or else by position: from 1, or from the end if negative."""
    found = []
    for column in wanted:
        text = str(column)
        position = int(text) if text.removeprefix("-").isdecimal() else 0
        if isinstance(column, str) and column in columns:
            found.append(column)
        elif 0 < abs(position) <= len(columns):
            found.append(columns[position - (position > 0)])
        elif len(alike := [name for name in columns if plain(name) == plain(text)]) == 1:
            found += alike
        else:
            raise InvalidProblemError(
                f"⟦The argument {argument}⟧ names {column!r}, which is not a column. Give a "
                f"position from 1 to {len(columns)}, or one of: "
                f"{', '.join(columns[:_NAMES_SHOWN])}."
            )
    return found


def aligned(table: Table, like: Encoding) -> Table:
    """Give a file's columns the training file's names: by name in any case, or by position."""
    names = list(table.types)
    if table.named and like.named:
        wanted = {plain(name): name for name in like.columns if name not in table.types}
        known = set(like.columns)
        names = [name if name in known else wanted.pop(plain(name), name) for name in names]
        if absent := like.features.keys() - set(names):
            raise InvalidProblemError(
                f"it lacks some of the model's columns: {listed(sorted(absent))}."
            )
        return table.renamed(names)
    unlabelled = [name for name in like.columns if name != like.label]
    for candidate in (like.columns, unlabelled):
        if len(candidate) == len(names):
            return table.renamed(candidate)
    raise InvalidProblemError(
        f"it has {len(names)} columns, which cannot be matched by name. It needs the training "
        f"file's {len(like.columns)} in the same order, with or without the label."
    )


def _require_one_role(roles: dict[str, list[str]]) -> None:
    """A column may be dropped and still give the weights or the groups."""
    for (first, names), (second, others) in combinations(roles.items(), 2):
        shared = set(names) & set(others)
        if shared and not (first == "drop" and second in ("weight", "group")):
            raise InvalidProblemError(
                f"column {min(shared)!r} cannot serve both the argument {first} and the argument "
                f"{second}."
            )
