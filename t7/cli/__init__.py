"""The `t7` command. Each subcommand has a file, and imports its machinery only when it runs."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from t7 import __version__
from t7.cli import streams
from t7.cli.bench import bench
from t7.cli.check import check
from t7.cli.console import BAD_INPUT, READER_LEFT, note, note_error
from t7.cli.convert import convert
from t7.cli.diff import diff
from t7.cli.eval import eval
from t7.cli.finetune import finetune
from t7.cli.inspect import inspect
from t7.cli.recipes import recipes
from t7.cli.record import record
from t7.cli.repeats import StrictCommand
from t7.cli.run import run
from t7.cli.warm import warm
from t7.errors import T7Error
from t7.limits import reporting_memory_errors
from t7.text import printable


class _Commands(TyperGroup):
    """Usage errors quote the arguments, which may be any file's name."""

    def make_context(self, *arguments: Any, **settings: Any) -> Any:
        with _printable_usage_errors():
            return super().make_context(*arguments, **settings)

    def invoke(self, context: Any) -> Any:
        with _printable_usage_errors():
            return super().invoke(context)


@contextmanager
def _printable_usage_errors() -> Iterator[None]:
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


for command in (run, recipes, inspect, finetune, eval, record, check, diff, convert, bench, warm):
    app.command(cls=StrictCommand)(command)


def main() -> None:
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
