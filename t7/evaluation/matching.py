"""Matching a model to its data: which task it is, and which output each class is."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from t7.data.lists import Example
from t7.data.rows import tidy_label
from t7.errors import T7Error
from t7.evaluation import masks
from t7.evaluation.classes import in_natural_order, places_among, require_distinct
from t7.evaluation.examples import MASK_FOLDERS, Report, has_pairs
from t7.evaluation.judges import LabelJudge, MaskJudge
from t7.evaluation.masks import Colours, Masks
from t7.recipes import outputs, probing
from t7.recipes.choosing import Choice

TASKS = ("labels", "mask", "picture")


def task_of(choice: Choice, examples: Sequence[Example], asked: str | None) -> str:
    recipe, output = choice.recipe, choice.signature.output
    if output is None:
        raise T7Error("the model gives several outputs; choose one by `item` in a recipe file")
    task = asked or _likely_task(str(recipe.output), output, examples)
    if task not in TASKS:
        raise T7Error(f"--task must be one of {', '.join(TASKS)}, not {task!r}")
    if (task == "labels") == has_pairs(examples):
        found = "pairs of images" if has_pairs(examples) else "labels"
        raise T7Error(f"the data hold {found}, which do not suit the task {task!r}")
    if task == "labels" and len(output) != 1:
        raise T7Error(
            f"the data hold labels, but the model gives shape {output} "
            "and not one score for each class; --size may help"
        )
    return task


def _likely_task(kind: str, output: tuple[int, ...], examples: Sequence[Example]) -> str:
    if not has_pairs(examples):
        return "labels"
    if kind not in ("picture", "mask"):
        raise T7Error(
            f"the data hold pairs of images, but the model gives {kind} of shape {output}; "
            "if that is a picture or a mask, say so with --task"
        )
    has_masks = Path(examples[0].target).parent.name.lower() in MASK_FOLDERS
    return "mask" if has_masks and output[0] > 1 else kind


def planes_for(choice: Choice, sample: tuple[int, ...]) -> tuple[int, ...]:
    """The (C, H, W) that the model makes of such a sample."""
    outcome = probing.try_shape(choice.network, choice.signature.layout.shape(1, sample))
    output = probing.item_of(outcome.shapes, choice.recipe.item)
    return outputs.planes_of(choice.recipe, output, (sample[1], sample[2])).shape


def scale_of(choice: Choice) -> int:
    """How many times the model enlarges a picture."""
    channels, height, width = sample = choice.signature.sample
    planes = planes_for(choice, sample)
    scale: float = planes[2] / width
    with contextlib.suppress(T7Error):  # a second size tells a scale from a lost rim
        scale = (planes_for(choice, (channels, height, 2 * width))[2] - planes[2]) / width
    scale = choice.recipe.scale or scale
    if planes[0] not in (1, 3) or scale < 1 or scale % 1:
        raise T7Error(
            f"the model makes shape {planes} of {sample}, "
            "which is no picture at a whole multiple of its input's size"
        )
    return int(scale)


def label_judge(
    choice: Choice, examples: Sequence[Example], labels: Sequence[str], report: Report
) -> LabelJudge:
    """`labels` name the model's outputs, in place of any names that it has."""
    count = (choice.signature.output or (0,))[0]
    if len(labels) not in (0, count):
        raise T7Error(f"there are {len(labels)} labels, but the model gives {count}")
    own = list(map(tidy_label, labels or choice.recipe.labels))
    require_distinct(examples, own)
    found = in_natural_order(str(example.target) for example in examples)
    places = places_among(found, own)
    if {*places} == {None} and (ordered := _places_by_order(found, count, bool(own))):
        ends = (f"{found[end]!r} as output {ordered[end] + 1}" for end in (0, -1))
        report(f"taking the classes in order, from {' to '.join(ends)}; --labels names them")
        places = [*ordered]
    numbers = {name: place for name, place in zip(found, places, strict=True) if place is not None}
    for path, label in examples:
        if label not in numbers:
            known = f"such as {own[0]!r}" if own else "which have no names"
            raise T7Error(
                f"{path}: its class {label!r} is none of the model's {count}, {known}; "
                "name the model's outputs with --labels, or leave the class out with --ignore"
            )
    names = {place: name for name, place in numbers.items()}
    return LabelJudge(own or [names.get(n, f"output {n + 1}") for n in range(count)], numbers)


def _places_by_order(found: Sequence[str], count: int, is_named: bool) -> Sequence[int]:
    """For classes that are numbers or are all there, in the order that `finetune` gives them."""
    if all(name.isdecimal() for name in found):
        low, high = min(map(int, found)), max(map(int, found))
        if (low == 0 and high < count) or (low > 0 and high == count):
            return [int(name) - (low > 0) for name in found]
    are_synsets = all(re.fullmatch(r"n\d{8}", name) for name in found)
    return range(count) if len(found) == count and (are_synsets or not is_named) else ()


def mask_judge(
    choice: Choice,
    examples: Sequence[Example],
    labels: Sequence[str],
    colours: Colours,
    ignored: Sequence[str],
    checkpoint: Any,
    report: Report,
) -> MaskJudge:
    """`labels` name the masks' classes, which need not be the model's."""
    count = max(planes_for(choice, choice.signature.sample)[0], 2)  # one plane tells two apart
    colours = colours or masks.colours_if_painted(examples, choice.recipe.colours)
    found, void = masks.count_values(examples, colours).keys(), masks.void_values(ignored)
    own, named = list(map(tidy_label, choice.recipe.labels)), len(labels) or count
    values: Sequence[int] = _tuned_values(checkpoint)
    if colours or len(values) != named or not found <= {*values, *void, masks.VOID}:
        held = masks.class_values(found, void, named, count)
        if len(held) > named:
            raise T7Error(
                f"the masks hold values up to {held[-1]}, too many for {named} classes; "
                "--ignore a void value, or name the masks' classes with --labels"
            )
        values = masks.extended(held, named)
    names = list(labels or own or map(str, values))
    report(f"masks: {values[0]} is {names[0]!r} and {values[-1]} is {names[-1]!r}")
    unscored = masks.void_classes(ignored, names, values)
    kept = [number for number in range(named) if number not in unscored]
    classes, places = _outputs_for(names, kept, own if labels else [], count)
    numbers = {values[number]: places[number] for number in kept}
    return MaskJudge(Masks(classes, colours, numbers, {*range(count)} - {*numbers.values()}))


def _tuned_values(checkpoint: Any) -> list[int]:
    values = checkpoint.get(masks.VALUES_KEY) if isinstance(checkpoint, dict) else None
    return values if isinstance(values, list) and all(type(v) is int for v in values) else []


def _outputs_for(
    names: Sequence[str], kept: Sequence[int], own: Sequence[str], count: int
) -> tuple[list[str], dict[int, int]]:
    """The model's classes, then any that it lacks; and the place there of each `kept` name."""
    places = places_among(names, own)
    if len(names) == count and all(place in (None, n) for n, place in enumerate(places)):
        return list(names), {number: number for number in kept}
    if {*places} != {None}:
        classes = [*own, *(names[number] for number in kept if places[number] is None)]
        found = places_among(names, classes)
        return classes, {number: found[number] or 0 for number in kept}
    if len(kept) != count:
        raise T7Error(
            f"there are {len(names)} labels for the model's {count} classes, "
            "and it knows none of them by name"
        )
    return [names[number] for number in kept], {number: n for n, number in enumerate(kept)}
