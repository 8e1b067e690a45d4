"""Spaces that a tokenizer adds or removes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.probes import workarounds
from tokcheck.compare.probes.for_pair import in_contexts
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.transformers.class_effects import SPACE_KEYS, changed_settings
from tokcheck.knowledge.llamacpp import STRIPPING_NAME
from tokcheck.model.display import SAMPLE_COUNT, count, quote
from tokcheck.model.edit import Edit
from tokcheck.model.gguf import Field, GgufType
from tokcheck.model.vocab import Matching
from tokcheck.runtimes.runtime import Model

_WORDS = ("Hello", "a", "This")


def _differ_in_spaces(one: str, other: str) -> bool:
    return one.count(" ") != other.count(" ") and one.replace(" ", "") == other.replace(" ", "")


def _is_caused_by_normalizer(comparison: Comparison, shown: Sequence[str]) -> bool:
    """Whether a lost or added normalizer explains these texts. normalizer-mismatch reports that."""
    return comparison.mends([Edit("normalizer", comparison.reference.pipeline.normalizer)], shown)


def _extra_spaces(comparison: Comparison, texts: Sequence[str]) -> tuple[list[str], bool]:
    """The texts that the sides see with more or fewer spaces, and whether the candidate sees more."""
    surfaces = {text: comparison.surfaces(text) for text in comparison.differing(texts)}
    shown = [text for text, (one, other) in surfaces.items() if _differ_in_spaces(one, other)]
    return shown, bool(shown) and surfaces[shown[0]][1].count(" ") > surfaces[shown[0]][0].count(" ")


def who_puts(space: str, is_candidate: bool) -> str:
    """Says that only one side adds a space. `space` says which space, and where."""
    one, other = ("this model", "the reference") if is_candidate else ("the reference", "this model")
    return f"{one} puts {space}, and {other} does not"


@rule(Stage.PIPELINE, reads=["pipeline", "ids"], effect="encodes", fix="sometimes", uses=["files", "tokens"])
def space_prefix_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """One side puts a space before the text and the other does not.

    Harm: the first word of every prompt, and of every turn, gains or loses a leading space, and so gets another id.
    Example: Gemma without `add_space_prefix = false`, so that `user` becomes `▁user`.
    Fix: set the reference's value (safe).
    """
    shown, adds = _extra_spaces(comparison, _WORDS)
    if not shown:
        return
    reference, candidate = comparison.reference, comparison.repaired
    scheme = reference.pipeline.prefix_scheme
    options = [[Edit("prefix_scheme", scheme)]] if comparison.same_library else []
    edits = next((e for e in (*options, [Edit("add_space_prefix", not adds)]) if comparison.mends(e, shown)), [])
    if not edits and _is_caused_by_normalizer(comparison, shown):
        return
    is_limit = not edits and candidate.traits.has_fixed_pipelines
    by_hand = "" if adds else "start each prompt with a space"
    yield Fault(
        f"the first word gets another id: {who_puts('a space before the text', adds)}",
        candidate.locate("add_space_prefix"),
        "warning" if is_limit else "error",
        "runtime" if is_limit else "candidate",
        help=by_hand if is_limit else f"turn the space prefix {'off' if adds else 'on'}",
        has_remedy=is_limit and bool(by_hand),
        evidence={"reference": not adds, "candidate": adds},
        subjects=["add_space_prefix"],
        edits=edits,
        probes=shown,
        workaround=workarounds.with_leading_spaces(reference),
    )


def _scheme_faults(
    comparison: Comparison, message: str, shown: list[str], workaround: workarounds.Workaround
) -> Iterator[Fault]:
    reference, candidate = comparison.reference, comparison.repaired
    edits = [Edit("prefix_scheme", reference.pipeline.prefix_scheme)]
    is_fault = comparison.same_library and comparison.mends(edits, shown)
    if not is_fault and _is_caused_by_normalizer(comparison, shown):
        return
    yield Fault(
        message,
        candidate.locate("prefix_scheme"),
        "error" if is_fault else "warning",
        "candidate" if is_fault else "runtime",
        help="use the reference's prepend_scheme and `legacy` value" if is_fault else "",
        evidence={"reference": reference.pipeline.prefix_scheme, "candidate": candidate.pipeline.prefix_scheme},
        subjects=["prefix_scheme"],
        edits=edits if is_fault else [],
        probes=shown,
        workaround=workaround,
    )


def _flags(model: Model, token_id: int) -> Matching:
    return model.vocab.matching.get(token_id, Matching())


@rule(Stage.PIPELINE, reads=["pipeline", "ids"], effect="encodes", fix="sometimes", uses=["files"])
def token_matching_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """An added token's `lstrip`, `rstrip`, `normalized` or `single_word` flag differs.

    Harm: white space beside the token is kept on one side and dropped on the other, or the token is not recognised.
    A GGUF cannot store these flags, so losing them is a limit of llama.cpp, which strips only for a few model names.
    Example: RoBERTa's `<mask>` swallows the space before it.
    Fix: copy the flags (safe). In a GGUF, only a change of `general.name` can help.
    """
    reference, candidate = comparison.reference, comparison.repaired
    if not (reference.parses_specials and candidate.parses_specials):
        return
    ids = [i for i in reference.whole_ids if candidate.vocab.has(i) and _flags(reference, i) != _flags(candidate, i)]
    sorts = {i: (_flags(reference, i), _flags(candidate, i), reference.vocab.kinds[i]) for i in ids}
    probed = dict.fromkeys([*ids[:16], *{sorts[i]: i for i in reversed(ids)}.values()])
    effects = {i: _flag_effects(comparison, i, in_contexts([reference.vocab.meaning(i)])) for i in probed}
    shown = [text for texts in effects.values() for text in texts]
    if not shown:
        return
    harmful = {sorts[i] for i in probed if effects[i]}
    ids = [i for i in ids if sorts[i] in harmful]
    edits = _flag_edits(comparison, ids, shown)
    yield Fault(
        f"text beside {count(ids, 'added token')} gets other ids: the flags differ from the reference's",
        candidate.locate("matching"),
        "error" if edits else "warning",
        "candidate" if edits else "runtime",
        help=_flag_help(edits),
        notes=[
            f"{candidate.describe(i)}: {_named(_flags(candidate, i))} here, "
            f"{_named(_flags(reference, i))} in the reference"
            for i in ids[:SAMPLE_COUNT]
        ],
        subjects=[*ids, "matching"],
        edits=edits,
        probes=shown,
        workaround=workarounds.without_tokens(reference, ids),
    )


def _flag_effects(comparison: Comparison, token_id: int, texts: list[str]) -> list[str]:
    """The texts that differ in more than the space that only one side puts after every special token."""
    differing = comparison.differing(texts)
    if comparison.same_library:
        return differing
    expected, found = _flags(comparison.reference, token_id), _flags(comparison.repaired, token_id)
    if (expected.lstrip, expected.rstrip) != (found.lstrip, found.rstrip):
        return [text for text in differing if text != text.replace(" ", "").replace("\n", "")]
    encodings = ((text, comparison.reference.encode(text), comparison.repaired.encode(text)) for text in differing)
    return [text for text, one, other in encodings if (token_id in (one or ())) != (token_id in (other or ()))]


def _flag_edits(comparison: Comparison, ids: list[int], shown: list[str]) -> list[Edit]:
    reference, candidate = comparison.reference, comparison.repaired
    if not (reference.traits.strips_by_model_name or candidate.traits.strips_by_model_name):
        return [Edit("matching", {i: _flags(reference, i) for i in ids})]
    if not candidate.traits.strips_by_model_name:
        return []
    name = candidate.artifact.content.value("general.name", str) or ""
    if comparison.same_library:
        name = reference.artifact.content.value("general.name", str) or ""
    elif any(flags.rstrip for flags in reference.vocab.matching.values()):
        return []
    else:
        name = STRIPPING_NAME.sub(lambda match: f"{match[0][:3]} 3", name)
    edits = [Edit("key", Field(GgufType.STRING, name), "general.name")]
    return edits if comparison.mends(edits, shown) else []


def _flag_help(edits: Sequence[Edit]) -> str:
    if not edits:
        return ""
    if edits[0].setting == "matching":
        return "copy the reference's flags"
    return f"set general.name to {quote(edits[0].value.value)}, since llama.cpp strips white space by the model's name"


def _named(flags: Matching) -> str:
    return " and ".join(name for name, is_set in vars(flags).items() if is_set) or "no flags"


@rule(
    Stage.PIPELINE,
    reads=["pipeline", "ids"],
    effect="encodes",
    fix="sometimes",
    uses=["files", "tokens"],
    needs=[needs.encoder],
)
def space_after_special(comparison: Comparison) -> Iterator[Fault]:
    """One side puts a space after each special token and the other does not.

    Harm: the first word of every turn gains or loses a leading space. llama.cpp always adds this space when
    it adds one at the start, so against a non-legacy Llama tokenizer it is a limit of the runtime.
    Example: `prepend_scheme` changed from `first` to `always` when a tokenizer was saved again.
    Fix: copy the reference's scheme (safe), where the format has one.
    """
    reference = comparison.reference
    alike = {(reference.vocab.kinds[i], _flags(reference, i)): reference.vocab.meaning(i) for i in reference.whole_ids}
    tokens = [*alike.values(), *map(reference.text_of, reference.whole_ids[:8])]
    endings = tuple(f"{token}{after}" for token in tokens if token.strip() for after in ("a", "\nb"))
    texts = [text for text in comparison.differing() if text.endswith(endings)]
    # Drop the texts that still differ when cut off after the token: their difference comes before it.
    texts = [text for text in texts if not comparison.differing([text[:-1].removesuffix("\n")])]
    shown, adds = _extra_spaces(comparison, texts)
    if shown:
        message = f"the word after a special token gets another id: {who_puts('a space there', adds)}"
        yield from _scheme_faults(comparison, message, shown, workarounds.cut_after_tokens(reference))


@rule(Stage.PIPELINE, reads=["pipeline", "ids"], effect="encodes", fix="sometimes", uses=["files", "tokens"])
def space_before_space(comparison: Comparison) -> Iterator[Fault]:
    """One side prefixes a space even to text that starts with one.

    Harm: such a text gets one `▁` more. SentencePiece and llama.cpp always do this, and Metaspace never does.
    Example: Mistral's tokenizer.json against any GGUF of it.
    Fix: copy the reference's scheme (safe), where the format has one.
    """
    shown, adds = _extra_spaces(comparison, [f" {word}" for word in _WORDS])
    if shown:
        message = f"text that starts with a space gets other ids: {who_puts('a second `▁` before it', adds)}"
        yield from _scheme_faults(comparison, message, shown, workarounds.without_leading_spaces(comparison.reference))


@rule(Stage.PIPELINE, reads=["pipeline", "files"], effect="encodes", fix="sometimes", needs=[needs.FOLDER, needs.ROLES])
def legacy_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """Two folders give other values for `legacy` or `add_prefix_space`.

    Harm: tokenizer.json is the same, but transformers rebuilds the space prefix from these fields. It is a note if
    the class ignores the field.
    Example: `legacy: true` added to silence a warning.
    Fix: copy the reference's value (safe).
    """
    return (fault for key, fault in changed_settings(comparison) if key in SPACE_KEYS)
