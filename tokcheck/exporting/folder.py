"""Writes a folder that transformers 4 and 5 both load, and run as it is written."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokcheck.exporting import tokenizer_json
from tokcheck.exporting.description import Description
from tokcheck.exporting.draft import Draft
from tokcheck.knowledge.llamacpp import BUILT_IN
from tokcheck.knowledge.transformers import PORTABLE
from tokcheck.model.display import quote
from tokcheck.readers import folder as names
from tokcheck.readers.claims import DEFAULT_TEMPLATE, NAMED_ROLES

# The source's other settings belong to its tokenizer class, whose work tokenizer.json now does.
_KEPT_SETTINGS = ("model_max_length", "padding_side", "truncation_side", "model_input_names", "split_special_tokens")
_KEEPS_CLASS = "it keeps the source's tokenizer class and settings, since transformers gives other ids without them"


def drafts(tokenizer: Description) -> Iterator[Draft]:
    templates = {name: text for name, text in tokenizer.templates.items() if text not in BUILT_IN}
    notices = tokenizer_json.notices(tokenizer) + [
        f"the chat template only names llama.cpp's built-in format {quote(text)}, so it is left out"
        for text in tokenizer.templates.values()
        if text in BUILT_IN
    ]
    for document in tokenizer_json.documents(tokenizer):
        tokens = _special_tokens(tokenizer, document)
        files = {
            "tokenizer.json": document,
            names.TOKENIZER_CONFIG: _settings(tokenizer, document) | tokens | _inline(templates),
            names.SPECIAL_TOKENS_MAP: tokens,
        }
        if tokenizer.stops:
            files[names.GENERATION_CONFIG] = _generation(tokenizer)
        yield _draft(files, notices)
    if tokenizer.settings:
        with_class = files[names.TOKENIZER_CONFIG] | dict(tokenizer.settings) | _inline(templates)
        yield _draft(files | {names.TOKENIZER_CONFIG: with_class}, [*notices, _KEEPS_CLASS])


def _draft(files: Mapping[str, Any], notices: Sequence[str]) -> Draft:
    return Draft({name: tokenizer_json.as_bytes(content) for name, content in files.items()}, notices)


def _special_tokens(tokenizer: Description, document: Mapping[str, Any]) -> dict[str, Any]:
    """transformers cuts any token that is named here out of a text, so an ordinary token must not be."""
    whole = {entry["content"] for entry in document.get("added_tokens") or ()}
    roles = dict(tokenizer.roles)
    if tokenizer.algorithm == "wordpiece":
        # A GGUF stores CLS as its BOS.
        roles = {role: i for role, i in roles.items() if role not in ("bos", "eos")}
        roles.update(zip(("cls",), tokenizer.before, strict=False))
    texts = {f"{role}_token": tokenizer.vocab.texts[roles[role]] for role in NAMED_ROLES if role in roles}
    return {key: text for key, text in texts.items() if text in whole}


def _settings(tokenizer: Description, document: Mapping[str, Any]) -> dict[str, Any]:
    type_ids = ["token_type_ids"] if tokenizer.algorithm == "wordpiece" else []
    added = document.get("added_tokens") or ()
    settings: dict[str, Any] = {
        "tokenizer_class": PORTABLE,
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", *type_ids, "attention_mask"],
        **({"model_max_length": tokenizer.context} if tokenizer.context else {}),
        **{key: tokenizer.settings[key] for key in _KEPT_SETTINGS if key in tokenizer.settings},
        "added_tokens_decoder": {str(it["id"]): {key: it[key] for key in it if key != "id"} for it in added},
    }
    # Templates may use these by name, as `image_token`.
    if isinstance(named := tokenizer.settings.get("extra_special_tokens"), Mapping):
        settings["extra_special_tokens"] = named
    # Version 4 overwrites the pre-tokenizer's value with this one.
    if (document.get("pre_tokenizer") or {}).get("add_prefix_space"):
        settings["add_prefix_space"] = True
    return settings


def _inline(templates: Mapping[str, str]) -> dict[str, Any]:
    """Every release of transformers reads templates here, and not all read them from files of their own."""
    if list(templates) == [DEFAULT_TEMPLATE]:
        return {"chat_template": templates[DEFAULT_TEMPLATE]}
    entries = [{"name": name, "template": text} for name, text in templates.items()]
    return {"chat_template": entries} if entries else {}


def _generation(tokenizer: Description) -> dict[str, Any]:
    stops = tokenizer.stops
    ids = {f"{role}_token_id": i for role, i in tokenizer.roles.items() if role in ("bos", "pad")}
    return ids | {"eos_token_id": stops[0] if len(stops) == 1 else list(stops)}
