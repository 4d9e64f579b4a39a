"""Noticing that a model's file now states another recipe than when a case was recorded.

A case holds the network's input, so replaying it cannot show a new mean or new class names.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from t7.loaders.loading import Loaded
from t7.recipes import families
from t7.recipes.choosing import RecipeLike
from t7.recipes.describing import in_words
from t7.recipes.library import read_recipe
from t7.recipes.recipe import Recipe, RecipeError
from t7.recipes.stated import statement_of, stored_recipe
from t7.regression.cases import Case
from t7.regression.models import Models
from t7.regression.results import CaseResult
from t7.text import printable

_FOR_PEOPLE = {"description", "key"}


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
    if (case.recipe or case.stated) is None or not (models.other or models.has_changed(case)):
        return
    if case.stated is None and case.recipe and (original := models.as_recorded(case)):
        stated = _stated(original, [])
        flags = stated.to_table().keys() & set(stated.differences(case.recipe))
        case = replace(case, stated=stated, given=sorted(flags))
    try:
        now = _stated(loaded, case.given or [])
    except RecipeError as error:
        if case.recipe:
            result.fail(str(error))
        return
    before = case.recipe or case.stated
    for name in sorted(_changed(case, now)):
        change = f"{name} was {_shown(getattr(before, name))}, and is {_shown(getattr(now, name))}"
        if models.other and loaded.key is None and name not in now.to_table():
            result.notes.append(f"only the network is checked: {change}")
        else:
            result.fail(f"the file's recipe has changed: {change}")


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
