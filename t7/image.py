"""torch/image's functions, under their Lua names. See docs/running.md.

An image is an array of (C, H, W) or (H, W): floats in 0..1, or bytes. Widths come before heights,
and x before y, as in Lua. Each function gives a new array, so none takes a `dst`.
"""

import io
from collections.abc import Callable

import numpy as np

from t7.data import colour, images, resizing
from t7.errors import ShapeError, T7Error
from t7.files import PathOrFile, path_or_file, suffix_of

__all__ = [
    "compressJPG", "compressPNG", "crop", "decompress", "decompressJPG", "decompressPNG",
    "gaussian", "gaussian1D", "hflip", "hsl2rgb", "hsv2rgb", "lab2rgb", "load", "rgb2hsl",
    "rgb2hsv", "rgb2lab", "rgb2nrgb", "rgb2y", "rgb2yuv", "save", "scale", "translate", "vflip",
    "yuv2rgb",
]  # fmt: skip

_TYPES = {"float": np.float32, "double": np.float64, "byte": np.uint8}
_CORNERS = {"c": (1, 1), "tl": (0, 0), "tr": (2, 0), "bl": (0, 2), "br": (2, 2)}  # x, y in halves


def load(filename: PathOrFile, depth: int | None = None, tensortype: str = "float") -> np.ndarray:
    """(C, H, W), upright and in sRGB. Without a `depth` of 1 or 3, alpha is the last plane.

    `tensortype` is "float", "double" or "byte".
    """
    if tensortype not in _TYPES:
        raise T7Error(f"tensortype is one of {', '.join(_TYPES)}, not {tensortype!r}")
    picture = images.read_image(path_or_file(filename, "read"), depth)
    planes = picture.pixels
    if depth is None and picture.alpha is not None:
        planes = np.concatenate([planes, picture.alpha])
    if tensortype == "byte":
        return images.as_bytes(planes)
    if tensortype == "double" and picture.samples.dtype == np.uint8:
        return images.as_bytes(planes) / 255
    return planes.astype(_TYPES[tensortype], copy=False)


def decompress(
    tensor: bytes | np.ndarray, depth: int | None = None, tensortype: str = "float"
) -> np.ndarray:
    """`load`, from the bytes of a file."""
    is_bytes = isinstance(tensor, np.ndarray) and tensor.dtype == np.uint8
    if not (is_bytes or isinstance(tensor, bytes | bytearray | memoryview)):
        raise T7Error(f"expected the bytes of a picture's file, not {type(tensor).__name__}")
    return load(io.BytesIO(bytes(tensor)), depth, tensortype)


decompressJPG = decompressPNG = decompress


def save(filename: PathOrFile, tensor: np.ndarray, format: str | None = None) -> None:
    """Values beyond 0..1 are clamped. The second of 2 planes, or the fourth of 4, is alpha."""
    extension = suffix_of(path_or_file(filename, "write"), format)
    images.write_image(filename, *_with_alpha(tensor), extension=extension)


def compressJPG(tensor: np.ndarray, quality: int = 75) -> np.ndarray:
    """The bytes of a JPEG file."""
    return _compressed(tensor, "JPEG", quality=quality, subsampling=-1)


def compressPNG(tensor: np.ndarray) -> np.ndarray:
    """The bytes of a PNG file."""
    return _compressed(tensor, "PNG")


def scale(
    src: np.ndarray, width: float | str, height: float | str | None = None, mode: str = "bilinear"
) -> np.ndarray:
    """`scale(src, width, height[, mode])`, or `scale(src, size[, mode])`.

    A size is N (the longer side), "^N" (the shorter), "WxH", "*F" or "*N/D".
    The modes are "bilinear", "bicubic" and "simple".
    """
    src = _checked(src)
    size: resizing.Size | str
    if height is None or isinstance(height, str):
        size, mode = str(width), height or mode
    else:
        size = max(int(height), 1), max(int(width), 1)
    return _like(src, resizing.scale(src, size, mode))


def crop(src: np.ndarray, *box: float | str) -> np.ndarray:
    """`crop(src, x1, y1, x2, y2)`, or `crop(src, where, width, height)`.

    Places count from 0, and (x2, y2) is left out. `where` is "c" for the centre, or a corner:
    "tl", "tr", "bl" or "br".
    """
    src = _checked(src)
    rows, columns = src.shape[-2:]
    if len(box) == 3 and isinstance(box[0], str) and box[0] in _CORNERS:
        (across, down), width, height = _CORNERS[box[0]], int(box[1]), int(box[2])
        left, top = (columns - width) * across // 2, (rows - height) * down // 2
    elif len(box) == 4 and not any(isinstance(edge, str) for edge in box):
        x1, y1, x2, y2 = map(float, box)
        left, top, width, height = int(x1), int(y1), int(x2 - x1), int(y2 - y1)
    else:
        raise T7Error(f"crop takes x1, y1, x2, y2; or one of {', '.join(_CORNERS)}, width, height")
    if not (0 <= left < left + width <= columns and 0 <= top < top + height <= rows):
        raise ShapeError(f"{width}x{height} at ({left}, {top}) is not inside {columns}x{rows}")
    return src[..., top : top + height, left : left + width].copy()


def hflip(src: np.ndarray) -> np.ndarray:
    """Left for right."""
    return _checked(src)[..., ::-1].copy()


def vflip(src: np.ndarray) -> np.ndarray:
    """Top for bottom."""
    return _checked(src)[..., ::-1, :].copy()


def translate(src: np.ndarray, x: int, y: int) -> np.ndarray:
    """Moved right by x and down by y. What is uncovered is black."""
    moved, x, y = np.roll(_checked(src), (int(y), int(x)), (-2, -1)), int(x), int(y)
    moved[..., slice(y) if y >= 0 else slice(y, None), :] = 0
    moved[..., slice(x) if x >= 0 else slice(x, None)] = 0
    return moved


def rgb2y(src: np.ndarray) -> np.ndarray:
    """The luminance, as (1, H, W)."""
    return _converted(src, colour.from_rgb, "y")


def rgb2yuv(src: np.ndarray) -> np.ndarray:
    """Y is in 0..1, and U and V lie on both sides of 0."""
    return _converted(src, colour.from_rgb, "yuv")


def yuv2rgb(src: np.ndarray) -> np.ndarray:
    """The way back from `rgb2yuv`."""
    return _converted(src, colour.to_rgb, "yuv")


def rgb2lab(src: np.ndarray) -> np.ndarray:
    """L is in 0..100, and a and b lie on both sides of 0."""
    return _converted(src, colour.from_rgb, "lab")


def lab2rgb(src: np.ndarray) -> np.ndarray:
    """The way back from `rgb2lab`."""
    return _converted(src, colour.to_rgb, "lab")


def rgb2hsv(src: np.ndarray) -> np.ndarray:
    """Hue, saturation and value, each in 0..1."""
    return _converted(src, colour.from_rgb, "hsv")


def hsv2rgb(src: np.ndarray) -> np.ndarray:
    """The way back from `rgb2hsv`."""
    return _converted(src, colour.to_rgb, "hsv")


def rgb2hsl(src: np.ndarray) -> np.ndarray:
    """Hue, saturation and lightness, each in 0..1."""
    return _converted(src, colour.from_rgb, "hsl")


def hsl2rgb(src: np.ndarray) -> np.ndarray:
    """The way back from `rgb2hsl`."""
    return _converted(src, colour.to_rgb, "hsl")


def rgb2nrgb(src: np.ndarray) -> np.ndarray:
    """Each channel's share of the three."""
    rgb = colour.from_rgb(_floating(src, "normalised RGB"), "rgb")
    return rgb / (rgb.sum(axis=0) + 1e-6)


def gaussian1D(
    size: int = 3,
    sigma: float = 0.25,
    amplitude: float = 1,
    normalize: bool = False,
    mean: float = 0.5,
) -> np.ndarray:
    """A kernel, as for nn.SpatialContrastiveNormalization. `sigma` and `mean` are in sizes."""
    distances = (np.arange(size) + 0.5 - mean * size) / (sigma * size)
    bell = np.exp(-(distances**2) / 2)
    return bell / bell.sum() if normalize else amplitude * bell


def gaussian(
    size: int = 3, sigma: float = 0.25, amplitude: float = 1, normalize: bool = False
) -> np.ndarray:
    """A square kernel. `sigma` is in sizes."""
    bell = gaussian1D(size, sigma, normalize=normalize)
    return np.outer(bell, bell) * (1 if normalize else amplitude)


def _checked(src: np.ndarray) -> np.ndarray:
    if not isinstance(src, np.ndarray) or src.dtype.kind not in "biuf":
        raise T7Error(f"an image is an array of numbers, not {type(src).__name__}")
    if src.ndim not in (2, 3):
        raise ShapeError(f"an image has the shape (C, H, W) or (H, W), not {src.shape}")
    return src


def _floating(src: np.ndarray, space: str) -> np.ndarray:
    if _checked(src).dtype.kind != "f":
        raise T7Error(f"whole numbers cannot hold {space}; give floats, with RGB in 0..1")
    return src


def _converted(
    src: np.ndarray, convert: Callable[[np.ndarray, str], np.ndarray], space: str
) -> np.ndarray:
    if _checked(src).dtype == np.uint8 and space in ("y", "hsv", "hsl"):
        return images.as_bytes(convert(src / np.float32(255), space))
    return convert(_floating(src, space.upper()), space)


def _like(src: np.ndarray, result: np.ndarray) -> np.ndarray:
    """Bytes stay bytes."""
    if src.dtype != np.uint8 or result.dtype == np.uint8:
        return result
    return (result + 0.5).clip(0, 255).astype(np.uint8)


def _with_alpha(tensor: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    has_alpha = _checked(tensor).ndim == 3 and len(tensor) in (2, 4)
    return (tensor[:-1], tensor[-1:]) if has_alpha else (tensor, None)


def _compressed(tensor: np.ndarray, image_format: str, **options: int) -> np.ndarray:
    file = io.BytesIO()
    try:
        image = images.to_pillow(*_with_alpha(tensor), image_format=image_format)
        images.write_pillow(file, image, image_format, **options)
    except ValueError as error:
        raise T7Error(f"cannot compress the image: {error}") from error
    return np.frombuffer(file.getbuffer(), np.uint8)
