"""Rewrites the stages of a tokenizer.json: the space prefix, and the tokens put around a text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tokcheck.model.edit import Edit
from tokcheck.model.spelling import Spelling
from tokcheck.readers.tokenizer_json import Json, is_version_2, steps
from tokcheck.runtimes.runtime import Model

Token = tuple[str, int]
_PREPEND = {"type": "Prepend", "prepend": "▁"}
_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
_WRAPPERS = ("TemplateProcessing", "BertProcessing", "RobertaProcessing")


def with_prefix(document: Json, model: Model, edit: Edit) -> Json | None:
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


def with_wrapping(document: Json, before: Sequence[Token], after: Sequence[Token]) -> Json:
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


def _with_scheme(step: Json, scheme: str) -> Json:
    if step.get("type") != "Metaspace":
        return step
    return {**{key: value for key, value in step.items() if key != "add_prefix_space"}, "prepend_scheme": scheme}


def _stage(key: str, stage_steps: list[Json]) -> Any:
    if len(stage_steps) > 1:
        return {"type": "Sequence", key: stage_steps}
    return stage_steps[0] if stage_steps else None
