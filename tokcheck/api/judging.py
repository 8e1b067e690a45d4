"""`compare` and `check`."""

from __future__ import annotations

import os
from collections.abc import Iterable

from tokcheck.api.boundary import public
from tokcheck.api.inputs import open_model, read
from tokcheck.api.judge import Judge, failing_if_unchecked, merged, report_on_each
from tokcheck.api.release import expand
from tokcheck.api.selection import OptionalPath, RuleNames, Selection, hidden_once
from tokcheck.compare.rules.weights.sampling import reading
from tokcheck.model.errors import UsageError
from tokcheck.model.report import Report, Severity
from tokcheck.readers.corpus import Corpus
from tokcheck.readers.gguf_header import expecting
from tokcheck.runtimes.registry import engine_names


@public
def compare(
    reference: object,
    candidate: object = None,
    *more: object,
    base: bool = False,
    select: RuleNames = (),
    ignore: RuleNames = (),
    require: RuleNames = (),
    fail_on: Severity | None = None,
    config: OptionalPath = None,
    baseline: OptionalPath = None,
    engine: str | Iterable[str] = (),
    corpus: str | os.PathLike[str] | None = None,
    corpus_field: str | None = None,
    jobs: int = 1,
    scan_weights: bool = False,
) -> Report:
    """Reports what each candidate gets wrong, taking the reference as right.

    With `base` the reference is an ancestor, and a model named alone is compared with the ancestor that it names.
    """
    candidates = more if candidate is None else (candidate, *more)
    if not candidates and not base:
        raise UsageError("name a reference and at least one candidate")
    if not candidates:
        from tokcheck.api.ancestry import find_ancestor

        reference, candidates = find_ancestor(read(reference)), (reference,)
    engines = engine_names(engine)
    selection = Selection.of(select, ignore, require, fail_on, config, baseline)
    original = open_model(reference, engines)
    judge = Judge(selection, original, base)

    def report_on(source: object) -> Report:
        model = open_model(source, engines)
        if corpus is None:
            return judge.report(model)
        from tokcheck.api.measuring import report_with_corpus

        return report_with_corpus(judge, model, Corpus(os.fspath(corpus), corpus_field), jobs, engines)

    with reading(every_value=scan_weights), expecting(original.vocab):
        report = hidden_once(merged(report_on_each(expand(candidates), report_on), selection))
    return failing_if_unchecked(report, selection.select)


@public
def check(
    source: object,
    *more: object,
    select: RuleNames = (),
    ignore: RuleNames = (),
    require: RuleNames = (),
    fail_on: Severity | None = None,
    config: OptionalPath = None,
    baseline: OptionalPath = None,
    engine: str | Iterable[str] = (),
    scan_weights: bool = False,
) -> Report:
    """Reports what is wrong with each artifact on its own."""
    engines = engine_names(engine)
    judge = Judge(Selection.of(select, ignore, require, fail_on, config, baseline))
    with reading(every_value=scan_weights):
        reports = report_on_each(expand((source, *more)), lambda one: judge.report(open_model(one, engines)))
    return failing_if_unchecked(merged(reports, judge.selection), judge.selection.select)
