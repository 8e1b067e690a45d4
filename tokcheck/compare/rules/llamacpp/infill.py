"""Whether llama.cpp will find a vocabulary's fill-in-the-middle tokens."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.model.display import listing
from tokcheck.model.edit import Edit
from tokcheck.model.gguf import ROLE_KEYS
from tokcheck.model.setting import Role
from tokcheck.runtimes.runtime import Model

# The letters of each role's names, without brackets and separators. Words such as `begin` count only beside `fim`.
_NAMES: dict[Role, str] = {
    "fim_pre": r"\w*pre(fix)?(token)?|prefix(fim|infill)|\w*(fim|infill)(begin|start)",
    "fim_suf": r"\w*suf(fix)?(token)?|suffix(fim|infill)|\w*(fim|infill)hole",
    "fim_mid": r"\w*mid(dle)?(token)?|middle(fim|infill)|\w*(fim|infill)end",
}
_HINT = re.compile(r"(?i)pre|suf|mid|fim|infill")
_FOR_CODE = re.compile(r"(?i)fim|infill|code")


@rule(
    Stage.IDS, reads=["tokens"], effect="encodes", fix="always", uses=["origin"], needs=[needs.GGUF, needs.CONTINUATION]
)
def infill_token_unknown(model: Model) -> Iterator[Fault]:
    """A GGUF has fill-in-the-middle tokens under names that llama.cpp does not know, and no key gives their ids.

    Harm: the server refuses `/infill`, so editors get no code completion. Some chat models inherit such tokens and
    never learn them, so this is a note unless the tokens' names or the model's speak of infill or code.
    Example: Seed-Coder's `<[fim-prefix]>`, `<[fim-suffix]>` and `<[fim-middle]>`.
    Fix: set the ids (unsafe: the roles are guessed from the names).
    """
    missing = [role for role in _NAMES if model.id_of(role) is None]
    if not missing:
        return
    texts = model.vocab.texts
    markers = (i for i in model.whole_ids if _HINT.search(texts[i]) and not texts[i][-1].isalnum())
    names = {i: re.sub("[^a-z0-9]", "", texts[i].lower()) for i in markers}
    found = {role: i for role in missing for i in reversed(names) if re.fullmatch(_NAMES[role], names[i])}
    if len(found) < len(missing):
        return
    words = [*map(model.text_of, found.values()), model.artifact.content.value("general.name", str) or ""]
    tokens = listing(map(model.describe, found.values()))
    yield Fault(
        f"llama.cpp will refuse to fill in code, because it does not know {tokens} as infill tokens",
        ROLE_KEYS[missing[0]],
        "warning" if any(map(_FOR_CODE.search, words)) else "note",
        help="set " + ", ".join(f"{ROLE_KEYS[role]} to {token_id}" for role, token_id in found.items()),
        evidence={"ids": found},
        subjects=missing,
        edits=[Edit(role, token_id, safe=False) for role, token_id in found.items()],
    )
