"""Writes a tokenizer in another format, reads it back, and finds where it departs from its source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tokcheck.compare.alignment import Alignment
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.decoding_proof import DecodingProof
from tokcheck.compare.library_habits import habits_in, missing_byte_notices, unicode_notices
from tokcheck.compare.losses import Loss, lost_in_decoding, lost_in_encoding
from tokcheck.compare.probes.built_in import built_in_probes
from tokcheck.compare.probes.counterexamples import counterexample, shrink, texts_where
from tokcheck.compare.probes.for_pair import probes_for, special_probes
from tokcheck.compare.probes.from_pipeline import steps_of
from tokcheck.compare.probes.from_tokens import shape_probes, spread, token_probes, unmerged_words
from tokcheck.compare.rules.decoding.samples import EVERYDAY, shown
from tokcheck.compare.rules.llamacpp.pre_fit import fit_for
from tokcheck.compare.rules.transformers.class_effects import changed_settings
from tokcheck.exporting import folder, llama2c, sentencepiece_model, tiktoken_file, tokenizer_json, vocabulary_gguf
from tokcheck.exporting.description import Description, describe
from tokcheck.exporting.draft import Draft
from tokcheck.exporting.targets import Target, never_held
from tokcheck.model.artifact import Format
from tokcheck.model.blob import Folder, MemoryBlob
from tokcheck.model.display import count, quote_exactly
from tokcheck.model.errors import ReadError, UnsupportedError
from tokcheck.model.memo import memoized
from tokcheck.model.run import Run
from tokcheck.model.vocab import SPECIAL_KINDS, Kind
from tokcheck.readers.detect import read_file
from tokcheck.readers.folder import read_folder
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Model

_PROBED_TOKENS = 1000
_PROBED_STRIPPING = 16
# These make the most convincing proof.
_PLAIN_PROBES = ("Hello world", *EVERYDAY)
# What only a few pre-tokenizers and normalizers act on.
_RARE_PROBES = ("[\u200cINST] <\u200c\u200cs>", "a\x0bb", "a\x0cb", "a\x85b", "a ▁▁", "▁a", "a\0b", "ΟΔΟΣ İ", "각 가")


class Difference(NamedTuple):
    message: str
    text: str | None = None
    example: dict[str, Any] | None = None  # both sides' ids, if they differ
    weight: int = 1  # how many probes show it
    lost: Sequence[Loss] = ()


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
            attempts.append(_attempt(source, _read_back(draft, target), draft, target))
            if not attempts[-1].differences:
                break
        best = min(attempts, key=lambda attempt: sum(difference.weight for difference in attempt.differences))
        notices = [*never_held(tokenizer, target, best.pattern), *best.notices]
        if not best.differences:
            notices += missing_byte_notices(source, best.model, tokenizer.missing_bytes)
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


def _attempt(source: Model, copy: Model, draft: Draft, target: Target) -> Attempt:
    attempt = Attempt(draft.files, copy, [], draft.notices, draft.pattern)
    texts = _probes(source, copy)
    if error := copy.encode_error:
        message = f"{copy.runtime.library} would not load it: {error}"
        return attempt._replace(differences=[Difference(message, weight=2 * len(texts))])
    differing = texts_where(texts, source, copy, same=False)
    habits = habits_in(source, copy, differing)
    differing = _unexcused(differing, habits)
    differences = []
    if differing:
        lost = lost_in_encoding(source, copy, target, differing)
        differences.append(_other_ids(source, copy, differing)._replace(lost=lost))
    agreeing = texts_where(texts, source, copy, same=True)
    decoding = DecodingProof(source, copy, agreeing)
    differences += [*_other_wrapping(source, copy, agreeing), *_other_text(source, target, decoding)]
    if not differences:
        differences += [*_untried_steps(source, copy), *_other_class(source, copy)]
    notices = list(habits)
    if not differences:
        notices += [*unicode_notices(source, copy), *decoding.notices()]
    return attempt._replace(differences=differences, notices=[*draft.notices, *notices], probes=len(texts))


def _unexcused(differing: Sequence[str], habits: Mapping[str, set[str]]) -> list[str]:
    return [text for text in differing if not any(text in texts for texts in habits.values())]


def _probes(source: Model, copy: Model) -> list[str]:
    """Leaves out the special tokens where either format does not say how they are found in a text."""
    vocab = source.vocab
    texts = [*_PLAIN_PROBES, *_RARE_PROBES, *probes_for(source, copy, Alignment(source, copy))]
    if source.artifact.main.format is not copy.artifact.main.format:
        texts += [*built_in_probes(), *special_probes(source)]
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
    """An added token that is not special is ordinary text, such as a run of spaces, so it is never left out."""
    if source.parses_specials and copy.parses_specials:
        return []
    return source.vocab.ids_of(*SPECIAL_KINDS)


def _other_ids(source: Model, copy: Model, texts: Sequence[str]) -> Difference:
    def keep(cuts: Sequence[str]) -> list[str]:
        differing = texts_where(cuts, source, copy, same=False)
        unexcused = _unexcused(differing, habits_in(source, copy, differing))
        return [text for text in unexcused if source.encode(text) is not None]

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


def _other_text(source: Model, target: Target, decoding: DecodingProof) -> Iterator[Difference]:
    if wrong := decoding.wrong:
        text, expected, found = min(wrong, key=lambda case: len(case.text))
        message = f"the ids of {quote_exactly(text, 60)} would be decoded as {shown(found)}, and not {shown(expected)}"
        lost = lost_in_decoding(source, target, {case.text for case in wrong})
        yield Difference(message, text, weight=len(wrong), lost=lost)


def _untried_steps(source: Model, copy: Model) -> Iterator[Difference]:
    """A pattern that no probe reaches is not shown to be carried, unless the copy has it too."""
    copied = {step.pattern for step in steps_of(copy)}
    is_from_llama_cpp = source.traits.has_fixed_pipelines  # the tests hold each of its patterns to the real program
    for step in () if is_from_llama_cpp else steps_of(source):
        if step.pattern not in copied and not step.is_tried(source):
            yield Difference(f"tokcheck could make no text to try the {step.stage}'s step {step.name}")


def _other_class(source: Model, copy: Model) -> Iterator[Difference]:
    """A folder's settings can make transformers give other ids than its tokenizer.json does."""
    are_folders = source.artifact.format is copy.artifact.format is Format.FOLDER
    if are_folders and source.artifact.main_file == copy.artifact.main_file and source.shows("all tokens"):
        faults = (fault for _, fault in changed_settings(Comparison(source, copy, Run())))
        yield from (Difference(fault.message) for fault in faults if fault.severity == "error")
