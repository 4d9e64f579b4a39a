"""Moving the weights that are not frozen: the optimiser, its rates and their schedule."""

import math
from collections.abc import Sequence

import numpy as np

from t7 import optim
from t7.runtime import storage
from t7.runtime.module import Module
from t7.training.state import State

_RATE_BESIDE_ADAMS = {"sgd": 3, "adagrad": 5, "rmsprop": 0.3}
_WARM_UP = 0.05  # of the run
_SGD = {"momentum": 0.9, "dampening": 0}


def default_rate(optimizer: str, weights: int, caution: float) -> float:
    """Larger networks bear smaller steps: 3e-3 for 18 thousand weights, 1e-4 for 16 million."""
    adams = min(max(0.4 / math.sqrt(weights), 3e-5), 3e-3)
    return float(f"{caution * adams * _RATE_BESIDE_ADAMS.get(optimizer, 1):.1g}")


def rate_factor(schedule: str, step: int, steps: int) -> float:
    if schedule == "step":
        return 0.1 ** (3 * step // steps)
    if schedule == "cosine":
        warm_up = min((step + 1) / (_WARM_UP * steps), 1)
        return warm_up * (1 + math.cos(math.pi * step / steps)) / 2
    return 1


class Updater:
    """The trunk and the head each have a rate and an optimiser's state."""

    def __init__(self, model: Module, head: Sequence[Module], state: State, caution: float) -> None:
        self.settings, self.states = state.settings, state.optimizer
        slots = [slot for slot in model._parameter_slots() if not slot[0].frozen]
        slots.sort(key=lambda slot: slot[0] in head)
        self.weights, self.gradients = storage.flatten([(vars(m), name) for m, name in slots])
        self.gradients.fill(0)
        in_head = sum(vars(layer)[name].size for layer, name in slots if layer in head)
        border = max(self.weights.size - in_head, 0)
        parts = {"trunk": slice(0, border), "head": slice(border, None)}
        self.parts = {name: part for name, part in parts.items() if self.weights[part].size}
        rate, optimizer = self.settings.learning_rate, self.settings.optimizer
        self.defaults = {
            name: default_rate(optimizer, self.weights[part].size, caution)
            for name, part in self.parts.items()
        }
        self.rates = {name: rate or default for name, default in self.defaults.items()}

    def step(self, factor: float) -> None:
        """Use up the gradients, at `factor` times the rates."""
        for name, part in self.parts.items():
            config = {"weightDecay": self.settings.weight_decay, **_SGD}
            config["learningRate"] = self.rates[name] * factor
            getattr(optim, self.settings.optimizer)(
                lambda _, part=part: (None, self.gradients[part]),
                self.weights[part],
                config,
                self.states.setdefault(name, {}),
            )
        self.gradients.fill(0)

    def are_gradients_finite(self) -> bool:
        return bool(np.isfinite(self.gradients.sum()))

    def safer_rate(self) -> float:
        return min(min(self.rates.values()) / 10, *self.defaults.values())

    def describe(self) -> str:
        rates = " and ".join(f"{rate:g} in the {name}" for name, rate in self.rates.items())
        at = "" if self.settings.optimizer == "adadelta" else f" at {rates}"
        return f"{self.weights.size:,} weights learn by {self.settings.optimizer}{at}"
