"""Lua's syntax on tensors and storages: `x[{{}, 2}]`, `x[mask] = 0`, `x * y` and `#x`."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeGuard

import numpy as np

from t7.errors import T7Error
from t7.limits import require_memory
from t7.lua.tensors.calls import FUNCTIONS, METHODS, kinds_of, method, misuse
from t7.lua.tensors.folding import folding
from t7.lua.tensors.layout import Layout
from t7.lua.tensors.sources import new_storage, new_tensor
from t7.lua.tensors.storage import Storage
from t7.lua.tensors.view import TYPE_NAMES, View, sizes_in
from t7.lua.tensors.views import element, span
from t7.runtime.sizes import require


class Pointer:
    """What `x:data()` gives: elements that count from 0. Unlike C's, it stays in its storage."""

    def __init__(self, x: View) -> None:
        self.storage, self.offset = x.storage, x.layout.offset


method("data", "T")(Pointer)
Indexable = View | Storage | Pointer


def _subscripted(x: Indexable, key: Any) -> tuple[Storage, Layout]:
    """The part that a subscript names. A layout without axes stands for one element."""
    folding().fix_sizes()
    if not isinstance(x, View):
        storage, position = (x, key - 1) if isinstance(x, Storage) else (x.storage, x.offset + key)
        if not 0 <= position < len(storage.array):
            raise T7Error(f"index {key} is outside a storage of {len(storage.array)} elements")
        return storage, Layout(int(position))
    layout, axis = x.layout, 0
    keys = sizes_in([key]) if isinstance(key, Storage) else key if type(key) is list else [key]
    if len(keys) > len(layout.shape) or not layout.shape:
        raise T7Error(f"too many indices for shape {x.shape}")
    for item in keys:
        if isinstance(item, list):
            layout, axis = span(layout, axis, *(item[0], item[-1]) if item else (1, -1)), axis + 1
        elif item is None:
            axis += 1
        else:
            layout = layout.select(axis, int(item + layout.shape[axis] if item < 0 else item - 1))
    return x.storage, layout


def _row(x: View, key: int) -> tuple[int, Layout | None]:
    """The quick way to `x[key]`, for loops over elements: its offset, and any layout."""
    folding().fix_sizes()
    offset, shape, strides = x.layout
    offset += (key - 1) * strides[0]
    return offset, Layout(offset, shape[1:], strides[1:]) if len(shape) > 1 else None


def _is_row(x: Indexable, key: Any) -> TypeGuard[View]:
    return type(key) is int and type(x) is View and 0 < key <= (x.layout.shape or (0,))[0]


def get_item(x: Indexable, key: Any) -> Any:
    if _is_row(x, key):
        offset, rest = _row(x, key)
        return element(x.storage, offset) if rest is None else View(x.storage, rest)
    if isinstance(key, View):
        return FUNCTIONS["maskedSelect"](x, key)[0]
    storage, layout = _subscripted(x, key)
    return View(storage, layout) if layout.shape else element(storage, layout.offset)


def set_item(x: Indexable, key: Any, value: Any) -> None:
    if _is_row(x, key) and type(value) in (int, float) and x.dtype.kind == "f":
        offset, rest = _row(x, key)
        if rest is None and not x.storage.parts:
            x.storage.writable()[offset] = value
            return
    if kinds_of([value]) not in "Tn":
        raise misuse("an assignment to a tensor", [value])
    if isinstance(key, View):
        METHODS["maskedCopy" if isinstance(value, View) else "maskedFill"](x, key, value)
        return
    storage, layout = _subscripted(x, key)
    part = View(storage, layout if layout.shape else Layout(layout.offset, (1,), (1,)))
    part.write(value.read() if isinstance(value, View) else value)


def _multiply(a: Any, b: Any) -> Any:
    if not (isinstance(a, View) and isinstance(b, View)):
        return FUNCTIONS["mul"](*((a, b) if isinstance(a, View) else (b, a)))
    name = {(1, 1): "dot", (2, 1): "mv", (2, 2): "mm"}.get((len(a.shape), len(b.shape)))
    require(name, f"cannot multiply shapes {a.shape} and {b.shape}")
    return FUNCTIONS[str(name)](a, b)


def _add(a: Any, b: Any) -> Any:
    return FUNCTIONS["add"](*((a, b) if isinstance(a, View) else (b, a)))


def _subtract(a: Any, b: Any) -> Any:
    return FUNCTIONS["csub"](a, b) if isinstance(a, View) else _add(a, *FUNCTIONS["neg"](b))


OPERATORS: dict[str, Callable[..., Any]] = {
    "__add": _add,
    "__sub": _subtract,
    "__mul": _multiply,
    "__div": FUNCTIONS["div"],
    "__mod": FUNCTIONS["remainder"],
    "__unm": lambda x, _: FUNCTIONS["neg"](x),
    "__len": lambda x, *_: len(x.array) if isinstance(x, Storage) else FUNCTIONS["size"](x),
}


@method("totable", "[TS]")
def to_table(x: View | Storage) -> list[Any]:
    array = (View.whole(x) if isinstance(x, Storage) else x).numbers()
    require_memory(64 * array.size, "a table of a tensor's numbers")
    return array.tolist()


def typename(x: View | Storage) -> str:
    if isinstance(x, Storage):
        return f"torch.{TYPE_NAMES[x.array.dtype]}Storage"
    return f"torch.{TYPE_NAMES[x.dtype]}Tensor"


def constructor_like(x: View | Storage) -> Callable[..., Any]:
    """What `x.new` is."""
    if isinstance(x, Storage):
        return partial(new_storage, x.array.dtype)
    return partial(new_tensor, x.dtype)


def described(x: View | Storage) -> str:
    view = View.whole(x) if isinstance(x, Storage) else x
    known = view.read().bound[1] if not view.storage.parts else None
    numbers = "" if known is None else f"{np.array2string(known)}\n"
    return f"{numbers}[{typename(x)} of size {'x'.join(map(str, view.shape)) or 0}]"


def _resize_storage(storage: Storage, size: int) -> Storage:
    storage.reserve(int(size))
    storage.array = storage.array[: max(int(size), 0)]
    return storage


STORAGE_METHODS: dict[str, Callable[..., Any]] = {
    "size": lambda storage, *_: len(storage.array),
    "elementSize": lambda storage: storage.array.itemsize,
    "resize": _resize_storage,
    "fill": lambda storage, value: View.whole(storage).write(value).storage,
    "copy": lambda storage, source: View.whole(storage).write(View.whole(source).read()).storage,
    "totable": to_table,
    "type": typename,
}
