"""Results go to standard output; progress and notes go to standard error."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import typer
from rich.cells import cell_len

from t7.errors import T7Error
from t7.text import printable

FOUND_DIFFERENCE, BAD_INPUT, INTERRUPTED, READER_LEFT = 1, 2, 130, 141  # exit statuses
_WIDEST_ALIGNED = 90


def note(message: str) -> None:
    """One line, whatever names and texts it quotes."""
    print(printable(message), file=sys.stderr)


def note_error(error: T7Error | str) -> None:
    """An error, or its `str`, whose only line breaks are its own."""
    for line in f"error: {error}".split("\n"):
        note(line)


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


def columns(rows: Sequence[Sequence[str]], alignments: str) -> Iterator[str]:
    """Plain lines, never wrapped or cut as a rich table's are, so that grep works on them."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(max(map(cell_len, part)), _WIDEST_ALIGNED) for part in zip(*cells, strict=True)]
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        parts = zip(row, gaps, alignments, strict=True)
        yield "  ".join(c + gap if side == "<" else gap + c for c, gap, side in parts).rstrip()
