"""Arithmetic on vectors."""

import operator
from typing import Any

from llvmlite import ir
from numba import types

from t7.backends.cpu.jit import intrinsics
from t7.backends.cpu.jit.emitters.base import (
    F32,
    I32,
    I64,
    INT64,
    NATIVE_IR,
    VectorType,
    call_llvm,
    choosing,
    defines,
    emitting,
    halves,
    lanewise,
    llvm_function,
    teach,
)
from t7.backends.cpu.jit.target import FEATURES, IS_X86, LANES

_MANTISSA_BITS = 23


def _define_operator(function: Any, instruction: str) -> None:
    def define(a: Any, b: Any) -> Any:
        if not (isinstance(a, VectorType) or isinstance(b, VectorType)):
            return None
        return lanewise(lambda builder, *pair: getattr(builder, instruction)(*pair), a, b)

    teach(function, define, VectorType, types.Any)
    teach(function, define, types.Number, VectorType)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@defines
def zeros(lanes: Any) -> Any:
    if not isinstance(lanes, types.IntegerLiteral):
        return None  # numba then offers the constant
    kind = ir.VectorType(F32, lanes.literal_value)
    return VectorType(kind.count)(lanes), emitting(lambda builder, _: kind(None))


@defines
def splat(number: Any) -> Any:
    return lanewise(lambda builder, vector: vector, number)


@defines
def fma(a: Any, b: Any, c: Any) -> Any:
    return lanewise(llvm_function("fmuladd"), a, b, c)


def _define_function(function: Any, name: str) -> None:
    teach(function, lambda a: lanewise(llvm_function(name), a), types.Any)


_define_function(intrinsics.square_root, "sqrt")
_define_function(intrinsics.absolute, "fabs")
_define_function(intrinsics.floor, "floor")
_define_function(intrinsics.sine, "sin")
_define_function(intrinsics.cosine, "cos")


@defines
def remainder(a: Any, divisor: Any) -> Any:
    return lanewise(lambda builder, *pair: builder.frem(*pair), a, divisor)


@defines
def power(a: Any, exponent: Any) -> Any:
    return lanewise(llvm_function("pow"), a, exponent)


@defines
def if_less(a: Any, b: Any, x: Any, y: Any) -> Any:
    return lanewise(choosing("<"), a, b, x, y)


@defines
def if_at_most(a: Any, b: Any, x: Any, y: Any) -> Any:
    return lanewise(choosing("<="), a, b, x, y)


@defines
def if_equal(a: Any, b: Any, x: Any, y: Any) -> Any:
    return lanewise(choosing("=="), a, b, x, y)


@defines
def all_equal(a: Any, b: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        mask = ir.IntType(a.type.count)
        differing = builder.bitcast(builder.fcmp_unordered("!=", a, b), mask)
        return builder.icmp_unsigned("==", differing, mask(0))

    return types.boolean(a, b), emitting(emit)


@defines
def nonzero_lanes(a: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        lanes = builder.fcmp_unordered("!=", vector, vector.type(None))
        return builder.zext(builder.bitcast(lanes, ir.IntType(vector.type.count)), I64)

    return INT64(a), emitting(emit)


@defines
def bit_count(bits: Any) -> Any:
    return INT64(INT64), emitting(lambda builder, bits: builder.ctpop(bits))


@defines
def lowest_bit(bits: Any) -> Any:
    return INT64(INT64), emitting(lambda builder, bits: builder.cttz(bits, ir.IntType(1)(True)))


_PERMUTES = {
    4: ("+avx", "llvm.x86.avx.vpermilvar.ps"),
    8: ("+avx2", "llvm.x86.avx2.permps"),
    16: ("+avx512f", "llvm.x86.avx512.permvar.sf.512"),
}


@defines
def permute(a: Any, lanes: Any) -> Any:
    def emit(builder: Any, vector: Any, lanes: Any) -> Any:
        integers, result = ir.VectorType(I32, LANES), NATIVE_IR(ir.Undefined)
        picks = builder.and_(builder.fptosi(lanes, integers), integers([LANES - 1] * LANES))
        feature, instruction = _PERMUTES.get(LANES, ("", ""))
        if IS_X86 and feature in FEATURES.split(",") and "-avx" not in FEATURES.split(","):
            return call_llvm(builder, instruction, NATIVE_IR, vector, picks)
        for lane in map(I32, range(LANES)):
            picked = builder.extract_element(vector, builder.extract_element(picks, lane))
            result = builder.insert_element(result, picked, lane)
        return result

    return lanewise(emit, a, lanes)


@defines
def low_bits_as_exponent(a: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        integers = ir.VectorType(I32, vector.type.count)
        moved = builder.shl(builder.bitcast(vector, integers), integers(_MANTISSA_BITS))
        return builder.bitcast(moved, vector.type)

    return lanewise(emit, a)


@defines
def exponent_field(a: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        integers = ir.VectorType(I32, vector.type.count)
        moved = builder.lshr(builder.bitcast(vector, integers), integers(_MANTISSA_BITS))
        return builder.sitofp(moved, vector.type)

    return lanewise(emit, a)


@defines
def lane_sum(vector: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        while value.type.count > 1:
            value = builder.fadd(*halves(builder, value))
        return builder.extract_element(value, I32(0))

    return types.float32(vector), emitting(emit)
