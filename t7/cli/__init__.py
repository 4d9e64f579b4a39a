"""The `t7` command. Each subcommand has a file, and imports its machinery only when it runs."""

import atexit
import gc
import importlib
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from t7 import __version__
from t7.cli import streams
from t7.cli.console import BAD_INPUT, READER_LEFT, note, note_error
from t7.cli.repeats import StrictCommand
from t7.errors import T7Error
from t7.limits import reporting_memory_errors
from t7.text import printable

_NAMES = [
    "run",
    "recipes",
    "inspect",
    "finetune",
    "eval",
    "record",
    "check",
    "diff",
    "convert",
    "bench",
    "warm",
]


class _Commands(TyperGroup):
    """Builds only the command that is asked for, since building them all slows every start."""

    def list_commands(self, context: Any) -> list[str]:
        return _NAMES

    def get_command(self, context: Any, name: str) -> Any:
        for wanted in [name] if name in _NAMES else _NAMES:  # all, to suggest the nearest
            if wanted not in self.commands:
                alone = typer.Typer(add_completion=False)
                module = importlib.import_module(f"t7.cli.{wanted}")
                alone.command(cls=StrictCommand)(getattr(module, wanted))
                self.commands[wanted] = typer.main.get_command(alone)
        return self.commands.get(name)

    def make_context(self, *arguments: Any, **settings: Any) -> Any:
        with _printable_usage_errors():
            return super().make_context(*arguments, **settings)

    def invoke(self, context: Any) -> Any:
        with _printable_usage_errors():
            return super().invoke(context)


@contextmanager
def _printable_usage_errors() -> Iterator[None]:
    """They quote the arguments, which may be any file's name."""
    try:
        yield
    except Exception as error:  # typer does not export their base class
        if hasattr(error, "format_message") and hasattr(error, "message"):
            error.message = printable(error.message)
        raise


app = typer.Typer(
    cls=_Commands,
    help="Run, fine-tune and regression-test Lua Torch7 models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"t7 {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    atexit.register(gc.freeze)  # or Python's last collections take a twentieth of a short run
    with streams.exiting_on_signals(), streams.guarded_notes(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
        try:
            with streams.guarded_output():
                reporting_memory_errors(app)(prog_name="t7")
        except T7Error as error:
            note_error(error)
            sys.exit(BAD_INPUT)
        except streams.OutputLost as lost:
            if isinstance(lost.cause, BrokenPipeError):  # as in `t7 inspect | head`
                sys.exit(READER_LEFT)
            note(f"error: cannot write to standard output: {lost.cause.strerror or lost.cause}")
            sys.exit(BAD_INPUT)
