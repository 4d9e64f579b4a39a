"""The names of classes, as people type them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from t7.data.lists import Example
from t7.data.rows import tidy_label
from t7.errors import T7Error

Ignored = str | int | Iterable[str | int]

_CLASSES_SHOWN = 12


def in_natural_order(labels: Iterable[str]) -> list[str]:
    """Each label once, with "2" before "10"."""
    return sorted(set(labels), key=lambda label: (re.sub(r"\d+", _widened, label), label))


def _widened(digits: re.Match[str]) -> str:
    return digits[0].zfill(20)


def _gist(label: str) -> str | float:
    """The same for "Cat", "cat" and "cat.", and for "3" and "3.0". A lone letter keeps its case."""
    text = unicodedata.normalize("NFKC", label)
    if re.fullmatch(r"\d{1,15}(\.0+|(\.\d+)?[eE]\+\d+)?", text):
        return float(text)
    return text.casefold().rstrip(".,;") if len(text) > 1 else text


def require_distinct(examples: Sequence[Example], known: Collection[str]) -> None:
    """Refuse two spellings of what is probably one class, unless both are `known`."""
    spellings: dict[str | float, tuple[str, object]] = {}
    for label, path in {str(target): path for path, target in examples}.items():
        other, other_path = spellings.setdefault(_gist(label), (label, path))
        if other != label and not (label in known and other in known):
            raise T7Error(
                f"the class {label!r} of {path} looks like the class {other!r} of {other_path}; "
                "spell them alike or, if they differ, name all the classes with --labels"
            )


def places_among(labels: Sequence[str], known: Sequence[str]) -> list[int | None]:
    """Where each label is in `known`, however that spells it, or None."""
    exact = {label: place for place, label in enumerate(known)}
    alike = {_gist(label): place for label, place in exact.items()}
    return [exact.get(label, alike.get(_gist(label))) for label in labels]


def census(labels: Sequence[str], examples: Sequence[Example]) -> str:
    """The classes with their counts, rarest first, which is where a mistyped one shows."""
    counts = Counter(example.target for example in examples)
    shown = [f"{label} ({counts[label]:,})" for label in sorted(labels, key=counts.__getitem__)]
    more = ", ..." if len(shown) > _CLASSES_SHOWN else ""
    return f"{len(labels):,} classes: {', '.join(shown[:_CLASSES_SHOWN])}{more}"


def ignored_classes(given: Ignored) -> tuple[str, ...]:
    """What `--ignore` names. Only numbers are split at commas, as a name may hold one."""
    texts = [tidy_label(str(one)) for one in ([given] if isinstance(given, str | int) else given)]
    parts = (re.findall(r"\d+", t) if re.fullmatch(r"\d+(, ?\d+)+", t) else [t] for t in texts)
    return tuple(sorted({part for some in parts for part in some}))


def require_among(ignored: Iterable[str], known: Collection[object]) -> None:
    for name in ignored:
        if name not in known:
            raise T7Error(f"--ignore names {name!r}, but no class is called that")
