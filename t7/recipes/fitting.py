"""Fitting a recipe to a network: what is still open is found by trying it on shapes."""

import contextlib
from typing import Any

import numpy as np

from t7.data import colour
from t7.errors import T7Error
from t7.recipes import inputs, probing
from t7.recipes.evidence.filters import may_be_embedding
from t7.recipes.inputs import Space
from t7.recipes.probing import Signature
from t7.recipes.recipe import Recipe, RecipeError
from t7.runtime.module import Module
from t7.runtime.nested import leaves

_FEW_CLASSES = 10


class NoPictureError(RecipeError):
    """No single picture fits the network, whatever the recipe."""


def signature_for(network: Module, recipe: Recipe) -> Signature:
    """Raises a RecipeError that says what would work, if the network does not take such input."""
    space = Space.of_input(recipe)
    if recipe.input == "noise":
        channels = [probing.input_planes(network) or 100]
    else:
        planes = [3] if 3 in (len(space.mean), len(space.std)) else [3, 1]
        planes = [colour.channel_count(recipe.colour)] if recipe.colour else planes
        channels = [count + recipe.extra_channels for count in planes]
    size = recipe.fixed_size and inputs.padded_size(recipe, recipe.fixed_size)
    size = (recipe.tile, recipe.tile) if recipe.tile else size
    if size is None and space.size:
        with contextlib.suppress(T7Error):
            return probing.find_signature(network, channels, space.size, recipe.item)
    try:
        return probing.find_signature(network, channels, size, recipe.item)
    except T7Error as error:
        trial = f"on a trial batch of pictures: {error}"
    if advice := _advice(network, recipe, channels):
        raise RecipeError(advice, trial)
    raise NoPictureError(
        "the model takes no picture of any usual size; give its input as .npy or .npz", trial
    )


def _advice(network: Module, recipe: Recipe, channels: list[int]) -> str | None:
    """Shapes cannot tell RGB from BGR, so the advice never chooses between them."""
    for counts in (channels, [count for count in (3, 1) if count not in channels]):
        try:
            count, height, width = probing.find_signature(network, counts, None, recipe.item).sample
        except T7Error:
            continue
        is_grey = count == 1 and count not in channels
        works = f"--size {width}x{height}{' --colour y' * is_grey} works"
        works += " in the colours that it was trained on" * (count == 3 and count not in channels)
        return f"the model does not take pictures as the recipe and flags give them; {works}"
    return None


def completed(recipe: Recipe, network: Module, signature: Signature, notes: list[str]) -> Recipe:
    """With the scaling, `colour` and `output` filled in, and `size` where the model needs one."""
    channels, height, width = signature.sample
    space = Space.of_input(recipe)
    kind = recipe.output or probing.kind_of(
        signature.sample, signature.output, signature.outcome.ending, len(recipe.labels)
    )
    if kind == "labels" and not (recipe.output or recipe.labels or signature.outcome.ending):
        kind = _scores_or_embedding(signature, notes)
    found: dict[str, Any] = space._asdict() | {"output": kind}
    if recipe.colour is None:
        found["colour"] = "y" if channels - recipe.extra_channels == 1 else "rgb"
    has_one_size = kind in ("labels", "array") and _gives_a_vector(recipe, signature)
    if kind in ("picture", "mask") and not (recipe.multiple or recipe.tile or recipe.fixed_size):
        found["multiple"] = probing.least_multiple(network, signature, recipe.item)
        has_one_size = found["multiple"] is None
    if (has_one_size or space.size) and not (recipe.size or recipe.crop):
        found |= framing_for((height, width), space)
        if (height, width) != space.size:
            notes.append(f"the size {width}x{height} is assumed, since the model takes it")
    return _with_levels_framed(recipe.changed(found))


def _scores_or_embedding(signature: Signature, notes: list[str]) -> str:
    """For a vector that has neither a softmax nor class names."""
    (width,) = signature.output or (0,)
    if may_be_embedding(vars(signature.outcome.last_layer).get("weight"), width):
        notes.append(f"its {width} outputs are taken for an embedding (--as labels ranks them)")
        return "array"
    if width > _FEW_CLASSES:
        notes.append(
            f"its {width} outputs are taken for class scores, but may be an embedding "
            "(--as array keeps them)"
        )
    return "labels"


def framing_for(size: tuple[int, int], space: Space) -> dict[str, Any]:
    """`size` and `crop`. As in Caffe, a larger mean picture is of pictures before their crop."""
    rule, own = f"{size[1]}x{size[0]}", space.size
    if own and own != size and own[0] >= size[0] and own[1] >= size[1]:
        return {"size": f"{own[1]}x{own[0]}", "crop": rule}
    return {"size": rule, "crop": None}


def _gives_a_vector(recipe: Recipe, signature: Signature) -> bool:
    if len(recipe.layer) > 1:
        outputs = leaves(signature.outcome.shapes)
        return any(
            probing.one_sample(one[:1] if one.ndim > 1 else one).ndim == 1 for one in outputs
        )
    return signature.output is not None and len(signature.output) == 1


def _with_levels_framed(recipe: Recipe) -> Recipe:
    """A picture of means or deviations is cropped as the input is, so that the two line up."""
    framed = {
        name: inputs.framed(recipe, levels)
        for name in ("mean", "std")
        if isinstance(levels := getattr(recipe, name), np.ndarray)
        and recipe.crop not in (None, "keep")
        and inputs.size_of(levels) != recipe.fixed_size
        and np.all(
            inputs.resized_size(recipe, inputs.size_of(levels)) >= np.array(recipe.fixed_size)
        )
    }
    return recipe.changed(framed)
