"""What an ONNX file looks like, which sizes it leaves free, and whether OpenCV runs it."""

import os

import numpy as np
import pytest

import t7
from t7 import nn
from t7.export import program_writer, to_onnx
from t7.regression.cases import read_cases
from t7.runtime.nested import leaves
from tests.corpus import MODELS, corpus_files
from tests.export.checks import assert_close, exported

pytest.importorskip("onnxruntime")


def series(*layers):
    model = nn.Sequential()
    for layer in layers:
        model.add(layer)
    return model.evaluate()


def convolution(inputs=3, outputs=4):
    return nn.SpatialConvolution(inputs, outputs, 3, 3, 1, 1, 1, 1)


def dimensions(declared):
    return [size.dim_param or size.dim_value for size in declared.type.tensor_type.shape.dim]


def random(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def run(proto, *inputs):
    return program_writer(".onnx").loaded(proto.SerializeToString())(inputs)


def test_each_usual_layer_is_the_one_node_that_runtimes_optimise():
    layers = {
        "Conv": convolution(),
        "BatchNormalization": nn.SpatialBatchNormalization(4),
        "Relu": nn.ReLU(True),
        "InstanceNormalization": nn.InstanceNormalization(4),
        "PRelu": nn.PReLU(4),
        "MaxPool": nn.SpatialMaxPooling(3, 3, 2, 2).ceil(),
        "Resize": nn.SpatialUpSamplingBilinear(2),
        "LeakyRelu": nn.LeakyReLU(0.2),
        "DepthToSpace": nn.PixelShuffle(2),
        "GlobalAveragePool": nn.SpatialAveragePooling(16, 16),
        "Reshape": nn.View(1).setNumInputDims(3),
        "Gemm": nn.Linear(1, 5),
        "Softmax": nn.SoftMax(),
    }
    graph = to_onnx(series(*layers.values()), [(1, 3, 8, 8)]).graph
    assert [node.op_type for node in graph.node] == list(layers)
    assert graph.node[0].input == ["input", "0.weight", "0.bias"]
    assert graph.node[-1].output == ["output"]


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([], ["batch", 3, "height", "width"]),
        ([nn.View(256), nn.Linear(256, 2)], ["batch", 3, 8, 8]),
        ([nn.Reshape(256), nn.Linear(256, 2)], ["batch", 3, 8, 8]),
        ([nn.View(-1, 256), nn.Linear(256, 2)], ["batch", 3, 8, 8]),
        (
            [nn.SpatialAdaptiveMaxPooling(2, 2), nn.View(16), nn.Linear(16, 2)],
            ["batch", 3, "height", "width"],
        ),
        ([nn.SplitTable(4), nn.CAddTable()], ["batch", 3, "height", 8]),
        ([nn.SplitTable(1), nn.CAddTable()], [1, 3, "height", "width"]),
    ],
)
def test_a_size_is_free_where_the_network_allows(layers, expected):
    graph = to_onnx(series(convolution(), *layers), [(1, 3, 8, 8)]).graph
    assert dimensions(graph.input[0]) == expected


def test_a_fully_convolutional_export_runs_at_other_sizes():
    model = t7.load_model(MODELS / "upscale2x.t7")
    proto = to_onnx(model, [(1, 3, 32, 32)])
    for x in (random(1, 3, 21, 47), random(3, 3, 16, 17)):
        assert_close([model(x)], run(proto, x))


def test_each_input_has_sizes_of_its_own():
    model = nn.ParallelTable().add(nn.SpatialZeroPadding(-1, -1, 0, 0)).add(nn.Mean(3))
    inputs = [random(1, 2, 5, 6), random(3, 2, 9, 4)]
    assert_close(model(inputs), run(to_onnx(model, [(2, 2, 4, 4)] * 2), *inputs))


def test_only_a_fixed_export_drops_the_axis_of_a_batch_of_one():
    model, x = series(nn.View(12), nn.Linear(12, 2)), random(1, 3, 2, 2)
    assert_close([model(x)], run(to_onnx(model, [x.shape], fixed=True), x))
    assert_close([model(x)[None]], run(to_onnx(model, [x.shape]), x))


def test_outputs_may_repeat_or_be_the_input():
    twice = nn.ConcatTable().add(nn.Identity()).add(nn.Identity())
    model = nn.ConcatTable().add(nn.Identity()).add(series(nn.Tanh(), twice))
    proto, x = to_onnx(model, [(2, 3)]), random(2, 3)
    assert [output.name for output in proto.graph.output] == ["output_0", "output_1", "output_2"]
    assert_close([x, np.tanh(x), np.tanh(x)], run(proto, x))


def test_exporting_changes_nothing_in_the_model():
    model, x = nn.SpatialFractionalMaxPooling(2, 2, 3, 3).fixPoolingRegions(), random(2, 3, 8, 8)
    before = model.double()(x)
    to_onnx(model, [x.shape])
    exported(model.float(), x, ".onnx")
    assert_close(before, model(x))


def test_telemetry_is_off_before_onnx_runtime_is_imported(monkeypatch):
    writer, seen = program_writer(".onnx"), []
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setattr(writer, "require_extra", lambda *_: seen.append(dict(os.environ)))
    run(to_onnx(nn.Tanh(), [(1, 2)]), random(1, 2))
    assert seen[0]["ORT_DISABLE_TELEMETRY"] == "1"


def assert_runs_in_opencv(model, input, expected):
    cv2 = pytest.importorskip("cv2", minversion="5")
    proto = to_onnx(model, [array.shape for array in leaves(input)])
    network = cv2.dnn.readNetFromONNX(np.frombuffer(proto.SerializeToString(), np.uint8))
    for declared, array in zip(proto.graph.input, leaves(input), strict=True):
        network.setInput(np.ascontiguousarray(array, np.float32), declared.name)
    got = network.forward([output.name for output in proto.graph.output])
    assert_close(list(leaves(expected)), list(got))


@pytest.mark.parametrize("name", ["digits", "upscale2x"])
def test_example_model_in_opencv(name):
    case = read_cases(MODELS / f"{name}.expected.t7")[0]
    assert_runs_in_opencv(t7.load_model(MODELS / f"{name}.t7"), case.input, case.output)


@pytest.mark.parametrize("path", corpus_files("reference/networks/*.t7"))
def test_network_in_opencv(path):
    case = read_cases(path)[0]
    assert_runs_in_opencv(case.model, case.input, case.output)
