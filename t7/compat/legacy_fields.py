"""Where torch.legacy.nn differed from Torch7: some names, and counting from 0."""

import inspect
from typing import Any

from t7.errors import T7Error
from t7.layers.conventions import items_of
from t7.layers.criteria.composite import ParallelCriterion, WeightedSum
from t7.layers.indexing import Index
from t7.layers.lookup import LookupTable
from t7.runtime.module import Module
from t7.runtime.nested import map_nested
from t7.runtime.tensor import Tensor

_STORED_AS = {
    "value": ("val", "ReLU Threshold"),
    "dim": ("pos", "Unsqueeze"),
    "lambd": ("lambda", "HardShrink SoftShrink GradientReversal"),
    "h": ("H", "SpatialAdaptiveMaxPooling"),
    "w": ("W", "SpatialAdaptiveMaxPooling"),
}
_COUNTED_FROM_ZERO = {
    "dimension": "Concat DepthConcat Index JoinTable Max Mean Min Narrow Select SplitTable Sum",
    "dim": "MixtureTable Padding Replicate Squeeze",
    "pos": "Unsqueeze",
    "index": "Narrow Padding Select SelectTable",
    "offset": "NarrowTable",
    "inputDimension": "Parallel",
    "outputDimension": "Parallel",
    "permutations": "Transpose",
    "connTable": "SpatialConvolutionMap SpatialFullConvolutionMap",
}
_ARGUMENT_ORDER = {"Sum": "dimension sizeAverage", "Padding": "dim pad value index nInputDim"}
_FIELD_OF_ARGUMENT = {
    ("Narrow", "offset"): "index",
    ("SpatialConvolutionMap", "conMatrix"): "connTable",
    ("SpatialFullConvolutionMap", "conMatrix"): "connTable",
}
_WITH_CLASS_TARGETS = (
    "ClassNLLCriterion ClassSimplexCriterion CrossEntropyCriterion MultiLabelMarginCriterion "
    "MultiMarginCriterion SpatialClassNLLCriterion"
)


def construct(cls: Any, arguments: list[Any], options: dict[str, Any]) -> Module:
    """A module from the arguments that torch.legacy.nn's class of that name took."""
    if order := _ARGUMENT_ORDER.get(cls.__name__):
        arguments, options = [], dict(zip(order.split(), arguments, strict=False)) | options
        options = {name: value for name, value in options.items() if name != "nInputDim" or value}
    renamed = {stored_name(cls, name): value for name, value in options.items()}
    call = inspect.signature(cls.__init__).bind(None, *arguments, **renamed)
    for name, value in call.arguments.items():
        field = _FIELD_OF_ARGUMENT.get((cls.__name__, name), name)
        call.arguments[name] = from_legacy(cls, field, value)
    module = cls(*call.args[1:], **call.kwargs)
    take_indices_from_zero(module)
    return module


def stored_name(module: Module, name: str) -> str:
    stored, classes = _STORED_AS.get(name, (name, ""))
    return stored if _is_one_of(module, classes) else name


def to_legacy(module: Module, field: str, value: Any) -> Any:
    """A stored value as scripts expect it. Negative positions count from the end in both."""
    if value is None or not _is_one_of(module, _COUNTED_FROM_ZERO.get(field, "")):
        return value
    return map_nested(lambda position: position - (position > 0), value)


def from_legacy(module: Module, field: str, value: Any) -> Any:
    if value is None or not _is_one_of(module, _COUNTED_FROM_ZERO.get(field, "")):
        return value
    return map_nested(lambda position: position + (position >= 0), value)


def target_from_legacy(criterion: Module, target: Any) -> Any:
    if isinstance(criterion, ParallelCriterion) and not criterion.repeatTarget:
        return list(map(target_from_legacy, criterion.criterions, target))
    if isinstance(criterion, WeightedSum) and criterion.criterions:
        first, *others = (target_from_legacy(part, target) for part in criterion.criterions)
        if any((other is target) != (first is target) for other in others):
            raise T7Error("only some of these criteria take classes, so call them one by one")
        return first
    return target + 1 if _is_one_of(criterion, _WITH_CLASS_TARGETS) else target


def take_indices_from_zero(module: Module) -> None:
    """Make a layer whose input holds indices count them from 0."""
    module.__class__ = _FROM_ZERO.get(type(module), type(module))


def _is_one_of(module: Module, classes: str) -> bool:
    return module.typename.removeprefix("nn.") in classes.split()


class _LookupTable(LookupTable):
    def compute(self, input: Tensor) -> Tensor:
        return super().compute(input + 1)


class _Index(Index):
    def compute(self, input: Any) -> Tensor:
        source, indices = items_of(input, 2)
        return super().compute([source, indices + 1])


_FROM_ZERO: dict[type[Module], type[Module]] = {LookupTable: _LookupTable, Index: _Index}
