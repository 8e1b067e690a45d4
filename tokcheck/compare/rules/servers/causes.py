"""Why a server gives a text other ids. Its settings are hidden, so the two lists of ids have to tell."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.probes.for_server import most_probes
from tokcheck.compare.rules.decoding.samples import EVERYDAY, PLAIN, folded
from tokcheck.compare.rules.llamacpp.pre_fit import Fit, as_gguf, fit_for
from tokcheck.model.artifact import Format
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.memo import memoized
from tokcheck.model.parts import Gap
from tokcheck.model.spelling import Spelling
from tokcheck.runtimes.chat.conversations import CONVERSATIONS
from tokcheck.runtimes.llamacpp.runtime import BatchEncoder, relabelled
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.servers.runtime import server_of
from tokcheck.runtimes.transformers.class_rebuild import rebuilt
from tokcheck.runtimes.transformers.classes import is_written_out

# The subject of every finding that a wrong tokenizer would cause, so that they are reported as one.
TOKENIZER = "served tokenizer"
_ORDINARY = re.compile(r"[!-~]+( [!-~]+)*")
_WORDS = ("Hello", "a", "This")
_MARKERS_TRIED_ALONE = 12


class IdCause(Enum):
    MARKER = auto()  # a special or added token is not recognised
    PREFIX = auto()  # a space is put before every text, on one side only
    CUTS = auto()  # the same characters are cut in other places
    OTHER = auto()
    LIMIT = auto()  # a healthy server of this kind does the same


def server_on_one_side(sides: needs.Sides) -> needs.Unmet | None:
    return None if any(map(server_of, sides.values())) else needs.Unmet("no server is named", Gap.OTHER_KIND)


class Causes:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._reference, self._candidate = comparison.reference, comparison.candidate
        self._server = server_of(self._candidate)
        self._whole = set(self._reference.whole_ids) - {self._reference.id_of("unk")}
        # One library is exact against itself. Between two, each has habits with spaces, markers and normalizing.
        self._has_habits = not comparison.same_library

    def of(self, text: str) -> IdCause:
        """The text must be one that gets other ids."""
        expected, found = self._reference.encode(text), self._candidate.encode(text)
        if expected is None:
            return IdCause.LIMIT
        if found is None or self.is_foreign:
            return IdCause.OTHER
        if any(token_id not in found for token_id in self.unmatched.intersection(expected)):
            return IdCause.LIMIT if self._builds_chats_from_ids else IdCause.MARKER
        is_rewritten = self._comparison.surfaces_differ(text)
        if is_rewritten and self.adds_prefix is not None:
            # llama.cpp has no space prefix for byte-level vocabularies.
            is_limit = self._has_habits and self._reference.vocab.spelling is Spelling.BYTE_LEVEL
            return IdCause.LIMIT if is_limit else IdCause.PREFIX
        if self._by_class and self._by_class.encode(text) == found:
            return IdCause.LIMIT
        markers = [[i for i in ids if i in self._whole] for ids in (expected, found)]
        if self._has_habits and markers[0] != markers[1]:
            return IdCause.LIMIT
        if is_rewritten:
            is_ordinary = _ORDINARY.fullmatch(text) and not markers[0] and self._reference.id_of("unk") not in expected
            is_habit = self._has_habits and not is_ordinary
            return IdCause.LIMIT if is_habit else IdCause.OTHER
        return IdCause.LIMIT if self._has_habits and self._cannot_cut_alike(text, expected, found) else IdCause.CUTS

    @cached_property
    def is_foreign(self) -> bool:
        """Whether the server's ids spell something else altogether in the reference's vocabulary."""
        expected, found = ("".join(folded(text).split()) for text in self._comparison.surfaces(PLAIN))
        return expected != found

    @cached_property
    def adds_prefix(self) -> bool | None:
        """Whether it is the candidate that puts a space before a text. None if the two agree."""
        for expected, found in map(self._comparison.surfaces, self._comparison.differing(_WORDS)):
            if expected != found and expected.lstrip(" ") == found.lstrip(" "):
                return len(found) > len(expected)
        return None

    @cached_property
    def unmatched(self) -> set[int]:
        """The reference's whole tokens that the candidate does not recognise even when they stand alone."""
        reference, candidate = self._reference, self._candidate
        encodings = ((reference.encode(text), candidate.encode(text)) for text in self._comparison.differing())
        lost = {i for one, other in encodings for i in self._whole.intersection(one or ()).difference(other or ())}
        # White space is a token or a run of merges by a converter's choice.
        texts = {i: text for i in sorted(lost) if (text := reference.vocab.meaning(i)).strip()}
        tried = list(texts)[: _MARKERS_TRIED_ALONE if most_probes(reference, candidate) else None]
        alone = zip(
            tried, *(side.encode_many([texts[i] for i in tried]) for side in (reference, candidate)), strict=True
        )
        found = {i for i, one, other in alone if i in (one or ()) and i not in (other or ())}
        return set(texts) if found == set(tried) else found

    @cached_property
    def _builds_chats_from_ids(self) -> bool:
        """Mistral's own tokenizer never finds a marker in a text, and puts the right ids into a chat all the same."""
        with suppress(UnsupportedError):
            prompt = self._server.prompt(CONVERSATIONS["question"]) if self._server else None
            return (
                prompt is not None and not isinstance(prompt, Failed) and not self.unmatched.isdisjoint(prompt.ids[1:])
            )
        return False

    @cached_property
    def _by_class(self) -> Model | None:
        """The tokenizer that transformers 5 builds from the reference's class, unless that spoils everyday text."""
        folder = self._reference.artifact
        if self._has_habits or not self._server or folder.format is not Format.FOLDER or not is_written_out(folder):
            return None
        built = rebuilt(folder)
        is_usable = built is not None and not built.encode_error
        return built if built and is_usable and not self._comparison.differing(EVERYDAY, built) else None

    @cached_property
    def fit(self) -> Fit | None:
        """The `pre` names that suit the reference, if the candidate is a server that has such a setting."""
        has_pre = self._server is not None and self._server.library == "llama.cpp"
        is_byte_level = needs.is_byte_level_json(self._reference) or self._reference.needs_pre
        return fit_for(self._reference) if has_pre and is_byte_level else None

    @cached_property
    def _best_conversion(self) -> BatchEncoder | None:
        return relabelled(as_gguf(self._reference))(self.fit.names[0]) if self.fit else None

    def _cannot_cut_alike(self, text: str, expected: list[int], found: list[int]) -> bool:
        reference = self._reference
        if reference.pipeline.algorithm == "unigram" and (scores := reference.vocab.scores):
            totals = (math.fsum(scores[i] for i in ids if i < len(scores)) for ids in (expected, found))
            return math.isclose(*totals, rel_tol=1e-6)
        if self._best_conversion:
            return self._best_conversion.encode_many([text], False) != [expected]
        # llama.cpp approximates some patterns outside ASCII.
        return reference.vocab.spelling is Spelling.BYTE_LEVEL and not text.isascii()


@memoized
def causes_in(comparison: Comparison) -> Causes:
    return Causes(comparison)
