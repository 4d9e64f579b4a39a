"""How far a run has come, and the checkpoint that stores it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from t7.errors import T7Error
from t7.evaluation.scores import Counts
from t7.runtime.module import Module
from t7.training.settings import Settings, flag

VERSION = 2
STORED_UNDER = "finetune"
_MAY_CHANGE = ("epochs", "memory")


class Files(NamedTuple):
    best: Path
    last: Path
    metrics: Path
    curve: Path

    @classmethod
    def beside(cls, output: Path) -> Self:
        endings = (".last.t7", ".metrics.csv", ".curve.png")
        stem = output.stem if output.suffix.lower() in (".t7", ".net") else output.name
        return cls(output, *(output.parent / (stem + ending) for ending in endings))


@dataclass
class Tally:
    """Sums over the examples seen."""

    count: int = 0
    loss: float = 0
    score: float = 0
    counts: Counts | None = None

    def add(self, count: int, loss: float, score: float, counts: Counts | None) -> None:
        if counts is not None:
            self.counts = counts if self.counts is None else self.counts + counts
        self.count += count
        self.loss += count * loss
        self.score += count * score

    def means(self) -> tuple[float, float]:
        return self.loss / self.count, self.score / self.count


@dataclass(frozen=True)
class Epoch:
    """Epoch 0 is the model before training. A score is an accuracy, an IoU or a PSNR."""

    number: int
    loss: float | None = None
    score: float | None = None
    val_loss: float | None = None
    val_score: float | None = None
    val_mean_recall: float | None = None
    """Of a classifier whose loss is balanced."""

    counts: tuple[tuple[int, ...], ...] = field(default=(), repr=False)
    """For each class, of the validation data or, without any, of the training data."""

    def __post_init__(self) -> None:
        rows = np.asarray(self.counts).tolist()
        object.__setattr__(self, "counts", tuple(map(tuple, rows)))

    @property
    def merit(self) -> float:
        """Accuracy would favour an epoch that has not yet learned a rare class."""
        return (self.val_score or 0) if self.val_mean_recall is None else self.val_mean_recall


@dataclass
class State:
    settings: Settings
    recipe_flags: dict[str, str]
    origin: str = ""
    """The fingerprint of the weights in the file that the run began with, if it was a file."""

    data: str = ""
    """The fingerprint of the examples."""

    frozen: list[int] = field(default_factory=list)
    """Positions in `listModules()`, counted from 1."""

    history: list[Epoch] = field(default_factory=list)
    batches: int = 0
    """How many of the unfinished epoch's are done; `tally` is of those."""

    tally: Tally = field(default_factory=Tally)
    optimizer: dict[str, Any] = field(default_factory=dict)
    key: str = "model"
    """Where the network is in the checkpoint."""

    first_kept: int = 1
    """The epochs before this one cannot be the result, as their file was lost."""

    best_checksums: list[str] = field(default_factory=list)
    """Of the weights of the best epoch and of the one that was best before it, in that order."""

    scores_pieces: bool = False
    """Whether pairs are scored as in version 1: each one's middle, and by itself."""

    @property
    def has_best(self) -> bool:
        return self.epochs_done >= self.first_kept

    @property
    def epochs_done(self) -> int:
        return self.history[-1].number if self.history else 0

    def best(self) -> Epoch:
        """The trained epoch that validated best or, without validation, the last."""
        return max(
            (epoch for epoch in self.history if epoch.number >= self.first_kept),
            key=lambda epoch: (epoch.merit, -(epoch.val_loss or 0), epoch.number),
        )

    def lose_best(self) -> None:
        """Only the latest weights are left. They are an epoch's if no batch has followed it."""
        self.first_kept = self.epochs_done + bool(self.batches)
        if self.first_kept > max(self.settings.epochs, self.epochs_done):
            raise T7Error(f"epoch {self.first_kept} is half done; give --epochs {self.first_kept}")

    def note_best(self, network: Module) -> None:
        self.best_checksums = [checksum(network), *self.best_checksums[:1]]

    def to_table(self) -> dict[str, Any]:
        return vars(self) | {
            "version": VERSION,
            "settings": _present(self.settings) | {"ignore": list(self.settings.ignore)},
            "history": [_present(one) | {"counts": _stored(one.counts)} for one in self.history],
            "tally": _present(self.tally),
        }

    @classmethod
    def from_checkpoint(cls, checkpoint: Any, path: Path) -> Self:
        try:
            table = dict(checkpoint[STORED_UNDER])
            if (version := table.pop("version")) not in (1, VERSION):
                raise T7Error(
                    f"{path}: its training state has version {version!r:.40}, "
                    f"and this t7 reads up to version {VERSION}; upgrade t7"
                )
            table = _from_version_1(table) if version == 1 else table
            table["settings"] = Settings(**table["settings"])
            table["tally"] = Tally(**table["tally"])
            table["history"] = [Epoch(**epoch) for epoch in table["history"]]
            table["frozen"] = list(table["frozen"])
            table["best_checksums"] = list(table.get("best_checksums", ()))
            return cls(**table)
        except (KeyError, TypeError, ValueError) as error:
            raise T7Error(f"{path}: this holds no training state to resume from") from error

    def continue_with(
        self, settings: Mapping[str, Any], recipe_flags: Mapping[str, str], origin: str
    ) -> None:
        """Refuse anything that would make it another run."""
        if self.origin and origin and origin != self.origin:
            raise T7Error(
                "the run began with another model; give that one, or start again without --resume"
            )
        asked = dataclasses.replace(self.settings, **settings)
        before = vars(self.settings) | self.recipe_flags
        for name, value in (vars(asked) | dict(recipe_flags)).items():
            if name not in _MAY_CHANGE and value != before.get(name):
                was = f"with {old}" if (old := _spelt(before.get(name))) else "without it"
                raise T7Error(
                    f"{flag(name)} is {_spelt(value)}, but the run began {was}; "
                    "leave it out, or start again without --resume"
                )
        self.settings = asked


def _from_version_1(table: dict[str, Any]) -> dict[str, Any]:
    """Such a run goes on as it began, so that its epochs can be compared."""
    settings = {**table["settings"], "balance": 0, "memory": 0}
    return table | {"settings": settings, "scores_pieces": True}


def _spelt(setting: Any) -> str:
    if isinstance(setting, tuple):
        return ", ".join(setting)
    return "" if setting is None else str(setting)


def _stored(counts: tuple[tuple[int, ...], ...]) -> np.ndarray | None:
    return np.array(counts, np.int64) if counts else None


def checksum(network: Module) -> str:
    """Of the weights, in any order: saving splits a grouped convolution."""
    weights = (np.asarray(getattr(*slot), np.float32) for slot in network._parameter_slots())
    return f"{sum(int(one.view(np.uint32).sum(dtype=np.uint64)) for one in weights):x}"


def _present(record: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if value is not None}
