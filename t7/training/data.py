"""Finding the examples in a folder or a list, and setting some aside for validation."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from t7.data.folders import IMAGE_SUFFIXES, find_inputs
from t7.data.lists import Example, read_data_list
from t7.data.rows import tidy_label
from t7.errors import T7Error

Report = Callable[[str], None]

MASK_FOLDERS = frozenset({"mask", "masks", "label", "labels", "annotations"})
_INPUT_FOLDERS = frozenset({"input", "inputs", "image", "images", "source", "lr"})
_TARGET_FOLDERS = MASK_FOLDERS | {"target", "targets", "output", "outputs", "hr", "gt"}
_VALIDATION_FOLDERS = ("val", "valid", "validation")


class Data(NamedTuple):
    training: list[Example]
    validation: list[Example]

    @property
    def has_pairs(self) -> bool:
        return isinstance(self.training[0].target, Path)

    def fingerprint(self) -> str:
        """Changes with the files' names, labels and order, but not if their folder is moved."""
        digest = hashlib.sha256()
        for examples in self:
            for path, target in examples:
                name = target.name if isinstance(target, Path) else target
                digest.update(ascii((path.name, name)).encode())
            digest.update(b"\n")
        return digest.hexdigest()


def find_data(source: Path, val: Path | None, split: float, seed: int, report: Report) -> Data:
    parts = _training_and_test_folders(source)
    if parts:
        source = parts["train"]
        val = val or next((parts[name] for name in _VALIDATION_FOLDERS if name in parts), None)
        report(f"training on {source}")
    examples = _examples(source, report)
    if val is None:
        return _split(examples, split, seed)
    data = Data(examples, _examples(val, report))
    if isinstance(data.validation[0].target, Path) != data.has_pairs:
        raise T7Error(f"one of {source} and {val} holds pairs of images, and the other labels")
    return data


def _training_and_test_folders(source: Path) -> dict[str, Path]:
    folders = {path.name.lower(): path for path in source.glob("[!._]*") if path.is_dir()}
    is_divided = "train" in folders and folders.keys() <= {"train", "test", *_VALIDATION_FOLDERS}
    return folders if is_divided else {}


def _examples(source: Path, report: Report) -> list[Example]:
    if not source.is_dir():
        return read_data_list(source)
    folders = defaultdict(list)
    for path, relative in find_inputs([source], IMAGE_SUFFIXES):
        folders[relative.parts[0] if len(relative.parts) > 1 else ""].append(path)
    loose = folders.pop("", [])
    inputs, targets = _named(folders, _INPUT_FOLDERS), _named(folders, _TARGET_FOLDERS)
    if len(inputs) == len(targets) == 1:
        return _pairs(
            *(_by_name(source / name, folders[name]) for name in inputs + targets), report=report
        )
    if not folders or (inputs and len(folders) == 1):
        raise T7Error(
            f"{source}: expected a folder for each class, or the folders input and target; "
            "if a list holds the labels, give that file as the data"
        )
    if loose:
        report(f"skipping {len(loose)} image(s) in no class's folder, such as {loose[0]}")
    return [Example(path, tidy_label(name)) for name, paths in folders.items() for path in paths]


def _named(folders: Iterable[str], names: Collection[str]) -> list[str]:
    return [folder for folder in folders if folder.lower() in names]


def _by_name(folder: Path, paths: list[Path]) -> dict[Path, Path]:
    named: dict[Path, Path] = {}
    for path in paths:
        other = named.setdefault(path.relative_to(folder).with_suffix(""), path)
        if other != path:
            raise T7Error(f"{other} and {path} have the same name, so they cannot be paired")
    return named


def _pairs(inputs: dict[Path, Path], targets: dict[Path, Path], *, report: Report) -> list[Example]:
    pairs = [Example(path, targets[name]) for name, path in inputs.items() if name in targets]
    if not pairs:
        first, second = (next(iter(files.values())) for files in (inputs, targets))
        raise T7Error(
            f"no input is named as a target is ({first}, {second}); rename them, or list the pairs"
        )
    for name in sorted(inputs.keys() ^ targets.keys()):
        report(f"skipping {inputs.get(name) or targets[name]}: it has no partner of that name")
    return pairs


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
