"""The errors that a file or an input can cause."""


class T7Error(Exception):
    """Base of every error that a file or an input can cause."""


class ShapeError(T7Error):
    """An op or a layer was given sizes that it cannot work on."""


class LimitError(T7Error):
    """A file or a layer asks for more than `t7.limits` allows."""
