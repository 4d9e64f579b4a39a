"""Element-Research's containers that run a module over the steps of a sequence."""

from typing import Any, Self

from t7.layers.containers import Container
from t7.layers.contrib.dpnn import ReverseTable
from t7.layers.conventions import indexable, items_of
from t7.layers.criteria.base import Criterion
from t7.layers.decorators import Decorator
from t7.layers.recurrent.cells import AbstractRecurrent, Recursor
from t7.layers.recurrent.sequences import SeqLSTM
from t7.layers.recurrent.state import (
    Remembering,
    call_with_states,
    layers_in_own_passes,
    recurrent_layers,
)
from t7.layers.recurrent.stateless import SeqReverseSequence
from t7.layers.registry import layer
from t7.layers.shapes import Transpose
from t7.layers.shorthand import branches, series
from t7.layers.table_arithmetic import CAddTable
from t7.layers.tables import JoinTable, ZipTable
from t7.runtime import functions as ops
from t7.runtime.module import Module
from t7.runtime.nested import map_nested
from t7.runtime.scanning import Steps, length_of, scan
from t7.runtime.sizes import require


def _stepping(module: Module) -> Module:
    return module if isinstance(module, AbstractRecurrent) else Recursor(module)


def _run(module: Module, steps: Steps, resume: bool) -> Any:
    apart = layers_in_own_passes(module)
    layers = [inner for inner in recurrent_layers(module) if inner not in apart]
    for inner in () if resume else apart:
        inner.keep(None)

    def step(input: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        return call_with_states(module, input, layers, states)

    def start(later: list[Any]) -> list[Any]:
        length = length_of(steps)
        triples = zip(layers, states, later, strict=True)
        return [state or layer.first_state(like, length) for layer, state, like in triples]

    states = [(resume and layer.recall()) or [] for layer in layers]
    outputs, last = scan(step, steps, states, start)
    for inner, state in zip(layers, last, strict=True):
        inner.keep(state or None)
    return outputs


@layer("nn.Sequencer", init=False)
class Sequencer(Remembering, Container):
    """Runs `module` on each step of a sequence, starting afresh unless told to `remember()`.

    Shapes: a table of steps -> a table of outputs; or (T, ...) -> (T, ...).
    """

    def __init__(self, module: Module) -> None:
        self.module = _stepping(module)
        self.modules = [self.module]

    def compute(self, input: Any) -> Any:
        return _run(self.get(1), input, self.hasMemory())


@layer("nn.Repeater", init=False)
class Repeater(Container):
    """Gives the same input to the recurrent `module` for `rho` steps, starting afresh at each call.

    Shapes: one step -> a table of rho outputs.
    """

    rho: int

    def __init__(self, module: Module, rho: int) -> None:
        self.module, self.rho = _stepping(module), rho
        self.modules = [self.module]

    def compute(self, input: Any) -> list[Any]:
        return _run(self.get(1), [input] * self.rho, resume=False)


@layer("nn.SequencerCriterion")
class SequencerCriterion(Criterion):
    """The sum of `criterion` over the steps of a sequence.

    Shapes: input and target are each a table of steps, or a tensor (T, ...) -> a number.
    sizeAverage: take the mean, not the sum.
    """

    child_names = ("criterion",)
    criterion: Criterion
    sizeAverage: bool = False

    def __post_init__(self) -> None:
        self.clones: list[Criterion] = []  # Torch7 fills it

    def loss(self, input: Any, target: Any) -> ops.Tensor:
        steps = indexable(input)
        pairs = zip(steps, items_of(indexable(target), len(steps)), strict=True)
        losses = ops.stack([self.criterion.call(list(pair)) for pair in pairs], 0)
        return losses.mean(0) if self.sizeAverage else losses.sum(0)


class Bidirectional(Container):
    def configure(self, forward: Module, backward: Module | None, merge: Module | int) -> None:
        self.forwardModule, self.backwardModule = forward, backward or forward.clone().reset()
        self.mergeModule = merge if isinstance(merge, Module) else JoinTable(1, merge)
        self.mergeSeq = Sequencer(self.mergeModule)

    def remember(self, mode: str = "both") -> Self:
        """As in Torch7, this does not reach the two directions: ask `fwdSeq` instead."""
        return self


@layer("nn.BiSequencer", init=False)
class BiSequencer(Bidirectional, Decorator):
    """Runs one module along a sequence and another against it, and merges their outputs by step.

    Shapes: a table of steps -> a table of as many outputs.
    forward, backward: the modules. The second is by default a copy of the first, drawn afresh.
    merge: a module that takes the pair, or a sample's number of dimensions to join on its first.
    """

    def __init__(
        self, forward: Module, backward: Module | None = None, merge: Module | int = 1
    ) -> None:
        self.configure(forward, backward, merge)
        self.fwdSeq, self.bwdSeq = Sequencer(forward), Sequencer(self.backwardModule)
        both = branches(self.fwdSeq, series(ReverseTable(), self.bwdSeq, ReverseTable()))
        self.module = series(both, ZipTable(), self.mergeSeq)
        self.modules = [self.module]


@layer("nn.BiSequencerLM", init=False)
class BiSequencerLM(Bidirectional):
    """A BiSequencer whose output sees the steps before and after its own, but not that one.

    Shapes: a table of two or more steps -> a table of as many outputs.
    forward, backward: the modules. The second is by default a copy of the first, drawn afresh.
    merge: a module that takes the pair, or a sample's number of dimensions to join on its first.
    """

    def __init__(
        self, forward: Module, backward: Module | None = None, merge: Module | int = 1
    ) -> None:
        self.configure(forward, backward, merge)
        self.fwdSeq, self.bwdSeq = (
            Sequencer(module) if isinstance(module, AbstractRecurrent) else module
            for module in (forward, self.backwardModule)
        )
        self._fwd, self._bwd = self.fwdSeq, series(ReverseTable(), self.bwdSeq, ReverseTable())
        self._merge = series(ZipTable(), self.mergeSeq)
        self.modules = [self._fwd, self._bwd, self._merge]

    def compute(self, input: Any) -> Any:
        require(len(items_of(input)) > 1, "expected a table of two or more steps")
        forward, backward, merge = self.modules
        past, future = forward.call(input[:-1]), backward.call(input[1:])
        return merge.call([[_zeros_like(past[0]), *past], [*future, _zeros_like(future[0])]])


def _zeros_like(step: Any) -> Any:
    return map_nested(lambda x: ops.full(x.shape, 0, x), step)


@layer("nn.SeqBRNN", init=False)
class SeqBRNN(Decorator):
    """Two SeqLSTMs, one along the sequence and one against it, with their outputs merged.

    Shapes: (T, N, inputDim) -> (T, N, hiddenDim), or with N before T if `batchFirst`.
    merge: a module that takes the pair of outputs; CAddTable unless given.
    """

    def __init__(
        self, inputDim: int, hiddenDim: int, batchFirst: bool = False, merge: Module | None = None
    ) -> None:
        self.forwardModule = SeqLSTM(inputDim, hiddenDim)
        self.backwardModule = SeqLSTM(inputDim, hiddenDim)
        self.merge, self.dim = merge or CAddTable(), 1
        backward = series(SeqReverseSequence(1), self.backwardModule, SeqReverseSequence(1))
        self.module = series(branches(self.forwardModule, backward), self.merge)
        if batchFirst:
            self.module.insert(Transpose([1, 2]), 1).add(Transpose([1, 2]))
        super().__init__(self.module)
