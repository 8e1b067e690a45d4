"""vLLM, SGLang and mlx-lm on a folder. They load its tokenizer with transformers, and do the rest their own way.

The stops and the handling of messages are those of vLLM 0.32, SGLang 1.0.1 and mlx-lm 0.32.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tokcheck.model.artifact import Artifact
from tokcheck.model.display import listing
from tokcheck.model.memo import memoized
from tokcheck.model.parts import Part
from tokcheck.model.setting import Setting
from tokcheck.model.targets import RUNTIMES
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.runtimes.chat.conversations import Conversation
from tokcheck.runtimes.chat.prompts import renderable
from tokcheck.runtimes.chat.rendering import render_template
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.purpose import Purpose
from tokcheck.runtimes.runtime import (
    TOOL_TEMPLATE,
    ChatFacet,
    Decoder,
    Encoder,
    Model,
    Runtime,
    TokenizerFacet,
    View,
    conversations_for,
)

Message = dict[str, Any]
_SGLANG_STOPS = ("<|eom_id|>", "<|content_model_end_sampling|>", "<|ifm|im_end|>")
_NAMES_MEDIA = re.compile("image|audio|video|vision")
_AS_PARTS = (
    "the template loops over a message's content, so vLLM gives it every message as a list of parts; "
    "`--chat-template-content-format string` turns that off"
)


def _parts_of(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [{"type": "text", "text": content}] if content else []


def _text_of(content: Any, joint: str) -> str:
    parts = (part for part in _parts_of(content) if isinstance(part, Mapping))
    return joint.join(str(part["text"]) for part in parts if part.get("text"))


def _with_parsed_arguments(message: Message) -> Message:
    def parsed(call: Any) -> Any:
        try:
            return {**call, "function": {**call["function"], "arguments": json.loads(call["function"]["arguments"])}}
        except (KeyError, TypeError, ValueError):
            return call

    calls = message.get("tool_calls")
    return {**message, "tool_calls": list(map(parsed, calls))} if isinstance(calls, list) else message


def _in_schema_order(call: Any) -> Any:
    """A template that writes a call as JSON shows the order in which vLLM has its fields."""
    if not isinstance(call, Mapping):
        return call
    fields = ("id", "function", "type", "arguments", "name")
    return {key: _in_schema_order(call[key]) if key == "function" else call[key] for key in fields if key in call}


def _in_vllm(message: Message, source: str, loops: bool) -> Message:
    content, reasoning = message.get("content"), message.get("reasoning") or message.get("reasoning_content")
    if loops and message.get("role") != "tool":
        content = [{"type": "text", "text": content}] if isinstance(content, str) else _parts_of(content)
    else:
        content = _text_of(content, "\n")
    kept = {key: message[key] for key in ("tool_calls", "tool_call_id", "name") if message.get(key)}
    if isinstance(kept.get("tool_calls"), list):
        kept["tool_calls"] = list(map(_in_schema_order, kept["tool_calls"]))
    thought = dict.fromkeys(("reasoning", "reasoning_content"), reasoning) if reasoning else {}
    return {"role": message.get("role"), "content": content, **kept, **thought}


def _in_sglang(message: Message, source: str, loops: bool) -> Message:
    keeps_parts = isinstance(message.get("content"), list) and (loops or _NAMES_MEDIA.search(source))
    return message if keeps_parts else {**message, "content": _text_of(message.get("content"), " ")}


def _in_mlx_lm(message: Message, source: str, loops: bool) -> Message:
    return {**message, "content": _text_of(message.get("content"), "")}


class _Host(NamedTuple):
    # Takes a message, the template's text, and whether that loops over content.
    prepare: Callable[[Message, str, bool], Message]
    reads_every_config: bool = False
    stops_by_name: Sequence[str] = ()


_HOSTS = {"vllm": _Host(_in_vllm), "sglang": _Host(_in_sglang, True, _SGLANG_STOPS), "mlx-lm": _Host(_in_mlx_lm)}


class _HostedChat(ChatFacet):
    def __init__(self, program: str, folder: Model, model: Model) -> None:
        super().__init__(model)
        self._program, self._folder = program, folder

    @property
    def renderer_name(self) -> str:
        return RUNTIMES[self._program]

    def template_variables(self) -> dict[str, str]:
        return self._folder.chat.template_variables()

    def render(self, name: str, variables: Mapping[str, str]) -> Rendered:
        if self.model.templates == self._folder.templates and not _is_given_parts(self._program, self._folder):
            return self._folder.chat.render(name, variables)  # only the variants would differ, which no rule judges
        return self.render_conversations(name, variables, conversations_for(name))

    def render_conversations(
        self, name: str, variables: Mapping[str, str], conversations: Sequence[Conversation]
    ) -> Rendered:
        source, prepare = self.model.template_texts[name], _HOSTS[self._program].prepare
        loops = render_template(source, variables, conversations_for(name)).loops_over_content

        def prepared(conversation: Conversation) -> Conversation:
            messages = (prepare(_with_parsed_arguments(it), source, loops) for it in conversation.messages)
            return conversation._replace(messages=tuple(messages), keeps_nulls=True)

        return render_template(source, variables, list(map(prepared, conversations)))


class _Hosted(Runtime):
    """Everything but the chat is answered by the folder's own model, so nothing is loaded twice."""

    def __init__(self, program: str, folder: Model) -> None:
        self._folder, self.library, self.traits = folder, folder.runtime.library, folder.traits
        self.tokenizer, self.network = lambda _: _SharedTokenizer(folder), lambda _: folder.network
        self.chat = partial(_HostedChat, program, folder)

    @property
    def name(self) -> str:
        return self._folder.runtime.name

    @classmethod
    def accepts(cls, artifact: Artifact) -> bool:
        return False

    @classmethod
    def load(cls, artifact: Artifact) -> Model:
        raise NotImplementedError

    def purpose(self, model: Model) -> Setting[Purpose]:
        return self._folder.stated_purpose


class _SharedTokenizer(TokenizerFacet):
    def encoder(self) -> Encoder:
        return self.model.encoder

    def decoder(self) -> Decoder:
        return self.model.decoder


@memoized
def views_of(folder: Model) -> dict[str, View]:
    return {name: _view(name, folder) for name in folder.runtime.programs(folder) if name in _HOSTS}


def _view(program: str, folder: Model) -> View:
    stops, templates = _stops(_HOSTS[program], folder), _templates(program, folder)
    model = replace(folder, runtime=_Hosted(program, folder), stops=stops, templates=templates)
    return View(model, partial(_why_differs, program, folder, model))


def _why_differs(program: str, folder: Model, view: Model, part: Part) -> str | None:
    if part == "stops":
        places = {str(stop.location) for i, stop in (view.stops or {}).items() if i not in (folder.stops or ())}
        return f"{RUNTIMES[program]} also takes stops from {listing(sorted(places))}" if places else None
    if part != "prompts":
        return None
    if view.templates != folder.templates:
        return f"{RUNTIMES[program]} takes the tokenizer's template, where the processor has another"
    return _AS_PARTS if _is_given_parts(program, folder) else None


def _is_given_parts(program: str, folder: Model) -> bool:
    if program != "vllm" or not folder.shows("prompts"):
        return False
    chat = folder.chat
    used = (name for name in renderable(folder) if name in (folder.main_template, TOOL_TEMPLATE))
    return any(chat.render(name, chat.template_variables()).loops_over_content for name in used)


def _stops(host: _Host, folder: Model) -> dict[int, Setting[int]] | None:
    if folder.stops is None:
        return None
    stated = claims.id_claims(folder.artifact, "eos") if host.reads_every_config else []
    stops = {i: Setting(i, claim.location) for claim in stated for i in claim.value}
    if (eos := folder.ids.get("eos")) and eos.value is not None:
        stops[eos.value] = Setting(eos.value, eos.location)
    named = (i for i in folder.whole_ids if folder.text_of(i) in host.stops_by_name) if host.stops_by_name else ()
    by_name = {i: Setting(i, folder.locate("kinds"), "name") for i in named}
    return {**folder.stops, **{i: stop for i, stop in (by_name | stops).items() if i not in folder.stops}}


def _templates(program: str, folder: Model) -> Mapping[str, Setting[str]] | None:
    """Where a processor has a template of its own, vLLM uses that unless there are tools, and mlx-lm never."""
    main = (folder.templates or {}).get(claims.DEFAULT_TEMPLATE)
    if main is None or main.location.file != names.TEMPLATE_JSON or program == "sglang":
        return folder.templates
    stated = claims.template_claims(folder.artifact)
    own = {name: Setting(it.value, it.location) for name, it in stated if it.file == names.TOKENIZER_CONFIG}
    for_tools = own.get(TOOL_TEMPLATE) or own.get(claims.DEFAULT_TEMPLATE)
    if for_tools is None or for_tools.value == main.value:
        return folder.templates
    return own if program == "mlx-lm" else {claims.DEFAULT_TEMPLATE: main, TOOL_TEMPLATE: for_tools}
