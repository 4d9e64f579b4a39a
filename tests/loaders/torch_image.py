"""Calls of torch/image that were recorded in Torch7."""

from pathlib import Path

import torchfile

_RECORD = torchfile.load(Path(__file__).with_name("image.t7"), utf8_decode_strings=True)
INPUT = _RECORD["input"]


def recorded(name):
    """The arguments and the output of each call of that function."""
    return [
        (call["arguments"], call["output"]) for call in _RECORD["calls"] if call["name"] == name
    ]
