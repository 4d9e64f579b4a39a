"""`t7 convert`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from t7.cli import options
from t7.cli.console import note
from t7.errors import T7Error
from t7.loaders.modules import Skipped
from t7.loaders.saving import resave


class Request(NamedTuple):
    source: Path
    target: Path
    key: str | None
    skips: Sequence[str]
    shapes: list[tuple[int, ...]]
    ascii: bool
    gradients: bool


def _to_torch7(request: Request) -> None:
    skipped = Skipped(request.skips)
    source, target, key, *_ = request
    resave(source, target, key, ascii=request.ascii, gradients=request.gradients, skipped=skipped)
    options.note_skips(skipped)


# How to write each extension. A writer imports what it needs when it is called.
WRITERS: dict[str, Callable[[Request], None]] = {
    ".t7": _to_torch7,
    ".net": _to_torch7,
    ".th": _to_torch7,
}


def convert(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A Torch7 file.")],
    target: Annotated[
        Path, typer.Argument(metavar="OUT", help=f"Its extension picks: {', '.join(WRITERS)}.")
    ],
    input_shape: options.InputShapes = None,
    key: options.Key = None,
    plugin: options.Plugins = None,
    skip: options.Skips = None,
    ascii: Annotated[bool, typer.Option("--ascii", help="Write Torch7's text format.")] = False,
    no_gradients: Annotated[
        bool,
        typer.Option(
            "--no-gradients", help="Halve a Torch7 file. Torch7 can then run it, but not train it."
        ),
    ] = False,
) -> None:
    """Write a model in another format, or as a small, clean Torch7 file for the CPU."""
    write = WRITERS.get(target.suffix.lower())
    if write is None:
        raise T7Error(f"{target}: the extension picks the format; use one of {', '.join(WRITERS)}")
    if (ascii or no_gradients) and write is not _to_torch7:
        raise T7Error("--ascii and --no-gradients apply only to Torch7 files")
    options.load_plugins(plugin)
    shapes = options.parse_shapes(input_shape)
    write(Request(source, target, key, skip or (), shapes, ascii, not no_gradients))
    note(f"wrote {target} ({target.stat().st_size:,} bytes)")
