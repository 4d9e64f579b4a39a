"""Finding the examples in a folder or a list."""

import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from t7.data.folders import IMAGE_SUFFIXES, find_inputs
from t7.data.lists import Example, read_data_list
from t7.data.rows import tidy_label
from t7.errors import T7Error
from t7.text import printable

Report = Callable[[str], None]

MASK_FOLDERS = frozenset({"mask", "masks", "label", "labels", "annotations"})
_INPUT_FOLDERS = frozenset({"input", "inputs", "image", "images", "source", "lr"})
_TARGET_FOLDERS = MASK_FOLDERS | {"target", "targets", "output", "outputs", "hr", "gt"}
_VALIDATION_FOLDERS = ("val", "valid", "validation")


def to_standard_error(line: str) -> None:
    print(printable(line), file=sys.stderr)


def parts_of(source: Path) -> dict[str, Path]:
    """The folders of a set that is divided into train, val and test, by those names."""
    folders = {path.name.lower(): path for path in source.glob("[!._]*") if path.is_dir()}
    if "train" not in folders or not folders.keys() <= {"train", "test", *_VALIDATION_FOLDERS}:
        return {}
    held = [folders[name] for name in _VALIDATION_FOLDERS if name in folders]
    return folders | {"val": held[0]} if held else folders


def has_pairs(examples: Sequence[Example]) -> bool:
    return isinstance(examples[0].target, Path)


def without_classes(examples: list[Example], ignored: Collection[str]) -> list[Example]:
    kept = [example for example in examples if example.target not in ignored]
    if not kept:
        raise T7Error("--ignore leaves no examples")
    return kept


def find_examples(source: Path, report: Report) -> list[Example]:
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
