"""Well-known networks at full size, with random weights that keep their activations near 1."""

import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import t7
from t7 import nn

Module = nn.Module
MODELS = Path(__file__).parent.parent / "models"


def chain(*modules: Module, container: Any = None) -> Module:
    container = container or nn.Sequential()
    for module in modules:
        container.add(module)
    return container


def residual(body: Module, shortcut: Module | None = None) -> Module:
    both = chain(body, shortcut or nn.Identity(), container=nn.ConcatTable())
    return chain(both, nn.CAddTable(True))


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, pad: int = -1) -> Module:
    pad = size // 2 if pad < 0 else pad
    return nn.SpatialConvolution(inputs, outputs, size, size, stride, stride, pad, pad)


def normalised(inputs: int, outputs: int, size: int, stride: int = 1) -> Module:
    layer = convolution(inputs, outputs, size, stride).noBias()
    return chain(layer, nn.SpatialBatchNormalization(outputs))


def unit(inputs: int, outputs: int, size: int, stride: int = 1) -> Module:
    return normalised(inputs, outputs, size, stride).add(nn.ReLU(True))


def classifier(planes: int, size: int, classes: int = 1000) -> Module:
    flat = nn.View(planes).setNumInputDims(3)
    return chain(nn.SpatialAveragePooling(size, size), flat, nn.Linear(planes, classes))


def resnet(depths: list[int], bottleneck: bool) -> Module:
    model, inputs = chain(unit(3, 64, 7, 2), nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1)), 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        outputs = 4 * width if bottleneck else width
        for block in range(depth):
            stride = 2 if stage and not block else 1
            if bottleneck:
                body = chain(unit(inputs, width, 1), unit(width, width, 3, stride))
            else:
                body = unit(inputs, width, 3, stride)
            body.add(normalised(width, outputs, 1 if bottleneck else 3))
            shortcut = normalised(inputs, outputs, 1, stride) if inputs != outputs else None
            model.add(residual(body, shortcut).add(nn.ReLU(True)))
            inputs = outputs
    return model.add(classifier(inputs, 7))


def vgg16() -> Module:
    model, inputs = nn.Sequential(), 3
    for outputs, depth in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        for _ in range(depth):
            model.add(convolution(inputs, outputs, 3)).add(nn.ReLU(True))
            inputs = outputs
        model.add(nn.SpatialMaxPooling(2, 2))
    model.add(nn.View(-1).setNumInputDims(3)).add(nn.Linear(25088, 4096)).add(nn.ReLU(True))
    return model.add(nn.Linear(4096, 4096)).add(nn.ReLU(True)).add(nn.Linear(4096, 1000))


def style() -> Module:
    """Johnson's transformer net, with mirrored padding and nearest-neighbour upsampling."""

    def mirrored(inputs: int, outputs: int, size: int, stride: int = 1) -> Module:
        padding = nn.SpatialReflectionPadding(*[size // 2] * 4)
        return chain(padding, convolution(inputs, outputs, size, stride, 0))

    def step(inputs: int, outputs: int, size: int, stride: int = 1) -> Module:
        layer = mirrored(inputs, outputs, size, stride)
        return layer.add(nn.InstanceNormalization(outputs)).add(nn.ReLU(True))

    model = chain(step(3, 32, 9), step(32, 64, 3, 2), step(64, 128, 3, 2))
    for _ in range(5):
        model.add(residual(chain(step(128, 128, 3), step(128, 128, 3)[:-1])))
    for planes in (128, 64):
        model.add(nn.SpatialUpSamplingNearest(2)).add(step(planes, planes // 2, 3))
    return model.add(mirrored(32, 3, 9))


def vgg_7() -> Module:
    model, planes = nn.Sequential(), [3, 32, 32, 64, 64, 128, 128, 3]
    for inputs, outputs in itertools.pairwise(planes):
        model.add(convolution(inputs, outputs, 3, pad=0)).add(nn.LeakyReLU(0.1, True))
    return model[:-1]


def vdsr() -> Module:
    body = chain(convolution(1, 64, 3), nn.ReLU(True))
    for _ in range(18):
        body.add(convolution(64, 64, 3)).add(nn.ReLU(True))
    return residual(body.add(convolution(64, 1, 3)))


def _enet_block(
    inputs: int,
    outputs: int,
    main: Callable[[int], Module],
    first: Module | None = None,
    shortcut: Module | None = None,
    decoder: bool = False,
) -> Module:
    def activation(planes: int) -> Module:
        return nn.ReLU(True) if decoder else nn.PReLU(planes)

    inner = outputs // 4
    body = chain(first or normalised(inputs, inner, 1), activation(inner), main(inner))
    body.add(nn.SpatialBatchNormalization(inner)).add(activation(inner))
    body.add(normalised(inner, outputs, 1))
    if not decoder:
        body.add(nn.SpatialDropout(0.1))
    return residual(body, shortcut).add(activation(outputs))


def enet() -> Module:
    def dilated(by: int) -> Callable[[int], Module]:
        return lambda n: nn.SpatialDilatedConvolution(n, n, 3, 3, 1, 1, by, by, by, by)

    def asymmetric(n: int) -> Module:
        across = nn.SpatialConvolution(n, n, 5, 1, 1, 1, 2, 0).noBias()
        return chain(across, nn.SpatialConvolution(n, n, 1, 5, 1, 1, 0, 2))

    def enlarging(n: int) -> Module:
        return nn.SpatialFullConvolution(n, n, 3, 3, 2, 2, 1, 1, 1, 1)

    plain, pools = dilated(1), []
    halves = convolution(3, 13, 3, 2), nn.SpatialMaxPooling(2, 2)
    model = chain(
        chain(*halves, container=nn.Concat(2)), nn.SpatialBatchNormalization(16), nn.PReLU(16)
    )
    wide = [plain, dilated(2), asymmetric, dilated(4), plain, dilated(8), asymmetric, dilated(16)]
    for inputs, outputs, mains in [(16, 64, [plain] * 4), (64, 128, wide * 2)]:
        pools.append(nn.SpatialMaxPooling(2, 2))
        halving = convolution(inputs, outputs // 4, 2, 2, 0).noBias()
        first = chain(halving, nn.SpatialBatchNormalization(outputs // 4))
        shortcut = chain(pools[-1], nn.Padding(1, outputs - inputs, 3))
        model.add(_enet_block(inputs, outputs, plain, first, shortcut))
        for main in mains:
            model.add(_enet_block(outputs, outputs, main))
    for inputs, outputs, more in [(128, 64, 2), (64, 16, 1)]:
        shortcut = normalised(inputs, outputs, 1).add(nn.SpatialMaxUnpooling(pools.pop()))
        model.add(_enet_block(inputs, outputs, enlarging, shortcut=shortcut, decoder=True))
        for _ in range(more):
            model.add(_enet_block(outputs, outputs, plain, decoder=True))
    return model.add(nn.SpatialFullConvolution(16, 20, 2, 2, 2, 2))


def openface() -> Module:
    """nn4.small2"""

    def inception(inputs: int, outputs: list[int], reductions: list[Any], kind: str) -> Module:
        stride = 2 if kind == "halving" else 1
        pool = (
            nn.SpatialLPPooling(inputs, 2, 3, 3)
            if kind == "lp"
            else nn.SpatialMaxPooling(3, 3, 2, 2)
        )
        sizes = [3, 5][: len(outputs)]
        return nn.Inception(
            inputSize=inputs, outputSize=outputs, reduceSize=reductions, batchNorm=True,
            kernelSize=sizes, kernelStride=[stride] * len(sizes), pool=pool,
        )  # fmt: skip

    def pool() -> Module:
        return nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1)

    return chain(
        *(unit(3, 64, 7, 2), pool(), nn.SpatialCrossMapLRN(5)),
        *(unit(64, 64, 1), unit(64, 192, 3), nn.SpatialCrossMapLRN(5), pool()),
        inception(192, [128, 32], [96, 16, 32, 64], "max"),
        inception(256, [128, 64], [96, 32, 64, 64], "lp"),
        inception(320, [256, 64], [128, 32], "halving"),
        inception(640, [192, 64], [96, 32, 128, 256], "lp"),
        inception(640, [256, 128], [160, 64], "halving"),
        inception(1024, [384], [96, 96, 256], "lp"),
        inception(736, [384], [96, 96, 256], "max"),
        classifier(736, 3, 128),
        nn.Normalize(2),
    )


def pix2pix() -> Module:
    planes = [3, 64, 128, 256, 512, 512, 512, 512, 512]
    picture = nn.Identity()()
    encoded = [convolution(3, 64, 4, 2, 1)(picture)]
    for level in range(1, 8):
        down = chain(nn.LeakyReLU(0.2, True), convolution(*planes[level : level + 2], 4, 2, 1))
        if level < 7:
            down.add(nn.SpatialBatchNormalization(planes[level + 1]))
        encoded.append(down(encoded[-1]))
    x = encoded.pop()
    for level in range(7, -1, -1):
        inputs = planes[level + 1] * (1 if level == 7 else 2)
        up = chain(
            nn.ReLU(True), nn.SpatialFullConvolution(inputs, planes[level], 4, 4, 2, 2, 1, 1)
        )
        x = up.add(nn.SpatialBatchNormalization(planes[level]) if level else nn.Tanh())(x)
        x = nn.JoinTable(2)([x, encoded.pop()]) if level else x
    return nn.gModule([picture], [x])


def densenet121() -> Module:
    def activated(planes: int, *modules: Module) -> Module:
        return chain(nn.SpatialBatchNormalization(planes), nn.ReLU(True), *modules)

    model, planes = chain(unit(3, 64, 7, 2), nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1)), 64
    for depth in (6, 12, 24, 16):
        for _ in range(depth):
            new = activated(planes, unit(planes, 128, 1), convolution(128, 32, 3).noBias())
            model.add(chain(nn.Identity(), new, container=nn.Concat(2)))
            planes += 32
        if depth != 16:
            halving = convolution(planes, planes // 2, 1).noBias()
            model.add(activated(planes, halving, nn.SpatialAveragePooling(2, 2, 2, 2)))
            planes //= 2
    return model.add(activated(planes, classifier(planes, 7)))


def digits() -> Module:
    return t7.load_model(MODELS / "digits.t7")


class Network(NamedTuple):
    make: Callable[[], Module]
    shape: tuple[int, ...]
    target: float  # of the compiled model, as a ratio to the faster peer

    def build(self, batch: int | None = None) -> tuple[Module, np.ndarray]:
        t7.manual_seed(0)
        model = self.make().evaluate()
        for layer in model.listModules() if self.make is not digits else ():
            if "Convolution" in layer.typename:
                layer.weight *= math.sqrt(6)  # Torch7's scale would let the signal die out
        shape = (batch or self.shape[0], *self.shape[1:])
        return model, np.random.default_rng(0).standard_normal(shape, np.float32)


NETWORKS = {
    "resnet18": Network(lambda: resnet([2, 2, 2, 2], False), (1, 3, 224, 224), 1.8),
    "resnet50": Network(lambda: resnet([3, 4, 6, 3], True), (1, 3, 224, 224), 1.3),
    "vgg16": Network(vgg16, (1, 3, 224, 224), 2),
    "style": Network(style, (1, 3, 512, 512), 2),
    "vgg_7": Network(vgg_7, (1, 3, 256, 256), 2),
    "enet": Network(enet, (1, 3, 512, 1024), 1),
    "openface": Network(openface, (1, 3, 96, 96), 1),
    "pix2pix": Network(pix2pix, (1, 3, 256, 256), 1),
    "densenet121": Network(densenet121, (1, 3, 224, 224), 1),
    "digits": Network(digits, (1, 1, 28, 28), 1),
    "digits256": Network(digits, (256, 1, 28, 28), 1),
}
