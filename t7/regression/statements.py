"""Noticing that a model's file now states another recipe than when a case was recorded.

A case holds the network's input, so replaying it cannot show a new mean or new class names.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from t7.data import colour
from t7.errors import T7Error
from t7.loaders.loading import Loaded
from t7.recipes import families
from t7.recipes.choosing import RecipeLike
from t7.recipes.describing import in_words
from t7.recipes.inputs import Space
from t7.recipes.library import read_recipe
from t7.recipes.recipe import Recipe, RecipeError
from t7.recipes.stated import statement_of, stored_recipe
from t7.regression import running
from t7.regression.cases import Case
from t7.regression.models import Models
from t7.regression.results import CaseResult
from t7.text import printable

_FOR_PEOPLE = {"description", "key"}
_NEED_THE_PICTURE = {"input", "size", "resample", "crop", "colour", "extra_channels", "multiple"}
_NEED_THE_PICTURE |= {"border", "tile", "standardize"}


def statement_fields(
    loaded: Loaded, used: Recipe, recipe: RecipeLike, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """A case's `stated` and `given`, from the user's recipe and flags and the recipe `used`."""
    given = set(overrides)
    if recipe is not None:
        named = recipe if isinstance(recipe, Recipe) else read_recipe(recipe)
        own = named.to_table().keys() - {"version"}
        given |= own - {"labels"} if "labels" in named.differences(used) else own
    try:
        return {"stated": _stated(loaded, sorted(given)), "given": sorted(given)}
    except RecipeError:  # Only tensors can be recorded from such a file.
        return {}


def compare_statements(case: Case, loaded: Loaded, models: Models, result: CaseResult) -> None:
    """Fail the result if the file under test states otherwise what the user left to it."""
    if not _may_differ(case, models):
        return
    case = _with_statement(case, models)
    try:
        now = _stated(loaded, case.given or [])
    except RecipeError as error:
        if case.recipe:
            result.fail(str(error))
        return
    before = case.recipe or case.stated
    for name in sorted(_changed(case, now)):
        change = change_in_words(name, getattr(before, name), getattr(now, name))
        if _is_left_open(name, now, loaded, models):
            result.notes.append(f"only the network is checked: {change}")
        else:
            result.fail(f"the file's recipe has changed: {change}")


def restated(case: Case, loaded: Loaded, models: Models) -> dict[str, Any]:
    """The fields that bring a case into line with what the file under test states."""
    if not _may_differ(case, models):
        return {}
    case = _with_statement(case, models)
    try:
        now = _stated(loaded, case.given or [])
    except RecipeError:
        if case.recipe:
            raise
        return {}
    names = {name for name in _changed(case, now) if not _is_left_open(name, now, loaded, models)}
    fields = {} if case.stated is None else {"stated": now, "given": case.given or []}
    if case.recipe is None or not names:
        return fields
    recipe = case.recipe.changed({name: getattr(now, name) for name in names})
    is_another_family = "name" in names and stored_recipe(loaded.model, loaded.checkpoint) is None
    if stuck := ["family"] if is_another_family else sorted(names & _NEED_THE_PICTURE):
        raise T7Error(f"its {stuck[0]} has changed, so record it again from the picture")
    switches = running.mode_of(recipe)
    fields |= {"recipe": recipe} | ({"mode": switches} if case.mode else {})
    if scaling_of(recipe) != scaling_of(case.recipe):
        fields["input"] = _rescaled(case.input, case.recipe, recipe)
    return fields


def scaling_of(recipe: Recipe) -> Recipe:
    """Only how it turns colours into numbers, with the defaults spelt out."""
    return Recipe(**Space.of_input(recipe)._asdict())


def change_in_words(name: str, before: Any, now: Any) -> str:
    return f"{name} was {_shown(before)}, and is {_shown(now)}"


def _rescaled(input: np.ndarray, before: Recipe, after: Recipe) -> np.ndarray:
    old, new = Space.of_input(before), Space.of_input(after)
    if old.size or new.size or before.standardize:
        raise T7Error("its scaling cannot be undone, so record it again from the picture")
    count = colour.channel_count(old.colour)
    planes = input.reshape(count + before.extra_channels, 1, -1).copy()
    planes[:count] = new.encode(old.decode(planes[:count]))
    return planes.reshape(input.shape)


def _may_differ(case: Case, models: Models) -> bool:
    is_stated = (case.recipe or case.stated) is not None
    return is_stated and bool(models.other or models.has_changed(case))


def _with_statement(case: Case, models: Models) -> Case:
    """The first cases do not hold what the file stated, but the file may still be at hand."""
    if case.stated is None and case.recipe and (original := models.as_recorded(case)):
        stated = _stated(original, [])
        flags = stated.to_table().keys() & set(stated.differences(case.recipe))
        return replace(case, stated=stated, given=sorted(flags))
    return case


def _is_left_open(name: str, now: Recipe, loaded: Loaded, models: Models) -> bool:
    """A bare network, given in place of a checkpoint, says nothing against its settings."""
    return bool(models.other) and loaded.key is None and name not in now.to_table()


def _changed(case: Case, now: Recipe) -> set[str]:
    used = case.recipe
    changed = set(now.differences(case.stated or Recipe())) - _FOR_PEOPLE - {*(case.given or ())}
    if used is None:  # Tensors are fed as they are.
        return changed & {"labels"}
    if case.stated is None:  # The first cases hold only the recipe that came of file and flags.
        changed &= {"labels", "mean", "std"} if used.labels else {"mean", "std"}
    agreeing = now.to_table().keys() - set(now.differences(used))
    return changed - agreeing  # To state what was assumed before changes nothing.


def _stated(loaded: Loaded, given: list[str]) -> Recipe:
    model, checkpoint, _ = loaded
    recipe = stored_recipe(model, checkpoint)
    if recipe is None:
        family = families.recognise(model, checkpoint)
        recipe = Recipe(name=family.recipe if family and family.firm else "")
    settled = recipe.to_table().keys() - {"labels"}
    return recipe.changed(statement_of(model, checkpoint, {*given, *settled}).settings)


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return in_words(value)
    if isinstance(value, tuple):
        value = ",".join(f"{item:g}" if isinstance(item, float) else str(item) for item in value)
    return printable(f"{value!s:.100}") if value not in (None, "") else "not stated"
