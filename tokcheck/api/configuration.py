"""Finds and reads `tokcheck.toml`, or `[tool.tokcheck]` in `pyproject.toml`."""

from __future__ import annotations

import difflib
import os
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast, get_args

from tokcheck.api.path_patterns import matches
from tokcheck.compare.catalog import rule_named
from tokcheck.knowledge.targets import parse_targets
from tokcheck.model.errors import ReadError, UsageError
from tokcheck.model.report import Severity
from tokcheck.model.targets import Target
from tokcheck.readers.text import read_text
from tokcheck.sources.local import FileBlob

T = TypeVar("T")
_OWN_FILE, _SHARED_FILE = "tokcheck.toml", "pyproject.toml"


class Exemption(NamedTuple):
    rule: str
    path: str | None = None
    reason: str = ""


@dataclass(frozen=True)
class Configuration:
    folder: str = ""  # where its path patterns start
    select: frozenset[str] = frozenset()
    require: frozenset[str] = frozenset()
    ignore: tuple[Exemption, ...] = ()
    severity: Mapping[str, Severity] = field(default_factory=dict)
    fail_on: Severity = "error"
    targets: tuple[Target, ...] = ()

    def exemption(self, rule: str, path: str) -> Exemption | None:
        about_rule = (item for item in self.ignore if item.rule == rule)
        return next((item for item in about_rule if item.path is None or matches(item.path, path, self.folder)), None)


def find_configuration() -> str | None:
    """Searches up from the working directory, not from the model: a download must not switch off its own checks."""
    try:
        start = Path.cwd()
    except OSError:
        return None
    for folder in (start, *start.parents):
        own, shared = str(folder / _OWN_FILE), str(folder / _SHARED_FILE)
        if os.path.lexists(own):
            return own
        if os.path.isfile(shared) and _mentions_tokcheck(shared) and _tool_table(_document(shared)) is not None:
            return shared
    return None


def read_configuration(file: str | os.PathLike[str]) -> Configuration:
    path = os.fsdecode(file)
    document = _document(path)
    table = _tool_table(document)
    if table is None and os.path.basename(path) == _SHARED_FILE:
        raise ReadError(path, "it has no [tool.tokcheck] table")
    try:
        return _configuration(document if table is None else table, os.path.dirname(os.path.abspath(path)))
    except UsageError as error:
        raise ReadError(path, str(error)) from None


def _mentions_tokcheck(path: str) -> bool:
    """Checked before parsing, so that a broken pyproject.toml of another project does not stop the run."""
    try:
        return b"tokcheck" in Path(path).read_bytes().replace(b"\0", b"")  # the zeros of UTF-16
    except OSError:
        return False


def _document(path: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return dict(tomllib.loads(read_text(FileBlob(path)).value))
    except (ValueError, RecursionError) as error:
        raise ReadError(path, f"invalid TOML: {error}") from None


def _tool_table(document: dict[str, Any]) -> Any:
    tools = document.get("tool")
    return tools.get("tokcheck") if isinstance(tools, dict) else None


def _configuration(value: Any, folder: str) -> Configuration:
    table = _typed(value, dict, "tool.tokcheck", "a table")
    _refuse_unknown(table, ("select", "ignore", "require", "severity", "fail-on", "for"), "")
    severities = _typed(table.get("severity", {}), dict, "severity", 'a table such as {RULE = "error"}')
    return Configuration(
        folder,
        select=frozenset(_rule(name, "select") for name in _items(table, "select")),
        require=frozenset(_rule(name, "require") for name in _items(table, "require")),
        ignore=tuple(map(_exemption, _items(table, "ignore"))),
        severity={_rule(name, "severity"): _severity(level, f"severity.{name}") for name, level in severities.items()},
        fail_on=_severity(table.get("fail-on", "error"), "fail-on"),
        targets=parse_targets(_typed(it, str, "each entry of for", "a runtime") for it in _items(table, "for")),
    )


def _exemption(item: Any) -> Exemption:
    if not isinstance(item, dict):
        return Exemption(_rule(item, "ignore"))
    _refuse_unknown(item, ("rule", "path", "reason"), " in ignore")
    if "rule" not in item:
        raise UsageError("an entry of ignore names no rule")
    for key, value in item.items():
        _typed(value, str, f"ignore.{key}", "a string")
    if item.get("path") == "":
        raise UsageError("ignore.path is empty; leave it out to mean every path")
    return Exemption(_rule(item["rule"], "ignore"), item.get("path"), item.get("reason", ""))


def _refuse_unknown(table: Mapping[str, Any], known: Collection[str], place: str) -> None:
    for key in table:
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            raise UsageError(f"unknown key {key!r}{place}; {hint}")


def _items(table: Mapping[str, Any], key: str) -> list[Any]:
    return _typed(table.get(key, []), list, key, "a list")


def _rule(name: Any, key: str) -> str:
    return rule_named(_typed(name, str, f"each entry of {key}", "a rule name")).name


def _severity(level: Any, key: str) -> Severity:
    if level not in get_args(Severity):
        raise UsageError(f"{key} must be error, warning or note, not {level!r}")
    return cast(Severity, level)


def _typed(value: Any, kind: type[T], key: str, expected: str) -> T:
    if not isinstance(value, kind):
        raise UsageError(f"{key} must be {expected}, not {value!r}")
    return value
