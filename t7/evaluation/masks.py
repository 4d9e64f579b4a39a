"""Which class each value in a set of masks stands for."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from t7.data.images import read_image, read_mask
from t7.data.lists import Example
from t7.data.resizing import Size
from t7.data.rows import tidy_label
from t7.errors import T7Error
from t7.evaluation.classes import require_among

Colours = Sequence[Sequence[int]]

IGNORED = -1
VOID = 255  # the usual value of pixels that have no class
VALUES_KEY = "mask_values"
"""Where a tuned checkpoint has the value that stood for each of its classes."""

_MASKS_SAMPLED = 20  # the first few may be blank


class Masks(NamedTuple):
    labels: Sequence[str]
    colours: Colours
    """Those that the masks are painted in, if they are not numbered."""

    numbers: Mapping[int, int]
    """The class, counted from 0, of each value that counts."""

    ignored: Collection[int]
    """The classes that get no score."""

    def read(self, path: Path, size: Size) -> np.ndarray:
        """Each pixel's class or IGNORED, for a picture of `size`."""
        mask = _values_in(path, self.colours)
        if mask.shape != size:
            raise T7Error(f"{path}: it is {shown(mask.shape)}, but its picture is {shown(size)}")
        classes = np.full(size, IGNORED)
        for value, number in self.numbers.items():
            if number not in self.ignored:
                classes[mask == value] = number
        return classes


def shown(size: Sequence[int]) -> str:
    return f"{size[1]}x{size[0]}"


def _values_in(path: str | Path, colours: Colours) -> np.ndarray:
    return read_mask(path, np.array(colours) if colours else None)


def colours_if_painted(examples: Sequence[Example], colours: Colours) -> Colours:
    """The colours, if the masks are painted in them rather than numbered."""
    for _, path in examples[:_MASKS_SAMPLED] if colours else ():
        with contextlib.suppress(T7Error):
            _values_in(path, colours)
            if np.ptp(read_image(path).pixels, axis=0).any():
                return colours
    return ()


def count_values(examples: Sequence[Example], colours: Colours) -> Counter[int]:
    """How many pixels have each value. A mask that cannot be read is named when it is used."""
    pixels, errors = Counter[int](), []
    for _, path in examples:
        try:
            values, counts = np.unique(_values_in(path, colours), return_counts=True)
            pixels.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        except T7Error as error:
            errors.append(error)
    if errors and not pixels:
        raise errors[0]
    return pixels


def void_values(ignored: Iterable[str]) -> set[int]:
    """The mask values among what `--ignore` gives."""
    return {int(text) for text in ignored if text.isdecimal()}


def void_classes(ignored: Sequence[str], labels: Sequence[str], values: Sequence[int]) -> set[int]:
    """The classes that `--ignore` gives by name or by value, where `values` has each class's."""
    names, void = [text for text in ignored if not text.isdecimal()], void_values(ignored)
    labels = list(map(tidy_label, labels))
    require_among(names, labels)
    classes = enumerate(zip(labels, values, strict=True))
    return {number for number, (label, value) in classes if label in names or value in void}


def class_values(found: Collection[int], void: Collection[int], named: int, outputs: int) -> range:
    """The value of each class, up to the highest that is `found` and not `void`.

    `named` is how many classes there are known to be, or 0. `outputs` is how many the model has.
    """
    if {*found} == {0, VOID} and VOID not in void and named <= 2:
        return range(0, VOID + 1, VOID)
    classes = {value for value in found if value >= 0 and value != VOID and value not in void}
    highest = max(classes, default=0)
    if highest >= max(named + 1, 8 * len(classes), 64):
        raise T7Error(
            f"the masks hold {len(classes)} values up to {highest}, which are not class numbers; "
            "number the classes from 0, give their colours with --colours, or --ignore a void value"
        )
    if 0 in void:  # It may have an output of its own, or the classes may start after it.
        return range(int(highest == (named or outputs)), highest + 1)
    is_from_zero = 0 in classes or highest < named or not classes  # Torch7's masks count from 1
    return range(0 if is_from_zero else 1, highest + 1)


def extended(values: range, count: int) -> range:
    """To so many classes, of which the last may be in no mask."""
    return range(values.start, values.start + count * values.step, values.step)
