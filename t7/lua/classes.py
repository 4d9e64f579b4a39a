"""The Python class that stands for a Lua class: its nearest parent in t7, with Lua's methods."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial, partialmethod
from typing import Any, ClassVar

import numpy as np

from t7.errors import MALFORMED, FormatError, T7Error
from t7.layers.criteria.base import Criterion
from t7.loaders.modules.scratch import VERSIONS, emptied
from t7.loaders.modules.upgrades import upgrade
from t7.loaders.values import TorchObject
from t7.lua import fields, parameters, passes
from t7.lua.natives import has_ops
from t7.lua.session import Session, visiting
from t7.lua.values import Handle, Held
from t7.runtime import storage
from t7.runtime.module import Module
from t7.runtime.overrides import as_arrays, learns
from t7.runtime.recording import FLOAT32, current, enclosing

PASSES = "forward", "updateOutput", "backward", "updateGradInput", "accGradParameters"
# The other methods that a user's call from Python reaches, if Lua has its own.
_FORWARDED = {"add", "insert", "remove", "reset", "forget", "remember", "noBias"}
_FORWARDED |= {"zeroGradParameters", "updateParameters"}
_LARGEST_SAVED_RESULT = 2**16  # elements; a constructor may have sized a small one for good


class LuaModule(Module):
    """Its attributes are the Lua object's fields, and its Lua methods can be called by name."""

    _table: ClassVar[Any]  # the Lua class
    _native: ClassVar[Any]
    _written_in_lua: ClassVar[frozenset[str]]
    _shipment: ClassVar[Any]  # pickles as this class
    _runs_lua: ClassVar[bool] = False

    parameter_names = parameters.Listed()
    child_names = parameters.Listed()

    def __init__(self, *arguments: Any) -> None:
        self._call_lua("__init", *arguments)

    @contextmanager
    def _in_lua(self, in_pass: bool = False) -> Iterator[Session]:
        outer = enclosing()
        parameters.follow_moves(self)
        dtype = outer.dtype if outer and in_pass else self._floating_type() or FLOAT32
        with visiting(dtype, in_pass=in_pass) as session:
            yield session
        parameters.fit_gradients(self)
        parameters.note_places(self)

    def _call_lua(self, name: str, *arguments: Any) -> Any:
        with self._in_lua() as session:
            results = Handle.of(self).invoke(name, *map(session.lift, arguments))
            tables: dict[int, Any] = {}
            copied = [fields.with_arrays(np.copy, session.lower(r, tables), {}) for r in results]
            self._find_parameters(session)
        return tuple(copied) if len(copied) > 1 else (*copied, None)[0]

    def _find_parameters(self, session: Session, are_needed: bool = False) -> None:
        """A class may refuse to list them in some states. That matters only once it is to learn."""
        if "parameters" not in self._written_in_lua or session.is_traced:
            return
        try:
            listed = (*Handle.of(self).invoke("parameters"), None, None)[:2]
        except T7Error:
            if are_needed:
                raise
        else:
            session.write_back()
            tables = (fields.contents(session.lower(table) or []) for table in listed)
            parameters.adopt(self, *map(list, tables))

    def __getattr__(self, name: str) -> Any:
        if name in self._written_in_lua and not name.startswith("__"):
            return partial(self._call_lua, name)
        return super().__getattr__(name)

    def _switch_mode(self, train: bool) -> None:
        name = "training" if train else "evaluate"
        if name in self._written_in_lua:
            self._call_lua(name)
        else:  # it reaches the children that its parent's does, and no others
            self.train = train
            for held in fields.contents([*map(self._peek().get, self._native.child_names)]):
                if isinstance(held, Module):
                    held._switch_mode(train)

    def _parameter_slots(self) -> Iterator[tuple[Any, str]]:
        return iter(parameters.in_order(self, list(super()._parameter_slots())))

    # Fields

    def rescue_state(self, stored: Mapping[Any, Any]) -> None:
        """Only the class knows which of its buffers it needs, so it keeps them all."""
        for name, value in stored.items() if self._runs_lua else ():
            if fields.read(self, name) is None:
                fields.write(self, name, value)

    def finish_loading(self, version: int) -> None:
        """Old files have old fields, which its parent's upgrade mends, and then its own `read`."""
        parent = TorchObject(self._native.typename, self._fields(), version)
        with suppress(T7Error, *MALFORMED):  # the class need not have its parent's fields
            upgrade(parent)
            self._set_fields({k: v for k, v in parent.fields.items() if k not in self._fields()})
        with self._in_lua() as session:
            if "read" in self._written_in_lua:
                Handle.of(self).invoke("_read_again", version)
            self._find_parameters(session)

    def _fields(self) -> dict[Any, Any]:
        left_out = {*fields.RESULTS, *parameters.aliases(self)}
        own = super()._fields().items()
        return {k: v for k, v in own if not fields.is_own_key(k) and k not in left_out}

    def write_state(self, saved: dict[Any, Any], dtype: np.dtype) -> None:
        if any(isinstance(item, Held) for item in fields.contents(saved)):
            raise FormatError(f"{self.typename} holds a Lua function, which only Torch7 can save")
        for name in fields.RESULTS if self._runs_lua else ():
            value = fields.read(self, name)
            size = sum(np.size(x) for x in fields.contents(value) if isinstance(x, np.ndarray))
            saved[name] = value if size <= _LARGEST_SAVED_RESULT else emptied(value, dtype)
        for name in parameters.aliases(self):
            saved.pop(name, None)
        saved |= {name: fields.as_in_torch7(self, name, saved[name], dtype) for name in saved}
        if hasattr(super(), "write_state"):
            super().write_state(saved, dtype)  # type: ignore[misc]

    def _convert_fields(self, converter: storage.Converter) -> None:
        parameters.follow_moves(self)
        parameters.replace_arrays(self, converter)

    def __getstate__(self) -> Any:
        parameters.follow_moves(self)
        both = fields.with_arrays(storage.for_pickle, [dict(vars(self)), self._hidden], {})
        return *both, self._frozen

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _instance_of, (self._shipment,), self.__getstate__()


def _instance_of(shipped: Any) -> Module:
    cls = shipped if isinstance(shipped, type) else shipped.cls
    return Module.__new__(cls)


class LuaPasses(LuaModule):
    """A class with a pass of its own. Its forward pass traces; its backward pass is Lua's."""

    _runs_lua = True

    def compute(self, input: Any) -> Any:
        """Containers call `updateOutput`, and users `forward`."""
        is_child = len(current().stack) > 1 and "updateOutput" in self._written_in_lua
        return self._go_forward("updateOutput" if is_child else "forward", [input])

    def weight_shape(self) -> tuple[int, ...]:
        """Only the class knows. Its parent still checks the weight if its pass is called."""
        return self.weight.shape

    def _go_forward(self, name: str, arguments: list[Any]) -> Any:
        with self._in_lua(in_pass=True) as session:
            output = passes.forward(session, self, name, arguments)
            if session.is_traced and session.depth == 1:
                passes.require_no_state(session, self, name, arguments)
        return output

    def _go_back(self, name: str, *arguments: Any) -> Any:
        with self._in_lua() as session:
            if not parameters.are_adopted(self):
                self._find_parameters(session, are_needed=True)
            result = passes.backward(session, self, name, *arguments)
            if parameters.aliases(self):  # it may have put new tensors in their place
                self._find_parameters(session)
            return result


class LuaLayer(LuaPasses):
    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        return self._go_back("updateGradInput", *as_arrays(self, [input, gradOutput]))

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        self._go_back("accGradParameters", *as_arrays(self, [input, gradOutput]), scale)

    def backward(self, input: Any, gradOutput: Any, scale: float = 1) -> Any:
        arguments = *as_arrays(self, [input, gradOutput]), scale if learns(self) else 0
        self.gradInput = self._go_back("backward", *arguments)
        return self.gradInput

    def _backward_as_child(self, input: Any, gradOutput: Any, scale: float | None) -> Any:
        """Its own `backward` if it has one, unless only the input's gradient is wanted."""
        is_enough = scale is None and "updateGradInput" in self._written_in_lua
        if "backward" in self._written_in_lua and not is_enough:
            return self.backward(input, gradOutput, scale or 0)
        arrays = as_arrays(self, [input, gradOutput])
        self.gradInput = self._go_back("_both_halves", *arrays, scale)
        return self.gradInput


class LuaCriterion(LuaPasses):
    def compute(self, pair: Any) -> Any:
        return self._go_forward("forward", pair)

    def updateGradInput(self, input: Any, target: Any = None) -> Any:
        return self._go_back("backward", *as_arrays(self, [input, target]))


def python_class(typename: str, table: Any, native: Any, written: frozenset[str]) -> Any:
    """`written` has the names of the methods that are in Lua, its Lua parents' included."""
    runs_lua = not written.isdisjoint(PASSES) or not has_ops(native)
    members: dict[str, Any] = {
        "__module__": "lua",
        "typename": typename,
        "_table": table,
        "_version": table["__version"] or VERSIONS.get(native.typename, 1),
        "_native": native,
        "_written_in_lua": written,
    }
    if hasattr(native, "sample_rank") and isinstance(table["nDim"], int):
        members["sample_rank"] = table["nDim"] - 1
    for name in written.intersection(_FORWARDED):
        members[name] = partialmethod(LuaModule._call_lua, name)
    base = (
        LuaModule if not runs_lua else LuaCriterion if issubclass(native, Criterion) else LuaLayer
    )
    return type(typename.rpartition(".")[2], (base, native), members)
