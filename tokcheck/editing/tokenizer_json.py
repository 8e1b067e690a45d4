"""Applies edits to a tokenizer.json: its vocabulary, its space prefix and the tokens that it puts around a text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tokcheck.editing.normalizers import is_json_stage
from tokcheck.model.artifact import Artifact
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EditError
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import SPECIAL_KINDS, WHOLE_KINDS, Kind, Matching, Vocab
from tokcheck.readers.tokenizer_json import JoinedPairs, Json, from_document, is_version_2, steps
from tokcheck.readers.vocab_files import added_entry
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.tokenizers.runtime import added_ids

Token = tuple[str, int]
_PREPEND = {"type": "Prepend", "prepend": "▁"}
_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
_WRAPPERS = ("TemplateProcessing", "BertProcessing", "RobertaProcessing")


def edit_tokenizer_json(model: Model, edit: Edit) -> Artifact | None:
    document = _edited(model, model.artifact.content, edit)
    return None if document is None else from_document(model.path, document)


def with_value(document: Any, path: Sequence[str], value: Any) -> dict[str, Any]:
    """Copies a JSON object with one value changed and its keys in the same order. A value of None deletes the key."""
    copy = dict(document) if isinstance(document, Mapping) else {}
    if len(path) > 1:
        copy[path[0]] = with_value(copy.get(path[0]), path[1:], value)
    elif value is None:
        copy.pop(path[0], None)
    else:
        copy[path[0]] = value
    return copy


def _edited(model: Model, document: Json, edit: Edit) -> Json | None:
    setting, value, vocab = edit.setting, edit.value, model.vocab
    if setting == "tokens":
        return _with_table(document, value.applied_to(vocab))
    if setting == "kinds":
        return _with_added_tokens(
            document, replace(vocab, kinds=bytes(value.get(i, k) for i, k in enumerate(vocab.kinds)))
        )
    if setting == "matching":
        return _with_added_tokens(document, replace(vocab, matching={**vocab.matching, **value}))
    if setting == "scores" and vocab.scores is not None:
        return _with_table(document, replace(vocab, scores=value))
    if setting == "merges" and model.pipeline.algorithm == "bpe":
        written = document["model"].get("merges") or []
        as_pairs = isinstance(written, JoinedPairs) or any(isinstance(merge, list) for merge in written[:1])
        return with_value(document, ("model", "merges"), [m.split(" ", 1) for m in value] if as_pairs else list(value))
    if setting == "ignore_merges":
        return with_value(document, ("model", "ignore_merges"), value)
    if setting == "unk" and vocab.has(value):
        key, unknown = ("unk_token", vocab.texts[value]) if vocab.scores is None else ("unk_id", value)
        return with_value(document, ("model", key), unknown)
    if is_version_2(document) and setting in ("splitter", "add_space_prefix", "prefix_scheme"):
        return None
    if setting in ("normalizer", "splitter") and is_json_stage(value):
        return {**document, "normalizer" if setting == "normalizer" else "pre_tokenizer": value}
    if setting in ("add_space_prefix", "prefix_scheme"):
        return _with_prefix(document, model, edit)
    if setting in ("add_bos", "add_eos", "bos", "eos"):
        return _with_bos_or_eos(document, vocab, edit)
    if setting == "key":
        path = edit.key.rpartition(":")[2].split(".")
        # The library wants its top-level keys present, so there "no value" is null.
        return {**document, path[0]: value} if len(path) == 1 else with_value(document, path, value)
    return None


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
    return _with_added_tokens(with_value(document, ("model", "vocab"), table), vocab)


def _with_added_tokens(document: Json, vocab: Vocab) -> Json:
    old = {entry["content"]: entry for entry in document.get("added_tokens") or ()}
    entries = []
    for token_id in vocab.ids_of(*WHOLE_KINDS):
        text, flags = vocab.texts[token_id], vocab.matching.get(token_id, Matching())
        entry = added_entry(token_id, text, vocab.kinds[token_id] in SPECIAL_KINDS, **vars(flags))
        entries.append({**old.get(text, {}), **entry})
    if Kind.BYTE in vocab.kinds and not document["model"].get("byte_fallback"):
        document = with_value(document, ("model", "byte_fallback"), True)
    return {**document, "added_tokens": entries}


def _with_prefix(document: Json, model: Model, edit: Edit) -> Json | None:
    normalizers, splitters = list(steps(document.get("normalizer"))), list(steps(document.get("pre_tokenizer")))
    has_metaspace = any(step.get("type") == "Metaspace" for step in splitters)
    scheme = edit.value
    if edit.setting == "add_space_prefix":
        scheme = "never" if not edit.value else "first" if has_metaspace else "fragment"
    if model.vocab.spelling is Spelling.BYTE_LEVEL:
        flag = {"add_prefix_space": scheme != "never"}
        splitters = [{**step, **flag} if step.get("type") == "ByteLevel" else step for step in splitters]
        return {**document, "pre_tokenizer": _stage("pretokenizers", splitters)}
    if model.vocab.spelling is not Spelling.METASPACE:
        return None
    normalizers = [step for step in normalizers if step.get("type") != "Prepend"]
    splitters = [_with_scheme(step, "never" if scheme == "fragment" else scheme) for step in splitters]
    if scheme == "fragment":
        normalizers = [*(step for step in normalizers if step != _REPLACE), _PREPEND, _REPLACE]
        splitters = [step for step in splitters if step.get("type") != "Metaspace" or step.get("split") is not False]
    elif scheme != "never" and not has_metaspace:
        normalizers = [step for step in normalizers if step != _REPLACE]
        splitters.append({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False})
    stages = {"normalizer": _stage("normalizers", normalizers), "pre_tokenizer": _stage("pretokenizers", splitters)}
    return {**document, **stages}


def _with_scheme(step: Json, scheme: str) -> Json:
    if step.get("type") != "Metaspace":
        return step
    return {**{key: value for key, value in step.items() if key != "add_prefix_space"}, "prepend_scheme": scheme}


def _with_bos_or_eos(document: Json, vocab: Vocab, edit: Edit) -> Json | None:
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
    return _with_post_processor(document, before, after)


def _with_post_processor(document: Json, before: Sequence[Token], after: Sequence[Token]) -> Json:
    """Makes the post-processor put these tokens before and after each text."""
    if is_version_2(document):
        start, end = ([{"ids": [token_id]} for _, token_id in side] for side in (before, after))
        first: list[Json] = [*start, {"seq": "A"}, *end]
        second: list[Json] = [*start, {"seq": "B"}, *end]
        pair = [*first, *({**piece, "type_id": 1} for piece in second)]
        return {**document, "post_processor": {"type": "TemplateProcessing", "single": first, "pair": pair}}
    processors = list(steps(document.get("post_processor")))
    kept = [step for step in processors if step.get("type") not in _WRAPPERS]
    if before or after or not kept:
        kept.append(
            {
                "type": "TemplateProcessing",
                "single": _template("A", 0, before, after),
                "pair": _template("A", 0, before, after) + _template("B", 1, before, after),
                "special_tokens": {text: {"id": text, "ids": [i], "tokens": [text]} for text, i in (*before, *after)},
            }
        )
    return {**document, "post_processor": _stage("processors", kept)}


def _template(sequence: str, type_id: int, before: Sequence[Token], after: Sequence[Token]) -> list[Json]:
    start, end = ([{"SpecialToken": {"id": text, "type_id": type_id}} for text, _ in side] for side in (before, after))
    return [*start, {"Sequence": {"id": sequence, "type_id": type_id}}, *end]


def _stage(key: str, stage_steps: list[Json]) -> Any:
    """Joins steps into one stage of the pipeline. Only two or more steps need a `Sequence`."""
    if len(stage_steps) > 1:
        return {"type": "Sequence", key: stage_steps}
    return stage_steps[0] if stage_steps else None
