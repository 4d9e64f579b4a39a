"""A model as PyTorch's own exported program, which loads without this package."""

import dataclasses
import functools
import io
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental import _config as shape_config

from t7.backends.torch.module import TorchModule, convert
from t7.backends.torch.program import TorchProgram
from t7.backends.torch.rules import torch_type
from t7.export.trials import Run, failures_of
from t7.runtime.graph import Graph
from t7.runtime.module import Module
from t7.runtime.nested import leaves
from t7.runtime.ops.base import Array
from t7.runtime.recording import Value
from t7.runtime.sizes import ARITHMETIC, Size, Symbolic, examples
from t7.runtime.weight_names import named_arrays

_ARITHMETIC = ARITHMETIC | {"min": torch.sym_min, "max": torch.sym_max}  # these do not branch


def serialized(model: Module, graph: Graph, metadata: dict[str, str] | None = None) -> bytes:
    """The .pt2 file, which takes a table's tensors one by one. Statistics are not updated."""
    bridge = convert(model, standard=False)
    values = list(leaves(graph.inputs))
    bridge.forward = types.MethodType(_forward(model, graph), bridge)  # type: ignore[method-assign]
    inputs = tuple(torch.ones(examples(v.shape), dtype=torch_type(v.dtype)) for v in values)
    # By default PyTorch fixes each size that is 1 in the example, even deep inside the network.
    with failures_of("PyTorch"), shape_config.patch(backed_size_oblivious=True):
        exported = torch.export.export(bridge, inputs, dynamic_shapes=(tuple(map(_free, values)),))
    exported.example_inputs = None  # with them, a loaded program refuses a batch of one
    for node in exported.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds this machine's paths
    file = io.BytesIO()
    torch.export.save(exported, file, extra_files=metadata)
    return file.getvalue()


def _free(value: Value) -> dict[int, Any]:
    free = (axis for axis, size in enumerate(value.shape) if isinstance(size, Symbolic))
    return dict.fromkeys(free, torch.export.Dim.AUTO)


def _forward(model: Module, graph: Graph) -> Callable[..., Any]:
    names = {id(array): name for name, array in named_arrays(model)}
    graph = dataclasses.replace(graph, assignments=[])
    program = TorchProgram(graph, names, torch.device("cpu"), gradients=False)

    def forward(bridge: TorchModule, *inputs: torch.Tensor) -> Any:
        tensors = dict(bridge._named_tensors())
        live = {key: tensors[name] for key, name in names.items()}
        return program(list(inputs), live, _size_finder(list(leaves(graph.inputs)), inputs))

    return forward


def _size_finder(values: Sequence[Value], inputs: Sequence[Any]) -> Callable[[Size], Any]:
    """From a size of the graph to PyTorch's symbol for it."""
    free = {
        size.rule: found
        for value, input in zip(values, inputs, strict=True)
        for size, found in zip(value.shape, input.shape, strict=True)
        if isinstance(size, Symbolic)
    }

    @functools.cache
    def size_of(size: Size) -> Any:
        if not isinstance(size, Symbolic):
            return size
        if not size.operands:
            return free[size.rule]
        return _ARITHMETIC[size.rule](*map(size_of, size.operands))

    return size_of


def loaded(file: bytes) -> Run:
    module = torch.export.load(io.BytesIO(file)).module()

    def run(inputs: Sequence[Array]) -> list[Array]:
        with failures_of("PyTorch"), torch.no_grad():
            output = module(*(torch.from_numpy(array.copy()) for array in inputs))
        return [tensor.numpy(force=True) for tensor in leaves(output)]

    return run
