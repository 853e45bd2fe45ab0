"""Sixteen float32 values in one SIMD register, for compiled code.

Numba leaves vectorising to chance, and calls libm once for each exp. These intrinsics say it outright, in
portable LLVM: one AVX-512 register, two of AVX2, or four of NEON. `cuda.warp` has the same for a GPU.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from allocator.clstm import layout
from allocator.compiled import inner

__all__ = [
    "gated_tanh",
    "load",
    "multiply_add",
    "output_exp",
    "own_rows",
    "repeat",
    "settle",
    "sigmoid",
    "softsign",
    "store",
    "zeros",
]

WIDTH = layout.HIDDEN
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)
_FUSED = ("contract",)
Builder = Any  # an llvmlite IRBuilder
Value = Any
_intrinsic: Any = intrinsic  # Numba's annotation counts the typing context as an argument


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _FLOATS)


_LANES = _Lanes()


@inner
def own_rows(count: int) -> tuple[int, int]:
    """The first and the end of the rows that these lanes compute."""
    return 0, count


@inner
def settle() -> None:
    """Wait until every lane has done its loads and stores."""


def _all(number: float) -> Value:
    return ir.Constant(_FLOATS, [float(number)] * WIDTH)


def _multiply_add(builder: Builder, a: Value, b: Value, c: Value) -> Value:
    return builder.fadd(builder.fmul(a, b, flags=_FUSED), c, flags=_FUSED)


def _clip(builder: Builder, x: Value, limit: float) -> Value:
    x = builder.select(builder.fcmp_ordered("<", x, _all(limit)), x, _all(limit))
    return builder.select(builder.fcmp_ordered(">", x, _all(-limit)), x, _all(-limit))


def _exp(builder: Builder, x: Value, gain: float, limit: float) -> Value:
    """exp(clip(gain · x)), to about 2e-7, as 2^whole · 2^fraction."""
    power = _clip(builder, builder.fmul(x, _all(gain / math.log(2))), limit / math.log(2))
    rounder = _all(1.5 * 2**23)  # adding this leaves the nearest whole number in the low bits
    shifted = builder.fadd(power, rounder)
    fraction = builder.fsub(power, builder.fsub(shifted, rounder))
    series = [_all(math.log(2) ** order / math.factorial(order)) for order in range(7)]
    result = series.pop()
    while series:
        result = _multiply_add(builder, result, fraction, series.pop())
    exponent = builder.shl(builder.bitcast(shifted, _INTEGERS), ir.Constant(_INTEGERS, [23] * WIDTH))
    return builder.bitcast(builder.add(builder.bitcast(result, _INTEGERS), exponent), _FLOATS)


def _sigmoid(builder: Builder, x: Value) -> Value:
    return builder.fdiv(_all(1), builder.fadd(_all(1), _exp(builder, x, -1, 30)))


def _softsign(builder: Builder, x: Value) -> Value:
    x = _clip(builder, x, 1e9)
    size = builder.and_(builder.bitcast(x, _INTEGERS), ir.Constant(_INTEGERS, [2**31 - 1] * WIDTH))
    return builder.fdiv(x, builder.fadd(_all(1), builder.bitcast(size, _FLOATS)))


def _unary(emit: Callable[[Builder, Value], Value]) -> Any:
    def operation(_: Any, x: Any) -> Any:
        return _LANES(_LANES), lambda context, builder, signature, arguments: emit(builder, *arguments)

    return intrinsic(operation)


output_exp = _unary(lambda builder, x: _exp(builder, x, layout.OUTPUT_GAIN, layout.OUTPUT_LIMIT))
sigmoid = _unary(_sigmoid)
softsign = _unary(_softsign)


@_intrinsic
def gated_tanh(_: Any, gate: Any, x: Any) -> Any:
    """sigmoid(gate) · tanh(x), with one division"""

    def emit(context: Any, builder: Builder, signature: Any, arguments: list[Value]) -> Value:
        shut, tail = _exp(builder, arguments[0], -1, 30), _exp(builder, arguments[1], -2, 30)
        whole = builder.fadd(_all(1), tail)
        return builder.fdiv(builder.fsub(_all(1), tail), _multiply_add(builder, shut, whole, whole))

    return _LANES(gate, x), emit


@_intrinsic
def zeros(_: Any) -> Any:
    return _LANES(), lambda *_: _all(0)


@_intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _LANES(a, b, c), lambda context, builder, signature, arguments: _multiply_add(builder, *arguments)


def _address(context: Any, builder: Builder, signature: Any, arguments: list[Value]) -> Value:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@_intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """array[at : at + WIDTH], unchecked"""

    def emit(context: Any, builder: Builder, signature: Any, arguments: list[Value]) -> Value:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return _LANES(array, types.intp), emit


@_intrinsic
def repeat(_: Any, array: Any, at: Any) -> Any:
    """array[at], in every lane"""

    def emit(context: Any, builder: Builder, signature: Any, arguments: list[Value]) -> Value:
        number = builder.load(_address(context, builder, signature, arguments))
        first = builder.insert_element(_all(0), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.Constant(_INTEGERS, [0] * WIDTH))

    return _LANES(array, types.intp), emit


@_intrinsic
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Builder, signature: Any, arguments: list[Value]) -> Value:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _FLOATS.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, lanes), emit
