"""The ops along a sequence."""

import dataclasses
from typing import Any

from t7.backends.cpu.lowering.builder import Builder
from t7.backends.cpu.lowering.chain import Chain
from t7.backends.cpu.rules.base import Eagerly, Rule, rule
from t7.runtime.ops import recurrent
from t7.runtime.recording import Value


@rule(recurrent.Scan)
class Scan(Rule):
    """The step has a plan of its own."""

    eagerly = Eagerly.NEVER

    def serves(self, value: Value) -> bool:
        return True

    def lower(self, chain: Chain, op: recurrent.Scan, builder: Builder) -> None:
        node, varying = chain.nodes[0], op.states + op.sequences
        pairs = list(zip(op.step.inputs, node.inputs, strict=True))
        constants = {
            own: builder.constants[v] for own, v in pairs[varying:] if v in builder.constants
        }
        taken: Any = {own: value for own, value in pairs if own not in constants}
        plan = builder.plan(dataclasses.replace(op.step, inputs=list(taken), constants=constants))
        looping = dataclasses.replace(op, step=plan)
        builder.evaluate(node._replace(op=looping, inputs=list(taken.values())), "loop")


@rule(recurrent.RNN, recurrent.RNNGradient)
class RNN(Rule):
    ranks = ()
