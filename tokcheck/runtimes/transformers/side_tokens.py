"""Adds the tokens of a folder's side files to a tokenizer file that cannot hold them itself."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tokcheck.model.artifact import Format
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.limits import MAX_EMPTY_TOKENS
from tokcheck.model.setting import ENDS
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.readers import claims, tokenizer_json
from tokcheck.readers.folder import TOKENIZER_CONFIG
from tokcheck.readers.vocab_files import added_entry, is_clip
from tokcheck.runtimes.child.encoders import Rewriting
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Encoder, Model
from tokcheck.runtimes.sentencepiece import runtime as sentencepiece_runtime
from tokcheck.runtimes.tiktoken import runtime as tiktoken_runtime
from tokcheck.runtimes.transformers.classes import class_tokens, tokenizer_class


def with_side_tokens(model: Model, role_ids: Sequence[int | None]) -> Model:
    """Adds the side files' tokens to the model. A token with a role becomes special, whatever its stored type."""
    vocab = _extended(model, _entries(model, role_ids))
    pipeline = model.pipeline
    if (adds_space := _class_adds_space(model)) is not None:
        pipeline = replace(pipeline, prefix_scheme="fragment" if adds_space else "never")
    return replace(model, vocab=vocab, declared_kinds=vocab.kinds, pipeline=pipeline, parses_specials=True)


def encoder_with_side_tokens(model: Model) -> Encoder:
    before, after = ([i] if model.adds(end) and (i := model.id_of(end)) is not None else [] for end in ENDS)
    return Rewriting(_plain_encoder(model), lambda ids, wrap: [*before, *ids, *after] if wrap else ids)


def _class_adds_space(model: Model) -> bool | None:
    """With `legacy: false`, Llama's and T5's classes ignore the file's dummy prefix and go by `add_prefix_space`.

    They save the file with its dummy prefix switched off, and still add the space. None where the file decides.
    """
    folder = model.artifact
    legacy, prefix = claims.flag_claim(folder, "legacy"), claims.flag_claim(folder, "add_prefix_space")
    is_such_a_class = tokenizer_class(folder) in ("LlamaTokenizer", "T5Tokenizer")
    if folder.main.format is not Format.SENTENCEPIECE or not is_such_a_class or legacy is None or legacy.value:
        return None
    return prefix is None or bool(prefix.value)


def _entries(model: Model, role_ids: Sequence[int | None]) -> list[dict[str, Any]]:
    entries = sorted((claim.value for claim in claims.added_token_claims(model.artifact)), key=lambda e: e["id"])
    specials = dict.fromkeys([*claims.special_texts(model.artifact), *filter(None, map(model.text_of, role_ids))])
    entries += class_tokens(model.artifact)
    entries += [{"id": -1, "content": text, "special": True} for text in specials]
    first: dict[str, dict[str, Any]] = {}
    for entry in entries:
        first.setdefault(entry["content"], entry)
    return list(first.values())


def _extended(model: Model, entries: list[dict[str, Any]]) -> Vocab:
    old = model.vocab
    texts, kinds, matching, index = list(old.texts), bytearray(old.kinds), dict(old.matching), dict(old.index)
    for entry in entries:
        text = entry["content"]
        if text not in index:
            # An id inside the table renames a spare piece, which is how converters read it too.
            index[text] = entry["id"] if old.has(entry["id"]) else len(texts)
            gap = entry["id"] - len(texts)
            if not model.shows("all tokens") and 0 < gap <= MAX_EMPTY_TOKENS - (len(texts) - len(old)):
                # The tokens that we cannot see fill the ids in between, so the listed id holds.
                texts, kinds, index[text] = texts + [""] * gap, kinds + bytes([Kind.UNUSED]) * gap, entry["id"]
            texts[index[text] : index[text] + 1] = [text]
            kinds += bytes(len(texts) - len(kinds))
        if kinds[index[text]] != Kind.UNKNOWN:
            kinds[index[text]] = Kind.CONTROL if entry.get("special") else Kind.USER_DEFINED
        matching[index[text]] = tokenizer_json.matching_of(entry)
    scores = None if old.scores is None else [*old.scores, *[0.0] * (len(texts) - len(old))]
    return Vocab(texts, bytes(kinds), old.spelling, scores, old.merges, matching)


def _plain_encoder(model: Model) -> Encoder:
    main, vocab = model.artifact.main, model.vocab
    if main.format is Format.SENTENCEPIECE:
        legacy = claims.flag_claim(model.artifact, "legacy")
        whole = {*vocab.matching, *vocab.ids_of(Kind.CONTROL, Kind.UNKNOWN)}
        proto = sentencepiece_runtime.proto_of(model)
        if (adds_space := _class_adds_space(model)) is not None:
            proto = copy.deepcopy(proto)
            proto.normalizer_spec.add_dummy_prefix = adds_space
        return sentencepiece_runtime.encoder_for(proto, vocab, whole, legacy is None or legacy.value)
    if main.format in (Format.TIKTOKEN, Format.TEKKEN):
        return tiktoken_runtime.encoder_for(main, vocab)
    if main.format is not Format.TOKENIZER_JSON:
        return _encoder_of_other_format(model)
    if main.content["model"].get("end_of_word_suffix") and not is_clip(model.artifact.document(TOKENIZER_CONFIG)):
        raise UnsupportedError("its tokens mark the ends of words, and only CLIP's way of finding those is known")
    entries = [
        added_entry(i, vocab.texts[i], vocab.kinds[i] == Kind.CONTROL, **vars(flags))
        for i, flags in sorted(vocab.matching.items())
    ]
    document = {**main.content, "added_tokens": entries, "post_processor": None}
    return resolve(tokenizer_json.from_document(main.path, document)).encoder


def _encoder_of_other_format(model: Model) -> Encoder:
    """A format that transformers does not know is encoded by its own runtime, which cannot take more tokens."""
    alone = resolve(model.artifact.main)
    if any(alone.text_of(token_id) != model.text_of(token_id) for token_id in model.whole_ids):
        raise UnsupportedError(f"tokcheck cannot add the side files' tokens to {model.artifact.main_file}")
    return alone.encoder
