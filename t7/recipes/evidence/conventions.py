"""The usual ways of turning pixels into a network's numbers, and how common each is."""

from typing import Any, NamedTuple

import numpy as np

from t7.recipes.inputs import Space

_UNIT, _BYTES = (0.0, 1.0), (0.0, 255.0)
_OTHER_ORDER = 2.5  # the cost of BGR where RGB is usual, and the other way round


class DataSet(NamedTuple):
    """Its mean and deviation, as RGB or grey in 0..1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


IMAGENET = DataSet((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CIFAR = DataSet((0.4914, 0.4824, 0.4467), (0.2471, 0.2435, 0.2616))
MNIST = DataSet((0.1307,), (0.3081,))
GREY_PHOTOS = DataSet((0.449,), (0.226,))


class Convention(NamedTuple):
    name: str
    space: Space
    cost: float = 0.0
    """Before any evidence: the rarer, the higher."""

    is_centred: bool = False
    """Whether the training pictures' own mean was taken off."""

    def line(self) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's gain and offset, from pixels in 0..1."""
        shape = (1 if self.space.colour == "y" else 3, 1, 1)
        gain, offset = (np.broadcast_to(one, shape).ravel() for one in self.space.line(shape))
        return gain, offset

    def encode(self, pictures: np.ndarray) -> np.ndarray:
        """For a batch."""
        gain, offset = (one[:, None, None] for one in self.line())
        return (pictures[:, ::-1] if self.space.colour == "bgr" else pictures) * gain + offset

    def is_near(self, other: "Convention") -> bool:
        """Whether the two differ by less than one picture's brightness does from another's."""
        (gain, offset), (other_gain, other_offset) = self.line(), other.line()
        return (
            self.space.colour == other.space.colour
            and np.allclose(gain, other_gain, rtol=0.2)
            and np.allclose(offset / gain, other_offset / other_gain, atol=0.1)
        )


class Clue(NamedTuple):
    costs: np.ndarray
    """One for each convention."""

    words: str


def data_set_for(sample: tuple[int, ...], output: tuple[int, ...] | None) -> DataSet:
    """The likeliest for a network that takes (C, H, W) and gives `output`."""
    channels, *size = sample
    if channels == 3:
        return CIFAR if size == [32, 32] else IMAGENET
    return MNIST if size == [28, 28] or (size == [32, 32] and output == (10,)) else GREY_PHOTOS


def usual_conventions(data: DataSet) -> list[Convention]:
    """0..1 comes first."""
    colour = "rgb" if len(data.mean) == 3 else "y"
    in_bytes = tuple(round(255 * one, 2) for one in data.mean)

    def space(range: tuple[float, ...], mean: Any = (0.0,), std: Any = (1.0,)) -> Space:
        return Space(colour, range, mean, std)

    usual = [
        Convention("0..1", space(_UNIT)),
        Convention("standardised", space(_UNIT, *data), 0, True),
        Convention("-1..1", space((-1.0, 1.0)), 1),
        Convention("0..255", space(_BYTES), 1),
        Convention("0..1 less a mean", space(_UNIT, data.mean), 1.5, True),
        Convention("0..1 less 0.5", space(_UNIT, (0.5,)), 1),
        Convention("0..255 less 128", space(_BYTES, (128.0,)), 3),
    ]
    less_mean = Convention("0..255 less a mean", space(_BYTES, in_bytes), 1, True)
    if colour == "y":
        return [*usual, less_mean]
    caffe = Space("bgr", _BYTES, (103.939, 116.779, 123.68), (1.0,))
    caffe = caffe if data is IMAGENET else _as_bgr(less_mean).space
    return [
        *usual,
        Convention("BGR 0..255 less a mean", caffe, 1, True),
        less_mean._replace(cost=1 + _OTHER_ORDER),
        *map(_as_bgr, usual),
    ]


def _as_bgr(one: Convention) -> Convention:
    space = Space("bgr", one.space.range, one.space.mean[::-1], one.space.std[::-1])
    return Convention(f"BGR {one.name}", space, one.cost + _OTHER_ORDER, one.is_centred)
