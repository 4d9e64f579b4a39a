"""Choosing the recipe for a model, and saying why.

The user's word counts most, then what the file states, then what its weights show, and last the
family that its layers point to.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from t7.data.colour import channel_count
from t7.errors import T7Error
from t7.layers.unknown import require_known
from t7.recipes import families, fitting
from t7.recipes.describing import describe
from t7.recipes.endings import role_of
from t7.recipes.evidence.verdict import Candidate, usual_candidates, verdict_on
from t7.recipes.features import UpTo
from t7.recipes.inputs import Space
from t7.recipes.library import read_recipe, with_files_read
from t7.recipes.modes import direct_noise
from t7.recipes.probing import Signature
from t7.recipes.recipe import Recipe, RecipeError
from t7.recipes.stated import order_of, statement_of, stored_recipe
from t7.runtime.module import Module

RecipeLike = Recipe | str | Path | None
"""A recipe, its name or its file; or None, for the model's own."""

_CLASS_SETTINGS = ("labels", "colours")
_SCALING = ("range", "mean", "std")
_DOUBT = (
    "t7 cannot tell how this model's pictures were prepared, and these candidates give different "
    "answers; it uses the first (`t7 run --try` shows each):"
)


@dataclass(frozen=True)
class Choice:
    recipe: Recipe
    """With `colour` and `output` filled in, and `size` where the model needs one."""

    network: Module
    """The model itself, or as much of it as the recipe's `layer` asks for."""

    remarks: tuple[str, ...]
    """For the user: what was recognised or assumed."""

    found: Signature | T7Error

    evidence: tuple[str, ...] = ()
    """What the weights show, in words."""

    candidates: tuple[Candidate, ...] = ()
    """Where nothing decides between conventions that give different answers. The first is used."""

    @property
    def notes(self) -> tuple[str, ...]:
        """The remarks, and what will be done to a picture."""
        if not self.takes_pictures:
            return self.remarks
        doubts = [f"  {one.name}: {one.flags}" for one in self.candidates]
        return (*self.remarks, *([_DOUBT] if doubts else []), *doubts, *describe(self.recipe))

    def worth_trying(self, all_usual: bool = False) -> list[Candidate]:
        """The convention in use and the other candidates; failing those, the usual conventions."""
        space = Space.of_input(self.recipe)
        if space.size or space.colour not in ("rgb", "bgr", "y"):
            raise RecipeError("this recipe is like no usual convention, so there is nothing to try")
        own = list(self.candidates) or [Candidate("as chosen", space._asdict())]
        if self.candidates and not all_usual:
            return own
        sample = (channel_count(space.colour), *self.signature.sample[1:])
        return own + usual_candidates(replace(self.signature, sample=sample), own)

    @property
    def takes_pictures(self) -> bool:
        return isinstance(self.found, Signature)

    @property
    def signature(self) -> Signature:
        """How to feed a picture. Raises the reason if the model takes none."""
        if isinstance(self.found, T7Error):
            raise RecipeError(*self.found.args)
        return self.found

    @property
    def gives_probabilities(self) -> bool:
        if isinstance(self.found, Signature):
            ending = self.found.outcome.ending
        else:
            ending = role_of(self.network.listModules()[-1])
        return ending in ("softmax", "sigmoid")

    def require_pictures(self) -> None:
        if self.signature and self.recipe.input != "picture":
            raise RecipeError(f"this model starts from {self.recipe.input}; give it no picture")


class _Start(NamedTuple):
    """The recipe that the file's fields and the flags then change."""

    recipe: Recipe
    author: Literal["user", "training", "family", "nobody"]
    note: str | None = None
    family: families.Family | None = None


def choose(
    model: Module,
    checkpoint: Any = None,
    recipe: RecipeLike = None,
    overrides: Mapping[str, Any] | None = None,
) -> Choice:
    """The recipe for a model in evaluate mode, and for the table that it was loaded from."""
    overrides = {name: value for name, value in (overrides or {}).items() if value is not None}
    start = _starting_point(model, checkpoint, recipe)
    if not overrides.get("layer", start.recipe.layer):
        require_known(model)
    choice = _choice_from(start, model, checkpoint, overrides)
    if start.author in ("user", "training") or not choice.takes_pictures:
        return choice

    # The whole network says more of itself than its first layers do.
    uncut = {name: overrides[name] for name in (*_SCALING, "colour") if name in overrides}
    whole = choice if choice.network is model else _choice_from(start, model, checkpoint, uncut)
    whole = whole if whole.takes_pictures else choice
    stated = statement_of(model, checkpoint, overrides).settings
    # A guess gives way to a user who has said how to scale the input.
    may_guess = start.author == "nobody" and not overrides.keys() & _SCALING
    if may_guess and (family := families.guess(model, stated, whole.signature)):
        guessed = _choice_from(_of_family(family), model, checkpoint, overrides)
        if guessed.takes_pictures:
            start, choice = _of_family(family), guessed

    is_scaled = bool({*stated, *overrides} & {*_SCALING})
    verdict = verdict_on(
        whole.network,
        whole.signature,
        choice.recipe,
        start.family,
        is_scaled,
        "colour" in overrides,
    )
    settings = dict(verdict.settings)
    if verdict.family and choice.network is model:
        settings = Space.of_input(choice.recipe)._asdict() | settings
        choice = _choice_from(_of_family(verdict.family), model, checkpoint, overrides)
    if choice.network is not model or {*stated, *overrides} & {"labels"}:
        settings.pop("labels", None)
    remarks = [*choice.remarks, *verdict.notes]
    if verdict.overrules:
        remarks.append(f"that overrules the scaling of {choice.recipe.name}")
    recipe = choice.recipe.changed(settings)
    return Choice(
        recipe, choice.network, tuple(remarks), choice.found, verdict.evidence, verdict.candidates
    )


def _starting_point(model: Module, checkpoint: Any, recipe: RecipeLike) -> _Start:
    if recipe is not None:
        named = recipe if isinstance(recipe, Recipe) else read_recipe(recipe)
        return _Start(named, "user", f"recipe: {named.name or 'as given'}")
    if stored := stored_recipe(model, checkpoint):
        return _Start(stored, "training", "recipe: the one stored in the file")
    family = families.recognise(model, checkpoint)
    return _of_family(family) if family else _Start(Recipe(), "nobody")


def _of_family(family: families.Family) -> _Start:
    if family.firm:
        reason = f"recognised by {family.evidence}"
    else:
        reason = f"assumed, as this is {family.evidence} (--recipe chooses another)"
    recipe = read_recipe(family.recipe)
    if recipe.output == "labels":  # Classifiers get cut down to features, so the ending decides.
        recipe = recipe.changed({"output": None})
    recipe = recipe.changed(family.settings)
    return _Start(recipe, "family", f"recipe: {family.recipe}, {reason}", family)


def _choice_from(
    start: _Start, model: Module, checkpoint: Any, overrides: Mapping[str, Any]
) -> Choice:
    notes = [start.note] if start.note else []
    start = start._replace(recipe=_in_order(start.recipe, overrides))
    recipe = _overridden(start.recipe, overrides)
    direct_noise(model, recipe)
    network = UpTo(model, recipe.layer) if recipe.layer else model
    try:  # Neither a field that makes no sense nor the wrong size matters to tensors.
        stated, fields = statement_of(model, checkpoint, _settled(start, overrides))
        taken = _taken(stated, start)
        recipe = _overridden(start.recipe.changed(taken), overrides)
        may_resize = start.author == "family" and not {*taken, *overrides} & {"size", "crop"}
        recipe, signature = _fitted(network, recipe, may_resize)
    except T7Error as error:
        recipe = recipe.changed(with_files_read(overrides))
        kind = recipe.output or ("labels" if recipe.labels else "array")
        return Choice(recipe.changed({"output": kind}), network, tuple(notes), error)

    if used := [field for name, field in fields.items() if name in taken]:
        notes.append(f"using the file's {', '.join(used)}")
    is_embedding = signature.outcome.ending == "embedding"
    if is_embedding and start.author == "family" and "labels" not in taken:
        recipe = recipe.changed({"labels": ()})
    recipe = _with_classes(recipe, signature, stated.get("labels", ()), overrides, notes)
    recipe = fitting.completed(recipe, network, signature, notes)
    return Choice(recipe, network, tuple(notes), signature)


def _settled(start: _Start, overrides: Mapping[str, Any]) -> set[str]:
    """The settings on which the file's fields have no say."""
    names = set(overrides)
    if start.author != "family":
        names |= start.recipe.to_table().keys() - {"labels"}
    return names | {"size"} if "crop" in names - overrides.keys() else names


def _taken(stated: Mapping[str, Any], start: _Start) -> dict[str, Any]:
    """The file's settings replace a family's, and fill in what the user's recipe leaves open."""
    recipe, taken = start.recipe, dict(stated)
    if start.author == "family":
        if "range" in stated:  # The family's deviation would be in another unit.
            taken = {"mean": None, "std": None} | taken
    elif any(getattr(recipe, name) is not None for name in _SCALING):
        is_same_unit = stated.get("range") == Space.of_input(recipe).range
        taken = {k: v for k, v in taken.items() if is_same_unit or k not in _SCALING}
    if start.author in ("family", "nobody") and (order := order_of(stated.get("mean"))):
        taken["colour"] = order
    if start.author == "user" and recipe.labels:
        taken.pop("labels", None)
    if start.author != "family":
        # A recipe that is based on waifu2x's has inherited a border and a scale.
        fallbacks = (Recipe(), read_recipe("waifu2x")) if "border" in taken else ()
        for name in ("border", "scale", "tile", "standardize") if fallbacks else ():
            if all(getattr(recipe, name) != getattr(other, name) for other in fallbacks):
                taken.pop(name, None)
    if "size" in taken:
        size = Recipe(size=taken.pop("size")).fixed_size
        if size and size != recipe.fixed_size:
            taken |= fitting.framing_for(size, Space.of_input(recipe.changed(taken)))
    return taken


def _in_order(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    """When a flag turns RGB into BGR or back, each colour keeps the recipe's numbers for it."""
    if {recipe.colour, str(overrides.get("colour")).lower()} != {"rgb", "bgr"}:
        return recipe
    levels = {name: getattr(recipe, name) for name in ("mean", "std")}
    return recipe.changed({name: one[::-1] for name, one in levels.items() if one is not None})


def _overridden(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    """A flag also undoes the settings that only made sense with the value that it replaces."""
    implied: dict[str, Any] = {}
    if "x" in str(overrides.get("size")).lower() or overrides.get("size") == "keep":
        implied["crop"] = None
    if overrides.get("layer"):
        implied |= {"output": "array", "item": 0, "tile": 0, "labels": ()}
    plain = {name: value for name, value in overrides.items() if name not in _CLASS_SETTINGS}
    return recipe.changed(implied | plain)


def _fitted(network: Module, recipe: Recipe, may_resize: bool) -> tuple[Recipe, Signature]:
    """A family's size gives way to the one that the network takes."""
    try:
        return recipe, fitting.signature_for(network, recipe)
    except T7Error:
        if not (may_resize and recipe.fixed_size and recipe.input == "picture"):
            raise
    unsized = recipe.changed({"size": None, "crop": None})
    return unsized, fitting.signature_for(network, unsized)


def _with_classes(
    recipe: Recipe,
    signature: Signature,
    of_file: Sequence[Any],
    overrides: Mapping[str, Any],
    notes: list[str],
) -> Recipe:
    """A flag's labels must fit. A recipe's may not, as networks get retrained."""
    count = signature.output[0] if signature.output else None
    if count and recipe.labels and len(recipe.labels) != count and "labels" not in overrides:
        notes.append(f"not using the {len(recipe.labels)} class names: the model gives {count}")
        recipe = recipe.changed({"labels": of_file if len(of_file) == count else (), "colours": ()})
    given = {name: overrides[name] for name in _CLASS_SETTINGS if name in overrides}
    return recipe.changed(with_files_read(given, classes=count))
