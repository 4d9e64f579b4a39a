"""Layers written as in Torch7: with their own `updateOutput`, `updateGradInput` and the like.

Such methods work on arrays, so to the pass around it the layer is one opaque step. What they call
in turn, `super()` or a child's `forward`, is a pass of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from t7.errors import ShapeError, T7Error
from t7.runtime import passes, storage
from t7.runtime.base_module import BaseModule
from t7.runtime.functions import with_gradient
from t7.runtime.locations import LayerError, locate, walk
from t7.runtime.nested import leaves, map_nested
from t7.runtime.ops.base import Array, Gradients
from t7.runtime.protocol import FORWARD_METHODS, overridden
from t7.runtime.recording import current, enclosing
from t7.runtime.tape import Eager, Tape, as_array, as_tensor, to_arrays, working_type
from t7.runtime.tensor import NotTraceable, Tensor

# Calling a method of the module's own


def as_arrays(module: BaseModule, arguments: Sequence[Any]) -> list[Any]:
    """In the module's type, for a method of its own, which may write to them."""
    dtype, outer = module._floating_type(), enclosing()
    are_copies = outer is not None and outer.stack[-1:] == [module]  # the pass looks at them after

    def ready(item: Any) -> Array | None:
        return None if item is None else as_array(item if are_copies else np.copy(item), dtype)

    return [map_nested(ready, nested) for nested in arguments]


def own_output(module: BaseModule, method: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Run a module's own `updateOutput`, which may return its result, set `output`, or both."""
    passes.forget(module)
    arrays = as_arrays(module, arguments)
    returned = method(*arrays)
    if returned is None and (returned := module.output) is None:
        raise T7Error("updateOutput returned nothing")
    module.output = returned
    return _handed_over(returned, working_type(arrays[0], module._floating_type()))


def own_grad_input(module: BaseModule, method: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Run a module's `updateGradInput`, which may return its result, set `gradInput`, or both."""
    arrays = as_arrays(module, arguments)
    returned = method(*arrays)
    if returned is None and module._call is None and "gradInput" not in module._hidden:
        raise T7Error("its backward pass returned nothing, and set no gradInput")
    module.gradInput = returned = module.gradInput if returned is None else returned
    return _handed_over(returned, working_type(arrays[0], module._floating_type()))


def _handed_over(results: Any, dtype: np.dtype) -> Any:
    """Copies, as a layer may use its buffers again."""
    return map_nested(lambda x: None if x is None else np.array(as_array(x, dtype)), results)


def learns(module: BaseModule) -> bool:
    frozen = [owner.frozen for owner, _ in module._parameter_slots()]
    return not all(frozen or [module.frozen])


# Such a module within a pass


def is_opaque(module: BaseModule) -> bool:
    """Whether the present pass leaves this module to a pass of its own."""
    recording, methods = current(), overridden(module)
    if isinstance(recording, Tape):
        return bool(methods)
    return isinstance(recording, Eager) and not methods.isdisjoint(FORWARD_METHODS)


def compute(module: BaseModule, input: Any) -> Any:
    """What takes the place of `module.compute` in a pass."""
    recording, methods = current(), overridden(module)
    has_own_forward = not methods.isdisjoint(FORWARD_METHODS)
    if isinstance(recording, Tape):
        return _remembered(recording, module, input)
    if isinstance(recording, Eager):
        return _forward(module, input) if has_own_forward else recording.compute(module, input)
    if has_own_forward:
        name = min(methods.intersection(FORWARD_METHODS))
        raise NotTraceable(f"its {name} works on arrays, which a graph has not: write compute")
    return map_nested(_without_traceable_gradient, recording.compute(module, input))


def _without_traceable_gradient(output: Tensor) -> Tensor:
    def refuse(grad: Tensor, x: Tensor) -> Tensor:
        raise NotTraceable(
            "its backward pass works on arrays, which a graph has not: use ops.with_gradient"
        )

    is_floating = output.dtype.kind == "f"
    return output.overwrite(with_gradient(output, output, refuse)) if is_floating else output


def _forward(module: BaseModule, input: Any, link: Any = None) -> Any:
    """Run the module on copies. A sibling branch still sees what it changed in place."""
    given = to_arrays(input)
    passes.forget(module)
    returned = module._forward_as_child(given)
    if returned is None:
        raise T7Error("its forward pass returned nothing")
    results = map_nested(lambda item: np.array(as_array(item, None)), returned)
    outputs = link(results) if link else map_nested(as_tensor, results)
    are_tensors = isinstance(input, Tensor) and isinstance(outputs, Tensor)
    if not are_tensors or outputs.size != input.size or not _gave_its_input(module, given):
        _pass_on_changes(module, input, given)
        return outputs
    if passes.equal(results.ravel(), input.numpy().ravel()):
        return input.viewed_as(outputs)
    return input.overwrite(outputs.reshape(*input.shape)).view(*outputs.shape)


def _pass_on_changes(module: BaseModule, input: Any, given: Any) -> None:
    """An input that was changed on the way. As in Torch7, a gradient passes as if it were not."""
    seen = [tensor.numpy() for tensor in leaves(input)]
    if (call := module._call) and passes.same_input(call, seen):  # `super()` had its own copy
        seen, given = call.given, to_arrays(call.input)
    for tensor, before, now in zip(leaves(input), leaves(seen), leaves(given), strict=False):
        if np.shape(now) == tensor.shape and not passes.equal(before, now):
            tensor.overwrite(with_gradient(as_tensor(np.array(now)), tensor, lambda grad, _: grad))


def _gave_its_input(module: BaseModule, given: Array) -> bool:
    """Whether in Torch7 the output would be in the input's storage."""
    call, own = module._call, module.output
    if call and call.output_arrays is own and isinstance(call.input, Tensor):  # from `super()`
        return isinstance(call.output, Tensor) and call.output.shares_storage(call.input)
    return isinstance(own, np.ndarray) and own.flags.c_contiguous and storage.overlap(given, own)


def _remembered(tape: Tape, module: BaseModule, input: Any) -> Any:
    step = _Step(tuple(tape.stack), map_nested(Tensor.copy, input))
    earlier = tape.notes.get((_Step, id(module)))
    if earlier is not None:
        earlier.state = _copied_state(module)
    tape.notes[_Step, id(module)] = step
    sources = [tensor.value for tensor in leaves(input)]

    def link(results: Any) -> Any:
        """A step has one result, so the floating outputs pass through it end to end."""
        step.output = results
        floating = [array.ravel() for array in leaves(results) if array.dtype.kind == "f"]
        floating = [array for array in floating if array.size]
        whole = as_tensor(np.concatenate(floating or [np.empty(0, tape.dtype)]))
        if learns(module) or any(value.needs_gradient for value in sources):
            tape.record_opaque(step.backward, sources, whole.value)
        starts = iter(np.cumsum([0, *map(len, floating)]).tolist())

        def part(array: Array) -> Tensor:
            if array.dtype.kind != "f" or not array.size:
                return as_tensor(array)
            flat = whole.narrow(0, next(starts), array.size) if array.size < whole.size else whole
            return flat.reshape(*array.shape).astype(array.dtype)

        return map_nested(part, results)

    return _forward(module, input, link)


_State = dict[BaseModule, tuple[dict[str, Any], Any, dict[Any, Any]]]


class _Step:
    """One use of a module in a pass."""

    def __init__(self, modules: tuple[BaseModule, ...], input: Any) -> None:
        self.modules, self.input = modules, input  # from the model down to it
        self.output: Any = None
        self.state: _State = {}  # as this use left it, if the module has run again since

    def backward(self, grad: Array, scale: float | None) -> Gradients:
        module = self.modules[-1]
        try:
            if any(hasattr(m, "recall") and m._peek().get("state") for m in self.state):
                raise T7Error("no gradient goes back through time by passes of a layer's own")
            with _restored(self.state):
                grad_input = module._backward_as_child(
                    to_arrays(self.input),
                    self._split(grad),
                    scale if learns(module) else None,
                )
            return list(_matched(self.input, grad_input))
        except LayerError:
            raise
        except Exception as error:
            raise locate(self.modules, error) from error

    def _split(self, grad: Array) -> Any:
        rest = grad

        def part(output: Array) -> Array:
            nonlocal rest
            if output.dtype.kind != "f":
                return np.zeros(output.shape, grad.dtype)
            taken, rest = rest[: output.size], rest[output.size :]
            return taken.reshape(output.shape).astype(output.dtype)

        return map_nested(part, self.output)


def _matched(input: Any, grad: Any) -> Iterator[Array | None]:
    """A gradient for each of the input's tensors. As in Torch7, an absent or empty one is none."""
    if grad is None or (isinstance(grad, np.ndarray) and not grad.size):
        yield from (None for _ in leaves(input))
    elif isinstance(input, list):
        if not isinstance(grad, list | tuple) or len(grad) > len(input):
            raise ShapeError(f"its gradInput must be a list of {len(input)}, as its input is")
        for position, item in enumerate(input):
            yield from _matched(item, grad[position] if position < len(grad) else None)
    else:
        array = np.array(as_array(grad, None))
        if array.squeeze().shape != tuple(size for size in input.shape if size != 1):
            raise ShapeError(f"its gradInput has shape {array.shape}, and its input {input.shape}")
        yield array.reshape(input.shape)


# A module that runs twice in a pass, as under a Sequencer, needs each run's fields to go back.


def _scratch(module: BaseModule) -> dict[str, Any]:
    lasting = {*module.parameter_names, *map(storage.gradient_name, module.parameter_names)}
    # A weight or a gradient lasts under any other name too.
    arrays = {id(field) for name, field in module._peek().items() if name in lasting}
    return {
        name: field
        for name, field in vars(module).items()
        if arrays.isdisjoint(map(id, field if isinstance(field, list) else [field]))
    }


def _copied_state(root: BaseModule) -> _State:
    def copied(fields: dict[Any, Any]) -> dict[Any, Any]:
        return {name: storage.map_arrays(np.copy, field) for name, field in fields.items()}

    return {m: (copied(_scratch(m)), m._call, copied(m._hidden)) for _, m in walk(root)}


@contextmanager
def _restored(state: _State) -> Iterator[None]:
    def put(state: _State) -> None:
        for module, (fields, call, hidden) in state.items():
            module._call, module._hidden = call, hidden
            vars(module).update(fields)

    latest = {module: (_scratch(module), module._call, module._hidden) for module in state}
    put(state)
    try:
        yield
    finally:
        put(latest)
