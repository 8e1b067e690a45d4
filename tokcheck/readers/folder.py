"""A Hugging Face model folder: its tokenizer files, and the configs and templates around them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tokcheck.knowledge.configs import POOLING_FLAGS
from tokcheck.model import limits
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import POOLING_CONFIG, Folder
from tokcheck.model.display import listing
from tokcheck.model.errors import ReadError
from tokcheck.readers import vocab_files
from tokcheck.readers.detect import read_file
from tokcheck.readers.text import encoding_quirk, read_json, read_json_object, read_text
from tokcheck.sources.interrupted import refuse_interrupted_folder

TOKENIZER_CONFIG = "tokenizer_config.json"
SPECIAL_TOKENS_MAP = "special_tokens_map.json"
ADDED_TOKENS = "added_tokens.json"
CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
TEMPLATE_JSON = "chat_template.json"
TEMPLATE_FILE = "chat_template.jinja"
TEMPLATE_FOLDER = "additional_chat_templates/"
WEIGHT_INDEX = "model.safetensors.index.json"
PROCESSOR_CONFIG = "processor_config.json"
PREPROCESSOR_CONFIG = "preprocessor_config.json"
VIDEO_CONFIG = "video_preprocessor_config.json"
PROCESSOR_CONFIGS = (PROCESSOR_CONFIG, PREPROCESSOR_CONFIG, VIDEO_CONFIG)
SENTENCE_CONFIG = "sentence_bert_config.json"
PROMPTS_CONFIG = "config_sentence_transformers.json"

_JSON_FILES = (
    *(TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP, ADDED_TOKENS, CONFIG, GENERATION_CONFIG, TEMPLATE_JSON),
    *(*PROCESSOR_CONFIGS, SENTENCE_CONFIG, PROMPTS_CONFIG),
)
_PREFERRED = ("tokenizer.json", "tekken.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model")
_OTHER_NAMES = (TEMPLATE_FILE, "vocab.json", vocab_files.MERGES_FILE, "vocab.txt")

MODULES = "modules.json"


def read_folder(folder: Folder) -> Artifact:
    refuse_interrupted_folder(folder)
    unreadable: dict[str, ReadError] = {}
    as_listed, folder = folder, _with_usual_names(folder, unreadable)
    documents, quirks = _read_documents(folder, unreadable)
    parts: dict[str, Artifact] = {}
    for name, read, is_fallback in _tokenizer_files(folder, documents.get(TOKENIZER_CONFIG, {})):
        if not (parts and is_fallback):
            try:
                parts[name] = read()
            except ReadError as error:
                unreadable[name] = error
    quirks.update({file or name: quirk for name, part in parts.items() for file, quirk in part.quirks.items()})
    quirks.update(_index_quirk(folder))
    if not parts:
        raise ReadError(folder.name, _why_no_tokenizer(folder, unreadable))
    return Artifact(
        folder.name,
        Format.FOLDER,
        source=as_listed,
        quirks=quirks,
        parts=parts,
        documents=documents,
        unreadable=unreadable,
    )


def read_side_files(folder: Folder) -> Artifact:
    """For a folder that needs no tokenizer."""
    unreadable: dict[str, ReadError] = {}
    documents, quirks = _read_documents(folder, unreadable)
    return Artifact(
        folder.name, Format.FOLDER, source=folder, quirks=quirks, documents=documents, unreadable=unreadable
    )


def holds_tokenizer(folder: Folder) -> bool:
    return any(_tokenizer_files(_with_usual_names(folder, {}), {}))


def _with_usual_names(folder: Folder, unreadable: dict[str, ReadError]) -> Folder:
    """Windows and macOS open config.JSON as config.json and Linux does not, so it is both read and reported."""
    files = dict(folder.files)
    for name in folder.files:
        if (usual := name.lower()) not in files and usual in (*_JSON_FILES, *_OTHER_NAMES):
            files[usual] = files[name]
            unreadable[usual] = ReadError(name, f"it is named {name}, and on Linux the case counts; rename it")
    return replace(folder, files=files)


def _index_quirk(folder: Folder) -> dict[str, str]:
    """The encoding of the weights' index. It is seldom saved by hand, so on the Hub it is not worth a request."""
    if folder.local_path is None or WEIGHT_INDEX not in folder.files or "model.safetensors" in folder.files:
        return {}
    try:
        quirk = encoding_quirk(folder.open(WEIGHT_INDEX).read(0, 4))
    except ReadError:
        return {}  # reported by whoever needs the weights
    return {WEIGHT_INDEX: quirk} if quirk else {}


def _read_documents(folder: Folder, unreadable: dict[str, ReadError]) -> tuple[dict[str, Any], dict[str, str]]:
    documents, quirks = {}, {}
    for name in folder.files:
        is_template = name == TEMPLATE_FILE or (name.startswith(TEMPLATE_FOLDER) and name.endswith(".jinja"))
        if not (is_template or name in (*_JSON_FILES, MODULES) or POOLING_CONFIG.fullmatch(name)):
            continue
        try:
            blob = folder.open(name)
            read = read_json if name == MODULES else read_json_object  # the modules are a list
            parsed = read_text(blob, limits.MAX_TEXT_BYTES) if is_template else read(blob)
        except ReadError as error:
            unreadable[name] = error
            continue
        documents[name] = parsed.value
        if parsed.quirk:
            quirks[name] = parsed.quirk
    return documents, quirks


def _tokenizer_files(folder: Folder, config: Mapping[str, Any]) -> Iterator[tuple[str, Callable[[], Artifact], bool]]:
    """Each file's name, its reader, and whether it is only a fallback, in the order that transformers prefers."""
    by_lower_name = {name.lower(): name for name in folder.files}
    for name in _PREFERRED:
        if name in by_lower_name:
            yield by_lower_name[name], partial(_read_tokenizer, folder, by_lower_name[name]), False
    if {"vocab.json", "merges.txt"} <= folder.files.keys():
        yield "vocab.json", partial(_read_bpe_files, folder, config), True
    if "vocab.txt" in folder.files:
        yield "vocab.txt", lambda: vocab_files.read_vocab_txt(folder.open("vocab.txt"), config), True
    for lower, name in by_lower_name.items():
        if lower not in _PREFERRED and (
            lower.endswith((".model", ".spm", ".tiktoken")) or lower.startswith("tokenizer.model.")
        ):
            yield name, partial(_read_tokenizer, folder, name), True


def _read_tokenizer(folder: Folder, name: str) -> Artifact:
    artifact = read_file(folder.open(name))
    if artifact.vocab is None:
        raise ReadError(artifact.path, f"a {artifact.format.value} file under a tokenizer's name")
    return artifact


def _read_bpe_files(folder: Folder, config: Mapping[str, Any]) -> Artifact:
    return vocab_files.read_bpe_files(folder.open("vocab.json"), folder.open("merges.txt"), config)


def _why_no_tokenizer(folder: Folder, unreadable: Mapping[str, ReadError]) -> str:
    if causes := [f"{name}: {error.cause}" for name, error in unreadable.items() if name not in _JSON_FILES]:
        return "; ".join(causes)
    if "vocab.json" in folder.files:
        return vocab_files.describe_lone_vocab(folder.open("vocab.json"))
    if vocab_files.MERGES_FILE in folder.files:
        return "it has merges.txt, but not the vocab.json that goes with it, and no tokenizer.json"
    if others := [name for name in folder.files if "vocab" in name.lower()]:
        return f"no tokenizer that tokcheck can read: it does not know the format of {listing(others)}"
    return "no tokenizer in this folder: no tokenizer.json, tokenizer.model or vocabulary file"


def makes_embeddings(folder: Artifact) -> bool:
    """Whether sentence-transformers saved the folder. Even an unreadable modules.json shows that."""
    return MODULES in folder.documents or MODULES in folder.unreadable or pooling_config(folder) is not None


def pooling_config(folder: Artifact) -> Mapping[str, object] | None:
    return next((folder.document(file) for file in folder.documents if POOLING_CONFIG.fullmatch(file)), None)


def pools_last_token(folder: Artifact) -> bool:
    config = pooling_config(folder) or {}
    return bool(config.get("pooling_mode_lasttoken")) or config.get("pooling_mode") == "lasttoken"


def pooling_modes(config: Mapping[str, Any]) -> list[str]:
    if mode := config.get("pooling_mode"):
        return list(map(str, mode)) if isinstance(mode, list) else [str(mode)]
    return [mode for flag, mode in POOLING_FLAGS.items() if config.get(flag, mode == "mean")]
