"""Names the parts of a tokenizer that an export does not carry, and says which of them its format has no place for."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tokcheck.compare.cuts import joins
from tokcheck.compare.probes.from_pipeline import PipelineStage, PipelineStep, steps_of
from tokcheck.exporting.targets import Target
from tokcheck.model.display import listing
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.runtime import Model

_BY_MERGES = ("bpe", "spm")
_ALGORITHMS: dict[Target, Collection[str]] = {
    "tiktoken": _BY_MERGES,
    "llama2.c": _BY_MERGES,
    "tokenizer.model": (*_BY_MERGES, "unigram"),
}
# A GGUF chooses among the splitters of llama.cpp, and the writer has tried each.
_NO_PLACE_FOR: dict[Target, tuple[PipelineStage, ...]] = {
    "tiktoken": ("normalizer", "decoder"),
    "llama2.c": ("normalizer", "splitter", "decoder"),
    "tokenizer.model": ("splitter",),
    "gguf": ("splitter", "decoder"),
}


class Loss(NamedTuple):
    name: str
    is_unavoidable: bool  # no file of the format could carry it


def lost_in_encoding(source: Model, copy: Model, target: Target, differing: Sequence[str]) -> list[Loss]:
    """`differing` are the probes that get other ids."""
    algorithm = source.pipeline.algorithm
    if algorithm not in _ALGORITHMS.get(target, [algorithm]):
        return [Loss(f"its algorithm, {algorithm}", is_unavoidable=True)]
    losses, shown = list(_lost_tokens(source, copy, target, differing)), set(differing)
    if target == "tiktoken" and source.pipeline.prefix_scheme != "never":
        losses.append(Loss("the space before a text", is_unavoidable=True))
    whole = set(source.whole_ids) - {source.id_of("unk")}
    for step in steps_of(source):
        texts = (text for text in step.probes(source) if text in shown and whole.isdisjoint(source.encode(text) or ()))
        if step.is_optional and any(_is_due_to(step, source, copy, text) for text in texts):
            losses.append(_loss_of(step, source, target))
    return losses


def lost_in_decoding(source: Model, target: Target, differing: Collection[str]) -> list[Loss]:
    steps = (step for step in steps_of(source) if step.stage == "decoder" and step.is_optional)
    return [_loss_of(step, source, target) for step in steps if any(text in differing for text in step.probes(source))]


def _loss_of(step: PipelineStep, source: Model, target: Target) -> Loss:
    # llama.cpp normalizes only for Unigram and WordPiece.
    lacks_normalizer = target == "gguf" and step.stage == "normalizer" and source.pipeline.algorithm in _BY_MERGES
    name = step.name if step.stage == "model" else f"the {step.stage}'s step {step.name}"
    return Loss(name, lacks_normalizer or step.stage in _NO_PLACE_FOR.get(target, ()))


def _is_due_to(step: PipelineStep, source: Model, copy: Model, text: str) -> bool:
    """A lost normalizer changes what the tokens spell. A lost splitter lets a token cross its cut, or keeps a text."""
    one, other = (model.encode(text) or [] for model in (source, copy))
    expected, found = source.surface(one), copy.surface(other)
    if expected == found:
        crossed = joins(copy.vocab, found, other) - joins(source.vocab, expected, one)
        return step.stage == "model" or (step.stage == "splitter" and any(at + 1 in step.cuts(found) for at in crossed))
    is_rewritten = expected.removeprefix(" ") not in (found.removeprefix(" "), text.removeprefix(" "))
    only_drops = len(expected) < len(found) and set(expected) <= set(found) and not source.pipeline.normalizer
    return is_rewritten and (step.stage == "normalizer" or (step.stage == "splitter" and only_drops))


def _lost_tokens(source: Model, copy: Model, target: Target, differing: Sequence[str]) -> Iterator[Loss]:
    added = set(source.vocab.ids_of(Kind.USER_DEFINED))
    encodings = zip(source.encode_many(differing), copy.encode_many(differing), strict=True)
    met = {i for expected, found in encodings for i in added.intersection(expected or ()).difference(found or ())}
    if lost := [i for i in sorted(met) if i not in (copy.encode(source.vocab.meaning(i)) or ())]:
        yield Loss(f"the added tokens {listing(map(source.describe, lost), 3)}", target in ("tiktoken", "llama2.c"))
