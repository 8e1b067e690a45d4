"""The tokens that end generation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.views import limited_by_stops
from tokcheck.model.display import listing
from tokcheck.model.edit import Edit
from tokcheck.model.setting import INFILL_ROLES, Setting
from tokcheck.model.vocab import WHOLE_KINDS
from tokcheck.runtimes.runtime import Model

Stops = Mapping[int, Setting[int]]
_NO_ROOM = "give them to the server as stop strings, since a GGUF has room for only three stops (eos, eot and eom)"


def _stops_of_both(comparison: Comparison) -> tuple[Stops, Stops]:
    return comparison.reference.stops or {}, comparison.repaired.stops or {}


def _named(model: Model, ids: Stops | list[int]) -> str:
    return listing(map(model.describe, ids))


def _named_here(comparison: Comparison, ids: Stops | list[int]) -> str:
    """The repairs so far may have taken away a token that only the candidate has."""
    repaired = comparison.repaired
    return listing((repaired if repaired.vocab.has(i) else comparison.candidate).describe(i) for i in ids)


def _them(ids: list[int]) -> str:
    return "it" if len(ids) == 1 else "them"


def _summary(comparison: Comparison, expected: Stops, found: Stops) -> list[str]:
    here, there = _named_here(comparison, found), _named(comparison.reference, expected)
    return [f"stops here: {here}", f"stops of the reference: {there}"]


def _unexpected(comparison: Comparison, expected: Stops, found: Stops) -> list[int]:
    eos = comparison.reference.ids.get("eos")
    return [i for i in found if i not in expected and not (eos and eos.allows(i))]


@rule(
    Stage.IDS,
    reads=["stops"],
    effect="stops",
    fix="sometimes",
    needs=[needs.GENERATION, needs.STOPS],
    may_drift=True,
    subjects_in_server=["eos"],
)
def stop_token_lost(comparison: Comparison) -> Iterator[Fault]:
    """A token that ends generation in the reference does not end it here.

    Harm: the model finishes its answer and runs on, inventing further turns.
    Example: generation_config.json lists three stop ids, and the converter keeps one.
    Fix: declare it; a GGUF has the spare slots `eot` and `eom` (safe).
    """
    expected, found = _stops_of_both(comparison)
    reference, candidate = comparison.reference, comparison.repaired
    lost = [i for i, stop in expected.items() if i not in found and stop.origin != "name" and reference.vocab.has(i)]
    if lost:
        edits = [Edit("stops", (*[i for i in expected if i in found or i in lost], *(found.keys() - expected.keys())))]
        is_full = candidate.traits.derives_stops and comparison.attempt(edits) is None
        fault = Fault(
            f"replies will not stop at {_named(reference, lost)}, as the reference's do",
            next((stop.location for stop in found.values() if stop.origin != "name"), candidate.locate("stops")),
            help=_NO_ROOM if is_full else f"add {_them(lost)} to the stop tokens",
            notes=_summary(comparison, expected, found),
            evidence={"lost": lost, "reference": list(expected), "candidate": list(found)},
            subjects=[*lost, "lost stops"],
            edits=edits,
        )
        yield limited_by_stops(fault, candidate, lost)


@rule(
    Stage.IDS,
    reads=["stops"],
    effect="stops",
    fix="sometimes",
    needs=[needs.GENERATION, needs.STOPS],
    may_drift=True,
    subjects_in_server=["eos"],
)
def stop_token_added(comparison: Comparison) -> Iterator[Fault]:
    """A token ends generation here, and does not in the reference.

    Harm: if it is ordinary text, answers break off wherever it occurs. An extra special token is a warning.
    Example: Gemma 2's stop id 107 carried over to Gemma 3, where it is a newline.
    Fix: remove it (safe).
    """
    expected, found = _stops_of_both(comparison)
    reference, candidate = comparison.reference, comparison.repaired
    added = [i for i in _unexpected(comparison, expected, found) if found[i].origin != "name"]
    # The converter declares these roles from the tokens' names, just as the loader would guess them.
    infill = {candidate.ids[role].location for role in INFILL_ROLES if role in candidate.ids}
    added = [i for i in added if found[i].location not in infill or i not in reference.whole_ids]
    if added:
        is_text = any(reference.vocab.has(i) and reference.vocab.kinds[i] not in WHOLE_KINDS for i in added)
        yield Fault(
            f"replies {'will break off in ordinary text' if is_text else 'can end early'}: "
            f"this model stops at {_named_here(comparison, added)}, and the reference does not",
            found[added[0]].location,
            "error" if is_text else "warning",
            help=f"remove {_them(added)} from the stop tokens",
            notes=_summary(comparison, expected, found),
            evidence={"added": added, "reference": list(expected), "candidate": list(found)},
            subjects=[*added, "added stops"],
            edits=[Edit("stops", tuple(i for i in found if i not in added), safe=is_text)],
        )


@rule(Stage.IDS, reads=["stops"], effect="stops", needs=[needs.GENERATION, needs.STOPS])
def stop_token_derived(comparison: Comparison) -> Iterator[Fault]:
    """llama.cpp stops on more tokens than the reference, because of their names.

    Harm: usually none. An answer ends early only if the model writes one of them as part of it.
    Example: SmolLM2's `<reponame>`.
    Fix: none. It is the runtime's own rule.
    """
    expected, found = _stops_of_both(comparison)
    if derived := [i for i in _unexpected(comparison, expected, found) if found[i].origin == "name"]:
        yield Fault(
            f"{comparison.candidate.runtime.library} also stops at {_named(comparison.repaired, derived)}, "
            f"because it recognises the {'names' if len(derived) > 1 else 'name'}",
            comparison.candidate.locate("tokens"),
            "warning",
            "runtime",
            evidence={"ids": derived},
            subjects=["derived stops"],
        )
