"""Running a recorded case through an exporter."""

import numpy as np

import t7
from t7.export import dynamic_axes, program_writer, trials
from t7.regression import running
from t7.regression.compare import compare, is_single
from t7.regression.replay import WRONG_UPSTREAM
from t7.runtime import passes
from t7.runtime.graph import Input
from t7.runtime.nested import leaves, map_nested
from t7.runtime.sizes import evaluate
from tests.layers.recorded import recorded_cases

CASES = [
    case
    for folder in ("nn", "contrib", "legacy")
    for case in recorded_cases(f"{folder}/*.t7")
    if case.model is not None
]


def assert_close(expected, got, tolerance=1e-4):
    difference = compare("result", expected, got, tolerance)
    assert difference.passed, str(difference)


def exported(model, input, extension):
    """The trace, the file, and the file as a function."""
    inputs = map_nested(lambda array: Input(array.shape, array.dtype), input)
    traced = dynamic_axes.trace_inputs(model, inputs)
    writer = program_writer(extension)
    file = writer.serialized(model, traced.graph)
    return traced, file, writer.loaded(file)


def assert_exports(case, extension, model=None):
    """It gives what Torch7 gave and, at other values of its free sizes, what t7 gives."""
    case = running.in_float32(case)
    model = running.prepared(model or case.model, case)
    input = map_nested(np.asarray, case.input)
    traced, _, run = exported(model, input, extension)
    got, expected = run(list(leaves(input))), list(map(np.asarray, leaves(case.output)))
    if 1 in traced.given.values() and traced.larger:  # a batch of one keeps its axis
        got, expected = ([array.squeeze() for array in side] for side in (got, expected))
    assert_close(expected, got)
    if traced.larger and not trials.draws_noise(traced):
        larger = _tiled(input, traced)
        assert_close(list(leaves(passes.infer(model, larger))), run(list(leaves(larger))))
    return traced


def _tiled(input, traced):
    """The case's own numbers suit the model: they may be indices, or all positive."""
    values = leaves(traced.graph.inputs)
    return map_nested(lambda a: np.resize(a, evaluate(next(values).shape, traced.larger)), input)


def assert_bridges(case, model=None, device="cpu", prepare=None):
    """Through t7.to_torch: the output, the gradients and the running statistics."""
    import torch

    model = running.prepared(model or case.model, case)
    bridge = t7.to_torch(model).to(device)
    if prepare:
        prepare(bridge)
    input = map_nested(lambda array: torch.tensor(np.array(array), device=device), case.input)
    for tensor in leaves(input):
        tensor.requires_grad_(tensor.is_floating_point())
    output = bridge(input)
    got = map_nested(lambda tensor: tensor.numpy(force=True), output)
    single = is_single([case.output, got])
    assert_close(case.output, got, 1e-4 if single else 1e-6)
    if case.modelAfter is not None:
        after = running.running_statistics(bridge.copy_to(model.clone()))
        assert_close(running.running_statistics(case.modelAfter), after, 1e-4 if single else 1e-6)
    if case.gradOutput is not None:
        _assert_gradients(case, model, bridge, input, output, 1e-3 if single else 1e-6)


def _assert_gradients(case, model, bridge, input, output, tolerance):
    import torch

    def gradient(tensor):
        return np.zeros(tensor.shape) if tensor.grad is None else tensor.grad.numpy(force=True)

    pairs = zip(leaves(output), leaves(case.gradOutput), strict=True)
    terms = [(y * torch.tensor(np.array(g)).to(y).reshape(y.shape)).sum() for y, g in pairs]
    if sum(terms).requires_grad:
        sum(terms).backward()
    expected = case.gradInput, case.gradParameters
    if case.notDerivative and WRONG_UPSTREAM & {m.typename for m in model.listModules()}:
        fields = dict(running.computed_fields(model.clone(), case))
        expected = fields["gradInput"], fields["gradParameters"]
    assert_close(expected[0], map_nested(gradient, input), tolerance)
    with torch.no_grad():  # `copy_to` then lays the gradients out as Torch7 does
        for parameter in bridge.parameters():
            parameter.copy_(torch.tensor(gradient(parameter)))
    assert_close(expected[1], bridge.copy_to(model).parameters()[0], tolerance)
