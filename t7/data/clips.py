"""Files of several pictures. Animations and pages go through Pillow; video.py has videos."""

import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from t7.data import images
from t7.data.images import Picture
from t7.errors import FileError, T7Error
from t7.files import PathOrFile, name_of, writing
from t7.limits import require_memory

# A phone's JPEG and a Photoshop file have several frames too, but those are parts of one picture.
_FORMATS = {"GIF", "PNG", "WEBP", "AVIF", "TIFF"}
_THUMBNAIL_OR_MASK = 0b101  # in a TIFF directory's NewSubfileType
_USUAL_DURATION = Fraction(1, 10)  # as browsers show a frame that has none
_WAITING_BYTES = 8  # for each pixel of each frame: Pillow's encoders want all, and copy them


class Timing(NamedTuple):
    """In seconds."""

    start: Fraction
    duration: Fraction


class Clip:
    """Pictures in order, which are decoded as they are asked for."""

    source: PathOrFile
    count: int
    """0 where the file does not say."""

    plays: int = 0
    """How often it is shown; 0 for ever."""

    note: str | None = None
    """For the user, once the frames have been read."""

    def frames(self, keep_profile: bool = False) -> Iterator[tuple[Picture, Timing]]:
        raise NotImplementedError


class Animation(Clip):
    """An animated GIF, PNG, WebP or AVIF file, or the pages of a TIFF file."""

    def __init__(self, source: PathOrFile, image: Image.Image, places: list[int]) -> None:
        self.source, self.count, self._places = source, len(places), places
        repeats = image.info.get("loop", None if image.format == "GIF" else 0)
        # A GIF counts the times after the first.
        self.plays = 1 if repeats is None else repeats + (image.format == "GIF" and repeats > 0)

    def frames(self, keep_profile: bool = False) -> Iterator[tuple[Picture, Timing]]:
        start = Fraction(0)
        with images.opened(self.source) as image:
            for place in self._places:
                image.seek(place)
                require_memory(images.DECODING_BYTES * image.width * image.height, "decoding it")
                picture = images.picture_of(image, keep_profile)  # The next is drawn over it.
                milliseconds = Fraction(image.info.get("duration") or 0).limit_denominator(1000)
                duration = milliseconds / 1000 or _USUAL_DURATION
                yield picture, Timing(start, duration)
                start += duration


def read_picture(source: PathOrFile, keep_profile: bool = False) -> Picture | Animation:
    """The picture in an image file, or all of them if there are several."""
    with images.opened(source) as image:
        if len(places := _places_of_frames(image)) > 1:
            return Animation(source, image, places)
        return images.decoded(image, keep_profile)


def has_frames(source: PathOrFile) -> bool:
    try:
        with images.opened(source) as image:
            return len(_places_of_frames(image)) > 1
    except T7Error:  # Reading the picture says what is wrong.
        return False


def animation_format(target: PathOrFile, extension: str | None = None) -> str:
    image_format = images.writable_format(target, extension)
    if image_format not in _FORMATS:
        raise T7Error(
            f"{name_of(target)} can hold one picture, and there are several frames; "
            "use .gif, .png, .webp, .tif or .mp4"
        )
    return image_format


def write_animation(
    target: PathOrFile, frames: Iterable[tuple[Image.Image, Timing]], of: Clip, image_format: str
) -> None:
    """Save pictures that were made from the frames `of` a clip."""
    try:
        if image_format == "TIFF":
            _write_pages(target, (image for image, _ in frames))
            return
        kept, timings = zip(*_held(of_one_size(frames), of.count), strict=True)
        if len({image.mode for image in kept}) > 1 or kept[0].mode == "LA":
            kept = tuple(image.convert("RGBA") for image in kept)
        options = _timing_options(timings, of.plays, image_format)
        if image_format == "GIF" and kept[0].mode == "RGBA":
            options["disposal"] = 2  # or earlier frames would show through
        images.write_pillow(
            target, kept[0], image_format, save_all=True, append_images=kept[1:], **options
        )
    except FileError:
        raise
    except (OSError, ValueError) as error:
        raise T7Error(f"cannot write {name_of(target)}: {error}") from error


def of_one_size(
    frames: Iterable[tuple[Image.Image, Timing]],
) -> Iterator[tuple[Image.Image, Timing]]:
    size = None
    for image, timing in frames:
        size = size or image.size
        if image.size != size:
            raise T7Error("the frames differ in size; save them as .tif, or give --size WxH")
        yield image, timing


def _places_of_frames(image: Image.Image) -> list[int]:
    if image.format not in _FORMATS or not getattr(image, "is_animated", False):
        return [0]
    # An animated PNG may start with a still for viewers that cannot play it.
    places = range(bool(image.info.get("default_image")), getattr(image, "n_frames", 1))
    if image.format != "TIFF":
        return list(places)
    pages = [place for place in places if _is_page(image, place)]
    image.seek(pages[0] if pages else 0)
    return pages


def _is_page(image: Any, place: int) -> bool:
    image.seek(place)
    return not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL_OR_MASK


def _write_pages(target: PathOrFile, pages: Iterable[Image.Image]) -> None:
    """One at a time: Pillow's `save_all` would have them all in memory."""
    from PIL.TiffImagePlugin import AppendingTiffWriter

    with writing(target) as file, AppendingTiffWriter(file) as tiff:
        for page in pages:
            page.save(tiff, "TIFF")
            tiff.newFrame()


def _held(
    frames: Iterable[tuple[Image.Image, Timing]], count: int
) -> Iterator[tuple[Image.Image, Timing]]:
    for number, (image, timing) in enumerate(frames):
        size = _WAITING_BYTES * image.width * image.height
        needed = size * max(count - number, 1) + size // 2 * number
        require_memory(needed, "holding the animation's frames (.mp4 and .tif hold none)")
        yield image, timing


def _timing_options(timings: Iterable[Timing], plays: int, image_format: str) -> dict[str, Any]:
    """The moments of change are rounded, and not the durations, so that errors do not add up."""
    step = 10 if image_format == "GIF" else 1  # milliseconds
    *_, last = timings = list(timings)
    moments = [*(timing.start for timing in timings), last.start + last.duration]
    rounded = (round(moment * 1000 / step) * step for moment in moments)
    durations = [max(end - start, step) for start, end in itertools.pairwise(rounded)]
    if image_format == "GIF" and plays:
        return {"duration": durations} | ({"loop": plays - 1} if plays > 1 else {})
    return {"duration": durations, "loop": plays}
