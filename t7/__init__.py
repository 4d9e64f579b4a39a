"""Run, fine-tune and regression-test Lua Torch7 models."""

import importlib
from typing import TYPE_CHECKING, Any

from t7 import nn, ops, optim
from t7.backends.cpu import eager as _eager
from t7.errors import T7Error
from t7.export import to_torch
from t7.layers.registry import layer
from t7.limits import limits
from t7.loaders.from_torchfile import from_torchfile
from t7.loaders.loading import load, load_all, load_model
from t7.loaders.saving import save
from t7.loaders.weights import load_weights
from t7.lua import require
from t7.runtime.ops import dispatch as _dispatch
from t7.runtime.random import manual_seed
from t7.thread_count import set_num_threads

if TYPE_CHECKING:
    from t7 import compat, image
    from t7.backends.cpu.plan.compiled import compile
    from t7.evaluation.evaluating import evaluate
    from t7.inspection.drawing import draw
    from t7.running.pipeline import Pipeline
    from t7.running.sampling import TextModel
    from t7.training.finetuning import finetune

__version__ = "0.1.0"
__all__ = [
    "Pipeline",
    "T7Error",
    "TextModel",
    "compat",
    "compile",
    "draw",
    "evaluate",
    "finetune",
    "from_torchfile",
    "image",
    "layer",
    "limits",
    "load",
    "load_all",
    "load_model",
    "load_weights",
    "manual_seed",
    "nn",
    "ops",
    "optim",
    "require",
    "save",
    "set_num_threads",
    "to_torch",
]

_dispatch.install(_eager.evaluate)

# Imported on first use, so that `import t7` stays quick.
_LAZY = {
    "compile": "t7.backends.cpu.plan.compiled",
    "draw": "t7.inspection.drawing",
    "Pipeline": "t7.running.pipeline",
    "TextModel": "t7.running.sampling",
    "evaluate": "t7.evaluation.evaluating",
    "finetune": "t7.training.finetuning",
}


def __getattr__(name: str) -> Any:
    if name in ("compat", "image"):
        return importlib.import_module(f"t7.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 't7' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return __all__
