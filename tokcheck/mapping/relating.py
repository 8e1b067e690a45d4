"""Sorts two vocabularies' tokens into shared, moved and one-sided, and draws the conclusions."""

from __future__ import annotations

from tokcheck.mapping import drafting
from tokcheck.mapping.matching import match_both_ways
from tokcheck.mapping.result import Clash, Counts, IdMap, Relation, Side, Token, Use
from tokcheck.mapping.table import Table, table_of
from tokcheck.model.display import SAMPLE_COUNT, count, quote
from tokcheck.model.vocab import WHOLE_KINDS
from tokcheck.runtimes.runtime import Model


class _Direction:
    """What becomes of one side's tokens on the other side."""

    def __init__(self, name: str, other: str, table: Table, ids: list[int | None]) -> None:
        self.name, self.other, self.table, self.ids = name, other, table, ids
        self.displaced = [i for i, found in enumerate(ids) if found != i and i not in table.padding]
        self.absent = [i for i in self.displaced if ids[i] is None]
        self.moved = [i for i in self.displaced if ids[i] is not None]

    def passing_ids(self) -> Use:
        if not self.displaced:
            return Use(True, f"every token of {self.name} has the same id in {self.other}")
        parts = []
        if self.moved:
            parts.append(f"{count(self.moved, 'token')} must be renumbered by the map")
        if self.absent:
            first = quote(self.table.vocab.texts[self.absent[0]])
            parts.append(f"{self.other} lacks {count(self.absent, 'token')} of {self.name}, such as {first}")
        return Use(False, ", and ".join(parts))


def map_models(first: Model, second: Model) -> IdMap:
    a, b = table_of(first), table_of(second)
    ids, back_ids = match_both_ways(a, b)
    forth, back = _Direction("A", "B", a, ids), _Direction("B", "A", b, back_ids)
    relation, summary = _relation(forth, back)
    texts, b_texts = a.vocab.texts, b.vocab.texts
    contested = [i for i in forth.displaced if b.vocab.has(i) and i not in b.padding]
    mismatch = None
    if contested:
        i = contested[0]
        example = f"{i} is {quote(texts[i])} in A and {quote(b_texts[i])} in B"
        mismatch = f"the tokens differ at {count(contested, 'id')} ({example})"
    elif relation == "overlaps":
        mismatch = "each has tokens where the other has none"
    merging, logits = _sharing_rows(forth, back, summary, mismatch)
    return IdMap(
        a=_side(a),
        b=_side(b),
        relation=relation,
        summary=summary,
        counts=Counts(a.token_count - len(forth.displaced), len(forth.moved), len(forth.absent), len(back.absent)),
        examples={
            "moved": [Token(texts[i], i, ids[i]) for i in _spread(forth.moved)],
            "only_a": [Token(texts[i], i, None) for i in _spread(forth.absent)],
            "only_b": [Token(b_texts[i], None, i) for i in _spread(back.absent)],
        },
        clashes=[
            Clash(i, texts[i], b_texts[i])
            for i in contested
            if a.vocab.kinds[i] in WHOLE_KINDS or b.vocab.kinds[i] in WHOLE_KINDS
        ],
        moved_added=[Token(texts[i], i, ids[i]) for i in forth.moved if a.vocab.kinds[i] in WHOLE_KINDS],
        uses={
            "draft_llama_cpp": drafting.in_llama_cpp(a, b),
            "draft_vllm": drafting.in_vllm(a, b, mismatch),
            "merge": merging,
            "ids_a_to_b": forth.passing_ids(),
            "ids_b_to_a": back.passing_ids(),
            "logits": logits,
        },
        ids=ids,
    )


def _side(table: Table) -> Side:
    return Side(table.model.path, table.token_count, table.rows, table.vocab.spelling.value)


def _spread(ids: list[int]) -> list[int]:
    """A few from all over the list, because a vocabulary starts with bytes and markers."""
    return ids[:: max(len(ids) // SAMPLE_COUNT, 1)][:SAMPLE_COUNT]


def _relation(forth: _Direction, back: _Direction) -> tuple[Relation, str]:
    if forth.displaced and back.displaced:
        shared, total = forth.table.token_count - len(forth.absent), forth.table.token_count
        return "overlaps", f"B has {shared:,} of A's {count(total, 'token')}, {len(forth.moved):,} of them at other ids"
    for side in (forth, back):
        if side.displaced:
            return "extends", f"{side.name} adds {count(side.displaced, 'token')} to {side.other}"
    if gap := forth.table.width - back.table.width:
        wide = forth if gap > 0 else back
        return "extends", f"{wide.name} adds only padding to {wide.other}: {count(abs(gap), 'row')}"
    return "same", "every token has the same id in both"


def _sharing_rows(forth: _Direction, back: _Direction, summary: str, mismatch: str | None) -> tuple[Use, Use]:
    """The answers for merging and for logits. Both need each row to stand for the same token on either side."""
    if mismatch:
        return (
            Use(False, f"{mismatch}; reorder the embedding and output rows by the map first"),
            Use(False, f"{mismatch}; gather the shared tokens' logits by the map"),
        )
    narrow, wide = sorted((forth.table.width, back.table.width))
    if narrow != wide:
        return (
            Use(False, f"{summary}; give both {wide:,} rows, and take the extra ones from the model that has them"),
            Use(False, f"{summary}; keep only the logits of the shared tokens, which are in the same places"),
        )
    # A token whose id lies past the embedding has no weights and no logit.
    if any(i < wide for i in (*forth.displaced, *back.displaced)):
        cause = f"the shapes fit, but {summary}, which has only padding there"
        return (
            Use(False, f"{cause}; take those rows and the tokenizer from the model that has the tokens"),
            Use(False, f"{cause}; mask those logits"),
        )
    return (
        Use(True, "each embedding row stands for the same token in both; the networks were not compared"),
        Use(True, f"both have {wide:,} logits, for the same tokens in the same order"),
    )
