"""Writes tokenizer.json.

The document is built here and not by `tokenizers`, whose version 1 saves a format that transformers cannot read.
"""

from __future__ import annotations

import base64
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from typing import Any

from tokcheck.exporting.description import Description
from tokcheck.exporting.draft import Draft
from tokcheck.knowledge.llamacpp_pre import Step
from tokcheck.model.artifact import Format
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.spelling import Spelling, from_byte_level, to_byte_level
from tokcheck.model.vocab import SPECIAL_KINDS, WHOLE_KINDS, Kind, Matching
from tokcheck.readers.tokenizer_json import as_written, is_version_2
from tokcheck.readers.vocab_files import added_entry

Json = dict[str, Any]
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
# `tokenizers` gives up on a longer word, and llama.cpp never does.
_LONGEST_WORD = 10_000
_SYLLABLES_AN_INITIAL = 588
_FIRST_SURROGATE = 0xD800


def drafts(tokenizer: Description) -> Iterator[Draft]:
    return (Draft({"": as_bytes(document)}, notices(tokenizer)) for document in documents(tokenizer))


def notices(tokenizer: Description) -> list[str]:
    cut = "like llama.cpp, and unlike BERT's own tokenizer, it keeps only the first letter of a Korean syllable"
    return [cut] if _cuts_hangul(tokenizer) else []


def as_bytes(document: Mapping[str, Any]) -> bytes:
    import orjson

    try:
        return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    except orjson.JSONEncodeError as error:
        raise UnsupportedError("a token or a template is not valid UTF-8, which JSON cannot hold") from error


def documents(tokenizer: Description) -> Iterator[Json]:
    common: Json = {"added_tokens": _added_tokens(tokenizer), "post_processor": _post_processor(tokenizer)}
    original = tokenizer.original
    if original.format is Format.TOKENIZER_JSON and not is_version_2(original.content):
        yield dict(document := as_written(original.content))
        yield {**document, **common}  # a vocab.json or vocab.txt leaves these to the side files
        return
    common |= {"version": "1.0", "truncation": None, "padding": None}
    if tokenizer.algorithm == "wordpiece":
        yield common | _wordpiece(tokenizer)
    elif tokenizer.is_byte_level:
        yield common | _byte_level(tokenizer)
    else:
        model = _unigram_model(tokenizer) if tokenizer.algorithm == "unigram" else _bpe_model(tokenizer)
        # The formats do not agree on where a space is put beside an added token, so try each of this one's ways.
        others = () if tokenizer.prefix_scheme == "never" else ("first", "always")
        for scheme in dict.fromkeys([tokenizer.prefix_scheme, *others]):
            yield common | _metaspace(tokenizer, scheme) | {"model": model}


def _added_tokens(tokenizer: Description) -> list[Json]:
    vocab = tokenizer.vocab
    return [
        added_entry(i, vocab.texts[i], vocab.kinds[i] in SPECIAL_KINDS, **vars(vocab.matching.get(i, Matching())))
        for i in vocab.ids_of(*WHOLE_KINDS)
    ]


def _post_processor(tokenizer: Description) -> Json | None:
    texts, before, after = tokenizer.vocab.texts, tokenizer.before, tokenizer.after
    if not before and not after:
        return None

    def wrapped(name: str, type_id: int, opening: tuple[int, ...]) -> list[Json]:
        ends = [[{"SpecialToken": {"id": texts[i], "type_id": type_id}} for i in ids] for ids in (opening, after)]
        return [*ends[0], {"Sequence": {"id": name, "type_id": type_id}}, *ends[1]]

    is_bert = tokenizer.algorithm == "wordpiece"
    return {
        "type": "TemplateProcessing",
        "single": wrapped("A", 0, before),
        "pair": wrapped("A", 0, before) + wrapped("B", int(is_bert or not after), () if is_bert else before),
        "special_tokens": {texts[i]: {"id": texts[i], "ids": [i], "tokens": [texts[i]]} for i in (*before, *after)},
    }


def _sequence(key: str, steps: list[Json]) -> Json | None:
    return {"type": "Sequence", key: steps} if len(steps) > 1 else next(iter(steps), None)


def _replace(kind: str, pattern: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def _split(pattern: str, behavior: str = "Isolated") -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


def _splits(tokenizer: Description) -> list[Json]:
    return list(map(_split, tokenizer.patterns))


def _step_normalizers(tokenizer: Description) -> list[Json]:
    if Step.DROP_GUARDS in tokenizer.steps:
        return [_replace("String", f"{bracket}\u200c", bracket) for bracket in "[<"]
    return [_replace("Regex", r"\s+", " "), {"type": "Lowercase"}] if Step.FOLD in tokenizer.steps else []


def _bpe_model(tokenizer: Description) -> Json:
    vocab, unknown = tokenizer.vocab, tokenizer.roles.get("unk")
    has_unknown = unknown is not None and not tokenizer.is_byte_level
    return {
        "type": "BPE",
        "dropout": None,
        "unk_token": vocab.texts[unknown or 0] if has_unknown else None,
        "continuing_subword_prefix": None,
        "end_of_word_suffix": None,
        "fuse_unk": has_unknown and Step.FOLD not in tokenizer.steps,
        "byte_fallback": Kind.BYTE in vocab.kinds,
        "ignore_merges": tokenizer.ignore_merges,
        "vocab": {text: token_id for token_id, text in enumerate(vocab.texts)},
        "merges": tokenizer.merges,
    }


def _unigram_model(tokenizer: Description) -> Json:
    vocab = tokenizer.vocab
    return {
        "type": "Unigram",
        "unk_id": tokenizer.roles.get("unk"),
        "vocab": list(zip(vocab.texts, tokenizer.scores or [0.0] * len(vocab), strict=True)),
        "byte_fallback": Kind.BYTE in vocab.kinds,
    }


def _byte_level(tokenizer: Description) -> Json:
    # The decoder reads an added token such as `õ` as the byte that the letter stands for, unless it is spelled first.
    added = (tokenizer.vocab.texts[i] for i in tokenizer.vocab.ids_of(*WHOLE_KINDS))
    misread = [text for text in added if not text.isascii() and from_byte_level(text) is not None]
    spelling = [_replace("Regex", _exactly(text), to_byte_level(text.encode())) for text in misread]
    return {
        "normalizer": _sequence("normalizers", _step_normalizers(tokenizer)),
        "pre_tokenizer": _sequence("pretokenizers", [*_splits(tokenizer), *_gap_splits(tokenizer), _BYTE_LEVEL]),
        "decoder": _sequence("decoders", [*spelling, _BYTE_LEVEL]),
        "model": _bpe_model(tokenizer),
    }


def _gap_splits(tokenizer: Description) -> list[Json]:
    """Both libraries drop a byte that has no token, but only `tokenizers` would then merge across the gap.

    So a new piece starts at each character whose first byte is missing. The cut is made before `ByteLevel`, because
    `tokenizers` 1.x loads no step after that one. This leaves no way to cut at a later byte of a character.
    """
    spans = filter(None, map(_code_points_starting_with, tokenizer.missing_bytes))
    characters = "".join(rf"\x{{{span[0]:x}}}-\x{{{span[-1]:x}}}" for span in spans)
    return [_split(f"[{characters}]", "MergedWithNext")] if characters else []


def _code_points_starting_with(byte: int) -> range:
    """The characters whose UTF-8 has this first byte. UTF-8 keeps the order of code points, so they are one range."""

    def first_byte(code_point: int) -> int:
        return chr(code_point).encode("utf-8", "surrogatepass")[0]

    everything = range(sys.maxunicode + 1)
    start, stop = bisect_left(everything, byte, key=first_byte), bisect_right(everything, byte, key=first_byte)
    # The surrogates end the range of their first byte, and no pattern may name them.
    return range(start, _FIRST_SURROGATE if start < _FIRST_SURROGATE < stop else stop)


def _exactly(text: str) -> str:
    return r"\A" + "".join(rf"\x{{{ord(character):x}}}" for character in text) + r"\z"


def _metaspace(tokenizer: Description, scheme: str) -> Json:
    settings, normalizers, splitters = tokenizer.normalizer, _step_normalizers(tokenizer), _splits(tokenizer)
    if settings.get("nfc"):
        normalizers.append({"type": "NFC"})
    if charsmap := settings.get("charsmap"):
        normalizers.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(charsmap).decode()})
    if settings.get("remove_extra_whitespaces"):
        normalizers += [_replace("Regex", r"\A +| +\z", ""), _replace("Regex", " {2,}", " ")]
    if scheme == "fragment":
        normalizers.append({"type": "Prepend", "prepend": "▁"})
    if scheme in ("first", "always"):
        splitters.insert(0, {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False})
    elif tokenizer.vocab.spelling is Spelling.METASPACE:
        normalizers.append(_replace("String", " ", "▁"))
    if Step.METASPACE_WORDS in tokenizer.steps:
        normalizers.append(_replace("Regex", r"(?<=\n)(?=[^\n▁])", "▁"))
        normalizers += [{"type": "Prepend", "prepend": "▁"}, _replace("Regex", r"\A▁(?=[\n▁])", "")]
        splitters.append(_split("▁[^▁]*"))
    decoders = [_replace("String", "▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    stripping: list[Json] = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if scheme != "never" else []
    return {
        "normalizer": _sequence("normalizers", normalizers),
        "pre_tokenizer": _sequence("pretokenizers", splitters),
        "decoder": _sequence("decoders", decoders + stripping),
    }


def _wordpiece(tokenizer: Description) -> Json:
    """From a GGUF, which marks the start of a word where this format marks the rest of it."""
    vocab, settings = tokenizer.vocab, tokenizer.normalizer
    texts = [
        text if kind != Kind.NORMAL or _is_bracketed(text) else text[1:] if text[0] == "▁" else f"##{text}"
        for text, kind in zip(vocab.texts, vocab.kinds, strict=True)
    ]
    bert = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": True,
        "strip_accents": bool(settings.get("strip_accents")),
        "lowercase": bool(settings.get("lowercase")),
    }
    # llama.cpp strips every mark, and BERT only those that take no room.
    marks = [_replace("Regex", r"\p{M}", "")] if bert["strip_accents"] else []
    marks += _hangul_to_initials() if _cuts_hangul(tokenizer) else []
    # BERT drops these spaces as control characters, and its table of punctuation is older than llama.cpp's.
    spaces = _replace("Regex", r"[\x{b}\x{c}\x{85}]", " ")
    return {
        "normalizer": _sequence("normalizers", [spaces, *marks, bert]),
        "pre_tokenizer": _sequence("pretokenizers", [{"type": "BertPreTokenizer"}, _split(r"\p{P}")]),
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": texts[tokenizer.roles.get("unk", 0)],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": _LONGEST_WORD,
            "vocab": {text: token_id for token_id, text in enumerate(texts)},
        },
    }


def _cuts_hangul(tokenizer: Description) -> bool:
    is_from_gguf = tokenizer.algorithm == "wordpiece" and tokenizer.original.format is Format.GGUF
    return is_from_gguf and bool(tokenizer.normalizer.get("strip_accents"))


def _hangul_to_initials() -> list[Json]:
    """llama.cpp keeps only the first character of a decomposition. Syllables are ordered by their initial."""
    starts = range(0xAC00, 0xD7A4, _SYLLABLES_AN_INITIAL)
    return [
        _replace("Regex", f"[{chr(start)}-{chr(start + _SYLLABLES_AN_INITIAL - 1)}]", chr(0x1100 + place))
        for place, start in enumerate(starts)
    ]


def _is_bracketed(text: str) -> bool:
    return len(text) > 2 and text[0] + text[-1] == "[]"
