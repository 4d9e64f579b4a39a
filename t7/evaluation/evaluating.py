"""`t7.evaluate`: from a model and labelled data to scores and pictures of what went wrong."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from t7.data.lists import Example
from t7.errors import T7Error
from t7.evaluation import drawing, matching
from t7.evaluation.classes import Ignored, ignored_classes, require_among
from t7.evaluation.examples import (
    Report,
    find_examples,
    has_pairs,
    parts_of,
    to_standard_error,
    without_classes,
)
from t7.evaluation.judges import Finding, Judge, PictureJudge, findings
from t7.evaluation.summary import Evaluation, Summary
from t7.extras import require_extra
from t7.loaders.loading import Loaded, load_checkpoint
from t7.recipes.choosing import RecipeLike
from t7.recipes.library import key_for, with_files_read
from t7.running.stages import Stages
from t7.runtime.module import Module

AnyPath = str | os.PathLike[str]

CLASS_FLAGS = ("labels", "colours")


def evaluate(
    model: AnyPath | Module | Loaded,
    data: AnyPath,
    output: AnyPath | None = None,
    *,
    task: str | None = None,
    ignore: Ignored = (),
    key: str | None = None,
    recipe: RecipeLike = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    device: str | None = None,
    tf32: bool = False,
    report: Report = to_standard_error,
    progress: Callable[[str, int, int], None] | None = None,
) -> Evaluation:
    """Score what `t7 run` would give, on a folder or a list of images as `finetune` takes them.

    The confusion matrix and the worst examples are drawn in the folder `output`, if it is given.
    See docs/evaluation.md.
    """
    if scheduler:
        require_extra("distributed", "--scheduler")
    ignored, loaded = ignored_classes(ignore), opened(model, key_for(recipe, key))
    examples = _examples(Path(data), ignored, report)
    if output is not None:
        drawing.require_free(Path(output), examples, overwrite)
    settings = {name: value for name, value in (overrides or {}).items() if value is not None}
    classes = with_files_read({name: settings.pop(name, ()) for name in CLASS_FLAGS})
    stages = Stages(loaded, recipe, settings, device, tf32)
    task = matching.task_of(stages.choice, examples, task)
    if task != stages.recipe.output:
        stages = Stages(loaded, recipe, settings | {"output": task}, device, tf32)
    choice, labels = stages.choice, classes["labels"]
    choice.require_pictures()
    for note in choice.notes:
        report(note)

    judge: Judge
    if task == "labels":
        judge = matching.label_judge(choice, examples, labels, report)
    elif task == "mask":
        colours, checkpoint = np.asarray(classes["colours"]).tolist(), loaded.checkpoint
        judge = matching.mask_judge(choice, examples, labels, colours, ignored, checkpoint, report)
    elif ignored:
        raise T7Error("--ignore names a class, and pairs of pictures have none")
    else:
        judge = PictureJudge(matching.scale_of(choice))

    summary, found = Summary(judge, report), _findings(stages, judge, examples, scheduler)
    summary.add_all(examples, _counted(found, len(examples), progress))
    evaluation = summary.evaluation()
    for path in drawing.draw(Path(output), summary, stages.recipe) if output is not None else ():
        report(f"drew {path}")
    return evaluation


def opened(model: AnyPath | Module | Loaded, key: str | None) -> Loaded:
    """A module is copied, so that its modes and weights stay as they are."""
    if isinstance(model, Module):
        return Loaded(model.clone().float().evaluate(), None, None)
    return model if isinstance(model, Loaded) else load_checkpoint(model, key)


def _examples(source: Path, ignored: Sequence[str], report: Report) -> list[Example]:
    if parts := parts_of(source):
        source = parts.get("val") or parts.get("test") or parts["train"]
        report(f"evaluating on {source}")
    examples = find_examples(source, report)
    if not has_pairs(examples):
        require_among(ignored, {example.target for example in examples})
    return without_classes(examples, ignored)


def _findings(
    stages: Stages, judge: Judge, examples: Sequence[Example], scheduler: str | None
) -> Iterator[Finding | T7Error]:
    if not scheduler:
        return findings(stages, judge, examples)
    from t7.running.cluster import map_on_cluster

    work = partial(findings, stages, judge)
    return map_on_cluster(scheduler, work, examples, Example._fields, "nothing was scored")


def _counted(
    items: Iterable[Any], total: int, progress: Callable[[str, int, int], None] | None
) -> Iterator[Any]:
    for done, item in enumerate(items, 1):
        yield item
        if progress:
            progress("evaluating", done, total)
