"""A rank is the place of the first equal merge, however the table finds it."""

from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from tokcheck.runtimes.llamacpp.encoding.merging import MergeTable

TEXTS = ["a", "b", "ab", "aa", "ba", "aab", "aba", "a b", "abab"]
INDEX = {text: token_id for token_id, text in enumerate(TEXTS)}
SOUND = ["a b", "a a", "b a", "a ab", "aa b", "ab a", "a ba", "ab ab", "a bab"]
ODD = ["ab", "a  b", " ab", "b b", "a b\0c", "\0", ""]
PAIRS = [*map(" ".join, product([*TEXTS, "bab", "c"], repeat=2)), *ODD[:4]]


def by_token(merge):
    return INDEX.get(merge.replace(" ", "", 1), len(TEXTS))


@given(st.lists(st.sampled_from(SOUND)) | st.lists(st.sampled_from(SOUND + ODD)), st.integers(1, 20), st.booleans())
def test_ranks_are_first_places(merges, copies, is_ordered):
    merges = merges * copies
    merges = sorted(merges, key=by_token) if is_ordered else merges
    as_read = [merge.partition("\0")[0] for merge in merges]
    table = MergeTable(merges, TEXTS, INDEX)
    assert list(map(table.ranker(), PAIRS)) == [as_read.index(pair) if pair in as_read else None for pair in PAIRS]
    assert table.made == {INDEX.get(merge.replace(" ", "", 1)) for merge in merges}


def test_a_repeated_token_is_made_at_its_first_id():
    table = MergeTable(["b a", "a b"], ["a", "b", "ab", "ba", "ab"], {"a": 0, "b": 1, "ab": 2, "ba": 3})
    assert (table.made, table.ranker()("a b")) == ({2, 3}, 1)


def test_ranks_stay_the_same_over_a_long_text():
    table = MergeTable(SOUND, TEXTS, INDEX)
    assert {table.ranker()("ab a") for _ in range(10_000)} == {5}


def test_a_flood_of_equal_merges_is_not_scanned():
    class Unscannable(list):
        def index(self, *_):
            raise AssertionError("scanned")

    rank_of = MergeTable(Unscannable(["a b", *["a ab"] * 5000, "aa b"]), TEXTS, INDEX).ranker()
    assert list(map(rank_of, ["a ab", "aa b"])) == [1, 5001]
