"""Numba's compiler, set up once. Import it only from modules that are themselves loaded late."""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

from svm_cvx.runtime import clock

with clock.paused():
    from llvmlite import ir
    from numba import njit, types
    from numba.core import event
    from numba.core.caching import FunctionCache
    from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile a loop on first use, and keep the result on disk."""
    return _compile(function, fastmath=False)


def compiled_sum(function: Function) -> Function:
    """Do the same, but let the compiler add in any order, so that it can vectorise a sum."""
    return _compile(function, fastmath={"reassoc", "contract"})


def _compile(function: Function, *, fastmath: bool | set[str]) -> Function:
    with clock.paused():
        loop = njit(function, nogil=True, error_model="numpy", fastmath=fastmath)
        # Where Numba finds no writable folder, each process compiles the loop for itself.
        with suppress(RuntimeError):
            loop._cache = _OptionalCache(function)  # noqa: SLF001 (as cache=True sets its own)
        return cast(Function, loop)


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache on disk, whose faults cost only the time to compile."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()  # so that the loop can be saved afresh
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):  # saving reads the index first
            super().save_overload(signature, compiled)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """In a compiled loop, start loading array[index] into the cache. Any index is harmless."""

    def emit(target: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = target.make_array(array)(target, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(hint, [address, flag(0), flag(3), flag(1)])  # to read, to keep, as data

    return types.void(array, types.intp), emit


class _StopTheClock(event.Listener):  # type: ignore[misc]
    """Numba holds its lock while it compiles a loop, and while it loads one from disk."""

    def on_start(self, happening: Any) -> None:
        clock.pause()

    def on_end(self, happening: Any) -> None:
        clock.resume()


class _Announce(event.Listener):  # type: ignore[misc]
    def on_start(self, happening: Any) -> None:
        # This hears every library's compiling, and a generated function has no module.
        module = happening.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("svm_cvx."):
            _announce_once()

    def on_end(self, happening: Any) -> None:
        """The end needs no word."""


@cache
def _announce_once() -> None:
    if sys.stderr and sys.stderr.isatty():
        message = "svm_cvx is compiling its inner loops. This takes some seconds, and happens once."
        print(message, file=sys.stderr)


event.register("numba:compiler_lock", _StopTheClock())
event.register("numba:compile", _Announce())
