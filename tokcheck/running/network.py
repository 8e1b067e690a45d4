"""What a library or a server must offer so that a model can be run in it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokcheck.model.errors import UnsupportedError

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
# The divergence is taken over this many of the reference's likeliest tokens, with all others counted as one.
LIKELIEST = 64
# The layers' outputs are kept at every fourth position, since they are large.
LAYER_STEP = 4
# A logit beyond this rules a token out.
_MASKED = 1e4


class Scores(NamedTuple):
    """A model's prediction after each of some positions of one text."""

    positions: Integers
    top: Integers  # the likeliest token
    ids: Integers  # [position, token]
    logprobs: Floats  # of those tokens
    layers: Floats | None = None  # [layer, every `LAYER_STEP`th position, value]
    logit_size: float = 0.0  # the root mean square of the logits, which scales the noise of a quantized output matrix


class RunningNetwork(ABC):
    """A loaded model. An exception from the library is raised as `EncodeError`."""

    @abstractmethod
    def score(self, ids: Sequence[int], positions: Sequence[int], asked: Integers | None) -> Scores:
        """`asked` names the tokens to score at each position. Without it, the likeliest are scored.

        A server may leave positions out, and always scores its own likeliest tokens.
        """

    @abstractmethod
    def generate(self, ids: Sequence[int], most: int, stops: Collection[int]) -> list[int]:
        """Always takes the top token. The result includes the stop."""

    def embed(self, texts: Sequence[Sequence[int]]) -> list[Floats]:
        """For each text, the vector of every token. A runtime that pools them itself gives one row."""
        raise UnsupportedError("tokcheck cannot get embeddings from this runtime")


class LocalNetwork(RunningNetwork):
    """Runs in a child process, and sees all the logits."""

    # The precision in which the library computes, as the bits of an integer that is as exact.
    activation_bits = 16.0

    @abstractmethod
    def _forward(self, ids: Sequence[int], positions: Sequence[int]) -> tuple[Floats | list[Floats], list[Floats]]:
        """The logits at each of the positions, and each layer's output at them."""

    @abstractmethod
    def _top_tokens(self, ids: Sequence[int], most: int) -> Iterator[int]:
        """Continues the text for as long as it is asked to, which is at most `most` tokens."""

    def precision(self) -> float:
        return self.activation_bits

    def score(self, ids: Sequence[int], positions: Sequence[int], asked: Integers | None) -> Scores:
        logits, layers = self._forward(ids, positions)
        rows = [_scored(row, None if asked is None else asked[place]) for place, row in enumerate(logits)]
        top, chosen, logprobs = map(np.array, zip(*rows, strict=True))
        is_whole = layers and all(layer.shape == (len(positions), layers[0].shape[-1]) for layer in layers)
        kept = np.stack([layer[::LAYER_STEP] for layer in layers]) if is_whole else None
        size = float(np.median([np.sqrt(np.square(row[np.abs(row) < _MASKED]).mean()) for row in logits[::LAYER_STEP]]))
        return Scores(np.array(positions), top, chosen, logprobs, kept, size)

    def generate(self, ids: Sequence[int], most: int, stops: Collection[int]) -> list[int]:
        written = []
        for token in islice(self._top_tokens(ids, most), most):
            written.append(token)
            if token in stops:
                break
        return written


def _scored(logits: Floats, ids: Integers | None) -> tuple[int, Integers, Floats]:
    if ids is None:
        ids = np.argsort(-logits) if len(logits) <= LIKELIEST else np.argpartition(-logits, LIKELIEST)[:LIKELIEST]
    shifted = logits - logits.max()
    # The reference may have more rows than the candidate, for padding.
    picked = np.where(ids < len(logits), shifted.take(ids, mode="clip"), -np.inf)
    return int(logits.argmax()), ids, (picked - np.log(np.exp(shifted).sum(dtype=np.float64))).astype(np.float32)
