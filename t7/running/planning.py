"""From the command's arguments to its jobs. What cannot work is refused before any is begun."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from t7 import marks
from t7.data.folders import VIDEO_SUFFIXES, Found, find_inputs, in_groups
from t7.errors import T7Error
from t7.files import reporting_os_errors
from t7.overwriting import Output, marked, require_replaceable
from t7.recipes.groups import Group
from t7.recipes.recipe import Recipe
from t7.running import destinations
from t7.running.jobs import Job, Wishes
from t7.running.results import RESULT
from t7.running.stacking import Gathered
from t7.running.stages import Stages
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


class Request(NamedTuple):
    """The command's word on where results go."""

    output: str | None
    extension: str | None
    full_names: bool
    class_numbers: bool
    skip_existing: bool
    overwrite: bool


class Work(NamedTuple):
    jobs: list[Job]
    skipped: int
    wishes: Wishes
    group: Group | None
    """Where the model takes several pictures together."""

    table: Table | None
    gathered: Gathered | None


def find_work(
    stages: Stages,
    inputs: Sequence[Path],
    method: Method,
    other_files: Sequence[Path],
    request: Request,
) -> Work:
    """`other_files` are read too."""
    output, extension, full_names, class_numbers, skip_existing, overwrite = request
    found, groups, group = _find(stages, inputs)
    recipe = (group or stages).recipe
    kind, table, gathered = recipe.output, None, None
    if class_numbers and kind != "mask":
        raise T7Error(f"--class-numbers is for masks, and the output is read as {kind}; see --as")
    if output is None and (extension or kind not in destinations.PRINTED_KINDS):
        output = f"{method.model.stem}-out/"
    if skip_existing and not output:
        raise T7Error("--skip-existing needs results that are kept; give -o, such as -o labels.csv")
    is_folder = output is not None and destinations.is_folder(output, inputs)
    is_table = output is not None and not is_folder and output.lower().endswith(".csv")
    is_of_many = len(found) > 1 or any(map(Path.is_dir, inputs))
    digest = method.digest(recipe, is_table) if output else b""
    jobs = [Job(one.path, None) for one in found]
    if output and is_folder:
        folder = destinations.Folder(Path(output), kind, extension, full_names, class_numbers)
        jobs = folder.jobs(found, inputs, overwrite)
    elif extension or full_names:
        flag = "--format" if extension else "--full-names"
        raise T7Error(f"{flag} is for a folder of results; give one as -o")
    elif output and is_table:
        table = Table(Path(output), kind, digest)
    elif output and is_of_many and destinations.is_array(Path(output)):
        if skip_existing:
            raise T7Error(f"--skip-existing cannot add to {output}; name a folder as -o")
        gathered = Gathered(Path(output), recipe)
        jobs = [job for job in jobs if not (job.input and gathered.is_own(job.input, inputs))]
    elif output:
        jobs = [destinations.job_for_file(found, Path(output), kind)]
    jobs = [job._replace(group=groups.get(job.input, ())) for job in jobs]

    left = jobs
    if skip_existing and table:
        left = table.resume(jobs, overwrite)
    elif skip_existing:
        left = [job for job in jobs if not destinations.is_done(job, digest)]
    written = _outputs(left, not is_folder, skip_existing)
    written += [table.output] if table else gathered.outputs if gathered else []
    paths = [path for job in jobs for path in job.group or [job.input]]
    require_replaceable(written, [method.model, *method.plugins, *other_files, *paths], overwrite)
    destinations.require_inputs_kept(jobs)
    wishes = Wishes(method.top, digest, class_numbers, outputs=gathered is not None)
    return Work(left, len(jobs) - len(left), wishes, group, table, gathered)


def _find(
    stages: Stages, inputs: Sequence[Path]
) -> tuple[list[Found], dict[Path | None, tuple[Path, ...]], Group | None]:
    """The inputs, the files that go in together with each, and how they do."""
    found = find_inputs(inputs, or_else=VIDEO_SUFFIXES | {".t7"})
    if not found and stages.recipe.input == "picture":
        raise T7Error(
            "give the model an input: pictures, folders of them, .npy files or a --prompt"
        )
    if all(destinations.holds_tensors(one.path) for one in found):
        return found, {}, None
    group = stages.group_for(len(inputs))
    if group is None or len(inputs) == 1:
        return found, {}, group
    matched = in_groups(inputs)
    return [one for one, _ in matched], {one.path: files for one, files in matched}, group


def _outputs(jobs: Sequence[Job], are_named: bool, skip_existing: bool) -> list[Output]:
    paths = [path for job in jobs for path in destinations.files_of(job)]
    if skip_existing:  # Whoever gathers results in one folder does not expect to lose any.
        advice = "it is not known to come from this input, model and options, so choose another -o"
        return [Output(path, None, advice) for path in paths]
    return [Output(path, marked(RESULT, named=are_named), "choose another -o") for path in paths]
