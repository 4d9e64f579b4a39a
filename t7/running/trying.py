"""`t7 run --try`: a few pictures under each convention, side by side."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont, ImageOps

from t7.data.images import read_image, to_pillow
from t7.errors import T7Error
from t7.loaders.loading import Loaded
from t7.recipes.choosing import Choice
from t7.recipes.evidence.verdict import Candidate
from t7.running import streaming
from t7.running.results import Result
from t7.running.stages import Stages
from t7.runtime import random

_CELL, _CAPTION, _GAP = 320, 22, 6  # pixels


class Attempt(NamedTuple):
    candidate: Candidate
    input: Path
    result: Result


def attempts(
    choice: Choice, model: Loaded, paths: Sequence[Path], device: str | None, tf32: bool
) -> Iterator[Attempt]:
    """Each picture's result under each convention that is worth trying."""
    seed = int(random.generator().integers(2**31))
    for candidate in choice.worth_trying():
        recipe = candidate.applied_to(choice.recipe)
        stages = Stages(Loaded(model.model, None, None), recipe, None, device, tf32)
        random.manual_seed(seed)  # so that no difference is only noise
        for path in paths:
            prepared = stages.prepare(path)
            if prepared.origin is None:
                raise T7Error(f"{path}: --try takes still pictures")
            yield Attempt(candidate, path, *streaming.compute(stages, [prepared]))


def sheet(tried: Sequence[Attempt]) -> Image.Image:
    """A row for each input: the picture itself, and then its results."""
    rows: dict[Path, list[tuple[str, Image.Image]]] = {}
    for candidate, path, result in tried:
        if path not in rows:
            rows[path] = [(path.name, to_pillow(read_image(path).pixels))]
        rows[path].append((candidate.name, result.image))
    columns = max(map(len, rows.values()))
    step_x, step_y = _CELL + _GAP, _CELL + _CAPTION + _GAP
    page = Image.new("RGB", (columns * step_x + _GAP, len(rows) * step_y), "white")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(14)
    for row, cells in enumerate(rows.values()):
        for column, (caption, image) in enumerate(cells):
            left, top = _GAP + column * step_x, row * step_y
            draw.text((left, top + 3), ascii(caption)[1:-1][:40], "black", font)
            page.paste(
                ImageOps.contain(image.convert("RGB"), (_CELL, _CELL)), (left, top + _CAPTION)
            )
    return page
