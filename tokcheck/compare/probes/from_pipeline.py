"""Lists the steps of a tokenizer's pipeline, each with texts on which it acts."""

from __future__ import annotations

import base64
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from tokcheck.compare.probes.from_tokens import is_text, spread, straddling_probes
from tokcheck.compare.probes.regex_samples import match_ends, regex_samples
from tokcheck.editing.normalizers import is_json_stage, normalizer_settings
from tokcheck.knowledge.tiktoken import R50K_PATTERN
from tokcheck.model.artifact import Format
from tokcheck.model.charsmap import Charsmap
from tokcheck.model.display import quote
from tokcheck.model.errors import EncodeError
from tokcheck.model.memo import memoized
from tokcheck.model.vocab import Kind
from tokcheck.readers.tokenizer_json import steps
from tokcheck.runtimes.runtime import Model

PipelineStage = Literal["normalizer", "splitter", "model", "decoder"]

_JSON_STAGES: dict[str, PipelineStage] = {
    "normalizer": "normalizer",
    "piece_normalizer": "normalizer",
    "pre_tokenizer": "splitter",
    "decoder": "decoder",
}
_CONTEXTS = ("{}", "a{}b", "the {} is", "{0}{0}", " {}", "{} ", "{}\n1")
_UNNORMALIZED = ("e\u0301", "é", "ﬁ", "Ａ", "\u212b", "한", "\u1112\u1161\u11ab", "²", "\xa0")
_SPACES = (" ", "  ", "\n", "\t", "\xa0", "\u3000", " \n ")
_CONTROLS = ("\x01", "\x0b", "\x1b", "\x7f", "\x8f", "\u200b", "\u200f", "\u2581", "\ufeff", "\ufffd", "\r", "\t")
_PUNCTUATION = (".", "...", "'s", "-", "$", "(", "、", "—", " ,")
# For the steps that name no text of their own.
_ACTS_ON: dict[str, Sequence[str]] = {
    **dict.fromkeys(("NFC", "NFD", "NFKC", "NFKD", "StripAccents", "strip_accents", "nfc"), _UNNORMALIZED),
    **dict.fromkeys(("Lowercase", "lowercase"), ("A", "The", "É", "İ", "ΟΣ", "Ж")),
    **dict.fromkeys(("Strip", "WhitespaceSplit", "remove_extra_whitespaces", "Metaspace"), _SPACES),
    **dict.fromkeys(("Whitespace", "BertPreTokenizer", "Punctuation"), (*_PUNCTUATION, *_SPACES)),
    "BertNormalizer": ("A", "é", "中", *_CONTROLS),
    "Nmt": _CONTROLS,
    "Digits": ("1", "12", "2024", "²", "٣٤"),
    "UnicodeScripts": ("aж", "中あ", "a1", "a.", " "),
}
_SPELLING_STEPS = ("ByteLevel", "ByteFallback", "Fuse", "Metaspace", "WordPiece", "BPEDecoder")
_TEXT_KEYS = ("content", "prepend", "replacement", "delimiter", "prefix", "suffix", "pad_token", "word_delimiter_token")
_LENGTH_KEYS = ("length", "max_input_chars_per_word")
_MOST_SAMPLES, _MOST_RULES, _MOST_STEPS, _MOST_TIES = 32, 300, 64, 48
_MOST_IN_EVERY_CONTEXT = 20
_LONGEST_RUN = 2000
_RUN = re.compile(r"(?m)^((..?)\2+)$")


class PipelineStep(NamedTuple):
    stage: PipelineStage
    name: str  # as a message shows it
    samples: Sequence[str]
    pattern: str | None = None
    # False for a step that only spells spaces or bytes, which every format does in a way of its own.
    is_optional: bool = True

    def probes(self, model: Model) -> list[str]:
        contexts = _CONTEXTS if len(self.samples) <= _MOST_IN_EVERY_CONTEXT else _CONTEXTS[:2]
        texts = [context.format(sample) for sample in self.samples for context in contexts]
        # A cut changes ids only where it goes through a token.
        texts += straddling_probes(model.vocab, self.samples) if self.stage == "splitter" else ()
        return list(filter(is_text, texts))

    def is_tried(self, model: Model) -> bool:
        """False if no text could be made that its pattern matches."""
        return self.pattern is None or any(match_ends(self.pattern, text) for text in self.probes(model))

    def cuts(self, text: str) -> set[int]:
        """Where a splitter may cut the text."""
        return match_ends(self.pattern or "|".join(map(re.escape, self.samples)), text)


@memoized
def pipeline_probes(model: Model) -> list[str]:
    return list(dict.fromkeys(text for step in steps_of(model) for text in step.probes(model)))


@memoized
def steps_of(model: Model) -> list[PipelineStep]:
    if not model.shows("pipeline"):
        return []
    main = model.artifact.main
    found = _json_steps(main.content) if main.format is Format.TOKENIZER_JSON else _stated_steps(model)
    return [*spread(list(found), _MOST_STEPS), *_ties(model)]


def _json_steps(document: Mapping[str, Any]) -> Iterator[PipelineStep]:
    for key, stage in _JSON_STAGES.items():
        yield from (_json_step(stage, step) for step in steps(document.get(key)))
    options = {key: value for key, value in document["model"].items() if key in _LENGTH_KEYS}
    if samples := list(_named_by(options)):
        yield PipelineStep("model", "the limit on a word's length", samples)


def _json_step(stage: PipelineStage, step: Mapping[str, Any]) -> PipelineStep:
    kind, stated = str(step.get("type")), step.get("pattern")
    samples, pattern, name = [*_ACTS_ON.get(kind, ()), *_named_by(step)], None, kind
    if isinstance(stated, Mapping) and isinstance(literal := stated.get("String"), str):
        samples, name = [literal, *samples], f"{kind} of {quote(literal)}"
    elif isinstance(stated, Mapping) and isinstance(stated.get("Regex"), str):
        pattern, name = stated["Regex"], f"{kind} of {quote(stated['Regex'])}"
    elif kind == "ByteLevel" and stage == "splitter" and step.get("use_regex", True):
        pattern = R50K_PATTERN
    elif kind == "Precompiled":
        with suppress(ValueError, TypeError):
            samples = _rules_of(base64.b64decode(step.get("precompiled_charsmap") or ""))
    only_spells = (kind in _SPELLING_STEPS and not pattern) or "▁" in (step.get("content"), *samples[:1])
    return PipelineStep(stage, name, [*_samples_of(pattern), *samples], pattern, is_optional=not only_spells)


def _named_by(step: Mapping[str, Any]) -> Iterator[str]:
    """The texts in a step's settings, and words on each side of a length in them."""
    yield from (step[key] for key in _TEXT_KEYS if isinstance(step.get(key), str) and step[key])
    for length in (step[key] for key in _LENGTH_KEYS if type(step.get(key)) is int and step[key] < _LONGEST_RUN):
        yield from ((word * (length + 2))[: length + more] for word in ("a", "the", "1") for more in (0, 1))


def _samples_of(pattern: str | None) -> list[str]:
    return spread(regex_samples(pattern), _MOST_SAMPLES) if pattern else []


def _stated_steps(model: Model) -> Iterator[PipelineStep]:
    """Those of the formats that have only settings."""
    normalizer, main = model.pipeline.normalizer, model.artifact.main
    settings = {} if is_json_stage(normalizer) else normalizer_settings(normalizer)
    for name, value in settings.items():
        if name == "charsmap" and value:
            yield PipelineStep("normalizer", "of the character map", _rules_of(value))
        elif value:
            yield PipelineStep("normalizer", name, _ACTS_ON.get(name, ()))
    for pattern in model.pipeline.patterns:
        yield PipelineStep("splitter", quote(pattern), _samples_of(pattern), pattern)
    if main.format is Format.SENTENCEPIECE and (rules := main.content.denormalizer_spec.precompiled_charsmap):
        yield PipelineStep("decoder", "of the denormalizer", _rules_of(rules))


def _rules_of(charsmap: bytes) -> list[str]:
    """The texts that a character map replaces. Of a large one, those that a user is likeliest to have written."""
    try:
        texts = Charsmap(charsmap).keys()
    except EncodeError:
        return []
    by_hand = [text for text in texts if text.isascii() or (len(text) > 1 and unicodedata.is_normalized("NFKC", text))]
    single = [text for text in texts if len(text) == 1]
    # `tokenizers` looks up a character together with its marks, and SentencePiece does not.
    marked = [text + "\u0301" for text in spread(texts, _MOST_SAMPLES)]
    return list(
        dict.fromkeys(text for group in (by_hand, single, texts, marked) for text in spread(group, _MOST_RULES))
    )


def _ties(model: Model) -> Iterable[PipelineStep]:
    """A run of one unit can be cut into the same tokens in several orders, and all have one score."""
    vocab = model.vocab
    if vocab.scores is None or model.pipeline.algorithm not in ("unigram", "spm"):
        return ()
    texts = "\n".join(map(vocab.texts.__getitem__, vocab.ids_of(Kind.NORMAL)))
    longest = {unit: len(run) for run, unit in sorted(_RUN.findall(texts), key=lambda found: len(found[0]))}
    units = sorted(longest, key=lambda unit: (len(unit), -longest[unit]))[:_MOST_TIES]
    runs = [unit.replace("▁", " ") * times for unit in units for times in (3, 4, 5, 7, longest[unit] + 1)]
    return [
        PipelineStep(
            "model", "its way to break a tie between scores", [*runs, *(f"|{run}|{run}|" for run in runs[::5])]
        )
    ]
