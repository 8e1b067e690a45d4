"""Whether a chat template marks the assistant's turns, so that the loss can be kept to them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.chat.mending import with_edit
from tokcheck.compare.rules.chat.view import chat_of, ending_of, title
from tokcheck.compare.rules.llamacpp.wording import Wording
from tokcheck.editing.jinja.guesses import loops_of, with_marks, without_marks
from tokcheck.model.sequences import shared_length
from tokcheck.runtimes.chat.conversations import ANSWER, CONVERSATIONS, FOLLOW_UP, QUESTION
from tokcheck.runtimes.chat.rendering import RowTemplates, has_generation_marks
from tokcheck.runtimes.chat.results import RenderedRow
from tokcheck.runtimes.runtime import Model

_LAST_ANSWER = "It is back by dusk."
_MESSAGES: list[dict[str, Any]] = [*CONVERSATIONS["turns"].messages, {"role": "assistant", "content": _LAST_ANSWER}]
_OPEN_MARKER = re.compile(r"<[^<>]*\Z")
_MOST_LOOPS = 8
_TRL_HAS_SOME = "TRL brings marked copies of some well-known templates, and uses one if the text is exactly the same"


@rule(
    Stage.DATA,
    reads=["prompts", "template text"],
    effect="renders",
    fix="sometimes",
    uses=["files"],
    needs=[needs.TEMPLATE, needs.CHAT],
    on_request="assistant-only",
)
def template_marks_missing(model: Model) -> Iterator[Fault]:
    """With `--assistant-only`, the chat template does not put each answer and its stop inside `{% generation %}`.

    Harm: without the marks, `assistant_only_loss` stops the trainer. With the stop outside them, the model does not
    learn to stop, which is an error.
    Example: the template of SmolLM2, which has no marks.
    Fix: add the marks, or move them (safe). No prompt changes.
    """
    if not (chat := chat_of(model)):
        return
    ending, wording = ending_of(chat), Wording.of(model, chat.name)
    stop = model.text_of(ending.ender) if ending.ender in ending.inner else ""
    advice = "put each answer, with the token that ends it, between `{% generation %}` and `{% endgeneration %}`"
    if not has_generation_marks(wording.source):
        message = f"`assistant_only_loss` stops the trainer: {title(chat.name)} has no `{{% generation %}}` marks"
        fault = Fault(message, chat.location, "warning", help=advice, notes=[_TRL_HAS_SOME], subjects=["marks"])
    elif flaw := _flaw_of_marks(wording, stop):
        message = f"the loss will be on the wrong tokens: {title(chat.name)} {flaw}"
        fault = Fault(message, chat.location, help=advice, subjects=["marks"])
    else:
        return
    yield with_edit(fault, model, chat.name, lambda it: _marked(it, stop))


def _rendered(wording: Wording, count: int) -> RenderedRow:
    """Of the first messages. It is empty if the template fails on them."""
    variables = {"messages": _MESSAGES[:count], "tools": None, "add_generation_prompt": count % 2 == 1}
    [row] = RowTemplates(wording.templates, wording.tokens).render([(wording.name, variables)])
    return row if isinstance(row, RenderedRow) else RenderedRow("", [])


def _flaw_of_marks(wording: Wording, stop: str) -> str | None:
    """Completes a sentence that starts with "the template"."""
    text, spans = _rendered(wording, len(_MESSAGES))
    marked = "".join(text[start:end] for start, end in spans)
    if QUESTION in marked or FOLLOW_UP in marked:
        return "marks a question as the assistant's"
    if ANSWER not in marked or _LAST_ANSWER not in marked:
        return "leaves an answer outside its `{% generation %}` marks"
    if stop not in marked.partition(ANSWER)[2].partition(_LAST_ANSWER)[0]:
        return "leaves the stop token outside its `{% generation %}` marks, so the model will not learn to stop"
    return None


def _marked(wording: Wording, stop: str) -> Wording | None:
    for source in without_marks(wording.source):
        for loop in islice(loops_of(source), _MOST_LOOPS):
            whole_turns = wording.reworded(with_marks(source, loop, ""))
            if _flaw_of_marks(whole_turns, stop) is None:
                marked = wording.reworded(with_marks(source, loop, _header(whole_turns)))
                if _flaw_of_marks(marked, stop) is None and marked.keeps(wording):
                    return marked
    return None


def _header(whole_turns: Wording) -> str:
    """What every marked turn starts with that the generation prompt writes too, and the model therefore never does."""
    text, spans = _rendered(whole_turns, len(_MESSAGES))
    start = spans[0][0]
    asked = _rendered(whole_turns, 1).text.partition(QUESTION)[2]
    header = asked.removeprefix(text[:start].partition(QUESTION)[2])
    for start, end in spans:
        header = header[: shared_length(header, text[start:end])]
    return _OPEN_MARKER.sub("", header)
