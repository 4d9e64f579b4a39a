"""Matching a model to its data: which task it is, and which classes the head must give."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from t7.data.images import read_image, read_mask
from t7.data.rows import tidy_label
from t7.errors import T7Error
from t7.recipes import outputs, probing
from t7.recipes.choosing import Choice
from t7.recipes.endings import role_of
from t7.recipes.inputs import Space
from t7.runtime.base_module import OutputRole
from t7.runtime.random import manual_seed
from t7.training.classes import census, in_natural_order, places_among, require_distinct
from t7.training.data import MASK_FOLDERS, Data, Report
from t7.training.head import find_head, resize_head
from t7.training.settings import Settings
from t7.training.tasks import Classification, ImageToImage, Segmentation, Task

_PICTURE_PATCH, _MASK_PATCH = 96, 256
_MASKS_SAMPLED = 20  # the first few may be blank
_VOID = 255  # the usual value of pixels that have no class


class Matcher:
    def __init__(self, choice: Choice, data: Data, settings: Settings, report: Report) -> None:
        self.model, self.recipe, self.signature = choice.network, choice.recipe, choice.signature
        self.data, self.settings, self.report = data, settings, report
        for note in choice.notes:
            report(note)
        self.head = find_head(self.model, self.signature)

    def task(self, labels: Sequence[str], colours: Sequence[Sequence[int]]) -> Task:
        """The task, for the classes that the user named, if any. It may change the model's head."""
        if self.signature.output is None:
            raise T7Error("the model gives several outputs; choose one by `item` in a recipe file")
        if self.recipe.layer or self.recipe.standardize or self.recipe.input != "picture":
            raise T7Error("a recipe with `layer`, `standardize` or a noise input cannot be trained")
        if len(set(labels)) < len(labels) and not self.data.has_pairs:
            raise T7Error("the labels file gives two classes the same name")
        kind = self.settings.task or self._likely_kind()
        if (kind == "labels") == self.data.has_pairs:
            found = "pairs of images" if self.data.has_pairs else "labels"
            raise T7Error(f"the data hold {found}, which do not suit the task {kind!r}")
        self.recipe = self.recipe.changed({"output": kind, "key": None})
        if kind == "labels":
            return self._classification(labels)
        return self._segmentation(labels, colours) if kind == "mask" else self._image_to_image()

    def _likely_kind(self) -> str:
        if not self.data.has_pairs:
            return "labels"
        if self.recipe.output not in ("picture", "mask"):
            raise T7Error(
                f"the data hold pairs of images, but the model gives {self.recipe.output} of shape "
                f"{self.signature.output}; if that is a picture or a mask, say so with --task"
            )
        has_masks = Path(self.data.training[0].target).parent.name.lower() in MASK_FOLDERS
        return "mask" if has_masks and self._output_count() > 1 else self.recipe.output

    def _output_count(self) -> int:
        return (self.signature.output or (0,))[0]

    def _classification(self, labels: Sequence[str]) -> Task:
        if len(self.signature.output or ()) != 1:
            raise T7Error(
                f"the data hold labels, but the model gives shape {self.signature.output} "
                "and not one score for each class; --size may help"
            )
        found = in_natural_order(str(example.target) for example in self.data.training)
        own = list(map(tidy_label, self.recipe.labels))
        require_distinct(self.data.training, {*labels, *own})
        classes = list(labels) or (own if sorted(own) == sorted(found) else found)
        known = set(classes)
        for path, label in self.data.training + self.data.validation:
            if label not in known:
                where = "the labels file" if labels else "the training data"
                raise T7Error(f"{path}: its class {label!r} is not in {where}")
        self.report(census(classes, self.data.training))
        self._give_classes(classes, named=True)
        return Classification(self.recipe, self.settings.augmentations, self._ending())

    def _segmentation(self, labels: Sequence[str], colours: Sequence[Sequence[int]]) -> Task:
        colours = colours or self._own_colours_if_painted()
        if len(labels) > len(colours) > 0:
            raise T7Error(f"there are {len(labels)} labels, but only {len(colours)} colours")
        numbers = _class_numbers(self._mask_values(colours), len(labels) or len(colours))
        needed = max(numbers.values(), default=0) + 1
        if 0 < len(labels) < needed:
            raise T7Error(f"the masks hold {needed} classes, but there are {len(labels)} labels")
        count = len(labels) or max(len(colours), needed)
        self._give_classes(labels or list(map(str, range(count))), named=bool(labels))
        if len(colours) >= count:
            self.recipe = self.recipe.changed({"colours": colours})
        patch = self._patch(_MASK_PATCH)
        return Segmentation(
            self.recipe, self.settings.augmentations, patch, self._ending(), colours, numbers
        )

    def _own_colours_if_painted(self) -> Sequence[Sequence[int]]:
        """The recipe's colours, if the masks are painted in them rather than numbered."""
        for _, path in self.data.training[:_MASKS_SAMPLED] if self.recipe.colours else ():
            with contextlib.suppress(T7Error):
                read_mask(path, np.array(self.recipe.colours))
                if np.ptp(read_image(path).pixels, axis=0).any():
                    return self.recipe.colours
        return ()

    def _mask_values(self, colours: Sequence[Sequence[int]]) -> set[int]:
        values: set[int] = set()
        errors = []
        for _, path in self.data.training + self.data.validation:
            try:
                values.update(
                    np.unique(read_mask(path, np.array(colours) if colours else None)).tolist()
                )
            except T7Error as error:  # it is named when training skips it
                errors.append(error)
        if not values:
            raise errors[0]
        return values

    def _image_to_image(self) -> Task:
        channels, height, width = self.signature.sample
        planes = self._planes_for((channels, height, width))
        scale: float = planes[2] / width
        with contextlib.suppress(T7Error):  # a second size tells a scale from a lost rim
            scale = (self._planes_for((channels, height, 2 * width))[2] - planes[2]) / width
        scale = self.recipe.scale or scale
        if planes[0] not in (1, 3) or scale < 1 or scale % 1:
            raise T7Error(
                f"the model makes shape {planes} of {self.signature.sample}, "
                "which is no picture at a whole multiple of its input's size"
            )
        patch = self._patch(_PICTURE_PATCH)
        return ImageToImage(self.recipe, self.settings.augmentations, patch, planes[0], int(scale))

    def _planes_for(self, sample: tuple[int, int, int]) -> tuple[int, ...]:
        outcome = probing.try_shape(self.model, self.signature.layout.shape(1, sample))
        output = probing.item_of(outcome.shapes, self.recipe.item)
        return outputs.planes_of(self.recipe, output, sample[1:]).shape

    def _patch(self, default: int) -> int:
        if Space.of_input(self.recipe).size or Space.of_output(self.recipe).size:
            if self.recipe.tile or self.settings.patch:
                raise T7Error("a mean or std for each pixel needs whole pictures; give --patch 0")
            return 0
        if self.recipe.tile:
            return self.recipe.tile - 2 * self.recipe.border
        if self.settings.patch is not None:
            return self.settings.patch
        return 0 if self.recipe.fixed_size else default

    def _ending(self) -> OutputRole | None:
        """The last layer that decides what kind of numbers the scores are."""
        roles = map(role_of, self.head)
        deciding = [role for role in roles if role in ("softmax", "log_softmax", "sigmoid", "log")]
        return deciding[-1] if deciding else self.signature.outcome.ending

    def _give_classes(self, classes: Sequence[str], named: bool) -> None:
        """Change the head unless it fits. A class that the model knows keeps its weights."""
        if len(classes) < 2:
            raise T7Error(
                f"the data hold only the class {classes[0]!r}; training needs two or more"
            )
        old_count, own = self._output_count(), list(map(tidy_label, self.recipe.labels))
        if len(classes) == old_count and not (named and own and own != list(classes)):
            self.recipe = self.recipe.changed({"labels": classes} if named else {})
            return
        origins = places_among(classes, own if named else [])
        manual_seed(self.settings.seed)
        resize_head(self.head, old_count, origins)
        self._check_outputs(len(classes))
        self.recipe = self.recipe.changed({"labels": classes, "colours": ()})
        self.report(
            f"replaced the head, a {self.head[0].typename}: {old_count} classes become "
            f"{len(classes)}, and {len(classes) - origins.count(None)} keep their weights"
        )

    def _check_outputs(self, count: int) -> None:
        layout, sample = self.signature.layout, self.signature.sample
        with contextlib.suppress(T7Error):
            self.signature = probing.signature_at(self.model, layout, sample, self.recipe.item)
        if self._output_count() != count:
            raise T7Error(
                f"the layers after the last {self.head[0].typename} do not take {count} classes; "
                "edit the network in Python first"
            )


def _class_numbers(values: set[int], label_count: int) -> dict[int, int]:
    """The class for each value that the masks hold."""
    if values == {0, _VOID}:
        return {0: 0, _VOID: 1}
    classes = {value for value in values if value >= 0 and value != _VOID}
    highest = max(classes, default=0)
    if highest >= max(label_count + 1, 8 * len(classes), 64):
        raise T7Error(
            f"the masks hold {len(classes)} values up to {highest}, which are not class numbers; "
            "number the classes from 0, or give their colours with --colours"
        )
    first = 0 if 0 in classes or highest < label_count else 1  # Torch7's masks count from 1
    return {value: value - first for value in classes}
