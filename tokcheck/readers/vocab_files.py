"""The files from before tokenizer.json: vocab.json with merges.txt, and vocab.txt.

Each is read as the tokenizer.json that transformers builds from it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tokcheck.knowledge.transformers import CLIP_PATTERN, QWEN_PATTERN
from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import Blob
from tokcheck.model.display import count
from tokcheck.model.errors import ReadError
from tokcheck.readers import tokenizer_json
from tokcheck.readers.text import STRAY_WHITE_SPACE, Parsed, read_json_object, read_text

MERGES_FILE = "merges.txt"
_BERT_SPECIALS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
END_OF_WORD = "</w>"
_CLIP_WRAPPER = ("<|startoftext|>", "<|endoftext|>")


def added_entry(token_id: int, text: str, special: bool = True, **flags: bool) -> dict[str, Any]:
    defaults = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": token_id, "content": text, **defaults, **flags, "special": special}


def byte_level_stages(pattern: str | None = None, add_prefix_space: bool = False) -> dict[str, Any]:
    """A byte-level pipeline that splits by `pattern`, or as GPT-2 does."""
    step = {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": not pattern}
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, step]} if pattern else step, "decoder": step}


def _clip_stages() -> dict[str, Any]:
    """CLIP keeps only what its pattern matches, and marks the end of each word where others mark its start."""
    one_space = {"type": "Replace", "pattern": {"Regex": r"\s+"}, "content": " "}
    words = {"type": "Split", "pattern": {"Regex": CLIP_PATTERN}, "behavior": "Removed", "invert": True}
    stages = byte_level_stages()
    return {
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, one_space, {"type": "Lowercase"}]},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [words, stages["pre_tokenizer"]]},
        "decoder": stages["decoder"],
    }


def is_clip(config: Mapping[str, Any]) -> bool:
    return str(config.get("tokenizer_class")).startswith("CLIP")


def bpe_stages(config: Mapping[str, Any]) -> dict[str, Any]:
    if is_clip(config):
        return _clip_stages()
    if str(config.get("tokenizer_class")).startswith("Qwen2"):
        return {"normalizer": {"type": "NFC"}, **byte_level_stages(QWEN_PATTERN)}
    return {"normalizer": None, **byte_level_stages(None, bool(config.get("add_prefix_space")))}


def bert_stages(config: Mapping[str, Any]) -> dict[str, Any]:
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": config.get("tokenize_chinese_chars") is not False,
        "strip_accents": config.get("strip_accents"),
        "lowercase": config.get("do_lower_case") is not False,
    }
    return {"normalizer": normalizer, "pre_tokenizer": {"type": "BertPreTokenizer"}}


def read_bpe_files(vocab_file: Blob, merges_file: Blob, config: Mapping[str, Any]) -> Artifact:
    vocab, merges = read_json_object(vocab_file), read_lines(merges_file)
    lines = [line for line in merges.value if line.strip() and not line.startswith("#version")]
    model = {"type": "BPE", "vocab": vocab.value, "merges": lines}
    if any(line.endswith(END_OF_WORD) for line in lines[:100]) and f"a{END_OF_WORD}" in vocab.value:
        model["end_of_word_suffix"] = END_OF_WORD
    document = {"version": "1.0", "added_tokens": [], **bpe_stages(config), "model": model}
    if is_clip(config) and set(_CLIP_WRAPPER) <= vocab.value.keys():
        document["post_processor"] = _wrapper(*_CLIP_WRAPPER, vocab.value)
    if str(config.get("tokenizer_class")).startswith(("Roberta", "Bart")) and {"<s>", "</s>"} <= vocab.value.keys():
        document["post_processor"] = _wrapper("<s>", "</s>", vocab.value)
    artifact = tokenizer_json.from_document(vocab_file.name, document, quirk=vocab.quirk)
    return replace(artifact, quirks={**artifact.quirks, MERGES_FILE: merges.quirk}) if merges.quirk else artifact


def describe_lone_vocab(vocab_file: Blob) -> str:
    """Why a vocab.json without merges.txt is not read: it is half of a BPE tokenizer, or another kind altogether."""
    ordinary = [text for text in read_json_object(vocab_file).value if not re.fullmatch(r"<.+>|\[.+\]", text)]
    if ordinary and all(len(text) == 1 for text in ordinary):
        return (
            f"its vocab.json lists {count(ordinary, 'single character')}, as that of a speech model such as wav2vec2 "
            "does; tokcheck does not read character tokenizers"
        )
    return "it has vocab.json, which tokcheck reads only with a merges.txt beside it, and no tokenizer.json"


def read_lines(blob: Blob) -> Parsed:
    """The lines of a merges.txt or vocab.txt, without the white space that an editor has left."""
    parsed = read_text(blob, keep_line_ends=True)
    text = parsed.value.replace("\r\n", "\n")
    # A lone CR ends lines only where nothing else does. Elsewhere it is part of a token.
    lines = text.rstrip("\n").split("\n") if "\n" in text else text.rstrip("\r").split("\r")
    if " \n" in text and "[UNK]" not in lines:
        lines = [line.rstrip(" ") for line in lines]
    if "" in lines and "[UNK]" not in lines:  # in a vocab.txt, a blank line takes an id
        lines = list(filter(None, lines))
    is_tidy = "\n".join(lines) == text.removesuffix("\n")
    return Parsed(lines, parsed.quirk or (None if is_tidy else STRAY_WHITE_SPACE))


def read_vocab_txt(blob: Blob, config: Mapping[str, Any]) -> Artifact:
    parsed = read_lines(blob)
    ids = {text: token_id for token_id, text in enumerate(parsed.value)}
    if "[UNK]" not in ids:
        raise ReadError(blob.name, "not a WordPiece vocabulary: no line holds [UNK]")
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    document = {
        "version": "1.0",
        "added_tokens": [added_entry(ids[text], text) for text in _BERT_SPECIALS if text in ids],
        **bert_stages(config),
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "post_processor": _wrapper("[CLS]", "[SEP]", ids) if {"[CLS]", "[SEP]"} <= ids.keys() else None,
        "model": {**model, "max_input_chars_per_word": 100, "vocab": ids},
    }
    return tokenizer_json.from_document(blob.name, document, quirk=parsed.quirk)


def _wrapper(first: str, last: str, ids: Mapping[str, int]) -> dict[str, Any]:
    return {"type": "BertProcessing", "cls": [first, ids[first]], "sep": [last, ids[last]]}
