"""Colour spaces, with torch/image's constants. RGB is in 0..1, and nothing is clamped."""

from collections.abc import Callable
from functools import partial

import numpy as np

from t7.errors import ShapeError, T7Error
from t7.limits import require_memory

_Conversion = Callable[[np.ndarray], np.ndarray]
"""From one array of (channels, pixels) to another."""

_CHUNK = 2**14  # Pixels converted at a time, within the cache and on one of BLAS's threads.

_RGB_TO_YUV = np.array(
    [[0.299, 0.587, 0.114], [-0.14713, -0.28886, 0.436], [0.615, -0.51499, -0.10001]]
)
_YUV_TO_RGB = np.array([[1, 0, 1.13983], [1, -0.39465, -0.58060], [1, 2.03211, 0]])
_D65 = np.array([0.950456, 1, 1.088754])
_LINEAR_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_XYZ_TO_LINEAR = np.array(
    [
        [3.2404542, -1.5371385, -0.4985314],
        [-0.9692660, 1.8760108, 0.0415560],
        [0.0556434, -0.2040259, 1.0572252],
    ]
)
_CIE_KNEE, _CIE_SLOPE = 216 / 24389, 24389 / 27


def from_rgb(image: np.ndarray, space: str) -> np.ndarray:
    """An RGB image of (3, H, W) in one of `SPACES`. `y`, and Lab's `l`, have one channel."""
    return _convert(image, _conversions(space)[0], 3, channel_count(space))


def to_rgb(image: np.ndarray, space: str) -> np.ndarray:
    """The way back from `from_rgb`."""
    return _convert(image, _conversions(space)[1], channel_count(space), 3)


def channel_count(space: str) -> int:
    return 1 if space in ("y", "l") else 3


def _conversions(space: str) -> tuple[_Conversion, _Conversion]:
    if space not in _CONVERSIONS:
        raise T7Error(f"unknown colour space {space!r}: choose from {', '.join(SPACES)}")
    return _CONVERSIONS[space]


def _convert(image: np.ndarray, conversion: _Conversion, takes: int, gives: int) -> np.ndarray:
    if image.ndim != 3 or len(image) != takes:
        raise ShapeError(f"expected an image of shape ({takes}, H, W), got shape {image.shape}")
    pixels = image.reshape(takes, -1).astype(np.result_type(image.dtype, np.float32), copy=False)
    require_memory(gives * pixels[0].nbytes, "the picture")
    result = np.empty((gives, pixels.shape[1]), pixels.dtype)
    # np.where computes both branches, and the one that it drops may be undefined.
    with np.errstate(invalid="ignore", divide="ignore"):
        for start in range(0, pixels.shape[1], _CHUNK):
            result[:, start : start + _CHUNK] = conversion(pixels[:, start : start + _CHUNK])
    return result.reshape(gives, *image.shape[1:])


def _mix(matrix: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    return matrix.astype(pixels.dtype) @ pixels


def _rgb_to_lab(rgb: np.ndarray) -> np.ndarray:
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = _mix(_LINEAR_TO_XYZ / _D65[:, None], linear)
    x, y, z = np.where(xyz > _CIE_KNEE, np.cbrt(xyz), (_CIE_SLOPE * xyz + 16) / 116)
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def _lab_to_rgb(lab: np.ndarray) -> np.ndarray:
    y = (lab[0] + 16) / 116
    roots = np.stack([y + lab[1] / 500, y, y - lab[2] / 200])
    cubes = roots * roots * roots
    xyz = np.where(cubes > _CIE_KNEE, cubes, (116 * roots - 16) / _CIE_SLOPE)
    linear = _mix(_XYZ_TO_LINEAR * _D65, xyz)
    return np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)


def _hue_high_chroma(rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The hue in turns, the largest channel, and its lead over the smallest."""
    red, green, blue = rgb
    high = rgb.max(axis=0)
    chroma = high - rgb.min(axis=0)
    sixths = np.select(
        [chroma == 0, high == red, high == green],
        [0, (green - blue) / chroma, (blue - red) / chroma + 2],
        (red - green) / chroma + 4,
    )
    return _within_a_turn(sixths / 6), high, chroma


def _hue_to_rgb(hue: np.ndarray, high: np.ndarray, chroma: np.ndarray) -> np.ndarray:
    """A channel is highest within a sixth of a turn of its primary, and lowest beyond a third."""
    primaries = np.arange(3, dtype=hue.dtype)[:, None] / 3
    distance = np.abs(_within_a_turn(hue - primaries + 0.5) - 0.5)
    return high - chroma * (6 * distance - 1).clip(0, 1)


def _within_a_turn(turns: np.ndarray) -> np.ndarray:
    return turns - np.floor(turns)


def _rgb_to_hsv(rgb: np.ndarray) -> np.ndarray:
    hue, high, chroma = _hue_high_chroma(rgb)
    return np.stack([hue, np.where(chroma == 0, 0, chroma / high), high])


def _hsv_to_rgb(hsv: np.ndarray) -> np.ndarray:
    hue, saturation, value = hsv
    return _hue_to_rgb(hue, value, value * saturation)


def _rgb_to_hsl(rgb: np.ndarray) -> np.ndarray:
    hue, high, chroma = _hue_high_chroma(rgb)
    lightness = high - chroma / 2
    saturation = np.where(chroma == 0, 0, chroma / (2 * np.minimum(lightness, 1 - lightness)))
    return np.stack([hue, saturation, lightness])


def _hsl_to_rgb(hsl: np.ndarray) -> np.ndarray:
    hue, saturation, lightness = hsl
    chroma = 2 * saturation * np.minimum(lightness, 1 - lightness)
    return _hue_to_rgb(hue, lightness + chroma / 2, chroma)


_CONVERSIONS: dict[str, tuple[_Conversion, _Conversion]] = {
    "rgb": (np.asarray, np.asarray),
    "bgr": (np.flipud, np.flipud),
    "y": (partial(_mix, _RGB_TO_YUV[:1]), partial(_mix, _YUV_TO_RGB[:, :1])),
    "yuv": (partial(_mix, _RGB_TO_YUV), partial(_mix, _YUV_TO_RGB)),
    "lab": (_rgb_to_lab, _lab_to_rgb),
    "l": (lambda rgb: _rgb_to_lab(rgb)[:1], lambda x: _lab_to_rgb(np.pad(x, [(0, 2), (0, 0)]))),
    "hsv": (_rgb_to_hsv, _hsv_to_rgb),
    "hsl": (_rgb_to_hsl, _hsl_to_rgb),
}
SPACES = tuple(_CONVERSIONS)
