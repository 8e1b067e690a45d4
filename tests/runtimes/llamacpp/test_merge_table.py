"""A rank is the place of the first equal merge, and the ranks tell which texts merge into one symbol."""

import random
from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from tokcheck.runtimes.merging import MergeTable, merge, merge_ranks, surely_whole

TEXTS = ["a", "b", "ab", "aa", "ba", "aab", "aba", "a b", "abab"]
INDEX = {text: token_id for token_id, text in enumerate(TEXTS)}
SOUND = ["a b", "a a", "b a", "a ab", "aa b", "ab a", "a ba", "ab ab", "a bab"]
ODD = ["ab", "a  b", " ab", "b b", "a b\0c", "\0", ""]
PAIRS = [*map(" ".join, product([*TEXTS, "bab", "c"], repeat=2)), *ODD[:4]]


@given(st.lists(st.sampled_from(SOUND)) | st.lists(st.sampled_from(SOUND + ODD)), st.integers(1, 3))
def test_ranks_are_first_places(merges, copies):
    merges = merges * copies
    as_read = [pair.partition("\0")[0] for pair in merges]
    table = MergeTable(merges, INDEX)
    assert list(map(table.ranks.get, PAIRS)) == [as_read.index(pair) if pair in as_read else None for pair in PAIRS]
    assert table.made == {INDEX.get(pair.replace(" ", "", 1)) for pair in merges}


def test_a_repeated_token_is_made_at_its_first_id():
    table = MergeTable(["b a", "a b"], {"a": 0, "b": 1, "ab": 2, "ba": 3})
    assert (table.made, table.ranks["a b"]) == ({2, 3}, 1)


def random_merges(generator):
    """Each merge joins two symbols that earlier merges spell, as in a trained list. Two letters make many rivals."""
    symbols, merges = ["a", "b"], []
    while len(merges) < 20:
        left, right = generator.choices(symbols, k=2)
        if len(left + right) <= 7:
            symbols.append(left + right)
            merges.append(f"{left} {right}")
    return symbols, merges


def test_a_text_that_is_surely_whole_merges_into_one_symbol():
    generator = random.Random(0)
    for round_number in range(2000):
        symbols, merges = random_merges(generator)
        if round_number % 2:
            merges = generator.sample([*merges, *ODD], len(merges))
        ranks = merge_ranks(merges)
        whole = surely_whole(ranks)
        assert [text for text in symbols if text in whole and merge(text, ranks.get, " ") != [text]] == [], merges


def test_a_merge_across_the_cut_keeps_a_text_from_being_whole():
    whole = surely_whole(merge_ranks(["a b", "b c", "a bc", "c d", "ab cd", "b cd", "a bcd"]))
    assert [text for text in ("ab", "bc", "abc", "bcd", "abcd", "ca") if text in whole] == ["ab", "bc", "abcd"]
