"""Numba's compiler, set up once. Import it only from modules that are themselves loaded late."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile a loop on first use, and keep the result on disk."""
    return cast(Function, njit(cache=True, nogil=True, error_model="numpy")(function))
