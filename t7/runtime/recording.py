"""A pass through a model. Layers run the same code whether it computes or only traces."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from t7.errors import ShapeError, T7Error
from t7.limits import limits
from t7.runtime.base_module import BaseModule
from t7.runtime.locations import LayerError, locate
from t7.runtime.ops.base import Array, Op, SeveralResults
from t7.runtime.ops.layout import Alias
from t7.runtime.ops.pointwise import Cast
from t7.runtime.sizes import Shape, example

FLOAT32, FLOAT64, INT64 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int64)
ALIAS = Alias()

# Sees each module as it finishes: the modules from the model down to it, and its output Tensors.
Observer = Callable[[Sequence[Any], Any], None]
Computation = Callable[[Any, Any], Any]
AnyModule = TypeVar("AnyModule", bound=BaseModule)


@dataclass(eq=False, slots=True, weakref_slot=True)
class Value:
    """The identity of one result. It never changes."""

    shape: Shape
    dtype: np.dtype
    needs_gradient: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(map(example, self.shape)) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


# A value with its numbers, which a trace has only for constants.
Bound = tuple[Value, Array | None]

_current: ContextVar[Recording] = ContextVar("recording")


def current() -> Recording:
    try:
        return _current.get()
    except LookupError:
        raise T7Error("ops can be used only inside a module's compute method") from None


def enclosing() -> Recording | None:
    """The pass that is under way, if any."""
    return _current.get(None)


def _takes_one_tensor(module: BaseModule) -> bool:
    """As its annotation says. A list has operators too: `table * 2` would not fail by itself."""
    declared = getattr(module.compute, "__annotations__", {}).get("input")
    return getattr(declared, "__name__", declared) == "Tensor"


class Memo:
    """What a back end keeps from one pass of a model to the next, for as long as it is used."""

    def __init__(self, earlier: Memo | None) -> None:
        self._earlier: dict[Any, Any] = earlier._current if earlier else {}
        self._current: dict[Any, Any] = {}
        self.is_settled = earlier is not None  # nothing has been noted anew
        self.watch: Any = None  # on the model, once it has settled

    @property
    def is_used(self) -> bool:
        return bool(self._current)

    def recall(self, key: Any) -> Any:
        if (found := self._earlier.get(key)) is not None:
            self._current.setdefault(key, found)
        return self._current.get(key)

    def keep(self, key: Any, value: Any) -> Any:
        """Like `note`, for what is no sign of a change."""
        return self._current.setdefault(key, value)

    def note(self, key: Any, value: Any) -> None:
        self._current[key], self.is_settled = value, False

    def forget_earlier(self) -> None:
        self._earlier = {}


class Recording(Generic[AnyModule]):
    """What the tape and the trace share: types, limits, and the way into each module."""

    def __init__(self, dtype: np.dtype, observer: Observer | None = None) -> None:
        self.dtype = dtype  # what integers become when arithmetic meets them
        self.observer = observer
        self.memo: Memo | None = None
        self.stack: list[AnyModule] = []
        self.notes: dict[Any, Any] = {}  # what a module leaves for another, by its id

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with np.errstate(all="ignore"):  # Torch7 gives inf and NaN silently
                yield
        finally:
            _current.reset(token)

    @contextmanager
    def inside(self, modules: Sequence[AnyModule]) -> Iterator[None]:
        """Apply ops on behalf of the last of these modules, each of which calls the next."""
        outer, self.stack = self.stack, list(modules)
        try:
            yield
        finally:
            self.stack = outer

    @property
    def sees_each_step(self) -> bool:
        """Whether the modules in a recurrence must be called for every step."""
        return self.observer is not None

    def apply(self, op: Op, inputs: Sequence[Bound | None]) -> Bound:
        dtype, converted = self._converted(op, inputs)
        shape = op.shape(*(bound and bound[0].shape for bound in converted))
        result = Value(shape, op.result_type(dtype))
        self.admit(result)
        return result, self.record(op, converted, result)

    def apply_several(self, op: SeveralResults, inputs: Sequence[Bound | None]) -> list[Bound]:
        dtype, converted = self._converted(op, inputs)
        shapes = op.shape(*(bound and bound[0].shape for bound in converted))
        results = [Value(shape, dtype) for shape in shapes]
        for result in results:
            self.admit(result)
        return list(zip(results, self.record_several(op, converted, results), strict=True))

    def _converted(self, op: Op, inputs: Sequence[Bound | None]) -> tuple[np.dtype, list[Any]]:
        dtype = self._working_type(op, inputs)
        return dtype, [
            bound and self._cast(bound, INT64 if position in op.index_inputs else dtype)
            for position, bound in enumerate(inputs)
        ]

    def admit(self, result: Value) -> None:
        """Refuse a result before it is computed."""
        limits.check("tensor_bytes", result.nbytes, "the result's size in bytes")

    def _working_type(self, op: Op, inputs: Sequence[Bound | None]) -> np.dtype:
        """The first floating input decides, so a model that mixes types still runs."""
        first = None
        for position, bound in enumerate(inputs):
            if bound and position not in op.index_inputs:
                dtype = bound[0].dtype
                if dtype.kind == "f" and (dtype.itemsize >= 4 or op.moves_values):
                    return dtype
                first = dtype if first is None else first
        return first if op.moves_values and first is not None else self.dtype

    def _cast(self, bound: Bound, dtype: np.dtype) -> Bound:
        return bound if bound[0].dtype == dtype else self.apply(Cast(dtype), [bound])

    def run(self, module: AnyModule, input: Any, instead: Computation | None = None) -> Any:
        """Run a module: its `compute`, or what stands in for that."""
        self.stack.append(module)
        try:
            if isinstance(input, list) and not instead and _takes_one_tensor(module):
                raise ShapeError("expected a tensor, got a table")
            output = (instead or self.compute)(module, input)
            if self.observer:
                self.observer(self.stack, output)
            return output
        except LayerError:
            raise
        except Exception as error:  # a file's fields can hold anything
            raise locate(self.stack, error) from error
        finally:
            self.stack.pop()

    def compute(self, module: AnyModule, input: Any) -> Any:
        return module.compute(input)

    def record(self, op: Op, inputs: Sequence[Bound | None], result: Value) -> Array | None:
        """Take note of a checked op, and give its numbers if this recording computes."""
        raise NotImplementedError

    def record_several(
        self, op: SeveralResults, inputs: Sequence[Bound | None], results: Sequence[Value]
    ) -> Sequence[Array | None]:
        raise NotImplementedError

    def alias(self, bound: Bound) -> Bound:
        """The same numbers under a new value. Every module asks for this, so it checks nothing."""
        value = Value(bound[0].shape, bound[0].dtype)
        return value, self.record(ALIAS, [bound], value)

    def bind(self, array: Array, owner: AnyModule | None, name: str | None) -> Bound:
        """A layer's array as an operand."""
        return self.leaf(array, owner, name), array

    def leaf(self, array: Array, owner: AnyModule | None, name: str | None) -> Value:
        """The value of a constant or, if it has an owner, of that module's parameter."""
        raise NotImplementedError

    def assign(self, target: Array, bound: Bound) -> None:
        """Overwrite a module's stored state, such as its running statistics."""
        raise NotImplementedError
