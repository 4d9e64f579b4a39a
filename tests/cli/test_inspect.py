"""`t7 inspect`."""

import gzip
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import t7
from t7 import nn
from t7.inspection.contents import inspect_file
from t7.regression.cases import read_cases
from t7.runtime.nested import leaves, map_nested
from tests.corpus import MODELS, corpus_files
from tests.loaders.raw import dumps
from tests.loaders.stored import convolution, linear, sample, saved, sequence, stored


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def network_of(model, *shapes):
    return inspect_file(saved(model), shapes=shapes)["networks"][0]


def test_a_checkpoint_shows_its_keys_and_its_layers(command):
    status, out, err = command("inspect digits.t7")
    assert (status, err) == (0, "")
    assert {
        "digits.t7: table of 5, binary",
        "inputSize [1, 28, 28]",
        "mean 0.1307",
        "[0] nn.SpatialConvolution(1 -> 16, 3x3 pad 1x1) 160",
        "17,098 parameters; saved in evaluate mode",
    } <= set(words(out))


@pytest.mark.parametrize("shape", ["2,1,28,28", "2x1x28x28", "(2, 1, 28, 28)", "2 1 28 28"])
def test_an_input_shape_adds_shapes_and_flops(command, shape):
    lines = words(command("inspect digits.t7 --input-shape", shape).out)
    assert f"[14] nn.Linear(288 -> 10) 2,890 2x10 {2 * 2 * 288 * 10:,}" in lines
    assert lines[-1].startswith("17,098 parameters; 5,882,112 FLOPs; output 2x10")


@pytest.mark.parametrize("shape", ["", "0,1", "-1,28", "1.5", "1,a", "9" * 30])
def test_a_shape_that_is_none(command, shape):
    status, _, err = command("inspect digits.t7", f"--input-shape={shape}")
    assert (status, "takes sizes above 0" in err) == (2, True)


def test_a_shape_that_does_not_fit_is_followed_as_far_as_it_goes(command):
    status, out, err = command("inspect digits.t7 --input-shape 1,1,40,40")
    assert (status, "model[12] (nn.View)" in err) == (2, True)
    assert "[11] nn.SpatialMaxPooling(2x2 stride 2x2) 1x32x5x5" in words(out)


def test_json(command):
    report = json.loads(command("inspect digits.t7 --json --input-shape 1,1,28,28").out)
    (network,) = report["networks"]
    assert (report["version"], network["key"], network["output_shape"]) == (1, "model", [1, 10])
    assert sum(layer["flops"] for layer in network["layers"][1:]) == network["flops"]


@pytest.mark.parametrize(
    ("layer", "shapes", "multiply_adds"),
    [
        (nn.SpatialConvolution(4, 6, 3, 3, 2, 2, 1, 1), [(1, 4, 8, 8)], 6 * 16 * 4 * 9),
        (nn.SpatialFullConvolution(4, 6, 3, 3, 2, 2), [(1, 4, 5, 5)], 4 * 25 * 6 * 9),
        (nn.MM(), [(2, 3), (3, 5)], 2 * 3 * 5),
    ],
)
def test_flops(layer, shapes, multiply_adds):
    assert network_of(layer, *shapes)["flops"] == 2 * multiply_adds


def test_a_layer_used_twice_has_its_weights_once_and_its_work_twice():
    shared = nn.Linear(3, 3)
    network = network_of(nn.Sequential().add(shared).add(shared), (1, 3))
    rows = [(layer["parameters"], layer["flops"]) for layer in network["layers"]]
    assert rows == [(12, 36), (12, 18), (0, 18)]


def test_all_that_is_unsupported_is_listed_and_can_be_skipped(command):
    odd = stored("lab.Odd")
    Path("odd.t7").write_bytes(dumps(sequence(odd, sequence(odd), convolution(kW=9))))
    lines = words(command("inspect odd.t7").out)
    assert "Unsupported: lab.Odd at model[0], model[1][0]" in lines
    assert lines[-1].startswith("Unsupported: nn.SpatialConvolution (its fields call for a weight")
    assert "Unsupported: lab.Odd" not in command("inspect odd.t7 --skip Odd").out


def test_several_networks_are_all_shown_but_measured_by_key(command):
    Path("gan.t7").write_bytes(dumps({"G": linear(3, 2), "D": linear(2, 1)}))
    assert command("inspect gan.t7").out.count("Network under the key") == 2
    assert "choose one by key: D, G" in command("inspect gan.t7 --input-shape 3").err
    assert "output 2" in command("inspect gan.t7 --input-shape 3 --key G").out


def test_the_form_of_the_file_is_told(command):
    Path("packed").write_bytes(gzip.compress(dumps(sample(20), ascii=True) + dumps(2, ascii=True)))
    assert words(command("inspect packed").out) == [
        "packed: 2 objects in a row, ASCII, gzip",
        "",
        "1 float32 tensor 20",
        "2 2",
    ]


@pytest.mark.parametrize("flags", ["", "--json"])
def test_text_from_the_file_stays_text(command, flags):
    text = "\x1b[2J[bold]\udcff\r"
    table = {text: text, "9" * 5000: 1, "net": sequence(stored(text), linear(name=text))}
    Path("text.t7").write_bytes(dumps(table))
    status, out, _ = command(f"inspect text.t7 {flags}")
    assert (status, "[bold]" in out, out.replace("\n", "").isprintable()) == (0, True, True)


@pytest.mark.parametrize(
    ("name", "cause"), [("absent.t7", "No such file"), ("samples", "irectory")]
)
def test_a_path_that_is_no_file(command, name, cause):
    status, out, err = command("inspect", name)
    assert (status, out, cause in err) == (2, "", True)


def test_text_that_the_locale_lacks(command):
    t7.save("name.t7", {"name": "café"})
    sys.stdout.reconfigure(encoding="ascii")
    assert r'name "caf\xe9"' in words(command("inspect name.t7").out)


def test_nothing_heavy_is_imported():
    line = ["inspect", MODELS / "digits.t7", "--input-shape", "1,1,28,28"]
    log = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "t7", *line],
        cwd=Path(t7.__file__).parent.parent,
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    imported = {entry.rpartition("|")[2].strip() for entry in log.splitlines()}
    assert imported & {"numpy", "numba", "torch", "onnx"} == {"numpy"}


@pytest.mark.parametrize("path", corpus_files("reference/networks/*.t7"))
def test_shapes_equal_those_that_torch7_gave(path):
    case = read_cases(path)[0]
    network = network_of(case.model, *(array.shape for array in leaves(case.input)))
    expected = map_nested(lambda array: list(array.shape), case.output)
    assert (network["error"], network["output_shape"]) == (None, expected)


def two_inputs():
    first, second = nn.Identity()(), nn.Identity()()
    square = nn.Square()(second)
    total = nn.CSubTable()([square, nn.Tanh()(first)]).annotate(name="gap")
    return nn.gModule([first, second], [total, square])


def test_a_graph_shows_its_edges(command):
    t7.save("graph.t7", two_inputs())
    assert {
        "[1] nn.Square <- input 2",
        "[3] nn.Tanh <- input 1",
        '[4] nn.CSubTable "gap" <- [1], [3]',
        "output <- [4], [1]",
    } <= set(words(command("inspect graph.t7").out))


def test_the_items_of_a_split_are_told():
    x = nn.Identity()()
    graph = nn.gModule([x], [nn.CSubTable()(nn.SplitTable(1)(x).split(2)[::-1])])
    assert "nn.CSubTable &lt;- [1] item 2, [1] item 1" in graph._repr_html_()


def repetitive():
    def block():
        return sequence(linear(3, 3), stored("nn.Tanh"), linear(3, 3), stored("nn.Abs"))

    return sequence(block(), block(), block(), stored("nn.Exp"), block(), sequence(linear(3, 3)))


def test_repeats_are_folded(command):
    Path("m.t7").write_bytes(dumps(repetitive()))
    assert words(command("inspect m.t7").out)[9:12] == [
        "[1]..[2] 2 more like [0] 48",
        "[3] nn.Exp",
        "[4] nn.Sequential (like model[0]) 24",
    ]
    assert command("inspect m.t7 --no-fold").out.count("nn.Linear") == 9


def test_depth_closes_containers(command):
    Path("m.t7").write_bytes(dumps(repetitive()))
    out = command("inspect m.t7 --depth 1").out
    assert ("[0] nn.Sequential (4 inside) 24" in words(out), "Linear" in out) == (True, False)


def test_the_networks_in_an_unknown_wrapper_are_shown(command):
    Path("m.t7").write_bytes(dumps({"model": stored("nn.Wrapper", trunk=sequence(linear()))}))
    lines = words(command("inspect m.t7").out)
    assert (
        lines[lines.index("Network under the key model.trunk Parameters") + 1] == "nn.Sequential 8"
    )


def test_weights_without_a_network_show_their_shapes(command):
    Path("m.t7").write_bytes(dumps({"parameters": [sample(20, n) for n in range(1, 61)]}))
    assert words(command("inspect m.t7").out)[-1] == "parameters.60 float32 tensor 20x60"


def test_a_drawing_has_the_graph_s_edges(command):
    pygraphviz = pytest.importorskip("pygraphviz")
    t7.save("graph.t7", two_inputs())
    assert command("inspect graph.t7 -o graph.dot").status == 0
    graph = pygraphviz.AGraph("graph.dot")
    assert {tuple(end.attr["label"].split(" nn")[0] for end in edge) for edge in graph.edges()} == {
        ("input 1", "[3]"), ("input 2", "[1]"), ("[1]", "[4]"), ("[3]", "[4]"),
        ("[4]", "output 1"), ("[1]", "output 2"),
    }  # fmt: skip
    assert "--overwrite" in command("inspect graph.t7 -o graph.dot").err


def test_names_stay_text_in_drawings_and_notebooks():
    model = nn.Sequential().add(nn.Linear(3, 2))
    model[0].name = '<b>&lt;\\N"\x1b\\'
    model[0].typename = "<script>"
    assert "&lt;script&gt;(3 -&gt; 2)" in model._repr_html_()
    pytest.importorskip("pygraphviz")
    texts = list(ElementTree.fromstring(t7.draw(model, [(5, 3)])._repr_svg_()).itertext())
    assert {'[0] <script>(3 -> 2) "<b>&lt;\\N"\\x1b\\"', "8 parameters; 5x2"} <= set(texts)
