"""A recipe: how a model wants its input and how to read its output, as data."""

# ruff: noqa: RUF009 (`_setting` is a dataclass field)

import dataclasses
import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from t7.data import resizing
from t7.data.colour import SPACES
from t7.errors import T7Error

VERSION = 1
INPUTS = ("picture", "noise", "zeros")
OUTPUTS = ("labels", "picture", "mask", "keypoints", "array")

Levels = tuple[float, ...] | np.ndarray
"""Means or deviations: one, one for each channel, or a float32 (C, H, W) picture of them."""

_Reader = Callable[[Any], Any]
"""Gives a stored value in its one form, or raises ValueError with what was expected."""


class RecipeError(T7Error):
    """A recipe is not sound, or does not suit the model."""


def _expect(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(what)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf


def _text(value: Any) -> str:
    _expect(isinstance(value, str), "text")
    return value


def _switch(value: Any) -> bool:
    _expect(isinstance(value, bool), "true or false")
    return value


def _one_of(*choices: str) -> _Reader:
    def read(value: Any) -> str:
        _expect(isinstance(value, str) and value.lower() in choices, f"one of {', '.join(choices)}")
        return value.lower()

    return read


def _whole(least: int, most: int = 8192) -> _Reader:
    def read(value: Any) -> int:
        fits = _is_number(value) and least <= value <= most and value == int(value)
        _expect(fits, f"a whole number from {least} to {most}")
        return int(value)

    return read


def _levels(value: Any) -> Levels:
    if isinstance(value, np.ndarray):
        fits = value.ndim == 3 and len(value) in (1, 3) and value.size and value.dtype.kind in "fiu"
        _expect(fits and np.isfinite(value).all(), "a (C, H, W) picture of one or three planes")
        return (
            np.ascontiguousarray(value, np.float32)
            if value[0].size > 1
            else _levels(value.ravel().tolist())
        )
    items = value if isinstance(value, list | tuple) else [value]
    fits = len(items) in (1, 3) and all(map(_is_number, items))
    _expect(fits, "a number, or three of them: one for each channel")
    return tuple(map(float, items))


def _divisors(value: Any) -> Levels:
    levels = _levels(value)
    _expect(np.all(levels), "numbers other than 0")
    return levels


def _range(value: Any) -> tuple[float, ...]:
    fits = isinstance(value, list | tuple) and len(value) == 2 and all(map(_is_number, value))
    _expect(fits and value[0] != value[1], "the values of black and of white, such as [0, 255]")
    return tuple(map(float, value))


def _size_rule(value: Any) -> str:
    rule = f"{value:.0f}" if _is_number(value) and value == int(value) else str(value).lower()
    try:
        resizing.scaled_size(rule, (1, 1))
    except T7Error:
        _expect(rule == "keep", "WxH, N (longer side), ^N (shorter side), *F (factor) or keep")
    return rule.strip()


def _crop(value: Any) -> str:
    try:
        rule = _size_rule(value)
    except ValueError:
        rule = ""
    _expect(rule.isdigit() or "x" in rule or rule == "keep", "WxH, N for a square, or keep")
    return f"{rule}x{rule}" if rule.isdigit() else rule


def _window(value: Any) -> int:
    _expect(_whole(1, 15)(value) % 2, "an odd number")
    return int(value)


def _names(value: Any) -> tuple[str, ...]:
    fits = isinstance(value, list | tuple) and all(
        isinstance(name, str) or _is_number(name) for name in value
    )
    _expect(fits, "a list of names")
    return tuple(name if isinstance(name, str) else f"{name:.15g}" for name in value)


def _layers(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    _expect(all(isinstance(item, str) for item in items), "text, or a list of texts")
    return tuple(filter(None, items))


def _colours(value: Any) -> tuple[tuple[int, ...], ...]:
    rows: Any = value if isinstance(value, list | tuple) else [None]
    fits = all(isinstance(row, list | tuple) and len(row) == 3 for row in rows)
    _expect(fits, "a list of [red, green, blue]")
    return tuple(tuple(map(_whole(0, 255), row)) for row in rows)


def _setting(default: Any, read: _Reader) -> Any:
    return field(default=default, metadata={"read": read})


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    """The settings in the order that they act. docs/recipes.md describes each.

    None leaves a setting to the file and the model or, for `output_*`, to follow the input's.
    """

    name: str = _setting("", _text)
    description: str = _setting("", _text)
    key: str | None = _setting(None, _text)

    input: str = _setting("picture", _one_of(*INPUTS))
    samples: int = _setting(1, _whole(1))
    size: str | None = _setting(None, _size_rule)
    resample: str = _setting("bilinear", _one_of(*resizing.MODES))
    crop: str | None = _setting(None, _crop)
    colour: str | None = _setting(None, _one_of(*SPACES))
    range: tuple[float, ...] | None = _setting(None, _range)
    mean: Levels | None = _setting(None, _levels)
    std: Levels | None = _setting(None, _divisors)
    extra_channels: int = _setting(0, _whole(0, 64))
    multiple: int | None = _setting(None, _whole(1))
    border: int = _setting(0, _whole(0))
    tile: int = _setting(0, _whole(0))
    standardize: bool = _setting(False, _switch)

    batch_statistics: bool = _setting(False, _switch)
    dropout: bool = _setting(False, _switch)
    layer: tuple[str, ...] = _setting((), _layers)

    output: str | None = _setting(None, _one_of(*OUTPUTS))
    item: int = _setting(0, _whole(-8192))
    scale: int | None = _setting(None, _whole(1, 64))
    residual: bool = _setting(False, _switch)
    output_colour: str | None = _setting(None, _one_of(*SPACES))
    output_range: tuple[float, ...] | None = _setting(None, _range)
    output_mean: Levels | None = _setting(None, _levels)
    output_std: Levels | None = _setting(None, _divisors)
    chroma: bool = _setting(False, _switch)
    median: int = _setting(1, _window)
    labels: tuple[str, ...] = _setting((), _names)
    colours: tuple[tuple[int, ...], ...] = _setting((), _colours)

    def __post_init__(self) -> None:
        for setting in dataclasses.fields(self):
            value = getattr(self, setting.name)
            if value is setting.default:
                continue
            if isinstance(value, np.ndarray | np.generic):
                is_picture = value.ndim > 1 and setting.metadata["read"] in (_levels, _divisors)
                value = value if is_picture else value.tolist()
            elif value == {}:  # Lua's empty list
                value = []
            try:
                read = setting.metadata["read"](value)
            except (ValueError, OverflowError) as error:
                raise RecipeError(f"{setting.name} must be {error}, not {value!r:.80}") from None
            object.__setattr__(self, setting.name, read)
        if 0 < self.tile <= 2 * self.border:
            raise RecipeError(f"tile ({self.tile}) must be over twice the border ({self.border})")

    @classmethod
    def from_table(cls, table: Mapping[Any, Any], source: str = "the stored recipe") -> Self:
        """The recipe in a table from `to_table` or from TOML. Errors begin with `source`."""
        settings = dict(table)
        version = settings.pop("version", VERSION)
        try:
            if not _is_number(version) or version != VERSION:
                raise RecipeError(
                    f"version is {version!r:.40}, and this t7 reads version {VERSION}; upgrade t7"
                )
            return cls().changed(settings)
        except RecipeError as error:
            raise RecipeError(f"{source}: {error}") from None

    def to_table(self) -> dict[str, Any]:
        """Plain values that `t7.save` can store: a version, and what differs from the defaults."""
        return {"version": VERSION} | {
            setting.name: _as_lists(getattr(self, setting.name))
            for setting in dataclasses.fields(self)
            if not _is_same(getattr(self, setting.name), setting.default)
        }

    def differences(self, other: "Recipe") -> list[str]:
        """The names of the settings that differ by more than float32's rounding."""
        names = (setting.name for setting in dataclasses.fields(self))
        return [name for name in names if not _is_same(getattr(self, name), getattr(other, name))]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and not self.differences(other)

    def changed(self, settings: Mapping[Any, Any]) -> Self:
        """A copy with these settings in place of its own."""
        known = [setting.name for setting in dataclasses.fields(self)]
        for name in settings:
            if name not in known:
                close = difflib.get_close_matches(str(name).lower(), known, 1)
                advice = f"did you mean {close[0]}?" if close else f"use {', '.join(known)}"
                raise RecipeError(f"there is no setting {name!r:.80}; {advice}")
        return dataclasses.replace(self, **settings)

    @property
    def fixed_size(self) -> resizing.Size | None:
        """The height and width that every picture is given, if there is one."""
        rule = next((rule for rule in (self.crop, self.size) if rule and "x" in rule), None)
        return resizing.scaled_size(rule, (1, 1)) if rule else None


def _is_same(one: Any, other: Any) -> bool:
    if not all(map(_holds_floats, (one, other))):
        return type(one) is type(other) and bool(one == other)
    return np.shape(one) == np.shape(other) and np.allclose(one, other, rtol=1e-6, atol=0)


def _holds_floats(value: Any) -> bool:
    is_row = isinstance(value, tuple) and bool(value) and isinstance(value[0], float)
    return is_row or isinstance(value, np.ndarray)


def _as_lists(value: Any) -> Any:
    return [_as_lists(item) for item in value] if isinstance(value, tuple) else value
