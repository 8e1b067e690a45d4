"""The quants of a release differ only in their tensors, so what was found about one's tokenizer holds for the next."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from tokcheck.compare.catalog import rule_named
from tokcheck.compare.ledger import Entry, Ledger
from tokcheck.compare.rule import Rule, Stage
from tokcheck.model.artifact import Format
from tokcheck.runtimes.runtime import Model

_PER_QUANT = ("general.file_type", "general.quantization_version", "quantize.", "split.", "tokcheck.padding")
# These say who made a model and from what, so the fine-tunes of one base differ in them.
_PROVENANCE = re.compile(
    r"general\.(author|basename|base_model|dataset|description|finetune|languages|license|name|organization|quantized_by"
    r"|repo_url|size_label|source|url|uuid|version)"
)


def concerns_the_file(rule: Rule) -> bool:
    """Whether the rule reads anything but the metadata and the embedding's size, in which the quants agree."""
    is_about_tensors = rule.is_about_network and "embedding size" not in rule.reads
    return is_about_tensors or "origin" in rule.uses or rule.on_request is not None or set(rule.reads) <= {"files"}


def tokenizer_inputs(model: Model) -> Any:
    """Everything that the tokenizer rules read. None if findings about this model are never reused."""
    artifact = model.artifact
    if artifact.format is not Format.GGUF or not model.shows("files") or artifact.adapter:
        return None
    stated = artifact.content.metadata.items()
    metadata = {key: value for key, value in stated if not key.startswith(_PER_QUANT) and not _PROVENANCE.match(key)}
    # llama.cpp strips spaces beside special tokens for some names.
    if model.vocab.matching:
        metadata["general.name"] = artifact.content.value("general.name")
    return metadata, model.embedding_rows, model.hidden, model.purpose, artifact.modelfile, model.runtime.name


def shared_part(ledger: Ledger, old_path: str, new_path: str) -> Ledger | None:
    """The results about the tokenizer, copied for another quant. None if a finding also depends on the tensors."""
    entries = [entry for entry in ledger.entries if entry.path == old_path]
    for entry in entries:
        is_mixed = len({concerns_the_file(item.rule) for item in (entry, *entry.consequences)}) > 1
        # Whether tokens may be moved depends on the embedding, so findings about the table are not shared.
        if is_mixed or (entry.rule.stage <= Stage.TABLE and entry.rule.paired and entry.severity != "note"):
            return None
    own_skips = (skip for skip in ledger.skipped if skip.path == old_path)
    skipped = [replace(skip, path=new_path) for skip in own_skips if not concerns_the_file(rule_named(skip.rule))]
    idle = {name: unmet for name, unmet in ledger.idle.items() if not concerns_the_file(rule_named(name))}
    shared = [_moved(entry, new_path) for entry in entries if not concerns_the_file(entry.rule)]
    return Ledger(shared, skipped, idle, [entry for entry in ledger.quiet if not concerns_the_file(entry.rule)])


def _moved(entry: Entry, path: str) -> Entry:
    consequences = [_moved(item, path) for item in entry.consequences]
    return replace(entry, path=path, edits=list(entry.edits), consequences=consequences)
