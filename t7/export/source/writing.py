"""The two files: from a trace to statements, to modules, to classes, to text."""

import inspect
import re
import runpy
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import torch

from t7.backends.torch.sharing import shares_of
from t7.export.source import (  # noqa: F401  (three of them add to the rules)
    classes,
    expressions,
    layers,
    library,
    preprocessing,
    recurrences,
    text,
    weights_beside,
)
from t7.export.source.description import BUFFER, SEQUENTIAL, Part
from t7.export.source.spelling import Context, Speller
from t7.export.source.tracing import SourceTrace
from t7.export.tracing import trace
from t7.export.trials import Run, failures_of
from t7.layers.dropout import Dropping
from t7.recipes.recipe import Recipe
from t7.runtime import storage
from t7.runtime.graph import Graph, Input
from t7.runtime.locations import describe, walk
from t7.runtime.module import Module
from t7.runtime.nested import leaves, map_nested
from t7.runtime.ops.base import Array
from t7.runtime.recording import Value
from t7.runtime.sizes import Size, Symbolic

_WEIGHTS = 'WEIGHTS = __file__.removesuffix(".py") + ".safetensors"'
_LOAD = '''def load(path: str = WEIGHTS) -> {}:
    """The trained network, in evaluation mode."""
    network = {}()
    load_model(network, path)
    return network.eval()'''
_STORED_LABELS = """with safe_open(WEIGHTS, "pt") as file:
    LABELS = file.metadata()["labels"].split("\\n")"""
_MOST_LABELS_SPELT = 100  # ImageNet's would bury the network
_AXIS_LETTERS = {"batch": "N", "length": "L", "depth": "D", "height": "H", "width": "W"}


class Files(NamedTuple):
    source: str
    weights: bytes
    notes: list[str]  # on where it differs from the original


def serialized(model: Module, graph: Graph, recipe: Recipe | None = None) -> Files:
    """For the graph's inputs and free sizes. A recipe with no colour is not for pictures."""
    recipe = recipe or Recipe()
    shares = shares_of(model)
    recording = SourceTrace({key for key, share in shares.items() if not share.view})
    traced = trace(model, map_nested(_as_input, graph.inputs), recording)
    root = Speller(traced, context := Context(shares)).module(classes.ROOT)
    if _loses_a_tie(root, context):
        root = Speller(traced, Context(shares, repacks=False)).module(classes.ROOT)
    notes = _notes(model, recording)
    functions, constants, metadata = [], [], None
    weights, closing = _weights(root)
    if recipe.colour and recipe.colour not in preprocessing.COLOURS:
        notes.append(f"the source has no preprocess(), as it cannot convert to {recipe.colour}")
    elif recipe.colour and recipe.input == "picture" and isinstance(graph.inputs, Value):
        functions.append(preprocessing.function(recipe, len(graph.inputs.shape)))
        for name, array in preprocessing.per_pixel(recipe).items():
            weights[name] = array
            closing.append(f"{text.INDENT * 2}self.{name} = {BUFFER}(torch.zeros{array.shape})")
    if len(recipe.labels) > _MOST_LABELS_SPELT and "".join(recipe.labels).isprintable():
        constants, metadata = [_STORED_LABELS], {"labels": "\n".join(recipe.labels)}
    elif recipe.labels:
        constants.append(preprocessing.labels(recipe.labels))
    is_series = classes.is_plain_series(root, closing)
    load = _LOAD.format(*(SEQUENTIAL, classes.BUILDER) if is_series else [classes.ROOT] * 2)
    definitions = [*classes.definitions(root, closing), load, *functions]
    return Files(
        _source(graph, definitions, constants), safetensors.numpy.save(weights, metadata), notes
    )


def _as_input(value: Value) -> Input:
    shape = [(s.rule, s.example) if isinstance(s, Symbolic) else s for s in value.shape]
    return Input(shape, value.dtype)


def _loses_a_tie(root: Part, context: Context) -> bool:
    """Whether a weight that was laid out anew is also used in another form."""
    used = [source for key in context.repacked for source in key[0]]
    wholes = [share.whole for share in context.shares.values() if id(share.whole) in used]
    copies = {id(array) for part in context.repacked.values() for array in part.arrays.values()}
    others = (
        storage.overlap(whole, array)
        for _, array in root.weights()
        if id(array) not in copies
        for whole in wholes
    )
    return len(used) > len(set(used)) or any(others)


def _notes(model: Module, recording: SourceTrace) -> list[str]:
    notes = []
    for path, module in walk(model):
        if module in recording.without_gradient:
            notes.append(f"{describe(path, module)} loses its own backward pass, which uses arrays")
        elif isinstance(module, Dropping) and module.p and module in recording.scanned:
            notes.append(
                f"{describe(path, module)} is within a recurrent step: training will not drop there"
            )
    return notes


def _weights(root: Part) -> tuple[dict[str, Array], list[str]]:
    """Each array under its first name, and the lines that tie its other names to that."""
    weights: dict[str, Array] = {}
    ties: list[str] = []
    firsts: dict[Any, str] = {}
    for path, array in root.weights():
        steps = (f"[{name}]" if name.isdigit() else f".{name}" for name in path)
        here = "self" + "".join(steps)
        first = firsts.setdefault(storage.identity(array), here)
        if first == here:
            weights[".".join(path)] = np.require(array, requirements="C")
        else:
            ties += text.lines(f"{here} = ", text.parsed(first), "", 2)
    return weights, ties


def _source(graph: Graph, definitions: Sequence[str], constants: Sequence[str]) -> str:
    code = "\n".join(definitions)
    helpers = [
        inspect.getsource(definition).strip()
        for name, definition in vars(library).items()
        if getattr(definition, "__module__", "") == library.__name__
        and re.search(rf"(?<![\w.]){name}[.(]", code)
    ]
    code = "\n\n\n".join([*definitions, *helpers])
    imports = [
        *["import torch"] * bool(re.search(r"(?<![\w.])torch\.", code)),
        *["from safetensors import safe_open"]
        * ("safe_open(" in code or _STORED_LABELS in constants),
        "from safetensors.torch import load_model",
        f"from torch import {'Tensor, ' * bool(re.search(r': Tensor|-> Tensor', code))}nn",
        *["from torch.nn import functional as F"] * bool(re.search(r"\bF\.", code)),
    ]
    head = "\n\n".join([_docstring(graph), "\n".join(imports), _WEIGHTS])
    return "\n\n\n".join([head, code, *constants]) + "\n"


def _docstring(graph: Graph) -> str:
    def letter(size: Size) -> str:
        return (
            _AXIS_LETTERS.get(size.rule.partition("_")[0], "?")
            if isinstance(size, Symbolic)
            else str(size)
        )

    shapes = [f"({', '.join(map(letter, value.shape))})" for value in leaves(graph.inputs)]
    listed = " and ".join(filter(None, [", ".join(shapes[:-1]), *shapes[-1:]]))
    words = f'"""A network from Torch7, which takes {listed}.'.split()
    lines = text.packed(words, "")
    return "\n".join(lines) + ('"""' if len(" ".join(words)) <= text.WIDTH - 3 else '\n"""')


def loaded(files: Files) -> Run:
    with tempfile.TemporaryDirectory() as folder, failures_of("PyTorch"):
        path = Path(folder, "network.py")
        path.write_text(files.source, "ascii")
        weights_beside(path).write_bytes(files.weights)
        module = runpy.run_path(str(path))["load"]()

    def run(inputs: Sequence[Array]) -> list[Array]:
        with failures_of("PyTorch"), torch.no_grad():
            output = module(*(torch.from_numpy(array.copy()) for array in inputs))
        return [tensor.numpy(force=True) for tensor in leaves(output)]

    return run
