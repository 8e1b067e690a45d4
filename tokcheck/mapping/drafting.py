"""Whether a runtime accepts B as a draft model for A, by that runtime's own test."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tokcheck.knowledge.llamacpp import DRAFT_FIRST_CHECKED_ID, DRAFT_MAX_SIZE_DIFFERENCE
from tokcheck.mapping.result import Use
from tokcheck.mapping.table import Table
from tokcheck.model.artifact import Format
from tokcheck.model.display import quote
from tokcheck.model.setting import ENDS
from tokcheck.model.spelling import Spelling, spell
from tokcheck.model.vocab import WHOLE_KINDS, Kind
from tokcheck.readers.claims import config_claim
from tokcheck.readers.folder import CONFIG
from tokcheck.runtimes.llamacpp.converter.prediction import predict
from tokcheck.runtimes.llamacpp.converter.vocabulary import Route
from tokcheck.runtimes.llamacpp.runtime import loaded_vocab
from tokcheck.runtimes.runtime import Model


@dataclass(frozen=True)
class _Gguf:
    """The parts of a GGUF that `common_speculative_are_compatible` reads."""

    vocab_type: str
    added: dict[str, int | None]  # the id put at each end of a text, for the ends that get one
    size: int
    texts: Sequence[str]  # it may stop short of `size`, and the rest is padding

    def text(self, token_id: int) -> str:
        return self.texts[token_id] if token_id < len(self.texts) else f"[PAD{token_id}]"


def in_llama_cpp(a: Table, b: Table) -> Use:
    for name, table in (("A", a), ("B", b)):
        if table.model.artifact.format is Format.GGUF and table.model.refusals:
            return Use(False, f"llama.cpp does not load {name}: {table.model.refusals[0].message}")
    target, draft = _gguf_of(a), _gguf_of(b)
    others = [name for name, table in (("A", a), ("B", b)) if table.model.artifact.format is not Format.GGUF]
    note = f" ({' and '.join(others)} as converted to GGUF)" if others else ""
    unstated = [name for name, t in (("A", a), ("B", b)) if t.model.add_bos is None or t.model.add_eos is None]
    if refusal := _type_refusal(target, draft) or (not unstated and _end_refusal(target, draft)):
        return Use(False, refusal + note)
    if refusal := _token_refusal(target, draft):
        return Use(False, refusal + note)
    if unstated:
        return Use(None, f"the tokens fit, but {unstated[0]} does not say whether it adds BOS and EOS{note}")
    sizes = f", and the sizes differ by only {abs(target.size - draft.size)}" if target.size != draft.size else ""
    agreed = f"the vocabulary type, the added BOS and EOS, and every token from id {DRAFT_FIRST_CHECKED_ID} on agree"
    return Use(True, agreed + sizes + note)


def _type_refusal(target: _Gguf, draft: _Gguf) -> str | None:
    if target.vocab_type == draft.vocab_type:
        return None
    return f"the vocabulary types differ: A is {target.vocab_type.upper()} and B is {draft.vocab_type.upper()}"


def _end_refusal(target: _Gguf, draft: _Gguf) -> str | None:
    for end in ENDS:
        if (end in target.added) != (end in draft.added):
            adds, other = ("A", "B") if end in target.added else ("B", "A")
            return f"{adds} adds {end.upper()} to a text and {other} does not"
        if target.added.get(end) != draft.added.get(end):
            return f"A adds id {target.added[end]} as {end.upper()} and B adds id {draft.added[end]}"
    return None


def _token_refusal(target: _Gguf, draft: _Gguf) -> str | None:
    if (gap := abs(target.size - draft.size)) > DRAFT_MAX_SIZE_DIFFERENCE:
        sizes = f"{target.size:,} and {draft.size:,}"
        return f"the sizes {sizes} differ by {gap:,}, and it allows {DRAFT_MAX_SIZE_DIFFERENCE}"
    last = min(target.size, draft.size, max(len(target.texts), len(draft.texts)))
    for i in range(DRAFT_FIRST_CHECKED_ID, last):
        if target.text(i) != draft.text(i):
            return f"id {i} is {quote(target.text(i))} in A and {quote(draft.text(i))} in B"
    return None


def _gguf_of(table: Table) -> _Gguf:
    model = table.model
    if model.artifact.format is Format.GGUF:
        loaded = loaded_vocab(model.artifact)
        flags = {"bos": loaded.options.add_bos, "eos": loaded.options.add_eos}
        added: dict[str, int | None] = {end: loaded.ids[end] for end in ENDS if flags[end]}
        return _Gguf(loaded.algorithm, added, len(loaded.texts), loaded.texts)
    added = {end: model.id_of(end) for end in ENDS if model.adds(end)}
    return _Gguf(_converted_type(model), added, table.width, _converted_texts(table))


def _converted_type(model: Model) -> str:
    algorithm, is_folder = model.pipeline.algorithm, model.artifact.format is Format.FOLDER
    if algorithm == "wordpiece":
        return "wpm"
    if model.vocab.spelling is Spelling.BYTE_LEVEL:
        return "bpe"
    if algorithm == "unigram":
        return "spm" if is_folder and predict(model).route is Route.SENTENCEPIECE else "ugm"
    # Gemma 4 is the one family whose metaspace vocabulary the converter writes with its merges.
    return "bpe" if str(model.artifact.document(CONFIG).get("model_type")).startswith("gemma4") else "spm"


def _converted_texts(table: Table) -> list[str]:
    vocab = table.vocab
    texts = list(vocab.texts)
    if vocab.spelling is Spelling.WORDPIECE:
        for i, text in enumerate(texts):
            if vocab.kinds[i] not in WHOLE_KINDS:
                texts[i] = text[2:] if text.startswith("##") else "▁" + text
    elif vocab.spelling is Spelling.PLAIN:
        texts = [spell(text, Spelling.METASPACE) for text in texts]
    for i in vocab.ids_of(Kind.USER_DEFINED):
        if i in vocab.matching or i in table.model.side_tokens:
            texts[i] = texts[i].replace("▁", " ")
    for i in table.padding:
        texts[i] = f"[PAD{i}]"
    # llama.cpp holds each token as a C string.
    return [text.partition("\0")[0] or f"[EMPTY_{i}]" if "\0" in text else text for i, text in enumerate(texts)]


def in_vllm(a: Table, b: Table, mismatch: str | None) -> Use:
    """vLLM compares the two `vocab_size` settings, and never the tokens. `mismatch` names ids that disagree."""
    target, draft = _vocab_size(a), _vocab_size(b)
    guessed = " and ".join(name for name, table in (("A", a), ("B", b)) if table.rows is None)
    note = f" (no vocab_size in {guessed}, so the tokens were counted)" if guessed else ""
    if target != draft:
        reason = f"it needs equal vocab_size, and A has {target:,} and B has {draft:,}{note}"
        return Use(False, f"{reason}; versions that have `use_heterogeneous_vocab` skip the test if it is set")
    reason = f"vocab_size is {target:,} in both, which is all that it tests{note}"
    return Use(True, f"{reason}; but {mismatch}, so drafts of those tokens are wasted" if mismatch else reason)


def _vocab_size(table: Table) -> int:
    artifact = table.model.artifact
    claim = config_claim(artifact, "vocab_size") if artifact.format is Format.FOLDER else None
    return claim.value if claim and type(claim.value) is int else table.width
