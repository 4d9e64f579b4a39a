"""Taking a network's output from its inner layers."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from t7.layers.nngraph import gModule
from t7.recipes.recipe import RecipeError
from t7.runtime.locations import walk
from t7.runtime.module import Module
from t7.runtime.nested import map_nested
from t7.runtime.recording import current


class _Reached(BaseException):
    """Ends the pass early. It is no Exception, so no container takes it for a layer's failure."""


class UpTo(Module):
    """A network that gives one layer's output, or a list for several layers.

    Layers after the last of these never run, so need not fit.
    """

    typename = "t7.UpTo"
    child_names = ("network",)
    stops_early = True

    def __init__(self, network: Module, layers: Sequence[str]) -> None:
        self.network, self.wanted = network, [_find(network, layer) for layer in layers]

    def compute(self, input: Any) -> Any:
        recording = current()
        observer, stack = recording.observer, recording.stack
        found: dict[Module, Any] = {}

        def stop_there(modules: Sequence[Module], output: Any) -> None:
            if observer:
                observer(modules, output)
            if modules[-1] in self.wanted and modules[-1] not in found:
                # A copy, as the next layer may work in place.
                found[modules[-1]] = map_nested(lambda tensor: tensor.copy(), output)
                if found.keys() == set(self.wanted):
                    raise _Reached

        recording.observer, recording.stack = stop_there, []  # errors keep the network's paths
        try:
            self.network.call(input)
        except _Reached:
            outputs = [found[layer] for layer in self.wanted]
            return outputs if len(outputs) > 1 else outputs[0]
        finally:
            recording.observer, recording.stack = observer, stack
        missed = next(layer for layer in self.wanted if layer not in found)
        raise RecipeError(f"the network never runs its {missed.typename} as a layer")


def _find(network: Module, layer: str) -> Module:
    """The layer with this name, or at this path: `model[3][1]`, `[3][1]`, `3.1` or `-2`."""
    names = dict(reversed(list(_names(network))))
    if layer in names:
        return names[layer]
    path = layer.removeprefix("model")
    if re.fullmatch(r"-?\d{1,9}(\.\d{1,9})*", path):
        first, *rest = map(int, path.split("."))
        first += len(network._children()) if first < 0 else 0
        path = "".join(f"[{position}]" for position in (first, *rest))
    paths = dict(walk(network, ""))
    if path not in paths:
        named = f", or a name: {', '.join(reversed(names))}" if names else ""
        raise RecipeError(
            f"the model has no layer {layer!r}; give a position that `t7 inspect` shows, "
            f"such as model[0]{named:.1000}"
        )
    return paths[path]


def _names(network: Module) -> Iterator[tuple[str, Module]]:
    for module in network.listModules():
        if isinstance(name := vars(module).get("name"), str):
            yield name, module
        for step in module.steps if isinstance(module, gModule) else ():
            name = step.annotations.get("name") if isinstance(step.annotations, dict) else None
            if step.module is not None and isinstance(name, str):
                yield name, module._children()[step.module][1]
