"""Says whether two tokenizers give the same ids."""

from __future__ import annotations

from typing import Any

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.ledger import Ledger
from tokcheck.compare.probes.counterexamples import counterexample, texts_where
from tokcheck.compare.rules.weights.causes import diagnosis_of
from tokcheck.compare.rules.weights.match import has_weights_to_match
from tokcheck.model.errors import EncodeError
from tokcheck.model.report import SEVERITY_RANK, Pair, TensorCount, Verdict
from tokcheck.model.setting import ENDS
from tokcheck.runtimes.runtime import Model


def verdict_on(comparison: Comparison, ledger: Ledger) -> Pair:
    reference, candidate = comparison.reference, comparison.candidate
    example = _best_example(ledger)
    verdict: Verdict = "different"
    if example is None:
        verdict, example = _without_example(comparison)
        limits = {entry.fault.verdict for cause in ledger.entries for entry in (cause, *cause.consequences)}
        if "different" in limits:
            verdict = "different"
        elif verdict == "identical" and "equivalent" in limits:
            verdict = "equivalent"
    return Pair(
        reference=reference.path,
        candidate=candidate.path,
        runtimes=(reference.runtime.name, candidate.runtime.name),
        verdict=verdict,
        probes=comparison.probe_count,
        counterexample=example,
        tensors=tensor_count(comparison),
    )


def tensor_count(comparison: Comparison) -> TensorCount | None:
    return diagnosis_of(comparison).tally if has_weights_to_match(comparison) else None


def _best_example(ledger: Ledger) -> dict[str, Any] | None:
    ranked = [
        (-SEVERITY_RANK[cause.severity], len(entry.counterexample["text"]), place, entry.counterexample)
        for place, cause in enumerate(ledger.entries)
        for entry in (cause, *cause.consequences)
        if entry.counterexample
    ]
    return min(ranked, key=lambda item: item[:3])[3] if ranked else None


def _without_example(comparison: Comparison) -> tuple[Verdict, dict[str, Any] | None]:
    reference, candidate = comparison.reference, comparison.candidate
    if reference.encode_error or candidate.encode_error:
        return "unknown", None
    are_whole = reference.shows("all tokens") and candidate.shows("all tokens")
    if are_whole and is_identical(reference, candidate):
        return "identical", None
    texts = comparison.probes
    try:
        differing = texts_where(texts, reference, candidate, same=False)
    except EncodeError:
        return "unknown", None
    if differing and not are_whole:
        return "unknown", None  # no rule blames a file, so the part that we cannot see may make up the difference
    if differing:
        return "different", counterexample(reference, candidate, min(differing, key=len))
    return "equivalent", None


def is_identical(one: Model, other: Model) -> bool:
    """Whether the same code runs over the same tables and settings, so that no input can tell them apart."""
    is_same_code = one.runtime.library == other.runtime.library and not (one.traits.is_opaque or other.traits.is_opaque)
    return is_same_code and _what_decides_ids(one) == _what_decides_ids(other)


def _what_decides_ids(model: Model) -> tuple[Any, ...]:
    added = [(flag := model.flag(end)) and flag.value and model.id_of(end) for end in ENDS]
    fallbacks = (model.id_of("unk"), model.id_of("sep")) if model.traits.adds_tokens_by_role else ()
    return model.pipeline, model.parses_specials, [str(i) for i in added], fallbacks, model.vocab
