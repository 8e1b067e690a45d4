"""Renders templates in a child process, and remembers the results."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from tokcheck.model.errors import UnsupportedError
from tokcheck.model.limits import MAX_RENDER_SECONDS, MAX_TEXT_BYTES, MIB
from tokcheck.runtimes.chat.conversations import QUESTION, Conversation
from tokcheck.runtimes.chat.results import RENDER_ALLOWANCE, RENDER_MEMORY, Rendered, RenderedRow, RenderFailure
from tokcheck.runtimes.child.server import Allowance
from tokcheck.runtimes.child.worker import Remote, WorkerDiedError
from tokcheck.runtimes.results import Failed

_REMEMBERED = 128
_SECONDS_A_MESSAGE = 0.01
_GENERATION_TAG = re.compile(r"\{%-?\s*generation\s*-?%\}")


def start_renderer() -> None:
    _renderer()


def render_template(source: str, tokens: Mapping[str, str], conversations: Sequence[Conversation]) -> Rendered:
    """Renders as transformers does. `tokens` holds the variables such as `bos_token`."""
    if len(source.encode("utf-8", "replace")) > MAX_TEXT_BYTES:
        return Rendered(fatal=RenderFailure("runaway", f"is longer than {MAX_TEXT_BYTES // MIB} MiB"))
    known = {} if any(it.is_from_corpus for it in conversations) else _renderings_of(source)
    # Leaving out what the template never mentions lets a folder and its GGUFs share one rendering.
    used = {variable: text for variable, text in tokens.items() if variable in source}
    key = (repr(conversations), *sorted(used.items()))
    if key not in known:
        hopeless = (rendered for rendered in known.values() if rendered.fatal)
        known[key] = next(hopeless, None) or _render_in_child(source, used, conversations)
    return known[key]


def takes_only_parts(rendered: Rendered) -> bool:
    return QUESTION not in rendered.texts.get("question", "") and QUESTION in rendered.texts.get("parts", "")


def in_parts_if_needed(
    rendered: Rendered, source: str, tokens: Mapping[str, str], conversations: Sequence[Conversation]
) -> Rendered:
    """The templates of vision models may take content only as a list of parts, and servers then make it one."""
    if not takes_only_parts(rendered):
        return rendered
    again = render_template(source, tokens, [it.in_parts() for it in conversations])
    return replace(again, given_text=rendered, seconds=again.seconds + rendered.seconds)


@lru_cache(_REMEMBERED)
def _renderings_of(source: str) -> dict[tuple[object, ...], Rendered]:
    return {}


@cache
def _renderer() -> Remote:
    return Remote("template", "tokcheck.runtimes.chat.sandbox:Renderer")


class RowTemplates:
    """A model's templates by name, compiled once for any number of rows."""

    def __init__(self, sources: Mapping[str, str], tokens: Mapping[str, str]) -> None:
        self._renderer = Remote("template", "tokcheck.runtimes.chat.row_renderer:RowRenderer", sources, tokens)

    def render(self, requests: Sequence[tuple[str, Mapping[str, Any]]]) -> list[RenderedRow | Failed]:
        """Each request is a template's name and its variables."""
        messages = sum(len(variables["messages"]) for _, variables in requests)
        allowance = Allowance(MAX_RENDER_SECONDS + _SECONDS_A_MESSAGE * messages, RENDER_MEMORY)
        try:
            return list(self._renderer.call("render", requests, allowance=allowance)) if requests else []
        except WorkerDiedError:
            raise UnsupportedError("the chat template does not finish on these rows") from None


def has_generation_marks(source: str) -> bool:
    return _GENERATION_TAG.search(source) is not None


def _render_in_child(source: str, tokens: Mapping[str, str], conversations: Sequence[Conversation]) -> Rendered:
    try:
        rendered: Rendered = _renderer().call("render", source, tokens, conversations, allowance=RENDER_ALLOWANCE)
    except WorkerDiedError as error:
        reason = f"does not finish within {MAX_RENDER_SECONDS:g} s" if error.timed_out else "makes Python crash"
        return Rendered(fatal=RenderFailure("runaway", reason), seconds=MAX_RENDER_SECONDS)
    return rendered
