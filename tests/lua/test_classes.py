"""Lua classes in models, against what Torch7 computed (record.lua)."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import t7
from t7 import nn
from t7.loaders.values import TorchObject
from t7.regression.cases import read_cases
from t7.runtime.graph import Input, trace
from t7.runtime.nested import leaves
from t7.runtime.ops.custom import CustomGradient
from tests.lua.conftest import HERE, REPOSITORY
from tests.replaying import assert_passes

NAMES = ["gate", "signed", "twice", "swap", "peak", "in place", "network", "criterion"]
X = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)


def recorded(name):
    t7.require(REPOSITORY)
    return next(case for case in read_cases(HERE / "classes.t7") if case.name == name)


@pytest.mark.parametrize("float32", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_both_passes(name, float32):
    assert_passes(recorded(name), float32=float32)


@pytest.mark.parametrize("name", NAMES[:-1])
def test_compiling_saving_and_copying(name, tmp_path):
    case = recorded(name)
    model = case.model
    for got, output in zip(leaves(t7.compile(model)(case.input)), leaves(case.output), strict=True):
        np.testing.assert_allclose(got, output)
    model.forward(case.input)
    t7.save(tmp_path / "model.t7", model)
    for copy in (t7.load(tmp_path / "model.t7"), model.clone(), pickle.loads(pickle.dumps(model))):
        assert_passes(case, copy)


def test_training_moves_every_holder_of_a_weight():
    case = recorded("network")
    model = case.model
    weights, gradients = model.getParameters()
    for _ in range(2):
        gradients.fill(0)
        model.forward(case.input)
        model.backward(case.input, case.gradOutput)
        assert np.abs(gradients).min() > 0
        weights -= 0.1 * gradients
    twice = model.findModules("Twice")[0]
    assert np.shares_memory(twice.second.weight, weights)
    assert np.shares_memory(model.findModules("nn.Gate")[0].grad_gain, gradients)
    np.testing.assert_allclose(t7.compile(model)(case.input), model.forward(case.input))


def test_a_layer_that_is_used_twice_adds_both_gradients():
    gate, x = t7.require(REPOSITORY)["nn.Gate"](3), X.reshape(2, 3, 1, 1)
    once = nn.Sequential().add(gate.clone()).add(gate.clone())
    twice = nn.Sequential().add(gate).add(gate)
    for model in (once, twice):
        model.forward(x)
        model.backward(x, x)
    np.testing.assert_allclose(twice.parameters()[1][0], sum(once.parameters()[1]), rtol=1e-6)


def test_a_pickle_brings_its_source_to_another_process(tmp_path):
    shutil.copytree(REPOSITORY, tmp_path / "copy")
    model = t7.require(tmp_path / "copy")["nn.Skip"](3)
    x = X.reshape(2, 3, 1, 1)
    parcel = pickle.dumps((model, x, model.forward(x)))
    assert b"must never run" not in parcel
    shutil.rmtree(tmp_path / "copy")
    code = "import pickle, sys; m, x, y = pickle.load(sys.stdin.buffer); assert (m(x) == y).all()"
    subprocess.run([sys.executable, "-c", code], input=parcel, check=True)


@pytest.mark.skipif("T7_TH" not in os.environ, reason="T7_TH does not name a Torch7")
def test_torch7_runs_and_trains_what_was_saved(tmp_path):
    case = recorded("network")
    case.model.getParameters()[0][:] *= 1.5
    t7.save(tmp_path / "case.t7", [case.model, case.input, case.model.forward(case.input)])
    script = f"""require 'nn'; lab = {{}}; package.path = '{REPOSITORY}/?.lua;' .. package.path
        for name in ('Gate Signed blocks others'):gmatch('%S+') do require('layers.' .. name) end
        local model, x, y = unpack(torch.load('{tmp_path}/case.t7'))
        assert((model:forward(x) - y):abs():max() < 1e-9)
        model:backward(x, y)"""
    subprocess.run([os.environ["T7_TH"], "-e", script], check=True)


@pytest.mark.parametrize(
    "body",
    [
        "return self.output:resizeAs(input):copy(input):cmax(0)",
        "return self.output:resizeAs(input):copy(input):abs():add(input):div(2)",
        "self.mask = input:gt(0):typeAs(input); return self.output:cmul(input, self.mask)",
        "self.output = input:clone(); self.output[input:le(0)] = 0",
        "return input:maskedFill(input:lt(0), 0)",
    ],
)
def test_a_rectifier_is_one_op_at_any_size(layer, body):
    model = layer(body)
    graph = trace(model, Input([("batch", 2), 3]))
    assert len([n for n in graph.needed_nodes() if not isinstance(n.op, CustomGradient)]) == 1
    assert not graph.guards
    np.testing.assert_array_equal(t7.compile(model)(X), np.maximum(X, 0))


@pytest.mark.parametrize(
    "body",
    [
        "self.calls = (self.calls or 0) + 1; return input * (self.calls > 2 and 2 or 1)",
        "calls = (calls or 0) % 4 + 1; return input * calls",
        "local last = self.last or input; self.last = input * 2 + last; return last",
        "self.sum = self.sum or torch.zeros(2, 3); return self.sum:add(1) + input",
        "self.first = self.first or input:clone(); return input + self.first",
    ],
)
def test_a_layer_with_state_is_not_frozen_by_compiling(layer, body):
    with pytest.raises(t7.T7Error, match="carries state"):
        trace(layer(body), Input(X.shape))
    if body.startswith("calls"):
        return
    plain, compiled = layer(body), t7.compile(nn.Sequential().add(layer(body)))
    for step in range(4):
        np.testing.assert_array_equal(compiled(X + step), plain.forward(X + step))


def test_what_a_trace_leaves_outside_the_module_stays_right(layer):
    model = layer(
        """steps = steps or torch.range(1, 6)
        if not net then net = nn.Sequential():add(nn.Abs()) end
        buffer = buffer or torch.Tensor()
        return net:forward(buffer:add(input, steps))"""
    )
    for run in (t7.compile(model), model.forward):
        np.testing.assert_array_equal(run(X), abs(X + np.arange(1, 7).reshape(2, 3)))


def test_a_subclass_gets_its_parents_upgrades(tmp_path):
    (tmp_path / "Old.lua").write_text("torch.class('nn.Old', 'nn.SpatialConvolution')")
    old = t7.require(tmp_path / "Old.lua")["nn.Old"](1, 1, 3, 3)
    stored = {name: field for name, field in vars(old).items() if not name.startswith("pad")}
    t7.save(tmp_path / "old.t7", TorchObject("nn.Old", stored | {"padding": 1}))
    assert t7.load(tmp_path / "old.t7").forward(X[None]).shape == (1, 2, 3)


def test_the_weights_gradient_sees_a_clipped_grad_output(tmp_path):
    (tmp_path / "Clip.lua").write_text(
        """local Clip, parent = torch.class('nn.ClipLinear', 'nn.Linear')
        function Clip:updateGradInput(x, grad)
           return parent.updateGradInput(self, x, grad:clamp(-1, 1))
        end"""
    )
    model = nn.Sequential().add(t7.require(tmp_path / "Clip.lua")["nn.ClipLinear"](3, 1))
    model.backward(X, model.forward(X) * 0 + 9)
    assert model[0].gradBias == 2


def test_a_graphs_nodes_can_be_searched(layer):
    model = layer(
        """local x = nn.Identity()()
        self.net = self.net or nn.gModule({x}, {nn.Abs()(x):annotate{name = 'wanted'}})
        self.net:forward(input)
        for _, node in ipairs(self.net.forwardnodes) do
           if node.data.annotations.name == 'wanted' then return node.data.module.output end
        end"""
    )
    for run in (t7.compile(model), model.forward, model.forward):
        np.testing.assert_array_equal(run(X), abs(X))


def test_a_copy_of_a_convolution_calls_its_kernels(layer):
    model = layer(
        """input.THNN.SpatialConvolutionMM_updateOutput(input:cdata(), self.output:cdata(),
           self.weight:cdata(), nil, nil, nil, 2, 1, 1, 1, 0, 0)"""
    )
    model.weight = np.array([[1, -1]], np.float32)
    np.testing.assert_array_equal(model.forward(X[None])[0], -np.diff(X))


@pytest.mark.parametrize("source", ["self.direction", "input[1]"])
def test_a_child_sees_a_weight_that_is_written_under_another_name(layer, source):
    made = """function Mine:__init()
        self.net = nn.Linear(3, 1):noBias()
        self.shared, self.direction = self.net.weight, torch.Tensor{1, 2, 3}
        end"""
    model = layer(f"self.shared:copy({source}); return self.net:forward(input)", made)
    np.testing.assert_allclose(t7.compile(model)(X), model.forward(X))


@pytest.mark.parametrize(
    "body",
    [
        "return {input * input:sum(), {input[1]}}",
        "return {input:sum(), input}",
        "return {input, 3, torch.Tensor(), input:gt(0), torch.ones(2)}",
        "return {}",
        "return torch.ones(2, 2)",
        "return input:view(-1):mul(2)",
        "input:mul(input:sum()); return input",
        "return input[input:gt(0)]",
        "return input:narrow(2, 2, 2):t()",
        "local y = input[1]:view(1, 3):expand(2, 3); y:copy(input * 2); return input",
    ],
)
def test_compiling_changes_no_result(layer, body):
    model = nn.Sequential().add(nn.Abs()).add(layer(body))
    for got, output in zip(leaves(t7.compile(model)(X)), leaves(model.forward(X)), strict=True):
        np.testing.assert_array_equal(got, output, strict=True)


def test_a_container_calls_a_class_s_own_zeroing_and_update(layer):
    own = """function Mine:zeroGradParameters() self.seen = 0 end
        function Mine:updateParameters(rate) self.weight:fill(rate) end"""
    mine = layer("return input", own)
    mine.weight, mine.gradWeight, mine.seen = np.ones(1), np.ones(1), 5
    model = nn.Sequential().add(mine)
    model.updateParameters(0.5)
    model.zeroGradParameters()
    assert (mine.weight, mine.seen) == (0.5, 0)


def test_a_child_whose_weights_come_from_the_input_is_traced(layer):
    model = layer(
        """local x, net = nn.Abs():forward(input), nn.Linear(3, 2):noBias()
        net.weight:copy(x)
        return net:forward(input)"""
    )
    assert trace(model, Input(X.shape)).outputs.shape == (2, 2)
    np.testing.assert_allclose(t7.compile(model)(X), X @ abs(X).T)


def test_a_plan_is_kept_and_sees_new_weights():
    case = recorded("network")
    compiled = t7.compile(case.model)
    assert compiled.plan(case.input) is compiled.plan(case.input)
    case.model.findModules("nn.Gate")[0].gain += 1
    np.testing.assert_allclose(compiled(case.input), case.model.forward(case.input))


def test_a_sibling_sees_what_was_changed_in_place(layer):
    model = nn.ConcatTable().add(layer("input:mul(2); return input + 1")).add(nn.Identity())
    for run in (model.forward, t7.compile(model)):
        np.testing.assert_array_equal(run(X), [2 * X + 1, 2 * X])


def test_modes_reach_only_the_children_that_lua_passes_them_to(layer):
    made = "function Mine:__init() self.a, self.b = nn.Dropout(), nn.Dropout() end\n"
    model = layer("return input", made + "function Mine:evaluate() self.a:evaluate() end")
    nn.Sequential().add(model).evaluate()
    assert (model.a.train, model.b.train) == (False, True)


def test_an_output_that_is_a_childs_buffer(layer):
    made = "function Mine:__init() self.net = nn.Abs(); self.output = self.net.output end"
    model = layer("self.net:forward(input); return self.output", made)
    for x in (X, 2 * X):
        np.testing.assert_array_equal(model.forward(x), abs(x))


def test_python_calls_a_lua_method_and_text_stays_text(layer):
    model = layer(
        "return input", "function Mine:greet(name, x) self.s = 'é' .. name; return x * 2 end"
    )
    np.testing.assert_array_equal(model.greet("ü", X), 2 * X)
    assert model.s == "éü"


def test_a_class_upgrades_old_files_with_its_own_read(layer, tmp_path):
    t7.save(tmp_path / "old.t7", layer("return input"))
    reading = """Mine.__version = 2
        function Mine:read(file, version)
           parent.read(self, file)
           if version < 2 then self.gain = (self.gain or 1) * 3 end
        end"""
    layer("return input * self.gain", reading)
    t7.save(tmp_path / "new.t7", t7.load(tmp_path / "old.t7"))
    np.testing.assert_array_equal(t7.load(tmp_path / "new.t7").forward(X), 3 * X)
