"""A network's rows as a tree that is short enough to read: cut at a depth, with repeats folded."""

from dataclasses import dataclass, field, replace
from typing import Any

from t7.inspection.networks import JsonObject

_LONGEST_PERIOD = 12  # layers in a run that repeats
_FEWEST_HIDDEN = 4  # rows; it is clearer to spell out fewer


@dataclass
class Block:
    """A layer, or several in a row that repeat those before them."""

    layer: JsonObject
    step: str  # from its container: "[3]"
    title: str
    parameters: int
    flops: int
    shape: str
    children: list["Block"] = field(default_factory=list)
    remark: str = ""  # on what is not shown of it
    rows: int = 1  # with all below it
    kind: int = 0  # equal for blocks that look the same throughout


def outline(layers: list[JsonObject], depth: int | None = None, fold: bool = True) -> Block:
    root = _tree(layers)
    _shorten(root, depth, {} if fold else None)
    return root


def shape_text(shape: list[Any]) -> str:
    if shape and isinstance(shape[0], int):
        return "x".join(map(str, shape))
    more = [f"... {len(shape)} in all"] * (len(shape) > 4)
    return "{" + ", ".join([*map(shape_text, shape[:4]), *more]) + "}"


def _tree(layers: list[JsonObject]) -> Block:
    blocks: list[Block] = []
    above: list[Block] = []
    for layer in layers:
        del above[layer["depth"] :]
        step = layer["path"].removeprefix(above[-1].layer["path"] if above else "model")
        label = layer["class"] + (f"({layer['options']})" if layer["options"] else "")
        title = " ".join(filter(None, [step, label, layer["name"] and f'"{layer["name"]}"']))
        shape = shape_text(layer["output_shape"]) if "output_shape" in layer else ""
        blocks.append(Block(layer, step, title, layer["parameters"], layer.get("flops", 0), shape))
        if above:
            above[-1].children.append(blocks[-1])
        above.append(blocks[-1])
    kinds: dict[Any, int] = {}
    for block in reversed(blocks):
        inside = [(child.kind, child.layer.get("sources")) for child in block.children]
        looks = block.title.removeprefix(block.step), block.parameters, block.shape
        whole = *looks, str(inside), str(block.layer.get("graph"))
        block.kind = kinds.setdefault(whole, len(kinds))
        block.rows += sum(child.rows for child in block.children)
    return blocks[0]


def _shorten(block: Block, depth: int | None, shown: dict[int, str] | None) -> None:
    """`shown` has the path of each kind of block that is spelt out so far; None folds nothing."""
    if shown is not None and block.kind in shown and block.rows > _FEWEST_HIDDEN:
        block.children, block.remark = [], f"like {shown[block.kind]}"
    elif depth == 0 and block.children:
        block.children, block.remark = [], f"{block.rows - 1} inside"
    elif shown is not None:
        shown.setdefault(block.kind, block.layer["path"])
        if block.layer["class"] == "nn.Sequential":
            block.children = _without_runs(block.children)
    for child in block.children:
        _shorten(child, None if depth is None else depth - 1, shown)


def _without_runs(blocks: list[Block]) -> list[Block]:
    kinds, kept, start = [block.kind for block in blocks], [], 0
    while start < len(blocks):
        periods = range(1, min(start, _LONGEST_PERIOD) + 1)
        runs = [(_repeats(kinds, start, period), period) for period in periods]
        times, period = max(runs, key=lambda run: run[0] * run[1], default=(0, 0))
        run = blocks[start : start + times * period]
        if len(run) > 1 and sum(block.rows for block in run) >= _FEWEST_HIDDEN:
            kept.append(_folded(run, blocks[start - period : start], times))
            start += len(run)
        else:
            kept.append(blocks[start])
            start += 1
    return kept


def _repeats(kinds: list[int], start: int, period: int) -> int:
    """How many times the `period` kinds before `start` come again straight away."""
    pattern, times = kinds[start - period : start], 0
    while kinds[start + times * period : start + (times + 1) * period] == pattern:
        times += 1
    return times


def _folded(run: list[Block], pattern: list[Block], times: int) -> Block:
    def span(blocks: list[Block]) -> str:
        return "..".join(dict.fromkeys([blocks[0].step, blocks[-1].step]))

    return replace(
        run[-1],
        layer=run[-1].layer | {"class": ""},
        title=f"{span(run)} {times} more like {span(pattern)}",
        parameters=sum(block.parameters for block in run),
        flops=sum(block.flops for block in run),
        children=[],
        rows=1,
        kind=-1,
    )
