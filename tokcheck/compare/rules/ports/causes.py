"""Why a port gives a text other ids. Nothing of it is seen but the ids, which are read in the reference's tokens."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from enum import Enum
from functools import cached_property
from typing import Final

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.cuts import is_another_pattern
from tokcheck.compare.rules.decoding.samples import PLAIN, folded
from tokcheck.model.sequences import shared_length
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.runtime import Ids

_WORDS = ("Hello", "a", "This", "1", "(")
_NEVER_NORMALIZED = ("早", "ж", "🚢")
_FORMS: Final = ("NFC", "NFD", "NFKC", "NFKD")
# The ways of cutting are judged on the shortest probes, up to this many characters in all.
_STUDIED_CHARACTERS = 150_000


class PortCause(str, Enum):
    """The values are `evidence.cause` in a report."""

    VOCABULARY = "vocabulary"
    WRAPPING = "bos-or-eos"
    PREFIX = "space-prefix"
    SPECIAL_TOKENS = "special-tokens"
    NORMALIZER = "normalizer"
    BYTES = "bytes"
    SPLIT_PATTERN = "split-pattern"
    MERGE_ORDER = "merge-order"
    EXCEPTION = "exception"
    UNKNOWN = "unknown"


class PortCauses:
    def __init__(self, comparison: Comparison) -> None:
        self._reference, self._port = comparison.reference, comparison.candidate
        self._probes, self._unknown = list(comparison.probes), self._reference.id_of("unk")
        self._whole = set(self._reference.whole_ids) - {self._unknown}
        self._known: dict[str, PortCause | None] = {}

    def of(self, text: str) -> PortCause | None:
        """None if the text gets the reference's ids, apart from the `extra` ones."""
        if text not in self._known:
            self._known[text] = self._cause(text)
        return self._known[text]

    def differs(self, text: str) -> bool:
        return self._reference.encode(text) not in (None, self.ids_of(text))

    @cached_property
    def extra(self) -> tuple[list[int], list[int]]:
        """The special tokens that the port puts before and after every text, although it is not asked to."""
        answers = [ids for ids in self._port.encode_many(_WORDS) if ids]
        if len(answers) < len(_WORDS):
            return [], []
        return self._opening(answers), self._opening([ids[::-1] for ids in answers])[::-1]

    def _opening(self, answers: Sequence[list[int]]) -> list[int]:
        shared = answers[0][: min(shared_length(answers[0], ids) for ids in answers)]
        return shared if all(i in self._whole or not self._reference.vocab.has(i) for i in shared) else []

    def ids_of(self, text: str) -> Ids:
        """The port's, without the `extra` ones."""
        ids, (before, after) = self._port.encode(text), self.extra
        if ids is None or ids[: len(before)] != before or ids[len(ids) - len(after) :] != after:
            return ids
        return ids[len(before) : len(ids) - len(after)]

    def spelled(self, text: str) -> tuple[str, str]:
        """What the reference's ids for the text spell, and what the port's do."""
        expected, found = (
            self._reference.surface(ids or ()) for ids in (self._reference.encode(text), self.ids_of(text))
        )
        return expected, found

    def _cause(self, text: str) -> PortCause | None:
        expected, found = self._reference.encode(text), self.ids_of(text)
        if expected is None or expected == found:
            return None
        if found is None:
            return PortCause.BYTES if self._concerns_bytes(text) else PortCause.EXCEPTION
        if self._has_another_vocabulary or not all(map(self._reference.vocab.has, found)):
            return PortCause.VOCABULARY
        if self._whole_among(expected, text) != self._whole_among(found, text):
            return PortCause.SPECIAL_TOKENS
        wanted, seen = self.spelled(text)
        if wanted == seen:
            return self._cause_of_cuts(text, expected, found)
        if self._fragments(expected) == self._fragments(found):
            return self._cause_of_spaces(text, expected)
        if self._garbles_characters and self._concerns_bytes(text):
            return PortCause.BYTES
        if self._lacks_normalizer(text, wanted, expected) or self._normalizes_more(wanted, seen):
            return PortCause.NORMALIZER
        if self._concerns_bytes(text):
            is_normalized = self._reference.pipeline.normalizer and not unicodedata.is_normalized("NFKC", text)
            return PortCause.NORMALIZER if is_normalized else PortCause.BYTES
        if self._unknown in (*expected, *found):
            return self._cause_of_cuts(text, expected, found)
        is_space_lost = "".join(wanted.split()) == "".join(seen.split())
        # A pattern that does not match some characters drops them.
        return PortCause.SPLIT_PATTERN if is_space_lost or len(seen) < len(wanted) else PortCause.UNKNOWN

    def _whole_among(self, ids: Sequence[int], text: str) -> list[int]:
        """The unknown token counts only if the text spells it. Otherwise it stands for a character."""
        is_unknown_spelled = self._unknown is not None and self._reference.vocab.meaning(self._unknown) in text
        return [i for i in ids if i in self._whole or (is_unknown_spelled and i == self._unknown)]

    @cached_property
    def _has_another_vocabulary(self) -> bool:
        wanted, seen = ("".join(folded(text).split()) for text in self.spelled(PLAIN))
        return wanted != seen and self.ids_of(PLAIN) is not None and self._unknown not in (self.ids_of(PLAIN) or ())

    def _fragments(self, ids: Sequence[int]) -> list[str]:
        """The texts between whole tokens, without the spaces that they start with."""
        fragments: list[list[int]] = [[]]
        for token_id in ids:
            if token_id in self._whole:
                fragments.append([])
            else:
                fragments[-1].append(token_id)
        return [self._reference.surface(fragment).lstrip(" ") for fragment in fragments]

    def _cause_of_spaces(self, text: str, expected: Sequence[int]) -> PortCause:
        """Only the spaces at the start of the text differ, or those after a whole token."""
        matching = self._reference.vocab.matching
        if any(matching[i].lstrip or matching[i].rstrip for i in expected if i in matching):
            return PortCause.PREFIX if self.adds_prefix is not None else PortCause.SPECIAL_TOKENS
        if self.adds_prefix is None and not text.strip(" "):
            return self.of(f"a{text}") or PortCause.PREFIX
        return PortCause.PREFIX

    @cached_property
    def adds_prefix(self) -> bool | None:
        """Whether it is the port that puts a space before a word. None if the two agree on that."""
        for wanted, seen in map(self.spelled, _WORDS):
            if wanted != seen and wanted.lstrip(" ") == seen.lstrip(" "):
                return len(seen) > len(wanted)
        return None

    @cached_property
    def _garbles_characters(self) -> bool:
        """Whether it changes characters that no normalizer does."""
        spelled = map(self.spelled, _NEVER_NORMALIZED)
        return any(wanted.strip() in _NEVER_NORMALIZED and wanted.strip() != seen.strip() for wanted, seen in spelled)

    def _lacks_normalizer(self, text: str, wanted: str, expected: list[int]) -> bool:
        """Whether the port is right once it is given the text as the reference rewrites it."""
        if wanted.lstrip(" ") == text.lstrip(" ") or not self._reference.pipeline.normalizer:
            return False
        if self._unknown in expected or not self._whole.isdisjoint(expected):
            forms = [folded(text), *(unicodedata.normalize(form, text) for form in _FORMS), text.lower()]
        else:
            forms = [wanted, wanted.removeprefix(" ")]
        is_kept = self.spelled(text)[1].lstrip(" ") == text.lstrip(" ")
        return is_kept or any(form != text and self.ids_of(form) == expected for form in forms)

    def _normalizes_more(self, wanted: str, seen: str) -> bool:
        return seen.lstrip(" ") == wanted.strip() or folded(wanted).lstrip(" ") == folded(seen).lstrip(" ")

    def _concerns_bytes(self, text: str) -> bool:
        """Whether the text is right without its characters of several bytes, and its control characters."""
        plain = "".join(character for character in text if character.isascii() and character.isprintable())
        return plain != text and (not plain or self.of(plain) in (None, PortCause.PREFIX))

    def _cause_of_cuts(self, text: str, expected: Sequence[int], found: Sequence[int]) -> PortCause:
        vocab = self._reference.vocab
        kinds = [
            {vocab.kinds[i] for i in set(one).difference(other)}
            for one, other in ((expected, found), (found, expected))
        ]
        if {Kind.BYTE} in kinds:
            return PortCause.BYTES
        return PortCause.SPLIT_PATTERN if self._has_another_pattern else PortCause.MERGE_ORDER

    @cached_property
    def _has_another_pattern(self) -> bool:
        cases, room = [], _STUDIED_CHARACTERS
        for text in sorted(self._probes, key=len):
            expected, found = self._reference.encode(text), self.ids_of(text)
            wanted, seen = self.spelled(text)
            is_whole_same = self._whole_among(expected or (), text) == self._whole_among(found or (), text)
            if expected and found and wanted == seen and is_whole_same and (room > 0 or expected != found):
                cases.append((wanted, expected, found))
                room -= len(text)
            if room < -_STUDIED_CHARACTERS:
                break
        return is_another_pattern(self._reference.vocab, cases)
