"""Weights that share memory, which PyTorch must hold as one tensor: the largest of them."""

from collections.abc import Sequence
from typing import NamedTuple

from numpy.lib.array_utils import byte_bounds

from t7.errors import T7Error
from t7.runtime import storage
from t7.runtime.locations import describe, walk
from t7.runtime.module import Module
from t7.runtime.ops.base import Array
from t7.runtime.weight_names import own_arrays

# A weight that is part of another: its offset, shape and strides in that one.
View = tuple[int, Sequence[int], Sequence[int]]


class Share(NamedTuple):
    whole: Array
    view: View | None  # None for all of it
    name: str  # of the whole's field
    is_parameter: bool
    is_frozen: bool = False


def shares_of(model: Module) -> dict[int, Share]:
    """For each of the model's arrays, by its id."""
    paths = {module: path for path, module in walk(model)}
    slots = [(module, *item) for module in paths for item in own_arrays(module).items()]
    slots.sort(key=lambda slot: (-slot[2].size, not slot[2].flags.c_contiguous))
    wholes: list[Share] = []
    shares = {}
    for module, name, array in slots:
        share = next((each for each in wholes if storage.overlap(each.whole, array)), None)
        if share is None:
            share = Share(array, None, name, name in module.parameter_names, module.frozen)
            wholes.append(share)
        elif storage.identity(share.whole) != storage.identity(array):
            where = f"{describe(paths[module], module)}: {name}"
            share = share._replace(view=_view_within(array, share.whole, where))
        shares[id(array)] = share
    return shares


def _view_within(array: Array, whole: Array, where: str) -> View:
    (start, end), (first, last) = byte_bounds(array), byte_bounds(whole)
    if not (whole.flags.c_contiguous and first <= start and end <= last):
        raise T7Error(f"{where} overlaps another weight only in part, which PyTorch cannot tie")
    size = array.itemsize
    return (start - first) // size, array.shape, [step // size for step in array.strides]
