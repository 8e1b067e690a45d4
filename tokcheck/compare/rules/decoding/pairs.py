"""Whether two texts are joined into one input as the reference joins them."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.fields import field_differences
from tokcheck.compare.rule import Fault, Stage, Subject, UncheckedError, rule
from tokcheck.compare.rules.decoding.samples import PLAIN, shown, shown_ids
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.model.parts import Gap
from tokcheck.model.report import Severity
from tokcheck.model.setting import Location
from tokcheck.readers.folder import CONFIG
from tokcheck.runtimes.purpose import Purpose
from tokcheck.runtimes.results import Failed, Joined, TextPair
from tokcheck.runtimes.runtime import Model

_JOINS = needs.each_side(lambda model: model.tokenizer.pair_encoder(), "cannot join two texts", Gap.OTHER_KIND)
_TEXTS = ("the boat", "it is late", "Hello", "a", "b", PLAIN)
_KEY = "post_processor"
# What the rules about a single text's special tokens call their faults.
_SINGLE_SUBJECTS: tuple[Subject, ...] = ("add_bos", "add_eos", "bos", "eos", "post-processor")


def _joined(model: Model, pair: TextPair) -> Joined | Failed:
    encoder = model.tokenizer.pair_encoder()
    assert encoder is not None
    return encoder.encode_pairs([pair])[0]


def _differs(reference: Model, candidate: Model, pair: TextPair) -> str | None:
    """What differs, as a message calls it."""
    expected, found = _joined(reference, pair), _joined(candidate, pair)
    if isinstance(expected, Failed):
        return None
    if isinstance(found, Failed) or expected.ids != found.ids:
        return "ids"
    return "type ids" if expected.type_ids and found.type_ids and expected.type_ids != found.type_ids else None


@rule(
    Stage.DECODING,
    reads=["decoding"],
    effect="encodes",
    fix="sometimes",
    uses=["files"],
    needs=[needs.encoder, _JOINS],
    may_drift=True,
)
def pair_encoding_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """A pair of texts gets other special tokens than in the reference, or a text gets other type ids.

    Harm: a reranker or another classifier of pairs cannot tell its two texts apart as it did in training. This is an
    error for an encoder, and a warning for a model that only continues text. A GGUF is judged only if it is a reranker.
    Example: a post-processor that gives type id 0 to the second text of a BERT pair.
    Fix: copy the reference's post-processor (safe), where both sides have a tokenizer.json.
    """
    reference, candidate = comparison.reference, comparison.candidate
    if candidate.encode_error:
        candidate = comparison.repaired
    ids = zip(_TEXTS, reference.encode_many(_TEXTS), candidate.encode_many(_TEXTS), strict=True)
    if not (texts := [text for text, expected, found in ids if expected and expected == found]):
        if comparison.repaired is candidate and not comparison.differing(_TEXTS):
            raise UncheckedError("the vocabulary cannot encode any of the sample texts")
        return  # an earlier finding says why the ids differ
    single, pair = (texts[0], None), (texts[0], texts[1 % len(texts)])
    if _differs(reference, candidate, single) == "ids":
        # The repair of a BOS or EOS makes up a form for pairs, so there is nothing more to learn from those.
        if comparison.same_library and _differs(reference, comparison.repaired, single) == "ids":
            yield _fault(comparison, comparison.repaired, single, "ids")
    elif found := next(((it, what) for it in (pair, single) if (what := _differs(reference, candidate, it))), None):
        yield _fault(comparison, candidate, *found)


def _fault(comparison: Comparison, candidate: Model, pair: TextPair, what: str) -> Fault:
    reference, (first, second) = comparison.reference, pair
    is_wrapping = second is None and what == "ids"
    subject = f"the text {quote(first)}" if second is None else f"the pair {quote(first)}, {quote(second)}"
    expected, found = (_shown(_joined(model, pair), what) for model in (reference, candidate))
    notes, edits = [f"{what} here: {found}; in the reference: {expected}"], []
    place = candidate.locate("tokens")
    advice = "convert again, or write the reference's tokenizer with `tokcheck export SOURCE --to FORMAT -o OUT`"
    if candidate.traits.stores_pipeline:
        place = Location(_KEY, candidate.artifact.main_file)
    elif flag := candidate.add_eos:
        place, advice = flag.location, "set `add_eos_token` and `add_sep_token`, which llama-server uses to join texts"
    if candidate.traits.stores_pipeline and reference.traits.stores_pipeline:
        wanted, stated = (model.artifact.main.content.get(_KEY) for model in (reference, candidate))
        notes += list(map(str, field_differences(wanted, stated, (_KEY,))))[:4]
        copying = [Edit("key", wanted, place.edit_key if place.file else _KEY)]
        edited = comparison.attempt(copying)
        if edited and not edited.encode_error and not _differs(reference, edited, pair):
            edits, advice = copying, "copy the reference's post-processor"
    severity = "error" if is_wrapping else _severity(reference, candidate, what)
    return Fault(
        f"{subject} gets other {what} than in the reference",
        place,
        severity,
        help=advice,
        notes=notes,
        subjects=_SINGLE_SUBJECTS if is_wrapping else ["pairs", "post-processor"],
        edits=edits,
        verdict="different",
    )


def _shown(result: Joined | Failed, what: str) -> str:
    if isinstance(result, Failed):
        return shown(result)
    return shown_ids(result.ids if what == "ids" else result.type_ids or ())


def _severity(reference: Model, candidate: Model, what: str) -> Severity:
    purposes = {reference.purpose, candidate.purpose}
    if purposes & {Purpose.DECODER, Purpose.BASE, Purpose.SPEECH}:
        return "warning" if reference.traits.stores_pipeline and candidate.traits.stores_pipeline else "note"
    if what == "type ids" and (config := reference.artifact.document(CONFIG)):
        types = config.get("type_vocab_size")
        if not (isinstance(types, int) and types > 1):
            return "warning"  # the network has no use for them, as far as its config says
    is_reranker = candidate.traits.is_inference_only  # such a runtime joins texts for no other model
    return "error" if purposes & {Purpose.ENCODER, Purpose.RERANKER} or is_reranker else "warning"
