"""Writes a GGUF that holds a tokenizer and no tensors."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tokcheck.exporting.description import Description
from tokcheck.exporting.draft import Draft
from tokcheck.knowledge.gguf_keys import NORMALIZER_KEYS
from tokcheck.model import gguf as keys
from tokcheck.model.artifact import Format
from tokcheck.model.display import count
from tokcheck.model.gguf import Field, GgufType
from tokcheck.model.setting import Role
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.llamacpp.runtime import template_key
from tokcheck.runtimes.network.decoding import gguf_module

Metadata = dict[str, Field]
# For each algorithm: llama.cpp's tokenizer model, and an architecture that uses it.
_MODELS = {"unigram": ("t5", "t5"), "wordpiece": ("bert", "bert")}
_FILLER_SCORE = -10000.0


def drafts(tokenizer: Description, find_pre: Callable[[], str]) -> Iterator[Draft]:
    """`find_pre` gives the pre-tokenizer name that fits best. It is slow, and only byte-level BPE needs it."""
    architecture = tokenizer.architecture or _MODELS.get(tokenizer.algorithm, ("", "llama"))[1]
    if tokenizer.original.format is Format.GGUF:
        stated = tokenizer.original.content.metadata
        kept = {key: it for key, it in stated.items() if key.startswith("tokenizer.") or key == "general.name"}
        yield Draft({"": _as_bytes(architecture, kept)})
        return
    roles, notices = _roles(tokenizer)
    metadata = {"general.name": _text(tokenizer.name)} | _pipeline(tokenizer, find_pre) | roles | _templates(tokenizer)
    vocab = tokenizer.vocab
    has_spaced_tokens = any("▁" in vocab.texts[i] for i in vocab.ids_of(Kind.USER_DEFINED))
    for merges_spaces in (False, True)[: 1 + (has_spaced_tokens and vocab.spelling is Spelling.METASPACE)]:
        yield Draft({"": _as_bytes(architecture, metadata | _table(tokenizer, merges_spaces))}, notices)


def _text(value: str) -> Field:
    return Field(GgufType.STRING, value)


def _array(item_type: GgufType, items: Any) -> Field:
    return Field(GgufType.ARRAY, list(items), item_type)


def _pipeline(tokenizer: Description, find_pre: Callable[[], str]) -> Metadata:
    flags = {"add_bos": bool(tokenizer.before), "add_eos": bool(tokenizer.after)}
    if tokenizer.is_byte_level and tokenizer.algorithm not in _MODELS:
        model = {keys.MODEL_KEY: _text("gpt2"), keys.PRE_KEY: _text(find_pre())}
        model[keys.MERGES_KEY] = _array(GgufType.STRING, tokenizer.merges)
    else:
        model = {keys.MODEL_KEY: _text(_MODELS.get(tokenizer.algorithm, ("llama",))[0])}
        if tokenizer.algorithm != "wordpiece":
            flags["add_space_prefix"] = tokenizer.prefix_scheme != "never"
    for name, value in tokenizer.normalizer.items() if tokenizer.algorithm in _MODELS else ():
        if name != "charsmap" or value:
            is_flag = name != "charsmap"
            model[NORMALIZER_KEYS[name]] = (
                Field(GgufType.BOOL, bool(value)) if is_flag else _array(GgufType.UINT8, value)
            )
    return model | {keys.FLAG_KEYS[name]: Field(GgufType.BOOL, value) for name, value in flags.items()}


def _roles(tokenizer: Description) -> tuple[Metadata, list[str]]:
    """llama.cpp adds only the tokens that have the roles, and has three keys for tokens that stop generation."""
    roles = dict(tokenizer.roles)
    closing: Role = "sep" if tokenizer.algorithm == "wordpiece" else "eos"
    roles.update(zip(("bos",), tokenizer.before, strict=False))
    roles.update(zip((closing,), tokenizer.after[-1:], strict=False))
    if tokenizer.stops:
        roles.setdefault("eos", tokenizer.stops[0])
    stops = [i for i in tokenizer.stops if i != roles.get("eos")]
    roles.update(zip(("eot", "eom"), stops, strict=False))
    notices = (
        [f"a GGUF has room for three stop tokens, so it leaves out {count(stops[2:], 'more')}"]
        if len(stops) > 2
        else []
    )
    return {keys.ROLE_KEYS[role]: Field(GgufType.UINT32, i) for role, i in roles.items() if role != "cls"}, notices


def _templates(tokenizer: Description) -> Metadata:
    metadata = {template_key(name): _text(text) for name, text in tokenizer.templates.items()}
    if names := [name for name in tokenizer.templates if template_key(name) != keys.TEMPLATE_KEY]:
        metadata["tokenizer.chat_templates"] = _array(GgufType.STRING, names)
    return metadata


def _table(tokenizer: Description, merges_spaces: bool) -> Metadata:
    """llama.cpp looks for an added token in the raw text, where its spaces are spaces.

    With `merges_spaces`, one that holds a space becomes an ordinary token instead, for the merges to make.
    """
    vocab = tokenizer.vocab
    texts, kinds = list(vocab.texts), list(vocab.kinds)
    for i in vocab.ids_of(Kind.USER_DEFINED):
        if merges_spaces and "▁" in texts[i]:
            kinds[i] = Kind.NORMAL
        else:
            texts[i] = vocab.meaning(i)
    if vocab.spelling is Spelling.WORDPIECE:
        for i in vocab.ids_of(Kind.NORMAL):
            texts[i] = vocab.meaning(i).replace(" ", "▁")
    if (unknown := tokenizer.roles.get("unk")) is not None and tokenizer.algorithm == "unigram":
        kinds[unknown] = Kind.UNKNOWN if kinds[unknown] == Kind.CONTROL else kinds[unknown]
    filler = range(len(vocab), tokenizer.rows)
    table = {
        keys.TOKENS_KEY: _array(GgufType.STRING, [*texts, *(f"[PAD{i}]" for i in filler)]),
        keys.TYPES_KEY: _array(GgufType.INT32, map(int, [*kinds, *[Kind.UNUSED] * len(filler)])),
    }
    if tokenizer.scores is not None and not tokenizer.is_byte_level:
        table[keys.SCORES_KEY] = _array(GgufType.FLOAT32, [*tokenizer.scores, *[_FILLER_SCORE] * len(filler)])
    return table


def _as_bytes(architecture: str, metadata: Metadata) -> bytes:
    types = gguf_module("constants").GGUFValueType
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tokenizer.gguf")
        writer = gguf_module("gguf_writer").GGUFWriter(path, architecture)
        for key, field in metadata.items():
            if field.value != []:  # the library refuses an empty array
                item_type = None if field.item_type is None else types(field.item_type)
                writer.add_key_value(key, _encoded(field), types(field.type), item_type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        return path.read_bytes()


def _encoded(field: Field) -> Any:
    """A token that is not valid UTF-8 keeps its bytes."""
    if field.item_type is GgufType.STRING:
        return [text.encode("utf-8", "surrogateescape") for text in field.value]
    return field.value.encode("utf-8", "surrogateescape") if field.type is GgufType.STRING else field.value
