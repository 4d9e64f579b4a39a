"""Pooling by sums: weighted, as in LeNet, or of powers."""

from t7.layers import arithmetic
from t7.layers.containers import Sequential
from t7.layers.pooling import SpatialAveragePooling
from t7.layers.registry import layer
from t7.layers.weighted import Weighted
from t7.runtime import functions as ops
from t7.runtime.functions import Tensor, Window


class SubSampling(Weighted):
    """Each window's sum, times its plane's weight, plus its plane's bias."""

    def subsample(self, planes: Tensor, window: Window) -> Tensor:
        count = len(self.weight)
        weight = ops.tensor(self.weight).reshape(count, 1, *[1] * len(window.size))
        filters = weight.expand(count, 1, *window.size)
        return ops.convolution(planes, filters, self.bias, window, groups=count)


@layer("nn.SpatialSubSampling")
class SpatialSubSampling(SubSampling):
    nInputPlane: int
    kW: int
    kH: int
    dW: int = 1
    dH: int = 1

    def __post_init__(self) -> None:
        self.initialise((self.nInputPlane,), self.nInputPlane, self.kW * self.kH)

    def compute(self, input: Tensor) -> Tensor:
        return self.subsample(input, Window.of((self.kH, self.kW), (self.dH, self.dW)))


@layer("nn.SpatialLPPooling", init=False)
class SpatialLPPooling(Sequential):
    """Runs its stored children, which differ with the age of the file."""

    kW: int
    kH: int
    dW: int
    dH: int

    def __init__(
        self,
        nInputPlane: int,
        pnorm: float,
        kW: int,
        kH: int,
        dW: int | None = None,
        dH: int | None = None,
    ) -> None:
        self.kW, self.kH, self.dW, self.dH = kW, kH, dW or kW, dH or kH
        power, root = (
            (arithmetic.Square(), arithmetic.Sqrt())
            if pnorm == 2
            else (arithmetic.Power(pnorm), arithmetic.Power(1 / pnorm))
        )
        mean = SpatialAveragePooling(kW, kH, self.dW, self.dH)
        self.modules = [power, mean, arithmetic.MulConstant(kW * kH), root]
