"""What a folder does not show, because a file cannot be read or the model's own code defines it."""

from __future__ import annotations

from collections.abc import Callable

from tokcheck.model.artifact import Artifact
from tokcheck.model.display import quote
from tokcheck.model.parts import SIDE, NotShown, Part
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.runtimes.transformers.classes import is_written_out


def hidden_parts(folder: Artifact) -> dict[Part, NotShown]:
    """A folder's other files cannot say what an unreadable one would have said."""
    hidden: dict[Part, NotShown] = {}
    for file, cause in folder.unread.items():
        for part, is_stated_in in _STATED_IN.items():
            if is_stated_in(folder, file):
                hidden.setdefault(part, NotShown(f"{file} of {SIDE} cannot be read: {cause}"))
    if doubt := _doubt_about_tokens(folder):
        hidden["all tokens"] = NotShown(f"{SIDE} {doubt}")
    return hidden


def _has_token_decoder(folder: Artifact) -> bool:
    """This key makes transformers pass over special_tokens_map.json and added_tokens.json."""
    return "added_tokens_decoder" in folder.document(names.TOKENIZER_CONFIG)


def _names_roles(folder: Artifact, file: str) -> bool:
    return file == names.TOKENIZER_CONFIG or (file == names.SPECIAL_TOKENS_MAP and not _has_token_decoder(folder))


def _names_stops(folder: Artifact, file: str) -> bool:
    """Each of these files counts only if those before it name no stop."""
    for source in (names.GENERATION_CONFIG, names.CONFIG, names.TOKENIZER_CONFIG):
        if file == source or folder.document(source).get("eos_token_id") is not None:
            return file == source
    return False


def _holds_templates(_: Artifact, file: str) -> bool:
    return file.endswith(".jinja") or file in (names.TOKENIZER_CONFIG, names.TEMPLATE_JSON)


_STATED_IN: dict[Part, Callable[[Artifact, str], bool]] = {
    "config": lambda _, file: file == names.CONFIG,
    "role names": _names_roles,
    "stop lists": _names_stops,
    "template list": _holds_templates,
}


def _doubt_about_tokens(folder: Artifact) -> str | None:
    if own_class := claims.own_tokenizer_class(folder):
        name = quote(own_class.rpartition(".")[2])
        return f"has its own tokenizer class, {name}, which may define more in code that tokcheck does not run"
    if is_written_out(folder):
        return None
    listing_tokens = ["tokenizer.json", names.TOKENIZER_CONFIG]
    if not _has_token_decoder(folder):
        listing_tokens.append(names.ADDED_TOKENS)
    unread = [file for file in folder.unread if file.lower() in listing_tokens]
    return f"may list more tokens in {unread[0]}, which cannot be read" if unread else None
