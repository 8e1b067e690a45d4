"""What every public function shares: one type of error, the options about a report, and how a report prints."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypedDict, TypeVar

from tokcheck.model.errors import TokcheckError, internal_error
from tokcheck.model.report import Report, Severity

P = ParamSpec("P")
T = TypeVar("T")


RuleNames = str | Iterable[str]
OptionalPath = str | os.PathLike[str] | None


class ReportOptions(TypedDict, total=False):
    """Which findings count. Every function that judges a model takes these."""

    select: RuleNames
    ignore: RuleNames
    require: RuleNames
    fail_on: Severity | None
    config: OptionalPath
    baseline: OptionalPath
    targets: str | Iterable[str]


_DEFAULTS: dict[str, Any] = dict.fromkeys(ReportOptions.__annotations__) | dict.fromkeys(
    ("select", "ignore", "require", "targets"), ()
)


class _Printer:
    """Imports the renderers only when a report is shown."""

    def as_text(self, report: Report) -> str:
        from tokcheck.report.for_python import as_text

        return as_text(report)

    def as_html(self, report: Report) -> str:
        from tokcheck.report.for_python import as_notebook_html

        return as_notebook_html(report)


Report.printer = _Printer()


def _spelling_out_options(function: Callable[..., Any]) -> inspect.Signature:
    """So that `help` lists each of the `ReportOptions`, where the function takes them as `**options`."""
    signature = inspect.signature(function)
    own = [it for it in signature.parameters.values() if it.kind is not it.VAR_KEYWORD]
    if len(own) == len(signature.parameters):
        return signature
    shared = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=it) for name, it in _DEFAULTS.items()]
    return signature.replace(parameters=[*own, *shared])


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Turns any other exception into a `TokcheckError`, so that callers have one type to catch."""

    @functools.wraps(function)
    def guarded(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return function(*arguments, **options)
        except TokcheckError:
            raise
        except MemoryError as error:
            raise TokcheckError("out of memory") from error
        except Exception as error:
            raise internal_error(error) from error

    vars(guarded)["__signature__"] = _spelling_out_options(function)
    return guarded
