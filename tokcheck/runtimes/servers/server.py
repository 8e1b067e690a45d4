"""What every kind of server can be asked. A subclass knows one kind's routes, and the flags that change its answers."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from tokcheck.model.display import listing, quote
from tokcheck.model.errors import ServerError, UnsupportedError
from tokcheck.model.limits import MAX_TOKENS
from tokcheck.model.ollama import Modelfile
from tokcheck.model.setting import Location, Role, Setting
from tokcheck.model.vocab import Vocab
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, Conversation
from tokcheck.runtimes.chat.rendering import render_template
from tokcheck.runtimes.chat.replies import ModelReply
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.purpose import Purpose
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Ids, Pipeline
from tokcheck.runtimes.servers.client import Client, Reply
from tokcheck.runtimes.servers.forcing import CHAT_ROUTE, Returned, returned_in
from tokcheck.runtimes.traits import Traits

T = TypeVar("T")
# How much of its vocabulary a server shows: the tokens in its replies, each token's text, or all that a GGUF holds.
Table = Literal["seen", "texts", "whole"]
_ABOUT_THE_TEMPLATE = re.compile(r"(?i)template|jinja|while executing|does not support tools")
# As transformers, vLLM, SGLang and TGI say that a model has no chat template.
_NO_TEMPLATE = re.compile(r"(?i)must provide a chat template|chat_template is not set|template not found")
# As vLLM and llama-server say that they were started without tools.
_NEEDS_A_FLAG = re.compile(r"requires.*--(tool-call-parser|jinja)")
_MOST_LISTED = 8


class Prompt(NamedTuple):
    """A chat as the model receives it. The text includes any BOS that the server adds."""

    text: str
    ids: list[int]


class Advice(NamedTuple):
    """What to change in a server, as the help of a finding."""

    template: str
    tokenizer: str
    # The flag that passes variables to the template, if there is one.
    template_variables: str = ""
    # How to have reasoning and tool calls parsed. `{}` stands for the name of the parser that fits.
    reasoning: str = ""
    calls: str = ""


@dataclass(frozen=True)
class Facts:
    """What a server tells about its model. None, or a missing role, is what it does not tell."""

    vocab: Vocab
    pipeline: Pipeline
    ids: Mapping[Role, Setting[int | None]] = field(default_factory=dict)
    add_bos: Setting[bool] | None = None
    add_eos: Setting[bool] | None = None
    stops: Mapping[int, Setting[int]] | None = None
    template: str | None = None
    purpose: Purpose = Purpose.UNKNOWN
    declared_kinds: bytes | None = None
    has_vision: bool | None = None


class Server(ABC):
    """One model of one server. Answers are remembered, so nothing is asked twice."""

    kind: ClassVar[str]
    advice: ClassVar[Advice]
    chat_route: ClassVar[str]
    # The code that turns text into ids there.
    library = "tokenizers"
    program: str | None = None  # its name in `--for`
    traits = Traits(is_opaque=True, is_inference_only=True, adds_tokens_by_role=True)
    table: Table = "seen"
    table_route = "/tokenize"
    # How many texts are worth trying where each takes a request of its own. None if a request holds many.
    most_probes: int | None = None
    # Whether a request can leave the generation prompt out, and whether it can then close the assistant's last turn.
    omits_generation_prompt = False
    closes_last_turn = False
    stop_strings: Sequence[str] = ()
    modelfile: Modelfile | None = None
    ignores_eos = False
    # Whether a served model is meant to bring a default system message of its own.
    sets_system_message = False
    # Whether its model continues text, whatever it is served for.
    is_decoder = False
    # Whether it takes reasoning out of a reply unless it is told not to.
    parses_reasoning = False
    # Why the server's decoding cannot be seen.
    no_decoding: str | None = None
    # Why the ids come from tokcheck's own encoder, without the server having confirmed them.
    unconfirmed: str | None = None

    def __init__(self, client: Client, version: object, model: str) -> None:
        self.client, self.model = client, model
        self.version = client.printable(version, 40) if isinstance(version, str) else ""
        # The server's words for each text that it would not encode.
        self.failures: dict[str, str] = {}
        self._encoded: dict[tuple[str, bool], Ids] = {}
        self._decoded: dict[tuple[tuple[int, ...], bool], str | Failed] = {}
        self._prompts: dict[str, Prompt | Failed | UnsupportedError] = {}
        self._forced: dict[str, Returned | UnsupportedError] = {}

    @property
    def name(self) -> str:
        model = self.client.printable(re.split(r"[/\\]", self.model.rstrip("/"))[-1], 60)
        return " ".join(filter(None, (self.kind, self.version, model and f"serving {model}")))

    @cached_property
    def facts(self) -> Facts:
        return self._describe()

    @property
    def has_template(self) -> bool:
        """False only if the server says that it has none, as it does for a base model."""
        return True

    @property
    def bits_a_weight(self) -> float | None:
        return None

    @property
    def width(self) -> int | None:
        """The model's hidden size."""
        return None

    @property
    def stated_abilities(self) -> Mapping[str, bool]:
        return {}

    def rerank_length(self, query: str, document: str) -> int | None:
        """How many tokens it makes of a pair. None if it does not rerank, or does not say."""
        return None

    @abstractmethod
    def post(self, route: str, body: Mapping[str, Any], is_slow: bool = False) -> Reply:
        """Sends a request to this model. `is_slow` is for one that runs it."""

    @abstractmethod
    def _describe(self) -> Facts: ...

    @abstractmethod
    def _tokenize(self, texts: Sequence[str], add_special: bool) -> Sequence[list[int] | Failed]: ...

    @abstractmethod
    def _prompt(self, conversation: Conversation) -> Prompt | Failed: ...

    def _detokenize(self, ids: Sequence[int], skip_special: bool) -> str | Failed:
        raise UnsupportedError(self.no_decoding)

    def _force(self, reply: ModelReply) -> Returned:
        raise UnsupportedError(f"no reply can be forced on {self.kind}")

    def override(self, key: str, value: bool | int | str) -> str:
        """How to give one of a GGUF's tokenizer keys, or its counterpart, this value."""
        return self.advice.tokenizer

    def imitate(self, variables: Mapping[str, str], conversations: Sequence[Conversation]) -> Rendered:
        """The server's template as tokcheck renders it, for what the server cannot be asked."""
        return render_template(self.facts.template, variables, conversations) if self.facts.template else Rendered()

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        new = [text for text in dict.fromkeys(texts) if (text, add_special) not in self._encoded]
        results: dict[str, list[int] | Failed] = {text: Failed("JSON cannot carry it") for text in new}
        if sendable := [text for text in new if not re.search("[\ud800-\udfff]", text)]:
            results.update(zip(sendable, self._tokenize(sendable, add_special), strict=True))
        for text, result in results.items():
            if isinstance(result, Failed):
                self.failures[text] = result.message
            self._encoded[text, add_special] = None if isinstance(result, Failed) else result
        return [self._encoded[text, add_special] for text in texts]

    def decode_many(self, sequences: Sequence[Sequence[int]], skip_special: bool, streamed: bool) -> list[str | Failed]:
        keys = [(tuple(ids), skip_special) for ids in sequences]
        for key in self.client.each("decoding with", [key for key in dict.fromkeys(keys) if key not in self._decoded]):
            self._decoded[key] = self._detokenize(*key)
        return [self._decoded[key] for key in keys]

    def prompt(self, conversation: Conversation) -> Prompt | Failed:
        """`Failed` if the template refuses the conversation. Raises `UnsupportedError` if the server does not say."""
        key = repr(conversation)
        if key not in self._prompts:
            try:
                self._refuse_unaskable(conversation)
                self._prompts[key] = self._prompt(conversation)
            except UnsupportedError as error:
                self._prompts[key] = error
        if isinstance(found := self._prompts[key], UnsupportedError):
            raise found
        return found

    def forced(self, reply: ModelReply) -> Returned:
        """What a client gets when the model writes this reply. Raises `UnsupportedError` if it cannot be made to."""
        if reply.text not in self._forced:
            try:
                self._forced[reply.text] = self._force(reply)
            except UnsupportedError as error:
                self._forced[reply.text] = error
            except ServerError as error:  # a busy engine does not undo what its tokenizer has shown
                self._forced[reply.text] = UnsupportedError(error.cause)
        if isinstance(found := self._forced[reply.text], UnsupportedError):
            raise found
        return found

    def _chat(self, reply: ModelReply, options: Mapping[str, Any]) -> Returned:
        """Asks for the reply, with room for no more than it."""
        limits = {"max_tokens": len(reply.text.encode()) + 2, "temperature": 0}
        answer = self.post(CHAT_ROUTE, {**self._chat_request(reply.asked), **limits, **options}, is_slow=True)
        said = self.client.complaint(answer)
        if reply.kind == "call" and answer.status in (400, 500) and _NEEDS_A_FLAG.search(said):
            return Returned(refusal=said)
        if answer.status != 200 or (returned := returned_in(answer.body)) is None:
            cause = f"{CHAT_ROUTE} answers with status {answer.status}{said and f': {said}'}"
            raise UnsupportedError(f"no reply can be forced on this {self.kind}: {cause}")
        return returned

    def _if_forced(self, returned: Returned, reply: ModelReply) -> Returned:
        if not (returned.refusal or returned.is_of(reply)):
            raise UnsupportedError(f"this {self.kind} cannot be made to write {reply.title}")
        return returned

    def _refuse_unaskable(self, conversation: Conversation) -> None:
        contents = [message.get("content") for message in conversation.messages]
        if any(part.get("type") != "text" for parts in contents if isinstance(parts, list) for part in parts):
            raise UnsupportedError("tokcheck sends only text to a server")
        if conversation.messages[-1].get("role") == "assistant" and not self.closes_last_turn:
            raise UnsupportedError(f"{self.kind} continues a final message of the assistant, and does not close it")
        if not conversation.add_generation_prompt and not self.omits_generation_prompt:
            raise UnsupportedError(f"{self.kind} always adds the generation prompt")

    def _chat_request(self, conversation: Conversation) -> dict[str, Any]:
        """The conversation as a client of the OpenAI API sends it."""
        request = {"messages": [with_arguments(message, as_text=True) for message in conversation.messages]}
        options = {"tools": list(conversation.tools), "chat_template_kwargs": conversation.template_arguments}
        prompted = {} if conversation.add_generation_prompt else {"add_generation_prompt": False}
        return request | {key: value for key, value in options.items() if value} | prompted

    def _chat_refusal(self, conversation: Conversation, reply: Reply) -> Failed | None:
        """None for a success.

        Servers pass on a template's own words, so a refusal of a plain chat counts whatever it says. One of a chat with
        tools or parts may be about the server's flags, and counts only if it names the template.
        """
        said = self.client.complaint(reply)
        if reply.is_absent:
            raise UnsupportedError(f"this {self.kind} has no {self.chat_route}")
        if reply.status not in (400, 422, 500):
            self.client.accepted(reply)
            return None
        if conversation.is_plain or _ABOUT_THE_TEMPLATE.search(said):
            return Failed(said or f"status {reply.status}")
        raise UnsupportedError(f"{self.kind} answers the chat with status {reply.status}{said and f': {said}'}")

    def _says_it_has_no_template(self) -> bool:
        try:
            prompt = self.prompt(CONVERSATIONS["question"])
        except UnsupportedError:
            return False
        return isinstance(prompt, Failed) and _NO_TEMPLATE.search(prompt.message) is not None

    def _field(self, route: str, document: object, key: str, kind: type[T]) -> T:
        value = document.get(key) if isinstance(document, dict) else None
        if not isinstance(value, kind):
            raise self.client.nonsense(route, f"an object with a {kind.__name__} in `{key}`")
        return value

    def _ids(self, route: str, values: object, size: int = MAX_TOKENS) -> list[int]:
        if not isinstance(values, list) or not all(type(value) is int and 0 <= value < size for value in values):
            raise self.client.nonsense(route, "a list of token ids")
        return values

    def _sure_ids(self, text: str, add_special: bool = False) -> list[int]:
        """The ids of a text that every working server encodes."""
        if not (ids := self.encode_many([text], add_special)[0]):
            why = self.failures.get(text)
            raise self.client.error(f"the server gives no ids for {quote(text)}{f': {why}' if why else ''}")
        return ids

    def _added(self) -> tuple[list[int], list[int]]:
        """The ids that are put before every text, and after it."""
        plain, wrapped = self._sure_ids("a"), self._sure_ids("a", add_special=True)
        for start in range(len(wrapped)):
            if wrapped[start : start + len(plain)] == plain:
                return wrapped[:start], wrapped[start + len(plain) :]
        raise self.client.nonsense("/tokenize", "the same ids with and without the special tokens")

    def _ends(self) -> dict[str, Any]:
        """The fields of `Facts` that follow from what is added to a text."""
        added = dict(zip(("bos", "eos"), self._added(), strict=True))
        places = {end: Location(f"/tokenize, added {end.upper()}") for end in added}
        roles = {end: Setting(ids[0], places[end]) for end, ids in added.items() if len(set(ids)) == 1}
        return {"ids": roles, **{f"add_{end}": Setting(bool(ids), places[end]) for end, ids in added.items()}}


def with_arguments(message: Mapping[str, Any], as_text: bool) -> dict[str, Any]:
    """The message with the arguments of its tool calls as JSON text, or as objects."""

    def converted(call: Any) -> Any:
        function = call.get("function") if isinstance(call, dict) else None
        if not isinstance(function, dict) or isinstance(arguments := function.get("arguments", {}), str) == as_text:
            return call
        try:
            arguments = json.dumps(arguments, ensure_ascii=False) if as_text else json.loads(arguments)
        except ValueError:
            return call
        return {**call, "function": {**function, "arguments": arguments}}

    calls = message.get("tool_calls")
    return {**message, "tool_calls": list(map(converted, calls))} if isinstance(calls, list) else dict(message)


def entries(document: object, key: str, name: str) -> dict[str, dict[str, Any]]:
    """A server's list of models, by name. Whatever has another shape is left out."""
    listed = document.get(key) if isinstance(document, dict) else None
    found = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    return {entry[name]: entry for entry in found if isinstance(entry.get(name), str)}


def listing_of(client: Client, models: Mapping[str, object]) -> str:
    return listing((client.printable(name, 100) for name in models), _MOST_LISTED)


def choose_model(client: Client, models: Mapping[str, Mapping[str, Any]], wanted: str | None) -> str:
    """The model that the user named, or the server's only one."""
    names = listing_of(client, models)
    if not models:
        raise client.error("the server lists no model")
    if wanted is None:
        if len(models) > 1:
            raise client.error(f"the server has several models; name one with --model: {names}")
        return next(iter(models))
    aliases = {name: entry["aliases"] for name, entry in models.items() if isinstance(entry.get("aliases"), list)}
    found = wanted if wanted in models else next((name for name in aliases if wanted in aliases[name]), None)
    if found is None:
        raise client.error(f"the server has no model named {quote(wanted, 100)}; it has {names}")
    return found
