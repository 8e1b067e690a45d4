"""The measures and the three answers, on made-up outputs."""

import numpy as np
import pytest

from tokcheck.model.errors import UnsupportedError
from tokcheck.running.measuring import measure
from tokcheck.running.memory import refuse_unless_fits
from tokcheck.running.network import LocalNetwork
from tokcheck.running.tolerance import Tolerance

POSITIONS, LAYERS = 60, 8


class Recorded(LocalNetwork):
    def __init__(self, logits, layers=()):
        self.outputs = logits.astype("f4"), list(layers)

    def _forward(self, ids, positions):
        return self.outputs

    def _top_tokens(self, ids, most):
        return iter(range(most))

    def scores(self, asked=None):
        return self.score([], range(POSITIONS), asked)


def drawn(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def measured(reference, candidate, bits=16, is_server=False):
    expected = reference.scores()
    return measure([expected], [candidate.scores(None if is_server else expected.ids)], Tolerance(bits, 16))


def exact_divergence(one, other):
    p, q = (np.exp(it) / np.exp(it).sum(-1, keepdims=True) for it in (one, other))
    return (p * np.log(p / q)).sum(-1).mean()


LOGITS = 4 * drawn(0, POSITIONS, 500)
UPDATES = drawn(1, LAYERS, POSITIONS, 32)


@pytest.mark.parametrize("noise", [0.1, 1, 3])
def test_the_divergence_is_close_to_the_one_over_all_tokens(noise):
    other = LOGITS + noise * drawn(2, *LOGITS.shape)
    exact = exact_divergence(LOGITS, other)
    assert measured(Recorded(LOGITS), Recorded(other)).divergence == pytest.approx(exact, rel=0.03)
    assert 0.7 * exact < measured(Recorded(LOGITS), Recorded(other), is_server=True).divergence <= exact


def test_a_server_that_lists_none_of_the_references_tokens_is_broken():
    assert measured(Recorded(LOGITS), Recorded(-LOGITS), bits=4.5, is_server=True).answer == "broken"


@pytest.mark.parametrize(("bits", "answer"), [(16, "broken"), (5.5, "doubtful"), (4.5, "as expected")])
def test_one_divergence_is_judged_by_the_precision(bits, answer):
    assert measured(Recorded(LOGITS), Recorded(LOGITS + 0.9 * drawn(2, *LOGITS.shape)), bits).answer == answer


def test_two_bits_are_never_broken_by_their_divergence():
    assert measured(Recorded(LOGITS), Recorded(-10 * LOGITS), bits=2.5).answer == "doubtful"


@pytest.mark.parametrize("layer", [0, 4, None])
def test_the_first_layer_that_departs_is_named(layer):
    noise = np.full(LAYERS, 0.1) if layer is None else np.where(np.arange(LAYERS) < layer, 0.1, 2)
    spoilt = UPDATES + noise[:, None, None] * drawn(3, *UPDATES.shape)
    result = measured(Recorded(LOGITS, UPDATES.cumsum(0)), Recorded(LOGITS, spoilt.cumsum(0)), bits=5.5)
    assert (result.departing_layer, result.answer) == (layer, "as expected" if layer is None else "broken")


@pytest.mark.parametrize("grows", [True, False])
def test_growth_with_position(grows):
    noise = np.linspace(0, 1, POSITIONS)[:, None] if grows else 0.5
    result = measured(Recorded(LOGITS), Recorded(LOGITS + noise * drawn(2, *LOGITS.shape)))
    assert result.grows_with_position is grows


def test_a_model_that_does_not_fit_is_refused_with_both_sizes():
    refuse_unless_fits(10**9, 2 * 10**9)
    with pytest.raises(UnsupportedError, match=r"needs about 40.5 GB of memory, and 2.0 GB are free"):
        refuse_unless_fits(40 * 10**9, 2 * 10**9)
