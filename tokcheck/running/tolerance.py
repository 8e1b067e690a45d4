"""What quantizing should cost. docs/contributing/measurements.md has the figures behind these numbers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import inf, log
from typing import NamedTuple

from tokcheck.model.computation import Answer
from tokcheck.runtimes.network.names import embedding_of, layer_of, output_of, weights_in
from tokcheck.runtimes.network.precision import UNKNOWN_BITS, bits_of
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.servers.runtime import server_of

_USUAL_OUTPUT_BITS = 6.0  # for a server, which does not say
# Below this many bits a small model can be healthy and still write nonsense, so no divergence proves a fault.
_FEWEST_JUDGED_BITS = 3.25
# A divergence or a layer's error beyond this means that the outputs are unrelated.
_NONSENSE = 3.0
# With a limit above this, twice which is nonsense, a model could be broken and still pass.
WIDEST_USEFUL_LIMIT = _NONSENSE / 2


def effective_bits(model: Model) -> float | None:
    """The precision at which all matrices would give the same noise. Each bit less doubles a weight's error."""
    if server := server_of(model):
        # Its average counts the large embedding, which is often kept more exact than the layers.
        return server.bits_a_weight and (
            server.bits_a_weight if server.bits_a_weight > 8 else 0.8 * server.bits_a_weight
        )
    matrices = [it for it in weights_in(model.tensors) if len(it.shape) > 1]
    groups = [[it for it in matrices if (layer_of(it.name) is None) == is_outside] for is_outside in (False, True)]
    noises = [_noise(group) for group in groups if group]
    # The embedding and the output matrix are few, and every token passes through them.
    return -log(max(noises[0], noises[-1] / 3), 4) if noises else None


def _noise(matrices: Sequence[StoredTensor]) -> float:
    return sum(it.size * 4 ** -bits_of(it) for it in matrices) / sum(it.size for it in matrices)


def _bits_by_layer(models: Sequence[Model]) -> dict[int, float]:
    """That of the coarser model."""
    found: dict[int, float] = {}
    for model in models:
        layers: dict[int, list[StoredTensor]] = {}
        for tensor in (it for it in weights_in(model.tensors) if len(it.shape) > 1):
            if (layer := layer_of(tensor.name)) is not None:
                layers.setdefault(layer, []).append(tensor)
        found |= {layer: min(found.get(layer, inf), -log(_noise(it), 4)) for layer, it in layers.items()}
    return found


def _output_bits(model: Model) -> float:
    matrix = output_of(model) or embedding_of(model)
    return bits_of(matrix) if matrix else max(effective_bits(model) or 0, _USUAL_OUTPUT_BITS)


def _together(bits: Iterable[float]) -> float:
    return -log(sum(4**-each for each in bits), 4)


class Tolerance(NamedTuple):
    """The precision of two models together."""

    bits: float  # of their weights and their arithmetic
    output_bits: float  # of their output matrices
    layer_bits: Mapping[int, float] = {}
    # The limits were fitted to our own text. On one that the model knows by heart, quantizing costs twice as much.
    is_own_text: bool = False

    @classmethod
    def of(cls, models: Sequence[Model], activation_bits: Sequence[float]) -> Tolerance:
        weight_bits = (effective_bits(model) or UNKNOWN_BITS for model in models)
        return cls(
            _together([*weight_bits, *activation_bits]),
            _together([*map(_output_bits, models), *activation_bits]),
            _bits_by_layer(models),
        )

    def divergence(self, logit_size: float) -> float:
        """The last term is large only for a model such as GPT-2, whose logits all lie far from zero."""
        usual = 0.002 + 160 * 4**-self.bits + 0.3 * logit_size**2 * 4**-self.output_bits
        return 2 * usual if self.is_own_text else usual

    @property
    def cosine_distance(self) -> float:
        return 0.0005 + 20 * 4**-self.bits

    @property
    def layer_error(self) -> float:
        return 0.01 + 12 * 2**-self.bits

    def error_of_layer(self, layer: int) -> float:
        """A layer that is much coarser than the others adds its own noise, which the later ones inherit."""
        coarsest = min((bits for other, bits in self.layer_bits.items() if other <= layer), default=inf)
        return self._replace(bits=coarsest).layer_error if coarsest < self.bits - 1 else self.layer_error

    def judge(self, found: float, expected: float, is_sudden: bool = False) -> Answer:
        """An error that sets in suddenly, in one layer, is not noise, and needs less of a margin."""
        doubtful, broken = (1, 2) if is_sudden else (2, 5)
        if found > min(broken * expected, _NONSENSE) and self.bits >= _FEWEST_JUDGED_BITS:
            return "broken"
        return "doubtful" if found > min(doubtful * expected, _NONSENSE) else "as expected"
