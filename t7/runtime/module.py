"""Torch7's Module protocol, implemented once for every layer."""

from __future__ import annotations

import builtins
import copy
import itertools
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Literal, Self

import numpy as np

from t7.errors import MALFORMED, T7Error
from t7.runtime import overrides, passes, storage
from t7.runtime.locations import walk
from t7.runtime.ops.base import Array
from t7.runtime.protocol import annotations_of, overridden
from t7.runtime.recording import FLOAT32, FLOAT64, current
from t7.runtime.watchable import Watchable
from t7.runtime.wiring import Wire
from t7.text import printable

_TENSOR_TYPES = {FLOAT32: "torch.FloatTensor", FLOAT64: "torch.DoubleTensor"}


class Module(Watchable):
    """A layer or a network. Its attributes are its Torch7 fields; a subclass writes `compute`."""

    # Slots keep the runtime's own state out of vars(), which is exactly the Lua table.
    __slots__ = ("_call", "_frozen", "_hidden")
    _call: passes.Call | None
    _frozen: bool
    _hidden: dict[Any, Any]  # stored fields that cannot be attributes

    typename = "nn.Module"
    parameter_names: ClassVar[tuple[str, ...]] = ("weight", "bias")  # those that are present
    child_names: ClassVar[tuple[str, ...]] = ()  # fields that hold a child, or a list of them
    _casts_children: ClassVar[bool] = True  # whether `float` and `double` reach them
    # What `train` turns on here, if a recipe or a training run has a say in it.
    train_effect: ClassVar[Literal["batch_statistics", "dropout", "extra_outputs"] | None] = None
    train = False  # an absent field is nil

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        module._call, module._frozen, module._hidden = None, False, {}
        return module

    # What a layer defines

    def compute(self, input: Any) -> Any:
        """The output for a Tensor or a list, built from ops and from children's `call`."""
        raise T7Error("this class has no forward pass")

    def _summary(self) -> str:
        """The options worth showing in a printed model."""
        options = ((name, self._peek().get(name)) for name in annotations_of(self.__class__))
        return ", ".join(
            f"{name}={value:g}" if isinstance(value, builtins.float) else f"{name}={value}"
            for name, value in options
            if isinstance(value, int | builtins.float | str)
            and value != getattr(type(self), name, None)
        )

    def _children(self) -> list[tuple[str, Module]]:
        """The modules that this one runs, each after its step in a path: "[0]" or ".net"."""
        found = []
        for name in self.child_names:
            field, step = self._peek().get(name), "" if name == "modules" else f".{name}"
            if isinstance(field, list):
                found += [(f"{step}[{position}]", item) for position, item in enumerate(field)]
            else:
                found.append((step, field))
        return [(step, child) for step, child in found if isinstance(child, Module)]

    def call(self, input: Any) -> Any:
        """Run this module from inside another's `compute`."""
        return current().run(self, input, overrides.compute if overridden(self) else None)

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
            usable = isinstance(name, str) and not is_code and not hasattr(Module, name)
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

    # Passes. A subclass may override any of the five, and call `super()` in it.

    def forward(self, input: Any) -> Any:
        """The output for an array or a nested list of arrays."""
        if "updateOutput" not in overridden(self):
            return passes.forward(self, input)
        return passes.own_output(self, self.updateOutput, [input])

    def updateOutput(self, input: Any) -> Any:
        return passes.forward(self, input)

    def __call__(self, input: Any = None) -> Any:
        """Run `forward` or, given graph nodes or nothing, make a node for a gModule."""
        sources = Wire.sources_in(input)
        return self.forward(input) if sources is None else Wire(self, sources)

    def backward(self, input: Any, gradOutput: Any, scale: builtins.float = 1) -> Any:
        """Give the input's gradient, and add the parameters' gradients times `scale`."""
        if overridden(self).isdisjoint(("updateGradInput", "accGradParameters")):
            return passes.backward(self, input, gradOutput, scale)
        gradInput = passes.own_grad_input(self, self.updateGradInput, [input, gradOutput])
        if passes.learns(self):
            input, gradOutput = passes.as_arrays(self, [input, gradOutput])
            self.accGradParameters(input, gradOutput, scale)
        return gradInput

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        return passes.backward(self, input, gradOutput, None)

    def accGradParameters(self, input: Any, gradOutput: Any, scale: builtins.float = 1) -> None:
        passes.accumulate(self, input, gradOutput, scale)

    def _has_ops(self) -> bool:
        return type(self).compute is not Module.compute

    def _forward_as_child(self, input: Any) -> Any:
        return self.forward(input)

    def _backward_as_child(self, input: Any, gradOutput: Any, scale: builtins.float | None) -> Any:
        """Without a scale, only the input's gradient."""
        if scale is None and overridden(self) & {"backward", "updateGradInput"} != {"backward"}:
            return passes.own_grad_input(self, self.updateGradInput, [input, gradOutput])
        return passes.own_grad_input(
            self, lambda x, grad: self.backward(x, grad, scale or 0), [input, gradOutput]
        )

    @property
    def output(self) -> Any:
        return self._result("output", passes.output_of)

    @output.setter
    def output(self, output: Any) -> None:
        self._set_result("output", output)

    @property
    def gradInput(self) -> Any:
        return self._result("gradInput", passes.grad_input_of)

    @gradInput.setter
    def gradInput(self, gradInput: Any) -> None:
        self._set_result("gradInput", gradInput)

    def _result(self, name: str, of_call: Callable[[passes.Call], Any]) -> Any:
        if name in self._hidden and overridden(self):
            return self._hidden[name]
        return self._call and of_call(self._call)

    def _set_result(self, name: str, result: Any) -> None:
        if not overridden(self):
            raise AttributeError(f"only a layer with passes of its own can set its {name}")
        self._hidden[name] = result

    def clearState(self) -> Self:
        """Free what the last pass left."""
        return self.apply(passes.clear)

    # Recurrent layers override these two.

    def forget(self) -> Self:
        """Make the next input the start of a sequence."""
        for _, child in self._children():
            child.forget()
        return self

    def remember(self, mode: str = "both") -> Self:
        """Start a sequence where the last one ended: in "train", "eval", "both" or "neither"."""
        for _, child in self._children():
            child.remember(mode)
        return self

    # Parameters

    def _parameter_slots(self) -> Iterator[tuple[Module, str]]:
        """Each parameter's module and field, in Torch7's order."""
        for _, module in walk(self):
            for name in module.parameter_names:
                if isinstance(module._peek().get(name), np.ndarray):
                    yield module, name

    def parameters(self) -> tuple[list[Array], list[Array]]:
        """The weights, and their gradients."""
        slots = [(vars(module), name) for module, name in self._parameter_slots()]
        return [fields[name] for fields, name in slots], [storage.gradient_of(*s) for s in slots]

    def getParameters(self) -> tuple[Array, Array]:
        """The weights that are not frozen as one flat array, and their gradients as another."""
        slots = self._parameter_slots()
        return storage.flatten(
            [(vars(module), name) for module, name in slots if not module.frozen]
        )

    def reset(self, stdv: builtins.float | None = None) -> Self:
        """Draw new weights in place: as the constructor does, or with this standard deviation."""
        for _, child in self._children():
            child.reset(stdv)
        return self

    def zeroGradParameters(self) -> None:
        for module, name in self._parameter_slots():
            storage.gradient_of(module._peek(), name).fill(0)

    def updateParameters(self, learningRate: builtins.float) -> None:
        """One step down the gradient. Shared weights with a shared gradient take it once."""
        done = set()
        for module, name in self._parameter_slots():
            weight, grad = vars(module)[name], storage.gradient_of(vars(module), name)
            pair = storage.address(weight), storage.address(grad), weight.size
            if not module.frozen and pair not in done:
                module._descend(weight, grad, learningRate)
                done.add(pair)

    def _descend(self, weight: Array, grad: Array, rate: builtins.float) -> None:
        weight -= rate * grad

    @property
    def frozen(self) -> bool:
        return self._frozen

    def freeze(self, frozen: bool = True) -> Self:
        """Keep these weights out of training; `freeze(False)` lets them in again."""
        for module in self.listModules():
            if module._frozen and not frozen:
                passes.outdate(module)
            module._frozen = frozen
        return self

    def share(self, other: Module, *names: str) -> Self:
        """Use these fields of `other`, a module of the same structure, in place of our own."""
        ours, theirs = self.listModules(), other.listModules()
        if len(ours) != len(theirs):
            raise T7Error(f"cannot share between {len(ours)} modules and {len(theirs)}")
        for (module, source), name in itertools.product(zip(ours, theirs, strict=True), names):
            if getattr(source, name, None) is not None:
                setattr(module, name, getattr(source, name))
        return self

    def clone(self, *shared: str) -> Self:
        """A deep copy, but for the fields named."""
        return copy.deepcopy(self).share(self, *shared)

    # Modes and types

    def training(self) -> Self:
        return self.apply(lambda module: setattr(module, "train", True))

    def evaluate(self) -> Self:
        return self.apply(lambda module: setattr(module, "train", False))

    def float(self) -> Self:
        return self._convert(FLOAT32)

    def double(self) -> Self:
        return self._convert(FLOAT64)

    def _convert(self, dtype: np.dtype) -> Self:
        converter = storage.Converter(dtype)
        for module in self.clearState()._modules_of_own_type():
            module._convert_fields(converter)
            module._type = _TENSOR_TYPES[dtype]
        return self

    def _modules_of_own_type(self) -> Iterator[Module]:
        exempt: tuple[str, ...] = ()
        for path, module in walk(self):
            if not path.startswith(exempt):
                yield module
                exempt += () if module._casts_children else (f"{path}[", f"{path}.")

    def _convert_fields(self, converter: storage.Converter) -> None:
        vars(self).update({k: storage.map_arrays(converter, v) for k, v in vars(self).items()})

    def _floating_type(self) -> np.dtype | None:
        """The type that `forward` computes in, or None if that follows the input."""
        for module in self._modules_of_own_type():
            for weight in map(module._peek().get, module.parameter_names):
                if isinstance(weight, np.ndarray):
                    return FLOAT64 if weight.dtype == FLOAT64 else FLOAT32
        stored = self._peek().get("_type")
        return (FLOAT64 if "Double" in stored else FLOAT32) if isinstance(stored, str) else None

    # The tree

    def listModules(self) -> list[Module]:
        return [module for _, module in walk(self)]

    def findModules(self, typename: str) -> list[Module]:
        """The modules of a class, such as "nn.SpatialConvolution"."""
        return [module for module in self.listModules() if module.typename == typename]

    def apply(self, function: Callable[[Module], object]) -> Self:
        for module in self.listModules():
            function(module)
        return self

    def replace(self, function: Callable[[Module], Module]) -> Module:
        """Put `function(module)` in the place of each module, parents first. Gives the new root."""

        done: dict[Module, Module] = {}  # a module that is used twice stays one module

        def replaced(field: Any) -> Any:
            if isinstance(field, list):
                return [replaced(item) for item in field]
            if not isinstance(field, Module):
                return field
            if field not in done:
                done[field] = function(field)
                if done[field] is not field:
                    passes.outdate(field)
                for name in field.child_names if done[field] is field else ():
                    if name in vars(field):
                        setattr(field, name, replaced(vars(field)[name]))
            return done[field]

        return replaced(self)

    def _heading(self) -> str:
        try:
            summary = self._summary()
        except (T7Error, *MALFORMED):  # a damaged model can still be looked at
            summary = "bad fields"
        return printable(f"{self.typename}({summary})" if summary else self.typename)

    def __repr__(self) -> str:
        lines, parents = [], [""]
        for path, module in walk(self, ""):
            while not path.startswith(parents[-1]) or path[len(parents[-1]) :][:1] not in "[.":
                parents.pop()
            line = f"{path.removeprefix(parents[-1])} {module._heading()}".lstrip()
            lines.append(textwrap.indent(line, "  " * (len(parents) - 1)))
            parents.append(path)
        return "\n".join(lines)
