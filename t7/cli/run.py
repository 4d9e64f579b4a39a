"""`t7 run`: a model's answer for each picture or tensor."""

import json
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from t7.cli import device as devices
from t7.cli import options, sampling
from t7.cli.console import BAD_INPUT, note, note_error, progress_bar
from t7.cli.recipe_options import notes_for_tensors, with_recipe_options
from t7.errors import T7Error
from t7.extras import require_extra
from t7.runtime.random import manual_seed
from t7.text import printable

if TYPE_CHECKING:
    from t7.recipes.choosing import Choice
    from t7.running.jobs import Job, JobReport, Record
    from t7.running.planning import Work
    from t7.running.table import Table


class Kind(StrEnum):
    labels = "labels"
    picture = "picture"
    mask = "mask"
    keypoints = "keypoints"
    array = "array"


@with_recipe_options
def run(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A network or a checkpoint.")],
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="INPUT", help="Pictures, folders of them, or tensors in .npy or .npz files."
        ),
    ] = None,
    *,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            show_default="MODEL-out/",
            help="A folder; a picture or .npy file for one input; or a .csv file of labels.",
        ),
    ] = None,
    extension: Annotated[
        str | None,
        typer.Option("--format", metavar="EXT", help="Of the files in a folder: png, jpg, npy..."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON line per input.")] = False,
    top: Annotated[int, typer.Option(min=1, metavar="K", help="How many labels to give.")] = 5,
    kind: Annotated[
        Kind | None,
        typer.Option("--as", metavar="KIND", help=f"Read the output as {', '.join(Kind)}."),
    ] = None,
    layer: Annotated[
        list[str] | None,
        typer.Option(metavar="WHICH", help="Take features from here: fc7, -2, 3.1. Repeatable."),
    ] = None,
    skip_existing: Annotated[
        bool, typer.Option("--skip-existing", help="Continue a run that was interrupted.")
    ] = False,
    overwrite: options.Overwrite = False,
    full_names: Annotated[
        bool, typer.Option("--full-names", help="Name each result after its input's whole path.")
    ] = False,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Make noise and text repeatable.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the inputs over a Dask cluster.")
    ] = None,
    prompt: sampling.Prompt = None,
    length: sampling.Length = None,
    temperature: sampling.Temperature = None,
    key: options.Key = None,
    plugin: options.Plugins = None,
    skip: options.Skips = None,
    device: devices.Device = None,
    tf32: devices.Tf32 = False,
    recipe: str | None,
    overrides: dict[str, Any],
) -> None:
    """Run a model on pictures or tensors, for labels, pictures, masks or arrays; or write text."""
    from t7.recipes.library import key_for, needs_whole_model
    from t7.running.jobs import run_jobs
    from t7.running.planning import Method, find_work
    from t7.running.stages import Stages

    devices.check_device(device, tf32)
    if (prompt, length, temperature) != (None, None, None):
        if any([inputs, output, extension, kind, layer, scheduler, recipe, overrides]):
            raise T7Error("text is made from --prompt alone, and goes to standard output")
        text_model = sampling.open_text_model(model, key, plugin, skip, device, tf32)
        sampling.print_sample(text_model, prompt, length, temperature, seed, as_json)
        return
    if scheduler:
        require_extra("distributed", "--scheduler")
    if seed is not None:
        if scheduler:
            raise T7Error("--seed cannot make a cluster's noise repeatable; leave one of them out")
        manual_seed(seed)
    whole = needs_whole_model(recipe, layer)
    loaded = options.open_model(model, key_for(recipe, key), plugin, skip, whole)
    settings = overrides | {"layer": layer or None, "output": kind and kind.value}
    stages = Stages(loaded, recipe, settings, device, tf32)
    others = [value for value in overrides.values() if isinstance(value, Path)]
    method = Method(model, plugin or (), [loaded.key, sorted(skip or ()), seed], top)
    work = find_work(
        stages.choice, inputs or [], method, others, output, extension,
        full_names=full_names, skip_existing=skip_existing, overwrite=overwrite,
    )  # fmt: skip

    for line in _notes(stages.choice, work, overrides):
        note(line)

    if scheduler:
        from t7.running.cluster import run_on_cluster

        reports = run_on_cluster(scheduler, stages, work.jobs, top, work.method)
    else:
        reports = run_jobs(stages, work.jobs, top, work.method)
    failures = sum(_tell(report, work.table, as_json) for report in _counted(reports, work.jobs))
    if failures and len(work.jobs) > 1:
        note(f"error: {failures} of {len(work.jobs)} inputs failed")
    if failures:
        raise typer.Exit(BAD_INPUT)


def _notes(choice: "Choice", work: "Work", overrides: dict[str, Any]) -> Iterator[str]:
    from t7.running.destinations import is_array

    are_tensors = [job.input is not None and is_array(job.input) for job in work.jobs]
    if not all(are_tensors):
        yield from choice.notes
    if any(are_tensors):
        yield "input: tensors are fed as they are"
    if work.jobs and all(are_tensors):
        yield from notes_for_tensors(choice.recipe, overrides)
    if work.skipped:
        yield f"skipping {work.skipped} of the inputs, whose results exist"


def _counted(reports: Iterable["JobReport"], jobs: list["Job"]) -> Iterator["JobReport"]:
    if len(jobs) < 2:
        yield from reports
        return
    with progress_bar("the same command with --skip-existing continues") as show:
        show("running", 0, len(jobs))
        for done, report in enumerate(reports, 1):
            yield report
            show("running", done, len(jobs))


def _tell(report: "JobReport", table: "Table | None", as_json: bool) -> bool:
    """Show a report, and say whether it is a failure."""
    if report.error:
        note_error(report.error)
        return True
    if report.note:
        note(f"{report.job.input}: {report.note}")
    if table:
        table.add(report)
    input, output = (str(path) if path else None for path in report.job)
    for record in report.records:
        if as_json:
            print(json.dumps({"input": input} | ({"output": output} if output else {}) | record))
        elif not table:
            print(printable(_in_words(input, output, record)))
    return False


def _in_words(input: str | None, output: str | None, record: "Record") -> str:
    name = f"{input}[{record['row']}]" if "row" in record else input
    parts = [f"{guess['label']} ({guess['score']:.1%})" for guess in record.get("top", ())]
    parts += [f"{p['label']} ({p['x']:.0f}, {p['y']:.0f})" for p in record.get("keypoints", ())]
    parts += [f"{record['width']}x{record['height']}"] if "width" in record else []
    parts += [f"shape {record['shape']}"] if "shape" in record else []
    classes = [one for one in record.get("classes", ()) if one["share"] >= 0.005]
    parts += [f"{one['label']} {one['share']:.0%}" for one in classes]
    return f"{' -> '.join(filter(None, [name, output]))}: {', '.join(parts)}"
