"""What recurrent layers carry between calls goes into a plan, and comes out of it, as arrays."""

from collections.abc import Iterable
from typing import Any

from t7.layers.recurrent.state import WithState, recurrent_layers, resuming_layers
from t7.runtime.module import Module
from t7.runtime.protocol import is_built_in


class States:
    """Those of a model's layers, but for the layers that run eagerly and so keep their own."""

    def __init__(self, model: Module, eager_modules: Iterable[Module] = ()) -> None:
        layers = recurrent_layers(model)
        eager = {layer for module in eager_modules for layer in recurrent_layers(module)}
        self.carried = [x for x in layers if x not in eager and is_built_in(type(x))]
        self.others = [layer for layer in layers if layer not in self.carried]
        self.model = WithState(model, self.carried) if self.carried else model
        self._resuming = resuming_layers(model) if layers else set()

    def joined(self, input: Any) -> Any:
        """The input of `self.model`."""
        if not self.carried:
            return input
        return [input, [(layer in self._resuming and layer.state) or [] for layer in self.carried]]

    def parted(self, output: Any) -> Any:
        """Store the states among the outputs of `self.model`, and give the rest."""
        if not self.carried:
            return output
        for layer, state in zip(self.carried, output[1], strict=True):
            layer.store(state or None)
        return output[0]
