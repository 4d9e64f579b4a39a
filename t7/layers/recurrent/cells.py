"""Element-Research's recurrent modules, which take one step of a sequence at each call."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from t7.errors import T7Error
from t7.layers.activations import Sigmoid, Tanh
from t7.layers.arithmetic import Add, CMul
from t7.layers.containers import Container, ParallelTable
from t7.layers.conventions import items_of
from t7.layers.dropout import Dropout
from t7.layers.linear import Linear
from t7.layers.recurrent.state import Stateful, is_filled
from t7.layers.recurrent.stateless import LinearNoBias, MaskZero, SAdd, TrimZero, batch_shape
from t7.layers.registry import Fields, layer
from t7.layers.shapes import Narrow
from t7.layers.shorthand import added, branches, item, multiplied, series
from t7.layers.table_arithmetic import CAddTable
from t7.layers.tables import JoinTable
from t7.runtime import functions as ops
from t7.runtime.module import Module
from t7.runtime.nested import leaves
from t7.runtime.recording import current
from t7.runtime.sizes import Shape, Size

# Torch7's list of each part of a state by step, and the field where users put its first value.
_OUTPUT, _CELL = ("outputs", "userPrevOutput"), ("cells", "userPrevCell")


class AbstractRecurrent(Stateful, Container):
    """Its child maps the input and the state to the next state, whose first part is the output."""

    parts: ClassVar[tuple[tuple[str, str], ...]] = (_OUTPUT,)
    rho: int = 9999  # gradients here always go back through the whole of a Sequencer's input

    def __init__(self, recurrentModule: Module, rho: int) -> None:
        self.modules, self.recurrentModule, self.rho = [recurrentModule], recurrentModule, rho

    def maskZero(self, nInputDim: int) -> Self:
        """Let a step of zeros end a sample's sequence."""
        self[0] = self.recurrentModule = MaskZero(self[0], nInputDim)
        return self

    def trimZero(self, nInputDim: int) -> Self:
        self[0] = self.recurrentModule = TrimZero(self[0], nInputDim)
        return self

    def zero_state(self, input: Any) -> Any:
        return ops.full((*batch_shape(input, 1), self.outputSize), 0, next(leaves(input)))

    def previous(self, input: Any) -> list[Any]:
        starts: list[Any] = [vars(self).get(user) for _, user in self.parts]
        return self.recall() or [
            ops.tensor(start) if is_filled(start) else self.zero_state(input) for start in starts
        ]

    def first_state(self, like: list[Any], length: Size) -> list[Any]:
        starts: list[Any] = [self._peek().get(user) for _, user in self.parts]
        pairs = zip(starts, super().first_state(like, length), strict=False)
        return [ops.tensor(start) if is_filled(start) else zeros for start, zeros in pairs]

    def compute(self, input: Any) -> Any:
        result = self.get(1).call([input, *self.previous(input)])
        state = [result] if len(self.parts) == 1 else items_of(result, len(self.parts))
        self.keep(state)
        return state[0]

    def recall(self) -> list[Any] | None:
        state = super().recall()
        if state is not None:
            current().notes[id(AbstractRecurrent)] = "this pass had a step before it"
        return state

    def backward(self, input: Any, gradOutput: Any, scale: float = 1) -> Any:
        self._refuse_earlier_step()
        return super().backward(input, gradOutput, scale)

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self._refuse_earlier_step()
        return super().updateGradInput(input, gradOutput)

    def _refuse_earlier_step(self) -> None:
        tape = self._call.tape if self._call else None
        if tape and tape.backward_passes and id(AbstractRecurrent) in tape.notes:
            raise T7Error(
                "backward reaches only the last step of a recurrent module: to go back through "
                "time, put the module in a Sequencer and give that the whole sequence"
            )

    def rescue_state(self, stored: Fields) -> None:
        last = int(stored.get("step", 1)) - 1
        state = [_at_step(stored.get(history), last) for history, _ in self.parts]
        if last and state and all(map(is_filled, state)):
            self.state = state

    def write_state(self, fields: dict[Any, Any], dtype: np.dtype) -> None:
        fields |= self.step_modules()
        for (history, _), last in zip(
            self.parts, self.take_state(fields, dtype) or (), strict=False
        ):
            fields |= {history: [last], "step": 2}

    def step_modules(self) -> dict[str, Any]:
        """The fields that Torch7 runs."""
        return {"recurrentModule": self[0], "sharedClones": [self[0]]}


def _at_step(history: Any, step: int) -> Any:
    """Torch7 drops old steps, so the table may be a list or not."""
    return (dict(enumerate(history, 1)) if isinstance(history, list) else history or {}).get(step)


@layer("nn.Recursor", init=False)
class Recursor(AbstractRecurrent):
    """Lets any module take one step at each call. Only recurrent modules inside it have a state.

    Shapes: those of `module`, which is run on each step.
    rho: Torch7's limit on the steps that a gradient goes back; stored, but not applied.
    """

    parts, _has_state = (), False

    def __init__(self, module: Module, rho: int = 9999999) -> None:
        super().__init__(module, rho)
        self.module = module

    def compute(self, input: Any) -> Any:
        return self.get(1).call(input)


@layer("nn.Recurrence", init=False)
class Recurrence(AbstractRecurrent):
    """One step of a recurrence: output = recurrentModule([input, last output]), from zeros.

    Shapes: one step -> ([N,] *outputSize).
    outputSize: a sample's output size or sizes, or a list of those for a table of outputs.
    nInputDim: the dimensions of one input sample, which tells a batch from a sample.
    rho: Torch7's limit on the steps that a gradient goes back; stored, but not applied.
    """

    def __init__(
        self, recurrentModule: Module, outputSize: Any, nInputDim: int, rho: int = 9999
    ) -> None:
        super().__init__(recurrentModule, rho)
        self.module, self.nInputDim = recurrentModule, nInputDim
        self.outputSize = [outputSize] if isinstance(outputSize, int) else list(outputSize)

    def zero_state(self, input: Any) -> Any:
        return _zeros(self.outputSize, batch_shape(input, self.nInputDim), next(leaves(input)))


def _zeros(sizes: Any, batch: Shape, like: ops.Tensor) -> Any:
    if np.ndim(sizes[0]):
        return [_zeros(inner, batch, like) for inner in sizes]
    return ops.full((*batch, *map(int, sizes)), 0, like)


@layer("nn.Recurrent", init=False)
class Recurrent(AbstractRecurrent):
    """One step of a simple recurrent network: transfer(merge([input(x), feedback(last output)])).

    The first step gives transfer(start(input(x))).
    Shapes: one step, as `input` takes it -> what `transfer` gives.
    start: a module, or the size of a learned bias. input, feedback: modules.
    transfer: Sigmoid unless given. merge: CAddTable unless given.
    rho: Torch7's limit on the steps that a gradient goes back; stored, but not applied.
    """

    def __init__(
        self,
        start: Module | int | Sequence[int],
        input: Module,
        feedback: Module,
        transfer: Module | None = None,
        rho: int = 99999,
        merge: Module | None = None,
    ) -> None:
        self.startModule = start if isinstance(start, Module) else Add(start)
        self.inputModule, self.feedbackModule, self.rho = input, feedback, rho
        self.transferModule, self.mergeModule = transfer or Sigmoid(), merge or CAddTable()
        self.modules = [self.startModule, input, feedback, self.transferModule, self.mergeModule]

    def compute(self, input: Any) -> Any:
        start, enter, feedback, transfer, merge = self.modules
        state, entered = self.recall(), enter.call(input)
        last, *is_first = state or [None]
        if last is None:
            merged = start.call(entered)
        elif is_first:
            later = merge.call([entered.copy(), feedback.call(last)])
            merged = ops.where(is_first[0], start.call(entered), later)
        else:
            merged = merge.call([entered, feedback.call(last)])
        output = transfer.call(merged)
        self.keep([output, *(flag * 0 for flag in is_first)])
        return output

    def first_state(self, like: list[Any], length: Size) -> list[Any]:
        """Where the length is free, the state says whether this step is the first."""
        if isinstance(length, int) or not like:
            return []
        (zeros,) = Stateful.first_state(self, like, length)
        return [zeros, ops.full((), 1, next(leaves(zeros)))]

    def maskZero(self, nInputDim: int) -> Self:
        raise T7Error("a Recurrent cannot be masked, as its first step differs: use a Recurrence")

    trimZero = maskZero

    def step_modules(self) -> dict[str, Any]:
        start, enter, feedback, transfer, merge = self.modules
        return {
            "initialModule": series(enter, start, transfer),
            "recurrentModule": series(ParallelTable().add(enter).add(feedback), merge, transfer),
            # Torch7 then copies the modules for each later step, and leaves the first its own.
            "sharedClones": {},
            "rmInSharedClones": True,
        }


class Gated(AbstractRecurrent):
    """A cell that builds its own child, which takes {input, last output} and perhaps a cell."""

    inputSize: int
    outputSize: int
    p: float = 0
    mono: bool = False

    def configure(self, inputSize: int, outputSize: int | None, p: float, mono: bool) -> None:
        self.inputSize, self.outputSize = inputSize, outputSize or inputSize
        self.p, self.mono = p, mono

    def projection(self, kind: Callable[[int, int], Module], inputs: int, gates: int) -> Module:
        """With dropout, each gate has a mask of its own."""
        if not self.p:
            return kind(inputs, gates * self.outputSize)
        each = [series(self._dropout(), kind(inputs, self.outputSize)) for _ in range(gates)]
        return series(branches(*each), JoinTable(1, 1))

    def _dropout(self) -> Dropout:
        dropout = Dropout(self.p)
        dropout.lazy, dropout.mono = True, self.mono
        return dropout

    def projections(self, gates: int) -> tuple[Module, Module]:
        """From the input, and from the last output."""
        from_input = self.projection(Linear, self.inputSize, gates)
        return from_input, self.projection(LinearNoBias, self.outputSize, gates)

    def block(self, table_index: int, position: int, *then: Module) -> Module:
        """One of the gates that lie side by side in an item of a table."""
        return item(table_index, Narrow(-1, position * self.outputSize + 1, self.outputSize), *then)


@layer("nn.LSTM", init=False)
class LSTM(Gated):
    """One step of Element-Research's LSTM: c = f * c + i * tanh(W x + U h + b), h = o * tanh(c).

    Each gate i, f and o is a sigmoid of x and the last h. The state lasts until `forget()`.
    Shapes: ([N,] inputSize) -> ([N,] outputSize), which is inputSize unless given.
    cell2gate: let the gates see the cell too (peepholes).
    p: the probability of dropout before each gate's weights. mono: is stored on each Dropout.
    rho: Torch7's limit on the steps that a gradient goes back; stored, but not applied.
    """

    parts = _OUTPUT, _CELL

    def __init__(
        self,
        inputSize: int,
        outputSize: int | None = None,
        rho: int = 9999,
        cell2gate: bool = True,
        p: float = 0,
        mono: bool = False,
    ) -> None:
        self.configure(inputSize, outputSize, p, mono)
        self.cell2gate = cell2gate
        super().__init__(self.build(), rho)

    def build(self) -> Module:
        self.forgetGate, self.inputGate = self._gate(Sigmoid()), self._gate(Sigmoid())
        self.hiddenLayer, self.outputGate = (
            self._gate(Tanh(), sees_cell=False),
            self._gate(Sigmoid()),
        )
        cell = added(
            multiplied(self.forgetGate, item(3)), multiplied(self.inputGate, self.hiddenLayer)
        )
        output = multiplied(self.outputGate, item(3, Tanh()))
        return series(branches(item(1), item(2), cell), branches(output, item(3)))

    def _gate(self, transfer: Module, sees_cell: bool = True) -> Module:
        from_input, from_output = self.projections(1)
        peephole = [item(3, CMul(self.outputSize))] if sees_cell and self.cell2gate else []
        return added(item(1, from_input), item(2, from_output), *peephole).add(transfer)


@layer("nn.FastLSTM", init=False)
class FastLSTM(LSTM):
    """One step of an LSTM without peepholes, with one matrix for all the gates.

    They lie in the order input, candidate, forget, output. The state lasts until `forget()`.
    Shapes: ([N,] inputSize) -> ([N,] outputSize), which is inputSize unless given.
    eps, momentum, affine: only stored, since this constructor builds no batch normalisation.
    p: the probability of dropout before each gate's weights. mono: is stored on each Dropout.
    rho: Torch7's limit on the steps that a gradient goes back; stored, but not applied.
    """

    def __init__(
        self,
        inputSize: int,
        outputSize: int | None = None,
        rho: int = 9999,
        eps: float | None = None,
        momentum: float | None = None,
        affine: bool = True,
        p: float = 0,
        mono: bool = False,
    ) -> None:
        self.eps, self.momentum, self.affine = eps, momentum, affine
        super().__init__(inputSize, outputSize, rho, p=p, mono=mono)

    def build(self) -> Module:
        self.i2g, self.o2g = self.projections(4)
        admit, retain, emit = (self.block(1, position, Sigmoid()) for position in (0, 2, 3))
        cell = added(multiplied(admit, self.block(1, 1, Tanh())), multiplied(retain, item(2)))
        return series(
            branches(added(item(1, self.i2g), item(2, self.o2g)), item(3)),
            branches(emit, cell),
            branches(multiplied(item(1), item(2, Tanh())), item(2)),
        )


@layer("nn.GRU", init=False)
class GRU(Gated):
    """One step of a gated recurrent unit: h = z * h + (1 - z) * tanh(W x + U (r * h) + b).

    The gates r and z are sigmoids of x and the last h. The state lasts until `forget()`.
    Shapes: ([N,] inputSize) -> ([N,] outputSize).
    p: the probability of dropout before each gate's weights. mono: is stored on each Dropout.
    rho: Torch7's limit on the steps that a gradient goes back; stored, but not applied.
    """

    def __init__(
        self, inputSize: int, outputSize: int, rho: int = 9999, p: float = 0, mono: bool = False
    ) -> None:
        self.configure(inputSize, outputSize, p, mono)
        self.i2g, self.o2g = self.projections(2)
        gates = added(item(1, self.i2g), item(2, self.o2g)).add(Sigmoid())
        from_input, from_output = self.projections(1)
        reset = multiplied(self.block(3, 0), item(2)).add(from_output)
        candidate = added(item(1, from_input), reset).add(Tanh())
        output = added(
            multiplied(candidate, self.block(3, 1, SAdd(-1, True))),
            multiplied(self.block(3, 1), item(2)),
        )
        super().__init__(series(branches(item(1), item(2), gates), output), rho)
