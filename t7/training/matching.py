"""Matching a model to its data: which task it is, and which classes the head must give."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np

from t7.data.rows import tidy_label
from t7.errors import T7Error
from t7.evaluation import masks
from t7.evaluation.classes import census, in_natural_order, places_among, require_distinct
from t7.evaluation.examples import Report
from t7.evaluation.masks import Colours, Masks
from t7.evaluation.matching import planes_for, scale_of, task_of
from t7.recipes import probing
from t7.recipes.choosing import Choice
from t7.recipes.endings import role_of
from t7.recipes.inputs import Space
from t7.runtime.base_module import OutputRole
from t7.runtime.random import manual_seed
from t7.training.data import Data
from t7.training.head import find_head, resize_head
from t7.training.settings import Settings
from t7.training.tasks import (
    Classification,
    ClassLoss,
    ImageToImage,
    Segmentation,
    Task,
    class_weights,
)

_PICTURE_PATCH, _MASK_PATCH = 96, 256
_WORTH_A_NOTE = 1.5


class Matcher:
    def __init__(self, choice: Choice, data: Data, settings: Settings, report: Report) -> None:
        self.model, self.recipe, self.signature = choice.network, choice.recipe, choice.signature
        self.choice, self.data, self.settings, self.report = choice, data, settings, report
        self.mask_values: Sequence[int] = ()
        for note in choice.notes:
            report(note)
        self.head = find_head(self.model, self.signature)

    def task(self, labels: Sequence[str], colours: Colours) -> Task:
        """The task, for the classes that the user named, if any. It may change the model's head."""
        if self.recipe.layer or self.recipe.standardize or self.recipe.input != "picture":
            raise T7Error("a recipe with `layer`, `standardize` or a noise input cannot be trained")
        if len(set(labels)) < len(labels) and not self.data.has_pairs:
            raise T7Error("the labels file gives two classes the same name")
        kind = task_of(self.choice, self.data.training, self.settings.task)
        self.recipe = self.recipe.changed({"output": kind, "key": None})
        if kind == "labels":
            return self._classification(labels)
        return self._segmentation(labels, colours) if kind == "mask" else self._image_to_image()

    def _output_count(self) -> int:
        return (self.signature.output or (0,))[0]

    def _classification(self, labels: Sequence[str]) -> Task:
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
        examples = Counter(example.target for example in self.data.training)
        loss = self._loss([examples[label] for label in classes])
        return Classification(self.recipe, self.settings.augmentations, loss)

    def _segmentation(self, labels: Sequence[str], colours: Colours) -> Task:
        colours = colours or masks.colours_if_painted(self.data.training, self.recipe.colours)
        if len(labels) > len(colours) > 0:
            raise T7Error(f"there are {len(labels)} labels, but only {len(colours)} colours")
        pixels = masks.count_values(self.data.training, colours)
        found = {*pixels}
        with contextlib.suppress(T7Error):  # Validation names the masks that it cannot read.
            found.update(masks.count_values(self.data.validation, colours))
        void, own_count = masks.void_values(self.settings.ignore), self._output_count()
        held = masks.class_values(found, void, len(labels) or len(colours), own_count)
        if 0 < len(labels) < len(held):
            raise T7Error(
                f"the masks hold {len(held)} classes, but there are {len(labels)} labels; "
                "--ignore leaves out a void value"
            )
        count = len(labels) or max(len(colours), len(held))
        if not labels and void.issuperset(masks.extended(held, own_count)[count:]):
            count = max(count, own_count)  # A head may keep an output for a void class.
        self._give_classes(labels or list(map(str, range(count))), named=bool(labels))
        if len(colours) >= count:
            self.recipe = self.recipe.changed({"colours": colours})

        values = masks.extended(held, count)
        self.mask_values = () if colours else values
        names = self.recipe.labels or list(map(str, values))
        ignored = masks.void_classes(self.settings.ignore, names, values)
        numbers = {value: n for n, value in enumerate(values) if value in found}
        counts = [0 if n in ignored else pixels[value] for n, value in enumerate(values)]
        loss, patch = self._loss(counts), self._patch(_MASK_PATCH)
        reader = Masks(names, colours, numbers, ignored)
        return Segmentation(self.recipe, self.settings.augmentations, patch, loss, reader)

    def _loss(self, counts: Sequence[int]) -> ClassLoss:
        if not any(counts):
            raise T7Error("every pixel of the training masks is ignored")
        weights = class_weights(np.array(counts), self.settings.balance)
        if (ratio := weights.max() / weights.min()) >= _WORTH_A_NOTE:
            self.report(f"the rarest class weighs {ratio:.3g} times the commonest in the loss")
        return ClassLoss(self._ending(), weights)

    def _image_to_image(self) -> Task:
        if self.settings.ignore:
            raise T7Error("--ignore names a class, and pairs of pictures have none")
        choice = dataclasses.replace(self.choice, recipe=self.recipe)
        scale, channels = scale_of(choice), planes_for(choice, self.signature.sample)[0]
        patch = self._patch(_PICTURE_PATCH)
        return ImageToImage(self.recipe, self.settings.augmentations, patch, channels, scale)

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
