"""How the difference between two networks grows from layer to layer."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from t7.errors import T7Error
from t7.files import naming
from t7.regression import layers, recording, running
from t7.regression.alignment import matched_paths
from t7.regression.cases import Case
from t7.regression.compare import Difference, compare
from t7.runtime import passes
from t7.runtime.locations import describe, walk
from t7.runtime.module import Module


@dataclass
class Growth:
    layers: dict[str, Difference] = field(default_factory=dict)
    """The worst over all inputs, for each layer of the first network that the second has too."""
    output: Difference | None = None
    failure: str | None = None
    """Why the second network does not run."""


def growth_between(first: Module, second: Module, cases: Iterable[Case]) -> Growth:
    """Both get the same inputs, modes and noise, and each layer gets what its own network gave."""
    counterpart = dict(matched_paths(first, second, ("model", "model")))
    names = {
        describe(path, module): path for path, module in walk(second) if not module._children()
    }
    own_paths, modules = {new: old for old, new in counterpart.items()}, dict(walk(first))
    growth = Growth()
    for blank in cases:
        with naming(blank.name):
            case = recording.record(blank, first, "whole")
        recorded = [
            replace(layer, path=counterpart[layer.path])
            for layer in case.layers or ()
            if layer.path in counterpart
        ]
        try:
            with running.seeded(case.seed):
                ready = running.prepared(second, case)
                compared = layers.compare_layers(ready, case.input, recorded, 0)
            for item in (item for item in compared if item.layer in names):
                path = own_paths[names[item.layer]]
                name = describe(path, modules[path])
                growth.layers[name] = _worse(growth.layers.get(name), item.difference)
            with running.seeded(case.seed):
                output = passes.infer(running.prepared(second, case), case.input)
            growth.output = _worse(growth.output, compare("output", case.output, output, 0))
        except T7Error as error:
            growth.failure = f"{case.name}: {error}"
    return growth


def _worse(earlier: Difference | None, latest: Difference) -> Difference:
    return earlier if earlier and earlier.error >= latest.error else latest
