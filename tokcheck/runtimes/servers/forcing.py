"""What comes back from a chat route when the model is made to write one given reply."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any, NamedTuple

from tokcheck.runtimes.chat.conversations import ANSWER, REASONING, TOOL_NAME
from tokcheck.runtimes.chat.replies import ModelReply

CHAT_ROUTE = "/v1/chat/completions"


class Returned(NamedTuple):
    content: str = ""
    reasoning: str = ""
    calls: tuple[tuple[object, object], ...] = ()  # each with its name and its arguments
    has_stopped: bool = False  # and did not run out of tokens
    written: int = 0  # how many tokens the model wrote
    counts_reasoning: bool = False  # vLLM does so only with a reasoning parser
    refusal: str = ""  # the server's words, if it takes no tools as it was started

    def is_of(self, reply: ModelReply) -> bool:
        """Whether the model really wrote the reply. A server may ignore the constraint, or lift it for reasoning."""
        words = TOOL_NAME if reply.kind == "call" else ANSWER
        is_own_reasoning = self.reasoning.strip() and not any(it in self.reasoning for it in (REASONING, words))
        return not is_own_reasoning and (bool(self.calls) or words in self.content + self.reasoning)

    @property
    def is_empty(self) -> bool:
        return not (self.content.strip() or self.reasoning.strip() or self.calls)


def returned_in(document: Any) -> Returned | None:
    """None unless it has the shape of OpenAI's reply to a chat."""
    with suppress(AttributeError, KeyError, IndexError, TypeError, ValueError):
        choice, usage = document["choices"][0], document.get("usage") or {}
        message = choice["message"]
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        return Returned(
            str(message.get("content") or ""),
            str(message.get("reasoning") or message.get("reasoning_content") or ""),
            tuple((it.get("name"), _parsed(it.get("arguments"))) for it in functions),
            choice.get("finish_reason") in ("stop", "tool_calls"),
            int(usage.get("completion_tokens") or 0),
            (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") is not None,
        )
    return None


def _parsed(arguments: object) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    return arguments
