"""The errors that a file or an input can cause."""

# What a stored field of the wrong kind raises, in code that takes it for the right one.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError, ArithmeticError)


class T7Error(Exception):
    """Base of every error that a file or an input can cause."""


class ShapeError(T7Error):
    """An op or a layer was given sizes that it cannot work on."""


class LimitError(T7Error):
    """A file or a layer asks for more than `t7.limits` allows."""


class FormatError(T7Error):
    """A file is not a sound Torch7 file, or a value cannot be stored in one."""


class FileError(T7Error, OSError):
    """The system could not open, read or write a file."""


class MissingFileError(FileError, FileNotFoundError):
    """A file or its folder does not exist."""
