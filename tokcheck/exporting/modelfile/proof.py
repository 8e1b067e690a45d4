"""Makes a model's Go template, and holds its prompts to those of the Jinja template on other conversations."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tokcheck.exporting.modelfile.dates import date_slots
from tokcheck.exporting.modelfile.go_text import action
from tokcheck.exporting.modelfile.layout import PromptLayout
from tokcheck.exporting.modelfile.samples import (
    PREAMBLE,
    SAMPLES,
    SYSTEM,
    NoLayoutError,
    Samples,
    json_objects,
    said,
    turns,
)
from tokcheck.exporting.modelfile.tools import tool_list_slot
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.memo import memoized
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, Conversation
from tokcheck.runtimes.chat.rendering import render_template, takes_only_parts
from tokcheck.runtimes.ollama.go.execution import Budget, TooLongError
from tokcheck.runtimes.ollama.messages import messages_of, tools_of
from tokcheck.runtimes.ollama.template import parsed
from tokcheck.runtimes.runtime import TOOL_TEMPLATE, Model

_MANY = turns(*(f"Message number {number} of seven." for number in range(1, 8)))
_ODD = turns('Say "é" & <b>{{ 船 }}</b>\n\nor \\n.', "One.\n\n  Two: {'a': 1}", "And 'that'?")
_KEEPER = said("system", 'Keep the "light".\n\nSay <aye> & no more.')
PLAIN_CONVERSATIONS = (
    *(CONVERSATIONS[name] for name in ("question", "turns", "system", "system-turns")),
    Conversation("many", "four questions", tuple(_MANY)),
    Conversation("system-many", "a system message and four questions", (_KEEPER, *_MANY)),
    Conversation("odd", "messages with quotes, brackets and blank lines", tuple(_ODD)),
)
_CALLED = CONVERSATIONS["tool-call"]
_WITH_TOOLS = (
    CONVERSATIONS["tools"],
    _CALLED,
    CONVERSATIONS["system-turns"].with_tools()._replace(name="system-tools"),
    _CALLED._replace(name="tools-later", messages=(*_CALLED.messages, *CONVERSATIONS["turns"].messages[1:])),
)
# Go's templates cannot cut or search a text, so these are allowed to differ, and the user is told.
_BEYOND_GO = {
    "padded": "the source trims the white space around a message, and Go's templates cannot",
    "past-reasoning": "the source rewrites `<think>` tags in the text of earlier answers, and Go's templates cannot",
    "tool-calls": "text before a tool call, or several calls in one turn, are laid out unlike the source's",
    "thinking-off": "with thinking turned off, the prompt is not the source's",
}


class GoDifference(NamedTuple):
    conversation: Conversation
    expected: str
    found: str


class GoTemplate(NamedTuple):
    source: str
    proven: int  # the number of conversations on which it gives the source's prompt
    differences: Sequence[GoDifference]  # on plain conversations; with any, the template must not be used
    notices: Sequence[str]


@memoized
def go_template_of(model: Model) -> GoTemplate:
    """Raises `UnsupportedError` if the model has no Jinja template that writes plain conversations."""
    if model.main_jinja_template is None:
        raise UnsupportedError("it has no chat template")
    jinja = model.template_texts[model.main_jinja_template]
    tried = [*PLAIN_CONVERSATIONS, *_WITH_TOOLS, *(CONVERSATIONS[name] for name in _BEYOND_GO)]
    expected = _prompts(model, tried)
    slots = {SYSTEM: action("$.System"), PREAMBLE: action(".Content"), **date_slots(jinja)}
    samples = Samples(_prompts(model, SAMPLES), slots)
    try:
        layout = PromptLayout(samples, with_tools=False)
        source = layout.source()
    except NoLayoutError:
        raise UnsupportedError("its chat template fails on a plain conversation, or leaves a message out") from None
    notices = [] if layout.takes_system else ["the source takes no system message; one goes before the first question"]
    proven = [it for it in PLAIN_CONVERSATIONS if it.name in expected]
    if expected.get("tools", expected.get("question")) != expected.get("question"):
        if with_tools := _source_with_tools(samples, expected):
            source, proven = with_tools, [*proven, *(it for it in _WITH_TOOLS if it.name in expected)]
            notices.append("Ollama writes the JSON of tools and their arguments without spaces, unlike the source")
        else:
            notices.append("Go's templates cannot write tools as the source does, so the TEMPLATE takes none")
    beyond = [it for it in tried if it.name in _BEYOND_GO and (not it.tools or "tools" in parsed(source).names)]
    notices += [_BEYOND_GO[it.conversation.name] for it in _differences(source, beyond, expected)]
    differences = list(_differences(source, proven, expected))
    return GoTemplate(source, len(proven) - len(differences), differences, notices)


def _source_with_tools(samples: Samples, expected: Mapping[str, str]) -> str | None:
    with suppress(NoLayoutError):
        listing = Samples(samples.prompts, samples.slots | tool_list_slot(samples))
        source = PromptLayout(listing, with_tools=True).source()
        if not any(_differences(source, _WITH_TOOLS, expected)):
            return source
    return None


def _prompts(model: Model, conversations: Sequence[Conversation]) -> dict[str, str]:
    """As transformers renders them, which is how the model was trained, but without a BOS that Ollama adds itself."""
    variables = model.chat.template_variables()
    prompts: dict[str, str] = {}
    for takes_tools in (False, True):
        name = TOOL_TEMPLATE if takes_tools and TOOL_TEMPLATE in model.template_texts else model.main_jinja_template
        source, chosen = model.template_texts[name or ""], [it for it in conversations if bool(it.tools) == takes_tools]
        if takes_only_parts(render_template(source, variables, [CONVERSATIONS["question"], CONVERSATIONS["parts"]])):
            chosen = [it.in_parts() for it in chosen]
        # Each is renamed, or a template that needs tools would be given them for a plain question too.
        texts = render_template(source, variables, [it._replace(name=f"{it.name}.") for it in chosen]).texts
        prompts |= {name.removesuffix("."): text for name, text in texts.items()}
    bos = model.text_of(model.id_of("bos")) if model.adds("bos") else ""
    return {name: text.removeprefix(bos) for name, text in prompts.items()}


def _differences(
    source: str, conversations: Sequence[Conversation], expected: Mapping[str, str]
) -> Iterator[GoDifference]:
    for conversation in (it for it in conversations if it.name in expected):
        wanted, found = expected[conversation.name], _go_prompt(source, conversation)
        if wanted != found and not (conversation.tools and with_plain_json(wanted) == with_plain_json(found)):
            yield GoDifference(conversation, wanted, found)


def _go_prompt(source: str, conversation: Conversation) -> str:
    template = parsed(source)
    thinks = (conversation.template_arguments or {}).get("enable_thinking", template.has_thinking_tags or None)
    try:
        return template.prompt(messages_of(conversation.messages), tools_of(conversation.tools), thinks, Budget())
    except TooLongError:
        raise UnsupportedError("its chat template writes too much for a short conversation") from None


def with_plain_json(prompt: str) -> str:
    """Spells every JSON object in one way, since Go and Python space, order and escape them differently."""
    parts, done = [], 0
    for start, end, value in json_objects(prompt):
        if start >= done:
            parts += [prompt[done:start], json.dumps(value, sort_keys=True)]
            done = end
    return "".join([*parts, prompt[done:]])
