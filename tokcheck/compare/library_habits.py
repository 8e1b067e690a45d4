"""The differences between libraries that no ordinary file removes. An export that has them says so, and is exact."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from tokcheck.compare.probes.counterexamples import texts_where
from tokcheck.model.display import quote_exactly
from tokcheck.model.spelling import Spelling
from tokcheck.runtimes.runtime import Model

# A symbol, a letter and a digit that llama.cpp does not know yet, and punctuation that BERT's splitter does not.
_NEW_CHARACTERS = "\U0001fae9\u1c89\U00010d40\u2e43"
_WIDE_SPACE = re.compile(r"[^\S \t-\r]")


def habits_in(source: Model, copy: Model, differing: Sequence[str]) -> dict[str, set[str]]:
    """By its notice, the texts that differ because of each habit."""
    habits = {
        "where two added tokens overlap, as in {}, each library chooses in its own way": _with_overlaps(
            source, differing
        ),
        "these formats write a space as `▁`, and each has its own way with a `▁` in a text, as in {}": (
            _by_metaspace(source, copy, differing)
        ),
        "beside a token that strips white space, only `tokenizers` strips a space beyond ASCII, as in {}": (
            _by_wide_spaces(source, copy, differing)
        ),
    }
    return {
        notice.format(quote_exactly(min(texts, key=_shortest), 60)): texts for notice, texts in habits.items() if texts
    }


def _shortest(text: str) -> tuple[int, str]:
    return len(text), text


def _agreeing_after(rewrite: Callable[[str], str], source: Model, copy: Model, texts: Sequence[str]) -> set[str]:
    rewritten = {text: rewrite(text) for text in texts if rewrite(text) != text}
    agreeing = set(texts_where(list(rewritten.values()), source, copy, same=True))
    return {text for text, rest in rewritten.items() if rest in agreeing}


def _by_metaspace(source: Model, copy: Model, texts: Sequence[str]) -> set[str]:
    if Spelling.METASPACE not in (source.vocab.spelling, copy.vocab.spelling):
        return set()
    return _agreeing_after(lambda text: text.replace("▁", ""), source, copy, texts)


def _by_wide_spaces(source: Model, copy: Model, texts: Sequence[str]) -> set[str]:
    stripping = {i for i, matching in source.vocab.matching.items() if matching.lstrip or matching.rstrip}
    if not stripping or source.traits.strips_by_model_name == copy.traits.strips_by_model_name:
        return set()
    near = [text for text in texts if not stripping.isdisjoint(source.encode(text) or ())]
    return _agreeing_after(lambda text: _WIDE_SPACE.sub(" ", text), source, copy, near)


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


def missing_byte_notices(source: Model, copy: Model, missing: bytes) -> Iterator[str]:
    """Text with a byte that has no token is damaged by the source too, so no handling of it is the right one."""
    characters = [chr(byte) for byte in missing if byte < 0x80]
    texts = [form.format(it) for it in characters for form in (" {} \n", "\n{}\n", ".{}.", "-{}-", " {}(")]
    for text in texts_where(texts, source, copy, same=False)[:1]:
        yield f"the vocabulary lacks some bytes, and each library has its own way with them: {quote_exactly(text, 60)}"


def unicode_notices(source: Model, copy: Model) -> Iterator[str]:
    """The Unicode version belongs to a build of a library, so no file can settle it."""
    texts = [form.format(new) for new in _NEW_CHARACTERS for form in (" {}", "a{}'s", "1{}12", "{}.\n", ".{}the")]
    for text in texts_where(texts, source, copy, same=False)[:1]:
        yield f"the libraries know different versions of Unicode, so new characters are split differently: {text!a}"
