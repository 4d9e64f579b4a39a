"""A module's `forward`, and the names of its members and variables."""

import ast
import builtins
import keyword
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from t7.export.source import library, text
from t7.export.source.description import SEQUENTIAL, Part, Statement
from t7.runtime import storage
from t7.runtime.nested import leaves
from t7.runtime.recording import Value

_LONGEST_NESTED = 64  # characters of an expression that others have been put into
_RESERVED = {*dir(builtins), *keyword.kwlist, *dir(library), "self", "load", "preprocess", "x"}
_NOT_ATTRIBUTES = {*dir(nn.Module()), *keyword.kwlist}
_STEMS = {"Conv": "conv", "Norm": "norm", "Pool": "pool", "Pad": "pad", "Dropout": "dropout"}


@dataclass(eq=False)
class _Line:
    results: tuple[Value, ...]
    code: str  # in which `_7` is the value with that number
    noun: str
    is_call: bool


def with_forward(
    kind: str,
    body: Sequence[Statement],
    inputs: Sequence[Value],
    outputs: Any,
    names: Sequence[str] = (),
) -> Part:
    attributes = _attributes(kind, body, inputs)
    values = [*inputs, *(value for statement in body for value in statement.results)]
    tokens = {value: f"_{number}" for number, value in enumerate(values)}
    lines = [_line(statement, attributes, tokens) for statement in body]
    lines = _nested([*lines, _Line((), _tupled(outputs, tokens), "", False)], tokens)
    stems = [*names, *["x"] * len(inputs)][: len(inputs)]
    parameters = text.numbered(stems)
    known = dict(zip(map(tokens.get, inputs), parameters, strict=True))
    result = "Tensor" if isinstance(outputs, Value) else "tuple"
    head = text.signature("forward", [f"{name}: Tensor" for name in parameters], result)
    members: dict[str, Part] = {}
    for part, name in attributes.items():
        members.setdefault(name, part)
    if kind == "Residual" and "shortcut" in members and any(members["shortcut"].weights()):
        kind = "ProjectedResidual"
    return Part(kind, members=members, forward=(*head, *_written(lines, tokens, known)))


# Members


def _attributes(kind: str, body: Sequence[Statement], inputs: Sequence[Value]) -> dict[Part, str]:
    """A name for each member. Those that are the same module, with the same weights, share one."""
    calls = [statement for statement in body if statement.code is None]
    fed = Counter(statement.operands[0] for statement in calls)
    stems: dict[Part, str] = {}
    for statement in body:
        stems.update((p, _stem(p)) for p in statement.operands if isinstance(p, Part))
        if statement.code is None and (module := statement.module):
            is_branch = fed[statement.operands[0]] > 1 and kind in ("Inception", "Branches")
            stems[module] = "branch" if is_branch else _stem(module)
    branches: list[Any] = [each.module for each in calls if each.operands[0] in inputs[:1]]
    if kind == "Residual" and len(branches) <= 2:
        branches.sort(key=lambda part: -len(list(part.walk())))
        stems.update(zip(branches, ["body", "shortcut"], strict=False))
    if list(stems.values()).count("stage") == 1:
        stems = {part: "layers" if stem == "stage" else stem for part, stem in stems.items()}
    keys = {part: _sameness(part) for part in stems}
    distinct = {keys[part]: stem for part, stem in stems.items()}
    names = dict(zip(distinct, text.numbered([*distinct.values()], _NOT_ATTRIBUTES), strict=True))
    return {part: names[keys[part]] for part in stems}


def _stem(part: Part) -> str:
    if part.kind == SEQUENTIAL:
        return "stage"
    name = part.kind.removeprefix("nn.")
    if part.role or part.forward:
        return text.snake_case(text.identifier(part.role or name, "weight"))
    return next((stem for word, stem in _STEMS.items() if word in name), name.lower())


def _sameness(part: Part) -> Any:
    weights = tuple((path, storage.identity(array)) for path, array in part.weights())
    form = tuple((path, p.kind, repr(p.arguments), p.forward) for path, p in part.walk())
    return (weights, form) if weights else part


# Lines


def _line(statement: Statement, attributes: dict[Part, str], tokens: dict[Value, str]) -> _Line:
    operands = [
        f"self.{attributes[operand]}" if isinstance(operand, Part) else tokens[operand]
        for operand in statement.operands
    ]
    if statement.code is not None:
        code = re.sub(r"\b_(\d+)\b", lambda match: operands[int(match[1])], statement.code)
        return _Line(statement.results, code, statement.noun, False)
    name = attributes[statement.module]  # type: ignore[index]
    noun = "features" if name == "layers" else name
    return _Line(statement.results, f"self.{name}({', '.join(operands)})", noun, True)


def _tupled(outputs: Any, tokens: dict[Value, str]) -> str:
    if isinstance(outputs, Value):
        return tokens[outputs]
    return f"({''.join(f'{_tupled(item, tokens)}, ' for item in outputs)})"


def _read(code: str) -> list[str]:
    return re.findall(r"\b_\d+\b", code)


def _nested(lines: list[_Line], tokens: dict[Value, str]) -> list[_Line]:
    """With each result that is read once put into its reader, while that stays easy to read."""
    readings = Counter(token for line in lines for token in _read(line.code))
    waiting: dict[str, _Line] = {}
    kept = dict.fromkeys(lines)
    for line in lines:
        ready = [t for t in _read(line.code) if t in waiting and _may_nest(waiting[t], line)]
        is_list = sum(waiting[token].is_call for token in ready) > 2  # all of it or none
        for group in [ready] if is_list else zip(ready):
            code = line.code
            for token in group:
                code = re.sub(rf"\b{token}\b", f"({waiting[token].code})", code)
            length = len(re.sub(r"\b_\d+\b", "name", text.spelt(text.parsed(code))))
            if length <= _LONGEST_NESTED or line.code in group:
                line.code = code
                for token in group:
                    del kept[waiting[token]]
        if len(line.results) == 1 and readings[tokens[line.results[0]]] == 1:
            waiting[tokens[line.results[0]]] = line
    return list(kept)


def _may_nest(inner: _Line, outer: _Line) -> bool:
    """A module is called on a name or on plain arithmetic, and only the former goes further in."""
    if outer.is_call:
        return not inner.is_call and ("self." not in inner.code or "torch." not in inner.code)
    is_plain = not inner.is_call or inner.code.count("(") == 1
    return is_plain or re.fullmatch(r"_\d+", outer.code) is not None


def _flows_on(line: _Line) -> bool:
    return len(line.results) == 1 and not line.noun.startswith("branch")


def _written(lines: list[_Line], tokens: dict[Value, str], known: dict[Any, str]) -> list[str]:
    """`x` is whatever flows from one line to the next. A value that must wait gets a name."""
    last = {token: at for at, line in enumerate(lines) for token in _read(line.code)}
    holder = next((token for token, name in known.items() if name == "x"), None)
    stems: dict[str, str] = {}
    for at, line in enumerate(lines):
        for token in map(tokens.__getitem__, line.results):
            is_free = holder is None or last.get(holder, 0) <= at
            if token not in last:
                known[token] = "_"
            elif is_free and last[token] == at + 1 and _flows_on(line):
                known[token], holder = "x", token
            else:
                stems[token] = line.noun or "y"
    names = text.numbered(list(stems.values()), {*_RESERVED, *known.values()})
    known.update(zip(stems, names, strict=True))

    def named(code: str) -> ast.expr:
        return text.parsed(re.sub(r"\b_\d+\b", lambda match: known[match[0]], code))

    written = []
    for line in lines[:-1]:
        targets = [known[tokens[value]] for value in leaves(line.results)]
        if not targets:
            written += [
                f"{text.INDENT * 2}if self.training:",
                *text.lines("", named(line.code), "", 3),
            ]
        elif len(start := ", ".join(targets)) < text.WIDTH // 2:
            written += text.lines(f"{start} = ", named(line.code), "", 2)
        else:
            written += text.lines("", text.parsed(start), "", 2)
            written[-1:] = text.lines(f"{written[-1].strip()} = ", named(line.code), "", 2)
    return written + text.lines("return ", named(lines[-1].code), "", 2)
