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
    """Takes feature maps, and gives them back with new ones computed from them all."""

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
