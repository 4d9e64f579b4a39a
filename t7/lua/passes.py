"""A Lua class's passes, as a part of t7's."""

from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest as hash_of

from t7.errors import T7Error
from t7.lua import fields
from t7.lua.interpreter import interpreter
from t7.lua.natives import tensors_in
from t7.lua.session import Session
from t7.lua.tensors.folding import Folding
from t7.lua.tensors.layout import Layout
from t7.lua.tensors.storage import CARRIES_STATE, Storage
from t7.lua.tensors.view import View
from t7.lua.values import Handle, is_same
from t7.runtime.graph import Trace
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.runtime.recording import Value
from t7.runtime.sizes import examples
from t7.runtime.tensor import NotTraceable, Tensor

_CHANGED_INPUT = fields.own_key("changed input")


def _result(session: Session, module: Module, name: str, field: str, arguments: Any) -> Any:
    """A pass may return its result, or only leave it in a field."""
    kept, start = session.get(module, field), len(session.results)
    before = _progress(kept)
    returned = (*Handle.of(module).invoke(name, *arguments), None)[0]
    result = session.get(module, field) if returned is None else returned
    made = {child: x for child, kind, x in session.results[start:] if kind == field}
    del session.results[start:]
    if not (made and before and result is kept and _progress(kept) == before):
        return result
    # It counts on `self.output = child.output` in its constructor, which a file does not keep.
    if field == "output" and len(made) > 1:
        raise T7Error("its output is a buffer of one of several children, which t7 cannot tell")
    *_, last = made.values()
    fits = isinstance(last, View) and last.shape == getattr(arguments[0], "shape", None)
    return last if field == "output" or fits else result


def _progress(buffer: Any) -> Any:
    return isinstance(buffer, View) and (buffer.storage, buffer.layout, buffer.storage.writes)


def forward(session: Session, module: Module, name: str, arguments: list[Any]) -> Any:
    """Run `updateOutput` on Tensors. As in Torch7, it may change its input, or give it back."""
    given = list(map(session.copy_in, arguments))
    tensors = [tensor for tensor in leaves(arguments) if tensor.ndim]
    views = [x for x in leaves(list(map(session.listed, given))) if isinstance(x, View)]
    layouts = [view.layout for view in views]
    inputs = [
        (tensor, view.seen_as(view.layout), view.storage.writes)
        for tensor, view in zip(tensors, views, strict=True)
    ]
    result = _result(session, module, name, "output", given)
    outputs = leaves(session.listed(result))
    output = map_nested(_own_copy, tensors_in(session, result))
    changed = [(x, view) for x, view, writes in inputs if view.storage.writes != writes]
    news = [_own_copy(tensors_in(session, view)) for _, view in changed]
    if not session.is_traced:
        is_same_input = not changed and [view.layout for view in views] == layouts
        module._hidden[_CHANGED_INPUT] = None if is_same_input else session.lower(given[0])
    assert session.outer
    with session.outer.active():
        for (tensor, _), new in zip(changed, news, strict=True):
            tensor.overwrite(new)
        return map_nested(lambda y: _sharing(y, next(outputs), inputs), output)


def _own_copy(x: Tensor) -> Tensor:
    return x if x.bound[1] is None else Tensor((x.value, x.numpy().copy()))


def _sharing(output: Tensor, view: Any, inputs: list[tuple[Tensor, View, int]]) -> Tensor:
    for tensor, whole, _ in inputs if isinstance(view, View) else ():
        if view.storage is whole.storage and view.layout.size == whole.layout.size > 0:
            if view.layout == whole.layout:
                return tensor
            if view.layout == Layout.contiguous(view.shape):
                return tensor.viewed_as(output)
    return output


def backward(session: Session, module: Module, name: str, input: Any, *rest: Any) -> Any:
    """Run `updateGradInput`, `accGradParameters` or `backward` on arrays."""
    changed = module._hidden.get(_CHANGED_INPUT)
    arguments = list(map(session.copy_in, [input if changed is None else changed, *rest]))
    result = _result(session, module, name, "gradInput", arguments)
    if name == "accGradParameters":
        return None
    grad = np.empty(0) if result is None else _listed(session.lower(result))
    return fields.with_arrays(np.copy, grad, {})


def _listed(grad: Any) -> Any:
    """A table of gradients may have gaps, for the inputs that have none."""
    if isinstance(grad, dict) and all(isinstance(key, int) and 0 < key < 2**16 for key in grad):
        grad = [grad.get(key) for key in range(1, max(grad, default=0) + 1)]
    return list(map(_listed, grad)) if isinstance(grad, list) else grad


# A graph stands for every call, so a traced pass is tried again, on what the first one left.


def require_no_state(session: Session, module: Module, name: str, arguments: list[Any]) -> None:
    first, before = session.folding, _state(session)
    session.outer = Trace(first.dtype)
    session.outer.stack = list(first.trace.stack if first.trace else ())
    session.foldings.append(Folding(first.dtype, session.outer))
    session.traced_outputs.clear()
    again = map_nested(lambda x: Tensor((Value(examples(x.shape), x.dtype), None)), arguments)
    with session.folding.active():
        forward(session, module, name, again)
        after = _state(session)
    is_steady = all(is_same(state, after.get(key, state)) for key, state in before.items())
    if not is_steady or first.arithmetic() != session.folding.arithmetic():
        raise NotTraceable(CARRIES_STATE)


def _state(session: Session) -> dict[Any, Any]:
    def summary(value: Any) -> Any:
        if isinstance(value, Handle):
            return type(value.target).__name__
        view = View.whole(value) if isinstance(value, Storage) else value
        if not isinstance(view, View):
            return value if value == value else "nan"
        if view.storage.parts or not view.storage.writes:
            return str(view.shape)
        return f"{view.shape} {hash_of(view.layout.of(view.storage.array).tobytes())}"

    return {
        (key, name): session.mapped(summary, interpreter().table([field.seen]), {})
        for key, (_, seen) in session.owners.items()
        for name, field in seen.items()
    }
