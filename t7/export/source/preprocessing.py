"""A recipe's way from a picture to the model's input, and its labels, as source."""

import textwrap
from collections.abc import Sequence

import numpy as np

from t7.data.resizing import scaled_size
from t7.export.source import text
from t7.recipes.inputs import Space
from t7.recipes.recipe import Levels, Recipe
from t7.runtime.ops.base import Array

COLOURS = {
    "rgb": [],
    "bgr": ["x = x.flip(1)"],
    "y": ["x = rgb_to_yuv(x)[:, :1] if x.shape[1] == 3 else x"],
    "yuv": ["x = rgb_to_yuv(x)"],
    "lab": ["x = rgb_to_lab(x)"],
}
_LONGEST_PIECE = 72  # characters of a label on one line


def per_pixel(recipe: Recipe) -> dict[str, Array]:
    """The mean and the deviation, where they are pictures. The weights' file holds them."""
    levels = {"pixel_mean": recipe.mean, "pixel_std": recipe.std}
    return {name: each for name, each in levels.items() if isinstance(each, np.ndarray)}


def function(recipe: Recipe, rank: int) -> str:
    """For a network whose input has so many axes."""
    space = Space.of_input(recipe)
    body = ['"""From (N, 3, H, W) RGB pictures in 0..1 to the network\'s input."""']
    body += _framing(recipe) + COLOURS[space.colour]
    black, white = space.range
    scaled = "x" if white - black == 1 else f"x * {text.literal(white - black)}"
    scaled += f" {'+-'[black < 0]} {text.literal(abs(black))}" * (black != 0)
    for name, levels, symbol in (("mean", space.mean, "-"), ("std", space.std, "/")):
        if np.any(np.asarray(levels) != (symbol == "/")):
            lines, operand = _levels(name, levels)
            body += lines
            scaled = f"({scaled}) {symbol} {operand}"
    body += [f"x = {text.spelt(text.parsed(scaled))}"] * (scaled != "x")
    if recipe.extra_channels:
        body.append(f"x = F.pad(x, (0, 0, 0, 0, 0, {recipe.extra_channels}))")
    if recipe.border:
        body.append(f'x = F.pad(x, [{recipe.border}] * 4, "replicate")')
    if (multiple := recipe.multiple or 1) > 1:
        margins = f"(0, -x.shape[3] % {multiple}, 0, -x.shape[2] % {multiple})"
        body.append(f'x = F.pad(x, {margins}, "replicate")')
    if recipe.standardize:
        body.append("std, mean = torch.std_mean(x, (1, 2, 3), keepdim=True)")
        body.append("x = (x - mean) / std.masked_fill(std == 0, 1)")
    body += {1: ["x = x.flatten()"], 2: ["x = x.flatten(1)"], 3: ["x = x.flatten(0, 1)"]}.get(
        rank, []
    )
    is_last = body[-1].startswith("x = ")
    body[len(body) - is_last :] = [f"return {body[-1][4:] if is_last else 'x'}"]
    return "def preprocess(x: Tensor) -> Tensor:\n" + textwrap.indent("\n".join(body), text.INDENT)


def _framing(recipe: Recipe) -> list[str]:
    lines, rule = [], recipe.size or "keep"
    if "x" in rule:
        lines = [f"x = resize_{recipe.resample}(x, {list(scaled_size(rule, (1, 1)))})"]
    elif rule != "keep":
        amounts = [text.literal(float(part)) for part in rule.lstrip("^*").split("/")]
        amounts += {"*": [], "^": ["min(x.shape[2:])"]}.get(rule[0], ["max(x.shape[2:])"])
        side = f"int(n * {' / '.join(amounts)})"
        call = text.parsed(f"resize_{recipe.resample}(x, [{side} for n in x.shape[2:]])")
        lines = [line.removeprefix(text.INDENT) for line in text.lines("x = ", call, "", 1)]
    if recipe.crop not in (None, "keep"):
        height, width = scaled_size(str(recipe.crop), (1, 1))
        lines.append(f"x = centre_crop(x, {height}, {width})")
    return lines


def _levels(name: str, levels: Levels) -> tuple[list[str], str]:
    if isinstance(levels, np.ndarray):
        return [
            'with safe_open(WEIGHTS, "pt") as file:',
            f'    {name} = file.get_tensor("pixel_{name}").to(x)',
            f"{name} = resize_bilinear({name}, list(x.shape[2:]))",
        ], name
    if len(set(levels)) == 1:
        return [], f"({text.literal(levels[0])})"
    numbers = ", ".join(text.literal(np.float32(level)) for level in levels)
    return [f"{name} = x.new_tensor([{numbers}]).view(3, 1, 1)"], name


def labels(names: Sequence[str]) -> str:
    """As many to a line as fit, since ImageNet has a thousand."""
    pieces = []
    for name in names:
        parts = [""]
        for character in name:
            if len(text.quoted(parts[-1] + character)) > _LONGEST_PIECE:
                parts.append("")
            parts[-1] += character
        spelt = list(map(text.quoted, parts))
        if spelt[1:]:
            spelt[0], spelt[-1] = f"({spelt[0]}", f"{spelt[-1]})"
        pieces += [*spelt[:-1], f"{spelt[-1]},"]
    return "\n".join(["LABELS = [", *text.packed(pieces, text.INDENT), "]  # fmt: skip"])
