"""A folder as transformers loads it.

The ids are those of the main tokenizer file as written. The side files supply roles, flags, stops and templates.
"""

from __future__ import annotations

from dataclasses import replace

from tokcheck.knowledge.transformers import (
    ALWAYS_ADDED,
    CLASS_DEFAULT_TOKENS,
    CLASSES_WITH_FLAGS,
    FAIRSEQ_CLASSES,
    FIM_NAMES,
)
from tokcheck.model.artifact import Artifact
from tokcheck.model.display import quote
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.runtimes.runtime import Model, Setting
from tokcheck.runtimes.sentencepiece.runtime import can_take_fairseq_offset, with_fairseq_offset
from tokcheck.runtimes.transformers.classes import tokenizer_class
from tokcheck.runtimes.transformers.side_tokens import with_side_tokens

Role = Setting[int | None]
_CLASS_LOCATION = f"{names.TOKENIZER_CONFIG}, tokenizer_class"


def load(folder: Artifact, main: Model) -> Model:
    """`main` is the folder's main tokenizer file, loaded alone."""
    file = folder.main_file
    if tokenizer_class(folder) in FAIRSEQ_CLASSES and can_take_fairseq_offset(main):
        main = with_fairseq_offset(main)
    model = replace(
        main,
        artifact=folder,
        locations={setting: f"{file}, {location}" for setting, location in main.locations.items()},
        ids={role: replace(found, location=f"{file}, {found.location}") for role, found in main.ids.items()},
        side_tokens={claim.value["id"]: claim.value["content"] for claim in claims.added_token_claims(folder)},
        make_encoder=lambda: main.encoder,
        incomplete=_why_incomplete(folder),
    )
    model = replace(model, add_bos=_flag(model, "bos", main.add_bos), add_eos=_flag(model, "eos", main.add_eos))
    if not is_written_out(folder):
        model = with_side_tokens(model, lambda loaded, role: _roles(loaded).get(role))
    model = replace(model, ids=_roles(model))
    return replace(model, stops=_stops(model), templates=_templates(folder))


def is_written_out(folder: Artifact) -> bool:
    """Whether the folder has a tokenizer.json, and transformers need not build one."""
    return folder.main_file.lower() == "tokenizer.json"


def _why_incomplete(folder: Artifact) -> str | None:
    if own_class := claims.own_tokenizer_class(folder):
        name = quote(own_class.rpartition(".")[2])
        return f"has its own tokenizer class, {name}, which may define more in code that tokcheck does not run"
    has_decoder = "added_tokens_decoder" in folder.document(names.TOKENIZER_CONFIG)
    listing_tokens = ("tokenizer.json", names.TOKENIZER_CONFIG, *[names.ADDED_TOKENS] * (not has_decoder))
    unread = [] if is_written_out(folder) else [file for file in folder.unread if file.lower() in listing_tokens]
    return f"may list more tokens in {unread[0]}, which cannot be read" if unread else None


def _roles(model: Model) -> dict[str, Role]:
    roles = {role: found for role in claims.NAMED_ROLES if (found := _role(model, role))}
    if model.pipeline.algorithm == "wordpiece":
        # GGUF stores CLS and SEP as BOS and EOS, and they are what the post-processor adds.
        roles.update({role: model.ids[role] for role in ("bos", "eos") if role in model.ids})
    whole = {model.vocab.texts[token_id]: token_id for token_id in model.whole_ids}
    for role, texts in FIM_NAMES.items():
        if found_ids := [whole[text] for text in texts if text in whole]:
            roles[role] = Setting(found_ids[0], model.locate("kinds"), "name", tuple(found_ids[1:]))
    return roles


def _role(model: Model, role: str) -> Role | None:
    folder = model.artifact
    named = claims.name_claims(folder, role)
    if "added_tokens_decoder" not in folder.document(names.TOKENIZER_CONFIG):
        named.reverse()  # only then is special_tokens_map.json read, and then it wins
    stated: list[Role] = [Setting(_find(model, claim.value), claim.location) for claim in named]
    default = CLASS_DEFAULT_TOKENS.get(tokenizer_class(folder), {}).get(role)
    if not named and (default_id := _find(model, default)) is not None:
        stated.append(Setting(default_id, _CLASS_LOCATION, "default"))
    if role in model.ids and (role == "unk" or model.library != "sentencepiece" or not stated):
        # What the library really emits outranks what the configs call it.
        stated.insert(0 if role == "unk" or not any(s.value is not None for s in stated) else 1, model.ids[role])
    stated += [Setting(i, claim.location) for claim in claims.id_claims(folder, role) for i in claim.value]
    if not stated:
        return None
    others = dict.fromkeys(setting.value for setting in stated[1:] if setting.value != stated[0].value)
    return replace(stated[0], alternatives=tuple(others))


def _find(model: Model, text: str | None) -> int | None:
    if text is None:
        return None
    texts = model.vocab.texts
    return next((i for i in model.whole_ids if texts[i] == text), None) or model.vocab.find(text)


def _flag(model: Model, role: str, written: Setting[bool] | None) -> Setting[bool] | None:
    """transformers 5 follows the post-processor. Version 4 lets some classes rebuild it from the flags."""
    folder = model.artifact
    if not is_written_out(folder) and tokenizer_class(folder) in ALWAYS_ADDED:
        return Setting(role in ALWAYS_ADDED[tokenizer_class(folder)], _CLASS_LOCATION, "default")
    claim = claims.flag_claim(folder, f"add_{role}_token")
    if claims.own_tokenizer_class(folder) and not (written and written.value):
        # The class may add the token in its code, so only a stated flag says anything.
        return Setting(claim.value, claim.location) if claim else None
    class_default = CLASSES_WITH_FLAGS.get(tokenizer_class(folder), {}).get(role)
    if written is not None and (written.value or is_written_out(folder) or not claim):
        version_4 = written.value if class_default is None else claim.value if claim else class_default
        others = () if version_4 == written.value else (version_4,)
        return Setting(written.value, f"{folder.main_file}, {written.location}", alternatives=others)
    if claim:
        return Setting(claim.value, claim.location)
    if class_default is None:
        return None
    return Setting(False, names.TOKENIZER_CONFIG, "default", (True,) if class_default else ())


def _stops(model: Model) -> dict[int, Setting[int]] | None:
    """`generate` reads generation_config.json, else config.json. With neither, callers use the tokenizer's EOS."""
    if found := claims.id_claims(model.artifact, "eos"):
        return {token_id: Setting(token_id, found[0].location) for token_id in found[0].value}
    eos = model.ids.get("eos")
    return {eos.value: Setting(eos.value, eos.location)} if eos and eos.value is not None else None


def _templates(folder: Artifact) -> dict[str, Setting[str]] | None:
    """Template files hide the inline templates. Only processors read chat_template.json."""
    found = claims.template_claims(folder)
    for wanted in (lambda file: file.endswith(".jinja"), names.TOKENIZER_CONFIG.__eq__, names.TEMPLATE_JSON.__eq__):
        if chosen := {name: Setting(claim.value, claim.location) for name, claim in found if wanted(claim.file)}:
            return chosen
    return {} if names.TOKENIZER_CONFIG in folder.documents else None
