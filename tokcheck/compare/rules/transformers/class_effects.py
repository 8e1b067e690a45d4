"""Finds the keys that make transformers build another tokenizer for one folder than for its reference.

Each key that differs is put back to the reference's value, and both tokenizers are run. So a key is blamed only for
what it does itself, and never for a difference in tokenizer.json.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.probes.built_in import built_in_probes
from tokcheck.compare.probes.counterexamples import shrink
from tokcheck.compare.probes.from_tokens import spread, unmerged_words
from tokcheck.compare.rule import Fault
from tokcheck.knowledge.configs import GENERIC_CLASSES
from tokcheck.knowledge.targets import in_majors
from tokcheck.knowledge.transformers import GENERIC
from tokcheck.knowledge.transformers_classes import MAJORS, Major, release
from tokcheck.model.artifact import Artifact
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.model.memo import memoized
from tokcheck.model.setting import Location
from tokcheck.model.targets import Harm
from tokcheck.readers import claims
from tokcheck.readers.folder import CONFIG, TOKENIZER_CONFIG
from tokcheck.readers.tokenizer_json import Json
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.class_rebuild import Refused, Unknown, as_model, options_of, pipeline_under
from tokcheck.runtimes.transformers.classes import class_under, sentinels, tokenizer_class

SPACE_KEYS = ("legacy", "add_prefix_space")
_SPLIT_KEY = "split_special_tokens"
# What the rules about BOS and EOS call these keys' faults.
_FLAG_SUBJECTS = {"add_bos_token": "add_bos", "add_eos_token": "add_eos"}
_ABSENT = object()
_LONGEST_PROOF, _MOST_IDS_SHOWN = 40, 24
# These are tried first, so that the proof is a text that a user would write.
EVERYDAY_TEXTS = (
    "Hello world",
    "It costs 1234 dollars, doesn't it?",
    "A café in Zürich",
    "你好世界",
    " Hello",
    "One line\nand  the next",
)


class _Effect(NamedTuple):
    major: Major
    description: str  # completes a sentence that starts with "transformers 5"
    text: str | None = None
    changes_ids: bool = False


@memoized
def changed_settings(comparison: Comparison) -> list[tuple[str, Fault]]:
    """A fault for each key that matters, with the key's name."""
    reference, candidate = comparison.reference.artifact, comparison.candidate.artifact
    places = [place for place in _places() if not _is_same(_value(reference, place), _value(candidate, place))]
    effects = {place: _effects(comparison, [place]) for place in places}
    if len(places) > 1 and not any(effects.values()) and (together := _effects(comparison, places)):
        # Each key hides the effect of the other, so both must be put back.
        effects = dict.fromkeys(places, together)
    faults = [(place.key, _fault(comparison, place, found)) for place, found in effects.items()]
    return [(key, fault) for key, fault in faults if fault]


def _places() -> list[Location]:
    options = {key for major in MAJORS for it in release(major).classes.values() for key in it.get("options", ())}
    keys = ["tokenizer_class", *SPACE_KEYS, *sorted(options - {*SPACE_KEYS, "charsmap"}), "extra_ids", _SPLIT_KEY]
    keys += _FLAG_SUBJECTS
    in_config = [Location(key, CONFIG) for key in ("tokenizer_class", "model_type")]
    return [*(Location(key, TOKENIZER_CONFIG) for key in keys), *in_config]


def _value(folder: Artifact, place: Location) -> Any:
    return folder.document(place.file).get(place.key, _ABSENT)


def _is_same(one: Any, other: Any) -> bool:
    return type(one) is type(other) and one == other


def _restored(candidate: Artifact, reference: Artifact, places: Sequence[Location]) -> Artifact:
    documents = dict(candidate.documents)
    for place in places:
        changed = {**documents.get(place.file, {}), place.key: _value(reference, place)}
        documents[place.file] = {key: value for key, value in changed.items() if value is not _ABSENT}
    return replace(candidate, documents=documents)


def _effects(comparison: Comparison, places: Sequence[Location]) -> list[_Effect]:
    restored = _restored(comparison.candidate.artifact, comparison.reference.artifact, places)
    return [effect for major in MAJORS if (effect := _effect(comparison, restored, major))]


def _effect(comparison: Comparison, restored: Artifact, major: Major) -> _Effect | None:
    model = comparison.candidate
    folder = model.artifact
    found, expected, source = (pipeline_under(it, major) for it in (folder, restored, comparison.reference.artifact))
    if isinstance(found, Refused):
        is_new = not isinstance(expected, Refused) and not isinstance(source, Refused)
        return _Effect(major, f"cannot load the tokenizer: {found.reason}") if is_new else None
    if isinstance(source, Refused):
        return None
    if _splits_specials(folder) != _splits_specials(restored) and (text := _text_with_special_token(model)):
        how = "as plain text" if _splits_specials(folder) else "as one token"
        return _Effect(major, f"encodes the special token in {quote(text)} {how}", text, changes_ids=True)
    if isinstance(found, Unknown) or isinstance(expected, Unknown | Refused):
        if _choices(folder, major) in (_choices(restored, major), _choices(comparison.reference.artifact, major)):
            return None
        return _Effect(major, "builds the tokenizer in another way, which tokcheck cannot run")
    if found in (expected, source):
        return None
    return _shown(comparison, major, found, expected, None if isinstance(source, Unknown) else source)


def _choices(folder: Artifact, major: Major) -> tuple[Any, ...]:
    """The class and what it is given. A class whose code was not recorded may read any of the keys."""
    chosen = class_under(folder, major)
    if chosen is None or chosen.kind in ("python", "unknown") or claims.own_tokenizer_class(folder):
        judged_elsewhere = ("tokenizer_class", "model_type", _SPLIT_KEY, *_FLAG_SUBJECTS)
        places = (place for place in _places() if place.key not in judged_elsewhere)
        return chosen and chosen.name, [_value(folder, place) for place in places]
    # Version 4 reads `legacy` when it converts a SentencePiece model.
    legacy = chosen.converts_for_prefix and folder.document(TOKENIZER_CONFIG).get("legacy") is not False
    return chosen.name, options_of(folder, chosen), legacy, sentinels(folder, chosen)


def _splits_specials(folder: Artifact) -> bool:
    return bool(folder.document(TOKENIZER_CONFIG).get(_SPLIT_KEY))


def _text_with_special_token(model: Model) -> str | None:
    token = model.text_of(model.id_of("eos")) or next(iter(claims.special_texts(model.artifact)), None)
    token = token or next(map(model.text_of, model.whole_ids), None)
    return token and f"Hello{token}"


def _shown(comparison: Comparison, major: Major, found: Json, expected: Json, source: Json | None) -> _Effect | None:
    """A text on which the candidate departs both from itself with the key put back, and from the reference."""
    folder = comparison.candidate.artifact
    documents = [expected] if source is None or source == expected else [expected, source]
    ours, others = as_model(folder, found), [as_model(folder, document) for document in documents]
    if any(other.encode_error for other in others):
        return None
    if ours.encode_error:
        return _Effect(major, f"cannot run the tokenizer: {ours.encode_error}")
    texts = _texts(ours, others[0])
    for add_special in (False, True):
        tried = EVERYDAY_TEXTS[:1] if add_special else texts
        rows = zip(tried, *(it.encoder.encode_many(tried, add_special) for it in (ours, *others)), strict=True)
        for text, ids, *wanted in rows:
            if ids not in wanted:
                if len(text) > _LONGEST_PROOF or (len(ids or ()) > _MOST_IDS_SHOWN and text not in EVERYDAY_TEXTS):
                    text = shrink(text, partial(_departing, ours, others))
                    ids, wanted = ours.encode(text), [others[-1].encode(text)]
                description = f"encodes {quote(text)} as {_brief(ids)}, not {_brief(wanted[-1])}"
                return _Effect(major, description, text, changes_ids=text in EVERYDAY_TEXTS)
    return _decoding_effect(major, texts, ours, others)


def _departing(ours: Model, others: Sequence[Model], texts: Sequence[str]) -> list[str]:
    rows = zip(texts, *(it.encode_many(texts) for it in (ours, *others)), strict=True)
    return [text for text, ids, *wanted in rows if ids not in wanted]


def _decoding_effect(major: Major, texts: Sequence[str], ours: Model, others: Sequence[Model]) -> _Effect | None:
    if ours.artifact.content.get("decoder") == others[0].artifact.content.get("decoder"):
        return None
    sequences = [ids or [] for ids in ours.encode_many(texts)]
    for text, decoded, *wanted in zip(texts, *(it.decode_many(sequences) for it in (ours, *others)), strict=True):
        if decoded not in wanted:
            shown = [quote(it) if isinstance(it, str) else "an error" for it in (decoded, wanted[-1])]
            return _Effect(major, f"decodes the ids of {quote(text)} as {shown[0]}, not {shown[1]}", text)
    return None


def _texts(one: Model, other: Model) -> list[str]:
    specials, others = ({it.text_of(i) for i in it.whole_ids} for it in (one, other))
    tokens = [*map(one.text_of, spread(one.whole_ids, 8)), *sorted(specials ^ others)[:8]]
    texts = [*EVERYDAY_TEXTS, *(f"Hello{gap}{token}{gap}world" for token in tokens for gap in ("", " "))]
    texts += built_in_probes()
    return [*texts, *unmerged_words(one.vocab)] if one.pipeline.ignore_merges != other.pipeline.ignore_merges else texts


def _brief(ids: Sequence[int] | None) -> str:
    if ids is None:
        return "an error"
    more = ", ..." if len(ids) > _MOST_IDS_SHOWN else ""
    return f"[{', '.join(map(str, ids[:_MOST_IDS_SHOWN]))}{more}]"


def _fault(comparison: Comparison, place: Location, effects: Sequence[_Effect]) -> Fault | None:
    reference, candidate = comparison.reference.artifact, comparison.candidate.artifact
    expected, found = _value(reference, place), _value(candidate, place)
    change = f"{place.key} is {_spelled(found)} here and {_spelled(expected)} in the reference"
    subjects = [_FLAG_SUBJECTS.get(place.key, place.key)]
    subjects += ["add_space_prefix", "prefix_scheme"] if place.key in SPACE_KEYS else []
    named = tokenizer_class(candidate) if place.key == "tokenizer_class" else None
    # `class-replaces-pipeline` advises this very change to the reference, so taking it back is not advised.
    is_mend = named in GENERIC_CLASSES and [effect.major for effect in effects if effect.text] == [5]
    if named == GENERIC:
        # `needs-transformers-5` says that version 4 does not know this name, and how to mend that.
        effects = [effect for effect in effects if effect.major == 5]
    if not effects:
        if place.key in SPACE_KEYS and isinstance(expected, bool) and isinstance(found, bool):
            return Fault(f"{change}, but no text that was tried encodes differently", place, "note", subjects=subjects)
        return None
    first = next((effect for effect in reversed(effects) if effect.text), effects[-1])
    is_everywhere = len(effects) == len(MAJORS) and all(effect.changes_ids for effect in effects)
    # The model type also picks the network, so it is not ours to change.
    edits = (
        [Edit("key", None if expected is _ABSENT else expected, place.edit_key)] if place.key != "model_type" else []
    )
    fault = Fault(
        f"transformers {first.major} {first.description}, because {change}",
        place,
        "error" if is_everywhere and not comparison.is_ancestor else "warning",
        harm=_harm(effects) if len(effects) < len(MAJORS) and not comparison.is_ancestor else None,
        help=f"remove {place.key}" if expected is _ABSENT else f"set {place.key} to {_spelled(expected)}",
        notes=[f"transformers {effect.major} {effect.description}" for effect in effects if effect is not first],
        evidence={"key": place.key, "text": first.text, "transformers": [effect.major for effect in effects]},
        subjects=subjects,
        edits=edits,
        verdict="different" if is_everywhere else "equivalent",
    )
    if is_mend:
        advice = "keep it: here tokenizer.json runs as written, and the reference's class replaces its pipeline"
        return replace(fault, severity="note" if comparison.is_ancestor else "warning", help=advice, edits=())
    return fault


def _harm(effects: Sequence[_Effect]) -> Harm:
    harm = in_majors(effect.major for effect in effects)
    return harm if any(effect.changes_ids for effect in effects) else harm._replace(severity=None)


def _spelled(value: Any) -> str:
    if value is _ABSENT:
        return "missing"
    return json.dumps(value) if value is None or isinstance(value, bool | int) else quote(str(value))
