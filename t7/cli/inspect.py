"""`t7 inspect`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from t7.cli import options
from t7.cli.console import columns, note
from t7.errors import T7Error
from t7.inspection.contents import inspect_file
from t7.inspection.drawing import FORMATS, Drawing
from t7.inspection.networks import JsonObject
from t7.inspection.outline import Block, outline, shape_text
from t7.layers.nngraph import Source
from t7.layers.unknown import positions
from t7.loaders.modules.building import Skipped
from t7.overwriting import Output, require_replaceable
from t7.text import printable


def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Any Torch7 file.")],
    input_shape: options.InputShapes = None,
    depth: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Open so many levels of containers.")
    ] = None,
    fold: Annotated[bool, typer.Option(help="Show blocks that repeat only once.")] = True,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT", help="Draw it: .svg, .png, .pdf or .dot."),
    ] = None,
    overwrite: options.Overwrite = False,
    key: options.Key = None,
    plugin: options.Plugins = None,
    skip: options.Skips = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Show a file's keys and layers; with an input shape, their output shapes and FLOPs."""
    if output:
        if output.suffix.lower() not in FORMATS:
            raise T7Error(f"{output}: the extension picks the format; use {', '.join(FORMATS)}")
        require_replaceable([Output(output)], [file], overwrite)
    options.load_plugins(plugin)
    skipped = Skipped(skip or ())
    report = inspect_file(file, key, options.parse_shapes(input_shape), skipped)
    options.note_skips(skipped)
    if output:
        Drawing(report["networks"], depth, fold).save(output)
        note(f"wrote {output}")
    if as_json:
        print(json.dumps(report))
    elif not output:
        print("\n".join(map(printable, _lines(report, depth, fold))))
    for network in report["networks"]:
        if network["error"]:
            raise T7Error(f"the shapes stop short: {network['error']}")


def _lines(report: JsonObject, depth: int | None, fold: bool) -> Iterator[str]:
    yield f"{report['file']}: {', '.join(_form(report))}"
    if report["keys"]:
        yield ""
        yield from columns([(entry["key"], entry["holds"]) for entry in report["keys"]], "<<")
    for network in report["networks"]:
        yield ""
        yield from _tree(network, depth, fold)
        yield ""
        if network["recipe"]:
            yield from ("For pictures:", *(f"  {one}" for one in network["recipe"]["notes"]), "")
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


def _tree(network: JsonObject, depth: int | None, fold: bool) -> Iterator[str]:
    measured = any("output_shape" in layer for layer in network["layers"])
    title = f"Network under the key {network['key']}" if network["key"] else "Network"
    rows = [(title, "Parameters", *(("Output", "FLOPs") if measured else ("", "")))]
    rows += _rows(outline(network["layers"], depth, fold), "")
    return columns(rows, "<><>")


def _rows(block: Block, indent: str) -> Iterator[tuple[str, str, str, str]]:
    layer = block.layer
    reads = _sources("<-", layer["sources"]) if "sources" in layer else ""
    label = " ".join(filter(None, [block.title, block.remark and f"({block.remark})", reads]))
    parameters, flops = (f"{n:,}" if n else "" for n in (block.parameters, block.flops))
    yield indent + label, parameters, block.shape, flops
    for child in block.children:
        yield from _rows(child, indent + "  ")
    if block.children and "graph" in layer:
        yield indent + _sources("  output <-", layer["graph"]["outputs"]), "", "", ""


def _sources(lead: str, sources: list[JsonObject]) -> str:
    return f"{lead} {', '.join(str(Source(**source)) for source in sources)}"


def _totals(network: JsonObject) -> Iterator[str]:
    totals = [f"{network['parameters']:,} parameters"]
    if network["flops"] is not None:
        totals += [f"{network['flops']:,} FLOPs", f"output {shape_text(network['output_shape'])}"]
    if network["mode"]:
        totals.append(f"saved in {network['mode']} mode")
    yield "; ".join(totals)
    if network["wraps"]:
        yield f"Inside its unknown classes, and not counted here: {', '.join(network['wraps'])}"
    for name, paths in network["unsupported"].items():
        yield f"Unsupported: {positions(name, paths)}"
