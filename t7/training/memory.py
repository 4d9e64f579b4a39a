"""How many examples fit in one training pass."""

from collections.abc import Sequence

import numpy as np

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


def bytes_per_input_value(model: Module, signature: Signature) -> float:
    """What a pass holds if it keeps every op's result, for a model that is in evaluate mode."""
    shape = signature.layout.shape(2 if signature.layout.many else 1, signature.sample)
    input, counting = np.zeros(shape, np.float32), _Counting(FLOAT32)
    with counting.active():
        outputs = leaves(model.call(as_tensor(input)))
        loss = _COPIES_OF_OUTPUT * sum(output.value.nbytes for output in outputs)
    return (counting.bytes + loss) / input.size
