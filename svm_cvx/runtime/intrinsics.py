"""Single operations for compiled loops, which Numba lacks or is slow to compile."""

from collections.abc import Callable
from typing import Any, TypeVar

from svm_cvx.runtime import clock

with clock.paused():
    from llvmlite import binding, ir
    from numba import types
    from numba.core import cgutils, imputils
    from numba.extending import get_cython_function_address, intrinsic

Number = TypeVar("Number", int, float)

_DPOTRF = "svm_cvx_dpotrf"  # by a name and not an address, so that a loop on disk finds it again
binding.add_symbol(_DPOTRF, get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf"))


@intrinsic  # type: ignore[untyped-decorator]
def part(typing: Any, array: Any, first: Any, count: Any) -> Any:
    """Return so many entries of a contiguous array, as a vector. The bounds are not checked."""
    assert array.layout == "C"
    kind = types.Array(array.dtype, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = context.make_array(array)(context, builder, arguments[0])
        view = context.make_array(kind)(context, builder)
        view.data = builder.gep(whole.data, [arguments[1]])
        view.nitems = arguments[2]
        view.shape = cgutils.pack_array(builder, [arguments[2]])
        view.itemsize = whole.itemsize
        view.strides = cgutils.pack_array(builder, [whole.itemsize])
        view.meminfo = whole.meminfo
        value = view._getvalue()  # noqa: SLF001 (as Numba's manual does)
        return imputils.impl_ret_borrowed(context, builder, kind, value)

    return kind(array, types.intp, types.intp), emit


def _choice(comparison: str) -> Any:
    def define(typing: Any, first: Any, second: Any) -> Any:
        kind = typing.unify_types(types.unliteral(first), types.unliteral(second))

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            a, b = arguments
            compare = builder.fcmp_ordered if isinstance(kind, types.Float) else builder.icmp_signed
            return builder.select(compare(comparison, b, a), b, a)

        return kind(kind, kind), emit

    return intrinsic(define)


larger: Callable[[Number, Number], Number] = _choice(">")  # as `max` of two numbers
smaller: Callable[[Number, Number], Number] = _choice("<")


def _flip_negative(builder: Any, bits: Any) -> Any:
    signs = builder.ashr(bits, bits.type(63))
    return builder.xor(bits, builder.lshr(signs, bits.type(1)))


@intrinsic  # type: ignore[untyped-decorator]
def ordered(typing: Any, value: Any) -> Any:
    """Return an integer that sorts as this float does. Only a maximum of integers is vectorised."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _flip_negative(builder, builder.bitcast(arguments[0], ir.IntType(64)))

    return types.int64(types.float64), emit


@intrinsic  # type: ignore[untyped-decorator]
def unordered(typing: Any, bits: Any) -> Any:
    """Return the float again."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(_flip_negative(builder, arguments[0]), ir.DoubleType())

    return types.float64(types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def keep_apart(typing: Any) -> Any:
    """Keep the function that calls this from being copied into each of its callers."""
    return types.void(), lambda context, builder, *_: builder.function.attributes.add("noinline")


@intrinsic  # type: ignore[untyped-decorator]
def cholesky(typing: Any, matrix: Any, side: Any) -> Any:
    """Put LAPACK's R with R'R = matrix in the upper triangle of a flat array, and say if it can."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(matrix)(context, builder, arguments[0]).data
        integer = cgutils.int32_t
        triangle = cgutils.alloca_once_value(builder, cgutils.int8_t(ord("L")))  # of the transpose
        n = cgutils.alloca_once_value(builder, builder.trunc(arguments[1], integer))
        failure = cgutils.alloca_once_value(builder, integer(0))
        given = [triangle, n, data, n, failure]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in given])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, _DPOTRF), given)
        return builder.icmp_signed("==", builder.load(failure), integer(0))

    return types.boolean(matrix, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start loading array[index] into the cache. Any index is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(hint, [address, flag(0), flag(3), flag(1)])  # to read, to keep, as data

    return types.void(array, types.intp), emit
