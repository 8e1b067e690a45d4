"""Whether the same ids give the same text as in the reference."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.fields import FieldDifference, field_differences
from tokcheck.compare.probes.built_in import built_in_probes
from tokcheck.compare.rule import Fault, Stage, Subject, rule
from tokcheck.compare.rules.decoding.samples import (
    EVERYDAY,
    decoder_location,
    encoded,
    has_added_word,
    shown,
    shown_ids,
    words_of,
)
from tokcheck.model.display import count, listing
from tokcheck.model.edit import Edit
from tokcheck.model.gguf import Field
from tokcheck.model.setting import Location
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Model

# The `ByteLevel` decoder shares these keys with the pre-tokenizer of that name, and reads none of them.
_UNREAD_BY_BYTE_LEVEL = ("add_prefix_space", "trim_offsets", "use_regex")
_IDS_A_SEQUENCE = 64
# A decoder's rule for the ends of a text shows only on a token that stands there.
_MOST_LONE_IDS = 2000


class _Difference(NamedTuple):
    ids: Sequence[int]
    expected: str | Failed
    found: str | Failed

    @property
    def is_at_the_ends(self) -> bool:
        expected, found = self.expected, self.found
        return isinstance(expected, str) and isinstance(found, str) and expected.strip(" ") == found.strip(" ")


@rule(
    Stage.DECODING,
    reads=["decoding"],
    effect="decodes",
    fix="sometimes",
    uses=["tokens"],
    needs=[needs.encoder],
    subjects_in_server=["served tokenizer"],
)
def decoding_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The same ids are decoded to another text than by the reference.

    Harm: the model writes the right tokens, and the user reads the wrong text. It is an error if everyday text is
    affected, and a warning for rare text or a space at either end. Between two runtimes, spaces at the ends and
    beside punctuation do not count, because each treats them in its own way.
    Example: a SentencePiece vocabulary saved with a byte-level decoder, so that every space comes out as `▁`.
    Fix: copy the reference's decoder (safe), where both files have the same format.
    """
    reference, candidate = comparison.reference, comparison.repaired
    changed = _changed_settings(comparison)
    everyday = _shared(comparison, list(encoded(reference, EVERYDAY).values()))
    common = _differences(comparison, candidate, everyday)
    if not comparison.same_library:
        common = [it for it in common if not _is_as_spelled(candidate, it) and not has_added_word(candidate, it.ids)]
    rare = _rare_sequences(comparison) if changed and not common else []
    if found := common or _differences(comparison, candidate, rare):
        yield _fault(comparison, changed, found, is_everyday=bool(common))
    elif changed and candidate.traits.stores_pipeline:
        place, fields = next(iter(changed.items()))
        message = "the decoder is written differently, and gave the same text on every probe"
        yield Fault(message, place, "note", notes=[str(fields[0])], subjects=["decoder"], verdict="equivalent")


def _fault(
    comparison: Comparison,
    changed: Mapping[Location, list[FieldDifference]],
    found: list[_Difference],
    is_everyday: bool,
) -> Fault:
    candidate = comparison.repaired
    proof = next((difference for difference in found if not difference.is_at_the_ends), found[0])
    place, edits = _repair(comparison, list(changed), [difference.ids for difference in found])
    is_grave = is_everyday and not proof.is_at_the_ends and candidate.purpose.may_generate
    # A GGUF's keys change only llama_detokenize, and replies are streamed without it.
    is_grave = is_grave and not (comparison.same_library and candidate.traits.has_fixed_pipelines)
    # The decoder removes the space that the encoder adds, so tools change the two together.
    prefixes: list[Subject] = ["add_space_prefix", "prefix_scheme"] if proof.is_at_the_ends else []
    return Fault(
        f"the same ids decode to {shown(proof.found)} here, and to {shown(proof.expected)} in the reference",
        place,
        "error" if is_grave else "warning",
        help=f"copy the reference's `{place.key}`" if edits else "copy the reference's tokenizer files",
        notes=[*map(str, changed.get(place, [])[:4]), f"to see it: tokcheck decode PATH --ids {shown_ids(proof.ids)}"],
        evidence={"ids": list(proof.ids)},
        subjects=["decoder", *prefixes],
        edits=edits,
        verdict="different",
    )


def _settings(model: Model) -> dict[str, tuple[Location, Any]]:
    return {place.key: (place, value) for place, value in model.tokenizer.decoding_settings().items()}


def _changed_settings(comparison: Comparison) -> dict[Location, list[FieldDifference]]:
    expected, changed = _settings(comparison.reference), {}
    for key, (place, value) in _settings(comparison.repaired).items():
        if key in expected and (fields := list(field_differences(_read(expected[key][1]), _read(value), (key,)))):
            changed[place] = fields
    return changed


def _read(value: Any) -> Any:
    """The part of a stored value that the runtime reads."""
    if isinstance(value, Field):
        return value.value
    if isinstance(value, list):
        return list(map(_read, value))
    if not isinstance(value, Mapping):
        return value
    unread = _UNREAD_BY_BYTE_LEVEL if value.get("type") == "ByteLevel" else ()
    return {key: _read(item) for key, item in value.items() if key not in unread}


def _repair(
    comparison: Comparison, places: list[Location], sequences: list[Sequence[int]]
) -> tuple[Location, list[Edit]]:
    """The setting to blame, with the edit that copies it if that makes these sequences agree."""
    expected = _settings(comparison.reference)
    for place in places:
        edits = [Edit("key", expected[place.key][1], place.edit_key if place.file else place.key)]
        edited = comparison.attempt(edits)
        if edited and not edited.encode_error and not _differences(comparison, edited, sequences):
            return place, edits
    return next(iter(places), decoder_location(comparison.repaired)), []


def _is_shared(comparison: Comparison, token_id: int) -> bool:
    """Whether both sides have the same token at this id. If not, an earlier rule has said so."""
    one, other = comparison.reference.vocab, comparison.repaired.vocab
    is_in_both = one.has(token_id) and other.has(token_id) and token_id not in comparison.explained_ids
    return is_in_both and not one.is_placeholder(token_id) and one.surface(token_id) == other.surface(token_id)


def _shared(comparison: Comparison, sequences: Sequence[Sequence[int]]) -> list[Sequence[int]]:
    return [ids for ids in sequences if all(_is_shared(comparison, token_id) for token_id in ids)]


def _rare_sequences(comparison: Comparison) -> list[Sequence[int]]:
    """All the probes and all the tokens. This is slow, so it is only for settings that are known to differ."""
    reference = comparison.reference
    probes = sorted(encoded(reference, built_in_probes()).values(), key=len)
    ids = [token_id for token_id in range(len(reference.vocab)) if _is_shared(comparison, token_id)]
    runs = [ids[start : start + _IDS_A_SEQUENCE] for start in range(0, len(ids), _IDS_A_SEQUENCE)]
    return [*_shared(comparison, probes), *([token_id] for token_id in ids[:_MOST_LONE_IDS]), *runs]


def _are_alike(comparison: Comparison) -> bool:
    """Whether the same code decodes both sides, so that every difference comes from the files."""
    reference, candidate = comparison.reference, comparison.repaired
    is_opaque = reference.traits.is_opaque != candidate.traits.is_opaque
    return comparison.same_library and not is_opaque and _settings(reference).keys() == _settings(candidate).keys()


def _differences(comparison: Comparison, candidate: Model, sequences: Sequence[Sequence[int]]) -> list[_Difference]:
    reference, are_alike = comparison.reference, _are_alike(comparison)
    if any(model.traits.streams_only_whole_characters for model in (reference, candidate)):
        sequences = [ids for ids in sequences if reference.surface(ids).replace("\t", "").isascii()]
    # Streaming leaves out transformers' clean-up, which has its own rule. llama.cpp's keys act only on whole texts.
    streamed = not (are_alike and candidate.traits.has_fixed_pipelines)
    expected, found = (model.decode_many(sequences, streamed=streamed) for model in (reference, candidate))
    return [
        _Difference(ids, one, other)
        for ids, one, other in zip(sequences, expected, found, strict=True)
        if one != other and isinstance(one, str) and (are_alike or not _has_same_words(one, other))
    ]


def _has_same_words(expected: str, found: str | Failed) -> bool:
    return isinstance(found, str) and words_of(expected) == words_of(found)


def _is_as_spelled(model: Model, difference: _Difference) -> bool:
    """Whether the text is just what the tokens spell. Then it is the other side's decoder that is odd."""
    return _has_same_words(model.surface(difference.ids), difference.found)


@rule(
    Stage.DECODING,
    reads=["types", "decoding"],
    effect="decodes",
    fix="sometimes",
    uses=["files"],
    needs=[needs.encoder],
    may_drift=True,
)
def skipped_tokens_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """With special tokens skipped, a token is printed on one side and left out on the other.

    Harm: markers show up in replies, or tags that a server looks for vanish from them.
    Example: an added token's `special` flag was changed in tokenizer_config.json alone.
    Fix: copy the reference's token types (safe), if that is where they differ.
    """
    reference, candidate = comparison.reference, comparison.repaired
    # Converters retype tokens by convention, and a lone file lacks the side files' flags.
    is_same_format = reference.artifact.format is candidate.artifact.format
    if not is_same_format or reference.artifact.main.format is not candidate.artifact.main.format:
        return
    named = {*reference.side_tokens, *candidate.side_tokens, *(it.value for it in candidate.ids.values())}
    marked = sorted(i for i in {*reference.whole_ids, *candidate.whole_ids, *named} if i is not None)
    ids = [token_id for token_id in marked if _is_shared(comparison, token_id)]
    if reference.decode_many([ids], skip_special=True) == candidate.decode_many([ids], skip_special=True):
        return
    expected, found = _skipped(reference, ids), _skipped(candidate, ids)
    if not (wrong := sorted(expected ^ found)):
        return
    edits = [Edit("kinds", {i: reference.vocab.kind(i) for i in wrong})]
    edited = comparison.attempt(edits)
    mends = edited is not None and not edited.encode_error and _skipped(edited, wrong) == expected.intersection(wrong)
    effects = (("left out of replies here", found - expected), ("printed in replies here", expected - found))
    yield Fault(
        f"replies will show or hide other tokens: only one side treats {count(wrong, 'token')} as special",
        candidate.locate("kinds"),
        "warning",
        help="copy the reference's `special` flags, in every file that lists these tokens",
        notes=[f"{effect}: {listing(map(candidate.describe, sorted(some)))}" for effect, some in effects if some],
        evidence={"count": len(wrong), "ids": wrong[:16]},
        subjects=[*wrong, *(role for role, it in candidate.ids.items() if it.value in wrong)],
        edits=edits if mends else (),
        verdict="different",
    )


def _skipped(model: Model, ids: Sequence[int]) -> set[int]:
    kept, skipped = (model.decode_many([[i] for i in ids], skip_special) for skip_special in (False, True))
    return {token_id for token_id, one, other in zip(ids, kept, skipped, strict=True) if one and not other}
