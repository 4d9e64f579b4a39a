"""Pictures and segmentation masks, to and from arrays. Pillow does the decoding."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from t7.data import colour
from t7.data.strips import in_strips
from t7.errors import LimitError, ShapeError, T7Error
from t7.files import reading, write_bytes
from t7.limits import require_memory

DECODING_BYTES = 10
"""For each pixel: Pillow's own four, and the samples twice on their way to numpy."""

_ENCODING_BYTES = 7  # Pillow's four, and a file that does not compress
_GREY_MODES = {"1", "L", "LA", "La"}
_FORMATS_WITH_ALPHA = {"PNG", "WEBP", "TIFF", "AVIF", "JPEG2000", "TGA", "QOI"}
_SAVE_OPTIONS: dict[str, dict[str, int]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
}
_WHITE_LEVELS = (1, 2**8 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)
_OVERSHOOT = 0.5  # How far past black or white a filter may have pushed a float sample.


@dataclass(frozen=True, slots=True)
class Picture:
    samples: np.ndarray
    """(1, H, W) for grey, (3, H, W) for RGB. Uint8 if the file has 8 bits, or else `pixels`."""

    alpha: np.ndarray | None = None
    """Float32 (1, H, W), where the file has transparency. `pixels` is not multiplied by it."""

    note: str | None = None
    """What had to be assumed about the file, for the user to see."""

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


def read_image(path: str | Path, channels: int | None = None) -> Picture:
    """The image, upright, as grey (`channels=1`), RGB (3), or whichever the file holds."""
    if channels not in (None, 1, 3):
        raise ShapeError(f"an image gives 1 or 3 channels, not {channels}")
    with _opened(path) as image:
        picture = _decoded(image)
    if channels in (None, len(picture.samples)):
        return picture
    pixels = (colour.from_rgb if channels == 1 else colour.to_rgb)(picture.pixels, "y")
    return Picture(pixels.clip(0, 1, out=pixels), picture.alpha, picture.note)


def stored_size(path: str | Path) -> tuple[int, int]:
    """The height and width in the file's header, before any turn that its Exif data asks for."""
    with _undecoded(path) as image:
        return image.height, image.width


def picture_of(image: Image.Image) -> Picture:
    """`read_image`, for an image that Pillow has open."""
    try:
        return _decoded(ImageOps.exif_transpose(image))
    except (OSError, ValueError) as error:
        raise T7Error(f"cannot use this image: {error}") from error


def read_mask(path: str | Path, colours: np.ndarray | None = None) -> np.ndarray:
    """Int64 (H, W) class numbers as the file stores them: grey levels or palette indices.

    Given a table of `colours`, a palette or RGB mask gives the 0-based row of each pixel's colour.
    """
    with _opened(path) as image:
        if image.format in ("JPEG", "MPO"):
            raise ValueError("JPEG compression changes a mask's class numbers; save masks as PNG")
        if colours is not None and image.mode in ("P", "PA", "RGB", "RGBA"):
            return _colour_indices(np.asarray(image.convert("RGBA"))[..., :3], colours)
        values = np.atleast_3d(np.asarray(image))
        if values.shape[2] > 2 and np.ptp(values[..., :3], axis=2).any():
            raise ValueError("a colour mask needs a colour table; or save it as grey or palette")
        if image.mode == "F" and (values != np.rint(values)).any():
            raise ValueError("a mask holds whole class numbers, and this one has fractions")
        return values[..., 0].astype(np.int64)


def write_image(path: str | Path, pixels: np.ndarray, alpha: np.ndarray | None = None) -> None:
    """Save (1, H, W), (3, H, W) or (H, W) values in 0..1, or bytes, as the extension says."""
    image_format = writable_format(path)
    planes = pixels[None] if pixels.ndim == 2 else pixels
    if planes.ndim != 3 or len(planes) not in (1, 3) or not planes.size:
        raise ShapeError(f"{path}: shape {pixels.shape} is not a grey or RGB picture")
    if alpha is not None and alpha.shape not in (planes.shape[1:], (1, *planes.shape[1:])):
        raise ShapeError(f"{path}: alpha of shape {alpha.shape} does not fit {pixels.shape}")
    try:
        require_memory(_ENCODING_BYTES * planes[0].size, "encoding the picture")
        bands = [Image.fromarray(plane) for plane in as_bytes(planes)]
        image = Image.merge("L" if len(bands) == 1 else "RGB", bands)
        if alpha is not None:
            band = Image.fromarray(as_bytes(alpha.reshape(planes.shape[1:])))
            _add_alpha(image, band, image_format)
        encoded = io.BytesIO()
        image.save(encoded, image_format, **_SAVE_OPTIONS.get(image_format, {}))
    except (OSError, ValueError, T7Error) as error:
        raise T7Error(f"cannot write {path}: {error}") from error
    write_bytes(path, encoded.getbuffer())


def writable_format(path: str | Path) -> str:
    """Pillow's name for the format that the extension asks for. Call it early to fail early."""
    suffix = Path(path).suffix.lower()
    if suffix not in Image.EXTENSION:
        Image.preinit()  # The common formats: loading all of Pillow's takes far longer.
    image_format = Image.EXTENSION.get(suffix) or Image.registered_extensions().get(suffix, "")
    if image_format not in Image.SAVE:
        raise T7Error(f"cannot write {path}: use an image extension such as .png, .jpg or .webp")
    return image_format


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    """The first frame, decoded and upright."""
    with _undecoded(path) as image:
        copies = 3 if image.mode[0] in "IF" else 1  # deep samples are wider, and scaled as a whole
        require_memory(copies * DECODING_BYTES * image.width * image.height, "decoding it")
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        yield image


@contextmanager
def _undecoded(path: str | Path) -> Iterator[Image.Image]:
    """Whatever goes wrong with the image names the file."""
    with reading(path) as file:
        try:
            with Image.open(file) as image:
                if image.format == "EPS":  # Pillow would hand it to Ghostscript to run.
                    raise ValueError("PostScript is a program; export it as PNG")
                yield image
        except UnidentifiedImageError as error:
            raise T7Error(f"{path}: not an image in a format that Pillow reads") from error
        except MemoryError:
            raise LimitError(f"{path}: not enough memory to decode this image") from None
        except Exception as error:  # Pillow's decoders raise many types on a damaged file.
            raise T7Error(f"{path}: cannot use this image: {error}") from error


def _decoded(image: Image.Image) -> Picture:
    return _deep_grey(image) if image.mode[0] in "IF" else _eight_bit(image)


def _eight_bit(image: Image.Image) -> Picture:
    profile_space = (image.info.get("icc_profile") or b"")[16:20]
    if image.mode == "CMYK" and profile_space == b"CMYK":
        image = _through_ink_profile(image)
    has_alpha = image.has_transparency_data
    mode = ("L" if image.mode in _GREY_MODES else "RGB") + ("A" if has_alpha else "")
    samples = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
    planes = samples.transpose(2, 0, 1)
    return Picture(planes[:-1], _from_bytes(planes[-1:])) if has_alpha else Picture(planes)


def _through_ink_profile(image: Image.Image) -> Image.Image:
    """Inks are far from ideal, so a print file's colours are only right through its profile."""
    from PIL import ImageCms

    inks, screen = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
    return ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image


def _deep_grey(image: Image.Image) -> Picture:
    """More than 8 bits a sample, which Pillow's own conversions clip instead of scaling."""
    samples = np.asarray(image)[None]
    tags = getattr(image, "tag_v2", {})
    note = None
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        white = 2 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    else:
        if image.mode == "I" and tags.get(ExifTags.Base.SampleFormat, (1,)) == (1,):
            samples = samples.view(np.uint32)
        white = _white_level(samples)
        note = f"the file does not say which value is white: read as 0..{white}"
    pixels = (samples.astype(np.float32) / white).clip(0, 1)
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
    elif alpha.getextrema() != (255, 255):
        raise ValueError(f"{image_format} cannot keep the picture's transparency; use .png")
