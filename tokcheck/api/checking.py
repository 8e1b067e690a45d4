"""`compare` and `check`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace

from tokcheck.api.boundary import public
from tokcheck.api.checker import Checker, failing_if_unchecked, merged, report_on_each
from tokcheck.api.inputs import open_model, read
from tokcheck.api.release import expand
from tokcheck.api.selection import OptionalPath, RuleNames, Selection, hidden_once
from tokcheck.compare.corpus import measure
from tokcheck.model.errors import ReadError, UsageError
from tokcheck.model.progress import Advance, Display, silent
from tokcheck.model.report import Report, Severity, Skip
from tokcheck.model.run import Run
from tokcheck.readers.corpus import Corpus
from tokcheck.readers.gguf_purpose import accessory_kind
from tokcheck.runtimes.registry import engine_names
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.servers.runtime import server_of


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
    model: str | None = None,
    _progress: Display = silent,
) -> Report:
    """Reports what each candidate gets wrong, taking the reference as right.

    With `base` the reference is an ancestor, and a model named alone is compared with the ancestor that it names.
    """
    candidates = more if candidate is None else (candidate, *more)
    if not candidates and not base:
        raise UsageError("name a reference and at least one candidate")
    run = Run(
        engines=engine_names(engine),
        is_ancestor=base,
        every_layer=scan_weights,
        every_value=scan_weights,
        model=model,
        progress=_progress,
    )
    if not candidates:
        from tokcheck.api.ancestry import find_ancestor

        reference, candidates = find_ancestor(read(reference, run)), (reference,)
    selection = Selection.of(select, ignore, require, fail_on, config, baseline)
    original = open_model(reference, run)
    checker = Checker(selection, run, original)

    def report_on(source: object) -> Report:
        opened = open_model(source, run)
        if corpus is None:
            return checker.report(opened)

        return report_with_corpus(checker, opened, Corpus(os.fspath(corpus), corpus_field), jobs)

    report = hidden_once(merged(report_on_each(expand(candidates, run), report_on), selection))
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
    model: str | None = None,
    _progress: Display = silent,
) -> Report:
    """Reports what is wrong with each artifact on its own."""
    run = Run(
        engines=engine_names(engine),
        every_layer=scan_weights,
        every_value=scan_weights,
        model=model,
        progress=_progress,
    )
    checker = Checker(Selection.of(select, ignore, require, fail_on, config, baseline), run)
    reports = report_on_each(expand((source, *more), run), lambda one: checker.report(open_model(one, run)))
    return failing_if_unchecked(merged(reports, checker.selection), checker.selection.select)


def report_with_corpus(checker: Checker, model: Model, corpus: Corpus, jobs: int) -> Report:
    """Excerpts on which the corpus differs join the probes, so that each difference gets its finding."""
    reference = checker.reference
    assert reference is not None
    if jobs < 1:
        raise UsageError("jobs must be 1 or more")
    if server_of(reference) or server_of(model):
        jobs = 1  # a server gets one connection
    if accessory_kind(model.artifact):
        return checker.report(model)
    if reference.encode_error or model.encode_error:
        report = checker.report(model)
        skip = Skip(rule="corpus", path=model.path, reason="one side cannot encode")
        return replace(report, skipped=(*report.skipped, skip))
    with checker.run.progress(f"encoding {corpus.path}", corpus.size) as advance:
        tally = measure(reference, model, _reporting(corpus, advance), jobs, checker.run.engines)
    if not tally.totals["documents"]:
        raise _nothing_read(corpus)
    measured = tally.summary(reference, model) | asdict(corpus.unread)
    report = checker.report(model, tally.probes())
    return replace(report, pairs=tuple(replace(pair, corpus=measured) for pair in report.pairs))


def _nothing_read(corpus: Corpus) -> ReadError:
    if not corpus.unread.unread_rows:
        return ReadError(corpus.path, "the corpus holds no text")
    first = corpus.unread.first_unread_rows[0]
    return ReadError(first.path, f"no text was read, and row {first.row:,} is not understood: {first.reason}")


def _reporting(corpus: Corpus, advance: Advance) -> Iterator[str]:
    for text in corpus:
        advance(corpus.position)
        yield text
