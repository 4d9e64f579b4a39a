"""One or more uses of every op: a function of Tensors, and the shapes of its inputs."""

import numpy as np

from t7.runtime import functions as ops
from t7.runtime.connections import Connections
from t7.runtime.functions import Window
from t7.runtime.ops.pointwise import FUNCTIONS, OPERATORS, Binary, Unary
from t7.runtime.ops.recurrent import GATES, RNN
from t7.runtime.scanning import scan
from t7.runtime.tensor import apply

IMAGES = (2, 4, 7, 6)
UNEVEN = Window.of((3, 2), (2, 1), (1, 0))
DILATED = Window.of((2, 3), (1, 2), (0, 2), (2, 2))
HALVES = Window.of((2, 2), (2, 2))
INDICES = np.array([[2, 0, 2], [1, 1, 0]])


def _unpooled(window):
    return lambda x: ops.max_unpool(ops.max_pool(x, window, "ceil") * 2, x, window, "ceil")


def _in_place_on_a_view(x):
    part = x.view(6, 2).view_part(0, 1, 3)
    part.overwrite(ops.tanh(part))
    return x


TABLE, KERNELS = Connections.of(4, 3, [0, 3, 1, 3, 0], [0, 0, 2, 2, 2]), (5, 1, 3, 2)


def _rnn(cell):
    def function(x, weight, feedback, bias, *state):
        outputs, last = ops.rnn(cell, x, weight, feedback, bias, state)
        return outputs + last[-1]

    rows, state = 3 * RNN(cell).gates, [(2, 3)] * RNN(cell).states
    return function, (4, 2, 5), (rows, 5), (rows, 3), (3 * RNN(cell).biases,), *state


def _scanned(x, first):
    def step(item, state):
        total = ops.tanh(ops.linear(state[0], np.tri(3)) * ops.sin(item))
        return total - state[0], [total]

    outputs, last = scan(step, x, [first])
    return outputs + last[0]


OP_CASES = {
    **{f"rnn {cell}": _rnn(cell) for cell in GATES},
    "scan": (_scanned, (4, 2, 3), (2, 3)),
    **{n: (lambda x, n=n: apply(Unary(n), x * x + 0.5), (3, 4)) for n in FUNCTIONS},
    **{n: (lambda a, b, n=n: apply(Binary(n), a, b), (3, 4), (4,)) for n in OPERATORS},
    "power": (lambda x: (abs(x) + 1) ** 1.5, (3, 4)),
    "add": (lambda a, b: a + b, (3, 1), (2, 1, 4)),
    "where": (lambda a, b: ops.where(a < b, a, b * 2) + (a >= b), (3, 4), (4,)),
    "clamp": (lambda x: ops.clamp(x, -0.5, 0.7), IMAGES),
    "threshold": (lambda x: ops.threshold(x, 0.2, -3), IMAGES),
    "leaky": (ops.leaky_relu, IMAGES, (4, 1, 1)),
    "transpose": (lambda x: x.transpose(2, 0, 3, 1).reshape(7, -1), IMAGES),
    "slice": (lambda x: ops.strided(x, 2, 1, 7, 2) + x.narrow(2, 0, 3), IMAGES),
    "flip": (lambda x: ops.flip(x, 2), IMAGES),
    "expand": (lambda x: x.expand(2, 3, 4), (3, 1)),
    "concatenate": (lambda a, b: ops.concatenate([a, b, a], 1), IMAGES, (2, 1, 7, 6)),
    **{
        f"pad {mode}": (lambda x, mode=mode: ops.pad(x, [(2, 3), (-1, 2)], mode, 1.5), IMAGES)
        for mode in ("constant", "edge", "reflect", "symmetric", "wrap")
    },
    "repeat": (lambda x: ops.repeat(x, (2, 3)), IMAGES),
    "in place": (_in_place_on_a_view, (3, 4)),
    "look up": (lambda table: ops.take(table, INDICES, 0), (3, 19)),
    "matmul by a constant": (lambda x: x @ np.arange(20.0).reshape(4, 5), (2, 3, 4)),
    "rejoin": (lambda x: ops.stack([x.select(1, n) for n in (2, 1, 0)], 2), (2, 3, 4)),
    "take": (lambda x: ops.take(x, INDICES, 1), (2, 3, 4)),
    "linear resize": (lambda x: ops.resize(x, (9, 4)), IMAGES),
    "cubic resize": (lambda x: ops.resize(x, (3, 13), "cubic"), IMAGES),
    "resize rows": (lambda x: ops.resize(x, (11,)), (2, 3, 4)),
    "resize a volume": (lambda x: ops.resize(x, (3, 1, 5)), (2, 1, 3, 2)),
    "pixel shuffle": (lambda x: ops.pixel_shuffle(x, 2), IMAGES),
    "grid sample": (ops.grid_sample, (2, 3, 4, 5), (2, 3, 6, 2)),
    "take by offset": (
        lambda x: ops.take(x, ops.offset(ops.tensor(np.array([3, 1])), -1), 0),
        (3, 4),
    ),
    "take by rank": (lambda x: ops.gather(x, ops.argsort(x, 1), 1), (3, 4)),
    "largest": (lambda x: ops.largest(x, 1), IMAGES),
    "scatter": (lambda x: ops.scatter_add(x, INDICES, 1, 4), (2, 3)),
    "sum": (lambda x: x.sum((0, 2)), IMAGES),
    "mean": (lambda x: x.mean(-1, keepdims=True), IMAGES),
    "softmax": (lambda x: ops.softmax(x, 1), IMAGES),
    "log softmax": (lambda x: ops.softmax(x, 1, log=True), (3, 5)),
    "linear": (ops.linear, (3, 5), (4, 5), (4,)),
    "matmul": (lambda a, b: a @ b, (2, 3, 4), (4, 5)),
    "convolution": (lambda *a: ops.convolution(*a, UNEVEN), IMAGES, (5, 4, 3, 2), (5,)),
    "grouped": (lambda *a: ops.convolution(*a, DILATED, 2), IMAGES, (6, 2, 2, 3), (6,)),
    "connected": (lambda *a: ops.connected_convolution(*a, UNEVEN, TABLE), IMAGES, KERNELS, (3,)),
    "connected_transposed": (
        lambda *a: ops.connected_convolution(*a, None, UNEVEN, TABLE, (1, 0)),
        IMAGES,
        KERNELS,
    ),
    "temporal": (lambda *a: ops.convolution(*a, None, Window.of([3], [2])), (2, 3, 9), (4, 3, 3)),
    "volumetric": (
        lambda *a: ops.convolution(*a, None, Window.of([2, 2, 2], padding=[1, 0, 1])),
        (2, 2, 3, 4, 3),
        (3, 2, 2, 2, 2),
    ),
    "transposed": (
        lambda *a: ops.transposed_convolution(*a, UNEVEN, (1, 0)),
        IMAGES,
        (4, 3, 3, 2),
        (3,),
    ),
    "transposed grouped": (
        lambda *a: ops.transposed_convolution(*a, None, DILATED, (1, 1), 2),
        IMAGES,
        (4, 3, 2, 3),
    ),
    "max pool": (lambda x: ops.max_pool(x, UNEVEN, "ceil"), IMAGES),
    "dilated max pool": (lambda x: ops.max_pool(x, DILATED), IMAGES),
    "unpool": (_unpooled(HALVES), IMAGES),
    "average pool": (lambda x: ops.average_pool(x, UNEVEN, "ceil"), IMAGES),
    "average without padding": (lambda x: ops.average_pool(x, UNEVEN, "floor", False), IMAGES),
    "batch norm": (lambda *a: ops.standardize(*a, 1e-5, False)[0], IMAGES, (4,), (4,)),
    "instance norm": (lambda *a: ops.standardize(*a, 1e-5, True)[0], IMAGES, (4,), (4,)),
    "stored norm": (
        lambda x, *a: ops.normalize(x, np.arange(4.0), np.arange(1.0, 5), *a, 1e-5),
        IMAGES,
        (4,),
        (4,),
    ),
    "local response": (lambda x: ops.local_response(x, 3, 0.5, 0.75, 2), IMAGES),
    "even local response": (lambda x: ops.local_response(x, 4, 0.5, 0.6, 1), IMAGES),
    "sources": (lambda x: x * ops.arange(x.shape[1], x) / ops.full((), x.shape[0], x), (3, 4)),
    "noise": (lambda x: x * ops.uniform(x.shape, x) + ops.normal(x.shape, x), (3, 4)),
    "cast": (lambda x: x * ops.floor(x).astype(np.int32).astype(x.dtype), (3, 4)),
    "custom": (lambda x: ops.with_gradient(x * x, x, lambda grad, x: 2 * grad * x), (3, 4)),
}
