"""Keeping CVXPY's objects apart after they have been sent to another process.

CVXPY tells variables and constraints apart by a number, and each process counts from 1. So a new
variable could get the number of one that was unpickled, and the two would silently become one.
"""

from collections.abc import Callable

from cvxpy.lin_ops import lin_utils


class IdentifierGuard:
    """Pickled beside CVXPY objects, it makes the receiving process count on from past theirs."""

    def __reduce__(self) -> tuple[Callable[[int], "IdentifierGuard"], tuple[int]]:
        return _count_on_from, (lin_utils.get_id(),)


def _count_on_from(number: int) -> IdentifierGuard:
    lin_utils.ID_COUNTER.count = max(lin_utils.ID_COUNTER.count, number)
    return IdentifierGuard()
