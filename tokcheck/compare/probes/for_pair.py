"""The probes for one pair: the built-in texts, and texts made from its own tokens."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from tokcheck.compare.alignment import NO_FAULT, Alignment
from tokcheck.compare.probes.built_in import built_in_probes
from tokcheck.compare.probes.from_fields import field_probes
from tokcheck.compare.probes.from_pipeline import pipeline_probes
from tokcheck.compare.probes.from_tokens import is_text, spread
from tokcheck.compare.tokenizer_fields import differing_fields
from tokcheck.model.vocab import SPECIAL_KINDS, Kind
from tokcheck.runtimes.runtime import Model

_CONTEXTS = ("{}", "a{}", "{}a", "a {} b", "{}\nb", "a\n{}", "{0}{0}", "  {}  ")
_TOKENS_IN_ALL_CONTEXTS = 32
_TOKENS_A_PROBE = 16
_LONGEST_TOKEN = 256
_OVERLAPS = 32


def probes_for(reference: Model, candidate: Model, alignment: Alignment) -> list[str]:
    unknown = _unknown_texts(reference, candidate, alignment)
    texts = [*built_in_probes(), *special_probes(reference, unknown)]
    texts += field_probes(differing_fields(reference, candidate))
    own = [text for model in _with_own_steps(reference, candidate) for text in pipeline_probes(model)]
    texts += own
    if unknown:
        short = sorted(text for text in unknown if len(text) <= _LONGEST_TOKEN)
        # Whole tokens that occur in the built-in texts are few, and one scan of all the texts finds them.
        joined = "\0".join([*built_in_probes(), *own])
        if present := [text for text in short if text[:2] in joined and text in joined]:
            mentions = re.compile("|".join(map(re.escape, present))).search
            texts = [text for text in texts if not mentions(text)]
    return list(dict.fromkeys(texts))


def _with_own_steps(reference: Model, candidate: Model) -> list[Model]:
    """The sides whose steps need probes. None do if one library runs the same steps on both."""
    is_same_code = reference.runtime.library == candidate.runtime.library and not candidate.traits.is_opaque
    return [] if is_same_code and reference.pipeline == candidate.pipeline else [reference, candidate]


def in_contexts(texts: Iterable[str]) -> list[str]:
    return [context.format(text) for text in texts if is_text(text) for context in _CONTEXTS]


def special_probes(model: Model, leave_out: Iterable[str] = ()) -> list[str]:
    """Each whole token beside letters, spaces and newlines. Of similar tokens, only one is tried in every context."""
    vocab, skipped = model.vocab, {"", *leave_out}
    ids = [i for i in model.whole_ids if vocab.texts[i] not in skipped and not vocab.is_placeholder(i)]
    texts = {i: text for i in ids if is_text(text := vocab.meaning(i)) and len(text) <= _LONGEST_TOKEN}
    alike = {(vocab.kinds[i], vocab.matching.get(i), text[0], text[-1]): text for i, text in reversed(texts.items())}
    roles = [texts[found.value] for found in model.ids.values() if found.value in texts]
    leading = list(dict.fromkeys([*roles, *spread(list(alike.values()), _TOKENS_IN_ALL_CONTEXTS)]))
    rest = list(texts.values())
    packed = [
        "".join(f"a{text}" for text in rest[at : at + _TOKENS_A_PROBE]) for at in range(0, len(rest), _TOKENS_A_PROBE)
    ]
    spaced = [f"a {text} b\n{text}\n" for text in spread(rest, 2 * _TOKENS_IN_ALL_CONTEXTS)]
    return [*in_contexts(leading), *packed, *spaced, *_overlaps(leading, rest)]


def _overlaps(leading: Sequence[str], texts: Sequence[str]) -> list[str]:
    """Texts in which two whole tokens share characters, where libraries differ on which to take."""
    starts = {text[:size]: text for text in spread(texts, 512) for size in range(1, min(len(text), 4))}
    found = [
        text + starts[text[-size:]][size:]
        for text in leading
        for size in range(1, min(len(text), 4))
        if text[-size:] in starts
    ]
    return found[:_OVERLAPS]


def _unknown_texts(reference: Model, candidate: Model, alignment: Alignment) -> set[str]:
    """The tokens that one side does not define. Probes leave them out, since they would differ for no fault."""
    ids = [i for cause in NO_FAULT for i in alignment.groups[cause]]
    unknown = {model.text_of(i) for model in (reference, candidate) for i in ids}
    for model, other in ((reference, candidate), (candidate, reference)):
        if not other.parses_specials:
            declared = other.vocab.kinds
            unknown.update(
                model.vocab.texts[i]
                for i in model.whole_ids
                if model.vocab.kinds[i] in SPECIAL_KINDS or declared[i : i + 1] != bytes([Kind.USER_DEFINED])
            )
        unknown.update(
            text for i, text in other.side_tokens.items() if other.vocab.has(i) and other.vocab.kinds[i] == Kind.NORMAL
        )
    return unknown - {""}
