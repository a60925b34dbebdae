"""Vectors of floats that compiled loops can keep in the processor's registers.

The compiler vectorises a plain loop, but not a block of sums that must stay in registers. Lanes add
and multiply entry by entry, with each other and with numbers. No lane sees another, so a result
does not depend on how many there are.
"""

import operator
from collections.abc import Callable
from typing import Any

from svm_cvx.runtime import clock

with clock.paused():
    from llvmlite import binding, ir
    from numba import types
    from numba.core import cgutils
    from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Four sums of this size and one operand fit in the registers: 32 wide ones, or 16 narrow ones.
LANE_BYTES = 256 if binding.get_host_cpu_features().get("avx512f") else 64

_FUSABLE = ("contract",)  # a product and a sum may round once, and nothing is reordered
_FRACTION_BITS = {32: 23, 64: 52}


class Lanes(types.Type):  # type: ignore[misc]
    """The type of so many floats."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = 8 * LANE_BYTES // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Lanes) -> None:
        entry = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(entry, kind.count))


def _as_lanes(context: Any, builder: Any, value: Any, given: Any, kind: Lanes) -> Any:
    """Put a number in every lane."""
    if given == kind:
        return value
    vector = context.get_value_type(kind)
    number = context.cast(builder, value, given, kind.dtype)
    first = builder.insert_element(vector(None), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, kind.count)(None))


def _define(function: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Teach the compiler a function of lanes on its left, and lanes or a number on its right."""

    @type_callable(function)  # type: ignore[untyped-decorator]
    def result_type(context: Any) -> Any:
        return lambda first, second: first if isinstance(first, Lanes) else None

    @lower_builtin(function, Lanes, types.Any)  # type: ignore[untyped-decorator]
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        second = _as_lanes(context, builder, arguments[1], signature.args[1], signature.args[0])
        return emit(builder, arguments[0], second)


def at_least(lanes: Any, bound: Any) -> Any:
    """Raise each lane to the bound. NaN stays."""
    raise NotImplementedError("Lanes exist only in compiled code.")


def at_most(lanes: Any, bound: Any) -> Any:
    """Lower each lane to the bound. NaN stays."""
    raise NotImplementedError("Lanes exist only in compiled code.")


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FUSABLE))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSABLE))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSABLE))
_define(at_least, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))
_define(at_most, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), b, a))


@intrinsic  # type: ignore[untyped-decorator]
def count_in(typing: Any, array: Any) -> Any:
    """Return how many lanes an array's type of float has."""
    return types.intp(array), lambda *_: cgutils.intp_t(Lanes(array.dtype).count)


@intrinsic  # type: ignore[untyped-decorator]
def filled(typing: Any, array: Any, number: Any) -> Any:
    """Return lanes of the array's type of float, which all hold this number."""
    kind = Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_lanes(context, builder, arguments[1], signature.args[1], kind)

    return kind(array, number), emit


def _address(context: Any, builder: Any, array: Any, arguments: Any) -> Any:
    data = context.make_array(array)(context, builder, arguments[0]).data
    vector = context.get_value_type(Lanes(array.dtype))
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load(typing: Any, array: Any, first: Any) -> Any:
    """Return consecutive entries of a contiguous array. The bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, arguments), align=1)

    return Lanes(array.dtype)(array, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def store(typing: Any, array: Any, first: Any, lanes: Any) -> Any:
    """Write consecutive entries, in the same way."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, arguments), align=1)

    return types.void(array, types.intp, Lanes(array.dtype)), emit


@intrinsic  # type: ignore[untyped-decorator]
def as_exponent(typing: Any, lanes: Any) -> Any:
    """Return the floats whose exponent field is the last bits of these, and whose fraction is 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        width = lanes.dtype.bitwidth
        integers = ir.VectorType(ir.IntType(width), lanes.count)
        places = integers([_FRACTION_BITS[width]] * lanes.count)
        bits = builder.shl(builder.bitcast(arguments[0], integers), places)
        return builder.bitcast(bits, arguments[0].type)

    return lanes(lanes), emit
