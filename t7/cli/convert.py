"""`t7 convert`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from t7.cli import options
from t7.cli.console import FOUND_DIFFERENCE, note
from t7.errors import T7Error
from t7.export import dynamic_axes, program_writer, trials, weights
from t7.files import naming, replacing
from t7.layers.recurrent.state import recurrent_layers
from t7.loaders.loading import read_checkpoint
from t7.loaders.modules.building import Skipped
from t7.loaders.saving import resave
from t7.overwriting import Output, require_replaceable
from t7.recipes.library import key_for, read_recipe
from t7.recipes.modes import set_modes
from t7.recipes.recipe import Recipe
from t7.regression.compare import DEFAULT_TOLERANCES, compare
from t7.runtime.module import Module
from t7.runtime.nested import Shapes, leaves
from t7.runtime.sizes import Symbolic, evaluate

TORCH7 = (".t7", ".net", ".th")
PROGRAMS = (".onnx", ".pt2")
WEIGHTS = {".safetensors": weights.write_safetensors, ".npz": weights.write_npz}
_EXTENSIONS = ", ".join([*TORCH7, *PROGRAMS, *WEIGHTS])

_FIXED_HELP = "For .onnx and .pt2: take exactly the given shapes, with no size free."
_STATISTICS_HELP = "For .onnx and .pt2: normalise by each batch's own statistics, as pix2pix does."
_RECIPE_HELP = "For .onnx and .pt2: take this recipe's modes and noise. Its scaling stays outside."
_GRADIENTS_HELP = "Halve a Torch7 file. Torch7 can then run it, but not train it."


def convert(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A Torch7 file.")],
    target: Annotated[
        Path, typer.Argument(metavar="OUT", help=f"Its extension picks: {_EXTENSIONS}.")
    ],
    input_shape: options.InputShapes = None,
    fixed_shape: Annotated[bool, typer.Option("--fixed-shape", help=_FIXED_HELP)] = False,
    recipe: Annotated[str | None, typer.Option(metavar="NAME|FILE", help=_RECIPE_HELP)] = None,
    batch_statistics: Annotated[
        bool, typer.Option("--batch-statistics", help=_STATISTICS_HELP)
    ] = False,
    key: options.Key = None,
    plugin: options.Plugins = None,
    skip: options.Skips = None,
    ascii: Annotated[bool, typer.Option("--ascii", help="Write Torch7's text format.")] = False,
    no_gradients: Annotated[bool, typer.Option("--no-gradients", help=_GRADIENTS_HELP)] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a model for ONNX or PyTorch, as named weights, or as a clean Torch7 file."""
    extension, shapes = target.suffix.lower(), options.parse_shapes(input_shape)
    if extension not in (*TORCH7, *PROGRAMS, *WEIGHTS):
        raise T7Error(f"{target}: the extension picks the format; use one of {_EXTENSIONS}")
    if (ascii or no_gradients) and extension not in TORCH7:
        raise T7Error("--ascii and --no-gradients apply only to Torch7 files")
    if (fixed_shape or recipe or batch_statistics) and extension not in PROGRAMS:
        raise T7Error("--fixed-shape, --recipe and --batch-statistics are for .onnx and .pt2")
    if extension in PROGRAMS and not shapes:
        raise T7Error(f"{extension} needs an --input-shape for each input, such as 1,3,224,224")
    require_replaceable([Output(target)], [source], overwrite)

    agrees = True
    if extension in TORCH7:
        options.load_plugins(plugin)
        skipped = Skipped(skip or ())
        needs = resave(
            source, target, key, ascii=ascii, gradients=not no_gradients, skipped=skipped
        )
        options.note_skips(skipped)
        if needs.rnn_package:
            note(f"{', '.join(needs.rnn_package)} became layers of the rnn package: require 'rnn'")
        if needs.gpu:
            note(f"Torch7 still needs a GPU for {', '.join(needs.gpu)}: t7 has no twin for the CPU")
            agrees = False
    elif extension in WEIGHTS:
        options.load_plugins(plugin)
        skipped = Skipped(skip or ())
        checkpoint = read_checkpoint(source, skipped)
        options.note_skips(skipped)
        with naming(source):
            arrays = weights.named_tensors(checkpoint, key)
        WEIGHTS[extension](arrays, target)
    else:
        chosen = read_recipe(recipe) if recipe else Recipe()
        model = options.open_model(source, key_for(chosen, key), plugin, skip).model
        set_modes(model, chosen.changed({"batch_statistics": True} if batch_statistics else {}))
        agrees = _write_program(model, target, shapes, fixed_shape)
    note(f"wrote {target} ({target.stat().st_size:,} bytes)")
    if not agrees:
        raise typer.Exit(FOUND_DIFFERENCE)


def _write_program(model: Module, target: Path, shapes: list[Shapes], fixed: bool) -> bool:
    """Gives whether the file computes what the model does. One that does not run is not written."""
    writer = program_writer(target.suffix.lower())
    attempts: list[dynamic_axes.Free] = ["none"] if fixed else ["all", "batch", "none"]
    for free in attempts:
        traced = dynamic_axes.trace_shapes(model, shapes, free)
        try:
            file = writer.serialized(model, traced.graph)
            tried = list(trials.trials(model, traced, writer.loaded(file)))
            break
        except trials.LibraryError as error:  # PyTorch cannot follow every network's sizes
            if not traced.larger:
                raise
            note(f"{error}; trying again with fewer free sizes")
    with replacing(target) as stream:
        stream.write(file)
    _describe(traced)
    if recurrent_layers(model):
        note("the export keeps no recurrent state: each call starts where the first one does")
    if trials.draws_noise(traced):
        print("the export runs; its output is random, so it was not compared with the original")
        return True
    return all([_report(trial) for trial in tried])  # noqa: C419 (each one is printed)


def _describe(traced: dynamic_axes.Traced) -> None:
    for title, values in (("input", traced.graph.inputs), ("output", traced.graph.outputs)):
        for value in leaves(values):
            sizes = ("?" if isinstance(s, Symbolic) and s.operands else s for s in value.shape)
            print(f"{title}: {_listed(sizes)}")
    shapes = [evaluate(value.shape, traced.given) for value in leaves(traced.graph.outputs)]
    if shapes != traced.original_shapes:
        note("the model drops the axis of a batch of one; only --fixed-shape exports that")


def _report(trial: trials.Trial) -> bool:
    tolerance = DEFAULT_TOLERANCES.for_outputs(single=True)
    difference = compare("output", trial.expected, trial.got, tolerance)
    verdict = f"error {difference.error:.2g}" if difference.passed else f"DIFFERS, {difference}"
    print(f"against the original at {' and '.join(map(_listed, trial.shapes))}: {verdict}")
    return difference.passed


def _listed(sizes: Iterable[object]) -> str:
    return ",".join(map(str, sizes))
