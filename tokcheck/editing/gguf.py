"""Applies edits to a GGUF's metadata."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tokcheck.editing.normalizers import normalizer_settings
from tokcheck.knowledge.gguf_keys import NORMALIZER_KEYS
from tokcheck.knowledge.llamacpp import STOP_ROLES
from tokcheck.model import gguf as keys
from tokcheck.model.artifact import Artifact
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EditError
from tokcheck.model.gguf import Field, GgufType
from tokcheck.model.ollama import RENDERER, TEMPLATE
from tokcheck.model.setting import Role
from tokcheck.model.vocab import Kind
from tokcheck.readers.claims import DEFAULT_TEMPLATE
from tokcheck.runtimes.llamacpp.runtime import template_key
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Model

Changes = dict[str, Field | None]

_MODEL_NAMES = {"spm": "llama", "bpe": "gpt2", "unigram": "t5", "wordpiece": "bert"}
_SPARE_STOP_ROLES: tuple[Role, ...] = ("eot", "eom")
_TEMPLATE_NAMES_KEY = "tokenizer.chat_templates"


def edit_gguf(model: Model, edit: Edit) -> Artifact | None:
    if edit.setting == "modelfile":
        return replace(model.artifact, modelfile=edit.value)
    if edit.setting == "template" and edit.key in (TEMPLATE, RENDERER) and model.artifact.modelfile:
        return replace(model.artifact, modelfile=model.artifact.modelfile.with_value(edit.key, edit.value))
    changes = _changes(model, edit)
    if changes is None:
        return None
    edited = _with_changes(model.artifact, changes)
    if edit.setting in ("pre", "algorithm"):  # these also decide whether BOS and EOS are added by default
        return _with_changes(edited, _kept_defaults(model, resolve(edited)))
    return edited


def _changes(model: Model, edit: Edit) -> Changes | None:
    setting, value = edit.setting, edit.value
    if setting in keys.ROLE_KEYS:
        return {keys.ROLE_KEYS[setting]: _id(value)}
    if setting in keys.FLAG_KEYS:
        return {keys.FLAG_KEYS[setting]: Field(GgufType.BOOL, value)}
    if setting == "prefix_scheme" and value in ("never", "fragment"):
        return {keys.FLAG_KEYS["add_space_prefix"]: Field(GgufType.BOOL, value == "fragment")}
    if setting == "pre":
        return {keys.PRE_KEY: Field(GgufType.STRING, value)}
    if setting == "algorithm" and value in _MODEL_NAMES:
        return {keys.MODEL_KEY: Field(GgufType.STRING, _MODEL_NAMES[value])}
    if setting == "scores":
        return {keys.SCORES_KEY: _array(GgufType.FLOAT32, value)}
    if setting == "merges":
        return {keys.MERGES_KEY: _array(GgufType.STRING, value)}
    if setting == "kinds":
        return {keys.TYPES_KEY: _types([value.get(i, kind) for i, kind in enumerate(model.declared_kinds)])}
    if setting == "key":
        return {edit.key: value}
    editor = {"stops": _stops, "tokens": _table, "template": _template, "normalizer": _normalizer}.get(setting)
    return editor(model, edit) if editor else None


def _table(model: Model, edit: Edit) -> Changes:
    header = model.artifact.content
    stored = header.value(keys.TOKENS_KEY, list)
    texts = stored if stored and len(stored) == len(model.vocab) else model.vocab.texts
    vocab = edit.value.applied_to(replace(model.vocab, texts=texts, kinds=model.declared_kinds))
    texts = [text or f"[PAD{i}]" if i in edit.value.rows else text for i, text in enumerate(vocab.texts)]
    changes: Changes = {keys.TOKENS_KEY: _array(GgufType.STRING, texts)}
    if keys.TYPES_KEY in header.metadata or set(vocab.kinds) != {Kind.NORMAL}:
        changes[keys.TYPES_KEY] = _types(vocab.kinds)
    if keys.SCORES_KEY in header.metadata and vocab.scores is not None:
        changes[keys.SCORES_KEY] = _array(GgufType.FLOAT32, vocab.scores)
    size_key = f"{header.value('general.architecture', str)}.vocab_size"
    if len(texts) != len(model.vocab) and size_key in header.metadata:
        changes[size_key] = Field(GgufType.UINT32, len(texts))
    return changes


def _stops(model: Model, edit: Edit) -> Changes:
    """No key holds a list of stops, so the end-of-turn and end-of-message ids serve as spare slots."""
    wanted, stops = edit.value, model.stops or {}
    declared = {role: found.value for role, found in model.ids.items() if found.origin == "declared"}
    unwanted = {token_id for token_id, stop in stops.items() if token_id not in wanted and stop.origin != "name"}
    dropped = [role for role in STOP_ROLES if role != "eos" and declared.get(role) in unwanted]
    changes: Changes = {keys.ROLE_KEYS[role]: None for role in dropped}
    missing = [token_id for token_id in wanted if token_id not in stops]
    if wanted and (model.id_of("eos") in unwanted or model.id_of("eos") is None):
        changes[keys.ROLE_KEYS["eos"]] = _id(missing.pop(0) if missing else wanted[0])
    free = [role for role in _SPARE_STOP_ROLES if role in dropped or declared.get(role) in (None, declared.get("eos"))]
    if len(missing) > len(free):
        raise EditError("a GGUF has room for three stop tokens: eos, eot and eom")
    return changes | {keys.ROLE_KEYS[role]: _id(token_id) for role, token_id in zip(free, missing, strict=False)}


def _template(model: Model, edit: Edit) -> Changes:
    changes: Changes = {template_key(edit.key): None if edit.value is None else Field(GgufType.STRING, edit.value)}
    if edit.key != DEFAULT_TEMPLATE:
        names = [name for name in model.templates or () if name not in (DEFAULT_TEMPLATE, TEMPLATE, RENDERER, edit.key)]
        names += [] if edit.value is None else [edit.key]
        if set(names) != set(model.artifact.content.value(_TEMPLATE_NAMES_KEY, list) or ()):
            changes[_TEMPLATE_NAMES_KEY] = _array(GgufType.STRING, names) if names else None
    return changes


def _normalizer(model: Model, edit: Edit) -> Changes | None:
    if model.pipeline.algorithm not in ("unigram", "wordpiece"):
        return None
    changes: Changes = {}
    for name, value in normalizer_settings(edit.value).items():
        if name != "charsmap":
            changes[NORMALIZER_KEYS[name]] = Field(GgufType.BOOL, bool(value))
        else:
            changes[NORMALIZER_KEYS[name]] = _array(GgufType.UINT8, value) if value else None
    return changes


def _kept_defaults(before: Model, after: Model) -> Changes:
    """States `add_bos` and `add_eos` explicitly where an edit has changed their defaults."""
    changes: Changes = {}
    for name in ("add_bos", "add_eos"):
        # Leave a flag that the file states: if the old `pre` or algorithm overrode it, it should now take effect.
        is_stated = keys.FLAG_KEYS[name] in before.artifact.content.metadata
        if not is_stated and getattr(before, name).value != getattr(after, name).value:
            changes[keys.FLAG_KEYS[name]] = Field(GgufType.BOOL, getattr(before, name).value)
    return changes


def _with_changes(artifact: Artifact, changes: Mapping[str, Field | None]) -> Artifact:
    metadata = dict(artifact.content.metadata)
    for key, value in changes.items():
        if value is None:
            metadata.pop(key, None)
        elif metadata.get(key) != value:
            metadata[key] = value
    repeated = tuple(key for key in artifact.content.repeated_keys if key not in changes)
    return replace(artifact, content=replace(artifact.content, metadata=metadata, repeated_keys=repeated))


def _id(token_id: int | None) -> Field | None:
    return None if token_id is None else Field(GgufType.UINT32, token_id)


def _types(kinds: Sequence[int]) -> Field:
    return _array(GgufType.INT32, list(map(int, kinds)))


def _array(item_type: GgufType, items: Sequence[Any]) -> Field:
    return Field(GgufType.ARRAY, list(items), item_type)
