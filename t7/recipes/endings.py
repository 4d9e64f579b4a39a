"""What a network's last layer says about its output."""

from contextlib import suppress

import numpy as np

from t7.errors import T7Error
from t7.runtime import passes
from t7.runtime.base_module import OutputRole
from t7.runtime.module import Module

_SCORES = np.array([[-1, 0.5, 2], [3, -2, 1]], np.float32)


def role_of(layer: Module) -> OutputRole | None:
    """As its class declares. A plugin's layer that declares none is tried on a few scores."""
    is_plugin = not type(layer).__module__.startswith("t7.")
    if layer.output_role or not is_plugin or layer._children() or any(layer._parameter_slots()):
        return layer.output_role
    softmax = np.exp(_SCORES) / np.exp(_SCORES).sum(1, keepdims=True)
    known: dict[OutputRole, np.ndarray] = {
        "softmax": softmax,
        "log_softmax": np.log(softmax),
        "sigmoid": 1 / (1 + np.exp(-_SCORES)),
        "features": np.maximum(_SCORES, 0),
    }
    for shape in (_SCORES.shape, (*_SCORES.shape, 1, 1)):
        with suppress(T7Error, ValueError):
            output = np.reshape(passes.infer(layer.clone(), _SCORES.reshape(shape)), _SCORES.shape)
            return next((role for role in known if np.allclose(output, known[role], 1e-3)), None)
    return None
