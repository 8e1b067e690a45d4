"""An artifact as a named runtime sees it: the values that rules compare."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

from tokcheck.model.artifact import Artifact
from tokcheck.model.display import quote
from tokcheck.model.errors import EncodeError, RunawayError, UnsupportedError
from tokcheck.model.memo import Memo
from tokcheck.model.vocab import WHOLE_KINDS, Vocab

T = TypeVar("T")
# None stands for a text on which the runtime fails.
Ids = list[int] | None
Origin = Literal["declared", "default", "name"]
Library = Literal["llama.cpp", "tokenizers", "sentencepiece", "tiktoken", "llama2.c"]


class Encoder(Protocol):
    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        """Special tokens in the text are parsed. Raises `EncodeError` if the tokenizer does not load."""


@dataclass(frozen=True)
class Setting(Generic[T]):
    value: T
    location: str
    origin: Origin = "declared"
    # What another file of the folder, or another version of the runtime, would use.
    alternatives: tuple[T, ...] = ()

    def allows(self, value: T) -> bool:
        return value == self.value or value in self.alternatives


@dataclass(frozen=True)
class Pipeline:
    """The steps around the table. Only values from one library can be compared with each other."""

    algorithm: str  # "bpe" merges by rank, "spm" by score; "unigram", "wordpiece", ...
    normalizer: Any = None
    splitter: Any = None
    # "always" and "first" are Metaspace's; "fragment" also prefixes text that starts with a space.
    prefix_scheme: Literal["never", "first", "always", "fragment"] = "never"
    ignore_merges: bool = False
    pre: str | None = None
    patterns: tuple[str, ...] = ()
    rest: Any = None  # whatever else decides ids


class Refusal(NamedTuple):
    """A reason why the runtime would not load the file, or would abort on it."""

    cause: str
    location: str
    message: str
    ids: tuple[int, ...] = ()


class Partial(NamedTuple):
    """Marks an artifact that holds too little for most rules."""

    reason: str
    enough_for: frozenset[str]  # the names of rules, and of whole stages


@dataclass(frozen=True)
class Model:
    """A value that the artifact cannot state is None, or missing from its mapping: unknown, never a mismatch."""

    artifact: Artifact
    library: Library
    runtime: str
    vocab: Vocab
    declared_kinds: bytes
    pipeline: Pipeline
    make_encoder: Callable[[], Encoder]
    locations: Mapping[str, str]  # by the name of an `Edit` setting
    ids: Mapping[str, Setting[int | None]] = field(default_factory=dict)
    add_bos: Setting[bool] | None = None
    add_eos: Setting[bool] | None = None
    stops: Mapping[int, Setting[int]] | None = None
    templates: Mapping[str, Setting[str]] | None = None
    # Tokens that a folder's side files add or mark, which a converter may rightly follow.
    side_tokens: Mapping[int, str] = field(default_factory=dict)
    # Whether the artifact says how special tokens are cut out of text.
    parses_specials: bool = True
    refusals: tuple[Refusal, ...] = ()
    partial: Partial | None = None
    # Why the files may not show all of the tokenizer. It completes a sentence that starts with "the model".
    incomplete: str | None = None

    # What later layers work out about this model. An edited copy starts without it.
    memo: Memo = field(default_factory=Memo, init=False, repr=False, compare=False)

    @property
    def path(self) -> str:
        return self.artifact.path

    @cached_property
    def encoder(self) -> Encoder:
        return self.make_encoder()

    def warm_up(self) -> None:
        """Starts a native library loading in its child process, while this one reads on."""
        if self.library != "llama.cpp":
            with suppress(EncodeError, UnsupportedError):
                _ = self.encoder

    @cached_property
    def encode_error(self) -> EncodeError | UnsupportedError | None:
        """Why nothing can be encoded."""
        if self.refusals:
            return EncodeError(self.refusals[0].message)
        try:
            self.encoder.encode_many([""], False)
        except (EncodeError, UnsupportedError) as error:
            return error
        return None

    @property
    def has_run_away(self) -> bool:
        """Known only once a text has provoked it. Asking loads nothing."""
        return isinstance(vars(self).get("encode_error"), RunawayError)

    @cached_property
    def whole_ids(self) -> list[int]:
        return self.vocab.ids_of(*WHOLE_KINDS)

    @cached_property
    def _encoded(self) -> dict[str, Ids]:
        return {}

    def encode_many(self, texts: Sequence[str]) -> list[Ids]:
        """Without BOS and EOS. Results are remembered, so this is for probes and not for corpora."""
        if self.encode_error:
            raise self.encode_error
        if new := [text for text in dict.fromkeys(texts) if text not in self._encoded]:
            try:
                self._encoded.update(zip(new, self.encoder.encode_many(new, False), strict=True))
            except RunawayError as error:
                vars(self)["encode_error"] = error
                raise
        return [self._encoded[text] for text in texts]

    def encode(self, text: str, add_special: bool = False) -> Ids:
        plain = self.encode_many([text])[0]
        return self.encoder.encode_many([text], True)[0] if add_special else plain

    def surface(self, ids: Sequence[int]) -> str:
        """The text that these ids cover: what the model really sees."""
        return self.vocab.surfaces(ids).decode("utf-8", "surrogateescape")

    def text_of(self, token_id: int | None) -> str:
        return self.vocab.texts[token_id] if token_id is not None and self.vocab.has(token_id) else ""

    def id_of(self, role: str) -> int | None:
        return self.ids[role].value if role in self.ids else None

    def describe(self, token_id: int | None) -> str:
        if token_id is None:
            return "none"
        return f"{token_id} {quote(self.text_of(token_id))}" if self.vocab.has(token_id) else f"{token_id} (no token)"

    def locate(self, setting: str) -> str:
        return self.locations.get(setting, self.locations["tokens"])
