"""Files of a model's weights and statistics, by name."""

import os

import numpy as np

from t7.extras import require_extra
from t7.files import replacing
from t7.runtime.locations import walk
from t7.runtime.module import Module
from t7.runtime.ops.base import Array
from t7.runtime.weight_names import named_arrays


def _packed(model: Module) -> dict[str, Array]:
    list(walk(model))  # refuses a model that contains itself
    return {name: np.ascontiguousarray(array) for name, array in named_arrays(model)}


def write_npz(model: Module, path: str | os.PathLike[str]) -> None:
    with replacing(path) as file:
        np.savez(file, **_packed(model))  # type: ignore[arg-type]


def write_safetensors(model: Module, path: str | os.PathLike[str]) -> None:
    require_extra("safetensors", "writing .safetensors")
    import safetensors.numpy

    with replacing(path) as file:
        file.write(safetensors.numpy.save(_packed(model)))
