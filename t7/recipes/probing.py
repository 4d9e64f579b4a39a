"""What a model takes and gives, found by running it on shapes."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from t7.data.resizing import Size
from t7.errors import T7Error
from t7.layers.linear import Linear
from t7.layers.lookup import LookupTable
from t7.recipes.endings import role_of
from t7.recipes.features import UpTo
from t7.recipes.recipe import RecipeError
from t7.runtime import graph, passes
from t7.runtime.base_module import OutputRole
from t7.runtime.module import Module
from t7.runtime.nested import Shapes, input_of, map_nested
from t7.runtime.tensor import NotTraceable

Shape = tuple[int, ...]

# A network may take a flat input apart value by value, and tracing that is slow.
_MOST_GUESSED_FLAT = 3 * 32 * 32
_USUAL_SIDES = (224, 227, 256, 299, 32, 64, 96, 128, 112, 48, 28, 512)
_USUAL_GREY_SIDES = (28, 32, 64, 48, 96, 128, 224, 256, 512)
_OTHER_SIDES = range(8, 400)


class BatchLayout(NamedTuple):
    """How a model wants samples of (C, H, W) arranged."""

    batched: bool
    rank: int
    """Of one sample: 3 as it is, 2 for a grey picture without its channel axis, 1 flattened."""

    many: bool = False
    """Whether a batch may hold more than one sample."""

    def shape(self, count: int, sample: Shape) -> Shape:
        kept = (math.prod(sample),) if self.rank == 1 else sample[-self.rank :]
        return (count, *kept) if self.batched else kept

    def arrange(self, samples: np.ndarray) -> np.ndarray:
        """(N, C, H, W) as the model takes it. N is 1 unless the layout takes `many`."""
        return samples.reshape(self.shape(len(samples), samples.shape[1:]))


_LAYOUTS = (
    BatchLayout(True, 3, many=True),
    BatchLayout(True, 2, many=True),
    BatchLayout(True, 1, many=True),
    BatchLayout(False, 3),
    BatchLayout(True, 3),
    BatchLayout(False, 1),
)


class Outcome(NamedTuple):
    shapes: Any
    """An array of the output's shape that takes no memory, or a nested list of them."""

    last_layer: Module
    """The last that computes anything."""

    @property
    def ending(self) -> OutputRole | None:
        return role_of(self.last_layer)


@dataclass(frozen=True)
class Signature:
    """One way in which a model was found to take a picture, and what it then gave."""

    layout: BatchLayout
    sample: Shape
    """(C, H, W)"""

    outcome: Outcome
    output: Shape | None
    """Of one sample: (K,) or (C, H, W) where it can be read so. None for a table of outputs."""


def try_shape(model: Module, shape: Shapes) -> Outcome:
    """What the model gives for an input of this shape, or the T7Error that it raises."""
    last = model

    def watch(modules: Sequence[Module], output: Any) -> None:
        nonlocal last
        layer = modules[-1]
        if layer.output_role != "unchanged" and (layer.output_role or not layer._children()):
            last = layer

    try:
        outputs = graph.trace(model, input_of([shape], graph.Input), watch).outputs
    except T7Error as error:
        if not isinstance(error.__cause__ or error, NotTraceable):
            raise
        outputs = passes.infer(model, input_of([shape], partial(np.zeros, dtype="f4")), watch)
    hollow = map_nested(lambda item: np.broadcast_to(0, tuple(map(int, item.shape))), outputs)
    return Outcome(hollow, last)


def item_of(output: Any, item: int) -> Any:
    """One of a table of outputs, counted from 1, or from -1 at the end. 0 keeps them all."""
    if not item or not isinstance(output, list):
        return output
    if abs(item) > len(output):
        raise RecipeError(f"item is {item}, but the model gives {len(output)} outputs")
    return output[item - 1 if item > 0 else item]


def one_sample(output: np.ndarray) -> np.ndarray:
    """The output for one sample as (K,) or (C, H, W), if it is either under axes of length 1."""
    if output.size == max(output.shape, default=1):
        return output.reshape(-1)
    while output.ndim > 3 and len(output) == 1:
        output = output[0]
    return output


def signature_at(model: Module, layout: BatchLayout, sample: Shape, item: int) -> Signature:
    """Raises T7Error unless the model gives one result for each such sample."""
    count = 2 if layout.many else 1
    outcome = try_shape(model, layout.shape(count, sample))
    output = item_of(outcome.shapes, item)
    # A model's own table may hold anything, but each layer of several must fit as it would alone.
    is_of_layers = isinstance(model, UpTo) and len(model.wanted) > 1
    for one in output if is_of_layers else [output]:
        if not isinstance(one, list) and not _is_per_sample(one, model, layout, sample):
            raise RecipeError("the model does not give one result for each picture of this size")
    if isinstance(output, list):
        return Signature(layout, sample, outcome, None)
    return Signature(
        layout, sample, outcome, one_sample(output[:1] if layout.many else output).shape
    )


def _is_per_sample(output: np.ndarray, model: Module, layout: BatchLayout, sample: Shape) -> bool:
    """A View takes an input of the wrong size for a longer batch, without complaint."""
    if layout.many:
        return output.ndim > 1 and len(output) == 2
    fits = output.ndim != 2 or len(output) == 1 or output.shape[1] >= sample[2] / 2 > 1
    return fits and not (output.ndim in (2, 4) and len(output) > 1 and _has_linear(model))


def find_signature(
    model: Module, channels: Sequence[int], size: Size | None, item: int = 0
) -> Signature:
    """The first way of feeding a picture that works: at `size`, or else at some square size."""
    first = next((module for module, _ in model._parameter_slots()), None)
    if isinstance(first, LookupTable):
        raise RecipeError(f"its {first.typename} takes the numbers of tokens")
    first_error = None
    for layout, sample in _candidates(model, channels, size):
        try:
            return signature_at(model, layout, sample, item)
        except T7Error as error:
            first_error = first_error or error
    raise first_error or RecipeError("no picture has as many channels as the model takes")


def kind_of(sample: Shape, output: Shape | None, ending: OutputRole | None, labels: int) -> str:
    """Which of `recipe.OUTPUTS` an output most likely is, given the number of class names."""
    is_features = ending in ("features", "embedding")
    if output is None or len(output) not in (1, 3):
        return "array"
    if len(output) == 1:
        is_flat_picture = ending == "convolution" and output[0] > 10_000
        is_scores = not is_features and not is_flat_picture and output[0] > 1
        return "labels" if is_scores or labels == output[0] else "array"
    if len(sample) != 3:
        return "array"
    share, other_share = sorted([output[1] / sample[1], output[2] / sample[2]])
    if other_share > 2 * share:  # Steps by classes, say.
        return "array"
    if output[0] > 1 and (labels == output[0] or ending in ("softmax", "log_softmax")):
        return "mask"
    if output[0] in (1, 3):
        return "picture" if share >= 1 / 4 else "array"
    return "mask" if share >= 1 / 8 and output[0] <= 256 and not is_features else "array"


def least_multiple(model: Module, signature: Signature, item: int) -> int | None:
    """The step between the sizes that work, or None if no larger size does."""
    channels, height, width = signature.sample
    for step in (2**power for power in range(10)):
        with contextlib.suppress(T7Error):
            signature_at(model, signature.layout, (channels, height + step, width + step), item)
            return step
    return None


def first_weight(model: Module) -> np.ndarray | None:
    return next((vars(module)[name] for module, name in model._parameter_slots()), None)


def input_planes(model: Module) -> int | None:
    """How many planes the first layer with weights takes, if it is a convolution."""
    first: dict[str, Any] = next((vars(module) for module, _ in model._parameter_slots()), {})
    return first["nInputPlane"] if isinstance(first.get("nInputPlane"), int) else None


def _has_linear(model: Module) -> bool:
    return any(isinstance(layer, Linear) for layer in model.listModules())


def _candidates(
    model: Module, channels: Sequence[int], size: Size | None
) -> Iterator[tuple[BatchLayout, Shape]]:
    planes, weight = input_planes(model), first_weight(model)
    channels = sorted(channels, key=lambda count: count != planes)
    for count in channels:
        sides: Shape = _USUAL_GREY_SIDES if count == 1 else _USUAL_SIDES
        if weight is not None and weight.ndim == 2 and planes is None:
            sides = (max(1, math.isqrt(weight.shape[1] // count)), *sides)
        # A convolution's input is never flat, and only a grey picture can do without its planes.
        may_have_rank = {1: planes is None, 2: count == 1 and planes != 2, 3: True}
        layouts = [layout for layout in _LAYOUTS if may_have_rank[layout.rank]]
        for height, width in [size] if size else zip(sides, sides, strict=True):
            values = count * height * width
            fits_weight = weight is not None and values in weight.shape
            may_be_flat = size or fits_weight or values <= _MOST_GUESSED_FLAT
            fitting = (layout for layout in layouts if layout.rank > 1 or may_be_flat)
            yield from ((layout, (count, height, width)) for layout in fitting)
    if size is None and planes in channels and _has_linear(model):
        for side in _OTHER_SIDES:
            yield from ((layout, (planes, side, side)) for layout in _LAYOUTS[::3])
