"""A recipe for an exported model: as its metadata, or as the first and last steps of its graph."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from t7.data import colour
from t7.errors import ShapeError
from t7.recipes import probing
from t7.recipes.choosing import Choice
from t7.recipes.inputs import Space
from t7.recipes.recipe import Recipe, RecipeError
from t7.runtime import functions as ops
from t7.runtime.module import Module
from t7.runtime.nested import Shapes
from t7.runtime.tensor import Tensor

_LINEAR_SPACES = ("rgb", "bgr", "y", "yuv")
_IN_THE_NETWORK = {"key": None, "layer": (), "batch_statistics": False, "dropout": False}
_PLAIN = {"range": (0, 1), "mean": 0, "std": 1}


def metadata_of(recipe: Recipe) -> dict[str, str]:
    """As JSON: `recipe`, with the steps that are left to whoever runs the export, and `labels`."""
    table = recipe.changed(_IN_THE_NETWORK | {"labels": ()}).to_table()
    entries = {"recipe": table} | ({"labels": recipe.labels} if recipe.labels else {})
    return {name: json.dumps(entry, default=np.ndarray.tolist) for name, entry in entries.items()}


class WithRecipe(Module):
    """A network that takes (N, C, H, W) RGB or grey pixels in 0..1, and gives pictures so too."""

    typename = "t7.WithRecipe"
    child_names = ("network",)

    def __init__(self, choice: Choice, shapes: Sequence[Shapes]) -> None:
        choice.require_pictures()
        if len(shapes) > 1 or len(shapes[0]) != 4 or (channels := shapes[0][1]) not in (1, 3):
            raise ShapeError("with its recipe, the model takes N,3,H,W for RGB or N,1,H,W for grey")
        self.network, self.recipe, self.layout = (
            choice.network,
            choice.recipe,
            choice.signature.layout,
        )
        self.channels, self.gives_picture = channels, choice.recipe.output == "picture"
        spaces = [Space.of_input(self.recipe), *[Space.of_output(self.recipe)] * self.gives_picture]
        for name in (space.colour for space in spaces if space.colour not in _LINEAR_SPACES):
            raise RecipeError(f"an export cannot convert to {name}; leave out --with-recipe")
        planes, *size = choice.signature.sample
        is_alike = choice.signature.output == (planes - self.recipe.extra_channels, *size)
        if self.gives_picture and self.recipe.residual and not is_alike:
            raise RecipeError("an export cannot line up this residual; leave out --with-recipe")
        if self.recipe.standardize:
            raise RecipeError("an export cannot standardise each tile; leave out --with-recipe")

    @property
    def rest_of_recipe(self) -> Recipe:
        done = _PLAIN | {f"output_{name}": None for name in Space._fields}
        done |= {"extra_channels": 0, "item": 0, "residual": False}
        return self.recipe.changed(done | {"colour": "y" if self.channels == 1 else "rgb"})

    def compute(self, input: Any) -> Any:
        recipe, space = self.recipe, Space.of_input(self.recipe)
        values = _mixed(input, lambda pixels: colour.from_rgb(_as_rgb(pixels), space.colour))
        gain, offset = _line(space, values)
        values = values * gain + offset
        planes = [values, *[values.narrow(1, 0, 1) * 0] * recipe.extra_channels]
        fed = ops.concatenate(planes, 1) if recipe.extra_channels else values.copy()
        shape = self.layout.shape(fed.shape[0], tuple(fed.shape[1:]))  # type: ignore[arg-type]
        output = self.network.call(fed if len(shape) == 4 else fed.reshape(*shape))
        output = probing.item_of(output, recipe.item)
        return self._as_pixels(output, values) if self.gives_picture else output

    def _as_pixels(self, output: Any, values: Tensor) -> Tensor:
        if not isinstance(output, Tensor) or output.ndim not in (3, 4):
            raise RecipeError("an export cannot shape this picture; leave out --with-recipe")
        output = output if output.ndim == 4 else output.unsqueeze(0)
        if self.recipe.residual:
            output = output + values
        space = Space.of_output(self.recipe)
        gain, offset = _line(space, output)
        pixels = (output - offset) / gain
        if pixels.shape[1] == 3 and space.colour != "y":
            pixels = _mixed(pixels, lambda planes: colour.to_rgb(planes, space.colour))
        return ops.clamp(pixels, 0, 1)


def _as_rgb(pixels: np.ndarray) -> np.ndarray:
    return np.broadcast_to(pixels, (3, *pixels.shape[1:]))


def _line(space: Space, planes: Tensor) -> tuple[np.ndarray, np.ndarray]:
    return space.line(
        tuple(map(int, planes.shape[1:])) if space.size else (int(planes.shape[1]), 1, 1)
    )


def _mixed(planes: Tensor, conversion: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    """The conversion is linear, so what it does to each pure channel says all."""
    count = int(planes.shape[1])
    matrix = conversion(np.eye(count)[:, None])[:, 0]
    if matrix.shape == (count, count) and np.allclose(matrix, np.eye(count)):
        return planes

    def mix(weights: np.ndarray) -> Tensor:
        used = [
            (planes.narrow(1, at, 1), float(weights[at])) for at in map(int, weights.nonzero()[0])
        ]
        first, *others = (plane if weight == 1 else plane * weight for plane, weight in used)
        return sum(others, first)

    return ops.concatenate(list(map(mix, matrix)), 1)
