"""Class definitions. Parts of one form share a class, which takes the numbers they differ in."""

import builtins
import functools
import inspect
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from torch import nn

from t7.export.source import library, text
from t7.export.source.description import BUFFER, PARAMETER, SEQUENTIAL, Part
from t7.runtime.recording import FLOAT32

ROOT, BUILDER = "Network", "build"
_RESERVED = {*dir(builtins), *dir(library), ROOT, "LABELS", "WEIGHTS"}
_REQUIRED: Any = inspect.Parameter.empty
_SHORTEST_SERIES = 3  # that is worth a class, or a loop
_INPUT_WIDTHS = "in_channels", "in_features", "num_features", "input_size"
_OUTPUT_WIDTHS = "out_channels", "out_features", "hidden_size"
_WIDTHS = (*_INPUT_WIDTHS, *_OUTPUT_WIDTHS, "num_parameters", "width")


class _Varying(NamedTuple):
    """An argument with its value in each instance of a class."""

    name: str
    values: tuple[Any, ...]
    default: Any


def definitions(root: Part, closing: Sequence[str] = ()) -> list[str]:
    """Each class, after those that it uses. `closing` ends the root's constructor."""
    return _Writer(root).definitions(closing)


def is_plain_series(root: Part, closing: Sequence[str]) -> bool:
    """It is then made by a function, because a subclass of nn.Sequential cannot be sliced."""
    return not root.forward and not closing


class _Writer:
    def __init__(self, root: Part) -> None:
        self._root = root
        self._forms: dict[Part, int] = {}
        self._instances: dict[int, dict[Part, None]] = defaultdict(dict)  # members come first
        numbers: dict[Any, int] = {}
        for _, part in root.walk():
            members = tuple((name, self._forms[member]) for name, member in part.members.items())
            fixed = [v for v in part.arguments.values() if not _is_numeric(v)]
            key = part.kind, part.forward, members, tuple(part.arguments), repr(fixed), part is root
            self._forms[part] = numbers.setdefault(key, len(numbers))
            self._instances[self._forms[part]][part] = None
        self._names: dict[int, str] = {}
        self._arguments: dict[Part, dict[str, Any]] = {}
        self._defaults: dict[int, dict[str, Any]] = {}

    def definitions(self, closing: Sequence[str]) -> list[str]:
        found = []
        for form in self._with_classes():
            parts = list(self._instances[form])
            is_root = parts[0] is self._root
            taken = {*_RESERVED, *self._names.values()}
            name = ROOT if is_root else text.unique(_suggested_name(parts[0]), taken)
            found.append(self._definition(name, parts, closing if is_root else ()))
            self._names[form] = name
        return found

    def _with_classes(self) -> list[int]:
        """Those with a `forward`, and each series that would else be spelt out again."""
        spelt = Counter([self._forms[self._root]])
        chosen = []
        for form in reversed(self._instances):
            part = next(iter(self._instances[form]))
            is_long = len(part.members) >= _SHORTEST_SERIES and any(part.weights())
            if part.forward or part is self._root or (is_long and spelt[form] > 1):
                chosen.append(form)
                spelt[form] = 1
            for member in part.members.values():
                spelt[self._forms[member]] += spelt[form]
        return chosen[::-1]

    def _definition(self, name: str, parts: list[Part], closing: Sequence[str]) -> str:
        first, varying = parts[0], list[_Varying]()
        members = {
            attribute: self._constructor([part.members[attribute] for part in parts], varying)
            for attribute in first.members
        }
        parameters, spellings = _parameters(varying)
        for position, part in enumerate(parts):
            self._arguments[part] = {each.name: each.values[position] for each in parameters}
        self._defaults[self._forms[first]] = {each.name: each.default for each in parameters}

        def code(template: str) -> Any:
            return text.parsed(re.sub(r"\b_(\d+)\b", lambda m: spellings[int(m[1])], template))

        if first.forward:
            body = [f"{text.INDENT * 2}super().__init__()"]
            for attribute, template in members.items():
                body += text.lines(f"self.{attribute} = ", code(template), "", 2)
        else:
            spelt = [text.spelt(code(template)) for template in members.values()]
            if first is self._root and is_plain_series(first, closing):
                series = text.parsed(f"{SEQUENTIAL}({_listed(spelt)})")
                return "\n".join(
                    [f"def {BUILDER}() -> {SEQUENTIAL}:", *text.lines("return ", series, "", 1)]
                )
            body = text.lines("", text.parsed(f"super().__init__({_listed(spelt)})"), "", 2)
        head = text.signature("__init__", list(map(_declaration, parameters)), "None")
        methods = [[*head, *body, *closing]] if members or closing else []
        methods += [list(first.forward)] if first.forward else []
        base = "nn.Module" if first.forward else SEQUENTIAL
        return f"class {name}({base}):\n" + "\n\n".join(map("\n".join, methods))

    def _constructor(self, parts: Sequence[Part], varying: list[_Varying]) -> str:
        """For one member of each instance. `_3` stands for that entry of `varying`."""
        first, form = parts[0], self._forms[parts[0]]

        def argument(name: str, values: Sequence[Any], default: Any = _REQUIRED) -> str:
            if len(set(values)) == 1:
                return repr(values[0]) if isinstance(values[0], str) else text.literal(values[0])
            varying.append(_Varying(name, tuple(values), default))
            alike = (at for at, each in enumerate(varying) if repr(each.values) == repr(values))
            return f"_{next(alike)}"

        if first.kind in (PARAMETER, BUFFER):
            sizes = (part.arguments["size"] for part in parts)
            size = argument("size", tuple(each[0] if len(each) == 1 else each for each in sizes))
            dtype = first.arguments["dtype"]
            size = size[1:-1] if size.startswith("(") and size != "()" else size
            typed = f", dtype=torch.{dtype.name}" * (dtype != FLOAT32)
            return f"{first.kind}(torch.zeros({size}{typed}))"
        if form in self._names:
            kind, defaults = self._names[form], self._defaults[form]
            given = [self._arguments[part] for part in parts]
        elif first.kind == SEQUENTIAL:
            columns = zip(*(part.members.values() for part in parts), strict=True)
            return f"{SEQUENTIAL}({_listed([self._constructor(c, varying) for c in columns])})"
        else:
            kind, defaults, given = first.kind, _defaults(first.kind), [p.arguments for p in parts]
        spelt, by_position = list[str](), True
        for position, name in enumerate(given[0]):
            values = tuple(arguments[name] for arguments in given)
            default = defaults.get(name, _REQUIRED)
            is_plain = default is _REQUIRED or name in ("p", "negative_slope", "num_parameters")
            if form in self._names:
                is_plain = _is_width(name)
            by_position = by_position and is_plain and len(spelt) == position
            if any(value != default for value in values):
                spelt.append(f"{name}=" * (not by_position) + argument(name, values, default))
        return f"{kind}({', '.join(spelt)})"


def _is_numeric(value: Any) -> bool:
    return value is None or isinstance(value, int | float | tuple)


def _is_width(name: str) -> bool:
    return _stem(name) in (*_WIDTHS, "channels")


@functools.cache
def _defaults(kind: str) -> dict[str, Any]:
    cls = getattr(nn, kind[3:]) if kind.startswith("nn.") else getattr(library, kind)
    parameters = inspect.signature(cls).parameters.items()
    return {"nonlinearity": None} | {name: each.default for name, each in parameters}


def _listed(constructors: Sequence[str]) -> str:
    items = []
    for code, group in groupby(constructors):
        count = len(list(group))
        items += (
            [code] * count if count < _SHORTEST_SERIES else [f"*({code} for _ in range({count}))"]
        )
    return ", ".join(items)


def _parameters(varying: Sequence[_Varying]) -> tuple[list[_Varying], list[str]]:
    """A parameter for each distinct list of values, and how to spell every entry with them."""
    distinct: dict[str, _Varying] = {}
    for each in varying:
        if distinct.setdefault(repr(each.values), each).name == "padding":  # it follows the others
            distinct[repr(each.values)] = each
    widths = {key: each for key, each in distinct.items() if _is_width(each.name)}
    derived = _derived(widths)
    own = {key: each for key, each in distinct.items() if key not in derived}
    stems = {key: "width" if key in widths else _stem(each.name) for key, each in own.items()}
    if ends := [each for each in varying if _is_width(each.name)]:
        entry, exit = (repr(each.values) for each in (ends[0], ends[-1]))
        if exit in own and len(widths) <= 3 and _stem(ends[-1].name) != "width":
            stems[exit] = "out_channels"
        if entry in own and ends[0].name in (*_INPUT_WIDTHS, "channels"):
            stems[entry] = "channels" if entry == exit else "in_channels"
    names = dict(zip(own, text.numbered(list(stems.values())), strict=True))
    parameters = []
    for key, each in own.items():
        is_optional = key not in widths and each.default in each.values
        parameters.append(
            _Varying(names[key], each.values, each.default if is_optional else _REQUIRED)
        )
    parameters.sort(key=lambda each: (each.default is not _REQUIRED, not _is_width(each.name)))
    names.update((key, form.format(names[base])) for key, (form, base) in derived.items())
    return parameters, [names[repr(each.values)] for each in varying]


def _derived(widths: dict[str, _Varying]) -> dict[str, tuple[str, str]]:
    """The widths that are a multiple of another, or exceed it by a number, too often for chance."""
    found: dict[str, tuple[str, str]] = {}
    for key, each in sorted(widths.items(), key=lambda item: item[1].values):
        for other, base in widths.items() if len(set(each.values)) > 2 else ():
            factor, gap = each.values[0] // base.values[0], each.values[0] - base.values[0]
            if gap <= 0 or other in found:
                continue
            if each.values == tuple(factor * value for value in base.values):
                found.setdefault(key, (f"{factor} * {{}}", other))
            elif each.values == tuple(value + gap for value in base.values):
                found.setdefault(key, (f"{{}} + {gap}", other))
    return found


def _stem(name: str) -> str:
    return name.rstrip("0123456789")


def _declaration(parameter: _Varying) -> str:
    kinds = sorted({type(value).__name__ for value in parameter.values}, key=_none_last)
    declared = f"{parameter.name}: {' | '.join(kinds).replace('NoneType', 'None')}"
    is_required = parameter.default is _REQUIRED
    return declared if is_required else f"{declared} = {text.literal(parameter.default)}"


def _none_last(kind: str) -> tuple[bool, str]:
    return kind == "NoneType", kind


def _suggested_name(part: Part) -> str:
    if part.forward:
        return part.kind
    kinds = [member.kind for member in part.members.values()]
    if any(member.members for member in part.members.values()):
        return "Stage"
    words = [re.sub(r"^nn\.|Batch|Instance|Reflection|Replication|Zero|\dd$", "", k) for k in kinds]
    if len(words) <= 3 and len(name := "".join(words)) <= 20:
        return name
    return "ConvBlock" if any("Conv" in kind for kind in kinds) else "Block"
