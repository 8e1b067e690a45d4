"""The `tokenizer.json` of the `tokenizers` library."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tokcheck.model import limits
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import Blob
from tokcheck.model.display import quote, shorten
from tokcheck.model.errors import ReadError
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Kind, Matching, Vocab

Json = Mapping[str, Any]
_SEQUENCE_KEYS = ("normalizers", "pretokenizers", "processors", "decoders")


class JoinedPairs(list[str]):
    """Merges that the file writes as pairs, held as `left right`. Gemma 3's half a million pairs would take 110 MB."""


def is_tokenizer_json(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("model"), dict) and "vocab" in document["model"]


def from_document(path: str, document: Json, source: Blob | None = None, quirk: str | None = None) -> Artifact:
    if not is_tokenizer_json(document):
        raise ReadError(path, "JSON, but not a tokenizer.json: it has no model.vocab")
    try:
        vocab = _vocab(path, document)
    except (TypeError, ValueError, KeyError, AttributeError, IndexError) as error:
        cause = "damaged: its vocabulary, merges or added tokens have the wrong shape"
        raise ReadError(path, cause) from error
    return Artifact(path, Format.TOKENIZER_JSON, document, vocab, source, {"": quirk} if quirk else {})


def from_file(source: Blob, document: Json, quirk: str | None) -> Artifact:
    """Takes over a document that was just parsed, and frees its pairs of merges if `as_written` can bring them back."""
    artifact = from_document(source.name, document, source, quirk)
    model, merges = document["model"], artifact.vocab and artifact.vocab.merges
    if isinstance(merges, list) and not is_version_2(document) and _are_plain_pairs(model["merges"], merges):
        model["merges"] = JoinedPairs(merges)
    return artifact


def as_written(document: Any) -> Any:
    """A tokenizer.json with its merges in the form that the file has. Any other document is returned as it is."""
    if not is_tokenizer_json(document) or not isinstance(merges := document["model"].get("merges"), JoinedPairs):
        return document
    return {**document, "model": {**document["model"], "merges": [merge.split(" ") for merge in merges]}}


def _are_plain_pairs(written: list[Any], joined: list[str]) -> bool:
    """Whether the joined form means the same to `tokenizers`, which cuts it at spaces and drops a `#version` line."""
    if set(map(type, written)) != {list} or set(map(len, written)) != {2}:
        return False
    text = "\0" + "\0".join(joined)
    return text.count(" ") == len(joined) and "\0#version" not in text


def is_version_2(document: Any) -> bool:
    """`tokenizers` 1.x saves the pipeline in a new format, which 0.2x cannot read."""
    return isinstance(document, Mapping) and document.get("version") == "2.0"


def steps(stage: Any) -> Iterator[Json]:
    """The steps of one pipeline stage, with sequences flattened."""
    if not isinstance(stage, Mapping):
        return
    nested = next((stage[key] for key in _SEQUENCE_KEYS if isinstance(stage.get(key), list)), None)
    if nested is None:
        yield stage
    for step in nested or ():
        yield from steps(step)


def model_type(document: Json) -> str:
    """Files from before 2021 leave the type out."""
    model = document["model"]
    if isinstance(model.get("type"), str):
        return str(model["type"])
    if isinstance(model["vocab"], list):
        return "Unigram"
    return "BPE" if "merges" in model else "WordPiece" if "continuing_subword_prefix" in model else "WordLevel"


def matching_of(entry: Json) -> Matching:
    return Matching(*(bool(entry.get(flag)) for flag in ("lstrip", "rstrip", "normalized", "single_word")))


def _vocab(path: str, document: Json) -> Vocab:
    model = document["model"]
    texts, scores, ids = _model_table(path, model["vocab"])
    kinds = bytearray([Kind.NORMAL]) * len(texts)
    if "" in texts:
        kinds = bytearray(Kind.NORMAL if text else Kind.UNUSED for text in texts)
    if model.get("byte_fallback"):
        for byte in range(256):
            if (token_id := ids.get(f"<0x{byte:02X}>")) is not None:
                kinds[token_id] = Kind.BYTE
    matching = _add_tokens(document.get("added_tokens") or [], texts, kinds, ids)
    limits.refuse_above(limits.MAX_TOKENS, len(texts), "tokens", path)
    limits.refuse_long_tokens(texts, path)
    if scores is not None:
        scores += [0.0] * (len(texts) - len(scores))
    return Vocab(texts, bytes(kinds), _spelling(document, ids), scores, _merges(path, model), matching)


def _model_table(path: str, vocab: Any) -> tuple[list[str], list[float] | None, Mapping[str, int]]:
    limits.refuse_above(limits.MAX_TOKENS, len(vocab), "tokens", path)
    if isinstance(vocab, list):
        texts = [str.__str__(text) for text, _ in vocab]
        return texts, [float(score) for _, score in vocab], {text: place for place, text in enumerate(texts)}
    ids = list(vocab.values())
    if {int} >= set(map(type, ids)) and ids == list(range(len(ids))):
        return list(vocab), None, vocab
    for text, token_id in vocab.items():
        if type(token_id) is not int or token_id < 0:
            found = f"the id of {quote(text)} is {shorten(repr(token_id), 40)}"
            raise ReadError(path, f"its vocabulary has the wrong shape: {found}, and only plain integers from 0 load")
    limits.refuse_gaps(max(ids) + 1, len(ids), path)
    texts = [""] * (max(ids) + 1)
    for text, token_id in vocab.items():
        texts[token_id] = text
    return texts, None, vocab


def _add_tokens(entries: list[Json], texts: list[str], kinds: bytearray, ids: Mapping[str, int]) -> dict[int, Matching]:
    """`tokenizers` ignores the ids written here: a new text takes the next free id."""
    matching, new_ids = {}, dict[str, int]()
    for entry in entries:
        if not (text := str.__str__(entry["content"])):
            continue
        token_id = ids[text] if text in ids else new_ids.setdefault(text, len(ids) + len(new_ids))
        if room := max(token_id + 1 - len(texts), 0):
            texts += [""] * room
            kinds += bytes([Kind.UNUSED]) * room
        texts[token_id] = text
        kinds[token_id] = Kind.CONTROL if entry.get("special") else Kind.USER_DEFINED
        matching[token_id] = matching_of(entry)
    return matching


def _merges(path: str, model: Json) -> list[str] | None:
    merges = model.get("merges")
    if merges is None:
        return None
    if not isinstance(merges, list):
        raise TypeError("merges must be a list")
    limits.refuse_above(limits.MAX_MERGES, len(merges), "merges", path)
    forms = set(map(type, merges))
    if forms == {list}:
        return list(map(" ".join, merges))
    return list(merges) if forms == {str} else [merge if type(merge) is str else " ".join(merge) for merge in merges]


def _spelling(document: Json, ids: Mapping[str, int]) -> Spelling:
    """How the tokens write a space. The vocabulary decides before the pipeline, which may be the faulty part."""
    if model_type(document) == "WordPiece":
        return Spelling.WORDPIECE
    if "▁" in ids:
        return Spelling.METASPACE
    types = {step.get("type") for stage in ("normalizer", "pre_tokenizer") for step in steps(document.get(stage))}
    if "ByteLevel" in types or ("Ġ" in ids and "Ċ" in ids):
        return Spelling.BYTE_LEVEL
    return Spelling.METASPACE if any(text.startswith("▁") for text in ids) else Spelling.PLAIN
