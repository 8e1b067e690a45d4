"""The tokenizer keys of a GGUF that Ollama replaces or ignores when it loads the file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tokcheck.knowledge import ollama as facts
from tokcheck.knowledge.ollama import BEFORE, SINCE
from tokcheck.model import gguf as keys
from tokcheck.model.artifact import Artifact
from tokcheck.model.gguf import Field, GgufType, Header
from tokcheck.model.memo import memoized
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.ollama.choice import architecture_of, modelfile_of

_COLUMNS = (keys.TOKENS_KEY, keys.SCORES_KEY, keys.TYPES_KEY)


class Repair(NamedTuple):
    key: str
    value: Field
    # The versions that take the file as it is, if there are any.
    missed_by: str | None = None


@memoized
def has_own_layout(artifact: Artifact) -> bool:
    """Whether Ollama's converter made the file, with keys and tensors that llama.cpp's does not write."""
    header, architecture = artifact.content, architecture_of(artifact)
    rows = _rows(header)
    return (
        architecture in facts.OWN_ARCHITECTURES
        or any(name.startswith(facts.OWN_TENSOR_PREFIXES) for name in rows)
        or any(key in header.metadata for key in facts.OWN_KEYS.get(architecture, ()))
        or (architecture == "lfm2" and "output_norm.weight" in rows and "token_embd_norm.weight" not in rows)
        or (
            architecture == "gemma3" and bool(rows) and "gemma3.attention.layer_norm_rms_epsilon" not in header.metadata
        )
        or (architecture == "gemma3n" and len({rows.get(name) for name in facts.VOCABULARY_TENSORS.values()}) > 1)
    )


def _rows(header: Header) -> dict[str, int]:
    return {tensor.name: tensor.dims[-1] if tensor.dims else 0 for tensor in header.tensors}


@memoized
def repairs_of(artifact: Artifact) -> list[Repair]:
    found = [*_of_splitting(artifact), *_of_algorithm(artifact), *_of_table(artifact), *_of_stops(artifact)]
    return [repair for repair in found if artifact.content.metadata.get(repair.key) != repair.value]


def _of_splitting(artifact: Artifact) -> Iterator[Repair]:
    header, architecture = artifact.content, architecture_of(artifact)
    tokens = header.value(keys.TOKENS_KEY, list) or []
    forced = facts.FORCED_PRE.get(architecture) if has_own_layout(artifact) else None
    if architecture == "llama" and all(tokens[i : i + 1] == [text] for i, text in facts.LLAMA3_LANDMARKS.items()):
        forced = facts.LLAMA3_PRE
    if forced and not (forced.only_for_default and header.value(keys.PRE_KEY) not in (None, "", "default")):
        yield Repair(keys.PRE_KEY, Field(GgufType.STRING, forced.name), None if forced.is_in_old_engine else BEFORE)
    key = keys.FLAG_KEYS["add_space_prefix"]
    # With a projector in a file of its own, the old engine leaves the model to llama.cpp.
    is_in_go = architecture in facts.UNPREFIXED_ARCHITECTURES and modelfile_of(artifact).last("FROM") is None
    if is_in_go and header.value(keys.MODEL_KEY) == "llama" and key not in header.metadata:
        yield Repair(key, Field(GgufType.BOOL, False), SINCE)


def _of_algorithm(artifact: Artifact) -> Iterator[Repair]:
    architecture = architecture_of(artifact)
    if architecture == "gemma4" and artifact.content.value(keys.MODEL_KEY) == "llama":
        yield Repair(keys.MODEL_KEY, Field(GgufType.STRING, "gemma4"))
    elif architecture == "gemma3n" and has_own_layout(artifact):
        yield Repair(keys.MODEL_KEY, Field(GgufType.STRING, "llama"))


def _of_table(artifact: Artifact) -> Iterator[Repair]:
    header, architecture = artifact.content, architecture_of(artifact)
    size = _rows(header).get(facts.VOCABULARY_TENSORS.get(architecture, ""))
    if not size or not has_own_layout(artifact):
        return
    columns = {key: found[:size] for key in _COLUMNS if (found := header.value(key, list))}
    if architecture == "gemma3n" and keys.TYPES_KEY in columns:
        pairs = zip(columns.get(keys.TOKENS_KEY, ()), columns[keys.TYPES_KEY], strict=False)
        columns[keys.TYPES_KEY] = [_retyped(str(text), kind) for text, kind in pairs]
    for key, column in columns.items():
        yield Repair(key, Field(GgufType.ARRAY, column, header.metadata[key].item_type))


def _retyped(text: str, kind: int) -> int:
    if len(text) == len("<0x00>") and text.startswith("<0x") and text.endswith(">"):
        return int(Kind.BYTE)
    return int(Kind.NORMAL) if text.startswith("<unused") else kind


def _of_stops(artifact: Artifact) -> Iterator[Repair]:
    """The old engine reads this list itself. The new one copies it into llama.cpp's keys, for one architecture."""
    if architecture_of(artifact) == "glm4moelite":
        listed = artifact.content.value("tokenizer.ggml.eos_token_ids", list) or []
        ids = [token_id for token_id in listed if isinstance(token_id, int) and token_id >= 0]
        for key, token_id in zip((keys.ROLE_KEYS["eot"], keys.ROLE_KEYS["eom"]), ids[1:], strict=False):
            if key not in artifact.content.metadata:
                yield Repair(key, Field(GgufType.UINT32, token_id))
