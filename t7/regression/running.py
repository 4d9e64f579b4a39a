"""Running a model as a case asks. Recording and replaying share this, so they cannot disagree."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from t7.errors import T7Error
from t7.layers.unknown import require_known
from t7.recipes.features import UpTo
from t7.recipes.modes import set_modes
from t7.recipes.recipe import Recipe
from t7.regression.cases import Case
from t7.runtime import passes, random
from t7.runtime.locations import walk
from t7.runtime.module import Module
from t7.runtime.nested import map_nested

FLOAT_TYPE = "torch.FloatTensor"
_SWITCHES = {"batch_statistics": "batchStatistics", "dropout": "dropout"}


@contextmanager
def seeded(seed: int | None) -> Iterator[Callable[[], bool]]:
    """Draw dropout masks and noise from this seed, and leave the caller's stream as it was.

    The function that it gives says whether anything has been drawn.
    """
    with random.drawing_from(seed or 0) as generator:
        start = generator.bit_generator.state
        yield lambda: generator.bit_generator.state != start


def prepared(model: Module, case: Case) -> Module:
    """What the case runs: a copy, as a pass changes running statistics and recurrent state."""
    ready = in_mode_of(case, model)
    if case.recipe and case.recipe.layer:
        return UpTo(ready, case.recipe.layer)
    require_known(ready)
    return ready


def in_mode_of(case: Case, model: Module) -> Module:
    """A copy in the case's mode and type."""
    ready = model.clone()
    if case.mode is not None:
        switches = {name: bool(case.mode.get(stored)) for name, stored in _SWITCHES.items()}
        set_modes(ready, (case.recipe or Recipe()).changed(switches))
    elif case.model is not None and case.model is not model:
        modes = {path: module.train for path, module in walk(case.model)}
        for path, module in walk(ready):
            module.train = modes.get(path, case.model.train)
    return ready.float() if case.type == FLOAT_TYPE else ready


def draws_noise(model: Module, case: Case) -> bool:
    """Whether the case's pass takes random numbers, for dropout or for noise."""
    with seeded(case.seed) as has_drawn:
        with suppress(T7Error):
            passes.infer(prepared(model, case), case.input)
        return has_drawn()


def mode_of(recipe: Recipe) -> dict[str, bool]:
    """A recipe's two switches, as a case stores them."""
    return {stored: getattr(recipe, name) for name, stored in _SWITCHES.items()}


def in_float32(case: Case) -> Case:
    """The case, to be run in float32 whatever it was recorded in."""

    def cast(leaf: Any) -> Any:
        return leaf.astype(np.float32) if getattr(leaf, "dtype", None) == np.float64 else leaf

    narrowed = copy.copy(case)
    narrowed.type, narrowed.input = FLOAT_TYPE, map_nested(cast, case.input)
    narrowed.target = map_nested(cast, case.target)
    return narrowed


def computed_fields(model: Any, case: Case, engine: Any = None) -> Iterator[tuple[str, Any]]:
    """Run a prepared model or criterion, and give each field as soon as it is known.

    `engine` computes in the model's place.
    """
    if case.criterion is not None:
        yield "output", model.forward(case.input, case.target)
        if case.gradInput is not None:
            yield "gradInput", model.backward(case.input, case.target)
    elif case.gradOutput is None or (engine and not engine.has_gradients):
        yield "output", engine(case.input) if engine else passes.infer(model, case.input)
    else:
        yield "output", (engine or model).forward(case.input)
        model.zeroGradParameters()
        yield "gradInput", (engine or model).backward(case.input, case.gradOutput)
        yield "gradParameters", model.parameters()[1]
    if case.modelAfter is not None:
        yield "modelAfter", running_statistics(model)


def running_statistics(model: Module) -> dict[str, Any]:
    return {
        f"{path}.{name}": vars(module)[name]
        for path, module in walk(model)
        for name in ("running_mean", "running_var")
        if name in vars(module)
    }
