"""Jinja as transformers sets it up. Only the child process imports this."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

# Fixed, so that two renderings can be compared.
TODAY = datetime(2025, 3, 14, 9, 26, 53)
_INTERNAL = re.compile(r"__\w+__|gi_frame|gi_code|f_globals|f_builtins")
_FILE_TAGS = (nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)


class DeclinedError(TemplateError):
    """The template called `raise_exception`."""


class Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols])
        self.filters["tojson"] = _to_json
        self.globals.update(raise_exception=_decline, strftime_now=TODAY.strftime, namespace=_PublicNamespace)
        self.globals["dict"] = _DictMaker()
        self.reached: list[str] = []

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Sees the names that are put together while rendering."""
        if _INTERNAL.fullmatch(attr) and attr not in self.reached:
            self.reached.append(attr)
        return super().is_safe_attribute(obj, attr, value)


def internals_in(tree: nodes.Template) -> Iterator[str]:
    """Also covers the branches that no conversation of ours takes."""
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
        return caller()


class _DictMaker:
    """The class itself would lend out methods such as `update`, which change what they are given."""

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
