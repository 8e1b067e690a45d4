"""A reranker has its head, its pair format or judging prompt, and rank pooling."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.llamacpp.carried import pooling_of
from tokcheck.compare.rules.purposes.basis import as_sure_as_its_purpose
from tokcheck.compare.rules.weights.lost import HEAD, part_of
from tokcheck.knowledge.gguf_keys import ARCHITECTURE_KEY, POOLINGS
from tokcheck.knowledge.networks import network
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.model.report import SEVERITY_RANK, Severity
from tokcheck.model.setting import Location
from tokcheck.readers.card import card_text
from tokcheck.readers.folder import CONFIG
from tokcheck.runtimes.llamacpp.purpose import JUDGING_PROMPT_KEY, is_encoder
from tokcheck.runtimes.purpose import RERANKED, Purpose
from tokcheck.runtimes.results import Joined
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.servers.runtime import server_of
from tokcheck.runtimes.transformers.config import classes_of, has_classifier_class

_CONVERTER_NAME = re.compile(r"(?i)qwen3-(vl-)?reranker")
_CONVERTIBLE = ("Qwen3ForCausalLM", "Qwen3VLForConditionalGeneration")
_CONVERT_AGAIN = "convert it again from a folder whose name holds `qwen3-reranker`, since the converter goes by that"


class Lack(NamedTuple):
    what: str
    location: Location | str
    help: str
    severity: Severity = "error"
    edits: tuple[Edit, ...] = ()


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
    by_format = {Format.GGUF: _lacks_of_gguf, Format.FOLDER: _lacks_of_folder, Format.SERVER: _lacks_of_server}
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


def _lacks_of_gguf(model: Model) -> Iterator[Lack]:
    gguf = model.artifact
    loaded, judges = network(name := gguf.content.value(ARCHITECTURE_KEY)), not is_encoder(gguf)
    if loaded is None:
        raise UncheckedError("tokcheck does not know how llama.cpp scores with this architecture")
    if not any(place.startswith("cls") for place in loaded.places):
        advice = "use the probabilities of its answer as its card says, and not `/v1/rerank`"
        yield Lack(f"a head, for which llama.cpp's {quote(name)} has no place", ARCHITECTURE_KEY, advice, "warning")
        return
    again = _CONVERT_AGAIN if judges else "convert it again, from the folder that has the classifier"
    if model.tensors and not model.network.lacks_shards() and not _has_head(model):
        yield Lack("its head, `cls.output.weight`", "tensors", again)
    prompt = model.template_texts.get("rerank", "")
    if (judges or prompt) and not ("{query}" in prompt and "{document}" in prompt):
        yield Lack("a judging prompt with `{query}` and `{document}`", JUDGING_PROMPT_KEY, again)
    elif not prompt:
        yield from _lacks_of_pair(model, "turn `add_bos_token` and `add_eos_token` on")
    if (pooling := pooling_of(model)) and pooling.value != POOLINGS["rank"]:
        is_as_converted = not judges and pooling.origin == "default"
        edits = model.network.setting_edits(pooling.location, POOLINGS["rank"])
        advice = f"serve it with that flag, or set {quote(pooling.location.key)} to {POOLINGS['rank']}"
        unsafe = tuple(replace(edit, safe=False) for edit in edits)
        yield Lack("rank pooling", pooling.location, advice, "note" if is_as_converted else "warning", unsafe)


def _lacks_of_folder(model: Model) -> Iterator[Lack]:
    """A model that judges by writing `yes`, or that has code of its own, scores as only its card says."""
    folder = model.artifact
    is_bare = any(name.endswith("Model") and "LMHead" not in name for name in classes_of(folder))
    if "auto_map" in folder.document(CONFIG) or not (is_bare or has_classifier_class(folder)):
        return
    if model.tensors and not model.network.lacks_shards() and not _has_head(model):
        advice = "save it again from `AutoModelForSequenceClassification`, with the head that was trained"
        yield Lack(
            "its head, so that transformers makes a random one", "tensors", advice, "warning" if is_bare else "error"
        )
    if model.pipeline.algorithm in ("unigram", "wordpiece") or model.id_of("cls") is not None:
        yield from _lacks_of_pair(model, "copy `post_processor` from the source's tokenizer.json")


def _lacks_of_server(model: Model) -> Iterator[Lack]:
    """llama-server shows no tensors, but it counts the tokens that it made of a query and a document."""
    server = server_of(model)
    if server is None or (total := server.rerank_length(*RERANKED)) is None:
        raise UncheckedError(f"{model.runtime.name} does not show how it joins a query and a document")
    around = total - sum(len(model.encode(text) or ()) for text in RERANKED)
    if server.is_decoder and around <= 4:  # at most BOS, EOS, a separator and EOS again
        lack = "a judging prompt, so its GGUF was converted as a chat model, which has no head (`cls.output`) either"
        yield Lack(lack, "/v1/rerank", _CONVERT_AGAIN)
    elif around < 2:
        advice = "turn `add_bos_token` and `add_eos_token` on in the GGUF"
        yield Lack("the special tokens that open a pair and part its texts", "/v1/rerank", advice)


def _has_head(model: Model) -> bool:
    return any(part_of(tensor, model) == HEAD for tensor in model.tensors.values())


def _lacks_of_pair(model: Model, advice: str) -> Iterator[Lack]:
    encoder = None if model.encode_error else model.tokenizer.pair_encoder()
    joined = encoder.encode_pairs([RERANKED])[0] if encoder else None
    if isinstance(joined, Joined) and (query := model.encode(RERANKED[0])) and (document := model.encode(RERANKED[1])):
        has_opener = joined.ids[: len(query)] != query
        is_parted = not any(joined.ids[start:][: len(query + document)] == query + document for start in (0, 1))
        if not (has_opener and is_parted):
            yield Lack("the special tokens that open a pair and part its texts", model.locate("add_bos"), advice)


@rule(
    Stage.PIPELINE,
    reads=["files", "network files"],
    effect="computes",
    needs=[needs.RERANKER, needs.FOLDER],
    is_forecast=True,
)
def converter_drops_head(model: Model) -> Iterator[Fault]:
    """llama.cpp's converter will take this reranker for a chat model.

    Harm: the GGUF gets no head, no judging prompt and no rank pooling, so its rerank scores mean nothing.
    Example: a fine-tune of Qwen3-Reranker that is published under a name of its own.
    Fix: convert it from a folder whose name holds `qwen3-reranker`.
    """
    folder = model.artifact
    if any(name in _CONVERTIBLE for name in classes_of(folder)[:1]) and not _is_known_to_converter(folder):
        message = "llama.cpp's converter will write no head for reranking: it knows a Qwen 3 reranker only by its name"
        advice = "convert it from a folder whose name holds `qwen3-reranker`"
        yield as_sure_as_its_purpose(model, Fault(message, CONFIG, "warning", help=advice, subjects=["converter head"]))


def _is_known_to_converter(folder: Artifact) -> bool:
    names = (PurePath(folder.path).name, str(folder.document(CONFIG).get("_name_or_path")))
    titles = re.findall(r"# (\S+)", card_text(folder))
    return any(map(_CONVERTER_NAME.search, names)) or any(map(_CONVERTER_NAME.match, titles))
