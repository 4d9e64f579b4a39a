"""What a file states of its own recipe: its mean and deviation, input size and class names."""

import contextlib
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from t7.errors import T7Error
from t7.loaders.checkpoints import entries, find_network
from t7.recipes.recipe import Recipe, RecipeError
from t7.runtime.module import Module

RECIPE_KEY = "recipe"
"""The key of a checkpoint or a baseline that holds `Recipe.to_table()`."""

# Compared in lower case and without underscores, so that `img_mean` and `imgMean` are one name.
_FIELD_NAMES = {
    "mean": ("mean", "imgmean", "imagemean", "meanimg", "meanimage", "meanpixel"),
    "std": ("std", "stdv", "imgstd", "imagestd", "stdimg", "stdimage"),
    "size": ("inputsize",),
    "labels": ("classes", "classnames"),
}
_SCALING_TABLES = ("transform", "meanstd")
_CAFFE_MEAN = (104, 117, 123)
_WAIFU2X_TILE = 256  # its command's default
_DEEPEST_NETWORK = 3  # tables within tables
_LARGEST_UNIT_VALUE = 2  # a larger mean or deviation is of pictures in 0..255


class Statement(NamedTuple):
    settings: dict[str, Any]
    fields: dict[str, str]
    """The field that each setting was read from, such as "transform.mean"."""


def stored_recipe(model: Module, checkpoint: Any) -> Recipe | None:
    """The recipe that training left in the checkpoint, unless that is another network's."""
    if not _is_trained(checkpoint):
        return None
    recipe = Recipe.from_table(checkpoint[RECIPE_KEY])
    with contextlib.suppress(T7Error):  # the key may be out of date
        if recipe.key and find_network(checkpoint, recipe.key)[1] is not model:
            return None
    return recipe


def _is_trained(checkpoint: Any) -> bool:
    return isinstance(checkpoint, dict) and isinstance(checkpoint.get(RECIPE_KEY), dict)


def statement_of(model: Module, checkpoint: Any, ignored: Collection[str] = ()) -> Statement:
    """The settings in the file's fields, but for the `ignored` ones, which need not be sound."""
    found = {name: field for name, field in _fields(model, checkpoint) if name not in ignored}
    settings: dict[str, Any] = {}
    if "size" in found:
        settings["size"] = _input_size(*found["size"])
    size = Recipe().changed(settings).fixed_size
    scaling = {name: _levels(*found[name], size) for name in ("mean", "std") if name in found}
    if "std" in scaling and scaling["std"].ndim == 3:  # a pixel that never varied is left as it is
        scaling["std"] = np.where(scaling["std"] == 0, 1, scaling["std"])
    if scaling:
        is_bytes = any(np.abs(levels).max() > _LARGEST_UNIT_VALUE for levels in scaling.values())
        settings |= scaling | {"range": (0, 255) if is_bytes else (0, 1)}
    if "labels" in found and (names := _class_names(found["labels"][1])):
        settings["labels"] = names
    fields = {name: field for name, (field, _) in found.items() if name in settings}
    if "w2nn_offset" in vars(model):
        settings |= _waifu2x(model)
        fields["border"] = "w2nn_* fields"
    return Statement(settings, fields)


def order_of(mean: Any) -> str | None:
    """RGB or BGR, if a stated mean is ImageNet's in 0..255, which is far redder than blue."""
    for order, usual in (("bgr", _CAFFE_MEAN), ("rgb", _CAFFE_MEAN[::-1])):
        if np.shape(mean)[:1] == (3,) and np.allclose(
            np.reshape(mean, (3, -1)).mean(1), usual, 0, 4
        ):
            return order
    return None


def _fields(model: Module, checkpoint: Any) -> Iterator[tuple[str, tuple[str, Any]]]:
    """Each setting with a field's name and value. Of several for one setting, the last counts."""
    for table in _tables(model, checkpoint):
        inner = [
            (f"{name}.{key}", value)
            for name in _SCALING_TABLES
            if isinstance(table.get(name), dict)
            for key, value in entries(table[name])
        ]
        for field, value in [*inner, *entries(table)]:
            spelling = field.rpartition(".")[2].lower().replace("_", "")
            for name, spellings in _FIELD_NAMES.items():
                if spelling in spellings and not isinstance(value, bool | Module):
                    yield name, (field, value)


def _tables(model: Module, checkpoint: Any) -> list[Mapping[Any, Any]]:
    """The network's own fields, then the tables that hold it, from the outermost inwards."""
    if stored_recipe(model, checkpoint):  # Training has outdated all that t7 did not write itself.
        names = ("mean", "std", "inputSize", "classes")
        return [{name: checkpoint[name] for name in names if name in checkpoint}]
    # A layer's `mean` or `inputSize` is its own business; a plain container has none.
    is_container = model.child_names == ("modules",) and model._children()
    own = {k: v for k, v in vars(model).items() if k != "inputSize"} if is_container else {}
    holders = _holders(model, checkpoint, _DEEPEST_NETWORK) or [checkpoint]
    if _is_trained(checkpoint):  # Its classes are those of the network that was trained.
        holders[0] = {name: value for name, value in checkpoint.items() if name != "classes"}
    return [own, *(table for table in holders if isinstance(table, dict))]


def _holders(model: Module, table: Any, depth: int) -> list[Any]:
    if isinstance(table, dict | list) and depth:
        for item in table.values() if isinstance(table, dict) else table:
            inner = _holders(model, item, depth - 1)
            if inner or item is model:
                return [table, *inner]
    return []


def _numbers(field: str, value: Any) -> np.ndarray:
    try:
        numbers = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if not numbers.size or not np.isfinite(numbers).all():
        raise RecipeError(f"the file's {field} is not numbers; give the setting with a flag")
    return numbers


def _levels(field: str, value: Any, size: tuple[int, int] | None) -> np.ndarray:
    """One number, one for each channel, or a (C, H, W) picture of them."""
    stored = _numbers(field, value)
    levels = stored.squeeze()
    if levels.size in (1, 3):
        return levels.ravel()
    if levels.ndim == 1:  # a picture as a Linear layer takes it
        side = math.isqrt(levels.size // 3 if _is_square(levels.size / 3) else levels.size)
        height, width = size or (side, side)
        if levels.size in (height * width, 3 * height * width):
            levels = levels.reshape(-1, height, width)
    elif levels.ndim == 2:
        levels = levels[None]
    elif levels.ndim == 3 and len(levels) != 3:
        levels = np.moveaxis(levels, 2, 0)
    if levels.ndim != 3 or len(levels) not in (1, 3):
        raise RecipeError(
            f"the file's {field} has shape {stored.shape}, which is not for each channel or "
            "each pixel of a picture; give the setting with a flag"
        )
    is_flat = (levels == levels[:, :1, :1]).all()
    return levels[:, 0, 0] if is_flat else levels


def _is_square(number: float) -> bool:
    return math.isqrt(int(number)) ** 2 == number


def _input_size(field: str, value: Any) -> str:
    """From a side, {H, W} or {C, H, W}."""
    sides = _numbers(field, value).ravel()
    height, width = sides[-2:] if len(sides) > 1 else sides[[0, 0]]
    return f"{width:.0f}x{height:.0f}"


def _class_names(value: Any) -> list[Any] | None:
    """From a list, or from a table of names to numbers or of numbers to names."""
    if isinstance(value, dict):
        by_name = all(isinstance(number, int) for number in value.values())
        names = {number: name for name, number in value.items()} if by_name else value
        for first in (0, 1):
            if names.keys() == set(range(first, first + len(value))):
                return [names[number] for number in sorted(names)]
    return (
        list(value.tolist() if isinstance(value, np.ndarray) else value) if _is_row(value) else None
    )


def _is_row(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim == 1)


def _waifu2x(model: Module) -> dict[str, Any]:
    fields = vars(model)

    def number(name: str, default: int) -> int:
        return int(_numbers(f"w2nn_{name}", fields.get(f"w2nn_{name}", default)).flat[0])

    scale = max(number("scale_factor", 1), 1)
    settings = {"scale": scale, "border": math.ceil(number("offset", 0) / scale)}
    standardize = fields.get("w2nn_gcn") is True
    # Where the result depends on the tile, it must be the one that waifu2x uses.
    has_fixed_tile = "w2nn_input_size" in fields or "w2nn_valid_input_size" in fields
    if standardize or has_fixed_tile or model.findModules("w2nn.ScaleTable"):
        valid = fields.get("w2nn_valid_input_size", _WAIFU2X_TILE)
        sizes = _numbers("w2nn_valid_input_size", valid).ravel()
        tile = number("input_size", sizes[np.abs(sizes - _WAIFU2X_TILE).argmin()])
        return settings | {"tile": tile, "standardize": standardize}
    return settings
