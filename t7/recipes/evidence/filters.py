"""What the first and the last layer's weights show by themselves."""

import math
from collections.abc import Sequence

import numpy as np

from t7.recipes.evidence.conventions import Clue, Convention
from t7.recipes.evidence.trial import Trial
from t7.runtime.recording import Value

_SIGNIFICANT = 3.5  # standard errors
_MOST_FOR_ORDER = 6


def first_filters(trial: Trial) -> np.ndarray | None:
    """(count, C, H, W): the first that span several pixels, as they act on the picture's planes."""
    channels = trial.shape[1]
    for node in trial.weighted:
        shape = tuple(map(int, node.inputs[1].shape))
        if shape[1:] == (channels, 1, 1):
            continue
        weight = trial.constant(node.inputs[1])
        if weight is None or shape[1:] == (math.prod(trial.shape[1:]),):
            return weight if weight is None else weight.reshape(-1, *trial.shape[1:])
        if len(shape) != 4 or shape[1] != channels:
            return None
        return np.einsum("nchw,dc->ndhw", weight, _mixing(trial, node.inputs[0]))
    return None


def _mixing(trial: Trial, planes: Value) -> np.ndarray:
    """How much of each plane of the picture is in each of these. Earlier layers may swap them."""
    channels = trial.shape[1]

    def middle(colour: np.ndarray) -> np.ndarray:
        (seen,) = trial.values(np.broadcast_to(colour[:, None, None], trial.shape), [planes])
        return seen.reshape(-1, *seen.shape[-3:])[0, :, seen.shape[-2] // 2, seen.shape[-1] // 2]

    if channels == 1 or planes is trial.graph.inputs:
        return np.eye(channels)
    black, *colours = map(middle, np.eye(channels + 1, channels, -1))
    return np.nan_to_num(np.array(colours) - black)


def own_scaling_clue(trial: Trial, conventions: Sequence[Convention]) -> Clue | None:
    """A first layer that multiplies each pixel by 255 is there to take 0..1."""
    weight = next((trial.graph.constants.get(node.inputs[1]) for node in trial.weighted), None)
    if weight is None or weight.shape != (3, 3, 1, 1) or np.abs(weight).max().round() != 255:
        return None
    costs = [10.0 * (one.name != "0..1") for one in conventions]
    return Clue(np.array(costs), "its first layer scales by 255")


def are_trained(filters: np.ndarray) -> bool:
    """Training ties a weight to its neighbours. Random ones say nothing of any picture."""
    if len(np.unique(filters)) < min(filters.size // 2, 64):  # set by hand
        return False
    centred = filters.astype(np.float64) - filters.mean()
    centred /= np.sqrt(np.square(centred).sum((1, 2, 3), keepdims=True)) + 1e-30
    lines = (np.moveaxis(centred, axis, 0) for axis in (1, 2, 3))
    products = [(line[1:] * line[:-1]).ravel() for line in lines]
    return len(filters) > 3 and any(
        abs(one.sum()) > _SIGNIFICANT * np.linalg.norm(one)
        for one in (*products, np.concatenate(products))
    )


def order_clue(filters: np.ndarray, conventions: Sequence[Convention]) -> Clue | None:
    """Filters learnt on photos lean on green most and on blue least, as brightness does."""
    if filters.shape[1] != 3:
        return None
    energy = np.square(filters, dtype=np.float64).sum((2, 3))
    energy = energy[energy.sum(1) > 1e-4 * energy.sum(1).mean()]
    if len(energy) < 8:
        return None
    red, _, blue = energy.T
    votes = np.sign(red - blue)[np.abs(red - blue) > 0.05 * (red + blue)]
    score = votes.sum() / math.sqrt(max(len(votes), 1))
    if abs(score) < 2 or (energy / energy.sum(1, keepdims=True)).mean(0).argmax() != 1:
        return None
    other = "bgr" if score > 0 else "rgb"
    cost = min(2 * abs(score), _MOST_FOR_ORDER)
    return Clue(
        np.array([cost * (one.space.colour == other) for one in conventions]),
        f"its first filters lean least on the {'last' if score > 0 else 'first'} plane, as on blue",
    )


def may_be_embedding(weight: np.ndarray | None, width: int) -> bool:
    """For a last Linear with nothing after it. Classes seldom number 16, 32, 64...

    Unless its weights show a softmax loss, whose gradients sum to zero over the classes: training
    then grows the rows, but not their sum.
    """
    if width < 16 or width & (width - 1):
        return False
    if weight is None or len(weight) != width:
        return True
    return bool(np.square(weight.sum(0)).sum() >= 0.2 * np.square(weight).sum())
