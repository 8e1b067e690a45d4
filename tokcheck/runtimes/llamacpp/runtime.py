"""A GGUF as llama.cpp loads it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tokcheck.knowledge.gguf_keys import ARCHITECTURE_KEY, NORMALIZER_KEYS, PREPEND_SCHEME_KEY, SWITCH_KEYS
from tokcheck.knowledge.llamacpp import BUILT_IN, REVISION
from tokcheck.knowledge.llamacpp_pre import PRE_TOKENIZERS
from tokcheck.knowledge.networks import network
from tokcheck.model import gguf as keys
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.edit import Edit, SettingName
from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.model.gguf import Field, GgufType, Header
from tokcheck.model.memo import memoized
from tokcheck.model.parts import NotShown
from tokcheck.model.setting import Location, Setting
from tokcheck.model.vocab import Matching, Vocab
from tokcheck.readers.claims import DEFAULT_TEMPLATE
from tokcheck.readers.gguf_purpose import has_projector
from tokcheck.readers.gguf_shards import shard_count, shards_of
from tokcheck.runtimes import runtime
from tokcheck.runtimes.chat.conversations import Conversation
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.child.encoders import RemoteEncoder, runtime_name
from tokcheck.runtimes.child.worker import WorkerDiedError
from tokcheck.runtimes.llamacpp.chat.rendering import SERVER, render_as_server, settings_to_try
from tokcheck.runtimes.llamacpp.config import gguf_config
from tokcheck.runtimes.llamacpp.encoding.decoder import decode
from tokcheck.runtimes.llamacpp.encoding.encoder import ExactEncoder
from tokcheck.runtimes.llamacpp.purpose import gguf_purpose
from tokcheck.runtimes.llamacpp.vocab.loader import LlamaVocab, load_vocab
from tokcheck.runtimes.llamacpp.vocab.token_table import TokenTable
from tokcheck.runtimes.merging import MergeTable
from tokcheck.runtimes.network.config import ModelConfig
from tokcheck.runtimes.network.ggml import gguf_tensors
from tokcheck.runtimes.network.layout import Layout, layout_of
from tokcheck.runtimes.network.names import EMBEDDING
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.purpose import Purpose
from tokcheck.runtimes.results import Failed, Joined, TextPair
from tokcheck.runtimes.runtime import (
    ChatFacet,
    Decoder,
    Ids,
    Model,
    NetworkFacet,
    PairEncoder,
    Pipeline,
    RealLibrary,
    Runtime,
    TokenizerFacet,
)
from tokcheck.runtimes.traits import Traits

RUNTIME = f"llama.cpp {REVISION}"
ALGORITHM_NAMES = {"ugm": "unigram", "wpm": "wordpiece"}
_TABLE_INPUTS = (keys.MODEL_KEY, keys.TYPES_KEY, keys.SCORES_KEY, keys.MERGES_KEY, keys.ROLE_KEYS["unk"])
_REAL_LIBRARY = RealLibrary("llama.cpp", "llama_cpp", "llama-cpp-python")
_MOST_ABORTS = 40
_DECODING_KEYS = (SWITCH_KEYS["clean_spaces"], PREPEND_SCHEME_KEY, keys.FLAG_KEYS["add_space_prefix"], keys.PRE_KEY)
_VOCABULARY_ONLY = NotShown("the GGUF has no tensors: it is vocabulary-only")
_SETTING_TYPES = {int: GgufType.UINT32, float: GgufType.FLOAT32, str: GgufType.STRING}
_LOCATIONS: dict[SettingName, str] = {
    "tokens": keys.TOKENS_KEY,
    "kinds": keys.TYPES_KEY,
    "scores": keys.SCORES_KEY,
    "merges": keys.MERGES_KEY,
    "algorithm": keys.MODEL_KEY,
    "matching": "general.name",
    "normalizer": keys.MODEL_KEY,
    "template": keys.TEMPLATE_KEY,
    "stops": keys.ROLE_KEYS["eos"],
    "pre": keys.PRE_KEY,
    "splitter": keys.PRE_KEY,
    "ignore_merges": keys.PRE_KEY,
    "add_space_prefix": keys.FLAG_KEYS["add_space_prefix"],
    "prefix_scheme": keys.FLAG_KEYS["add_space_prefix"],
}


class BatchEncoder:
    def __init__(self, encoder: ExactEncoder) -> None:
        self.encoder = encoder
        self.failures: dict[str, str] = {}

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        return [self._encode(text, add_special) for text in texts]

    def _encode(self, text: str, add_special: bool) -> Ids:
        try:
            return self.encoder.encode(text, add_special=add_special)
        except EncodeError as error:
            self.failures[text] = str(error)
            return None

    def decode_many(self, sequences: Sequence[Sequence[int]], skip_special: bool, streamed: bool) -> list[str | Failed]:
        return [self._decode(ids, skip_special, streamed) for ids in sequences]

    def _decode(self, ids: Sequence[int], skip_special: bool, streamed: bool) -> str | Failed:
        try:
            return decode(self.encoder.vocab, ids, not skip_special, streamed).decode(errors="replace")
        except EncodeError as error:
            return Failed(str(error))


class _Reranking:
    """Joins a query and a document as llama-server does for a reranker that has no `rerank` template."""

    def __init__(self, model: Model) -> None:
        self._model, vocab = model, _tables_of(model.artifact)[0]
        ids = vocab.ids
        end = ids["sep"] if ids["eos"] is None else ids["eos"]
        # The server obeys these switches even where encoding a single text does not.
        separates = vocab.algorithm == "wpm" or bool(vocab.pre_tokenizer and vocab.pre_tokenizer.add_sep)

        def added(role: str, by_default: bool, token_id: int | None) -> list[int]:
            stated = model.artifact.content.value(f"tokenizer.ggml.add_{role}_token", bool)
            return [token_id] if token_id is not None and (by_default if stated is None else stated) else []

        self._start = added("bos", vocab.add_bos, ids["bos"])
        self._end = added("eos", vocab.add_eos, end)
        self._separator = added("sep", separates, ids["sep"])

    def encode_pairs(self, pairs: Sequence[TextPair]) -> list[Joined | Failed]:
        return [self._join(*pair) for pair in pairs]

    def _join(self, first: str, second: str | None) -> Joined | Failed:
        query, document = self._model.encode(first, add_special=second is None), self._model.encode(second or "")
        if query is None or document is None:
            return Failed(self._model.why_fails(first if query is None else second or "") or "it gives no ids")
        if second is None:
            return Joined(query, None)
        return Joined([*self._start, *query, *self._end, *self._separator, *document, *self._end], None)


class GgufNetwork(NetworkFacet):
    def config(self) -> ModelConfig | None:
        return gguf_config(self.model.artifact)

    def setting_edits(self, location: Location, value: float | str) -> list[Edit]:
        return [Edit("key", Field(_SETTING_TYPES[type(value)], value), location.key)]

    def tensors(self) -> Iterable[StoredTensor]:
        return gguf_tensors(self.model.artifact)

    def has_vision(self) -> bool | None:
        return has_projector(self.model.artifact)

    def lacks_shards(self) -> bool:
        return not shards_of(self.model.artifact).is_complete

    def layout(self) -> Layout | None:
        shards = shards_of(self.model.artifact)
        infos = [info for shard in shards.found for info in shard.header.tensors] if shards.is_complete else []
        return layout_of((info.name, info.dims[1] if len(info.dims) == 2 else None) for info in infos)

    def embedding_rows(self) -> Setting[int] | None:
        infos = (info for shard in shards_of(self.model.artifact).found for info in shard.header.tensors)
        rows = (info.dims[1] for info in infos if info.name == EMBEDDING and len(info.dims) > 1)
        return next((Setting(number, Location(EMBEDDING)) for number in rows), None)


class LlamaCppChat(ChatFacet):
    def is_built_in_format(self, template: str) -> bool:
        return template in BUILT_IN

    def render_conversations(
        self, name: str, variables: Mapping[str, str], conversations: Sequence[Conversation]
    ) -> Rendered:
        text = self.model.template_texts.get(name) or _format_without_template(self.model)
        if self.is_built_in_format(text) and text != "chatml":
            raise UnsupportedError(
                f"the chat template is llama.cpp's built-in format `{text}`, which needs --no-jinja and is not rendered"
            )
        if name not in (DEFAULT_TEMPLATE, runtime.TOOL_TEMPLATE):  # the server never chats with these
            return super().render_conversations(name, variables, conversations)
        rendered = render_as_server(self.model.template_texts, name, variables, conversations)
        return replace(rendered, is_own_jinja=text != "chatml")

    def template_settings(self, name: str, tokens: Mapping[str, str]) -> Mapping[str, Sequence[Any]]:
        return settings_to_try(self.model.template_texts[name], tokens)

    @property
    def _is_llama_server(self) -> bool:
        """A program that is built on llama.cpp has neither the server's options nor its fallback."""
        return self.renderer_name == SERVER

    @property
    def template_settings_flag(self) -> str | None:
        return "--chat-template-kwargs" if self._is_llama_server else None

    def template_for(self, conversation: Conversation) -> str | None:
        falls_back = self._is_llama_server and self.model.purpose.may_chat
        return super().template_for(conversation) or (DEFAULT_TEMPLATE if falls_back else None)

    @property
    def renderer_name(self) -> str:
        return SERVER


class LlamaCppTokenizer(TokenizerFacet):
    def encoder(self) -> runtime.Encoder:
        return BatchEncoder(ExactEncoder(*_tables_of(self.model.artifact)))

    def decoder(self) -> Decoder:
        return BatchEncoder(ExactEncoder(*_tables_of(self.model.artifact)))

    def decoding_settings(self) -> Mapping[Location, Any]:
        return {Location(key): self.model.artifact.content.metadata.get(key) for key in _DECODING_KEYS}

    def pair_encoder(self) -> PairEncoder | None:
        value = self.model.artifact.content.value
        classifies = value(f"{value(ARCHITECTURE_KEY, str)}.classifier.output_labels") is not None
        stated = self.model.stated_purpose
        ranks = stated.value is Purpose.RERANKER and stated.origin != "name"
        return _Reranking(self.model) if (ranks or classifies) and "rerank" not in self.model.template_texts else None

    def merged_ids(self) -> set[int | None]:
        return merge_table(self.model).made


class LlamaCpp(Runtime):
    tokenizer: Callable[[Model], TokenizerFacet] = LlamaCppTokenizer
    chat = LlamaCppChat
    network = GgufNetwork
    library = "llama.cpp"
    real_library = _REAL_LIBRARY
    traits = Traits(
        is_inference_only=True,
        stores_token_types=True,
        fills_every_row=True,
        matches_added_tokens_raw=True,
        aborts_without_byte_token=True,
        has_fixed_pipelines=True,
        strips_by_model_name=True,
        adds_tokens_by_role=True,
        adds_tokens_to_chats=True,
        places_pictures=True,
        derives_stops=True,
        has_lenient_jinja=True,
    )

    def __init__(self, real: Callable[[Model], TokenizerFacet] | None = None) -> None:
        """`real` is the installed library's tokenizer, which encodes under `--engine`."""
        if real:
            self.tokenizer, self.traits = real, replace(self.traits, is_opaque=True)

    @property
    def name(self) -> str:
        return runtime_name(_REAL_LIBRARY.package) if self.traits.is_opaque else RUNTIME

    @classmethod
    def accepts(cls, artifact: Artifact) -> bool:
        return artifact.format is Format.GGUF

    @classmethod
    def load(cls, artifact: Artifact) -> Model:
        header: Header = artifact.content
        loaded, _ = _tables_of(artifact)
        matching = {i: Matching(i in loaded.lstrip, i in loaded.rstrip) for i in loaded.lstrip | loaded.rstrip}
        vocab = Vocab(loaded.texts, loaded.kinds, loaded.spelling, loaded.scores, loaded.merges, matching)
        # The first file of a split may hold no tensors either, and a load log lists none.
        is_vocabulary_only = not (header.tensors or artifact.logged) and shard_count(header) == 1
        return Model(
            artifact,
            cls(),
            vocab,
            loaded.declared_kinds,
            _pipeline(header, loaded),
            _LOCATIONS,
            {
                role: Setting(loaded.ids[role], Location(keys.ROLE_KEYS[role]), loaded.id_origins.get(role, "default"))
                for role in keys.ROLE_KEYS
            },
            add_bos=_flag(header, loaded, "add_bos", loaded.add_bos),
            add_eos=_flag(header, loaded, "add_eos", loaded.add_eos or loaded.add_sep),
            stops=loaded.stops,
            templates=_templates(header),
            refusals=loaded.refusals,
            hidden={"tensor list": _VOCABULARY_ONLY} if is_vocabulary_only else {},
        )

    def run_for_real(self, model: Model, path: str) -> Model:
        remote = RemoteEncoder(_REAL_LIBRARY, "tokcheck.runtimes.child.libraries:RealLlamaCpp", os.fsencode(path))
        try:
            real_stops = remote.ask("stops")
        except EncodeError:  # the file does not load, and `model.refusals` already says why
            return replace(model, runtime=type(self)(partial(RealTokenizer, remote, remote)))
        real = type(self)(partial(RealTokenizer, _SurvivingAborts(remote), remote))
        return replace(model, runtime=real, stops=with_known_origins(model, real_stops), refusals=())

    def programs(self, model: Model) -> Sequence[str]:
        return "llama.cpp", "ollama"

    def purpose(self, model: Model) -> Setting[Purpose]:
        return gguf_purpose(model.artifact)


class RealTokenizer(LlamaCppTokenizer):
    def __init__(self, encoder: runtime.Encoder, decoder: Decoder, model: Model) -> None:
        super().__init__(model)
        self._encoder, self._decoder = encoder, decoder

    def encoder(self) -> runtime.Encoder:
        return self._encoder

    def decoder(self) -> Decoder:
        return self._decoder


class _SurvivingAborts:
    """llama.cpp aborts on a text that it cannot encode. Halving the batch finds that text and saves the rest."""

    def __init__(self, inner: runtime.Encoder) -> None:
        self._inner, self._aborts = inner, 0
        self.failures: dict[str, str] = {}

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        try:
            return self._inner.encode_many(texts, add_special)
        except WorkerDiedError as error:
            self._aborts += 1
            if error.timed_out or self._aborts > _MOST_ABORTS:
                raise
            if len(texts) <= 1:
                self.failures.update(dict.fromkeys(texts, str(error)))
                return [None] * len(texts)
        half = len(texts) // 2
        return self.encode_many(texts[:half], add_special) + self.encode_many(texts[half:], add_special)


def _pipeline(header: Header, loaded: LlamaVocab) -> Pipeline:
    is_bpe = loaded.algorithm == "bpe"
    splitter = loaded.pre_tokenizer if (loaded.pre or "default") in PRE_TOKENIZERS else None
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


def _flag(header: Header, loaded: LlamaVocab, name: str, value: bool) -> Setting[bool] | None:
    key = keys.FLAG_KEYS[name]
    if key in header.metadata:
        return Setting(value, Location(key))
    # The default goes by the tokenizer's names, and a later llama.cpp may have another for a name that is new.
    has_unknown_name = any(refusal.cause in ("unknown-model", "unknown-pre") for refusal in loaded.refusals)
    is_new = has_unknown_name and network(header.value(ARCHITECTURE_KEY)) is None
    return None if is_new else Setting(value, Location(key), "default")


def template_key(name: str) -> str:
    return keys.TEMPLATE_KEY if name == DEFAULT_TEMPLATE else f"{keys.TEMPLATE_KEY}.{name}"


def _templates(header: Header) -> dict[str, Setting[str]]:
    return {
        key.removeprefix(keys.TEMPLATE_KEY)[1:] or DEFAULT_TEMPLATE: Setting(found.value, Location(key))
        for key, found in header.metadata.items()
        if (key == keys.TEMPLATE_KEY or key.startswith(keys.TEMPLATE_KEY + ".")) and isinstance(found.value, str)
    }


def _format_without_template(model: Model) -> str:
    """llama.cpp knows Mistral Small 3.1, which came without a template, by its pre-tokenizer and its depth."""
    value = model.artifact.content.value
    is_mistral = model.pipeline.pre == "tekken" and value(f"{value('general.architecture', str)}.block_count") == 40
    return "mistral-v7-tekken" if is_mistral else "chatml"


def with_known_origins(model: Model, stops: Iterable[int]) -> dict[int, Setting[int]]:
    """Gives an origin to each stop that llama.cpp itself reported. If no key explains one, it was found by name."""
    known = model.stops or {}
    return {i: known.get(i, Setting(i, model.locate("tokens"), "name")) for i in stops}


class _Tables(NamedTuple):
    inputs: list[keys.Field | None]
    tokens: TokenTable
    merges: MergeTable


@memoized
def _first_tables(tokens: keys.Field) -> list[_Tables]:
    """Holds the first tables that were loaded with this token list, for the edited copies that keep the list."""
    return []


@memoized
def _tables_of(artifact: Artifact) -> tuple[LlamaVocab, MergeTable]:
    """Loaded once, so that the encoder and the rules work on the same merge table."""
    return _load_sharing_tables(artifact.content.metadata)


def loaded_vocab(artifact: Artifact) -> LlamaVocab:
    return _tables_of(artifact)[0]


def load_tables_from(artifact: Artifact, metadata: keys.Metadata) -> None:
    """For a program that changes a file's keys before llama.cpp sees them. Call it before `load`."""
    artifact.memo.share(_tables_of, _load_sharing_tables(metadata))


def _load_sharing_tables(metadata: keys.Metadata) -> tuple[LlamaVocab, MergeTable]:
    """Loads a vocabulary. An edited copy reuses the original's token and merge tables if their keys are unchanged."""
    shared = _first_tables(metadata[keys.TOKENS_KEY]) if keys.TOKENS_KEY in metadata else []
    inputs = [metadata.get(key) for key in _TABLE_INPUTS]
    if shared and shared[0].inputs == inputs:
        return load_vocab(metadata, shared[0].tokens), shared[0].merges
    loaded = load_vocab(metadata)
    merges = MergeTable(loaded.merges or (), loaded.index)
    if not shared:
        shared.append(_Tables(inputs, loaded.table, merges))
    return loaded, merges


def merge_table(model: Model) -> MergeTable:
    return _tables_of(model.artifact)[1]


def relabelled(model: Model) -> Callable[[str], BatchEncoder]:
    """Gives the encoder that the file would have under another `pre`. All of them share one set of tables."""
    metadata = {**model.artifact.content.metadata, keys.PRE_KEY: keys.Field(keys.GgufType.STRING, "default")}
    encoder = ExactEncoder(*_load_sharing_tables(metadata))
    return lambda name: BatchEncoder(encoder.with_pre(name))
