"""The examples of a run, with some set aside for validation."""

import hashlib
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from t7.data.lists import Example
from t7.errors import T7Error
from t7.evaluation.classes import require_among
from t7.evaluation.examples import Report, find_examples, has_pairs, parts_of, without_classes


class Data(NamedTuple):
    training: list[Example]
    validation: list[Example]

    @property
    def has_pairs(self) -> bool:
        return has_pairs(self.training)

    def fingerprint(self) -> str:
        """Changes with the files' names, labels and order, but not if their folder is moved."""
        digest = hashlib.sha256()
        for examples in self:
            for path, target in examples:
                name = target.name if isinstance(target, Path) else target
                digest.update(ascii((path.name, name)).encode())
            digest.update(b"\n")
        return digest.hexdigest()


def find_data(
    source: Path,
    val: Path | None,
    split: float,
    seed: int,
    report: Report,
    ignored: Collection[str] = (),
) -> Data:
    if parts := parts_of(source):
        source, val = parts["train"], val or parts.get("val")
        report(f"training on {source}")
    examples, held = find_examples(source, report), find_examples(val, report) if val else []
    if held and has_pairs(held) != has_pairs(examples):
        raise T7Error(f"one of {source} and {val} holds pairs of images, and the other labels")
    if not has_pairs(examples):
        require_among(ignored, {example.target for example in examples + held})
    examples = without_classes(examples, ignored)
    return Data(examples, without_classes(held, ignored)) if held else _split(examples, split, seed)


def _split(examples: list[Example], share: float, seed: int) -> Data:
    """The same share of each class, which always keeps an example to train on."""
    groups = defaultdict(list)
    for position in np.random.default_rng(seed).permutation(len(examples)):
        target = examples[position].target
        groups[target if isinstance(target, str) else None].append(position)
    held = set()
    for group in groups.values():
        held.update(group[: min(int(len(group) * share + 0.5), len(group) - 1)])
    return Data(
        [example for position, example in enumerate(examples) if position not in held],
        [examples[position] for position in sorted(held)],
    )
