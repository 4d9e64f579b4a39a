"""Pictures and segmentation masks, to and from arrays. Pillow does the decoding."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from t7.data import colour, profiles
from t7.data.strips import in_strips
from t7.errors import FileError, LimitError, ShapeError, T7Error
from t7.files import PathOrFile, name_of, reading, suffix_of, write_bytes
from t7.limits import require_memory

DECODING_BYTES = 10
"""For each pixel: Pillow's own four, and the samples twice on their way to numpy."""

_ENCODING_BYTES = 7  # Pillow's four, and a file that does not compress
_GREY_MODES = {"1", "L", "LA", "La"}
_FORMATS_WITH_ALPHA = {"PNG", "WEBP", "TIFF", "AVIF", "JPEG2000", "TGA", "QOI"}
_FORMATS_WITH_PROFILE = {"PNG", "JPEG", "WEBP", "TIFF", "AVIF"}
_SAVE_OPTIONS: dict[str, dict[str, int]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
}
_WHITE_LEVELS = (1, 2**8 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)
_WHITE_IS_ZERO = 0
_OVERSHOOT = 0.5  # How far past black or white a filter may have pushed a float sample.


@dataclass(frozen=True, slots=True)
class Picture:
    samples: np.ndarray
    """(1, H, W) for grey, (3, H, W) for RGB. Uint8 if the file has 8 bits, or else `pixels`."""

    alpha: np.ndarray | None = None
    """Float32 (1, H, W), where the file has transparency. `pixels` is not multiplied by it."""

    note: str | None = None
    """What had to be assumed about the file, for the user to see."""

    profile: bytes | None = None
    """The ICC profile of the colours, where they are not sRGB."""

    @property
    def pixels(self) -> np.ndarray:
        """Float32 in 0..1."""
        return self.as_pixels(self.samples)

    def as_pixels(self, samples: np.ndarray) -> np.ndarray:
        """`pixels`, for a resized or cropped form of `samples`. It saves converting them all."""
        return _from_bytes(samples) if self.samples.dtype == np.uint8 else samples


def _from_bytes(samples: np.ndarray) -> np.ndarray:
    require_memory(4 * samples.size, "the picture")
    pixels = samples.astype(np.float32, order="C")
    pixels /= 255
    return pixels


def as_bytes(pixels: np.ndarray) -> np.ndarray:
    """Values in 0..1, clamped and rounded to 8-bit samples. Those are left as they are."""
    if pixels.dtype == np.uint8:
        return pixels

    def rounded(rows: slice) -> np.ndarray:
        strip = pixels[..., rows, :].clip(0, 1) * np.float32(255)
        if np.isnan(strip).any():
            raise T7Error("the picture holds values that are not numbers (NaN)")
        strip += 0.5
        return strip.astype(np.uint8)

    return in_strips(rounded, *pixels.shape[-2:])


def read_image(source: PathOrFile, channels: int | None = None) -> Picture:
    """The first frame, upright and in sRGB, as grey (`channels=1`), RGB (3), or as it is stored."""
    if channels not in (None, 1, 3):
        raise ShapeError(f"an image gives 1 or 3 channels, not {channels}")
    with opened(source) as image:
        picture = decoded(image)
    if channels in (None, len(picture.samples)):
        return picture
    pixels = (colour.from_rgb if channels == 1 else colour.to_rgb)(picture.pixels, "y")
    return Picture(pixels.clip(0, 1, out=pixels), picture.alpha, picture.note)


def stored_size(source: PathOrFile) -> tuple[int, int]:
    """The height and width in the file's header, before any turn that its Exif data asks for."""
    with opened(source) as image:
        return image.height, image.width


def picture_of(image: Image.Image, keep_profile: bool = False) -> Picture:
    """`decoded`, for an image that belongs to the caller and must stay as it is."""
    try:
        return _picture(ImageOps.exif_transpose(image), image, keep_profile)
    except (OSError, ValueError) as error:
        raise T7Error(f"cannot use this image: {error}") from error


def decoded(image: Image.Image, keep_profile: bool = False) -> Picture:
    """The present frame of an `opened` image. RGB colours may stay in their own profile."""
    return _picture(_loaded(image), image, keep_profile)


def read_mask(path: str | Path, colours: np.ndarray | None = None) -> np.ndarray:
    """Int64 (H, W) class numbers as the file stores them: grey levels or palette indices.

    Given a table of `colours`, a palette or RGB mask gives the 0-based row of each pixel's colour.
    """
    with opened(path) as image:
        if _loaded(image).format in ("JPEG", "MPO"):
            raise ValueError("JPEG compression changes a mask's class numbers; save masks as PNG")
        if colours is not None and image.mode in ("P", "PA", "RGB", "RGBA"):
            return _colour_indices(np.asarray(image.convert("RGBA"))[..., :3], colours)
        values = np.atleast_3d(np.asarray(image))
        if values.shape[2] > 2 and np.ptp(values[..., :3], axis=2).any():
            raise ValueError("a colour mask needs a colour table; or save it as grey or palette")
        if image.mode == "F" and (values != np.rint(values)).any():
            raise ValueError("a mask holds whole class numbers, and this one has fractions")
        return values[..., 0].astype(np.int64)


def write_image(
    target: PathOrFile,
    pixels: np.ndarray,
    alpha: np.ndarray | None = None,
    extension: str | None = None,
) -> None:
    """Save (1, H, W), (3, H, W) or (H, W) values in 0..1, or bytes, as the extension says."""
    image_format = writable_format(target, extension)
    with reporting_write_errors(target):
        write_pillow(target, to_pillow(pixels, alpha, None, image_format), image_format)


@contextmanager
def reporting_write_errors(target: PathOrFile) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except (OSError, ValueError, T7Error) as error:
        kind = type(error) if isinstance(error, T7Error) else T7Error
        raise kind(f"cannot write {name_of(target)}: {error}") from error


def mask_format(target: PathOrFile, extension: str | None = None) -> str:
    image_format = writable_format(target, extension)
    if image_format not in ("PNG", "TIFF"):
        raise T7Error(f"{name_of(target)} might change the class numbers; use .png, .tif or .npy")
    return image_format


def mask_to_pillow(classes: np.ndarray) -> Image.Image:
    return Image.fromarray(classes.astype(np.uint8 if classes.max() < 256 else np.uint16))


def to_pillow(
    pixels: np.ndarray,
    alpha: np.ndarray | None = None,
    profile: bytes | None = None,
    image_format: str = "PNG",
) -> Image.Image:
    """As a file of this format can hold it: in sRGB, if it has no room for the profile."""
    planes = pixels[None] if pixels.ndim == 2 else pixels
    if planes.ndim != 3 or len(planes) not in (1, 3) or not planes.size:
        raise ShapeError(f"shape {pixels.shape} is not a grey or RGB picture")
    if alpha is not None and alpha.shape not in (planes.shape[1:], (1, *planes.shape[1:])):
        raise ShapeError(f"alpha of shape {alpha.shape} does not fit {pixels.shape}")
    require_memory(_ENCODING_BYTES * planes[0].size, "encoding the picture")
    bands = [Image.fromarray(plane) for plane in as_bytes(planes)]
    image = Image.merge("L" if len(bands) == 1 else "RGB", bands)
    if profile and image.mode == "RGB":
        if image_format in _FORMATS_WITH_PROFILE:
            image.info["icc_profile"] = profile
        else:
            image = profiles.to_srgb(image, profile)
            image.info.clear()
    if alpha is not None:
        _add_alpha(image, Image.fromarray(as_bytes(alpha.reshape(planes.shape[1:]))), image_format)
    return image


def write_pillow(target: PathOrFile, image: Image.Image, image_format: str, **options: Any) -> None:
    encoded = io.BytesIO()
    if profile := image.info.get("icc_profile"):
        options["icc_profile"] = profile
    image.save(encoded, image_format, **_SAVE_OPTIONS.get(image_format, {}) | options)
    write_bytes(target, encoded.getbuffer())


def writable_format(target: PathOrFile, extension: str | None = None) -> str:
    """Pillow's name for the format that the extension asks for. Call it early to fail early."""
    path, suffix = name_of(target), suffix_of(target, extension)
    if suffix not in Image.EXTENSION:
        Image.preinit()  # The common formats: loading all of Pillow's takes far longer.
    image_format = Image.EXTENSION.get(suffix) or Image.registered_extensions().get(suffix, "")
    if image_format not in Image.SAVE:
        raise T7Error(f"cannot write {path}: use an image extension such as .png, .jpg or .webp")
    return image_format


@contextmanager
def opened(source: PathOrFile) -> Iterator[Image.Image]:
    """The image, not yet decoded. Whatever goes wrong with it names the file."""
    name = name_of(source)
    with reading(source) as file:
        try:
            with Image.open(file) as image:
                if image.format == "EPS":  # Pillow would hand it to Ghostscript to run.
                    raise ValueError("PostScript is a program; export it as PNG")
                yield image
        except UnidentifiedImageError as error:
            raise T7Error(f"{name}: not an image in a format that Pillow reads") from error
        except MemoryError:
            raise LimitError(f"{name}: not enough memory to decode this image") from None
        except Exception as error:  # Pillow's decoders raise many types on a damaged file.
            raise T7Error(f"{name}: cannot use this image: {error}") from error


def _loaded(image: Image.Image) -> Image.Image:
    """The image itself, decoded and upright."""
    copies = 3 if image.mode[0] in "IF" else 1  # deep samples are wider, and scaled as a whole
    require_memory(copies * DECODING_BYTES * image.width * image.height, "decoding it")
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _picture(image: Image.Image, stored: Image.Image, keep_profile: bool) -> Picture:
    """`stored` is the image as it was opened: a copy knows neither its format nor its tags."""
    is_deep = image.mode[0] in "IF"
    picture = _deep_grey(image, stored) if is_deep else _eight_bit(image, keep_profile)
    if len(picture.samples) == 1 and (profile := profiles.profile_of(image, "L")):
        return replace(picture, samples=profiles.grey_to_srgb(picture.samples, profile))
    return picture


def _eight_bit(image: Image.Image, keep_profile: bool) -> Picture:
    if image.mode == "CMYK" and (inks := profiles.profile_of(image, "CMYK")):
        image = profiles.to_srgb(image, inks)
    has_alpha, is_grey = image.has_transparency_data, image.mode in _GREY_MODES
    profile = None if is_grey else profiles.profile_of(image, "RGB")
    mode = ("L" if is_grey else "RGB") + ("A" if has_alpha else "")
    image = image if image.mode == mode else image.convert(mode)
    if profile and not keep_profile:
        image, profile = profiles.to_srgb(image, profile), None
    planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    if has_alpha:
        return Picture(planes[:-1], _from_bytes(planes[-1:]), profile=profile)
    return Picture(planes, profile=profile)


def _deep_grey(image: Image.Image, stored: Image.Image) -> Picture:
    """More than 8 bits a sample, which Pillow's own conversions clip instead of scaling."""
    samples = np.asarray(image)[None]
    tags = getattr(stored, "tag_v2", {})
    note = None
    if image.mode.startswith("I;16") or (image.mode == "I" and stored.format == "PPM"):
        white = 2 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    else:
        if image.mode == "I" and tags.get(ExifTags.Base.SampleFormat, (1,)) == (1,):
            samples = samples.view(np.uint32)
        white = _white_level(samples)
        note = f"the file does not say which value is white: read as 0..{white}"
    pixels = (samples.astype(np.float32) / white).clip(0, 1)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        pixels = 1 - pixels  # Pillow turns only samples of up to 8 bits.
    if "transparency" not in image.info:
        return Picture(pixels, note=note)
    return Picture(pixels, (samples != image.info["transparency"]).astype(np.float32), note)


def _white_level(samples: np.ndarray) -> int:
    """The least of the usual ranges that holds the samples."""
    low, high = float(samples.min()), float(samples.max())
    slack = _OVERSHOOT if samples.dtype.kind == "f" else 0
    for white in _WHITE_LEVELS:
        if high <= white * (1 + slack):
            if low >= -white * slack:
                return white
            break
    raise ValueError(f"its samples run from {low:g} to {high:g}; pass such data as a .npy file")


def _colour_indices(rgb: np.ndarray, colours: np.ndarray) -> np.ndarray:
    packing = np.array([2**16, 2**8, 1])
    known, first_rows = np.unique(colours @ packing, return_index=True)
    packed = rgb @ packing
    places = np.searchsorted(known, packed).clip(max=len(known) - 1)
    unknown = known[places] != packed
    if unknown.any():
        raise ValueError(f"the colour {tuple(rgb[unknown][0].tolist())} is not in the colour table")
    return first_rows[places].astype(np.int64)


def _add_alpha(image: Image.Image, alpha: Image.Image, image_format: str) -> None:
    if image_format in _FORMATS_WITH_ALPHA:
        image.putalpha(alpha)
    elif image_format == "GIF":  # A pixel is either there or not.
        image.putalpha(alpha.point(lambda level: 255 * (level > 127)))
    elif alpha.getextrema() != (255, 255):
        raise ValueError(f"{image_format} cannot keep the picture's transparency; use .png")
