"""A rank is the place of the first equal merge."""

from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from tokcheck.runtimes.llamacpp.encoding.merging import MergeTable

TEXTS = ["a", "b", "ab", "aa", "ba", "aab", "aba", "a b", "abab"]
INDEX = {text: token_id for token_id, text in enumerate(TEXTS)}
SOUND = ["a b", "a a", "b a", "a ab", "aa b", "ab a", "a ba", "ab ab", "a bab"]
ODD = ["ab", "a  b", " ab", "b b", "a b\0c", "\0", ""]
PAIRS = [*map(" ".join, product([*TEXTS, "bab", "c"], repeat=2)), *ODD[:4]]


@given(st.lists(st.sampled_from(SOUND)) | st.lists(st.sampled_from(SOUND + ODD)), st.integers(1, 3))
def test_ranks_are_first_places(merges, copies):
    merges = merges * copies
    as_read = [merge.partition("\0")[0] for merge in merges]
    table = MergeTable(merges, INDEX)
    assert list(map(table.ranks.get, PAIRS)) == [as_read.index(pair) if pair in as_read else None for pair in PAIRS]
    assert table.made == {INDEX.get(merge.replace(" ", "", 1)) for merge in merges}


def test_a_repeated_token_is_made_at_its_first_id():
    table = MergeTable(["b a", "a b"], {"a": 0, "b": 1, "ab": 2, "ba": 3})
    assert (table.made, table.ranks["a b"]) == ({2, 3}, 1)
