"""Ollama encodes as llama.cpp does, after its own repairs, and lays its own template over the GGUF's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tokcheck.knowledge.ollama import BEFORE, SINCE
from tokcheck.knowledge.targets import has_old_engine
from tokcheck.model.artifact import Artifact
from tokcheck.model.display import quote
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.gguf import TEMPLATE_KEY
from tokcheck.model.memo import memoized
from tokcheck.model.ollama import RENDERER, TEMPLATE, TEMPLATE_SUBJECT
from tokcheck.model.parts import Gap, NotShown, Part
from tokcheck.model.setting import Location, Setting
from tokcheck.model.targets import Harm, Target, only
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, Conversation
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.llamacpp.runtime import RUNTIME, LlamaCpp, LlamaCppChat, load_tables_from
from tokcheck.runtimes.ollama.choice import Choice, choice_of, modelfile_of
from tokcheck.runtimes.ollama.rendering import render_go, with_preamble
from tokcheck.runtimes.ollama.repairs import has_own_layout, repairs_of
from tokcheck.runtimes.runtime import Model, Reach

_TRANSLATED = NotShown(
    "the GGUF is in Ollama's own layout, whose settings and tensors Ollama translates as it loads them",
    yields_to=(Gap.OTHER_KIND, Gap.ABSENT),
)
_IN_OWN_LAYOUT: dict[Part, NotShown] = {"architecture": _TRANSLATED, "settings": _TRANSLATED, "tensors": _TRANSLATED}
_BARE_IN_OLD_VERSIONS = (
    f"only {SINCE} sends this prompt; without a TEMPLATE, {BEFORE} sends the question's text and nothing else"
)


class OllamaChat(LlamaCppChat):
    @property
    def renderer_name(self) -> str:
        return "Ollama"

    def stop_strings(self) -> Sequence[str]:
        return [stop for stop in modelfile_of(self.model.artifact).stops if not holds_control_token(self.model, stop)]

    def stated_abilities(self) -> Mapping[str, bool]:
        """Ollama takes reasoning out of some families' earlier answers itself, so the prompts would mislead."""
        is_go = self.model.overriding_template == TEMPLATE
        return {"reasoning": ".Thinking" in self.model.template_texts[TEMPLATE]} if is_go else {}

    def is_built_in_format(self, template: str) -> bool:
        return template == choice_of(self.model.artifact).renderer or super().is_built_in_format(template)

    def template_for(self, conversation: Conversation) -> str | None:
        return self.model.overriding_template or super().template_for(conversation)

    def render(self, name: str, variables: Mapping[str, str]) -> Rendered:
        return _rendered_by_go(self.model) if name == TEMPLATE else super().render(name, variables)

    def render_conversations(
        self, name: str, variables: Mapping[str, str], conversations: Sequence[Conversation]
    ) -> Rendered:
        text = self.model.template_texts[name]
        if name == RENDERER:
            raise UnsupportedError(
                f"the chat format is Ollama's built-in renderer {quote(text)}, which is not rendered"
            )
        # The GGUF's templates are held against their source's, where a SYSTEM line would look like a fault of theirs.
        if name == TEMPLATE or not all(it.name in CONVERSATIONS for it in conversations):
            conversations = [with_preamble(modelfile_of(self.model.artifact), it) for it in conversations]
        if name == TEMPLATE:
            return render_go(self.model.artifact, text, conversations)
        rendered = super().render_conversations(name, variables, conversations)
        if not choice_of(self.model.artifact).is_bare:
            return rendered
        caveats = {it.name: (*rendered.caveats.get(it.name, ()), _BARE_IN_OLD_VERSIONS) for it in conversations}
        return replace(rendered, caveats=caveats)

    def reach(self, location: str) -> Reach | None:
        choice = choice_of(self.model.artifact)
        if location == TEMPLATE:
            later = f"{BEFORE}; later versions prefer the GGUF's own template, which can do more"
            note = f"this affects {later if choice.prefers_jinja else 'every version of Ollama'}"
            harm = Harm(has_old_engine, severity=None) if choice.prefers_jinja else only("ollama", severity=None)
            return Reach(note, BEFORE, is_covered=choice.is_bare, subject=TEMPLATE_SUBJECT, harm=harm)
        if not location.startswith(TEMPLATE_KEY):
            return None
        if choice.prefers_jinja or (choice.is_bare and not (choice.jinja or choice.renderer)):
            note = f"this affects {SINCE}; earlier versions never run the GGUF's template"
            return Reach(note, BEFORE, harm=Harm(_runs_jinja, severity=None))
        return Reach(
            f"Ollama uses the {RENDERER if choice.renderer else TEMPLATE} in its place", BEFORE, is_harmless=True
        )


class Ollama(LlamaCpp):
    chat = OllamaChat

    @property
    def name(self) -> str:
        return super().name if self.traits.is_opaque else f"Ollama on {RUNTIME}"

    def programs(self, model: Model) -> Sequence[str]:
        return ("ollama",)

    @classmethod
    def accepts(cls, artifact: Artifact) -> bool:
        return super().accepts(artifact) and artifact.modelfile is not None

    @classmethod
    def load(cls, artifact: Artifact) -> Model:
        if repairs := repairs_of(artifact):
            load_tables_from(artifact, {**artifact.content.metadata, **{it.key: it.value for it in repairs}})
        model, choice = super().load(artifact), choice_of(artifact)
        own = _own_template(choice)
        return replace(
            model,
            templates={**own, **(model.templates or {})},
            overriding_template=next(iter(own), None),
            hidden={**model.hidden, **(_IN_OWN_LAYOUT if has_own_layout(artifact) else {})},
        )


def _runs_jinja(target: Target) -> bool | None:
    return None if (is_old := has_old_engine(target)) is None else not is_old


def _own_template(choice: Choice) -> dict[str, Setting[str]]:
    """A bare prompt is no chat format, and counts only where it keeps the GGUF's template from being used."""
    if choice.renderer:
        return {RENDERER: Setting(choice.renderer, Location(RENDERER))}
    if choice.is_bare and (choice.prefers_jinja or not choice.jinja):
        return {}
    return {TEMPLATE: Setting(choice.template or "{{ .Prompt }}", Location(TEMPLATE))}


@memoized
def _rendered_by_go(model: Model) -> Rendered:
    return model.chat.render_conversations(TEMPLATE, {}, list(CONVERSATIONS.values()))


def holds_control_token(model: Model, stop: str) -> bool:
    """llama-server prints no control token, so the new engine never matches such a stop string."""
    return any(text in stop for text in _control_texts(model))


@memoized
def _control_texts(model: Model) -> list[str]:
    return list(filter(None, map(model.text_of, model.vocab.ids_of(Kind.CONTROL))))
