"""DenseNet's memory-saving layer."""

from collections.abc import Mapping
from typing import Any

from t7.layers.activations import ReLU
from t7.layers.containers import Container, Sequential
from t7.layers.conventions import items_of
from t7.layers.convolution import SpatialConvolution
from t7.layers.normalization import SpatialBatchNormalization
from t7.layers.registry import layer
from t7.runtime import functions as ops


@layer("nn.DenseConnectLayerCustom", init=False)
class DenseConnectLayerCustom(Container):
    """A DenseNet layer: joins its feature maps, then batch normalisation, ReLU and convolution.

    Shapes: (N, C, H, W), or a table of those with `nChannels` planes in all
        -> a table of them and a new (N, growthRate, H, W).
    opt: a dict of "growthRate" and, to put a 1x1 convolution before the 3x3, "bottleneck".
    """

    def __init__(self, nChannels: int, opt: Mapping[str, Any]) -> None:
        growth = opt["growthRate"]
        self.opt, self.train = dict(opt), True
        self.net1 = Sequential().add(SpatialBatchNormalization(nChannels)).add(ReLU(True))
        self.net2 = Sequential()
        if opt.get("bottleneck"):
            self.net2.add(SpatialConvolution(nChannels, 4 * growth, 1, 1))
            nChannels = 4 * growth
            self.net2.add(SpatialBatchNormalization(nChannels)).add(ReLU(True))
        self.net2.add(SpatialConvolution(nChannels, growth, 3, 3, 1, 1, 1, 1))
        self.modules = [self.net1, self.net2]

    def compute(self, input: Any) -> list[Any]:
        features = items_of(input) if isinstance(input, list) else [input]
        normalise, convolve = self.modules
        return [*features, convolve.call(normalise.call(ops.concatenate(features, 1)))]
