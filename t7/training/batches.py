"""Streaming examples from disk, one batch ahead of the network."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from t7.data.lists import Example
from t7.errors import T7Error
from t7.layers.normalization import BatchNormalization
from t7.recipes.probing import Signature, try_shape
from t7.runtime.module import Module
from t7.training.data import Report
from t7.training.tasks import Sample, Task

_PATIENCE = 20  # unreadable examples, before any readable one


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
                if not self.has_read and len(self.skipped) >= _PATIENCE:
                    raise T7Error(f"none of the first {_PATIENCE} examples can be used")
        return [result for _, result in results if isinstance(result, Sample)]


def batch_count(examples: int, size: int) -> int:
    return math.ceil(examples / size)


class Stacker:
    """Makes a batch into the arrays that a model takes."""

    def __init__(self, model: Module, signature: Signature, batch_size: int) -> None:
        self.layout = signature.layout
        learns_statistics = any(map(_learns_flat_statistics, model.listModules()))
        if learns_statistics and batch_size == 1:
            raise T7Error("the model's BatchNormalization needs a --batch-size of 2 or more")
        self.needs_two = self.layout.many and (
            learns_statistics or not _takes_one(model, signature)
        )

    def stacks(self, batch: Sequence[Sample]) -> Iterator[tuple[np.ndarray, list[Sample], int]]:
        """An input for each size of picture, its samples, and how many examples those are."""
        groups = defaultdict(list)
        for position, sample in enumerate(batch):
            groups[sample.size if self.layout.many else position].append(sample)
        for group in groups.values():
            samples = 2 * group if self.needs_two and len(group) == 1 else group
            yield self.layout.arrange(np.stack([s.input for s in samples])), samples, len(group)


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
