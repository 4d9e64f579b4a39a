"""Recipes in TOML files: those that come with t7, and the user's own."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from t7.data.labels import read_colours, read_labels
from t7.data.rows import read_text
from t7.recipes.recipe import Recipe, RecipeError

SHIPPED = Path(__file__).parent / "shipped"


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def read_recipe(source: str | Path) -> Recipe:
    """A shipped recipe by its name, or the one in a TOML file."""
    names = shipped_names()
    if source in names:
        return _read(SHIPPED / f"{source}.toml")
    if isinstance(source, str) and not source.endswith(".toml") and not Path(source).is_file():
        close = difflib.get_close_matches(source.lower(), names, 1)
        advice = f"did you mean {close[0]}?" if close else "`t7 recipes` lists them"
        raise RecipeError(f"there is no recipe or file named {source!r}; {advice}")
    return _read(Path(source))


def with_files_read(
    settings: Mapping[str, Any], folder: Path = Path(), classes: int | None = None
) -> dict[str, Any]:
    """The settings, with the labels and colours themselves wherever a file was named for them."""
    read = dict(settings)
    if isinstance(settings.get("labels"), str | Path):
        read["labels"] = read_labels(folder / settings["labels"], classes)
    if isinstance(settings.get("colours"), str | Path):
        read["colours"] = read_colours(folder / settings["colours"])
    return read


def _read(path: Path) -> Recipe:
    try:
        table = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise RecipeError(f"{path}: this is not valid TOML: {error}") from None
    if not table:
        raise RecipeError(f"{path}: holds no settings")
    base = table.pop("based_on", None)
    if base is not None and base not in shipped_names():
        raise RecipeError(f"{path}: based_on must be one of {', '.join(shipped_names())}")
    inherited = read_recipe(base).to_table() if base else {}
    own = {"name": path.stem, "description": ""} | with_files_read(table, path.parent)
    return Recipe.from_table(inherited | own, str(path))


def needs_whole_model(recipe: Recipe | str | Path | None, layer: object) -> bool:
    """Whether the output is the last layer's: neither the user nor their recipe names another."""
    if layer or recipe is None:
        return not layer
    return not (recipe if isinstance(recipe, Recipe) else read_recipe(recipe)).layer


def key_for(recipe: Recipe | str | Path | None, key: str | None = None) -> str | None:
    """The checkpoint key to load: `key`, or else the one that the user's recipe names."""
    if key is not None or recipe is None:
        return key
    return (recipe if isinstance(recipe, Recipe) else read_recipe(recipe)).key
