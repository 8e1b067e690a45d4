"""The Jinja sandbox, set up as transformers does it. It runs in a child process, within time and memory limits."""

from __future__ import annotations

import json
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from tokcheck.model.display import shorten
from tokcheck.model.errors import WorkerError
from tokcheck.model.limits import MAX_RENDER_BYTES, MIB
from tokcheck.runtimes.chat.content_loops import loops_over_content
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, Conversation
from tokcheck.runtimes.chat.results import RENDER_ALLOWANCE, RENDER_MEMORY, TODAY, FailureKind, Rendered, RenderFailure
from tokcheck.runtimes.child.server import is_memory_short

_LONGEST_MESSAGE = 200
_SOUND_TEMPLATE = "{% for message in messages %}{{ message.role | trim }}{{ message | tojson }}{% endfor %}"

_INTERNAL = re.compile(r"__\w+__|gi_frame|gi_code|f_globals|f_builtins")
_FILE_TAGS = (nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)


class DeclinedError(TemplateError):
    """The template called `raise_exception`."""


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
        rendered = self.render(_SOUND_TEMPLATE, {}, [CONVERSATIONS["turns"]])
        if failure := rendered.fatal or next(iter(rendered.failures.values()), None):
            raise WorkerError(f"the installed Jinja fails on a template that is known to be sound: {failure.message}")

    def render(self, source: str, tokens: Mapping[str, str], conversations: Sequence[Conversation]) -> Rendered:
        started, compiled = time.process_time(), _compiled(source)
        compiled.sandbox.reached.clear()
        try:
            rendered = _render_with_tools_if_needed(compiled.template, tokens, conversations)
        except _NotCompiledError as error:
            rendered = Rendered(fatal=_failure("syntax", str(error)))
        except tuple(_RUNAWAYS) as error:
            if isinstance(error, MemoryError) and self._is_memory_short:
                raise WorkerError("this process's memory limit is too low to render the chat template") from None
            reason = next(reason for kind, reason in _RUNAWAYS.items() if isinstance(error, kind))
            rendered = Rendered(fatal=RenderFailure("runaway", reason))
        return replace(
            rendered,
            internals=tuple(map(shorten, dict.fromkeys([*compiled.internals, *compiled.sandbox.reached]))),
            loops_over_content=compiled.loops_over_content,
            seconds=time.process_time() - started,
        )


class _Compiled:
    """Compiling takes longer than rendering all the conversations, so the last few templates are kept."""

    def __init__(self, source: str) -> None:
        self._source, self.sandbox = source, Sandbox()
        self.internals: list[str] = []
        self.loops_over_content = False

    @cached_property
    def template(self) -> Template:
        try:
            tree = self.sandbox.parse(self._source)
            self.internals = list(internals_in(tree))
            self.loops_over_content = loops_over_content(self._source, tree)
            template = self.sandbox.from_string(tree)
        except TemplateSyntaxError as error:
            raise _NotCompiledError(f"line {error.lineno}: {error.message}") from None
        except (*_RUNAWAYS, ImportError):
            raise
        except Exception as error:  # Python itself refuses some of the code that Jinja makes
            raise _NotCompiledError(str(error)) from None
        self.internals += self.sandbox.reached  # Jinja works out constant expressions as it compiles
        return template


_compiled = lru_cache(4)(_Compiled)


def _render_with_tools_if_needed(
    template: Template, tokens: Mapping[str, str], conversations: Sequence[Conversation]
) -> Rendered:
    rendered = _render_all(template, tokens, conversations)
    if "question" in rendered.failures and "tools" in rendered.texts:
        return replace(_render_all(template, tokens, [it.with_tools() for it in conversations]), needs_tools=True)
    return rendered


def _render_all(template: Template, tokens: Mapping[str, str], conversations: Sequence[Conversation]) -> Rendered:
    texts: dict[str, str] = {}
    failures: dict[str, RenderFailure] = {}
    for conversation in conversations:
        name = conversation.name
        room = MAX_RENDER_BYTES - sum(map(len, texts.values()))
        try:
            texts[name] = _render_one(template, conversation, tokens, room)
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
    clock = {"strftime_now": conversation.now.strftime} if conversation.now else {}
    variables = conversation.variables
    if not conversation.keeps_nulls:
        variables["messages"] = tidied(variables["messages"])
    for piece in template.generate({**tokens, **clock, **variables}):
        room -= len(piece)
        if room < 0:
            raise _TooLongError
        pieces.append(piece)
    return "".join(pieces)


def tidied(messages: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """transformers 5 leaves out a message's null fields, and offers its reasoning under both names in use."""
    results = [{name: value for name, value in message.items() if value is not None} for message in messages]
    for message in results:
        for name in [name for name in ("reasoning_content", "thinking", "reasoning") if name in message][:1]:
            message["reasoning_content"] = message[name]
            message.setdefault("thinking", message[name])
    return results


def _failure(kind: FailureKind, message: str) -> RenderFailure:
    return RenderFailure(kind, shorten(message, _LONGEST_MESSAGE))


class Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols])
        self.filters["tojson"] = _to_json
        self.globals.update(raise_exception=_decline, strftime_now=TODAY.strftime, namespace=_PublicNamespace)
        self.globals["dict"] = _DictMaker()
        self.reached: list[str] = []
        # Is told the text of each `{% generation %}` block, before that text is written.
        self.on_generation: Callable[[str], None] = lambda _: None

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Records internal attributes whose names are computed while rendering, which `internals_in` cannot see."""
        if _INTERNAL.fullmatch(attr) and attr not in self.reached:
            self.reached.append(attr)
        return super().is_safe_attribute(obj, attr, value)


def internals_in(tree: nodes.Template) -> Iterator[str]:
    """The Python internals and files that a template refers to, even in branches that no conversation takes."""
    names = [node.attr for node in tree.find_all(nodes.Getattr)]
    keys = [node.arg for node in tree.find_all(nodes.Getitem)]
    for node in tree.find_all(nodes.Filter):
        if node.name in ("attr", "map"):
            keys += [*node.args, *(keyword.value for keyword in node.kwargs)]
    names += [part for key in keys if isinstance(key, nodes.Const) for part in str(key.value).split(".")]
    yield from filter(_INTERNAL.fullmatch, names)
    if any(isinstance(node, _FILE_TAGS) for node in tree.find_all(nodes.Stmt)):
        yield "other files"


class _GenerationTag(Extension):
    """Marks the assistant's text for training, and changes no output."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_body"), [], [], body, lineno=line)

    def _body(self, caller: Callable[[], str]) -> str:
        text = caller()
        assert isinstance(self.environment, Sandbox)
        self.environment.on_generation(text)
        return text


class _DictMaker:
    """Stands in for `dict`. The real class would expose `dict.update`, with which a template could change its input."""

    def __call__(self, /, *pairs: Any, **values: Any) -> dict[Any, Any]:
        return dict(*pairs, **values)

    def fromkeys(self, keys: Any, value: Any = None) -> dict[Any, Any]:
        return dict.fromkeys(keys, value)


class _PublicNamespace(Namespace):
    def __init__(self, /, *pairs: Any, **values: Any) -> None:
        Namespace.__init__(self)
        for name, value in dict(*pairs, **values).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"transformers 5 refuses the namespace attribute {name!r}")
        Namespace.__setitem__(self, name, value)


def _decline(message: Any) -> NoReturn:
    raise DeclinedError(str(message))


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
