"""The law that a reply has the tags which a parser looks for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.chat.view import Chat, chat_of, title
from tokcheck.knowledge.pins import VLLM
from tokcheck.knowledge.reply_parsers import Readers, fits
from tokcheck.model.display import listing, quote
from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.runtimes.chat.replies import TAG, ReplyKind, form_of
from tokcheck.runtimes.runtime import Model

FLAGS: dict[ReplyKind, str] = {"call": "--tool-call-parser", "reasoning": "--reasoning-parser"}


def parsers_for(chat: Chat, kind: ReplyKind) -> Sequence[str]:
    """vLLM's parsers that read this model's replies of that kind, the best first."""
    if (fit := _fit(chat, kind)) is None:
        return ()
    names = fit.without_tokens if _split_tags(chat, kind) else fit.parsers
    # A family whose parser for calls has a namesake for reasoning is meant to use both.
    own = parsers_for(chat, "call")[:1] if kind == "reasoning" else ()
    return sorted(names, key=lambda name: name not in own)


def parser_flags(model: Model) -> dict[str, Sequence[str]]:
    with suppress(UncheckedError, UnsupportedError, EncodeError):
        if model.shows("prompts") and (chat := chat_of(model)):
            return {flag: names for kind, flag in FLAGS.items() if (names := parsers_for(chat, kind))}
    return {}


def _fit(chat: Chat, kind: ReplyKind) -> Readers | None:
    """A form that differs from a known one only within its JSON, as by an `id`, is read by the same parsers."""
    if kind not in (replies := chat.replies):
        return None
    form, known = form_of(kind, replies), fits(kind)
    alike = (fit for other, fit in known.items() if TAG.search(form) and _outline(other) == _outline(form))
    return known.get(form) or next(alike, None)


def _outline(form: str) -> str:
    return re.sub(r"\{.*\}", "{}", form)


def _split_tags(chat: Chat, kind: ReplyKind) -> list[str]:
    """Of the first and the last tag of a call, or the one that closes the reasoning, those that are not tokens."""
    reply = chat.replies[kind]
    tags = TAG.findall(reply.own_part)
    outer = dict.fromkeys([*tags[:1], *tags[-1:]] if kind == "call" else tags[-1:])
    return [tag for tag in outer if not any(chat.model.text_of(token_id) == tag for token_id in chat.ids(tag))]


@rule(
    Stage.CHAT,
    reads=["prompts", "template files"],
    effect="decodes",
    needs=[needs.TEMPLATE, needs.CHAT, needs.finished_turns],
)
def reply_form_unparsed(model: Model) -> Iterator[Fault]:
    """The template writes tool calls or reasoning in a form that parsers do not look for.

    Harm: a server returns them as plain text. It is a warning if the template tells the model to use tags that a parser
    knows, and then writes its calls without them. Otherwise it is a note, since the form may be a new family's, and
    llama-server makes its parser from the template.
    Example: a fine-tune whose instructions ask for `<tool_call>`, and whose turns hold `<function_call>`.
    Fix: write the calls as the instructions say, or serve the model with a parser of its own.
    """
    if not (chat := chat_of(model)) or model.overriding_template:
        return
    if (call := chat.replies.get("call")) and (taught := _taught_tag(chat)) and taught not in call.text:
        yield Fault(
            f"tool calls may come back as text: {title(chat.name)} asks for {quote(taught)}, and writes none",
            chat.location,
            "warning",
            help="write the calls as its instructions describe them, since a parser knows only one form",
            notes=[f"it writes {quote(call.own_part.strip(), 120)}"],
            subjects=["call form"],
        )
        return
    for kind in (kind for kind in FLAGS if kind in chat.replies and not parsers_for(chat, kind)):
        split = _split_tags(chat, kind) if _fit(chat, kind) else []
        cause = f"its parsers need {listing(map(quote, split))} to be tokens" if split else "no parser reads its form"
        yield Fault(
            f"vLLM {VLLM} will not take {chat.replies[kind].title} apart: {cause}",
            chat.location,
            "note",
            notes=[f"the model writes {quote(chat.replies[kind].own_part.strip(), 120)}"],
            subjects=[f"{kind} form"],
        )


def _taught_tag(chat: Chat) -> str | None:
    """The one tag that opens a known form of call, among those that come into the prompt with the tools."""
    openers = {found[0] for form in fits("call") if (found := TAG.match(form))}
    taught = openers.intersection(TAG.findall(chat.text("tools"))).difference(TAG.findall(chat.text("question")))
    return taught.pop() if len(taught) == 1 else None
