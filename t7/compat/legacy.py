"""Modules as `load_lua` gave them, with the interface of torch.legacy.nn.

A legacy module holds nothing itself. It reads and writes the fields of a t7 module, and its
tensors share that module's memory.
"""

from __future__ import annotations

import functools
import inspect
import warnings
import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch

import t7.nn
from t7.compat import legacy_fields, legacy_layers
from t7.compat.legacy_values import Twin, from_legacy, hashable_uniq_dict, is_unknown, to_legacy
from t7.errors import T7Error
from t7.files import PathOrFile
from t7.layers.containers import Container
from t7.layers.criteria.base import Criterion
from t7.loaders import loading, values
from t7.loaders.checkpoints import entries
from t7.runtime import storage
from t7.runtime.locations import walk
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.text import printable

_twins: weakref.WeakValueDictionary[int, LegacyModule] = weakref.WeakValueDictionary()
# Scripts rebind `weight.data` and edit `modules`, so what was handed out is read back before use.
_lent: weakref.WeakKeyDictionary[Module, dict[str, tuple[Any, Any]]] = weakref.WeakKeyDictionary()


def load(path: PathOrFile, lists: bool, ints: bool, unknown_classes: bool) -> Any:
    content = loading.load(path)
    objects = _objects(content)
    unknown = sorted({printable(item.typename) for item in objects if is_unknown(item)})
    if unknown and not unknown_classes:
        with loading.naming(path):
            advice = "define them with @t7.layer, or read them as data with unknown_classes=True"
            raise T7Error(f"t7 does not know the classes {', '.join(unknown)}; {advice}")
    for item in objects:
        if isinstance(item, Module):
            legacy_fields.take_indices_from_zero(item)
    return to_legacy(content, _twin_of, lists, ints)


def _objects(root: Any) -> list[Module | values.TorchObject]:
    found, seen = [root], {id(root)}
    for holder in found:
        new = {id(item): item for _, item in entries(holder) if id(item) not in seen}
        seen.update(new)
        found += new.values()
    return [item for item in found if isinstance(item, Module | values.TorchObject)]


def _to_legacy(value: Any) -> Any:
    return to_legacy(value, _twin_of)


def _twin_of(module: Module) -> Any:
    if isinstance(module, legacy_layers.ScriptLayer):
        return module.layer
    twin = _twins.get(id(module))
    if twin is None:
        base = LegacyContainer if "modules" in vars(module) else _base_for(type(module))
        twin = object.__new__(_named(base, module.typename.rpartition(".")[2]))
        twin._stand_for(module)
    return twin


def legacy_class(name: str) -> type[LegacyModule]:
    """The class of this name in torch.legacy.nn, which loaded modules are instances of too."""
    return _named(_base_for(getattr(t7.nn, name)), name)


def _base_for(cls: type[Module]) -> type:
    if issubclass(cls, Criterion):
        return LegacyCriterion
    return LegacyContainer if issubclass(cls, Container) else LegacyModule


@functools.cache
def _named(base: type, name: str) -> Any:
    """Scripts tell layers apart by `type(m).__name__`."""
    return type(printable(name), (base,), {"__slots__": (), "__module__": __name__})


def _read_back(module: Module) -> None:
    if isinstance(module, legacy_layers.ScriptLayer):
        module.share_parameters()
    loans = _lent.get(module, {})
    for name, (value, lent) in loans.items():
        if id(value) != id(vars(module).get(name)):  # replaced since, as by a cast
            continue
        if name == "modules":
            value[:] = from_legacy(lent)
        elif _place(array := from_legacy(lent)) != _place(value):
            setattr(module, name, array)
            loans[name] = array, lent


def _place(array: np.ndarray) -> tuple[Any, ...]:
    return storage.identity(array), array.dtype


@legacy_layers.Module.register
class LegacyModule(Twin):
    """Methods that it lacks, such as `evaluate` and `float`, are those of the t7 module."""

    __slots__ = ()

    def __init__(self, *arguments: Any, **options: Any) -> None:
        cls = getattr(t7.nn, type(self).__name__)
        options = {name: from_legacy(value) for name, value in options.items()}
        self._stand_for(legacy_fields.construct(cls, list(map(from_legacy, arguments)), options))

    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__:  # a network would never call its methods
            raise T7Error(f"derive {cls.__name__} from t7.compat.nn.Module, and hold the layer")

    def _stand_for(self, module: Module) -> None:
        object.__setattr__(self, "_source", module)
        _twins[id(module)] = self

    def _insert_into(self, container: Container, index: int | None) -> Any:
        """So that `t7.nn.Sequential().add(loaded)` is a legacy module too."""
        return _twin_of(container.insert(self._current(), index))

    def _current(self) -> Any:
        """The t7 module, with all that the script has changed in it."""
        for _, module in walk(self._source):
            _read_back(module)
        return self._source

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        return _to_legacy(getattr(self._current(), method)(*from_legacy(arguments), **options))

    def _run(self, method: str, input: Any, *arguments: Any) -> Any:
        """`_call`, with the result on the device that the input came from."""
        device = next((x.device for x in leaves(input) if isinstance(x, torch.Tensor)), "cpu")
        result = self._call(method, input, *arguments)
        return map_nested(lambda y: y.to(device) if isinstance(y, torch.Tensor) else y, result)

    # Fields

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        module = self._source
        field = legacy_fields.stored_name(module, name)
        _read_back(module)
        value = getattr(module, field)
        if inspect.ismethod(value):
            return functools.partial(self._call, name)
        if name in ("output", "gradInput") and value is None:
            return torch.empty(0)
        if name == "size" and isinstance(value, np.ndarray):
            return torch.Size(value.tolist())
        shown = legacy_fields.to_legacy(module, field, value)
        if shown is not value or not (name == "modules" or isinstance(value, np.ndarray)):
            return _to_legacy(shown)
        loans = _lent.setdefault(module, {})
        if field not in loans or loans[field][0] is not value:
            loans[field] = value, _to_legacy(value)
        return loans[field][1]

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("output", "gradInput"):  # scripts set these to free or mend buffers
            module = self._source
            field = legacy_fields.stored_name(module, name)
            setattr(module, field, legacy_fields.from_legacy(module, field, from_legacy(value)))

    @property
    def __dict__(self) -> hashable_uniq_dict:  # type: ignore[override]
        names = {*vars(self._source), "output", "gradInput"} - {"steps"}
        return hashable_uniq_dict((name, getattr(self, name)) for name in sorted(names))

    def __reduce__(self) -> tuple[Any, ...]:
        return _twin_of, (self._current(),)

    def __repr__(self) -> str:
        return repr(self._current())

    # A class that PyTorch 0.4 lacked, such as a cudnn one, was a TorchObject with these.

    _obj = property(lambda self: self)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name, None)

    # Passes

    def forward(self, input: Any) -> Any:
        return self._run("forward", input)

    updateOutput = forward

    def backward(self, input: Any, gradOutput: Any, scale: float = 1) -> Any:
        return self._run("backward", input, gradOutput, scale)

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        return self._run("updateGradInput", input, gradOutput)

    # Parameters

    def parameters(self) -> tuple[list[torch.Tensor], list[torch.Tensor]] | None:
        """The weights and their gradients, or None for a layer that has none."""
        network = self._current()
        network.parameters()  # which makes the gradients that are missing
        slots = [(_twin_of(module), name) for module, name in network._parameter_slots()]
        weights = [getattr(twin, name) for twin, name in slots]
        gradients = [getattr(twin, storage.gradient_name(name)) for twin, name in slots]
        return (weights, gradients) if slots else None

    def flattenParameters(self) -> tuple[torch.Tensor, ...]:
        return tuple(map(torch.from_numpy, self._current().getParameters()))

    # The tree

    def findModules(self, cls: Any) -> tuple[list[Any], list[Any]]:
        """The modules of a class, such as "nn.Linear" or t7.nn.Linear, and their containers."""
        name, network = cls if isinstance(cls, str) else cls.__name__, self._current()
        parents = {child: m for m in network.listModules() for _, child in m._children()}
        found = [m for m in network.listModules() if m.typename in (name, f"nn.{name}")]
        return _to_legacy(found), _to_legacy([*map(parents.get, found)])

    def apply(self, callback: Callable[[Any], object]) -> None:
        for module in self.listModules():
            callback(module)

    def replace(self, callback: Callable[[Any], Any]) -> Any:
        return _to_legacy(self._current().replace(lambda m: from_legacy(callback(_to_legacy(m)))))

    # Types

    def type(self, type: str | None = None, tensorCache: Any = None) -> Any:
        if type is None:
            is_double = self._current()._floating_type() == np.float64
            return "torch.DoubleTensor" if is_double else "torch.FloatTensor"
        if "cuda" in str(type):
            warnings.warn("load_lua's modules compute on the CPU; see t7.to_torch", stacklevel=2)
        if "DoubleTensor" in str(type):
            self._current().double()
        elif "FloatTensor" in str(type):
            self._current().float()
        else:
            raise T7Error(f"a module's type is torch.FloatTensor or torch.DoubleTensor, not {type}")
        return self

    def cuda(self, device: Any = None) -> Self:
        return self.type("torch.cuda.FloatTensor")

    def cpu(self) -> Self:
        return self


class LegacyContainer(LegacyModule):
    """Positions count from 0."""

    __slots__ = ()

    def get(self, index: int) -> Any:
        return self.modules[index]

    def add(self, module: Any) -> Self:
        return self.insert(module, len(self))

    def insert(self, module: Any, index: int) -> Self:
        self.modules.insert(index, _to_legacy(module))
        return self

    def remove(self, index: int = -1) -> None:
        del self.modules[index]

    def applyToModules(self, callback: Callable[[Any], object]) -> None:
        for module in self.modules:
            callback(module)

    def __len__(self) -> int:
        return len(self.modules)

    size = __len__

    def __bool__(self) -> bool:
        return True


class LegacyCriterion(LegacyModule):
    """Class targets count from 0."""

    __slots__ = ()

    def _run(self, method: str, input: Any, *arguments: Any) -> Any:
        target = legacy_fields.target_from_legacy(self._source, from_legacy(arguments[0]))
        return super()._run(method, input, target)

    def forward(self, input: Any, target: Any = None) -> Any:
        return self._run("forward", input, target)

    updateOutput = forward
