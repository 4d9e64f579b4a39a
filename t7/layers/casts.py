"""Layers that change a tensor's type, or its layout by the names of its axes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from t7.errors import T7Error
from t7.layers.containers import Container
from t7.layers.conventions import without_axis
from t7.layers.decorators import Decorator
from t7.layers.registry import layer
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.nested import map_nested
from t7.runtime.recording import FLOAT32, FLOAT64, current
from t7.runtime.sizes import require

_INTEGER_TYPES: dict[str | None, type] = {
    "torch.ByteTensor": np.uint8,
    "torch.CharTensor": np.int8,
    "torch.ShortTensor": np.int16,
    "torch.IntTensor": np.int32,
    "torch.LongTensor": np.int64,
}


@layer("nn.Copy")
class Copy(Module):
    """Gives its input in the model's floating type, or in an integer type.

    Shapes: any -> the same.
    outtype: a name such as "torch.LongTensor". Only those of integer types have an effect.
    intype, forceCopy, dontCast: have no effect.
    """

    output_role = "unchanged"
    dontCast: bool | None = None

    def __init__(
        self,
        intype: str | None = None,
        outtype: str | None = None,
        forceCopy: bool = False,
        dontCast: bool | None = None,
    ) -> None:
        self.dontCast = dontCast
        if outtype in _INTEGER_TYPES:
            self.rescue_state({"output": np.empty(0, _INTEGER_TYPES[outtype])})

    def rescue_state(self, stored: Mapping[Any, Any]) -> None:
        """Only the type of its output buffer tells what Torch7 copies to."""
        output = stored.get("output")
        if isinstance(output, np.ndarray) and output.dtype.kind != "f":
            self._set_fields({"output": np.empty(0, output.dtype)})

    def compute(self, input: Tensor) -> Tensor:
        output = self._fields().get("output")
        return input.astype(current().dtype if output is None else output.dtype)


@layer("nn.DontCast")
class DontCast(Decorator):
    """Runs `module`, which keeps its type when `float()` or `double()` changes the model's.

    Shapes: those of the module.
    castin: convert the input to `moduleType`, a name such as "torch.FloatTensor" that is by default
        the module's own.
    castout: convert the output to the model's type; as castin unless given.
    """

    _casts_children = False
    castin: bool | None = None
    castout: bool | None = None
    moduleType: str | None = None

    def __init__(
        self,
        module: Module,
        castin: bool | None = None,
        castout: bool | None = None,
        moduleType: str | None = None,
    ) -> None:
        super().__init__(module)
        self.castin, self.castout = castin, castin if castout is None else castout
        if (self.castin or self.castout) and moduleType is None:
            double = module._floating_type() == FLOAT64
            moduleType = "torch.DoubleTensor" if double else "torch.FloatTensor"
        self.moduleType = moduleType

    def compute(self, input: Any) -> Any:
        inner = FLOAT64 if "Double" in (self.moduleType or "") else FLOAT32
        output = super().compute(_cast(input, inner) if self.castin else input)
        return _cast(output, current().dtype) if self.castout else output


def _cast(tensors: Any, dtype: np.dtype) -> Any:
    return map_nested(lambda tensor: tensor.astype(dtype), tensors)


@layer("nn.Convert")
class Convert(Container):
    """Changes a tensor's layout, and gives it the model's floating type.

    Shapes: inputShape
        -> outputShape, which is the same unless given. Each has a letter for each dimension, as in
        "bchw" and "bf": b is the batch, and f flat features. "b*" is any layout.
    """

    inputShape: str = "b*"
    outputShape: str = "b*"

    def __init__(self, inputShape: str = "b*", outputShape: str | None = None) -> None:
        super().__init__()
        names = [
            name if "b" in name else f"b{name}" for name in (inputShape, outputShape or inputShape)
        ]
        require(names.count("b*") != 1, "both shapes or neither must be b*")
        self.inputShape, self.outputShape = names
        self.inputBatchDim, self.outputBatchDim = (name.index("b") + 1 for name in names)
        self.nInputDim, self.nOutputDim = (-1 if name == "b*" else len(name) for name in names)
        self.transposition = sorted(names[0]) == sorted(names[1]) or None

    def compute(self, input: Tensor) -> Tensor:
        x = input if input.dtype == current().dtype else input.astype(current().dtype)
        if self.inputShape == self.outputShape:
            return x
        if x.ndim >= len(self.inputShape):
            return self._convert_batch(x)
        batch = self._convert_batch(x.unsqueeze(self.inputShape.index("b")))
        return without_axis(batch, self.outputShape.index("b"))

    def _convert_batch(self, x: Tensor) -> Tensor:
        source, target = self.inputShape, self.outputShape
        if sorted(source) == sorted(target):
            return x.transpose(*map(source.index, target), *range(len(source), x.ndim))
        rows = x.swapaxes(0, source.index("b"))
        if (target == "bf" and source != "bt") or (target == "bt" and source == "b"):
            return rows.reshape(rows.shape[0], -1)
        if (
            target == "b"
            and x.ndim == 2
            and ("t" in source or ("f" in source and rows.shape[1] == 1))
        ):
            return rows.select(1, 0)
        raise T7Error(f"cannot convert shape {x.shape} from {source} to {target}")
