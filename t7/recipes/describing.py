"""A recipe in words."""

import numpy as np

from t7.recipes.inputs import Space
from t7.recipes.recipe import Levels, Recipe

_SIZE_WORDS = {"^": "shorter side to ", "*": "scaled by ", "w": "width to ", "h": "height to "}


def describe(recipe: Recipe) -> list[str]:
    """What is done to the input, the mode if it is not evaluate, and how the output is read."""
    switches = {"batch statistics": recipe.batch_statistics, "dropout": recipe.dropout}
    active = " and ".join(name for name, is_on in switches.items() if is_on)
    mode = [f"mode: {active} as in training"] if active else []
    return [f"input: {_input(recipe)}", *mode, f"output: {_output(recipe)}"]


def _joined(*steps: object) -> str:
    return "; ".join(str(step) for step in steps if step)


def _input(recipe: Recipe) -> str:
    if recipe.input != "picture":
        return f"{recipe.samples} x {recipe.size} {recipe.input}"
    return _joined(
        _size(recipe),
        recipe.crop not in (None, "keep") and f"centre crop {recipe.crop}",
        _space(Space.of_input(recipe)),
        recipe.extra_channels and f"{recipe.extra_channels} more planes",
        recipe.border and f"border of {recipe.border}",
        (recipe.multiple or 1) > 1 and f"padded to a multiple of {recipe.multiple}",
        recipe.tile and f"tiles of {recipe.tile}",
        recipe.standardize and "standardised",
    )


def _size(recipe: Recipe) -> str:
    rule = recipe.size or "keep"
    if rule == "keep":
        return "own size"
    start = _SIZE_WORDS.get(rule[0]) or ("resized to " if "x" in rule else "longer side to ")
    return f"{start}{rule.lstrip('^*wh')} ({recipe.resample})"


def _space(space: Space) -> str:
    name = {"y": "grey", "l": "lightness"}.get(space.colour, space.colour.upper())
    mean = f", mean {in_words(space.mean)}" if np.any(space.mean) else ""
    std = f", std {in_words(space.std)}" if np.any(np.not_equal(space.std, 1)) else ""
    return f"{name} in {space.range[0]:g}..{space.range[1]:g}{mean}{std}"


def in_words(levels: Levels) -> str:
    if isinstance(levels, np.ndarray):
        return f"{levels.min():g} to {levels.max():g} by pixel"
    return ",".join(f"{number:g}" for number in levels)


def _output(recipe: Recipe) -> str:
    source = f" of layer {' and '.join(recipe.layer)}" if recipe.layer else ""
    if recipe.output in ("labels", "mask") and not recipe.labels:
        return f"{recipe.output}{source}, with classes numbered from 1 (--labels names them)"
    if recipe.output != "picture":
        return f"{recipe.output}{source}"
    return _joined(
        f"picture{source}",
        recipe.residual and "added to the input",
        _space(Space.of_output(recipe)),
        recipe.chroma and recipe.colour == "y" and "colour from the input",
        recipe.median > 1 and f"{recipe.median}x{recipe.median} median",
    )
