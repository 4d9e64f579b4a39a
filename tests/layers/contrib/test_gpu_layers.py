"""The classes of imagine-nn, MC-CNN, fbcunn and DQN, most of which ran only on a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import t7
from t7 import nn
from tests.corpus import CORPUS, needs_corpus
from tests.gradients import assert_true_gradient
from tests.loaders.stored import file_of, linear, sample, saved, sequence, stored

GRID = np.arange(1.0, 37).reshape(1, 1, 6, 6)


def replicas():
    return nn.DataParallel(1).add(nn.Linear(4, 3)).add(nn.Linear(4, 3))


def finite_costs():
    return nn.Sequential().add(nn.StereoJoin(3)).add(nn.Narrow(4, 3, 2))


def columns():
    return nn.ModelParallel(2).add(nn.ReLU(True)).add(nn.Linear(4, 3))


BUILDERS = [nn.Rectifier, nn.Normalize2, nn.StereoJoin1, finite_costs, columns, replicas]


def input_for(build):
    return sample(*((4, 4) if build in (columns, replicas) else (2, 3, 2, 4)), dtype=np.float64)


@pytest.mark.parametrize("build", BUILDERS[:-1])
def test_gradients(build):
    assert_true_gradient(build(), input_for(build))


@pytest.mark.parametrize("build", BUILDERS)
def test_compiled_and_saved(build):
    model, x = build().float().evaluate(), input_for(build)
    for twin in (t7.compile(model), t7.load_model(saved(model))):
        assert_allclose(twin(x), model(x), atol=1e-6)


@pytest.mark.parametrize("build", [*BUILDERS[:-2], lambda: nn.StereoJoin(3)])
def test_export(command, build):
    pytest.importorskip("onnxruntime")
    t7.save("m.t7", build())
    assert command("convert m.t7 m.onnx --input-shape 2,3,4,6").status == 0


def test_rectifier_passes_no_gradient_at_zero():
    layer, x = nn.Rectifier(), np.array([-1.0, 0, 2])
    assert_array_equal([layer(x), layer.backward(x, np.ones(3))], [[0, 0, 2], [0, 0, 1]])


def test_normalize2():
    x = np.array([3e-3, 4e-3]).reshape(1, 2, 1, 1)
    assert_allclose(nn.Normalize2()(x), x / np.sqrt(35e-6))


def test_stereo_join():
    x, expected = sample(2, 3, 2, 4), np.full((1, 6, 2, 4), np.nan)
    for d, row, column in np.ndindex(6, 2, 4):
        if column >= d:
            expected[0, d, row, column] = -x[0, :, row, column] @ x[1, :, row, column - d]
    assert_allclose(nn.StereoJoin(6)(x), expected, atol=1e-6)
    assert_allclose(nn.StereoJoin1()(x), -expected[:, :1], atol=1e-6)


@needs_corpus
def test_mc_cnn_finds_a_shift():
    model = t7.load_model(CORPUS / "wild/studian+torch-mc-cnn/net_kitti_fast_-a_train_all.t7")
    model[-1].disp_max, scene = 8, sample(1, 20, 45)
    costs = t7.compile(model)(np.stack([scene[..., :40], scene[..., 5:]]))
    assert np.all(costs[0, :, :, 12:-4].argmin(0) == 5)


@pytest.mark.parametrize(
    ("v2", "scale", "region", "expected"),
    [
        (False, 1, [1, 1, 1, 5, 5], [[15, 17], [27, 29]]),  # 5 pixels, as 3 and 3
        (True, 1, [1, 1, 1, 5, 5], [[8, 10], [20, 22]]),  # 4 pixels, as 2 and 2
        (True, 1, [1, 1, 1, 6, 6], [[15, 17], [27, 29]]),  # 5 pixels: 2.5 rounds up
        (False, 0.5, [1, 2, 2, 4, 4], [[8, 9], [14, 15]]),  # 0.5 and 1.5 round up
        (False, 1, [1, 6, 6, 9, 9], [[36, 0], [0, 0]]),
        (False, 1, [1, 3, 3, 1, 1], [[15, 15], [15, 15]]),
    ],
)
def test_roi_pooling(v2, scale, region, expected):
    layer = nn.ROIPooling(2, 2, scale)
    layer.v2 = v2
    assert_array_equal(layer([GRID, np.array([region])])[0, 0], expected)


def test_roi_pooling_of_several_images_and_planes():
    layer, x = nn.ROIPooling(3, 1), sample(2, 3, 5, 7, dtype=np.float64)
    regions = np.array([[2, 1, 1, 7, 6], [1, 2, 1, 5, 3]])
    assert_array_equal(layer([x, regions])[0, :, 0], x[1, :, :, :6].reshape(3, 5, 3, 2).max((1, 3)))
    assert_allclose(t7.compile(t7.load_model(saved(layer)))([x, regions]), layer([x, regions]))
    assert_true_gradient(layer, [x, regions])
    with pytest.raises(t7.T7Error, match=r"one of 1\.\.2"):
        layer([x, regions - 1])


def test_replicas_that_agree_take_any_batch():
    both = stored("nn.DataParallel", dimension=1, modules=[sequence(linear()), sequence(linear())])
    model = t7.load_model(file_of(both))
    assert (len(model.parameters()[0]), model(sample(3, 3)).shape) == (2, (3, 2))


def test_replicas_that_differ_each_take_their_share():
    parts = [linear(), linear(bias=sample(2) + 1)]
    model = t7.load_model(file_of(stored("nn.DataParallel", dimension=1, modules=parts)))
    first, second = model(np.ones((2, 3)))
    assert_allclose([second - 1, model(np.ones((1, 3)))[0]], [first, first], atol=1e-6)


def test_replicas_add_up_their_gradients():
    model, x = replicas(), sample(4, 4)
    model.backward(x, np.ones_like(model(x)))
    assert_array_equal(model[1].gradBias, [4, 4, 4])


def test_a_column_that_works_in_place_spares_the_others():
    model = nn.ModelParallel(1).add(nn.ReLU(True)).add(nn.Identity())
    assert_array_equal(model(np.array([-1.0])), [0, -1])


@pytest.mark.parametrize("layer", [nn.Normalize2(), nn.ROIPooling(2, 2)])
def test_convert_names_what_still_needs_a_gpu(command, layer):
    t7.save("m.t7", layer)
    status, _, err = command("convert m.t7 cpu.t7")
    assert (status, f"still needs a GPU for {layer.typename}" in err) == (1, True)
