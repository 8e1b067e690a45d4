"""The pinned Unicode data against llama.cpp's own tables."""

import itertools
import re
import sys
import unicodedata

import pytest

from tokcheck.model.errors import UnsupportedError
from tokcheck.runtimes.llamacpp.vocab import characters

CLASS_OF_FLAG = {1: "U", 2: "N", 4: "L", 8: "Z", 16: "M", 32: "P", 64: "S", 128: "C"}
EVERY_CHARACTER = "".join(map(chr, range(sys.maxunicode + 1)))


@pytest.fixture(scope="module")
def table(llama_source):
    source = (llama_source / "src/unicode-data.cpp").read_text()

    def rows(name):
        body = source.split(f" {name} = ")[1].split("};")[0].splitlines()[1:]
        return [[int(number, 0) for number in re.findall(r"0x[0-9A-F]+|\d+", line)] for line in body]

    return rows


def test_classes(table):
    rows = table("unicode_ranges_flags")
    runs = [(CLASS_OF_FLAG[flag], end - start) for (start, flag), (end, _) in itertools.pairwise(rows)]
    assert characters.class_runs() == runs


def test_whitespace(table):
    assert set(characters.WHITESPACE) == {chr(point) for (point,) in table("unicode_set_whitespace")}


def test_lowercase(table):
    ours = zip(EVERY_CHARACTER, characters.lowercase(EVERY_CHARACTER), strict=True)
    assert [[ord(char), ord(lower)] for char, lower in ours if char != lower] == table("unicode_map_lowercase")


def test_base_characters(table):
    theirs = {point: base for first, last, base in table("unicode_ranges_nfd")[1:] for point in range(first, last + 1)}
    ours = enumerate(map(ord, map(characters.base_character, EVERY_CHARACTER)))
    assert {point: base for point, base in ours if point != base} == theirs


def test_nfc_is_refused_wherever_python_s_data_differs(table):
    combining = dict(table("unicode_combining_class"))
    decomposed = {point for point, _, _ in table("unicode_decomposition")}
    differing = [
        char
        for point, char in enumerate(EVERY_CHARACTER)
        if unicodedata.combining(char) != combining.get(point, 0)
        or (unicodedata.decomposition(char)[:1] not in "<") != (point in decomposed)
    ]
    for char in differing:
        with pytest.raises(UnsupportedError):
            characters.nfc(char)
    assert characters.nfc("e\u0301") == "é"
