"""Torch7 itself loads, runs and trains what t7.save wrote. T7_TH names its `th` or `luajit`."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import t7
from t7.loaders.saving import resave
from tests.corpus import corpus_files
from tests.layers.recorded import CASES

TH = os.environ.get("T7_TH")

pytestmark = pytest.mark.skipif(not TH, reason="T7_TH does not name a Torch7 interpreter")


def assert_replays(cases, folder, ascii=False):
    path = folder / "saved.t7"
    t7.save(path, cases, ascii=ascii)
    script = [TH, Path(__file__).with_name("replay.lua"), path, "ascii" if ascii else "binary"]
    run = subprocess.run(script, capture_output=True, text=True, check=False)
    if "unknown Torch class" in run.stderr and "<cudnn." not in run.stderr:
        pytest.skip("it holds a class of another package, which T7_TH_PRELUDE does not define")
    assert (run.stderr, run.stdout.count("passed\t")) == ("", len(cases)), run.stdout


@pytest.mark.parametrize("ascii", [False, True], ids=["binary", "ascii"])
@pytest.mark.parametrize("name", [str(p.relative_to(CASES)) for p in sorted(CASES.glob("*/*.t7"))])
def test_recorded_cases(tmp_path, name, ascii):
    assert_replays(t7.load(CASES / name), tmp_path, ascii)


@pytest.mark.parametrize("path", corpus_files("reference/networks/*.t7"))
def test_networks(tmp_path, path):
    assert_replays(t7.load(path), tmp_path)


# Layers with no stored fields to fall back on, by the shape of input. Three sizes make a table.
BUILT = {
    (2, 4, 6, 6): """
        SpatialConvolution(4,6,3,3) SpatialConvolution(4,6,3,3,1,1,1,1,2) SpatialDropout(0)
        SpatialConvolution(4,6,1,1).noBias() SpatialConvolutionMM(4,2,3,3) SpatialSoftMax()
        SpatialDilatedConvolution(4,2,3,3,1,1,2,2,2,2) SpatialFullConvolution(4,2,3,3,2,2,1,1,1,1)
        SpatialConvolutionLocal(4,2,6,6,3,3) SpatialSubSampling(4,2,2) SpatialLPPooling(4,2,2,2)
        SpatialMaxPooling(3,3,2,2).ceil() SpatialAveragePooling(2,2) SpatialDilatedMaxPooling(2,2)
        SpatialAdaptiveMaxPooling(2,2) SpatialAdaptiveAveragePooling(2,2) SpatialCrossMapLRN(3)
        SpatialBatchNormalization(4) SpatialBatchNormalization(4,1e-3,0.1,False) PixelShuffle(2)
        SpatialUpSamplingNearest(2) SpatialUpSamplingBilinear(2) SpatialZeroPadding(1,1,2,0)
        SpatialReflectionPadding(1,1,1,1) SpatialReplicationPadding(1,1,1,1) Padding(1,2,3)
        SpatialSubtractiveNormalization(4,np.ones((3,3))) SpatialLogSoftMax() CReLU(3)
        SpatialDivisiveNormalization(4,np.ones((3,3))) InstanceLogSoftMax() PReLU(4)
        SpatialContrastiveNormalization(4,np.ones((3,3))) View(-1).setNumInputDims(3) Reshape(144)
        Transpose([2,3]) Collapse(3) VolumetricConvolution(2,2,2,2,2) VolumetricMaxPooling(2,2,2)
        VolumetricAveragePooling(2,2,2) VolumetricFullConvolution(2,2,2,2,2) CAdd(1,4,1,1)
        Concat(2).add(Tanh()).add(Abs()) DepthConcat(2).add(Tanh()).add(SpatialMaxPooling(3,3,1,1))
        Bottle(Linear(6,2)) Parallel(1,1).add(Tanh()).add(Abs()) CMul(1,4,1,1)
    """,
    (3, 4): """
        Linear(4,2) Linear(4,2,False) BatchNormalization(4) LayerNormalization(4) Add(4) Mul()
        Cosine(4,2) Euclidean(4,2) WeightedEuclidean(4,2) Maxout(4,2,2) LinearWeightNorm(4,2)
        WeightNorm(Linear(4,2)) ReLU() ReLU6() LeakyReLU(0.1) ELU() PReLU() HardTanh() Clamp(0,1)
        Threshold() Sigmoid() LogSigmoid() SoftMax() SoftMin() LogSoftMax() SoftPlus() SoftSign()
        HardShrink() SoftShrink() TanhShrink() Exp() Square() Power(2) AddConstant(1) Dropout(0)
        MulConstant(2) Normalize(2) Max(2) Min(2) Mean(2) Sum(2) Narrow(2,1,2) Select(2,1)
        Replicate(2) Unsqueeze(1) Squeeze() Contiguous() Identity() SplitTable(1) GradientReversal()
        TemporalConvolution(4,2,2) TemporalMaxPooling(2) TemporalSubSampling(4,2) GatedLinearUnit()
        ConcatTable().add(Tanh()).add(Abs()) RReLU().evaluate() L1Penalty(0.1)
    """,
    (2, 3, 4): """
        CAddTable() CSubTable() CMulTable() CDivTable() CMaxTable() CMinTable() JoinTable(2)
        SelectTable(1) NarrowTable(1,2) FlattenTable() DotProduct() CosineDistance() MM(True)
        PairwiseDistance(2) Bilinear(4,4,2) ParallelTable().add(Tanh()).add(Abs())
        MapTable(Linear(4,2))
    """,
}


@pytest.mark.parametrize(
    ("shape", "source"), [(shape, one) for shape, some in BUILT.items() for one in some.split()]
)
def test_layers_built_in_python(tmp_path, shape, source):
    model = eval(source, {name: getattr(t7.nn, name) for name in dir(t7.nn)} | {"np": np}).double()
    input = np.random.default_rng(0).standard_normal(shape)
    input = list(input) if len(shape) == 3 else input
    case = {"model": model.clone(), "input": input, "output": model.forward(input)}
    case |= {"gradOutput": case["output"], "gradInput": model.backward(input, case["output"])}
    if getattr(model, "groups", 1) == 1:  # or else each group's are saved apart
        case["gradParameters"] = model.parameters()[1]
    assert_replays([case], tmp_path)


@pytest.mark.parametrize("name", ["RNNReLU", "RNNTanh", "CudnnLSTM", "CudnnGRU", "BLSTM", "BGRU"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_converted_cudnn_recurrent_networks(tmp_path, name, batch_first):
    model = getattr(t7.nn, name)(4, 3, 2, batch_first)
    x = np.random.default_rng(0).standard_normal((5, 2, 4), np.float32)
    y = model(x)
    case = {"name": name, "model": model, "input": x, "output": y, "gradOutput": y}
    t7.save(tmp_path / "gpu.t7", [case | {"gradInput": model.backward(x, y)}])
    resave(tmp_path / "gpu.t7", tmp_path / "cpu.t7")
    assert_replays(t7.load(tmp_path / "cpu.t7"), tmp_path)


def test_model_parallel(tmp_path):
    model = t7.nn.ModelParallel(2).add(t7.nn.ReLU(True)).add(t7.nn.Linear(4, 3))
    x = np.random.default_rng(0).standard_normal((2, 4), np.float32)
    assert_replays([{"name": "columns", "model": model, "input": x, "output": model(x)}], tmp_path)
