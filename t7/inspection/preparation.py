"""How `t7 run` would prepare a picture for a network, and on what evidence."""

from typing import Any

from t7.errors import T7Error
from t7.inspection.networks import JsonObject
from t7.recipes.choosing import choose
from t7.recipes.describing import in_words
from t7.recipes.evidence.trial import without_kernels
from t7.recipes.inputs import Space
from t7.runtime.module import Module


def describe_recipe(network: Module, checkpoint: Any) -> JsonObject | None:
    """None for a network that takes no picture. It leaves the network in evaluate mode."""
    try:
        with without_kernels():
            choice = choose(network.evaluate(), checkpoint)
    except T7Error:
        return None
    if not choice.takes_pictures:
        return None
    space = Space.of_input(choice.recipe)
    levels = {"mean": space.mean, "std": space.std}
    return {
        "name": choice.recipe.name or None,
        **space._asdict(),
        **{name: in_words(one) for name, one in levels.items() if not isinstance(one, tuple)},
        "output": choice.recipe.output,
        "evidence": choice.evidence,
        "candidates": [one.to_json() for one in choice.candidates],
        "notes": choice.notes,
    }
