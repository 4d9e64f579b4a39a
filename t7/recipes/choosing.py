"""Choosing the recipe for a model, and saying why."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from t7.data import colour
from t7.errors import T7Error
from t7.layers.unknown import require_known
from t7.recipes import families, inputs, probing
from t7.recipes.describing import describe
from t7.recipes.features import UpTo
from t7.recipes.library import read_recipe, with_files_read
from t7.recipes.modes import direct_noise
from t7.recipes.probing import Signature
from t7.recipes.recipe import Recipe, RecipeError
from t7.runtime.module import Module

STORED_UNDER = "recipe"
"""The key of a checkpoint or a baseline that holds `Recipe.to_table()`."""

RecipeSource = Recipe | str | Path | None
_CLASS_SETTINGS = ("labels", "colours")


@dataclass(frozen=True)
class Choice:
    recipe: Recipe
    """With `colour` and `output` filled in, and `size` where the model needs one."""

    network: Module
    """The model itself, or as much of it as the recipe's `layer` asks for."""

    notes: tuple[str, ...]
    """For the user: what was recognised or assumed, and what will be done to a picture."""

    found: Signature | T7Error

    @property
    def takes_pictures(self) -> bool:
        return isinstance(self.found, Signature)

    @property
    def signature(self) -> Signature:
        """How to feed a picture. Raises the reason if the model takes none."""
        if isinstance(self.found, T7Error):
            raise RecipeError(str(self.found))
        return self.found

    @property
    def gives_probabilities(self) -> bool:
        if isinstance(self.found, Signature):
            ending = self.found.outcome.ending
        else:
            ending = self.network.listModules()[-1].typename
        return ending.endswith(("SoftMax", "Sigmoid")) and "Log" not in ending

    def require_pictures(self) -> None:
        if self.signature and self.recipe.input != "picture":
            raise RecipeError(f"this model starts from {self.recipe.input}; give it no picture")


def choose(
    model: Module,
    checkpoint: Any = None,
    recipe: RecipeSource = None,
    overrides: Mapping[str, Any] | None = None,
) -> Choice:
    """The recipe for a model in evaluate mode, and for the table that it was loaded from.

    It is `recipe`, or else the stored one, or else the family's. The checkpoint's mean, std,
    inputSize and classes fill what that leaves open, and `overrides` have the last word.
    """
    table = checkpoint if isinstance(checkpoint, dict) else {}
    overrides = {name: value for name, value in (overrides or {}).items() if value is not None}
    if not overrides.get("layer"):
        require_known(model)
    base, origin = _starting_point(model, table, recipe)
    choice = _fitted(model, table, base, origin, overrides)
    if origin or not choice.takes_pictures:
        return choice
    whole = choice
    if choice.network is not model:
        whole = _fitted(model, table, base, None, {})
    family = families.guess(model, table, whole.signature) if whole.takes_pictures else None
    # A guess gives way to a user who has said how to scale the input.
    if family is None or overrides.keys() & {"range", "mean", "std"}:
        return choice
    guessed = _fitted(model, table, *_of_family(family), overrides)
    return guessed if guessed.takes_pictures else choice


def _starting_point(
    model: Module, table: Mapping[Any, Any], recipe: RecipeSource
) -> tuple[Recipe, str | None]:
    if recipe is not None:
        named = recipe if isinstance(recipe, Recipe) else read_recipe(recipe)
        return named, f"recipe: {named.name or 'as given'}"
    if isinstance(table.get(STORED_UNDER), dict):
        return Recipe.from_table(table[STORED_UNDER]), "recipe: the one stored in the file"
    family = families.recognise(model, table)
    return _of_family(family) if family else (Recipe(), None)


def _of_family(family: families.Family) -> tuple[Recipe, str]:
    if family.firm:
        reason = f"recognised by {family.evidence}"
    else:
        reason = f"assumed, as this is {family.evidence} (--recipe chooses another)"
    return read_recipe(family.recipe), f"recipe: {family.recipe}, {reason}"


def _fitted(
    model: Module,
    table: Mapping[Any, Any],
    base: Recipe,
    origin: str | None,
    overrides: Mapping[str, Any],
) -> Choice:
    replaced = {"inputSize" if name == "size" else name for name in overrides}
    usable = {name: value for name, value in table.items() if name not in replaced}
    stated, fields = families.stated_settings(model, usable, base)
    recipe = _overridden(base.changed(stated), overrides)
    notes = [origin] if origin else []
    notes += [f"using the file's {', '.join(fields)}"] if fields else []
    direct_noise(model, recipe)
    network = UpTo(model, recipe.layer) if recipe.layer else model
    try:
        signature = _signature(network, recipe)
    except T7Error as error:
        recipe = recipe.changed(with_files_read(overrides))
        kind = recipe.output or ("labels" if recipe.labels else "array")
        return Choice(recipe.changed({"output": kind}), network, tuple(notes), error)

    recipe = _with_classes(recipe, signature, overrides, notes)
    recipe = _completed(recipe, network, signature, notes)
    if not origin and not {*stated, *overrides} & {"range", "mean", "std"}:
        fitting = ", ".join(families.suggestions(str(recipe.output), signature))
        notes.append(
            "nothing in the file says how it was trained, so values in 0..1 are assumed"
            + (f"; recipes that might fit: {fitting}" if fitting else "")
        )
    return Choice(recipe, network, (*notes, *describe(recipe)), signature)


def _overridden(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    """A flag also undoes the settings that only made sense with the value that it replaces."""
    implied: dict[str, Any] = {}
    if "x" in str(overrides.get("size")).lower() or overrides.get("size") == "keep":
        implied["crop"] = None
    if "layer" in overrides:
        implied |= {"output": "array", "item": 0, "tile": 0, "labels": ()}
    plain = {name: value for name, value in overrides.items() if name not in _CLASS_SETTINGS}
    return recipe.changed(implied | plain)


def _signature(network: Module, recipe: Recipe) -> Signature:
    if recipe.input == "noise":
        channels = [probing.input_planes(network) or 100]
    else:
        planes = [colour.channel_count(recipe.colour)] if recipe.colour else [3, 1]
        channels = [count + recipe.extra_channels for count in planes]
    size = recipe.fixed_size and inputs.padded_size(recipe, recipe.fixed_size)
    size = (recipe.tile, recipe.tile) if recipe.tile else size
    try:
        return probing.find_signature(network, channels, size, recipe.item)
    except T7Error as error:
        failure = error
    try:
        count, height, width = probing.find_signature(network, [3, 1], None, recipe.item).sample
    except T7Error:
        advice = "the model takes no picture of any usual size; give its input as .npy or .npz"
    else:
        flags = f"--size {width}x{height} --colour {'y' if count == 1 else 'rgb'}"
        advice = (
            f"the model does not take pictures as the recipe and flags give them; {flags} works"
        )
    raise RecipeError(f"{advice}\non a trial batch of pictures: {failure}")


def _with_classes(
    recipe: Recipe, signature: Signature, overrides: Mapping[str, Any], notes: list[str]
) -> Recipe:
    """The user's labels must fit. A family's may not, as its networks get retrained."""
    count = signature.output[0] if signature.output else None
    if count and recipe.labels and len(recipe.labels) != count and "labels" not in overrides:
        notes.append(f"not using the {len(recipe.labels)} class names: the model gives {count}")
        recipe = recipe.changed({"labels": (), "colours": ()})
    given = {name: overrides[name] for name in _CLASS_SETTINGS if name in overrides}
    return recipe.changed(with_files_read(given, classes=count))


def _completed(recipe: Recipe, network: Module, signature: Signature, notes: list[str]) -> Recipe:
    channels, height, width = signature.sample
    kind = recipe.output or probing.kind_of(
        signature.sample, signature.output, signature.outcome.ending, len(recipe.labels)
    )
    found: dict[str, Any] = {"output": kind}
    if recipe.colour is None:
        found["colour"] = "y" if channels - recipe.extra_channels == 1 else "rgb"
    is_vector = signature.output is not None and len(signature.output) == 1
    has_one_size = kind in ("labels", "array") and is_vector
    if kind in ("picture", "mask") and not (recipe.multiple or recipe.tile or recipe.fixed_size):
        found["multiple"] = probing.least_multiple(network, signature, recipe.item)
        has_one_size = found["multiple"] is None
    if has_one_size and not (recipe.size or recipe.crop):
        found["size"] = f"{width}x{height}"
        notes.append(f"the size {width}x{height} is assumed, since the model takes it")
    return recipe.changed(found)
