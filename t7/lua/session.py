"""A visit to Lua: the values that cross, and the modules' fields as Lua sees them meanwhile.

Python's attributes are the truth between visits. Lua gets each field when it first asks, and what
it has changed is written back. A trace writes nothing back.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from t7.lua import fields
from t7.lua.interpreter import interpreter
from t7.lua.tensors.folding import Folding
from t7.lua.tensors.storage import Storage
from t7.lua.tensors.view import is_traced
from t7.lua.values import Crossing, is_same
from t7.runtime.module import Module
from t7.runtime.recording import Recording, enclosing
from t7.runtime.tape import Eager

_GARBAGE_BYTES = 64 << 20
_lock = threading.RLock()
_open: list[Session] = []


class Field(NamedTuple):
    stored: Any  # as Python last had it
    seen: Any  # in Lua


class Session(Crossing):
    def __init__(self, dtype: np.dtype, trace: Recording | None) -> None:
        super().__init__()
        self.foldings = [Folding(dtype, trace)]  # a second one tries a traced pass again
        self.outer: Recording | None = None  # the pass that Lua was called from
        self.owners: dict[int, tuple[Any, dict[Any, Field]]] = {}
        self.traced_outputs: dict[Module, Any] = {}
        self.results: list[tuple[Module, str, Any]] = []  # of the passes of t7's own layers
        self._before: dict[Module, list[tuple[Any, Any]]] = {}

    @property
    def folding(self) -> Folding:
        return self.foldings[-1]

    @property
    def is_traced(self) -> bool:
        return self.folding.trace is not None

    @property
    def depth(self) -> int:
        """How many calls into Lua are under way."""
        return _open.count(self)

    # Fields

    def seen_of(self, owner: Any) -> dict[Any, Field]:
        return self.owners.setdefault(id(owner), (owner, {}))[1]

    def _stored(self, owner: Any, name: Any) -> Any:
        if name == "output" and owner in self.traced_outputs and not fields.runs_lua(owner):
            return self.traced_outputs[owner]
        return fields.read(owner, name)

    def get(self, owner: Any, name: Any) -> Any:
        seen, stored = self.seen_of(owner), self._stored(owner, name)
        if name not in seen or seen[name].stored is not stored:
            value = fields.as_in_torch7(owner, name, stored, self.folding.dtype)
            is_result = name in fields.RESULTS and not fields.runs_lua(owner)
            seen[name] = Field(stored, self.copy_in(value) if is_result else self.lift(value))
        return seen[name].seen

    def set(self, owner: Any, name: Any, value: Any) -> None:
        self.seen_of(owner)[name] = Field(self._stored(owner, name), value)

    def names(self, owner: Any) -> list[Any]:
        names = dict.fromkeys([*fields.names(owner), *self.seen_of(owner)])
        return [name for name in names if self.get(owner, name) is not None]

    def write_back(self, running: Collection[Module] = ()) -> None:
        """A trace writes to t7's own layers only, and its own values only to those `running`."""
        tables: dict[int, Any] = {}
        for owner, seen in list(self.owners.values()):
            if self.is_traced and (fields.runs_lua(owner) or not isinstance(owner, Module)):
                continue
            current = [
                (name, field)
                for name, field in seen.items()
                if not fields.is_derived(owner, name) and field.stored is fields.read(owner, name)
                if not (self.is_traced and is_traced(field.seen) and owner not in running)
            ]
            for name, field in current:
                value = fields.as_in_t7(owner, name, self.lower(field.seen, tables))
                if not is_same(value, field.stored) and not fields.is_default(owner, name, value):
                    self.protect(owner)
                    fields.write(owner, name, value)
                    seen[name] = Field(value, field.seen)

    def notice_shared(self, module: Module) -> None:
        """A trace writes to copies, which a module that shares their memory must get too."""
        for name, field in list(module._peek().items()):
            if isinstance(field, np.ndarray) and self.was_written(field):
                self.get(module, name)

    def protect(self, module: Module) -> None:
        """Have a module put back as it is now, once a trace is over."""
        if self.is_traced and module not in self._before:
            lists = [field for field in module._peek().values() if type(field) is list]
            holders: list[Any] = [module._peek(), module._hidden, *lists]
            self._before[module] = [(holder, holder.copy()) for holder in holders]

    def note_new(self, module: Module) -> None:
        """A module that Lua has just made has no earlier state to go back to."""
        self._before[module] = []

    def close(self) -> None:
        if not self.is_traced:
            self.write_back()
        for holder, content in (pair for pairs in self._before.values() for pair in pairs):
            holder.clear()
            (holder.extend if type(holder) is list else holder.update)(content)
        for folding in self.foldings:
            folding.clean_up()


def current_session() -> Session:
    return _open[-1]


@contextmanager
def visiting(dtype: np.dtype, *, in_pass: bool = False) -> Iterator[Session]:
    """Enter Lua. If Lua has called what calls it, this goes on with the same session."""
    outer = enclosing()
    with _lock:
        if isinstance(outer, Folding):
            yield current_session()
            return
        trace = outer if in_pass and not isinstance(outer, Eager) else None
        is_new = not _open or _open[-1].folding.trace is not trace
        session = Session(dtype, trace) if is_new else _open[-1]
        _open.append(session)
        earlier, session.outer = session.outer, outer
        try:
            with session.folding.active():
                try:
                    yield session
                finally:
                    if is_new:
                        session.close()
                    elif not session.is_traced:
                        session.write_back()
        finally:
            session.outer = earlier
            _open.pop()
            collect_garbage(always=is_new and session.is_traced)


def collect_garbage(always: bool = False) -> None:
    """Lua cannot see how large its tensors are. And a watch must hash weights that it holds."""
    if always or Storage.allocated > _GARBAGE_BYTES:
        Storage.allocated = 0
        interpreter().inside.collect_garbage()
