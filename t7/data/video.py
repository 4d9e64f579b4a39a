"""Videos, a frame at a time, through PyAV. It is imported only once a video is opened."""

import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from os import PathLike
from typing import IO, Any

import numpy as np
from PIL import Image

from t7.data import resizing
from t7.data.clips import Clip, Timing, of_one_size
from t7.data.images import DECODING_BYTES, Picture
from t7.errors import T7Error
from t7.extras import require_extra
from t7.files import PathOrFile, name_of, reading, writing
from t7.limits import require_memory
from t7.thread_count import get_num_threads

CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
"""Those that t7 writes."""

# No playlists, which would have FFmpeg open other files and addresses.
_DEMUXERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,ogg"
_H264 = "libx264", {"crf": "18", "preset": "fast", "rc-lookahead": "10"}
_VP9 = "libvpx-vp9", {"crf": "24", "b": "0", "cpu-used": "4", "lag-in-frames": "10"}
_MP4_SOUND = {"aac", "mp3", "ac3", "eac3", "alac"}  # Players know few of the others.
_ENCODING_BYTES = 120  # for each pixel: the frames that an encoder looks back and ahead to
_SLACK_SECONDS = 0.25
_CLOCK = Fraction(1, 90_000)
_BT709, _LIMITED_RANGE, _UNSPECIFIED = 1, 1, 2  # FFmpeg's numbers
_STILL_BRANDS = (b"avi", b"hei", b"hev", b"mif", b"msf")


def is_video(start: bytes) -> bool:
    """Whether a file's first 12 bytes are those of MP4, QuickTime, Matroska or AVI."""
    is_mp4 = start[4:8] == b"ftyp" and not start[8:].startswith(_STILL_BRANDS)
    return is_mp4 or start.startswith(b"\x1aE\xdf\xa3") or start[8:12] == b"AVI "


class Video(Clip):
    def __init__(self, source: str | PathLike[str] | io.BytesIO) -> None:
        require_extra("av", f"{name_of(source)}: reading a video")
        self.source = self._source = source
        with self.opened() as container:
            stream = self._stream_of(container)
            self.rate = Fraction(stream.guessed_rate or stream.average_rate or 25)
            self.clock = Fraction(stream.time_base)
            self.start = Fraction(container.start_time or 0, 10**6)
            self.count = stream.frames or round((container.duration or 0) / 10**6 * self.rate)
            context = stream.codec_context
            self.gamut = context.color_primaries, context.color_trc
            self._pixel_shape = Fraction(stream.sample_aspect_ratio or 1)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """Each call reads for itself, so the sound and the frames can be followed together."""
        import av

        with ExitStack() as stack:
            source = self._source
            file: IO[bytes]
            if isinstance(source, io.BytesIO):
                file = io.BytesIO(source.getvalue())
            else:
                file = stack.enter_context(reading(source))
            with _reporting(f"{name_of(source)}: cannot use this video"):
                options = {"format_whitelist": _DEMUXERS}
                container = av.open(file, "r", container_options=options, metadata_errors="replace")
            yield stack.enter_context(container)

    def frames(self, keep_profile: bool = False) -> Iterator[tuple[Picture, Timing]]:
        problem = f"{name_of(self.source)}: cannot use this video"
        with self.opened() as container, _reporting(problem):
            stream, last = self._stream_of(container), None
            pixels = stream.codec_context.width * stream.codec_context.height
            require_memory(4 * DECODING_BYTES * pixels, "decoding the video")
            for frame in self._decoded(container, stream):
                start = None if frame.pts is None else frame.pts * self.clock - self.start
                if start is None or (last and start <= last.start):
                    start = last.start + last.duration if last else Fraction(0)
                last = Timing(start, frame.duration * self.clock or 1 / self.rate)
                yield self._as_shown(frame), last
        if last is None:
            raise T7Error(f"{problem}: it has no frames")

    def _decoded(self, container: Any, stream: Any) -> Iterator[Any]:
        """FFmpeg stops without an error where a file of some formats is cut short."""
        end = Fraction(0)
        for packet in container.demux():
            if packet.pts is not None:
                end = max(end, (packet.pts + (packet.duration or 0)) * packet.time_base)
            if packet.stream.index == stream.index:
                yield from packet.decode()
        if end < (stated := (container.duration or 0) / 10**6) - _SLACK_SECONDS:
            self.note = f"it seems cut short, with {float(end):.1f} of its {stated:.1f} seconds"

    def _as_shown(self, frame: Any) -> Picture:
        """Upright, and with square pixels."""
        rgb = frame.reformat(format="rgb24", interpolation=_careful_scaling()).to_ndarray()
        planes = rgb.transpose(2, 0, 1)
        if (width := round(frame.width * self._pixel_shape)) != frame.width:
            planes = resizing.scale(planes, (frame.height, width)) / np.float32(255)
        return Picture(np.rot90(planes, round(frame.rotation / 90), (1, 2)))

    def _stream_of(self, container: Any) -> Any:
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise T7Error(f"{name_of(self.source)}: this file holds no video that PyAV decodes")
        return stream


def write_video(
    target: PathOrFile, frames: Iterable[tuple[Image.Image, Timing]], of: Clip, suffix: str
) -> None:
    """Save pictures that were made from the frames `of` a clip, with its timing and its sound."""
    require_extra("av", "writing a video")
    import av

    first = next(frames := of_one_size(frames))
    with (
        writing(target) as file,
        _reporting(f"cannot write {name_of(target)}"),
        ExitStack() as held,
    ):
        output = held.enter_context(av.open(file, "w", CONTAINERS[suffix]))
        stream = _add_pictures(output, *first, of)
        sound = (
            _Sound(held.enter_context(of.opened()), output, of) if isinstance(of, Video) else None
        )
        durations: dict[int, int] = {}

        def mux(packets: Iterable[Any]) -> None:
            for packet in packets:  # Without this, the last frame would lose its time.
                packet.duration = durations.pop(packet.pts, 0)
                output.mux(packet)

        for image, timing in itertools.chain([first], frames):
            frame = _as_frame(image, stream)
            frame.time_base = clock = stream.codec_context.time_base
            frame.pts = round(timing.start / clock)
            durations[frame.pts] = round(timing.duration / clock)
            mux(stream.encode(frame))
            if sound:
                sound.copy_until(timing.start)
        mux(stream.encode())
        if sound:
            sound.finish()


def _add_pictures(output: Any, image: Image.Image, timing: Timing, of: Clip) -> Any:
    require_memory(_ENCODING_BYTES * image.width * image.height, "encoding the video")
    codec, options = _VP9 if output.format.name == "webm" else _H264
    rate = of.rate if isinstance(of, Video) else 1 / timing.duration
    stream = output.add_stream(codec, rate, options)
    context = stream.codec_context
    # Players want colour at half the size, and so even sides.
    context.width, context.height = (side + side % 2 for side in image.size)
    context.pix_fmt, context.thread_count = "yuv420p", get_num_threads()
    stream.time_base = context.time_base = of.clock if isinstance(of, Video) else _CLOCK
    context.colorspace, context.color_range = _BT709, _LIMITED_RANGE
    gamut = of.gamut if isinstance(of, Video) else (_UNSPECIFIED, _UNSPECIFIED)
    context.color_primaries, context.color_trc = gamut
    return stream


def _as_frame(image: Image.Image, stream: Any) -> Any:
    import av

    margins = (0, stream.height - image.height), (0, stream.width - image.width), (0, 0)
    rgb = np.pad(np.asarray(image.convert("RGB")), margins, "edge")
    return av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(
        format="yuv420p",
        dst_colorspace="ITU709",
        dst_color_range="MPEG",
        interpolation=_careful_scaling(),
    )


def _careful_scaling() -> Any:
    """FFmpeg's quick conversions darken a picture by a level or two."""
    from av.video.reformatter import Interpolation as Flag

    return Flag.BICUBIC | Flag.ACCURATE_RND | Flag.FULL_CHR_H_INT | Flag.FULL_CHR_H_INP


class _Sound:
    """Every track, copied as it is where the container allows, and otherwise encoded again."""

    def __init__(self, input: Any, output: Any, video: Video) -> None:
        self._output, self._start = output, video.start
        self._copies: dict[int, Any] = {}
        self._encoders: dict[int, Any] = {}
        tracks = [track for track in input.streams.audio if track.codec_context]
        for track in tracks:
            if self._fits(track.codec_context.codec.canonical_name):
                stream = self._copies[track.index] = output.add_stream_from_template(track)
            else:
                codec = "libopus" if output.format.name == "webm" else "aac"
                layout = f"{track.channels}c"  # the usual one: a file may not name its channels
                stream = output.add_stream(codec, 48_000, layout=layout)
                stream.bit_rate = 96_000 * track.channels
                self._encoders[track.index] = stream
            if track.language:
                stream.metadata["language"] = track.language
        self._packets = input.demux(tracks) if tracks else iter(())

    def copy_until(self, moment: Fraction | None) -> None:
        for packet in self._packets:
            if encoder := self._encoders.get(packet.stream.index):
                for frame in packet.decode():
                    frame.pts = self._from_start(frame.pts, frame.time_base)
                    self._output.mux(encoder.encode(frame))
            if packet.dts is None:  # It only marks the end.
                continue
            time = packet.dts * packet.time_base - self._start
            if copy := self._copies.get(packet.stream.index):
                packet.pts = self._from_start(packet.pts, packet.time_base)
                packet.dts = self._from_start(packet.dts, packet.time_base)
                packet.stream = copy
                self._output.mux(packet)
            if moment is not None and time > moment:
                return

    def finish(self) -> None:
        self.copy_until(None)
        for encoder in self._encoders.values():
            self._output.mux(encoder.encode())

    def _fits(self, codec: str) -> bool:
        if self._output.format.name in ("mp4", "mov"):
            return codec in _MP4_SOUND
        return codec in self._output.supported_codecs

    def _from_start(self, stamp: int | None, clock: Fraction) -> int | None:
        return None if stamp is None else stamp - round(self._start / clock)


@contextmanager
def _reporting(problem: str) -> Iterator[None]:
    import av

    try:
        yield
    except av.FFmpegError as error:
        raise T7Error(f"{problem}: {error.strerror}") from error
