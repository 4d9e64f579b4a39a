"""How an intrinsic is taught to numba, and the LLVM types that all of them share."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from t7.backends.cpu.jit import intrinsics
from t7.backends.cpu.jit.target import LANES

F32, I32, I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
INT64 = types.int64


class VectorType(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(F32, vector.lanes))


NATIVE, NATIVE_IR = VectorType(LANES), ir.VectorType(F32, LANES)


def teach(function: Any, define: Callable[..., Any], *operands: Any) -> None:
    """`define` takes the arguments' types, and gives a signature and a generator of code."""

    @functools.wraps(define)
    def typer(*kinds: Any) -> Any:
        defined = define(*kinds)
        return defined and defined[0]

    type_callable(function)(lambda context: typer)

    @lower_builtin(function, *operands)
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = define(*signature.args)[1](context, builder, signature, arguments)
        return context.get_dummy_value() if result is None else result


def defines(define: Callable[..., Any]) -> None:
    teach(getattr(intrinsics, define.__name__), define, types.VarArg(types.Any))


def emitting(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, arguments: emit(builder, *arguments)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def pointer_to(builder: Any, address: Any, index: Any, element: Any, pointee: Any = None) -> Any:
    # Of an address a + b, LLVM may take either term for the base, and later find that it is 0.
    # It would then drop the access, unless told that memory can start at 0.
    set.add(builder.function.attributes, "null_pointer_is_valid")  # llvmlite's list lacks it
    pointer = builder.gep(builder.inttoptr(address, element.as_pointer()), [index])
    return builder.bitcast(pointer, pointee.as_pointer()) if pointee else pointer


def filled_with(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, lanes)([0] * lanes))


def halves(builder: Any, vector: Any) -> list[Any]:
    half = vector.type.count // 2
    picks = (ir.VectorType(I32, half)([*range(at, at + half)]) for at in (0, half))
    return [builder.shuffle_vector(vector, vector, pick) for pick in picks]


def lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """The typing and code for an operation on vectors, in which numbers fill every lane."""
    vector = next((kind for kind in operands if isinstance(kind, VectorType)), NATIVE)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = [
            value if kind == vector else filled_with(builder, value, vector.lanes)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        return emit(builder, *vectors)

    return vector(*(kind if kind == vector else types.float32 for kind in operands)), generate


def llvm_function(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *vectors: Any) -> Any:
        return call_llvm(
            builder, f"llvm.{name}.v{vectors[0].type.count}f32", vectors[0].type, *vectors
        )

    return emit


def choosing(relation: str) -> Callable[..., Any]:
    return lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered(relation, a, b), x, y)
