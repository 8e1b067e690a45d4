"""`guard` checks a model inside its converter. `run_guarded` adds that check to an unmodified converter script."""

from __future__ import annotations

import functools
import os
import runpy
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tokcheck.api.boundary import ReportOptions, public
from tokcheck.api.checker import Checker, failing_if_unchecked, merged
from tokcheck.api.inputs import open_model
from tokcheck.api.selection import Selection
from tokcheck.fix.storage.gguf import update_writer
from tokcheck.model.errors import ReadError, TokcheckError, UsageError
from tokcheck.model.report import CheckError, Failure, FixReport, Report, WriterFixReport
from tokcheck.model.run import Run
from tokcheck.readers.live import is_gguf_writer

if TYPE_CHECKING:
    from typing_extensions import Unpack

_METHOD = "write_header_to_file"


@public
def guard(
    writer: object,
    reference: object = None,
    *,
    fix: bool = False,
    **options: Unpack[ReportOptions],
) -> Report:
    """Checks a `gguf.GGUFWriter` at once, so call it just before `write_header_to_file`.

    With `fix`, the safe edits go into the writer's metadata first. Raises `CheckError` unless the report is `ok`.

    >>> import gguf
    >>> writer = gguf.GGUFWriter("model.gguf", "llama")
    >>> tokcheck.guard(writer)  # it has been given no tokenizer
    Traceback (most recent call last):
    tokcheck.model.report.CheckError: tokcheck found 1 problem:
    ...
    """
    if not is_gguf_writer(writer):
        raise UsageError(f"guard needs a gguf.GGUFWriter, and got a {type(writer).__name__}")
    checker = Checker(
        Selection.of(**options),
        run := Run(),
        None if reference is None else open_model(reference, run),
    )
    model = open_model(writer)
    report: Report
    objection = checker.objection(model) if fix else None
    if objection is not None:
        report = FixReport(**vars(objection))
    elif fix:
        plan = checker.plan(model, unsafe=False)
        update_writer(writer, model.artifact, plan.edited.artifact)
        after = checker.report(open_model(writer) if plan.changes else model)
        report = WriterFixReport(**vars(after), edits=plan.changes)
    else:
        report = checker.report(model)
    # A converter may also write a projector or an adapter, and must not be stopped for that.
    report = failing_if_unchecked(report, checker.selection.select) if report.checked else report
    report.raise_for_errors()
    return report


class _Stopped(BaseException):
    """Not an `Exception`, so that a converter's own error handling does not carry on past it."""


def run_guarded(script: str, arguments: Sequence[str], hook: Callable[[Any], Report]) -> Report:
    """Runs the script in this interpreter, and calls `hook` whenever a GGUF writer is about to write its header."""
    path = script if os.path.isfile(script) else shutil.which(script)
    if path is None:
        raise ReadError(script, "no such script")
    if os.path.basename(path).lower().startswith("python") and not path.endswith(".py"):
        raise ReadError(script, "name the converter's script itself; it runs in tokcheck's own Python")
    reports: list[Report] = []

    def before_header(writer: Any) -> None:
        try:
            reports.append(hook(writer))
            return
        except CheckError as error:
            reports.append(error.report)
        except TokcheckError as error:
            reports.append(_failure(script, str(error)))
        raise _Stopped

    with _hooked(before_header):
        problem = _run(path, arguments)
    if problem is None and not reports:
        problem = "the script wrote no GGUF through gguf.GGUFWriter, so nothing was checked"
    return failing_if_unchecked(merged([*reports, *([_failure(script, problem)] if problem else [])]))


def _failure(script: str, message: str) -> Report:
    return Report(errors=(Failure(path=script, message=message),))


def _run(path: str, arguments: Sequence[str]) -> str | None:
    """Returns why the script failed, if it did."""
    saved = sys.argv, list(sys.path)
    sys.argv = [path, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    try:
        runpy.run_path(path, run_name="__main__")
    except _Stopped:
        return None
    except SystemExit as stop:
        return f"the script exited with {stop.code}" if stop.code else None
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)  # the traceback that Python would have printed
        return f"the script failed: {type(error).__name__}: {error}"
    finally:
        sys.argv, sys.path[:] = saved
    return None


@contextmanager
def _hooked(before_header: Callable[[Any], None]) -> Iterator[None]:
    """A converter puts its own copy of `gguf` on the path, so the class is patched when that is imported."""
    originals: dict[Any, Any] = {}

    def patch(module: ModuleType) -> None:
        writer_class: Any = vars(module).get("GGUFWriter")
        if writer_class not in originals and hasattr(writer_class, _METHOD):
            originals[writer_class] = getattr(writer_class, _METHOD)
            setattr(writer_class, _METHOD, _wrapped(originals[writer_class], before_header))

    finder = _Finder(patch)
    sys.meta_path.insert(0, finder)
    for module in [module for name, module in sys.modules.items() if module and _may_define_writer(name)]:
        patch(module)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for writer_class, original in originals.items():
            setattr(writer_class, _METHOD, original)


def _wrapped(original: Any, before_header: Callable[[Any], None]) -> Any:
    @functools.wraps(original)
    def write_header(writer: Any, path: Any = None) -> Any:
        if path is not None and getattr(writer, "path", path) is None:
            writer.path = path  # the method is about to do the same, and findings should name the file
        before_header(writer)
        return original(writer) if path is None else original(writer, path)

    return write_header


def _may_define_writer(module_name: str) -> bool:
    return module_name.rpartition(".")[2] in ("gguf", "gguf_writer")


class _Finder(MetaPathFinder):
    def __init__(self, patch: Callable[[ModuleType], None]) -> None:
        self._patch = patch

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not _may_define_writer(name):
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _PatchingLoader(spec.loader, self._patch)
        return spec


class _PatchingLoader(Loader):
    def __init__(self, inner: Loader, patch: Callable[[ModuleType], None]) -> None:
        self._inner, self._patch = inner, patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def exec_module(self, module: ModuleType) -> None:
        self._inner.exec_module(module)
        self._patch(module)
