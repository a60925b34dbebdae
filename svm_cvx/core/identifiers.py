"""Telling CVXPY's objects apart, even when some of them come from another process.

CVXPY tells variables and constraints apart by a number, and each process counts from 1. So a new
variable could get the number of one that was unpickled, and the two would silently become one.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import cvxpy as cp
from cvxpy.lin_ops import lin_utils


def involves(part: Any, variables: Iterable[cp.Variable]) -> bool:
    """Say whether an expression or a constraint has any of these variables, by their numbers."""
    return not {v.id for v in variables}.isdisjoint(v.id for v in part.variables())


def count_on_past(parts: Iterable[Any]) -> None:
    """Make sure that no new object gets a number that these expressions or constraints use."""
    highest = max((item.id for part in parts for item in _numbered(part)), default=0)
    lin_utils.ID_COUNTER.count = max(lin_utils.ID_COUNTER.count, highest + 1)


def is_mistaken_for_another(variable: cp.Variable, parts: Iterable[Any]) -> bool:
    """Say whether another object in these parts has the variable's number."""
    items = (item for part in parts for item in _numbered(part))
    return any(item.id == variable.id and item is not variable for item in items)


def _numbered(part: Any) -> Iterator[Any]:
    if isinstance(part, cp.Variable | cp.Parameter | cp.Constraint):
        yield part
    for argument in part.args:
        yield from _numbered(argument)
