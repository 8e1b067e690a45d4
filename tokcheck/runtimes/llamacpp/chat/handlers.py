"""What llama.cpp's code for single families does to the messages and to the prompt."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from typing import Any

from tokcheck.knowledge.llamacpp_jinja import HANDLERS, Handler
from tokcheck.runtimes.llamacpp.chat.capabilities import Message, with_empty_reasoning
from tokcheck.runtimes.llamacpp.chat.requests import text_of
from tokcheck.runtimes.llamacpp.jinja.errors import InexactError

_Rewrite = Callable[[list[Message], str, dict[str, Any]], list[Message]]
_HARMONY = ("gpt_oss", "llm_jp_harmony")


def handler_for(source: str) -> Handler | None:
    def matches(texts: dict[str, bool]) -> bool:
        return all((text in source) == is_held for text, is_held in texts.items())

    return next((handler for handler in HANDLERS if any(map(matches, handler.when))), None)


def _reasoning_as_part(messages: list[Message], *_: Any) -> list[Message]:
    def rewritten(message: Message) -> Message:
        rest, content = dict(message), message["content"]
        thought = (
            [{"type": "thinking", "thinking": rest.pop("reasoning_content")}] if "reasoning_content" in rest else []
        )
        return rest | {"content": thought + ([{"type": "text", "text": content}] if type(content) is str else content)}

    return [rewritten(it) if it["role"] in ("system", "assistant") else it for it in messages]


def _reasoning_as_thinking(messages: list[Message], *_: Any) -> list[Message]:
    return [it | {"thinking": it["reasoning_content"]} if "reasoning_content" in it else it for it in messages]


def _harmony(messages: list[Message], *_: Any) -> list[Message]:
    return [
        {key: value for key, value in it.items() if key != "content" or not ("thinking" in it and "tool_calls" in it)}
        for it in _reasoning_as_thinking(messages)
    ]


def _deepseek(messages: list[Message], source: str, variables: dict[str, Any]) -> list[Message]:
    """From V4, the results of tools are put in the order of their calls."""
    if "｜DSML｜ calls>" in source:
        raise InexactError("llama.cpp's code for DeepSeek V4.1 is not modelled")
    if "function_calls" in source:
        return messages
    ordered: list[Message] = []
    places: dict[Any, int] = {}
    for is_input, group in groupby(messages, lambda it: it["role"] in ("user", "tool")):
        run = list(group)
        for message in (it for it in run if it["role"] == "assistant" and "tool_calls" in it):
            places = {call["id"]: place for place, call in enumerate(message["tool_calls"]) if "id" in call}
        results = sorted(
            (it for it in run if it["role"] == "tool"), key=lambda it: places.get(it.get("tool_call_id"), 0)
        )
        ordered += [results.pop(0) if is_input and it["role"] == "tool" else it for it in run]
    return ordered


def _translation(messages: list[Message], source: str, variables: dict[str, Any]) -> list[Message]:
    languages = {key: variables.get(key, "en-GB") for key in ("source_lang_code", "target_lang_code")}
    return [
        it | {"content": [{"type": "text", "text": text_of(it["content"]), **languages}]}
        if it["role"] == "user"
        else it
        for it in messages
    ]


MESSAGE_REWRITES: dict[str, _Rewrite] = {
    **dict.fromkeys(_HARMONY, _harmony),
    "ministral_3": _reasoning_as_part,
    "lfm2": _reasoning_as_thinking,
    "k2_horizon": lambda messages, *_: with_empty_reasoning(messages),
    "deepseek_v3_2": _deepseek,
    "translate_gemma": _translation,
    # Gemma 4's code changes the prompt alone, and Inkling's only one with a picture.
    **dict.fromkeys(("gemma4", "inkling"), lambda messages, *_: messages),
}


def patched_prompt(handler: Handler, prompt: str, messages: list[Message], add_generation_prompt: bool) -> str:
    if handler.name == "gemma4" and add_generation_prompt and prompt.endswith("<turn|>\n"):
        return prompt + "<|turn>model\n"
    if handler.name in _HARMONY and not add_generation_prompt:
        if "<|return|>" in repr(messages):
            raise InexactError("a message holds `<|return|>`, which llama.cpp rewrites only in the template's own text")
        return "<|end|>".join(prompt.rsplit("<|return|>", 1))
    return prompt
