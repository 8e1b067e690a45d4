"""Unigram: SentencePiece's normalization, then the sequence of tokens with the highest total score."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Iterator

from tokcheck.model.charsmap import Charsmap
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.llamacpp.encoding.longest_match import PrefixTable
from tokcheck.runtimes.llamacpp.vocab import characters
from tokcheck.runtimes.llamacpp.vocab.loader import LlamaVocab

_FLOAT32_MAX = 3.4028234663852886e38
_UNKNOWN_PENALTY = 10.0
# The types of the tokens that text can be encoded to.
_MATCHED_KINDS = frozenset({Kind.NORMAL, Kind.USER_DEFINED, Kind.UNUSED})
_METASPACE = characters.METASPACE.encode()


class Unigram:
    def __init__(self, vocab: LlamaVocab) -> None:
        self._vocab = vocab
        # llama.cpp builds these tables before it overrides any type.
        kinds = vocab.declared_kinds
        scores = vocab.scores or [0.0] * len(kinds)
        self._scores = [0.0 if _is_user_defined(vocab, i) else score for i, score in enumerate(scores)]
        lowest = min([_FLOAT32_MAX, *(scores[i] for i, kind in enumerate(kinds) if kind == Kind.NORMAL)])
        self._unknown_score = array("f", [lowest - _UNKNOWN_PENALTY])[0]
        ids = {characters.stored_bytes(text): i for i, text in enumerate(vocab.texts) if kinds[i] in _MATCHED_KINDS}
        self._tokens = PrefixTable(ids)
        self._user_defined = PrefixTable({piece: i for piece, i in ids.items() if kinds[i] == Kind.USER_DEFINED})
        self._charsmap = Charsmap(vocab.options.charsmap) if vocab.options.charsmap else None

    def encode(self, raw: bytes) -> list[int]:
        if self._vocab.options.nfc:
            raw = characters.from_code_points(characters.nfc(characters.to_code_points(raw)))
        raw = self._mark_spaces(b"".join(self._normalized_pieces(raw)))
        steps, unknown = self._best_steps(raw), self._vocab.ids["unk"]
        backwards: list[int | None] = []
        end = len(raw)
        while end:
            end, token_id = steps[end]
            if token_id != unknown or backwards[-1:] != [unknown]:
                backwards.append(token_id)
        return [self._vocab.unknown_id() if token_id is None else token_id for token_id in reversed(backwards)]

    def _normalized_pieces(self, raw: bytes) -> Iterator[bytes]:
        start = 0
        while start < len(raw):
            # llama.cpp does not normalize a user-defined token, nor text that is only the beginning of one.
            if (end := self._user_defined.reach(raw, start)) > start:
                piece = raw[start:end]
            elif self._charsmap and (rule := self._charsmap.replacement(raw, start)):
                piece, end = rule
            elif valid := characters.VALID_SEQUENCE.match(raw, start):
                piece, end = valid[0], valid.end()
            else:
                piece, end = characters.REPLACEMENT, start + 1
            yield piece
            start = end

    def _mark_spaces(self, raw: bytes) -> bytes:
        options = self._vocab.options
        if options.remove_extra_whitespaces:
            return b"".join(_METASPACE + word for word in raw.split(b" ") if word)
        prefixed = options.add_space_prefix and raw.strip(b" ")
        return (b" " + raw if prefixed else raw).replace(b" ", _METASPACE)

    def _best_steps(self, raw: bytes) -> list[tuple[int, int | None]]:
        """For each offset, the start and id of the last token on the best way there."""
        unknown = self._vocab.ids["unk"]
        steps = [(0, unknown)] * (len(raw) + 1)
        totals = [0.0] + [-sys.float_info.max] * len(raw)
        start = 0
        while start < len(raw):
            next_start = min(start + characters.SEQUENCE_LENGTHS[raw[start] >> 4], len(raw))
            has_own_token = False
            for end, token_id in self._tokens.matches(raw, start):
                has_own_token |= end == next_start
                if (total := totals[start] + self._scores[token_id]) > totals[end]:
                    totals[end], steps[end] = total, (start, token_id)
            if not has_own_token and (total := totals[start] + self._unknown_score) > totals[next_start]:
                totals[next_start], steps[next_start] = total, (start, unknown)
            start = next_start
        return steps


def _is_user_defined(vocab: LlamaVocab, token_id: int) -> bool:
    """A token that becomes a control token by its name keeps its declared type as well."""
    kind = vocab.kinds[token_id]
    return (vocab.declared_kinds[token_id] if kind == Kind.CONTROL else kind) == Kind.USER_DEFINED
