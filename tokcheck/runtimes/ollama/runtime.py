"""Ollama encodes as llama.cpp does, after its own repairs, and lays its own template over the GGUF's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tokcheck.model.artifact import Artifact
from tokcheck.model.display import quote
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.gguf import TEMPLATE_KEY
from tokcheck.model.memo import memoized
from tokcheck.model.ollama import RENDERER, TEMPLATE
from tokcheck.model.setting import Location, Setting
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, Conversation
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.llamacpp.runtime import RUNTIME, LlamaCpp, load_tables_from
from tokcheck.runtimes.ollama.choice import BEFORE, SINCE, Choice, choice_of, modelfile_of
from tokcheck.runtimes.ollama.rendering import render_go, with_preamble
from tokcheck.runtimes.ollama.repairs import has_own_layout, repairs_of
from tokcheck.runtimes.runtime import Decoder, Encoder, Model, Reach, Runtime

_OWN_LAYOUT = "the GGUF is in Ollama's own layout, whose settings and tensors Ollama translates as it loads them"
_BARE_IN_OLD_VERSIONS = (
    f"only {SINCE} sends this prompt; without a TEMPLATE, {BEFORE} sends the question's text and nothing else"
)


class Ollama(LlamaCpp):
    def __init__(self, renderer: str | None = None, real: Runtime | None = None) -> None:
        """`real` is the llama.cpp that encodes under `--engine`."""
        self._renderer, self._tokenizer = renderer, real or LlamaCpp()
        self.traits = self._tokenizer.traits

    @property
    def name(self) -> str:
        return self._tokenizer.name if self.traits.is_opaque else f"Ollama on {RUNTIME}"

    @property
    def renderer_name(self) -> str:
        return "Ollama"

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
            runtime=cls(choice.renderer),
            templates={**own, **(model.templates or {})},
            overriding_template=next(iter(own), None),
            unknown_network=_OWN_LAYOUT if has_own_layout(artifact) else None,
        )

    def encoder(self, model: Model) -> Encoder:
        return self._tokenizer.encoder(model)

    def decoder(self, model: Model) -> Decoder:
        return self._tokenizer.decoder(model)

    def run_for_real(self, model: Model, path: str) -> Model:
        real = LlamaCpp().run_for_real(model, path)
        return replace(real, runtime=Ollama(self._renderer, real.runtime))

    def stop_strings(self, model: Model) -> Sequence[str]:
        return [stop for stop in modelfile_of(model.artifact).stops if not holds_control_token(model, stop)]

    def is_built_in_format(self, template: str) -> bool:
        return template == self._renderer or super().is_built_in_format(template)

    def template_for(self, model: Model, conversation: Conversation) -> str | None:
        return model.overriding_template or super().template_for(model, conversation)

    def render(self, model: Model, name: str, variables: Mapping[str, str]) -> Rendered:
        return _rendered_by_go(model) if name == TEMPLATE else super().render(model, name, variables)

    def render_conversations(
        self, model: Model, name: str, variables: Mapping[str, str], conversations: Sequence[Conversation]
    ) -> Rendered:
        text = model.template_texts[name]
        if name == RENDERER:
            raise UnsupportedError(
                f"the chat format is Ollama's built-in renderer {quote(text)}, which is not rendered"
            )
        # The GGUF's templates are held against their source's, where a SYSTEM line would look like a fault of theirs.
        if name == TEMPLATE or not all(it.name in CONVERSATIONS for it in conversations):
            conversations = [with_preamble(modelfile_of(model.artifact), it) for it in conversations]
        if name == TEMPLATE:
            return render_go(model.artifact, text, conversations)
        rendered = super().render_conversations(model, name, variables, conversations)
        if not choice_of(model.artifact).is_bare:
            return rendered
        caveats = {it.name: (*rendered.caveats.get(it.name, ()), _BARE_IN_OLD_VERSIONS) for it in conversations}
        return replace(rendered, caveats=caveats)

    def reach(self, model: Model, location: str) -> Reach | None:
        choice = choice_of(model.artifact)
        if location == TEMPLATE and choice.prefers_jinja:
            return Reach(f"this affects {BEFORE}; later versions prefer the GGUF's own template, which can do more")
        if location == TEMPLATE:
            return Reach("this affects every version of Ollama")
        if not location.startswith(TEMPLATE_KEY):
            return None
        if choice.prefers_jinja or (choice.is_bare and not (choice.jinja or choice.renderer)):
            return Reach(f"this affects {SINCE}; earlier versions never run the GGUF's template")
        return Reach(f"Ollama uses the {RENDERER if choice.renderer else TEMPLATE} in its place", is_harmless=True)


def _own_template(choice: Choice) -> dict[str, Setting[str]]:
    """A bare prompt is no chat format, and counts only where it keeps the GGUF's template from being used."""
    if choice.renderer:
        return {RENDERER: Setting(choice.renderer, Location(RENDERER))}
    if choice.is_bare and (choice.prefers_jinja or not choice.jinja):
        return {}
    return {TEMPLATE: Setting(choice.template or "{{ .Prompt }}", Location(TEMPLATE))}


@memoized
def _rendered_by_go(model: Model) -> Rendered:
    return model.runtime.render_conversations(model, TEMPLATE, {}, list(CONVERSATIONS.values()))


def holds_control_token(model: Model, stop: str) -> bool:
    """llama-server prints no control token, so the new engine never matches such a stop string."""
    return any(text in stop for text in _control_texts(model))


@memoized
def _control_texts(model: Model) -> list[str]:
    return list(filter(None, map(model.text_of, model.vocab.ids_of(Kind.CONTROL))))
