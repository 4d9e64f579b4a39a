"""How many examples one training pass can hold, and how many it needs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from t7.layers.normalization import BatchNormalization
from t7.machine import available_memory
from t7.recipes.probing import Signature
from t7.runtime.module import Module
from t7.runtime.nested import leaves
from t7.runtime.ops.base import Array, Op
from t7.runtime.recording import FLOAT32, Bound, Value
from t7.runtime.tape import Eager, as_tensor

GIGABYTE = 10**9
_MOST_BY_DEFAULT = 2 * GIGABYTE
_COPIES_OF_OUTPUT = 8  # that the loss and its gradient make


def default_memory() -> float:
    """In gigabytes. The same on most machines, as it decides a step's batch statistics."""
    return max(round(min(_MOST_BY_DEFAULT, available_memory() / 2) / GIGABYTE, 2), 0.01)


class _Counting(Eager):
    bytes = 0

    def record(self, op: Op, inputs: Sequence[Bound | None], result: Value) -> Array:
        array = super().record(op, inputs, result)
        self.bytes += array.nbytes if array.flags.owndata or not op.moves_values else 0
        return array


class Needs(NamedTuple):
    bytes_per_input_value: float
    """If the pass keeps every op's result."""

    examples: int
    """2 if a batch normalisation sees one value of each example, as it does after a global pool."""


def needs_of(model: Module, signature: Signature) -> Needs:
    """Of a training pass, for a model that is now in evaluate mode."""
    count, least = 2 if signature.layout.many else 1, 1

    def watch(modules: Sequence[Any], output: Any) -> None:
        nonlocal least
        layer = modules[-1]
        if isinstance(layer, BatchNormalization) and not layer.frozen:
            least = count if output.size == count * layer.running_mean.size else least

    input = np.zeros(signature.layout.shape(count, signature.sample), np.float32)
    counting = _Counting(FLOAT32, watch)
    with counting.active():
        outputs = leaves(model.call(as_tensor(input)))
        loss = _COPIES_OF_OUTPUT * sum(output.value.nbytes for output in outputs)
    return Needs((counting.bytes + loss) / input.size, least)
