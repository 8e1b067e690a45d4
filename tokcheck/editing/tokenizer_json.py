"""Edits as fields of a tokenizer.json."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tokcheck.editing import json_pipeline
from tokcheck.editing.documents import with_value
from tokcheck.editing.normalizers import is_json_stage
from tokcheck.model.artifact import Artifact
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EditError
from tokcheck.model.vocab import SPECIAL_KINDS, WHOLE_KINDS, Kind, Matching, Vocab
from tokcheck.readers.tokenizer_json import Json, from_document, is_version_2
from tokcheck.readers.vocab_files import added_entry
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.tokenizers.runtime import added_ids


def edit_tokenizer_json(model: Model, edit: Edit) -> Artifact | None:
    document = _edited(model, model.artifact.content, edit)
    return None if document is None else from_document(model.path, document)


def _edited(model: Model, document: Json, edit: Edit) -> Json | None:
    setting, value, vocab = edit.setting, edit.value, model.vocab
    if setting == "tokens":
        return _with_table(document, value.applied_to(vocab))
    if setting == "kinds":
        return _with_added(document, replace(vocab, kinds=bytes(value.get(i, k) for i, k in enumerate(vocab.kinds))))
    if setting == "matching":
        return _with_added(document, replace(vocab, matching={**vocab.matching, **value}))
    if setting == "scores" and vocab.scores is not None:
        return _with_table(document, replace(vocab, scores=value))
    if setting == "merges" and model.pipeline.algorithm == "bpe":
        as_pairs = any(isinstance(merge, list) for merge in (document["model"].get("merges") or [])[:1])
        return with_value(document, ("model", "merges"), [m.split(" ", 1) for m in value] if as_pairs else list(value))
    if setting == "ignore_merges":
        return with_value(document, ("model", "ignore_merges"), value)
    if setting == "unk" and vocab.has(value):
        by_id = vocab.scores is not None
        return with_value(
            document, ("model", "unk_id" if by_id else "unk_token"), value if by_id else vocab.texts[value]
        )
    if is_version_2(document) and setting in ("splitter", "add_space_prefix", "prefix_scheme"):
        return None
    if setting in ("normalizer", "splitter") and is_json_stage(value):
        return {**document, "normalizer" if setting == "normalizer" else "pre_tokenizer": value}
    if setting in ("add_space_prefix", "prefix_scheme"):
        return json_pipeline.with_prefix(document, model, edit)
    if setting in ("add_bos", "add_eos", "bos", "eos"):
        return _with_added_ids(document, vocab, edit)
    if setting == "key":
        path = edit.key.rpartition(":")[2].split(".")
        # The library wants its top-level keys present, so there "no value" is null.
        return {**document, path[0]: value} if len(path) == 1 else with_value(document, path, value)
    return None


def _with_added_ids(document: Json, vocab: Vocab, edit: Edit) -> Json | None:
    sides = dict(zip(("bos", "eos"), added_ids(document), strict=True))
    role = edit.setting.removeprefix("add_")
    token_id = edit.value if edit.setting == role else vocab.index.get(edit.key)
    if edit.setting != role and not edit.value:
        sides[role] = []
    elif token_id is not None and vocab.has(token_id) and (sides[role] or edit.setting != role):
        sides[role] = [token_id]
    elif not sides[role] or edit.setting == role:
        return None
    before, after = ([(vocab.texts[i], i) for i in ids if vocab.has(i)] for ids in sides.values())
    return json_pipeline.with_wrapping(document, before, after)


def _with_table(document: Json, vocab: Vocab) -> Json:
    old = document["model"]["vocab"]
    ordinary_end = len(vocab.kinds.rstrip(bytes(WHOLE_KINDS)))
    texts = vocab.texts[: max(min(len(old), len(vocab)), ordinary_end)]
    table: Any
    if isinstance(old, list):
        table = [[text, score] for text, score in zip(texts, vocab.scores or (), strict=False)]
    else:
        table = {text: token_id for token_id, text in enumerate(texts) if text}
        if len(table) != sum(map(bool, texts)):
            raise EditError("a tokenizer.json cannot hold one text at two ids")
    return _with_added(with_value(document, ("model", "vocab"), table), vocab)


def _with_added(document: Json, vocab: Vocab) -> Json:
    old = {entry["content"]: entry for entry in document.get("added_tokens") or ()}
    entries = []
    for token_id in vocab.ids_of(*WHOLE_KINDS):
        text, flags = vocab.texts[token_id], vocab.matching.get(token_id, Matching())
        entry = added_entry(token_id, text, vocab.kinds[token_id] in SPECIAL_KINDS, **vars(flags))
        entries.append({**old.get(text, {}), **entry})
    if Kind.BYTE in vocab.kinds and not document["model"].get("byte_fallback"):
        document = with_value(document, ("model", "byte_fallback"), True)
    return {**document, "added_tokens": entries}
