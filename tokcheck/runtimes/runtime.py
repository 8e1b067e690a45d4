"""A `Runtime` is a program that runs models, and a `Model` is an artifact as one runtime sees it.

Rules look only at models. To support another program, subclass `Runtime` and list it in `registry`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, runtime_checkable

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit, SettingName
from tokcheck.model.errors import EncodeError, RunawayError, UnsupportedError
from tokcheck.model.gguf import MODEL_KEY
from tokcheck.model.memo import Memo, memoized
from tokcheck.model.parts import NotShown, Part
from tokcheck.model.setting import ENDS, End, Location, Role, Setting
from tokcheck.model.targets import Harm, Target
from tokcheck.model.tensor_edit import CopyOf, SetValues
from tokcheck.model.vocab import WHOLE_KINDS, Vocab
from tokcheck.readers.claims import DEFAULT_TEMPLATE
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, Conversation
from tokcheck.runtimes.chat.rendering import in_parts_if_needed, render_template
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.network.checkpoint import Checkpoint
from tokcheck.runtimes.network.config import ModelConfig, Origin
from tokcheck.runtimes.network.layout import Layout
from tokcheck.runtimes.network.placement import Placed
from tokcheck.runtimes.network.tensors import StoredTensor, vector_in_memory
from tokcheck.runtimes.purpose import Purpose, refined
from tokcheck.runtimes.results import Failed, Joined, TextPair
from tokcheck.runtimes.traits import Traits

RefusalCause = Literal[
    "bad-value",
    "duplicate-token",
    "missing-key",
    "missing-token",
    "no-id",
    "short-array",
    "unknown-model",
    "unknown-pre",
    "wrong-type",
]


# None stands for a text on which the runtime fails.
Ids = list[int] | None


class Encoder(Protocol):
    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        """Special tokens in the text are parsed. Raises `EncodeError` if the tokenizer does not load."""


@runtime_checkable
class KeepsFailures(Protocol):
    """An encoder that remembers the exception for each text on which it failed."""

    @property
    def failures(self) -> Mapping[str, str]: ...


class Decoder(Protocol):
    def decode_many(self, sequences: Sequence[Sequence[int]], skip_special: bool, streamed: bool) -> list[str | Failed]:
        """Bytes that are not UTF-8 become U+FFFD.

        `streamed` gives what a client has received once a server has sent the tokens one by one.
        """


class PairEncoder(Protocol):
    def encode_pairs(self, pairs: Sequence[TextPair]) -> list[Joined | Failed]:
        """Joins each pair into one input, as for a reranker."""


TOOL_TEMPLATE = "tool_use"


def conversations_for(template_name: str) -> list[Conversation]:
    return [it.with_tools() if template_name == TOOL_TEMPLATE else it for it in CONVERSATIONS.values()]


class Reach(NamedTuple):
    """Which versions of a runtime a fault in a template affects."""

    note: str
    versions: str = ""  # a message that holds these words needs no note
    is_harmless: bool = False  # none of them uses the template
    # The template is one that the runtime's own rules describe in full, so no other rule reports on it.
    is_covered: bool = False
    # The subject under which the runtime's own rules report on the template, so that other findings fold into theirs.
    subject: str | None = None
    harm: Harm | None = None


class Facet:
    """One side of what a runtime does with a model. It is made anew for each use, so it keeps no state."""

    def __init__(self, model: Model) -> None:
        self.model = model


class TokenizerFacet(Facet):
    """Turns text into ids and back. By default it can do neither."""

    # How many texts are worth trying, where each is costly. None if any number may be tried.
    most_probes: int | None = None

    def encoder(self) -> Encoder:
        """Raises `UnsupportedError` if the ids cannot be had exactly. The rules that need them are then skipped."""
        self.model.require("ids")
        raise UnsupportedError(f"{self.model.runtime.name} cannot encode")

    def start_loading(self) -> None:
        """Lets a library load in its child process, while the caller goes on reading."""
        return

    def decoder(self) -> Decoder:
        """Raises `UnsupportedError` if the runtime cannot decode. The rules about decoding are then skipped."""
        raise UnsupportedError(f"{self.model.runtime.name} cannot decode")

    def decoding_settings(self) -> Mapping[Location, Any]:
        """The stored values that decide decoding, apart from the tokens, as a `key` edit would write them."""
        return {}

    def pair_encoder(self) -> PairEncoder | None:
        """None if the runtime has no way to join two texts for this model."""
        return None

    def merged_ids(self) -> set[int | None] | None:
        """The id that each merge makes, if the encoder works that out anyway."""
        return None


class ChatFacet(Facet):
    """Makes prompts of conversations, and ends replies. By default it renders Jinja as transformers does."""

    def stop_strings(self) -> Sequence[str]:
        """Texts that end a reply, beside the tokens in `Model.stops`."""
        return ()

    def template_variables(self) -> dict[str, str]:
        """The special tokens that a chat template is given, such as `bos_token`."""
        return {f"{role}_token": self.model.text_of(self.model.id_of(role)) for role in ENDS}

    def is_built_in_format(self, template: str) -> bool:
        """Whether the text is just the name of a chat format in the runtime's code, and not a Jinja template."""
        return False

    def render(self, name: str, variables: Mapping[str, str]) -> Rendered:
        """The template of that name, over every conversation in `chat.conversations`."""
        conversations = conversations_for(name)
        rendered = self.render_conversations(name, variables, conversations)
        if name not in self.model.template_texts or self.model.traits.is_live:
            return rendered
        source = self.model.template_texts[name]
        if not rendered.is_own_jinja:
            return in_parts_if_needed(rendered, source, variables, conversations)
        # Programs such as llama-cpp-python run the same text in Python, so it must be harmless there too.
        python = in_parts_if_needed(render_template(source, variables, conversations), source, variables, conversations)
        if python.fatal and python.fatal.kind == "runaway":
            return python
        return replace(
            rendered, in_python=python, internals=python.internals, seconds=rendered.seconds + python.seconds
        )

    def render_conversations(
        self, name: str, variables: Mapping[str, str], conversations: Sequence[Conversation]
    ) -> Rendered:
        """The prompts that this runtime makes of these conversations, which may be the user's own.

        One whose prompt cannot be had exactly goes into `Rendered.unknown`. If none can, raise `UnsupportedError`.
        """
        return render_template(self.model.template_texts[name], variables, conversations)

    def template_settings(self, name: str, tokens: Mapping[str, str]) -> Mapping[str, Sequence[Any]]:
        """The variables that it sets unlike transformers, each with values that may give transformers' prompt."""
        return {}

    @property
    def template_settings_flag(self) -> str | None:
        """The option that takes variables for the chat template, as JSON."""
        return None

    def template_for(self, conversation: Conversation) -> str | None:
        """The name of the template that serves this conversation. None if the runtime would refuse to chat."""
        return (
            TOOL_TEMPLATE
            if conversation.tools and TOOL_TEMPLATE in self.model.template_texts
            else self.model.main_template
        )

    @property
    def renderer_name(self) -> str:
        """Whose way of rendering `render_conversations` follows."""
        return self.model.runtime.name

    def reach(self, location: str) -> Reach | None:
        """For a value that not every version of the runtime uses."""
        return None

    def stated_abilities(self) -> Mapping[str, bool]:
        """What the runtime itself says that it takes or refuses, by the names in `Abilities`."""
        return {}

    def why_turns_stay_open(self) -> str | None:
        """Why the prompts do not show how a last answer is closed, as with most servers. None if they do."""
        return None


class Merged(NamedTuple):
    base: Model
    # Takes the base's tensors, and gives them with the adapter's changes.
    checkpoint: Callable[[Sequence[Placed]], Checkpoint]


class NetworkFacet(Facet):
    """The settings and tensors. By default there are none, as in a tokenizer file."""

    def config(self) -> ModelConfig | None:
        return None

    def origin(self) -> Origin | None:
        """What a folder's config says of the checkpoint. A GGUF no longer says it."""
        return None

    def merged(self) -> Merged | None:
        """For an adapter with its base: what merging the two should give."""
        return None

    def setting_edits(self, location: Location, value: float | str) -> list[Edit]:
        """The edits that give one of the config's settings this value. There are none if it is built in."""
        return []

    def tensors(self) -> Iterable[StoredTensor]:
        """Lists the tensors. It reads only their headers."""
        return ()

    def lacks_shards(self) -> bool:
        """Whether a tensor that is not listed may be in a file that is missing."""
        return False

    def layout(self) -> Layout | None:
        """The layers that the tensors' names show. None if a weights file is missing, or no name has a layer number."""
        return None

    def width(self) -> int | None:
        """The hidden size."""
        return self.model.config.hidden.value if self.model.config and self.model.config.hidden else None

    def has_vision(self) -> bool | None:
        """Whether a tower for pictures comes with the model as it is run. None if that cannot be told."""
        return None

    def embedding_name(self) -> str | None:
        return None

    def embedding_rows(self) -> Setting[int] | None:
        return None


class RealLibrary(NamedTuple):
    """The library that `--engine NAME` runs instead of our imitation of it."""

    name: str
    module: str
    package: str


class Resaved(NamedTuple):
    model: Model
    reason: str
    # The model was trained in that tool, so it has learned the new ids. One that was only saved again has not.
    may_be_trained: bool = False


class View(NamedTuple):
    """A model as another program sees the same files."""

    model: Model
    # Gives the program's habit that makes a part differ, or None if that part is the same.
    why_differs: Callable[[Part], str | None]


class Runtime(ABC):
    """`load` makes an instance for each model, so an instance may hold a connection or a child process.

    It must write `accepts` and `load`, and name the facets that it has.
    """

    # The code that turns text into ids. Two models' pipelines can be compared or copied only if this is the same.
    library: str
    traits = Traits()
    real_library: ClassVar[RealLibrary | None] = None
    tokenizer: Callable[[Model], TokenizerFacet] = TokenizerFacet
    chat: Callable[[Model], ChatFacet] = ChatFacet
    network: Callable[[Model], NetworkFacet] = NetworkFacet

    @property
    def name(self) -> str:
        """As reports show it, with a version if there is one."""
        return self.library

    @classmethod
    def open(cls, name: str) -> Artifact | None:
        """Opens a model that is not a file, such as a server. Returns None if the name is not for this runtime."""
        return None

    @classmethod
    @abstractmethod
    def accepts(cls, artifact: Artifact) -> bool:
        """Whether users would run this artifact with this runtime."""

    @classmethod
    @abstractmethod
    def load(cls, artifact: Artifact) -> Model:
        """Resolves what the artifact declares, with the runtime's defaults and overrides. That includes the stops."""

    def run_for_real(self, model: Model, path: str) -> Model:
        """The same model, with `real_library` doing the encoding."""
        raise NotImplementedError

    def purpose(self, model: Model) -> Setting[Purpose]:
        return refined(Setting(Purpose.UNKNOWN, Location("")), None, PurePath(model.path).name)

    def programs(self, model: Model) -> Sequence[str]:
        """The programs that run such a model, by their names in `--for`. The usual one comes first."""
        return ()

    def views(self, model: Model) -> Mapping[str, View]:
        """For those of the `programs` that have stops or prompts of their own."""
        return {}

    def own_target(self, model: Model) -> Target | None:
        """The version that is running the model, or that wrote its log."""
        return None

    def resaved(self, model: Model, source: Model) -> Resaved | None:
        """`source` as the tool that made `model` ran it, if that is not what its files say."""
        return None

    def lined_up(self, model: Model, other: Model) -> Model:
        """The model as it is to be compared with `other`, where a difference is only one of how the two are shown."""
        return model

    def advice(self, model: Model, edits: Sequence[Edit], is_about_prompts: bool) -> str | None:
        """For a live runtime: how to have the effect of these edits, since it has no file to which to write them."""
        return None


@dataclass(frozen=True)
class Pipeline:
    """The steps that turn text into tokens. Two pipelines can be compared only if they come from the same library."""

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

    cause: RefusalCause
    location: str
    message: str
    ids: tuple[int, ...] = ()


@dataclass
class _Encodings:
    by_text: dict[str, Ids] = field(default_factory=dict)
    runaway: RunawayError | None = None


@dataclass(frozen=True)
class Model:
    """A value that the artifact cannot state is None, or missing from its mapping: unknown, never a mismatch."""

    artifact: Artifact
    runtime: Runtime
    vocab: Vocab
    declared_kinds: bytes  # the token types before the runtime changes any
    pipeline: Pipeline
    keys: Mapping[SettingName, str]  # where the tokenizer file states each setting; "tokens" stands in for any other
    ids: Mapping[Role, Setting[int | None]] = field(default_factory=dict)
    add_bos: Setting[bool] | None = None
    add_eos: Setting[bool] | None = None
    stops: Mapping[int, Setting[int]] | None = None
    templates: Mapping[str, Setting[str]] | None = None
    # Tokens that a folder's side files add or mark as special. A converter may rightly include them.
    side_tokens: Mapping[int, str] = field(default_factory=dict)
    # Whether the artifact says how special tokens are cut out of text.
    parses_specials: bool = True
    refusals: tuple[Refusal, ...] = ()
    # The parts that this input does not show. Its other fields then hold stand-ins, such as `[PAD7]` for a token.
    hidden: Mapping[Part, NotShown] = field(default_factory=dict)
    # The name of a template that the runtime lays over the file's. It is not Jinja, so it is copied only to its like.
    overriding_template: str | None = None
    memo: Memo = field(default_factory=Memo, init=False, repr=False, compare=False)

    @property
    def path(self) -> str:
        return self.artifact.path

    @property
    def traits(self) -> Traits:
        return self.runtime.traits

    @property
    def tokenizer(self) -> TokenizerFacet:
        return self.runtime.tokenizer(self)

    @property
    def chat(self) -> ChatFacet:
        return self.runtime.chat(self)

    @property
    def network(self) -> NetworkFacet:
        return self.runtime.network(self)

    @property
    def needs_pre(self) -> bool:
        """Whether `tokenizer.ggml.pre` decides how this model splits text."""
        return self.artifact.format is Format.GGUF and self.artifact.content.value(MODEL_KEY) == "gpt2"

    def shows(self, part: Part) -> bool:
        return part not in self.hidden

    def require(self, part: Part) -> None:
        """Raises `UnsupportedError`, with the reason, unless the part is shown."""
        if part in self.hidden:
            raise UnsupportedError(self.hidden[part].of("the model"))

    @property
    @memoized
    def encoder(self) -> Encoder:
        return self.tokenizer.encoder()

    @property
    def encode_error(self) -> EncodeError | UnsupportedError | None:
        """Why nothing can be encoded."""
        return self._encodings.runaway or self._loading_error

    @property
    def has_run_away(self) -> bool:
        """Whether a text has made the library hang or crash. Asking loads nothing."""
        return self._encodings.runaway is not None

    @property
    @memoized
    def _loading_error(self) -> EncodeError | UnsupportedError | None:
        if self.refusals:
            return EncodeError(self.refusals[0].message)
        try:
            self.encoder.encode_many([""], False)
        except (EncodeError, UnsupportedError) as error:
            self._encodings.runaway = error if isinstance(error, RunawayError) else None
            return error
        return None

    @property
    @memoized
    def _encodings(self) -> _Encodings:
        return _Encodings()

    def encode_many(self, texts: Sequence[str]) -> list[Ids]:
        """Encodes without adding BOS or EOS. The results are cached, so use it for probes and not for a corpus."""
        if error := self.encode_error:
            raise error
        known = self._encodings.by_text
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            try:
                known.update(zip(new, self.encoder.encode_many(new, False), strict=True))
            except RunawayError as runaway:
                self._encodings.runaway = runaway
                raise
        return [known[text] for text in texts]

    def encode(self, text: str, add_special: bool = False) -> Ids:
        plain = self.encode_many([text])[0]
        return self.encoder.encode_many([text], True)[0] if add_special else plain

    def why_fails(self, text: str) -> str | None:
        """The runtime's own words for its failure on a text that has been encoded."""
        return self.encoder.failures.get(text) if isinstance(self.encoder, KeepsFailures) else None

    @property
    @memoized
    def decoder(self) -> Decoder:
        return self.tokenizer.decoder()

    def decode_many(
        self, sequences: Sequence[Sequence[int]], skip_special: bool = False, streamed: bool = False
    ) -> list[str | Failed]:
        if self.refusals:
            raise EncodeError(self.refusals[0].message)
        return self.decoder.decode_many(sequences, skip_special, streamed)

    def surface(self, ids: Sequence[int]) -> str:
        """The text that these ids cover: what the model really sees."""
        return self.vocab.surfaces(ids).decode("utf-8", "surrogateescape")

    @property
    @memoized
    def whole_ids(self) -> list[int]:
        """The special and added tokens, which are cut out of a text whole."""
        return self.vocab.ids_of(*WHOLE_KINDS)

    def text_of(self, token_id: int | None) -> str:
        return self.vocab.texts[token_id] if token_id is not None and self.vocab.has(token_id) else ""

    def id_of(self, role: Role) -> int | None:
        return self.ids[role].value if role in self.ids else None

    def flag(self, end: End) -> Setting[bool] | None:
        return self.add_bos if end == "bos" else self.add_eos

    def adds(self, role: Role) -> bool:
        """Whether the token of this role is known to be put around every text."""
        flag = {"bos": self.add_bos, "eos": self.add_eos}.get(role)
        return flag is not None and flag.value

    def describe(self, token_id: int | None) -> str:
        if token_id is None:
            return "none"
        if not self.vocab.has(token_id):
            return f"id {token_id} (no token)"
        return f"{quote(self.text_of(token_id))} (id {token_id})"

    def locate(self, setting: SettingName) -> Location:
        return Location(self.keys.get(setting, self.keys["tokens"]), self.artifact.main_file)

    @property
    def template_texts(self) -> dict[str, str]:
        """The chat templates by name, the main one first. An empty one counts as none."""
        found = {name: template.value for name, template in (self.templates or {}).items() if template.value}
        return {name: found[name] for name in (DEFAULT_TEMPLATE, TOOL_TEMPLATE, *found) if name in found}

    @property
    def main_template(self) -> str | None:
        """The name of the template for ordinary chat. The others serve tasks of their own, such as retrieval."""
        return self.overriding_template or self.main_jinja_template

    @property
    def main_jinja_template(self) -> str | None:
        return next((name for name in self.template_texts if name in (DEFAULT_TEMPLATE, TOOL_TEMPLATE)), None)

    @property
    def purpose(self) -> Purpose:
        return self.stated_purpose.value

    @property
    @memoized
    def stated_purpose(self) -> Setting[Purpose]:
        """What the model is for, and what says so. Its origin is "name" where it is only a guess."""
        found = self.runtime.purpose(self)
        is_encoder = self.pipeline.algorithm == "wordpiece" and found.value.may_generate
        return Setting(Purpose.ENCODER, Location("its WordPiece tokenizer")) if is_encoder else found

    @property
    @memoized
    def config(self) -> ModelConfig | None:
        """None for an artifact that says nothing about a network, such as a lone tokenizer file."""
        return self.network.config()

    @property
    @memoized
    def tensors(self) -> Mapping[str, StoredTensor]:
        """By stored name, with the artifact's edits applied. Empty when there is no tensor data."""
        stored = {tensor.name: tensor for tensor in self.network.tensors()}
        found = dict(stored)
        for name, change in self.artifact.tensor_edits:
            if isinstance(change, SetValues):
                found[name] = vector_in_memory(name, change.values)
            elif isinstance(change, CopyOf):
                found[name] = replace(stored[change.name], name=name, file=stored[name].file)
            else:
                found[name] = replace(found[name], changes=(*found[name].changes, change))
        return found

    @property
    @memoized
    def layout(self) -> Layout | None:
        return self.network.layout()

    @property
    @memoized
    def embedding_rows(self) -> Setting[int] | None:
        return self.network.embedding_rows()
