"""`t7 check`: replay baselines, and name the first layer that differs."""

import functools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from t7 import backends
from t7.backends.engine import Precision
from t7.cli import device as devices
from t7.cli import options
from t7.cli.console import BAD_INPUT, FOUND_DIFFERENCE
from t7.errors import T7Error
from t7.overwriting import Output, require_replaceable
from t7.text import printable

if TYPE_CHECKING:
    from t7.regression.cases import Case
    from t7.regression.replay import EngineFactory
    from t7.regression.results import CaseResult


def _pair_option(*names: str, help: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="A plain pair", **settings)


def check(
    cases: Annotated[
        list[Path] | None, typer.Argument(metavar="CASES", help="Case files, or folders.")
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(help="Check this model, or this .onnx or .pt2 export, in place of a case's."),
    ] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Refresh the baselines from their stored inputs.")
    ] = False,
    tolerance: Annotated[
        float | None,
        typer.Option(help="The largest relative error.", show_default="1e-4, or 1e-6 in float64"),
    ] = None,
    gradient_tolerance: Annotated[
        float | None,
        typer.Option(help="The same for gradients.", show_default="1e-3, or 1e-6 in float64"),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail if a layer differs, even if the output does not.")
    ] = False,
    float32: Annotated[bool, typer.Option("--float32", help="Cast float64 models.")] = False,
    compiled: Annotated[
        bool, typer.Option("--compiled", help="Replay through t7.compile. It has no gradients.")
    ] = False,
    device: devices.Device = None,
    tf32: devices.Tf32 = False,
    precision: devices.Precision = "float32",
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    pictures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Draw each image output that fails.")
    ] = None,
    overwrite: options.Overwrite = False,
    key: options.Key = None,
    plugin: options.Plugins = None,
    skip: options.Skips = None,
    input: Annotated[
        list[Path] | None, _pair_option(help="Tensors in .t7, .npy or .npz. Repeat for a table.")
    ] = None,
    output: Annotated[list[Path] | None, _pair_option(help="What --model should give.")] = None,
    batch_statistics: Annotated[
        bool, _pair_option("--batch-statistics", help="Normalise by the batch, as in training.")
    ] = False,
    dropout: Annotated[bool, _pair_option("--dropout", help="Keep dropout on.")] = False,
    seed: Annotated[int | None, _pair_option(min=0, help="For dropout and noise.")] = None,
) -> None:
    """Replay baselines, and name the first layer that differs."""
    from t7.loaders.modules.building import Skipped
    from t7.recipes.recipe import Recipe
    from t7.regression import checking, exports, reports, updating
    from t7.regression.compare import Tolerances
    from t7.regression.models import Models

    tolerances = Tolerances(tolerance, gradient_tolerance)
    prepare = _engine_factory(compiled, device, tf32, precision)
    export = model if model and model.suffix.lower() in exports.SUFFIXES else None
    if export and (update or strict or prepare):
        raise T7Error(
            "--update, --strict, --compiled, --precision and --device are not for exports"
        )
    if update and (prepare or float32 or pictures or not cases):
        others = "--compiled, --precision, --device, --float32 or --pictures"
        raise T7Error(f"--update takes case files, and runs them as recorded: without {others}")
    options.load_plugins(plugin)
    models = Models(None if export else model, key, Skipped(skip or ()))
    found: Iterable[Case | CaseResult]
    if cases and not (input or output):
        if batch_statistics or dropout or seed is not None:
            raise T7Error("a case file has its own mode and seed: those flags go with --input")
        found = checking.find_cases(cases, models.skipped)
    elif model and input and output and not cases:
        switches = Recipe(batch_statistics=batch_statistics, dropout=dropout)
        found = [checking.pair_case(input, output, switches, seed)]
    else:
        raise T7Error("give either case files, or --model with --input and --output")
    written = [Output(junit, reports.is_junit)] if junit else []
    if pictures:
        again = checking.find_cases(cases, Skipped(skip or ())) if cases else found
        written += checking.picture_outputs(again, pictures)
    read = [model, *(cases or ()), *(input or ()), *(output or ())]
    require_replaceable(written, read, overwrite)
    results: list[CaseResult] = []
    settings = {"tolerances": tolerances, "strict": strict, "float32": float32, "prepare": prepare}
    if update:
        outcomes = updating.update_all(found, models, overwrite=overwrite, **settings)
    elif export:
        loaded = exports.Export(export)
        outcomes = checking.check_all(
            found, lambda case: exports.check_export(case, loaded, models, tolerances), pictures
        )
    else:
        outcomes = checking.check_all(
            found, lambda case: checking.check_case(case, models, **settings), pictures
        )
    for result in outcomes:
        if not as_json:
            _show(result, results[-1].path if results else None)
        results.append(result)
    options.note_skips(models.skipped)
    print(json.dumps(reports.as_json(results), indent=2) if as_json else reports.summary(results))
    if junit:
        reports.write_junit(junit, results)
    raise typer.Exit(_exit_status(results))


def _engine_factory(
    compiled: bool, device: str | None, tf32: bool, precision: Precision
) -> "EngineFactory | None":
    backends.check_device(device, tf32)
    if compiled and device:
        raise T7Error("give either --compiled or --device")
    prepare = functools.partial(
        backends.prepare, device=device, tf32=tf32, compiled=compiled, precision=precision
    )
    return prepare if compiled or device or precision != "float32" else None


def _show(result: "CaseResult", previous: Path | None) -> None:
    if result.path != previous:
        print(printable(str(result.path)))
    lines = result.explanation()
    heading = f"  {result.status.upper():5} {printable(result.name)}"
    if result.passed:
        heading += f": {lines.pop(0)}"
    print(heading, *lines, sep="\n        ", flush=True)


def _exit_status(results: "list[CaseResult]") -> int:
    statuses = {result.status for result in results}
    if "error" in statuses:
        return BAD_INPUT
    if statuses <= {"skip"}:
        raise T7Error("nothing was checked")
    return FOUND_DIFFERENCE if "fail" in statuses else 0
