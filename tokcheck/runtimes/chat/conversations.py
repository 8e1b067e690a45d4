"""The conversations on which a template is tried."""

from __future__ import annotations

from copy import deepcopy
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from datetime import datetime

# The rules look for these texts in the output, so they must be ones that no template contains by chance.
SYSTEM = "Speak like a lighthouse keeper."
QUESTION = "When does the ferry leave?"
ANSWER = "It leaves at dawn."
FOLLOW_UP = "And when is it back?"
REASONING = "The timetable will tell."
TOOL_RESULT = "Sailing at first light."
SECOND_RESULT = "No sailing before noon."
PREAMBLE = "Let me look that up."
PIER = "North"
TOOL_NAME = "find_ferry"

_TOOL = {
    "type": "function",
    "function": {
        "name": TOOL_NAME,
        "description": "Look up the next ferry from a pier.",
        "parameters": {
            "type": "object",
            "properties": {"pier": {"type": "string", "description": "The pier's name, such as <Île d'Yeu>."}},
            "required": ["pier"],
        },
    },
}
_CALL_ID = "call12345"  # Mistral's templates insist on nine characters
_SECOND_ID = "call67890"
_FUNCTION = {"name": TOOL_NAME, "arguments": {"pier": PIER}}
# The OpenAI API holds a call's arguments as JSON text, and transformers wants an object.
ARGUMENTS_AS_TEXT = f'{{"pier": "{PIER}"}}'
_FUNCTION_AS_TEXT = {"name": TOOL_NAME, "arguments": ARGUMENTS_AS_TEXT}
_CALL = {"id": _CALL_ID, "type": "function", "function": _FUNCTION}
_SECOND_CALL = {"id": _SECOND_ID, "type": "function", "function": {**_FUNCTION, "arguments": {"pier": "South"}}}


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
    # Another conversation in the form that only some clients send, or that servers rewrite before rendering.
    is_variant: bool = False
    # More variables for the template, as a request's `chat_template_kwargs` gives them.
    template_arguments: dict[str, Any] | None = None
    # The time that the template is told. By default it is a fixed one.
    now: datetime | None = None
    # transformers 5 takes null fields out of the messages. Version 4 and most servers pass them to the template.
    keeps_nulls: bool = False
    # A corpus may have millions, so their renderings are not remembered.
    is_from_corpus: bool = False

    @property
    def has_parts(self) -> bool:
        return any(isinstance(message.get("content"), list) for message in self.messages)

    @property
    def is_plain(self) -> bool:
        """Whether it is a request that any client may send: text alone, for which an answer is wanted."""
        return self.add_generation_prompt and not (self.tools or self.is_variant or self.has_parts)

    @property
    def variables(self) -> dict[str, Any]:
        return {
            "messages": deepcopy(list(self.messages)),
            "tools": deepcopy(list(self.tools)) or None,
            "documents": None,
            "add_generation_prompt": self.add_generation_prompt,
            **deepcopy(self.template_arguments or {}),
        }

    def with_tools(self) -> Conversation:
        return self._replace(tools=self.tools or (_TOOL,))

    def in_parts(self) -> Conversation:
        return self._replace(messages=tuple(map(_in_parts, self.messages)))


def _said(role: str, content: Any, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


_ASKED, _ANSWERED, _ASKED_AGAIN = _said("user", QUESTION), _said("assistant", ANSWER), _said("user", FOLLOW_UP)
_THOUGHT = _said("assistant", ANSWER, reasoning_content=REASONING, thinking=REASONING)
_THOUGHT_IN_TEXT = _said("assistant", f"<think>\n{REASONING}\n</think>\n\n{ANSWER}")
_RESULT = _said("tool", TOOL_RESULT, tool_call_id=_CALL_ID, name=TOOL_NAME)
_CALLED = (_said("assistant", "", tool_calls=[_CALL]), _RESULT)
_CALLED_WITH_THOUGHT = ({**_CALLED[0], "reasoning_content": REASONING, "thinking": REASONING}, _RESULT)
_THREE = (QUESTION, ANSWER, FOLLOW_UP)


def _in_parts(message: dict[str, Any]) -> dict[str, Any]:
    text = message.get("content")
    return {**message, "content": [{"type": "text", "text": text}]} if isinstance(text, str) else message


def _variant(name: str, title: str, *messages: dict[str, Any], is_finished: bool = False) -> Conversation:
    return Conversation(name, title, messages, not is_finished, is_variant=True)


def _switched(conversation: Conversation, thinks: bool) -> Conversation:
    """Most templates call the switch `enable_thinking`. DeepSeek's and Granite's call it `thinking`."""
    return conversation._replace(template_arguments={"enable_thinking": thinks, "thinking": thinks})


_VARIANTS_WITH_TOOLS = (
    _variant(
        "tool-call-text",
        "a tool call whose arguments are JSON text",
        _ASKED,
        _said("assistant", "", tool_calls=[{**_CALL, "function": _FUNCTION_AS_TEXT}]),
        _RESULT,
    ),
    _variant(
        "tool-call-null", "a tool call with null content", _ASKED, _said("assistant", None, tool_calls=[_CALL]), _RESULT
    )._replace(keeps_nulls=True),
    _variant(
        "tool-call-bare", "a tool call without content", _ASKED, {"role": "assistant", "tool_calls": [_CALL]}, _RESULT
    ),
    _variant(
        "tool-calls",
        "two tool calls after some text",
        _ASKED,
        _said("assistant", PREAMBLE, tool_calls=[_CALL, _SECOND_CALL]),
        _RESULT,
        {**_RESULT, "content": SECOND_RESULT, "tool_call_id": _SECOND_ID},
    ),
    _variant(
        "tool-turns",
        "a tool call with reasoning, its answer and another question",
        _ASKED,
        *_CALLED_WITH_THOUGHT,
        _ANSWERED,
        _ASKED_AGAIN,
    ),
    _variant(
        "function-call",
        "a call in the older `function_call` form",
        _ASKED,
        _said("assistant", "", function_call=_FUNCTION_AS_TEXT),
        _said("function", TOOL_RESULT, name=TOOL_NAME),
    ),
)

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
        Conversation("past-reasoning", "reasoning in an earlier turn", (_ASKED, _THOUGHT_IN_TEXT, _ASKED_AGAIN)),
        Conversation("tools", "a question with tools", (_ASKED,)).with_tools(),
        Conversation("tool-call", "a tool call", (_ASKED, *_CALLED)).with_tools(),
        _variant(
            "picture", "a message with a picture", _said("user", [{"type": "image"}, *_in_parts(_ASKED)["content"]])
        ),
        *(conversation.with_tools() for conversation in _VARIANTS_WITH_TOOLS),
        _variant(
            "final-reasoning", "reasoning in the text of the final turn", _ASKED, _THOUGHT_IN_TEXT, is_finished=True
        ),
        _variant("past-reasoning-field", "an earlier turn with a field for reasoning", _ASKED, _THOUGHT, _ASKED_AGAIN),
        _variant("parts", "content given as parts", _in_parts(_ASKED)),
        _variant(
            "parts-turns",
            "several turns given as parts",
            *map(_in_parts, (_said("system", SYSTEM), _ASKED, _ANSWERED, _ASKED_AGAIN)),
        ),
        _switched(_variant("thinking-on", "a question with thinking turned on", _ASKED), True),
        _switched(_variant("thinking-off", "a question with thinking turned off", _ASKED), False),
        _switched(
            _variant("thinking-answer", "an answer with thinking turned on", _ASKED, _THOUGHT, is_finished=True), True
        ),
        _variant("reasoned-call", "a tool call after reasoning", _ASKED, *_CALLED_WITH_THOUGHT).with_tools(),
    )
}
