"""A pass of `t7.to_torch`'s module: each op runs at once, and PyTorch's modules are called.

The layers' own `compute` still routes the tensors, so that in-place layers, unpooling and
recurrence work as in Torch7. The PyTorch module that stands for a layer is its twin.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.nn.modules import module as every_module

from t7.backends.torch.program import TorchProgram, numpy_type, to_tensor, with_traced_gradient
from t7.backends.torch.rules import RULES
from t7.backends.torch.standard import Standard
from t7.errors import ShapeError
from t7.runtime import overrides
from t7.runtime.graph import Node, Trace
from t7.runtime.locations import LayerError
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.runtime.ops.base import Op
from t7.runtime.ops.custom import CustomGradient
from t7.runtime.ops.recurrent import Scan
from t7.runtime.ops.sources import Source
from t7.runtime.protocol import overridden
from t7.runtime.recording import Bound, Computation, Value
from t7.runtime.rewriting import fold_constants
from t7.runtime.tensor import Tensor
from t7.runtime.weight_names import child_name

# What the `forward` of a child that is being called does, in place of starting a pass of its own.
_resuming: ContextVar[dict[torch.nn.Module, Callable[[Any], Any]]] = ContextVar("resuming")


def original_of(twin: torch.nn.Module) -> Module | None:
    """None for a module that the user has put in."""
    return vars(twin).get("_original")


def has_backward_hooks(module: torch.nn.Module) -> bool:
    for_all = every_module._global_backward_hooks or every_module._global_backward_pre_hooks
    return bool(module._backward_hooks or module._backward_pre_hooks or for_all)


def _has_hooks(module: torch.nn.Module) -> bool:
    """Whether calling it does more than its class's `forward`. PyTorch has no public way to ask."""
    for_all = every_module._global_forward_hooks or every_module._global_forward_pre_hooks
    own = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return bool(own or for_all) or has_backward_hooks(module)


def resumption(module: torch.nn.Module) -> Callable[[Any], Any] | None:
    """If a pass is calling this module: the function from its input to its output."""
    return _resuming.get({}).pop(module, None)


class _FromPyTorch(LayerError):
    """Carries an exception, such as a hook's, past the parents that would reword it."""


@contextmanager
def _carrying(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except LayerError:
        raise
    except kind as error:
        raise _FromPyTorch from error


class CallingPass(Trace):
    """`weights` gives the tensor for each of the model's arrays, by the array's id."""

    def __init__(
        self,
        root: torch.nn.Module,
        weights: Mapping[int, Callable[[], torch.Tensor]],
        dtype: np.dtype,
        device: torch.device,
    ) -> None:
        super().__init__(dtype)
        self._root, self._weights, self._device = root, weights, device
        self._twins: list[torch.nn.Module] = []  # of the layers that are running
        self._children: dict[torch.nn.Module, dict[Module, torch.nn.Module]] = {}
        self._computed = WeakKeyDictionary[Value, torch.Tensor]()  # while a layer can reach them
        self._fold: Any = fold_constants(weights, most=0)

    def __call__(self, model: Module, input: Any) -> Any:
        try:
            with self.active():
                output = self._tensors(model.call(map_nested(self._handle, input)))
        except _FromPyTorch as carrier:
            raise carrier.__cause__ or carrier from None
        for array, value in self.graph.assignments:
            if id(array) in self._weights:
                self._weights[id(array)]().data.copy_(self._tensor(value).detach())
        return output

    # Ops

    def alias(self, bound: Bound) -> Bound:
        value = Value(bound[0].shape, bound[0].dtype)
        self._computed[value] = self._tensor(bound[0])
        return value, None

    def record(self, op: Op, inputs: Sequence[Bound | None], result: Value) -> None:
        node = Node(op, [bound and bound[0] for bound in inputs], (result,), tuple(self.stack))
        if isinstance(op, CustomGradient):
            node = node if torch.is_grad_enabled() else node._replace(op=CustomGradient(None))
            node = with_traced_gradient(node, self.graph, self._weights, self._device)
        elif self._fold(self.graph, node):  # so a float64 constant never reaches the device
            return
        self._computed[result] = self._evaluate(node.op, node.inputs)

    def record_several(
        self, op: Op, inputs: Sequence[Bound | None], results: Sequence[Value]
    ) -> list[None]:
        found = self._evaluate(op, [bound and bound[0] for bound in inputs])
        self._computed.update(zip(results, found, strict=True))
        return [None] * len(results)

    def _evaluate(self, op: Op, inputs: Sequence[Value | None]) -> Any:
        operands: list[Any] = [value and self._tensor(value) for value in inputs]
        if isinstance(op, Source):
            operands = [self._device]
        elif isinstance(op, Scan):
            step = TorchProgram(op.step, (), self._device)
            operands.insert(0, functools.partial(step, tensors={}))
        with _carrying(torch.cuda.OutOfMemoryError):
            return RULES[type(op)](op, *operands)

    # Modules

    @property
    def sees_each_step(self) -> bool:
        """If a module within has a hook, or is not the one that its parent was made with."""
        for twin in self._twins[-1].modules():
            layer = original_of(twin)
            if layer is None or (_has_hooks(twin) and twin is not self._twins[-1]):
                return True
            children = [child for _, child in layer._children()]
            if children != list(map(original_of, twin._modules.values())):
                return True
        return False

    def run(self, module: Module, input: Any, instead: Computation | None = None) -> Any:
        if not self._twins and module is original_of(self._root):
            return self._compute(self._root, input, instead)  # PyTorch has called its hooks
        twin = self._twin_of(module) if self._twins else None
        if twin is None:
            return super().run(module, input, instead)
        return self._call(twin, input, instead if original_of(twin) is module else None)

    def _twin_of(self, module: Module) -> torch.nn.Module | None:
        parent: Any = self._twins[-1]
        if parent not in self._children:
            steps = reversed(parent._original._children())
            self._children[parent] = {
                child: parent._modules.get(child_name(step)) for step, child in steps
            }
        if (twin := self._children[parent].get(module)) is not None:
            return twin
        return next((twin for twin in parent.modules() if original_of(twin) is module), None)

    def _call(self, twin: torch.nn.Module, input: Any, instead: Computation | None = None) -> Any:
        layer, standard = original_of(twin), vars(twin).get("_standard")
        if layer is None:
            given = self._tensors(input)
            with _carrying(Exception):
                return map_nested(self._handle, _called(twin, given))
        if standard and not instead and _stands_in(standard, input, twin.training):
            return super().run(layer, input, functools.partial(self._call_standard, twin, standard))
        if not _has_hooks(twin):
            return self._compute(twin, input, instead)
        given, output, computed = self._tensors(input), [], []

        def resume(taken: Any) -> Any:
            nonlocal output, computed
            output = self._compute(twin, self._handles(taken, input, given), instead)
            computed = self._tensors(output)
            return map_nested(lambda tensor: tensor, computed)  # a hook may edit its list

        token = _resuming.set({twin: resume})
        try:
            with _carrying(Exception), _resumable(twin) if standard else nullcontext():
                result = _called(twin, given)
        finally:
            _resuming.reset(token)
        return self._handles(result, output, computed)

    def _compute(self, twin: Any, input: Any, instead: Computation | None) -> Any:
        def in_turn(_: Module, input: Any) -> Any:
            for child in twin:
                input = self._call(child, input)
            return input

        if overridden(twin._original):
            instead = instead or overrides.compute
        elif isinstance(twin, torch.nn.Sequential):  # the user may have edited it
            instead = instead or in_turn
        self._twins.append(twin)
        try:
            return super().run(twin._original, input, instead)
        finally:
            self._twins.pop()

    def _call_standard(self, twin: Any, standard: Standard, layer: Module, input: Any) -> Any:
        if standard.kind == "Identity":
            given = self._tensors(input)
            with _carrying(Exception):
                result = twin(tuple(given) if isinstance(given, list) else given)
            return self._handles(result, input, given)

        def call(x: Tensor) -> Tensor:
            with _carrying(Exception):
                return self._handle(twin(self._tensor(x.value)))

        try:
            return standard.apply(layer, input, call)
        except _FromPyTorch as carrier:
            if _raised_by_pytorch(carrier.__cause__):  # the layer copes, or says what is wrong
                return self.compute(layer, input)
            raise

    # Between PyTorch's tensors and the handles that layers compute with

    def _tensor(self, value: Value) -> torch.Tensor:
        if (array := self.graph.constants.get(value)) is None:
            return self._computed[value]
        find = self._weights.get(id(array))
        return find() if find else to_tensor(array, self._device)

    def _tensors(self, handles: Any) -> Any:
        """For code outside the pass, which may change what it gets."""

        def tensor_of(handle: Tensor) -> torch.Tensor:
            tensor = self._tensor(handle.value)
            return tensor.clone() if handle.value in self.graph.constants else tensor

        return map_nested(tensor_of, handles)

    def _handles(self, tensors: Any, old_handles: Any, old_tensors: Any) -> Any:
        """For what the hooks have made of a child's input or output."""
        old = zip(leaves(old_handles), leaves(old_tensors), strict=True)
        return map_nested(lambda tensor: self._handle(tensor, *next(old, ())), tensors)

    def _handle(self, tensor: Any, old_handle: Tensor | None = None, old: Any = None) -> Tensor:
        if not isinstance(tensor, torch.Tensor):
            raise ShapeError(f"a hook or a module must give tensors, not {type(tensor).__name__}")
        if old_handle is not None and tensor is old:
            return old_handle
        if old_handle is not None and _is_same_memory(tensor, old):  # as with a backward hook
            handle = old_handle.alias()
        else:  # autocast and quantisation are PyTorch's business
            is_real = tensor.is_floating_point() or tensor.is_quantized
            is_narrow = is_real and tensor.dtype.itemsize < 4
            dtype = self.dtype if is_narrow else numpy_type(tensor.dtype)
            handle = Tensor((Value(tuple(map(int, tensor.shape)), dtype), None))
        self._computed[handle.value] = tensor
        return handle


def _stands_in(standard: Standard, input: Any, training: bool) -> bool:
    return standard.kind == "Identity" or standard.takes(input, training)


@contextmanager
def _resumable(twin: Any) -> Iterator[None]:
    """For an input that only Torch7's layer takes: the twin's hooks run around that layer."""
    own = vars(twin).get("forward")
    usual = twin.forward

    def forward(*inputs: Any) -> Any:
        resume = resumption(twin)
        return resume(list(inputs) if inputs[1:] else inputs[0]) if resume else usual(*inputs)

    twin.forward = forward
    try:
        yield
    finally:
        vars(twin).pop("forward", None)
        vars(twin).update({"forward": own} if own else {})


def _called(module: torch.nn.Module, input: Any) -> Any:
    return module(*input) if isinstance(input, list) and len(input) > 1 else module(input)


def _raised_by_pytorch(error: BaseException | None) -> bool:
    """Whether a module refused its input. A hook's exception and a lack of memory are not that."""
    if type(error) not in (RuntimeError, ValueError) or not (trace := error.__traceback__):  # type: ignore[union-attr]
        return False
    while trace.tb_next:
        trace = trace.tb_next
    return trace.tb_frame.f_globals.get("__name__", "").startswith("torch.nn.")


def _is_same_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    first, second = ((t.data_ptr(), t.dtype, t.shape, t.stride()) for t in (first, second))
    return first == second
