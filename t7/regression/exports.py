"""Holding an ONNX or PyTorch export to the baselines of the model that it came from."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from t7.errors import T7Error
from t7.export import program_writer
from t7.export.trials import failures_of
from t7.files import naming, reading
from t7.recipes.inputs import Space
from t7.recipes.probing import item_of
from t7.recipes.recipe import Recipe
from t7.regression import running
from t7.regression.cases import Case
from t7.regression.compare import Tolerances, compare
from t7.regression.models import Models
from t7.regression.results import CaseResult
from t7.regression.statements import change_in_words, scaling_of
from t7.runtime.nested import leaves, refill
from t7.runtime.ops.base import Array

SUFFIXES = (".onnx", ".pt2")


class Export:
    """An exported file, loaded by its own framework."""

    def __init__(self, path: Path) -> None:
        suffix = path.suffix.lower()
        writer = program_writer(suffix)
        with reading(path) as stream:
            file = stream.read()
        with naming(path), failures_of("PyTorch" if suffix == ".pt2" else "ONNX"):
            entries = _pt2_entries(file) if suffix == ".pt2" else _onnx_entries(file)
            self.recipe = _recipe_of(entries["recipe"]) if "recipe" in entries else None
            self.labels = tuple(json.loads(entries.get("labels", "[]")))
            self._run = writer.loaded(file)

    def __call__(self, input: Any) -> list[Array]:
        """Exports take float32, and a table's tensors one by one."""
        arrays = [np.array(leaf, np.float32, order="C") for leaf in leaves(input)]
        try:
            return self._run(arrays)
        except T7Error:
            with suppress(T7Error):  # Torch7 takes one sample with or without a batch axis
                return self._run([array[None] for array in arrays])
            raise


def _onnx_entries(file: bytes) -> dict[str, Any]:
    import onnx

    return {entry.key: entry.value for entry in onnx.load_from_string(file).metadata_props}


def _pt2_entries(file: bytes) -> dict[str, Any]:
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        names = (name for name in archive.namelist() if "/extra/" in name)
        return {name.rpartition("/")[2]: archive.read(name) for name in names}


def _recipe_of(text: str | bytes) -> Recipe:
    table = json.loads(text)
    for name in ("mean", "std", "output_mean", "output_std"):
        if np.ndim(table.get(name)) == 3:  # one for each pixel
            table[name] = np.array(table[name], np.float32)
    return Recipe.from_table(table)


def check_export(
    case: Case, export: Export, originals: Models, tolerances: Tolerances
) -> CaseResult:
    """Compare the output alone: an export has neither layers nor gradients."""
    if case.criterion is not None:
        return CaseResult(case.name, case.path, status="skip", reason="a loss has no model")
    if not any(map(np.size, leaves(case.output))):
        reason = "the expected output is empty, so there is nothing to compare"
        return CaseResult(case.name, case.path, status="error", reason=reason)
    tolerance = tolerances.for_outputs(single=True)
    result = _replay(case, export, tolerance)
    if not result.passed and (pixels := _in_pixels(case, export)):
        with_recipe = _replay(pixels, export, tolerance)
        if _error(with_recipe) < _error(result):
            case, result = pixels, with_recipe
            result.notes.append("the export scales its input, so it was given the pixels")
    if result.differences and not result.passed and _is_random(case, export, originals):
        reason = "its dropout or noise comes from another generator here"
        return CaseResult(case.name, case.path, status="skip", reason=reason)
    for change in _restatements(case, export):
        result.fail(f"the export's recipe is not the baseline's: {change}")
    return result


def _replay(case: Case, export: Export, tolerance: float) -> CaseResult:
    result, expected = CaseResult(case.name, case.path), list(leaves(case.output))
    try:
        got = export(case.input)
    except T7Error as error:
        result.fail(str(error))
        return result
    if len(got) != len(expected):
        result.fail(f"expected {len(expected)} tensors in the output, got {len(got)}")
        return result
    result.output = refill(case.output, map(_shaped_like, expected, got))
    result.differences = [compare("output", case.output, result.output, tolerance)]
    result.status = "pass" if result.differences[0].passed else "fail"
    return result


def _shaped_like(expected: Any, got: Array) -> Array:
    """An export with a free batch size keeps the axis that Torch7 drops from a batch of one."""
    return got[0] if got.shape == (1, *np.shape(expected)) else got


def _error(result: CaseResult) -> tuple[bool, float]:
    return (False, result.worst.error) if result.worst else (True, 0)


def _in_pixels(case: Case, export: Export) -> Case | None:
    """The case as `t7 convert --with-recipe` leaves it: RGB in 0..1 goes in, and may come out."""
    recipe = case.recipe
    if not (recipe and export.recipe) or np.ndim(case.input) < 3 or recipe.standardize:
        return None
    if scaling_of(export.recipe) not in (scaling_of(Recipe()), scaling_of(Recipe(colour="y"))):
        return None
    with suppress(T7Error, ValueError):
        planes = case.input.reshape(-1, *case.input.shape[-2:])
        values = planes[: len(planes) - recipe.extra_channels]
        pixels = Space.of_input(recipe).decode(values)
        pixels = Space.of_input(export.recipe).encode(pixels)
        output = item_of(case.output, recipe.item)
        if recipe.output == "picture":
            output = output.reshape(-1, *output.shape[-2:]) + (values if recipe.residual else 0)
            output = Space.of_output(recipe).decode(output).clip(0, 1)[None]
        left = export.recipe.changed({"labels": recipe.labels})
        return replace(case, input=pixels[None], output=output, recipe=left)
    return None


def _is_random(case: Case, export: Export, originals: Models) -> bool:
    """Whether both the baseline and the export draw noise."""
    try:
        was_random = running.draws_noise(originals.original(case), case)
    except T7Error:
        was_random = bool(case.mode and case.mode.get("dropout"))
    return was_random and not compare("output", export(case.input), export(case.input), 0).passed


def _restatements(case: Case, export: Export) -> Iterator[str]:
    """Where the export's metadata would mislead its users, apart from what the user set."""
    given, before = case.given or (), case.recipe or case.stated
    labels = before.labels if before and "labels" not in given else ()
    if labels and export.labels not in ((), labels):
        yield change_in_words("labels", labels, export.labels)
    if case.recipe and export.recipe and not {*given} & {*Space._fields}:
        was, now = scaling_of(case.recipe), scaling_of(export.recipe)
        for name in was.differences(now):
            yield change_in_words(name, getattr(was, name), getattr(now, name))
