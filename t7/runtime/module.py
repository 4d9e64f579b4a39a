"""Torch7's Module protocol, implemented once for every layer."""

from __future__ import annotations

import builtins
import copy
import itertools
import textwrap
from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np

from t7.errors import MALFORMED, T7Error
from t7.runtime import notebook, overrides, passes, storage
from t7.runtime.base_module import BaseModule
from t7.runtime.locations import walk
from t7.runtime.ops.base import Array
from t7.runtime.protocol import annotations_of, overridden
from t7.runtime.recording import FLOAT32, FLOAT64, current
from t7.runtime.wiring import Wire
from t7.text import printable

_TENSOR_TYPES = {FLOAT32: "torch.FloatTensor", FLOAT64: "torch.DoubleTensor"}


class Module(BaseModule):
    """A layer or a network. Its attributes are its Torch7 fields; a subclass writes `compute`."""

    __slots__ = ()

    def call(self, input: Any) -> Any:
        """Run this module from inside another's `compute`."""
        return current().run(self, input, overrides.compute if overridden(self) else None)

    # Passes. A subclass may override any of the five, and call `super()` in it.

    def forward(self, input: Any) -> Any:
        """The output for an array or a nested list of arrays."""
        if "updateOutput" not in overridden(self):
            return passes.forward(self, input)
        return overrides.own_output(self, self.updateOutput, [input])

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
        gradInput = overrides.own_grad_input(self, self.updateGradInput, [input, gradOutput])
        if overrides.learns(self):
            input, gradOutput = overrides.as_arrays(self, [input, gradOutput])
            self.accGradParameters(input, gradOutput, scale)
        return gradInput

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        return passes.backward(self, input, gradOutput, None)

    def accGradParameters(self, input: Any, gradOutput: Any, scale: builtins.float = 1) -> None:
        passes.accumulate(self, input, gradOutput, scale)

    def _forward_as_child(self, input: Any) -> Any:
        return self.forward(input)

    def _backward_as_child(self, input: Any, gradOutput: Any, scale: builtins.float | None) -> Any:
        if scale is None and overridden(self) & {"backward", "updateGradInput"} != {"backward"}:
            return overrides.own_grad_input(self, self.updateGradInput, [input, gradOutput])
        return overrides.own_grad_input(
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
        for inner in self._with_own("zeroGradParameters"):
            inner.zeroGradParameters()

    def updateParameters(self, learningRate: builtins.float) -> None:
        """One step down the gradient. Shared weights with a shared gradient take it once."""
        done, apart = set(), set()
        for inner in self._with_own("updateParameters"):
            apart.update(inner.listModules())
            if any(not module.frozen for module, _ in inner._parameter_slots()):
                inner.updateParameters(learningRate)
        for module, name in self._parameter_slots():
            weight, grad = vars(module)[name], storage.gradient_of(vars(module), name)
            pair = storage.address(weight), storage.address(grad), weight.size
            if not module.frozen and pair not in done and module not in apart:
                module._descend(weight, grad, learningRate)
                done.add(pair)

    def _with_own(self, method: str) -> list[Module]:
        """The outermost modules inside this one whose classes have their own form of a method."""
        found: dict[Module, None] = {}
        inside: tuple[str, ...] = ()
        for path, module in itertools.islice(walk(self), 1, None):
            if getattr(type(module), method) is not getattr(Module, method):
                found |= {} if path.startswith(inside) else {module: None}
                inside += f"{path}[", f"{path}."
        return list(found)

    def _descend(self, weight: Array, grad: Array, rate: builtins.float) -> None:
        weight -= rate * grad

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
        return self._in_mode(True)

    def evaluate(self) -> Self:
        return self._in_mode(False)

    def _in_mode(self, train: bool) -> Self:
        self.listModules()  # refuses one that contains itself
        self._switch_mode(train)
        return self

    def _switch_mode(self, train: bool) -> None:
        self.train = train
        for _, child in self._children():
            child._switch_mode(train)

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

    def _convert_fields(self, converter: storage.Converter) -> None:
        vars(self).update({k: storage.map_arrays(converter, v) for k, v in vars(self).items()})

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

    def _summary(self) -> str:
        """The options worth showing in a printed model."""
        options = (
            (name, self._peek().get(name)) for name in annotations_of(cast(type, type(self)))
        )
        return ", ".join(
            f"{name}={value:g}" if isinstance(value, builtins.float) else f"{name}={value}"
            for name, value in options
            if isinstance(value, int | builtins.float | str)
            and value != getattr(type(self), name, None)
        )

    def _heading(self) -> str:
        try:
            summary = self._summary()
        except (T7Error, *MALFORMED):  # a damaged model can still be looked at
            summary = "bad fields"
        return printable(f"{self.typename}({summary})" if summary else self.typename)

    def _remarks(self) -> dict[str, str]:
        """What to show beside a child, by its step in a path."""
        return {}

    def _repr_html_(self) -> str:
        return notebook.tree(self)

    def __repr__(self) -> str:
        lines, parents = [], [""]
        for path, module in walk(self, ""):
            while not path.startswith(parents[-1]) or path[len(parents[-1]) :][:1] not in "[.":
                parents.pop()
            line = f"{path.removeprefix(parents[-1])} {module._heading()}".lstrip()
            lines.append(textwrap.indent(line, "  " * (len(parents) - 1)))
            parents.append(path)
        return "\n".join(lines)
