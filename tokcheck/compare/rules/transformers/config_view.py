"""A folder's side files as transformers reads them: merged, with defaults, and walked for ids and tokens."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tokcheck.knowledge.configs import ID_LISTS, NO_LIMIT, config_facts
from tokcheck.model.artifact import Artifact, Claim
from tokcheck.model.blob import Folder
from tokcheck.model.setting import Location
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.runtimes.transformers.classes import chosen_class, default_tokens, tokenizer_class

Settings = dict[str, Claim]
TOKEN_LISTS = ("additional_special_tokens", "extra_special_tokens", "model_specific_special_tokens")
# The stems of the keys whose tokens stand for something that is not text.
PLACEHOLDERS = ("image", "video", "audio")
_ID_KEY = re.compile(r"(\w+?)_token_(?:ids?|index)")
_DEEPEST = 6
_DECODER_SECTIONS = ("decoder", "generator")


def settings_in(folder: Artifact, file: str) -> Settings:
    return {key: Claim(value, file, key) for key, value in folder.document(file).items()}


def value_of(settings: Settings, key: str) -> Any:
    return settings[key].value if key in settings else None


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def file_names(folder: Artifact) -> Mapping[str, object]:
    """With the configs that an edit has added."""
    return {**folder.documents, **folder.source.files} if isinstance(folder.source, Folder) else {}


def has_weights(folder: Artifact) -> bool:
    return any(name.endswith(".safetensors") or name.startswith("pytorch_model") for name in file_names(folder))


def architectures(folder: Artifact) -> list[str]:
    listed = folder.document(names.CONFIG).get("architectures")
    return [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []


def has_own_model(folder: Artifact) -> bool:
    """Whether the folder brings code for its network, which may read the config in any way."""
    classes = folder.document(names.CONFIG).get("auto_map")
    return isinstance(classes, Mapping) and any(name.startswith(("AutoModel", "AutoConfig")) for name in classes)


def has_trait(section: Mapping[str, Any], trait: str) -> bool:
    return section.get("model_type") in config_facts()[trait]


def tokenizer_settings(folder: Artifact) -> Settings:
    """special_tokens_map.json overrides tokenizer_config.json, unless that has `added_tokens_decoder`."""
    settings = settings_in(folder, names.TOKENIZER_CONFIG)
    if "added_tokens_decoder" not in settings:
        settings |= settings_in(folder, names.SPECIAL_TOKENS_MAP)
    if (old := settings.pop("max_len", None)) is not None:
        settings.setdefault("model_max_length", old)
    if is_number(limit := value_of(settings, "model_max_length")) and limit > NO_LIMIT:
        del settings["model_max_length"]
    return settings


def class_default(folder: Artifact, key: str, version: str) -> Any:
    """The value that the tokenizer's class gives `padding_side` or `model_input_names`."""
    table = config_facts()["tokenizers"][version]
    name = chosen_class(folder) if version == "5" else tokenizer_class(folder) or chosen_class(folder)
    return table.get(name, {}).get(key, table[""][key])


def named_tokens(folder: Artifact) -> Settings:
    """The tokens that the tokenizer has by name, such as `pad_token` and `image_token`. None stands for a null."""
    settings = tokenizer_settings(folder)
    defaults = default_tokens(folder)
    found = {f"{role}_token": Claim(text, names.TOKENIZER_CONFIG, f"{role}_token") for role, text in defaults.items()}
    for key, claim in settings.items():
        if key.endswith("_token") and not isinstance(claim.value, bool) and not key.startswith("add_"):
            found[key] = Claim(claims.token_text(claim.value), claim.file, key)
    for group in (settings[key] for key in TOKEN_LISTS if isinstance(value_of(settings, key), Mapping)):
        for key, value in group.value.items():
            found[key] = Claim(claims.token_text(value), group.file, f"{group.key}.{key}")
    return found


def listed_tokens(folder: Artifact) -> Settings:
    """The special tokens without a name, by their text."""
    settings = tokenizer_settings(folder)
    groups = [settings[key] for key in TOKEN_LISTS if isinstance(value_of(settings, key), list)]
    return {
        text: Claim(text, group.file, group.key)
        for group in groups
        for text in filter(None, map(claims.token_text, group.value))
    }


def processor_tokens(folder: Artifact) -> Settings:
    return {
        key: Claim(text, file, key)
        for file in names.PROCESSOR_CONFIGS
        for key, value in folder.document(file).items()
        if key.endswith("_token") and (text := claims.token_text(value))
    }


def generation_settings(folder: Artifact) -> Settings:
    """What `generate` starts from: generation_config.json alone, or without that file the same keys of config.json."""
    if names.GENERATION_CONFIG in folder.documents:
        found = settings_in(folder, names.GENERATION_CONFIG)
        return {key: claim for key, claim in found.items() if claim.value is not None}
    sections = [(prefix, section) for _, prefix, section in claims.model_sections(folder)]
    config = folder.document(names.CONFIG)
    sections += [(f"{key}.", config[key]) for key in _DECODER_SECTIONS if isinstance(config.get(key), Mapping)]
    return {
        key: Claim(section[key], names.CONFIG, prefix + key)
        for prefix, section in reversed(sections)
        for key in config_facts()["generation"]
        if section.get(key) is not None
    }


def sentence_modules(folder: Artifact) -> list[tuple[str, str]]:
    """The class and the folder of each module. The package is left out, because releases move the classes."""
    modules = folder.documents.get(names.MODULES)
    entries = [entry for entry in modules if isinstance(entry, Mapping)] if isinstance(modules, list) else []
    return [(str(entry.get("type")).rpartition(".")[2], str(entry.get("path"))) for entry in entries]


class NamedIds(NamedTuple):
    location: Location
    name: str  # the last part of the key
    ids: tuple[int, ...]

    @property
    def stem(self) -> str:
        """`image` for `image_token_index`. It is empty for a list such as `suppress_tokens`."""
        return found[1] if (found := _ID_KEY.fullmatch(self.name)) else ""


def named_ids(folder: Artifact) -> Iterator[NamedIds]:
    """Every key that holds ids of this tokenizer, at any depth."""
    text_sections = {prefix for _, prefix, _ in claims.model_sections(folder)} | {
        f"{key}." for key in _DECODER_SECTIONS
    }
    for file in (names.GENERATION_CONFIG, names.CONFIG, *names.PROCESSOR_CONFIGS):
        yield from _ids_under(folder.document(file), file, "", text_sections)


def _ids_under(section: Mapping[str, Any], file: str, prefix: str, text_sections: set[str]) -> Iterator[NamedIds]:
    # A section with a vocabulary of its own, such as an audio codec's, counts other tokens.
    if prefix not in text_sections and ("vocab_size" in section or prefix.count(".") > _DEEPEST):
        return
    for key, value in section.items():
        if key in ID_LISTS or _ID_KEY.fullmatch(key):
            if key in ("forced_decoder_ids", "sequence_bias") and isinstance(value, list):
                # Their pairs are (position, id) and (ids, bias).
                value = [pair[key != "sequence_bias"] for pair in value if isinstance(pair, list) and len(pair) == 2]
            if ids := tuple(_integers(value)):
                yield NamedIds(Location(prefix + key, file), key, ids)
        elif isinstance(value, Mapping):
            yield from _ids_under(value, file, f"{prefix}{key}.", text_sections)


def _integers(value: Any, depth: int = 0) -> Iterator[int]:
    if type(value) is int:
        yield value
    elif isinstance(value, list | Mapping) and depth < _DEEPEST:
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _integers(item, depth + 1)
