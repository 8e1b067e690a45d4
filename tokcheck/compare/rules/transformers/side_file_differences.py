"""Finds the fields in which two folders' side files differ. Each function covers one kind of file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from tokcheck.compare.fields import ABSENT, FieldDifference, field_differences
from tokcheck.compare.rules.transformers import config_view as view
from tokcheck.compare.rules.transformers.config_requirements import generates_from_encoder
from tokcheck.knowledge import configs as known
from tokcheck.knowledge import field_policies as policies
from tokcheck.model.artifact import Artifact, Claim
from tokcheck.model.blob import POOLING_CONFIG
from tokcheck.model.report import Severity
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.readers.folder import pooling_modes
from tokcheck.runtimes.transformers.classes import is_written_out

UNKNOWN_EFFECT = "a setting differs, with an effect that tokcheck does not know"
_FLAGS = ("special", "lstrip", "rstrip", "single_word", "normalized")
_ROLE_KEYS = {f"{role}_token{suffix}": role for role in claims.NAMED_ROLES for suffix in ("", "_id")}
_EFFECTS = {
    "model_max_length": "long texts are cut at another length",
    "truncation_side": "long texts are cut at the other end",
    "padding_side": "batches are padded on the other side",
    "model_input_names": "the tokenizer returns other inputs",
}


class ChangedField(NamedTuple):
    file: str
    field: FieldDifference
    effect: str
    severity: Severity = "warning"
    verdict: Literal["equivalent", "different"] = "equivalent"

    @property
    def subject(self) -> str:
        """The rules that judge one folder use the same subjects, so their findings fold into this one."""
        name = str(self.field.path[-1] if self.file == names.CONFIG else self.field.path[0])
        return _ROLE_KEYS.get(name, name)


def _compared(
    expected: view.Settings, found: view.Settings, file: str, effect: str, policy: policies.FieldPolicy
) -> Iterator[ChangedField]:
    """`effect` is that of a key which the program is known to read."""
    documents = [{key: claim.value for key, claim in side.items()} for side in (expected, found)]
    for field in field_differences(documents[0], documents[1], policy=policy):
        key = str(field.path[0])
        place = found[key].file if key in found else file
        if key in policy.defaults:
            yield ChangedField(place, field, _EFFECTS.get(key, effect))
        else:
            is_in_both = all(document.get(key) is not None for document in documents)
            yield ChangedField(place, field, UNKNOWN_EFFECT, "warning" if is_in_both else "note")


def tokenizer_changes(reference: Artifact, candidate: Artifact) -> Iterator[ChangedField]:
    if not all(names.TOKENIZER_CONFIG in side.documents for side in (reference, candidate)):
        return
    expected, found = view.tokenizer_settings(reference), view.tokenizer_settings(candidate)
    by_class = ("padding_side", "truncation_side", "model_input_names")
    tokens = (*view.TOKEN_LISTS, *view.named_tokens(reference), *view.named_tokens(candidate))
    policy = policies.TOKENIZER_CONFIG.ignoring(*by_class, *tokens)
    yield from _compared(expected, found, names.TOKENIZER_CONFIG, "the tokenizer is built differently", policy)
    for key in by_class:
        yield from _class_setting_changes(reference, candidate, key)
    yield from _token_changes(reference, candidate)
    yield from _flag_changes(reference, candidate)


def _class_setting(folder: Artifact, key: str, version: str) -> Any:
    if (stated := folder.document(names.TOKENIZER_CONFIG).get(key)) is not None:
        return stated
    content = folder.main.content
    saved = content.get(key.removesuffix("_side")) if isinstance(content, Mapping) else None
    if isinstance(saved, Mapping) and "direction" in saved:
        return str(saved["direction"]).lower()
    return "right" if key == "truncation_side" else view.class_default(folder, key, version)


def _class_setting_changes(reference: Artifact, candidate: Artifact, key: str) -> Iterator[ChangedField]:
    old, new = (side.document(names.TOKENIZER_CONFIG).get(key, ABSENT) for side in (reference, candidate))
    if old == new:
        return
    versions = [it for it in "45" if _class_setting(reference, key, it) != _class_setting(candidate, key, it)]
    if versions:
        # Saving may write out the default of the version that saves.
        is_written_default = old is ABSENT and len(versions) == 1
        effect = _EFFECTS[key] + (f" under transformers {versions[0]}" if len(versions) == 1 else "")
        field = FieldDifference((key,), old, new)
        yield ChangedField(names.TOKENIZER_CONFIG, field, effect, "note" if is_written_default else "warning")


def _written_tokens(folder: Artifact) -> dict[str, Mapping[str, Any]]:
    entries = folder.main.content.get("added_tokens") if is_written_out(folder) else None
    return {entry["content"]: entry for entry in entries or ()}


def _token_changes(reference: Artifact, candidate: Artifact) -> Iterator[ChangedField]:
    expected, found = view.named_tokens(reference), view.named_tokens(candidate)
    for key in dict.fromkeys([*expected, *found]):
        old, new = view.value_of(expected, key), view.value_of(found, key)
        if old != new:
            # Saving writes out the tokens that a class has by default, and not every class's are known.
            is_default = key not in expected and new in _written_tokens(reference)
            field = FieldDifference((key,), old or ABSENT, new or ABSENT)
            file = (found.get(key) or expected[key]).file
            yield ChangedField(
                file, field, "programs that ask for this token get another one", "note" if is_default else "warning"
            )
    before, after = view.listed_tokens(reference), view.listed_tokens(candidate)
    if before.keys() != after.keys():
        named = {claim.value for claim in (*expected.values(), *found.values())}
        special = {text for text, entry in _written_tokens(reference).items() if entry.get("special")}
        lost = [text for text in before if text not in after and text not in named]
        gained = [text for text in after if text not in before and text not in named and text not in special]
        if lost or gained:
            claim = after[gained[0]] if gained else before[lost[0]]
            field = FieldDifference((claim.key,), lost or ABSENT, gained or ABSENT)
            yield ChangedField(claim.file, field, "other tokens count as special (only those that differ are shown)")


def _flag_changes(reference: Artifact, candidate: Artifact) -> Iterator[ChangedField]:
    """transformers lays `added_tokens_decoder` over tokenizer.json, whose own differences have other rules."""
    sides, key = (reference, candidate), "added_tokens_decoder"
    decoders = [side.document(names.TOKENIZER_CONFIG).get(key) for side in sides]
    if decoders[0] == decoders[1] or not all(map(is_written_out, sides)):
        return
    written = [_written_tokens(side) for side in sides]
    listed = [
        {claim.value["content"]: claim.value for claim in claims.added_token_claims(side) if claim.key == key}
        for side in sides
    ]
    for text in dict.fromkeys([*listed[0], *listed[1]]):
        if (usual := written[0].get(text)) != written[1].get(text):
            continue
        old, new = (entries.get(text, usual) for entries in listed)
        if old is None or new is None:
            field = FieldDifference((key, (old or new or {})["id"]), text if old else ABSENT, text if new else ABSENT)
            yield ChangedField(names.TOKENIZER_CONFIG, field, "transformers adds other tokens")
            continue
        for flag in _FLAGS:
            values = [bool(it.get(flag, flag == "normalized" and not it.get("special"))) for it in (old, new)]
            if values[0] != values[1]:
                field = FieldDifference((key, new["id"], flag), *values)
                yield ChangedField(names.TOKENIZER_CONFIG, field, "transformers matches or skips the token differently")


def generation_changes(reference: Artifact, candidate: Artifact) -> Iterator[ChangedField]:
    sides = (reference, candidate)
    if not all(side.documents.keys() & {names.CONFIG, names.GENERATION_CONFIG} for side in sides):
        return
    expected, found = map(view.generation_settings, sides)
    file = names.GENERATION_CONFIG if names.GENERATION_CONFIG in candidate.documents else names.CONFIG
    ids = [it.name for it in view.named_ids(reference) if it.location.file == names.GENERATION_CONFIG]
    policy = policies.generation_config().reading(*ids)
    if names.GENERATION_CONFIG not in reference.documents:
        # An id that config.json leaves out has the default of the model's class, which saving writes out.
        policy = policy.ignoring(*(key for key in _ROLE_KEYS if key not in expected))
    for change in _compared(expected, found, file, "`generate` has other defaults", policy):
        is_start = change.subject == "decoder_start_token_id" and generates_from_encoder(reference)
        if is_start and type(change.field.expected) is type(change.field.found) is int:
            change = change._replace(effect="every output starts from another token", severity="error")
        yield change


def id_changes(reference: Artifact, candidate: Artifact) -> Iterator[ChangedField]:
    """The ids of config.json, but for those that `generation_changes` has compared."""
    sides = (reference, candidate)
    if not all(names.CONFIG in side.documents for side in sides):
        return
    expected, found = (
        {
            it.location.key.replace("_token_index", "_token_id"): it
            for it in view.named_ids(side)
            if it.location.file == names.CONFIG
        }
        for side in sides
    )
    reported = {change.field.key for change in generation_changes(reference, candidate)}
    has_own_stops = all(side.document(names.GENERATION_CONFIG).get("eos_token_id") is not None for side in sides)
    # Another kind of network, such as the text part of a vision model, has no use for an id that it lacks.
    is_other_kind = len({str(side.document(names.CONFIG).get("model_type")) for side in sides}) > 1
    # An id that only the candidate has is taken for a default that saving wrote out.
    for key, old in expected.items():
        new = found.get(key)
        if (new and new.ids == old.ids) or old.name in reported or (new and old.stem == "eos" and not has_own_stops):
            continue
        stops = {i for claim in claims.id_claims(reference, "eos")[:1] for i in claim.value}
        if new and old.stem == "eos" and set(old.ids) <= set(new.ids) <= stops:
            continue  # it only repeats more of the stops of generation_config.json
        # Saving moves generation settings to their own file, and leaves out the defaults of a nested config.
        is_moved = old.name in known.config_facts()["generation"] and old.name not in _ROLE_KEYS
        if new is None and (is_moved or is_other_kind or ("." in key and old.name in _ROLE_KEYS)):
            continue
        values = [ABSENT if it is None else it.ids[0] if len(it.ids) == 1 else list(it.ids) for it in (old, new)]
        field = FieldDifference(tuple((new or old).location.key.split(".")), *values)
        if new and key == old.name.replace("_index", "_id") and old.stem in ("image", "video", "audio"):
            yield ChangedField(names.CONFIG, field, f"the model looks for the {old.stem} at another token", "error")
        else:
            yield ChangedField(
                names.CONFIG, field, "the network, or a program that reads this file, uses another token"
            )


def _processor_parts(folder: Artifact) -> dict[str, view.Settings]:
    """Each part's settings under its old file's name. transformers 5 saves them all in processor_config.json."""
    parts = {file: view.settings_in(folder, file) for file in names.PROCESSOR_CONFIGS}
    for key, file in known.PROCESSOR_PARTS.items():
        if isinstance(view.value_of(parts[names.PROCESSOR_CONFIG], key), Mapping):
            nested = parts[names.PROCESSOR_CONFIG].pop(key)
            parts[file] |= {name: Claim(value, nested.file, name) for name, value in nested.value.items()}
    for settings in parts.values():
        for key, claim in settings.items():
            if key.endswith("_type") and isinstance(claim.value, str):
                settings[key] = Claim(claim.value.removesuffix("Fast"), claim.file, key)
    return parts


def processor_changes(reference: Artifact, candidate: Artifact) -> Iterator[ChangedField]:
    expected, found = _processor_parts(reference), _processor_parts(candidate)
    layouts = [[file for file in names.PROCESSOR_CONFIGS if file in side.documents] for side in (reference, candidate)]
    effect = "images or sound are prepared differently"
    for file, settings in expected.items():
        if settings and not found[file]:
            config = candidate.document(names.CONFIG)
            if config and config.get("model_type") == reference.document(names.CONFIG).get("model_type"):
                yield ChangedField(file, FieldDifference((file,), "present", ABSENT), effect)
        elif settings:
            # Saving writes out every default, and a newer release also renames keys, so then only values count.
            read = [key for key in settings if layouts[0] == layouts[1] or key in found[file]]
            yield from _compared(settings, found[file], file, effect, policies.PROCESSOR_CONFIG.reading(*read))


def _sentence_settings(folder: Artifact, file: str) -> view.Settings:
    settings = view.settings_in(folder, file)
    if isinstance(prompts := view.value_of(settings, "prompts"), Mapping):
        settings["prompts"] = Claim({name: text for name, text in prompts.items() if text} or None, file)
    return settings


def sentence_changes(reference: Artifact, candidate: Artifact) -> Iterator[ChangedField]:
    sides, effect = (reference, candidate), "sentence-transformers makes other embeddings"
    if names.MODULES not in reference.documents or names.CONFIG not in candidate.documents:
        return
    old, new = ([f"{kind} in {path}" if path else kind for kind, path in view.sentence_modules(it)] for it in sides)
    if old != new:
        yield ChangedField(names.MODULES, FieldDifference((names.MODULES,), old, new or ABSENT), effect)
    if not new:
        return
    pooling = [file for file in reference.documents if POOLING_CONFIG.fullmatch(file) and file in candidate.documents]
    for file in (names.SENTENCE_CONFIG, names.PROMPTS_CONFIG, *pooling):
        expected, found = (_sentence_settings(side, file) for side in sides)
        yield from _compared(expected, found, file, effect, policies.SENTENCE_CONFIG)
    for file in pooling:
        old, new = (pooling_modes(side.document(file)) for side in sides)
        if old != new:
            flags = [flag for flag, mode in known.POOLING_FLAGS.items() if (mode in old) != (mode in new)]
            stated = [flag for flag in flags if any(flag in side.document(file) for side in sides)]
            cause = f"{effect}, by {' and '.join(stated)}" if stated else effect
            yield ChangedField(file, FieldDifference(("pooling_mode",), old, new), cause, "error")
