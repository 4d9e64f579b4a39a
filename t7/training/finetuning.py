"""`t7.finetune`: from a model and its data to a run that is ready to go."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from t7.backends import prepare
from t7.errors import T7Error
from t7.evaluation.evaluating import CLASS_FLAGS, AnyPath, opened
from t7.evaluation.examples import Report, to_standard_error
from t7.evaluation.masks import VALUES_KEY
from t7.evaluation.scores import ClassScore, class_scores
from t7.files import naming
from t7.layers.unknown import require_known
from t7.loaders.checkpoints import find_network
from t7.loaders.loading import Loaded, read_checkpoint
from t7.overwriting import Output, require_replaceable
from t7.recipes import choosing, stated
from t7.recipes.choosing import RecipeLike
from t7.recipes.library import with_files_read
from t7.recipes.recipe import Recipe
from t7.running.stages import Stages
from t7.runtime.module import Module
from t7.training.batches import Stacker
from t7.training.data import Data, find_data
from t7.training.head import freeze
from t7.training.loop import Loop, Progress
from t7.training.matching import Matcher
from t7.training.memory import default_memory
from t7.training.outputs import (
    checksum_in,
    files_for,
    require_free,
    tuned_checkpoint,
    without_state,
)
from t7.training.passes import Passes
from t7.training.settings import Settings
from t7.training.settling import settled
from t7.training.state import STORED_UNDER, Epoch, State

_NOT_THIS_RUNS = "it is not this run's model, so move it away"


@dataclass(frozen=True)
class TrainingResult:
    output: Path
    classes: tuple[str, ...]
    score_name: str
    """What the epochs' scores are: "accuracy", "iou" or "psnr"."""

    history: tuple[Epoch, ...]
    best: Epoch
    """The epoch whose model `output` holds."""

    skipped: Mapping[Path, str]
    """The inputs that could not be used, and why."""

    before: tuple[ClassScore, ...]
    """Each class's scores in validation before training. Empty without validation or classes."""

    after: tuple[ClassScore, ...]
    """The same for the best epoch. Without validation, they are those seen while it trained."""


def finetune(
    model: AnyPath | Module | Loaded,
    data: AnyPath,
    output: AnyPath,
    *,
    val: AnyPath | None = None,
    key: str | None = None,
    recipe: RecipeLike = None,
    overrides: Mapping[str, Any] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    tf32: bool = False,
    report: Report = to_standard_error,
    progress: Progress | None = None,
    **settings: Any,
) -> TrainingResult:
    """Train a copy of `model` on a folder or a list of images, and save the best epoch's.

    `settings` are the command's flags: epochs, batch_size, memory, optimizer, learning_rate,
    schedule, weight_decay, balance, ignore, freeze, augment, patch, val_split, task and seed.
    See docs/training.md.
    """
    files = files_for(Path(output))
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    require_free(files, path, resume, overwrite)
    loaded = opened(model, key)
    origin = "" if isinstance(model, Module) else _fingerprint(loaded)
    settings, overrides = _given(settings), _given(overrides or {})
    flags = {name: str(value) for name, value in _given(overrides | {"recipe": recipe}).items()}
    has_lost_best = False
    if is_resumed := _resumes(files.last, resume, report):
        loaded, state = _reopened(files.last)
        state.continue_with(settings, flags, origin)
        has_lost_best = _has_lost_best(files.best, loaded, state, overwrite)
        recipe, overrides = None, _class_settings(loaded.checkpoint, state)
    else:
        state = State(Settings(**settings), flags, origin, key=loaded.key or "model")
    examples = _data_for(state, Path(data), Path(val) if val else None, report)

    classes = with_files_read({name: overrides.pop(name, ()) for name in CLASS_FLAGS})
    choice = choosing.choose(loaded.model, loaded.checkpoint, recipe, overrides)
    choice = settled(choice, examples.training, device, tf32)
    matcher = Matcher(choice, examples, state.settings, report)
    task = matcher.task(classes["labels"], np.asarray(classes["colours"]).tolist())
    _freeze(loaded.model, matcher.head, state)
    state.settings = state.settings.with_defaults(memory=default_memory())
    stacker = Stacker(loaded.model, choice.signature, task, state.settings, len(examples.training))
    state.settings = state.settings.with_defaults(batch_size=stacker.batch_size)

    network, item = loaded.model, task.recipe.item
    is_overruled = bool(state.recipe_flags.keys() - CLASS_FLAGS)
    checkpoint = (
        without_state(loaded.checkpoint)
        if is_resumed
        else tuned_checkpoint(loaded, task.recipe, is_overruled)
    )
    if matcher.mask_values:
        checkpoint[VALUES_KEY] = list(matcher.mask_values)
    loop = Loop(
        checkpoint=checkpoint,
        model=network,
        state=state,
        data=examples,
        task=task,
        passes=Passes(prepare(network, device, tf32=tf32, compiled=False), item),
        stages=partial(Stages, Loaded(network, None, None), task.recipe, None, device, tf32),
        stacker=stacker,
        head=matcher.head,
        files=files,
        report=report,
        progress=progress,
    )
    if has_lost_best:
        loop.replace_lost_best()
    loop.run()
    first, best = state.history[0], state.best()
    return TrainingResult(
        output=files.best,
        classes=task.recipe.labels,
        score_name=task.score_name,
        history=tuple(state.history),
        best=best,
        skipped=loop.reader.skipped,
        before=class_scores(task.labels, () if first.number else first.counts),
        after=class_scores(task.labels, best.counts),
    )


def _resumes(last: Path, wanted: bool, report: Report) -> bool:
    if wanted and last.exists():
        report(f"resuming from {last}")
        return True
    if wanted:
        report(f"there is no {last} to resume from, so training starts afresh")
    return False


def _has_lost_best(path: Path, run: Loaded, state: State, overwrite: bool) -> bool:
    """Refuses a file in its place that the run did not write."""
    found = checksum_in(path, run)
    if not state.best_checksums and state.has_best:  # An older state does not list them.
        if state.best().number == state.epochs_done and not state.batches:
            state.note_best(run.model)
        elif found:
            state.best_checksums = [found]
    if found not in state.best_checksums:
        require_replaceable([Output(path, advice=_NOT_THIS_RUNS)], (), overwrite)
    return state.has_best and found not in state.best_checksums[:1]


def _reopened(last: Path) -> tuple[Loaded, State]:
    checkpoint = read_checkpoint(last)
    state = State.from_checkpoint(checkpoint, last)
    with naming(last):
        loaded = Loaded(find_network(checkpoint, state.key)[1].evaluate(), checkpoint, state.key)
        require_known(loaded.model)
    for position, layer in enumerate(loaded.model.listModules(), 1):
        layer.freeze(position in state.frozen)  # parents come first, so a child has the last word
    return loaded, state


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _fingerprint(loaded: Loaded) -> str:
    """Of the weights. A run's own checkpoint has none: it stands for whatever that began with."""
    if isinstance(loaded.checkpoint, dict) and STORED_UNDER in loaded.checkpoint:
        return ""
    digest = hashlib.sha256()
    for layer, name in loaded.model._parameter_slots():
        digest.update(np.ascontiguousarray(getattr(layer, name)).data)
    return digest.hexdigest()


def _class_settings(checkpoint: Mapping[str, Any], state: State) -> dict[str, Any]:
    """What the class flags gave at the start: their files may have moved since."""
    stored = Recipe.from_table(checkpoint.get(stated.RECIPE_KEY, {}))
    return {name: getattr(stored, name) for name in CLASS_FLAGS if name in state.recipe_flags}


def _data_for(state: State, source: Path, val: Path | None, report: Report) -> Data:
    settings = state.settings
    data = find_data(source, val, settings.val_split, settings.seed, report, settings.ignore)
    if state.data not in ("", data.fingerprint()):
        raise T7Error(
            "the examples are not those that the run began with; "
            "give the same --data and --val, or start again without --resume"
        )
    state.data = data.fingerprint()
    checked = f"{len(data.validation):,} to validate on"
    report(
        f"{len(data.training):,} examples to train on, and "
        + (checked if data.validation else "none to validate on, so the last epoch is kept")
    )
    return data


def _freeze(network: Module, head: list[Module], state: State) -> None:
    """The state keeps which layers are frozen, as a model's file does not."""
    freeze(network, head, state.settings.freeze)
    layers = enumerate(network.listModules(), 1)
    state.frozen = [position for position, layer in layers if layer.frozen]
