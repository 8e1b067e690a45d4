"""Types, scores and flags of the token table, judged without a reference."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.model.artifact import Logged
from tokcheck.model.display import count, listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.gguf import PRE_KEY
from tokcheck.model.spelling import BYTE_ALPHABET, BYTE_NAMES, Spelling
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.runtime import Model

_UTF8_BYTES = (*range(0xC0), *range(0xC2, 0xF5))
_EVERYDAY_BYTES = frozenset(b"\t\n").union(range(0x20, 0x7F))
_IS_NORMAL = bytes(kind == Kind.NORMAL for kind in range(256))
_FILLER_SCORE = -1000.0
_RESTORE_SCORES = "convert again with tokenizer.model in the folder, or run `tokcheck fix FILE --from SOURCE`"
_ANY_CASE_BYTE = re.compile(r"<0x[0-9A-Fa-f]{2}>")
_WORDS = re.compile(r"[▁Ġ ]?[^\W\d_]{2,}(?:[ ▁'-][^\W\d_]+)*")


def _spells_bytes_by_name(model: Model) -> bool:
    return model.vocab.spelling is Spelling.METASPACE and model.pipeline.algorithm in ("spm", "bpe", "unigram")


@rule(Stage.TYPES, reads=["types", "tokens"], effect="encodes", fix="always", uses=["pipeline"])
def byte_tokens_mistyped(model: Model) -> Iterator[Fault]:
    """A token such as `<0x0A>` is not typed as a byte, or an ordinary token is.

    Harm: llama.cpp prints `<0x0A>` for a line break. A tokenizer.json without `byte_fallback` turns rare characters
    into the unknown token, which is a warning, since the model may have been trained so.
    Example: all 256 typed NORMAL by a converter that read tokenizer.json.
    Fix: retype them (safe in a GGUF).
    """
    vocab, is_stored = model.vocab, model.traits.stores_token_types
    if not _spells_bytes_by_name(model) or not (is_stored or model.traits.stores_pipeline):
        return
    named = [vocab.index[name] for name in BYTE_NAMES if name in vocab.index]
    kinds = {
        i: Kind.BYTE for i in named if vocab.kinds[i] != Kind.BYTE and (is_stored or vocab.kinds[i] == Kind.NORMAL)
    }
    # llama.cpp reads the two digits, and nothing after them.
    kinds |= {i: Kind.NORMAL for i in vocab.ids_of(Kind.BYTE) if not _ANY_CASE_BYTE.fullmatch(vocab.texts[i][:5] + ">")}
    if kinds:
        tokens = f"{count(kinds, 'token')}, such as {listing(map(model.describe, kinds), 2)}"
        advice = "give the byte type to the tokens spelled <0xNN>, and to no others"
        yield Fault(
            f"replies will be garbled: the byte type is wrong for {tokens}"
            if is_stored
            else f"rare characters will be lost: byte_fallback is off, which disables {tokens}",
            model.locate("kinds"),
            "error" if is_stored else "warning",
            help=advice if is_stored else "set `byte_fallback` to true, unless the model was trained without it",
            subjects=frozenset(kinds),
            edits=[Edit("kinds", kinds, safe=is_stored)],
            is_guess=not is_stored,
        )


@rule(Stage.TYPES, reads=["types", "tokens"], effect="encodes", uses=["files", "pipeline"])
def byte_tokens_missing(model: Model) -> Iterator[Fault]:
    """Some byte has no token.

    Harm: with a SentencePiece vocabulary llama.cpp aborts on a character that needs the byte. Byte-level BPE drops
    it, and healthy vocabularies lack rare bytes (Falcon lacks 28), so there it is a note unless the byte is common.
    Example: a tokenizer trained without `byte_fallback`, converted as `llama`.
    Fix: restore the tokens from the source, if it has them.
    """
    vocab, algorithm = model.vocab, model.pipeline.algorithm
    aborts = model.traits.aborts_without_byte_token and algorithm == "spm"
    if vocab.spelling is Spelling.BYTE_LEVEL and algorithm == "bpe":
        missing = [b for b in _UTF8_BYTES if BYTE_ALPHABET[b] not in vocab.index]
    elif aborts or (_spells_bytes_by_name(model) and Kind.BYTE in vocab.kinds):
        unnamed = (b for b in _UTF8_BYTES if BYTE_NAMES[b] not in vocab.index)
        missing = [b for b in unnamed if b >= 0x80 or chr(b).replace(" ", "▁") not in vocab.index]
    else:
        return
    if missing and len(vocab):
        is_rare = vocab.spelling is Spelling.BYTE_LEVEL and _EVERYDAY_BYTES.isdisjoint(missing)
        effect = f"{model.runtime.library} will abort on some characters" if aborts else "some characters will be lost"
        advice = "restore them with `tokcheck fix FILE --from SOURCE`, or keep such characters out of prompts"
        yield Fault(
            f"{effect}: no token stands for {count(missing, 'byte')} ({listing(f'0x{byte:02X}' for byte in missing)})",
            model.locate("tokens"),
            "error" if aborts else "note" if is_rare else "warning",
            help="" if is_rare else advice,
            evidence={"bytes": missing},
            subjects=["byte tokens"],
            is_guess=not aborts,
        )


@rule(Stage.TYPES, reads=["types", "keys"], effect="encodes", fix="sometimes", uses=["pipeline"])
def scores_flat(model: Model) -> Iterator[Fault]:
    """Every ordinary token has the same score, in a tokenizer that chooses by score.

    Harm: even plain English is cut unlike in training. Equal scores on added tokens, or beside merges, do no harm.
    A load log prints only the first scores, so there this is a warning at most.
    Example: -1000 throughout, because the folder had no tokenizer.model when it was converted.
    Fix: copy the source's scores (safe), or rank the tokens by id, as SentencePiece's BPE trainer does (unsafe).
    """
    vocab, algorithm = model.vocab, model.pipeline.algorithm
    if model.artifact.logged and algorithm in ("spm", "unigram"):
        yield from _flat_scores_in_log(model, model.artifact.logged)
        return
    if algorithm not in ("spm", "unigram") or vocab.kinds.count(Kind.NORMAL) < 2:
        return
    scores = compress(vocab.scores or (), vocab.kinds.translate(_IS_NORMAL))
    first = next(scores, None)
    if any(score != first for score in scores):
        return
    ranked = [-float(token_id) for token_id in range(len(vocab))]
    cause = "the tokens have no scores" if first is None else f"every ordinary token has the score {first:g}"
    yield Fault(
        f"words will be cut unlike in training: {cause}",
        model.locate("scores"),
        help=_RESTORE_SCORES,
        subjects=["scores"],
        edits=[Edit("scores", ranked, safe=False)] if algorithm == "spm" else [],
    )


def _flat_scores_in_log(model: Model, logged: Logged) -> Iterator[Fault]:
    """Healthy files start with -1000 too, because today's converter gives that score to special tokens.

    It began to do so only after it began to write `pre`. In a file without that key, or on an ordinary token, the
    score comes from a converter that had no scores to copy.
    """
    is_filler = set(logged.scores) == {_FILLER_SCORE}
    is_old = logged.is_whole and PRE_KEY not in {*model.artifact.content.metadata, *logged.unread}
    if not is_filler or not (is_old or Kind.NORMAL in logged.kinds[: len(logged.scores)]):
        raise UncheckedError(model.hidden["tokens"].reason)
    yield Fault(
        f"words are probably cut unlike in training: every score that the log shows is {_FILLER_SCORE:g}, which "
        "converters write for all tokens when they have no scores",
        model.locate("scores"),
        "warning",
        help=_RESTORE_SCORES,
        notes=["a log shows only the first few scores; `tokcheck check FILE` reads them all"],
        subjects=["scores"],
    )


@rule(Stage.TYPES, reads=["types", "tokens"], effect="encodes", fix="always")
def control_token_wordlike(model: Model) -> Iterator[Fault]:
    """An ordinary word is marked special.

    Harm: special tokens are left out of the output, so the word vanishes from replies.
    Example: domain words added by a fine-tune with `add_special_tokens`.
    Fix: make it a plain added token (unsafe).
    """
    vocab = model.vocab
    roles = {*(found.value for found in model.ids.values()), *(model.stops or ())}
    templates = "".join(template.value for template in (model.templates or {}).values())
    words = [i for i in vocab.ids_of(Kind.CONTROL) if _WORDS.fullmatch(vocab.texts[i]) and i not in roles]
    if ids := [i for i in words if vocab.texts[i] not in templates]:
        yield Fault(
            f"replies will leave out {count(ids, 'word')} marked as special: {listing(map(model.describe, ids))}",
            model.locate("kinds"),
            "warning",
            help="set `special` to false for each word; in a GGUF, give it the type USER_DEFINED",
            subjects=frozenset(ids),
            edits=[Edit("kinds", dict.fromkeys(ids, Kind.USER_DEFINED), safe=False)],
            is_guess=True,
        )


@rule(Stage.PIPELINE, reads=["types", "tokens"], effect="encodes", fix="always", uses=["files", "pipeline"])
def special_token_normalized(model: Model) -> Iterator[Fault]:
    """A special token is not recognised straight after a letter.

    Harm: `text</s>` is encoded as plain characters, so training data holds no EOS and turns have no markers. Only
    the caller knows whether a space comes first, so this is a warning.
    Example: `normalized: true` on `</s>` under a normalizer that prepends `▁`.
    Fix: clear the flag (unsafe: a model may have been trained with it).
    """
    vocab = model.vocab
    flagged = [i for i, flags in vocab.matching.items() if flags.normalized and vocab.kinds[i] == Kind.CONTROL]
    if not flagged or not model.traits.lists_added_tokens or not model.pipeline.normalizer or model.encode_error:
        return
    encoded = model.encode_many([f"a{vocab.texts[i]}" for i in flagged])
    if ids := [i for i, found in zip(flagged, encoded, strict=True) if found is not None and i not in found]:
        yield Fault(
            f"straight after a letter, {count(ids, 'special token')} will be read as plain text: "
            f"{listing(map(model.describe, ids))}",
            model.locate("matching"),
            "warning",
            help="set `normalized` to false for these tokens",
            notes=[f"{quote('a' + vocab.texts[ids[0]])} is encoded as plain text"],
            subjects=frozenset(ids),
            edits=[Edit("matching", {i: replace(vocab.matching[i], normalized=False) for i in ids}, safe=False)],
            is_guess=True,
        )
