"""Old and GPU-side layouts for which tests/layers/cases/legacy has no recording."""

import numpy as np
import pytest

import t7
from t7 import nn
from tests.layers.recorded import recorded_cases
from tests.loaders.stored import convolution, file_of, linear, sample, saved, sequence, stored

IMAGES = sample(3, 2, 5, 6)


def run(layer, input):
    return t7.load_model(file_of(layer)).forward(input)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)


def test_only_a_softmax_over_images_keeps_a_cudnn_name():
    cases = recorded_cases("legacy/*.t7")
    names = {module.typename for case in cases for module in case.model.listModules()}
    assert {name for name in names if "cudnn" in name or "CUDA" in name} == {"cudnn.SoftMax"}


@pytest.mark.parametrize("name", ["SoftMax", "LogSoftMax"])
def test_cudnn_softmax_of_rows_is_the_ordinary_one(name):
    network = sequence(linear(), stored("cudnn.ReLU"), stored(f"cudnn.{name}", mode="INSTANCE"))
    assert t7.load(file_of(network))[2]._fields() == {}
    assert t7.load(file_of(network))[2].typename == f"nn.{name}"


def test_cudnn_pooling_keeps_a_last_window_that_nn_drops():
    options = {"kW": 2, "kH": 2, "dW": 2, "dH": 2, "padW": 1, "padH": 1, "ceil_mode": True}
    assert run(stored("nn.SpatialMaxPooling", **options), IMAGES).shape[2] == 3
    assert run(stored("cudnn.SpatialMaxPooling", **options), IMAGES).shape[2] == 4


def test_cudnn_average_always_counts_its_padding():
    options = {"kW": 3, "kH": 3, "padW": 1, "padH": 1, "count_include_pad": False}
    layer = stored("cudnn.SpatialAveragePooling", **options)
    assert_close(run(layer, np.ones((1, 3, 3)))[0, 0, 0], 4 / 9)


def test_a_converted_average_follows_its_field_and_warns():
    options = {"kW": 3, "kH": 3, "padW": 1, "padH": 1, "count_include_pad": False, "divide": True}
    layer = stored("nn.SpatialAveragePooling", mode="CUDNN_POOLING_AVERAGE", **options)
    with pytest.warns(UserWarning, match="setCountIncludePad"):
        assert_close(run(layer, np.ones((1, 3, 3))), 1)


def test_channels_last_convolution():
    weight = sample(4, 2, 2, 3).transpose(0, 2, 3, 1).reshape(4, -1)
    layer = convolution("nn.SpatialConvolutionMM_BHWD", weight=weight, padding=1)
    expected = run(convolution(padW=1, padH=1), IMAGES)
    assert_close(run(layer, IMAGES.transpose(0, 2, 3, 1)), expected.transpose(0, 2, 3, 1))


def test_batch_last_pooling():
    layer = stored("nn.SpatialMaxPoolingCUDA", kW=2, kH=3, dW=2, dH=1)
    expected = nn.SpatialMaxPooling(2, 3, 2, 1).forward(IMAGES)
    assert_close(run(layer, IMAGES.transpose(1, 2, 3, 0)), expected.transpose(1, 2, 3, 0))


def test_deconvolution():
    weight = sample(2, 4, 2, 3)
    old = convolution("nn.SpatialDeconvolution", weight=weight.reshape(2, -1))
    new = convolution("nn.SpatialFullConvolution", weight=weight)
    assert_close(run(old, IMAGES), run(new, IMAGES))


@pytest.mark.parametrize("padding", [0, 2])
def test_cudnn_temporal_convolution(padding):
    weight, bias, frames = sample(4, 6), sample(4), sample(2, 7, 3)
    sizes = {"inputFrameSize": 3, "outputFrameSize": 4, "kW": 3, "kH": 2, "dW": 1, "dH": 2}
    layer = stored("cudnn.TemporalConvolution", weight=weight, bias=bias, padH=padding, **sizes)
    padded = np.pad(frames, [(0, 0), (padding, padding), (0, 0)])
    pairs = padded[:, :-1].reshape(2, -1, 6)
    assert_close(run(layer, frames), pairs @ weight.T + bias)


def test_renamed_normalisations():
    rows = sample(3, 4)
    assert_close(run(stored("nn.L2Normalize"), rows), rows / np.linalg.norm(rows, axis=1)[:, None])
    old = stored("nn.SpatialCrossLRN", size=3, alpha=0.5, beta=0.75, k=2)
    assert_close(run(old, IMAGES), nn.SpatialCrossMapLRN(3, 0.5, 0.75, 2).forward(IMAGES))


@pytest.mark.parametrize(("version", "expected"), [(1, -1), (2, -3)])
def test_gradient_reversal_before_it_had_a_strength(version, expected):
    model = t7.load(file_of(stored("nn.GradientReversal", version, **{"lambda": 3})))
    assert model.backward(model.forward(np.ones(1)), np.ones(1)) == [expected]


def test_weight_norm_gives_its_child_a_weight_again():
    model = t7.load(saved(nn.WeightNorm(nn.SpatialFullConvolution(2, 4, 3, 2), 2)))
    assert_close(model.modules[0].forward(IMAGES), model.forward(IMAGES))


def test_a_damaged_old_layout_is_located():
    network = {"net": sequence(linear(), convolution("nn.SpatialConvolutionCUDA", kW=7))}
    with pytest.raises(t7.T7Error, match=r"net.modules\[2\] \(nn.SpatialConvolutionCUDA\)"):
        t7.load(file_of(network))


@pytest.mark.parametrize("package", ["cudnn", "nn"])
def test_response_normalisation_with_a_capital_k(package):
    old = stored(f"{package}.SpatialCrossMapLRN", size=3, alpha=0.5, beta=0.75, K=2)
    assert_close(run(old, IMAGES), nn.SpatialCrossMapLRN(3, 0.5, 0.75, 2).forward(IMAGES))


QUARTERS, FOURS = np.full(2, 0.25, np.float32), np.full(2, 4, np.float32)


@pytest.mark.parametrize(
    ("package", "version", "fields"),
    [
        ("cudnn", 1, {"running_std": QUARTERS * 2, "nFeature": 2}),
        ("cudnn", 1, {"running_var": QUARTERS * 2, "nFeature": 2}),
        ("cudnn", 2, {"running_var": QUARTERS * 2, "nFeature": 2}),
        ("cudnn", 2, {"running_var": FOURS, "nFeature": 2, "_type": "torch.CudaTensor"}),
        ("cudnn", 2, {"running_var": FOURS}),
        ("nn", 1, {"running_std": QUARTERS * 2, "running_var": QUARTERS}),
        ("nn", 2, {"running_std": QUARTERS, "running_var": FOURS}),
    ],
)
def test_each_way_of_storing_a_variance_of_four(package, version, fields):
    fields = fields | {"running_mean": FOURS}
    layer = stored(f"{package}.SpatialBatchNormalization", version, **fields)
    assert_close(run(layer, IMAGES), (IMAGES - 4) / 2)
    assert_close(t7.load(saved(t7.load(file_of(layer))))(IMAGES), (IMAGES - 4) / 2)


@pytest.mark.parametrize(
    "fields", [{}, {"running_mean": np.empty(0), "running_std": np.empty(0)}, {"weight": FOURS / 4}]
)
def test_without_running_statistics_the_batch_gives_them(fields):
    centred = IMAGES - IMAGES.mean((0, 2, 3), keepdims=True)
    expected = centred / np.sqrt(IMAGES.var((0, 2, 3), keepdims=True) + 1e-5)
    model = t7.load_model(file_of(stored("nn.SpatialBatchNormalization", **fields)))
    assert_close(model(IMAGES), expected)
    assert_close(t7.compile(model)(IMAGES), expected)
    assert t7.load(saved(model)).train
    assert_close(t7.load_model(saved(model))(IMAGES), expected)


def test_cudnn_average_that_was_set_to_leave_its_padding_out():
    mode = "CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING"
    layer = stored("cudnn.SpatialAveragePooling", kW=3, kH=3, padW=1, padH=1, mode=mode)
    assert_close(run(layer, np.ones((1, 3, 3))), 1)


@pytest.mark.parametrize(
    ("name", "fields", "meant"),
    [
        ("SpatialSoftMax", {"algorithm": "CUDNN_SOFTMAX_LOG"}, nn.SpatialLogSoftMax),
        ("SpatialSoftMax", {"mode": "CUDNN_SOFTMAX_MODE_INSTANCE"}, nn.InstanceSoftMax),
        ("SoftMax", {"algorithm": "CUDNN_SOFTMAX_LOG"}, nn.InstanceLogSoftMax),
    ],
)
def test_a_cudnn_softmax_follows_its_settings(name, fields, meant):
    assert_close(run(stored(f"cudnn.{name}", **fields), IMAGES), meant()(IMAGES))


def test_the_first_name_of_select_table():
    assert_close(run(stored("nn.ElementTable", index=2), [IMAGES, -IMAGES]), -IMAGES)


def test_volumetric_deconvolution():
    new, volumes = nn.VolumetricFullConvolution(2, 4, 1, 3, 2), sample(1, 2, 3, 4, 5)
    fields = {k: v for k, v in new._fields().items() if not k.startswith(("adj", "pad", "grad"))}
    fields["weight"] = new.weight.swapaxes(0, 1).copy()
    assert_close(run(stored("nn.VolumetricDeconvolution", **fields), volumes), new(volumes))


def test_multi_label_loss_with_its_options_in_a_child():
    inner = stored("nn.BCECriterion", weights=QUARTERS, sizeAverage=False)
    old = stored("nn.MultiLabelSoftMarginCriterion", lsm=stored("nn.Sigmoid"), nll=inner)
    assert_close(t7.load(file_of(old))(np.zeros((3, 2)), np.ones((3, 2))), 1.5 * np.log(2))
