"""The conversations on which a template is tried."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, NamedTuple

# The rules look for these texts in the output, so they must be ones that no template contains by chance.
SYSTEM = "Speak like a lighthouse keeper."
QUESTION = "When does the ferry leave?"
ANSWER = "It leaves at dawn."
FOLLOW_UP = "And when is it back?"
REASONING = "The timetable will tell."
TOOL_RESULT = "Sailing at first light."

_TOOL = {
    "type": "function",
    "function": {
        "name": "find_ferry",
        "description": "Look up the next ferry from a pier.",
        "parameters": {
            "type": "object",
            "properties": {"pier": {"type": "string", "description": "The pier's name, such as <Île d'Yeu>."}},
            "required": ["pier"],
        },
    },
}
_CALL_ID = "call12345"  # Mistral's templates insist on nine characters
_CALL = {"id": _CALL_ID, "type": "function", "function": {"name": "find_ferry", "arguments": {"pier": "North"}}}


class Conversation(NamedTuple):  # `--help` lists these, and `dataclasses` is slow to import
    name: str
    title: str
    messages: tuple[dict[str, Any], ...]
    add_generation_prompt: bool = True
    tools: tuple[dict[str, Any], ...] = ()
    # Whether every chat model must handle this conversation.
    is_common: bool = False
    # The texts that a working template must output, in this order.
    contents: tuple[str, ...] = ()

    @property
    def variables(self) -> dict[str, Any]:
        return {
            "messages": deepcopy(list(self.messages)),
            "tools": deepcopy(list(self.tools)) or None,
            "documents": None,
            "add_generation_prompt": self.add_generation_prompt,
        }

    def with_tools(self) -> Conversation:
        return self._replace(tools=(_TOOL,))


def _said(role: str, content: Any, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


_ASKED, _ANSWERED, _ASKED_AGAIN = _said("user", QUESTION), _said("assistant", ANSWER), _said("user", FOLLOW_UP)
_THOUGHT = _said("assistant", ANSWER, reasoning_content=REASONING, thinking=REASONING)
_CALLED = (
    _said("assistant", "", tool_calls=[_CALL]),
    _said("tool", TOOL_RESULT, tool_call_id=_CALL_ID, name="find_ferry"),
)
_THREE = (QUESTION, ANSWER, FOLLOW_UP)

CONVERSATIONS = {
    conversation.name: conversation
    for conversation in (
        Conversation("question", "one question", (_ASKED,), is_common=True, contents=(QUESTION,)),
        Conversation("unprompted", "a question with no generation prompt", (_ASKED,), False),
        Conversation("answer", "a finished exchange", (_ASKED, _ANSWERED), False, contents=(QUESTION, ANSWER)),
        Conversation("turns", "several turns", (_ASKED, _ANSWERED, _ASKED_AGAIN), is_common=True, contents=_THREE),
        Conversation("system", "a system message", (_said("system", SYSTEM), _ASKED), contents=(SYSTEM, QUESTION)),
        Conversation(
            "system-turns",
            "a system message and several turns",
            (_said("system", SYSTEM), _ASKED, _ANSWERED, _ASKED_AGAIN),
            contents=_THREE,
        ),
        Conversation(
            "padded",
            "messages with white space around them",
            tuple(
                _said(role, f" {text}\n\n") for role, text in zip(("user", "assistant", "user"), _THREE, strict=True)
            ),
        ),
        Conversation("reasoning", "an answer with reasoning", (_ASKED, _THOUGHT), False),
        Conversation(
            "past-reasoning",
            "reasoning in an earlier turn",
            (_ASKED, _said("assistant", f"<think>\n{REASONING}\n</think>\n\n{ANSWER}"), _ASKED_AGAIN),
        ),
        Conversation("tools", "a question with tools", (_ASKED,)).with_tools(),
        Conversation("tool-call", "a tool call", (_ASKED, *_CALLED)).with_tools(),
        Conversation("parts", "content given as parts", (_said("user", [{"type": "text", "text": QUESTION}]),)),
    )
}
