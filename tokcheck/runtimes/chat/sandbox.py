"""The child's side of rendering: one template over all conversations, within the limits."""

from __future__ import annotations

import random
import time
from collections.abc import Mapping
from dataclasses import replace

from jinja2 import Template, TemplateSyntaxError
from jinja2.exceptions import SecurityError

from tokcheck.model.display import shorten
from tokcheck.model.errors import WorkerError
from tokcheck.model.limits import MAX_RENDER_BYTES, MIB
from tokcheck.runtimes.allowance import is_memory_short
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, Conversation
from tokcheck.runtimes.chat.environment import DeclinedError, Sandbox, internals_in
from tokcheck.runtimes.chat.results import RENDER_ALLOWANCE, RENDER_MEMORY, Failure, FailureKind, Rendered

_LONGEST_MESSAGE = 200
_SOUND_TEMPLATE = "{% for message in messages %}{{ message.role | trim }}{{ message | tojson }}{% endfor %}"


class _TooLongError(Exception):
    pass


class _NotCompiledError(Exception):
    pass


_RUNAWAYS = {
    MemoryError: f"needs more than {RENDER_MEMORY // MIB} MiB of memory",
    RecursionError: "recurses or nests too deeply",
    OverflowError: "asks for a range or a value that is too big",
    _TooLongError: f"writes more than {MAX_RENDER_BYTES // MIB} MiB",
}


class Renderer:
    def __init__(self) -> None:
        self._is_memory_short = is_memory_short(RENDER_ALLOWANCE)
        # An exception during rendering is blamed on the template, so first make sure that the sandbox itself works.
        rendered = self.render(_SOUND_TEMPLATE, {}, False)
        if failure := rendered.fatal or next(iter(rendered.failures.values()), None):
            raise WorkerError(f"the installed Jinja fails on a template that is known to be sound: {failure.message}")

    def render(self, source: str, tokens: Mapping[str, str], with_tools: bool) -> Rendered:
        started, sandbox = time.process_time(), Sandbox()
        try:
            rendered = _render_either_way(_compile(sandbox, source), tokens, with_tools)
        except _NotCompiledError as error:
            rendered = Rendered(fatal=_failure("syntax", str(error)))
        except tuple(_RUNAWAYS) as error:
            if isinstance(error, MemoryError) and self._is_memory_short:
                raise WorkerError("this process's memory limit is too low to render the chat template") from None
            reason = next(reason for kind, reason in _RUNAWAYS.items() if isinstance(error, kind))
            rendered = Rendered(fatal=Failure("runaway", reason))
        internals = tuple(shorten(name) for name in dict.fromkeys(sandbox.reached))
        return replace(rendered, internals=internals, seconds=time.process_time() - started)


def _compile(sandbox: Sandbox, source: str) -> Template:
    try:
        tree = sandbox.parse(source)
        sandbox.reached += internals_in(tree)
        return sandbox.from_string(tree)
    except TemplateSyntaxError as error:
        raise _NotCompiledError(f"line {error.lineno}: {error.message}") from None
    except (*_RUNAWAYS, ImportError):
        raise
    except Exception as error:  # Python itself refuses some of the code that Jinja makes
        raise _NotCompiledError(str(error)) from None


def _render_either_way(template: Template, tokens: Mapping[str, str], with_tools: bool) -> Rendered:
    rendered = _render_all(template, tokens, with_tools)
    if "question" in rendered.failures and "tools" in rendered.texts:
        return replace(_render_all(template, tokens, True), needs_tools=True)
    return rendered


def _render_all(template: Template, tokens: Mapping[str, str], with_tools: bool) -> Rendered:
    texts: dict[str, str] = {}
    failures: dict[str, Failure] = {}
    for name, conversation in CONVERSATIONS.items():
        room = MAX_RENDER_BYTES - sum(map(len, texts.values()))
        try:
            texts[name] = _render_one(template, conversation.with_tools() if with_tools else conversation, tokens, room)
        except (*_RUNAWAYS, ImportError):
            raise
        except DeclinedError as error:
            failures[name] = _failure("declined", str(error))
        except Exception as error:
            failures[name] = _failure("forbidden" if isinstance(error, SecurityError) else "crashed", str(error))
    return Rendered(texts, failures)


def _render_one(template: Template, conversation: Conversation, tokens: Mapping[str, str], room: int) -> str:
    random.seed(0)  # for Jinja's `random` and `lipsum`
    pieces = []
    for piece in template.generate({**tokens, **conversation.variables}):
        room -= len(piece)
        if room < 0:
            raise _TooLongError
        pieces.append(piece)
    return "".join(pieces)


def _failure(kind: FailureKind, message: str) -> Failure:
    return Failure(kind, shorten(message, _LONGEST_MESSAGE))
