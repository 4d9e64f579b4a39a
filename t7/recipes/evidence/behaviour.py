"""How a network behaves on drawn pictures under each convention."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from t7.data import resizing
from t7.recipes import inputs
from t7.recipes.evidence import drawings
from t7.recipes.evidence.conventions import Clue, Convention
from t7.recipes.evidence.trial import Trial
from t7.runtime.ops.reductions import Softmax
from t7.runtime.recording import Value

_LEAST_ACCURACY = 0.6
_USUAL_SPREAD = 2.5  # of a trained classifier's scores for one picture
_USUALLY_STUCK = 0.45


def scores_of(trial: Trial) -> Value:
    """The output, or what a last softmax makes it of."""
    assert trial.output
    last = [node for node in trial.leading_to([trial.output]) if not node.op.moves_values][-1:]
    return last[0].inputs[0] if last and isinstance(last[0].op, Softmax) else trial.output


class Digits(NamedTuple):
    clue: Clue
    labels: tuple[str, ...]


def read_digits(
    trial: Trial, pictures: np.ndarray, conventions: Sequence[Convention]
) -> Digits | None:
    """If a network of ten classes reads drawn digits: how well, and whether 0 is first or last."""
    count, wanted = len(pictures), [scores_of(trial)]
    scores = np.stack([trial.values(one.encode(pictures), wanted)[0] for one in conventions])
    scores = np.nan_to_num(scores.reshape(len(conventions), count, 10).astype(np.float64))
    places = [(np.arange(count) - first) % 10 for first in (0, 1)]
    hits = np.stack([(scores.argmax(2) == place).mean(1) for place in places])
    first = int(hits.max(1).argmax())
    if hits.max() < _LEAST_ACCURACY:
        return None
    losses = np.logaddexp.reduce(scores, 2) - scores[:, np.arange(count), places[first]]
    costs = 25 * (1 - hits[first]) + 2 * np.log(losses.mean(1) + 0.3)
    words = f"it reads up to {hits.max():.0%} of drawn digits"
    return Digits(Clue(costs, words), tuple(str((first + place) % 10) for place in range(10)))


def activity_clue(
    trial: Trial, pictures: np.ndarray, conventions: Sequence[Convention], gives_scores: bool
) -> Clue:
    """A wrong offset leaves units always on or off. A wrong gain gives flat or huge scores."""
    units = [node.result for node in trial.weighted[: -1 if gives_scores else None][:3]]
    wanted = [*units, scores_of(trial)] if gives_scores else units
    costs = []
    for convention in conventions:
        values = trial.values(convention.encode(pictures), wanted)
        cost = 0.0
        if gives_scores:
            scores = values.pop().reshape(len(pictures), -1)
            scores = scores - scores.mean(1, keepdims=True)
            spread = np.nan_to_num(np.sqrt(np.square(scores, dtype=np.float64).mean())) + 1e-6
            cost = 3 * math.log1p(math.log(spread / _USUAL_SPREAD) ** 2 / 3)
        stuck = np.mean([_stuck(one) for one in values] or [0])
        costs.append(cost + 15 * max(stuck - _USUALLY_STUCK, 0))
    return Clue(np.array(costs), "its units were watched on drawn pictures, which is weak evidence")


def _stuck(features: np.ndarray) -> float:
    """0 where each feature swings evenly about zero, and 1 where none moves."""
    rows = np.moveaxis(features, 1, -1).reshape(-1, features.shape[1]).astype(np.float64)
    return float(np.nan_to_num(rows.mean(0) ** 2 / (np.square(rows).mean(0) + 1e-30)).mean())


class Restoration(NamedTuple):
    clue: Clue
    is_residual: bool
    sharpens: bool


def read_restoration(trial: Trial, conventions: Sequence[Convention]) -> Restoration | None:
    """If the network's output, or that added to its input, mends a blurred or a noisy picture."""
    assert trial.output
    count, channels, *size = trial.shape
    made = int(trial.output.shape[-2]), int(trial.output.shape[-1])
    factor = math.ceil(made[0] / size[0])
    clean = drawings.scenes(count, channels, (size[0] * factor, size[1] * factor))
    small = resizing.scale(clean, (size[0], size[1]))
    blurred = resizing.scale(resizing.scale(small, "*0.5"), (size[0], size[1]), "bicubic")
    noisy = small + 0.3 * (drawings.white_noise(small.shape) - 0.45)
    inner = (made[0] * 3 // 4 // 2 * 2, made[1] * 3 // 4 // 2 * 2)  # away from any padding

    def error(pictures: np.ndarray) -> float:
        difference = inputs.centred(pictures, inner) - inputs.centred(clean, inner)
        return float(np.nan_to_num(np.sqrt(np.square(difference).mean()), nan=np.inf)) + 1e-4

    for spoilt in (blurred if factor == 1 else small, noisy):
        before = resizing.scale(spoilt, inputs.size_of(clean))
        errors = np.empty((2, len(conventions)))
        for number, convention in enumerate(conventions):
            (output,) = trial.values(convention.encode(spoilt), [trial.output])
            output = output.reshape(count, channels, *made)
            added = output + inputs.centred(convention.encode(before), made)
            for form, values in enumerate((output, added)):
                errors[form, number] = error(np.stack([*map(convention.space.decode, values)]))
        # A mere change of contrast also helps a little, and is no sign of training.
        level = np.polyfit(before.ravel(), clean.ravel(), 1)
        ratios = errors / min(error(before), error(np.polyval(level, before)))
        form = int(ratios.min(1).argmin())
        if ratios.min() < (0.9 if spoilt is noisy else 0.99):
            gains = (1 - ratios[form]) / (1 - ratios.min())
            task = "noisy" if spoilt is noisy else "blurred"
            subject = "added to its input, its output" if form else "it"
            clue = Clue(25 * np.log(2 - gains), f"{subject} mends a {task} picture")
            return Restoration(clue, bool(form), spoilt is blurred)
    return None


def likeness_clue(
    trial: Trial, pictures: np.ndarray, conventions: Sequence[Convention]
) -> Clue | None:
    """For a network that redraws a picture: under the right convention the levels stay alike."""
    assert trial.output
    size = int(trial.output.shape[-2]), int(trial.output.shape[-1])
    wanted, errors, likeness = resizing.scale(pictures, size), [], 0.0
    for convention in conventions:
        (output,) = trial.values(convention.encode(pictures), [trial.output])
        made = np.stack([*map(convention.space.decode, output.reshape(wanted.shape))])
        errors.append(np.sqrt(np.square(made - wanted).mean()))
        likeness = max(likeness, np.nan_to_num(np.corrcoef(made.ravel(), wanted.ravel())[0, 1]))
    if likeness < 0.5 or not np.min(errors) < 1.5 * drawings.CONTRAST:
        return None
    return Clue(3 * np.log(np.add(errors, 0.02)), "its output follows its input's levels")


def answers_differ(trial: Trial, pictures: np.ndarray, one: Convention, other: Convention) -> bool:
    assert trial.output
    first, second = (trial.values(x.encode(pictures), [trial.output])[0] for x in (one, other))
    if first.ndim == 4 and first.shape[1] == pictures.shape[1] and first[0, 0].size > 1:
        pairs = zip(map(one.space.decode, first), map(other.space.decode, second), strict=True)
        return not np.sqrt(np.mean([np.square(a - b).mean() for a, b in pairs])) < 0.012
    return not np.abs(first - second).max() <= 0.02 * np.abs(first).max()


def labels_differ(trial: Trial, pictures: np.ndarray, one: Convention, other: Convention) -> bool:
    wanted = [scores_of(trial)]
    first, second = (
        trial.values(x.encode(pictures), wanted)[0].reshape(len(pictures), -1).argmax(1)
        for x in (one, other)
    )
    return bool(np.mean(first != second) > 0.05)
