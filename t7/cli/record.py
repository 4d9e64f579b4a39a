"""`t7 record`: save what a model computes, as a baseline for `t7 check`."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from t7.cli import options
from t7.cli.console import note
from t7.cli.recipe_options import notes_for_tensors, with_recipe_options
from t7.errors import T7Error
from t7.overwriting import require_replaceable
from t7.text import printable


class Layers(StrEnum):
    fingerprints = "fingerprints"
    whole = "whole"
    none = "none"


@with_recipe_options
def record(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A network or a checkpoint.")],
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="INPUT",
            help="Pictures, folders of them, or tensors in .npy, .npz or .t7 files.",
        ),
    ] = None,
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="CASES.t7", help="The baseline to write.")
    ],
    update: Annotated[bool, typer.Option("--update", help="Replace the baseline.")] = False,
    overwrite: options.Overwrite = False,
    input_shape: options.InputShapes = None,
    count: Annotated[int, typer.Option(min=1, help="How many random inputs of that shape.")] = 1,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, help="For random inputs, dropout and noise.")
    ] = 0,
    gradients: Annotated[bool, typer.Option("--gradients", help="Save gradients too.")] = False,
    layers: Annotated[
        Layers, typer.Option(help="What to keep of each layer's output.")
    ] = Layers.fingerprints,
    embed: Annotated[bool, typer.Option("--embed", help="Hold the model, not its path.")] = False,
    float32: Annotated[bool, typer.Option("--float32", help="Cast a float64 model.")] = False,
    key: options.Key = None,
    plugin: options.Plugins = None,
    skip: options.Skips = None,
    recipe: str | None,
    overrides: dict[str, Any],
) -> None:
    """Save what a model computes, as a baseline for `t7 check`."""
    from t7.data.folders import find_inputs
    from t7.files import naming
    from t7.loaders.modules.building import Skipped
    from t7.recipes.choosing import choose
    from t7.recipes.library import key_for
    from t7.recipes.modes import set_modes
    from t7.regression import recording
    from t7.regression.cases import write_cases
    from t7.regression.models import load_as_stored
    from t7.regression.statements import statement_fields

    shapes, files = options.parse_shapes(input_shape), find_inputs(inputs or ())
    if not files and not shapes:
        raise T7Error("give input files, or --input-shape for random inputs")
    options.load_plugins(plugin)
    read = [model, *(found.path for found in files)]
    require_replaceable([recording.baseline_output(output, update)], read, overwrite)
    skipped = Skipped(skip or ())
    loaded = load_as_stored(model, key_for(recipe, key), skipped)
    options.note_skips(skipped)
    choice = choose(loaded.model, loaded.checkpoint, recipe, overrides)
    has_pictures = any(recording.is_picture(found.path) for found in files)
    for line in choice.notes if has_pictures else notes_for_tensors(choice.recipe, overrides):
        note(line)
    blanks = [case for found in files for case in recording.file_cases(found, choice)]
    blanks += recording.random_cases(shapes, count, seed) if shapes else []
    network = set_modes(loaded.model.float() if float32 else loaded.model, choice.recipe)
    source = {"model": network} if embed else recording.naming_fields(model, loaded.key, output)
    shared = source | recording.run_fields(model, choice.recipe, seed, float32)
    shared |= statement_fields(loaded, choice.recipe, recipe, overrides)
    cases = []
    for blank in blanks:
        with naming(blank.name):
            case = replace(blank, **shared)
            cases.append(recording.record(case, network, layers.value, gradients=gradients))
        if not recording.is_finite(cases[-1]):
            note(f"{case.name}: the results hold NaN or infinity, which prove little")
    write_cases(output, cases)
    print(printable(f"recorded {len(cases)} case{'s' * (len(cases) > 1)} in {output}"))
