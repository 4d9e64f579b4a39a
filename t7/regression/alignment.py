"""Matching the layers of two networks, though some were added, removed or replaced."""

import difflib
import hashlib
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from t7.runtime.module import Module

Pair = tuple[int | None, int | None]
"""A position in each list. None on one side means that the other's has no counterpart."""

_SAMPLED = 64  # weights of each tensor


def aligned(first: Sequence[Module], second: Sequence[Module]) -> list[Pair]:
    """Every position of both lists, in order."""
    if len(first) == len(second) and all(map(_is_alike, first, second)):
        return [(position, position) for position in range(len(first))]
    signs = [_weights, _outline, Module._heading, _class_of]
    return list(_aligned(first, second, range(len(first)), range(len(second)), signs))


def matched_paths(first: Module, second: Module, at: tuple[str, str]) -> Iterator[tuple[str, str]]:
    """The paths of each layer that both networks have."""
    yield at
    ours, theirs = first._children(), second._children()
    for one, other in aligned([child for _, child in ours], [child for _, child in theirs]):
        if one is not None and other is not None:
            (step, child), (other_step, other_child) = ours[one], theirs[other]
            yield from matched_paths(child, other_child, (at[0] + step, at[1] + other_step))


def _aligned(
    first: Sequence[Module],
    second: Sequence[Module],
    ours: range,
    theirs: range,
    signs: Sequence[Callable[[Any], Hashable]],
) -> Iterator[Pair]:
    """By the surest sign of being one layer, and what lies between its matches by the next."""
    if not (signs and ours and theirs):
        if len(ours) == len(theirs):
            yield from zip(ours, theirs, strict=True)
        else:
            yield from zip(ours, itertools.repeat(None))
            yield from zip(itertools.repeat(None), theirs)
        return
    sign, *weaker = signs
    texts = [sign(first[at]) for at in ours], [sign(second[at]) for at in theirs]
    matcher = difflib.SequenceMatcher(None, *texts, autojunk=False)
    for kind, start, stop, other_start, other_stop in matcher.get_opcodes():
        parts = ours[start:stop], theirs[other_start:other_stop]
        yield from _aligned(first, second, *parts, [] if kind == "equal" else weaker)


def _is_alike(first: Module, second: Module) -> bool:
    return _class_of(first) == _class_of(second)


def _class_of(module: Module) -> str:
    return module.typename.rpartition(".")[2]


def _outline(module: Module) -> tuple[str, ...]:
    return tuple(part._heading() for part in module.listModules())


def _weights(module: Module) -> Hashable:
    """A layer without weights equals no other by this sign."""
    arrays = [vars(part)[name] for part, name in module._parameter_slots()]
    samples = b"".join(np.float32(array.flat[:_SAMPLED]).tobytes() for array in arrays)
    return hashlib.sha256(samples).digest() if samples else object()
