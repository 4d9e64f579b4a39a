"""Pairs of bfloat16 numbers. Such a number is the high half of a float's bits."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from t7.backends.cpu.jit.emitters.base import (
    I32,
    NATIVE_IR,
    call_llvm,
    defines,
    lanewise,
    llvm_function,
)
from t7.backends.cpu.jit.target import LANES, MULTIPLIES_BFLOAT16


class _Bfloat16(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


def _as_bits(builder: Any, vector: Any) -> tuple[Any, Callable[[int], Any]]:
    """A vector as integers, and a maker of constants of that type."""
    kind = ir.VectorType(I32, vector.type.count)
    return builder.bitcast(vector, kind), lambda number: kind([number] * kind.count)


def _first(builder: Any, pairs: Any) -> Any:
    bits, constant = _as_bits(builder, pairs)
    return builder.bitcast(builder.shl(bits, constant(16)), pairs.type)


def _second(builder: Any, pairs: Any) -> Any:
    bits, constant = _as_bits(builder, pairs)
    return builder.bitcast(builder.and_(bits, constant(-0x10000)), pairs.type)


@defines
def first_of_pairs(pairs: Any) -> Any:
    return lanewise(_first, pairs)


@defines
def second_of_pairs(pairs: Any) -> Any:
    return lanewise(_second, pairs)


@defines
def pairs_of(first: Any, second: Any) -> Any:
    def narrowed(builder: Any, vector: Any) -> Any:
        bits, constant = _as_bits(builder, vector)
        is_odd = builder.and_(builder.lshr(bits, constant(16)), constant(1))
        nearest = builder.add(builder.add(bits, constant(0x7FFF)), is_odd)
        is_nan = builder.fcmp_unordered("uno", vector, vector)
        return builder.select(is_nan, constant(0x7FC0), builder.lshr(nearest, constant(16)))

    def emit(builder: Any, low: Any, high: Any) -> Any:
        shifted = builder.shl(narrowed(builder, high), _as_bits(builder, high)[1](16))
        return builder.bitcast(builder.or_(narrowed(builder, low), shifted), low.type)

    return lanewise(emit, first, second)


@defines
def dot_pairs(a: Any, b: Any, c: Any) -> Any:
    def emulated(builder: Any, a: Any, b: Any, total: Any) -> Any:
        for half in (_second, _first):
            total = llvm_function("fmuladd")(builder, half(builder, a), half(builder, b), total)
        return total

    def native(builder: Any, a: Any, b: Any, c: Any) -> Any:
        """LLVM does not split this instruction for a vector of several registers."""

        def lanes(first: Any, second: Any, start: int, count: int) -> Any:
            picks = ir.VectorType(I32, count)([*range(start, start + count)])
            return builder.shuffle_vector(first, second, picks)

        narrow, parts = ir.VectorType(_Bfloat16(), 2 * LANES), []
        for start in range(0, c.type.count, LANES):
            total, *factors = (lanes(vector, vector, start, LANES) for vector in (c, a, b))
            factors = [builder.bitcast(factor, narrow) for factor in factors]
            name = "llvm.x86.avx512bf16.dpbf16ps.512"
            parts.append(call_llvm(builder, name, NATIVE_IR, total, *factors))
        while len(parts) > 1:
            halves = zip(parts[::2], parts[1::2], strict=True)
            parts = [lanes(low, high, 0, 2 * low.type.count) for low, high in halves]
        return parts[0]

    return lanewise(native if MULTIPLIES_BFLOAT16 else emulated, a, b, c)
