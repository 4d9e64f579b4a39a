"""Random changes to training pictures. A target picture or mask moves with its input."""

from collections.abc import Callable, Sequence

import numpy as np

Planes = Sequence[np.ndarray]  # the input, then any target, whose sides are a multiple of its own
_LARGEST_SHIFT = 1 / 10  # of a side
_LARGEST_LIGHT_CHANGE = 0.2


def _flip(planes: Planes, rng: np.random.Generator) -> Planes:
    return [plane[..., ::-1] for plane in planes] if rng.integers(2) else planes


def _turn(planes: Planes, rng: np.random.Generator) -> Planes:
    quarters = int(rng.integers(4))
    return [np.rot90(plane, quarters, axes=(-2, -1)) for plane in planes]


def _shift(planes: Planes, rng: np.random.Generator) -> Planes:
    for axis in (-2, -1):
        side = planes[0].shape[axis]
        distance = round(rng.uniform(-1, 1) * _LARGEST_SHIFT * side)
        planes = [
            plane.take(np.arange(length) + distance * length // side, axis, mode="clip")
            for plane, length in ((plane, plane.shape[axis]) for plane in planes)
        ]
    return planes


def _light(planes: Planes, rng: np.random.Generator) -> Planes:
    gain = 1 + rng.uniform(-1, 1) * _LARGEST_LIGHT_CHANGE
    return [(plane * gain).clip(0, 1) if plane.dtype.kind == "f" else plane for plane in planes]


AUGMENTATIONS: dict[str, Callable[[Planes, np.random.Generator], Planes]] = {
    "flip": _flip,
    "turn": _turn,
    "shift": _shift,
    "light": _light,
}


def augmented(planes: Planes, names: Sequence[str], rng: np.random.Generator | None) -> Planes:
    """Validation passes no generator, and gets its pictures as they are."""
    for name in names:
        planes = planes if rng is None else AUGMENTATIONS[name](planes, rng)
    return planes
