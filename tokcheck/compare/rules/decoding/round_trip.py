"""The law that what is encoded can be decoded again: plain text, and each added token within a sentence."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.decoding.samples import (
    EVERYDAY,
    PLAIN,
    decoder_location,
    encoded,
    folded,
    has_added_word,
    word_end,
    words_of,
)
from tokcheck.model.display import count, listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.memo import memoized
from tokcheck.model.report import Severity
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import SPECIAL_KINDS, Matching
from tokcheck.readers.tokenizer_json import steps
from tokcheck.runtimes.runtime import Model

_BEFORE, _AFTER = "the", "is"
_NUMBER = re.compile(r"\d+")
_MOST_ADDED_TOKENS = 4000


def _keeps_spaces(model: Model) -> bool:
    """Byte-level tokens can spell any white space. Other vocabularies may lose some by design."""
    return model.vocab.spelling is Spelling.BYTE_LEVEL and not word_end(model) and not _normalizes(model)


def _normalizes(model: Model) -> bool:
    normalizer = model.pipeline.normalizer
    if model.traits.stores_pipeline:
        return any(step.get("type") not in ("NFC", "Prepend") for step in steps(normalizer))
    return bool(normalizer) or model.pipeline.algorithm in ("wordpiece", "unigram")


def _decoded(model: Model, sequences: list[list[int]]) -> list[str | None]:
    """None where the runtime raises, which another rule reports. CLIP's class turns its word ends into spaces."""
    results = model.decode_many(sequences, streamed=True)
    end = word_end(model) if model.vocab.spelling is Spelling.BYTE_LEVEL else ""
    return [(it.replace(end, " ") if end else it) if isinstance(it, str) else None for it in results]


def _is_same(model: Model, text: str, back: str) -> bool:
    if _keeps_spaces(model):
        return back.removeprefix(" ") == text.removeprefix(" ")
    return words_of(folded(text)) == words_of(folded(back))


@memoized
def _broken(model: Model) -> Fault | None:
    texts = [text for text in EVERYDAY if text.isascii() or not model.traits.streams_only_whole_characters]
    if not (sequences := encoded(model, texts)):
        raise UncheckedError("the vocabulary cannot encode any of the sample texts")
    for (text, ids), back in zip(sequences.items(), _decoded(model, list(sequences.values())), strict=True):
        # Added tokens have a rule of their own, which names the token.
        if back is None or _is_same(model, text, back) or has_added_word(model, ids):
            continue
        seen = model.surface(ids)
        seen = seen.replace(end, " ") if (end := word_end(model)) else seen
        message = f"{quote(text)} comes back as {quote(back)}"
        severity: Severity = "error" if model.purpose.may_generate else "warning"
        if not _is_same(model, seen, back):
            advice = "copy the `decoder` from the source: `tokcheck fix FILE --from SOURCE`"
            message += f", because {_decoder_name(model)} does not suit the {model.vocab.spelling.value} vocabulary"
            return Fault(message, decoder_location(model), severity, help=advice, subjects=["decoder"])
        if text == PLAIN or not _normalizes(model):
            return Fault(
                f"{message}, because encoding changes it",
                model.locate("splitter"),
                "warning",
                help="check the normalizer and pre-tokenizer, and that every character has a token",
                subjects=["splitter", "byte tokens", "normalizer"],
                is_guess=True,
            )
    return None


def _decoder_name(model: Model) -> str:
    if not model.traits.stores_pipeline:
        return "the way it is decoded"
    types = [str(step.get("type")) for step in steps(model.artifact.main.content.get("decoder"))]
    return f"the decoder {quote(', '.join(types))}" if types else "having no decoder"


@rule(Stage.DECODING, reads=["decoding"], effect="decodes", uses=["files", "tokens", "types"], needs=[needs.encoder])
def round_trip_broken(model: Model) -> Iterator[Fault]:
    """Everyday text is not the same after encoding and decoding, apart from what a normalizer is meant to change.

    Harm: replies are garbled although the model writes the right tokens. For a model that writes no text, or where
    the text is changed on encoding, it is a warning.
    Example: a byte-level vocabulary without its decoder gives `Hello Ġworld`.
    Fix: copy the source's decoder; `tokcheck fix` does so when it is given the reference.
    """
    if fault := _broken(model):
        yield fault


@rule(
    Stage.DECODING,
    reads=["types", "decoding"],
    effect="decodes",
    fix="sometimes",
    uses=["files", "pipeline"],
    needs=[needs.encoder],
)
def added_token_round_trip(model: Model) -> Iterator[Fault]:
    """An added token within a sentence is garbled by encoding and decoding, or a space beside it is lost.

    Harm: the word runs into its neighbour, or is misspelled, in prompts and replies. A token may take the spaces that
    its `lstrip` and `rstrip` flags ask for. For a special token it is a note.
    Example: `add_tokens` leaves a word `normalized` in Llama 2's tokenizer, and `the Quayside` becomes `theQuayside`.
    Fix: set `normalized` to false (unsafe), where that is the cause.
    """
    if _broken(model):
        return
    sentences = {token_id: f"{_BEFORE} {model.vocab.meaning(token_id)} {_AFTER}" for token_id in _added_ids(model)}
    sequences = encoded(model, list(sentences.values()))
    matched = [token_id for token_id, text in sentences.items() if token_id in sequences.get(text, ())]
    groups: dict[tuple[bool, bool], dict[int, str]] = defaultdict(dict)
    for token_id, decoded in zip(matched, _decoded(model, [sequences[sentences[i]] for i in matched]), strict=True):
        # A `normalized` token takes the space before it. Only the newest `tokenizers` prints that space again.
        spelled = model.surface(sequences[sentences[token_id]])
        is_normalized = model.vocab.matching.get(token_id, Matching()).normalized
        back = spelled if is_normalized and not _has_spaces(model, token_id, spelled) else decoded
        if back is not None and not _survives(model, token_id, back):
            is_spelled = _squeezed(model.vocab.meaning(token_id)) in _squeezed(back)
            is_flag = is_spelled and is_normalized
            groups[is_flag, model.vocab.kinds[token_id] in SPECIAL_KINDS][token_id] = back
    for (is_flag, is_special), backs in groups.items():
        first, matching = next(iter(backs)), model.vocab.matching
        ids = _with_relatives(model, list(backs))
        flags = {i: replace(matching[i], normalized=False) for i in ids} if is_flag else {}
        cause = f"the added token {model.describe(first)} " + (
            "is `normalized`" if is_flag else "is changed by encoding and decoding"
        )
        advice = "check the token's flags and the decoder, or spell the token in ASCII"
        yield Fault(
            f"{quote(sentences[first])} becomes {quote(backs[first].strip())}: {cause}",
            model.locate("matching"),
            "note" if is_special or not model.purpose.may_generate else "warning",
            help="set its `normalized` to false, unless the model was trained this way" if is_flag else advice,
            notes=[f"{count(ids, 'token')}: {listing(map(model.describe, ids))}"] if len(ids) > 1 else (),
            subjects=[*ids, "matching"] if is_flag else ids,
            edits=[Edit("matching", flags, safe=False)] if flags else (),
            is_guess=True,
        )


def _shape(model: Model, token_id: int) -> tuple[object, ...]:
    """Tokens that differ only in a number, such as `<unused7>`, behave alike."""
    vocab = model.vocab
    return _NUMBER.sub("0", vocab.texts[token_id]), vocab.kinds[token_id], vocab.matching.get(token_id)


def _added_ids(model: Model) -> list[int]:
    """One token of each shape. White space cannot be told from the spaces around it, so it is left out."""
    shapes = {_shape(model, i): i for i in reversed(model.whole_ids) if model.vocab.meaning(i).strip(" ▁\t\r\n")}
    return sorted(shapes.values())[-_MOST_ADDED_TOKENS:]


def _with_relatives(model: Model, ids: list[int]) -> list[int]:
    shapes = {_shape(model, token_id) for token_id in ids}
    return [token_id for token_id in model.whole_ids if _shape(model, token_id) in shapes]


def _squeezed(text: str) -> str:
    return "".join(folded(text).replace("▁", " ").split())


def _survives(model: Model, token_id: int, back: str) -> bool:
    is_spelled = _squeezed(back) == _squeezed(f"{_BEFORE}{model.vocab.meaning(token_id)}{_AFTER}")
    return is_spelled and _has_spaces(model, token_id, back)


def _has_spaces(model: Model, token_id: int, back: str) -> bool:
    """More spaces do not count: most SentencePiece tokenizers put one after every added token."""
    if model.pipeline.algorithm == "wordpiece" or model.vocab.spelling is Spelling.PLAIN or word_end(model):
        return True  # these keep no spaces at all
    flags = model.vocab.matching.get(token_id, Matching())
    inner = folded(back).strip().removeprefix(_BEFORE).removesuffix(_AFTER)
    # Unigram models strip the text between added tokens by design.
    may_strip = model.pipeline.algorithm == "unigram"
    return may_strip or ((flags.lstrip or inner.startswith(" ")) and (flags.rstrip or inner.endswith(" ")))
