"""Every op's cases on every back end, against the reference in float64."""

import importlib
from itertools import product

import numpy as np
import pytest

import t7
from t7.backends.cpu import eager, rules
from t7.runtime.functions import standardize
from t7.runtime.graph import Input, trace
from t7.runtime.nested import leaves
from t7.runtime.ops import dispatch
from t7.runtime.ops.base import Op
from t7.runtime.ops.custom import CustomGradient
from t7.runtime.ops.layout import Alias
from t7.runtime.passes import infer
from tests.gradients import Function
from tests.runtime.op_cases import OP_CASES


def all_ops(cls=Op):
    is_ours = cls.__module__.startswith("t7.runtime.ops") and hasattr(cls, "evaluate")
    return set([cls] * is_ours).union(*map(all_ops, cls.__subclasses__()))


def eagerly(model, input, monkeypatch):
    """With kernels wherever a rule serves, though the arrays are small."""
    monkeypatch.setattr(
        eager, "_is_worth_a_kernel", lambda kind, x: eager._condition(kind)[0] < np.inf
    )
    return infer(model, input)


def planned(model, input, monkeypatch):
    compiled = t7.compile(model)
    assert not any(step.algorithm == "eager" for step in compiled.plan(input).steps)
    return compiled(input)


def through_pytorch(model, input, monkeypatch):
    pytest.importorskip("torch", reason="needs the torch extra")
    return t7.backends.prepare(model, "cpu")(input)


def through_source(model, input, monkeypatch):
    pytest.importorskip("torch", reason="needs the torch extra")
    from tests.export.checks import exported

    return exported(model, input, ".py")[2](input)


def through_onnx(model, input, monkeypatch):
    pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    from tests.export.checks import exported

    return exported(model, input, ".onnx")[2](input)


BACK_ENDS = [eagerly, planned, through_pytorch, through_source, through_onnx]


@pytest.mark.parametrize(("name", "back_end"), list(product(OP_CASES, BACK_ENDS)))
def test_a_back_end_gives_what_the_reference_gives(name, back_end, monkeypatch, guarded):
    function, *shapes = OP_CASES[name]
    if name == "noise":  # each back end draws its own numbers
        function = lambda x: x + 0 * OP_CASES[name][0](x)  # noqa: E731
    rng = np.random.default_rng(1)
    input = [rng.standard_normal(shape, np.float32) for shape in shapes]
    with monkeypatch.context() as patch:
        patch.setattr(dispatch, "_evaluator", dispatch._by_reference)
        expected = infer(Function(function).double(), [x.astype(float) for x in input])
    got = back_end(Function(function).float(), input, monkeypatch)
    for ours, theirs in zip(leaves(got), leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, np.float32)
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * max(1, np.abs(theirs).max()))


@pytest.mark.parametrize(("per_sample", "back_end"), list(product([False, True], BACK_ENDS)))
def test_moments_as_a_result(per_sample, back_end, monkeypatch):
    """They have no gradient, so they are not among the cases."""
    x = np.random.default_rng(1).standard_normal((2, 3, 4, 5), np.float32)
    model = Function(lambda x: standardize(x, None, None, 0, per_sample)[1]).float()
    axes = (2, 3) if per_sample else (0, 2, 3)
    expected = np.reshape([x.mean(axes), x.var(axes)], (2, -1, 3))
    np.testing.assert_allclose(*leaves(back_end(model, [x], monkeypatch)), expected, atol=1e-5)


def test_the_cases_cover_every_op():
    used = {Alias}  # on the way into every module
    for function, *shapes in OP_CASES.values():
        graph = trace(Function(function), [Input(shape) for shape in shapes])
        used.update(type(node.op) for node in graph.nodes)
    assert used == {op for op in all_ops() if op.is_traced}


def test_the_cpu_has_a_rule_for_every_op():
    assert all_ops() - rules.RULES.keys() == set()


@pytest.mark.parametrize(
    ("package", "table"), [("torch", "t7.backends.torch.program"), ("onnx", "t7.export.onnx_model")]
)
def test_a_framework_has_a_rule_for_every_traced_op(package, table):
    pytest.importorskip(package, reason=f"needs the {package} extra")
    importlib.import_module(table)
    known = importlib.import_module(table.replace("onnx_model", "onnx_builder")).RULES
    rewritten_away = {Alias, CustomGradient}
    assert {op for op in all_ops() if op.is_traced} - rewritten_away - known.keys() == set()


def test_source_has_a_rule_for_every_traced_op():
    pytest.importorskip("torch", reason="needs the torch extra")
    importlib.import_module("t7.export.source.writing")
    known = importlib.import_module("t7.export.source.spelling").RULES
    assert {op for op in all_ops() if op.is_traced} - {Alias} - known.keys() == set()


def test_a_graph_and_a_plan_can_be_printed():
    model = t7.nn.Sequential().add(t7.nn.Linear(5, 3)).add(t7.nn.ReLU())
    assert str(trace(model, Input((2, 5)))).splitlines() == [
        "takes %1: float32[2, 5]",
        "%2: float32[2, 3] = Linear() of %1, %3, %4",
        "%5: float32[2, 3] = Clamp(low=0.0, high=inf) of %2",
        "gives %5",
    ]
    assert str(t7.compile(model).plan(np.ones((2, 5)))).splitlines() == [
        "rows: Linear + Clamp at model[0] -> float32[2, 3]",
        "in 0 bytes",
    ]
