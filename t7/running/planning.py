"""From the command's arguments to its jobs. What cannot work is refused before any is begun."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from t7.errors import T7Error
from t7.recipes.choosing import Choice
from t7.running import destinations
from t7.running.jobs import Job
from t7.running.table import Table


class Plan(NamedTuple):
    jobs: list[Job]
    skipped: int
    table: Table | None


def plan(
    choice: Choice,
    inputs: Sequence[Path],
    model: Path,
    other_files: Sequence[Path],
    output: str | None,
    extension: str | None,
    skip_existing: bool,
) -> Plan:
    """`other_files` are read too, and so are never written."""
    kind, table = choice.recipe.output, None
    if output is None and (extension or kind not in destinations.PRINTED_KINDS):
        output = f"{model.stem}-out/"
    folder = Path(output) if output and destinations.is_folder(output, inputs) else None
    found = destinations.inputs_outside(inputs, folder)
    _check_inputs(choice, [one.path for one in found])
    if folder:
        jobs = destinations.jobs_for_folder(found, folder, kind, extension)
    elif extension:
        raise T7Error(f"--format is for a folder of results, and {output} is a file")
    elif output and not output.lower().endswith(".csv"):
        jobs = [destinations.job_for_file(found, Path(output), kind)]
    else:
        jobs = [Job(one.path, None) for one in found]
        table = Table(Path(output), kind, skip_existing) if output else None

    written = [table.path] if table else [path for j in jobs for path in destinations.files_of(j)]
    destinations.protect([model, *other_files, *(one.path for one in found)], written)
    if not skip_existing:
        return Plan(jobs, 0, table)
    if not output:
        raise T7Error("--skip-existing needs results that are kept; give -o, such as -o labels.csv")
    left = [j for j in jobs if not (table.holds(j.input) if table else destinations.is_done(j))]
    return Plan(left, len(jobs) - len(left), table)


def _check_inputs(choice: Choice, paths: Sequence[Path]) -> None:
    has_pictures = not all(map(destinations.is_array, paths))
    is_generator = choice.recipe.input != "picture"
    if not paths and not is_generator:
        raise T7Error("give the model an input: pictures, folders of them, or .npy files")
    if has_pictures:
        choice.require_pictures()
