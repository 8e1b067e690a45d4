"""Tells a fine file that was made from a coarse quant from a fine-tune. Both lie a little away from the reference."""

from __future__ import annotations

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.probes.from_tokens import spread
from tokcheck.compare.rules.weights.causes import diagnosis_of
from tokcheck.compare.rules.weights.samples import Sample
from tokcheck.model.memo import memoized

_BLOCK = 32  # values that share a scale, in most quantizations
_MOST_MATRICES = 8
# A little over the noise of Q8_0 against bfloat16. In coarser storage, values repeat anyway.
_FINE_NOISE = 0.04
# Of the neighbours in a sorted block, a tenth are equal with 8 bits, and over two fifths with 5 or fewer.
_LEAST_REPEATS = 0.3


@memoized
def was_quantized_twice(comparison: Comparison) -> bool:
    diagnosis = diagnosis_of(comparison)
    matrices = [it.compared for it in diagnosis.of_kind("near") if len(it.tensor.shape) > 1]
    if not matrices or diagnosis.of_kind("unrelated"):
        return False
    samples = [diagnosis.match.sample(it) for it in spread(matrices, _MOST_MATRICES)]
    return sum(map(_is_reference_rounded, samples)) > len(samples) / 2


def _is_reference_rounded(sample: Sample) -> bool:
    """Whether each block has few levels, and its values are within half a level's step of the reference's."""
    import numpy as np

    if sample.run_length % _BLOCK or sample.noise.share > _FINE_NOISE:
        return False
    gaps = np.diff(np.sort(sample.found.reshape(-1, _BLOCK)))
    if not gaps.any() or (gaps == 0).mean() < _LEAST_REPEATS:
        return False
    return bool(np.median(abs(sample.found - sample.expected)) < np.median(gaps[gaps > 0]) / 2)
