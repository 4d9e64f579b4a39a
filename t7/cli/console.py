"""Results go to standard output; progress and notes go to standard error."""

import sys

from t7.text import printable

FOUND_DIFFERENCE, BAD_INPUT = 1, 2  # exit statuses


def note(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)
