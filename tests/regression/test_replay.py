from dataclasses import replace

import numpy as np
import pytest

import t7
from t7 import nn
from t7.backends.engine import Engine
from t7.regression.cases import Case
from t7.regression.compare import Tolerances
from t7.regression.replay import replay
from t7.runtime import random
from tests.regression.networks import classifier, convolution, pictures, recorded, scale_filter
from tests.replaying import assert_passes


def linear_case():
    """y = 2a + 3b + 1, worked out without the runtime."""
    model = nn.Linear(2, 1).double()
    model.weight[...], model.bias[...] = [2, 3], 1
    return Case(
        "linear",
        np.array([1.0, 2.0]),
        np.array([9.0]),
        model=model,
        gradOutput=np.array([2.0]),
        gradInput=np.array([4.0, 6.0]),
        gradParameters=[np.array([[2.0, 4.0]]), np.array([2.0])],
    )


def failed_fields(result):
    return [item.field for item in result.differences if not item.passed]


def test_every_field_is_compared():
    fields = [item.field for item in assert_passes(linear_case()).differences]
    assert fields == ["output", "gradInput", "gradParameters"]


@pytest.mark.parametrize("field", ["output", "gradInput", "gradParameters"])
def test_each_field_can_fail_and_float32_is_held_less_tightly(field):
    case = linear_case()
    getattr(case, field)[0] *= 1 + 2e-5
    assert failed_fields(replay(case)) == [field]
    with pytest.raises(AssertionError, match=f"> 1e-06 at {field}"):
        assert_passes(case)
    assert assert_passes(case, float32=True).output.dtype == np.float32
    assert replay(case, tolerances=Tolerances(1e-4)).passed


def test_a_criterion():
    case = Case("loss", np.array([1.0, 3.0]), 5.0, criterion=nn.MSECriterion(), target=np.zeros(2))
    assert replay(replace(case, gradInput=np.array([1.0, 3.0]))).passed
    assert failed_fields(replay(replace(case, gradInput=np.ones(2)))) == ["gradInput"]
    assert failed_fields(replay(replace(case, output=5.0001))) == ["output"]


def test_running_statistics_are_compared_and_the_model_is_left_alone():
    model = classifier().training()
    case, after = recorded(model), model.clone()
    after.forward(pictures())
    assert replay(replace(case, modelAfter=after), model).passed
    result = replay(replace(case, modelAfter=model), model)
    assert failed_fields(result) == ["modelAfter"]
    assert "model[1].running_" in result.worst.where


def test_another_model_takes_the_mode_of_the_one_held():
    held = classifier().training()
    assert replay(replace(recorded(held), model=held), classifier()).passed


def test_a_wrong_torch7_gradient_is_reported_apart():
    model = nn.SpatialCircularPadding(1, 1, 1, 1)
    case = recorded(model, gradients=True)
    case.gradInput = case.gradInput + 1
    assert not replay(case, model).passed
    case.notDerivative = True
    result = replay(case, model)
    assert result.passed
    assert [item.field for item in result.known] == ["gradInput"]
    assert "known difference" in str(result)
    assert not replay(replace(case, output=case.output + 1), model).passed
    assert not replay(replace(case, gradInput=case.gradInput * np.nan), model).passed


def test_a_gradient_that_is_no_derivative_on_purpose_must_match():
    case = replace(linear_case(), notDerivative=True, gradInput=np.zeros(2))
    assert failed_fields(replay(case)) == ["gradInput"]


@pytest.mark.parametrize("detail", ["fingerprints", "whole"])
@pytest.mark.parametrize("position", [0, 4, 6])
def test_the_first_layer_that_differs_is_named(detail, position):
    model = classifier()
    case = recorded(model, detail=detail)
    scale_filter(model[position])
    result = replay(case, model)
    assert not result.passed
    assert result.layer.layer == f"model[{position}] ({model[position].typename})"


def test_a_change_that_starts_below_the_tolerance_is_traced_to_its_start():
    model = nn.Sequential().add(nn.Identity()).add(nn.MulConstant(1)).add(nn.Power(50))
    case = recorded(model)
    model[1].constant_scalar = 1.00005
    assert replay(case, model).layer.layer == "model[1] (nn.MulConstant)"


def test_a_layer_that_runs_twice_is_compared_call_by_call():
    layer = convolution(3, 3)
    model = nn.Sequential().add(layer).add(nn.Tanh()).add(layer)
    result = replay(recorded(model), model, strict=True)
    assert (result.passed, result.layers_compared) == (True, 4)


def test_a_model_that_no_longer_fits_fails_and_the_cause_is_named():
    model = classifier()
    case = recorded(model)
    model.modules[0] = convolution(3, 5)
    result = replay(case, model)
    assert result.status == "fail"
    assert result.reason.startswith("model[1] (nn.SpatialBatchNormalization)")
    assert str(result.layer).endswith("expected shape (2, 4, 5, 5), got shape (2, 5, 5, 5)")


def test_a_swapped_class_is_mentioned():
    model = classifier()
    case = recorded(model)
    model.modules[2] = nn.Tanh()
    assert str(replay(case, model).layer).startswith("model[2] (nn.Tanh), recorded as nn.ReLU:")


def test_a_change_that_never_reaches_the_output_fails_only_if_strict():
    model = nn.Sequential().add(convolution(3, 2)).add(nn.MulConstant(0))
    case = recorded(model)
    scale_filter(model[0])
    assert replay(case, model).passed
    assert "model[0] (nn.SpatialConvolution)" in str(replay(case, model))
    assert not replay(case, model, strict=True).passed


def test_a_gradient_that_alone_differs_names_the_last_layer_that_it_touches():
    model = classifier()
    case = recorded(model, gradients=True)
    for gradient in case.gradParameters[:6]:
        gradient *= 2
    assert replay(case, model).layer.layer == "model[4] (nn.SpatialConvolution)"


def test_a_seed_fixes_dropout_in_either_type_and_leaves_the_stream_alone():
    model = classifier().training().double()
    case = recorded(model, gradients=True, seed=5)
    t7.manual_seed(1)
    assert replay(case, model, strict=True).passed
    assert replay(case, model, float32=True).passed
    assert random.generator().random() == np.random.default_rng(1).random()
    assert replay(replace(case, seed=6), model).layer.layer == "model[3] (nn.Dropout)"


class OffByOne(Engine):
    has_gradients = False

    def __init__(self, model):
        self.model = model

    def __call__(self, input):
        return self.model.forward(input) + 1


def test_an_engine_gives_the_output_in_the_mode_of_the_case():
    model = classifier()
    case = recorded(model, gradients=True)
    result = replay(case, model, prepare=t7.compile)
    assert (result.passed, len(result.differences)) == (True, 1)
    result = replay(case, model, prepare=OffByOne)
    assert (result.status, result.layer) == ("fail", None)
    case = recorded(model.training())
    assert replay(case, model, prepare=t7.compile).passed
    assert replay(case, model, prepare=OffByOne).status == "fail"


def test_strict_holds_for_layers_recorded_under_another_class():
    model = classifier()
    case = recorded(model)
    other = replace(
        case.layers[0], typename="my.Convolution", fingerprint=case.layers[1].fingerprint
    )
    case.layers[0] = other
    assert replay(case, model).layer is None
    assert replay(case, model, strict=True).layer.recorded_as == "my.Convolution"
    case.layers[0] = replace(other, typename="cudnn.SpatialConvolution")
    assert replay(case, model).layer.recorded_as is None


def test_strict_says_what_it_could_not_compare():
    model = classifier()
    assert "no per-layer outputs" in str(replay(recorded(model, detail="none"), model, strict=True))
    case = recorded(model)
    case.layers[0] = replace(case.layers[0], path="model[9]")
    assert "only 7 of its 8 layers" in str(replay(case, model, strict=True))
