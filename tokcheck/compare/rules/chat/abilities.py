"""What a chat model takes beside plain questions: system messages, tools, reasoning and pictures."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, UncheckedError
from tokcheck.compare.rules.chat.garbling import prints_parts
from tokcheck.compare.rules.chat.view import chat_of, takes_pictures
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.report import ABILITIES, Abilities
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, QUESTION, SYSTEM, TOOL_NAME
from tokcheck.runtimes.chat.prompts import render
from tokcheck.runtimes.chat.replies import replies_in
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.purpose import Purpose
from tokcheck.runtimes.runtime import Model

# Mistral's and Apriel's templates show reasoning only in the instructions that they give.
_ASKS_FOR_THOUGHT = re.compile(r"\[/THINK\]|\[BEGIN FINAL RESPONSE\]")
_PUBLIC_NAMES = {Purpose.BASE: "completion", Purpose.EMBEDDING: "embedding", Purpose.RERANKER: "reranking"}


def purpose_name(model: Model) -> str | None:
    """As the JSON gives it. None if the files do not say."""
    if not model.purpose.may_chat:
        return _PUBLIC_NAMES.get(model.purpose, "other")
    if model.main_template:
        return "chat"
    has_no_template = model.templates is not None and model.shows("absent keys") and model.shows("template list")
    return "completion" if has_no_template and model.purpose is Purpose.DECODER else None


def abilities_of(model: Model) -> Abilities:
    """As its runtime serves it. An ability is None where that is not known, or the model does not chat."""
    found: Abilities = dict.fromkeys(ABILITIES)
    if purpose_name(model) != "chat":
        return found
    with suppress(UncheckedError, UnsupportedError):
        if model.shows("prompts") and (chat := chat_of(model)):
            found = template_abilities(chat.rendered)
            if (for_tools := model.chat.template_for(CONVERSATIONS["tools"])) not in (None, chat.name):
                found["tools"] = template_abilities(render(model, for_tools or chat.name))["tools"]
    # llama.cpp puts its own marker into the text, so there the template has no say. Nor has it beside a model's code.
    has_no_say = model.traits.places_pictures or "auto_map" in model.artifact.document("config.json")
    has_vision, is_placed = model.network.has_vision(), has_no_say or found["pictures"]
    found["pictures"] = False if False in (has_vision, is_placed) else has_vision and is_placed
    return {**found, **model.chat.stated_abilities()}


def template_abilities(rendered: Rendered) -> Abilities:
    """What the template itself passes on. llama-server's merging of a system message into the question is left out."""
    python = rendered.in_python or rendered
    own = python if "question" in python.texts else rendered

    def passes_on(source: Rendered, conversation: str, text: str) -> bool | None:
        return None if conversation in source.unknown else text in source.texts.get(conversation, "")

    served = python if "tools" in rendered.unknown else rendered
    picture = own.texts.get("picture", "")
    is_placed = not prints_parts(picture) and picture != own.texts.get("parts")
    return {
        "system": passes_on(own, "system", SYSTEM),
        "tools": passes_on(served, "tools", TOOL_NAME),
        "reasoning": _reasons(served),
        "pictures": passes_on(own, "picture", QUESTION) and is_placed,
    }


def _reasons(rendered: Rendered) -> bool | None:
    on, off = (rendered.texts.get(name) for name in ("thinking-on", "thinking-off"))
    if "reasoning" in replies_in(rendered) or (on and off and on != off) or _ASKS_FOR_THOUGHT.search(on or ""):
        return True
    return None if {"reasoning", "past-reasoning-field"} <= rendered.unknown.keys() else False


def lost_abilities(before: Rendered, after: Rendered) -> list[str]:
    had, has = template_abilities(before), template_abilities(after)
    return [name for name in ABILITIES if had[name] and has[name] is False]


def headed_by_loss(fault: Fault, comparison: Comparison, expected: Rendered, found: Rendered) -> Fault:
    """Puts a lost ability first in a finding about two templates, since other wording seldom matters."""
    reference, candidate = comparison.reference, comparison.candidate
    needs_placeholder = takes_pictures(reference) and not candidate.traits.places_pictures
    lost = [name for name in lost_abilities(expected, found) if name != "pictures" or needs_placeholder]
    if not lost or fault.severity == "note" or QUESTION not in found.texts.get("question", ""):
        return fault
    return replace(
        fault,
        message=f"the model loses {worded(lost)}: {fault.message}",
        severity="error" if "pictures" in lost else fault.severity,
        evidence={**fault.evidence, "lost_abilities": lost},
    )


def worded(abilities: Iterable[str]) -> str:
    *others, last = (ABILITIES[name] for name in abilities)
    return f"{', '.join(others)} and {last}" if others else last
