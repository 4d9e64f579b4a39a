"""ICC colour profiles, applied by Pillow's LittleCMS. Models know colours as sRGB."""

import io
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_LEVELS = np.arange(256, dtype=np.uint8)


def profile_of(image: Image.Image, mode: str) -> bytes | None:
    """The image's profile for colours of this mode, unless it is sRGB in all but name."""
    profile = image.info.get("icc_profile")
    if not isinstance(profile, bytes) or _MODES.get(profile[16:20]) != mode:
        return None
    return profile if _changes_colours(profile) else None


def to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """An RGB or CMYK image, with or without alpha."""
    return _transform(profile, image.mode).apply(image)


def grey_to_srgb(pixels: np.ndarray, profile: bytes) -> np.ndarray:
    """Bytes, or floats in 0..1."""
    curve = np.asarray(to_srgb(Image.fromarray(_LEVELS[None]), profile))[0, :, 1]
    if pixels.dtype == np.uint8:
        return curve[pixels]
    return np.interp(pixels, _LEVELS / 255, curve / 255).astype(np.float32)


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> Any:
    from PIL import ImageCms

    # Without its cache of the last pixel, a transform can serve several threads.
    return ImageCms.buildTransform(
        io.BytesIO(profile),
        ImageCms.createProfile("sRGB"),
        mode,
        "RGBA" if mode == "RGBA" else "RGB",
        flags=ImageCms.Flags.NOCACHE,
    )


@lru_cache(maxsize=8)
def _changes_colours(profile: bytes) -> bool:
    """A damaged profile changes none, as in a viewer."""
    from PIL import ImageCms

    mode = _MODES[profile[16:20]]
    cube = np.stack(np.meshgrid(*[_LEVELS[::17]] * 3), axis=-1).reshape(1, -1, 3)
    probe = Image.fromarray(cube).convert(mode)
    try:
        moved = np.asarray(to_srgb(probe, profile), np.int16) - np.asarray(probe.convert("RGB"))
    except (ImageCms.PyCMSError, OSError):
        return False
    return bool(np.abs(moved).max() > 1)
