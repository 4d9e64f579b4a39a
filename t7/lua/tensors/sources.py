"""Making tensors and storages: from sizes, from tables, and at random."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from t7.limits import limits, require_memory
from t7.lua.tensors.calls import kinds_of, maths, method, misuse, operand
from t7.lua.tensors.folding import folding, refuse_trace
from t7.lua.tensors.layout import Layout
from t7.lua.tensors.pointwise import paired
from t7.lua.tensors.storage import Storage
from t7.lua.tensors.view import View, numbers, sizes_in
from t7.lua.tensors.views import resize, set_view
from t7.runtime import functions as ops
from t7.runtime import random
from t7.runtime.ops.sources import Noise
from t7.runtime.recording import FLOAT32, FLOAT64, INT64
from t7.runtime.sizes import require
from t7.runtime.tape import as_tensor
from t7.runtime.tensor import Tensor, apply


def new_tensor(dtype: np.dtype, *arguments: Any) -> View:
    """What `torch.FloatTensor(...)` gives."""
    made, kinds = View.zeros((), dtype), kinds_of(arguments)
    if kinds == "t":
        return made.become(as_tensor(np.array(arguments[0], np.float64)))
    are_sizes = kinds == "SS" or (kinds == "S" and arguments[0].array.dtype == INT64 != dtype)
    if set(kinds) <= {"n"} or are_sizes:
        return resize(made, *arguments)
    if kinds[0] not in "TS":
        raise misuse("a tensor's constructor", arguments)
    return set_view(made, *arguments)


def new_storage(dtype: np.dtype, source: Any = 0, start: int = 1, size: int | None = None) -> Any:
    if isinstance(source, Storage) and (start, size) == (1, None):
        return source
    if isinstance(source, Storage):
        refuse_trace("it makes a storage of another")
        return Storage(source.array[start - 1 :][:size])
    if isinstance(source, list):
        return new_tensor(dtype, source).storage
    return Storage.zeros(int(source), dtype)


def _counted(count: float) -> int:
    limits.check("tensor_bytes", 8 * int(count), "a tensor's size in bytes")
    require_memory(8 * int(count), "a tensor")
    return int(count)


def _filled(value: float, *sizes: Any) -> Tensor:
    shape = Layout.contiguous(sizes_in(sizes)).shape or (0,)
    return as_tensor(np.broadcast_to(np.float64(value), shape))


maths("zeros", "S|n+")(partial(_filled, 0))
maths("ones", "S|n+")(partial(_filled, 1))


@maths("range", "nnn?")
def count(first: float, last: float, step: float = 1) -> Tensor:
    require(step != 0 and (last - first) / step >= 0, f"{first} does not lead to {last} by {step}")
    return as_tensor(first + np.arange(_counted((last - first) / step + 1)) * float(step))


@maths("linspace", "nnn?")
def linspace(first: float, last: float, points: int = 100) -> Tensor:
    return as_tensor(np.linspace(first, last, _counted(points)))


@maths("logspace", "nnn?")
def logspace(first: float, last: float, points: int = 100) -> Tensor:
    return as_tensor(np.logspace(first, last, _counted(points)))


@maths("eye", "nn?")
def eye(rows: int, columns: int | None = None) -> Tensor:
    _counted(rows * (columns or rows))
    return as_tensor(np.eye(int(rows), int(columns or rows)))


# Random numbers. They are t7's, so a seed repeats them, though not as Torch7 would draw them.

_DRAWS = "it draws a random number in Lua, which a graph would fix"


def _noise(normal: bool, *sizes: Any) -> Tensor:
    return apply(Noise(sizes_in(sizes), folding().dtype, normal))


maths("rand", "S|n+")(partial(_noise, False))
maths("randn", "S|n+")(partial(_noise, True))


def _whole(u: Tensor, *bounds: float) -> Tensor:
    low, high = (1, *bounds)[-2:] if bounds else (0, 2**32 - 1)
    return ops.floor(u.astype(FLOAT64) * (high - low + 1)) + low


def _log_normal(z: Tensor, mean: float = 1, deviation: float = 2) -> Tensor:
    return ops.exp(z * deviation + mean)


# Whether each starts from normal noise or from uniform, and what it makes of that.
_DISTRIBUTIONS: dict[str, tuple[bool, Callable[..., Tensor]]] = {
    "uniform": (False, lambda u, low=0, high=1: u * (high - low) + low),
    "normal": (True, lambda z, mean=0, deviation=1: z * deviation + mean),
    "bernoulli": (False, lambda u, chance=0.5: u < paired(u, operand(chance))),
    "exponential": (False, lambda u, rate=1: ops.log(1 - u) / -rate),
    "geometric": (False, lambda u, chance: ops.floor(ops.log(1 - u) / math.log(chance)) + 1),
    "cauchy": (False, lambda u, at=0, by=1: at - by * ops.cos(u * math.pi) / ops.sin(u * math.pi)),
    "logNormal": (True, _log_normal),
    "random": (False, _whole),
}


def _draw(normal: bool, shape: Callable[..., Tensor], *arguments: Any) -> View | float:
    """Fill a tensor or, without one, give a number."""
    if not arguments or not isinstance(arguments[0], View):
        refuse_trace(_DRAWS)
        return numbers(shape(apply(Noise((1,), FLOAT64, normal)), *arguments)).item()
    x, *options = arguments
    dtype = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    return x.write(shape(apply(Noise(x.shape or (0,), dtype, normal)), *options))


for _name, _distribution in _DISTRIBUTIONS.items():
    method(_name, "T?n?n?|TT")(partial(_draw, *_distribution))


@maths("randperm", "n")
def randperm(length: int) -> Tensor:
    return ops.argsort(_noise(False, length), 0).astype(FLOAT64) + 1


@maths("multinomial", "Tnb?", types=(INT64,))
def multinomial(weights: Tensor, samples: int, replaces: bool = False) -> Tensor:
    """Each class waits a random time, the shorter the more it weighs, and the first wins."""
    if not replaces:
        waits = -ops.log(_noise(False, *weights.shape)) / weights
        return ops.argsort(waits, -1).narrow(-1, 0, int(samples)).astype(FLOAT64) + 1
    noise = _noise(False, *weights.shape[:-1], samples, weights.shape[-1])
    return ops.argmax(ops.log(noise) / weights.unsqueeze(-2), -1).squeeze(-1).astype(FLOAT64) + 1


def lua_random(*bounds: float) -> float:
    """What `math.random` gives."""
    refuse_trace(_DRAWS)
    generator = random.generator()
    low, high = map(int, (1, 1, *bounds)[-2:])
    return int(generator.integers(low, high + 1)) if bounds else generator.random()
