"""The language models of torch-rnn and char-rnn."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from t7.errors import T7Error
from t7.layers.containers import Sequential
from t7.layers.dropout import Dropout
from t7.layers.indexing import OneHot
from t7.layers.linear import Linear
from t7.layers.lookup import LookupTable
from t7.layers.normalization import BatchNormalization
from t7.layers.recurrent.sequences import TorchRnnLSTM, VanillaRNN
from t7.layers.registry import layer
from t7.layers.shapes import View
from t7.layers.shorthand import series
from t7.runtime.functions import Tensor
from t7.runtime.module import Module
from t7.runtime.recording import current
from t7.runtime.sizes import require


@layer("OneHot")
class CharRnnOneHot(OneHot):
    """char-rnn's OneHot: each 1-based token becomes zeros with a 1 at that position.

    Shapes: (...) -> (..., outputSize).
    """


def _views() -> tuple[View, View]:
    """Into rows and back. Their sizes are set from each input."""
    return View(1, 1, -1).setNumInputDims(3), View(1, -1).setNumInputDims(2)


class OverSteps(Module):
    """Runs `net` on samples by steps. Its Views make a row of each step, or undo that."""

    child_names = ("net",)
    net: Sequential

    def views(self) -> tuple[list[Module], list[Module]]:
        raise NotImplementedError

    def compute(self, input: Tensor) -> Tensor:
        require(input.ndim >= 2, f"expected a batch of sequences, got shape {input.shape}")
        (samples, steps), (into_rows, from_rows) = input.shape[:2], self.views()
        run = current().run  # so that `net` and its Views have outputs, and hooks, of their own

        def through_net(_: Module, x: Tensor) -> Tensor:
            for module in self.net.modules:
                if module in into_rows:
                    x = run(module, x, lambda _, x: x.view(samples * steps, -1))
                elif module in from_rows:
                    x = run(module, x, lambda _, x: x.view(samples, steps, -1))
                else:
                    x = module.call(x)
            return x

        return run(self.net, input, through_net)


@layer("nn.TemporalAdapter", init=False)
class TemporalAdapter(OverSteps):
    """Applies `module`, which takes a batch of rows, to every step of every sequence.

    Shapes: (N, T, D) -> (N, T, D'), where the module takes (N * T, D) to (N * T, D').
    """

    def __init__(self, module: Module) -> None:
        self.view_in, self.view_out = _views()
        self.net = series(self.view_in, module, self.view_out)

    def views(self) -> tuple[list[Module], list[Module]]:
        return [self.view_in], [self.view_out]


@layer("nn.LanguageModel", when=lambda fields: "view1" in fields, init=False)
class LanguageModel(OverSteps):
    """torch-rnn's model: an embedding, recurrent layers that keep their state, and a Linear.

    Shapes: 1-based tokens (N, T) -> scores (N, T, len(idx_to_token)).
    kwargs, options: torch-rnn's settings, as a dict or as keywords. They are `idx_to_token` (the
        vocabulary), `model_type` ("lstm" or "rnn"), `wordvec_size`, `rnn_size`, `num_layers` and,
        optionally, `dropout` (a probability) and `batchnorm` (0 or 1).
    """

    def __init__(self, kwargs: Mapping[str, Any] | None = None, **options: Any) -> None:
        self._configure(**{**(kwargs or {}), **options})
        self.net = series(LookupTable(self.vocab_size, self.wordvec_dim))
        self.rnns: list[Module] = []
        self.bn_view_in: list[Module] = []
        self.bn_view_out: list[Module] = []
        for index in range(self.num_layers):
            self._add_layer(self.rnn_size if index else self.wordvec_dim)
        self.view1, self.view2 = _views()
        self.net.add(self.view1).add(Linear(self.rnn_size, self.vocab_size)).add(self.view2)

    def _configure(
        self,
        idx_to_token: Sequence[str],
        model_type: str,
        wordvec_size: int,
        rnn_size: int,
        num_layers: int,
        dropout: float = 0,
        batchnorm: int = 0,
        **training_options: Any,  # torch-rnn passes all of its command line
    ) -> None:
        if model_type not in ("lstm", "rnn"):
            raise T7Error(f'model_type must be "lstm" or "rnn", not {model_type!r}')
        self.idx_to_token, self.vocab_size = list(idx_to_token), len(idx_to_token)
        self.token_to_idx = {token: index for index, token in enumerate(idx_to_token, 1)}
        self.model_type, self.wordvec_dim, self.rnn_size = model_type, wordvec_size, rnn_size
        self.num_layers, self.dropout, self.batchnorm = num_layers, dropout, batchnorm

    def _add_layer(self, inputs: int) -> None:
        kind = TorchRnnLSTM if self.model_type == "lstm" else VanillaRNN
        self.rnns.append(kind(inputs, self.rnn_size).remember())
        self.net.add(self.rnns[-1])
        if self.batchnorm == 1:
            into_rows, from_rows = _views()
            self.bn_view_in.append(into_rows)
            self.bn_view_out.append(from_rows)
            self.net.add(into_rows).add(BatchNormalization(self.rnn_size)).add(from_rows)
        if self.dropout > 0:
            self.net.add(Dropout(self.dropout))

    def views(self) -> tuple[list[Module], list[Module]]:
        into_rows, from_rows = (vars(self).get(f"bn_view_{end}", ()) for end in ("in", "out"))
        return [self.view1, *into_rows], [self.view2, *from_rows]

    def resetStates(self) -> Self:
        return self.forget()
