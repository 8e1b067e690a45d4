"""The tokenizer.json that transformers really runs for a folder, after the tokenizer's class has had its way.

Version 5 keeps the file's vocabulary and builds the rest anew. Version 4 overwrites a few of the file's fields.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tokcheck.knowledge.history import TRANSFORMERS
from tokcheck.knowledge.transformers_classes import PARTS, TokenizerClass, Version, major_of
from tokcheck.model.artifact import Artifact
from tokcheck.model.display import quote
from tokcheck.model.memo import memoized
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.readers.tokenizer_json import Json, from_document, is_version_2, model_type, steps
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.class_tokens import added_tokens, role_texts, sentinel_clash
from tokcheck.runtimes.transformers.classes import class_under, is_written_out

# A post-processor, as (token, type id) for one text and for a pair. The texts themselves are `$A` and `$B`.
_Wrapping = list[list[Any]]


class Unknown(NamedTuple):
    """tokcheck cannot say what the class builds."""

    reason: str


class Refused(NamedTuple):
    """transformers raises an exception instead of loading the tokenizer."""

    reason: str


class Build(NamedTuple):
    """What one tokenizer class makes of a folder, and the releases that use that class for it."""

    chosen: TokenizerClass | None
    major: int
    releases: list[str]
    document: Json | Unknown | Refused


def pipeline_under(folder: Artifact, version: Version) -> Json | Unknown | Refused:
    """The tokenizer.json that this version runs. It shares its vocabulary with the file's, so it is cheap to make."""
    return _build(folder, version).document


def _build(folder: Artifact, version: Version) -> Build:
    chosen, major, known = class_under(folder, version), major_of(version), _builds_so_far(folder)
    # The indexes of two records mean the same only if they point into the same list.
    alike = (it for it in known if (it.chosen, it.major) == (chosen, major))
    if found := next((it for it in alike if not (chosen and it.chosen) or it.chosen.parts is chosen.parts), None):
        return found
    known.append(Build(chosen, major, [], _pipeline(folder, chosen, major)))
    return known[-1]


@memoized
def _builds_so_far(folder: Artifact) -> list[Build]:
    return []


@memoized
def builds_of(folder: Artifact) -> list[Build]:
    """One for each class that any measured release picks, starting with the newest release's."""
    found: list[Build] = []
    for version in reversed(TRANSFORMERS.measured("type")):
        build = _build(folder, version)
        found += [] if build.releases else [build]
        build.releases.insert(0, version)
    return found


def _pipeline(folder: Artifact, chosen: TokenizerClass | None, major: int) -> Json | Unknown | Refused:
    if claims.own_tokenizer_class(folder):
        return Unknown("the folder has its own tokenizer class, which tokcheck does not run")
    if chosen is None:
        return Refused("it finds no tokenizer class")
    if chosen.kind in ("python", "unknown") or chosen.takes_boxes:
        return Unknown(f"tokcheck does not know how transformers {major} builds a {quote(chosen.name)}")
    if not is_written_out(folder) or folder.main.vocab is None or not isinstance(folder.main.content, Mapping):
        return Unknown("the folder has no tokenizer.json")
    if is_version_2(folder.main.content):
        return Unknown("tokenizer.json has the format of tokenizers 1.x, which transformers does not read")
    if clash := sentinel_clash(folder, chosen, major):
        return Refused(clash)
    document = {**folder.main.content, "added_tokens": added_tokens(folder, chosen)}
    if major == 4:
        return _patched(document, folder, chosen)
    return _built(document, folder, chosen) if chosen.kind == "rebuilds" else document


def rebuilt(folder: Artifact, version: Version = 5) -> Model | None:
    """The tokenizer that version 5 builds. None if it builds none that we know, or its ids are the file's."""
    document = pipeline_under(folder, version)
    if isinstance(document, Unknown | Refused):
        return None
    known = _rebuilt_so_far(folder)
    if (key := repr(_behaviour(document))) not in known:
        known[key] = as_model(folder, document) if may_change_ids(folder, document) else None
    return known[key]


def may_change_ids(folder: Artifact, document: Json) -> bool:
    written, kept = folder.main.content, {entry["content"] for entry in document["added_tokens"]}
    loses_tokens = any(entry["content"] not in kept for entry in written.get("added_tokens") or ())
    return loses_tokens or what_decides_ids(document) != what_decides_ids(written)


def _behaviour(document: Json) -> tuple[Any, ...]:
    """Loading a tokenizer is slow, so releases that agree in all of this share one."""
    added = [entry["content"] for entry in document["added_tokens"]]
    return what_decides_ids(document), what_decides_text(document), added


@memoized
def _rebuilt_so_far(folder: Artifact) -> dict[str, Model | None]:
    return {}


def as_model(folder: Artifact, document: Json) -> Model:
    return resolve(from_document(folder.path, document))


def options_of(folder: Artifact, chosen: TokenizerClass) -> dict[str, Any]:
    config = folder.document(names.TOKENIZER_CONFIG)
    return {key: config.get(key, default) for key, default in chosen.options.items()}


def _built(document: Json, folder: Artifact, chosen: TokenizerClass) -> Json | Unknown | Refused:
    if (kind := model_type(document)) not in chosen.loads:
        return Refused(f"{chosen.name} cannot read the {quote(kind)} vocabulary of tokenizer.json")
    charsmaps = (step.get("precompiled_charsmap") for step in steps(document.get("normalizer")))
    charsmap, options = next(filter(None, charsmaps), None), options_of(folder, chosen)
    if "charsmap" in options:
        options["charsmap"] = charsmap is not None
    for key, value in options.items():
        if value is not None and not isinstance(value, bool):
            return Unknown(f"{key} is neither true nor false, and tokcheck does not know how {chosen.name} takes that")
    if (indexes := chosen.pipelines["".join(str(value)[0] for value in options.values())]) is None:
        unset = " and ".join(key for key, value in options.items() if value is None is not chosen.options[key])
        return Refused(f"{chosen.name} does not accept null for {unset}" if unset else f"{chosen.name} raises")
    values = {f"<<{role}>>": text for role, text in role_texts(folder, chosen).items()} | {"<<charsmap>>": charsmap}
    parts = {name: _filled(chosen.parts[index], values) for name, index in zip(PARTS, indexes, strict=True)}
    wrapping = parts.pop("wrapping")
    if wrapping is None and document.get("post_processor") is None and chosen.bare_wrapping is not None:
        wrapping = _filled(chosen.parts[chosen.bare_wrapping], values)
    built = {**document, **parts, "model": _model(document, parts["model"])}
    return built if wrapping is None else _wrapped(built, wrapping, folder)


def _filled(part: Any, values: Mapping[str, Any]) -> Any:
    """A recorded part, with the folder's own tokens and charsmap in place of the markers."""
    if isinstance(part, dict):
        return {key: _filled(value, values) for key, value in part.items()}
    if isinstance(part, list):
        return [_filled(value, values) for value in part]
    return values.get(part, part) if isinstance(part, str) else part


def _model(document: Json, switches: Json) -> Json:
    """The class's kind of model, over the file's vocabulary."""
    written = document["model"]
    model = {**switches, "vocab": written["vocab"]}
    if switches["type"] != "Unigram" and isinstance(written["vocab"], list):
        model["vocab"] = {entry[0]: i for i, entry in enumerate(written["vocab"])}
    if switches["type"] == "BPE":
        model["merges"] = written.get("merges", [])
    if isinstance(unknown := switches.get("unk_id"), str):
        model["unk_id"] = next((i for i, entry in enumerate(written["vocab"]) if entry[0] == unknown), 0)
    return model


def _wrapped(document: Json, wrapping: _Wrapping, folder: Artifact) -> Json:
    assert folder.main.vocab is not None
    added = {entry["content"]: entry["id"] for entry in document["added_tokens"]}
    texts = {text for template in wrapping for text, _ in template if text and text not in ("$A", "$B")}
    ids = {text: added[text] if text in added else folder.main.vocab.find(text) for text in texts}
    single, pair = (
        [
            {"SpecialToken": {"id": text, "type_id": type_id}}
            if text in ids
            else {"Sequence": {"id": text[1], "type_id": type_id}}
            for text, type_id in template
            if text in ("$A", "$B") or ids.get(text) is not None
        ]
        for template in wrapping
    )
    tokens = {text: {"id": text, "ids": [i], "tokens": [text]} for text, i in ids.items() if i is not None}
    processor = {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": tokens}
    return {**document, "post_processor": processor}


def _patched(written: Json, folder: Artifact, chosen: TokenizerClass) -> Json | Unknown | Refused:
    document, config, options = dict(written), folder.document(names.TOKENIZER_CONFIG), options_of(folder, chosen)
    normalizer, splitter = document.get("normalizer"), document.get("pre_tokenizer")
    if chosen.normalizer_fields and isinstance(normalizer, Mapping):
        fields = {field: options[key] for key, field in chosen.normalizer_fields.items() if field in normalizer}
        if any(not isinstance(value, bool) for field, value in fields.items() if field != "strip_accents"):
            return Refused(f"{chosen.name} accepts only true or false for its options")
        document["normalizer"] = {**normalizer, **fields}
    prefix = options["add_prefix_space"]
    is_byte_level = isinstance(splitter, Mapping) and splitter.get("type") == "ByteLevel"
    if chosen.converts_for_prefix and config.get("add_prefix_space") is not None:
        if any(file in folder.unread for file in chosen.files):
            return Unknown(f"{chosen.files[0]} cannot be read")
        if not all(file in folder.parts for file in chosen.files):
            return Refused(f"add_prefix_space makes {chosen.name} read {chosen.files[0]}, which is not there")
        document |= _converted(document, bool(prefix), legacy=config.get("legacy") is not False)
    elif is_byte_level and isinstance(prefix, bool) and not chosen.converts_for_prefix:
        document["pre_tokenizer"] = {**written["pre_tokenizer"], "add_prefix_space": prefix}
    if not chosen.flags:
        return document
    texts = role_texts(folder, chosen)
    bos, eos = (texts[end] if config.get(f"add_{end}_token", usual) else None for end, usual in chosen.flags.items())
    first, second = ([(bos, type_id), (text, type_id), (eos, type_id)] for type_id, text in enumerate(("$A", "$B")))
    return _wrapped(document, [first, first + second], folder)


def _converted(document: Json, prefix: bool, legacy: bool) -> dict[str, Any]:
    """The stages that version 4 makes from a SentencePiece model: Llama's for BPE, and T5's for Unigram."""
    scheme = "never" if not prefix else "always" if legacy else "first"
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": True}
    if model_type(document) == "Unigram":
        return {"pre_tokenizer": metaspace, "decoder": metaspace}
    decoders: list[Json] = [_replacing("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if prefix:
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    normalizers = [{"type": "Prepend", "prepend": "▁"}] if prefix else []
    return {
        "normalizer": {"type": "Sequence", "normalizers": [*normalizers, _replacing(" ", "▁")]} if legacy else None,
        "pre_tokenizer": None if legacy else {**metaspace, "split": False},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def _replacing(old: str, new: str) -> Json:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def what_decides_ids(document: Json) -> tuple[Any, ...]:
    """The stages and switches that affect ids, with defaults filled in so that two can be compared."""

    def plain(step: Json) -> Json:
        return {"use_regex": True, **step, "trim_offsets": None} if step.get("type") == "ByteLevel" else step

    model = document["model"]
    stages = [list(map(plain, steps(document.get(stage)))) for stage in ("normalizer", "pre_tokenizer")]
    switches = ["ignore_merges", "byte_fallback", "continuing_subword_prefix", "end_of_word_suffix"]
    if not model.get("byte_fallback") and not any(step.get("type") == "ByteLevel" for step in stages[1]):
        switches += ["unk_token", "unk_id", "fuse_unk", "max_input_chars_per_word"]
    return stages, model_type(document), [model.get(switch) or None for switch in switches]


def what_decides_text(document: Json) -> list[Json]:
    """The decoder's steps. ByteLevel's has options, but ignores them."""
    return [{} if step.get("type") == "ByteLevel" else step for step in steps(document.get("decoder"))]
