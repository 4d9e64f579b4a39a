"""An object that tells those who watch it when its fields are set, or handed to anyone."""

import inspect
import weakref
from typing import Any, Protocol, Self


class Watcher(Protocol):
    def notice_set(self, watched: "Watchable") -> None: ...
    def notice_read(self, watched: "Watchable", name: str | None) -> None: ...
    def notice_write(self, watched: "Watchable", name: str | None) -> None: ...


class _WithFields:
    __slots__ = ("__dict__", "__weakref__")


class Watchable(_WithFields):
    __slots__ = ("_box", "_watchers")
    _box: tuple[dict[str, Any]]  # whoever holds this, not the fields, adds no reference to them
    _watchers: tuple[weakref.ref[Watcher], ...]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        watchable = super().__new__(cls)
        object.__setattr__(watchable, "_watchers", ())
        object.__setattr__(watchable, "_box", (super(Watchable, watchable).__dict__,))
        return watchable

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        fields = self._box[0]
        if self._watchers:
            self._announce_set()
            self._announce_read(None)
        return fields

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
        if self._watchers and name != "_call":  # which every pass sets
            self._announce_set()

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._announce_set()

    def _peek(self) -> dict[str, Any]:
        """`vars(self)`, unannounced: for those who change nothing, and pass on no array."""
        return self._box[0]

    def _add_watcher(self, watcher: Watcher) -> None:
        self._watchers = (*(ref for ref in self._watchers if ref()), weakref.ref(watcher))

    def _announce_set(self) -> None:
        for reference in self._watchers:
            if watcher := reference():
                watcher.notice_set(self)

    def _announce_read(self, name: str | None) -> None:
        for reference in self._watchers:
            if watcher := reference():
                watcher.notice_read(self, name)

    def _announce_write(self) -> None:
        """To be called before a pass changes one of the arrays."""
        for reference in self._watchers:
            if watcher := reference():
                watcher.notice_write(self, None)


def announces_vars(cls: type) -> bool:
    """A mixin that comes first among the bases brings a `__dict__` of its own."""
    return next(base for base in cls.__mro__ if "__dict__" in vars(base)) is Watchable


def announce_reads(cls: type, name: str) -> bool:
    """Have a class announce the reads of one field. False if it has a use for that name."""
    if isinstance(vars(cls).get(name), _AnnouncedField):
        return True
    present = inspect.getattr_static(cls, name, _ABSENT)
    if present is _ABSENT or present is None:
        setattr(cls, name, _AnnouncedField(cls, name, vars(cls).get(name, _ABSENT)))
        return True
    return isinstance(present, _AnnouncedField)


_ABSENT = object()


class _AnnouncedField:
    """Behaves as a plain attribute. Unlike `__getattribute__`, it slows no other attribute."""

    def __init__(self, cls: Any, name: str, default: Any) -> None:
        self._cls, self._name, self._default = cls, name, default

    def __get__(self, watchable: Watchable | None, cls: Any = None) -> Any:
        field = _ABSENT if watchable is None else watchable._box[0].get(self._name, _ABSENT)
        if watchable is None or field is _ABSENT:
            is_inherited = self._default is _ABSENT
            return getattr(super(self._cls, cls), self._name) if is_inherited else self._default
        if watchable._watchers:  # only now, so that a watcher in another thread sees `field` held
            watchable._announce_read(self._name)
        return field

    def __set__(self, watchable: Watchable, field: Any) -> None:
        watchable._box[0][self._name] = field

    def __delete__(self, watchable: Watchable) -> None:
        if watchable._box[0].pop(self._name, _ABSENT) is _ABSENT:
            raise AttributeError(self._name)
