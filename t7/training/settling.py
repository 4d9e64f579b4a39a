"""Settling a model's pre-processing by trying each convention on the training examples."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from t7.data import resizing
from t7.data.images import read_image
from t7.data.lists import Example
from t7.errors import T7Error
from t7.evaluation.classes import in_natural_order
from t7.evaluation.examples import has_pairs
from t7.loaders.loading import Loaded
from t7.recipes.choosing import Choice
from t7.recipes.inputs import size_of
from t7.running import streaming
from t7.running.results import Result
from t7.running.stages import Stages
from t7.runtime.nested import leaves

_LABELLED, _PAIRS = 160, 4  # examples to try
_LEAST_DECIBELS = 20  # Only a trained network comes this close to its targets.


def settled(choice: Choice, examples: Sequence[Example], device: str | None, tf32: bool) -> Choice:
    """With the convention that does best, if the weights left that open."""
    is_paired = has_pairs(examples)
    if not choice.candidates or (is_paired and choice.recipe.output not in ("picture", "mask")):
        return choice
    order = np.random.default_rng(0).permutation(len(examples))
    sample = [examples[number] for number in order[: _PAIRS if is_paired else _LABELLED]]
    model = Loaded(choice.network.clone(), None, None)
    candidates, scores = choice.worth_trying(all_usual=True), []
    for candidate in candidates:
        stages = Stages(model, candidate.applied_to(choice.recipe), None, device, tf32)
        results = streaming.results(stages, [example.input for example in sample])
        pairs = zip(results, (example.target for example in sample), strict=True)
        usable = [(result, target) for result, target in pairs if isinstance(result, Result)]
        if not usable:  # Training says what is wrong with them.
            return choice
        scores.append(_score(usable, choice))

    values = np.nan_to_num([score.value for score in scores], nan=-np.inf)
    best = int(values.argmax())
    # An untrained network also does better under some convention, by luck.
    is_trained = bool(choice.evidence) or scores[best].shows_training
    if not is_trained or values[best] < values[0] + scores[best].margin:
        best = 0
    listed = ", ".join(f"{c.name} {s.text}" for c, s in zip(candidates, scores, strict=True))
    remark = f"tried each convention on {len(sample)} examples ({listed})"
    return replace(
        choice,
        recipe=candidates[best].applied_to(choice.recipe),
        remarks=(*choice.remarks, f"{remark}; using {candidates[best].name}"),
        candidates=(),
    )


class _Score(NamedTuple):
    value: float
    text: str
    margin: float
    """The least lead that is more than luck."""

    shows_training: bool


def _score(pairs: Sequence[tuple[Result, str | Path]], choice: Choice) -> _Score:
    if not isinstance(pairs[0][1], Path):
        return _label_score(pairs, choice.recipe.labels)
    values = []
    for result, path in pairs:
        with contextlib.suppress(T7Error):
            measure = _purity if result.kind == "mask" else _decibels
            values.append(measure(result, read_image(path).pixels))
    value = float(np.mean(values or [0]))
    if choice.recipe.output == "mask":
        return _Score(value, f"{value:.0%}", 0.05, False)
    return _Score(value, f"{value:.1f} dB", 0.1, value > _LEAST_DECIBELS)


def _label_score(pairs: Sequence[tuple[Result, str | Path]], own: Sequence[str]) -> _Score:
    """Accuracy, if the classes are the model's. For new ones: whether alike outputs share one."""
    outputs = np.nan_to_num([np.ravel(next(iter(leaves(one.output)))) for one, _ in pairs])
    names = in_natural_order(str(target) for _, target in pairs)
    names = list(own) if set(names) <= set(own) else names
    classes = np.array([names.index(str(target)) for _, target in pairs])
    if knows_classes := len(names) == outputs.shape[1]:
        # Torch7's scripts often make class 0 the last.
        hits = max(
            (np.mean((outputs.argmax(1) + shift) % len(names) == classes)) for shift in (0, 1)
        )
    else:
        outputs = outputs - outputs.mean(0)
        outputs /= np.linalg.norm(outputs, axis=1, keepdims=True) + 1e-30
        likeness = outputs @ outputs.T - 3 * np.eye(len(outputs))
        hits = np.mean(classes[likeness.argmax(1)] == classes)
    margin = 1.5 * math.sqrt((hits * (1 - hits) + 0.01) / len(classes))
    return _Score(
        float(hits), f"{hits:.0%}", margin, knows_classes and hits > 0.4 + 1.5 / len(names)
    )


def _decibels(result: Result, target: np.ndarray) -> float:
    made = result.picture
    made, target = (made, target) if len(made) == len(target) else (made.mean(0), target.mean(0))
    return -10 * math.log10(np.square(made - resizing.scale(target, size_of(made))).mean() + 1e-10)


def _purity(result: Result, target: np.ndarray) -> float:
    """The share of pixels whose true class is the commonest under their predicted one."""
    colours = resizing.scale(target, size_of(result.mask), "simple").reshape(len(target), -1)
    classes = np.unique(256.0 ** np.arange(len(colours)) @ colours, return_inverse=True)[1]
    found = result.mask.ravel()
    return sum(np.bincount(classes[found == one]).max() for one in np.unique(found)) / found.size
