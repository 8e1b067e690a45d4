"""Tokens that are not where the reference has them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokcheck.compare import needs
from tokcheck.compare.alignment import Cause
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.probes.built_in import built_in_probes
from tokcheck.compare.probes.from_tokens import rival_probes, spread, token_probes
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.weights.embedding_match import rows_of_moved
from tokcheck.model.display import SAMPLE_COUNT, count, quote
from tokcheck.model.edit import Edit, Row, TableChange
from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.model.spelling import spell
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.runtimes.merge_order import reference_scores

_MOVE_HELP = "put the tokens back at the reference's ids, unless their embedding rows moved too"

_PROBED_TOKENS = 24
_ADVICE_BY_ROWS = {
    "stayed": "put the tokens back at the reference's ids, where their embedding rows still are",
    "moved": "use the model only with its own tokenizer, or convert again; its embedding rows moved with the tokens, "
    "so putting the tokens back would break it",
}


def _faults_for(
    comparison: Comparison, cause: Cause, message: str, advice: str, moves: bool = False
) -> Iterator[Fault]:
    ids: Sequence[int] = comparison.alignment.groups[cause]
    if ids:
        words = {"tokens": count(ids, "token"), "specials": count(ids, "special token")}
        advice = advice.format(them="it" if len(ids) == 1 else "them")
        yield table_fault(comparison, ids, message.format(**words), advice, moves)


def table_fault(comparison: Comparison, ids: Sequence[int], message: str, advice: str, moves: bool) -> Fault:
    reference, candidate = comparison.reference.vocab, comparison.candidate.vocab
    samples = [
        {"id": i, "reference": _text(reference, i), "candidate": _text(candidate, i)} for i in ids[:SAMPLE_COUNT]
    ]
    notes = [
        f"id {i}: {_shown(candidate, i)} here, {_shown(reference, i)} in the reference" for i in ids[:SAMPLE_COUNT]
    ]
    if len(ids) > SAMPLE_COUNT:
        notes.append(f"and {len(ids) - SAMPLE_COUNT:,} more, up to id {ids[-1]}")
    change = _restoring(comparison, ids)
    probed = spread(ids, _PROBED_TOKENS)
    rows = rows_of_moved(comparison, ids) if moves else None
    advice = _ADVICE_BY_ROWS.get(rows or "", advice)
    return Fault(
        message,
        comparison.candidate.locate("tokens"),
        help=advice if change else "convert again, since the embedding has no rows for these tokens",
        notes=notes,
        evidence={"count": len(ids), "samples": samples, **({"embedding_rows": rows} if rows else {})},
        subjects=frozenset(ids),
        pins_ids=rows == "moved",
        edits=[Edit("tokens", change, safe=rows in (None, "stayed"))] if change else [],
        probes=[*token_probes(reference, probed), *token_probes(candidate, probed), *rival_probes(reference, ids[:2])],
    )


def _text(vocab: Vocab, token_id: int) -> str | None:
    return vocab.texts[token_id] if vocab.has(token_id) else None


def _shown(vocab: Vocab, token_id: int) -> str:
    return quote(text) if (text := _text(vocab, token_id)) else "nothing"


def _restoring(comparison: Comparison, ids: Sequence[int]) -> TableChange | None:
    reference, candidate = comparison.reference.vocab, comparison.repaired
    size = _right_size(comparison, ids)
    if any(size <= i < len(reference) for i in ids):
        return None
    scores = reference_scores(comparison.reference) if candidate.vocab.scores is not None else None
    own_scores, places = candidate.vocab.scores or (), comparison.alignment.moved
    # Scores derived from merges are on a scale of their own, so a token keeps its own where it has one.
    keeps_own = reference.scores is None and not comparison.reference.artifact.parts.keys() - {"tokenizer.json"}
    rows, kinds = {}, list(Kind)
    for i in (i for i in ids if i < size):
        if not reference.has(i) or not reference.texts[i]:
            rows[i] = Row(f"[PAD{i}]" if candidate.traits.fills_every_row else "", Kind.UNUSED, -10000.0)
            continue
        place = places.get(i, i)
        score = own_scores[place] if keeps_own and place < len(own_scores) else scores[i] if scores else 0.0
        rows[i] = Row(_respelled(comparison, i), kinds[comparison.reference.declared_kinds[i]], score)
    return TableChange(rows, size)


def _right_size(comparison: Comparison, ids: Sequence[int]) -> int:
    reference, candidate = comparison.reference.vocab, comparison.repaired
    size = len(candidate.vocab)
    if ids[-1] < comparison.alignment.common:
        return size
    if candidate.traits.fills_every_row and (rows := candidate.embedding_rows):
        return rows.value
    if ids[-1] == size - 1 and ids[-1] >= len(reference):
        surplus = set(ids)
        while size > len(reference) and size - 1 in surplus:
            size -= 1
    return max(size, *(i + 1 for i in ids[-1:] if i < len(reference)), 0)


def _respelled(comparison: Comparison, token_id: int) -> str:
    reference, candidate = comparison.reference, comparison.repaired
    text, kind = reference.vocab.texts[token_id], reference.vocab.kinds[token_id]
    if kind == Kind.USER_DEFINED and candidate.traits.matches_added_tokens_raw:
        return reference.vocab.meaning(token_id)
    if kind != Kind.NORMAL or comparison.alignment.same_spelling:
        return text
    return spell(reference.vocab.meaning(token_id), candidate.vocab.spelling)


@rule(Stage.TABLE, reads=["tokens"], effect="encodes", uses=["files"])
def unrelated_tokenizers(comparison: Comparison) -> Iterator[Fault]:
    """The two vocabularies are not versions of one another.

    Harm: almost every text gets other ids, so the model reads noise.
    Example: a Mistral GGUF compared with a Llama 2 folder, or converted with the wrong folder's tokenizer.
    Fix: check that the right two were named, then convert again. No other pair rule runs.
    """
    alignment = comparison.alignment
    if not alignment.is_related:
        sizes = len(alignment.reference), len(alignment.candidate)
        shared = alignment.shared_count()
        in_place = shared - len(alignment.moved)
        yield Fault(
            f"almost every text gets other ids: the tokenizers are unrelated, "
            f"and share {shared / max(*sizes, 1):.0%} of their tokens",
            comparison.candidate.locate("tokens"),
            notes=[
                f"{sizes[1]:,} tokens here and {sizes[0]:,} in the reference",
                f"{shared:,} are in both, {in_place:,} of them at the same id",
            ],
            evidence={"shared": shared, "at_same_id": in_place, "reference": sizes[0], "candidate": sizes[1]},
            help="check that the reference is this model's source; if it is, convert again",
            probes=built_in_probes()[:8],
            doubts_source=True,
        )


@rule(Stage.TABLE, reads=["tokens"], effect="encodes", fix="sometimes", uses=["files"])
def ids_shifted(comparison: Comparison) -> Iterator[Fault]:
    """A run of tokens sits at higher or lower ids than in the reference.

    Harm: every token in the run selects another token's embedding row.
    Example: added tokens appended after the padding, so that `<|system|>` is 32034 instead of 32006.
    Fix: put the tokens back. Unsafe unless the embedding rows are known to follow the reference.
    """
    alignment = comparison.alignment
    if ids := alignment.groups[Cause.SHIFTED]:
        run = max(alignment.runs, key=len)
        total, offset = sum(map(len, alignment.runs)), alignment.moved[run.start] - run.start
        others = f", and {count(len(alignment.runs) - 1, 'shorter run')}" if len(alignment.runs) > 1 else ""
        message = (
            f"the model will misread {count(total, 'token')}: ids {run.start} to {run[-1]} moved by {offset:+}{others}"
        )
        yield table_fault(comparison, ids, message, _MOVE_HELP, moves=True)


@rule(Stage.TABLE, reads=["tokens"], effect="encodes", fix="sometimes", uses=["files"])
def special_token_moved(comparison: Comparison) -> Iterator[Fault]:
    """A special or added token has another id than in the reference.

    Harm: prompts carry a marker that the model learned as something else.
    Example: `<|im_start|>` and `<|im_end|>` in each other's places.
    Fix: put them back. Unsafe unless the embedding rows are known to follow the reference.
    """
    message = "prompts will carry the wrong markers: {specials} changed id"
    yield from _faults_for(comparison, Cause.SPECIAL_MOVED, message, _MOVE_HELP, True)


@rule(Stage.TABLE, reads=["tokens"], effect="encodes", fix="sometimes", uses=["files"])
def space_variants_swapped(comparison: Comparison) -> Iterator[Fault]:
    """A token and its leading-space variant have changed places.

    Harm: the word is read, and written, with its space wrongly present or absent.
    Example: `This` (4013) and `▁This` (910) swapped in Llama 2.
    Fix: put them back. Unsafe unless the embedding rows are known to follow the reference.
    """
    message = "spaces will be wrong: {tokens} changed places with the same word with or without a leading space"
    yield from _faults_for(comparison, Cause.VARIANTS_SWAPPED, message, _MOVE_HELP, True)


@rule(Stage.TABLE, reads=["tokens"], effect="encodes", fix="sometimes", uses=["files"])
def tokens_swapped(comparison: Comparison) -> Iterator[Fault]:
    """Ordinary tokens have changed places.

    Harm: the model reads and writes one word for another, fluently.
    Example: with `ĠParis` and `ĠBerlin` swapped, "The capital of France is Berlin".
    Fix: put them back. Unsafe unless the embedding rows are known to follow the reference.
    """
    yield from _faults_for(
        comparison, Cause.SWAPPED, "the model will take one word for another: {tokens} changed places", _MOVE_HELP, True
    )


@rule(Stage.TABLE, reads=["tokens"], effect="encodes", fix="sometimes")
def space_respelled(comparison: Comparison) -> Iterator[Fault]:
    """A token's space is written in a way that its format does not match.

    Harm: the token can never be produced, and its word falls into smaller pieces.
    Example: ` Hello` with a literal space in a SentencePiece GGUF, where llama.cpp looks for `▁Hello`.
    Fix: restore the spelling (safe).
    """
    message = "words will fall into smaller pieces: the space is spelled wrongly in {tokens}"
    yield from _faults_for(comparison, Cause.RESPELLED, message, "restore the reference's spelling")


@rule(Stage.TABLE, reads=["tokens"], effect="encodes", fix="sometimes")
def space_variants_merged(comparison: Comparison) -> Iterator[Fault]:
    """A token lost or gained its leading space.

    Harm: two tokens become one text. llama.cpp aborts on the duplicate, and other runtimes never reach one of them.
    Example: `▁This` stripped to `This`.
    Fix: restore the text (safe).
    """
    message = "spaces will be wrong: {tokens} lost or gained a leading space"
    yield from _faults_for(comparison, Cause.VARIANTS_MERGED, message, "restore {them} from the reference")


@rule(Stage.TABLE, reads=["tokens"], effect="encodes", fix="sometimes", may_drift=True)
def special_token_placeholder(comparison: Comparison) -> Iterator[Fault]:
    """A special or added token became filler.

    Harm: the marker is split into pieces in prompts, and prints as nothing.
    Example: `<|im_start|>` written as `[PAD151644]`.
    Fix: restore its text and type (safe).
    """
    message = "markers in prompts will be split into pieces: {specials} turned into filler"
    yield from _faults_for(comparison, Cause.SPECIAL_PLACEHOLDER, message, "restore {them} from the reference")


@rule(Stage.TABLE, reads=["tokens"], effect="encodes", fix="sometimes", uses=["files"], may_drift=True)
def special_token_missing(comparison: Comparison) -> Iterator[Fault]:
    """A special or added token of the reference is absent or has another text.

    Harm: the marker is split into pieces in prompts.
    Example: a fine-tune's `<|im_end|>` left out because the converter read only tokenizer.model.
    Fix: restore it (safe), if the embedding has a row for it.
    """
    yield from _faults_for(
        comparison,
        Cause.SPECIAL_MISSING,
        "markers in prompts will be split into pieces: the vocabulary lacks {specials}",
        "restore {them} from the reference",
    )


@rule(Stage.TABLE, reads=["tokens"], effect="encodes", fix="sometimes")
def tokens_duplicated(comparison: Comparison) -> Iterator[Fault]:
    """A token was overwritten with the text of another.

    Harm: llama.cpp aborts while loading. Elsewhere the overwritten token is lost.
    Example: three of Gemma's 262,144 tokens made equal to others by a lossy export.
    Fix: restore the text (safe).
    """
    message = "the tokenizer may not load, or will lose tokens: another token's text was written over {tokens}"
    yield from _faults_for(comparison, Cause.DUPLICATED, message, "restore the reference's text")


@rule(Stage.TABLE, reads=["tokens"], effect="encodes", fix="sometimes", uses=["files"], may_drift=True)
def tokens_renamed(comparison: Comparison) -> Iterator[Fault]:
    """A token has another text than in the reference.

    Harm: the original text no longer reaches it, and the model prints the new one.
    Example: no-break spaces turned into spaces by an editor.
    Fix: restore the text (safe).
    """
    message = "prompts and replies can change: the text of {tokens} differs from the reference's"
    for fault in _faults_for(comparison, Cause.RENAMED, message, "restore the reference's text"):
        yield replace(fault, unproven="warning") if _print_alike(comparison, Cause.RENAMED) else fault


def _print_alike(comparison: Comparison, cause: Cause) -> bool:
    """A runtime may ignore the part that changed, as llama.cpp does with the end of `<0x48>`."""
    ids = [[token_id] for token_id in comparison.alignment.groups[cause]]
    if len(ids) > _PROBED_TOKENS or not comparison.can_encode:
        return False
    try:
        return comparison.reference.decode_many(ids) == comparison.candidate.decode_many(ids)
    except (EncodeError, UnsupportedError):
        return False


@rule(Stage.TABLE, reads=["tokens"], effect="encodes", fix="sometimes")
def tokens_missing(comparison: Comparison) -> Iterator[Fault]:
    """Ordinary tokens of the reference are absent.

    Harm: their text is split into other pieces, or dropped if they are byte tokens.
    Example: a table cut short at a wrong `vocab_size`.
    Fix: restore them (safe), if the embedding has rows for them.
    """
    message = "some text will be cut differently or dropped: the vocabulary lacks {tokens} of the reference"
    yield from _faults_for(comparison, Cause.MISSING, message, "restore {them} from the reference")


@rule(Stage.TABLE, reads=["tokens"], effect="encodes", fix="sometimes", uses=["files"], may_drift=True)
def tokens_extra(comparison: Comparison) -> Iterator[Fault]:
    """The candidate has tokens that the reference lacks.

    Harm: their text selects a row that was never trained, or none. Trailing `[PADn]` filler is harmless, and a note.
    Example: a pad token added by a trainer, with the embedding left as it was.
    Fix: remove those past the last embedding row of a GGUF (safe). Any other may be a fine-tune's, and is never
    removed: compare with `--base`.
    """
    advice = "remove {them}, or compare with --base if a fine-tune added {them}"
    message = "some text can get other ids: the vocabulary has {tokens} that the reference lacks"
    yield from _faults_for(comparison, Cause.EXTRA, message, "remove {them}" if comparison.is_ancestor else advice)
    alignment = comparison.alignment
    if harmless := alignment.groups[Cause.HARMLESS]:
        sizes = f"{len(alignment.candidate):,} tokens here, {len(alignment.reference):,} in the reference"
        message = f"only one side has {count(harmless, 'token')}: padding, or tokens that the other format cannot hold"
        yield Fault(message, comparison.candidate.locate("tokens"), "note", notes=[sizes], subjects=["padding"])
    if unseen := alignment.groups[Cause.UNSEEN]:
        doubt = needs.ALL_TOKENS(comparison.sides)
        assert doubt is not None
        raise UncheckedError(f"{count(unseen, 'id')} could not be compared, because {doubt.reason}")
