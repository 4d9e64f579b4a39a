"""The tensor library against what Torch7 computed (record.lua), computing and tracing."""

import random

import numpy as np
import pytest

import t7
from t7.runtime.graph import Input, trace
from tests.lua.conftest import HERE

RECORDED = t7.load(HERE / "snippets.t7")
INPUT, SNIPPETS = RECORDED["input"], RECORDED["snippets"]
# The lines that read numbers, or use what no op can do.
NOT_TRACED = ("a[2][3], ", "a[{{1}, {1}}]", "a[a:gt(0)]", "v:view(1, 4):expandAs(a):add", "v * v")
NOT_TRACED += ("r:resize(6)", "a:div(9)", "a:sum()", "torch.histc", "local p =", "return a:apply")
NOT_TRACED += ("local m = nn.",)


def evaluated(graph, inputs):
    numbers = graph.constants | dict(zip(graph.inputs, inputs, strict=True)) | {None: None}
    with np.errstate(all="ignore"):
        for node in graph.needed_nodes():
            numbers[node.result] = node.op.evaluate(*(numbers[value] for value in node.inputs))
    return [numbers[value] for value in graph.outputs]


def traced(model, inputs):
    return evaluated(trace(model, [Input(x.shape, x.dtype) for x in inputs]), inputs)


def snippet(line):
    return t7.require(HERE / "Snippet.lua")["test.Snippet"](line).double()


def test_every_line_is_recorded():
    assert [each["line"] for each in SNIPPETS] == (HERE / "snippets.txt").read_text().splitlines()


@pytest.mark.parametrize("recorded", SNIPPETS, ids=lambda each: each["line"][:40])
def test_a_snippet_gives_what_torch7_gave(recorded):
    model = snippet(recorded["line"])
    runs = [model.forward(INPUT)]
    if recorded["line"].startswith(NOT_TRACED):
        with pytest.raises(t7.T7Error, match=r"reads numbers|runs a backward pass|clones"):
            traced(model, INPUT)
    else:
        runs.append(traced(model, INPUT))
    for results in runs:
        assert " ".join("x".join(map(str, x.shape)) for x in results) == recorded["shapes"]
        numbers = np.concatenate([x.ravel() for x in results])
        np.testing.assert_allclose(numbers, recorded["numbers"], rtol=1e-10, atol=1e-12)


def some_view(draw, shape):
    code, shape = "x", list(shape)
    for _ in range(draw.randrange(4)):
        axis, other = draw.randrange(len(shape)), draw.randrange(len(shape))
        first, choice = draw.randint(1, shape[axis]), draw.randrange(3)
        if choice == 0:
            shape[axis] = draw.randint(1, shape[axis] - first + 1)
            code += f":narrow({axis + 1}, {first}, {shape[axis]})"
        elif choice == 1:
            shape[axis], shape[other] = shape[other], shape[axis]
            code += f":transpose({axis + 1}, {other + 1})"
        elif len(shape) > 1:
            del shape[axis]
            code += f":select({axis + 1}, {first})"
    return code


@pytest.mark.parametrize("seed", range(60))
def test_a_trace_follows_writes_through_any_views(seed):
    draw = random.Random(seed)
    shape = [draw.choice([1, 2, 3, 4]) for _ in range(draw.randint(1, 4))]
    start = draw.choice(["a", "torch.ones(a:size())"])
    writes = [
        draw.choice(["{0}:mul(2)", "{0}:fill(5)", "{0}:add({1})", "{0}:copy({1})"]).format(
            view := some_view(draw, shape), "b" + view[1:]
        )
        for _ in range(draw.randint(1, 5))
    ]
    model = snippet(f"local x = {start}; {'; '.join(writes)}; return x, {some_view(draw, shape)}")
    inputs = list(np.random.default_rng(seed).normal(size=(2, *shape)))
    for got, expected in zip(traced(model, inputs), model.forward(inputs), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    ("fill", "mean", "deviation"),
    [
        ("uniform(1, 3)", 2, 3**-0.5),
        ("normal(1, 2)", 1, 2),
        ("bernoulli(0.2)", 0.2, 0.4),
        ("exponential(2)", 0.5, 0.5),
        ("geometric(0.5)", 2, 2**0.5),
        ("random(2, 4)", 3, (2 / 3) ** 0.5),
        ("copy(torch.multinomial(torch.Tensor{1, 0, 3}, 20000, true))", 2.5, 0.75**0.5),
        ("copy(torch.randperm(20000)):div(20000)", 0.5, 12**-0.5),
    ],
)
def test_random_fills(fill, mean, deviation):
    t7.manual_seed(0)
    drawn = snippet(f"r:resize(20000):{fill}").forward(INPUT)[0]
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), rel=0.05)
