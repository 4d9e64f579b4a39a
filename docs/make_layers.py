"""Rewrite the list of classes in layers.md from the registry: `python -m docs.make_layers`."""

import inspect
import itertools
from pathlib import Path
from typing import Any

from t7.layers.registry import CLASSES

PAGE = Path(__file__).with_name("layers.md")
MARKER = "<!-- Generated from here on: run `python -m docs.make_layers`. -->"


def stored_names() -> dict[Any, list[str]]:
    """The Lua names of each of t7's own classes."""
    names: dict[Any, list[str]] = {}
    for name, meanings in sorted(CLASSES.items()):
        for cls in (meaning.cls for meaning in meanings):
            if cls.__module__.startswith("t7."):
                names.setdefault(cls, []).append(name)
    return names


def constructor(cls: Any) -> str:
    if cls.__init__ is object.__init__:
        return f"{cls.__name__}()"
    _, *parameters = inspect.signature(cls.__init__).parameters.values()
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return f"{cls.__name__}{plain}"


def row(cls: Any, names: list[str]) -> str:
    cells = [", ".join(f"`{name}`" for name in names), f"`{constructor(cls)}`"]
    return f"| {' | '.join(cells)} |"


def catalogue() -> list[str]:
    names = stored_names()
    classes = sorted(names, key=lambda cls: (cls.__module__.count("."), cls.__module__, names[cls]))
    lines = []
    for module, family in itertools.groupby(classes, lambda cls: cls.__module__):
        title = module.removeprefix("t7.layers.").replace(".", ": ").replace("_", " ")
        lines += ["", f"### {title.capitalize()}", "", "| In a file | In `t7.nn` |", "|---|---|"]
        lines += [row(cls, names[cls]) for cls in family]
    return lines


def page() -> str:
    prose = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return "\n".join([prose + MARKER, *catalogue(), ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
