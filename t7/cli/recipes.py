"""`t7 recipes`: the recipes that come with t7."""

from typing import Annotated

import typer

from t7.text import printable


def recipes(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME|FILE", help="Show what this one does.")
    ] = None,
) -> None:
    """List the recipes: how each well-known family of models wants its pictures."""
    from t7.recipes.describing import describe
    from t7.recipes.library import read_recipe, shipped_names

    if name is None:
        width = max(map(len, shipped_names()))
        lines = [f"{one:{width}}  {read_recipe(one).description}" for one in shipped_names()]
    else:
        recipe = read_recipe(name)
        lines = [": ".join(filter(None, [recipe.name, recipe.description])), *describe(recipe)]
    print("\n".join(map(printable, lines)))
