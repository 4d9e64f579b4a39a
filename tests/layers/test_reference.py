"""Every case recorded from real Torch7, gradients included, and a case for every class."""

import copy

import numpy as np
import pytest

import t7
from t7.layers.recurrent.cells import AbstractRecurrent
from t7.layers.registry import CLASSES
from t7.regression.cases import read_cases
from t7.runtime.graph import Input, trace
from t7.runtime.nested import leaves, map_nested
from tests.corpus import MODELS, corpus_files
from tests.gradients import assert_true_gradient
from tests.layers.recorded import as_parameters, recorded_cases
from tests.replaying import assert_passes

NN, CONTRIB, LEGACY = (recorded_cases(f"{folder}/*.t7") for folder in ("nn", "contrib", "legacy"))

ABSTRACT = {t7.nn.Container, t7.nn.Criterion}

# The classes with no recorded case, under the file that checks them against PyTorch or a formula.
CHECKED_ELSEWHERE = {
    "test_windows_against_pytorch.py": """Im2Col Col2Im SpatialUpSamplingBicubic
        TemporalUpSamplingNearest TemporalUpSamplingLinear
        VolumetricUpSamplingNearest VolumetricUpSamplingTrilinear
        VolumetricAdaptiveMaxPooling VolumetricAdaptiveAveragePooling
        SpatialFullDilatedConvolution VolumetricFullDilatedConvolution""",
    "test_core_layers.py": "Rack",
    "test_cudnn_recurrent.py": "CudnnRNN RNNReLU RNNTanh CudnnLSTM CudnnGRU BLSTM BGRU",
    "contrib/test_gpu_layers.py": """DataParallel ModelParallel Normalize2 StereoJoin StereoJoin1
        ROIPooling Rectifier""",
    "test_cudnn.py": """InstanceLogSoftMax VolumetricSoftMax VolumetricLogSoftMax
        InPlaceSigmoid InPlaceTanh""",
    "contrib/test_ccn2.py": """Ccn2SpatialConvolution Ccn2SpatialConvolutionLocal
        Ccn2SpatialMaxPooling Ccn2SpatialAvgPooling Ccn2SpatialCrossMaxPooling
        Ccn2SpatialResponseNormalization Ccn2SpatialCrossResponseNormalization""",
    "contrib/test_nnx.py": """SpatialClassifier SpatialLinear SpatialNormalization SpatialPadding
        SpatialReSampling SpatialReSamplingEx SpatialDownSampling SpatialUpSampling""",
    "contrib/test_image_layers.py": """DummyGradOutput GradNormalization GradWeight CopyGrad Print
        PrintTable VGG_postprocess SpatialConstDiagonal EdgeFilter RandomBinaryConvolution
        ShakeShakeTable DoodleNoiseFill""",
    "contrib/test_recurrent.py": """Recurrence Repeater BiSequencerLM SeqLSTMP TrimZero ExpandAs
        SequencerCriterion""",
}


def lacks_its_gradient(case):
    # These ignore gradOutput by design, or hold indices in floating inputs that a step would move.
    others = {"CriterionTable", "Kmeans", "LookupTable", "ModuleFromCriterion", "SparseLinear"}
    return case.model is not None and case.gradOutput is None and case.path.stem not in others


def can_be_a_graph(case):
    """A graph has no state between calls, and no size that depends on the input's values."""
    if case.model is None or case.path.stem == "MaskedSelect":
        return False
    remembers = any(getattr(m, "remember_states", False) for m in case.model.listModules())
    return not remembers and not isinstance(case.model, AbstractRecurrent)


def test_no_case_is_missing():
    assert (len(NN), len(CONTRIB), len(LEGACY)) == (519, 153, 23)


@pytest.mark.parametrize("case", as_parameters(NN + CONTRIB + LEGACY))
def test_case(case):
    assert_passes(case)


@pytest.mark.parametrize("case", as_parameters(c for c in NN if c.path.stem != "DontCast"))
def test_case_in_float32(case):
    output = assert_passes(case, float32=True).output
    assert all(getattr(leaf, "dtype", None) != np.float64 for leaf in leaves(output))


@pytest.mark.parametrize("case", as_parameters(filter(lacks_its_gradient, NN)))
def test_true_gradient_where_torch7_recorded_none(case):
    assert_true_gradient(copy.deepcopy(case.model), copy.deepcopy(case.input))


@pytest.mark.parametrize("path", corpus_files("reference/networks/*.t7"))
def test_network(path):
    for case in read_cases(path):
        assert_passes(case)


@pytest.mark.parametrize("name", ["digits", "upscale2x"])
def test_example_model(name):
    for case in read_cases(MODELS / f"{name}.expected.t7"):
        assert_passes(case, t7.load_model(MODELS / f"{name}.t7", case.key))


@pytest.mark.parametrize("case", as_parameters(filter(can_be_a_graph, NN + CONTRIB + LEGACY)))
def test_a_trace_finds_the_shapes_of_a_pass(case):
    model = case.model.clone().evaluate()
    graph = trace(model, map_nested(lambda x: Input(x.shape, x.dtype), case.input))
    shapes = [output.shape for output in leaves(model.forward(case.input))]
    assert [value.shape for value in leaves(graph.outputs)] == shapes


def test_every_class_has_a_case():
    recorded = set()
    for case in NN + CONTRIB + LEGACY:
        subjects = [case.criterion] if case.model is None else case.model.listModules()
        recorded.update(map(type, subjects))
    registered = {meaning.cls for meanings in CLASSES.values() for meaning in meanings}
    own = {cls for cls in registered if cls.__module__.startswith("t7.")}
    declared = set(" ".join(CHECKED_ELSEWHERE.values()).split())
    assert {cls.__name__ for cls in own - recorded - ABSTRACT} == declared
