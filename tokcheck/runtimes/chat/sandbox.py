"""The child's side of rendering: one template over all conversations, within the limits."""

from __future__ import annotations

import contextlib
import random
import signal
import sys
import time
from collections.abc import Mapping
from dataclasses import replace

from jinja2 import Template, TemplateSyntaxError
from jinja2.exceptions import SecurityError

from tokcheck.model.display import shorten
from tokcheck.model.limits import MAX_RENDER_BYTES, MAX_RENDER_SECONDS, MIB
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, Conversation
from tokcheck.runtimes.chat.environment import DeclinedError, Sandbox, internals_in
from tokcheck.runtimes.chat.results import Failure, FailureKind, Rendered

_MOST_MEMORY = 512 * MIB
_LONGEST_MESSAGE = 200


class _TooLongError(Exception):
    pass


_RUNAWAYS = {
    MemoryError: f"needs more than {_MOST_MEMORY // MIB} MiB of memory",
    RecursionError: "recurses or nests too deeply",
    OverflowError: "asks for a range or a value that is too big",
    _TooLongError: f"writes more than {MAX_RENDER_BYTES // MIB} MiB",
}


class Renderer:
    def __init__(self) -> None:
        if sys.platform != "win32":
            import resource

            signal.signal(signal.SIGPROF, signal.SIG_DFL)
            with contextlib.suppress(ValueError, OSError):  # a lower cap is in force, or the system has none
                resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))

    def ready(self) -> None:
        """Lets the parent wait for the start apart from the rendering."""

    def render(self, source: str, tokens: Mapping[str, str], with_tools: bool) -> Rendered:
        started, sandbox = time.process_time(), Sandbox()
        _die_after(MAX_RENDER_SECONDS)
        try:
            tree = sandbox.parse(source)
            sandbox.reached += internals_in(tree)
            rendered = _render_either_way(sandbox.from_string(tree), tokens, with_tools)
        except TemplateSyntaxError as error:
            rendered = Rendered(fatal=_failure("syntax", f"line {error.lineno}: {error.message}"))
        except tuple(_RUNAWAYS) as error:
            reason = next(reason for kind, reason in _RUNAWAYS.items() if isinstance(error, kind))
            rendered = Rendered(fatal=Failure("runaway", reason))
        except Exception as error:  # Python itself refuses some of the code that Jinja makes
            rendered = Rendered(fatal=_failure("syntax", str(error)))
        finally:
            _die_after(0)
        internals = tuple(shorten(name) for name in dict.fromkeys(sandbox.reached))
        return replace(rendered, internals=internals, seconds=time.process_time() - started)


def _die_after(seconds: float) -> None:
    """Counts processor time, so that a busy machine condemns no template. The signal stops native code too."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)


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
        except tuple(_RUNAWAYS):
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
