"""What Torch7 keeps on a module besides its weights and options.

Loading drops these fields. Saving makes again those that Torch7's constructors make, since its
methods count on them. A class also has the fields of the classes that it derives from in Python.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from t7.loaders.values import Storage, TorchObject
from t7.runtime.protocol import annotations_of

Maker = Callable[[Any, np.dtype], Any]  # given the module and its floating type
Row = dict[str, Maker | None]  # None for a field that Torch7 makes when it first needs it


def _each(names: str, make: Maker | None) -> Row:
    return dict.fromkeys(names.split(), make)


def _lazy(names: str) -> Row:
    return _each(names, None)


def _tensors(names: str, dtype: type | None = None) -> Row:
    return _each(names, lambda _, floating: np.empty(0, dtype or floating))


def _tables(names: str) -> Row:
    return _each(names, lambda *_: {})


def _sizes(names: str, length: int = 0) -> Row:
    return _each(names, lambda *_: Storage(np.zeros(length, np.int64)))


def _numbers(names: str, value: int) -> Row:
    return _each(names, lambda *_: value)


def _zeros(names: str, shape: Callable[[Any], Any]) -> Row:
    return _each(names, lambda module, floating: np.zeros(shape(module), floating))


def _gradients(count: int, size: int = 0) -> Row:
    return {"gradInput": lambda _, floating: [np.zeros(size, floating) for _ in range(count)]}


_TABLE_IN = _tables("gradInput")
_TABLES = _tables("output gradInput")
_COVERAGE = _zeros("coef", lambda _: (1, 1, 1))
_POOLED = _lazy("indices itime iheight iwidth")
_FUSED_RNN = _tensors("h0 buffer1 buffer2 buffer3 gates grad_a_buffer grad_h0 grad_x")
_STEPPED_RNN = (
    _tables("outputs gradInputs gradOutputs _gradOutputs")
    | _numbers("step", 1)
    | _lazy("updateGradInputStep accGradParametersStep nSharedClone gradPrevOutput prevOutput")
)

# Each key names classes of nn, or of another package if it has a dot, or their Python base.
_ROWS: dict[str, Row] = {
    "Module": _tensors("output gradInput") | _lazy("finput fgradInput _input _gradOutput"),
    # Containers and tables
    "Bottle": _zeros("inShape", lambda m: m.nInputDim) | _zeros("outShape", lambda m: m.nOutputDim),
    "Concat": _sizes("outputSize size"),  # two names for it, over the years
    "Padding": _sizes("outputSize"),
    "ConcatTable": _tables("output"),
    "Parallel": _lazy("totalOutputSize"),
    "ParallelTable MapTable NarrowTable ZipTable ReverseTable": _TABLES,
    "ZipTableOneToMany": _TABLES | _tensors("gradInputEl"),
    "FlattenTable": _TABLES | _tables("input_map"),
    "JoinTable": _TABLE_IN | _sizes("size"),
    "MixtureTable": _TABLE_IN
    | _sizes("size size2")
    | _numbers("batchSize", 0)
    | _lazy("backwardSetup _expert _expert2 _expertView _expertView2 _gaterView _sum dimG table"),
    "CAddTable CAddTensorTable CSubTable CDivTable SelectTable BilinearSamplerBHWD": _TABLE_IN,
    "CMulTable": _TABLE_IN | _lazy("tout"),
    "CMaxTable CMinTable": _TABLE_IN
    | _tensors("maxIdx maxVals minIdx minVals mask gradMaxVals")
    | _lazy("maskByteTensor"),
    "MM MV DotProduct": _gradients(2) | _lazy("buffer"),
    "Bilinear": _gradients(2) | _lazy("buff1 buff2"),
    "Index": _gradients(2),
    "CosineDistance": _gradients(2) | _lazy("_input1 _input2 buffer ones w w1 w22 w32"),
    "PairwiseDistance": _TABLE_IN | _tensors("diff") | _lazy("grad ones outExpand"),
    "MaskedSelect": _tensors("_maskIndices _maskIndexBuffer", np.int64)
    | _tensors("_maskIndexBufferCPU", np.float32)
    | _tensors("_gradMask", np.uint8)
    | _tensors("_gradBuffer"),
    "Convert": _lazy("__input __output __gradInput __gradOutput _gradInput"),
    "Profile": {"timer": lambda *_: TorchObject("torch.Timer")},
    # Layers with weights
    "Linear": _lazy("addBuffer"),
    "PartialLinear": _lazy("addBuffer buffer"),
    "LinearWeightNorm": _lazy("norm scale"),  # these two classes compute theirs in `fields`
    "WeightNorm": _lazy("_norm _scale weight gradWeight"),
    "SparseLinear": _TABLE_IN
    | _numbers("sparseUpdate", 0)
    | _lazy("lastInput formatted_input legacyMode"),
    "IndexLinear": _tensors("gradWeight gradWeightBuffer valuesBuffer normalizedValues")
    | _tables("sizesCache cumSumSizesCache")
    | {"running": lambda *_: {"cumSumSizes": {}, "keys": {}, "gradWeight": {}, "counter": 1}}
    | _lazy("keys values lkeys lvalues sizes cumSumSizes updateKeys updateKeysBuffer zerokeys"),
    "LookupTable": _lazy("_count _indices _sorted copiedInput"),
    "Add": {"_ones": lambda _, floating: np.ones(1, floating)},
    "CAdd CMul": _lazy("_bias _weight _gradBias _gradWeight _gradInput _output")
    | _lazy("_expand _repeat _sum"),
    "Cosine": _lazy("_weight _weightNorm _inputNorm __norm _sum"),
    "Euclidean WeightedEuclidean": _lazy("_weight _diagCov _output _div _sum _expand _expand2")
    | _lazy("_expand3 _expand4 _repeat _repeat2 _repeat3"),
    "Kmeans": _lazy("_ccounts _clusterDistances _cscAdder _expandedSamples _expandedWeight _temp")
    | _lazy("_gradWeight _gradWeight2 _minIndx _minScore _tempExpanded _tempWeight _tempWeightExp"),
    "PReLU": _lazy("gradWeightBuf gradWeightBuf2"),
    "SpatialFullConvolution": _tensors("ones") | _lazy("zeroScalar"),
    "VolumetricFullConvolution": _tensors("ones finput fgradInput") | _lazy("zeroScalar"),
    # Pooling, resizing and normalisation
    "SpatialMaxPooling VolumetricMaxPooling": _POOLED | _tensors("indices", np.int64),
    "SpatialDilatedMaxPooling VolumetricDilatedMaxPooling SpatialAdaptiveMaxPooling": _POOLED,
    "SpatialFractionalMaxPooling VolumetricFractionalMaxPooling": _POOLED,
    "TemporalMaxPooling TemporalDynamicKMaxPooling inn.SpatialMaxPooling": _POOLED,
    "SpatialMaxUnpooling VolumetricMaxUnpooling": _lazy("indices otime oheight owidth"),
    "SpatialUpSamplingNearest SpatialUpSamplingBilinear": _sizes("inputSize outputSize", 4),
    "UpSampling": _sizes("inputSize outputSize", 5),
    "PixelShuffle": _lazy("_intermediateShape _outShape _shuffleIn _shuffleOut"),
    "BatchNormalization": _lazy("save_mean save_std buffer buffer2 centered std normalized"),
    "SpatialCrossMapLRN": _lazy("scale paddedRatio accumRatio"),
    "SpatialSubtractiveNormalization SpatialDivisiveNormalization": _COVERAGE
    | _lazy("_coef _inpsz ones localsums adjustedsums localstds adjustedstds thresholdedstds"),
    "Normalize": _lazy("norm normp buffer buffer2 cross _output _gradInput _indices"),
    # Other layers
    "Dropout SpatialDropout VolumetricDropout RReLU WhiteNoise": _tensors("noise"),
    "Max Min": _lazy("_output _indices"),
    "LogSigmoid": _lazy("buffer"),
    "SoftMin": _lazy("mininput"),
    "SoftSign": _lazy("temp tempgrad"),
    "OneHot": _lazy("_single"),
    # Criteria
    "Criterion": _numbers("output", 0) | _lazy("output_tensor target_tensor buffer"),
    "ClassNLLCriterion SpatialClassNLLCriterion": _zeros("output_tensor", lambda _: 1)
    | {"total_weight_tensor": lambda _, floating: np.ones(1, floating)}
    | {"target": lambda *_: np.zeros(1, np.int64)},
    "ClassSimplexCriterion": _zeros("_target", lambda m: m.nClasses),
    "CosineEmbeddingCriterion": _gradients(2) | _lazy("_idx _outputs _y w w1 w22 w32"),
    "DistanceRatioCriterion": _lazy("_expMinusX _expMinusY _sumExpMinusXY _logSumExpMinusXY dX dY")
    | _lazy("loss"),
    "HingeEmbeddingCriterion": _lazy("ty"),
    "L1HingeEmbeddingCriterion": _gradients(2),
    "MarginRankingCriterion": _gradients(2, size=1) | _lazy("_output dist mask"),
    "MultiLabelMarginCriterion": _tensors("isTarget"),
    "MultiLabelSoftMarginCriterion": _lazy("_buffer1 _buffer2"),
    "ParallelCriterion": _TABLE_IN,
    "ModuleFromCriterion": _gradients(2) | _zeros("output", lambda _: 1),
    # Other packages. Without its `bn`, an instance normalisation must see a new batch size.
    "InstanceNormalization": _lazy("bn") | _numbers("prev_N prev_batch_size", -1),
    "AdaptiveInstanceNormalization": _lazy("bn") | _numbers("batchSize", -1),
    "TotalVariation": _tensors("x_diff y_diff"),
    "GramMatrix": _tensors("buffer"),
    "DenseConnectLayerCustom": _TABLES
    | _tensors("input_c saved_bn_running_mean saved_bn_running_var"),
    "w2nn.LeakyReLU": _tensors("negative"),
    "w2nn.ScaleTable": _TABLE_IN | _tensors("grad_tmp scale"),
    "w2nn.ShakeShakeTable": _TABLE_IN | _tensors("alpha beta first second"),
    "w2nn.AuxiliaryLossTable": _TABLE_IN | _tables("output_table") | _tensors("output_tensor"),
    "SpatialClassifier": _tensors("inputF inputT outputF outputT")
    | _tensors("gradOutputF gradOutputT gradInputF gradInputT"),
    "SpatialNormalization": _tensors("inConvo inMean inputZeroMean inputZeroMeanSq inConvoVar")
    | _tensors("inVar inStdDev inStdDevNotUnit thstd stdDev")
    | _zeros("coef", lambda _: (1, 1))
    | _lazy("input"),
    "SpatialReSamplingEx": _sizes("inputSize outputSize", 4),
    "inn.ROIPooling": _TABLE_IN | _tensors("indices") | _lazy("gradInput_boxes gradInput_rois"),
    "Normalize2": _tensors("norm") | _lazy("tmp_in tmp_out"),
    "StereoJoin": _tensors("output_L") | _lazy("tmp_in tmp_out"),
    "StereoJoin1": _tensors("tmp"),
    "ccn2.SpatialResponseNormalization": _tensors("denoms"),
    # Recurrent layers take their state from these at load, and put it back when saved.
    "cudnn.RNN": _tensors("hiddenOutput cellOutput gradHiddenInput gradCellInput reserve")
    | _numbers("seqLength miniBatch", 1)
    | _lazy("dropoutStates dropoutStatesSize workspace _input _gradOutput inputPacked"),
    "BiRnnJoin SharedParallelTable": _TABLES | _tables("clones"),
    "LstmLayer": _TABLES
    | _tables("clones")
    | {"initState": lambda _, floating: [np.empty(0, floating), np.empty(0, floating)]}
    | _lazy("rnnState drnnState"),
    "SequenceLayer": _FUSED_RNN | _tensors("c0 cell grad_c0") | _lazy("_output _grad_x next_h"),
    "SeqLayer": _lazy("zeroMask _zeroMask _hidden"),
    "AbstractRecurrent": _STEPPED_RNN | _lazy("sharedClones cell"),
    "Gated": _tensors("zeroTensor") | _tables("cells gradCells"),
    "Recurrence": _tensors("typeTensor") | _lazy("zeroTensor"),
    "Recurrent": _lazy("initialModule recurrentModule"),
    "Sequencer": _tables("output _output tableoutput tablegradInput"),
    "Repeater BiSequencer BiSequencerLM ExpandAs": _TABLES,
    "MaskZero": _lazy("zeroMask _zeroMask"),
    "TrimZero": _tensors("temp gradTemp"),
    "SeqReverseSequence": _lazy("outputIndices gradIndices"),
}

_BY_CLASS = {
    name if "." in name else f"nn.{name}": row
    for names, row in _ROWS.items()
    for name in names.split()
}

# Options that Lua code reads as a storage, where Python would save a table or a tensor.
STORAGES: dict[str, dict[str, type]] = {
    "nn.View": {"size": np.int64},
    "nn.Reshape": {"size": np.int64, "batchsize": np.int64},
    "nn.CAdd": {"size": np.int64},
    "nn.CMul": {"size": np.int64},
    "nn.WeightNorm": dict.fromkeys(["viewIn", "viewOut", "weightSize"], np.int64),
    "nn.MultiCriterion": {"weights": np.float64},
}

# Without these, Torch7 would take a class's fields for an older layout and upgrade them again.
VERSIONS = {
    "nn.BatchNormalization": 2,
    "nn.SpatialBatchNormalization": 2,
    "nn.GradientReversal": 2,
    "nn.VolumetricMaxPooling": 2,
    "nn.VolumetricDilatedMaxPooling": 2,
    "nn.LookupTable": 4,
}


@functools.cache
def scratch_of(cls: Any) -> Row:
    """A class's scratch fields. One that the class declares for its own use is none of them."""
    merged: Row = {}
    for base in cls.__mro__[::-1]:
        merged |= _BY_CLASS.get(vars(base).get("typename", f"nn.{base.__name__}"), {})
    return {name: make for name, make in merged.items() if name not in annotations_of(cls)}


def emptied(buffer: Any, floating: np.dtype | None = None) -> Any:
    """An empty `output` or `gradInput` of the same kind, for a class whose needs are not known."""
    if isinstance(buffer, list):
        is_flat = all(isinstance(item, np.ndarray) for item in buffer)
        return [emptied(item, floating) for item in buffer] if is_flat else {}
    if isinstance(buffer, np.ndarray):
        return np.empty(0, floating if floating and buffer.dtype.kind == "f" else buffer.dtype)
    return {} if isinstance(buffer, dict) else buffer
