"""`export`."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokcheck.api.boundary import public
from tokcheck.api.destination import files_of, guard_for
from tokcheck.api.inputs import open_model
from tokcheck.api.modelfile_export import export_modelfile
from tokcheck.api.vectors_export import export_vectors
from tokcheck.compare.exactness import Attempt, Difference, nearest
from tokcheck.compare.runner import run_rules
from tokcheck.exporting.targets import TARGETS, Target
from tokcheck.fix.storage import contents
from tokcheck.fix.storage.outputs import write_file, write_folder
from tokcheck.model.errors import EncodeError, ReadError, UnsupportedError, UsageError
from tokcheck.model.report import Checked, ExportReport, Finding, Pair
from tokcheck.runtimes.runtime import Model

_CONTENTS: dict[Target, contents.Contents] = {
    "tokenizer.json": contents.TOKENIZER_JSON,
    "tokenizer.model": contents.SENTENCEPIECE,
    "gguf": contents.GGUF_VOCABULARY,
    "tiktoken": contents.TIKTOKEN,
    "llama2.c": contents.LLAMA2C_TOKENIZER,
    "modelfile": contents.MODELFILE,
    "vectors": contents.VECTORS,
}


@public
def export(source: object, to: Target, output: str | os.PathLike[str], *, inexact: bool = False) -> ExportReport:
    """Writes the source's tokenizer in the format `to`, if that gives the same ids and text.

    Otherwise nothing is written and the report is not `ok`, unless `inexact` asks for the nearest that it can hold.
    A `"modelfile"` holds the source's chat format for Ollama, and must give the same prompts. `"vectors"` are texts
    with the source's ids, for a test suite.

    >>> tokcheck.export("fixtures/bpe.gguf", "tokenizer.json", "tokenizer.json").exact
    True
    """
    if to not in TARGETS:
        raise UsageError(f"there is no format named {to!r}; choose {', '.join(TARGETS)}")
    model, path = open_model(source), Path(output)
    guard = guard_for([source], [model])
    if to == "folder":
        # A single file may go into the source's own folder, as a missing tokenizer.model does. A folder may not.
        guard.protect(files_of(model.artifact), closed=True)
        guard.check_folder(path)
    else:
        guard.check_file(output, _CONTENTS[to])
    try:
        if to in ("modelfile", "vectors"):
            report = (
                export_vectors(model, path, guard) if to == "vectors" else export_modelfile(model, path, guard, inexact)
            )
            return replace(report, findings=(*report.findings, *_own_errors(model)))
        attempt = nearest(model, to)
    except (EncodeError, UnsupportedError) as error:
        raise ReadError(model.path, f"it cannot be exported: {error}") from error
    differences = [*attempt.differences, *_unseen(model)]
    is_written = not differences or (inexact and not attempt.model.encode_error)
    if is_written and to == "folder":
        write_folder(guard, path, attempt.files)
    elif is_written:
        write_file(guard, path, _CONTENTS[to], attempt.files[""])
    return ExportReport(
        pairs=(_pair(model, attempt, str(path)),),
        checked=(Checked(path=model.path, runtime=model.runtime.name),),
        findings=(*(_finding(it, to, str(path), is_written) for it in differences), *_own_errors(model)),
        target=to,
        exact=not differences,
        written=(str(path),) if is_written else (),
        notices=tuple(attempt.notices),
        pattern=attempt.pattern,
    )


def _unseen(model: Model) -> list[Difference]:
    return [] if model.shows("all tokens") else [Difference(model.hidden["all tokens"].of("the source"))]


def _pair(model: Model, attempt: Attempt, path: str) -> Pair:
    return Pair(
        reference=model.path,
        candidate=path,
        runtimes=(model.runtime.name, attempt.model.runtime.name),
        verdict="different" if attempt.differences else "equivalent" if model.shows("all tokens") else "unknown",
        probes=attempt.probes,
        counterexample=next(filter(None, (difference.example for difference in attempt.differences)), None),
    )


def _finding(difference: Difference, target: Target, path: str, is_written: bool) -> Finding:
    evidence: dict[str, Any] = {"text": difference.text}
    if difference.example:
        evidence["counterexample"] = difference.example
    if difference.lost:
        evidence["notes"] = [f"not carried over: {loss.name}" for loss in difference.lost]
    if any(loss.is_unavoidable for loss in difference.lost):
        verdict = f"the {target} format cannot hold this tokenizer exactly"
    else:
        verdict = f"no exact {target} was found for this tokenizer"
    return Finding(
        rule="export-differs",
        severity="warning" if is_written else "error",
        blame="candidate",
        path=path,
        location="",
        message=f"{verdict}: {difference.message}",
        evidence=evidence,
        help="" if is_written else "choose another format, or pass --inexact to write the nearest",
    )


def _own_errors(model: Model) -> list[Finding]:
    """An exact export keeps its source's faults. They do not fail it, so they are given as warnings."""
    errors = (finding for finding in run_rules(None, model).ledger.findings() if finding.severity == "error")
    return [
        replace(it, severity="warning", fix=None, message=f"the source has an error of its own: {it.message}")
        for it in errors
    ]
