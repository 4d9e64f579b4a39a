"""An op together with the pointwise ops that its kernel applies on the way out."""

import dataclasses
import enum
from dataclasses import dataclass, field
from typing import Any

from t7.backends.cpu.kernels.epilogue import Epilogue
from t7.runtime.graph import Node
from t7.runtime.recording import Value


class Fusable(enum.Flag):
    """What may still join a chain, in the order in which kernels apply it."""

    NOTHING = 0
    POOL = enum.auto()  # the largest of each 2x2
    AFFINE = enum.auto()  # a scale and a bias for each channel
    RESIDUAL = enum.auto()
    ACTIVATION = enum.auto()  # ReLU, ELU, tanh and their kin

    EPILOGUE = AFFINE | RESIDUAL | ACTIVATION


@dataclass
class Chain:
    """epilogue(pool(head(source))). A method gives False if the kernel cannot do it."""

    source: Any  # a Value, unless the head takes none
    head: Node | None  # None changes nothing
    accepts: Fusable
    nodes: list[Node] = field(default_factory=list)
    is_pooled: bool = False
    decides: bool = False  # where values go, so it must round exactly as eager mode does
    epilogue: Epilogue = field(default_factory=Epilogue)  # in float64 until it is lowered
    residual: Value | None = None

    @property
    def result(self) -> Value:
        return self.nodes[-1].result

    def pool(self) -> bool:
        """The pool may pass the epilogue so far only if that keeps the order of values."""
        if Fusable.POOL not in self.accepts or not self.epilogue.keeps_order:
            return False
        self.is_pooled, self.accepts = True, self.accepts & ~Fusable.POOL
        return True

    def scale(self, scale: Any, bias: Any) -> bool:
        if Fusable.AFFINE not in self.accepts:
            return False
        scale, bias = self.epilogue.scale * scale, self.epilogue.bias * scale + bias
        self.epilogue = dataclasses.replace(self.epilogue, scale=scale, bias=bias)
        return True

    def add(self, residual: Value) -> bool:
        if Fusable.RESIDUAL not in self.accepts:
            return False
        self.residual = residual
        self.accepts &= Fusable.ACTIVATION
        return True

    def activate(self, **fields: Any) -> bool:
        if Fusable.ACTIVATION not in self.accepts:
            return False
        self.epilogue = dataclasses.replace(self.epilogue, **fields)
        self.accepts &= Fusable.POOL
        return True
