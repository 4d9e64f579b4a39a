"""A t7 model as a torch.nn.Module."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib.array_utils import byte_bounds

from t7.backends.torch import hooks
from t7.backends.torch.program import (
    ProgramCache,
    device_of,
    numpy_type,
    store_states,
    stored_states,
)
from t7.backends.torch.rules import torch_type
from t7.errors import ShapeError, T7Error
from t7.layers.recurrent.state import WithState, has_state
from t7.layers.unknown import require_known
from t7.runtime import storage
from t7.runtime.locations import describe, walk
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.runtime.ops.base import Array
from t7.runtime.recording import FLOAT32, FLOAT64
from t7.runtime.weight_names import child_name, named_arrays, own_arrays


class TorchModule(torch.nn.Module):
    """One module of the model. Its children, parameters and buffers are those of the original."""

    def __init__(self, original: Module) -> None:
        super().__init__()
        self._original, self._programs = original, ProgramCache(original)
        self._array_names: list[str] = []
        # For a weight that is part of another: its offset, shape and strides in that one.
        self._views: dict[str, tuple[int, Sequence[int], Sequence[int]]] = {}

    def forward(self, input: Any, *more: Any) -> Any:
        """The output for a tensor or a nested list of them. Several arguments make a list."""
        input = [input, *more] if more else input
        if resume := hooks.resumption(self):
            output = resume(input, self._weights([self]))
        else:
            output = self._whole_pass(input)
        is_tuple = isinstance(output, list) and hooks.has_backward_hooks(self)
        return tuple(output) if is_tuple else output  # those hooks do not look into a list

    def _whole_pass(self, input: Any) -> Any:
        tree = self._tree()
        for module in tree:
            vars(module._original)["train"] = module.training
        weights = self._weights(tree)
        dtype = (self._original._floating_type() if weights else None) or _floating_type(input)
        inputs = map_nested(lambda item: _as_input(item, dtype), input)
        recurrent = [m._original for m in tree if has_state(m._original)]
        hooked = {module._original: module for module in tree[1:] if hooks.has_hooks(module)}
        if not hooked:
            mode = tuple(module.training for module in tree)
            return self._programs.run(inputs, weights, dtype, mode, recurrent)[0]
        device = device_of(weights, inputs)
        run = hooks.HookedPass(hooked, weights, dtype, device)
        stateful = WithState(self._original)
        outputs, states = run(stateful, [inputs, stored_states(recurrent, dtype, device)])
        store_states(recurrent, states)
        return outputs

    def forget(self) -> TorchModule:
        """Make the next input the start of a sequence, for recurrent layers."""
        self._original.forget()
        return self

    def copy_to(self, model: Module) -> Module:
        """Put these weights and statistics into a t7 model of the same structure, and give it."""
        ours = dict(self._named_tensors())
        theirs = dict(named_arrays(model))
        for name in {**ours, **theirs}:
            shapes = [
                tuple(side[name].shape) if name in side else "nothing" for side in (ours, theirs)
            ]
            if shapes[0] != shapes[1]:
                raise T7Error(f"cannot copy {name}: this has {shapes[0]}, the model {shapes[1]}")
        for name, array in theirs.items():
            array[...] = ours[name].detach().cpu().numpy()
        return model

    def __getitem__(self, position: int) -> TorchModule:
        return list(self._modules.values())[position]

    def extra_repr(self) -> str:
        return self._original._heading()

    def _tree(self) -> list[TorchModule]:
        """As `modules` gives them, but several times as fast: a GPU waits for this in each pass."""
        twins: dict[TorchModule, None] = {}
        pending = [self]
        while pending:
            if not isinstance(twin := pending.pop(), TorchModule):
                advice = "change the t7 model and convert it again, or wrap this module"
                raise T7Error(f"a {type(twin).__name__} cannot be put inside: {advice}")
            twins[twin] = None
            pending += reversed(twin._modules.values())
        return list(twins)

    def _tensor(self, name: str) -> torch.Tensor:
        tensor = getattr(self, name)
        if name not in self._views:
            return tensor
        offset, shape, steps = self._views[name]
        return tensor.reshape(-1)[offset:].as_strided(shape, steps)

    def _named_tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Like `state_dict`, but a weight that is part of another has its own shape."""
        twin: Any
        for prefix, twin in self.named_modules(remove_duplicate=False):
            for name in twin._array_names:
                yield f"{prefix}.{name}".lstrip("."), twin._tensor(name)

    def _weights(self, modules: Sequence[TorchModule]) -> dict[int, torch.Tensor]:
        """By the id of the array that each stands for, once the original has followed a cast."""
        slots = [
            (vars(m._original), name, m._tensor(name)) for m in modules for name in m._array_names
        ]
        for fields, name, tensor in slots:
            if tensor.dtype.itemsize != fields[name].itemsize:
                is_double = numpy_type(tensor.dtype) == FLOAT64
                (self._original.double if is_double else self._original.float)()
                break
        return {id(fields[name]): tensor for fields, name, tensor in slots}


def _as_input(item: Any, dtype: np.dtype) -> torch.Tensor:
    if not isinstance(item, torch.Tensor):
        raise ShapeError(f"expected a torch.Tensor, or a list of them, got {type(item).__name__}")
    if item.is_floating_point():
        return item.to(torch_type(dtype))
    return item.to(torch.uint8) if item.dtype == torch.bool else item


def _floating_type(input: Any) -> np.dtype:
    is_double = any(getattr(item, "dtype", None) == torch.float64 for item in leaves(input))
    return FLOAT64 if is_double else FLOAT32


def convert(model: Module) -> TorchModule:
    if not isinstance(model, Module):
        raise T7Error(
            f"expected a network, such as t7.load_model gives, got {type(model).__name__}"
        )
    require_known(model)
    original = model.clone()
    twins = {module: TorchModule(module) for module in original.listModules()}
    for module, twin in reversed(twins.items()):
        for step, child in module._children():
            twin.add_module(child_name(step), twins[child])
        inherited = module.train or any(child.training for child in twin.children())
        twin.training = bool(vars(module).get("train", inherited))
        for name in module.parameter_names:
            vars(module).pop(storage.gradient_name(name), None)
    _register_arrays(original, twins)
    return twins[original]


def _register_arrays(model: Module, twins: dict[Module, TorchModule]) -> None:
    """Arrays that share memory become one tensor: the largest of them."""
    paths = {module: path for path, module in walk(model)}
    slots = [(module, *item) for module in twins for item in own_arrays(module).items()]
    wholes: list[tuple[Array, torch.Tensor]] = []
    tensors = {}
    for module, name, array in sorted(
        slots, key=lambda s: (-s[2].size, not s[2].flags.c_contiguous)
    ):
        whole, tensor = next((w for w in wholes if storage.overlap(w[0], array)), (array, None))
        if tensor is None:
            tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
            if name in module.parameter_names:
                tensor = torch.nn.Parameter(tensor, requires_grad=not module.frozen)
            wholes.append((array, tensor))
        elif storage.identity(whole) != storage.identity(array):
            where = f"{describe(paths[module], module)}: {name}"
            twins[module]._views[name] = _view_within(array, whole, where)
        tensors[module, name] = tensor
    for module, name, _ in slots:
        twin, tensor = twins[module], tensors[module, name]
        if isinstance(tensor, torch.nn.Parameter):
            twin.register_parameter(name, tensor)
        else:
            twin.register_buffer(name, tensor)
        twin._array_names.append(name)


def _view_within(
    array: Array, whole: Array, where: str
) -> tuple[int, Sequence[int], Sequence[int]]:
    (start, end), (first, last) = byte_bounds(array), byte_bounds(whole)
    if not (whole.flags.c_contiguous and first <= start and end <= last):
        raise T7Error(f"{where} overlaps another weight only in part, which PyTorch cannot tie")
    size = array.itemsize
    return (start - first) // size, array.shape, [step // size for step in array.strides]
