"""Replaying case files, folders of them, and plain pairs of tensor files."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from t7.data.arrays import read_input
from t7.data.folders import ARRAY_SUFFIXES, find_inputs
from t7.data.images import write_image
from t7.errors import T7Error
from t7.files import marking, naming
from t7.loaders.format import reader
from t7.loaders.modules.building import Skipped
from t7.overwriting import Output, marked
from t7.recipes.recipe import Recipe
from t7.regression.cases import Case, NotCasesError, read_cases, tensors
from t7.regression.models import Models
from t7.regression.pictures import difference_picture
from t7.regression.replay import replay
from t7.regression.results import CaseResult
from t7.regression.running import mode_of
from t7.regression.statements import compare_statements

_PICTURE_KIND = "difference"


def find_cases(
    paths: Iterable[Path], skipped: Skipped | None = None
) -> Iterator[Case | CaseResult]:
    """Each case in these files and folders, or an error for each file that cannot be read.

    Models and data lie among the case files of a folder, and are passed over.
    """
    for path in paths:
        try:
            files = [found.path for found in find_inputs([path], {".t7"})]
        except T7Error:
            files = []
        is_empty = True
        for file in files:
            try:
                yield from read_cases(file, skipped)
            except T7Error as error:
                if isinstance(error, NotCasesError) and file != path:
                    continue
                yield _unreadable(file, str(error).removeprefix(f"{file}: "))
            is_empty = False
        if is_empty:
            yield _unreadable(path, "no case file was found in this folder")


def _unreadable(path: Path, reason: str) -> CaseResult:
    return CaseResult("cannot be checked", path, status="error", reason=reason)


def pair_case(
    inputs: Sequence[Path], outputs: Sequence[Path], switches: Recipe, seed: int | None
) -> Case:
    """A case made of files that hold only tensors. Several files make a list."""
    given, expected = ([read_tensors(path) for path in paths] for paths in (inputs, outputs))
    name = " + ".join(path.name for path in inputs)
    return Case(
        name, _unwrapped(given), _unwrapped(expected), outputs[0], mode=mode_of(switches), seed=seed
    )


def read_tensors(path: Path) -> Any:
    """The tensor or the list of tensors in a NumPy file, or in a Torch7 file of any name."""
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return read_input(path)
    stored = reader.read(path)
    with naming(path):
        return tensors(stored, "content")


def _unwrapped(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items


def check_all(
    found: Iterable[Case | CaseResult], check: Callable[[Case], CaseResult], pictures: Path | None
) -> Iterator[CaseResult]:
    """A result for each case, with a picture in the folder `pictures` for each failed image."""
    for number, case in enumerate(found, 1):
        if isinstance(case, CaseResult):
            yield case
            continue
        result = check(case)
        if pictures and result.status == "fail":
            result.picture = _draw(case, result.output, pictures, number)
        result.output = None  # a long run would keep them all
        yield result


def _draw(case: Case, got: Any, folder: Path, number: int) -> Path | None:
    pixels = difference_picture(case.output, got, case.recipe)
    if pixels is None:
        return None
    path = _picture_path(case, folder, number)
    with marking(_PICTURE_KIND):
        write_image(path, pixels)
    return path


def picture_outputs(found: Iterable[Case | CaseResult], folder: Path) -> Iterator[Output]:
    """The pictures that `check_all` may draw. The cases are read only if one could be there."""
    if any(folder.glob("[0-9]*-*")):
        for number, case in enumerate(found, 1):
            if isinstance(case, Case):
                yield Output(_picture_path(case, folder, number), marked(_PICTURE_KIND))


def _picture_path(case: Case, folder: Path, number: int) -> Path:
    name = re.sub(r"[^A-Za-z0-9_]+", "-", f"{case.path and case.path.stem} {case.name}")[:100]
    return folder / f"{number}-{name}.png"


def check_case(case: Case, models: Models, **options: Any) -> CaseResult:
    """`replay`, with the model found. What keeps a case from being tried becomes its result."""
    if case.criterion is not None and models.other:
        return CaseResult(case.name, case.path, status="skip", reason="a loss has no model")
    if case.test and not models.other:
        return CaseResult(
            case.name, case.path, status="skip", reason=f"pytest runs it in {case.test}"
        )
    try:
        if case.criterion is not None:
            return replay(case, **options)
        loaded = models.under_test(case)
        result = replay(case, loaded.model, original=lambda: models.original(case), **options)
        compare_statements(case, loaded, models, result)
        if models.has_changed(case):
            result.notes.append("the model's file has changed since this was recorded")
    except T7Error as error:
        return CaseResult(case.name, case.path, status="error", reason=str(error))
    return result
