"""Whether the ids at which `generate` stops are the tokenizer's end tokens."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.views import limited_by_stops
from tokcheck.model.artifact import Claim
from tokcheck.model.display import listing
from tokcheck.model.edit import Edit
from tokcheck.model.setting import Location, Role
from tokcheck.model.targets import only
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.runtimes.runtime import Model

# A chat model and its base rightly stop on different tokens, so a stop that is named like an end is never doubted.
_ENDING = re.compile(r"(?i)end|eo[stmd]|</|sep|stop")
_OTHER_ROLES: tuple[Role, ...] = ("bos", "unk", "pad", "cls", "mask")


def _is_stale(model: Model, claim: Claim) -> bool:
    """Whether the claim lacks the tokenizer's EOS, and has only tokens to which the tokenizer gives another job."""
    eos = model.id_of("eos")
    if eos is None or eos in claim.value:
        return False
    others = {model.id_of(role) for role in _OTHER_ROLES}
    return all(i in others and model.vocab.has(i) and not _ENDING.search(model.text_of(i)) for i in claim.value)


def has_stale_stops(model: Model) -> bool:
    return any(_is_stale(model, claim) for claim in claims.id_claims(model.artifact, "eos")[:1])


@rule(
    Stage.IDS,
    reads=["files"],
    effect="stops",
    fix="sometimes",
    needs=[needs.FOLDER, needs.GENERATION, needs.ROLES, needs.STOPS],
)
def eos_id_stale(model: Model) -> Iterator[Fault]:
    """A config's `eos_token_id` is the tokenizer's BOS, unknown or padding token, and not its EOS.

    Harm: `generate` runs past the end of every answer. A warning if generation_config.json has the right id, since
    only other programs then read the wrong one.
    Example: early LLaMA conversions gave BOS and EOS as 0 and 1, where the tokenizer has 1 and 2.
    Fix: write the tokenizer's ids into the configs (unsafe: the tokenizer may be the one that is wrong).
    """
    found = claims.id_claims(model.artifact, "eos")
    if not (stale := [claim for claim in found if _is_stale(model, claim)]):
        return
    eos, bos, is_used = model.id_of("eos"), model.id_of("bos"), stale[0] is found[0]
    starts = [claim for claim in claims.id_claims(model.artifact, "bos") if bos is not None and bos not in claim.value]
    edits = [Edit("key", eos, claim.location.edit_key, safe=False) for claim in stale]
    edits += [Edit("key", bos, claim.location.edit_key, safe=False) for claim in starts]
    effect = "replies will not stop" if is_used else f"programs that read {stale[0].file} will not stop"
    fault = Fault(
        f"{effect} at {model.describe(eos)}, because eos_token_id is {listing(map(model.describe, stale[0].value))}",
        stale[0].location,
        "error" if is_used else "warning",
        help=f"set eos_token_id to {eos}" + (f" and bos_token_id to {bos}" if starts else ""),
        notes=[f"{claim.location} is {listing(map(model.describe, claim.value))}" for claim in (*stale, *starts)],
        evidence={"stated": list(stale[0].value), "tokenizer": eos},
        subjects=["eos"],
        edits=edits,
        assumes_complete=True,
    )
    yield limited_by_stops(fault, model, [eos]) if is_used else fault


@rule(Stage.IDS, reads=["files"], effect="stops", fix="always", needs=[needs.FOLDER, needs.GENERATION, needs.STOPS])
def eos_id_hidden(model: Model) -> Iterator[Fault]:
    """generation_config.json has no `eos_token_id`, and `generate` does not look for it in config.json.

    Harm: unless the caller passes the id, every answer runs on to the length limit.
    Example: a generation_config.json written by hand with only the sampling settings.
    Fix: copy the id from config.json (safe).
    """
    found = claims.id_claims(model.artifact, "eos")
    # A model that nests a thinker passes the stops to it in its own `generate`.
    if (
        found
        and found[0].file == names.CONFIG
        and "thinker" not in found[0].key
        and names.GENERATION_CONFIG in model.artifact.documents
    ):
        ids, location = list(found[0].value), Location("eos_token_id", names.GENERATION_CONFIG)
        value = ids[0] if len(ids) == 1 else ids
        yield Fault(
            f"`generate` does not stop at {listing(map(model.describe, ids))}, because {location.file} has no "
            "eos_token_id",
            location,
            "warning",
            harm=only("transformers", *_blind_to(model, ids)),
            help=f"set it to {value}, as in {names.CONFIG}",
            subjects=["eos_token_id"],
            edits=[Edit("key", value, location.edit_key)],
        )


def _blind_to(model: Model, ids: Collection[int]) -> list[str]:
    """With a generation_config.json, vLLM does not read config.json either. It still stops at the tokenizer's EOS."""
    return [] if model.id_of("eos") in ids else ["vllm"]
