"""The ids and the text that a port gives, against the reference's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.probes.counterexamples import shrink
from tokcheck.compare.probes.for_port import table_probes
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.decoding.samples import EVERYDAY, shown, shown_ids
from tokcheck.compare.rules.ports.causes import PortCause, PortCauses
from tokcheck.compare.rules.ports.explanations import explain
from tokcheck.model.display import count, listing
from tokcheck.model.parts import Gap
from tokcheck.runtimes.ports.port import Port
from tokcheck.runtimes.ports.runtime import port_of
from tokcheck.runtimes.runtime import Model

_IS_PORT = needs.each_side(lambda model: port_of(model.artifact), "is not a tokenizer of your own", Gap.OTHER_KIND)
_WRAPPED_TEXTS = ("Hello world", "a", "")
# Finding a text's cause takes further questions to the port, so of many texts only the shortest are asked about.
_MOST_EXPLAINED = 600


@rule(Stage.PIPELINE, reads=["ids"], effect="encodes", needs=[needs.of_candidate(_IS_PORT), needs.encoder])
def port_differs(comparison: Comparison) -> Iterator[Fault]:
    """A tokenizer of your own gives other ids than the reference, or decodes them to another text.

    Harm: the model sees ids that it was not trained on. The cause is named where the answers show one: a space prefix,
    a BOS, special tokens split, a missing normalizer, another split pattern, merges in the wrong order, or bytes.
    Example: a port to JavaScript whose `\\s` takes U+FEFF for white space.
    Fix: none automatic. The help says what the reference does.
    """
    reference, candidate = comparison.reference, comparison.candidate
    port = port_of(candidate.artifact)
    assert port is not None
    comparison.add_probes(table_probes(reference))
    probes, differing = comparison.probes, sorted(comparison.differing(), key=len)
    causes = PortCauses(comparison)
    yield from _wrapping(comparison, port, causes)
    by_cause: dict[PortCause, list[str]] = defaultdict(list)
    for text in list(filter(causes.differs, differing))[:_MOST_EXPLAINED]:
        if cause := _root_cause(causes, text, by_cause):
            by_cause[cause].append(text)
    for cause in (cause for cause in PortCause if cause in by_cause):
        yield _fault(comparison, causes, cause, by_cause[cause])
    if port.can_decode:
        yield from _decoding(reference, port, probes)


def _root_cause(causes: PortCauses, text: str, found: dict[PortCause, list[str]]) -> PortCause | None:
    """A long text may show one fault in the guise of another, so the first of each cause is shrunk before it counts."""
    cause = causes.of(text)
    if cause is None or cause in found:
        return cause
    shortest = shrink(text, lambda cuts: [cut for cut in cuts if causes.differs(cut)])
    return cause if causes.of(shortest) is cause else None


def _fault(comparison: Comparison, causes: PortCauses, cause: PortCause, texts: Sequence[str]) -> Fault:
    message, advice, notes = explain(cause, comparison.reference, causes, texts)
    everyday = [text for text in EVERYDAY if causes.of(text) is cause]
    return Fault(
        message,
        "encode",
        help=advice,
        notes=[*notes, *([] if everyday else ["no everyday text that was tried shows it"])],
        evidence={"cause": cause.value},
        subjects=[f"port {cause.value}"],
        probes=[*everyday, *texts],
        shows=lambda text: causes.of(text) is cause,
    )


def _wrapping(comparison: Comparison, port: Port, causes: PortCauses) -> Iterator[Fault]:
    reference, candidate = comparison.reference, comparison.candidate
    about: dict[str, Any] = {"evidence": {"cause": PortCause.WRAPPING.value}, "subjects": ["port wrapping"]}
    if extra := [*causes.extra[0], *causes.extra[1]]:
        end = "a BOS is put before" if causes.extra[0] else "an EOS is put after"
        switch = "only if `add_special` is true" if port.takes_add_special else "only if a keyword `add_special` asks"
        message = f"{end} every text, unasked: {listing(map(reference.describe, extra))}"
        advice = f"add such tokens {switch}; a chat template writes its own, and the model would get two"
        yield Fault(message, "encode", help=advice, probes=["a"], **about)
        return
    if not port.takes_add_special or reference.add_bos is None:
        return
    for text in _WRAPPED_TEXTS:
        expected, found = (_around(model, text) for model in (reference, candidate))
        if expected is not None and expected != found:
            end = "BOS" if found is None or expected[0] != found[0] else "EOS"
            before, after = (listing(map(reference.describe, ids)) or "nothing" for ids in expected)
            message = f"the {end} differs: with `add_special`, a text gets other tokens around it than in the reference"
            advice = f"if `add_special` is true, put {before} before the ids, and {after} after them"
            yield Fault(message, "encode", help=advice, probes=[text], add_special=True, **about)
            return


def _around(model: Model, text: str) -> tuple[list[int], list[int]] | None:
    """The ids that `add_special` puts before and after the text's own."""
    plain, wrapped = model.encode(text), model.encode(text, add_special=True)
    if plain is None or wrapped is None:
        return None
    starts = (at for at in range(len(wrapped) + 1) if wrapped[at : at + len(plain)] == plain)
    return next(((wrapped[:at], wrapped[at + len(plain) :]) for at in starts), None)


def _decoding(reference: Model, port: Port, probes: Sequence[str]) -> Iterator[Fault]:
    """Libraries differ on whether `decode` prints special tokens, so ids with one are left out."""
    whole = set(reference.whole_ids)
    sequences = sorted((ids for ids in reference.encode_many(probes) if ids and whole.isdisjoint(ids)), key=len)
    results = zip(sequences, reference.decode_many(sequences), port.decode_many(sequences, False, False), strict=True)
    differing = [
        (ids, expected, found) for ids, expected, found in results if isinstance(expected, str) and expected != found
    ]
    # transformers tidies the spaces of a whole text, and not those of a streamed one. Either is right.
    streamed = reference.decode_many([ids for ids, _, _ in differing[:_MOST_EXPLAINED]], streamed=True)
    if wrong := [case for case, text in zip(differing, streamed, strict=False) if text != case[2]]:
        ids, expected, found = wrong[0]
        yield Fault(
            f"the ids {shown_ids(ids)} are decoded as {shown(found)}, and by the reference as {shown(expected)}",
            "decode",
            effect="decodes",
            help="join the tokens' bytes before reading them as UTF-8, and take off only a space that was added",
            notes=[f"{len(differing):,} of {count(sequences, 'probe')} are decoded differently"],
            evidence={"cause": "decoding", "ids": ids},
            subjects=["port decoding"],
            verdict="different",
        )
