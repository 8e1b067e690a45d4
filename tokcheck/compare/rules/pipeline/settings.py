"""Every other field of a tokenizer file, and at last any difference in ids that no field explains."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.fields import ABSENT, FieldDifference
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.tokenizer_fields import differing_fields
from tokcheck.model.artifact import Format
from tokcheck.model.display import SAMPLE_COUNT, count
from tokcheck.model.edit import Edit
from tokcheck.model.setting import Location

# tokcheck encodes with these switched off, because they would hide every other difference.
_LENGTH_SETTINGS = ("truncation", "padding")
# llama.cpp acts on these keys, and no text shows it.
_UNSEEN_EFFECTS = {
    "tokenizer.ggml.suppress_tokens": "the model may write other tokens",
    "tokenizer.ggml.token_type_count": "the embedding of token types may not load",
}
_MOST_TRIED = 8


def _location(comparison: Comparison, difference: FieldDifference) -> Location:
    return Location(difference.key, comparison.candidate.artifact.main_file)


def _copying(comparison: Comparison, difference: FieldDifference) -> list[Edit]:
    """Copies the value from the reference. In a tokenizer.json, a step is copied with the whole stage that it is in."""
    source = comparison.reference.artifact.main
    if source.format is Format.GGUF:
        return [Edit("key", source.content.metadata.get(difference.key), difference.key)]
    if source.format is Format.TOKENIZER_JSON and difference.path[0] != "model":
        key = str(difference.path[0])
        return [Edit("key", source.content.get(key), Location(key, comparison.candidate.artifact.main_file).edit_key)]
    value = None if difference.expected is ABSENT else difference.expected
    return [Edit("key", value, _location(comparison, difference).edit_key)]


def _differences(comparison: Comparison) -> list[FieldDifference]:
    found = differing_fields(comparison.reference, comparison.repaired)
    return [difference for difference in found if difference.path[0] not in _LENGTH_SETTINGS]


@rule(Stage.PIPELINE, reads=["pipeline", "ids"], effect="encodes", fix="sometimes", uses=["files"])
def tokenizer_setting_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """A setting of the tokenizer file differs from the reference's, and texts get other ids because of it.

    Harm: the model sees ids that it was not trained on. Every field is tried, by copying it from the reference.
    Example: `fuse_unk`, `dropout` or `max_input_chars_per_word` changed in a tokenizer.json.
    Fix: copy the reference's value (safe).
    """
    differences = _differences(comparison)
    shown = comparison.differing() if differences and comparison.can_encode else []
    for difference in differences[:_MOST_TRIED] if shown else ():
        edits = _copying(comparison, difference)
        if comparison.mends(edits, shown):
            yield Fault(
                f"texts get other ids, because {difference}",
                _location(comparison, difference),
                help="copy the reference's value",
                evidence={"setting": difference.key},
                subjects=[difference.key],
                edits=edits,
                probes=shown,
            )


@rule(Stage.PIPELINE, reads=["pipeline", "ids"], effect="encodes")
def unexplained_difference(comparison: Comparison) -> Iterator[Fault]:
    """A text gets other ids, and no other rule says why.

    Harm: the model sees ids that it was not trained on for this text.
    Example: a server that changes the text before it encodes it.
    Fix: none automatic. The counterexample shows where to look.
    """
    if shown := comparison.differing():
        yield Fault(
            f"the ids differ on {count(shown, 'probe')}, and tokcheck cannot tell why",
            comparison.candidate.locate("tokens"),
            help="convert again, or write the reference's tokenizer with `tokcheck export SOURCE --to FORMAT -o OUT`",
            subjects=["unexplained"],
            is_unexplained=True,
            assumes_complete=True,
            probes=shown,
        )


@rule(Stage.PIPELINE, reads=["pipeline", "ids"], effect="encodes", fix="always", uses=["files"], may_drift=True)
def length_setting_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """tokenizer.json cuts or pads texts unlike the reference's.

    Harm: programs that load the file as it is pass the model longer or shorter inputs than its source does.
    Example: an embedding model's `truncation` removed, so that a long text overruns the model's positions.
    Fix: copy the reference's setting (unsafe: it may have been changed on purpose).
    """
    differences = differing_fields(comparison.reference, comparison.repaired)
    for key in _LENGTH_SETTINGS:
        found = [difference for difference in differences if difference.path[0] == key]
        if not found:
            continue
        # Where the model generates text, `truncation-saved` reports the setting itself, and removing it is a repair.
        is_judged_alone = comparison.reference.purpose.may_generate and comparison.candidate.purpose.may_generate
        yield Fault(
            f"texts are {'cut' if key == 'truncation' else 'padded'} differently: {found[0]}",
            _location(comparison, found[0]),
            "note" if is_judged_alone and found[0].expected in (None, ABSENT) else "warning",
            help=f"copy the reference's `{key}`, unless it was changed on purpose",
            subjects=[f"{key} setting"],
            edits=[replace(edit, safe=False) for edit in _copying(comparison, found[0])],
            verdict="equivalent",
        )


def _unseen_effect(difference: FieldDifference) -> str | None:
    """What a difference can do although no probe shows it."""
    expected, found = difference.expected, difference.found
    if difference.key.endswith("precompiled_charsmap") and ABSENT not in (expected, found):
        return "rare characters may be normalized differently, or the tokenizer may not load"
    are_steps = isinstance(expected, Mapping) and isinstance(found, Mapping)
    is_renamed = are_steps and {**expected, "type": None} == {**found, "type": None}
    if is_renamed or (difference.path[-1] == "type" and found is ABSENT):
        return "transformers 5 and other readers that go by a step's `type` may build another pipeline"
    return _UNSEEN_EFFECTS.get(difference.key)


@rule(Stage.PIPELINE, reads=["pipeline", "ids"], effect="encodes", fix="sometimes", uses=["files"])
def tokenizer_field_differs(comparison: Comparison) -> Iterator[Fault]:
    """A field of the tokenizer file differs from the reference's, and no probe shows an effect.

    Harm: probably none, so this is a note. The pair is not called identical, since some other text may show one. It is
    a warning where probes cannot tell: a character map, a step's `type`, and keys that llama.cpp uses elsewhere.
    Example: a key that a fork of llama.cpp reads, or a step that tokcheck's version of `tokenizers` ignores.
    Fix: for a warning, copy the reference's value (unsafe: the change may be meant).
    """
    differences = _differences(comparison)
    for difference in filter(_unseen_effect, differences):
        yield Fault(
            f"{_unseen_effect(difference)}, because {difference}",
            _location(comparison, difference),
            "warning",
            help="copy the reference's value",
            subjects=[difference.key],
            edits=[replace(edit, safe=False) for edit in _copying(comparison, difference)],
            verdict="equivalent",
        )
    if rest := [difference for difference in differences if not _unseen_effect(difference)]:
        effect = (
            "with no effect on the ids of any probe" if comparison.can_encode else "and the effect could not be tested"
        )
        yield Fault(
            f"the tokenizer differs in {count(rest, 'more field')}, {effect}",
            _location(comparison, rest[0]),
            "note",
            notes=[str(difference) for difference in rest[:SAMPLE_COUNT]],
            evidence={"settings": [difference.key for difference in rest[:16]]},
            subjects=["other fields"],
            verdict="equivalent",
        )
