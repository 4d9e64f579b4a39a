"""The passes of a t7 model, computed on one of PyTorch's devices."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from t7.backends.engine import Engine
from t7.backends.torch.program import ProgramCache, to_array, to_tensor
from t7.errors import T7Error
from t7.layers.recurrent.state import recurrent_layers
from t7.runtime import storage
from t7.runtime.changes import Watch
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.runtime.random import generator
from t7.runtime.recording import Value
from t7.runtime.tape import as_array, pair_gradients, working_type
from t7.runtime.weight_names import own_arrays

_precision_lock = threading.RLock()


def find_device(name: str) -> torch.device:
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9][0-9]?))?", name):
        raise T7Error(f"the device must be cpu, cuda, cuda:N or mps, not {name!r}")
    device = torch.device(name)
    found = f"PyTorch {torch.__version__} finds"
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise T7Error(f"there is no device {name}: {found} {count or 'no'} CUDA devices")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise T7Error(f"there is no device mps: {found} no Apple GPU")
    return device


@contextmanager
def precision(tf32: bool) -> Iterator[None]:
    """PyTorch convolves in TF32 by default, which is off by about 1e-3.

    Its settings are the whole process's, so threads take turns.
    """
    settings: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.conv]
    with _precision_lock:
        before = [setting.fp32_precision for setting in settings]
        try:
            for setting in settings:
                setting.fp32_precision = "tf32" if tf32 else "ieee"
            yield
        finally:
            for setting, value in zip(settings, before, strict=True):
                setting.fp32_precision = value


class TorchEngine(Engine):
    def __init__(self, model: Module, device: torch.device, tf32: bool) -> None:
        self.model, self.device, self.tf32 = model, device, tf32
        self._programs = ProgramCache(model)
        self._watch: Watch | None = None
        self._pending: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchEngine, (self.model, self.device, self.tf32)

    def __call__(self, input: Any) -> Any:
        """Weights travel again only after a change."""
        if self._watch is None or self._watch.saw_change():
            if self._watch:
                self._programs = ProgramCache(self.model)
            self._watch = Watch(self.model)
            self._upload()
        with torch.no_grad():
            return map_nested(to_array, self._run(self._inputs(input)))

    def forward(self, input: Any, *, input_gradient: bool = True) -> Any:
        self._pending = self._watch = None
        self._upload()
        inputs = self._inputs(input)
        for tensor in leaves(inputs):
            tensor.requires_grad_(input_gradient and tensor.is_floating_point())
        with torch.enable_grad():
            outputs = self._run(inputs)
        self._pending = inputs, outputs, self._trainable, self._tensors
        return map_nested(to_array, outputs)

    def backward(self, input: Any, gradOutput: Any) -> Any:
        if self._pending is None:
            raise T7Error("backward needs a forward pass before it")
        (inputs, outputs, trainable, tensors), self._pending = self._pending, None
        seeds = self._output_gradients(outputs, gradOutput)
        with self._computing():
            torch.autograd.backward([y for y, _ in seeds], [grad for _, grad in seeds])
        for key, slot in trainable.items():
            if (grad := tensors[key].grad) is not None:
                storage.gradient_of(*slot)[...] += to_array(grad)
        return map_nested(lambda x: to_array(x * 0 if x.grad is None else x.grad), inputs)

    def seed(self, seed: int) -> None:
        super().seed(seed)
        torch.manual_seed(generator().integers(2**63))

    def _output_gradients(
        self, outputs: Any, grad_output: Any
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        values = map_nested(lambda y: Value(tuple(y.shape), self._dtype, y.requires_grad), outputs)
        tensor_of = dict(zip(leaves(values), leaves(outputs), strict=True))
        return [
            (tensor_of[value], to_tensor(grad.astype(self._dtype), self.device))
            for value, grad in pair_gradients(values, grad_output)
        ]

    def _upload(self) -> None:
        modules = self.model.listModules()
        self._mode = tuple((bool(module.train), module.frozen) for module in modules)
        self._recurrent = recurrent_layers(self.model)
        self._model_type = self.model._floating_type()
        self._arrays = {id(a): a for module in modules for a in own_arrays(module).values()}
        self._trainable: dict[int, tuple[dict[str, Any], str]] = {}
        for module, name in self.model._parameter_slots():
            if not module.frozen and id(vars(module)[name]) in self._arrays:
                self._trainable.setdefault(id(vars(module)[name]), (vars(module), name))
        with self._computing():
            self._tensors = {
                key: to_tensor(array, self.device).requires_grad_(key in self._trainable)
                for key, array in self._arrays.items()
            }

    def _inputs(self, input: Any) -> Any:
        arrays = map_nested(lambda item: as_array(item, self._model_type), input)
        self._dtype = working_type(arrays, self._model_type)
        with self._computing():
            return map_nested(lambda array: to_tensor(array, self.device), arrays)

    def _run(self, inputs: Any) -> Any:
        with self._computing():
            outputs, graph = self._programs.run(
                inputs, self._tensors, self._dtype, self._mode, self._recurrent
            )
        for array, _ in graph.assignments:
            if id(array) in self._tensors:
                array[...] = to_array(self._tensors[id(array)])
        return outputs

    @contextmanager
    def _computing(self) -> Iterator[None]:
        try:
            with precision(self.tf32) if self.device.type == "cuda" else nullcontext():
                yield
        except torch.cuda.OutOfMemoryError as error:
            raise T7Error(
                f"{self.device} is out of memory: use a smaller batch or image"
            ) from error
