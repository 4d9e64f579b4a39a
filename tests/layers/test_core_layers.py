"""Rules of the shape, table, arithmetic and container layers that no recorded case shows."""

import numpy as np
import pytest

import t7
from t7 import nn
from t7.loaders.format import writer
from t7.loaders.values import LuaFunction, TorchObject
from t7.runtime import graph, sizes
from tests.gradients import assert_true_gradient


def sample(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def headed(value):
    return value._heading() if isinstance(value, nn.Module) else None


@pytest.mark.parametrize(
    ("layer", "given", "expected"),
    [
        (nn.View(6), (1, 2, 3), (6,)),
        (nn.View(3), (2, 2, 3), (4, 3)),
        (nn.View(-1), (4, 2, 3), (24,)),
        (nn.View(-1).setNumInputDims(2), (1, 2, 3), (1, 6)),
        (nn.View([3]).setNumInputDims(2), (4, 2, 3), (8, 3)),
        (nn.Reshape(6), (1, 6), (1, 6)),
        (nn.Reshape(6), (6, 1), (6,)),
        (nn.Reshape(6, False), (1, 6), (6,)),
        (nn.Reshape(-1), (4, 2, 3), (4, 6)),
        (nn.Squeeze(), (1, 1), (1,)),
        (nn.Squeeze(None, 2), (1, 1, 3), (1, 3)),
        (nn.Squeeze(None, 2), (1, 1, 1), (1, 1)),
        (nn.Squeeze(1, 2), (1, 2, 3), (1, 2, 3)),
        (nn.Unsqueeze(2, 1), (4, 2, 3), (4, 2, 3, 1)),
        (nn.Replicate(5, 1, 1), (4, 2, 3), (4, 5, 2, 3)),
        (nn.Transpose([1, 2]).setNumInputDims(2), (5, 4, 2, 3), (5, 4, 3, 2)),
        (nn.Narrow(-1, 2, -2), (2, 6), (2, 4)),
        (nn.Narrow(-1, -2, 1), (2, 6), (2, 5)),
        (nn.Sum(), (6,), (1,)),
        (nn.Min(1, 1), (2, 6), (2,)),
        (nn.CMul(3, 2), (2, 3), (2, 3)),
        (nn.CAdd(1, 2, 1), (4, 2, 3), (4, 2, 3)),
        (nn.Bottle(nn.Sum(2), 2, 1), (5, 4, 2, 3), (5, 4, 2)),
        (nn.Bottle(nn.View(-1, 1)), (4, 2, 3), (4, 6, 1)),
        (nn.Convert("chw", "hwc"), (4, 2, 3), (2, 3, 4)),
        (nn.Convert("hwb", "bf"), (4, 2, 3), (3, 8)),
        (nn.Convert("bt", "b"), (4, 2), (4,)),
        (nn.Concat(2).add(nn.Identity()).add(nn.Unsqueeze(3)), (4, 2), (4, 4)),
        (nn.GPU(nn.Linear(3, 5), 1), (2, 3), (2, 5)),
    ],
    ids=headed,
)
def test_output_shape_and_gradient(layer, given, expected):
    assert layer(sample(*given)).shape == expected
    assert_true_gradient(layer, sample(*given))


@pytest.mark.parametrize(
    ("layer", "input", "message"),
    [
        (nn.View(4), sample(2, 3), r"cannot view shape \(2, 3\) as \(4,\)"),
        (nn.Select(1, 3), sample(2, 3), "index 3 is outside 1..2"),
        (nn.Sum(3), sample(2, 3), "has no dimension 3"),
        (nn.CAddTable(), [sample(2, 3), sample(1, 3)], "differ in their number of elements"),
        (nn.CAddTable(), sample(2, 3), "expected a table"),
        (nn.CMul(4), sample(2, 3), "expected 4 values per sample"),
        (nn.MM(), [sample(2, 3, 3), sample(1, 3, 3)], "expected a batch of shape"),
        (nn.MixtureTable(), [sample(2, 3), [sample(2, 4)]], "a sample's gates"),
        (nn.OneHot(3), np.array([1, 0]), "index 0 is outside 1..3"),
        (nn.Index(1), [sample(2, 3), np.array([3])], "index 3 is outside 1..2"),
        (nn.GatedLinearUnit(), sample(2, 3), "cannot halve dimension 2"),
        (nn.NaN(nn.Log()), -np.ones(2), "NaN found in the output"),
        (nn.NaN(nn.Log()), np.full(2, np.nan), "NaN found in the input"),
    ],
    ids=headed,
)
def test_bad_input_is_refused(layer, input, message):
    with pytest.raises(t7.T7Error, match=message):
        layer(input)


def test_tables_pair_elements_in_storage_order():
    a, b = sample(2, 3), sample(3, 2)
    np.testing.assert_array_equal(nn.CSubTable()([a, b]), a - b.reshape(2, 3))


def test_a_tensor_serves_as_a_table_of_its_rows():
    x = sample(2, 3)
    np.testing.assert_array_equal(nn.SelectTable(2)(x), x[1])
    np.testing.assert_array_equal(nn.ParallelTable().add(nn.Abs()).add(nn.Abs())(x), abs(x))


@pytest.mark.parametrize(
    ("layer", "at", "slope"),
    [
        (nn.ELU(0.3), 0, 0.3),
        (nn.SoftShrink(), 0.5, 0),
        (nn.HardShrink(), -0.5, 0),
        (nn.ReLU6(), 6, 0),
        (nn.SoftPlus(), 1000, 1),
        (nn.LogSigmoid(), -1000, 1),
    ],
    ids=headed,
)
def test_slope_at_kinks_and_extremes(layer, at, slope):
    x = np.full(1, at, float)
    assert np.isfinite(layer(x)).all()
    assert layer.backward(x, np.ones(1)) == pytest.approx(slope)


@pytest.mark.parametrize("alpha", [1, 0.4])
def test_rack(alpha):
    x = sample(200) * 2
    rest = np.fmod(x, alpha)
    expected = np.where(rest <= 0.66666 * alpha, x + rest, x + 2 * alpha - 2 * rest)
    np.testing.assert_allclose(nn.Rack(alpha)(x), expected, atol=1e-12)
    assert_true_gradient(nn.Rack(alpha), x)


def test_pairwise_distance_has_the_true_gradient_below_norm_2():
    assert_true_gradient(nn.PairwiseDistance(1.5), [sample(2, 3), sample(3, 2).T + 1])


@pytest.mark.parametrize(("shared", "times"), [(True, 3), (False, 1)])
def test_map_table_clones_share_their_weights_unless_told(shared, times):
    model, items = nn.MapTable(nn.Add(2), shared), [np.ones(2)] * 3
    model.backward(items, [np.ones_like(y) for y in model(items)])
    assert len(model) == 3
    np.testing.assert_array_equal(model.module.gradBias, [times, times])


def test_dont_cast_keeps_its_type_and_casts_at_the_edges():
    inner = nn.Linear(3, 2).double()
    model = nn.Sequential().add(nn.DontCast(inner, True)).add(nn.Mul()).float()
    assert model(sample(3)).dtype == model[1].weight.dtype == np.float32
    assert inner.output.dtype == inner.weight.dtype == np.float64


def test_stored_copy_runs_without_its_lua_functions(tmp_path):
    fields = dict.fromkeys(("updateOutput", "updateGradInput"), LuaFunction(b"\x1bLJ"))
    writer.write(tmp_path / "copy.t7", TorchObject("nn.Copy", fields))
    np.testing.assert_array_equal(t7.load_model(tmp_path / "copy.t7")(np.ones(2)), [1, 1])


def test_copy_to_integers_truncates_and_is_saved(tmp_path):
    t7.save(tmp_path / "copy.t7", nn.Copy("torch.FloatTensor", "torch.LongTensor"))
    output = t7.load_model(tmp_path / "copy.t7")(np.array([1.7, -2.2]))
    assert (output.tolist(), output.dtype) == ([1, -2], np.int64)


def test_print_size_keeps_off_standard_output(capsys):
    nn.PrintSize("here\x1b")([sample(2, 3)])
    out, err = capsys.readouterr()
    assert (out, "[(2, 3)]" in err, "\x1b" in err) == ("", True, False)


@pytest.mark.parametrize(
    ("layer", "bound"),
    [(nn.Add([100, 50]), 0.1), (nn.CAdd(40, 10), 0.05), (nn.CMul([400]), 0.05)],
    ids=headed,
)
def test_initial_range(layer, bound):
    [weights], _ = layer.parameters()
    assert weights.dtype == np.float32
    assert -bound <= weights.min() < -0.8 * bound < 0.8 * bound < weights.max() <= bound


@pytest.mark.parametrize(("averaged", "loss"), [(False, 2), (True, 1)])
def test_l1_penalty_reports_its_loss(averaged, loss):
    layer = nn.L1Penalty(0.5, averaged)
    layer(np.array([1.0, -3.0]))
    assert layer.loss == loss


@pytest.mark.parametrize(
    "layer",
    [
        nn.View(-1).setNumInputDims(2),
        nn.Reshape(6),
        nn.Squeeze(None, 2),
        nn.CMul(6),
        nn.Bottle(nn.Linear(3, 2)),
        nn.CReLU(2),
    ],
    ids=headed,
)
def test_a_trace_at_batch_one_serves_any_batch(layer):
    traced = graph.trace(layer, graph.Input([("batch", 1), 2, 3]))
    assert not traced.guards
    assert sizes.evaluate(traced.outputs.shape, {"batch": 5}) == layer(sample(5, 2, 3)).shape
