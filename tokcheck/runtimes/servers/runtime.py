"""A running server as a model. Its ids and prompts are the server's own, and what it does not tell is unknown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.run import Run
from tokcheck.model.setting import Location, Setting
from tokcheck.readers.claims import DEFAULT_TEMPLATE
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, FOLLOW_UP, QUESTION, Conversation
from tokcheck.runtimes.chat.results import Failure, FailureKind, Rendered
from tokcheck.runtimes.purpose import Purpose, refined_by_name
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Decoder, Encoder, Model, Runtime
from tokcheck.runtimes.servers.tables import spelled_like

if TYPE_CHECKING:  # a run on files does not load the client
    from tokcheck.runtimes.servers.server import Server

# Stands in for the text of a template that the server renders and does not show.
HIDDEN_TEMPLATE = "{# not shown by the server #}"


def open_server(address: str, run: Run) -> Artifact:
    from tokcheck.runtimes.servers.detect import connect

    server = connect(address, run)
    return Artifact(server.client.address.shown, Format.SERVER, server, modelfile=server.modelfile)


def server_of(model: Model) -> Server | None:
    return model.runtime.server if isinstance(model.runtime, Served) else None


def has_table(model: Model) -> bool:
    """False if the vocabulary holds only the tokens that a server has sent so far."""
    server = server_of(model)
    return server is None or server.table != "seen"


def renew_budget(artifact: Artifact) -> None:
    """Each call of a public function may send its own share of requests to a server that `load` opened."""
    if artifact.format is Format.SERVER:
        artifact.content.client.renew()


def lined_up(reference: Model, candidate: Model) -> tuple[Model, Model]:
    """Fills in what a server does not show of its tokens from the other side, so that it counts as no difference."""
    if server_of(candidate) and (has_table(reference) or not has_table(candidate)):
        return reference, _beside(candidate, reference)
    return (_beside(reference, candidate) if server_of(reference) else reference), candidate


def _beside(model: Model, other: Model) -> Model:
    server = server_of(model)
    if server is None or server.facts.declared_kinds is not None:
        return model
    vocab = spelled_like(model.vocab, other.vocab) if has_table(model) else other.vocab
    return replace(model, vocab=vocab, declared_kinds=vocab.kinds)


class Served(Runtime):
    def __init__(self, server: Server) -> None:
        self.server, self.library, self.traits = server, server.library, server.traits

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
        template = Setting(facts.template or HIDDEN_TEMPLATE, Location(server.chat_route))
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
        )

    def encoder(self, model: Model) -> Encoder:
        return self.server

    def decoder(self, model: Model) -> Decoder:
        return self.server

    def stop_strings(self, model: Model) -> Sequence[str]:
        return self.server.stop_strings

    def purpose(self, model: Model) -> Purpose:
        name = self.server.model.replace("\\", "/").rpartition("/")[2].removesuffix(".gguf")
        return refined_by_name(self.server.facts.purpose, name)

    def render_conversations(
        self, model: Model, name: str, variables: Mapping[str, str], conversations: Sequence[Conversation]
    ) -> Rendered:
        texts, failures, unknown = {}, {}, {}
        for conversation in self.server.client.each("rendering chats with", conversations):
            try:
                prompt = self.server.prompt(conversation)
            except UnsupportedError as error:
                if conversation == CONVERSATIONS["question"]:
                    raise
                unknown[conversation.name] = str(error)
                continue
            if isinstance(prompt, Failed):
                failures[conversation.name] = Failure(_kind_of_refusal(conversation), prompt.message)
            else:
                texts[conversation.name] = prompt.text
        return Rendered(texts, failures, unknown=unknown)

    def render(self, model: Model, name: str, variables: Mapping[str, str]) -> Rendered:
        return model.memo.get(Served.render, lambda: self._with_finished_turns(model, name))

    def _with_finished_turns(self, model: Model, name: str) -> Rendered:
        """Most servers leave a last turn open. tokcheck closes it, if its inner turns are the same as the server's."""
        variables = self.template_variables(model)
        asked = super().render(model, name, variables)
        wanted = [it for it in CONVERSATIONS.values() if it.name in asked.unknown and not it.add_generation_prompt]
        try:
            own = self.server.imitate(variables, [CONVERSATIONS["turns"], *wanted]).texts if wanted else {}
        except UnsupportedError:
            return asked
        if not _inner_turn(own) or _inner_turn(own) != _inner_turn(asked.texts):
            return asked
        unknown = {key: reason for key, reason in asked.unknown.items() if key not in own}
        return replace(asked, texts={**own, **asked.texts}, unknown=unknown)


def _kind_of_refusal(conversation: Conversation) -> FailureKind:
    """A server does not say whether its template refused on purpose. Its clients fail either way."""
    return "crashed" if conversation.name in ("turns", "system") else "declined"


def _inner_turn(texts: Mapping[str, str]) -> str:
    return texts.get("turns", "").partition(QUESTION)[2].partition(FOLLOW_UP)[0]
