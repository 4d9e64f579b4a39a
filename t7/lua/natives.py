"""t7's own layers as Lua calls them: as children, and as the parents of its classes."""

import copy
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from t7.errors import T7Error
from t7.layers.containers import Concat, ConcatTable, Sequential
from t7.layers.criteria.base import Criterion
from t7.loaders.modules.scratch import scratch_of
from t7.lua import fields
from t7.lua.interpreter import interpreter
from t7.lua.session import Session, current_session
from t7.lua.tensors.folding import refuse_trace
from t7.lua.tensors.view import View, is_traced
from t7.lua.values import Handle, is_same
from t7.runtime import passes
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.runtime.protocol import annotations_of
from t7.runtime.recording import FLOAT64
from t7.runtime.tape import Eager, as_tensor, to_arrays
from t7.runtime.tensor import Tensor

_TWIN = fields.own_key("twin")
# In Torch7 these go back from what their forward pass kept, whatever input they are given.
_KEEPS_ITS_PASS = re.compile(
    "([.]Tanh|Sigmoid|Exp|Dropout|MaxPooling|Max|Min|RReLU|Noise|BatchNormalization|LSTM|GRU|RNN)$"
)


def has_ops(cls: Any) -> bool:
    if issubclass(cls, Criterion):
        return cls.loss is not Criterion.loss or cls.compute is not Criterion.compute
    return cls.compute is not Module.compute or cls.updateOutput is not Module.updateOutput


def methods_of(cls: Any, parent: Any) -> dict[str, Callable[..., Any]]:
    """What a class has for Lua, beyond what its parent has."""
    own = {
        name
        for name in dir(cls)
        if "_" not in name and name not in ("compute", "loss", "forward", "backward")
        if inspect.isfunction(method := getattr(cls, name, None))
        and method is not getattr(parent, name, None)
    }
    if not has_ops(cls):
        return {name: partial(_other, cls, name) for name in own & {"insert", "remove"}}
    own |= {"parameters", "training", "evaluate", "reset", "forget", "remember"}
    methods = {name: partial(_other, cls, name) for name in own}
    methods |= {"__init": partial(_initialise, cls), "updateOutput": partial(_forward, cls)}
    backward = ["updateGradInput", "accGradParameters"]
    backward += ["backward"] * issubclass(cls, Sequential | Concat | ConcatTable)
    return methods | {name: partial(_backward, cls, name) for name in backward}


def constructed(cls: Any, *arguments: Any) -> Module:
    session = current_session()
    session.write_back()
    given = [_argument(session, argument) for argument in arguments]
    with _outside(session, None):
        module = cls(*_accepted(cls.__init__, given))
        if session.folding.dtype == FLOAT64 and not any(map(_holds_modules, given)):
            module.double()
    session.note_new(module)
    return module


def _holds_modules(argument: Any) -> bool:
    return any(isinstance(item, Module) for item in fields.contents(argument))


def _argument(session: Session, argument: Any) -> Any:
    value = session.lower(argument)
    return [] if isinstance(value, dict) and not value else value


def _accepted(method: Callable[..., Any], arguments: list[Any]) -> list[Any]:
    """Lua drops the arguments that a function has no names for."""
    kinds = [each.kind for each in inspect.signature(method).parameters.values()][1:]
    while arguments and arguments[-1] is None:
        arguments.pop()
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return arguments
    return arguments[: kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)]


def _module_of(handle: Any) -> Module:
    if not isinstance(handle, Handle) or not isinstance(handle.target, Module):
        raise T7Error("expected a module as a method's first argument: call it with a colon")
    return handle.target


def _initialise(cls: Any, handle: Handle, *arguments: Any) -> None:
    session, module, made = current_session(), _module_of(handle), constructed(cls, *arguments)
    made.parameters()  # which makes the gradients
    scratch = {k: make(made, session.folding.dtype) for k, make in scratch_of(cls).items() if make}
    for name, value in (scratch | Module._fields(made)).items():
        value = fields.as_in_torch7(made, name, value, session.folding.dtype)
        session.set(module, name, session.lift(value))
    if hasattr(made, "weight") and "reset" in getattr(module, "_written_in_lua", ()):
        handle.invoke("reset")  # as Torch7's constructors do


# A parent's method runs on a twin: an instance of that parent, with the module's fields.


def _twin(session: Session, cls: Any, module: Module, for_pass: bool = True) -> Module:
    session.write_back()
    if session.is_traced:
        for inner in module.listModules():
            session.notice_shared(inner)
        session.write_back(running=set(module.listModules()))
    is_own_pass = for_pass and not fields.runs_lua(module) and type(module).compute is cls.compute
    if is_own_pass or not hasattr(module, "_native"):
        return module
    own = {k: v for k, v in Module._fields(module).items() if not fields.is_own_key(k)}
    declared = {*cls.parameter_names, *annotations_of(cls)}
    for name, field in session.seen_of(module).items() if session.is_traced else ():
        if name in declared or not is_traced(field.seen):
            own[name] = fields.as_in_t7(module, name, session.lower(field.seen))
    twin = cls.__new__(cls)
    Module._set_fields(
        twin, {k: v for k, v in own.items() if k not in fields.RESULTS and v is not None}
    )
    twin._frozen = module.frozen
    if hasattr(module, "sample_rank"):  # a subclass of batch normalisation may have its own
        twin.sample_rank = module.sample_rank
    return twin


def _take_changes(session: Session, module: Module, twin: Module, before: dict[Any, Any]) -> None:
    now = Module._fields(twin)
    for name in before.keys() | now.keys():
        if not is_same(now.get(name), before.get(name)):
            if isinstance(now.get(name), list):
                session.forget(now[name])
            session.seen_of(module).pop(name, None)
            if twin is not module:
                session.set(module, name, session.lift(now.get(name)))


def _snapshot(module: Module) -> dict[Any, Any]:
    return {k: v[:] if type(v) is list else v for k, v in Module._fields(module).items()}


def _other(cls: Any, name: str, handle: Handle, *arguments: Any) -> Any:
    """Any method but a pass."""
    session, module = current_session(), _module_of(handle)
    twin = _twin(session, cls, module, for_pass=False)
    for inner in twin.listModules():
        session.protect(inner)
    before, method = _snapshot(twin), getattr(cls, name)
    given = _accepted(method, [_argument(session, argument) for argument in arguments])
    if name == "reset" and session.is_traced and "weight" not in session.seen_of(module):
        refuse_trace("it draws new weights in its forward pass")
    result = method(twin, *given)
    _take_changes(session, module, twin, before)
    if isinstance(result, tuple):  # Torch7's `parameters` gives nil for a layer that has none
        return tuple(map(session.lift, result)) if any(result) or twin.child_names else None
    return handle if result is twin else session.lift(result)


def cloned(handle: Handle) -> Handle:
    session = current_session()
    session.write_back()
    for module in _module_of(handle).listModules():
        seen = session.seen_of(module).values()
        if fields.runs_lua(module) or any(is_traced(field.seen) for field in seen):
            refuse_trace("it clones a Lua layer, or weights that come from its input")
    return Handle.of(copy.deepcopy(handle.target))


# Passes


@contextmanager
def _outside(session: Session, module: Module | None) -> Iterator[None]:
    """Run a module as a part of the pass that called Lua. Only a child is seen by its observer."""
    outer = session.outer
    recording = session.folding.trace or Eager(session.folding.dtype)
    stack, observer = (outer.stack, outer.observer) if outer else ([], None)
    is_child = stack and any(child is module for _, child in stack[-1]._children())

    def observe(modules: Any, output: Any) -> None:
        if session.is_traced:
            session.traced_outputs[modules[-1]] = output
        if observer and is_child:
            observer(modules, output)

    recording.stack, recording.observer = stack, observe
    try:
        with recording.active(), interpreter().off_the_clock():
            yield
    finally:
        recording.observer = observer
        session.folding.private.clear()


def tensors_in(session: Session, value: Any) -> Any:
    """A tensor, a number or a table of them, as Tensors in lists."""

    def leaf(item: Any) -> Tensor:
        if isinstance(item, View):
            return Tensor(session.folding.in_trace(item.read().astype(item.dtype).bound))
        if isinstance(item, bool) or not isinstance(item, int | float):
            raise T7Error(f"expected a tensor or a list of them, got {_kind(item)}")
        return Tensor(
            session.folding.in_trace(as_tensor(np.array(item, session.folding.dtype)).bound)
        )

    return map_nested(leaf, session.listed(value))


def _kind(item: Any) -> str:
    kinds = {
        type(None): "nil",
        dict: "a table with keys or gaps",
        str: "a string",
        Handle: "a module",
    }
    return kinds.get(type(item), "another kind of value")


def _arrays(session: Session, value: Any) -> Any:
    return map_nested(lambda x: x.numpy(), tensors_in(session, value))


def _forward(cls: Any, handle: Handle, input: Any = None, target: Any = None, *_: Any) -> Any:
    session, module = current_session(), _module_of(handle)
    twin = _twin(session, cls, module)
    before, given = _snapshot(twin), tensors_in(session, input)
    values = [x.value for x in leaves(given)]
    arguments = [given]
    if isinstance(twin, Criterion):
        arguments.append([] if target is None else tensors_in(session, target))
    with _outside(session, twin):
        if session.is_traced:
            output = twin.call(arguments if len(arguments) > 1 else given)
        else:
            output = twin.forward(*map_nested(lambda x: x.numpy(), arguments))
            if (call := twin._call) and len(arguments) == 1:
                given, values = call.input, list(leaves(call.input_values))
        changes = [
            x.copy() if x.value is not old else None
            for x, old in zip(leaves(given), values, strict=True)
        ]
        output = map_nested(lambda x: x.copy() if isinstance(x, Tensor) else x, output)
    for view, new in zip(leaves(session.listed(input)), changes, strict=False):
        if new is not None:  # by an in-place layer
            view.write(new)
    if twin is not module:
        _take_changes(session, module, twin, before)
        if not session.is_traced:
            module._hidden[_TWIN] = twin
    return _set_result(session, module, "output", output)


def _set_result(session: Session, module: Module, name: str, result: Any) -> Any:
    """As in Torch7, the tensor that the module had for it stays the same object."""
    fresh, old = session.copy_in(result), fields.runs_lua(module) and session.get(module, name)
    if isinstance(fresh, View) and isinstance(old, View):
        fresh = old.point_at(fresh.storage, fresh.layout)
    session.set(module, name, fresh)
    session.results.append((module, name, fresh))
    return fresh


def _backward(cls: Any, name: str, handle: Handle, *arguments: Any) -> Any:
    session, module = current_session(), _module_of(handle)
    refuse_trace("it runs a backward pass within its forward pass")
    input, grad, scale = (*arguments, None, None, None)[:3]
    twin = _twin(session, cls, module)
    if isinstance(twin, Criterion):
        given = [_arrays(session, input), None if grad is None else _arrays(session, grad)]
    else:
        if name == "accGradParameters" and not (twin.child_names or any(twin._parameter_slots())):
            return None
        if twin is not module:
            twin = module._hidden[_TWIN] = _with_last_pass(twin, module._hidden.get(_TWIN))
        given = [_input_for(session, twin, input), _gradient_for(session, twin, grad)]
        given += [] if name == "updateGradInput" or scale is None else [scale]
    with _outside(session, None):
        result = getattr(twin, name)(*given)
    if name != "accGradParameters":
        return _set_result(session, module, "gradInput", np.empty(0) if result is None else result)
    return None


def _with_last_pass(twin: Module, last: Module | None) -> Module:
    """The twin of the forward pass, unless Lua has put other weights in the module since."""
    if last is None or type(last) is not type(twin):
        return twin
    if any(vars(last).get(name) is not vars(twin).get(name) for name in twin.parameter_names):
        return twin
    vars(last).update(vars(twin))
    return last


def _input_for(session: Session, module: Module, input: Any) -> Any:
    """t7 goes back through a forward pass, where Torch7 trusts the input that it is given."""
    call = module._call
    last = call and (to_arrays(call.input) if call.given is None else call.given)
    try:
        given = _arrays(session, input)
    except T7Error:
        if call is None:
            raise
        return last
    if call is not None:
        fits = list(map(np.shape, leaves(given))) == list(map(np.shape, leaves(last)))
        keeps = module.child_names or _KEEPS_ITS_PASS.search(module.typename)
        if keeps or not fits or passes.same_input(call, given):
            return last
    with _outside(session, None):
        module.forward(given)
    return given


def _gradient_for(session: Session, module: Module, grad: Any) -> Any:
    """Torch7 pairs elements by their order, and takes an empty or absent gradient for zeros."""

    def fitted(output: Any, given: Any) -> Any:
        if isinstance(output, list):
            items = dict(enumerate(given, 1)) if isinstance(given, list) else given or {}
            return [fitted(part, items.get(number)) for number, part in enumerate(output, 1)]
        if given is None or not np.size(given):
            return np.zeros_like(output)
        return np.reshape(given, np.shape(output)) if np.size(given) == np.size(output) else given

    output = passes.output_of(module._call) if module._call else module.output
    return fitted(output, session.lower(grad))
