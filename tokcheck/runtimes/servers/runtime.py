"""A running server as a model. Its ids and prompts are the server's own, and what it does not tell is unknown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from tokcheck.knowledge.targets import running_version
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.edit import Edit
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.parts import Gap, NotShown, Part
from tokcheck.model.run import Run
from tokcheck.model.setting import ENDS, Location, Setting
from tokcheck.model.targets import Target
from tokcheck.readers.claims import DEFAULT_TEMPLATE
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, FOLLOW_UP, QUESTION, Conversation
from tokcheck.runtimes.chat.replies import replies_in
from tokcheck.runtimes.chat.results import FailureKind, Rendered, RenderFailure
from tokcheck.runtimes.purpose import Purpose, refined
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import ChatFacet, Decoder, Encoder, Model, NetworkFacet, Runtime, TokenizerFacet
from tokcheck.runtimes.servers.advice import advice_for
from tokcheck.runtimes.servers.tables import spelled_like

if TYPE_CHECKING:  # a run on files does not load the client
    from tokcheck.runtimes.servers.server import Server

# Stands in for the text of a template that the server renders and does not show.
_HIDDEN_TEMPLATE = "{# not shown by the server #}"


def open_server(address: str, run: Run) -> Artifact:
    from tokcheck.runtimes.servers.detect import connect

    server = connect(address, run)
    return Artifact(server.client.address.shown, Format.SERVER, server, modelfile=server.modelfile)


def server_of(model: Model) -> Server | None:
    return model.runtime.server if isinstance(model.runtime, Served) else None


def renew_budget(artifact: Artifact) -> None:
    """Each call of a public function may send its own share of requests to a server that `load` opened."""
    if artifact.format is Format.SERVER:
        artifact.content.client.renew()


class _ServedChat(ChatFacet):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._server: Server = model.artifact.content

    def why_turns_stay_open(self) -> str | None:
        try:
            return self.render(DEFAULT_TEMPLATE, {}).unknown.get("answer")
        except UnsupportedError as error:
            return str(error)

    def stated_abilities(self) -> Mapping[str, bool]:
        """A server that was started without a parser refuses tools, whatever its template takes."""
        with suppress(UnsupportedError):
            call = replies_in(self.render(DEFAULT_TEMPLATE, {})).get("call")
            if call and self._server.forced(call).refusal:
                return {**self._server.stated_abilities, "tools": False}
        return self._server.stated_abilities

    def stop_strings(self) -> Sequence[str]:
        return self._server.stop_strings

    def render_conversations(
        self, name: str, variables: Mapping[str, str], conversations: Sequence[Conversation]
    ) -> Rendered:
        texts, failures, unknown = {}, {}, {}
        for conversation in self._server.client.each("rendering chats with", conversations):
            try:
                prompt = self._server.prompt(conversation)
            except UnsupportedError as error:
                if conversation == CONVERSATIONS["question"]:
                    raise
                unknown[conversation.name] = str(error)
                continue
            if isinstance(prompt, Failed):
                failures[conversation.name] = RenderFailure(_kind_of_refusal(conversation), prompt.message)
            else:
                texts[conversation.name] = prompt.text
        return Rendered(texts, failures, unknown=unknown)

    def render(self, name: str, variables: Mapping[str, str]) -> Rendered:
        return self.model.memo.get(_ServedChat.render, lambda: self._with_finished_turns(name))

    def _with_finished_turns(self, name: str) -> Rendered:
        """Most servers leave a last turn open. tokcheck closes it, if its inner turns are the same as the server's."""
        variables = self.template_variables()
        asked = super().render(name, variables)
        wanted = [it for it in CONVERSATIONS.values() if it.name in asked.unknown and not it.add_generation_prompt]
        try:
            own = self._server.imitate(variables, [CONVERSATIONS["turns"], *wanted]).texts if wanted else {}
        except UnsupportedError:
            return asked
        if not _inner_turn(own) or _inner_turn(own) != _inner_turn(asked.texts):
            return asked
        unknown = {key: reason for key, reason in asked.unknown.items() if key not in own}
        return replace(asked, texts={**own, **asked.texts}, unknown=unknown)


class _ServedTokenizer(TokenizerFacet):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._server: Server = model.artifact.content
        self.most_probes = self._server.most_probes

    def encoder(self) -> Encoder:
        return self._server

    def decoder(self) -> Decoder:
        return self._server


class _ServedNetwork(NetworkFacet):
    def width(self) -> int | None:
        server: Server = self.model.artifact.content
        return server.width

    def has_vision(self) -> bool | None:
        server: Server = self.model.artifact.content
        return server.facts.has_vision


class Served(Runtime):
    tokenizer = _ServedTokenizer
    network = _ServedNetwork
    chat = _ServedChat

    def __init__(self, server: Server) -> None:
        self.server, self.library = server, server.library
        self.traits = replace(server.traits, is_live=True)

    @property
    def name(self) -> str:
        return self.server.name

    @classmethod
    def accepts(cls, artifact: Artifact) -> bool:
        return artifact.format is Format.SERVER

    @classmethod
    def load(cls, artifact: Artifact) -> Model:
        server: Server = artifact.content
        facts = server.facts
        template = Setting(facts.template or _HIDDEN_TEMPLATE, Location(server.chat_route))
        return Model(
            artifact,
            cls(server),
            facts.vocab,
            facts.declared_kinds or facts.vocab.kinds,
            facts.pipeline,
            {"tokens": server.table_route, "template": server.chat_route, "stops": "stop tokens"},
            facts.ids,
            add_bos=facts.add_bos,
            add_eos=facts.add_eos,
            stops=facts.stops,
            templates={DEFAULT_TEMPLATE: template} if server.has_template else {},
            hidden=_hidden_parts(server),
        )

    def programs(self, model: Model) -> Sequence[str]:
        return [own.runtime] if (own := self.own_target(model)) else []

    def own_target(self, model: Model) -> Target | None:
        return running_version(self.server.program, self.server.version) if self.server.program else None

    def lined_up(self, model: Model, other: Model) -> Model:
        """Fills in what the server does not show of its tokens from the other side, so that it is no difference."""
        if self.server.facts.declared_kinds is not None or (model.shows("tokens") and _lacks_table(other)):
            return model
        vocab = spelled_like(model.vocab, other.vocab) if model.shows("tokens") else other.vocab
        return replace(model, vocab=vocab, declared_kinds=vocab.kinds)

    def advice(self, model: Model, edits: Sequence[Edit], is_about_prompts: bool) -> str:
        return advice_for(self.server, model, edits, is_about_prompts)

    def purpose(self, model: Model) -> Setting[Purpose]:
        name = self.server.model.replace("\\", "/").rpartition("/")[2].removesuffix(".gguf")
        return refined(Setting(self.server.facts.purpose, Location("the server's routes")), None, name)


def _lacks_table(model: Model) -> bool:
    return model.traits.is_live and not model.shows("tokens")


def _hidden_parts(server: Server) -> dict[Part, NotShown]:
    kind, facts = server.kind, server.facts
    stored: tuple[Part, ...] = ("files", "architecture", "settings", "tensors", "origin")
    in_files = NotShown(f"{kind} does not show its files, settings and weights; check the model's files for those")
    hidden = dict.fromkeys(stored, in_files)
    by_behaviour = NotShown("it is about files, and a server is judged by what it does", Gap.OTHER_KIND)
    hidden["pipeline"] = hidden["template files"] = by_behaviour
    if server.table == "seen":
        hidden["tokens"] = NotShown(f"{kind} does not list its tokens")
    if server.table != "whole":
        hidden["types"] = NotShown(f"{kind} does not show the token types, merges and scores that it uses")
    if facts.stops is None:
        hidden["stops"] = NotShown(f"{kind} does not say which tokens end generation")
    for end in ENDS:
        if end not in facts.ids:
            hidden[end] = NotShown(f"{kind} does not say which token is its {end.upper()}")
    if server.no_decoding:
        hidden["decoding"] = NotShown(server.no_decoding)
    if server.has_template and not facts.template:
        hidden["template text"] = NotShown(f"{kind} does not show the text of its chat template")
    return hidden


def _kind_of_refusal(conversation: Conversation) -> FailureKind:
    """A server does not say whether its template refused on purpose. Its clients fail either way."""
    return "crashed" if conversation.name in ("turns", "system") else "declined"


def _inner_turn(texts: Mapping[str, str]) -> str:
    return texts.get("turns", "").partition(QUESTION)[2].partition(FOLLOW_UP)[0]
