"""Noticing that a model is no longer what it was, for whoever keeps something made from it.

Memory that only modules refer to cannot change until one of them hands it out, and they announce
that. Such memory is sealed, and costs nothing to watch. The rest is hashed, whole, at each check.
"""

import itertools
import operator
import os
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from xxhash import xxh3_64_intdigest as hash_of

from t7.runtime.base_module import BaseModule
from t7.runtime.loans import Loan, layout_of, loan_of
from t7.runtime.locations import walk
from t7.runtime.protocol import is_built_in, overridden
from t7.runtime.recording import enclosing
from t7.runtime.storage import gradient_name
from t7.runtime.watchable import announce_reads, announces_vars

_MOST_CHECKS_BETWEEN_REVIEWS = 64

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Watch:
    """Sees any change to any element, option or child, by any route. Gradients do not count.

    Make it before reading the model, and keep the model's arrays only as `borrowed` gives them:
    any other reference has them hashed at each check. What `ignored` modules hold may change.
    """

    def __init__(self, model: BaseModule, ignored: Collection[BaseModule] = ()) -> None:
        list(walk(model))  # refuses one that contains itself
        self._modules: dict[int, _ModuleRecord] = {}
        self._storages: dict[int, _Storage] = {}
        self._open: set[_Storage] = set()  # those that are not sealed
        self._touched: set[int] = set()  # modules whose fields may have been set
        self._bytes: tuple[list[Any], list[int]] = [], []  # all that is open, and its hashes
        self._has_changed = False
        self._checks_to_review, self._interval = 0, 1
        with _lock:
            self._tables = self._record(model, ignored)
            self._lengths = list(map(len, self._tables))
            self._items = list(itertools.chain.from_iterable(self._tables))
            self._touched = {key for key, record in self._modules.items() if record.is_held()}
            for storage in self._storages.values():
                if not storage.is_private(self._touched):
                    self._unseal(storage)

    def saw_change(self) -> bool:
        """Whether the model differs from what it was. Once true, always true."""
        if self._has_changed or self._tables_differ() or self._fields_differ():
            self._has_changed = True
        return self._has_changed

    def vouches_for(self, twin: np.ndarray) -> bool:
        """Whether a `borrowed` array, or a view of one, is known unchanged without being read."""
        *_, whole = _lineage(twin)
        if not isinstance(whole.base, Loan):
            return False
        *_, whole = _lineage(whole.base.array)
        storage = self._storages.get(id(whole))
        return storage is not None and not storage.parts and not self._has_changed

    def _tables_differ(self) -> bool:
        items = itertools.chain.from_iterable(self._tables)
        is_same = list(map(len, self._tables)) == self._lengths
        return not (is_same and all(map(operator.is_, items, self._items)))

    def _fields_differ(self) -> bool:
        if not self._touched and not self._open:
            return False
        self._checks_to_review -= 1
        if self._touched or self._checks_to_review < 0:
            with _lock:
                self._has_changed = self._has_changed or not self._review()
            return self._has_changed
        parts, hashes = self._bytes
        return list(map(hash_of, parts)) != hashes

    def _review(self) -> bool:
        """Whether all is as it was. If so, seal what nobody else holds any more."""
        held = {key for key in self._touched if self._modules[key].is_held()}
        private = {storage for storage in self._open if storage.is_private(held)}
        if not all(self._modules[key].is_same() for key in self._touched):
            return False
        if not all(storage.is_same() for storage in self._open):
            return False
        still_open = self._open - private
        parts = [part for storage in still_open for part in storage.parts]
        self._bytes = parts, [digest for storage in still_open for digest in storage.hashes]
        self._open, self._touched = still_open, held
        self._checks_to_review = self._interval
        self._interval = min(2 * self._interval, _MOST_CHECKS_BETWEEN_REVIEWS)
        return True

    def _unseal(self, storage: "_Storage") -> None:
        if not self._has_changed:
            storage.take_hashes()
            self._checks_to_review, self._interval = 0, 1
            self._open.add(storage)

    # What modules announce

    def notice_set(self, module: Any) -> None:
        with _lock:
            self._touched.add(id(module))

    def notice_read(self, module: Any, name: str | None) -> None:
        if not _is_only_read(module):
            self.notice_write(module, name)

    def notice_write(self, module: Any, name: str | None) -> None:
        with _lock:
            for field, storage in self._modules[id(module)].storages.items():
                if name in (None, field) and storage not in self._open:
                    self._touched.add(id(module))
                    self._unseal(storage)

    # Finding all that the model holds

    def _record(self, model: BaseModule, ignored: Collection[BaseModule]) -> list[Collection[Any]]:
        """Take note of modules and arrays, and give the lists, dicts and sets among the fields."""
        tables: list[Collection[Any]] = []
        pending: list[Any] = [model]
        seen = {id(module) for module in ignored}
        while pending:
            item = pending.pop()
            if isinstance(item, str | int | float | None) or id(item) in seen:
                continue
            seen.add(id(item))
            if isinstance(item, BaseModule):
                pending += self._record_module(item)
            elif isinstance(item, np.ndarray):
                self._storage_of(item)
            elif isinstance(item, tuple):
                pending += item
            elif isinstance(item, list | set | dict):
                tables += [item, item.values()] if isinstance(item, dict) else [item]
                pending += tables[-1]
            elif hasattr(item, "__dict__") and not isinstance(item, ModuleType | type):
                pending.append(vars(item))
        return tables

    def _record_module(self, module: BaseModule) -> Iterable[Any]:
        module._add_watcher(self)
        record = self._modules[id(module)] = _ModuleRecord(module)
        fields = _lasting_fields(module)
        for name, field in fields.items():
            if isinstance(field, np.ndarray) and announce_reads(type(module), name):
                storage = record.storages[name] = self._storage_of(field)
                storage.add_field(module, field)
        return fields.values()

    def _storage_of(self, array: np.ndarray) -> "_Storage":
        *_, whole = _lineage(array)
        if id(whole) not in self._storages:
            self._storages[id(whole)] = _Storage(whole)
        self._storages[id(whole)].add(array)
        return self._storages[id(whole)]


def _is_only_read(module: BaseModule) -> bool:
    """Whether one of t7's layers is computing. Outside training those write only by `assign`."""
    recording = enclosing()
    if recording is None or not recording.stack or module._peek().get("train"):
        return False
    reader = recording.stack[-1]
    key = _is_only_read, id(reader)  # a layer reads its arrays many times in a pass
    if key not in recording.notes:
        is_ours = is_built_in(type(reader)) and is_built_in(reader.compute)
        recording.notes[key] = is_ours and not reader.train and not overridden(reader)
    return recording.notes[key]


def _lasting_fields(module: BaseModule) -> dict[str, Any]:
    passing = set(map(gradient_name, module.parameter_names))
    if is_built_in(type(module)):
        passing.add("state")  # of a recurrent layer, which is an input of the plans that read it
    return {name: field for name, field in module._peek().items() if name not in passing}


class _ModuleRecord:
    def __init__(self, module: BaseModule) -> None:
        self._module = weakref.ref(module)  # so that a module may keep a watch on itself
        self._box = module._box
        self._kind = type(module), module.frozen
        self._fields = self._current_fields(module)
        self.storages: dict[str, _Storage] = {}

    @staticmethod
    def _current_fields(module: BaseModule) -> dict[str, Any]:
        fields = _lasting_fields(module).items()
        return {name: loan_of(f) if isinstance(f, np.ndarray) else f for name, f in fields}

    def is_held(self) -> bool:
        """Whether someone can set or read the fields unannounced, through `vars`."""
        return _references_to_fields(self._box) > _UNHELD or not announces_vars(self._kind[0])

    def is_same(self) -> bool:
        module = self._module()
        if module is None or (type(module), module.frozen) != self._kind:
            return False
        now = self._current_fields(module)
        return now.keys() == self._fields.keys() and all(
            _is_same_value(now[name], field) for name, field in self._fields.items()
        )


def _references_to_fields(box: tuple[dict[str, Any]]) -> int:
    return sys.getrefcount(box[0])


_UNHELD = _references_to_fields((_unheld := BaseModule())._box)


def _is_same_value(first: Any, second: Any) -> bool:
    is_plain = type(first) is type(second) and isinstance(first, str | int | float)
    return first is second or (is_plain and repr(first) == repr(second))


def _lineage(array: Any) -> Iterator[np.ndarray]:
    """An array, the one that it views, and so on."""
    while isinstance(array, np.ndarray):
        yield array
        array = array.base


class _Storage:
    """One block of memory, with the model's arrays in it."""

    def __init__(self, whole: np.ndarray) -> None:
        self._is_numpys = whole.flags.owndata or type(whole.base) is bytes  # as pickle leaves it
        self._links: set[Loan] = set()  # the arrays, and all that they are views of
        self._references: Counter[Loan] = Counter()  # to those, from fields and from views
        self._layouts: dict[Loan, Any] = {}
        self._holders: set[int] = set()
        self.parts: list[Any] = []
        self.hashes: list[int] = []

    def add(self, array: np.ndarray) -> None:
        self._layouts[loan_of(array)] = layout_of(array)
        for link in _lineage(array):
            if (loan := loan_of(link)) in self._links:
                break
            self._links.add(loan)
            if isinstance(link.base, np.ndarray):
                self._references[loan_of(link.base)] += 1

    def add_field(self, module: BaseModule, array: np.ndarray) -> None:
        self._references[loan_of(array)] += 1
        self._holders.add(id(module))

    def is_private(self, held: set[int]) -> bool:
        """Whether every way to this memory is through a field whose reads are announced."""
        if not self._is_numpys or not held.isdisjoint(self._holders):
            return False
        return all(link.other_references() == self._references[link] for link in self._links)

    def take_hashes(self) -> None:
        """Once, while the memory is still as it was."""
        if not self.parts:
            self.parts = [_bytes_of(loan.array) for loan in self._layouts]
            self.hashes = list(map(hash_of, self.parts))

    def is_same(self) -> bool:
        is_in_place = all(layout_of(loan.array) == was for loan, was in self._layouts.items())
        return is_in_place and list(map(hash_of, self.parts)) == self.hashes


def _bytes_of(array: np.ndarray) -> memoryview:
    """All from an array's first byte to its last."""
    if not array.size:
        return memoryview(b"")
    start, end = byte_bounds(array)
    interface = {"data": (start, True), "shape": (end - start,), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface)).data
