"""`fix`, `set`, which writes in the same way, and `undo`, which takes the same names as `fix --in-place`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from tokcheck.api.boundary import ReportOptions, public
from tokcheck.api.checker import Checker, failing_if_unchecked, merged, report_on_each
from tokcheck.api.destination import Destination
from tokcheck.api.fix_commands import with_fix_commands
from tokcheck.api.inputs import open_model
from tokcheck.api.leads import SuggestedComparisons
from tokcheck.api.release import expand
from tokcheck.api.selection import Selection, hidden_once
from tokcheck.api.training import clean_data, training_data
from tokcheck.fix.assignments import value_files
from tokcheck.fix.plan import Plan, plan_assignments
from tokcheck.fix.storage import in_place as storage
from tokcheck.fix.storage import journal, refusals
from tokcheck.fix.storage.gguf import update_writer
from tokcheck.model.artifact import Format
from tokcheck.model.display import count, listing
from tokcheck.model.errors import UsageError, WriteError
from tokcheck.model.progress import Display, silent
from tokcheck.model.report import Failure, FixReport, Report
from tokcheck.model.run import Run
from tokcheck.readers.live import is_gguf_writer
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.servers.address import is_address
from tokcheck.sources.interrupted import UNDO_SUFFIX, undo_path

if TYPE_CHECKING:
    from typing_extensions import Unpack


@public
def fix(
    source: object,
    *more: object,
    reference: object = None,
    base: bool = False,
    output: str | os.PathLike[str] | None = None,
    in_place: bool = False,
    unsafe: bool = False,
    data: str | os.PathLike[str] | None = None,
    data_field: str | None = None,
    max_length: int | None = None,
    assistant_only: bool = False,
    _progress: Display = silent,
    **options: Unpack[ReportOptions],
) -> FixReport:
    """Applies the findings' edits. With neither `output` nor `in_place` it only plans them.

    The report describes what is on disk afterwards. With `data`, the model is left alone, and `output` is a cleaned
    copy of that training set.

    >>> report = tokcheck.fix("fixtures/bpe-faulty.gguf", reference="fixtures/bpe", output="fixed.gguf", unsafe=True)
    >>> report.ok, report.written
    (True, ('fixed.gguf',))
    """
    _refuse_servers(source, *more, reference)
    training = training_data(data, data_field, max_length)
    if training and (more or reference is not None or in_place):
        raise UsageError("--data takes one model and no --from, and never changes its input: name the copy with -o")
    # Read every layer before rewriting tensors: a sample could be wrong.
    run = Run(
        is_ancestor=base,
        every_layer=unsafe and not training,
        data=training,
        assistant_only=assistant_only,
        progress=_progress,
    )
    selection = Selection.of(**options)
    checker = Checker(selection, run, None if reference is None else open_model(reference, run))
    plan, also_read = partial(checker.plan, unsafe=unsafe), (reference, options.get("config"), options.get("baseline"))
    if training:
        report = clean_data(checker, open_model(source, run), (source, *also_read), output, unsafe)
    else:
        report = _edit_each((source, *more), also_read, output, in_place, checker, plan, unsafe)
    return with_fix_commands(failing_if_unchecked(report, checker.selection.select), checker, options)


@public
def set_values(
    source: object,
    *assignments: str,
    output: str | os.PathLike[str] | None = None,
    in_place: bool = False,
    _progress: Display = silent,
    **options: Unpack[ReportOptions],
) -> FixReport:
    """Changes values by hand. Each assignment is `KEY=VALUE`, as `tokcheck set --help` lists them.

    Raises `TokcheckError` if the result would not load. With neither `output` nor `in_place` it only plans.

    >>> report = tokcheck.set_values("fixtures/bpe.gguf", "general.name=Ferry", output="ferry.gguf")
    >>> [(edit.location, edit.new) for edit in report.edits]
    [('general.name', 'Ferry')]
    """
    _refuse_servers(source)
    checker = Checker(Selection.of(**options), Run(progress=_progress))
    also_read = (*value_files(assignments), options.get("config"), options.get("baseline"))
    report = _edit_each(
        [source], also_read, output, in_place, checker, lambda m: plan_assignments(m, assignments, checker.ledger)
    )
    # `set` does not try the findings' edits, so it does not report any finding as left unfixed.
    return replace(report, unfixed=(), compare_commands=())


def _refuse_servers(*sources: object) -> None:
    if any(is_address(source) or getattr(source, "format", None) == Format.SERVER.value for source in sources):
        raise UsageError(
            "a server cannot be edited or copied from; name the files, or `compare` it to see which flag to change"
        )


def _without_refused_fixes(report: Report, plan: Plan) -> Report:
    """Stops the report from offering a fix that was tried and rejected, or from calling an unsure one safe."""
    findings = (replace(item, fix=None) if item.fingerprint in plan.refused else item for item in report.findings)
    findings = (replace(item, fix="unsafe") if item.fingerprint in plan.unsure else item for item in findings)
    return replace(report, findings=tuple(findings))


def _edit_each(
    sources: Sequence[object],
    also_read: Sequence[object],
    output: str | os.PathLike[str] | None,
    in_place: bool,
    checker: Checker,
    make_plan: Callable[[Model], Plan],
    unsafe: bool = False,
) -> FixReport:
    named, sources = sources, expand(sources, checker.run)
    is_many = len(named) > 1 or list(named) != sources
    destination = Destination(output, in_place, sources, checker.reference, is_many, (*named, *also_read), checker.run)
    suggested = SuggestedComparisons()

    def edit(source: object) -> Report:
        model = open_model(source, checker.run)
        objection = checker.objection(model, unsafe)
        if objection is not None:
            return FixReport(**vars(objection), notices=("nothing was written",))
        destination.check(model.artifact)
        before = checker.report(model) if destination.is_plan else None
        plan = make_plan(model)
        left = tuple(entry.fingerprint for entry in plan.remaining.entries)
        if before is not None:
            before = _without_refused_fixes(before, plan)
            return FixReport(**vars(before), edits=plan.changes, unfixed=left, notices=plan.notices)
        if in_place and is_gguf_writer(source):
            update_writer(source, model.artifact, plan.edited.artifact)
            return FixReport(**vars(checker.report(open_model(source))), edits=plan.changes, unfixed=left)
        remarks = plan.notices
        plan, notices = destination.storable(model, plan)
        path, written = destination.store(model.artifact, plan, checker.run.progress)
        # The result is read back and checked, so that the report describes what is really on disk.
        result = open_model(path, checker.run) if written.paths else model
        if checker.reference is None:
            suggested.consider(result)
        after = _without_refused_fixes(checker.report(result), plan)
        left = tuple(finding.fingerprint for finding in after.findings)
        return FixReport(
            **vars(after),
            edits=plan.changes,
            written=written.paths,
            unfixed=left,
            notices=(*remarks, *written.notices, *notices),
        )

    report = merged([FixReport(), *report_on_each(sources, edit)], checker.selection)
    return cast(FixReport, replace(hidden_once(report), compare_commands=suggested.commands()))


@public
def undo(path: str | os.PathLike[str], *more: str | os.PathLike[str], _progress: Display = silent) -> FixReport:
    """Takes back the last change that `fix` or `set_values` made in place, also one that was interrupted.

    One model that is refused does not stop the others. Its error is raised only if it is the only one.

    >>> _ = tokcheck.set_values("fixtures/bpe.gguf", "general.name=Ferry", in_place=True)
    >>> len(tokcheck.undo("fixtures/bpe.gguf").written)
    1
    """
    names = [os.fspath(name) for name in (path, *more)]
    models = _models(names)
    if len(models) == 1:
        written = storage.undo(models[0], _progress)
        return FixReport(written=written.paths, notices=written.notices)
    # `fix` leaves no undo file for a model that needed no repair. A path that does not exist gets its error below.
    fixed = [model for model in models if os.path.exists(undo_path(Path(model))) or not os.path.exists(model)]
    if not fixed:
        raise WriteError(listing(names), f"nothing to undo: none of {count(models, 'model')} has an undo file")
    older = _fixed_only_earlier(fixed)
    paths: list[str] = []
    notices = [f"{model}: left as it is, because its last fix was made by an earlier command" for model in older]
    errors = []
    # In reverse order, because a folder and a file inside it may both have been fixed.
    for model in reversed([model for model in fixed if model not in older]):
        try:
            written = storage.undo(model, _progress)
        except WriteError as error:
            errors.append(Failure(path=error.path, message=error.cause))
            continue
        paths[:0] = written.paths
        notices += [f"{model}: {notice}" for notice in written.notices]
    return FixReport(written=tuple(paths), notices=tuple(notices), errors=tuple(errors))


def _models(names: Sequence[str]) -> list[str]:
    """Lists each model once, although a glob may match a model, a link to it and its undo file."""
    _refuse_servers(*names)
    # As path objects, the names are never looked up on the Hub.
    paths = [Path(name.removesuffix(UNDO_SUFFIX)) for name in names]
    with_undo_file = [path for path in paths if os.path.exists(undo_path(path))]
    models: dict[Path, str] = {}
    for model in map(str, (*expand(paths, Run()), *with_undo_file)):
        models.setdefault(refusals.real(Path(model)), model)
    return list(models.values())


def _fixed_only_earlier(models: Sequence[str]) -> list[str]:
    """The models that the latest `fix` was given and left unchanged. Their undo files are from an earlier one."""
    older: set[str] = set()
    for model in models:
        with suppress(WriteError, OSError):  # reported when its turn comes
            for last in journal.load(undo_path(Path(model)))[-1:]:
                older.update(checksum for change in last for checksum in change.older)
    return [model for model in models if journal.checksum(undo_path(Path(model))) in older]
