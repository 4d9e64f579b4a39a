"""Running a traced graph on PyTorch's tensors."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import torch

from t7.backends.torch import sequences  # noqa: F401  (it adds to RULES)
from t7.backends.torch.rules import RULES, rule
from t7.errors import T7Error
from t7.layers.recurrent.state import Stateful, WithState
from t7.runtime.graph import Graph, Input, Node, Trace
from t7.runtime.locations import locate
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.runtime.ops import custom, sources
from t7.runtime.ops.base import Op, free_options, op, with_sizes
from t7.runtime.ops.recurrent import Scan
from t7.runtime.recording import Value
from t7.runtime.rewriting import for_frameworks
from t7.runtime.sizes import Symbolic

# The tensor that stands for each of a model's arrays, by the array's id.
Weights = Mapping[int, torch.Tensor]

_PROGRAMS_KEPT = 16


class TorchProgram:
    """A graph as a list of PyTorch calls. The arrays that are `live` come with each run."""

    def __init__(
        self, graph: Graph, live: Container[int], device: torch.device, gradients: bool = True
    ) -> None:
        if gradients:
            nodes = [with_traced_gradient(node, graph, live, device) for node in graph.nodes]
            graph = dataclasses.replace(graph, nodes=nodes)
        self.graph, self.device = for_frameworks(graph, live, gradients=gradients), device
        results = {*leaves(self.graph.outputs), *(value for _, value in self.graph.assignments)}
        last_reader = {value: node for node in self.graph.nodes for value in node.inputs}
        self._last_uses = [
            {value for value in node.inputs if value and last_reader[value] is node} - results
            for node in self.graph.nodes
        ]
        self._steps = {
            node.op.step: TorchProgram(node.op.step, (), device, gradients)
            for node in self.graph.nodes
            if isinstance(node.op, Scan)
        }
        self._live: dict[Value, int] = {}
        self._constants: dict[Value | None, torch.Tensor] = {}
        for value, array in self.graph.constants.items():
            if value not in last_reader and value not in results:
                continue
            if id(array) in live:
                self._live[value] = id(array)
            else:
                with torch.inference_mode(False):  # a later run may need gradients
                    self._constants[value] = to_tensor(array, device)

    def __call__(
        self, inputs: Any, tensors: Weights, size_of: Callable[[Symbolic], Any] | None = None
    ) -> Any:
        known: dict[Value | None, Any] = {None: None}
        known.update(self._constants)
        known.update((value, tensors[key]) for value, key in self._live.items())
        known.update(zip(leaves(self.graph.inputs), leaves(inputs), strict=True))
        for node, last_uses in zip(self.graph.nodes, self._last_uses, strict=True):
            found = self._apply(node, [known[v] for v in node.inputs], size_of)
            known.update(
                zip(node.results, found if isinstance(found, list) else [found], strict=True)
            )
            for value in last_uses:
                del known[value]
        self._assign(known, tensors)
        stored = self.graph.constants  # the caller may change what it gets
        return map_nested(
            lambda v: known[v].clone() if v in stored else known[v], self.graph.outputs
        )

    def _apply(self, node: Node, inputs: list[Any], size_of: Any) -> Any:
        operation = node.op
        if size_of and free_options(operation):
            operation = with_sizes(operation, size_of)
        if isinstance(operation, sources.Source):
            inputs = [self.device]
        elif isinstance(operation, Scan):
            step = functools.partial(self._steps[operation.step], tensors={}, size_of=size_of)
            inputs = [step, *inputs]
        try:
            return RULES[type(operation)](operation, *inputs)
        except torch.cuda.OutOfMemoryError:
            raise  # callers catch this one by its type
        except (RuntimeError, IndexError) as error:
            raise locate(node.modules, error) from error

    def _assign(self, known: Mapping[Any, Any], tensors: Weights) -> None:
        for array, value in self.graph.assignments:
            if id(array) in tensors:
                tensors[id(array)].data.copy_(known[value].detach())


class ProgramCache:
    """A model's programs for the input shapes and modes that it has met lately."""

    def __init__(self, model: Module) -> None:
        self.model = model
        self._program = functools.lru_cache(_PROGRAMS_KEPT)(self._build)

    def __reduce__(self) -> tuple[Any, ...]:
        return ProgramCache, (self.model,)

    def run(
        self,
        inputs: Any,
        tensors: Weights,
        dtype: np.dtype,
        mode: Hashable,
        recurrent: Sequence[Stateful],
    ) -> tuple[Any, Graph]:
        """The outputs, and the graph that gave them. `mode` must differ wherever options do."""
        device = device_of(tensors, inputs)
        inputs = [inputs, stored_states(recurrent, dtype, device)]
        program = self._program(_input_types(inputs), tuple(tensors), dtype, device, mode)
        outputs, states = program(inputs, tensors)
        store_states(recurrent, states)
        return outputs, program.graph

    def _build(
        self, inputs: Any, live: Sequence[int], dtype: np.dtype, device: torch.device, _: Hashable
    ) -> TorchProgram:
        return TorchProgram(Trace(dtype).follow(WithState(self.model), inputs), set(live), device)


def device_of(weights: Weights, inputs: Any) -> torch.device:
    return next((t.device for t in (*weights.values(), *leaves(inputs))), torch.device("cpu"))


def stored_states(layers: Sequence[Stateful], dtype: np.dtype, device: torch.device) -> Any:
    states = [layer.state or [] for layer in layers]
    return map_nested(lambda array: to_tensor(array.astype(dtype), device), states)


def store_states(layers: Sequence[Stateful], states: Any) -> None:
    for layer, state in zip(layers, map_nested(to_array, states), strict=True):
        layer.store(state or None)


def _input_types(inputs: Any) -> Any:
    if isinstance(inputs, list):
        return tuple(map(_input_types, inputs))
    return Input(tuple(map(int, inputs.shape)), numpy_type(inputs.dtype))


@functools.cache
def numpy_type(dtype: torch.dtype) -> np.dtype:
    if dtype.is_complex or (dtype.is_floating_point and dtype.itemsize < 4):
        raise T7Error(f"a model computes in float32 or float64, not {dtype}: use torch.autocast")
    return np.dtype(str(dtype).removeprefix("torch."))


def to_tensor(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """A copy, whatever the array's strides."""
    if device.type == "mps" and array.dtype == np.float64:
        raise T7Error("the mps device has no float64")
    return torch.from_numpy(np.array(array, order="C")).to(device)


def to_array(tensor: torch.Tensor) -> np.ndarray:
    return np.array(tensor.numpy(force=True), order="C")


# Gradients that are not derivatives


@op
class _TracedGradient(Op):
    """CustomGradient with its rule as a program. Takes y, x and whatever else the rule reads."""

    program: TorchProgram | _Refusal | None


class _Refusal:
    """Stands for a gradient that cannot be traced, which matters only once it is asked for."""

    def __init__(self, error: T7Error) -> None:
        self.lines = error.args

    def __call__(self, *arguments: Any) -> NoReturn:
        raise T7Error(*self.lines)


class _GradientModule(Module):
    def __init__(self, gradient_rule: custom.GradientRule) -> None:
        self.gradient_rule = gradient_rule

    def compute(self, input: Any) -> Any:
        return self.gradient_rule(*input)


def with_traced_gradient(node: Node, outer: Graph, live: Container[int], device: Any) -> Node:
    if not isinstance(node.op, custom.CustomGradient):
        return node
    if node.op.rule is None:
        return node._replace(op=_TracedGradient(None))
    operands: list[Any] = list(node.inputs)
    inputs = [Input(value.shape, value.dtype) for value in operands]
    try:
        graph = Trace(node.result.dtype).follow(_GradientModule(node.op.rule), inputs)
    except T7Error as error:
        located = locate(node.modules, error.__cause__ or error)  # type: ignore[arg-type]
        return node._replace(op=_TracedGradient(_Refusal(located)))
    weights = {value: array for value, array in graph.constants.items() if id(array) in live}
    outer.constants.update(weights)
    graph.constants = {value: a for value, a in graph.constants.items() if value not in weights}
    own = {None, *graph.inputs, *graph.constants, *(v for n in graph.nodes for v in n.results)}
    read = [graph.outputs, *(value for inner in graph.nodes for value in inner.inputs)]
    captured = [value for value in dict.fromkeys(read) if value not in own]
    graph.inputs += captured
    program = TorchProgram(graph, (), device)
    return node._replace(op=_TracedGradient(program), inputs=[*operands, *captured])


class _CustomBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, program: TorchProgram, y: torch.Tensor, *read: torch.Tensor) -> Any:
        context.program = program
        context.save_for_backward(*read)
        return y.clone()  # autograd forbids changing a view that a custom function returns

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> Any:
        x, *captured = context.saved_tensors
        passed = context.program([grad, x, *captured], {}) if context.needs_input_grad[2] else None
        return None, None, passed, *[None] * len(captured)


@rule(_TracedGradient)
def _custom_gradient(operation: _TracedGradient, y: torch.Tensor, *read: torch.Tensor) -> Any:
    if operation.program is None or not (torch.is_grad_enabled() and read[0].requires_grad):
        return y.detach()
    return _CustomBackward.apply(operation.program, y.detach(), *read)
