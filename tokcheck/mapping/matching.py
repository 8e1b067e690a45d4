"""Finds each token of one vocabulary in another, by what it stands for."""

from __future__ import annotations

import re

from tokcheck.mapping.table import Table
from tokcheck.model.spelling import Spelling, spell
from tokcheck.model.vocab import SPECIAL_KINDS, WHOLE_KINDS, Kind

_BERT_NAME = re.compile(r"▁?(\[\w+\])")


def match_both_ways(a: Table, b: Table) -> tuple[list[int | None], list[int | None]]:
    """B's id for each id of A, and A's for each of B."""
    # Where the two share a spelling, most stored texts can be compared as they are.
    is_shared = a.vocab.spelling is b.vocab.spelling is not Spelling.WORDPIECE
    spelling = a.vocab.spelling if is_shared else Spelling.PLAIN
    left, right = _keys(a, spelling), _keys(b, spelling)
    return _match(a, b, left, right), _match(b, a, right, left)


def _keys(table: Table, spelling: Spelling) -> list[str | None]:
    """What each token stands for, in the given spelling. Padding stands for nothing."""
    vocab = table.vocab
    keys: list[str | None] = list(vocab.texts if vocab.spelling is spelling else map(vocab.meaning, range(len(vocab))))
    for i in vocab.ids_of(*WHOLE_KINDS, Kind.BYTE):
        keys[i] = spell(vocab.surface(i).decode("utf-8", "surrogateescape"), spelling)
    if table.model.pipeline.algorithm == "wordpiece":
        # Converters disagree on whether a name such as `[unused0]` starts a word.
        for i, text in enumerate(vocab.texts):
            if name := _BERT_NAME.fullmatch(text):
                keys[i] = name[1]
    for i in table.padding:
        keys[i] = None
    return keys


def _match(source: Table, target: Table, keys: list[str | None], target_keys: list[str | None]) -> list[int | None]:
    found: list[int | None] = list(range(len(keys)))
    elsewhere = [i for i, (key, other) in enumerate(zip(keys, target_keys, strict=False)) if key != other]
    elsewhere += range(len(target_keys), len(keys))
    is_respelled = source.vocab.spelling is not target.vocab.spelling
    texts, target_texts, kinds = source.vocab.texts, target.vocab.texts, source.vocab.kinds
    if not is_respelled:
        # A byte token that has traded places with its character has an equal key, and has still moved.
        traded = set(source.vocab.ids_of(Kind.BYTE)) ^ set(target.vocab.ids_of(Kind.BYTE))
        elsewhere += [i for i in traded if i < len(keys)]
    if not elsewhere:
        return found
    by_kind = _indexes(target, target_keys)
    for i in elsewhere:
        if (key := keys[i]) is None:
            found[i] = i if target.is_padding(i) else None
        # Equal stored texts at one id differ only in the type that a converter gave them.
        elif is_respelled or i >= len(target_texts) or texts[i] != target_texts[i]:
            first, second = by_kind[kinds[i]]
            found[i] = first.get(key, second.get(key))
    return found


def _indexes(table: Table, keys: list[str | None]) -> dict[int, tuple[dict[str | None, int], dict[str | None, int]]]:
    """Where to look for a token of each kind, first and second.

    `<0x41>` and `A` stand for the same byte, so each prefers its like. A control token stands for no text, so it never
    matches an ordinary token that looks like it.
    """
    vocab = table.vocab

    def index(*kinds: Kind) -> dict[str | None, int]:
        return {keys[i]: i for i in reversed(vocab.ids_of(*kinds))}

    text = index(*(set(Kind) - SPECIAL_KINDS - {Kind.BYTE}))
    byte, added = index(Kind.BYTE), index(*WHOLE_KINDS)
    places = dict.fromkeys(map(int, Kind), (text, byte))
    places.update(dict.fromkeys(SPECIAL_KINDS, (added, {})))
    places[Kind.BYTE], places[Kind.USER_DEFINED] = (byte, text), (added, text)
    return places
