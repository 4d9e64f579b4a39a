"""Products of matrices, convolutions and linear algebra."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from t7.lua.tensors.calls import axis_in, maths, numeric, operand
from t7.lua.tensors.pointwise import paired, scaled
from t7.lua.tensors.view import View
from t7.runtime import functions as ops
from t7.runtime.sizes import examples, require, require_same
from t7.runtime.tensor import Tensor


def _product(ranks: tuple[int, int], multiply: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(a: Tensor, b: Tensor) -> Tensor:
        expected = f"expected tensors of {ranks[0]} and {ranks[1]} dimensions"
        require((a.ndim, b.ndim) == ranks, f"{expected}, got shapes {a.shape} and {b.shape}")
        return multiply(a, b)

    return call


mm = _product((2, 2), lambda a, b: a @ b)
mv = _product((2, 1), lambda a, b: (a @ b.unsqueeze(1)).squeeze(1))
ger = _product((1, 1), lambda a, b: a.unsqueeze(1) * b.unsqueeze(0))
bmm = _product((3, 3), lambda a, b: a @ b)


def _added(multiply: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """beta * base + alpha * product. Either factor may be absent, and beta may follow the base."""
    *head, a, b = arguments
    base = next(item for item in head if isinstance(item, View))
    factors = [item for item in head if item is not base]
    if len(factors) < 2:
        factors = [1, *factors, 1] if head[0] is base else [*factors, 1]
    product = scaled(multiply(operand(a), operand(b)), factors[1])
    require_same(base.shape, product.shape, "a tensor to add to")
    return product if factors[0] == 0 else scaled(operand(base), factors[0]) + product


for _name, _multiply in {"mm": mm, "mv": mv, "ger": ger, "bmm": bmm}.items():
    maths(_name, "TT")(_multiply)

for _name, _multiply in {
    "addmm": mm,
    "addmv": mv,
    "addr": ger,
    "baddbmm": bmm,
    "addbmm": lambda a, b: bmm(a, b).sum(0),
}.items():
    maths(_name, "n?Tn?TT|TnnTT", in_place=True, takes_views=True)(partial(_added, _multiply))


@maths("cross", "TTn?")
def cross(a: Tensor, b: Tensor, dimension: int | None = None) -> Tensor:
    axis = axis_in(a, dimension or examples(a.shape).index(3) + 1)

    def turned(x: Tensor, steps: int) -> Tensor:
        return ops.take(x, np.roll(np.arange(3), -steps), axis)

    return turned(a, 1) * turned(paired(a, b), 2) - turned(a, 2) * turned(paired(a, b), 1)


def _triangle(keep: Callable[..., np.ndarray], x: Tensor, diagonal: int = 0) -> Tensor:
    require(x.ndim == 2, f"expected a matrix, got shape {x.shape}")
    return ops.where(keep(np.ones(examples(x.shape), x.dtype), int(diagonal)), x, 0)


maths("tril", "Tn?")(partial(_triangle, np.tril))
maths("triu", "Tn?")(partial(_triangle, np.triu))


@maths("diag", "Tn?")
def diag(x: Tensor, diagonal: int = 0) -> Tensor:
    """A vector's matrix, or a matrix's vector."""
    require(abs(diagonal) + int(x.shape[0]) <= 2**15, "the matrix would be too large")
    places = np.diag(np.arange(1, int(x.size) + 1).reshape(examples(x.shape)), int(diagonal))
    return ops.take(ops.pad(x.reshape(-1), [(1, 0)]), places, 0)


def _convolved(rank: int, flips: bool, x: Tensor, kernel: Tensor, extent: str = "V") -> Tensor:
    """One image with one kernel; each plane with its own; or planes with a bank of kernels."""
    size = examples(kernel.shape[-rank:])
    for axis in range(-rank, 0) if flips else ():
        kernel = ops.flip(kernel, axis)
    window = ops.Window.of(size, [1] * rank, [(n - 1) * (extent == "F") for n in size], [1] * rank)
    if x.ndim == rank:
        return ops.convolution(x.unsqueeze(0), kernel.reshape(1, 1, *size), None, window).squeeze(0)
    if kernel.ndim == x.ndim:
        return ops.convolution(x, kernel.unsqueeze(1), None, window, int(x.shape[0]))
    return ops.convolution(x, kernel, None, window)


for _rank in (2, 3):
    maths(f"conv{_rank}", "TTs?")(partial(_convolved, _rank, True))
    maths(f"xcorr{_rank}", "TTs?")(partial(_convolved, _rank, False))


# LAPACK's functions. A symmetric or triangular matrix is in the upper half, unless told "L".


def _svd(a: np.ndarray, extent: str = "S") -> tuple[np.ndarray, ...]:
    u, s, v = np.linalg.svd(a, full_matrices=extent == "A")
    return u, s, v.T


def _symeig(a: np.ndarray, job: str = "N", half: Any = "U") -> tuple[np.ndarray, ...]:
    return tuple(np.linalg.eigh(a, half))


def _eig(a: np.ndarray, job: str = "N") -> tuple[np.ndarray, ...]:
    values, vectors = np.linalg.eig(a)
    columns = np.where(values.imag < 0, -vectors.imag, vectors.real)
    return np.stack([values.real, values.imag], 1), columns


def _from_factor(factor: np.ndarray, half: str = "U") -> np.ndarray:
    upper = np.triu(factor if half == "U" else factor.T)
    return upper.T @ upper


def _trtrs(b: np.ndarray, a: np.ndarray, half: str = "U", turn: str = "N", unit: str = "N") -> Any:
    triangle = np.triu(a) if half == "U" else np.tril(a)
    if unit == "U":
        np.fill_diagonal(triangle, 1)
    return np.linalg.solve(triangle.T if turn == "T" else triangle, b)


_LAPACK: dict[str, tuple[str, int, Callable[..., Any]]] = {  # arguments, results and function
    "inverse": ("T", 1, np.linalg.inv),
    "gesv": ("TT", 1, lambda b, a: np.linalg.solve(a, b)),
    "gels": ("TT", 1, lambda b, a: np.linalg.lstsq(a, b)[0]),
    "trtrs": ("TTs?s?s?", 1, _trtrs),
    "potrf": ("Ts?", 1, lambda a, half="U": np.linalg.cholesky(a, upper=half == "U")),
    "potri": ("Ts?", 1, lambda *factor: np.linalg.inv(_from_factor(*factor))),
    "potrs": ("TTs?", 1, lambda b, *factor: np.linalg.solve(_from_factor(*factor), b)),
    "qr": ("T", 2, lambda a: tuple(np.linalg.qr(a))),
    "svd": ("Ts?", 3, _svd),
    "symeig": ("Ts?s?", 2, _symeig),
    "eig": ("Ts?", 2, _eig),
}

for _name, (_pattern, _count, _function) in _LAPACK.items():
    maths(_name, _pattern, types=(None,) * _count)(numeric(_function))
