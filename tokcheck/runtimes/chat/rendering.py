"""Renders a model's templates in a child process, and remembers the results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache

from tokcheck.model.errors import UnsupportedError
from tokcheck.model.limits import MAX_RENDER_SECONDS, MAX_TEXT_BYTES, MIB
from tokcheck.runtimes.chat.results import RENDER_ALLOWANCE, Failure, Rendered
from tokcheck.runtimes.chat.templates import TOOL_TEMPLATE, is_built_in, sources, special_tokens
from tokcheck.runtimes.child.worker import Remote, WorkerDiedError
from tokcheck.runtimes.runtime import Model

_MOST_TEMPLATES = 64
_REMEMBERED = 2 * _MOST_TEMPLATES


def warm_up(model: Model) -> None:
    """Starts the child, if there is anything to render, while this process reads on."""
    if any(not is_built_in(model, name) for name in sources(model)):
        _renderer()


def render(model: Model, name: str, tokens: Mapping[str, str] | None = None) -> Rendered:
    """`tokens` stands in for the model's own special tokens."""
    source = sources(model)[name]
    if is_built_in(model, name):
        raise UnsupportedError(f"the chat template is llama.cpp's built-in format `{source}`, which is not rendered")
    if len(source.encode("utf-8", "replace")) > MAX_TEXT_BYTES:
        return Rendered(fatal=Failure("runaway", f"is longer than {MAX_TEXT_BYTES // MIB} MiB"))
    known = _renderings_of(source)
    tokens = special_tokens(model) if tokens is None else tokens
    # Leaving out what the template never mentions lets a folder and its GGUFs share one rendering.
    used = {variable: text for variable, text in tokens.items() if variable in source}
    key = (name == TOOL_TEMPLATE, *sorted(used.items()))
    if key not in known:
        hopeless = (rendered for rendered in known.values() if rendered.fatal)
        known[key] = next(hopeless, None) or _render_in_child(source, used, name == TOOL_TEMPLATE)
    return known[key]


def render_each(model: Model, tokens: Mapping[str, str] | None = None) -> Iterator[tuple[str, Rendered]]:
    """Every Jinja template. They share one allowance of time, however many there are."""
    spent = 0.0
    for place, name in enumerate(name for name in sources(model) if not is_built_in(model, name)):
        if spent >= MAX_RENDER_SECONDS or place >= _MOST_TEMPLATES:
            raise UnsupportedError("the chat templates are too many or too slow to render them all")
        rendered = render(model, name, tokens)
        spent += rendered.seconds
        yield name, rendered


@lru_cache(_REMEMBERED)
def _renderings_of(source: str) -> dict[tuple[object, ...], Rendered]:
    return {}


@cache
def _renderer() -> Remote:
    return Remote("template", "tokcheck.runtimes.chat.sandbox:Renderer")


def _render_in_child(source: str, tokens: Mapping[str, str], with_tools: bool) -> Rendered:
    try:
        rendered: Rendered = _renderer().call("render", source, tokens, with_tools, allowance=RENDER_ALLOWANCE)
    except WorkerDiedError as error:
        reason = f"does not finish within {MAX_RENDER_SECONDS:g} s" if error.timed_out else "makes Python crash"
        return Rendered(fatal=Failure("runaway", reason), seconds=MAX_RENDER_SECONDS)
    return rendered
