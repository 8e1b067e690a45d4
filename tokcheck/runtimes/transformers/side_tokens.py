"""Adds the tokens of a folder's side files to a tokenizer file that cannot hold them itself."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tokcheck.model.artifact import Format
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.limits import MAX_EMPTY_TOKENS
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.readers import claims, tokenizer_json
from tokcheck.readers.folder import TOKENIZER_CONFIG
from tokcheck.readers.vocab_files import added_entry, is_clip
from tokcheck.runtimes.child.encoders import Rewriting
from tokcheck.runtimes.runtime import Encoder, Model, Setting
from tokcheck.runtimes.sentencepiece import runtime as sentencepiece_runtime
from tokcheck.runtimes.tiktoken import runtime as tiktoken_runtime
from tokcheck.runtimes.tokenizers import runtime as tokenizers_runtime
from tokcheck.runtimes.transformers.classes import class_tokens, tokenizer_class

FindRole = Callable[[Model, str], Setting[int | None] | None]


def with_side_tokens(model: Model, find_role: FindRole) -> Model:
    vocab = _extended(model, _entries(model, find_role))
    extended = replace(model, vocab=vocab, declared_kinds=vocab.kinds, parses_specials=True)
    if (adds_space := _class_adds_space(model)) is not None:
        pipeline = replace(model.pipeline, prefix_scheme="fragment" if adds_space else "never")
        extended = replace(extended, pipeline=pipeline)

    def added(role: str, flag: Setting[bool] | None) -> list[int]:
        found = find_role(extended, role)
        return [found.value] if flag and flag.value and found and found.value is not None else []

    def make_encoder() -> Encoder:
        before, after = added("bos", model.add_bos), added("eos", model.add_eos)
        return Rewriting(_engine(extended), lambda ids, wrap: [*before, *ids, *after] if wrap else ids)

    return replace(extended, make_encoder=make_encoder)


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


def _entries(model: Model, find_role: FindRole) -> list[dict[str, Any]]:
    entries = sorted((claim.value for claim in claims.added_token_claims(model.artifact)), key=lambda e: e["id"])
    roles = [found.value for role in claims.NAMED_ROLES if (found := find_role(model, role))]
    specials = dict.fromkeys([*claims.special_texts(model.artifact), *filter(None, map(model.text_of, roles))])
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
            if model.incomplete and 0 < (gap := entry["id"] - len(texts)) <= MAX_EMPTY_TOKENS - (len(texts) - len(old)):
                # The tokens that we cannot see fill the ids in between, so the listed id holds.
                texts, kinds, index[text] = texts + [""] * gap, kinds + bytes([Kind.UNUSED]) * gap, entry["id"]
            texts[index[text] : index[text] + 1] = [text]
            kinds += bytes(len(texts) - len(kinds))
        if kinds[index[text]] != Kind.UNKNOWN:
            kinds[index[text]] = Kind.CONTROL if entry.get("special") else Kind.USER_DEFINED
        matching[index[text]] = tokenizer_json.matching_of(entry)
    scores = None if old.scores is None else [*old.scores, *[0.0] * (len(texts) - len(old))]
    return Vocab(texts, bytes(kinds), old.spelling, scores, old.merges, matching)


def _engine(model: Model) -> Encoder:
    main, vocab = model.artifact.main, model.vocab
    if main.format is Format.SENTENCEPIECE:
        legacy = claims.flag_claim(model.artifact, "legacy")
        whole = {*vocab.matching, *vocab.ids_of(Kind.CONTROL, Kind.UNKNOWN)}
        proto = main.content
        if sentencepiece_runtime.has_fairseq_offset(model):
            proto = sentencepiece_runtime.in_fairseq_order(proto)
        if (adds_space := _class_adds_space(model)) is not None:
            proto = copy.deepcopy(proto)
            proto.normalizer_spec.add_dummy_prefix = adds_space
        return sentencepiece_runtime.encoder_for(proto, vocab, whole, legacy is None or legacy.value)
    if model.library == "tiktoken":
        return tiktoken_runtime.encoder_for(main, vocab)
    if main.content["model"].get("end_of_word_suffix") and not is_clip(model.artifact.document(TOKENIZER_CONFIG)):
        raise UnsupportedError("its tokens mark the ends of words, and only CLIP's way of finding those is known")
    entries = [
        added_entry(i, vocab.texts[i], vocab.kinds[i] == Kind.CONTROL, **vars(flags))
        for i, flags in sorted(vocab.matching.items())
    ]
    document = {**main.content, "added_tokens": entries, "post_processor": None}
    return tokenizers_runtime.load(tokenizer_json.from_document(main.path, document)).encoder
