"""A module as a pass sees it: fields, children and `compute`. `Module` adds Torch7's methods."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, Self

import numpy as np

from t7.errors import T7Error
from t7.runtime import storage
from t7.runtime.locations import walk
from t7.runtime.watchable import Watchable

OutputRole = Literal[
    "softmax", "log_softmax", "sigmoid", "log", "features", "embedding", "convolution", "unchanged"
]


class BaseModule(Watchable):
    # Slots keep the runtime's own state out of vars(), which is exactly the Lua table.
    __slots__ = ("_call", "_frozen", "_hidden")
    _call: Any  # its part of the last pass
    _frozen: bool
    _hidden: dict[Any, Any]  # stored fields that cannot be attributes

    typename = "nn.Module"
    parameter_names: ClassVar[tuple[str, ...]] = ("weight", "bias")  # those that are present
    child_names: ClassVar[tuple[str, ...]] = ()  # fields that hold a child, or a list of them
    stops_early: ClassVar[bool] = False  # whether its pass ends before the last of its layers
    _casts_children: ClassVar[bool] = True  # whether `float` and `double` reach them
    # What `train` turns on here, if a recipe or a training run has a say in it.
    train_effect: ClassVar[Literal["batch_statistics", "dropout", "extra_outputs"] | None] = None
    # What the output of a network that ends in this layer is. "unchanged" asks the layer before.
    output_role: ClassVar[OutputRole | None] = None
    # A plan may run one child of a module that only routes eagerly: they share nothing else.
    _only_routes: ClassVar[bool] = False
    _checks_values: ClassVar[bool] = False  # in a way that an export may drop, but a plan must not
    train = False  # an absent field is nil
    output: Any
    gradInput: Any

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        module._call, module._frozen, module._hidden = None, False, {}
        return module

    def compute(self, input: Any) -> Any:
        """The output for a Tensor or a list, built from ops and from children's `call`."""
        raise T7Error("this class has no forward pass")

    def call(self, input: Any) -> Any:
        raise NotImplementedError

    def _has_ops(self) -> bool:
        return type(self).compute is not BaseModule.compute

    def _forward_as_child(self, input: Any) -> Any:
        """Call a forward pass of the module's own, as a container does."""
        raise NotImplementedError

    def _backward_as_child(self, input: Any, gradOutput: Any, scale: float | None) -> Any:
        """Likewise a backward pass. Without a scale, only the input's gradient."""
        raise NotImplementedError

    def _children(self) -> list[tuple[str, Any]]:
        """The modules that this one runs, each after its step in a path: "[0]" or ".net"."""
        found = []
        for name in self.child_names:
            field, step = self._peek().get(name), "" if name == "modules" else f".{name}"
            if isinstance(field, list):
                found += [(f"{step}[{position}]", item) for position, item in enumerate(field)]
            else:
                found.append((step, field))
        return [(step, child) for step, child in found if isinstance(child, BaseModule)]

    def _parameter_slots(self) -> Iterator[tuple[Any, str]]:
        """Each parameter's module and field, in Torch7's order."""
        done: tuple[str, ...] = ()  # the paths of the modules that list their children's too
        for path, module in walk(self):
            if path.startswith(done):
                continue
            if (
                module is not self
                and type(module)._parameter_slots is not BaseModule._parameter_slots
            ):
                yield from module._parameter_slots()
                done += f"{path}[", f"{path}."
                continue
            for name in module.parameter_names:
                if isinstance(module._peek().get(name), np.ndarray):
                    yield module, name

    @property
    def frozen(self) -> bool:
        return self._frozen

    def _modules_of_own_type(self) -> Iterator[Any]:
        exempt: tuple[str, ...] = ()
        for path, module in walk(self):
            if not path.startswith(exempt):
                yield module
                exempt += () if module._casts_children else (f"{path}[", f"{path}.")

    def _floating_type(self) -> np.dtype | None:
        """The type that `forward` computes in, or None if that follows the input."""
        for module in self._modules_of_own_type():
            for weight in map(module._peek().get, module.parameter_names):
                if isinstance(weight, np.ndarray):
                    return np.dtype(np.float64 if weight.dtype == np.float64 else np.float32)
        stored = self._peek().get("_type")
        if not isinstance(stored, str):
            return None
        return np.dtype(np.float64 if "Double" in stored else np.float32)

    # Fields

    @classmethod
    def _from_fields(cls, fields: Mapping[Any, Any]) -> Self:
        module = cls.__new__(cls)
        module._set_fields(fields)
        return module

    def _set_fields(self, fields: Mapping[Any, Any]) -> None:
        """Take a stored table's fields. None of them can replace a method."""
        for name, value in fields.items():
            taken = getattr(type(self), name, None) if isinstance(name, str) else None
            is_code = callable(taken) or hasattr(taken, "__get__")
            usable = isinstance(name, str) and not is_code and not hasattr(BaseModule, name)
            (vars(self) if usable or name == "train" else self._hidden)[name] = value

    def _fields(self) -> dict[Any, Any]:
        """The table that Torch7 would hold for this module."""
        return {name: v for name, v in (self._hidden | vars(self)).items() if v is not None}

    def __getattr__(self, name: str) -> Any:
        for weight in self.parameter_names:  # gradients take no memory until they are used
            if name == storage.gradient_name(weight):
                present = isinstance(self._peek().get(weight), np.ndarray)
                return storage.gradient_of(self._peek(), weight) if present else None
        raise AttributeError(f"{self.typename} has no field {name!r}", name=name, obj=self)

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        twin.__setstate__((vars(self), dict(self._hidden), self._frozen))
        return twin

    def __getstate__(self) -> Any:
        fields = {k: storage.map_arrays(storage.for_pickle, v) for k, v in vars(self).items()}
        return fields, self._hidden, self._frozen

    def __setstate__(self, state: Any) -> None:
        fields, self._hidden, self._frozen = state
        vars(self).update(fields)
