"""Describes and repairs a group of ids whose tokens differ."""

from __future__ import annotations

from collections.abc import Sequence

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.probes.from_tokens import rival_probes, spread, token_probes
from tokcheck.compare.rule import Fault
from tokcheck.compare.rules.vocabulary.merge_order import reference_scores
from tokcheck.compare.rules.weights.embedding_match import rows_of_moved
from tokcheck.model.display import SAMPLE_COUNT, quote
from tokcheck.model.edit import Edit, Row, TableChange
from tokcheck.model.spelling import spell
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.runtimes.network.shapes import embedding_rows

_PROBED_TOKENS = 24
ROWS_KEY = "embedding_rows"
_ADVICE_BY_ROWS = {
    "stayed": "put the tokens back at the reference's ids, where their embedding rows still are",
    "moved": "the embedding rows moved with the tokens, so putting the tokens back would break the model; "
    "use it with its own tokenizer only, or convert again",
}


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
        help=advice if change else "the embedding has no rows for them: convert again",
        notes=notes,
        evidence={"count": len(ids), "samples": samples, **({ROWS_KEY: rows} if rows else {})},
        subjects=frozenset(ids),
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
    is_gguf = candidate.library == "llama.cpp"
    # Scores derived from merges are on a scale of their own, so a token keeps its own where it has one.
    keeps_own = reference.scores is None and not comparison.reference.artifact.parts.keys() - {"tokenizer.json"}
    rows, kinds = {}, list(Kind)
    for i in (i for i in ids if i < size):
        if not reference.has(i) or not reference.texts[i]:
            rows[i] = Row(f"[PAD{i}]" if is_gguf else "", Kind.UNUSED, -10000.0)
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
    if candidate.library == "llama.cpp" and (rows := embedding_rows(candidate)):
        return rows.value
    if ids[-1] == size - 1 and ids[-1] >= len(reference):
        surplus = set(ids)
        while size > len(reference) and size - 1 in surplus:
            size -= 1
    return max(size, *(i + 1 for i in ids[-1:] if i < len(reference)), 0)


def _respelled(comparison: Comparison, token_id: int) -> str:
    reference, candidate = comparison.reference, comparison.repaired
    text, kind = reference.vocab.texts[token_id], reference.vocab.kinds[token_id]
    if kind == Kind.USER_DEFINED and candidate.library == "llama.cpp":
        return reference.vocab.meaning(token_id)  # llama.cpp matches these against the raw text
    if kind != Kind.NORMAL or comparison.alignment.same_spelling:
        return text
    return spell(reference.vocab.meaning(token_id), candidate.vocab.spelling)
