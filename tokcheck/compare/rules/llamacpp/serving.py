"""Where a runtime makes another prompt than the source's out of the same template."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, product
from typing import Any

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.chat.templates import same_ids
from tokcheck.compare.rules.chat.view import excerpts, location_of
from tokcheck.model.display import escape, listing
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, Conversation
from tokcheck.runtimes.chat.prompts import adds_bos_in_chat, render
from tokcheck.runtimes.chat.results import Rendered

_MOST_TRIALS = 12
Settings = dict[str, Any]


@rule(Stage.CHAT, reads=["template files", "prompts"], effect="renders", needs=[needs.TEMPLATE, needs.CHAT])
def served_prompt_differs(comparison: Comparison) -> Iterator[Fault]:
    """The chat template is correct, but llama-server renders it to a different prompt than the source's.

    Harm: the model gets prompts that differ from training. The server sets `enable_thinking`, `date_string` and
    others, leaves `tools` undefined, rewrites messages, and has a Jinja of its own. It is a note if no flag helps and
    only tools, reasoning or white space are affected.
    Example: Llama 3.1's prompt holds today's date in llama-server, and 26 Jul 2024 in transformers.
    Fix: start the server with the flag that the finding gives. tokcheck has tested that it restores the prompt.
    """
    reference, candidate = comparison.reference, comparison.candidate
    name, chat = candidate.main_template, candidate.chat
    if name is None or name != reference.main_template:
        return
    tokens = reference.chat.template_variables()
    # A wrong special token has a rule of its own, so the candidate's count only where the reference has none.
    variables = comparison.repaired.chat.template_variables() | tokens
    served = render(candidate, name, variables)
    if served.in_python is None or served.fatal:
        return
    expected, written = render(reference, name), render(candidate, name, tokens).in_python or Rendered()
    if expected.in_python or expected.needs_tools:
        return
    bos = variables.get("bos_token", "") if adds_bos_in_chat(comparison.repaired) else ""

    def agrees(rendered: Rendered, key: str) -> bool:
        wanted, got = (it.texts.get(key, "").removeprefix(bos) for it in (expected, rendered))
        return wanted == got or same_ids(reference, wanted, got)

    # Where even transformers gets another prompt from this template, template-mismatch reports it.
    sent = [it for key, it in CONVERSATIONS.items() if it.add_generation_prompt and key in expected.texts]
    sent = [it for it in sent if it.name in served.texts or _is_declined(served, it.name)]
    sent = [it for it in sent if agrees(written, it.name)]
    if not sent and "question" in served.unknown:
        raise UncheckedError(f"the prompt of {chat.renderer_name} is not known: {served.unknown['question']}")
    if not (differing := [it for it in sent if not agrees(served, it.name)]):
        return

    def restored_by(settings: Settings) -> set[str]:
        tried = [it._replace(template_arguments=_fitting(settings, it)) for it in sent]
        rendered = chat.render_conversations(name, variables, tried) if settings else served
        return {it.name for it in sent if agrees(rendered, it.name)}

    settings = _fewest(chat.template_settings(name, tokens), restored_by)
    restored = restored_by(settings)
    # Servers rewrite the forms that only some clients send in order to help the template, so those are no fault.
    differing = [it for it in differing if it.name in restored or not it.is_variant]
    if differing:
        yield _fault(comparison, name, expected, served, differing, settings, restored)


def _is_declined(rendered: Rendered, key: str) -> bool:
    return key in rendered.failures and rendered.failures[key].kind == "declined"


def _fitting(settings: Settings, conversation: Conversation) -> Settings:
    return {key: value for key, value in settings.items() if key != "tools" or not conversation.tools}


def _fewest(options: Mapping[str, Sequence[Any]], restored_by: Callable[[Settings], set[str]]) -> Settings:
    """The settings that restore the most prompts. Several may be needed at once, so it starts with all of them."""
    trials = (dict(zip(options, values, strict=True)) for values in islice(product(*options.values()), _MOST_TRIALS))
    best = max([{}, *trials], key=lambda settings: len(restored_by(settings)))
    for key in list(best):
        fewer = {other: value for other, value in best.items() if other != key}
        best = fewer if restored_by(fewer) >= restored_by(best) else best
    return best


def _fault(
    comparison: Comparison,
    name: str,
    expected: Rendered,
    served: Rendered,
    differing: list[Conversation],
    settings: Settings,
    restored: set[str],
) -> Fault:
    chat, first = comparison.candidate.chat, differing[0]
    is_ordinary = any(it.is_common or it.name == "system" for it in differing)
    cause = (
        f"its defaults for {listing(f'`{escape(key)}`' for key in settings)}"
        if settings
        else "how it renders templates"
    )
    if failure := served.failures.get(first.name):
        notes = [f"it fails here: {escape(failure.message)}"]
    else:
        notes = excerpts(expected.texts[first.name], served.texts[first.name])
    if len(differing) > 1:
        notes.append(f"also for {listing((it.title for it in differing[1:]), 2)}")
    if settings and (left := [it.title for it in differing if it.name not in restored]):
        notes.append(f"even with these settings, the prompt differs for {listing(left, 2)}")
    advice = "edit the template so that it writes the reference's text explicitly" if is_ordinary else ""
    return Fault(
        f"{chat.renderer_name} gives the model a different prompt from the reference's for {first.title}, "
        f"because of {cause}",
        location_of(comparison.candidate, name),
        "warning" if settings or is_ordinary else "note",
        "runtime",
        help=_advice(chat.template_settings_flag, settings) or advice,
        notes=notes,
        evidence={"template": name, "conversations": [it.name for it in differing], "chat_template_kwargs": settings},
        subjects=["served prompt"],
        has_remedy=True,
    )


def _advice(flag: str | None, settings: Settings) -> str:
    """As a flag, `tools` would also replace the tools of the requests that have some."""
    steps, always = [], {key: value for key, value in settings.items() if key != "tools"}
    if always and flag:
        steps.append(f"start the server with {flag} {escape(shlex.quote(json.dumps(always, ensure_ascii=False)))}")
    elif always:
        steps.append(f"set these variables at the top of the template: {json.dumps(always)}")
    if "tools" in settings:
        steps.append('send `"chat_template_kwargs": {"tools": null}` with each request that has no tools')
    return f"for the reference's prompt, {', and '.join(steps)}" if steps else ""
