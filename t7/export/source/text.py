"""Python text: literals, names and lines that fit."""

import ast
import keyword
import math
import re
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

WIDTH, INDENT = 88, "    "
_LONGEST_NAME = 32
_ONE_PER_LINE = "nn.Sequential", "super().__init__"


def literal(value: Any) -> str:
    """A number in its shortest form, a switch, None, or a tuple of those. Never text."""
    if isinstance(value, tuple | list):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if value is None or isinstance(value, bool | int | np.integer):
        return str(value)
    number = float(value)
    if not math.isfinite(number):
        return f"{'-' * (number < 0)}torch.{abs(number)}"
    if number.is_integer() and abs(number) < 1e6:
        return str(int(number))
    with np.errstate(over="ignore"):
        shortest = float(str(np.float32(number)))
    is_single = float(np.float32(shortest)) == number and abs(number) < 1e38
    return repr(shortest if is_single else number)


def keywords(**options: tuple[Any, Any]) -> str:
    """Keyword arguments, each given with its default, which is left out."""
    shortened = {name: (short(value), usual) for name, (value, usual) in options.items()}
    return "".join(f", {n}={literal(v)}" for n, (v, usual) in shortened.items() if v != usual)


def short(value: Any) -> Any:
    """One number for all axes, if they are alike."""
    return value[0] if isinstance(value, tuple) and len(set(value)) == 1 else value


def quoted(text: str) -> str:
    """Any text as a string literal of printable ASCII."""
    body = text.encode("unicode_escape").decode("ascii")
    return f"'{body}'" if '"' in body and "'" not in body else '"' + body.replace('"', '\\"') + '"'


def identifier(text: str, otherwise: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "", text).lstrip("0123456789_")[:_LONGEST_NAME]
    return name if len(name) > 1 and not keyword.iskeyword(name) else otherwise


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", "_", name).lower()


def unique(stem: str, taken: Container[str]) -> str:
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}{'_' * stem[-1].isdigit()}{number}"
    return name


def numbered(stems: Sequence[str], taken: Container[str] = ()) -> list[str]:
    """Distinct names: each stem as it is if it comes once, and else with a count."""
    names: list[str] = []
    counts: dict[str, int] = {}
    repeated = {stem for position, stem in enumerate(stems) if stem in stems[:position]}
    for stem in stems:
        name = stem
        while name in taken or name in names or (name == stem and stem in repeated):
            counts[stem] = counts.get(stem, 0) + 1
            name = f"{stem}{'_' * stem[-1].isdigit()}{counts[stem]}"
        names.append(name)
    return names


def parsed(code: str) -> ast.expr:
    return ast.parse(code, mode="eval").body


def spelt(node: ast.AST) -> str:
    text = ast.unparse(node).replace("'", '"')  # the only strings are PyTorch's options
    return re.sub(r"(?<![\w.)\]])([\w.]+) \*\* (-?[\w.]+)(?![\w.(\[])", r"\1**\2", text)


def lines(start: str, node: ast.expr, end: str = "", depth: int = 0) -> list[str]:
    """`start`, the expression and `end`, broken at brackets or operators where they do not fit."""
    margin, text = INDENT * depth, spelt(node)
    if isinstance(node, ast.Tuple) and start == "return " and len(node.elts) > 1:
        text = text[1:-1]
    is_series = isinstance(node, ast.Call) and spelt(node.func) in _ONE_PER_LINE
    if len(margin + start + text + end) <= WIDTH and not (is_series and len(node.args) > 3):  # type: ignore[attr-defined]
        return [margin + start + text + end]
    match node:
        case ast.Call(func, args, keywords) if args or keywords:
            items = [("", each) for each in args] + [(f"{k.arg}=", k.value) for k in keywords]
            *above, last = lines(start, func, "(", depth)
            return [*above, last, *_items(items, depth + 1, is_series), f"{margin}){end}"]
        case ast.List(elements) | ast.Tuple(elements):
            inner = _items([("", each) for each in elements], depth + 1, True)
            if len(elements) > 8 and all(isinstance(each, ast.Name) for each in elements):
                inner = packed([line.strip() for line in inner], margin + INDENT)
            return [
                margin + start + "(["[text[0] == "["],
                *inner,
                margin + ")]"[text[0] == "["] + end,
            ]
        case ast.Attribute(ast.Call() as owner, name):
            return lines(start, owner, f".{name}{end}", depth)
        case ast.Starred(ast.GeneratorExp(element, [loop])):
            inner = [*lines("", element, "", depth + 1), margin + INDENT + spelt(loop).strip()]
            return [f"{margin}{start}*(", *inner, f"{margin}){end}"]
        case ast.BinOp(left, ast.Add() | ast.Sub() as sign, ast.Call() as right):
            inner = lines("", left, "", depth + 1)
            inner += lines("+ " if isinstance(sign, ast.Add) else "- ", right, "", depth + 1)
            return [f"{margin}{start}(", *inner, f"{margin}){end}"]
    return [f"{margin}{start}(", *_filled(text, margin + INDENT), f"{margin}){end}"]


def _items(items: Sequence[tuple[str, ast.expr]], depth: int, apart: bool) -> list[str]:
    together = INDENT * depth + ", ".join(start + spelt(node) for start, node in items)
    if len(together) <= WIDTH and not apart:
        return [together]
    return [line for start, node in items for line in lines(start, node, ",", depth)]


def _filled(text: str, margin: str) -> list[str]:
    """Within brackets, a line may end before any operator and after any comma."""
    return packed(re.split(r"(?<=,) | (?=[-+*/@] |// |if |else )", text), margin)


def packed(pieces: Sequence[str], margin: str) -> list[str]:
    found: list[str] = []
    for piece in pieces:
        if found and len(found[-1]) + 1 + len(piece) <= WIDTH:
            found[-1] += f" {piece}"
        else:
            found.append(margin + piece)
    return found


def signature(name: str, parameters: Sequence[str], result: str) -> list[str]:
    """The head of a method."""
    listed, end = ", ".join(["self", *parameters]), f") -> {result}:"
    if len(line := f"{INDENT}def {name}({listed}{end}") <= WIDTH:
        return [line]
    apart = [f"{INDENT * 2}{parameter}," for parameter in ["self", *parameters]]
    together = INDENT * 2 + listed
    return [
        f"{INDENT}def {name}(",
        *([together] if len(together) <= WIDTH else apart),
        INDENT + end,
    ]
