"""The outputs for many inputs or frames in one .npy or .npz file."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from t7 import marks
from t7.data.arrays import Stack, write_arrays
from t7.errors import ShapeError
from t7.files import PathOrFile, marking, reporting_os_errors, write_bytes
from t7.overwriting import Output, identity, marked
from t7.recipes.recipe import Recipe
from t7.running.results import RESULT, layer_names
from t7.runtime.nested import leaves, map_nested
from t7.text import printable

_ADVICE = "choose another -o"


class Stacks(ExitStack):
    """A `Stack` for each of a model's outputs, until it is closed."""

    stacks: Any = None

    def add(self, output: Any) -> None:
        with reporting_os_errors(tempfile.gettempdir()):
            if self.stacks is None:
                self.stacks = map_nested(self._stack_for, output)
            self.require_fitting(output)
            for stack, array in zip(leaves(self.stacks), leaves(output), strict=True):
                stack.add(array)

    def require_fitting(self, output: Any) -> None:
        shape = map_nested(np.shape, output)
        if self.stacks and shape != (first := map_nested(lambda one: one.shape[1:], self.stacks)):
            raise ShapeError(
                f"an output of shape {shape} cannot be stacked on those of {first}; "
                "give --size WxH, or a folder as -o"
            )

    def write(self, target: PathOrFile, recipe: Recipe, suffix: str) -> None:
        write_arrays(target, self.stacks, layer_names(recipe), suffix)

    def _stack_for(self, array: np.ndarray) -> Stack:
        return Stack(array, self.enter_context(tempfile.TemporaryFile()))


class Gathered:
    """Every input's output, with the inputs' names: inside a .npz, or in a list beside a .npy."""

    def __init__(self, path: Path, recipe: Recipe) -> None:
        self.path, self._recipe = path, recipe
        self._names: list[str] = []
        self._stacks = Stacks()
        self._names_path = path.with_suffix(".names.txt")

    @property
    def outputs(self) -> list[Output]:
        archive = Output(self.path.with_suffix(".npz"), marked(RESULT), _ADVICE)
        own = Output(self.path, marked(RESULT), _ADVICE)
        if self._is_archive:
            return [own]
        return [own, Output(self._names_path, self._is_earlier_list, _ADVICE), archive]

    def is_own(self, found: Path, named: Sequence[Path]) -> bool:
        """Whether a file that was found in a folder is what an earlier run gathered there."""
        own = {identity(output.path) for output in self.outputs} - {None}
        return found not in named and identity(found) in own and marked(RESULT)(found)

    def add(self, names: Sequence[str], outputs: Sequence[Any]) -> None:
        """All of them, or none."""
        with Stacks() as trial:
            trial.stacks = self._stacks.stacks or map_nested(trial._stack_for, outputs[0])
            for output in outputs:
                trial.require_fitting(output)
        for output in outputs:
            self._stacks.add(output)
        self._names += names

    def finish(self) -> str | None:
        """Write the file, if there is anything for it, and say what it holds."""
        with self._stacks:
            if (stacks := self._stacks.stacks) is None:
                return None
            if isinstance(stacks, list) and not self._is_archive:
                self.path = self.path.with_suffix(".npz")
            if self._is_archive:
                layers = layer_names(self._recipe)
                arrays = (
                    [*stacks, np.array(self._names)] if layers else [stacks, np.array(self._names)]
                )
                with marking(RESULT):
                    write_arrays(self.path, arrays, [*(layers or ["features"]), "names"])
            else:
                lines = "".join(f"{printable(name)}\n" for name in self._names)
                write_bytes(self._names_path, lines.encode())
                with marking(RESULT, self._names_path):
                    write_arrays(self.path, stacks)
        shape = map_nested(lambda stack: list(stack.shape), stacks)
        names = "" if self._is_archive else f", and the names in {self._names_path}"
        return f"{self.path}: shape {shape}{names}"

    @property
    def _is_archive(self) -> bool:
        return self.path.suffix.lower() == ".npz"

    def _is_earlier_list(self, path: Path) -> bool:
        """The array's mark holds a digest of its list."""
        mark = marks.Mark(RESULT, marks.source_of(path))
        return self.path.is_file() and marks.read(self.path, RESULT) == mark
