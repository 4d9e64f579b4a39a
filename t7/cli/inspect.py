"""`t7 inspect`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from t7.cli import options
from t7.cli.console import columns
from t7.errors import T7Error
from t7.inspection import JsonObject, inspect_file
from t7.layers.unknown import positions
from t7.loaders.modules.building import Skipped
from t7.text import printable


def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Any Torch7 file.")],
    input_shape: options.InputShapes = None,
    key: options.Key = None,
    plugin: options.Plugins = None,
    skip: options.Skips = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Show a file's keys and layers; with an input shape, their output shapes and FLOPs."""
    options.load_plugins(plugin)
    skipped = Skipped(skip or ())
    report = inspect_file(file, key, options.parse_shapes(input_shape), skipped)
    options.note_skips(skipped)
    print(json.dumps(report) if as_json else "\n".join(map(printable, _lines(report))))
    for network in report["networks"]:
        if network["error"]:
            raise T7Error(f"the shapes stop short: {network['error']}")


def _lines(report: JsonObject) -> Iterator[str]:
    yield f"{report['file']}: {', '.join(_form(report))}"
    if report["keys"]:
        yield ""
        yield from columns([(entry["key"], entry["holds"]) for entry in report["keys"]], "<<")
    for network in report["networks"]:
        yield ""
        yield from _tree(network)
        yield ""
        yield from _totals(network)
    shown = {layer["class"] for network in report["networks"] for layer in network["layers"]}
    others = [name for name in report["stored_classes"] if name not in shown]
    if others := [name for name in others if not name.startswith(("graph.", "nngraph."))]:
        yield f"Other classes in the file, or upgraded on loading: {', '.join(others)}"


def _form(report: JsonObject) -> Iterator[str]:
    yield f"{report['objects']} objects in a row" if report["objects"] > 1 else report["holds"]
    yield "ASCII" if report["encoding"] == "ascii" else "binary"
    yield from ["big-endian"] * (report["byte_order"] == "big")
    yield from ["4-byte longs"] * (report["long_bytes"] == 4)
    yield from filter(None, [report["compression"]])
    if report["unread_bytes"]:
        yield f"followed by {report['unread_bytes']:,} bytes that are no Torch7 value"


def _tree(network: JsonObject) -> Iterator[str]:
    measured = any("output_shape" in layer for layer in network["layers"])
    title = f"Network under the key {network['key']}" if network["key"] else "Network"
    rows = [(title, "Parameters", *(("Output", "FLOPs") if measured else ("", "")))]
    parents: list[str] = []
    for layer in network["layers"]:
        del parents[layer["depth"] :]
        step = layer["path"].removeprefix(parents[-1] if parents else "model")
        label = layer["class"] + (f"({layer['options']})" if layer["options"] else "")
        label = " ".join(filter(None, [step, label, layer["name"] and f'"{layer["name"]}"']))
        numbers = (f"{n:,}" if (n := layer.get(name)) else "" for name in ("parameters", "flops"))
        shape = _shape(layer["output_shape"]) if "output_shape" in layer else ""
        rows.append(("  " * len(parents) + label, next(numbers), shape, next(numbers)))
        parents.append(layer["path"])
    return columns(rows, "<><>")


def _shape(shape: list[Any]) -> str:
    if shape and isinstance(shape[0], int):
        return "x".join(map(str, shape))
    more = [f"... {len(shape)} in all"] * (len(shape) > 4)
    return "{" + ", ".join([*map(_shape, shape[:4]), *more]) + "}"


def _totals(network: JsonObject) -> Iterator[str]:
    totals = [f"{network['parameters']:,} parameters"]
    if network["flops"] is not None:
        totals += [f"{network['flops']:,} FLOPs", f"output {_shape(network['output_shape'])}"]
    if network["mode"]:
        totals.append(f"saved in {network['mode']} mode")
    yield "; ".join(totals)
    for name, paths in network["unsupported"].items():
        yield f"Unsupported: {positions(name, paths)}"
