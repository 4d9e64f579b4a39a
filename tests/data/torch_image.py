"""Calls of torch/image that were recorded in Torch7."""

from pathlib import Path

from t7.loaders.format.reader import read

_RECORD = read(Path(__file__).with_name("image.t7"))
INPUT = _RECORD["input"]


def recorded(name):
    """The arguments and the output of each call of that function."""
    return [
        (call["arguments"], call["output"]) for call in _RECORD["calls"] if call["name"] == name
    ]
