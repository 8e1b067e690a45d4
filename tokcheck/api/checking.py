"""`compare` and `check`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from tokcheck.api.adapters import ancestor_of
from tokcheck.api.boundary import ReportOptions, public
from tokcheck.api.checker import Checker, failing_if_unchecked, merged, report_on_each
from tokcheck.api.corpus import report_with_corpus
from tokcheck.api.fix_commands import with_fix_commands
from tokcheck.api.inputs import asks_about_loras, open_candidate, open_model, read, readable_models
from tokcheck.api.loaded_models import paired
from tokcheck.api.release import expand
from tokcheck.api.selection import Selection, hidden_once
from tokcheck.api.training import report_with_data, training_data
from tokcheck.model.errors import UsageError
from tokcheck.model.progress import Display, silent
from tokcheck.model.report import Report
from tokcheck.model.run import Run
from tokcheck.readers.corpus import Corpus
from tokcheck.runtimes.registry import engine_names

if TYPE_CHECKING:
    from typing_extensions import Unpack


@public
def compare(
    reference: object,
    candidate: object = None,
    *more: object,
    command: str | Sequence[str] | None = None,
    base: bool = False,
    engine: str | Iterable[str] = (),
    corpus: str | os.PathLike[str] | None = None,
    corpus_field: str | None = None,
    jobs: int = 1,
    scan_weights: bool = False,
    model: str | None = None,
    run: bool = False,
    run_long: bool = False,
    _progress: Display = silent,
    **options: Unpack[ReportOptions],
) -> Report:
    """Reports what each candidate gets wrong, taking the reference as right.

    With `base` the reference is an ancestor, and a model named alone is compared with the ancestor that it names.
    A candidate may be a function from text to ids, an object with `encode`, or the program that `command` starts.
    `run` also runs both models, and `run_long` does so past their original context length too.

    >>> report = tokcheck.compare("fixtures/bpe", "fixtures/bpe-faulty.gguf")
    >>> report.ok, report.pairs[0].verdict, len(report.failing)
    (False, 'different', 3)
    """
    candidates = more if candidate is None else (candidate, *more)
    if not candidates and not base and command is None:
        raise UsageError("name a reference and at least one candidate")
    context = Run(
        engines=engine_names(engine),
        is_ancestor=base,
        runs_models=bool(run or run_long),
        every_layer=scan_weights,
        every_value=scan_weights,
        model=model,
        progress=_progress,
    )
    if not candidates and command is None:
        reference, candidates = ancestor_of(read(reference, context)), (reference,)
    selection = Selection.of(**options)
    # The program starts while the reference loads.
    with _started(command) as programs:
        original = open_model(reference, context)
        runner = None
        if run or run_long:
            from tokcheck.running.both import Runner

            texts = None if corpus is None else (it.text for it in Corpus(os.fspath(corpus), corpus_field))
            runner = Runner(original, texts, run_long, _progress)
        checker = Checker(selection, context, original, runner)
        sources = [*expand(candidates, context), *programs]
        takes_lora = asks_about_loras(sources)

        def report_on(source: object) -> Report:
            opened = open_candidate(source, context, original, takes_lora)
            if corpus is None:
                return checker.report(opened)
            return report_with_corpus(checker, opened, Corpus(os.fspath(corpus), corpus_field), jobs)

        report = hidden_once(merged(report_on_each(sources, report_on), selection))
    return with_fix_commands(failing_if_unchecked(report, selection.select), checker, options)


@contextmanager
def _started(command: str | Sequence[str] | None) -> Iterator[list[object]]:
    if command is None:
        yield []
        return
    from tokcheck.runtimes.ports.program import Program

    with closing(Program(command)) as program:
        yield [program]


@public
def check(
    source: object,
    *more: object,
    engine: str | Iterable[str] = (),
    scan_weights: bool = False,
    model: str | None = None,
    data: object = None,
    data_field: str | None = None,
    max_length: int | None = None,
    assistant_only: bool = False,
    jobs: int = 1,
    _progress: Display = silent,
    **options: Unpack[ReportOptions],
) -> Report:
    """Reports what is wrong with each artifact on its own, and with the training set `data` as it would read it.

    `data` is one path or several, the rows themselves, a trainer or its data loader.

    >>> tokcheck.check("fixtures/bpe.gguf").ok
    True
    """
    training = training_data(data, data_field, max_length, jobs)
    run = Run(
        data=training,
        assistant_only=assistant_only,
        engines=engine_names(engine),
        every_layer=scan_weights,
        every_value=scan_weights,
        model=model,
        progress=_progress,
    )
    checker = Checker(Selection.of(**options), run)
    report_on = partial(report_with_data, checker) if training else checker.report
    sources = expand(paired((source, *more)), run)
    takes_lora = asks_about_loras(sources) and not training
    checker.companions = partial(readable_models, sources, run)
    reports = report_on_each(sources, lambda one: report_on(open_candidate(one, run, takes_lora=takes_lora)))
    report = failing_if_unchecked(merged(reports, checker.selection), checker.selection.select)
    return with_fix_commands(report, checker, options)
