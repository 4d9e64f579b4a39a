"""Case files: lists of tables, each holding an input and what a model made of it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import t7
from t7.errors import FormatError
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested

VERSION = 1  # of the fields that `t7 record` adds; a case from Torch7 need not state one


class NotCasesError(FormatError):
    """A sound file that holds something else, such as a model."""


@dataclass(eq=False)
class Case:
    """One table of a case file. docs/regression.md describes the fields."""

    name: str
    input: Any
    output: Any
    path: Path | None = None
    model: Module | None = None
    criterion: Any = None
    target: Any = None
    gradOutput: Any = None
    gradInput: Any = None
    gradParameters: Any = None
    modelAfter: Module | None = None
    notDerivative: bool = False
    key: str | None = None
    seed: int = 0


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    """The cases in a file."""
    stored = t7.load(path)
    tables = stored if isinstance(stored, list) else [stored]
    if not any(isinstance(table, dict) and {"input", "output"} & set(table) for table in tables):
        raise NotCasesError(f"{path}: this is not a list of cases, each with an input and output")
    cases = []
    for number, table in enumerate(tables, 1):
        try:
            cases.append(_case(table, f"case {number}", Path(path)))
        except FormatError as error:
            raise FormatError(f"{path}: case {number}: {error}") from None
    return cases


def _case(table: Any, default_name: str, path: Path) -> Case:
    if not isinstance(table, dict):
        raise FormatError("it is not a table")
    if (version := _field(table, "version", int) or VERSION) > VERSION:
        raise FormatError(f"it has format version {version}, which needs a newer t7")
    for name in ("input", "output"):
        if name not in table:
            raise FormatError(f"it has no {name}")
    return Case(
        str(table.get("name", default_name)),
        tensors(table["input"], "input"),
        tensors(table["output"], "output"),
        path,
        model=_field(table, "model", Module),
        criterion=table.get("criterion"),
        target=table.get("target"),
        gradOutput=tensors(table.get("gradOutput"), "gradOutput"),
        gradInput=_gradients(table, "gradInput"),
        gradParameters=_gradients(table, "gradParameters"),
        modelAfter=_field(table, "modelAfter", Module),
        notDerivative=bool(table.get("notDerivative")),
        key=_field(table, "key", str),
        seed=_field(table, "seed", int) or 0,
    )


def _field(table: dict[Any, Any], name: str, kind: type) -> Any:
    value = table.get(name)
    if value is not None and not isinstance(value, kind):
        raise FormatError(f"its {name} should be {kind.__name__}, not {type(value).__name__}")
    return value


def tensors(value: Any, name: str) -> Any:
    """`value` if it is None, a number, a tensor or a nested list of them."""
    if value is not None and not all(
        isinstance(leaf, np.ndarray | int | float) for leaf in leaves(value)
    ):
        raise FormatError(f"its {name} is not a tensor or a list of tensors")
    return map_nested(lambda leaf: leaf, value)  # an empty table becomes a list


def _gradients(table: dict[Any, Any], name: str) -> Any:
    """None stands for each empty tensor: Torch7 leaves those where it computes no gradient."""
    stored = tensors(table.get(name), name)
    gradients = map_nested(lambda leaf: leaf if np.size(leaf) else None, stored)
    if all(leaf is None for leaf in leaves(gradients)):
        return None
    if "gradOutput" not in table and "criterion" not in table:
        raise FormatError(f"it has {name} but no gradOutput")
    return gradients
