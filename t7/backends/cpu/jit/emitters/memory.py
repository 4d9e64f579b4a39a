"""Loads and stores at raw addresses."""

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from t7.backends.cpu.jit.emitters.base import (
    F32,
    I32,
    I64,
    INT64,
    NATIVE,
    NATIVE_IR,
    call_llvm,
    defines,
    emitting,
    filled_with,
    halves,
    pointer_to,
)
from t7.backends.cpu.jit.target import FORM, LANES, SQUARE


def _load(builder: Any, address: Any, index: Any, kind: Any = NATIVE_IR) -> Any:
    return builder.load(pointer_to(builder, address, index, F32, kind), align=4)


def _store(builder: Any, address: Any, index: Any, value: Any) -> None:
    builder.store(value, pointer_to(builder, address, index, F32, value.type), align=4)


def _first_lanes(builder: Any, count: Any) -> Any:
    positions = ir.VectorType(I32, LANES)([*range(LANES)])
    return builder.icmp_signed(
        "<", positions, filled_with(builder, builder.trunc(count, I32), LANES)
    )


@defines
def load(address: Any, index: Any) -> Any:
    return NATIVE(INT64, INT64), emitting(_load)


@defines
def load_like(like: Any, address: Any, index: Any) -> Any:
    def emit(builder: Any, example: Any, address: Any, index: Any) -> Any:
        return _load(builder, address, index, example.type)

    return like(like, INT64, INT64), emitting(emit)


@defines
def store(address: Any, index: Any, vector: Any) -> Any:
    return types.void(INT64, INT64, vector), emitting(_store)


@defines
def load_before(address: Any, index: Any, end: Any) -> Any:
    def emit(builder: Any, address: Any, index: Any, end: Any) -> Any:
        count, result = builder.sub(end, index), cgutils.alloca_once(builder, NATIVE_IR)
        with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), True) as (whole, part):
            with whole:
                builder.store(_load(builder, address, index), result)
            with part:
                pointer = pointer_to(builder, address, index, F32, NATIVE_IR)
                masked = pointer, I32(4), _first_lanes(builder, count), NATIVE_IR(None)
                name = f"llvm.masked.load.v{LANES}f32.p0"
                builder.store(call_llvm(builder, name, NATIVE_IR, *masked), result)
        return builder.load(result)

    return NATIVE(INT64, INT64, INT64), emitting(emit)


def _store_masked(builder: Any, address: Any, index: Any, count: Any, value: Any) -> None:
    pointer = pointer_to(builder, address, index, F32, NATIVE_IR)
    masked = value, pointer, I32(4), _first_lanes(builder, count)
    call_llvm(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *masked)


def _store_in_pieces(builder: Any, address: Any, index: Any, count: Any, value: Any) -> None:
    """Half a register, a quarter and so on. AVX2's masked store is microcode on AMD's CPUs."""
    while half := value.type.count // 2:
        low, high = halves(builder, value)
        fits = builder.icmp_signed(">=", count, I64(half))
        with builder.if_then(fits):
            _store(builder, address, index, low)
        done = builder.select(fits, I64(half), I64(0))
        index, count = builder.add(index, done), builder.sub(count, done)
        value = builder.select(fits, high, low)


@defines
def store_before(address: Any, index: Any, end: Any, vector: Any) -> Any:
    def emit(builder: Any, address: Any, index: Any, end: Any, value: Any) -> None:
        count = builder.sub(end, index)
        with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), True) as (whole, part):
            with whole:
                _store(builder, address, index, value)
            with part:
                store_part = _store_masked if FORM == "avx512" else _store_in_pieces
                store_part(builder, address, index, count, value)

    return types.void(INT64, INT64, INT64, NATIVE), emitting(emit)


@defines
def gather(address: Any, stride: Any, count: Any) -> Any:
    def emit(builder: Any, address: Any, stride: Any, count: Any) -> Any:
        vector, last = NATIVE_IR(ir.Undefined), builder.sub(count, I64(1))
        for lane in range(LANES):
            position = builder.select(builder.icmp_signed("<", I64(lane), last), I64(lane), last)
            element = builder.add(address, builder.mul(position, stride))
            vector = builder.insert_element(vector, _load(builder, element, I64(0), F32), I32(lane))
        return vector

    return NATIVE(INT64, INT64, INT64), emitting(emit)


@defines
def gather_at(address: Any, offsets: Any) -> Any:
    def emit(builder: Any, address: Any, offsets: Any) -> Any:
        vector = NATIVE_IR(ir.Undefined)
        for lane in range(LANES):
            offset = builder.load(pointer_to(builder, offsets, I64(lane), I64))
            element = _load(builder, builder.add(address, offset), I64(0), F32)
            vector = builder.insert_element(vector, element, I32(lane))
        return vector

    return NATIVE(INT64, INT64), emitting(emit)


@defines
def transpose_square(source: Any, target: Any) -> Any:
    def emit(builder: Any, source: Any, target: Any) -> None:
        def starts(lines: Any) -> list[Any]:
            first, stride, count = cgutils.unpack_tuple(builder, lines)
            steps = (builder.icmp_signed("<", I64(row), count) for row in range(1, SQUARE))
            strides = (builder.select(step, stride, I64(0)) for step in steps)
            return list(itertools.accumulate(strides, builder.add, initial=first))

        kind, picks = ir.VectorType(F32, SQUARE), ir.VectorType(I32, SQUARE)
        rows = [_load(builder, at, I64(0), kind) for at in starts(source)]
        side = SQUARE
        while side := side // 2:  # swap the corners of ever smaller squares
            upper = [SQUARE + lane - side if lane & side else lane for lane in range(SQUARE)]
            both = picks(upper), picks([lane + side for lane in upper])
            rows = [
                builder.shuffle_vector(rows[row & ~side], rows[row | side], both[bool(row & side)])
                for row in range(SQUARE)
            ]
        wanted = builder.extract_value(target, 2)
        for index, (at, row) in enumerate(zip(starts(target), rows, strict=True)):
            with builder.if_then(builder.icmp_signed("<", I64(index), wanted)):
                _store(builder, at, I64(0), row)

    lines = types.UniTuple(INT64, 3)
    return types.void(lines, lines), emitting(emit)


@defines
def read(address: Any, index: Any) -> Any:
    return types.float32(INT64, INT64), emitting(lambda builder, at, i: _load(builder, at, i, F32))


@defines
def write(address: Any, index: Any, number: Any) -> Any:
    return types.void(INT64, INT64, types.float32), emitting(_store)


@defines
def read_int(address: Any, index: Any) -> Any:
    return INT64(INT64, INT64), emitting(
        lambda builder, at, i: builder.load(pointer_to(builder, at, i, I64))
    )


@defines
def write_int(address: Any, index: Any, number: Any) -> Any:
    def emit(builder: Any, address: Any, index: Any, value: Any) -> None:
        builder.store(value, pointer_to(builder, address, index, I64))

    return types.void(INT64, INT64, INT64), emitting(emit)


def _numba_type(annotation: Any) -> Any:
    if not issubclass(annotation, tuple):
        return types.float64 if annotation is float else INT64
    fields = list(map(_numba_type, annotation.__annotations__.values()))
    return types.BaseTuple.from_types(fields, annotation)


@defines
def read_record(record_class: Any, address: Any) -> Any:
    record = _numba_type(record_class.instance_class)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(
            pointer_to(builder, arguments[1], I64(0), context.get_value_type(record))
        )

    return record(record_class, INT64), generate


@defines
def prefetch(address: Any) -> Any:
    def emit(builder: Any, address: Any) -> None:
        pointer = pointer_to(builder, address, I64(0), ir.IntType(8))
        for_reading, into_l2, data_cache = I32(0), I32(2), I32(1)
        call_llvm(
            builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, into_l2, data_cache
        )

    return types.void(INT64), emitting(emit)
