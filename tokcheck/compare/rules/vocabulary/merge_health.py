"""Whether the merges and the token table fit each other."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import filterfalse

from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.model.display import count, listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.merging import merged_texts
from tokcheck.runtimes.runtime import Model

_FROM_SOURCE = "restore the source's tokens and merges with `tokcheck fix FILE --from SOURCE`"
# A sound vocabulary may have a few tokens that no merge makes, such as words added by hand.
_SUSPECT_SHARE = 0.004
_BROKEN_SHARE = 0.25
_FEWEST_SUSPECT = 16


def _is_bpe(model: Model) -> bool:
    return model.pipeline.algorithm == "bpe" and len(model.vocab) > 0


def _affix(model: Model, name: str) -> str:
    affix = model.pipeline.rest.get(name) if model.traits.stores_pipeline else None
    return affix if isinstance(affix, str) else ""


def _merged_ids(model: Model) -> set[int | None]:
    """The id that each merge makes. None stands for a text that is no token."""
    if (made := model.tokenizer.merged_ids()) is not None:
        return made
    texts = merged_texts(model.vocab.merges or (), " " + _affix(model, "continuing_subword_prefix"))
    return model.artifact.main.memo.get(_merged_ids, lambda: set(map(model.vocab.index.get, texts)))


def _has_halves(model: Model, merge: str) -> bool:
    halves = merge.split(" ")
    return len(halves) == 2 and all(half in model.vocab.index for half in halves)


def _dangling(model: Model) -> list[str]:
    """`tokenizers` needs both parts of a merge and its result to be tokens. In llama.cpp only the result matters."""
    is_unchecked, index = not model.traits.checks_merges, model.vocab.index
    if not (is_unchecked or model.encode_error):
        return []
    if is_unchecked and None not in _merged_ids(model):
        return []
    joint = " " + _affix(model, "continuing_subword_prefix")
    merges = model.vocab.merges or ()
    return [m for m in merges if m.replace(joint, "", 1) not in index or not (is_unchecked or _has_halves(model, m))]


@rule(Stage.TYPES, reads=["types", "tokens"], effect="encodes", uses=["pipeline"])
def merges_missing(model: Model) -> Iterator[Fault]:
    """A BPE tokenizer has no merges.

    Harm: llama.cpp refuses a GGUF without the key. With an empty list, text falls apart into single characters.
    Example: merges saved as pairs, and dropped by a converter that expected strings.
    Fix: copy the source's merges (safe).
    """
    if not _is_bpe(model) or model.vocab.merges or model.pipeline.pre == "kimi-k2":
        return
    location = model.locate("merges")
    is_absent = any(r.cause == "missing-key" and r.location == location.key for r in model.refusals)
    if is_absent or (
        model.vocab.merges is not None and len(_unreachable_ids(model)) > len(model.vocab) * _BROKEN_SHARE
    ):
        effect = f"{model.runtime.library} will not load it" if is_absent else "text will fall into single characters"
        yield Fault(f"{effect}: this BPE tokenizer has no merges", location, help=_FROM_SOURCE, subjects=["merges"])


@rule(Stage.TYPES, reads=["types", "tokens"], effect="encodes", fix="sometimes", uses=["files", "pipeline"])
def merges_dangling(model: Model) -> Iterator[Fault]:
    """A part or the result of a merge is not in the vocabulary.

    Harm: `tokenizers` refuses the file. llama.cpp applies the merge, finds no token, and falls back to single bytes
    or drops the text; a merge that it can never apply is a warning.
    Example: no-break spaces turned into spaces by an editor, or a table cut short.
    Fix: restore the tokens from the source (safe), or drop the merges (unsafe).
    """
    if not _is_bpe(model) or not (merges := _dangling(model)):
        return
    is_unchecked, dropped = not model.traits.checks_merges, set(merges)
    effect = "text can be dropped or cut wrongly" if is_unchecked else "the tokenizer will not load"
    yield Fault(
        f"{effect}: the vocabulary lacks a part or the result of {count(merges, 'merge')} "
        f"({listing(map(quote, merges))})",
        model.locate("merges"),
        "error" if not is_unchecked or any(_has_halves(model, merge) for merge in merges) else "warning",
        help=_FROM_SOURCE,
        evidence={"count": len(merges), "samples": merges[:4]},
        subjects=["merges"] if is_unchecked else ["merges", "loading"],
        edits=[Edit("merges", [merge for merge in model.vocab.merges or () if merge not in dropped], safe=False)],
    )


def _unreachable_ids(model: Model) -> list[int]:
    """Ordinary tokens of several characters that no merge makes."""
    vocab, suffix = model.vocab, _affix(model, "end_of_word_suffix")
    prefix = _affix(model, "continuing_subword_prefix")
    unmade = filterfalse(_merged_ids(model).__contains__, range(len(vocab)))
    ids = (i for i in unmade if len(vocab.texts[i].removeprefix(prefix).removesuffix(suffix)) > 1)
    return [i for i in ids if vocab.kinds[i] == Kind.NORMAL and not vocab.is_placeholder(i)]


@rule(Stage.PIPELINE, reads=["types", "tokens"], effect="encodes", uses=["pipeline"])
def tokens_unreachable(model: Model) -> Iterator[Fault]:
    """Many ordinary tokens are not the result of any merge.

    Harm: their words fall into smaller pieces than in training. A model may have been trained so, which makes this a
    warning, unless a GGUF has lost a quarter of its tokens.
    Example: a merge list cut short.
    Fix: restore the merges or the `pre` name from the source.
    """
    vocab = model.vocab
    if not _is_bpe(model) or not vocab.merges or vocab.spelling is not Spelling.BYTE_LEVEL:
        return
    ids = _unreachable_ids(model)
    share = len(ids) / len(vocab)
    # Looking whole words up first reaches a few such tokens, but cannot stand in for the merges.
    if len(ids) >= _FEWEST_SUSPECT and share > (_BROKEN_SHARE if model.pipeline.ignore_merges else _SUSPECT_SHARE):
        yield Fault(
            f"words will fall into smaller pieces: no merge makes {count(ids, 'token')}, "
            f"such as {listing(map(model.describe, ids), 3)}",
            model.locate("merges"),
            "error" if share > _BROKEN_SHARE and model.traits.has_fixed_pipelines else "warning",
            help="run `tokcheck compare SOURCE FILE` to see whether merges or `ignore_merges` were lost",
            evidence={"count": len(ids)},
            subjects=["merges", "pre"],
            is_guess=True,
        )
