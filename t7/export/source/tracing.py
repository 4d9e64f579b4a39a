"""A trace that keeps the model's structure, and each standard layer in one piece."""

from collections.abc import Container, Sequence
from typing import Any

from t7.backends.torch import standard
from t7.backends.torch.standard import Standard
from t7.errors import T7Error
from t7.export.source.description import Call, Part
from t7.layers import dropout
from t7.layers.normalization import BatchNormalization
from t7.layers.recurrent.state import Stateful
from t7.runtime.graph import Graph, Node, Trace
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested, refill
from t7.runtime.ops.base import Array, Op, SeveralResults, op
from t7.runtime.ops.custom import CustomGradient
from t7.runtime.protocol import overridden
from t7.runtime.recording import FLOAT32, Bound, Computation, Value
from t7.runtime.sizes import Shape, examples
from t7.runtime.tensor import Tensor, apply
from t7.runtime.weight_names import own_arrays


@op
class Apply(Op):
    """Calls a module."""

    module: Any
    result: Any  # a Value of the shape that it gives
    is_pure = False

    def shape(self, x: Shape) -> Shape:
        return self.result.shape


@op
class ByMode(Op):
    """The first input in training, and the second in evaluation."""

    is_pure = False

    def shape(self, trained: Shape, evaluated: Shape) -> Shape:
        return evaluated


@op
class Update(SeveralResults):
    """In training, stores its input in a layer's array."""

    target: Any
    has_effects = True


@op
class WithGradient(Op):
    """CustomGradient, whose rule is a graph of the gradient, x and the inputs after x."""

    rule: Any
    is_pure = False


class SourceTrace(Trace):
    """A node's `modules` are Calls here. `wholes` has the ids of arrays that modules may hold."""

    def __init__(self, wholes: Container[int]) -> None:
        super().__init__(FLOAT32)
        self.scanned: set[Module] = set()  # within a step, where only their ops are seen
        self.without_gradient: set[Module] = set()  # their own rule for it cannot be traced
        self._wholes, self._calls = wholes, list[Any]()

    @property
    def sees_each_step(self) -> bool:
        """A recurrence asks this before it traces its step."""
        if not (sees := super().sees_each_step):
            self.scanned.update(self.stack[-1].listModules())
        return sees

    def record(self, op: Op, inputs: Sequence[Bound | None], result: Value) -> None:
        values = [bound and bound[0] for bound in inputs]
        if isinstance(op, CustomGradient) and op.rule:
            try:
                rule = self._traced_rule(op.rule, *values)
                op, values = WithGradient(rule), [*values, *rule.inputs[2:]]
            except T7Error:
                self.without_gradient.add(self.stack[-1])
        self.graph.nodes.append(Node(op, values, (result,), tuple(self._calls)))

    def record_several(
        self, op: Op, inputs: Sequence[Bound | None], results: Sequence[Value]
    ) -> list[None]:
        values = [bound and bound[0] for bound in inputs]
        self.graph.nodes.append(Node(op, values, tuple(results), tuple(self._calls)))
        return [None] * len(results)

    def _traced_rule(self, rule: Any, *operands: Any) -> Graph:
        inner = Trace(self.dtype)
        graph, inputs = inner.graph, [Value(value.shape, value.dtype) for value in operands]
        with inner.active(), inner.inside(self.stack):
            graph.outputs = rule(*(Tensor((value, None)) for value in inputs)).value
        own = {None, *inputs, *graph.constants, *(v for n in graph.nodes for v in n.results)}
        read = [graph.outputs, *(value for node in graph.nodes for value in node.inputs)]
        captured = [value for value in dict.fromkeys(read) if value not in own]
        graph.inputs = [*inputs, *captured]
        return graph

    def run(self, module: Module, input: Any, instead: Computation | None = None) -> Any:
        map_nested(
            lambda x: x.value, input
        )  # views catch up with in-place layers, outside this one
        self._calls.append(call := Call(module))
        try:
            output = super().run(module, input, instead)
        finally:
            self._calls.pop()
        call.gives_table = isinstance(output, list)
        return output

    def compute(self, module: Module, input: Any) -> Any:
        if module._children() or isinstance(module, Stateful):
            return module.compute(input)
        described = _described(module)
        is_whole = all(id(array) in self._wholes for array in own_arrays(module).values())
        if described and is_whole and described.takes(input, training=False):
            return self._as_module(module, described, input)
        return self._in_both_modes(module, input)

    def _as_module(self, layer: Module, described: Standard, input: Tensor) -> Tensor:
        def call(x: Tensor) -> Tensor:
            start, assigned = len(self.graph.nodes), len(self.graph.assignments)
            like = layer.compute(x.copy()).value
            del self.graph.nodes[start:], self.graph.assignments[assigned:]
            part = Part.of(described)
            if described.kind.startswith("Scaled"):  # the library's, not torch.nn's
                part.kind = described.kind
            return apply(Apply(part, like), x)

        return described.apply(layer, input, call)

    def _in_both_modes(self, layer: Module, input: Any) -> Any:
        """The layer's output in evaluation, or a choice between that and its output in training."""
        spare, start = map_nested(Tensor.copy, input), len(self.graph.nodes)
        output = layer.compute(input)
        middle = len(self.graph.nodes)
        if layer.train and layer.train_effect:  # a recipe keeps it as in training
            return output
        trained, updates = self._in_training(layer, spare)
        ours, theirs = self.graph.nodes[start:middle], self.graph.nodes[middle:]
        if trained is None or _form(trained) != _form(output):
            return output
        if self._spelt(ours) == self._spelt(theirs) and not updates:
            return output
        for target, value in updates:
            self.record_several(Update(target), [(value, None)], ())
        pairs = zip(leaves(trained), leaves(output), strict=True)
        chosen = refill(output, [apply(ByMode(), *pair) for pair in pairs])
        return output.overwrite(chosen) if getattr(layer, "inplace", False) else chosen

    def _in_training(self, layer: Module, input: Any) -> tuple[Any, list[tuple[Array, Value]]]:
        """The output, if it can be traced, and the assignments. Nothing else is left behind."""
        assignments, self.graph.assignments = self.graph.assignments, []
        before: list[Any] = [
            (table, dict(table)) for table in (vars(layer), self.notes, self._leaves)
        ]
        vars(layer)["train"] = True
        try:
            return layer.compute(input), self.graph.assignments
        except T7Error:
            return None, []
        finally:
            self.graph.assignments = assignments
            for table, entries in before:
                table.clear()
                table.update(entries)

    def _spelt(self, nodes: Sequence[Node]) -> list[Any]:
        """Enough of each node to tell whether two runs of a layer did the same."""
        scalars = (self.graph.constants.get(value) for node in nodes for value in node.inputs)
        kinds = [(type(node.op), [examples(v.shape) for v in node.results]) for node in nodes]
        return kinds + [
            array.tobytes() for array in scalars if array is not None and not array.ndim
        ]


def _form(tensors: Any) -> Any:
    return map_nested(lambda tensor: (str(examples(tensor.shape)), tensor.dtype), tensors)


def _described(layer: Module) -> Standard | None:
    """In source, a layer that a recipe has left in training stays so in both modes."""
    if overridden(layer) or not type(layer).__module__.startswith("t7."):
        return None
    found = standard.standard_for(layer)
    if found and isinstance(layer, BatchNormalization) and layer.train:
        return standard.batch_norm(layer, tracks=False)
    if not isinstance(layer, dropout.Dropping):
        return None if found and found.kind == "Identity" else found
    if layer.is_random() or not 0 < layer.p < 1:
        return None
    arguments = {"p": float(layer.p)}
    if type(layer).compute is dropout.SpatialDropout.compute:
        axes: int = layer.plane_rank
        return Standard(f"ScaledDropout{axes}d", arguments, {}, [axes + 2], axes + 1)
    if type(layer) is dropout.Dropout and not (layer.v2 or layer.mono or layer.lazy):
        return Standard("ScaledDropout", arguments)
    return found
