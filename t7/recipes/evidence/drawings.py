"""Pictures to try a network on. They are drawn, the same each time, as (N, C, H, W) in 0..1."""

import math

import numpy as np
from PIL import Image, ImageDraw

from t7.data import resizing
from t7.data.resizing import Size
from t7.recipes.evidence.conventions import IMAGENET, MNIST, DataSet

CONTRAST = 0.25
"""The deviation of a scene's pixels."""

_ZOOM = 2  # Shapes are drawn this much larger and averaged down, for soft edges.
_LEAVES_PER_PIXEL = 0.08
_LARGEST_SCENE = 128  # Larger ones are enlarged from this, as drawing is slow.

# Each digit's strokes, as corners on a grid of 10 by 10 that are then rounded off.
_STROKES = (
    "50 12 18 59 88 82 50 31",
    "50 55 59",
    "12 30 80 84 29 19 19 58 99",
    "21 50 81 83 44 44 95 98 59 18",
    "30 15 15 56 95|70 75 79",
    "90 30 30 24 24 74 97 69 18",
    "70 32 17 39 88 85 45 27",
    "10 50 90 90 65 49",
    "71 40 12 44 87 59 18 45 82 71",
    "81 40 12 25 74 81 81 75 69",
)


def scenes(count: int, channels: int, size: Size) -> np.ndarray:
    """Overlapping discs of all sizes: the "dead leaves" model, which has photos' statistics."""
    random = np.random.default_rng(0)
    side = min(max(*size, 16), _LARGEST_SCENE)
    pictures = np.stack([_leaves(random, side) for _ in range(count)])
    pictures = pictures if channels == 3 else pictures.mean(1, keepdims=True)
    pictures -= pictures.mean((0, 2, 3), keepdims=True)
    pictures *= CONTRAST / pictures.std()
    pictures += np.reshape(IMAGENET.mean if channels == 3 else 0.45, (-1, 1, 1))
    return resizing.scale(pictures.clip(0, 1), size)


def _leaves(random: np.random.Generator, side: int) -> np.ndarray:
    count, canvas = math.ceil(_LEAVES_PER_PIXEL * side * side), side * _ZOOM
    radii = _ZOOM * 1.5 / np.sqrt(random.uniform((3 / side) ** 2, 1, count))
    radii[:8] = canvas / 2
    centres = random.uniform(0, canvas, (count, 2))
    tints = np.array([[1, 1, 1], [0.35, 0, -0.35], [-0.07, 0.14, -0.07]])
    levels = random.normal(size=(count, 3)) + random.normal(size=3) * 0.6
    colours = (128 + 45 * levels @ tints).clip(0, 255).astype(int)
    image = Image.new("RGB", (canvas, canvas), "grey")
    draw = ImageDraw.Draw(image)
    boxes = np.hstack([centres - radii[:, None], centres + radii[:, None]])
    for box, colour in zip(boxes.tolist(), colours.tolist(), strict=True):
        draw.ellipse(box, tuple(colour))
    pixels = np.asarray(image.reduce(_ZOOM), np.float32).transpose(2, 0, 1)
    return (pixels + 2 * random.standard_normal((side, side), np.float32)) / 255


def white_noise(shape: tuple[int, ...]) -> np.ndarray:
    return 0.45 + CONTRAST * np.random.default_rng(0).standard_normal(shape, np.float32)


def digits(count: int, size: Size) -> np.ndarray:
    """0 to 9, over and over, in changing hands: light on dark and centred, as MNIST's are."""
    random = np.random.default_rng(0)
    pictures = np.stack([_digit(random, _STROKES[number % 10]) for number in range(count)])
    return resizing.scale(pictures[:, None], size)


def _digit(random: np.random.Generator, strokes: str) -> np.ndarray:
    zoom = 2 * _ZOOM
    image = Image.new("L", (28 * zoom, 28 * zoom))
    hand = np.array([[random.uniform(1.1, 1.8), 0], [random.normal(-0.3, 0.35), 2]])
    pen = round(zoom * random.uniform(2, 3.4))
    for stroke in strokes.split("|"):
        points = np.array([divmod(int(corner), 10) for corner in stroke.split()]) - 4.5
        points = (points + random.normal(0, 0.35, points.shape)) @ hand
        for _ in range(2):  # Chaikin's corner cutting
            cuts = points[:-1, None] + np.diff(points, axis=0)[:, None] * [[0.25], [0.75]]
            points = np.vstack([points[0], *cuts, points[-1]])
        ImageDraw.Draw(image).line(((points + 14) * zoom).ravel().tolist(), 255, pen, "curve")
    ink = np.asarray(image.reduce(zoom), np.float32) / 255
    centre = [np.average(np.arange(28), weights=ink.sum(axis)) for axis in (1, 0)]
    return np.roll(ink, [round(14 - one) for one in centre], (0, 1))


def typical_of(data: DataSet, count: int, sample: tuple[int, ...]) -> np.ndarray:
    """Pictures like a data set's."""
    size = sample[1], sample[2]
    return digits(count, size) if data is MNIST else scenes(count, sample[0], size)
