"""Where two templates give the model other ids."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tokcheck.model.display import escape, quote
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, Conversation
from tokcheck.runtimes.chat.prompts import LONGEST_PROMPT, adds_bos_in_chat, encode_rendering
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.runtime import Loaded

_CONTEXT = 16


class Difference(NamedTuple):
    conversation: Conversation
    notes: list[str]
    # The reference's template fails here, so nothing is known to be right.
    is_extension: bool = False
    # Only a leading BOS differs, and llama.cpp adds that itself.
    is_masked: bool = False


def differences(reference: Loaded, candidate: Loaded, expected: Rendered, found: Rendered) -> Iterator[Difference]:
    for name, conversation in CONVERSATIONS.items():
        wanted, got = expected.texts.get(name), found.texts.get(name)
        if wanted == got:
            continue
        if wanted is None:
            yield Difference(conversation, ["only the reference's template fails on it"], is_extension=True)
        elif got is None:
            failure = found.fatal or found.failures[name]
            yield Difference(conversation, [f"it fails here: {escape(failure.message)}"])
        elif not _same_ids(reference, wanted, got):
            bos = reference.text_of(reference.id_of("bos"))
            adds = adds_bos_in_chat(candidate)
            is_masked = (adds and wanted == bos + got and not got.startswith(bos)) or (
                adds_bos_in_chat(reference) and got == bos + wanted and not wanted.startswith(bos)
            )
            yield Difference(conversation, _excerpts(wanted, got), is_masked=is_masked)


def _same_ids(reference: Loaded, wanted: str, got: str) -> bool:
    if reference.obstacle or max(len(wanted), len(got)) > LONGEST_PROMPT:
        return False
    return encode_rendering(reference, wanted) == encode_rendering(reference, got)


def _excerpts(wanted: str, got: str) -> list[str]:
    places = range(min(len(wanted), len(got), LONGEST_PROMPT))
    start = max(next((i for i in places if wanted[i] != got[i]), len(places)) - _CONTEXT, 0)
    lead = "..." if start else ""
    return [f"reference: {quote(lead + wanted[start:], 80)}", f"here:      {quote(lead + got[start:], 80)}"]
