"""A reranker has its head, its pair format or judging prompt, and rank pooling."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.llamacpp.reranking import lacks_of_gguf
from tokcheck.compare.rules.purposes.basis import as_sure_as_its_purpose
from tokcheck.compare.rules.servers.reranking import lacks_of_server
from tokcheck.compare.rules.transformers.reranking import lacks_of_folder
from tokcheck.compare.rules.weights.lost import HEAD
from tokcheck.knowledge.gguf_keys import ARCHITECTURE_KEY
from tokcheck.model.artifact import Format
from tokcheck.model.report import SEVERITY_RANK
from tokcheck.runtimes.purpose import Purpose
from tokcheck.runtimes.runtime import Model


@rule(
    Stage.WEIGHTS,
    reads=["keys"],
    effect="computes",
    fix="sometimes",
    uses=["files", "ids", "settings", "tensors", "template text"],
    needs=[needs.RERANKER],
)
def reranker_incomplete(model: Model) -> Iterator[Fault]:
    """A reranker lacks its head, the format or the prompt that joins a query to a document, or rank pooling.

    Harm: the scores mean nothing, and no error says so. Without rank pooling alone, llama-server needs `--reranking`.
    That is a warning, and a note for an encoder, since the converter never sets it there.
    Example: a fine-tuned Qwen 3 reranker, which llama.cpp's converter takes for a chat model unless it has Qwen's name.
    Fix: convert or save it again. Rank pooling is set (unsafe).
    """
    if fault := _incompleteness(model):
        yield as_sure_as_its_purpose(model, fault)
    is_bert = model.artifact.format is Format.GGUF and model.artifact.content.value(ARCHITECTURE_KEY) == "bert"
    if is_bert and "cls.output.weight" in model.tensors and "cls.weight" not in model.tensors:
        message = "rerank scores are on another scale than the source's: llama.cpp's converter drops BERT's pooler"
        yield Fault(message, "tensors", "note", "runtime", help="sort by them, and do not use the source's thresholds")


@rule(
    Stage.WEIGHTS,
    reads=["keys"],
    effect="computes",
    fix="sometimes",
    uses=["files", "ids", "settings", "tensors", "template text"],
    needs=[needs.of_reference(needs.RERANKER)],
    may_drift=True,
)
def reranker_lost(comparison: Comparison) -> Iterator[Fault]:
    """The reference is a reranker, and the candidate neither says that it is one nor has what one needs.

    Harm: the scores mean nothing, as in `reranker-incomplete`.
    Example: a reranker whose GGUF was made without its model card, and so has no tags either.
    Fix: convert or save it again. Rank pooling is set (unsafe).
    """
    if comparison.candidate.purpose is not Purpose.RERANKER and (fault := _incompleteness(comparison.candidate)):
        yield as_sure_as_its_purpose(comparison.reference, fault)


def _incompleteness(model: Model) -> Fault | None:
    by_format = {Format.GGUF: lacks_of_gguf, Format.FOLDER: lacks_of_folder, Format.SERVER: lacks_of_server}
    find = by_format.get(model.artifact.format)
    if find is None or model.artifact.logged or model.artifact.adapter or not (lacks := list(find(model))):
        return None
    worst = max(lacks, key=lambda lack: SEVERITY_RANK[lack.severity])
    needs_only_flag = all(lack.edits for lack in lacks)
    effect = "llama-server reranks only with `--reranking`" if needs_only_flag else "rerank scores will mean nothing"
    return Fault(
        f"{effect}: it lacks {'; '.join(lack.what for lack in lacks)}",
        worst.location,
        worst.severity,
        help=worst.help,
        subjects=["reranker"],
        follows=[HEAD, "pooling", "pairs"],
        edits=worst.edits if needs_only_flag else (),
        advises_server=True,
    )
