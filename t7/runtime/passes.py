"""Forward and backward passes of a module, as a user starts them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from t7.errors import MALFORMED, T7Error
from t7.limits import reporting_memory_errors
from t7.runtime.base_module import BaseModule
from t7.runtime.changes import Watch
from t7.runtime.locations import LayerError
from t7.runtime.nested import leaves, map_nested
from t7.runtime.ops.base import Array
from t7.runtime.protocol import FORWARD_METHODS, overridden
from t7.runtime.recording import Memo, Observer, Value, current, enclosing
from t7.runtime.tape import (
    Eager,
    Tape,
    as_array,
    as_tensor,
    detached,
    pair_gradients,
    to_arrays,
    working_type,
)
from t7.runtime.tensor import NotTraceable, Tensor


@reporting_memory_errors
def infer(model: BaseModule, input: Any, observer: Observer | None = None) -> Any:
    """A forward pass that keeps nothing: no child's output, and no way back."""
    dtype = model._floating_type()
    arrays = map_nested(lambda item: as_array(item, dtype), input)
    with Eager(working_type(arrays, dtype), observer).active():
        return to_arrays(model.call(map_nested(as_tensor, arrays)))


@dataclass(eq=False)
class Call:
    """A module's part of a forward pass: what its output, gradInput and backward refer to."""

    tape: ModuleTape
    entries: slice
    input: Any  # Tensors, which later in-place layers may rebind
    input_values: Any
    output: Any
    output_values: Any
    # Only for the module that the user called:
    given: Any = None  # its input, before any in-place layer
    inner: Sequence[BaseModule] = ()
    is_late: bool = False  # made for `backward`, as the module's own forward pass made none
    # What the user has been handed, so that asking again gives the same arrays:
    output_arrays: Any = None
    grad_input: tuple[int, Any] = (0, None)  # after so many backward passes


class ModuleTape(Tape):
    """A tape that leaves each module a Call, as Torch7 leaves it an output and a gradInput."""

    def __init__(self, dtype: np.dtype) -> None:
        super().__init__(dtype)
        self.called: list[BaseModule] = []
        self.backward_passes = 0
        self.is_outdated = False

    def compute(self, module: BaseModule, input: Any) -> Any:
        start = len(self.entries)
        input = map_nested(Tensor.alias, input)
        input_values = _values(input)
        self.input_gradients.update(dict.fromkeys(leaves(input_values)))
        output = module.compute(input)
        output_values = _values(output)
        entries = slice(start, len(self.entries))
        module._call = Call(self, entries, input, input_values, output, output_values)
        self.called.append(module)
        return output


def _values(tensors: Any) -> Any:
    return map_nested(lambda tensor: tensor.value, tensors)


@reporting_memory_errors
def forward(model: BaseModule, input: Any) -> Any:
    earlier = model._call and model._call.tape.memo
    forget(model)
    memo = _memo_after(earlier, model)
    dtype = model._floating_type()
    arrays = map_nested(lambda item: detached(as_array(item, dtype)), input)
    tape = ModuleTape(working_type(arrays, dtype))
    tape.memo = memo
    needs_gradient = _continue_enclosing_pass(tape, model) or not _starts_frozen(model)
    with tape.active():
        output = tape.run(model, map_nested(lambda x: as_tensor(x, needs_gradient), arrays))
    memo.forget_earlier()
    tape.called, called = [], tape.called[:-1]  # modules refer to the tape, so it must not to them
    call, result = model._call, to_arrays(output)
    if call is not None and call.tape is tape:  # another thread may have run the model since
        call.given, call.inner, call.output_arrays = arrays, called, result
    _drop_own(model, "output")
    return result


def _memo_after(earlier: Memo | None, model: BaseModule) -> Memo:
    """Where a pass found the weights as they were, a watch spares later ones from reading them."""
    memo = Memo(earlier)
    if earlier and earlier.is_settled and earlier.is_used and not model.train:
        memo.watch = earlier.watch or Watch(model)
    return memo


def _continue_enclosing_pass(tape: Tape, model: BaseModule) -> bool:
    """If a layer's own method started this pass, locate and observe it as part of the outer one."""
    outer = enclosing()
    if not isinstance(outer, Eager):
        return False
    is_super = outer.stack[-1:] == [model]
    tape.stack = outer.stack[: len(outer.stack) - is_super]
    seen, observer = len(outer.stack), outer.observer
    if observer:
        tape.observer = lambda stack, y: observer(stack, y) if len(stack) > seen else None
    return True


def _drop_own(module: BaseModule, name: str) -> None:
    if name in module._hidden and overridden(module):
        del module._hidden[name]


def clear(module: BaseModule) -> None:
    forget(module)
    _drop_own(module, "output")
    _drop_own(module, "gradInput")


def forget(model: BaseModule) -> None:
    """Let go of the last pass before the next one needs its memory."""
    call, model._call = model._call, None
    for module in call.inner if call else ():
        inner = module._call
        if call and inner and inner.tape is call.tape:
            module._call = None


def outdate(module: BaseModule) -> None:
    """The last pass through this module no longer stands for the model, so refuse to go back."""
    if module._call:
        module._call.tape.is_outdated = True


def _starts_frozen(model: BaseModule) -> bool:
    """Whether a frozen trunk leads to something trainable. No gradient then enters the trunk."""
    frozen = (module.frozen for module, _ in model._parameter_slots())
    return next(frozen, False) and not all(frozen)


def _call_for(module: BaseModule, input: Any) -> Call:
    call: Call | None = module._call
    if (call is None or call.is_late) and not overridden(module).isdisjoint(FORWARD_METHODS):
        if not module._has_ops():
            raise T7Error("a class with its own forward pass needs its own updateGradInput")
        call = forward_for_gradients(module, input)  # as in Torch7, they are its parent class's
    if call is None:
        raise T7Error("backward needs a forward pass of this module before it")
    if call.tape.is_outdated:
        raise T7Error("the model was edited or unfrozen after its last pass: run forward first")
    if not same_input(call, input):
        raise T7Error(
            "backward was given another input than the last forward pass: run forward first"
        )
    return call


def forward_for_gradients(module: BaseModule, input: Any) -> Call | None:
    """A pass through the module's ops that leaves an `output` of its own making as it is."""
    own = dict(module._hidden)
    forward(module, input)
    module._hidden.update(own)
    if module._call:
        module._call.is_late = True
    return module._call


def backward(module: BaseModule, input: Any, grad_output: Any, scale: float | None) -> Any:
    """Give the gradient of the whole input. Parameters get theirs unless `scale` is None."""
    call = _call_for(module, input)
    _go_back(call, grad_output, scale)
    _drop_own(module, "gradInput")
    return grad_input_of(call)


def _go_back(call: Call, grad_output: Any, scale: float | None) -> None:
    seeds = [(value, detached(g)) for value, g in pair_gradients(call.output_values, grad_output)]
    try:
        with np.errstate(all="ignore"):
            call.tape.backward(call.entries, seeds, scale, list(leaves(call.input_values)))
    except LayerError:
        raise
    except (*MALFORMED, MemoryError) as error:  # a field that only a gradient reads, say
        raise T7Error(f"the backward pass failed: {type(error).__name__}: {error}") from error
    call.tape.backward_passes += 1


def accumulate(module: BaseModule, input: Any, grad_output: Any, scale: float) -> None:
    """The parameters' half of a backward pass: every gradInput stays as it was."""
    if overridden(module) and not (module._has_ops() and any(module._parameter_slots())):
        return
    call = _call_for(module, input)
    tape = call.tape
    before = dict(tape.input_gradients), tape.backward_passes
    _go_back(call, grad_output, scale)
    tape.input_gradients, tape.backward_passes = before


def same_input(call: Call, input: Any) -> bool:
    expected = list(leaves(to_arrays(call.input) if call.given is None else call.given))
    given = list(leaves(input))
    return len(expected) == len(given) and all(
        equal(array, as_array(item, array.dtype if array.dtype.kind == "f" else None))
        for array, item in zip(expected, given, strict=True)
    )


def equal(first: Array, second: Array) -> bool:
    return np.array_equal(first, second) or np.array_equal(first, second, equal_nan=True)


def leave_note(module: BaseModule, tensor: Tensor) -> None:
    """Keep a tensor for another module to read later in the pass."""
    current().notes[id(module)] = tensor.copy()


def read_note(module: BaseModule) -> Tensor | None:
    """What a module left in this pass or, if the user runs the two apart, in its own last one."""
    recording = current()
    if id(module) in recording.notes:
        return recording.notes[id(module)]
    earlier = module._call.tape.notes.get(id(module)) if module._call else None
    if earlier is None:
        return None
    if not isinstance(recording, Eager):
        raise NotTraceable("it reads what a module outside this model saw last")
    return as_tensor(earlier.numpy())


def output_of(call: Call) -> Any:
    if call.output_arrays is None:
        call.output_arrays = to_arrays(call.output)
    return call.output_arrays


def grad_input_of(call: Call) -> Any:
    """None before a backward pass, and below a frozen trunk."""
    floating = [value for value in leaves(call.input_values) if value.dtype.kind == "f"]
    cut = floating and not any(value.needs_gradient for value in floating)
    if cut or not call.tape.backward_passes:
        return None

    def gradient(value: Value) -> Array:
        with np.errstate(all="ignore"):
            grad = call.tape.input_gradient(value)
        dtype = value.dtype if value.dtype.kind == "f" else call.tape.dtype
        return np.zeros(tuple(map(int, value.shape)), dtype) if grad is None else detached(grad)

    if call.grad_input[0] != call.tape.backward_passes:
        call.grad_input = call.tape.backward_passes, map_nested(gradient, call.input_values)
    return call.grad_input[1]
