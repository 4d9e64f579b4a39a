"""A model as HTML, for notebooks: a tree whose containers open with a click."""

import html
from typing import Any

from t7.runtime import storage
from t7.runtime.locations import walk

_MOST_SHOWN = 5000  # modules
_ROW = "font-family: monospace; white-space: nowrap"


def tree(model: Any) -> str:
    if sum(1 for _ in walk(model)) > _MOST_SHOWN:
        return f'<div style="{_ROW}">{_line(model, "", "")}</div>'
    return f'<div style="{_ROW}">{_branch(model, "", "")}</div>'


def _branch(module: Any, step: str, remark: str) -> str:
    line, remarks = _line(module, step, remark), module._remarks()
    inner = "".join(_branch(child, at, remarks.get(at, "")) for at, child in module._children())
    if not inner:
        return f"<div>{line}</div>"
    summary = f'<summary style="cursor: pointer">{line}</summary>'
    body = f'<div style="margin-left: 2em">{inner}</div>'
    return f"<details{'' if step else ' open'}>{summary}{body}</details>"


def _line(module: Any, step: str, remark: str) -> str:
    weights = (holder._peek()[name] for holder, name in module._parameter_slots())
    count = sum({storage.identity(weight): weight.size for weight in weights}.values())
    aside = f' <span style="opacity: 0.6">{count:,} parameters</span>' if count else ""
    return html.escape(f"{step} {module._heading()} {remark}".strip()) + aside
