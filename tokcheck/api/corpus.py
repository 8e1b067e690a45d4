"""What `--corpus` adds to a report."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace

from tokcheck.api.checker import Checker
from tokcheck.compare.corpus import measure
from tokcheck.model.errors import ReadError, UsageError
from tokcheck.model.progress import Advance
from tokcheck.model.report import Failure, Report, Skip
from tokcheck.readers.corpus import Corpus, Document
from tokcheck.readers.gguf_purpose import accessory_kind
from tokcheck.runtimes.ports.runtime import port_of
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.servers.runtime import server_of


def report_with_corpus(checker: Checker, model: Model, corpus: Corpus, jobs: int) -> Report:
    """Excerpts on which the corpus differs join the probes, so that each difference gets its finding."""
    reference = checker.reference
    assert reference is not None
    if jobs < 1:
        raise UsageError("jobs must be 1 or more")
    if server_of(reference) or server_of(model) or port_of(model.artifact):
        jobs = 1  # a server gets one connection, and a program is started once
    if accessory_kind(model.artifact):
        return checker.report(model)
    if reference.encode_error or model.encode_error:
        report = checker.report(model)
        skip = Skip(rule="corpus", path=model.path, reason="one side cannot encode")
        return replace(report, skipped=(*report.skipped, skip))
    with checker.run.progress(f"encoding {corpus.path}", corpus.files.size) as advance:
        tally = measure(reference, model, _reporting(corpus, advance), jobs, checker.run.engines)
    if not tally.totals["documents"]:
        raise _nothing_read(corpus)
    measured = tally.summary(reference, model) | asdict(corpus.unread)
    report = checker.report(model, tally.probes())
    if bad := _malformed(corpus):
        failure = Failure(path=bad.path, message=f"{bad.cause}; the other rows were measured")
        report = replace(report, errors=(*report.errors, failure))
    return replace(report, pairs=tuple(replace(pair, corpus=measured) for pair in report.pairs))


def _malformed(corpus: Corpus) -> ReadError | None:
    bad = corpus.malformed
    return ReadError(bad.path, f"line {bad.row:,} is not one JSON value") if bad else None


def _nothing_read(corpus: Corpus) -> ReadError:
    if bad := _malformed(corpus):
        return bad
    if not corpus.unread.unread_rows:
        return ReadError(corpus.path, "the corpus holds no text")
    first = corpus.unread.first_unread_rows[0]
    return ReadError(first.path, f"no text was read, and row {first.row:,} is not understood: {first.reason}")


def _reporting(corpus: Corpus, advance: Advance) -> Iterator[Document]:
    for document in corpus:
        advance(corpus.files.position)
        yield document
