"""Noticing that a model is no longer the one that was compiled."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from t7.backends.cpu.kernels.checksums import Checksums
from t7.runtime.module import Module
from t7.runtime.storage import gradient_name


def _watched(module: Module, ignored: Collection[Module]) -> Iterator[Module]:
    if module not in ignored:
        yield module
        for _, child in module.children():
            yield from _watched(child, ignored)


def _fields(module: Module) -> list[Any]:
    passing = {"state", *map(gradient_name, module.parameter_names)}
    return [field for name, field in vars(module).items() if name not in passing]


class Watch:
    """Sees fields that are set, lists that are edited, and arrays that are changed in place."""

    def __init__(self, model: Module, ignored: Collection[Module] = ()) -> None:
        model.listModules()  # refuses one that contains itself
        self._modules = list(dict.fromkeys(_watched(model, ignored)))
        self._latest, self._revisions = Module.latest_revision, self._current_revisions()
        fields = [field for module in self._modules for field in _fields(module)]
        self._lists = [field for field in fields if isinstance(field, list)]
        self._items = [list(items) for items in self._lists]
        fields += [item for items in self._lists for item in items]
        self._checksums = Checksums([field for field in fields if isinstance(field, np.ndarray)])

    def _current_revisions(self) -> list[int]:
        return [module._revision for module in self._modules]

    def saw_change(self) -> bool:
        latest = Module.latest_revision
        if latest != self._latest:
            if self._revisions != self._current_revisions():
                return True
            self._latest = latest
        try:
            return self._lists != self._items or self._checksums.differ()
        except ValueError:  # a list has a new array, which numpy compares by its elements
            return True
