"""`compare --corpus`."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import asdict, replace

from tokcheck.api.judge import Judge
from tokcheck.compare.corpus import measure
from tokcheck.model.errors import ReadError, UsageError
from tokcheck.model.progress import Advance, progress
from tokcheck.model.report import Report, Skip
from tokcheck.readers.corpus import Corpus
from tokcheck.readers.gguf_purpose import accessory_kind
from tokcheck.runtimes.runtime import Loaded


def report_with_corpus(judge: Judge, model: Loaded, corpus: Corpus, jobs: int, engines: Collection[str]) -> Report:
    """Excerpts on which the corpus differs join the probes, so that each difference gets its finding."""
    reference = judge.reference
    assert reference is not None
    if jobs < 1:
        raise UsageError("jobs must be 1 or more")
    if accessory_kind(model.artifact):
        return judge.report(model)
    if reference.obstacle or model.obstacle:
        report = judge.report(model)
        skip = Skip(rule="corpus", path=model.path, reason="one side cannot encode")
        return replace(report, skipped=(*report.skipped, skip))
    with progress(f"encoding {corpus.path}", corpus.size) as advance:
        tally = measure(reference, model, _reporting(corpus, advance), jobs, engines)
    if not tally.totals["documents"]:
        raise _nothing_read(corpus)
    measured = tally.summary(reference, model) | asdict(corpus.unread)
    report = judge.report(model, tally.probes())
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
