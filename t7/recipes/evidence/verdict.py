"""What the weights change in a recipe, and what to tell the user of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from t7.errors import T7Error
from t7.recipes import families, probing
from t7.recipes.describing import in_words
from t7.recipes.evidence.conventions import CIFAR, Convention, data_set_for, usual_conventions
from t7.recipes.evidence.statistics import Reading
from t7.recipes.evidence.weighing import Finding, Weighing
from t7.recipes.families import Family
from t7.recipes.inputs import Space
from t7.recipes.probing import Signature
from t7.recipes.recipe import Recipe
from t7.runtime.module import Module

_FIRM_LEAD, _ASSUMED_LEAD = 5.0, 2.0  # what it costs to go against a family
_RARE = 2.5  # Conventions that cost more are tried only if the evidence points to them.


class Candidate(NamedTuple):
    """A convention that the model may have been trained in."""

    name: str
    overrides: dict[str, Any]
    """The settings that choose it."""

    @property
    def flags(self) -> str:
        return " ".join(
            f"--{name}={value if name == 'colour' else in_words(value)}"
            for name, value in self.overrides.items()
        )

    def applied_to(self, recipe: Recipe) -> Recipe:
        return recipe.changed(_settings(Space(**self.overrides), recipe))

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "flags": self.flags, "overrides": self.overrides}


class Verdict(NamedTuple):
    settings: dict[str, Any]
    notes: tuple[str, ...] = ()
    evidence: tuple[str, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    """The one in `settings` first; or none, if the matter is settled."""

    overrules: bool = False
    family: Family | None = None
    """One that only the weights show."""


def verdict_on(
    network: Module,
    signature: Signature,
    recipe: Recipe,
    family: Family | None,
    is_scaled: bool,
    is_ordered: bool,
) -> Verdict:
    """`is_scaled` and `is_ordered` say that the scaling, or the colour, was given."""
    space = Space.of_input(recipe)
    kind = probing.kind_of(signature.sample, signature.output, signature.outcome.ending, 0)
    is_plain = recipe.input == "picture" and not (recipe.extra_channels or recipe.standardize)
    is_told = is_scaled and (family or (kind != "picture" and recipe.labels))
    if is_told or not is_plain or space.size or space.colour not in ("rgb", "bgr", "y"):
        return Verdict({})
    conventions = _conventions(signature, space, family, is_scaled, is_ordered)
    try:
        finding = Weighing(network, signature, kind).finding(
            conventions, only_statistics=family is not None and (family.firm or kind == "picture")
        )
    except T7Error:  # Such as a limit on memory, which the user's own picture may well be within.
        finding = Finding(tuple(conventions[: 1 if family or is_scaled else 4]))

    best, *rivals = finding.conventions
    settings = {} if is_scaled or best.space == space else _settings(best.space, recipe)
    if finding.labels and not recipe.labels:
        settings["labels"] = finding.labels
    if family and family.recipe.startswith("cifar") and not _may_be_cifar(finding.reading, best):
        settings["labels"] = ()
    notes = [f"from the weights: {'; '.join(finding.evidence)}"] if finding.evidence else []
    is_white = finding.reading is not None and finding.reading.is_white and best.is_centred
    if is_white or (family and family.is_whitened and not finding.reading):
        rivals = rivals or [one for one in conventions if one.name == "0..1" and one is not best]
        notes.append(
            f"it {'was' if is_white else 'may have been'} trained on whitened pictures, which no "
            "recipe can make: whiten them as in training, and give them as .npy"
        )
    elif not finding.evidence and not family and not is_scaled:
        names = ", ".join(families.suggestions(str(recipe.output), signature))
        notes.append(
            "nothing in the file says how it was trained, so values in 0..1 are assumed"
            + (f"; recipes that might fit: {names}" if names else "")
        )
    return Verdict(
        settings,
        tuple(notes),
        finding.evidence,
        tuple(map(_candidate, [best, *rivals])) if rivals else (),
        overrules=family is not None and best.space != space,
        family=_residual_family(finding) if finding.is_residual else None,
    )


def usual_candidates(signature: Signature, besides: Sequence[Candidate]) -> list[Candidate]:
    """The common conventions that are not much like any of `besides`."""
    known = [Convention(one.name, Space(**one.overrides)) for one in besides]
    for one in usual_conventions(data_set_for(signature.sample, signature.output)):
        if one.cost < _RARE and not any(map(one.is_near, known)):
            known.append(one)
    return [_candidate(one) for one in known[len(besides) :]]


def _candidate(convention: Convention) -> Candidate:
    return Candidate(convention.name, convention.space._asdict())


def _conventions(
    signature: Signature, space: Space, family: Family | None, is_scaled: bool, is_ordered: bool
) -> list[Convention]:
    usual = usual_conventions(data_set_for(signature.sample, signature.output))
    own = Convention("", space, 0, is_centred=bool(np.any(space.mean)))
    own = own._replace(name=next((one.name for one in usual if one.is_near(own)), "the family's"))
    if is_scaled:
        return [own]
    if is_ordered:
        usual = [one for one in usual if one.space.colour == space.colour]
    if family is None:
        return usual
    lead = _FIRM_LEAD if family.firm else _ASSUMED_LEAD
    return [own, *(one._replace(cost=one.cost + lead) for one in usual if not one.is_near(own))]


def _settings(space: Space, recipe: Recipe) -> dict[str, Any]:
    settings = space._asdict()
    if recipe.output_range:  # The output has a space of its own, which must not follow.
        settings |= {f"output_{k}": v for k, v in Space.of_output(recipe)._asdict().items()}
    return settings


def _may_be_cifar(reading: Reading | None, convention: Convention) -> bool:
    """SVHN, which has the same size, is bluer."""
    if reading is None or convention.is_centred:
        return True
    gain, offset = convention.line()
    mean = ((reading.mean - offset) / gain)[:: -1 if convention.space.colour == "bgr" else 1]
    return bool(np.allclose(mean, CIFAR.mean, atol=0.025))


def _residual_family(finding: Finding) -> Family:
    settings = {} if finding.sharpens else {"size": None}
    return Family("vdsr", "a network whose output is a residual", False, settings)
