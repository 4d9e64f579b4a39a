"""The LLVM instructions behind `intrinsics`. Importing this teaches them to numba."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from t7.backends.cpu.jit import intrinsics
from t7.backends.cpu.jit.target import FEATURES, FORM, IS_X86, LANES, MULTIPLIES_BFLOAT16, SQUARE

_F32, _I32, _I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_INT = types.int64
_MANTISSA_BITS = 23


class _VectorType(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, ir.VectorType(_F32, vector.lanes))


_NATIVE, _NATIVE_IR = _VectorType(LANES), ir.VectorType(_F32, LANES)


def _teach(function: Any, define: Callable[..., Any], *operands: Any) -> None:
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


def _defines(define: Callable[..., Any]) -> None:
    _teach(getattr(intrinsics, define.__name__), define, types.VarArg(types.Any))


def _emitting(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, arguments: emit(builder, *arguments)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _pointer(builder: Any, address: Any, index: Any, element: Any, pointee: Any = None) -> Any:
    # Of an address a + b, LLVM may take either term for the base, and later find that it is 0.
    # It would then drop the access, unless told that memory can start at 0.
    set.add(builder.function.attributes, "null_pointer_is_valid")  # llvmlite's list lacks it
    pointer = builder.gep(builder.inttoptr(address, element.as_pointer()), [index])
    return builder.bitcast(pointer, pointee.as_pointer()) if pointee else pointer


def _splat(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, lanes)([0] * lanes))


def _halves(builder: Any, vector: Any) -> list[Any]:
    half = vector.type.count // 2
    picks = (ir.VectorType(_I32, half)([*range(at, at + half)]) for at in (0, half))
    return [builder.shuffle_vector(vector, vector, pick) for pick in picks]


def _lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """The typing and code for an operation on vectors, in which numbers fill every lane."""
    vector = next((kind for kind in operands if isinstance(kind, _VectorType)), _NATIVE)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = [
            value if kind == vector else _splat(builder, value, vector.lanes)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        return emit(builder, *vectors)

    return vector(*(kind if kind == vector else types.float32 for kind in operands)), generate


def _llvm_function(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *vectors: Any) -> Any:
        return _call(builder, f"llvm.{name}.v{vectors[0].type.count}f32", vectors[0].type, *vectors)

    return emit


def _choice(relation: str) -> Callable[..., Any]:
    return lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered(relation, a, b), x, y)


# Vector arithmetic


def _define_operator(function: Any, instruction: str) -> None:
    def define(a: Any, b: Any) -> Any:
        if not (isinstance(a, _VectorType) or isinstance(b, _VectorType)):
            return None
        return _lanewise(lambda builder, *pair: getattr(builder, instruction)(*pair), a, b)

    _teach(function, define, _VectorType, types.Any)
    _teach(function, define, types.Number, _VectorType)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@_defines
def zeros(lanes: Any) -> Any:
    if not isinstance(lanes, types.IntegerLiteral):
        return None  # numba then offers the constant
    kind = ir.VectorType(_F32, lanes.literal_value)
    return _VectorType(kind.count)(lanes), _emitting(lambda builder, _: kind(None))


@_defines
def splat(number: Any) -> Any:
    return _lanewise(lambda builder, vector: vector, number)


@_defines
def fma(a: Any, b: Any, c: Any) -> Any:
    return _lanewise(_llvm_function("fmuladd"), a, b, c)


def _define_function(function: Any, name: str) -> None:
    _teach(function, lambda a: _lanewise(_llvm_function(name), a), types.Any)


_define_function(intrinsics.square_root, "sqrt")
_define_function(intrinsics.absolute, "fabs")
_define_function(intrinsics.floor, "floor")
_define_function(intrinsics.sine, "sin")
_define_function(intrinsics.cosine, "cos")


@_defines
def remainder(a: Any, divisor: Any) -> Any:
    return _lanewise(lambda builder, *pair: builder.frem(*pair), a, divisor)


@_defines
def power(a: Any, exponent: Any) -> Any:
    return _lanewise(_llvm_function("pow"), a, exponent)


@_defines
def if_less(a: Any, b: Any, x: Any, y: Any) -> Any:
    return _lanewise(_choice("<"), a, b, x, y)


@_defines
def if_at_most(a: Any, b: Any, x: Any, y: Any) -> Any:
    return _lanewise(_choice("<="), a, b, x, y)


@_defines
def if_equal(a: Any, b: Any, x: Any, y: Any) -> Any:
    return _lanewise(_choice("=="), a, b, x, y)


@_defines
def all_equal(a: Any, b: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        mask = ir.IntType(a.type.count)
        differing = builder.bitcast(builder.fcmp_unordered("!=", a, b), mask)
        return builder.icmp_unsigned("==", differing, mask(0))

    return types.boolean(a, b), _emitting(emit)


_PERMUTES = {
    4: ("+avx", "llvm.x86.avx.vpermilvar.ps"),
    8: ("+avx2", "llvm.x86.avx2.permps"),
    16: ("+avx512f", "llvm.x86.avx512.permvar.sf.512"),
}


@_defines
def permute(a: Any, lanes: Any) -> Any:
    def emit(builder: Any, vector: Any, lanes: Any) -> Any:
        integers, result = ir.VectorType(_I32, LANES), _NATIVE_IR(ir.Undefined)
        picks = builder.and_(builder.fptosi(lanes, integers), integers([LANES - 1] * LANES))
        feature, instruction = _PERMUTES.get(LANES, ("", ""))
        if IS_X86 and feature in FEATURES.split(",") and "-avx" not in FEATURES.split(","):
            return _call(builder, instruction, _NATIVE_IR, vector, picks)
        for lane in map(_I32, range(LANES)):
            picked = builder.extract_element(vector, builder.extract_element(picks, lane))
            result = builder.insert_element(result, picked, lane)
        return result

    return _lanewise(emit, a, lanes)


@_defines
def low_bits_as_exponent(a: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        integers = ir.VectorType(_I32, vector.type.count)
        moved = builder.shl(builder.bitcast(vector, integers), integers(_MANTISSA_BITS))
        return builder.bitcast(moved, vector.type)

    return _lanewise(emit, a)


@_defines
def exponent_field(a: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        integers = ir.VectorType(_I32, vector.type.count)
        moved = builder.lshr(builder.bitcast(vector, integers), integers(_MANTISSA_BITS))
        return builder.sitofp(moved, vector.type)

    return _lanewise(emit, a)


@_defines
def lane_sum(vector: Any) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        while value.type.count > 1:
            value = builder.fadd(*_halves(builder, value))
        return builder.extract_element(value, _I32(0))

    return types.float32(vector), _emitting(emit)


# Pairs of bfloat16 numbers. Such a number is the high half of a float's bits.


class _Bfloat16(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


def _as_bits(builder: Any, vector: Any) -> tuple[Any, Callable[[int], Any]]:
    """A vector as integers, and a maker of constants of that type."""
    kind = ir.VectorType(_I32, vector.type.count)
    return builder.bitcast(vector, kind), lambda number: kind([number] * kind.count)


def _first(builder: Any, pairs: Any) -> Any:
    bits, constant = _as_bits(builder, pairs)
    return builder.bitcast(builder.shl(bits, constant(16)), pairs.type)


def _second(builder: Any, pairs: Any) -> Any:
    bits, constant = _as_bits(builder, pairs)
    return builder.bitcast(builder.and_(bits, constant(-0x10000)), pairs.type)


@_defines
def first_of_pairs(pairs: Any) -> Any:
    return _lanewise(_first, pairs)


@_defines
def second_of_pairs(pairs: Any) -> Any:
    return _lanewise(_second, pairs)


@_defines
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

    return _lanewise(emit, first, second)


@_defines
def dot_pairs(a: Any, b: Any, c: Any) -> Any:
    def emulated(builder: Any, a: Any, b: Any, total: Any) -> Any:
        for half in (_second, _first):
            total = _llvm_function("fmuladd")(builder, half(builder, a), half(builder, b), total)
        return total

    def native(builder: Any, a: Any, b: Any, c: Any) -> Any:
        """LLVM does not split this instruction for a vector of several registers."""

        def lanes(first: Any, second: Any, start: int, count: int) -> Any:
            picks = ir.VectorType(_I32, count)([*range(start, start + count)])
            return builder.shuffle_vector(first, second, picks)

        narrow, parts = ir.VectorType(_Bfloat16(), 2 * LANES), []
        for start in range(0, c.type.count, LANES):
            total, *factors = (lanes(vector, vector, start, LANES) for vector in (c, a, b))
            factors = [builder.bitcast(factor, narrow) for factor in factors]
            name = "llvm.x86.avx512bf16.dpbf16ps.512"
            parts.append(_call(builder, name, _NATIVE_IR, total, *factors))
        while len(parts) > 1:
            halves = zip(parts[::2], parts[1::2], strict=True)
            parts = [lanes(low, high, 0, 2 * low.type.count) for low, high in halves]
        return parts[0]

    return _lanewise(native if MULTIPLIES_BFLOAT16 else emulated, a, b, c)


# Memory


def _load(builder: Any, address: Any, index: Any, kind: Any = _NATIVE_IR) -> Any:
    return builder.load(_pointer(builder, address, index, _F32, kind), align=4)


def _store(builder: Any, address: Any, index: Any, value: Any) -> None:
    builder.store(value, _pointer(builder, address, index, _F32, value.type), align=4)


def _first_lanes(builder: Any, count: Any) -> Any:
    positions = ir.VectorType(_I32, LANES)([*range(LANES)])
    return builder.icmp_signed("<", positions, _splat(builder, builder.trunc(count, _I32), LANES))


@_defines
def load(address: Any, index: Any) -> Any:
    return _NATIVE(_INT, _INT), _emitting(_load)


@_defines
def load_like(like: Any, address: Any, index: Any) -> Any:
    def emit(builder: Any, example: Any, address: Any, index: Any) -> Any:
        return _load(builder, address, index, example.type)

    return like(like, _INT, _INT), _emitting(emit)


@_defines
def store(address: Any, index: Any, vector: Any) -> Any:
    return types.void(_INT, _INT, vector), _emitting(_store)


@_defines
def load_before(address: Any, index: Any, end: Any) -> Any:
    def emit(builder: Any, address: Any, index: Any, end: Any) -> Any:
        count, result = builder.sub(end, index), cgutils.alloca_once(builder, _NATIVE_IR)
        with builder.if_else(builder.icmp_signed(">=", count, _I64(LANES)), True) as (whole, part):
            with whole:
                builder.store(_load(builder, address, index), result)
            with part:
                pointer = _pointer(builder, address, index, _F32, _NATIVE_IR)
                masked = pointer, _I32(4), _first_lanes(builder, count), _NATIVE_IR(None)
                name = f"llvm.masked.load.v{LANES}f32.p0"
                builder.store(_call(builder, name, _NATIVE_IR, *masked), result)
        return builder.load(result)

    return _NATIVE(_INT, _INT, _INT), _emitting(emit)


def _store_masked(builder: Any, address: Any, index: Any, count: Any, value: Any) -> None:
    pointer = _pointer(builder, address, index, _F32, _NATIVE_IR)
    masked = value, pointer, _I32(4), _first_lanes(builder, count)
    _call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *masked)


def _store_in_pieces(builder: Any, address: Any, index: Any, count: Any, value: Any) -> None:
    """Half a register, a quarter and so on. AVX2's masked store is microcode on AMD's CPUs."""
    while half := value.type.count // 2:
        low, high = _halves(builder, value)
        fits = builder.icmp_signed(">=", count, _I64(half))
        with builder.if_then(fits):
            _store(builder, address, index, low)
        done = builder.select(fits, _I64(half), _I64(0))
        index, count = builder.add(index, done), builder.sub(count, done)
        value = builder.select(fits, high, low)


@_defines
def store_before(address: Any, index: Any, end: Any, vector: Any) -> Any:
    def emit(builder: Any, address: Any, index: Any, end: Any, value: Any) -> None:
        count = builder.sub(end, index)
        with builder.if_else(builder.icmp_signed(">=", count, _I64(LANES)), True) as (whole, part):
            with whole:
                _store(builder, address, index, value)
            with part:
                store_part = _store_masked if FORM == "avx512" else _store_in_pieces
                store_part(builder, address, index, count, value)

    return types.void(_INT, _INT, _INT, _NATIVE), _emitting(emit)


@_defines
def gather(address: Any, stride: Any, count: Any) -> Any:
    def emit(builder: Any, address: Any, stride: Any, count: Any) -> Any:
        vector, last = _NATIVE_IR(ir.Undefined), builder.sub(count, _I64(1))
        for lane in range(LANES):
            position = builder.select(builder.icmp_signed("<", _I64(lane), last), _I64(lane), last)
            element = builder.add(address, builder.mul(position, stride))
            vector = builder.insert_element(
                vector, _load(builder, element, _I64(0), _F32), _I32(lane)
            )
        return vector

    return _NATIVE(_INT, _INT, _INT), _emitting(emit)


@_defines
def gather_at(address: Any, offsets: Any) -> Any:
    def emit(builder: Any, address: Any, offsets: Any) -> Any:
        vector = _NATIVE_IR(ir.Undefined)
        for lane in range(LANES):
            offset = builder.load(_pointer(builder, offsets, _I64(lane), _I64))
            element = _load(builder, builder.add(address, offset), _I64(0), _F32)
            vector = builder.insert_element(vector, element, _I32(lane))
        return vector

    return _NATIVE(_INT, _INT), _emitting(emit)


@_defines
def transpose_square(source: Any, source_stride: Any, target: Any, target_stride: Any) -> Any:
    def emit(
        builder: Any, source: Any, source_stride: Any, target: Any, target_stride: Any
    ) -> None:
        def starts(first: Any, stride: Any) -> list[Any]:
            return [builder.add(first, builder.mul(stride, _I64(row))) for row in range(SQUARE)]

        kind, picks = ir.VectorType(_F32, SQUARE), ir.VectorType(_I32, SQUARE)
        rows = [_load(builder, at, _I64(0), kind) for at in starts(source, source_stride)]
        side = SQUARE
        while side := side // 2:  # swap the corners of ever smaller squares
            upper = [SQUARE + lane - side if lane & side else lane for lane in range(SQUARE)]
            both = picks(upper), picks([lane + side for lane in upper])
            rows = [
                builder.shuffle_vector(rows[row & ~side], rows[row | side], both[bool(row & side)])
                for row in range(SQUARE)
            ]
        for at, row in zip(starts(target, target_stride), rows, strict=True):
            _store(builder, at, _I64(0), row)

    return types.void(_INT, _INT, _INT, _INT), _emitting(emit)


@_defines
def read(address: Any, index: Any) -> Any:
    return types.float32(_INT, _INT), _emitting(lambda builder, at, i: _load(builder, at, i, _F32))


@_defines
def write(address: Any, index: Any, number: Any) -> Any:
    return types.void(_INT, _INT, types.float32), _emitting(_store)


@_defines
def read_int(address: Any, index: Any) -> Any:
    return _INT(_INT, _INT), _emitting(
        lambda builder, at, i: builder.load(_pointer(builder, at, i, _I64))
    )


@_defines
def write_int(address: Any, index: Any, number: Any) -> Any:
    def emit(builder: Any, address: Any, index: Any, value: Any) -> None:
        builder.store(value, _pointer(builder, address, index, _I64))

    return types.void(_INT, _INT, _INT), _emitting(emit)


def _numba_type(annotation: Any) -> Any:
    if not issubclass(annotation, tuple):
        return types.float64 if annotation is float else _INT
    fields = list(map(_numba_type, annotation.__annotations__.values()))
    return types.BaseTuple.from_types(fields, annotation)


@_defines
def read_record(record_class: Any, address: Any) -> Any:
    record = _numba_type(record_class.instance_class)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(
            _pointer(builder, arguments[1], _I64(0), context.get_value_type(record))
        )

    return record(record_class, _INT), generate


@_defines
def prefetch(address: Any) -> Any:
    def emit(builder: Any, address: Any) -> None:
        pointer = _pointer(builder, address, _I64(0), ir.IntType(8))
        for_reading, into_l2, data_cache = _I32(0), _I32(2), _I32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, into_l2, data_cache)

    return types.void(_INT), _emitting(emit)


# Threads


@_defines
def atomic_add(address: Any, amount: Any) -> Any:
    def emit(builder: Any, address: Any, amount: Any) -> Any:
        return builder.atomic_rmw(
            "add", _pointer(builder, address, _I64(0), _I64), amount, "seq_cst"
        )

    return _INT(_INT, _INT), _emitting(emit)


@_defines
def atomic_read(address: Any) -> Any:
    def emit(builder: Any, address: Any) -> Any:
        return builder.load_atomic(_pointer(builder, address, _I64(0), _I64), "seq_cst", 8)

    return _INT(_INT), _emitting(emit)


@_defines
def atomic_write(address: Any, number: Any) -> Any:
    def emit(builder: Any, address: Any, value: Any) -> None:
        builder.store_atomic(value, _pointer(builder, address, _I64(0), _I64), "seq_cst", 8)

    return types.void(_INT, _INT), _emitting(emit)


@_defines
def pause() -> Any:
    def emit(builder: Any) -> None:
        if IS_X86:
            _call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), _emitting(emit)


@_defines
def call_address(function: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        unpacked = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(ir.VoidType(), [_I64] * len(unpacked))
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), unpacked)

    return types.void(
        _INT, types.UniTuple(_INT, len(arguments)) if len(arguments) else arguments
    ), generate
