"""Rewrite the list of classes in layers.md from the registry: `python -m docs.make_layers`."""

from pathlib import Path
from typing import Any

from t7.layers.criteria.base import Criterion
from t7.layers.registry import CLASSES

PAGE = Path(__file__).with_name("layers.md")
MARKER = "<!-- Generated from here on: run `python -m docs.make_layers`. -->"

# Each row of the table, and the files under t7/layers whose classes it lists.
FAMILIES = {
    "Containers": "containers nngraph",
    "Decorators, casts and weight normalisation": "decorators casts weight_norm",
    "Convolution": "convolution connections patches",
    "Pooling": "pooling adaptive_pooling fractional_pooling subsampling",
    "Sequences of frames": "temporal",
    "Padding and upsampling": "padding upsampling",
    "Normalisation": "normalization local_contrast",
    "Linear and lookup": "linear sparse lookup prototypes",
    "Activations": "activations softmax cudnn",
    "Arithmetic and reductions": "arithmetic reductions",
    "Shapes and indexing": "shapes indexing",
    "Tables": "tables table_arithmetic",
    "Noise and gradients": "dropout gradients",
    "Criteria": "criteria",
    "Style transfer": "contrib.style contrib.noise",
    "Padding of texture_nets, DeepMask and nnx": "contrib.padding",
    "waifu2x": "contrib.waifu2x",
    "dpnn and DenseNet": "contrib.dpnn contrib.densenet",
    "Spatial transformers": "contrib.transformers",
    "imagine-nn": "contrib.imagine contrib.regions",
    "DQN, MC-CNN and fbcunn": "contrib.dqn contrib.stereo contrib.fbcunn",
    "nnx": "contrib.nnx",
    "cuda-convnet2": "contrib.ccn2",
    "torch-rnn, char-rnn and CRNN": "recurrent.language recurrent.crnn",
    "Whole sequences, from torch-rnn and rnn": "recurrent.sequences",
    "cudnn's recurrent networks": "recurrent.cudnn",
    "Element-Research's rnn": "recurrent.cells recurrent.sequencers recurrent.stateless",
}
# The classes whose shapes depend on their input's values, and in which uses.
NOT_EXPORTED = {
    "MaskedSelect": "",
    "ROIPooling": "",
    "TrimZero": " on a batch",
    "IndexLinear": " with a tensor of lengths, or while it learns to normalise",
}
_FAMILY_OF_FILE = {file: family for family, files in FAMILIES.items() for file in files.split()}


def families() -> dict[str, list[Any]]:
    """t7's own classes, by family and in alphabetical order."""
    classes = {meaning.cls for meanings in CLASSES.values() for meaning in meanings}
    found: dict[str, list[Any]] = {family: [] for family in FAMILIES}
    for cls in sorted(classes, key=lambda cls: label(cls).lower()):
        if cls.__module__.startswith("t7."):
            file = cls.__module__.removeprefix("t7.layers.")
            found[_FAMILY_OF_FILE.get(file) or _FAMILY_OF_FILE[file.split(".")[0]]].append(cls)
    return found


def label(cls: Any) -> str:
    stored = f"`{cls.typename.removeprefix('nn.')}`"
    return stored if cls.typename.endswith(f".{cls.__name__}") else f"{stored} ({cls.__name__})"


def exports(family: str, classes: list[Any]) -> str:
    names = [cls.__name__ for cls in classes]
    left_out = [f"`{name}`{uses}" for name, uses in NOT_EXPORTED.items() if name in names]
    left_out += [label(cls) for cls in classes if issubclass(cls, Criterion)]
    if family == "Criteria":
        return "None"
    return f"All but {', and '.join(left_out)}" if left_out else "All"


def catalogue() -> list[str]:
    rows = [
        f"| {name} | {', '.join(map(label, each))} | {exports(name, each)} |"
        for name, each in families().items()
    ]
    return ["", "| Family | Classes | Export to ONNX and PyTorch |", "|---|---|---|", *rows]


def page() -> str:
    prose = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return "\n".join([prose + MARKER, *catalogue(), ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
