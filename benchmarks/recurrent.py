"""Recurrent networks at their published sizes, for `benchmarks.compiled`.

`python -m benchmarks.recurrent` times their training steps against PyTorch's own cells.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import t7
from benchmarks.networks import Module, chain, convolution, unit
from benchmarks.timing import heading, race, racing_parser, restart_tuned, row
from t7 import nn
from t7.export import to_onnx

VOCABULARY = 65  # of tiny-shakespeare


def two_layers(kind: Callable[[int, int], Module], inputs: int, units: int) -> Module:
    return chain(kind(inputs, units), kind(units, units))


def sequencer(cell: Callable[[int, int], Module], units: int) -> Module:
    return nn.Sequencer(two_layers(cell, units, units))


def torch_rnn(kind: str = "lstm", units: int = 128, layers: int = 2) -> Module:
    tokens = list(map(chr, range(VOCABULARY)))
    return nn.LanguageModel(
        idx_to_token=tokens, model_type=kind, wordvec_size=64, rnn_size=units, num_layers=layers
    )


def char_rnn(units: int = 128, layers: int = 2) -> Module:
    """One step, from the token and each layer's cell and output to those and the scores."""
    inputs, outputs = [nn.Identity()() for _ in range(1 + 2 * layers)], []
    x, width = nn.CharRnnOneHot(VOCABULARY)(inputs[0]), VOCABULARY
    for cell, hidden in zip(inputs[1::2], inputs[2::2], strict=True):
        products = [nn.Linear(width, 4 * units)(x), nn.Linear(units, 4 * units)(hidden)]
        sums = nn.SplitTable(2)(nn.Reshape(4, units)(nn.CAddTable()(products))).split(4)
        admit, retain, emit = (nn.Sigmoid()(gate) for gate in sums[:3])
        admitted = nn.CMulTable()([admit, nn.Tanh()(sums[3])])
        cell = nn.CAddTable()([nn.CMulTable()([retain, cell]), admitted])
        x, width = nn.CMulTable()([emit, nn.Tanh()(cell)]), units
        outputs += [cell, x]
    return nn.gModule(inputs, [*outputs, nn.LogSoftMax()(nn.Linear(units, VOCABULARY)(x))])


def crnn() -> Module:
    def plain(inputs: int, outputs: int) -> Module:
        return chain(convolution(inputs, outputs, 3), nn.ReLU(True))

    def both_ways(inputs: int, outputs: int) -> Module:
        ways = (nn.LstmLayer(inputs, 256, 26, 0, reverse) for reverse in (False, True))
        return chain(chain(*ways, container=nn.ConcatTable()), nn.BiRnnJoin(256, outputs, 26))

    halving = partial(nn.SpatialMaxPooling, 2, 2, 2, 2)
    lowering = partial(nn.SpatialMaxPooling, 2, 2, 1, 2, 1, 0)
    model = chain(plain(1, 64), halving(), plain(64, 128), halving(), unit(128, 256, 3))
    model.add(chain(plain(256, 256), lowering(), unit(256, 512, 3), plain(512, 512), lowering()))
    model.add(chain(convolution(512, 512, 2, 1, 0), nn.SpatialBatchNormalization(512), nn.ReLU()))
    model.add(chain(nn.View(512, -1).setNumInputDims(3), nn.Transpose([2, 3]), nn.SplitTable(2, 3)))
    scores = nn.SharedParallelTable(nn.LogSoftMax(), 26), nn.JoinTable(1, 1)
    return model.add(chain(both_ways(512, 256), both_ways(256, 37), *scores))


def with_onnx_peepholes(model: Module, shapes: list[tuple[int, ...]]) -> bytes | None:
    """ONNX Runtime's best form of nn.LSTM. OpenVINO would ignore the peepholes, so gets a loop."""
    from onnx import numpy_helper

    if not any(cell.findModules("nn.CMul") for cell in model.findModules("nn.LSTM")):
        return None
    twin = model.clone()
    cells = [cell for cell in twin.findModules("nn.LSTM") if cell.findModules("nn.CMul")]
    gates = [(cell.inputGate, cell.outputGate, cell.forgetGate) for cell in cells]
    weights = [[gate.findModules("nn.CMul")[0].weight for gate in three] for three in gates]
    for gate in itertools.chain(*gates):
        gate[0].remove(3)
    file = to_onnx(twin, shapes, fixed=True)
    nodes = [node for node in file.graph.node if node.op_type == "LSTM"]
    for node, three in zip(nodes, weights, strict=True):
        node.input.append(f"{node.name}/peepholes")
        peepholes = np.reshape(three, (1, -1))
        file.graph.initializer.append(numpy_helper.from_array(peepholes, node.input[-1]))
    return file.SerializeToString()


def tokens(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1, VOCABULARY + 1, shape).astype(np.float32)


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


class Network(NamedTuple):
    make: Callable[[], Module]
    draw: Callable[[int], Any]  # an input with so many samples
    batch: int = 1
    target: float = 1

    def build(self, batch: int | None = None) -> tuple[Module, Any]:
        t7.manual_seed(0)
        return self.make().evaluate(), self.draw(batch or self.batch)


NETWORKS = {
    "lstm": Network(partial(two_layers, nn.SeqLSTM, 256, 512), lambda n: noise(50, n, 256)),
    "gru": Network(partial(two_layers, nn.SeqGRU, 256, 512), lambda n: noise(50, n, 256)),
    "torch-rnn": Network(torch_rnn, lambda n: tokens(n, 50)),
    "torch-rnn32": Network(torch_rnn, lambda n: tokens(n, 50), 32),
    "vanilla-rnn": Network(partial(torch_rnn, "rnn"), lambda n: tokens(n, 50)),
    "char-rnn": Network(char_rnn, lambda n: [tokens(n), *noise(4, n, 128)]),
    "fastlstm": Network(partial(sequencer, nn.FastLSTM, 200), lambda n: noise(20, n, 200), 20),
    "peephole-lstm": Network(partial(sequencer, nn.LSTM, 200), lambda n: noise(20, n, 200), 20),
    "crnn": Network(crnn, lambda n: noise(n, 1, 32, 100)),
}
# The model, PyTorch's name for its cell, the input's shape and the cells' size.
TRAINED = {
    "SeqLSTM": (partial(two_layers, nn.SeqLSTM, 64, 128), "LSTM", (50, 50, 64), 128),
    "SeqLSTM, large": (partial(two_layers, nn.SeqLSTM, 256, 512), "LSTM", (50, 32, 256), 512),
    "SeqGRU": (partial(two_layers, nn.SeqGRU, 64, 128), "GRU", (50, 50, 64), 128),
    "Sequencer(FastLSTM)": (partial(sequencer, nn.FastLSTM, 200), "LSTM", (20, 20, 200), 200),
}


def our_step(model: Any, x: np.ndarray, target: np.ndarray) -> Callable[[], Any]:
    criterion, (weights, gradients) = nn.MSECriterion(), model.training().getParameters()

    def evaluate(_: np.ndarray) -> tuple[float, np.ndarray]:
        gradients.fill(0)
        loss = criterion.forward(model.forward(x), target)
        model.backward(x, criterion.backward(model.output, target))
        return loss, gradients

    return partial(t7.optim.sgd, evaluate, weights, {"learningRate": 1e-3})


def their_step(cell: str, x: np.ndarray, target: np.ndarray) -> Callable[[], None]:
    import torch

    twin = getattr(torch.nn, cell)(x.shape[2], target.shape[2], num_layers=2)
    optimizer = torch.optim.SGD(twin.parameters(), lr=1e-3)

    def step() -> None:
        optimizer.zero_grad()
        output = twin(torch.from_numpy(x))[0]
        torch.nn.functional.mse_loss(output, torch.from_numpy(target)).backward()
        optimizer.step()

    return step


def main() -> None:
    options = racing_parser(__doc__).parse_args()
    restart_tuned()
    import torch

    torch.set_num_threads(options.threads)
    t7.set_num_threads(options.threads)
    heading("Training step, two layers", "t7 ms", "PyTorch ms", "Ratio", "Target")
    for name, (make, cell, shape, units) in TRAINED.items():
        x, target = noise(*shape), noise(*shape[:2], units)
        contenders = {"t7": our_step(make(), x, target), "pytorch": their_step(cell, x, target)}
        ours, theirs = race(contenders, options.rounds).values()
        row(name, ours, theirs, f"{theirs / ours:.2f}", 1)


if __name__ == "__main__":
    main()
