"""Which template a runtime uses, and the special tokens that it hands to it."""

from __future__ import annotations

from collections.abc import Mapping

from tokcheck.knowledge.llamacpp import BUILT_IN
from tokcheck.model.artifact import Format
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.runtimes.runtime import Model

TOOL_TEMPLATE = "tool_use"


def sources(model: Model) -> dict[str, str]:
    """The templates by name, the main one first. An empty one counts as none."""
    found = {name: template.value for name, template in (model.templates or {}).items() if template.value}
    return {name: found[name] for name in (claims.DEFAULT_TEMPLATE, TOOL_TEMPLATE, *found) if name in found}


def main_name(model: Model) -> str | None:
    """The template for ordinary chat. The others serve tasks of their own, such as retrieval or speech."""
    return next((name for name in sources(model) if name in (claims.DEFAULT_TEMPLATE, TOOL_TEMPLATE)), None)


def is_built_in(model: Model, name: str) -> bool:
    return model.library == "llama.cpp" and sources(model).get(name) in BUILT_IN


def special_tokens(model: Model) -> dict[str, str]:
    """The variables such as `bos_token`."""
    if model.artifact.format is not Format.FOLDER:
        return {f"{role}_token": model.text_of(model.id_of(role)) for role in ("bos", "eos")}
    extra = model.artifact.document(names.TOKENIZER_CONFIG).get("extra_special_tokens")
    found = {key: claims.token_text(value) for key, value in extra.items()} if isinstance(extra, Mapping) else {}
    found |= {f"{role}_token": _named_token(model, role) for role in claims.NAMED_ROLES}
    return {key: text for key, text in found.items() if text}


def _named_token(model: Model, role: str) -> str | None:
    """The tokenizer knows nothing of the ids in the model's configs, and makes up a token that it lacks."""
    found = model.ids.get(role)
    if found is None or found.location.startswith((names.CONFIG, names.GENERATION_CONFIG)):
        return None
    stated = (claim.value for claim in claims.name_claims(model.artifact, role) if claim.location == found.location)
    return next(stated, model.text_of(found.value))
