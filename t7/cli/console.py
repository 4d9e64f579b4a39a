"""Results go to standard output; progress and notes go to standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from t7.text import printable

FOUND_DIFFERENCE, BAD_INPUT, INTERRUPTED = 1, 2, 130  # exit statuses


def note(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


@contextmanager
def progress_bar(way_to_go_on: str) -> Iterator[Callable[[str, int, int], None]]:
    """Shown only on a terminal. Ctrl-C ends the command with a word on how to go on."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True)
    bar = Progress(
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),  # or rich would take results out of a pipe
    )
    try:
        with bar:
            line = bar.add_task("starting", total=None)
            yield lambda text, done, total: bar.update(
                line, description=text, completed=done, total=total
            )
    except KeyboardInterrupt:
        note(f"interrupted; {way_to_go_on}")
        raise typer.Exit(INTERRUPTED) from None
