"""The ids that a model gets for the conversations of a corpus, through its own template and runtime."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from tokcheck.model.errors import UnsupportedError
from tokcheck.readers.corpus import Document
from tokcheck.readers.examples import ChatExample, texts_in
from tokcheck.runtimes.chat.conversations import Conversation
from tokcheck.runtimes.chat.prompts import around_prompt
from tokcheck.runtimes.runtime import Model


def served_ids(model: Model, documents: Sequence[Document]) -> dict[int, list[int]]:
    """By each rendered document's place: the ids of the prompt for its last answer, followed by that answer."""
    requests = {
        f"{place}.{side}": (place, *_request(f"{place}.{side}", chat))
        for place, document in enumerate(documents)
        for side, chat in enumerate(document.chats)
    }
    prompts = _prompts(model, [conversation for _, conversation, _ in requests.values()])
    failed = {place for name, (place, _, _) in requests.items() if name not in prompts}
    parts = [
        (place, *around_prompt(model, prompts[name] + answer))
        for name, (place, _, answer) in requests.items()
        if place not in failed
    ]
    encoded = model.encoder.encode_many([text for _, _, text, _ in parts], False) if parts else []
    found: dict[int, list[int]] = {}
    for (place, before, _, after), ids in zip(parts, encoded, strict=True):
        found.setdefault(place, []).extend([*before, *(ids or ()), *after])
    return found


def _request(name: str, chat: ChatExample) -> tuple[Conversation, str]:
    """Servers treat a last assistant message in different ways, so it is left for the model to write."""
    is_answered = len(chat.messages) > 1 and chat.messages[-1]["role"] == "assistant"
    conversation = Conversation(
        name,
        name,
        tuple(chat.messages[: -1 if is_answered else None]),
        tools=tuple(chat.tools or ()),
        template_arguments=dict(chat.template_arguments or {}),
        is_from_corpus=True,
    )
    return conversation, "".join(texts_in(chat.messages[-1].get("content"))) if is_answered else ""


def _prompts(model: Model, conversations: Sequence[Conversation]) -> dict[str, str]:
    prompts: dict[str, str] = {}
    names = [model.chat.template_for(it) if model.template_texts else None for it in conversations]
    for template in filter(None, dict.fromkeys(names)):
        chosen = [it for it, name in zip(conversations, names, strict=True) if name == template]
        with suppress(UnsupportedError):
            prompts |= model.chat.render_conversations(template, model.chat.template_variables(), chosen).texts
    return prompts
