"""SentencePiece's precompiled normalization rules: a double-array trie, then the replacement strings."""

from __future__ import annotations

import struct
from collections import defaultdict, deque

from tokcheck.model.errors import EncodeError

_UNIT = struct.Struct("<I")
_IS_VALUE = 1 << 31
_HAS_LEAF = 1 << 8
# Enough for every single character and short sequence of NFKC, whose map has ten times as many.
_MOST_NODES = 30_000


class Charsmap:
    def __init__(self, blob: bytes) -> None:
        trie_end = _UNIT.size + int.from_bytes(blob[: _UNIT.size], "little")
        if trie_end >= len(blob):
            raise EncodeError("the precompiled charsmap is shorter than its header says")
        self._units: tuple[int, ...] = struct.unpack_from(f"<{trie_end // _UNIT.size - 1}I", blob, _UNIT.size)
        self._replacements = blob[trie_end:]

    def replacement(self, raw: bytes, start: int) -> tuple[bytes, int] | None:
        """What replaces the longest rule that matches at `start`, and where that match ends."""
        try:
            match = self._longest_match(raw, start) if self._units else None
        except IndexError:
            raise EncodeError("the precompiled charsmap points outside itself") from None
        if match is None:
            return None
        offset, end = match
        terminator = self._replacements.find(0, offset)
        if terminator < 0:
            raise EncodeError("a replacement in the precompiled charsmap runs past its end")
        return self._replacements[offset:terminator], end

    def keys(self) -> list[str]:
        """The texts that have a rule, the shortest first. Of a large map, only a part."""
        children: dict[int, list[int]] = defaultdict(list)
        for place, unit in enumerate(self._units):
            if unit & 0xFF and not unit & _IS_VALUE:
                children[place ^ (unit & 0xFF)].append(place)
        found: list[bytes] = []
        waiting = deque([(b"", _base(self._units[0]))] if self._units else [])
        for _ in range(_MOST_NODES):
            if not waiting:
                break
            start, node = waiting.popleft()
            for place in children.get(node, ()):
                unit = self._units[place]
                key = start + bytes([unit & 0xFF])
                waiting.append((key, place ^ _base(unit)))
                if unit & _HAS_LEAF:
                    found.append(key)
        return [key.decode(errors="ignore") for key in found]

    def _longest_match(self, raw: bytes, start: int) -> tuple[int, int] | None:
        units, match = self._units, None
        node = _base(units[0])
        for position in range(start, len(raw)):
            byte = raw[position]
            node ^= byte
            if not byte or units[node] & (_IS_VALUE | 0xFF) != byte:
                break
            unit = units[node]
            node ^= _base(unit)
            if unit & _HAS_LEAF:
                match = units[node] & ~_IS_VALUE, position + 1
        return match


def _base(unit: int) -> int:
    """The offset to a node's children. darts-clone keeps it in the top 22 bits, and bit 9 multiplies it by 256."""
    return unit >> 10 << (8 if unit & 0x200 else 0)
