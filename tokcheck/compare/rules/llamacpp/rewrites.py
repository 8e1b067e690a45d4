"""Repairs that write a whole tokenizer. They take seconds, so a rule only names one, and `fix` works it out."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tokcheck.compare.alignment import Alignment
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.lineage import Relation, lineage_of, own_tokens
from tokcheck.compare.probes.counterexamples import texts_where
from tokcheck.compare.probes.for_pair import probes_for
from tokcheck.compare.probes.from_tokens import spread, token_probes
from tokcheck.compare.rule import Rewrite
from tokcheck.editing.added_files import has_file
from tokcheck.editing.apply import apply
from tokcheck.knowledge.gguf_keys import NORMALIZER_KEYS
from tokcheck.model import gguf as keys
from tokcheck.model.artifact import Format
from tokcheck.model.display import count, quote_exactly
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EditError
from tokcheck.model.gguf import Field
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import SPECIAL_KINDS, Kind, Matching
from tokcheck.readers.folder import TOKENIZER_CONFIG
from tokcheck.runtimes.llamacpp.converter.prediction import predict
from tokcheck.runtimes.llamacpp.converter.vocabulary import Route
from tokcheck.runtimes.runtime import Model

JSON_FILE = "tokenizer.json"
# A sentencepiece.bpe.model is not among these, because it numbers its tokens unlike the model.
_PIECE_FILES = ("tokenizer.model", "spiece.model")
_PROBED_TOKENS = 2000
_FILLER_SCORE = -10000.0
# The keys that belong to one algorithm. Roles, templates and the adding of BOS and EOS belong to the model.
_ALGORITHM_KEYS = (
    *(keys.MODEL_KEY, keys.PRE_KEY, keys.TOKENS_KEY, keys.TYPES_KEY, keys.SCORES_KEY, keys.MERGES_KEY),
    *(keys.FLAG_KEYS["add_space_prefix"], *NORMALIZER_KEYS.values()),
)


def adding(model: Model, name: str) -> Callable[[Model], Rewrite] | None:
    """The repair that adds this file to the folder. None if it exists, or the other files cannot give it."""
    folder = model.artifact
    if (
        has_file(folder, name)
        or not model.shows("all tokens")
        or folder.main.format in (Format.TIKTOKEN, Format.TEKKEN)
    ):
        return None
    if name == JSON_FILE:
        return _add_json
    has_pieces = model.vocab.spelling is Spelling.METASPACE and model.pipeline.algorithm in ("bpe", "spm", "unigram")
    return partial(_add_pieces, name) if name in _PIECE_FILES and has_pieces else None


def _refuse_existing(model: Model, name: str) -> None:
    """A broken link is not among the files that were read."""
    path = model.artifact.source and model.artifact.source.local_path
    if path and os.path.lexists(path / name):
        raise EditError(f"something that cannot be read is already named {name}")


def _add_json(model: Model) -> Rewrite:
    from tokcheck.compare.exactness import nearest

    _refuse_existing(model, JSON_FILE)
    attempt = nearest(model, "tokenizer.json")
    edits = [Edit("file", attempt.model.artifact, JSON_FILE)]
    doubts = [difference.message for difference in attempt.differences]
    if not doubts:  # the configs lay their own settings over the new file
        edited = apply(model, edits)
        texts = texts_where(_probes(model, edited), model, edited, same=False)
        doubts = _other_ids(texts or (["a"] if model.encode("a", True) != edited.encode("a", True) else []))
    return Rewrite(edits, doubts)


def _add_pieces(name: str, model: Model) -> Rewrite:
    from tokcheck.compare.exactness import nearest

    _refuse_existing(model, name)
    attempt = nearest(model, "tokenizer.model")
    if error := attempt.model.encode_error:
        raise EditError(f"sentencepiece would not load it: {error}")
    edits = [Edit("file", attempt.model.artifact, name)]
    doubts = _other_ids(_cut_elsewhere(model, attempt.model)) if attempt.differences else []
    if predict(apply(model, edits)).route is Route.SENTENCEPIECE:
        edits += _listing_added_tokens(model)
        if model.pipeline.algorithm == "unigram":
            doubts.append("the converter will label this Unigram vocabulary as one that is merged by score")
    remarks = [
        f"{name} is made for llama.cpp's converter; in sentencepiece itself, {difference.message}"
        for difference in attempt.differences[:1]
    ]
    return Rewrite(edits, doubts, () if doubts else remarks)


def _listing_added_tokens(model: Model) -> list[Edit]:
    """Beside a tokenizer.model, the converter takes added tokens only from tokenizer_config.json."""
    vocab, listed = model.vocab, model.artifact.document(TOKENIZER_CONFIG).get("added_tokens_decoder") or {}
    unlisted = [i for i in model.whole_ids if i not in model.side_tokens and str(i) not in listed]
    if not isinstance(listed, dict) or all(vocab.kinds[i] in SPECIAL_KINDS for i in unlisted):
        return []
    entries = {
        str(i): listed.get(str(i))
        or {
            "content": vocab.texts[i],
            **vars(vocab.matching.get(i, Matching())),
            "special": vocab.kinds[i] in SPECIAL_KINDS,
        }
        for i in model.whole_ids
    }
    return [Edit("key", listed | entries, f"{TOKENIZER_CONFIG}:added_tokens_decoder")]


def _probes(source: Model, copy: Model) -> list[str]:
    ids = spread(source.vocab.ids_of(Kind.NORMAL), _PROBED_TOKENS)
    return [*probes_for(source, copy, Alignment(source, copy)), *token_probes(source.vocab, ids)]


def _cut_elsewhere(source: Model, copy: Model) -> list[str]:
    """The texts that show a fault in the pieces or scores, which are all that the converter reads.

    It does not read how text is normalized or prefixed, and llama.cpp has its own way to find added tokens.
    """
    texts, whole = _probes(source, copy), set(source.whole_ids)
    return [
        text
        for text, expected, found in zip(texts, source.encode_many(texts), copy.encode_many(texts), strict=True)
        if expected and found and expected != found and whole.isdisjoint([*expected, *found])
        if source.surface(expected) == copy.surface(found)
    ]


def _other_ids(texts: Sequence[str]) -> list[str]:
    return [f"{quote_exactly(min(texts, key=len), 60)} would get other ids"] if texts else []


def replacing_tokenizer(comparison: Comparison) -> Callable[[Model], Rewrite] | None:
    """The repair that gives a GGUF the reference's algorithm, with every key that goes with it."""
    is_gguf = comparison.candidate.artifact.format is Format.GGUF and comparison.candidate.shows("files")
    return partial(_replace_tokenizer, comparison) if is_gguf else None


def _replace_tokenizer(comparison: Comparison, model: Model) -> Rewrite:
    from tokcheck.compare.exactness import nearest

    relation = lineage_of(comparison).relation
    if relation in (Relation.OTHER_MODEL, Relation.ANCESTOR):
        raise EditError("the reference is not this model's source")
    attempt = nearest(comparison.reference, "gguf")
    doubts = [difference.message for difference in attempt.differences]
    if comparison.is_ancestor or relation is Relation.UNCONFIRMED:
        doubts.append("the reference is not known to be this model's source")
    own = set(own_tokens(comparison))
    if any(model.vocab.kinds[i] == Kind.NORMAL for i in own if model.vocab.has(i)) and comparison.is_ancestor:
        raise EditError("the model has ordinary tokens of its own, which the reference's tokenizer cannot make")
    written, stated = attempt.model.artifact.content.metadata, model.artifact.content.metadata
    values = {key: written[key].value for key in _ALGORITHM_KEYS if key in written}
    values |= _fitted_table(model, attempt.model, own)
    places = model.vocab.index
    if any(places.get(text, i) != i and model.text_of(i) != text for i, text in enumerate(values[keys.TOKENS_KEY])):
        doubts.append("tokens would move to other ids, and the embedding rows are not known to follow")
    fields = {key: Field(written[key].type, value, written[key].item_type) for key, value in values.items()}
    # A default depends on the algorithm, so what the file leaves unsaid is now stated.
    for key in (*keys.ROLE_KEYS.values(), keys.FLAG_KEYS["add_bos"], keys.FLAG_KEYS["add_eos"]):
        if key in written and key not in stated:
            fields[key] = replace(written[key], span=None)
    changed = [key for key in dict.fromkeys([*_ALGORITHM_KEYS, *fields]) if fields.get(key) != stated.get(key)]
    return Rewrite([Edit("key", fields.get(key), key) for key in changed], doubts)


def _fitted_table(model: Model, export: Model, own: Collection[int]) -> dict[str, list[Any]]:
    """The export's columns with one token for each embedding row. The model keeps the tokens that only it has."""
    rows = model.embedding_rows.value if model.embedding_rows else len(model.vocab)
    size, header = len(export.vocab), export.artifact.content
    if beyond := [i for i in range(rows, size) if export.vocab.kinds[i] == Kind.NORMAL]:
        raise EditError(f"the embedding has no rows for {count(beyond, 'token')} of the reference")
    columns = {key: header.value(key, list) for key in (keys.TOKENS_KEY, keys.TYPES_KEY, keys.SCORES_KEY)}
    table = {key: [*column[:rows], *[None] * (rows - size)] for key, column in columns.items() if column}
    for i in (i for i in {*own, *range(size, rows)} if i < rows):
        is_known = model.vocab.has(i)
        row = (model.text_of(i), model.declared_kinds[i]) if is_known else (f"[PAD{i}]", int(Kind.UNUSED))
        for key, value in zip(columns, (*row, _FILLER_SCORE), strict=True):
            if key in table:
                table[key][i] = value
    return table
