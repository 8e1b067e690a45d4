"""Reads from the samples how a template lists tools, and how it writes their calls and results."""

from __future__ import annotations

import json
from typing import NamedTuple

from tokcheck.exporting.modelfile.go_text import Pieces, action, block, either, without_end
from tokcheck.exporting.modelfile.samples import (
    ARGUMENTS,
    NAMES,
    PREAMBLE,
    QUESTIONS,
    RESULTS,
    TOOLS,
    WITH_TOOLS,
    NoLayoutError,
    Samples,
    span_of,
)

_ONE, _TWO, _ANNOUNCED = map(WITH_TOOLS.named, ("one call", "two calls", "announced call"))


class ToolTurns(NamedTuple):
    call: Pieces  # a whole turn of the assistant that calls tools
    result: Pieces  # one message of a tool
    after_results: Pieces


def tool_list_slot(samples: Samples) -> dict[str, Pieces]:
    """Go can list the tools only where the template writes each as JSON, whole or without its wrapper."""
    prompt = samples.text_between(WITH_TOOLS.named("short"), None, None)
    try:
        spans, item = [span_of(tool, prompt) for tool in TOOLS], "json ."
    except NoLayoutError:
        spans, item = [span_of(tool["function"], prompt) for tool in TOOLS], "json .Function"
    (start, first_end), (second_start, end) = spans
    separator = either("$n", samples.pieces(prompt[first_end:second_start]))
    return {prompt[start:end]: block("range $n, $_ := $.Tools", (*separator, *action(item)))}


def tool_turns(samples: Samples, after_question: Pieces, after_answer: Pieces, prompt: Pieces) -> ToolTurns:
    """The arguments are what ends a question and an answer in a plain chat, and its generation prompt."""
    is_json = not samples.has(_ONE, RESULTS[0])
    results = [json.dumps(text) if is_json else text for text in RESULTS]
    before_arguments, after_arguments = _around_arguments(_after_name(samples, _ONE))
    if results[0] not in after_arguments:
        raise NoLayoutError
    gap, _, ending = after_arguments.partition(results[0])
    after_call, before_result = _split_after(samples.pieces(gap), after_answer)
    after_results = without_end(samples.pieces(ending), prompt)
    if after_results is None:
        raise NoLayoutError
    # Some templates take only one call in a turn. Further ones then follow as further turns would.
    opening = _opening(samples, _ONE, after_question)
    between_calls, between_results = (*after_call, *opening), (*after_results, *before_result)
    if samples.has(_TWO, results[1]):
        between_calls = samples.pieces(_around_arguments(_after_name(samples, _TWO))[1].partition(NAMES[1])[0])
        between_results = samples.between(_TWO, results[0], results[1])
    if samples.has(_ANNOUNCED, PREAMBLE):
        opening = either(".Content", _opening(samples, _ANNOUNCED, after_question), opening)
    one_call = (*action(".Function.Name"), *samples.pieces(before_arguments), *action(".Function.Arguments"))
    calls = block("range $n, $_ := .ToolCalls", (*either("$n", between_calls), *one_call))
    lead = either('eq $previous "tool"', between_results, before_result)
    result = (*lead, *action("json .Content" if is_json else ".Content"))
    return ToolTurns((*opening, *calls, *after_call), result, after_results)


def _opening(samples: Samples, name: str, after_question: Pieces) -> Pieces:
    """What comes before the name of the first tool that is called."""
    return samples.between(name, QUESTIONS[0], NAMES[0])[len(after_question) :]


def _after_name(samples: Samples, name: str) -> str:
    return samples.text_between(name, QUESTIONS[0], None).partition(NAMES[0])[2]


def _around_arguments(text: str) -> tuple[str, str]:
    start, end = span_of(ARGUMENTS, text)
    return text[:start], text[end:]


def _split_after(whole: Pieces, part: Pieces) -> tuple[Pieces, Pieces]:
    """All of it comes first if the part is not there."""
    ends = (start + len(part) for start in range(len(whole)) if part and whole[start : start + len(part)] == part)
    end = next(ends, len(whole))
    return whole[:end], whole[end:]
