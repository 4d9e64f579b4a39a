"""What the findings of a whole set come to."""

import bisect
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from t7.data.lists import Example
from t7.errors import T7Error
from t7.evaluation import scores
from t7.evaluation.examples import Report
from t7.evaluation.judges import Finding, Judge
from t7.evaluation.scores import ClassScore
from t7.limits import require_memory

PATIENCE = 20  # unusable examples, before any usable one
_WORST = 12
_SCORES = ("accuracy", "top5", "mean_recall", "mean_iou", "psnr", "ssim")


class Judged(NamedTuple):
    input: Path
    target: str | Path
    scores: dict[str, float]
    predicted: str | None
    """The label that a classifier gave."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation:
    """A score that the task does not have is None. docs/evaluation.md defines each."""

    task: str
    count: int
    accuracy: float | None = None
    top5: float | None = None
    mean_recall: float | None = None
    mean_iou: float | None = None
    psnr: float | None = None
    ssim: float | None = None
    classes: tuple[ClassScore, ...] = field(default=(), repr=False)
    confusion: np.ndarray | None = field(default=None, repr=False)
    """A row for each true class and a column for each predicted one, in the order of `classes`."""

    worst: tuple[Judged, ...] = field(repr=False)
    skipped: Mapping[Path, str] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """What `t7 eval --json` prints."""
        table = {name: getattr(self, name) for name in ("task", "count", *_SCORES)}
        if self.confusion is not None:
            shares = ("precision", "recall", *["iou"] * (self.task == "mask"))
            table["classes"] = [
                vars(one) | {name: getattr(one, name) for name in shares} for one in self.classes
            ]
            table["confusion"] = self.confusion.tolist()
        table["worst"] = [
            {"input": str(one.input), "target": str(one.target)}
            | ({} if one.predicted is None else {"predicted": one.predicted})
            | one.scores
            for one in self.worst
        ]
        table["skipped"] = {str(path): reason for path, reason in self.skipped.items()}
        return {name: value for name, value in table.items() if value is not None}


class Summary:
    """Keeps the sums and the worst few, so that a set of any size fits."""

    def __init__(self, judge: Judge, report: Report) -> None:
        self.judge, self._report, classes = judge, report, len(judge.labels)
        require_memory(8 * classes**2, "the confusion matrix")
        self.count, self._sums = 0, Counter[str]()
        self.confusion = np.zeros((classes, classes), np.int64)
        self.worst: list[tuple[Example, Finding]] = []
        self.skipped: dict[Path, str] = {}

    def add_all(self, examples: Iterable[Example], found: Iterable[Finding | T7Error]) -> None:
        for example, finding in zip(examples, found, strict=True):
            if isinstance(finding, Finding):
                self._add(example, finding)
                continue
            self.skipped[example.input] = str(finding)
            self._report(f"skipping {finding}")
            if not self.count and len(self.skipped) >= PATIENCE:
                raise T7Error(f"none of the first {PATIENCE} examples can be used")
        if not self.count:
            raise T7Error("none of the examples can be used")

    def _add(self, example: Example, finding: Finding) -> None:
        self.count += 1
        self._sums.update(finding.scores)
        if finding.meetings is not None:
            true, found, times = finding.meetings
            self.confusion[true, found] += times
        if self.judge.task != "labels" or true != found:
            bisect.insort(self.worst, (example, finding), key=lambda pair: pair[1].merit)
            del self.worst[_WORST:]

    def counts(self) -> scores.Counts:
        met = self.confusion.nonzero()
        return self.judge.counts(np.stack([*met, self.confusion[met]]))

    def evaluation(self) -> Evaluation:
        task, labels = self.judge.task, self.judge.labels
        fields: dict[str, Any] = {
            name: total / self.count for name, total in self._sums.items() if name in _SCORES
        }
        if labels:
            if not self.confusion.any():
                raise T7Error("every pixel of the masks is ignored")
            counts = self.counts()
            fields |= {
                "accuracy": float(self.confusion.trace() / self.confusion.sum()),
                "mean_recall": scores.mean_recall(counts),
                "mean_iou": scores.mean_iou(counts) if task == "mask" else None,
                "classes": scores.class_scores(labels, counts),
                "confusion": self.confusion,
            }
        worst = tuple(
            Judged(*example, finding.scores, self.predicted(finding))
            for example, finding in self.worst
        )
        return Evaluation(task=task, count=self.count, worst=worst, skipped=self.skipped, **fields)

    def predicted(self, finding: Finding) -> str | None:
        if self.judge.task != "labels" or finding.meetings is None:
            return None
        return self.judge.labels[finding.meetings[1, 0]]
