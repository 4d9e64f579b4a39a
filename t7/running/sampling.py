"""`t7.TextModel`: text from the checkpoints of char-rnn and torch-rnn."""

import codecs
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np

from t7.backends import prepare
from t7.errors import T7Error
from t7.files import naming
from t7.layers.nngraph import gModule
from t7.layers.recurrent.language import LanguageModel
from t7.layers.recurrent.state import WithState, recurrent_layers
from t7.layers.unknown import require_known
from t7.loaders.checkpoints import find_network
from t7.loaders.loading import read_checkpoint
from t7.loaders.modules.building import Skipped
from t7.runtime import random
from t7.runtime.module import Module

DEFAULT_LENGTH = 500

_SPELT_BYTE = re.compile(r"\[(12[89]|1[3-9]\d|2[0-4]\d|25[0-5])\]")  # torch-rnn's, above ASCII


class TextModel:
    """Continues a text, with a checkpoint of char-rnn or torch-rnn. See docs/running.md."""

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        key: str | None = None,
        skipped: Skipped | None = None,
        device: str | None = None,
        tf32: bool = False,
    ) -> None:
        checkpoint = read_checkpoint(path, skipped)
        with naming(path):
            step, self._start, self._vocabulary = _stepwise(checkpoint, key)
        self._step = prepare(step, device, tf32=tf32, compiled=True)

    def sample(
        self,
        prompt: str = "",
        length: int = DEFAULT_LENGTH,
        temperature: float = 1,
        seed: int | None = None,
    ) -> str:
        """The prompt, and `length` tokens after it. At temperature 0, each is the likeliest."""
        return "".join(self.stream(prompt, length, temperature, seed))

    def stream(
        self,
        prompt: str = "",
        length: int = DEFAULT_LENGTH,
        temperature: float = 1,
        seed: int | None = None,
    ) -> Iterator[str]:
        """`sample`, a piece at a time."""
        if not 0 <= temperature < math.inf:
            raise T7Error(f"the temperature must be 0 or more, not {temperature}")
        if length < 0:
            raise T7Error(f"the length must be 0 or more, not {length}")
        generator = random.generator() if seed is None else np.random.default_rng(seed)
        tokens = self._tokens(self._vocabulary.encode(prompt), length, temperature, generator)
        return self._vocabulary.decode(tokens)

    def _tokens(
        self, prompt: list[int], length: int, temperature: float, generator: np.random.Generator
    ) -> Iterator[int]:
        state, count = self._start, len(self._vocabulary.tokens)
        scores = np.zeros(count)  # with no prompt, any token may be the first
        for position in range(len(prompt) + length):
            if position < len(prompt):
                token = prompt[position]
            else:  # the largest score after adding Gumbel noise is a draw from the softmax
                token = int(np.argmax(scores + temperature * generator.gumbel(size=count)))
            output, state = self._step([np.full((1, 1), token + 1, np.float32), state])
            scores = output.ravel()
            if scores.size != count:
                raise T7Error(f"the model gives {scores.size} scores for its {count} tokens")
            if np.isnan(scores).any():
                raise T7Error("the model gives NaN: its training has probably diverged")
            yield token


class Vocabulary:
    """Tokens as bytes. One may be a byte of a character, a character or a word."""

    def __init__(self, tokens: Sequence[Any]) -> None:
        if not tokens or not all(isinstance(token, str) and token for token in tokens):
            raise T7Error("its vocabulary is not a list of characters or words")
        self.tokens = list(map(_bytes_of, tokens))
        words = sum(len(token) > 1 and token.isalpha() for token in tokens)
        self._is_of_words = 2 * words > len(tokens) and " " not in tokens

    def encode(self, text: str) -> list[int]:
        """The position of each token, taking the longest that fits."""
        positions = {token: position for position, token in enumerate(self.tokens)}
        longest = b"|".join(map(re.escape, sorted(positions, key=len, reverse=True)))
        pattern = (
            rb"\w[\w\x80-\xff']*|[\x80-\xff][\w\x80-\xff']*|[^ ]"
            if self._is_of_words
            else longest + b"|."
        )
        encoded, found = text.encode(errors="surrogateescape"), []
        for match in re.finditer(pattern, encoded, re.DOTALL):
            if match[0] not in positions:
                at = len(encoded[: match.start()].decode(errors="ignore"))
                missing = (
                    match[0].decode(errors="replace") if self._is_of_words else text[at : at + 1]
                )
                known = b" ".join(sorted(positions)[:200]).decode(errors="ignore")
                raise T7Error(
                    f"the prompt has {missing!r}, which the model never saw", f"it knows: {known}"
                )
            found.append(positions[match[0]])
        return found

    def decode(self, positions: Iterator[int]) -> Iterator[str]:
        """Text as soon as its bytes are whole. Bytes that are no UTF-8 become U+FFFD."""
        decoder, last = codecs.getincrementaldecoder("utf-8")("replace"), b"\n"
        for token in (self.tokens[position] for position in positions):
            is_spaced = self._is_of_words and last != b"\n" and token not in b"\n.,;:!?"
            yield decoder.decode(b" " * is_spaced + token)
            last = token
        yield decoder.decode(b"", final=True)


def _bytes_of(token: str) -> bytes:
    spelt = _SPELT_BYTE.fullmatch(token)
    return bytes([int(spelt[1])]) if spelt else token.encode(errors="surrogateescape")


class _CharRnnStep(Module):
    """From [token, states] to [scores, states].

    The first checkpoints keep the embedding and the softmax outside the recurrent network.
    """

    child_names = ("embed", "rnn", "softmax")
    rnn: gModule
    embed: Module | None = None
    softmax: Module | None = None

    def compute(self, input: Any) -> Any:
        token, states = input[0].reshape(1), input[1]
        outputs = self.rnn.call([self.embed.call(token) if self.embed else token, *states])
        outputs = outputs if isinstance(outputs, list) else [outputs]
        scores = self.softmax.call(outputs[-1]) if self.softmax else outputs[-1]
        return [scores, outputs[: len(states)]]


def _stepwise(checkpoint: Any, key: str | None) -> tuple[Module, Any, Vocabulary]:
    """A module that takes one token and a state, the state to start from, and the tokens."""
    match checkpoint:
        case {"protos": {"rnn": gModule() as rnn} as protos, "vocab": dict(vocab)} if key in (
            None,
            "protos.rnn",
        ):
            parts = {name: protos.get(name) for name in _CharRnnStep.child_names}
            for part in filter(None, parts.values()):
                require_known(part)
            zeros = np.zeros((1, _state_width(checkpoint)), np.float32)
            step = _CharRnnStep._from_fields(parts).float().evaluate()
            return step, [zeros] * (rnn.nInputs - 1), Vocabulary(_in_order(vocab))
    model = find_network(checkpoint, key)[1]
    require_known(model)
    if not isinstance(model, LanguageModel):
        raise T7Error("this is no text model: it is a checkpoint of neither char-rnn nor torch-rnn")
    model.float().evaluate().remember().forget()
    start: list[Any] = [[] for _ in recurrent_layers(model)]
    vocabulary = Vocabulary(vars(model).get("idx_to_token", ()))
    return WithState(model), start, vocabulary


def _state_width(checkpoint: Mapping[str, Any]) -> int:
    match checkpoint:
        case {"opt": {"rnn_size": int(width)}} if 0 < width < 2**20:
            return width
    raise T7Error("it lacks opt.rnn_size, the size of the model's state")


def _in_order(vocab: Mapping[Any, Any]) -> list[Any]:
    tokens = {index: token for token, index in vocab.items() if isinstance(index, int)}
    return [tokens.get(index) for index in range(1, len(vocab) + 1)]
