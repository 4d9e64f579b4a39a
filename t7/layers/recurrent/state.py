"""What recurrent layers carry from one call to the next."""

from typing import Any, Self

import numpy as np

from t7.errors import T7Error
from t7.runtime.module import Module
from t7.runtime.nested import map_nested
from t7.runtime.recording import current
from t7.runtime.storage import Converter
from t7.runtime.tape import Eager, as_tensor, to_arrays
from t7.runtime.tensor import NotTraceable, Tensor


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

    def recall(self) -> list[Any] | None:
        """The last state, or None at the start of a sequence."""
        recording = current()
        if id(self) not in recording.notes:
            require_numbers()
            if self.state is None:
                return None
            return map_nested(lambda a: as_tensor(a).astype(recording.dtype), self.state)
        return recording.notes[id(self)]

    def keep(self, state: list[Any] | None) -> None:
        """Leave a state for the next call. A trace changes nothing outside itself."""
        recording = current()
        recording.notes[id(self)] = state and map_nested(Tensor.copy, state)
        if isinstance(recording, Eager):  # not setattr: compiled copies are still good
            vars(self)["state"] = state and to_arrays(state)

    def forget(self) -> Self:
        vars(self).pop("state", None)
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


def recurrent_layers(model: Module) -> list[Stateful]:
    return [module for module in dict.fromkeys(model.listModules()) if isinstance(module, Stateful)]


class WithState(Module):
    """From [input, states] to [output, states], with a list for each recurrent layer."""

    model: Module

    def compute(self, input: Any) -> Any:
        (x, states), layers, recording = input, recurrent_layers(self.model), current()
        for layer, state in zip(layers, states, strict=True):
            recording.notes[id(layer)] = state or None
        return [self.model.call(x), [recording.notes[id(layer)] or [] for layer in layers]]
