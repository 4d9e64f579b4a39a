"""Eager mode: ops are evaluated as they come, and those that gradients pass are remembered."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from t7.errors import ShapeError, T7Error
from t7.limits import require_memory
from t7.runtime import storage
from t7.runtime.base_module import BaseModule
from t7.runtime.loans import borrowed_if_large
from t7.runtime.nested import leaves, map_nested
from t7.runtime.ops.base import Array, Gradients, Keep, Op, Patch, Saved, SeveralResults
from t7.runtime.ops.custom import CustomGradient
from t7.runtime.ops.dispatch import run
from t7.runtime.ops.layout import Contiguous
from t7.runtime.ops.pointwise import Add
from t7.runtime.recording import ALIAS, FLOAT32, FLOAT64, Bound, Observer, Recording, Value
from t7.runtime.sizes import require_same
from t7.runtime.tensor import Tensor


def require_room_for(result: Value) -> None:
    """Twice its size, since an op may hold a temporary beside it, and an output is copied."""
    require_memory(2 * result.nbytes, "computing the result")


class Eager(Recording):
    """Computes and remembers nothing, so it needs the least memory."""

    def record(self, op: Op, inputs: Sequence[Bound | None], result: Value) -> Array:
        require_room_for(result)
        return np.asarray(run(op, *(bound and bound[1] for bound in inputs)))

    def record_several(
        self, op: SeveralResults, inputs: Sequence[Bound | None], results: Sequence[Value]
    ) -> Sequence[Array]:
        for result in results:
            require_room_for(result)
        return run(op, *(bound and bound[1] for bound in inputs))

    def leaf(self, array: Array, owner: BaseModule | None, name: str | None) -> Value:
        return Value(array.shape, array.dtype)

    def assign(self, target: Array, bound: Bound) -> None:
        for module in self.stack[-1:]:
            module._announce_write()
        target[...] = bound[1]


class _Opaque(NamedTuple):
    """A step that goes back by itself, parameters and all: (gradient, scale) to its inputs'."""

    backward: Callable[[Array, float | None], Gradients]


class _Entry(NamedTuple):
    op: Op | _Opaque
    inputs: Sequence[Any]  # Values, and None for an optional one that is absent
    result: Any  # a Value, or a tuple of several
    kept_inputs: Sequence[Any]
    kept_output: Any


Seeds = Sequence[tuple[Value, Array]]
NO_GRADIENT = object()  # in place of the gradient of an output that nothing depends on
_ALWAYS_KEPT = 64 << 20  # bytes of inner gradients


class _Replay(NamedTuple):
    """A backward pass, to be repeated if someone asks for an inner module's gradInput."""

    entries: Sequence[_Entry]
    seeds: Seeds


class Tape(Eager):
    def __init__(self, dtype: np.dtype, observer: Observer | None = None) -> None:
        super().__init__(dtype, observer)
        self.entries: list[_Entry] = []
        # Fields rather than modules, which would make a cycle and keep a dead pass in memory.
        self.parameters: dict[Value, tuple[tuple[dict[str, Any]], str]] = {}
        # For each value entering a module:
        self.input_gradients: dict[Value, Array | _Replay | None] = {}
        self._borrowed: set[Value] = set()  # the modules' own arrays, and views of them

    def record(self, op: Op, inputs: Sequence[Bound | None], result: Value) -> Array:
        output = super().record(op, inputs, result)
        values = [bound and bound[0] for bound in inputs]
        if op.moves_values and not self._borrowed.isdisjoint(values):
            self._borrowed.add(result)
        if op.differentiable and result.dtype.kind == "f":
            result.needs_gradient = True in [value.needs_gradient for value in values if value]
        if result.needs_gradient:
            arrays = [bound and bound[1] for bound in inputs] if Keep.INPUTS in op.keeps else ()
            kept_output = output if Keep.OUTPUT in op.keeps else None
            self.entries.append(_Entry(op, values, result, arrays, kept_output))
        return output

    def record_several(
        self, op: SeveralResults, inputs: Sequence[Bound | None], results: Sequence[Value]
    ) -> Sequence[Array]:
        outputs = super().record_several(op, inputs, results)
        values, arrays = ([bound and bound[part] for bound in inputs] for part in (0, 1))
        if any(bound[0].needs_gradient for bound in inputs if bound):
            for result in results:
                result.needs_gradient = True
            self.entries.append(_Entry(op, values, tuple(results), arrays, outputs))
        return outputs

    def alias(self, bound: Bound) -> Bound:
        source, array = bound
        value = Value(source.shape, source.dtype, source.needs_gradient)
        if source in self._borrowed:
            self._borrowed.add(value)
        if value.needs_gradient:
            self.entries.append(_Entry(ALIAS, [source], value, (), None))
        return value, array

    def record_opaque(
        self,
        backward: Callable[[Array, float | None], Gradients],
        inputs: Sequence[Value],
        result: Value,
    ) -> None:
        result.needs_gradient = True
        self.entries.append(_Entry(_Opaque(backward), inputs, result, (), None))

    def bind(self, array: Array, owner: BaseModule | None, name: str | None) -> Bound:
        return self.leaf(array, owner, name), borrowed_if_large(array)  # the tape outlasts the pass

    def leaf(self, array: Array, owner: BaseModule | None, name: str | None) -> Value:
        value = super().leaf(array, owner, name)
        self._borrowed.add(value)
        if owner is not None and name and not owner.frozen:
            value.needs_gradient = True
            self.parameters[value] = (owner._box, name)
        return value

    def backward(
        self, span: slice, seeds: Seeds, scale: float | None, asked: Collection[Value] = ()
    ) -> None:
        """Send gradients back through some entries, to the `asked` inputs.

        Parameters accumulate theirs, times `scale`, unless that is None. The inner modules' input
        gradients are kept too or, if that takes less memory, the means to compute them again.
        """
        entries = self.entries[span]
        inner = {entry.result for entry in entries} & self.input_gradients.keys() - {*asked}
        weights = {v for e in entries if e.kept_inputs for v in e.inputs if v in self._borrowed}
        weight_bytes = sum(value.nbytes for value in weights)
        is_large = sum(value.nbytes for value in inner) > max(4 * weight_bytes, _ALWAYS_KEPT)
        if is_large and not any(isinstance(entry.op, _Opaque) for entry in entries):
            replay = _Replay(list(map(self._with_own_weights, entries)), seeds)
            self.input_gradients.update(dict.fromkeys(inner, replay))
            inner = set()
        self._propagate(entries, seeds, scale, {*asked, *inner})

    def input_gradient(self, value: Value) -> Array | None:
        found = self.input_gradients[value]
        if not isinstance(found, _Replay):
            return found
        waiting = {other for other, held in self.input_gradients.items() if held is found}
        self._propagate(found.entries, found.seeds, None, waiting)
        return self.input_gradient(value)

    def _with_own_weights(self, entry: _Entry) -> _Entry:
        """The entry, safe from a later update of the weights."""
        pairs = zip(entry.inputs, entry.kept_inputs, strict=False)
        kept = [np.copy(array) if value in self._borrowed else array for value, array in pairs]
        return entry._replace(kept_inputs=kept)

    def _propagate(
        self, entries: Sequence[_Entry], seeds: Seeds, scale: float | None, kept: set[Value]
    ) -> None:
        pending = _PendingGradients()
        for value, seed in seeds:
            self._deliver(value, seed, pending, scale)
        for entry in reversed(entries):
            grad = pending.take(entry.result)
            if entry.result in kept:
                self.input_gradients[entry.result] = grad
            wanted = [self._wants(value, scale) for value in entry.inputs]
            if grad is None:
                continue
            if isinstance(entry.op, _Opaque):
                grads = entry.op.backward(grad, scale)
            elif any(wanted):
                shapes = [value and value.shape for value in entry.inputs]
                saved = Saved(entry.kept_inputs, entry.kept_output, shapes, wanted)
                for source in itertools.compress(entry.inputs, wanted):
                    require_room_for(source)
                grads = _gradients(entry.op, grad, saved)
            else:
                continue
            for source, is_wanted, passed in zip(entry.inputs, wanted, grads, strict=False):
                if source and is_wanted and passed is not None:
                    self._deliver(source, passed, pending, scale)

    def _wants(self, value: Value | None, scale: float | None) -> bool:
        if value is None or not value.needs_gradient:
            return False
        return scale is not None or value not in self.parameters

    def _deliver(
        self, value: Value, grad: Array | Patch, pending: _PendingGradients, scale: float | None
    ) -> None:
        if value not in self.parameters:
            pending.add(value, grad)
        elif scale is not None:
            index, values = grad if isinstance(grad, Patch) else ((...,), grad)
            (fields,), name = self.parameters[value]
            total = storage.gradient_of(fields, name)
            Patch(index, values if scale == 1 else values * scale).add_to(total)


def _gradients(op: Op, grad: Array, saved: Saved) -> Gradients:
    if not isinstance(op, CustomGradient):
        return op.gradient(grad, saved)
    if op.rule is None or not saved.wanted[1]:
        return []
    with Eager(grad.dtype).active():
        passed = op.rule(as_tensor(grad), as_tensor(saved.inputs[1]))
        require_same(passed.shape, saved.shapes[1], "a gradient")
        return [None, passed.numpy()]


class _PendingGradients:
    def __init__(self) -> None:
        self.totals: dict[Value, Array] = {}
        self._private: set[Value] = set()  # totals that nothing else refers to

    def take(self, result: Value | tuple[Value, ...]) -> Any:
        """None if no gradient has come, and a list for several results."""
        if not isinstance(result, tuple):
            return self.totals.pop(result, None)
        return None if self.totals.keys().isdisjoint(result) else list(map(self.take, result))

    def add(self, value: Value, grad: Array | Patch) -> None:
        total = self.totals.get(value)
        if isinstance(grad, Patch):
            if total is None:
                total = np.zeros(value.shape, value.dtype)
            elif value not in self._private:
                total = np.array(total)
            grad.add_to(total)
            self._private.add(value)
        else:
            grad = np.asarray(grad, value.dtype)
            total = grad if total is None else np.asarray(run(Add(), total, grad))
        self.totals[value] = total


def as_array(item: Any, dtype: np.dtype | None) -> Array:
    """One of a user's inputs, with floating values in the model's type if it has one."""
    try:
        array = np.asarray(item)
    except ValueError:
        raise ShapeError("expected an array of numbers, got a list of uneven parts") from None
    if array.dtype.kind not in "fiub":
        found = (
            f"an array of {array.dtype}" if isinstance(item, np.ndarray) else type(item).__name__
        )
        raise ShapeError(f"expected an array of numbers, or a list of them, got {found}")
    if array.dtype.kind != "f":
        return array.astype(np.uint8 if array.dtype == bool else array.dtype.name, copy=False)
    return array.astype(dtype or (FLOAT64 if array.itemsize >= 8 else FLOAT32), copy=False)


def working_type(arrays: Any, dtype: np.dtype | None) -> np.dtype:
    return dtype or next((a.dtype for a in leaves(arrays) if a.dtype.kind == "f"), FLOAT32)


def as_tensor(array: Array, needs_gradient: bool = False) -> Tensor:
    value = Value(array.shape, array.dtype, needs_gradient and array.dtype.kind == "f")
    return Tensor((value, array))


def detached(array: Array) -> Array:
    """A C-ordered copy, so that the user and the pass cannot change each other's arrays."""
    return run(Contiguous(), array)


def to_arrays(tensors: Any) -> Any:
    with Eager(FLOAT32).active():  # a view may have to catch up with an in-place layer
        return map_nested(lambda tensor: detached(tensor.numpy()), tensors)


def pair_gradients(values: Any, grads: Any) -> list[tuple[Value, Array]]:
    """Match a user's gradOutput with a module's outputs."""
    if isinstance(values, list):
        if not isinstance(grads, list | tuple | dict) or len(grads) != len(values):
            raise T7Error(f"gradOutput must be a list of {len(values)}, as the output is")
        return [pair for item in zip(values, grads, strict=True) for pair in pair_gradients(*item)]
    if grads is NO_GRADIENT:
        return []
    grad = as_array(grads, None)
    if grad.squeeze().shape != tuple(size for size in values.shape if size != 1):
        raise ShapeError(f"expected a gradOutput of shape {values.shape}, got shape {grad.shape}")
    return [(values, grad.reshape(values.shape))] if values.needs_gradient else []
