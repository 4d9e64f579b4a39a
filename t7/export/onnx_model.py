"""A traced graph as an ONNX model."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

import onnx
from onnx import helper, numpy_helper

import t7
from t7.errors import T7Error
from t7.export import onnx_recurrent, onnx_rules, onnx_windows  # noqa: F401  (they fill RULES)
from t7.export.onnx_builder import Builder, element_type
from t7.export.trials import Run, failures_of
from t7.extras import require_extra
from t7.runtime import rewriting
from t7.runtime.graph import Graph
from t7.runtime.module import Module
from t7.runtime.nested import leaves
from t7.runtime.ops.base import Array
from t7.runtime.recording import Value
from t7.runtime.sizes import Symbolic
from t7.runtime.weight_names import named_arrays

OPSET, IR_VERSION = 17, 8  # those of ONNX 1.12, which every runtime in use reads
_ONLY_FATAL = 4  # other errors are raised as well as logged


def build(model: Module, graph: Graph) -> onnx.ModelProto:
    """Tables are flattened into input_0, input_1... Running statistics are not updated."""
    graph = rewriting.for_frameworks(dataclasses.replace(graph, assignments=[]))
    builder = Builder(graph, {id(array): name for name, array in named_arrays(model)})
    inputs, outputs = _named("input", graph.inputs), _named("output", graph.outputs)
    if not outputs:
        raise T7Error("the model gives an empty table, and an ONNX model must give a tensor")
    for name, value in inputs.items():
        builder.bind(value, name)
    for node in graph.nodes:
        builder.write(node)
    _name_outputs(builder, outputs)
    nodes, read = _needed(builder.nodes, set(outputs))
    constants = {name: array for name, array in builder.constants.items() if name in read}
    if sum(array.nbytes for array in constants.values()) >= onnx.checker.MAXIMUM_PROTOBUF:
        raise T7Error("an ONNX file holds at most 2 GB of weights: convert to .pt2 instead")
    body = helper.make_graph(
        nodes,
        "model",
        [_declared(*item) for item in inputs.items()],
        [_declared(*item) for item in outputs.items()],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(
        body,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="t7",
        producer_version=t7.__version__,
    )


def serialized(model: Module, graph: Graph, metadata: dict[str, str] | None = None) -> bytes:
    built = build(model, graph)
    helper.set_model_props(built, metadata or {})
    file = built.SerializeToString()
    with failures_of("ONNX's checker"):
        onnx.checker.check_model(file, full_check=True)
    return file


def loaded(file: bytes) -> Run:
    """The file in ONNX Runtime, which is told to send no telemetry."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as it starts, so before the import
    require_extra("onnxruntime", "writing .onnx")
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Windows' own tracing ignores the variable
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ONLY_FATAL
    with failures_of("ONNX Runtime"):
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    names = [input.name for input in session.get_inputs()]

    def run(inputs: Sequence[Array]) -> list[Array]:
        with failures_of("ONNX Runtime"):
            return session.run(None, dict(zip(names, inputs, strict=True)))

    return run


def _named(stem: str, nested: Any) -> dict[str, Value]:
    values = list(leaves(nested))
    return {stem + f"_{n}" * (len(values) > 1): value for n, value in enumerate(values)}


def _name_outputs(builder: Builder, outputs: dict[str, Value]) -> None:
    """An output needs a node of its own only if it is an input, a constant or another output."""
    computed = {name for node in builder.nodes for name in node.output}
    public: dict[str, str] = {}
    for name, value in outputs.items():
        old = builder.name_of(value)
        public[builder("Identity", old) if old in public or old not in computed else old] = name
    for node in _with_bodies(builder.nodes):
        for names in (node.input, node.output):
            names[:] = [public.get(name, name) for name in names]


def _with_bodies(nodes: Sequence[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_bodies(attribute.g.node)


def _needed(nodes: Sequence[Any], read: set[str]) -> tuple[list[Any], set[str]]:
    kept = []
    for node in reversed(nodes):
        if read.intersection(node.output):
            read.update(name for inner in _with_bodies([node]) for name in inner.input)
            kept.append(node)
    return kept[::-1], read


def _declared(name: str, value: Value) -> onnx.ValueInfoProto:
    sizes = [
        (f"{name}_size{axis}" if size.operands else size.rule)
        if isinstance(size, Symbolic)
        else int(size)
        for axis, size in enumerate(value.shape)
    ]
    return helper.make_tensor_value_info(name, element_type(value.dtype), sizes)
