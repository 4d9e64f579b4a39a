"""Where a run's forward and backward passes happen."""

from typing import Any

import numpy as np

from t7.backends.torch.devices import on_device
from t7.recipes.probing import item_of
from t7.runtime import passes
from t7.runtime.module import Module
from t7.runtime.nested import map_nested
from t7.runtime.random import generator, manual_seed
from t7.runtime.recording import FLOAT32
from t7.runtime.tape import Tape, as_tensor, to_arrays


class Engine:
    """Runs on t7's own kernels. Unlike `Module.forward`, it keeps only what the weights'
    gradients need: no layer's output for its own sake, and no gradient for the input."""

    def __init__(self, model: Module, item: int) -> None:
        self.model, self.item = model, item
        self._pending: Any = None

    def seed(self, seed: int) -> None:
        """Decide the dropout masks and the noise of the passes to come."""
        manual_seed(seed)

    def predict(self, input: np.ndarray) -> np.ndarray:
        return item_of(passes.infer(self.model, input), self.item)

    def forward(self, input: np.ndarray) -> np.ndarray:
        tape = Tape(FLOAT32)
        with tape.active():
            output = item_of(self.model.call(as_tensor(input)), self.item)
            self._pending = tape, output.value
        return to_arrays(output)

    def backward(self, gradient: np.ndarray) -> None:
        """Add to the weights' gradients, given that of the last `forward`'s output."""
        (tape, output), self._pending = self._pending, None
        with np.errstate(all="ignore"):
            tape.backward(slice(None), [(output, gradient)], 1)


class DeviceEngine(Engine):
    """Runs through PyTorch. The weights and their gradients still live in the model."""

    def __init__(self, model: Module, item: int, device: str, tf32: bool) -> None:
        super().__init__(model, item)
        self.runner = on_device(model, device, tf32=tf32)

    def seed(self, seed: int) -> None:
        import torch

        super().seed(seed)
        torch.manual_seed(generator().integers(2**63))

    def predict(self, input: np.ndarray) -> np.ndarray:
        return item_of(self.runner(input), self.item)

    def forward(self, input: np.ndarray) -> np.ndarray:
        outputs = self.runner.forward(input, input_gradient=False)
        self._pending = input, outputs
        return item_of(outputs, self.item)

    def backward(self, gradient: np.ndarray) -> None:
        (input, outputs), self._pending = self._pending, None
        gradients = map_nested(np.zeros_like, outputs)
        item_of(gradients, self.item)[...] = gradient
        self.runner.backward(input, gradients)
