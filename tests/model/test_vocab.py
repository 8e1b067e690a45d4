"""The shortcuts through a token table give what the long way gives."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import FIXTURES
from tokcheck.api.inputs import open_model
from tokcheck.compare.probes.from_tokens import shape_probes, unmerged_words
from tokcheck.model.spelling import Spelling, from_byte_level, to_byte_level
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.runtimes.merging import MergeTable


def table(texts, spelling=Spelling.BYTE_LEVEL, kinds=None):
    return Vocab(texts, bytes(kinds or [Kind.NORMAL] * len(texts)), spelling)


@pytest.fixture(scope="module")
def byte_level():
    return open_model(FIXTURES / "bpe")


@given(text=st.text() | st.text("\0 aĀ\n"))
def test_the_real_library_s_ids_cover_the_text(byte_level, text):
    assert byte_level.surface(byte_level.encode(text)) == text


def test_bytes_are_spelled_as_in_gpt2():
    assert to_byte_level(b"\0\n a\xad\xff") == "ĀĊĠaŃÿ"
    assert from_byte_level("ĀĊĠaŃÿ") == b"\0\n a\xad\xff"


@pytest.mark.parametrize("text", ["\0", "a b", "\n", "\xad", "ń", "中", "\udc80", "\ufffe"])
def test_other_characters_spell_no_byte(text):
    assert from_byte_level(text) is None


def test_special_foreign_and_absent_tokens_among_ordinary_ones():
    vocab = table(["Ġa", "<Ġ>", "b c"], kinds=[Kind.NORMAL, Kind.CONTROL, Kind.NORMAL])
    assert vocab.surfaces([0, 3, -1, 0]) == b" a a"
    assert vocab.surfaces([0, 1]) == " a<Ġ>".encode()
    assert vocab.surfaces([0, 2]) == " a\ufffeb c".encode()


@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_repeated_text_is_found_at_its_first_id(is_indexed):
    vocab = table(["a", "b", "a"])
    if is_indexed:
        assert len(vocab.index) == 2
    assert [vocab.find(text) for text in "abc"] == [0, 1, None]


def test_each_shape_is_probed_once_and_broken_text_never():
    texts = ["ab", "cd", "Ab", "▁ab", "a1", "жы", "ит", "中", "\ud800", "a\udc80"]
    probed = set(shape_probes(table(texts, Spelling.METASPACE))) & {*texts, " ab"}
    assert len(probed & {"ab", "cd"}) == len(probed & {"жы", "ит"}) == 1
    assert probed - {"ab", "cd", "жы", "ит"} == {"Ab", " ab", "a1", "中"}


@pytest.mark.parametrize("is_lent", [False, True])
@pytest.mark.parametrize(("most", "words"), [(1, ["ca"]), (2, ["ca", "abc"]), (3, ["ca", "abc"])])
def test_words_that_merging_misses(is_lent, most, words):
    """No merge makes `ca`. One makes `abc` from `a` and `bc`, but `ab` is joined first."""
    texts, merges = ["a", "b", "c", "ab", "bc", "abc", "ca"], ["a b", "b c", "a bc"]
    vocab = Vocab(texts, bytes([Kind.NORMAL]) * len(texts), Spelling.BYTE_LEVEL, merges=merges)
    assert unmerged_words(vocab, MergeTable(merges, vocab.index) if is_lent else None, most) == words


def test_a_word_that_merging_misses_is_found_behind_many_that_it_reaches():
    letters = [chr(0x4E00 + place) for place in range(80)]
    pairs = [(one, other) for one in letters for other in letters]
    texts = ["a", "b", "c", "ab", "bc", "abc", *letters, *map("".join, pairs)]
    merges = ["a b", "b c", "a bc", *map(" ".join, pairs)]
    assert unmerged_words(Vocab(texts, bytes([Kind.NORMAL]) * len(texts), Spelling.PLAIN, merges=merges)) == ["abc"]
