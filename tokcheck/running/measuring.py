"""Measures how far two traces are apart, and finds the layer at which they part."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tokcheck.model.computation import Answer, Measured
from tokcheck.running.network import Floats, Scores
from tokcheck.running.tolerance import WIDEST_USEFUL_LIMIT, Tolerance

ANSWERS: tuple[Answer, ...] = ("as expected", "cannot judge", "doubtful", "broken")
_TINY = 1e-9
# A layer departs if its error is so many times that of the layers before it.
_JUMP = 1.75
_EARLIER_LAYERS = 3


def measure(reference: Sequence[Scores], candidate: Sequence[Scores], tolerance: Tolerance) -> Measured:
    """The first passage is the longest."""
    pairs = [_at_shared_positions(*sides) for sides in zip(reference, candidate, strict=True)]
    divergences = [_divergences(*sides) for sides in pairs]
    divergence, third = float(np.concatenate(divergences).mean()), max(len(divergences[0]) // 3, 1)
    errors = _layer_errors(reference, candidate)
    layer = _departing_layer(errors, tolerance)
    expected = tolerance.divergence(reference[0].logit_size)
    answer = tolerance.judge(divergence, expected)
    if answer == "as expected" and expected > WIDEST_USEFUL_LIMIT:
        answer = "cannot judge"
    if layer is not None:
        # In the first few layers, even a healthy model's noise builds up in leaps.
        by_layer = tolerance.judge(errors[layer], tolerance.error_of_layer(layer), is_sudden=layer >= _EARLIER_LAYERS)
        answer = max(answer, by_layer, key=ANSWERS.index)
    return Measured(
        tokens=int(reference[0].positions[-1]) + 1,
        positions=sum(map(len, divergences)),
        divergence=divergence,
        expected=expected,
        top_token_agreement=float(np.concatenate([one.top == other.top for one, other in pairs]).mean()),
        early=float(divergences[0][:third].mean()),
        late=float(divergences[0][-third:].mean()),
        layer_errors=tuple(errors),
        layer_limit=tolerance.layer_error if errors else None,
        departing_layer=layer if answer in ("doubtful", "broken") else None,
        answer=answer,
    )


def _at_shared_positions(reference: Scores, candidate: Scores) -> tuple[Scores, Scores]:
    kept = np.isin(reference.positions, candidate.positions)
    return Scores(
        reference.positions[kept], reference.top[kept], reference.ids[kept], reference.logprobs[kept]
    ), candidate


def _divergences(reference: Scores, candidate: Scores) -> Floats:
    """The KL divergence at each position, over the reference's likeliest tokens and all the others as one."""
    expected, listed = (np.exp(side.logprobs.astype(np.float64)) for side in (reference, candidate))
    matches = reference.ids[:, :, None] == candidate.ids[:, None, :]
    found, is_unlisted = (matches * listed[:, None, :]).sum(-1), ~matches.any(-1)
    # A server lists only its own likeliest tokens. The others get the most that they could have, in its favour.
    unlisted_share = (1 - listed.sum(-1, keepdims=True)).clip(0) / (
        (expected * is_unlisted).sum(-1, keepdims=True) + (1 - expected.sum(-1, keepdims=True)).clip(_TINY)
    )
    found += is_unlisted * np.minimum(expected * unlisted_share, listed.min(-1, keepdims=True))
    p, q = (np.column_stack([side, 1 - side.sum(-1)]).clip(_TINY) for side in (expected, found))
    divergences: Floats = (p * np.log(p / q)).sum(-1).clip(0)
    return divergences


def _layer_errors(reference: Sequence[Scores], candidate: Sequence[Scores]) -> list[float]:
    """Compares what each layer adds to its input. The sum itself is ruled by a few huge values that hardly change."""
    sides = [[it.layers for it in side if it.layers is not None] for side in (reference, candidate)]
    if len(sides[0]) < len(reference) or [it.shape for it in sides[0]] != [it.shape for it in sides[1]]:
        return []
    expected, found = (np.diff(np.concatenate(side, axis=1), axis=0, prepend=np.float32(0)) for side in sides)
    errors = np.linalg.norm(found - expected, axis=-1) / (np.linalg.norm(expected, axis=-1) + _TINY)
    return list(map(float, np.median(np.nan_to_num(errors, nan=1e6, posinf=1e6), axis=1)))


def _departing_layer(errors: Sequence[float], tolerance: Tolerance) -> int | None:
    """The first layer whose error is too large, and is not just the noise of the layers before it, grown."""
    for layer, error in enumerate(errors):
        if error > tolerance.error_of_layer(layer) and error > _JUMP * max(
            errors[max(layer - _EARLIER_LAYERS, 0) : layer], default=0
        ):
            return layer
    return None


def first_non_finite_layer(scores: Sequence[Scores]) -> int | None:
    spoilt = (np.flatnonzero(~np.isfinite(it.layers).all((1, 2))) for it in scores if it.layers is not None)
    return min((int(layers[0]) for layers in spoilt if len(layers)), default=None)


def pooled(vectors: Sequence[Floats], mode: str) -> Floats:
    """One vector for each text. A text that the runtime has pooled already has only one row."""
    pool = {"cls": lambda rows: rows[0], "lasttoken": lambda rows: rows[-1], "max": lambda rows: rows.max(0)}
    return np.stack([pool.get(mode, lambda rows: rows.mean(0))(rows) for rows in vectors])


def cosine_distance(reference: Floats, candidate: Floats) -> float:
    lengths = np.linalg.norm(reference, axis=-1) * np.linalg.norm(candidate, axis=-1)
    return max(float(1 - ((reference * candidate).sum(-1) / (lengths + _TINY)).mean()), 0.0)
