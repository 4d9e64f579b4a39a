"""What a kernel does to a value on its way out: scale, bias, residual and activation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from t7.backends.cpu.executor import buffers
from t7.backends.cpu.executor.jobs import Address
from t7.backends.cpu.executor.placeholders import Placeholder
from t7.backends.cpu.jit.intrinsics import (
    Vector,
    fma,
    if_at_most,
    if_less,
    load,
    load_before,
    load_like,
    read_int,
    store,
    store_before,
    zeros,
)
from t7.backends.cpu.jit.object_cache import inlined
from t7.backends.cpu.jit.target import FLOAT, LANES
from t7.backends.cpu.kernels.elementary import growth, sigmoid, tanh
from t7.backends.cpu.kernels.images import Image, image_of

CLAMP, LEAKY, ELU, TANH, SIGMOID = range(5)
NO_LIMITS = -np.inf, -np.inf, np.inf
_PAIR = 2 * LANES
PerChannel = np.ndarray | float


class Finish(NamedTuple):
    """The kernel's form of an Epilogue. Its vectors can be read a register past their ends."""

    scale: Address
    bias: Address
    residual: Image
    activation: int
    low: float
    below: float
    high: float
    slopes: Address


def is_per_channel(shape: Sequence[Any], whole: Sequence[Any]) -> bool:
    """Whether a shape broadcasts over the whole as one number, or as one for each channel."""
    padded = (1,) * (len(whole) - len(shape)) + tuple(shape)
    return len(shape) <= len(whole) and math.prod(shape) == padded[1] and padded[1] in (1, whole[1])


def per_channel(values: np.ndarray) -> PerChannel:
    return float(values.item()) if values.size == 1 else values.ravel()


def with_slack(values: np.ndarray, channels: int) -> np.ndarray:
    """A value for each channel, in an array that can be read a register past them."""
    if isinstance(values, Placeholder):  # a `table_placeholder` has the room
        return values
    padded = buffers.zeros(channels + LANES)
    padded[:channels] = values
    return padded


def channel_vector(values: PerChannel, channels: int) -> Address:
    if isinstance(values, np.ndarray):
        return Address.of(with_slack(values, channels))
    return Address.of(buffers.filled(values, channels + LANES))


@dataclass(frozen=True)
class Epilogue:
    """activation(value * scale + bias + residual)"""

    scale: PerChannel = 1.0
    bias: PerChannel = -0.0  # unlike 0.0, this changes no value
    activation: int = CLAMP
    limits: tuple[float, float, float] = NO_LIMITS  # low, what replaces it and less, high
    slopes: PerChannel = 0.0

    @property
    def keeps_order(self) -> bool:
        """Whether a larger value never gives a smaller result."""
        low, below, _ = self.limits
        return bool(np.min(self.scale) >= 0 and np.min(self.slopes) >= 0 and below <= low)

    def finish(self, target: np.ndarray, residual: np.ndarray | None = None) -> Finish:
        assert residual is None or residual.shape == target.shape
        scale, bias, slopes = (
            channel_vector(values, target.shape[-1])
            for values in (self.scale, self.bias, self.slopes)
        )
        return Finish(scale, bias, image_of(residual), self.activation, *self.limits, slopes)


class Places(NamedTuple):
    """Two tables, with an address for each pixel."""

    targets: int
    residuals: int


@inlined
def _clamp(finish: Finish, value: Vector) -> Vector:
    capped = if_less(finish.high, value, finish.high, value)
    return if_at_most(value, finish.low, finish.below, capped)


@inlined
def activate(finish: Finish, value: Vector, channel: int) -> Vector:
    """Every comparison with a NaN is false, which lets it through."""
    if finish.activation == CLAMP:
        return _clamp(finish, value)
    if finish.activation == LEAKY:
        return if_less(value, 0.0, value * load_like(value, finish.slopes, channel), value)
    if finish.activation == ELU:
        return if_less(value, 0.0, growth(value) * load_like(value, finish.slopes, channel), value)
    return tanh(value) if finish.activation == TANH else sigmoid(value)


@inlined
def finish_vector(
    finish: Finish, value: Vector, target: int, residual: int, channel: int, end: int
) -> None:
    """Write the channels from `channel` of the pixel at `target`, but none from `end` on."""
    value = fma(value, load(finish.scale, channel), load(finish.bias, channel))
    if residual:
        value = value + load_before(residual, channel, end)
    store_before(target, channel, end, activate(finish, value, channel))


@inlined
def _with_residual(
    finish: Finish, value: Vector, places: Places, index: int, channel: int
) -> Vector:
    if finish.residual.address:
        return value + load_like(value, read_int(places.residuals, index), channel)
    return value


@inlined
def store_clamped(finish: Finish, value: Vector, places: Places, index: int, channel: int) -> None:
    """The rest of an epilogue that clamps, for a pixel's value that is already scaled."""
    value = _with_residual(finish, value, places, index, channel)
    store(read_int(places.targets, index), channel, _clamp(finish, value))


@inlined
def _finish_pair(
    finish: Finish, values: int, stride: int, places: Places, count: int, first: int, clamps: bool
) -> None:
    """Two registers at a time: whole cache lines, and neither waits for its own results."""
    pair = zeros(_PAIR)
    scale, bias = load_like(pair, finish.scale, first), load_like(pair, finish.bias, first)
    for index in range(count):
        value = fma(load_like(pair, values + index * stride, 0), scale, bias)
        if clamps:
            store_clamped(finish, value, places, index, first)
        else:
            value = _with_residual(finish, value, places, index, first)
            store(read_int(places.targets, index), first, activate(finish, value, first))


@inlined
def finish_pixels(
    finish: Finish, values: int, stride: int, places: Places, count: int, first: int, end: int
) -> None:
    """`finish_vector` for the channels first..end of pixels that lie `stride` bytes apart."""
    while first + _PAIR <= end:
        if finish.activation == CLAMP:  # the common case gets a loop with few branches
            _finish_pair(finish, values, stride, places, count, first, True)
        else:
            _finish_pair(finish, values, stride, places, count, first, False)
        first, values = first + _PAIR, values + _PAIR * FLOAT
    for channel in range(first, end, LANES):
        scale, bias = load(finish.scale, channel), load(finish.bias, channel)
        for index in range(count):
            value = fma(load(values + index * stride, channel - first), scale, bias)
            if finish.residual.address:
                value = value + load_before(read_int(places.residuals, index), channel, end)
            target = read_int(places.targets, index)
            store_before(target, channel, end, activate(finish, value, channel))
