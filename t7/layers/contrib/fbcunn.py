"""fbcunn's containers, which spread a network over several GPUs."""

from typing import Self

from t7.layers.containers import Concat
from t7.layers.conventions import axis_of, items_of
from t7.layers.registry import layer
from t7.runtime import storage
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.sizes import require


@layer("nn.ModelParallel", init=False)
class ModelParallel(Concat):
    """Gives each module its own copy of the input, and joins their outputs.

    Shapes: any -> the modules' outputs, joined along `dimension`, which counts from 1.
    """

    def add(self, module: Module, gpuid: int | None = None) -> Self:
        return super().add(module)

    def compute(self, input: Tensor) -> Tensor:
        parts = items_of([module.call(input.copy()) for module in self.modules])
        return self.join(parts, axis_of(parts[0], self.dimension))


@layer("nn.DataParallel", init=False)
class DataParallel(Concat):
    """Gives each replica of a module an equal share of the batch, and joins their outputs.

    A file's replicas load as just the first of them where their weights agree, as they should.
    Shapes: (N, ...) -> (N, ...), where N is 1 or a multiple of the number of replicas.
    dimension: the batch's, counted from 1.
    """

    def add(self, module: Module, gpuid: int | None = None) -> Self:
        """Add a replica. It takes on the first one's weights and gradients."""
        if self.modules:
            names = {name for part in module.listModules() for name in part.parameter_names}
            module.share(self.modules[0], *names, *map(storage.gradient_name, names))
        return super().add(module)

    def compute(self, input: Tensor) -> Tensor:
        axis = axis_of(input, self.dimension)
        replicas = self.modules[:1] if input.shape[axis] == 1 else self.modules
        share, rest = input.shape[axis] // len(replicas), input.shape[axis] % len(replicas)
        require(rest == 0, f"cannot divide shape {input.shape} among {len(replicas)} replicas")
        parts = [r.call(input.narrow(axis, n * share, share)) for n, r in enumerate(replicas)]
        return self.join(items_of(parts), axis)
