"""`t7 convert`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from t7.cli import options
from t7.cli.console import FOUND_DIFFERENCE, note
from t7.cli.recipe_options import with_recipe_options
from t7.errors import T7Error
from t7.export import dynamic_axes, program_writer, trials, weights
from t7.export.source import weights_beside
from t7.files import naming, replacing
from t7.layers.recurrent.state import recurrent_layers
from t7.loaders.checkpoints import find_network
from t7.loaders.loading import read_checkpoint
from t7.loaders.modules.building import Skipped
from t7.loaders.saving import resave
from t7.overwriting import Output, require_replaceable
from t7.recipes.choosing import Choice, choose
from t7.recipes.exporting import WithRecipe, metadata_of
from t7.recipes.library import key_for
from t7.recipes.modes import set_modes
from t7.recipes.recipe import Recipe
from t7.regression.compare import DEFAULT_TOLERANCES, compare
from t7.runtime.module import Module
from t7.runtime.nested import Shapes, leaves
from t7.runtime.sizes import Symbolic, evaluate
from t7.text import printable

TORCH7 = (".t7", ".net", ".th")
PROGRAMS = (".onnx", ".pt2", ".py")
WEIGHTS = (".safetensors", ".npz")
_MODES = {"batch_statistics", "dropout"}
_EXTENSIONS = ", ".join([*TORCH7, *PROGRAMS, *WEIGHTS])

_FIXED_HELP = "For .onnx, .pt2 and .py: take exactly the given shapes, with no size free."
_WITH_RECIPE_HELP = "For .onnx, .pt2 and .py: scale inside the graph, so that it takes RGB in 0..1."
_GRADIENTS_HELP = "Halve a Torch7 file. Torch7 can then run it, but not train it."


@with_recipe_options
def convert(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A Torch7 file.")],
    target: Annotated[
        Path, typer.Argument(metavar="OUT", help=f"Its extension picks: {_EXTENSIONS}.")
    ],
    *,
    input_shape: options.InputShapes = None,
    fixed_shape: Annotated[bool, typer.Option("--fixed-shape", help=_FIXED_HELP)] = False,
    with_recipe: Annotated[bool, typer.Option("--with-recipe", help=_WITH_RECIPE_HELP)] = False,
    key: options.Key = None,
    plugin: options.Plugins = None,
    skip: options.Skips = None,
    ascii: Annotated[bool, typer.Option("--ascii", help="Write Torch7's text format.")] = False,
    no_gradients: Annotated[bool, typer.Option("--no-gradients", help=_GRADIENTS_HELP)] = False,
    overwrite: options.Overwrite = False,
    recipe: str | None,
    overrides: dict[str, Any],
) -> None:
    """Write a model as ONNX, PyTorch source or a program, named weights, or a clean Torch7 file."""
    extension, shapes = target.suffix.lower(), options.parse_shapes(input_shape)
    if extension not in (*TORCH7, *PROGRAMS, *WEIGHTS):
        raise T7Error(f"{target}: the extension picks the format; use one of {_EXTENSIONS}")
    if (ascii or no_gradients) and extension not in TORCH7:
        raise T7Error("--ascii and --no-gradients apply only to Torch7 files")
    if (fixed_shape or with_recipe or overrides.keys() & _MODES) and extension not in PROGRAMS:
        flags = "--fixed-shape, --with-recipe, --dropout and --batch-statistics"
        raise T7Error(f"{flags} are for .onnx, .pt2 and .py")
    if (recipe or overrides) and extension not in (*PROGRAMS, ".safetensors"):
        raise T7Error("--recipe and its flags are for .onnx, .pt2, .py and .safetensors")
    if extension in PROGRAMS and not (shapes or with_recipe):
        raise T7Error(f"{extension} needs an --input-shape for each input, such as 1,3,224,224")
    targets = [target, weights_beside(target)] if extension == ".py" else [target]
    require_replaceable(map(Output, targets), [source], overwrite)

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
        key = key_for(recipe, key)
        with naming(source):
            arrays = weights.named_tensors(checkpoint, key)
        if extension == ".npz":
            weights.write_npz(arrays, target)
        else:
            metadata = _metadata_for_weights(checkpoint, key, recipe, overrides)
            weights.write_safetensors(arrays, target, metadata)
    else:
        loaded = options.open_model(source, key_for(recipe, key), plugin, skip)
        choice = choose(loaded.model, loaded.checkpoint, recipe, overrides)
        set_modes(loaded.model, choice.recipe)
        model, left = choice.network, choice.recipe
        if with_recipe:
            shapes = shapes or [(1, 3, *choice.signature.sample[1:])]
            model = WithRecipe(choice, shapes)
            left = model.rest_of_recipe
        about: dict[str, str] | Recipe = _metadata(choice, left)
        if extension == ".py":
            about = left if choice.takes_pictures else Recipe(labels=left.labels)
        agrees = _write_program(model, target, shapes, fixed_shape, about)
    for path in targets:
        note(f"wrote {path} ({path.stat().st_size:,} bytes)")
    if not agrees:
        raise typer.Exit(FOUND_DIFFERENCE)


def _metadata_for_weights(
    checkpoint: Any, key: str | None, recipe: str | None, overrides: dict[str, Any]
) -> dict[str, str]:
    """Weights are also taken from files that hold no network that runs."""
    try:
        network = find_network(checkpoint, key)[1].float().evaluate()
        choice = choose(network, checkpoint, recipe, overrides)
    except T7Error:
        if recipe or overrides:
            raise
        return {}
    return _metadata(choice, choice.recipe)


def _metadata(choice: Choice, recipe: Recipe) -> dict[str, str]:
    """With the notes, which say how sure the recipe is."""
    for line in choice.notes:
        note(line)
    if not choice.takes_pictures:
        return {name: entry for name, entry in metadata_of(recipe).items() if name == "labels"}
    return metadata_of(recipe) | {"notes": "\n".join(map(printable, choice.notes))}


def _write_program(
    model: Module, target: Path, shapes: list[Shapes], fixed: bool, about: dict[str, str] | Recipe
) -> bool:
    """Gives whether the file computes what the model does. One that does not run is not written."""
    writer = program_writer(target.suffix.lower())
    attempts: list[dynamic_axes.Free] = ["none"] if fixed else ["all", "batch", "none"]
    for free in attempts:
        traced = dynamic_axes.trace_shapes(model, shapes, free)
        try:
            file = writer.serialized(model, traced.graph, about)
            tried = list(trials.trials(model, traced, writer.loaded(file)))
            break
        except trials.LibraryError as error:  # PyTorch cannot follow every network's sizes
            if not traced.larger:
                raise
            note(f"{error}; trying again with fewer free sizes")
    if isinstance(file, bytes):
        with replacing(target) as stream:
            stream.write(file)
    else:
        with replacing(target) as stream, replacing(weights_beside(target)) as beside:
            stream.write(file.source.encode("ascii"))
            beside.write(file.weights)
        for line in file.notes:
            note(line)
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
