"""Collects what a folder's configs and templates state. Each `Claim` is one value, with its file and key."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tokcheck.model.artifact import Artifact, Claim
from tokcheck.model.setting import Role
from tokcheck.readers import folder as names

NAMED_ROLES: tuple[Role, ...] = ("bos", "eos", "unk", "sep", "pad", "mask", "cls")
DEFAULT_TEMPLATE = "default"
# Multimodal configs keep the language model's values in one of these.
TEXT_CONFIG_PATHS = (("text_config",), ("llm_config",), ("language_config",), ("thinker_config", "text_config"))

# The keys of config.json that transformers 5 accepts only as integers.
SIZE_KEYS = frozenset(
    ("vocab_size", "hidden_size", "intermediate_size", "head_dim", "max_position_embeddings", "sliding_window")
) | {"num_hidden_layers", "num_attention_heads", "num_key_value_heads", "n_embd", "n_head", "n_layer", "n_positions"}


def token_text(value: Any) -> str | None:
    """A token is written as a string, or as an object with its flags."""
    text = value.get("content") if isinstance(value, Mapping) else value
    return text if isinstance(text, str) and text else None


def name_claims(folder: Artifact, role: str) -> list[Claim]:
    """The token texts given for a role. A value of None states that the model has no such token."""
    key = f"{role}_token"
    files = (names.TOKENIZER_CONFIG, names.SPECIAL_TOKENS_MAP)
    return [Claim(token_text(folder.document(file)[key]), file, key) for file in files if key in folder.document(file)]


def id_claims(folder: Artifact, role: str) -> list[Claim]:
    """The ids given for a role, always as a tuple, generation_config.json first."""
    claims = []
    for file, prefix, section in model_sections(folder):
        value: Any = section.get(f"{role}_token_id")
        numbers = map(whole_number, value if isinstance(value, list) else [value])
        if ids := tuple(number for number in numbers if number is not None):
            claims.append(Claim(ids, file, f"{prefix}{role}_token_id"))
    return claims


def config_claim(folder: Artifact, key: str) -> Claim | None:
    """A value of config.json. The language model's own section takes precedence over the top level."""
    found = [
        Claim(as_meant(key, section[key]), file, prefix + key)
        for file, prefix, section in model_sections(folder)
        if file == names.CONFIG and section.get(key) is not None
    ]
    return found[-1] if found else None


def flag_claim(folder: Artifact, key: str) -> Claim | None:
    value = folder.document(names.TOKENIZER_CONFIG).get(key)
    return Claim(value, names.TOKENIZER_CONFIG, key) if isinstance(value, bool) else None


def added_token_claims(folder: Artifact) -> list[Claim]:
    """Tokens that the side files add, as tokenizer.json entries. `added_tokens_decoder` hides added_tokens.json."""
    decoder = folder.document(names.TOKENIZER_CONFIG).get("added_tokens_decoder")
    if isinstance(decoder, Mapping):
        return [
            Claim(
                {**(entry if isinstance(entry, Mapping) else {}), "id": int(key), "content": text},
                names.TOKENIZER_CONFIG,
                "added_tokens_decoder",
            )
            for key, entry in decoder.items()
            if key.isdecimal() and len(key) < 19 and (text := token_text(entry))
        ]
    specials = special_texts(folder)
    return [
        Claim({"id": token_id, "content": text, "special": text in specials}, names.ADDED_TOKENS)
        for text, written in folder.document(names.ADDED_TOKENS).items()
        if text and (token_id := whole_number(written)) is not None
    ]


def own_tokenizer_class(folder: Artifact) -> str | None:
    """The class in the folder's own code that `AutoTokenizer` would run, as `module.Class`."""
    for file in (names.TOKENIZER_CONFIG, names.CONFIG):
        classes = folder.document(file).get("auto_map")
        # Old tokenizer configs hold the slow and the fast class directly.
        classes = classes.get("AutoTokenizer") if isinstance(classes, Mapping) else classes
        for name in classes if isinstance(classes, list) else [classes]:
            if isinstance(name, str):
                return name
    return None


def special_texts(folder: Artifact) -> dict[str, Claim]:
    """Every text that the side files call special."""
    found = {claim.value: claim for role in NAMED_ROLES for claim in name_claims(folder, role) if claim.value}
    for file in (names.TOKENIZER_CONFIG, names.SPECIAL_TOKENS_MAP):
        for key in ("additional_special_tokens", "extra_special_tokens"):
            values = folder.document(file).get(key)
            for value in values.values() if isinstance(values, Mapping) else values if isinstance(values, list) else ():
                if text := token_text(value):
                    found.setdefault(text, Claim(text, file, key))
    return found


def template_claims(folder: Artifact) -> list[tuple[str, Claim]]:
    """Every template with its name, wherever it is kept."""
    found = []
    for file, text in folder.documents.items():
        if isinstance(text, str) and file.endswith(".jinja"):
            name = DEFAULT_TEMPLATE if file == names.TEMPLATE_FILE else file.split("/")[-1].removesuffix(".jinja")
            found.append((name, Claim(text, file)))
    for file in (names.TOKENIZER_CONFIG, names.TEMPLATE_JSON):
        for name, text in _inline_templates(folder.document(file).get("chat_template")):
            if isinstance(name, str) and isinstance(text, str):
                found.append((name, Claim(text, file, "chat_template")))
    return found


def _inline_templates(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, list):
        return [(item.get("name"), item.get("template")) for item in value if isinstance(item, Mapping)]
    return list(value.items()) if isinstance(value, Mapping) else [(DEFAULT_TEMPLATE, value)]


def model_sections(folder: Artifact) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    yield names.GENERATION_CONFIG, "", folder.document(names.GENERATION_CONFIG)
    config = folder.document(names.CONFIG)
    yield names.CONFIG, "", config
    for path in TEXT_CONFIG_PATHS:
        section: Any = config
        for depth, key in enumerate(path, 1):
            if not isinstance(section := section.get(key), Mapping):
                break
            yield names.CONFIG, ".".join(path[:depth]) + ".", section


def whole_number(value: Any) -> int | None:
    """2, whether it is written as 2, 2.0 or "2"."""
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    return int(value) if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}", value) else None


def as_meant(key: str, value: Any) -> Any:
    """A size as an integer, however it was written. Other values stay as they are."""
    number = whole_number(value) if key in SIZE_KEYS else None
    return value if number is None else number
