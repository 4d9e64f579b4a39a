"""From the command's arguments to its jobs. What cannot work is refused before any is begun."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from t7 import marks
from t7.data.folders import find_inputs
from t7.errors import T7Error
from t7.files import reporting_os_errors
from t7.overwriting import Output, marked, require_replaceable
from t7.recipes.choosing import Choice
from t7.recipes.recipe import Recipe
from t7.running import destinations
from t7.running.jobs import RESULT, Job
from t7.running.table import Table


class Method(NamedTuple):
    """All that decides a result, besides its input and the recipe."""

    model: Path
    plugins: Sequence[Path]
    options: Sequence[Any]
    top: int
    """This shows only in a table."""

    def digest(self, recipe: Recipe, is_for_table: bool) -> bytes:
        settings = [recipe.to_table(), self.options, self.top if is_for_table else None]
        digest = json.dumps(settings, sort_keys=True, default=np.ndarray.tolist).encode()
        for path in (self.model, *self.plugins):
            with reporting_os_errors(path):
                digest = marks.source_of(path, digest)
        return digest


class Work(NamedTuple):
    jobs: list[Job]
    skipped: int
    table: Table | None
    method: bytes
    """Its digest, if any result is kept."""


def find_work(
    choice: Choice,
    inputs: Sequence[Path],
    method: Method,
    other_files: Sequence[Path],
    output: str | None,
    extension: str | None,
    *,
    full_names: bool,
    skip_existing: bool,
    overwrite: bool,
) -> Work:
    """`other_files` are read too."""
    kind, table = choice.recipe.output, None
    if output is None and (extension or kind not in destinations.PRINTED_KINDS):
        output = f"{method.model.stem}-out/"
    if skip_existing and not output:
        raise T7Error("--skip-existing needs results that are kept; give -o, such as -o labels.csv")
    found = find_inputs(inputs)
    is_folder = output is not None and destinations.is_folder(output, inputs)
    if not found:
        _check_inputs(choice, [])
    is_table = output is not None and not is_folder and output.lower().endswith(".csv")
    digest = method.digest(choice.recipe, is_table) if output else b""
    if output and is_folder:
        folder = destinations.Folder(Path(output), kind, extension, full_names)
        jobs = folder.jobs(found, inputs, overwrite)
    elif extension or full_names:
        flag = "--format" if extension else "--full-names"
        raise T7Error(f"{flag} is for a folder of results; give one as -o")
    elif output and not is_table:
        jobs = [destinations.job_for_file(found, Path(output), kind)]
    else:
        jobs = [Job(one.path, None) for one in found]
        table = Table(Path(output), kind, digest) if output else None
    paths = [job.input for job in jobs if job.input]
    _check_inputs(choice, paths)

    left = jobs
    if skip_existing and table:
        left = table.resume(jobs, overwrite)
    elif skip_existing:
        left = [job for job in jobs if not destinations.is_done(job, digest)]
    written = [table.output] if table else _outputs(left, not is_folder, skip_existing)
    require_replaceable(written, [method.model, *method.plugins, *other_files, *paths], overwrite)
    destinations.require_inputs_kept(jobs)
    return Work(left, len(jobs) - len(left), table, digest)


def _outputs(jobs: Sequence[Job], are_named: bool, skip_existing: bool) -> list[Output]:
    paths = [path for job in jobs for path in destinations.files_of(job)]
    if skip_existing:  # Whoever gathers results in one folder does not expect to lose any.
        advice = "it is not known to come from this input, model and options, so choose another -o"
        return [Output(path, None, advice) for path in paths]
    return [Output(path, marked(RESULT, named=are_named), "choose another -o") for path in paths]


def _check_inputs(choice: Choice, paths: Sequence[Path]) -> None:
    has_pictures = not all(map(destinations.is_array, paths))
    is_generator = choice.recipe.input != "picture"
    if not paths and not is_generator:
        raise T7Error(
            "give the model an input: pictures, folders of them, .npy files or a --prompt"
        )
    if has_pictures:
        choice.require_pictures()
