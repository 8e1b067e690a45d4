"""The added tokens of the tokenizer that a class makes from a tokenizer.json."""

from __future__ import annotations

from tokcheck.knowledge.transformers_classes import TokenizerClass
from tokcheck.model.artifact import Artifact
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.readers.tokenizer_json import Json
from tokcheck.readers.vocab_files import added_entry
from tokcheck.runtimes.transformers.classes import sentinels

# transformers adds the missing ones in this order, which decides their ids.
_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")


def role_texts(folder: Artifact, chosen: TokenizerClass) -> dict[str, str | None]:
    """The token of each role: what the configs name, or else the class's own."""
    winner = 0 if "added_tokens_decoder" in folder.document(names.TOKENIZER_CONFIG) else -1
    named = {role: claims.name_claims(folder, role) for role in _ROLES}
    return {role: found[winner].value if found else chosen.tokens.get(role) for role, found in named.items()}


def added_tokens(folder: Artifact, chosen: TokenizerClass) -> list[Json]:
    """Where there is an `added_tokens_decoder`, a class that rebuilds knows only the tokens in the side files."""
    written = {entry["content"]: entry for entry in folder.main.content.get("added_tokens") or ()}
    listed = sorted((claim.value for claim in claims.added_token_claims(folder)), key=lambda entry: entry["id"])
    is_listed_only = chosen.kind == "rebuilds" and "added_tokens_decoder" in folder.document(names.TOKENIZER_CONFIG)
    entries = {} if is_listed_only else dict(written)
    for entry in listed:
        text = entry["content"]
        entries.setdefault(text, written.get(text) or added_entry(-1, text, bool(entry.get("special"))))
    specials = [*role_texts(folder, chosen).values(), *claims.special_texts(folder), *chosen.other_tokens]
    for text in filter(None, [*specials, *([] if _listed_sentinels(folder) else sentinels(folder, chosen))]):
        entries.setdefault(text, added_entry(-1, text, True, lstrip=text in chosen.strips_before))
    return _numbered(list(entries.values()), folder)


def _numbered(entries: list[Json], folder: Artifact) -> list[Json]:
    """A token keeps the id that the model's vocabulary gives it. The others follow that vocabulary without gaps."""
    table = folder.main.content["model"]["vocab"]
    if isinstance(table, list):
        table = {entry[0]: i for i, entry in enumerate(table)}
    new = [entry["content"] for entry in entries if entry["content"] not in table]
    ids = {text: i for i, text in enumerate(new, len(table))}
    return [{**entry, "id": table.get(entry["content"], ids.get(entry["content"]))} for entry in entries]


def _listed_sentinels(folder: Artifact) -> int:
    return sum("<extra_id_" in text for text in claims.special_texts(folder))


def sentinel_clash(folder: Artifact, chosen: TokenizerClass, major: int) -> str | None:
    """Why T5's class raises, if it does. Version 5 renames the list before the class can count it."""
    listed = folder.document(names.TOKENIZER_CONFIG).get("additional_special_tokens")
    found = sum("<extra_id_" in str(token) for token in listed) if isinstance(listed, list) else 0
    wanted = len(sentinels(folder, chosen))
    if major == 4 and found and wanted and found != wanted:
        return f"extra_ids is {wanted}, and additional_special_tokens lists {found} such tokens"
    return None
