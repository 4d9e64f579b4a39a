"""Running a step along a sequence, with ops whose number does not grow with its length."""

import itertools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from t7.errors import T7Error
from t7.runtime import functions as ops
from t7.runtime import rewriting
from t7.runtime.graph import Graph, Node, Trace
from t7.runtime.hoisting import Hoister
from t7.runtime.locations import locate
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested, refill
from t7.runtime.ops.base import Array, SeveralResults
from t7.runtime.ops.custom import CustomGradient
from t7.runtime.ops.pooling import MaxUnpool
from t7.runtime.ops.recurrent import Scan
from t7.runtime.protocol import is_built_in
from t7.runtime.recording import Bound, Recording, Value, current
from t7.runtime.sizes import Size, example, examples
from t7.runtime.tensor import NotTraceable, Tensor

# From one step's input and the state before it to its output and the state after it.
Step = Callable[[Any, Any], tuple[Any, Any]]
Steps = Tensor | list[Any]  # along the first axis, or in a table

_WORTH_TRACING = 6  # steps


def scan(
    step: Step, steps: Steps, state: Any, start: Callable[[Any], Any] | None = None
) -> tuple[Any, Any]:
    """The outputs, in the form of `steps`, and the last state. A state is a table of Tensors.

    If the first step adds parts to the state, `start` may say what else to start from. It is given
    the Values of the state after one step.
    """
    is_traced = isinstance(current(), Trace)
    if is_traced and (found := _all_at_once(step, steps, state, start)):
        return found
    length = int(length_of(steps))
    if length < _WORTH_TRACING:
        return _one_by_one(step, steps, state)

    def part(begin: int, end: int) -> Steps:
        return steps[begin:end] if isinstance(steps, list) else steps.narrow(0, begin, end - begin)

    if not is_traced and (found := _all_at_once(step, part(0, length - 1), state, start)):
        parts, state = [found[0]], found[1]
    else:  # the first step may be unlike the others
        head, state = _one_by_one(step, part(0, 1), state)
        rest = part(1, length - 1)
        middle, state = _all_at_once(step, rest, state) or _one_by_one(step, rest, state)
        parts = [head, middle]
    tail, state = _one_by_one(step, part(length - 1, length), state)  # so each module has an output
    if isinstance(steps, list):
        return list(itertools.chain(*parts, tail)), state
    return ops.concatenate([*parts, tail], 0), state


def length_of(steps: Steps) -> Size:
    return len(steps) if isinstance(steps, list) else steps.shape[0]


def _one_by_one(step: Step, steps: Steps, state: Any) -> tuple[Any, Any]:
    outputs = []
    for item in steps if isinstance(steps, list) else _split(steps):
        output, state = step(item, state)
        outputs.append(output)
    return outputs if isinstance(steps, list) else ops.stack([*map(ops.tensor, outputs)], 0), state


def _split(sequence: Tensor) -> list[Tensor]:
    return [sequence.select(0, time) for time in range(sequence.shape[0])]


def _all_at_once(
    step: Step, steps: Steps, state: Any, start: Callable[[Any], Any] | None = None
) -> tuple[Any, Any] | None:
    """None if the steps may differ, or if something needs to see each."""
    outer = current()
    if outer.sees_each_step or not example(length_of(steps)):
        return None
    if isinstance(steps, list) and len({repr(map_nested(_form, item)) for item in steps}) > 1:
        return None
    try:
        if start and not all(state):
            state = start(_StepTrace(outer).record_step(step, steps, state).outputs[0])
        trace = _StepTrace(outer)
        graph = trace.record_sequence(trace.record_step(step, steps, state), steps)
    except T7Error:  # the steps themselves either manage, or say what is wrong
        return None
    if not isinstance(outer, Trace) and any(isinstance(node.op, Scan) for node in graph.nodes):
        return None
    if isinstance(steps, Tensor):
        state, output = _replay(graph, [*leaves(state), steps])
        return output, state
    sequences = [ops.stack(column, 0) for column in zip(*map(leaves, steps), strict=True)]
    state, output = _replay(graph, [*leaves(state), *sequences])
    columns = list(map(_split, leaves(output)))
    return [refill(output, row) for row in zip(*columns, strict=True)], state


def _form(item: Tensor | Value) -> Any:
    return examples(item.shape), item.dtype


def _require(condition: object) -> None:
    if not condition:
        raise NotTraceable("its steps must run one by one")


def _placeholder(shape: Sequence[Any], like: Tensor | Value) -> Tensor:
    return Tensor((Value(tuple(shape), like.dtype), None))


def _values(tensors: Any) -> Any:
    return map_nested(lambda tensor: tensor.value, tensors)


def _is_same_at_each_step(node: Node) -> bool:
    """A rule for a gradient may hold Tensors, and near ties decide where unpooling writes."""
    rule = node.op.rule if isinstance(node.op, CustomGradient) else None
    holds_nothing = rule is None or (isinstance(rule, FunctionType) and not rule.__closure__)
    return node.op.is_pure and holds_nothing and not isinstance(node.op, MaxUnpool)


class _StepTrace(Trace):
    def __init__(self, outer: Recording[Module]) -> None:
        super().__init__(outer.dtype)
        self.stack, self._is_for_a_trace = list(outer.stack), isinstance(outer, Trace)

    def admit(self, result: Value) -> None:
        """The recording that replays the graph decides."""

    def leaf(self, array: Array, owner: Module | None, name: str | None) -> Value:
        self._leaves.pop(id(array), None)  # modules that share a weight may not share its gradient
        return super().leaf(array, owner, name)

    def compute(self, module: Module, input: Any) -> Any:
        _require(not module._checks_values)
        if is_built_in(type(module)) and is_built_in(module.compute):
            return module.compute(input)
        _require(self._is_for_a_trace)
        fields = module._peek()
        before = dict(fields)
        try:  # a user's layer may count its steps, or keep a Tensor from one to the next
            output = module.compute(input)
            _require(all(before.get(name) is field for name, field in fields.items()))
            return output
        finally:
            fields.clear()
            fields.update(before)

    def record_step(self, step: Step, steps: Steps, state: Any) -> Graph:
        """The graph from [state, input] to [state, output]."""
        with self.active():
            if isinstance(steps, Tensor):
                item = _placeholder(steps.shape[1:], steps)
            else:
                item = map_nested(lambda x: _placeholder(x.shape, x), steps[0])
            state = map_nested(lambda x: _placeholder(x.shape, x), state)
            self.graph.inputs = _values([state, item])
            output, state = step(item, state)
            self.graph.outputs = _values([state, output])
            if isinstance(steps, Tensor):
                _require(isinstance(output, Tensor))
            else:  # an in-place layer, here or later, would have to reach the table's own tensors
                pairs = itertools.combinations(leaves([item, output]), 2)
                _require(not any(first.shares_storage(second) for first, second in pairs))
                _require(_values(item) == self.graph.inputs[1] and all(map(_any, (item, output))))
        _require(not self.graph.assignments and all(map(_is_same_at_each_step, self.graph.nodes)))
        read = {*leaves(self.graph.outputs), *(v for node in self.graph.nodes for v in node.inputs)}
        made = {*leaves(self.graph.inputs), *(v for node in self.graph.nodes for v in node.results)}
        _require(read <= {None, *made, *self.graph.constants})  # no Tensor from outside the step
        return self.graph

    def record_sequence(self, step: Graph, steps: Steps) -> Graph:
        """The graph from the flat state and sequences to [state, output] for all the steps."""
        _require(map_nested(_form, step.inputs[0]) == map_nested(_form, step.outputs[0]))
        length = length_of(steps)
        inputs, outputs = ([[*leaves(part)] for part in end] for end in (step.inputs, step.outputs))
        flat = Graph(inputs, outputs, step.nodes, step.constants)
        flat = rewriting.rewritten(flat, *rewriting.TIDYING)
        state = [_placeholder(value.shape, value) for value in inputs[0]]
        sequences = [_placeholder((length, *value.shape), value) for value in inputs[1]]
        self.graph = Graph(_values(state + sequences), None, [], step.constants, step.parameters)
        with self.active():
            results = Hoister(flat, state, sequences).results()
            self.graph.outputs = refill(step.outputs, _values([*results[0], *results[1]]))
        self.graph.nodes = self.graph.needed_nodes()
        return self.graph


def _any(tensors: Any) -> bool:
    return next(leaves(tensors), None) is not None


def _replay(graph: Graph, inputs: Sequence[Tensor]) -> Any:
    """Apply a graph's ops in the pass that is under way."""
    recording = current()
    known: dict[Value, Bound] = {v: x.bound for v, x in zip(graph.inputs, inputs, strict=True)}

    def bound(value: Value) -> Bound:
        if value not in known:
            owner, name = graph.parameters.get(value, (None, None))
            known[value] = recording.bind(graph.constants[value], owner, name)
        return known[value]

    for node in graph.nodes:
        operands = [value and bound(value) for value in node.inputs]
        with recording.inside(node.modules):
            try:
                for result in node.results:
                    recording.admit(result)
                if isinstance(node.op, SeveralResults):
                    arrays = recording.record_several(node.op, operands, node.results)
                else:
                    arrays = [recording.record(node.op, operands, node.result)]
            except T7Error as error:
                raise locate(node.modules, error) from error
        known.update(zip(node.results, zip(node.results, arrays, strict=True), strict=True))
    return map_nested(lambda value: Tensor(bound(value)), graph.outputs)
