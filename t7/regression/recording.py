"""Making a baseline: the inputs, and what a model computes from them."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from t7.data.folders import IMAGE_SUFFIXES, Found
from t7.data.images import read_image
from t7.errors import T7Error
from t7.files import naming
from t7.limits import limits
from t7.loaders.format import reader
from t7.overwriting import Output
from t7.recipes import inputs
from t7.recipes.choosing import Choice
from t7.recipes.recipe import Recipe
from t7.regression import layers, running
from t7.regression.cases import Case
from t7.regression.checking import read_tensors
from t7.regression.layers import Detail
from t7.regression.models import file_hash
from t7.runtime.module import Module
from t7.runtime.nested import Shapes, input_of, leaves, map_nested
from t7.runtime.ops.base import Array
from t7.runtime.tape import as_array


def record(case: Case, model: Module, detail: Detail, *, gradients: bool = False) -> Case:
    """The case, with all that the model makes of its input in its mode and from its seed."""
    dtype = np.dtype(np.float32) if case.type == running.FLOAT_TYPE else model._floating_type()
    case = replace(case, input=map_nested(lambda item: as_array(item, dtype), case.input))
    with running.seeded(case.seed):
        output, kept = layers.capture(running.prepared(model, case), case.input, detail)
    case = replace(case, output=output, layers=kept)
    if not gradients:
        return case
    case.gradOutput = random_gradient(case)
    with running.seeded(case.seed):
        fields = dict(running.computed_fields(running.prepared(model, case), case))
    return replace(case, **fields)


def random_gradient(case: Case) -> Any:
    """Equal gradients would cancel through a softmax, and hide misplaced elements."""
    source = np.random.default_rng([case.seed or 0, 1])
    return map_nested(lambda y: source.uniform(-1, 1, y.shape).astype(y.dtype), case.output)


def is_finite(case: Case) -> bool:
    results = leaves([case.output, case.gradInput, case.gradParameters])
    return all(np.isfinite(array).all() for array in results if array is not None)


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def file_cases(found: Found, choice: Choice) -> Iterator[Case]:
    """Tensors just as a file holds them, or a picture as the recipe prepares it, tile by tile."""
    name, recipe = found.relative.as_posix(), choice.recipe
    if not is_picture(found.path):
        yield Case(name, read_tensors(found.path), None)
        return
    choice.require_pictures()
    layout, pixels = choice.signature.layout, read_image(found.path).pixels
    with naming(found.path):
        samples = {name: inputs.prepare(recipe, pixels)}
    if recipe.tile:
        rows = inputs.tiles(recipe, samples[name])
        samples = {f"{name}, tile {n}": tile for n, tile in enumerate(itertools.chain(*rows), 1)}
    for title, sample in samples.items():
        yield Case(title, layout.arrange(sample[None]), None, recipe=recipe)


def random_cases(shapes: Sequence[Shapes], count: int, seed: int) -> Iterator[Case]:
    """Inputs spread evenly over 0..1, which logarithms and roots accept too."""
    source = np.random.default_rng([seed, 2])

    def draw(shape: tuple[int, ...]) -> Array:
        limits.check("tensor_bytes", 4 * math.prod(shape), "the input's size in bytes")
        return source.random(shape, np.float32)

    for number in range(1, count + 1):
        yield Case(f"random {number}", input_of(shapes, draw), None)


def run_fields(model: Path, recipe: Recipe, seed: int, float32: bool) -> dict[str, Any]:
    """What a baseline says of how it was made."""
    fields = {"modelHash": file_hash(model), "mode": running.mode_of(recipe), "seed": seed}
    return fields | ({"type": running.FLOAT_TYPE} if float32 else {})


def naming_fields(model: Path, key: str | None, baseline: Path) -> dict[str, Any]:
    """Where the model is, as seen from the baseline, so that the two can move together."""
    target = model.parent.resolve() / model.name  # a link to a model store stays a link
    with suppress(ValueError):  # on another drive
        target = Path(os.path.relpath(target, baseline.resolve().parent))
    return {"modelFile": target.as_posix(), "key": key}


def baseline_output(path: Path, update: bool) -> Output:
    """A baseline is what later runs are held to, so even t7's own is replaced only on request."""
    if update:
        return Output(path, is_baseline)
    return Output(path, advice="give --update to replace a baseline")


def is_baseline(path: Path) -> bool:
    """Unlike cases recorded in Torch7, t7's own state a version and a seed."""
    try:
        tables = reader.read(path)
    except T7Error:
        return False
    return isinstance(tables, list) and all(
        isinstance(table, dict) and {"version", "seed", "input", "output"} <= table.keys()
        for table in tables
    )
