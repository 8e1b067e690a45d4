"""Says what a template does wrong with a conversation, by looking at the prompt alone."""

from __future__ import annotations

from tokcheck.runtimes.chat import conversations as said
from tokcheck.runtimes.chat.conversations import Conversation

_NAMES = {
    said.SYSTEM: "the system message",
    said.QUESTION: "the question",
    said.ANSWER: "the answer",
    said.FOLLOW_UP: "the last question",
    said.REASONING: "the reasoning",
    said.TOOL_RESULT: "the tool's result",
    said.SECOND_RESULT: "the second tool's result",
    said.PREAMBLE: "the text before a tool call",
    said.PIER: "the call's arguments",
}


def quotes_arguments_again(prompt: str) -> bool:
    return f'\\"{said.PIER}\\"' in prompt


def prints_parts(prompt: str) -> bool:
    return "'type': 'text'" in prompt or f'"text": "{said.QUESTION}"' in prompt


def garbling(conversation: Conversation, prompt: str) -> str | None:
    """Completes a sentence that starts with "the template"."""
    if quotes_arguments_again(prompt):
        return "encodes a call's `arguments` twice when they are JSON text already"
    if conversation.has_parts and prints_parts(prompt):
        return "prints the list of parts, and not their text"
    return None


def loss(prompt: str, complete: str) -> str | None:
    """What `complete` passes on and `prompt` does not, in the same form as `garbling`."""
    return next(
        (f"leaves out {name}" for text, name in _NAMES.items() if text in complete and text not in prompt), None
    )


def default_system(bare: str, with_system: str) -> str | None:
    """What the `bare` prompt has where the other has its system message. None if the other shows no such place."""
    before, _, after = with_system.partition(said.SYSTEM)
    if not after:
        return None
    return bare[len(before) : -len(after)] if bare.startswith(before) and bare.endswith(after) else ""
