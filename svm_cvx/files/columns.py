"""Which of a table's columns are the features, the label and the keys."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

from svm_cvx.errors import InvalidProblemError
from svm_cvx.files.categories import plain
from svm_cvx.files.dataset import Column, Encoding, ReadOptions
from svm_cvx.files.keys import keys_among
from svm_cvx.files.known import Known
from svm_cvx.files.table import Kind, Table, listed

_NAMES_SHOWN = 40  # of the columns, in an error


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
            " ".join(["it has no feature left.", *notes_on_keys(sorted(keys))])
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
    advice = "To use one as a feature, give the argument keep."
    return [f"Set aside as keys: {listed(keys)}. {advice}"] if keys else []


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
                f"The argument {argument} names {column!r}, which is not a column. Give a position "
                f"from 1 to {len(columns)}, or one of: {', '.join(columns[:_NAMES_SHOWN])}."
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
