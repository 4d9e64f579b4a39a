"""The `t7` command. Each subcommand has a file, and imports its machinery only when it runs."""

import io
import sys
import warnings
from typing import Annotated

import typer

from t7 import __version__
from t7.cli.bench import bench
from t7.cli.check import check
from t7.cli.console import BAD_INPUT, note
from t7.cli.convert import convert
from t7.cli.finetune import finetune
from t7.cli.inspect import inspect
from t7.cli.recipes import recipes
from t7.cli.record import record
from t7.cli.repeats import StrictCommand
from t7.cli.run import run
from t7.errors import T7Error
from t7.limits import reporting_memory_errors

app = typer.Typer(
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


for command in (run, recipes, inspect, finetune, record, check, convert, bench):
    app.command(cls=StrictCommand)(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's text may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            reporting_memory_errors(app)(prog_name="t7")
    except T7Error as error:
        note(f"error: {error}")
        sys.exit(BAD_INPUT)
