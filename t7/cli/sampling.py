"""`t7 run` on a text model."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from t7.cli import options
from t7.loaders.modules.building import Skipped
from t7.text import printable

if TYPE_CHECKING:
    from t7.running.sampling import TextModel

_PANEL = "Text models: char-rnn and torch-rnn"

Prompt = Annotated[
    str | None,
    typer.Option(metavar="TEXT", rich_help_panel=_PANEL, help="Continue this text."),
]
Length = Annotated[
    int | None,
    typer.Option(
        min=0, metavar="N", show_default="500", rich_help_panel=_PANEL, help="Characters to add."
    ),
]
Temperature = Annotated[
    float | None,
    typer.Option(
        min=0,
        metavar="T",
        show_default="1",
        rich_help_panel=_PANEL,
        help="Lower is more cautious; 0 always takes the likeliest.",
    ),
]


def open_text_model(
    path: Path,
    key: str | None,
    plugins: Sequence[Path] | None,
    skips: Sequence[str] | None,
    device: str | None,
    tf32: bool,
) -> "TextModel":
    from t7.running.sampling import TextModel

    options.load_plugins(plugins)
    skipped = Skipped(skips or ())
    model = TextModel(path, key=key, skipped=skipped, device=device, tf32=tf32)
    options.note_skips(skipped)
    return model


def print_sample(
    model: "TextModel",
    prompt: str | None,
    length: int | None,
    temperature: float | None,
    seed: int | None,
    as_json: bool,
) -> None:
    from t7.running.sampling import DEFAULT_LENGTH

    length = DEFAULT_LENGTH if length is None else length
    pieces = model.stream(prompt or "", length, 1 if temperature is None else temperature, seed)
    if as_json:
        print(json.dumps({"prompt": prompt or "", "text": "".join(pieces)}))
        return
    for piece in pieces:  # lines and tabs stay; all else that a terminal would obey is escaped
        shown = re.sub(r"[^\n\t]+", lambda run: printable(run[0]), piece.replace("\r", ""))
        print(shown, end="", flush=True)
    print()
