"""The result for a video, an animation or a file of several pages: a frame at a time."""

import itertools
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from os import PathLike
from typing import Any

from t7.data import clips, images, video
from t7.data.clips import Clip, Timing
from t7.data.folders import ARRAY_SUFFIXES
from t7.data.images import Picture
from t7.errors import T7Error
from t7.files import PathOrFile, name_of, naming, path_or_file, suffix_of, writing
from t7.recipes.recipe import Recipe
from t7.running.results import Result
from t7.running.stacking import Stacks

Compute = Callable[[Iterable[Picture], bool], Iterator[Result | T7Error]]
"""The result for each picture. The flag is `only_pictures`, as in `Stages.compute`."""


class ClipResult(Result):
    """Nothing is computed until its frames are asked for, or saved. No frame is kept."""

    def __init__(self, clip: Clip, recipe: Recipe, compute: Compute, keep_profile: bool) -> None:
        self.kind, self.note, self._recipe, self._origin = (
            recipe.output or "array",
            None,
            recipe,
            None,
        )
        self._is_drawn = False
        self.clip, self._compute, self._keep_profile = clip, compute, keep_profile
        self.watch: Callable[[Result], None] = lambda frame: None
        """Is shown each frame's result."""

    @property
    def output(self) -> Any:
        name = name_of(self.clip.source)
        raise T7Error(f"{name} has several frames; save the result, or go through its frames()")

    def frames(self) -> Iterator[Result]:
        return (result for result, _ in self._timed(only_pictures=False))

    def save(
        self, target: PathOrFile, format: str | None = None, *, class_numbers: bool = False
    ) -> None:
        """A video, an animation or pages, as the extension says; or the outputs, stacked."""
        suffix = suffix_of(path_or_file(target, "write"), format)
        self._check_class_numbers(class_numbers)
        if isinstance(target, str | PathLike):
            self._write(target, suffix, class_numbers)
            return
        with tempfile.TemporaryFile() as spool:  # The writers go back over what they have written.
            self._write(spool, suffix or self._usual_suffix(), class_numbers)
            spool.seek(0)
            with writing(target) as file:
                shutil.copyfileobj(spool, file)

    def bytes_to_save(self) -> int:
        return 0

    def __repr__(self) -> str:
        return f"<Result: {self.kind} for each frame of {name_of(self.clip.source)}>"

    def _usual_suffix(self) -> str:
        is_video = isinstance(self.clip, video.Video) and self.kind in ("picture", "mask")
        return ".mp4" if is_video else ".png" if self.kind in ("picture", "mask") else ".npy"

    def _write(self, target: PathOrFile, suffix: str, class_numbers: bool) -> None:
        if suffix in ARRAY_SUFFIXES:
            with Stacks() as stacks:
                for frame in self.frames():
                    stacks.add(frame.mask if class_numbers else frame.output)
                stacks.write(target, self._recipe, suffix)
            return
        is_video = suffix in video.CONTAINERS and not class_numbers
        choose = images.mask_format if class_numbers else clips.animation_format
        image_format = "MP4" if is_video else choose(target, suffix)
        made = (
            (frame._pillow(image_format, class_numbers), timing)
            for frame, timing in self._timed(only_pictures=True)
        )
        frames = itertools.chain([next(made)], made)  # A first that fails leaves no folder.
        if is_video:
            video.write_video(target, frames, self.clip, suffix)
        else:
            clips.write_animation(target, frames, self.clip, image_format)

    def _timed(self, only_pictures: bool) -> Iterator[tuple[Result, Timing]]:
        timings: deque[Timing] = deque()

        def pictures() -> Iterator[Picture]:
            for picture, timing in self.clip.frames(self._keep_profile):
                timings.append(timing)
                yield picture

        for number, result in enumerate(self._compute(pictures(), only_pictures)):
            if isinstance(result, T7Error):
                with naming(f"{name_of(self.clip.source)}: frame {number}"):
                    raise result
            self.watch(result)
            yield result, timings.popleft()
