"""The pipeline that a tokenizer class of transformers 5 puts in place of tokenizer.json's. Checked against 5.27.1."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tokcheck.knowledge.transformers import GENERIC, QWEN_PATTERNS
from tokcheck.model.artifact import Artifact
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.readers.tokenizer_json import Json, from_document, is_version_2, model_type, steps
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.classes import chosen_class, is_written_out

_NFC = {"type": "NFC"}
_PLAIN_BPE = {"ignore_merges": False, "byte_fallback": False}
_FALLBACK_BPE = {"ignore_merges": False, "byte_fallback": True}
# The normalizer, the pre-tokenizer and the model's switches.
_Stages = tuple[Json | None, Json, Mapping[str, bool]]


def rebuilt(folder: Artifact) -> Model | None:
    """The tokenizer that the folder's class builds. None if we do not know the class, or it matches the file."""
    if not is_written_out(folder) or folder.main.vocab is None or not isinstance(folder.main.content, Mapping):
        return None
    if is_version_2(folder.main.content):
        return None
    document, name = folder.main.content, chosen_class(folder)
    stages = _stages(name, folder.document(names.TOKENIZER_CONFIG))
    if stages is None or model_type(document) != ("WordPiece" if name == "BertTokenizer" else "BPE"):
        return None
    normalizer, splitter, switches = stages
    changed = {
        **document,
        "normalizer": normalizer,
        "pre_tokenizer": splitter,
        "added_tokens": _added_tokens(folder),
        "model": {**document["model"], **switches},
    }
    return (
        None
        if _what_decides_ids(changed) == _what_decides_ids(document)
        else resolve(from_document(folder.path, changed))
    )


def is_modelled(folder: Artifact) -> bool:
    """Whether we know what the folder's class does with tokenizer.json. The generic classes run it as it is."""
    name = chosen_class(folder)
    return name in (GENERIC, "PreTrainedTokenizer") or _stages(name, {}) is not None


def _stages(name: str, config: Json) -> _Stages | None:
    prefix = config.get("add_prefix_space")
    byte_level = {"type": "ByteLevel", "add_prefix_space": bool(prefix), "trim_offsets": True, "use_regex": True}
    if name in ("GPT2Tokenizer", "CodeGenTokenizer", "RobertaTokenizer", "GPTNeoXTokenizer"):
        return _NFC if name == "GPTNeoXTokenizer" else None, byte_level, _PLAIN_BPE
    if name in QWEN_PATTERNS:
        split = _split({"Regex": QWEN_PATTERNS[name]}, "Isolated")
        return _NFC, {"type": "Sequence", "pretokenizers": [split, {**byte_level, "use_regex": False}]}, _PLAIN_BPE
    if name == "LlamaTokenizer":
        scheme = "never" if prefix is False else "always" if config.get("legacy") else "first"
        return None, {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}, _FALLBACK_BPE
    if name == "GemmaTokenizer":
        replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
        return replace, _split({"String": " "}, "MergedWithPrevious"), _FALLBACK_BPE
    return (_bert_normalizer(config), {"type": "BertPreTokenizer"}, {}) if name == "BertTokenizer" else None


def _split(pattern: Json, behaviour: str) -> Json:
    return {"type": "Split", "pattern": pattern, "behavior": behaviour, "invert": False}


def _bert_normalizer(config: Json) -> Json:
    return {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": config.get("tokenize_chinese_chars", True),
        "strip_accents": config.get("strip_accents"),
        "lowercase": config.get("do_lower_case", True),
    }


def _added_tokens(folder: Artifact) -> list[Json]:
    """Where there is an `added_tokens_decoder`, a class knows only the tokens that the side files name."""
    entries = list(folder.main.content.get("added_tokens") or ())
    if "added_tokens_decoder" not in folder.document(names.TOKENIZER_CONFIG):
        return entries
    named = {*(claim.value["content"] for claim in claims.added_token_claims(folder)), *claims.special_texts(folder)}
    return [entry for entry in entries if entry["content"] in named]


def _what_decides_ids(document: Json) -> tuple[Any, ...]:
    """The parts of a tokenizer.json that affect ids, with defaults filled in so that two can be compared."""

    def plain(step: Json) -> Json:
        return {"use_regex": True, **step, "trim_offsets": None} if step.get("type") == "ByteLevel" else step

    stages = [list(map(plain, steps(document.get(stage)))) for stage in ("normalizer", "pre_tokenizer")]
    switches = [bool(document["model"].get(switch)) for switch in _PLAIN_BPE]
    return stages, switches, len(document.get("added_tokens") or ())
