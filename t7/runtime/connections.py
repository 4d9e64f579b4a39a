"""Which input planes each output plane of a sparse convolution reads."""

from dataclasses import dataclass
from typing import Self

import numpy as np

UNUSED = -1  # in place of a connection's number


@dataclass(frozen=True)
class Connections:
    """Pairs of a source and a target plane, in the order of their kernels."""

    inputs: int
    outputs: int
    _pairs: bytes  # unlike an array, these can be hashed and compared

    @classmethod
    def of(cls, inputs: int, outputs: int, sources: np.ndarray, targets: np.ndarray) -> Self:
        return cls(inputs, outputs, np.array([sources, targets], np.int64).tobytes())

    @classmethod
    def in_groups(cls, groups: int, outputs: int, inputs: int) -> Self:
        """Those of a grouped convolution, with so many planes in each group."""
        group, output, input = np.indices((groups, outputs, inputs)).reshape(3, -1)
        pairs = group * inputs + input, group * outputs + output
        return cls.of(groups * inputs, groups * outputs, *pairs)

    @property
    def sources(self) -> np.ndarray:
        return np.frombuffer(self._pairs, np.int64).reshape(2, -1)[0]

    @property
    def targets(self) -> np.ndarray:
        return np.frombuffer(self._pairs, np.int64).reshape(2, -1)[1]

    @property
    def count(self) -> int:
        return len(self.sources)

    def reversed(self) -> Self:
        return self.of(self.outputs, self.inputs, self.targets, self.sources)

    def by_target(self) -> np.ndarray:
        """The connections' numbers as (outputs, slots), in the order of their sources."""
        order = np.lexsort((self.sources, self.targets))
        targets = self.targets[order]
        slots = np.arange(len(order)) - np.searchsorted(targets, targets)
        numbers = np.full((self.outputs, slots.max() + 1), UNUSED)
        numbers[targets, slots] = order
        return numbers

    def dense(self, kernels: np.ndarray) -> np.ndarray:
        """(connections, 1, *window) kernels as (outputs, inputs, *window), with zeros elsewhere."""
        filters = np.zeros((self.outputs, self.inputs, *kernels.shape[2:]), kernels.dtype)
        np.add.at(filters, (self.targets, self.sources), kernels[:, 0])
        return filters

    def __repr__(self) -> str:
        return f"{self.count} connections"
