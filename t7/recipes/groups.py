"""Networks that take several pictures: as a table of inputs, or stacked as the planes of one."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from t7.data import colour
from t7.errors import ShapeError, T7Error
from t7.layers.linear import Linear
from t7.recipes import inputs, probing
from t7.recipes.describing import describe
from t7.recipes.library import read_recipe
from t7.recipes.probing import Outcome, Shape
from t7.recipes.recipe import Recipe, RecipeError
from t7.runtime.module import Module
from t7.runtime.nested import leaves

_USUAL_COUNTS = (2, 3, 4)
_USUAL_SIDES = (224, 256, 227, 32, 64, 96, 128, 112, 48, 28, 512, 16)
_STEPS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_FLOW_PLANES = 2


class _Form(NamedTuple):
    """How the pictures become one input."""

    samples: tuple[Shape, ...]
    """(C, H, W) of each."""

    batched: bool
    stacked_planes: int | None
    """None for a table. Any planes beyond the pictures' are zeros."""

    def shapes(self) -> Any:
        start = (1,) * self.batched
        if self.stacked_planes:
            return (*start, self.stacked_planes, *self.samples[0][1:])
        return [(*start, *sample) for sample in self.samples]

    def grown(self, places: Sequence[int], step: int) -> "_Form":
        samples = (
            (planes, height + step * (place in places), width + step * (place in places))
            for place, (planes, height, width) in enumerate(self.samples)
        )
        return self._replace(samples=tuple(samples))


@dataclass(frozen=True)
class Group:
    recipes: tuple[Recipe, ...]
    """One for each picture. They differ only in size and colour."""

    lead: int
    """The place of the picture that the output lines up with."""

    gives_probabilities: bool
    notes: tuple[str, ...]
    _form: _Form

    @property
    def recipe(self) -> Recipe:
        return self.recipes[self.lead]

    @property
    def batched(self) -> bool:
        return self._form.batched

    def arrange(self, samples: Sequence[np.ndarray]) -> Any:
        """The model's input, from a (C, H, W) sample by each recipe."""
        if not (planes := self._form.stacked_planes):
            return [sample[None] if self.batched else sample for sample in samples]
        if len(sizes := dict.fromkeys(map(inputs.size_of, samples))) > 1:
            found = " and ".join(f"{width}x{height}" for height, width in sizes)
            raise ShapeError(f"the pictures are {found}, and must be of one size; give --size WxH")
        zeros = np.zeros((planes - sum(map(len, samples)), *next(iter(sizes))), np.float32)
        stacked = np.concatenate([*samples, zeros])
        return stacked[None] if self.batched else stacked


def find_group(network: Module, recipe: Recipe, count: int) -> Group | None:
    """How `count` pictures go into the network, or None if it does not take several.

    One picture is enough for a network that looks at it in several ways. `recipe.output` is None
    where the kind is open.
    """
    if network.findModules("nn.NoiseFill"):  # Its planes are masks or noise, as in neural-doodle.
        return None
    counts = dict.fromkeys(number for number in (count, *_USUAL_COUNTS) if number > 1)
    for form in itertools.chain.from_iterable(_forms(network, recipe, one) for one in counts):
        if outcome := _tried(network, form):
            break
    else:
        return None
    wanted, family = len(form.samples), _family_of(form, outcome)
    has_one_subject = family == "colornet" or len({one[1:] for one in form.samples}) > 1
    if count != wanted and not (count == 1 and has_one_subject):
        raise RecipeError(
            f"the model takes {wanted} pictures together, not {count}; give {wanted} files, "
            f"or {wanted} folders whose files match by name"
        )
    notes = [f"the model takes {wanted} pictures, as {_in_words(form)}"]
    if family and not recipe.name:
        notes.insert(0, f"recipe: {family}, assumed from the network's inputs and outputs")
        own = {name: value for name, value in recipe.to_table().items() if name != "version"}
        recipe = read_recipe(family).changed(own)
    elif (recipe.range, recipe.mean, recipe.std) == (None, None, None):
        notes.append("nothing in the file says how it was trained, so values in 0..1 are assumed")
    return _group(network, recipe, form, outcome, notes)


def _group(
    network: Module, recipe: Recipe, form: _Form, outcome: Outcome, notes: list[str]
) -> Group:
    steps = _steps_of(network, form)
    places = range(len(form.samples))
    lead = max(places, key=lambda place: (place in steps, math.prod(form.samples[place][1:])))
    output = probing.item_of(outcome.shapes, recipe.item)
    shape = None if isinstance(output, list) else probing.one_sample(output).shape
    kind = recipe.output or probing.kind_of(
        form.samples[lead], shape, outcome.ending, len(recipe.labels)
    )
    if kind == "mask" and not (recipe.output or recipe.labels or "softmax" in str(outcome.ending)):
        kind = "array"  # Flow, disparities or matching costs are likelier.

    def recipe_for(place: int) -> Recipe:
        planes, height, width = form.samples[place]
        own: dict[str, Any] = {"output": kind, "extra_channels": 0, "tile": 0}
        if planes == 1 or recipe.colour is None:
            own["colour"] = "y" if planes == 1 else "rgb"
        if planes == 1 and any(sample[0] == 3 for sample in form.samples):  # such as a mask
            own |= {"range": None, "mean": None, "std": None}
        if place in steps:
            own["multiple"] = recipe.multiple or steps[place]
        elif recipe.fixed_size != (height, width):
            own |= {"size": f"{width}x{height}", "crop": None}
        return recipe.changed(own)

    recipes = tuple(map(recipe_for, places))
    described = dict.fromkeys(line for one in recipes for line in describe(one)[:-1])
    lines = (*notes, *described, describe(recipes[lead])[-1])
    return Group(recipes, lead, outcome.ending in ("softmax", "sigmoid"), lines, form)


def _forms(network: Module, recipe: Recipe, count: int) -> Iterator[_Form]:
    """The likeliest first."""
    layers = network.listModules()
    taken = {vars(layer).get("nInputPlane") for layer in layers} - {None}
    channels = [colour.channel_count(recipe.colour)] if recipe.colour else [3, 1]
    flat = [layer.weight.shape[1] for layer in layers if isinstance(layer, Linear)][:2]
    squares = (math.isqrt(size // planes) for size in flat for planes in channels)
    sizes = [(side, side) for side in dict.fromkeys([*_USUAL_SIDES, *filter(None, squares)])]
    sizes = [recipe.fixed_size] if recipe.fixed_size else sizes

    first = probing.input_planes(network)
    stacked = _split(first - recipe.extra_channels, count) if first else None
    if stacked:
        for size, batched in itertools.product(sizes, (True, False)):
            yield _Form(tuple((planes, *size) for planes in stacked), batched, first)

    tables = [(planes,) * count for planes in channels if planes in taken or not taken]
    tables += [stacked] if stacked and stacked not in tables else []
    tables += [(3, 1), (1, 3)] if count == 2 and {1, 3} <= taken else []
    arrangements: list[tuple[tuple[int, int], ...]] = [(size,) * count for size in sizes]
    if count == 2 and flat and taken:  # One branch may see the whole, and the other the detail.
        arrangements += itertools.permutations(sizes, 2)
    for chosen, table, batched in itertools.product(arrangements, tables, (True, False)):
        samples = ((planes, *size) for planes, size in zip(table, chosen, strict=True))
        yield _Form(tuple(samples), batched, None)


def _split(planes: int, count: int) -> tuple[int, ...] | None:
    """The channels of each picture, colour before grey. Two frames may leave room for a flow."""
    if (planes, count) == (6 + _FLOW_PLANES, 2):
        return 3, 3
    in_colour, left = divmod(planes - count, 2)
    if left or not 0 <= in_colour <= count or planes == 3:  # Three planes are one RGB picture.
        return None
    return (3,) * in_colour + (1,) * (count - in_colour)


def _tried(network: Module, form: _Form) -> Outcome | None:
    with contextlib.suppress(T7Error):
        outcome = probing.try_shape(network, form.shapes())
        # A View takes an input of the wrong size for a longer batch.
        if form.batched and any(one.ndim > 1 and len(one) > 1 for one in leaves(outcome.shapes)):
            return None
        return None if _ignores_last(network, form, outcome) else outcome
    return None


def _ignores_last(network: Module, form: _Form, outcome: Outcome) -> bool:
    """As a ParallelTable does with inputs that it has no branch for."""
    if form.stacked_planes or len(form.samples) < 3:
        return False
    with contextlib.suppress(T7Error):
        without = probing.try_shape(network, [*form.shapes()[:-1], (1,)])
        shapes = ([one.shape for one in leaves(each.shapes)] for each in (outcome, without))
        return next(shapes) == next(shapes)
    return False


def _steps_of(network: Module, form: _Form) -> dict[int, int]:
    """For each picture whose size is free, the step between the sizes that work."""
    places = range(len(form.samples))

    def step_for(grown: Sequence[int]) -> int | None:
        if not _tried(network, form.grown(grown, _STEPS[-1])):  # A stride hides a small step.
            return None
        return next(step for step in _STEPS if _tried(network, form.grown(grown, step)))

    if len({sample[1:] for sample in form.samples}) == 1 and (step := step_for(places)):
        return dict.fromkeys(places, step)
    alone = {} if form.stacked_planes else {place: step_for([place]) for place in places}
    return {place: step for place, step in alone.items() if step}


def _family_of(form: _Form, outcome: Outcome) -> str | None:
    if isinstance(outcome.shapes, list) or probing.one_sample(outcome.shapes).shape[:-2] != (2,):
        return None
    channels = [sample[0] for sample in form.samples]
    if channels == [3, 3] and form.stacked_planes == 6 + _FLOW_PLANES:
        return "spynet"
    is_colornet = channels == [1, 1] and not form.stacked_planes and outcome.ending == "sigmoid"
    return "colornet" if is_colornet else None


def _in_words(form: _Form) -> str:
    if not form.stacked_planes:
        return "a table of inputs"
    zeros = form.stacked_planes - sum(sample[0] for sample in form.samples)
    return f"{form.stacked_planes} stacked planes" + (f", the last {zeros} zeros" if zeros else "")
