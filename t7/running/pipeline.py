"""`t7.Pipeline`: a model with its recipe, from a file to an answer."""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

from t7.errors import T7Error
from t7.loaders.loading import Loaded, load_checkpoint
from t7.recipes.choosing import RecipeLike
from t7.recipes.library import key_for, needs_whole_model
from t7.running import streaming
from t7.running.results import Result
from t7.running.stages import Source, Stages
from t7.runtime.module import Module


class Pipeline:
    """Call it with a picture, or with a file's path, for a `Result`. See docs/running.md.

    `recipe` and `overrides` are those of `t7 run`. `notes` says what will be done to a picture.
    """

    def __init__(
        self,
        model: str | PathLike[str] | Module,
        *,
        key: str | None = None,
        recipe: RecipeLike = None,
        overrides: Mapping[str, Any] | None = None,
        device: str | None = None,
        tf32: bool = False,
    ) -> None:
        if isinstance(model, Module):
            loaded = Loaded(model.clone().float().evaluate(), None, None)
        else:
            whole = needs_whole_model(recipe, (overrides or {}).get("layer"))
            loaded = load_checkpoint(model, key_for(recipe, key), whole=whole)
        self._stages = Stages(loaded, recipe, overrides, device, tf32)
        self.notes = self._stages.choice.notes

    def __call__(self, source: Source = None) -> Result:
        (result,) = self._stages.compute([self._stages.prepare(source)])
        return result

    def map(self, sources: Iterable[Source]) -> Iterator[Result]:
        """A result for each source, in order. Files are decoded while the model works."""
        for result in streaming.results(self._stages, sources):
            if isinstance(result, T7Error):
                raise result
            yield result
