"""`t7.Pipeline`: a model with its recipe, from a file to an answer."""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any, Literal, overload

import numpy as np

from t7.backends.engine import Precision
from t7.data.clips import Clip
from t7.errors import ShapeError, T7Error
from t7.loaders.loading import Loaded, load_checkpoint
from t7.recipes import inputs
from t7.recipes.choosing import RecipeLike
from t7.recipes.library import key_for, needs_whole_model
from t7.recipes.probing import item_of
from t7.recipes.recipe import Recipe
from t7.running import feeding, streaming
from t7.running.results import Result
from t7.running.sources import Source
from t7.running.stages import Stages
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested


class Pipeline:
    """Call it with a picture, or with a file's path, for a `Result`. See docs/running.md.

    `recipe` and `overrides` are those of `t7 run`. `notes` says what will be done to a picture,
    and `model` is the network, for what `prepare` gives. Where the pre-processing is in doubt,
    `candidates` has the likely ones, the one in use first, each with its `overrides`.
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
        precision: Precision = "float32",
    ) -> None:
        if isinstance(model, Module):
            loaded = Loaded(model.clone().float().evaluate(), None, None)
        else:
            whole = needs_whole_model(recipe, (overrides or {}).get("layer"))
            loaded = load_checkpoint(model, key_for(recipe, key), whole=whole)
        self._stages = Stages(loaded, recipe, overrides, device, tf32, precision)
        self.notes = self._stages.choice.notes
        self.candidates = self._stages.choice.candidates
        self.model = self._stages.choice.network

    def __call__(self, source: Source = None) -> Result:
        (result,) = streaming.compute(self._stages, [self._stages.prepare(source)])
        return result

    @overload
    def map(
        self, sources: Iterable[Source], *, return_exceptions: Literal[False] = False
    ) -> Iterator[Result]: ...

    @overload
    def map(
        self, sources: Iterable[Source], *, return_exceptions: bool
    ) -> Iterator[Result | T7Error]: ...

    def map(
        self, sources: Iterable[Source], *, return_exceptions: bool = False
    ) -> Iterator[Result | T7Error]:
        """A result for each source, in order. Files are decoded while the model works.

        With `return_exceptions`, a bad source gives its error, and the rest go on.
        """
        if isinstance(sources, str | bytes) or not isinstance(sources, Iterable):
            raise T7Error(f"map takes a list of inputs, not {type(sources).__name__}")
        for result in streaming.results(self._stages, sources):
            if isinstance(result, T7Error) and not return_exceptions:
                raise result
            yield result

    def prepare(self, source: Source = None) -> Any:
        """The input as `model` takes it: resized, normalised and, as a rule, in a batch of one."""
        prepared = self._stages.prepare(source)
        if isinstance(prepared.input, Clip):
            raise T7Error(f"{prepared.name or 'the input'} has several frames; give one of them")
        if prepared.origin is None or prepared.group:
            return prepared.input
        recipe, layout = self._stages.recipe, self._stages.choice.signature.layout
        sample = inputs.standardized(recipe, prepared.input) if recipe.tile else prepared.input
        return layout.arrange(sample[None])

    def restore(self, output: Any, source: Source = None) -> Result:
        """What `model` gave, read as the recipe says, and lined up with the `source` picture."""
        stages, recipe = self._stages, self._stages.recipe
        output = item_of(_arrays(output), recipe.item)
        if source is None:
            if recipe.residual or (recipe.chroma and recipe.colour == "y"):
                raise T7Error("this recipe builds on the input picture, so give the source too")
            return Result(output, recipe, None, stages.choice.gives_probabilities)
        prepared = stages.prepare(source)
        if prepared.origin and (prepared.group or stages.choice.signature.layout).batched:
            output = map_nested(feeding.without_batch_axis, output)
        return stages.result_of(output, prepared)

    def restore_input(self, input: np.ndarray) -> Result:
        """The picture that an array like `prepare`'s stands for, as DeepDream needs."""
        recipe, signature = self._stages.recipe, self._stages.choice.signature
        values, (planes, *size) = _arrays(input), signature.sample
        is_array = isinstance(values, np.ndarray)
        if is_array and signature.layout.rank > 1:
            size = list(values.shape[-2:])
        shape = (planes, *size)
        if not is_array or values.shape not in (shape, signature.layout.shape(1, shape)):
            raise ShapeError(f"expected one input, such as {signature.layout.shape(1, shape)}")
        space = Recipe(output="picture", **inputs.Space.of_input(recipe)._asdict())
        return Result(values.reshape(shape)[: planes - recipe.extra_channels], space, None)


def _arrays(nested: Any) -> Any:
    if not all(hasattr(leaf, "__array__") for leaf in leaves(nested)):
        raise T7Error(f"expected an array or a list of arrays, not {type(nested).__name__}")
    return map_nested(lambda leaf: np.asarray(leaf, np.float32), nested)
