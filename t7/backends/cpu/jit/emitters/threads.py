"""Atomics, and calls by address."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from t7.backends.cpu.jit.emitters.base import I64, INT64, call_llvm, defines, emitting, pointer_to
from t7.backends.cpu.jit.target import IS_X86


@defines
def atomic_add(address: Any, amount: Any) -> Any:
    def emit(builder: Any, address: Any, amount: Any) -> Any:
        return builder.atomic_rmw(
            "add", pointer_to(builder, address, I64(0), I64), amount, "seq_cst"
        )

    return INT64(INT64, INT64), emitting(emit)


@defines
def atomic_read(address: Any) -> Any:
    def emit(builder: Any, address: Any) -> Any:
        return builder.load_atomic(pointer_to(builder, address, I64(0), I64), "seq_cst", 8)

    return INT64(INT64), emitting(emit)


@defines
def atomic_write(address: Any, number: Any) -> Any:
    def emit(builder: Any, address: Any, value: Any) -> None:
        builder.store_atomic(value, pointer_to(builder, address, I64(0), I64), "seq_cst", 8)

    return types.void(INT64, INT64), emitting(emit)


@defines
def pause() -> Any:
    def emit(builder: Any) -> None:
        if IS_X86:
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), emitting(emit)


@defines
def call_address(function: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        unpacked = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(ir.VoidType(), [I64] * len(unpacked))
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)

    return types.void(
        INT64, types.UniTuple(INT64, len(arguments)) if len(arguments) else arguments
    ), generate
