"""Whether a token is matched whole, hidden on output, or stands for a byte."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, count
from operator import ne
from typing import NamedTuple

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.probes.for_pair import in_contexts
from tokcheck.compare.probes.from_tokens import rival_probes, spread, token_probes
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.knowledge.converter import CONTROL_BY_SHAPE, VISIBLE_BY_DESIGN
from tokcheck.knowledge.families import MARKER_SHAPE
from tokcheck.model import display
from tokcheck.model.edit import Edit, Row, TableChange
from tokcheck.model.report import SEVERITY_RANK, Severity
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import SPECIAL_KINDS, WHOLE_KINDS, Kind


class _Effect(NamedTuple):
    text: str
    severity: Severity
    unproven: Severity  # if no probe gets other ids


_HIDDEN = _Effect("text will be missing from replies", "error", "error")
_BYTES = _Effect("bytes will be printed as text, or text as bytes", "error", "error")
_SPLIT = _Effect("markers in prompts will be split into pieces", "error", "warning")
_CUT_OUT = _Effect("tokens will be cut out of the middle of words", "error", "warning")
_MERGED = _Effect("added tokens can be split into pieces", "error", "note")
_PRINTED = _Effect("markers will appear in replies", "warning", "warning")
_MASKED = _Effect("llama.cpp corrects this, but other programs may not", "warning", "warning")
_WORST_FIRST = (_HIDDEN, _BYTES, _SPLIT, _CUT_OUT, _MERGED, _PRINTED, _MASKED)


def _unequal_kinds(comparison: Comparison, kinds: bytes) -> list[int]:
    differing, expected = comparison.alignment.differing, comparison.reference.vocab.kinds
    ids = compress(count(), map(ne, expected, kinds)) if expected != kinds else ()
    return [i for i in ids if i not in differing and not comparison.reference.vocab.is_placeholder(i)]


def _is_by_design(comparison: Comparison, token_id: int, expected: int, found: int) -> bool:
    reference, candidate = comparison.reference, comparison.candidate
    text, kinds = reference.vocab.texts[token_id], {expected, found}
    if expected == Kind.UNUSED:
        return True
    if kinds <= SPECIAL_KINDS or token_id == reference.id_of("unk") == candidate.id_of("unk"):
        return kinds <= WHOLE_KINDS
    if kinds == {Kind.USER_DEFINED, Kind.CONTROL} and (CONTROL_BY_SHAPE.fullmatch(text) or text in VISIBLE_BY_DESIGN):
        converted = Kind.USER_DEFINED if text in VISIBLE_BY_DESIGN else Kind.CONTROL
        return found == converted or (reference.traits.stores_token_types and not comparison.same_library)
    for model, kind in ((reference, expected), (candidate, found)):
        # A tokenizer's own class may make any marker special.
        if (
            not model.shows("all tokens")
            and kind == Kind.NORMAL
            and MARKER_SHAPE.fullmatch(text)
            and Kind.BYTE not in kinds
        ):
            return True
        # A tokenizer.model alone does not say which of its pieces the side files make special.
        is_unstated = (not model.parses_specials and MARKER_SHAPE.fullmatch(text)) or (
            model.side_tokens.get(token_id) == text and kind == Kind.NORMAL
        )
        if is_unstated and kind in (Kind.NORMAL, Kind.USER_DEFINED) and not kinds.isdisjoint(WHOLE_KINDS - {kind}):
            return True
    return False


def _effect(comparison: Comparison, token_id: int) -> _Effect | None:
    expected, declared = comparison.reference.vocab.kinds[token_id], comparison.candidate.declared_kinds[token_id]
    found = comparison.candidate.vocab.kinds[token_id]
    is_unchanged = declared == comparison.reference.declared_kinds[token_id]
    if is_unchanged or _is_by_design(comparison, token_id, expected, declared):
        return None
    if found != declared and (found == expected or {found, expected} <= WHOLE_KINDS):
        return _MASKED
    if Kind.BYTE in (expected, found):
        return _BYTES
    if expected in SPECIAL_KINDS:
        return _PRINTED if found == Kind.USER_DEFINED else _SPLIT
    if found in (*SPECIAL_KINDS, Kind.UNUSED, Kind.UNDEFINED):
        return _HIDDEN
    return _CUT_OUT if found == Kind.USER_DEFINED else _MERGED


def _samples(comparison: Comparison, ids: Sequence[int], kinds: bytes) -> list[str]:
    candidate, expected = comparison.candidate, comparison.reference.vocab
    return [
        f"{candidate.describe(i)}: {Kind(kinds[i]).name} here, {expected.kind(i).name} in the reference"
        for i in ids[: display.SAMPLE_COUNT]
    ]


def _respelling(comparison: Comparison, ids: Sequence[int]) -> list[Edit]:
    """llama.cpp matches and prints a user-defined token as it is stored, so there `▁` must become a space."""
    expected, vocab = comparison.reference.vocab, comparison.repaired.vocab
    if (
        comparison.same_library
        or not comparison.candidate.traits.has_fixed_pipelines
        or vocab.spelling is not Spelling.METASPACE
    ):
        return []
    rows = {
        i: Row(vocab.texts[i].replace("▁", " "), Kind.USER_DEFINED, vocab.scores[i] if vocab.scores else 0.0)
        for i in ids
        if expected.kinds[i] == Kind.USER_DEFINED and "▁" in vocab.texts[i]
    }
    return [Edit("tokens", TableChange(rows))] if rows else []


@rule(Stage.TYPES, reads=["types", "tokens"], effect="encodes", fix="sometimes", uses=["files"], may_drift=True)
def token_type_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """A token is control, user-defined, normal or byte on one side and not on the other.

    Harm: a marker typed NORMAL is split into pieces, a word typed CONTROL vanishes from the output, and a byte typed
    NORMAL prints as `<0x0A>`. Types that follow the converter's rule on a token's shape are a note.
    Example: Gemma 3's `<start_of_turn>` typed NORMAL.
    Fix: copy the reference's types (safe).
    """
    reference, candidate = comparison.reference, comparison.candidate
    groups: dict[_Effect | None, list[int]] = defaultdict(list)
    for token_id in _unequal_kinds(comparison, candidate.declared_kinds):
        groups[_effect(comparison, token_id)].append(token_id)
    if harmless := groups.pop(None, None):
        notes = _samples(comparison, harmless, candidate.declared_kinds)
        message = f"the type of {display.count(harmless, 'token')} differs only by the converter's convention"
        yield Fault(message, candidate.locate("kinds"), "note", notes=notes, subjects=["conventional types"])
    if not groups:
        return
    effects = [effect for effect in _WORST_FIRST if effect in groups]
    ids = [token_id for effect in effects for token_id in groups[effect]]
    unproven = max((effect.unproven for effect in effects), key=SEVERITY_RANK.__getitem__)
    probed = spread(ids, 16)
    # A tokenizer.json types all its byte tokens with one flag.
    is_flag = effects[0] is _BYTES and candidate.traits.stores_pipeline and Kind.BYTE not in candidate.vocab.kinds
    yield Fault(
        f"{effects[0].text}: the type of {display.count(ids, 'token')} is wrong",
        candidate.locate("byte_fallback" if is_flag else "kinds"),
        effects[0].severity,
        help="set `byte_fallback` to true" if is_flag else "copy the reference's token types",
        notes=_samples(comparison, ids, candidate.declared_kinds),
        evidence={"count": len(ids), "ids": ids[:16]},
        subjects=frozenset(ids),
        edits=[Edit("kinds", {i: reference.vocab.kind(i) for i in ids}), *_respelling(comparison, ids)],
        probes=[
            *token_probes(reference.vocab, probed),
            *in_contexts(map(reference.vocab.meaning, probed)),
            *rival_probes(reference.vocab, probed[:4]),
        ],
        unproven=None if unproven == effects[0].severity else unproven,
    )


@rule(Stage.TYPES, reads=["types", "tokens"], effect="encodes")
def token_type_derived(comparison: Comparison) -> Iterator[Fault]:
    """llama.cpp changes a token's type because of its name.

    Harm: the token is cut out of text and hidden on output, though the model learned it as ordinary text.
    Example: `</s>` is an ordinary token in Qwen 2, and llama.cpp makes it a control token.
    Fix: none. It is the runtime's own rule.
    """
    for model, other in ((comparison.candidate, comparison.reference), (comparison.reference, comparison.candidate)):
        kinds = model.vocab.kinds
        ids = [
            i
            for i in _unequal_kinds(comparison, comparison.candidate.vocab.kinds)
            if kinds[i] != model.declared_kinds[i] and not {kinds[i], other.vocab.kinds[i]} <= WHOLE_KINDS
        ]
        if ids:
            yield Fault(
                f"{model.runtime.library} changes the type of {display.count(ids, 'token')}, "
                f"because it recognises the name: {display.listing(map(model.describe, ids))}",
                comparison.candidate.locate("kinds"),
                "warning",
                "runtime",
                notes=_samples(comparison, ids, comparison.candidate.vocab.kinds),
                subjects=frozenset(ids),
                probes=in_contexts(model.vocab.texts[i] for i in ids),
            )
