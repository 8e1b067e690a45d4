"""`compare --corpus`."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator

from tokcheck.compare.corpus import Tally, measure
from tokcheck.model.errors import ReadError, UsageError
from tokcheck.model.progress import Advance, progress
from tokcheck.readers.corpus import Corpus
from tokcheck.runtimes.loaded import Loaded


def measure_corpus(
    reference: Loaded,
    candidate: Loaded,
    path: str | os.PathLike[str],
    field: str | None,
    jobs: int,
    engines: Collection[str],
) -> Tally:
    if jobs < 1:
        raise UsageError("jobs must be 1 or more")
    corpus = Corpus(os.fspath(path), field)
    with progress(f"encoding {corpus.path}", corpus.size) as advance:
        tally = measure(reference, candidate, _reporting(corpus, advance), jobs, engines)
    if not tally.totals["documents"]:
        raise ReadError(corpus.path, "the corpus holds no text")
    return tally


def _reporting(corpus: Corpus, advance: Advance) -> Iterator[str]:
    for text in corpus:
        advance(corpus.position)
        yield text
