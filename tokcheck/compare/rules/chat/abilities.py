"""What a chat template passes on to the model, beside plain questions and answers."""

from __future__ import annotations

from tokcheck.compare.rules.chat.garbling import prints_parts
from tokcheck.runtimes.chat.conversations import QUESTION, REASONING, SYSTEM, TOOL_NAME
from tokcheck.runtimes.chat.results import Rendered


def abilities_of(rendered: Rendered) -> list[str]:
    texts = rendered.texts
    picture = texts.get("picture", "")
    has_ability = {
        "system messages": SYSTEM in texts.get("system", ""),
        "tools": TOOL_NAME in texts.get("tools", ""),
        "reasoning": REASONING in texts.get("reasoning", ""),
        "pictures": QUESTION in picture and not prints_parts(picture) and picture != texts.get("parts"),
    }
    return [ability for ability, is_there in has_ability.items() if is_there]


def lost_abilities(before: Rendered, after: Rendered) -> list[str]:
    kept = abilities_of(after)
    return [ability for ability in abilities_of(before) if ability not in kept]
