"""`t7 run`: a model's answer for each picture or tensor."""

import functools
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from t7.cli import device as devices
from t7.cli import options, sampling, trying
from t7.cli.console import BAD_INPUT, note, note_error, progress_bar
from t7.cli.recipe_options import notes_for_tensors, with_recipe_options
from t7.errors import ShapeError, T7Error
from t7.extras import require_extra
from t7.runtime.random import manual_seed
from t7.text import printable

if TYPE_CHECKING:
    from t7.recipes.choosing import Choice
    from t7.running.jobs import JobReport, Record
    from t7.running.planning import Work
    from t7.running.stages import Stages

_WAY_TO_GO_ON = "the same command with --skip-existing continues"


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
            metavar="INPUT",
            help="Pictures, videos, folders of them, or tensors: .npy, .npz or .t7.",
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
            help="A folder; a picture or video for one input; or a .csv, .npy or .npz for all.",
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
    tries: trying.Try = False,
    class_numbers: Annotated[
        bool, typer.Option("--class-numbers", help="Save masks as class numbers, not colours.")
    ] = False,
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
    precision: devices.Precision = "float32",
    recipe: str | None,
    overrides: dict[str, Any],
) -> None:
    """Run a model on pictures or tensors, for labels, pictures, masks or arrays; or write text."""
    from t7.recipes.library import key_for, needs_whole_model
    from t7.running.planning import Method, Request, find_work
    from t7.running.stages import Stages

    devices.check_device(device, tf32)
    is_narrow = precision != "float32"
    if (prompt, length, temperature) != (None, None, None):
        if any([inputs, output, extension, kind, layer, scheduler, recipe, overrides, is_narrow]):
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
    stages = Stages(loaded, recipe, settings, device, tf32, precision)
    if tries:
        if extension or scheduler or skip_existing or full_names or class_numbers or is_narrow:
            raise T7Error("--try only compares; leave out --precision and the options for output")
        trying.show_attempts(
            stages.choice, loaded, model, inputs or [], output,
            top=top, as_json=as_json, overwrite=overwrite, device=device, tf32=tf32,
        )  # fmt: skip
        return
    others = [value for value in overrides.values() if isinstance(value, Path)]
    switches = [loaded.key, sorted(skip or ()), seed, *["class numbers"] * class_numbers]
    switches += [precision] * is_narrow
    method = Method(model, plugin or (), switches, top)
    request = Request(output, extension, full_names, class_numbers, skip_existing, overwrite)
    work = find_work(stages, inputs or [], method, others, request)

    for line in _notes(stages.choice, work, overrides):
        note(line)

    reports = _reports(stages, work, scheduler)
    failures = sum(_tell(report, work, stages.choice, as_json) for report in reports)
    if work.gathered and (summary := work.gathered.finish()):
        print(printable(summary), file=sys.stderr if as_json else sys.stdout)
    if failures and len(work.jobs) > 1:
        note(f"error: {failures} of {len(work.jobs)} inputs failed")
    if failures:
        raise typer.Exit(BAD_INPUT)


def _notes(choice: "Choice", work: "Work", overrides: dict[str, Any]) -> Iterator[str]:
    from t7.running.destinations import holds_tensors

    are_tensors = [job.input is not None and holds_tensors(job.input) for job in work.jobs]
    if not all(are_tensors):
        yield from (work.group or choice).notes
    if any(are_tensors):
        yield "input: tensors are fed as they are"
    if work.jobs and all(are_tensors):
        yield from notes_for_tensors(choice.recipe, overrides)
    if work.skipped:
        yield f"skipping {work.skipped} of the inputs, whose results exist"


def _reports(stages: "Stages", work: "Work", scheduler: str | None) -> Iterator["JobReport"]:
    """With a bar for the inputs or, while a clip is run, for its frames."""
    from t7.running.jobs import run_jobs

    count = len(work.jobs)
    with ExitStack() as stack:

        @functools.cache
        def bar() -> Callable[[str, int, int], None]:
            if count < 2 or work.gathered:
                return stack.enter_context(progress_bar("nothing was saved"))
            return stack.enter_context(progress_bar(_WAY_TO_GO_ON))

        def on_frame(done: int, frames: int) -> None:
            bar()(f"frame {done}", done, max(frames, done))

        if scheduler:
            from t7.running.cluster import run_on_cluster

            reports = run_on_cluster(scheduler, stages, work.jobs, work.wishes)
        else:
            reports = run_jobs(stages, work.jobs, work.wishes, on_frame)
        if count > 1:
            bar()("running", 0, count)
        for done, report in enumerate(reports, 1):
            yield report
            if count > 1:
                bar()("running", done, count)


def _tell(report: "JobReport", work: "Work", choice: "Choice", as_json: bool) -> bool:
    """Show a report, and say whether it is a failure."""
    from t7.running.destinations import holds_tensors
    from t7.running.jobs import name_in

    job = report.job
    if report.error:
        note_error(report.error)
        return True
    if report.note:
        note(f"{job.input}: {report.note}")
    if work.table:
        work.table.add(report)
    if work.gathered:
        is_clip = "frame" in report.records[0]
        names = [name_in(job, one) for one in report.records] if is_clip else [str(job.input)]
        try:
            work.gathered.add(names, report.outputs)
        except ShapeError as error:
            note_error(T7Error(f"{job.input}: {error}"))
            return True
    files: Record = {"input": str(job.input) if job.input else None}
    files |= {"inputs": list(map(str, job.group))} if job.group else {}
    files |= {"output": str(job.output)} if job.output else {}
    doubts = {}
    if as_json and choice.candidates and job.input and not holds_tensors(job.input):
        doubts = {"candidates": [one.to_json() for one in choice.candidates]}
    for record in report.records:
        if as_json:
            print(json.dumps(files | record | doubts))
        elif not (work.table or work.gathered):
            name = name_in(job, record) if job.input else None
            name = " + ".join(files.get("inputs", ())) or name
            print(printable(_in_words(name, files.get("output"), record)))
    return False


def _in_words(name: str | None, output: str | None, record: "Record") -> str:
    parts = [f"{guess['label']} ({guess['score']:.1%})" for guess in record.get("top", ())]
    parts += [f"{p['label']} ({p['x']:.0f}, {p['y']:.0f})" for p in record.get("keypoints", ())]
    parts += [f"{record['frames']} frames"] if "frames" in record else []
    parts += [f"{record['width']}x{record['height']}"] if "width" in record else []
    parts += [f"shape {record['shape']}"] if "shape" in record else []
    classes = [one for one in record.get("classes", ()) if one["share"] >= 0.005]
    parts += [f"{one['label']} {one['share']:.0%}" for one in classes]
    return f"{' -> '.join(filter(None, [name, output]))}: {', '.join(parts)}"
