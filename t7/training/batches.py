"""Streaming examples from disk, one batch ahead of the network."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from t7.data.lists import Example
from t7.errors import T7Error
from t7.evaluation.examples import Report
from t7.evaluation.summary import PATIENCE
from t7.layers.normalization import BatchNormalization
from t7.recipes.probing import Signature, try_shape
from t7.runtime.module import Module
from t7.training.memory import GIGABYTE, needs_of
from t7.training.settings import Settings
from t7.training.tasks import Sample, Task


@dataclass
class Reader:
    task: Task
    report: Report
    skipped: dict[Path, str] = field(default_factory=dict)
    has_read: bool = False

    def batches(
        self, examples: Sequence[Example], size: int, seed: Sequence[int] | None, start: int = 0
    ) -> Iterator[list[Sample]]:
        """Batches of nearly equal size, shuffled and augmented if there is a seed.

        Each depends only on the seed and its number, so a run can continue from any `start`.
        """
        count = len(examples)
        order = np.random.default_rng(seed).permutation(count) if seed else np.arange(count)
        parts = np.array_split(order, batch_count(count, size))

        def read(number: int) -> list[tuple[Path, Sample | T7Error]]:
            rng = np.random.default_rng([*seed, number + 1]) if seed else None
            chosen = [examples[place] for place in parts[number]] if number < len(parts) else []
            return [(example.input, self._attempt(example, rng)) for example in chosen]

        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(read, start)
            for number in range(start, len(parts)):
                results, coming = coming.result(), pool.submit(read, number + 1)
                yield self._readable(results)

    def _attempt(self, example: Example, rng: np.random.Generator | None) -> Sample | T7Error:
        try:
            return self.task.read(example, rng)
        except T7Error as error:
            return error

    def _readable(self, results: list[tuple[Path, Sample | T7Error]]) -> list[Sample]:
        for path, result in results:
            if isinstance(result, Sample):
                self.has_read = True
            elif path not in self.skipped:
                self.skipped[path] = str(result)
                self.report(f"skipping {result}")
                if not self.has_read and len(self.skipped) >= PATIENCE:
                    raise T7Error(f"none of the first {PATIENCE} examples can be used")
        return [result for _, result in results if isinstance(result, Sample)]


def batch_count(examples: int, size: int) -> int:
    return math.ceil(examples / size)


class Part(NamedTuple):
    """What goes through the model in one pass."""

    input: np.ndarray
    samples: list[Sample]
    examples: int
    """How many those are: a lone one may be there twice."""

    share: float
    """Of the batch's loss."""


class Stacker:
    """Makes a batch into the arrays that a model takes, each small enough for one pass."""

    def __init__(
        self, model: Module, signature: Signature, task: Task, settings: Settings, examples: int
    ) -> None:
        self.layout, self._task, needs = signature.layout, task, needs_of(model, signature)
        self.batch_size = settings.batch_size or max(task.batch_size(examples), needs.examples)
        self._least = needs.examples
        self._most_values = (settings.memory or math.inf) * GIGABYTE / needs.bytes_per_input_value
        learns_statistics = any(map(_learns_flat_statistics, model.listModules()))
        if learns_statistics and self.batch_size == 1:
            raise T7Error("the model's BatchNormalization needs a --batch-size of 2 or more")
        self.needs_two = self.layout.many and (
            learns_statistics or not _takes_one(model, signature)
        )

    def parts(self, batch: Sequence[Sample]) -> Iterator[Part]:
        """For each size of picture, as few as fit in memory."""
        groups = defaultdict(list)
        for position, sample in enumerate(batch):
            groups[sample.size if self.layout.many else position].append(sample)
        for group in groups.values():
            terms = max(self._task.terms(group), 1)
            for places in np.array_split(range(len(group)), self.pass_count(group)):
                some = [group[place] for place in places]
                share = len(group) / len(batch) * (self._task.terms(some) / terms)
                samples = 2 * some if self.needs_two and len(some) == 1 else some
                input = self.layout.arrange(np.stack([sample.input for sample in samples]))
                yield Part(input, samples, len(some), share)

    def pass_count(self, group: Sequence[Sample]) -> int:
        """For samples of one size. Splitting never leaves one alone that needs another."""
        fitting = int(min(self._most_values / group[0].input.size, len(group)))
        most = len(group) // self._least
        return max(min(batch_count(len(group), max(fitting, 1)), most), 1)


def _learns_flat_statistics(layer: Module) -> bool:
    """Over a batch of vectors, so that a lone example has no variance."""
    return isinstance(layer, BatchNormalization) and layer.sample_rank == 1 and not layer.frozen


def _takes_one(model: Module, signature: Signature) -> bool:
    """A View drops the axis of a batch of one, which the layers after it may need."""
    try:
        try_shape(model, signature.layout.shape(1, signature.sample))
    except T7Error:
        return False
    return True
