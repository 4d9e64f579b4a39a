"""The flags that choose a recipe and change it, for every command that feeds pictures."""

import functools
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from t7.recipes.recipe import Recipe


def _numbers(text: str) -> Any:
    try:
        return [float(part) for part in text.replace("..", ",").split(",")]
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not numbers separated by commas") from None


def _flag(name: str, kind: Any, help: str, *spellings: str, **options: Any) -> inspect.Parameter:
    option = typer.Option(*spellings, help=help, rich_help_panel="Recipe", **options)
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


_RECIPE = _flag("recipe", str, "A name from `t7 recipes`, or a TOML file.", metavar="NAME|FILE")
_OVERRIDES = (
    _flag("size", str, "WxH, N (longer side), ^N (shorter side), wN (width), *F (factor) or keep."),
    _flag("resample", str, "bilinear, bicubic or simple (nearest)."),
    _flag("crop", str, "Centre crop after resizing: WxH, N for a square, or keep."),
    _flag("colour", str, "Channels: rgb, bgr, y (grey), yuv, lab, l, hsv or hsl."),
    _flag("range", str, "What black and white become, such as 0,255 or -1,1.", metavar="A,B"),
    _flag("mean", str, "Subtracted from each channel, within the range.", metavar="M[,M,M]"),
    _flag("std", str, "Divides each channel, after the mean.", metavar="S[,S,S]"),
    _flag("labels", Path, "A file of class names, in the order of the outputs."),
    _flag("colours", Path, "A file of mask colours: red, green and blue for each class."),
    _flag(
        "batch_statistics",
        bool,
        "Normalise by each picture's own statistics, as in training.",
        "--batch-statistics/--no-batch-statistics",
    ),
    _flag("dropout", bool, "Keep dropout on, as in training.", "--dropout/--no-dropout"),
)
_LISTS_OF_NUMBERS = ("range", "mean", "std")


def with_recipe_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the recipe flags. It declares `recipe` and `overrides`, for `choose`."""
    own = inspect.signature(command, eval_str=True).parameters

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        given = {flag.name: arguments.pop(flag.name) for flag in _OVERRIDES}
        overrides = {
            name: _numbers(value) if name in _LISTS_OF_NUMBERS else value
            for name, value in given.items()
            if value is not None
        }
        command(**arguments, overrides=overrides)

    kept = [parameter for name, parameter in own.items() if name not in ("recipe", "overrides")]
    parameters = [*kept, _RECIPE, *_OVERRIDES]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_flags


def notes_for_tensors(recipe: "Recipe", overrides: dict[str, Any]) -> Iterator[str]:
    """What a recipe and its flags come to when no input is a picture."""
    from t7.recipes.describing import describe

    yield from (line for line in describe(recipe) if line.startswith("mode"))
    for name in sorted(overrides.keys() - {"batch_statistics", "dropout", "labels", "colours"}):
        yield f"--{name} changes nothing: tensors are fed as they are"
