"""A model on the CPU's kernels: op by op or by a plan for inference, and on a tape for training."""

from functools import cached_property
from typing import Any

import numpy as np

from t7.backends.engine import Engine
from t7.runtime import passes
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.runtime.tape import Tape, as_array, as_tensor, pair_gradients, to_arrays, working_type

_WORTH_A_PLAN = 2**18  # input values: a photo of about 300x300


class CpuEngine(Engine):
    def __init__(self, model: Module, may_compile: bool) -> None:
        self.model, self._may_compile, self._values_seen = model, may_compile, 0
        self._pending: Any = None

    def __call__(self, input: Any) -> Any:
        """Planning costs more than it saves on one small input, and less on a large one or many."""
        self._values_seen += sum(map(np.size, leaves(input)))
        if self._may_compile and self._values_seen >= _WORTH_A_PLAN:
            return self._compiled(input)
        return passes.infer(self.model, input)

    def pieces(self, input: np.ndarray) -> Any:
        is_planned = self._may_compile and input.size >= _WORTH_A_PLAN
        return self._compiled.pieces(input) if is_planned else None

    @cached_property
    def _compiled(self) -> Engine:
        from t7.backends.cpu.plan.compiled import compile

        return compile(self.model)

    def forward(self, input: Any, *, input_gradient: bool = True) -> Any:
        """Without the input's gradient, no layer's output is kept for its own sake."""
        self._pending = None
        if input_gradient:
            return self.model.forward(input)
        dtype = self.model._floating_type()
        arrays = map_nested(lambda item: as_array(item, dtype), input)
        tape = Tape(working_type(arrays, dtype))
        with tape.active():
            output = self.model.call(map_nested(as_tensor, arrays))
            self._pending = tape, map_nested(lambda tensor: tensor.value, output)
        return to_arrays(output)

    def backward(self, input: Any, gradOutput: Any) -> Any:
        if self._pending is None:
            return self.model.backward(input, gradOutput)
        (tape, outputs), self._pending = self._pending, None
        with np.errstate(all="ignore"):
            tape.backward(slice(None), pair_gradients(outputs, gradOutput), 1)
        return None
