"""The repairs of a Jinja template.

Each gives the mended wording, or None if the template lacks the fault or no edit mends that alone: every conversation
that rendered before must render the same, apart from the fault, in transformers and in llama.cpp.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice

from tokcheck.compare.rule import Fault, Rewrite
from tokcheck.compare.rules.chat.garbling import quotes_arguments_again
from tokcheck.compare.rules.chat.hidden_text import hidden_characters, without_hidden_characters
from tokcheck.compare.rules.llamacpp.wording import Expectation, Wording
from tokcheck.editing.jinja import guesses
from tokcheck.editing.jinja.source import Splice
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EditError
from tokcheck.runtimes.chat.conversations import ARGUMENTS_AS_TEXT, PIER
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.runtime import Model

Mend = Callable[[Wording], Wording | None]
WORKS_IN_SERVERS = "the usual servers do not need this change"
# Each trial renders every conversation in two engines.
_MOST_TRIALS = 40
_WITHOUT_CONTENT = ("tool-call-null", "tool-call-bare")


def with_edit(fault: Fault, model: Model, name: str, mend: Mend, safe: bool = True) -> Fault:
    if not _is_editable(model, name) or (mended := mend(Wording.of(model, name))) is None:
        return fault
    return replace(fault, edits=[Edit("template", mended.source, name, safe=safe)])


def with_rewrite(fault: Fault, model: Model, name: str, mend: Mend, doubt: str = "") -> Fault:
    """For a fault that many models have, so that only `fix` spends time on it. With a `doubt` it is unsafe."""

    def rewrite(current: Model) -> Rewrite:
        if (mended := mend(Wording.of(current, name))) is None:
            raise EditError("no edit was found that leaves the other prompts as they are")
        return Rewrite([Edit("template", mended.source, name)], [doubt] if doubt else [])

    offered = replace(fault, rewrite=rewrite, promised_fix="unsafe" if doubt else "safe")
    return offered if _is_editable(model, name) else fault


def _is_editable(model: Model, name: str) -> bool:
    return model.shows("files") and name != model.overriding_template


def one_bos(wording: Wording) -> Wording | None:
    """A prompt that starts with a BOS gets one, with nothing before it."""
    if not (bos := wording.tokens.get("bos_token")):
        return None
    excess = re.compile(rf"\A(?:\s*{re.escape(bos)})*\s*(?={re.escape(bos)})")

    def left_over(it: Wording) -> int:
        return sum(len(prompt) - len(excess.sub("", prompt)) for prompt in it.prompts())

    def is_same(_: str, before: str, after: str) -> bool:
        return excess.sub("", before) == excess.sub("", after)

    mended = wording
    while left_over(mended):
        splices = islice(guesses.shorter_openings(mended.source, bos), _MOST_TRIALS)
        trials = [mended.with_splices([splice]) for splice in splices]
        better = (it for it in trials if left_over(it) < left_over(mended) and it.keeps(wording, is_same))
        if (step := next(better, None)) is None:
            return None
        mended = step
    return None if mended is wording else mended


def leading_bos(wording: Wording) -> Wording | None:
    bos = wording.tokens.get("bos_token")
    if not bos or any(prompt.lstrip().startswith(bos) for prompt in wording.prompts()):
        return None
    mended = wording.reworded("{{ bos_token }}" + wording.source)
    return mended if mended.keeps(wording, lambda _, before, after: after == bos + before) else None


def visible_text(wording: Wording) -> Wording | None:
    if (source := without_hidden_characters(wording.source)) == wording.source:
        return None
    mended = wording.reworded(source)
    is_same = mended.keeps(wording, lambda _, before, after: after == without_hidden_characters(before))
    return mended if is_same and not any(map(hidden_characters, mended.prompts())) else None


def arguments_once(wording: Wording) -> Wording | None:
    def is_same(_: str, before: str, after: str) -> bool:
        return after in (before, before.replace(json.dumps(ARGUMENTS_AS_TEXT), ARGUMENTS_AS_TEXT))

    def is_mended(it: Wording) -> bool:
        return not any(map(quotes_arguments_again, it.python.texts.values()))

    return _with_fewest(wording, guesses.arguments_kept_as_text(wording.source), is_same, is_mended)


def mishandles_null_content(rendered: Rendered) -> bool:
    """Whether a template that writes tool calls fails on one whose content is null or absent, or prints `None`."""
    if PIER not in (usual := rendered.texts.get("tool-call", "")):
        return False
    failures = (rendered.failures[name] for name in _WITHOUT_CONTENT if name in rendered.failures)
    prints_none = rendered.texts.get("tool-call-null", "").count("None") > usual.count("None")
    return prints_none or any(failure.kind == "crashed" for failure in failures)


def null_content_as_empty(wording: Wording) -> Wording | None:
    def is_same(name: str, before: str, after: str) -> bool:
        return after == before or (name in _WITHOUT_CONTENT and after == wording.python.texts.get("tool-call"))

    splices = guesses.null_content_as_empty(wording.source)
    return _with_fewest(wording, splices, is_same, lambda it: not mishandles_null_content(it.python))


def _with_fewest(
    wording: Wording, splices: Iterable[Splice], expectation: Expectation, is_mended: Callable[[Wording], bool]
) -> Wording | None:
    """A fault may lie at several places, so this starts with every harmless splice and drops those not needed."""
    if is_mended(wording):
        return None
    kept: list[Splice] = []
    for splice in islice(splices, _MOST_TRIALS):
        is_apart = all(splice.start >= other.end or splice.end <= other.start for other in kept)
        if is_apart and wording.with_splices([*kept, splice]).keeps(wording, expectation):
            kept.append(splice)
    if not is_mended(wording.with_splices(kept)):
        return None
    for splice in list(kept):
        fewer = [other for other in kept if other is not splice]
        kept = fewer if is_mended(wording.with_splices(fewer)) else kept
    mended = wording.with_splices(kept)
    return mended if mended.keeps(wording, expectation) else None
