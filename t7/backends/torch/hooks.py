"""A pass in which PyTorch itself calls the children that have hooks.

One program for the whole model is faster, but has no place where a child begins or ends.
"""

import dataclasses
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.nn.modules import module as every_module

from t7.backends.torch.program import TorchProgram, Weights, numpy_type
from t7.backends.torch.rules import torch_type
from t7.errors import ShapeError
from t7.runtime.graph import Trace
from t7.runtime.locations import LayerError
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.runtime.recording import Computation, Value
from t7.runtime.tensor import Tensor

_MOST_PENDING_NODES = 16  # all their results are held at once, since any may yet be read

# What the `forward` of a child that is being called does, in place of starting a pass of its own.
_resuming: ContextVar[dict[torch.nn.Module, Callable[[Any, Weights], Any]]] = ContextVar("resuming")


def has_backward_hooks(module: torch.nn.Module) -> bool:
    for_all = every_module._global_backward_hooks or every_module._global_backward_pre_hooks
    return bool(module._backward_hooks or module._backward_pre_hooks or for_all)


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether calling it does more than its class's `forward`. PyTorch has no public way to ask."""
    for_all = every_module._global_forward_hooks or every_module._global_forward_pre_hooks
    own = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return bool(own or for_all) or has_backward_hooks(module)


def resumption(module: torch.nn.Module) -> Callable[[Any, Weights], Any] | None:
    """If a pass is calling this module: the function from its input and weights to its output."""
    return _resuming.get({}).pop(module, None)


class _FromPyTorch(LayerError):
    """Carries an exception, such as a hook's, past the parents that would reword it."""


class HookedPass(Trace):
    """Traces as far as the next call of a hooked child, or its return, and then runs what it has.

    It is one recording throughout, so in-place layers, unpooling and recurrence work as ever.
    """

    def __init__(
        self,
        hooked: Mapping[Module, torch.nn.Module],
        weights: Weights,
        dtype: np.dtype,
        device: torch.device,
    ) -> None:
        super().__init__(dtype)
        self._hooked, self._weights, self._device = hooked, dict(weights), device
        self._computed = WeakKeyDictionary[Value, torch.Tensor]()  # while a layer can reach them

    def __call__(self, model: Module, input: Any) -> Any:
        try:
            with self.active():
                return self._evaluated(model.call(map_nested(self._handle, input)))
        except _FromPyTorch as carrier:
            raise carrier.__cause__ or carrier from None

    @property
    def sees_each_step(self) -> bool:
        return any(module in self._hooked for module in self.stack[-1].listModules()[1:])

    def run(self, module: Module, input: Any, instead: Computation | None = None) -> Any:
        run = super().run
        if module not in self._hooked:
            if len(self.graph.nodes) > _MOST_PENDING_NODES:
                self._evaluated([])
            return run(module, input, instead)
        child, given, output, computed = self._hooked[module], self._evaluated(input), [], []

        def resume(taken: Any, weights: Weights) -> Any:
            nonlocal output, computed
            self._weights.update(weights)  # pruning sets them in a pre-hook
            output = run(module, self._handles(taken, input, given), instead)
            computed = self._evaluated(output)
            return map_nested(lambda tensor: tensor, computed)  # a hook may edit its list

        token = _resuming.set({child: resume})
        try:
            result = child(*given) if isinstance(given, list) and len(given) > 1 else child(given)
        except LayerError:
            raise
        except Exception as error:
            raise _FromPyTorch from error
        finally:
            _resuming.reset(token)
        return self._handles(result, output, computed)

    def _evaluated(self, handles: Any) -> Any:
        """Run the ops that were traced since the last time, and give these handles' tensors."""
        wanted, graph = map_nested(lambda handle: handle.value, handles), self.graph
        results = [result for node in graph.nodes for result in node.results]
        results += [value for value in leaves(wanted) if value in graph.constants]
        if results or graph.assignments:
            known = dict(self._computed)
            self.graph = dataclasses.replace(graph, nodes=[], assignments=[])
            graph.inputs, graph.outputs = list(known), results
            program = TorchProgram(graph, self._weights, self._device)
            tensors = program(list(known.values()), self._weights)
            self._computed.update(zip(results, tensors, strict=True))
        return map_nested(self._computed.__getitem__, wanted)

    def _handles(self, tensors: Any, old_handles: Any, old_tensors: Any) -> Any:
        """For what the hooks have made of a child's input or output."""
        old = zip(leaves(old_handles), leaves(old_tensors), strict=True)
        return map_nested(lambda tensor: self._handle(tensor, *next(old, ())), tensors)

    def _handle(self, tensor: Any, old_handle: Tensor | None = None, old: Any = None) -> Tensor:
        if not isinstance(tensor, torch.Tensor):
            raise ShapeError(f"a hook must give tensors, not {type(tensor).__name__}")
        if old_handle is not None and tensor is old:
            return old_handle
        if old_handle is not None and _is_same_memory(tensor, old):  # as with a backward hook
            handle = old_handle.alias()
            self._evaluated(handle)
        else:
            if tensor.is_floating_point() and tensor.dtype.itemsize < 4:  # under autocast
                tensor = tensor.to(torch_type(self.dtype))
            handle = Tensor((Value(tuple(tensor.shape), numpy_type(tensor.dtype)), None))
        self._computed[handle.value] = tensor
        return handle


def _is_same_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    first, second = ((t.data_ptr(), t.dtype, t.shape, t.stride()) for t in (first, second))
    return first == second
