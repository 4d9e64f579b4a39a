"""The files of a run: whether they may be written, and what the checkpoint holds."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from t7.errors import T7Error
from t7.loaders.checkpoints import entries, find_network, networks_in
from t7.loaders.loading import Loaded, read_checkpoint
from t7.overwriting import Output, find_clash, require_replaceable
from t7.recipes import stated
from t7.recipes.recipe import Recipe
from t7.runtime.module import Module
from t7.training import metrics
from t7.training.state import STORED_UNDER, Files, checksum

_OTHER_FORMATS = (".onnx", ".pt", ".pth", ".pt2", ".safetensors", ".npz")
_OWN_PREPROCESSING = ("mean", "std", "inputSize")


def files_for(output: Path) -> Files:
    """Checked now, rather than after the first epoch."""
    if output.is_dir():
        raise T7Error(f"{output} is a folder; name the file to write, such as tuned.t7")
    if output.suffix.lower() in _OTHER_FORMATS:
        raise T7Error(f"{output}: training writes a .t7 file, which `t7 convert` can then export")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise T7Error(f"cannot write {output}: {error.strerror}") from error
    if not os.access(output if output.exists() else output.parent, os.W_OK):
        raise T7Error(f"cannot write {output}: it is read-only")
    files = Files.beside(output)
    if clash := find_clash(files):
        raise T7Error(f"{files[clash[0]]} and {files[clash[1]]} are links to one file")
    return files


def require_free(files: Files, model: Path | None, resume: bool, overwrite: bool) -> None:
    """Only its own continuation replaces a run. That checks the two models as it opens them."""
    if resume and files.last.exists():
        outputs = [
            Output(files.best, lambda path: True),
            Output(files.metrics, metrics.is_table),
            Output(files.curve, metrics.is_curve),
        ]
    else:
        advice = "continue that run with --resume, " * files.last.exists() + "choose another -o"
        outputs = [Output(path, advice=advice) for path in files]
    require_replaceable(outputs, [model], overwrite)


def checksum_in(path: Path, run: Loaded) -> str | None:
    """Of the weights in the file, if it has the run's recipe and network."""
    try:
        checkpoint = read_checkpoint(path) if path.is_file() else None
        network = find_network(checkpoint, run.key)[1]
    except T7Error:
        return None
    recipes = [
        dict(entries(table)).get(stated.RECIPE_KEY) for table in (checkpoint, run.checkpoint)
    ]
    is_alike = recipes[0] == recipes[1] and _shapes(network) == _shapes(run.model)
    return checksum(network) if is_alike else None


def _shapes(network: Module) -> list[tuple[int, ...]]:
    return [getattr(layer, name).shape for layer, name in network._parameter_slots()]


def tuned_checkpoint(loaded: Loaded, recipe: Recipe, is_overruled: bool) -> dict[Any, Any]:
    """All that the source held, with the network where it was, and with its classes and recipe.

    Lua scripts read `mean` and so on, so those stay unless a flag has overruled them.
    """
    table = without_state(_as_table(loaded))
    for name in _OWN_PREPROCESSING if is_overruled else ():
        table.pop(name, None)
    table.setdefault("model", loaded.model)
    table |= {"classes": list(recipe.labels)} if recipe.labels else {}
    key = None if loaded.key == "model" and len(networks_in(table)) == 1 else loaded.key
    return table | {stated.RECIPE_KEY: dataclasses.replace(recipe, key=key).to_table()}


def without_state(checkpoint: dict[Any, Any]) -> dict[Any, Any]:
    state = checkpoint.get(STORED_UNDER)
    is_ours = isinstance(state, dict) and "recipe_flags" in state
    return {name: item for name, item in checkpoint.items() if not (is_ours and item is state)}


def _as_table(loaded: Loaded) -> dict[Any, Any]:
    source, key = loaded.checkpoint, loaded.key
    if key is None:
        return {}
    if isinstance(source, dict):
        return source
    if isinstance(source, list):
        return dict(enumerate(source, 1))
    # An object has no room for a recipe, so it goes beside the field that the key starts with.
    way_in = {name: item for name, item in entries(source) if f"{key}.".startswith(f"{name}.")}
    return way_in | {"source": source}
