"""The errors that a file or an input can cause."""

from t7.text import printable

# What a stored field of the wrong kind raises, in code that takes it for the right one.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError, ArithmeticError)


class T7Error(Exception):
    """Base of every error that a file or an input can cause.

    Each argument is a line. A line break within one, as in a file's name, is escaped.
    """

    def __str__(self) -> str:
        return "\n".join(printable(str(line)) for line in self.args)


class ShapeError(T7Error):
    """An op or a layer was given sizes that it cannot work on."""


class LimitError(T7Error):
    """A file or a layer asks for more than `t7.limits` allows."""


class FormatError(T7Error):
    """A file is not a sound Torch7 file, or a value cannot be stored in one."""


class FileError(T7Error, OSError):
    """The system could not open, read or write a file."""


class OverwriteError(FileError, FileExistsError):
    """An output would replace a file that is not an earlier result of t7's."""


class MissingFileError(FileError, FileNotFoundError):
    """A file or its folder does not exist."""
