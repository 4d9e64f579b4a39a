"""Any elementwise expression in one pass over memory, with nothing to compile.

The kernel interprets a list of instructions. Each one works through a block that stays in the
first-level cache, so choosing it costs next to nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from t7.backends.cpu.executor.jobs import Address, Job, Scratch, size_of
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    absolute,
    cosine,
    floor,
    if_at_most,
    if_equal,
    if_less,
    load_like,
    power,
    read,
    read_record,
    remainder,
    sine,
    splat,
    square_root,
    store,
    write_int,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined, kernel_in
from t7.backends.cpu.jit.target import FLOAT, LANES
from t7.backends.cpu.kernels.copying import block_copier, copy_block
from t7.backends.cpu.kernels.elementary import (
    elu,
    exp,
    larger,
    log,
    sigmoid,
    smaller,
    softplus,
    tanh,
)
from t7.backends.cpu.kernels.walks import (
    Matrix,
    Walk,
    block_in,
    blocks_of,
    cursor_size,
    seek,
    walk_of,
    with_addresses,
)

_BLOCK = 1024  # floats
_STRIDE = 2 * LANES  # floats: with two registers at a time, neither waits for its own results
_NO_ARRAY = -1

LOAD, ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, MINIMUM, POWER, FMOD = range(9)
IF_LESS, IF_AT_MOST, IF_EQUAL = range(9, 12)  # of (a, b, x, y), like the intrinsics
ABSOLUTE, SQRT, FLOOR, EXP, LOG, TANH, SIGMOID, ELU, SOFTPLUS, SIN, COS = range(12, 23)


@dataclass(frozen=True, eq=False)
class Expression:
    code: int
    operands: tuple["Expression", ...] = ()
    array: np.ndarray | None = None  # that a LOAD reads; it broadcasts to the results' shape


class _Instruction(NamedTuple):
    code: int
    register: int  # where it writes, in bytes from the scratch memory's start
    array: int  # that it loads, or that takes its result
    first: int  # the numbers of the instructions whose results it reads
    second: int
    third: int
    fourth: int


class _Span(NamedTuple):
    """Where an instruction's result lies."""

    address: int
    step: int  # 1, or 0 for a single number that stands for the whole block


class _Evaluation(NamedTuple):
    walk: Walk
    copier: int
    instructions: Address
    length: int
    spans: int  # offset in the scratch memory


_ADDRESSES, _INSTRUCTION, _SPAN = map(size_of, (_Evaluation, _Instruction, _Span))


@inlined
def _at(span: _Span, index: int) -> Vector:
    return load_like(zeros(_STRIDE), span.address, index * span.step)


@inlined
def _function(code: int, a: Vector, b: Vector) -> Vector:
    if code == TANH:
        return tanh(a)
    if code == SIGMOID:
        return sigmoid(a)
    if code == ELU:
        return elu(a)
    if code == EXP:
        return exp(a)
    if code == LOG:
        return log(a)
    if code == SOFTPLUS:
        return softplus(a)
    if code == DIVIDE:
        return a / b
    if code == MAXIMUM:
        return larger(a, b)
    if code == MINIMUM:
        return smaller(a, b)
    if code == ABSOLUTE:
        return absolute(a)
    if code == SQRT:
        return square_root(a)
    if code == FLOOR:
        return floor(a)
    if code == SIN:
        return sine(a)
    if code == COS:
        return cosine(a)
    return power(a, b) if code == POWER else remainder(a, b)


@inlined
def _execute(instruction: _Instruction, spans: int, result: int, count: int) -> None:
    """The cheapest instructions have loops of their own, as a branch would double their time."""
    a = read_record(_Span, spans + instruction.first * _SPAN)
    b = read_record(_Span, spans + instruction.second * _SPAN)
    x = read_record(_Span, spans + instruction.third * _SPAN)
    y = read_record(_Span, spans + instruction.fourth * _SPAN)
    code, indices = instruction.code, range(0, count, _STRIDE)
    if code == ADD:
        for i in indices:
            store(result, i, _at(a, i) + _at(b, i))
    elif code == SUBTRACT:
        for i in indices:
            store(result, i, _at(a, i) - _at(b, i))
    elif code == MULTIPLY:
        for i in indices:
            store(result, i, _at(a, i) * _at(b, i))
    elif code == IF_LESS:
        for i in indices:
            store(result, i, if_less(_at(a, i), _at(b, i), _at(x, i), _at(y, i)))
    elif code == IF_AT_MOST:
        for i in indices:
            store(result, i, if_at_most(_at(a, i), _at(b, i), _at(x, i), _at(y, i)))
    elif code == IF_EQUAL:
        for i in indices:
            store(result, i, if_equal(_at(a, i), _at(b, i), _at(x, i), _at(y, i)))
    else:
        for i in indices:
            store(result, i, _function(code, _at(a, i), _at(b, i)))


@kernel_in("elementwise")
def _evaluate(address: int, task: int, scratch: int) -> None:
    job = read_record(_Evaluation, address)
    spans = scratch + job.spans
    for block in blocks_of(job.walk, task):
        rows, columns = seek(job.walk, address + _ADDRESSES, block, scratch)
        count = rows * columns
        for number in range(job.length):
            instruction = read_record(_Instruction, job.instructions + number * _INSTRUCTION)
            register = array = Matrix(scratch + instruction.register, columns * FLOAT, FLOAT)
            if instruction.array != _NO_ARRAY:
                array = block_in(job.walk, scratch, instruction.array)
            is_dense = rows == 1 or array.row_stride == register.row_stride
            is_direct = is_dense and array.column_stride == FLOAT and count % _STRIDE == 0
            result, step = array.address if is_direct else register.address, 1
            if instruction.code != LOAD:
                _execute(instruction, spans, result, count)
                if result != array.address:
                    copy_block(job.copier, register, array, rows, columns)
            elif array.column_stride == 0 and (rows == 1 or array.row_stride == 0):
                for lane in range(0, _STRIDE, LANES):
                    store(result, lane, splat(read(array.address, 0)))
                step = 0
            elif not is_direct:
                copy_block(job.copier, array, register, rows, columns)
            write_int(spans, 2 * number, result)
            write_int(spans, 2 * number + 1, step)


def _in_order(results: Sequence[Expression]) -> dict[Expression, int]:
    """Numbers all that the results need, each after its operands."""
    numbers: dict[Expression, int] = {}

    def visit(expression: Expression) -> None:
        if expression not in numbers:
            for operand in expression.operands:
                visit(operand)
            numbers[expression] = len(numbers)

    for result in results:
        visit(result)
    return numbers


def expression_job(targets: dict[Expression, np.ndarray]) -> Job:
    """No result is a LOAD. The last one may overwrite an array that has its layout."""
    numbers, shape = _in_order(list(targets)), next(iter(targets.values())).shape
    arrays = targets | {
        load: np.broadcast_to(load.array, shape, subok=True)
        for load in numbers
        if load.array is not None
    }
    walk = walk_of(list(arrays.values()), _BLOCK, effort=len(numbers) // 2)
    scratch, positions = Scratch(), {expression: at for at, expression in enumerate(arrays)}
    scratch.reserve(cursor_size(walk))
    spans, size = scratch.reserve(len(numbers) * _SPAN), walk.block_rows * walk.block_columns
    last_readers = {operand: reader for reader in numbers for operand in reader.operands}
    registers: dict[Expression, int] = {}
    instructions, idle = [], list[int]()
    for expression in numbers:
        registers[expression] = idle.pop() if idle else scratch.reserve((size + _STRIDE) * FLOAT)
        operands = dict.fromkeys(expression.operands)
        idle += [registers[operand] for operand in operands if last_readers[operand] is expression]
        read_from = [*map(numbers.__getitem__, expression.operands), 0, 0, 0, 0][:4]
        array = positions.get(expression, _NO_ARRAY)
        instructions.append(_Instruction(expression.code, registers[expression], array, *read_from))
    table = Address.of(np.array(instructions, np.int64))
    record = _Evaluation(walk, block_copier.address, table, len(numbers), spans)
    return Job(_evaluate, with_addresses(record, list(arrays.values())), walk.tasks, scratch.size)
