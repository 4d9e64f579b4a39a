"""Case files: lists of tables, each holding an input and what a model made of it."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from t7.errors import FileError, FormatError
from t7.files import naming
from t7.loaders.format import reader
from t7.loaders.modules.building import Skipped, to_modules
from t7.loaders.saving import save
from t7.recipes.recipe import Recipe
from t7.regression import fingerprints
from t7.regression.layers import LayerOutput
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested

VERSION = 1  # a case written in Torch7 need not state one


class NotCasesError(FormatError):
    """A sound file that holds something else, such as a model."""


@dataclass(eq=False)
class Case:
    """One table of a case file, under the stored names. docs/regression.md describes them."""

    name: str
    input: Any
    output: Any
    path: Path | None = None
    """The file that it came from, which is not stored."""
    position: int = 0
    """Its place in that file, from 0."""
    model: Module | None = None
    criterion: Any = None
    target: Any = None
    gradOutput: Any = None
    gradInput: Any = None
    gradParameters: Any = None
    modelAfter: Module | None = None
    notDerivative: bool | None = None
    layers: list[LayerOutput] | None = None
    modelFile: str | None = None
    modelHash: str | None = None
    key: str | None = None
    test: str | None = None
    type: str | None = None
    mode: dict[str, bool] | None = None
    seed: int | None = None
    recipe: Recipe | None = None
    stated: Recipe | None = None
    given: list[str] | None = None
    version: int | None = None

    @property
    def is_recorded_by_t7(self) -> bool:
        """Unlike cases recorded in Torch7, t7's own state a version and a seed."""
        return self.version is not None and self.seed is not None


_KINDS = {
    "model": Module,
    "criterion": Module,
    "modelAfter": Module,
    "notDerivative": bool,
    "modelFile": str,
    "modelHash": str,
    "key": str,
    "test": str,
    "type": str,
    "mode": dict,
    "seed": int,
    "given": list,
    "version": int,
}
_RECIPES = ("recipe", "stated")


def read_cases(path: str | os.PathLike[str], skipped: Skipped | None = None) -> list[Case]:
    """The cases in a file."""
    stored = reader.read(path)
    tables = stored if isinstance(stored, list) else [stored]
    if not any(isinstance(table, dict) and {"input", "output"} <= set(table) for table in tables):
        raise NotCasesError(f"{path}: it holds no cases (tables with an input and an output)")
    cases = []
    with naming(path):
        for position, table in enumerate(to_modules(tables, skipped=skipped)):
            try:
                cases.append(_case(table, Path(path), position))
            except FormatError as error:
                raise FormatError(f"case {position + 1}: {error}") from None
    return cases


def write_cases(path: str | os.PathLike[str], cases: Iterable[Case]) -> None:
    make_folder_for(path)
    save(path, [_table(case) for case in cases])


def amend_cases(path: Path, changes: Mapping[int, Mapping[str, Any]]) -> None:
    """Set these fields of the cases at these positions. All else stays as it is stored."""
    contents = reader.read_contents(path)
    if contents.unread_bytes:
        raise FormatError(f"{path}: more follows its cases, and writing it again would lose that")
    if not os.access(path, os.W_OK):
        raise FileError(f"{path}: the file is read-only")
    (stored,) = contents.values
    tables = stored if isinstance(stored, list) else [stored]
    for position, fields in changes.items():
        for name in fields:
            tables[position].pop(name, None)
        tables[position] |= _stored(fields)
    save(path, stored, ascii=contents.ascii)


def make_folder_for(path: str | os.PathLike[str]) -> None:
    with suppress(OSError):  # writing the file then fails, with its name
        Path(path).parent.mkdir(parents=True, exist_ok=True)


def _table(case: Case) -> dict[str, Any]:
    return _stored(vars(case) | {"version": VERSION, "path": None, "position": None})


def _stored(fields: Mapping[str, Any]) -> dict[str, Any]:
    table = {name: value for name, value in fields.items() if value is not None}
    table |= {name: table[name].to_table() for name in _RECIPES if name in table}
    if "layers" in table:
        table["layers"] = [_stored(vars(layer)) for layer in table["layers"]]
    return table


def _case(table: Any, path: Path, position: int) -> Case:
    if not isinstance(table, dict):
        raise FormatError("it is not a table")
    if (version := _field(table, "version", int) or VERSION) > VERSION:
        raise FormatError(f"it has format version {version}, which needs a newer t7")
    for name in ("input", "output"):
        if name not in table:
            raise FormatError(f"it has no {name}")
    if (_field(table, "seed", int) or 0) < 0:
        raise FormatError("its seed is negative")
    if not all(isinstance(name, str) for name in _field(table, "given", list) or ()):
        raise FormatError("its given should be a list of settings' names")
    recipe, stated = (_field(table, name, dict) for name in _RECIPES)
    return Case(
        str(table.get("name", f"case {position + 1}")),
        tensors(table["input"], "input"),
        tensors(table["output"], "output"),
        path,
        position,
        target=tensors(table.get("target"), "target"),
        gradOutput=tensors(table.get("gradOutput"), "gradOutput"),
        gradInput=_gradients(table, "gradInput"),
        gradParameters=_gradients(table, "gradParameters"),
        layers=[_layer(item) for item in _field(table, "layers", list) or ()] or None,
        recipe=recipe and Recipe.from_table(recipe),
        stated=stated and Recipe.from_table(stated),
        **{name: _field(table, name, kind) for name, kind in _KINDS.items()},
    )


def _field(table: dict[Any, Any], name: str, kind: type) -> Any:
    value = table.get(name)
    if isinstance(value, dict) and not value:  # how an empty table of any kind loads
        return None
    if value is not None and not isinstance(value, kind):
        raise FormatError(f"its {name} should be {kind.__name__}, not {type(value).__name__}")
    return value


def tensors(value: Any, name: str) -> Any:
    """`value` if it is None, a number, a tensor or a nested list of them."""
    try:
        if value is None or all(isinstance(x, np.ndarray | int | float) for x in leaves(value)):
            return map_nested(lambda leaf: leaf, value)  # an empty table becomes a list
    except RecursionError:
        raise FormatError(f"its {name} contains itself") from None
    raise FormatError(f"its {name} is not a tensor or a list of tensors")


def _gradients(table: dict[Any, Any], name: str) -> Any:
    """None stands for each empty tensor: Torch7 leaves those where it computes no gradient."""
    stored = tensors(table.get(name), name)
    gradients = map_nested(lambda leaf: leaf if np.size(leaf) else None, stored)
    if all(leaf is None for leaf in leaves(gradients)):
        return None
    if "gradOutput" not in table and "criterion" not in table:
        raise FormatError(f"it has {name} but no gradOutput")
    return gradients


def _layer(table: Any) -> LayerOutput:
    match table:
        case {"path": str(path), "typename": str(typename), "output": output}:
            return LayerOutput(path, typename, output=tensors(output, f"output of {path}"))
        case {"path": str(path), "typename": str(typename), "fingerprint": stored}:
            return LayerOutput(path, typename, fingerprint=fingerprints.checked(stored))
    raise FormatError("each of its layers needs a path, a typename, and an output or a fingerprint")
