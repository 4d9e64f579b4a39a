"""The `t7` command. Each subcommand has a file, and imports its machinery only when it runs."""

import sys

import typer

from t7.cli.console import BAD_INPUT, note
from t7.errors import T7Error

app = typer.Typer(
    help="Run, fine-tune and regression-test Lua Torch7 models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback()
def _before_any_command() -> None:
    pass


def main() -> None:
    try:
        app(prog_name="t7")
    except T7Error as error:
        note(f"error: {error}")
        sys.exit(BAD_INPUT)
