"""Folding a list of statements into modules, along the lines of the model's own containers.

What a module takes and gives follows from the data that its statements read and write. So tables,
in-place layers and unpooling need no cases of their own.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from t7.export.source.description import BUFFER, PARAMETER, SEQUENTIAL, Call, Part, Statement
from t7.export.source.methods import with_forward
from t7.export.source.text import identifier
from t7.layers.containers import ConcatTable, ParallelTable, Sequential
from t7.runtime.nested import leaves
from t7.runtime.recording import Value

Body = list[Statement]

_MOST_INLINED = 3  # statements of a layer that needs no class of its own
_LONG_SERIES = 4  # with so many steps, a Sequential stays one, and its odd steps get classes


def outline(
    kind: str, statements: Body, inputs: list[Value], outputs: Any, names: Sequence[str] = ()
) -> Part:
    """The module that takes the inputs one by one, and gives the outputs as they are nested."""
    body = _Outliner(statements, outputs).body(statements, 0)
    if len(body) == 1 and body[0].module and body[0].operands == inputs:
        (only,), module = body, body[0].module
        is_whole = list(only.results) == list(leaves(outputs)) and len(only.results) == 1
        if is_whole and isinstance(outputs, Value) and len(inputs) == 1:
            return module if module.kind == SEQUENTIAL else Part.series([module])
    return with_forward(kind, body, inputs, outputs, names)


class _Outliner:
    def __init__(self, statements: Body, outputs: Any) -> None:
        self._readers = Counter(value for each in statements for value in each.reads)
        self._readers.update(leaves(outputs))
        calls = [statement.calls for statement in statements if statement.calls]
        shared = (level[0] for level in zip(*calls, strict=False) if len(set(level)) == 1)
        self._outermost = set(shared)  # the calls that hold everything

    def body(self, statements: Body, depth: int) -> Body:
        """For statements whose first so many calls are the same."""
        call = statements[0].calls[depth - 1] if depth else None
        steps: list[Body] = [[]]  # each takes a tensor and gives one, with tables in between
        for inner, group in groupby(statements, lambda each: each.calls[depth : depth + 1]):
            own = list(group)
            steps[-1] += self._of_call(own, depth + 1) if inner else own
            if not (inner and inner[0].gives_table):
                steps.append([])
        steps = _with_arithmetic_joined([step for step in steps if step])
        if call and isinstance(call.module, Sequential) and len(steps) >= _LONG_SERIES:
            steps = [self._as_one_step(step) for step in steps]
        return self._chained([statement for step in steps for statement in step])

    def _of_call(self, statements: Body, depth: int) -> Body:
        call, body = statements[0].calls[depth - 1], self.body(statements, depth)
        stays = call in self._outermost or isinstance(call.module, ConcatTable | ParallelTable)
        return body if stays or not self._deserves_class(call, body) else [self._block(body, call)]

    def _deserves_class(self, call: Call, body: Body) -> bool:
        inputs, outputs = self._ends(body)
        if not inputs or not outputs or (len(body) == 1 and body[0].module):
            return False
        parts = [each for s in body for each in s.operands if isinstance(each, Part)]
        modules = [part for part in parts if part.kind not in (PARAMETER, BUFFER)]
        if sum(statement.code is None for statement in body) + len(modules) > 1:
            return True
        if len(outputs) > 1 or len(inputs) > _MOST_INLINED:
            return False
        has_weights = len(modules) < len(parts)
        merges = len(inputs) == 1 and any(len(statement.reads) > 1 for statement in body)
        return (
            has_weights or len(body) > _MOST_INLINED or (merges and bool(call.module._children()))
        )

    def _as_one_step(self, step: Body) -> Body:
        if all(statement.module for statement in step) and self._chained_length(step) == len(step):
            return step
        return [self._block(step, None)] if [*map(len, self._ends(step))] == [1, 1] else step

    def _ends(self, body: Body) -> tuple[list[Value], list[Value]]:
        """What the statements need from outside, and what is needed of them."""
        made = dict.fromkeys(value for statement in body for value in statement.results)
        read = Counter(value for statement in body for value in statement.reads)
        inputs = [value for value in read if value not in made]
        return inputs, [value for value in made if self._readers[value] > read[value]]

    def _block(self, body: Body, call: Call | None) -> Statement:
        inputs, outputs = self._ends(body)
        kind = _class_name(body, inputs, call)
        module = with_forward(kind, body, inputs, outputs if outputs[1:] else outputs[0])
        return self._instead(body, module, inputs, outputs)

    def _instead(self, body: Body, module: Part, inputs: list[Any], outputs: Any) -> Statement:
        self._readers.subtract(value for statement in body for value in statement.reads)
        self._readers.update(inputs)
        return Statement(tuple(outputs), inputs, None, module, body[0].calls)

    def _chained(self, body: Body) -> Body:
        """With each run of modules, of which each feeds only the next, as an nn.Sequential."""
        found, start = [], 0
        while start < len(body):
            run = body[start : start + max(self._chained_length(body[start:]), 1)]
            start += len(run)
            if len(run) > 1 and (len(run) == len(body) or any(each.code is None for each in run)):
                series = Part.series([statement.module for statement in run])  # type: ignore[misc]
                run = [self._instead(run, series, run[0].operands, run[-1].results)]
            found += run
        return found

    def _chained_length(self, body: Body) -> int:
        for length, statement in enumerate(body):
            if not (statement.module and len(statement.operands) == len(statement.results) == 1):
                return length
            before = body[length - 1].results[0] if length else None
            if before and (statement.operands[0] is not before or self._readers[before] > 1):
                return length
        return len(body)


def _with_arithmetic_joined(steps: list[Body]) -> list[Body]:
    """Neighbouring steps that have no modules, such as a shift and a scaling, become one."""
    joined: list[Body] = []
    for is_bare, group in groupby(steps, _is_bare):
        alike = list(group)
        joined += [[each for step in alike for each in step]] if is_bare else alike
    return joined


def _is_bare(step: Body) -> bool:
    operands = (operand for statement in step for operand in statement.operands)
    return not any(each.module for each in step) and all(isinstance(o, Value) for o in operands)


def _class_name(body: Body, inputs: list[Value], call: Call | None) -> str:
    if call and type(call.module).__name__ not in (
        "Sequential",
        "Concat",
        "DepthConcat",
        "gModule",
    ):
        return _name_of(call)
    merges = [statement for statement in body if statement.code and len(statement.reads) > 1]
    parts = [each for s in body for each in (s.module, *s.operands) if isinstance(each, Part)]
    recurrent = [part for part in parts if part.kind in ("nn.LSTM", "nn.GRU", "nn.RNN")]
    if recurrent:
        return recurrent[0].kind.removeprefix("nn.") + "Block"
    if not merges and len(parts) > 1:
        return "Block"
    if not merges:
        names = [_name_of(each.calls[-1]) for each in body if not each.module and each.calls]
        if names and all(name in ("AddConstant", "MulConstant", "Copy") for name in names):
            return "Scale"
        return next((name for name in names if name != "View"), "Reshape" if names else "Block")
    last = merges[-1]
    if last.noun != "joined":
        return {"total": "Residual", "product": "Gate"}.get(last.noun, "Block")
    if inputs[0] in last.reads:
        return "DenseBlock" if last.reads[2:] else "DenseLayer"
    return "Inception" if last.reads[2:] else "Branches"


def _name_of(call: Call) -> str:
    """A class from Lua is named by the model's file, which may hold anything."""
    name = identifier(call.module.typename.rpartition(".")[2].removeprefix("Spatial"), "Block")
    return name[0].upper() + name[1:]
