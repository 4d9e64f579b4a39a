"""The names and shapes here are those that opencv-python-headless 4.14 gave."""

import numpy as np
import pytest

import t7
from t7 import nn
from t7.compat import readNetFromTorch, readTorchBlob
from t7.regression.compare import compare
from tests.corpus import corpus_files
from tests.runtime.test_module import chain, holding

BLOB = np.random.default_rng(0).random((2, 3, 4, 4), np.float32)


@pytest.fixture
def read(tmp_path):
    def read(content, blob=BLOB, **options):
        t7.save(tmp_path / "net.t7", content)
        net = readNetFromTorch(str(tmp_path / "net.t7"), **options)
        net.setInput(blob)
        return net

    return read


def assert_close(expected, got):
    difference = compare("output", expected, got, 1e-4)
    assert difference.passed, str(difference)


@pytest.mark.parametrize("path", corpus_files("wild/arrybn+opencv_extra/*_net.txt"))
def test_the_files_that_opencv_was_tested_on(path):
    input, output = (path.with_name(path.name[:-7] + end) for end in ("input.txt", "output.txt"))
    net = readNetFromTorch(path, False)
    net.setInput(readTorchBlob(input, False))
    assert_close(readTorchBlob(output, False), net.forward())


def test_a_float64_checkpoint_runs_in_float32_and_evaluate_mode(read):
    model = chain(nn.SpatialConvolution(3, 2, 3, 3), nn.Dropout()).double()
    net = read({"model": model, "opt": {"size": 4}})
    first = net.forward()
    assert first.dtype == np.float32 and first.flags.c_contiguous
    first += 1  # style transfer scripts add the means back in place
    assert_close(model.evaluate()(BLOB), net.forward())


@pytest.mark.parametrize(
    ("layers", "batch", "shape"),
    [
        ([nn.View(48), nn.Linear(48, 5), nn.Normalize(2)], 1, (1, 5)),
        ([nn.View(48)], 2, (2, 48)),
        ([nn.View(-1)], 2, (2, 48)),
        ([nn.View(12, 2, 2)], 1, (1, 12, 2, 2)),
        ([nn.View(1, 6, 8)], 1, (1, 1, 6, 8)),
        ([nn.View(1, 48), nn.Linear(48, 5)], 1, (1, 5)),
        ([nn.View(-1, 48), nn.Linear(48, 5)], 2, (2, 5)),
        ([nn.View(-1).setNumInputDims(3)], 1, (1, 48)),
        ([nn.Reshape(48)], 1, (1, 48)),
    ],
)
def test_the_batch_axis_is_kept(read, layers, batch, shape):
    assert read(chain(*layers), BLOB[:batch]).forward().shape == shape


def test_layers_by_name(read):
    branches = holding(nn.Concat(2), nn.Tanh(), nn.ReLU())
    heads = holding(nn.ConcatTable(), nn.MulConstant(2), chain(nn.Dropout(), nn.Sigmoid()))
    net = read(chain(branches, nn.InstanceNormalization(6), heads))
    names = "l1_TanH l2_ReLU l4_torchMerge l5_MVN l6_BatchNorm l8_Power l9_Identity l10_Sigmoid"
    assert net.getLayerNames() == tuple(names.split())
    assert net.getUnconnectedOutLayersNames() == ("l8_Power", "l10_Sigmoid")
    assert net.getUnconnectedOutLayers().tolist() == [6, 8]
    assert_close(np.tanh(BLOB), net.forward("l1_TanH"))
    doubled, last = net.forward(net.getUnconnectedOutLayersNames())
    assert_close(1 / (1 + np.exp(-doubled / 2)), last)
    assert_close(last, net.forward())
    assert net.getPerfProfile()[0] > 0
    for name in ("l5_MVN", "l3_Tanh"):
        with pytest.raises(t7.T7Error, match=name):
            net.forward(name)


def test_scale_and_mean(read):
    net, blob = read(nn.Identity()), np.ones((1, 3, 1, 1), np.uint8)
    for mean, expected in [((1, 2, 3), [0, -0.5, -1]), (4, [-1.5, 0.5, 0.5])]:
        net.setInput(blob, "", 0.5, mean)
        assert net.forward().ravel().tolist() == expected


def test_evaluate_false_keeps_batch_statistics_but_not_dropout(read):
    model = chain(nn.SpatialBatchNormalization(3), nn.Dropout()).training()
    assert_close(model[0].clone()(BLOB), read(model, evaluate=False).forward())
    assert_close(model.evaluate()(BLOB), read(model, evaluate=False).forward())


def test_blobs(tmp_path):
    path = tmp_path / "blob.t7"
    for content, shape in [(np.arange(3), (3, 1)), ({"x": BLOB.T, "n": 2}, (4, 4, 3, 2))]:
        t7.save(path, content)
        blob = readTorchBlob(path)
        assert (blob.shape, blob.dtype) == (shape, np.float32)
    t7.save(path, [BLOB, BLOB + 1])
    with pytest.raises(t7.T7Error, match="2 tensors"):
        readTorchBlob(path)


def test_layers_give_and_take_their_weights_as_in_opencv_4(read):
    layers = nn.SpatialConvolution(3, 4, 3, 2), nn.SpatialBatchNormalization(4), nn.PReLU()
    model = chain(*layers, nn.View(4), nn.Linear(4, 5))
    net = read(model, np.ones((2, 3, 2, 3)))
    found = [net.getLayer(name) for name in net.getLayerNames()]
    assert [(layer.type, [blob.shape for blob in layer.blobs]) for layer in found] == [
        ("Convolution", [(4, 3, 2, 3), (4, 1)]),
        ("BatchNorm", [(4, 1)] * 4),
        ("ReLU", []),
        ("Reshape", []),
        ("InnerProduct", [(5, 4), (1, 5)]),
    ]
    assert_close(model[0].weight, net.getParam(np.int32(1)))
    assert_close(model[1].weight, net.getParam("l2_BatchNorm", 2).ravel())
    assert net.getLayersCount("ReLU") == 1 and "BatchNorm" in net.getLayerTypes()
    before = net.forward()
    net.setParam(5, 1, net.getParam(5, 1) + 1)
    assert_close(before + 1, net.forward())
    with pytest.raises(t7.T7Error, match="has 0 blobs"):
        net.getParam(3)
