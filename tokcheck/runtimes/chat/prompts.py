"""From a model's chat templates to the ids that the model receives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.model.limits import MAX_RENDER_SECONDS
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.runtime import Model

# Far above any real template's output for our conversations, and still quick to encode.
LONGEST_PROMPT = 32_768
_MOST_TEMPLATES = 64


def render(model: Model, name: str, tokens: Mapping[str, str] | None = None) -> Rendered:
    """Renders the template of that name. `tokens`, if given, replaces the model's own special tokens."""
    return model.chat.render(name, model.chat.template_variables() if tokens is None else tokens)


def renderable(model: Model) -> list[str]:
    """The names of the Jinja templates. A template that only names a built-in format is left out."""
    return [name for name, text in model.template_texts.items() if not model.chat.is_built_in_format(text)]


def render_each(model: Model, tokens: Mapping[str, str] | None = None) -> Iterator[tuple[str, Rendered]]:
    """Renders every Jinja template, within one time limit for all of them."""
    spent = 0.0
    for place, name in enumerate(renderable(model)):
        if spent >= MAX_RENDER_SECONDS or place >= _MOST_TEMPLATES:
            raise UnsupportedError("the chat templates are too many or too slow to render them all")
        rendered = render(model, name, tokens)
        spent += rendered.seconds
        yield name, rendered


def encode_rendering(model: Model, text: str, longest: int = LONGEST_PROMPT) -> list[int]:
    """Encodes a rendered chat, without adding BOS or EOS."""
    if len(text) > longest:
        raise UnsupportedError(f"the chat template writes {len(text):,} characters for a short conversation")
    ids = model.encode(text)
    if ids is None:
        raise EncodeError(f"{model.runtime.name} fails on the rendered conversation")
    return ids


def adds_bos_in_chat(model: Model) -> bool:
    return model.traits.adds_tokens_to_chats and model.adds("bos") and model.id_of("bos") is not None


def prompt_ids(model: Model, text: str, longest: int = LONGEST_PROMPT) -> list[int]:
    """The ids that the model receives for a rendered chat."""
    before, text, after = around_prompt(model, text)
    return [*before, *encode_rendering(model, text, longest), *after]


def around_prompt(model: Model, text: str) -> tuple[list[int], str, list[int]]:
    """The ids that the runtime puts before a rendered chat, the text that it encodes, and the ids that it puts after.

    A runtime that adds its own BOS or EOS first removes one from the very start or end of the text. Ollama
    leaves a BOS that its own template writes.
    """
    before: list[int] = []
    after: list[int] = []
    bos, eos = model.id_of("bos"), model.id_of("eos")
    if adds_bos_in_chat(model) and bos is not None:
        before, text = [bos], text if model.overriding_template else text.removeprefix(model.text_of(bos))
    if model.traits.adds_tokens_to_chats and model.adds("eos") and eos is not None:
        after, text = [eos], text.removesuffix(model.text_of(eos))
    return before, text, after


def leading_bos(model: Model, text: str) -> int:
    """How many BOS tokens open the prompt, looking past white space."""
    found = 0
    for token_id in prompt_ids(model, text):
        if token_id == model.id_of("bos"):
            found += 1
        elif model.surface([token_id]).strip():
            break
    return found
