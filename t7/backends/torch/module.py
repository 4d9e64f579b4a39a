"""A t7 model as a torch.nn.Module."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from t7.backends.torch import calling
from t7.backends.torch.calling import original_of
from t7.backends.torch.program import numpy_type, store_states, stored_states
from t7.backends.torch.rules import torch_type
from t7.backends.torch.sharing import Share, View, shares_of
from t7.backends.torch.standard import Standard, standard_for
from t7.errors import ShapeError, T7Error
from t7.layers import containers
from t7.layers.recurrent.state import WithState, has_state
from t7.layers.unknown import require_known
from t7.runtime import storage
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.runtime.recording import FLOAT32, FLOAT64
from t7.runtime.weight_names import child_name, named_arrays, own_arrays


class TorchModule(torch.nn.Module):
    """The whole model, or a part for which torch.nn has no class."""

    def __init__(self, original: Module) -> None:
        super().__init__()
        self._original = original
        self._array_names: list[str] = []
        self._views: dict[str, View] = {}

    def forward(self, input: Any, *more: Any) -> Any:
        """The output for a tensor or a nested list of them. Several arguments make a list."""
        output = (calling.resumption(self) or self._whole_pass)([input, *more] if more else input)
        is_tuple = isinstance(output, list) and calling.has_backward_hooks(self)
        return tuple(output) if is_tuple else output  # those hooks do not look into a list

    def _whole_pass(self, input: Any) -> Any:
        twins = self._twins()
        for twin in twins:
            vars(twin._original)["train"] = twin.training
        weight = next((getattr(twin, name) for twin in twins for name in twin._array_names), None)
        dtype = _floating_type(input) if weight is None else self._follow_cast(weight, input)
        inputs = map_nested(lambda item: _as_input(item, dtype), input)
        tensors = leaves(inputs) if weight is None else [weight]
        device = next((tensor.device for tensor in tensors), torch.device("cpu"))
        recurrent = [twin._original for twin in twins if has_state(twin._original)]
        run = calling.CallingPass(self, _weights(twins), dtype, device)
        stateful = WithState(self._original, recurrent)
        outputs, states = run(stateful, [inputs, stored_states(recurrent, dtype, device)])
        store_states(recurrent, states)
        return outputs

    def _follow_cast(self, weight: torch.Tensor, input: Any) -> np.dtype:
        """Give the original the type that this module now has, and say what it computes in."""
        dtype, before = numpy_type(weight.dtype), self._original._floating_type()
        if before is not None and before != dtype:
            (self._original.double if dtype == FLOAT64 else self._original.float)()
        return self._original._floating_type() or _floating_type(input)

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

    def __getitem__(self, position: int) -> Any:
        return list(self._modules.values())[position]

    def extra_repr(self) -> str:
        return self._original._heading()

    def _twins(self) -> list[Any]:
        """The modules that stand for layers. `modules` is slower, and a GPU waits for this."""
        twins: dict[torch.nn.Module, None] = {}
        pending: list[Any] = [self]
        while pending:
            if original_of(twin := pending.pop()) is not None:
                twins[twin] = None
                pending += reversed(twin._modules.values())
        return list(twins)

    def _named_tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Like `state_dict`, but with Torch7's fields in Torch7's shapes."""
        for prefix, module in self.named_modules(remove_duplicate=False):
            if (layer := original_of(module)) is None:
                tensors = dict(module.named_parameters(recurse=False))
                tensors.update(module.named_buffers(recurse=False))
                tensors.pop("num_batches_tracked", None)
            else:
                tensors = {name: _tensor(module, name) for name in own_arrays(layer)}
            yield from ((f"{prefix}.{name}".lstrip("."), each) for name, each in tensors.items())

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        """Also takes weights as Torch7 stores them, where a standard child's differ from that."""
        child: Any
        for position, child in self._modules.items():
            standard = vars(child).get("_standard")
            for name, array in own_arrays(child._original).items() if standard else ():
                key = f"{prefix}{position}.{name}"
                if name not in child._array_names:
                    state.pop(key, None)
                elif key in state and state[key].shape == array.shape:
                    state[key] = state[key].reshape(standard.shape_of(name, array))
        super()._load_from_state_dict(state, prefix, *others)


class Sequential(TorchModule, torch.nn.Sequential):
    """torch.nn's, which also passes tables, and keeps to Torch7's rules for working in place."""

    def __getitem__(self, position: int | slice) -> Any:
        if not isinstance(position, slice):
            return super().__getitem__(position)
        part = Sequential(self._original)
        part._modules.update(list(self._modules.items())[position])
        return part

    def extra_repr(self) -> str:
        return ""


def _tensor(twin: Any, name: str) -> torch.Tensor:
    """What stands for one of the original's arrays, in that array's shape."""
    array = vars(twin._original)[name]
    if name not in twin._array_names:  # stored, but never used
        return torch.tensor(array)
    tensor = getattr(twin, name)
    if name not in twin._views:
        return tensor if tensor.shape == array.shape else tensor.reshape(array.shape)
    offset, shape, steps = twin._views[name]
    return tensor.reshape(-1)[offset:].as_strided(shape, steps)


def _weights(twins: Sequence[Any]) -> dict[int, Callable[[], torch.Tensor]]:
    """They are fetched when they are used, since pruning sets them in a pre-hook."""
    return {
        id(vars(twin._original)[name]): functools.partial(_tensor, twin, name)
        for twin in twins
        for name in twin._array_names
    }


def _as_input(item: Any, dtype: np.dtype) -> torch.Tensor:
    if not isinstance(item, torch.Tensor):
        raise ShapeError(f"expected a torch.Tensor, or a list of them, got {type(item).__name__}")
    if item.is_floating_point():
        return item.to(torch_type(dtype))
    return item.to(torch.uint8) if item.dtype == torch.bool else item


def _floating_type(input: Any) -> np.dtype:
    is_double = any(getattr(item, "dtype", None) == torch.float64 for item in leaves(input))
    return FLOAT64 if is_double else FLOAT32


def convert(model: Module, standard: bool = True) -> TorchModule:
    """Without `standard`, no part is a class of torch.nn, and every array keeps Torch7's shape."""
    if not isinstance(model, Module):
        raise T7Error(
            f"expected a network, such as t7.load_model gives, got {type(model).__name__}"
        )
    require_known(model)
    original = model.clone()
    shares, layers = shares_of(original), dict.fromkeys(original.listModules())
    tensors = {id(share.whole): _tensor_for(share) for share in shares.values() if not share.view}
    owners = Counter(id(shares[id(a)].whole) for m in layers for a in own_arrays(m).values())
    twins: dict[Module, Any] = {}
    for layer in layers:
        held = {name: shares[id(array)] for name, array in own_arrays(layer).items()}
        own = {name: tensors[id(share.whole)] for name, share in held.items()}
        views = {name: share.view for name, share in held.items() if share.view}
        shared = [name for name, share in held.items() if owners[id(share.whole)] > 1]
        described = standard_for(layer) if standard and layer is not original else None
        if described and not views and _can_hold(described, layer, shared):
            twins[layer] = _standard_twin(described, layer, own)
        else:
            twins[layer] = _own_twin(layer, own, views)
    for layer, twin in reversed(twins.items()):
        for step, child in layer._children():
            twin.add_module(child_name(step), twins[child])
        inherited = layer.train or any(child.training for child in twin.children())
        twin.training = bool(vars(layer).get("train", inherited))
        for name in layer.parameter_names:
            vars(layer).pop(storage.gradient_name(name), None)
    return twins[original]


def _can_hold(standard: Standard, layer: Module, shared: Sequence[str]) -> bool:
    """A weight that is shared has to keep its shape, and a parameter has to stay one."""
    arrays = own_arrays(layer)
    held = {name for name, array in standard.arrays.items() if array is not None}
    keeps_shapes = all(standard.shape_of(n, arrays[n]) == arrays[n].shape for n in shared)
    return keeps_shapes and {*layer.parameter_names} & arrays.keys() <= held <= arrays.keys()


def _standard_twin(standard: Standard, layer: Module, tensors: dict[str, Any]) -> torch.nn.Module:
    arrays = {name: array for name, array in standard.arrays.items() if array is not None}
    with torch.device("meta"):  # it would draw weights of its own
        twin = getattr(torch.nn, standard.kind)(**standard.arguments)
    for name, array in arrays.items():
        tensors[name].data = tensors[name].data.reshape(standard.shape_of(name, array))
        setattr(twin, name, tensors[name])
    if "running_mean" in arrays:
        twin.num_batches_tracked = torch.tensor(0)
    vars(twin).update(_original=layer, _standard=standard, _array_names=list(arrays), _views={})
    return twin


def _own_twin(layer: Module, tensors: dict[str, Any], views: dict[str, View]) -> TorchModule:
    twin = Sequential(layer) if type(layer) is containers.Sequential else TorchModule(layer)
    twin._array_names, twin._views = list(tensors), views
    for name, tensor in tensors.items():
        if isinstance(tensor, torch.nn.Parameter):
            twin.register_parameter(name, tensor)
        else:
            twin.register_buffer(name, tensor)
    return twin


def _tensor_for(share: Share) -> torch.Tensor:
    tensor = torch.from_numpy(np.require(share.whole, requirements=["C", "W"]))
    return torch.nn.Parameter(tensor, not share.is_frozen) if share.is_parameter else tensor
