"""Writes a tokenizer in another format, reads it back, and finds where it departs from its source."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tokcheck.compare.alignment import Alignment
from tokcheck.compare.probes.counterexamples import counterexample, shrink, texts_where
from tokcheck.compare.probes.for_pair import probes_for
from tokcheck.compare.probes.from_tokens import shape_probes, spread, token_probes, unmerged_words
from tokcheck.compare.rules.decoding.samples import EVERYDAY, shown
from tokcheck.compare.rules.llamacpp.pre_fit import fit_for
from tokcheck.exporting import folder, llama2c, sentencepiece_model, tiktoken_file, tokenizer_json, vocabulary_gguf
from tokcheck.exporting.description import Description, describe
from tokcheck.exporting.draft import Draft
from tokcheck.exporting.targets import Target, never_held
from tokcheck.model.artifact import Format
from tokcheck.model.blob import Folder, MemoryBlob
from tokcheck.model.display import count, quote_exactly
from tokcheck.model.errors import ReadError, UnsupportedError
from tokcheck.model.memo import memoized
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Kind
from tokcheck.readers.detect import read_file
from tokcheck.readers.folder import read_folder
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Model

_PROBED_TOKENS = 1000
_PROBED_STRIPPING = 16
# These make the most convincing proof.
_PLAIN_PROBES = ("Hello world", *EVERYDAY)
_MOST_DECODED = 1500
# What only a few pre-tokenizers and normalizers act on.
_RARE_PROBES = ("[\u200cINST] <\u200c\u200cs>", "a\x0bb", "a\x0cb", "a\x85b", "a ▁▁", "▁a", "a\0b", "ΟΔΟΣ İ", "각 가")
# A symbol, a letter and a digit that llama.cpp does not know yet, and punctuation that BERT's splitter does not.
_NEW_CHARACTERS = "\U0001fae9\u1c89\U00010d40\u2e43"


class Difference(NamedTuple):
    message: str
    text: str | None = None
    example: dict[str, Any] | None = None  # both sides' ids, if they differ
    weight: int = 1  # how many probes show it


class Attempt(NamedTuple):
    files: Mapping[str, bytes]
    model: Model  # the files, read back
    differences: Sequence[Difference]
    notices: Sequence[str]
    pattern: str | None = None
    probes: int = 0


def nearest(source: Model, target: Target) -> Attempt:
    """The first draft that is exact, or else the one that differs on the fewest probes."""
    known = _attempts_of(source)
    if target not in known:
        tokenizer, attempts = describe(source), []
        for draft in _drafts(source, tokenizer, target):
            attempts.append(_attempt(source, _read_back(draft, target), draft))
            if not attempts[-1].differences:
                break
        best = min(attempts, key=lambda attempt: sum(difference.weight for difference in attempt.differences))
        notices = [*never_held(tokenizer, target, best.pattern), *best.notices, *_gap_notices(source, tokenizer, best)]
        known[target] = best._replace(notices=notices)
    return known[target]


@memoized
def _attempts_of(source: Model) -> dict[Target, Attempt]:
    return {}


def _drafts(source: Model, tokenizer: Description, target: Target) -> Iterator[Draft]:
    if target == "gguf":
        return vocabulary_gguf.drafts(tokenizer, partial(_fitting_pre, source, tokenizer))
    writers = {
        "folder": folder,
        "tokenizer.json": tokenizer_json,
        "tokenizer.model": sentencepiece_model,
        "tiktoken": tiktoken_file,
        "llama2.c": llama2c,
    }
    drafts: Iterator[Draft] = writers[target].drafts(tokenizer)
    return drafts


def _fitting_pre(source: Model, tokenizer: Description) -> str:
    if source.vocab.merges is None:  # a tiktoken file has only ranks
        source = replace(source, vocab=replace(source.vocab, merges=tokenizer.merges))
    fit = fit_for(source)
    return fit.names[0] if fit else "gpt-2"


def _read_back(draft: Draft, target: Target) -> Model:
    name = f"the {target} export"
    blobs = {file: partial(MemoryBlob, file or name, content) for file, content in draft.files.items()}
    try:
        artifact = read_folder(Folder(name, blobs)) if target == "folder" else read_file(blobs[""]())
    except ReadError as error:
        raise UnsupportedError(f"the {target} format cannot hold this vocabulary: {error.cause}") from error
    if draft.pattern:
        artifact = replace(artifact, content={"pattern": draft.pattern})
    model = resolve(artifact)
    model.tokenizer.start_loading()
    return model


def _attempt(source: Model, copy: Model, draft: Draft) -> Attempt:
    attempt = Attempt(draft.files, copy, [], draft.notices, draft.pattern)
    texts = _probes(source, copy)
    if error := copy.encode_error:
        message = f"{copy.runtime.library} would not load it: {error}"
        return attempt._replace(differences=[Difference(message, weight=2 * len(texts))])
    differing = texts_where(texts, source, copy, same=False)
    overlapping = _with_overlaps(source, differing)
    escaped = _only_by_metaspace(source, copy, differing)
    differing = [text for text in differing if text not in overlapping and text not in escaped]
    differences = [_other_ids(source, copy, differing)] if differing else []
    agreeing = texts_where(texts, source, copy, same=True)
    differences += [*_other_wrapping(source, copy, agreeing), *_other_text(source, copy, agreeing)]
    notices = [
        f"where two added tokens overlap, as in {quote_exactly(text, 60)}, each library chooses in its own way"
        for text in sorted(overlapping, key=len)[:1]
    ]
    if escaped:
        notices.append("these formats write a space as `▁`, and each has its own way with a `▁` in a text")
    if not differences:
        notices += _unicode_notices(source, copy)
    return attempt._replace(differences=differences, notices=[*draft.notices, *notices], probes=len(texts))


def _gap_notices(source: Model, tokenizer: Description, attempt: Attempt) -> list[str]:
    """Text with a byte that has no token is damaged by the source too, so no handling of it is the right one."""
    if attempt.differences or not tokenizer.missing_bytes:
        return []
    characters = [chr(byte) for byte in tokenizer.missing_bytes if byte < 0x80]
    texts = [form.format(it) for it in characters for form in (" {} \n", "\n{}\n", ".{}.", "-{}-", " {}(")]
    return [
        f"the vocabulary lacks some bytes, as in {quote_exactly(text, 60)}, and each library has its own way with them"
        for text in texts_where(texts, source, attempt.model, same=False)[:1]
    ]


def _unicode_notices(source: Model, copy: Model) -> list[str]:
    """The Unicode version belongs to a build of a library, so no file can settle it."""
    texts = [form.format(new) for new in _NEW_CHARACTERS for form in (" {}", "a{}'s", "1{}12", "{}.\n", ".{}the")]
    return [
        f"the libraries know different versions of Unicode, so a character as new as in {text!a} is split differently"
        for text in texts_where(texts, source, copy, same=False)[:1]
    ]


def _probes(source: Model, copy: Model) -> list[str]:
    """Leaves out the special tokens where either format does not say how they are found in a text."""
    vocab = source.vocab
    texts = [*_PLAIN_PROBES, *_RARE_PROBES, *probes_for(source, copy, Alignment(source, copy))]
    if source.artifact.main.format is not copy.artifact.main.format:
        texts += shape_probes(vocab, source.pipeline.patterns)
        texts += token_probes(vocab, spread(vocab.ids_of(Kind.NORMAL), _PROBED_TOKENS))[::2]
        if source.pipeline.ignore_merges != copy.pipeline.ignore_merges:
            texts += unmerged_words(vocab if vocab.merges else copy.vocab)
    # llama.cpp strips only ASCII spaces beside an added token, and `tokenizers` strips all.
    stripping = [i for i, matching in vocab.matching.items() if matching.lstrip or matching.rstrip]
    texts += [f"a\xa0{source.text_of(i)}\xa0b" for i in spread(stripping, _PROBED_STRIPPING)]
    ends_at_nul = Format.LLAMA2C_TOKENIZER in (source.artifact.format, copy.artifact.format)
    texts = [text for text in dict.fromkeys(texts) if not (ends_at_nul and "\0" in text)]
    unknown = set(_unparsed_ids(source, copy))
    # Where the source itself fails, there is nothing to agree with.
    results = zip(texts, source.encode_many(texts), strict=True)
    marks = [text for text in map(source.text_of, sorted(unknown)[:64]) if text]
    return [
        text
        for text, ids in results
        if ids is not None
        and unknown.difference([source.id_of("unk")]).isdisjoint(ids)
        and not any(mark in text for mark in marks)
    ]


def _unparsed_ids(source: Model, copy: Model) -> list[int]:
    if source.parses_specials and copy.parses_specials:
        return []
    kinds = copy.vocab.kinds
    return [
        i
        for i in source.whole_ids
        if not (copy.vocab.has(i) and kinds[i] == source.vocab.kinds[i] == Kind.USER_DEFINED)
    ]


def _only_by_metaspace(source: Model, copy: Model, texts: Sequence[str]) -> set[str]:
    """The texts that agree once each `▁` in them is taken out."""
    if Spelling.METASPACE not in (source.vocab.spelling, copy.vocab.spelling):
        return set()
    cleared = {text: text.replace("▁", "") for text in texts if "▁" in text}
    agreeing = set(texts_where(list(cleared.values()), source, copy, same=True))
    return {text for text, rest in cleared.items() if rest in agreeing}


def _with_overlaps(source: Model, texts: Sequence[str]) -> set[str]:
    """The texts in which one added token starts inside another and reaches past its end."""
    tokens = sorted(filter(None, map(source.text_of, source.whole_ids)), key=len, reverse=True) if texts else []
    found = set()
    scan = re.compile("(?=({}))".format("|".join(map(re.escape, tokens)))).finditer
    for text in texts if tokens else ():
        spans = [(match.start(), match.end(1), match[1]) for match in scan(text)]
        pairs = ((one, other) for place, one in enumerate(spans) for other in spans[place + 1 : place + 40])
        if any(other[0] < one[1] < other[1] and len(other[2]) > len(one[2]) for one, other in pairs):
            found.add(text)
    return found


def _other_ids(source: Model, copy: Model, texts: Sequence[str]) -> Difference:
    def keep(cuts: Sequence[str]) -> list[str]:
        differing = texts_where(cuts, source, copy, same=False)
        excused = _only_by_metaspace(source, copy, differing)
        return [text for text in differing if text not in excused and source.encode(text) is not None]

    plain = [text for text in texts if text in _PLAIN_PROBES]
    text = plain[0] if plain else shrink(min(texts, key=lambda it: (not it.isprintable(), len(it))), keep)
    message = f"{quote_exactly(text, 60)} would get other ids"
    if len(texts) > 1:
        message += f", as would {count(len(texts) - 1, 'other probe')}"
    return Difference(message, text, counterexample(source, copy, text), len(texts))


def _other_wrapping(source: Model, copy: Model, texts: Sequence[str]) -> Iterator[Difference]:
    """A format that cannot say whether BOS is added leaves that to its caller, and so does run.c's `encode`."""
    is_stated = all(model.add_bos is not None for model in (source, copy))
    if copy.artifact.format is Format.LLAMA2C_TOKENIZER:
        is_stated = source.adds("bos")
    for text in texts[:1] if is_stated else ():
        if example := counterexample(source, copy, text, add_special=True):
            yield Difference("other tokens would be put before or after every text", text, example)


def _other_text(source: Model, copy: Model, texts: Sequence[str]) -> Iterator[Difference]:
    """Decodes as a server streams. Libraries differ in the spaces that they leave at the start and beside markers."""
    unknown, texts = source.id_of("unk"), spread(texts, _MOST_DECODED)
    cases = [
        (text, ids) for text, ids in zip(texts, source.encode_many(texts), strict=True) if ids and unknown not in ids
    ]
    streamed = not any(model.traits.streams_only_whole_characters for model in (source, copy))
    decoded = [model.decode_many([ids for _, ids in cases], streamed=streamed) for model in (source, copy)]
    whole, is_exact = set(source.whole_ids), source.pipeline.algorithm != "wordpiece"

    def comparable(text: object, ids: Sequence[int]) -> object:
        if not isinstance(text, str):
            return text
        return text.lstrip(" ") if is_exact and whole.isdisjoint(ids) else text.replace(" ", "")

    wrong = [
        (text, expected, found)
        for (text, ids), expected, found in zip(cases, *decoded, strict=True)
        if isinstance(expected, str)
        and comparable(found, ids) not in (comparable(expected, ids), comparable(text, ids))
    ]
    if wrong:
        text, expected, found = min(wrong, key=lambda case: len(case[0]))
        message = f"the ids of {quote_exactly(text, 60)} would be decoded as {shown(found)}, and not {shown(expected)}"
        yield Difference(message, text, weight=len(wrong))
