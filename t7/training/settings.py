"""The choices that make a fine-tuning run what it is."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

from t7.errors import T7Error
from t7.evaluation.classes import ignored_classes
from t7.evaluation.matching import TASKS
from t7.training.augmentation import AUGMENTATIONS

SCHEDULES = ("cosine", "step", "constant")
OPTIMIZERS = ("adadelta", "adagrad", "adam", "rmsprop", "sgd")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """docs/training.md describes each. None leaves a choice to suit the model and the data."""

    epochs: int = 10
    batch_size: int | None = None
    memory: float | None = None
    optimizer: str = "adam"
    learning_rate: float | None = None
    schedule: str = "cosine"
    weight_decay: float = 0
    balance: float = 0.5
    ignore: tuple[str, ...] = ()
    freeze: str | int | None = None
    augment: str = ""
    patch: int | None = None
    val_split: float = 0.1
    task: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if str(self.freeze).isdecimal():
            object.__setattr__(self, "freeze", int(str(self.freeze)))
        if not isinstance(self.augment, str):
            object.__setattr__(self, "augment", ",".join(self.augment))
        object.__setattr__(self, "ignore", ignored_classes(self.ignore))
        rate, freeze, changes = self.learning_rate, self.freeze, {*self.augmentations}
        for name, holds, expected in (
            ("epochs", _is_whole(self.epochs, 1), "1 or more"),
            ("batch_size", self.batch_size is None or _is_whole(self.batch_size, 1), "1 or more"),
            ("memory", 0 <= (self.memory or 0) < math.inf, "gigabytes, or 0 for no limit"),
            ("optimizer", self.optimizer in OPTIMIZERS, _one_of(*OPTIMIZERS)),
            ("learning_rate", rate is None or 0 < rate < math.inf, "above 0"),
            ("learning_rate", not rate or self.optimizer != "adadelta", "left out for adadelta"),
            ("schedule", self.schedule in SCHEDULES, _one_of(*SCHEDULES)),
            ("weight_decay", 0 <= self.weight_decay < math.inf, "0 or more"),
            ("balance", 0 <= self.balance <= 1, "from 0 to 1"),
            ("freeze", freeze in (None, "trunk") or _is_whole(freeze, 0), "trunk or a count"),
            ("augment", changes <= AUGMENTATIONS.keys(), f"among {', '.join(AUGMENTATIONS)}"),
            ("patch", self.patch is None or _is_whole(self.patch, 0), "0 or more"),
            ("val_split", 0 <= self.val_split < 1, "at least 0 and below 1"),
            ("task", self.task in (None, *TASKS), _one_of(*TASKS)),
            ("seed", _is_whole(self.seed, 0), "a whole number from 0 to 2^53"),
        ):
            if not holds:
                raise T7Error(f"{flag(name)} must be {expected}, not {getattr(self, name)!r}")

    def with_defaults(self, **defaults: Any) -> Self:
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return dataclasses.replace(self, **unset)

    @property
    def augmentations(self) -> list[str]:
        return self.augment.replace(",", " ").split()


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _is_whole(value: object, least: int) -> bool:
    """Within what a Lua number holds exactly."""
    return type(value) is int and least <= value <= 2**53


def _one_of(*choices: str) -> str:
    return f"one of {', '.join(choices)}"
