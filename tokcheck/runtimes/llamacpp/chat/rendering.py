"""Has the template process render as llama-server does, and remembers the results."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from tokcheck.knowledge.llamacpp import REVISION
from tokcheck.model.limits import MAX_RENDER_SECONDS, MAX_TEXT_BYTES
from tokcheck.readers.claims import DEFAULT_TEMPLATE
from tokcheck.runtimes.chat.conversations import Conversation
from tokcheck.runtimes.chat.results import RENDER_ALLOWANCE, Rendered
from tokcheck.runtimes.child.worker import Remote, WorkerDiedError

SERVER = f"llama-server {REVISION}"
FALLBACK_TEMPLATE = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
_ENDS = ("bos_token", "eos_token")
_FOLLOW_PRESERVE_REASONING = re.compile(r"preserve_(reasoning|thinking)|(clear|drop|truncate_history)_thinking")
_FINISHED = "this is with --no-prefill-assistant; by default the server leaves the last answer open, and continues it"
_FALLBACK = "the GGUF has no template of its own, so the server falls back to ChatML"
_REMEMBERED = 128


def main_source(templates: Mapping[str, str]) -> str:
    """The template that serves requests without tools."""
    source = templates.get(DEFAULT_TEMPLATE, "")
    return templates.get("tool_use", FALLBACK_TEMPLATE) if source in ("", "chatml") else source


def render_as_server(
    templates: Mapping[str, str], name: str, tokens: Mapping[str, str], conversations: Sequence[Conversation]
) -> Rendered:
    """`name` is the default template's, or that of the one for tools. Of `tokens`, only BOS and EOS reach it."""
    main = main_source(templates)
    source = main if name == DEFAULT_TEMPLATE else templates[name]
    ends = {variable: tokens.get(variable, "") for variable in _ENDS if variable in source}
    known = {} if any(it.is_from_corpus for it in conversations) else _renderings_of(source, main)
    key = repr((ends, conversations))
    if key not in known:
        # llama.cpp reads a template as a C string.
        known[key] = _render_in_child(source.partition("\0")[0], main.partition("\0")[0], ends, conversations)
    caveats = {
        it.name: ((_FALLBACK,) if source is FALLBACK_TEMPLATE else ())
        + ((_FINISHED,) if it.messages[-1]["role"] == "assistant" else ())
        for it in conversations
    }
    return replace(known[key], caveats=caveats)


@lru_cache(_REMEMBERED)
def _renderings_of(source: str, main: str) -> dict[str, Rendered]:
    return {}


@cache
def _server() -> Remote:
    return Remote("template", "tokcheck.runtimes.llamacpp.chat.server:ImitatedServer")


def _render_in_child(
    source: str, main: str, ends: Mapping[str, str], conversations: Sequence[Conversation]
) -> Rendered:
    """This interpreter's limits say nothing about llama.cpp's, so going past one is no fault of the template."""
    unknown = {it.name: "the template is too long or too slow to follow" for it in conversations}
    if max(len(source), len(main)) > MAX_TEXT_BYTES:
        return Rendered(unknown=unknown)
    try:
        rendered: Rendered = _server().call("render", source, main, ends, conversations, allowance=RENDER_ALLOWANCE)
    except WorkerDiedError:
        return Rendered(unknown=unknown, seconds=MAX_RENDER_SECONDS)
    return rendered


def settings_to_try(source: str, tokens: Mapping[str, str]) -> dict[str, list[Any]]:
    """For each variable that the server sets unlike transformers, the values that may undo that. None can be unset."""
    options: dict[str, list[Any]] = {"enable_thinking": [False, True, None], "tools": [None], "documents": [None]}
    for name in ("date_string", "datetime"):
        own = re.findall(rf"""\b{name}\s*(?:=|\|\s*default\()\s*(['"])(.*?)\1""", source)
        options[name] = [*(text for _, text in own[:2]), None]
    options |= {name: [text] for name, text in tokens.items() if name not in _ENDS}
    found = {name: values for name, values in options.items() if name in source}
    return found | ({"preserve_reasoning": [False, None]} if _FOLLOW_PRESERVE_REASONING.search(source) else {})
