"""`compare` and `check`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tokcheck.api.adapters import ancestor_of
from tokcheck.api.boundary import ReportOptions, public
from tokcheck.api.checker import Checker, failing_if_unchecked, merged, report_on_each, report_or_failure
from tokcheck.api.collection import Collection, collect
from tokcheck.api.corpus import report_with_corpus
from tokcheck.api.fix_commands import with_fix_commands
from tokcheck.api.inputs import asks_about_loras, open_candidate, open_model, read, readable_models
from tokcheck.api.leads import SuggestedComparisons
from tokcheck.api.loaded_models import paired
from tokcheck.api.misplaced import suggesting_the_command
from tokcheck.api.release import expand
from tokcheck.api.selection import Selection, hidden_once
from tokcheck.api.source_history import with_source_described
from tokcheck.api.source_search import find_source
from tokcheck.api.training import report_with_data, training_data
from tokcheck.model.display import count
from tokcheck.model.errors import UsageError
from tokcheck.model.progress import Display, silent
from tokcheck.model.report import Report
from tokcheck.model.run import Run
from tokcheck.readers.adapter import is_lora_gguf
from tokcheck.readers.corpus import Corpus
from tokcheck.runtimes.registry import engine_names, resolve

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

    A model that is named alone is compared with its own source, which is looked for on the Hub and in its cache.
    With `base` the reference is an ancestor, and a model named alone is held to the one that it names.
    A candidate may be a function from text to ids, an object with `encode`, or the program that `command` starts.
    `run` also runs both models, and `run_long` does so past their original context length too.

    >>> report = tokcheck.compare("fixtures/bpe", "fixtures/bpe-faulty.gguf")
    >>> report.ok, report.pairs[0].verdict, len(report.failing)
    (False, 'different', 3)
    """
    candidates = more if candidate is None else (candidate, *more)
    context = Run(
        engines=engine_names(engine),
        is_ancestor=base,
        runs_models=bool(run or run_long),
        every_layer=scan_weights,
        every_value=scan_weights,
        model=model,
        progress=_progress,
    )
    selection, found = Selection.of(**options), None
    if not candidates and command is None:
        with suggesting_the_command(reference):
            alone = read(reference, context)
        candidates = (reference,)
        if base or alone.adapter or is_lora_gguf(alone):
            reference, context = ancestor_of(alone), replace(context, is_ancestor=True)
        else:
            found = find_source(resolve(alone), context)
            reference, context = found.model.artifact, replace(context, is_ancestor=found.is_ancestor)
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
    if found:
        report = with_source_described(report, found, context)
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
    source: object = None,
    *more: object,
    installed: bool = False,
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

    A folder may be a tree of models. `installed` adds those of Ollama, LM Studio, llama.cpp and the Hub's cache.
    `data` is one path or several, the rows themselves, a trainer or its data loader.

    >>> tokcheck.check("fixtures/bpe.gguf").ok
    True
    """
    named = more if source is None else (source, *more)
    if not named and not installed:
        raise UsageError("name a model or a folder of models, or pass --installed")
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
    collection = collect(paired(named), installed, run)
    sources, suggested = collection.sources, SuggestedComparisons()
    takes_lora = asks_about_loras(sources) and not training
    checker.companions = partial(readable_models, sources, run)

    def report_on(source: object) -> Report:
        opened = open_candidate(source, run, takes_lora=takes_lora, named_with=next(iter(named), None))
        suggested.consider(opened)
        return report_with_data(checker, opened) if training else checker.report(opened)

    reports = (
        report_on_each(sources, report_on) if len(sources) == 1 else _report_on_groups(collection, checker, report_on)
    )
    report = failing_if_unchecked(merged([*reports, collection.left_out], checker.selection), checker.selection.select)
    return with_fix_commands(replace(report, compare_commands=suggested.commands()), checker, options)


def _report_on_groups(collection: Collection, checker: Checker, report_on: Callable[[object], Report]) -> list[Report]:
    reports: list[Report] = []
    total = len(collection.sources)
    with checker.run.progress(f"checking {count(total, 'model')}", total) as advance:
        for group in collection.groups:
            checker.forget_tokenizers()
            for source in group:
                reports.append(report_or_failure(source, report_on))
                advance(len(reports))
    return reports
