"""`export --to modelfile`."""

from __future__ import annotations

from pathlib import Path

from tokcheck.compare.rules.chat.view import excerpts
from tokcheck.compare.rules.ollama.own_format import with_own_format
from tokcheck.exporting.modelfile.proof import GoDifference, go_template_of
from tokcheck.fix.storage.copying import as_named_in, modelfile_text, write_modelfile
from tokcheck.fix.storage.write_guard import WriteGuard
from tokcheck.knowledge.ollama import SINCE
from tokcheck.model.artifact import Format
from tokcheck.model.display import shell_path
from tokcheck.model.report import Checked, ExportReport, Finding, Pair
from tokcheck.runtimes.runtime import Model

_STAND_IN = "./model.gguf"
_IF_REFUSED = f"use {SINCE}, which needs no TEMPLATE, or pass --inexact to write the nearest"


def export_modelfile(model: Model, path: Path, guard: WriteGuard, inexact: bool) -> ExportReport:
    """Raises `UnsupportedError` if the model has no chat template to start from."""
    template = go_template_of(model)
    is_written = inexact or not template.differences
    weights, notices = _weights(model, path)
    if is_written:
        write_modelfile(guard, modelfile_text(with_own_format(model), weights, path), path)
    pair = Pair(
        reference=model.path,
        candidate=str(path),
        runtimes=(model.runtime.name, "Ollama"),
        verdict="different" if template.differences else "equivalent",
        probes=template.proven + len(template.differences),
    )
    return ExportReport(
        pairs=(pair,),
        checked=(Checked(path=model.path, runtime=model.runtime.name),),
        findings=tuple(_finding(it, path, is_written) for it in template.differences[:1]),
        target="modelfile",
        exact=not template.differences,
        written=(str(path),) if is_written else (),
        notices=(*template.notices, *notices, f"import it with: ollama create NAME -f {shell_path(path)}"),
    )


def _weights(model: Model, modelfile: Path) -> tuple[str, list[str]]:
    """The value of FROM, and what the user must know about it."""
    source = model.artifact.source
    if source is None or source.local_path is None or not model.tensors:
        return _STAND_IN, [
            f"the source has no weights on this computer, so FROM says {_STAND_IN}; name your GGUF there"
        ]
    named = as_named_in(modelfile, source.local_path)
    if model.artifact.format is Format.FOLDER:
        return named, ["FROM names the folder, which Ollama converts itself; if you have a GGUF, name that there"]
    return named, []


def _finding(difference: GoDifference, path: Path, is_written: bool) -> Finding:
    conversation, expected, found = difference
    return Finding(
        rule="export-differs",
        severity="warning" if is_written else "error",
        blame="candidate",
        path=str(path),
        location="TEMPLATE",
        message=f"no Go template was found that gives the source's prompt for {conversation.title}",
        evidence={
            "messages": list(conversation.messages),
            "expected": expected,
            "found": found,
            "notes": excerpts(expected, found, "source"),
        },
        help="" if is_written else _IF_REFUSED,
    )
