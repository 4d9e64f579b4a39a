"""Each layer's output: keeping it, and finding the first that has changed."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from t7.regression.compare import Difference, compare
from t7.regression.fingerprints import compare_fingerprints, fingerprint
from t7.runtime import passes
from t7.runtime.locations import LayerError, describe, path_of
from t7.runtime.module import Module
from t7.runtime.nested import map_nested
from t7.runtime.tape import to_arrays

Detail = Literal["fingerprints", "whole", "none"]

_JUMP = 30  # rounding errors do not grow this many times within one layer


@dataclass(frozen=True)
class LayerOutput:
    """What one call of one layer gave: the tensors themselves, or else their fingerprints."""

    path: str
    typename: str
    output: Any = None
    fingerprint: Any = None


@dataclass(frozen=True)
class LayerDifference:
    layer: str
    """Such as `model[4] (nn.SpatialConvolution)`."""
    difference: Difference
    recorded_as: str | None = None
    """The class that stood here, if it was another."""

    def __str__(self) -> str:
        before = f", recorded as {self.recorded_as}" if self.recorded_as else ""
        return f"{self.layer}{before}: {self.difference}"


def capture(model: Module, input: Any, detail: Detail) -> tuple[Any, list[LayerOutput] | None]:
    """The model's output, and each layer's in the order that they finish: children first."""
    if detail == "none":
        return passes.infer(model, input), None
    layers = []

    def keep(path: str, module: Module, output: Any) -> None:
        kept = (output, None) if detail == "whole" else (None, map_nested(fingerprint, output))
        layers.append(LayerOutput(path, module.typename, *kept))

    return _observed(model, input, keep), layers


def compare_layers(
    model: Module, input: Any, recorded: Sequence[LayerOutput], tolerance: float
) -> list[LayerDifference]:
    """A comparison for each call that was recorded, as far as the model runs."""
    calls: dict[str, deque[LayerOutput]] = defaultdict(deque)  # a layer may run many times
    for layer in recorded:
        calls[layer.path].append(layer)
    compared = []

    def check(path: str, module: Module, output: Any) -> None:
        if not calls[path]:
            return
        layer = calls[path].popleft()
        if layer.fingerprint is None:
            difference = compare("output", layer.output, output, tolerance)
        else:
            difference = compare_fingerprints("output", layer.fingerprint, output, tolerance)
        is_same = module.typename in (layer.typename, layer.typename.replace("cudnn.", "nn."))
        before = None if is_same else layer.typename
        compared.append(LayerDifference(describe(path, module), difference, before))

    with suppress(LayerError):  # a layer that refuses its input is often not the one that changed
        _observed(model, input, check)
    return compared


def first_to_differ(compared: Sequence[LayerDifference]) -> LayerDifference | None:
    """Where a failure begins.

    A change can start below the tolerance and grow, so a layer also counts if its error is over a
    tenth of the tolerance and stands far out from every error before it.
    """
    noise = 0.0
    for item in compared:
        error, tolerance = item.difference.error, item.difference.tolerance
        if error > tolerance or error > max(tolerance / 10, _JUMP * noise):
            return item
        noise = max(noise, error)
    return None


def _observed(model: Module, input: Any, see: Callable[[str, Module, Any], None]) -> Any:
    def observer(modules: Sequence[Module], output: Any) -> None:
        see(path_of(modules), modules[-1], to_arrays(output))

    return passes.infer(model, input, observer)
