"""Write tokcheck/knowledge/unicode_table.py. Needs `unicodedata2==15.1.0` and Python 3.11 or later."""

import itertools
import sys
import textwrap
from pathlib import Path

import unicodedata2

VERSION = "15.1.0"
TARGET = Path(__file__).resolve().parent.parent / "tokcheck/knowledge/unicode_table.py"
CHARACTERS = [chr(point) for point in range(sys.maxunicode + 1)]
TEMPLATE = '''"""Unicode {version}, which llama.cpp is built with. Made by scripts/generate_unicode_table.py."""

# Runs of code points from U+0000 on: the first letter of the general category (U if unassigned), then a length.
CLASS_RUNS = """
{runs}
"""

# The simple lowercase mapping, as hexadecimal `from:to`.
LOWERCASE = """
{lowercase}
"""
'''


def class_of(char):
    category = unicodedata2.category(char)
    return "U" if category == "Cn" else category[0]


def class_runs():
    return [f"{letter}{len(list(run))}" for letter, run in itertools.groupby(map(class_of, CHARACTERS))]


def lowercase_pairs():
    """unicodedata2 has no case data. Python's serves: Unicode 14 has every pair, and later ones are left out."""
    pairs = ((char, char.lower()[0]) for char in CHARACTERS)
    return [f"{ord(a):X}:{ord(b):X}" for a, b in pairs if a != b and "U" not in (class_of(a), class_of(b))]


def wrapped(words):
    return textwrap.fill(" ".join(words), width=120)


def main():
    if unicodedata2.unidata_version != VERSION or sys.version_info < (3, 11):
        sys.exit(__doc__)
    TARGET.write_text(
        TEMPLATE.format(version=VERSION, runs=wrapped(class_runs()), lowercase=wrapped(lowercase_pairs()))
    )


if __name__ == "__main__":
    main()
