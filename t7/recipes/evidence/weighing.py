"""From the clues to a finding: the likeliest convention, and those that it cannot be told from."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from t7.recipes.evidence import behaviour, drawings, filters, statistics
from t7.recipes.evidence.conventions import MNIST, Clue, Convention, data_set_for
from t7.recipes.evidence.trial import Trial
from t7.recipes.probing import Signature
from t7.runtime.module import Module

# A convention within this cost of the best is still a candidate. Behaviour alone needs more room.
_MARGIN, _WIDE_MARGIN = 2.0, 3.0
_MOST_CANDIDATES = 6
_SIDE = 48  # of the pictures for a network that takes any size
_DIGITS, _SCENES = 80, 16
# Of one pass. Above the first, fewer pictures are drawn; above the second, only first layers run.
_QUICK_FLOPS, _MOST_FLOPS = 5e8, 8e9


class Finding(NamedTuple):
    conventions: tuple[Convention, ...]
    """The likeliest, and then any that are about as likely and give other answers."""

    evidence: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    is_residual: bool = False
    sharpens: bool = False
    reading: statistics.Reading | None = None


class Weighing:
    """Of a network in evaluate mode, whose output is of the recipe's `kind`."""

    def __init__(self, network: Module, signature: Signature, kind: str | None) -> None:
        self.network, self.signature, self.kind = network, signature, kind
        self.data = data_set_for(signature.sample, signature.output)
        self._gives_scores = kind == "labels" and len(signature.output or ()) == 1

    @np.errstate(all="ignore")  # A wrong convention may well overflow.
    def finding(self, conventions: Sequence[Convention], only_statistics: bool = False) -> Finding:
        """Without any clue it has no `evidence`, and the conventions keep their order of cost."""
        found, clues = Finding(()), []
        reads_digits = self.data is MNIST and self.signature.output == (10,) and self._runs_whole
        if reads_digits and (
            read := behaviour.read_digits(self._trial, self._pictures, conventions)
        ):
            found, clues = found._replace(labels=read.labels), [read.clue]
        if len(conventions) > 1:
            is_trained = bool(clues) or self._trained_filters is not None
            reading = statistics.read_statistics(
                self.network, self.signature, self.data, conventions, is_trained
            )
            found = found._replace(reading=reading)
            clues += [statistics.clue_from(reading, self.data, conventions)] if reading else []
        if own_scaling := filters.own_scaling_clue(self._trial, conventions):
            return found._replace(
                conventions=(conventions[int(own_scaling.costs.argmin())],),
                evidence=(own_scaling.words,),
            )
        if not (only_statistics or found.labels):
            found, clue = self._from_behaviour(found, conventions)
            clues += [clue] if clue else []
        is_open = clues and len(conventions) > 1 and self.kind != "picture"
        if is_open and (first := self._trained_filters) is not None:
            clues += filter(None, [filters.order_clue(first, conventions)])

        costs = np.array([one.cost for one in conventions]) + sum(one.costs for one in clues)
        margin = (
            _WIDE_MARGIN if clues and not (found.reading or self.kind == "picture") else _MARGIN
        )
        order = np.argsort(costs, kind="stable")
        close = [conventions[n] for n in order if not costs[n] >= costs[order[0]] + margin]
        kept = self._distinct(close, are_digits=bool(found.labels))
        return found._replace(conventions=kept, evidence=tuple(one.words for one in clues))

    def _from_behaviour(
        self, found: Finding, conventions: Sequence[Convention]
    ) -> tuple[Finding, Clue | None]:
        # Drawn pictures cannot tell RGB from BGR, so only one of the two is run.
        twins = [_twin_in(conventions, one) for one in conventions]
        tried = [conventions[number] for number in sorted(set(twins))]
        clue = None
        if self.kind == "picture":
            if self._redraws and (mended := behaviour.read_restoration(self._trial, tried)):
                found = found._replace(is_residual=mended.is_residual, sharpens=mended.sharpens)
                clue = mended.clue
            elif self._redraws and len(tried) > 1 and self._trained_filters is not None:
                clue = behaviour.likeness_clue(self._trial, self._pictures, tried)
        elif len(tried) > 1 and not found.reading and self._trained_filters is not None:
            gives_scores = self._gives_scores and self._runs_whole
            clue = behaviour.activity_clue(self._trial, self._pictures, tried, gives_scores)
        if clue is None:
            return found, None
        costs = np.nan_to_num(clue.costs, nan=np.inf)[np.unique(twins, return_inverse=True)[1]]
        return found, clue._replace(costs=costs)

    def _distinct(self, close: Sequence[Convention], are_digits: bool) -> tuple[Convention, ...]:
        differ = behaviour.labels_differ if are_digits else behaviour.answers_differ
        best, *others = close
        kept = [best]
        for one in others:
            if len(kept) == _MOST_CANDIDATES or any(map(one.is_near, kept)):
                continue
            if not self._is_quick or differ(self._trial, self._pictures, best, one):
                kept.append(one)
        return tuple(kept)

    @functools.cached_property
    def _trial(self) -> Trial:
        layout, sample = self.signature.layout, self.signature.sample
        count = _DIGITS if self.data is MNIST else _SCENES
        if len(self.signature.output or ()) == 3:
            for side in (_SIDE, 64, 128):
                small = Trial(self.network, layout, (2, sample[0], side, side))
                if small.output and min(small.output.shape[-2:]) >= side // 2:
                    return small
        trial = Trial(self.network, layout, (count, *sample))
        flops = trial.flops([node.result for node in trial.nodes])
        if 2 * flops > count * _MOST_FLOPS:
            return Trial(self.network, layout, (4, sample[0], _SIDE, _SIDE))
        count = min(count, int(count * _QUICK_FLOPS / (flops + 1)), 2**20 // math.prod(sample))
        count = max(count, 20 if self.data is MNIST else 2)
        return trial if count == trial.shape[0] else Trial(self.network, layout, (count, *sample))

    @functools.cached_property
    def _pictures(self) -> np.ndarray:
        return drawings.typical_of(self.data, self._trial.shape[0], self._trial.shape[1:])

    @functools.cached_property
    def _trained_filters(self) -> np.ndarray | None:
        first = filters.first_filters(self._trial)
        return first if first is not None and filters.are_trained(first) else None

    @property
    def _flops(self) -> float:
        return self._trial.flops([self._trial.output]) if self._trial.output else math.inf

    @property
    def _runs_whole(self) -> bool:
        return self._flops <= _MOST_FLOPS

    @property
    def _is_quick(self) -> bool:
        return self._flops <= 4 * _QUICK_FLOPS

    @property
    def _redraws(self) -> bool:
        """Whether it makes a square picture with its input's planes, by more than one filter."""
        trial = self._trial
        if not (trial.output and self._runs_whole and trial.weighted):
            return False
        shape = tuple(map(int, trial.output.shape))
        return shape[-3:-1] == (trial.shape[1], shape[-1]) and shape[-1] >= 8


def _twin_in(conventions: Sequence[Convention], convention: Convention) -> int:
    """The place of the first that differs from it by no more than the order of the colours."""
    name = convention.name.removeprefix("BGR ")
    return next(n for n, one in enumerate(conventions) if one.name.removeprefix("BGR ") == name)
