"""Renders templates in a child process, and remembers the results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache

from tokcheck.model.limits import MAX_RENDER_SECONDS, MAX_TEXT_BYTES, MIB
from tokcheck.runtimes.chat.conversations import QUESTION, Conversation
from tokcheck.runtimes.chat.results import RENDER_ALLOWANCE, Rendered, RenderFailure
from tokcheck.runtimes.child.worker import Remote, WorkerDiedError

_REMEMBERED = 128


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


def in_parts_if_needed(
    rendered: Rendered, source: str, tokens: Mapping[str, str], conversations: Sequence[Conversation]
) -> Rendered:
    """The templates of vision models may take content only as a list of parts, and servers then make it one."""
    if QUESTION in rendered.texts.get("question", "") or QUESTION not in rendered.texts.get("parts", ""):
        return rendered
    again = render_template(source, tokens, [it.in_parts() for it in conversations])
    return replace(again, given_text=rendered, seconds=again.seconds + rendered.seconds)


@lru_cache(_REMEMBERED)
def _renderings_of(source: str) -> dict[tuple[object, ...], Rendered]:
    return {}


@cache
def _renderer() -> Remote:
    return Remote("template", "tokcheck.runtimes.chat.sandbox:Renderer")


def _render_in_child(source: str, tokens: Mapping[str, str], conversations: Sequence[Conversation]) -> Rendered:
    try:
        rendered: Rendered = _renderer().call("render", source, tokens, conversations, allowance=RENDER_ALLOWANCE)
    except WorkerDiedError as error:
        reason = f"does not finish within {MAX_RENDER_SECONDS:g} s" if error.timed_out else "makes Python crash"
        return Rendered(fatal=RenderFailure("runaway", reason), seconds=MAX_RENDER_SECONDS)
    return rendered
