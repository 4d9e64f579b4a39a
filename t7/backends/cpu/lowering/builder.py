"""Where each value lives, the copies that bring it into the form a kernel needs, and the steps."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from t7.backends.cpu.executor.jobs import Job
from t7.backends.cpu.executor.placeholders import Placeholder, channels_last, placeholder_like
from t7.backends.cpu.kernels import pointwise
from t7.backends.cpu.kernels.convolution import Convolver
from t7.backends.cpu.kernels.copying import copying_job
from t7.backends.cpu.kernels.epilogue import Epilogue
from t7.backends.cpu.kernels.filtering import Operands
from t7.backends.cpu.kernels.images import (
    Lookup,
    as_images,
    can_stack,
    has_adjacent_channels,
    lookup_for,
)
from t7.backends.cpu.lowering.chain import Chain
from t7.backends.cpu.lowering.steps import KernelStep, NumpyStep, Place, Step
from t7.runtime.graph import Graph, Node
from t7.runtime.ops import dispatch
from t7.runtime.recording import FLOAT32, Value
from t7.runtime.storage import identity
from t7.runtime.tape import require_room_for

Array = np.ndarray
IMAGE_RANKS = range(2, 6)  # (batch, channels), then the last few of (depth, height, width)


def is_image(value: Value) -> bool:
    return value.dtype == FLOAT32 and len(value.shape) in IMAGE_RANKS and all(value.shape)


class Builder:
    def __init__(self, constants: dict[Value, Array], convolver: Convolver) -> None:
        self.constants, self.convolver = constants, convolver
        self.steps: list[Step] = []
        self.plan: Callable[[Graph], Any] = lambda graph: graph  # for the step of a Scan
        self.places: dict[Any, Any] = {None: None, **constants}  # each value's Place
        self.deferred: dict[Value, tuple[Value, Lookup]] = {}  # padding that a reader may apply
        self.homes: dict[Value, tuple[Value, Any]] = {}  # the value that holds it, and where
        self.read: Container[Value] = ()  # the values that a node or the caller reads
        self._targets: dict[Value, Any] = {}
        self._outputs: dict[Value, Any] = {}

    # Steps

    def add(self, unit: Any, algorithm: str, *jobs: Job) -> None:
        """The step of a chain or a group."""
        self.steps.append(KernelStep(unit.nodes, algorithm, jobs))

    def compute(self, function: Callable[..., Array], inputs: Sequence[Place], target: Any) -> None:
        """Fill a placeholder with numpy: for the few numbers that a kernel needs, or leaves."""
        self.steps.append(NumpyStep((), "numpy", function, inputs, [target]))

    def evaluate(self, node: Node, algorithm: str = "numpy") -> None:
        """Leave a node to eager mode, which has the op's reference for what no rule serves."""

        def run(*arrays: Array | None) -> Any:
            for result in node.results:
                require_room_for(result)
            return dispatch.run(node.op, *arrays)

        inputs = list(map(self.place, node.inputs))
        self.steps.append(NumpyStep([node], algorithm, run, inputs, node.results))
        self.places.update({result: result for result in node.results})

    def move(self, value: Value, target: Any) -> None:
        """Copy a value into an array of its shape, unless it is there."""
        there: Any = self.places.get(value)
        if getattr(there, "buffer", None) is target.buffer and identity(there) == identity(target):
            return
        if there is None and has_adjacent_channels(images := as_images(target)):
            x, lookup = self.source(value)
            job = pointwise.mapping_job(lookup.source(x), images, Epilogue().finish(images))
        elif isinstance(place := self.place(value), Value) or value.dtype != FLOAT32:
            self.steps.append(NumpyStep((), "copy", np.asarray, [place], [target]))
            return
        else:
            job = copying_job(place, target)
        self.steps.append(KernelStep((), "copy", [job]))

    # Writing

    def target(self, value: Value) -> Placeholder:
        """Where to write a value: channels-last, and inside its home if it has one."""
        if value not in self._targets:
            whole, part = self.homes.get(value, (None, None))
            home = self.target(whole)[part] if whole else None
            has_home = home is not None and can_stack(home, depth=2)
            self._targets[value] = home if has_home else channels_last(value.shape, value.dtype)
        return self._targets[value]

    def aim(self, value: Value, output: Any) -> None:
        """Have a value written straight into the caller's array, if that is channels-last too."""
        self._outputs.setdefault(value, output)
        if is_image(value) and value not in self.homes and as_images(output).flags.c_contiguous:
            self._targets.setdefault(value, output)

    def written(self, value: Value) -> Array:
        """The images of a value's target, for the step that is about to fill them."""
        target = self.places[value] = self.target(value)
        return as_images(target)

    def written_like(self, value: Value, like: Array) -> Array:
        """For a step that writes any layout: where the value is wanted, or else in an array's."""
        is_wanted = value in self.homes or value in self._targets
        target = self.target(value) if is_wanted else self._outputs.get(value)
        self.places[value] = placeholder_like(like, value.shape) if target is None else target
        return self.places[value]

    # Reading

    def place(self, value: Value | None) -> Any:
        if value is not None and value not in self.places:
            self.move(value, self.target(value))
            self.written(value)
        return self.places[value]

    def array(self, value: Value) -> Any:
        """A value in any layout, at an address that a job can hold."""
        if isinstance(self.place(value), Value):
            target = channels_last(value.shape, value.dtype)
            self.move(value, target)
            self.places[value] = target
        return self.places[value]

    def images(self, value: Value) -> Array:
        """A value as the kernels read it."""
        place = self.place(value)
        if isinstance(place, Value) or not _holds_images(place):
            self.move(value, self.target(value))
            return self.written(value)
        return as_images(place)

    def lookup(self, value: Value) -> tuple[Value, Lookup]:
        """The value that holds its pixels, and where they lie in that."""
        return self.deferred.get(value, (value, Lookup(tuple(map(int, value.shape[2:])))))

    def source(self, value: Value) -> tuple[Array, Lookup]:
        """Like `images`, for a kernel that can pad or enlarge as it reads."""
        origin, lookup = self.deferred.get(value, (value, None))
        images = self.images(origin)
        return images, lookup or lookup_for(images)

    def vector(self, value: Value, channels: int) -> Array:
        """One number, or one for each channel, in the form that an epilogue reads."""
        vector = pointwise.table_placeholder(1, 1, channels)
        given = self.array(value).squeeze()
        source = np.broadcast_to(given, (1, 1, 1, channels), subok=True)
        self.steps.append(KernelStep((), "copy", [copying_job(source, vector[None])]))
        return vector[0, 0]

    def operands(self, chain: Chain, *, follows_lookup: bool, is_pointwise: bool) -> Operands:
        """What the kernel of a chain reads and writes."""
        if follows_lookup:
            x, lookup = self.source(chain.source)
        else:
            x = self.images(chain.source)
            lookup = lookup_for(x)
        residual = self.images(chain.residual) if chain.residual else None
        target = self.written(chain.result)
        in_place = is_pointwise and lookup.is_plain
        offer_memory(target, *((x, residual) if in_place else (residual, x)))
        return Operands(x, lookup, target, chain.epilogue, residual)


def _holds_images(array: Array) -> bool:
    return can_stack(array, depth=2) and has_adjacent_channels(as_images(array))


def offer_memory(target: Any, old: Any, *others: Any) -> None:
    """A result may overwrite an input that the step reads only where it is about to write."""
    if not isinstance(old, Placeholder) or old.buffer in (getattr(x, "buffer", 0) for x in others):
        return
    if identity(old) == identity(target) and target.nbytes == target.buffer.size:
        target.buffer.may_replace = old.buffer
