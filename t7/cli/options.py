"""The options that several commands share, and opening a model as they ask."""

import re
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from t7.cli.console import note
from t7.errors import T7Error
from t7.loaders.loading import Loaded, load_checkpoint
from t7.loaders.modules.building import Skipped
from t7.lua import require
from t7.runtime.nested import Shapes, check_table

Key = Annotated[
    str | None,
    typer.Option(
        "--key", metavar="KEY", help="Where the network is in a checkpoint: model, protos.rnn."
    ),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin",
        metavar="PATH",
        exists=True,
        help="The source of the model's own classes: a .lua file, a folder of them, or a Python "
        "file that uses @t7.layer. It is run. Repeatable.",
    ),
]
Skips = Annotated[
    list[str] | None,
    typer.Option("--skip", metavar="CLASS", help="Treat a class as the identity. Repeatable."),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace files that t7 would refuse to replace.")
]
InputShapes = Annotated[
    list[str] | None,
    typer.Option(
        "--input-shape",
        metavar="N,C,H,W",
        help="An input's sizes. Give one for each input, or tables in braces: {{2x4,2x4},2x8}.",
    ),
]


def parse_shapes(texts: Sequence[str] | None) -> list[Shapes]:
    """The shapes of `--input-shape`: 1,3,224,224 or 1x3x224x224, or a table such as {2x4, 2x8}."""
    return [_table(text) if "{" in text else _shape(text) for text in texts or ()]


def _shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[,xX]\s*|\s+", text.strip(" ()[],"))
    if not all(re.fullmatch("0*[1-9][0-9]{0,11}", size) for size in sizes):
        raise T7Error(f"--input-shape takes sizes above 0, such as 1,3,224,224, not {text!r}")
    return tuple(map(int, sizes))


def _table(text: str) -> Shapes:
    tables: list[list[Shapes]] = [[]]  # those that are open, under one for the whole text
    for token in re.findall(r"[{}]|\([^()]*\)|[^{},\s]+", text):
        if token == "{":
            tables.append([])
        elif token != "}":
            tables[-1].append(_shape(token))
        elif len(tables) > 1 and tables[-1]:
            tables[-2].append(tables[-1])
            tables.pop()
        else:
            break
    else:
        if len(tables) == len(tables[0]) == 1:
            check_table(tables[0])
            return tables[0][0]
    raise T7Error(f"--input-shape takes a table such as {{{{2x4,2x4}},2x8}}, not {text!r}")


def load_plugins(plugins: Sequence[Path] | None) -> None:
    for path in plugins or ():
        if path.is_dir() or path.suffix.lower() == ".lua":
            require(path)
            continue
        try:
            runpy.run_path(str(path), run_name=f"t7_plugin_{path.stem}")
        except Exception as error:
            raise T7Error(f"the plugin {path} failed: {type(error).__name__}: {error}") from error


def open_model(
    path: Path,
    key: str | None = None,
    plugins: Sequence[Path] | None = None,
    skips: Sequence[str] | None = None,
    whole: bool = True,
) -> Loaded:
    """The model as `t7.load_model` gives it, with its checkpoint and its key."""
    load_plugins(plugins)
    skipped = Skipped(skips or ())
    loaded = load_checkpoint(path, key, skipped=skipped, whole=whole)
    note_skips(skipped)
    return loaded


def note_skips(skipped: Skipped) -> None:
    for name, count in skipped.counts.items():
        if count:
            note(f"treating {name} as the identity, in {count} place{'s' * (count > 1)}")
        else:
            note(f"--skip {name} changes nothing: the file has no such class")
