"""What recurrent layers carry from one call to the next."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeGuard

import numpy as np

from t7.errors import T7Error
from t7.runtime.module import Module
from t7.runtime.nested import map_nested
from t7.runtime.ops.sources import Fill
from t7.runtime.overrides import is_opaque
from t7.runtime.recording import current
from t7.runtime.sizes import Size
from t7.runtime.storage import Converter
from t7.runtime.tape import Eager, as_tensor, to_arrays
from t7.runtime.tensor import NotTraceable, Tensor, apply


def is_filled(field: Any) -> bool:
    """Torch7 clears a buffer by emptying it."""
    return field.size > 0 if isinstance(field, np.ndarray) else bool(field)


def require_numbers() -> None:
    if not isinstance(current(), Eager):
        raise NotTraceable(
            "it carries state from one call to the next, which a graph cannot: run whole "
            'sequences, after remember("neither")'
        )


class Stateful(Module):
    """Within a pass the state is Tensors, so gradients flow through it. Between passes, arrays."""

    train = True  # for the rnn package, only false means evaluation
    state: list[Any] | None = None
    _has_state: ClassVar[bool] = True

    def hasMemory(self) -> bool:
        """Whether a call goes on from where the last one ended."""
        return True

    def recall(self) -> list[Any] | None:
        """The last state, or None at the start of a sequence."""
        recording = current()
        if id(self) not in recording.notes:
            require_numbers()
            if self.state is None:
                return None
            return map_nested(lambda a: as_tensor(a).astype(recording.dtype), self.state)
        return recording.notes[id(self)]

    def first_state(self, like: list[Any], length: Size) -> list[Any]:
        """A state from which a step does what a sequence's first does, given a later one's Values.

        Empty if the first step should run by itself.
        """
        return map_nested(lambda value: apply(Fill(value.shape, value.dtype, 0)), like)

    def keep(self, state: list[Any] | None) -> None:
        """Leave a state for the next call. A trace changes nothing outside itself."""
        recording = current()
        recording.notes[id(self)] = state and map_nested(Tensor.copy, state)
        if isinstance(recording, Eager):
            self.store(state and to_arrays(state))

    def store(self, state: list[Any] | None) -> None:
        self._peek()["state"] = state  # unannounced: compiled copies are still good

    def forget(self) -> Self:
        self._peek().pop("state", None)
        return super().forget()

    def take_state(self, fields: dict[Any, Any], dtype: np.dtype) -> list[Any] | None:
        """Remove the state from fields that are about to be saved, and give it in their type."""
        state = fields.pop("state", None)
        return state and map_nested(Converter(dtype), state)


class Remembering(Module):
    """Runs whole sequences, and may start each where the last one ended."""

    train = True
    _remember: str = "neither"

    def remember(self, mode: str = "both") -> Self:
        if mode not in ("both", "train", "eval", "neither"):
            raise T7Error(f'remember takes "both", "train", "eval" or "neither", not {mode!r}')
        self._remember = mode
        return self

    def hasMemory(self) -> bool:
        return self._remember in ("both", "train" if self.train else "eval")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "train" and value != self.train:  # as in Torch7, a new mode starts afresh
            self.forget()
        super().__setattr__(name, value)


def has_state(module: Module) -> TypeGuard[Stateful]:
    return isinstance(module, Stateful) and module._has_state


def recurrent_layers(model: Module) -> list[Stateful]:
    return list(filter(has_state, dict.fromkeys(model.listModules())))


def layers_in_own_passes(model: Module) -> set[Stateful]:
    """Those below a layer that overrides Torch7's passes. Their state goes by their fields."""
    return {
        layer
        for module in model.listModules()
        if is_opaque(module)
        for layer in recurrent_layers(module)
    }


def resuming_layers(model: Module) -> set[Module]:
    """The modules that may read a state from an earlier call."""
    found, pending = set(), [model]
    while pending:
        module = pending.pop()
        restarts = isinstance(module, Remembering | Stateful) and not module.hasMemory()
        if module not in found and not restarts:
            found.add(module)
            pending += [child for _, child in module._children()]
    return found


def call_with_states(
    model: Module, input: Any, layers: Sequence[Stateful], states: Sequence[Any]
) -> tuple[Any, list[Any]]:
    """The model's output and its layers' next states. An empty one starts a sequence."""
    notes = current().notes
    notes.update((id(layer), state or None) for layer, state in zip(layers, states, strict=True))
    return model.call(input), [notes[id(layer)] or [] for layer in layers]


class WithState(Module):
    """From [input, states] to [output, states], with a list for each of some recurrent layers."""

    _only_routes = True

    def __init__(self, model: Module, layers: Sequence[Stateful] | None = None) -> None:
        self.model, self.layers = model, recurrent_layers(model) if layers is None else layers

    def compute(self, input: Any) -> Any:
        states = map_nested(lambda part: part.astype(current().dtype), input[1])
        return list(call_with_states(self.model, input[0], self.layers, states))
