"""A GGUF as llama.cpp loads it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from tokcheck.knowledge.llamacpp import REVISION
from tokcheck.knowledge.llamacpp_pre import PRE_TOKENIZERS
from tokcheck.model import gguf as keys
from tokcheck.model.artifact import Artifact
from tokcheck.model.errors import EncodeError
from tokcheck.model.gguf import Header
from tokcheck.model.memo import memoized
from tokcheck.model.vocab import Matching, Vocab
from tokcheck.readers.claims import DEFAULT_TEMPLATE
from tokcheck.runtimes.llamacpp.encoding.encoder import Encoder
from tokcheck.runtimes.llamacpp.encoding.merging import MergeTable
from tokcheck.runtimes.llamacpp.vocab.loader import LlamaVocab, load_vocab
from tokcheck.runtimes.llamacpp.vocab.token_table import TokenTable
from tokcheck.runtimes.runtime import Ids, Model, Origin, Pipeline, Setting

RUNTIME = f"llama.cpp {REVISION}"
ALGORITHM_NAMES = {"ugm": "unigram", "wpm": "wordpiece"}
# The keys that shape text before it is split, by their names in `Pipeline.normalizer`.
NORMALIZER_KEYS = {
    "charsmap": "tokenizer.ggml.precompiled_charsmap",
    "remove_extra_whitespaces": "tokenizer.ggml.remove_extra_whitespaces",
    "lowercase": "tokenizer.ggml.normalizer.lowercase",
    "strip_accents": "tokenizer.ggml.normalizer.strip_accents",
    "nfc": "tokenizer.ggml.normalizer.nfc",
}
_TABLE_INPUTS = (keys.MODEL_KEY, keys.TYPES_KEY, keys.SCORES_KEY, keys.MERGES_KEY, keys.ROLE_KEYS["unk"])
_LOCATIONS = {
    "tokens": keys.TOKENS_KEY,
    "kinds": keys.TYPES_KEY,
    "scores": keys.SCORES_KEY,
    "merges": keys.MERGES_KEY,
    "algorithm": keys.MODEL_KEY,
    "matching": "general.name",
    "normalizer": keys.MODEL_KEY,
    "template": keys.TEMPLATE_KEY,
    "stops": keys.ROLE_KEYS["eos"],
    **dict.fromkeys(("pre", "splitter", "ignore_merges"), keys.PRE_KEY),
    **dict.fromkeys(("add_space_prefix", "prefix_scheme"), keys.FLAG_KEYS["add_space_prefix"]),
}


class LlamaEngine:
    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        return [self._encode(text, add_special) for text in texts]

    def _encode(self, text: str, add_special: bool) -> Ids:
        try:
            return self.encoder.encode(text, add_special=add_special)
        except EncodeError:
            return None


def load(artifact: Artifact) -> Model:
    header: Header = artifact.content
    loaded, merges = _tables_of(artifact)
    matching = {i: Matching(i in loaded.lstrip, i in loaded.rstrip) for i in loaded.lstrip | loaded.rstrip}
    vocab = Vocab(loaded.texts, loaded.kinds, loaded.spelling, loaded.scores, loaded.merges, matching)
    if not loaded.refusals:
        vars(vocab)["index"] = loaded.index  # built already, and without duplicates it is the same
    return Model(
        artifact,
        "llama.cpp",
        RUNTIME,
        vocab,
        loaded.declared_kinds,
        _pipeline(header, loaded),
        lambda: LlamaEngine(Encoder(loaded, merges)),
        _LOCATIONS,
        {
            role: Setting(loaded.ids[role], key, cast(Origin, loaded.id_origins.get(role, "default")))
            for role, key in keys.ROLE_KEYS.items()
        },
        add_bos=_flag(header, "add_bos", loaded.add_bos),
        add_eos=_flag(header, "add_eos", loaded.add_eos or loaded.add_sep),
        stops={token_id: _stop(token_id, reason) for token_id, reason in loaded.stops.items()},
        templates=_templates(header),
        refusals=loaded.refusals,
    )


@memoized
def _tables_of(artifact: Artifact) -> tuple[LlamaVocab, MergeTable]:
    """Loaded once, so that the encoder and the rules work on the same merge table."""
    return _load_sharing_tables(artifact.content.metadata)


def _load_sharing_tables(metadata: keys.Metadata) -> tuple[LlamaVocab, MergeTable]:
    """An edit of a small key leaves the columns, the merge ranks and the words encoded so far as they were."""
    shared = _first_tables(metadata[keys.TOKENS_KEY]) if keys.TOKENS_KEY in metadata else []
    inputs = [metadata.get(key) for key in _TABLE_INPUTS]
    if shared and shared[0].inputs == inputs:
        return load_vocab(metadata, shared[0].tokens), shared[0].merges
    loaded = load_vocab(metadata)
    merges = MergeTable(loaded.merges or (), loaded.index)
    if not shared:
        shared.append(_Tables(inputs, loaded.table, merges))
    return loaded, merges


class _Tables(NamedTuple):
    inputs: list[keys.Field | None]
    tokens: TokenTable
    merges: MergeTable


@memoized
def _first_tables(tokens: keys.Field) -> list[_Tables]:
    """Holds the first tables that were loaded with this token list, for the edited copies that keep the list."""
    return []


def merge_table(model: Model) -> MergeTable:
    return _tables_of(model.artifact)[1]


def needs_pre(model: Model) -> bool:
    """Whether `tokenizer.ggml.pre` decides how this model splits text."""
    return model.library == "llama.cpp" and model.artifact.content.value(keys.MODEL_KEY) == "gpt2"


def relabelled(model: Model) -> Callable[[str], LlamaEngine]:
    """Gives the encoder that the file would have under another `pre`. All of them share one set of tables."""
    metadata = {**model.artifact.content.metadata, keys.PRE_KEY: keys.Field(keys.GgufType.STRING, "default")}
    encoder = Encoder(*_load_sharing_tables(metadata))
    return lambda name: LlamaEngine(encoder.with_pre(name))


def _pipeline(header: Header, loaded: LlamaVocab) -> Pipeline:
    is_bpe = loaded.algorithm == "bpe"
    splitter = PRE_TOKENIZERS.get(loaded.pre or "default") if is_bpe else None
    normalizes = loaded.algorithm in ALGORITHM_NAMES  # the others ignore these keys
    return Pipeline(
        ALGORITHM_NAMES.get(loaded.algorithm, loaded.algorithm),
        normalizer={
            name: header.value(key) for name, key in NORMALIZER_KEYS.items() if normalizes and key in header.metadata
        },
        splitter=splitter.behaviour if splitter else None,
        prefix_scheme="fragment" if loaded.add_space_prefix else "never",
        ignore_merges=loaded.ignore_merges,
        pre=loaded.pre if is_bpe else None,
        patterns=splitter.patterns if splitter else (),
        rest=(loaded.model, replace(loaded.options, add_bos=False, add_eos=False)),
    )


def _flag(header: Header, name: str, value: bool) -> Setting[bool]:
    key = keys.FLAG_KEYS[name]
    return Setting(value, key, "declared" if key in header.metadata else "default")


def _stop(token_id: int, reason: str) -> Setting[int]:
    if reason == "name":
        return Setting(token_id, keys.TOKENS_KEY, "name")
    if reason == "default":
        return Setting(token_id, keys.ROLE_KEYS["eos"], "default")
    return Setting(token_id, keys.ROLE_KEYS[reason])


def template_key(name: str) -> str:
    return keys.TEMPLATE_KEY if name == DEFAULT_TEMPLATE else f"{keys.TEMPLATE_KEY}.{name}"


def _templates(header: Header) -> dict[str, Setting[str]]:
    return {
        key.removeprefix(keys.TEMPLATE_KEY)[1:] or DEFAULT_TEMPLATE: Setting(found.value, key)
        for key, found in header.metadata.items()
        if (key == keys.TEMPLATE_KEY or key.startswith(keys.TEMPLATE_KEY + ".")) and isinstance(found.value, str)
    }
