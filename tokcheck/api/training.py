"""What `--data` adds to `check` and to `fix`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokcheck.api.checker import Checker
from tokcheck.api.destination import guard_for
from tokcheck.compare.catalog import all_rules
from tokcheck.compare.rules.training import view as views
from tokcheck.fix.cleaning import Cleaning
from tokcheck.fix.storage.data_copies import DataCopy
from tokcheck.model.display import count, listing
from tokcheck.model.errors import EncodeError, ReadError, UnsupportedError, UsageError
from tokcheck.model.limits import MAX_ROW_CHARACTERS
from tokcheck.model.report import Failure, FixReport, Report, Skip
from tokcheck.model.run import TrainingData
from tokcheck.readers.data_file import kind_named_by
from tokcheck.readers.live_rows import is_trainer, rows_in
from tokcheck.runtimes.runtime import Model
from tokcheck.training.cleaning import Policy
from tokcheck.training.flaws import FlawKind
from tokcheck.training.survey import Survey
from tokcheck.training.surveying import Surveyor, files_of


def training_data(source: Any, text_field: str | None, max_length: int | None, jobs: int = 1) -> TrainingData | None:
    if source is None:
        if text_field is not None or max_length is not None:
            raise UsageError("--max-length and --data-field describe a training set; name it with --data")
        return None
    if jobs < 1 or (max_length is not None and max_length < 1):
        raise UsageError("--jobs and --max-length must be 1 or more")
    data = TrainingData(text_field=text_field, max_length=max_length, jobs=jobs)
    if isinstance(source, str | os.PathLike):
        return replace(data, paths=(os.fspath(source),))
    if isinstance(source, list | tuple) and source and all(map(_is_path, source)):
        return replace(data, paths=tuple(map(os.fspath, source)))
    if isinstance(source, Mapping) or not (isinstance(source, Iterable | Sized) or is_trainer(source)):
        raise UsageError("data must be paths, a trainer or the rows themselves, such as one split of a data set")
    return replace(data, rows=_Rows(source))


class _Rows:
    """Each model of a run goes through them anew."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __iter__(self) -> Any:
        return rows_in(self._source)


def _is_path(item: object) -> bool:
    """In a list, a string is otherwise a text to train on."""
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    return (kind_named_by(item) is not None and len(item.split()) == 1) or (os.sep in item and os.path.exists(item))


def report_with_data(checker: Checker, model: Model) -> Report:
    """A run that could not look at the training set is no pass."""
    report = checker.report(model)
    if not report.checked:
        return report
    if reason := views.why_not_surveyed(model, checker.run):
        failure = Failure(path=model.path, message=f"the training set was not checked: {reason}")
        return replace(report, errors=(*report.errors, failure))
    view = views.data_view(model, checker.run)
    checked = tuple(replace(it, data=view.survey.summary(view.data)) for it in report.checked)
    return replace(report, checked=checked, skipped=(*report.skipped, *_rows_past_our_limit(view.survey, model)))


def _rows_past_our_limit(survey: Survey, model: Model) -> list[Skip]:
    if (found := survey.found.get(FlawKind.PAST_OUR_LIMIT)) is None:
        return []
    first = found.first[0]
    reason = (
        f"{count(found.rows, 'row')} went unchecked, such as row {first.row:,} of {first.path}: "
        f"tokcheck's limit is {MAX_ROW_CHARACTERS:,} characters"
    )
    return [Skip(rule=views.RULE_BY_FLAW[FlawKind.REJECTED], path=model.path, reason=reason)]


def clean_data(
    checker: Checker, model: Model, also_read: Iterable[object], output: str | os.PathLike[str] | None, unsafe: bool
) -> FixReport:
    """The findings are those of the rows that were kept, by their numbers in the input. A plan has the input's."""
    data = checker.run.data
    assert data is not None
    source = Path(data.name)
    if len(data.paths) != 1 or (source.exists() and not (source.is_file() or source.is_dir())):
        raise UsageError("a cleaned copy is made of one file or folder, which is read more than once")
    if reason := views.why_no_trainer_takes(model):
        raise ReadError(model.path, f"no training set can be cleaned for it: {reason}")
    inputs = (*also_read, source, *files_of(data).files)
    copy = None if output is None else DataCopy(guard_for(inputs, [model], closed=[source]), source, output)
    before = None if copy else report_with_data(checker, model)
    all_rules()  # loading the rules fills in the flaws that each reports
    ignored = checker.selection.ignored_for(model.path)
    kinds = {kind for kind, rule in views.RULE_BY_FLAW.items() if checker.selection.wants(rule) and rule not in ignored}
    try:
        surveyor = Surveyor(model, data.text_field, data.max_length)
        cleaning = Cleaning(surveyor, data, Policy(kinds, unsafe, data.max_length), copy)
        kept = cleaning.run(checker.run.progress)
    except (EncodeError, UnsupportedError) as error:
        raise ReadError(model.path, f"the training set cannot be cleaned: {error}") from error
    views.keep_view(views.DataView(model, data, surveyor, kept), checker.run)
    after = report_with_data(Checker(checker.selection, checker.run) if before else checker, model)
    not_copied = [f"not copied: {listing(kept.passed_over)}"] if kept.passed_over and copy else []
    return FixReport(
        **vars(before or after),
        edits=tuple(cleaning.changes()),
        written=tuple(copy.written) if copy else (),
        unfixed=tuple(finding.fingerprint for finding in after.findings),
        notices=tuple(not_copied),
    )
