"""transformers' `clean_up_tokenization_spaces`, which removes spaces before punctuation from decoded text."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.decoding.samples import encoded, word_end
from tokcheck.knowledge.targets import in_majors
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.decoding import CLEAN_UP, CLEAN_UP_BPE, cleaned_up, cleans_up, is_on

_SPACED = ("a != b", "the end .", "a , b", "the word ' is ' here", "it 's here")


def _effect(model: Model) -> str | None:
    """An example of what the clean-up does to this model's text. A decoder may have done all of it already."""
    for text in model.decode_many(list(encoded(model, _SPACED).values()), streamed=True):
        if isinstance(text, str) and cleaned_up(text) != text:
            return f"{quote(text.strip())} as {quote(cleaned_up(text).strip())}"
    return None


@rule(Stage.DECODING, reads=["files"], effect="decodes", fix="always", needs=[needs.FOLDER, needs.ROLES, needs.encoder])
def space_clean_up_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """`clean_up_tokenization_spaces` is on in one folder and off in the other.

    Harm: one of them drops the spaces before punctuation from replies. For BPE, only transformers 4 does so.
    Example: transformers before 4.45 wrote `true` into every folder that it saved.
    Fix: copy the reference's value (safe).
    """
    reference, candidate = comparison.reference, comparison.repaired
    differs = is_on(reference, CLEAN_UP) != is_on(candidate, CLEAN_UP)
    if (differs or cleans_up(reference) != cleans_up(candidate)) and (effect := _effect(candidate)):
        switch = CLEAN_UP if differs else CLEAN_UP_BPE
        wanted = is_on(reference, switch)
        library = "transformers" if cleans_up(reference) or cleans_up(candidate) else "transformers 4"
        where = "for the reference, and not here" if wanted else "here, and not for the reference"
        yield Fault(
            f"replies will be spaced differently: {library} decodes {effect} {where}",
            switch,
            "warning",
            help=f"set `{switch.key}` to {str(wanted).lower()}",
            subjects=["space clean-up"],
            edits=[Edit("key", wanted, switch.edit_key)],
            verdict="different",
        )


@rule(
    Stage.DECODING,
    reads=["files"],
    effect="decodes",
    fix="always",
    needs=[needs.FOLDER, needs.CONTINUATION, needs.encoder],
)
def spaces_cleaned_up(model: Model) -> Iterator[Fault]:
    """`clean_up_tokenization_spaces` is on for a BPE tokenizer that keeps every space.

    Harm: transformers 4 drops the spaces before punctuation from replies, which damages code and French.
    Example: `a != b` is decoded as `a!= b`.
    Fix: set it to false (unsafe).
    """
    keeps_spaces = model.pipeline.algorithm in ("bpe", "spm") and not word_end(model)
    if keeps_spaces and is_on(model, CLEAN_UP) and (effect := _effect(model)):
        library = "transformers" if cleans_up(model) else "transformers 4"
        yield Fault(
            f"replies will lose spaces: {library} decodes {effect}, because `{CLEAN_UP.key}` is true",
            CLEAN_UP,
            "warning",
            harm=None if cleans_up(model) else in_majors([4])._replace(severity=None),
            help=f"set `{CLEAN_UP.key}` to false",
            subjects=["space clean-up"],
            edits=[Edit("key", False, CLEAN_UP.edit_key, safe=False)],
            is_guess=True,
        )
