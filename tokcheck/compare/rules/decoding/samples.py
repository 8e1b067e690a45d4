"""The texts on which decoding is tried, and the differences between two texts that do not count."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from tokcheck.model.display import escape, quote
from tokcheck.model.setting import Location
from tokcheck.model.vocab import WHOLE_KINDS
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Model

# No normalizer is meant to change this one.
PLAIN = "the boat is in the harbour"
# The simplest come first, because the first that shows a fault is its proof.
EVERYDAY = (
    PLAIN,
    "Hello world",
    "Is it late? I don't know, but we're here.",
    "if a != b: print(x , y) ... done .",
    "It costs $19.99 (or 20%) in 2024!",
    "first line\nsecond line\n\n    indented\twith a tab",
    "café naïve Größe",
    "Утренний поезд",
    "早上的火车",
    "a boat 🚢 and a wave 🌊",
)
_SPACE_OUTSIDE_WORDS = re.compile(r"(?<![A-Za-z]) | (?![A-Za-z])")


def encoded(model: Model, texts: Sequence[str]) -> dict[str, list[int]]:
    """Leaves out the texts that the vocabulary cannot spell, since no decoder could bring those back."""
    unknown = model.id_of("unk")
    return {text: ids for text, ids in zip(texts, model.encode_many(texts), strict=True) if ids and unknown not in ids}


def has_added_word(model: Model, ids: Sequence[int]) -> bool:
    return any(model.vocab.has(i) and model.vocab.kinds[i] in WHOLE_KINDS and model.surface([i]).strip() for i in ids)


def word_end(model: Model) -> str:
    """The suffix with which some vocabularies, such as CLIP's, mark the end of a word."""
    rest = model.pipeline.rest
    return str(rest.get("end_of_word_suffix", "")) if isinstance(rest, dict) else ""


def words_of(text: str) -> str:
    """Keeps only single spaces between Latin words. A tokenizer that splits at white space loses the rest."""
    return _SPACE_OUTSIDE_WORDS.sub("", " ".join(text.split()))


def folded(text: str) -> str:
    """Leaves out case, accents and compatibility forms, which are what normalizers change."""
    return "".join(c for c in unicodedata.normalize("NFKD", text).casefold() if not unicodedata.combining(c))


def shown(result: str | Failed) -> str:
    return f"the exception {quote(result.message, 200)}" if isinstance(result, Failed) else quote(result)


def shown_ids(ids: Sequence[int]) -> str:
    return escape(",".join(map(str, ids[:24]))) + (",..." if len(ids) > 24 else "")


def decoder_location(model: Model) -> Location:
    """Where the decoder is stated. Without one, the tokens themselves decide."""
    is_stated = model.traits.stores_pipeline
    return next(iter(model.tokenizer.decoding_settings() if is_stated else ()), model.locate("tokens"))
