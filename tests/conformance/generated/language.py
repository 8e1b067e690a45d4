"""Texts in a made-up language. A tokenizer is trained on some, so that others reach its tokens and its odd rules."""

from tests.conformance.texts import seeded_texts, texts_around

LETTERS = ("abcdeilnorst", "abcdeilnorst", "ABCST", "еёжклмао", "éèüßñ", "中文字日本", "あいカナ", "0123456789")
SIGNS = (
    ".",
    ",",
    "'s",
    "'T",
    "-",
    "---",
    "|",
    "|---|",
    "(",
    ")",
    "!",
    "...",
    "_",
    "#",
    "@@",
    "$",
    "。",
    "ﬁ",
    "e\u0301",
    "²",
)
GAPS = (" ", " ", " ", " ", "", "", "  ", "    ", "\n", "\n\n", "\t", " \n", "\xa0")


class Language:
    def __init__(self, rng):
        self._rng = rng
        self.words = ["".join(rng.choices(rng.choice(LETTERS), k=rng.randint(1, 6))) for _ in range(60)]
        self.words += [word.capitalize() for word in self.words[:8]]
        # What the tokenizer's own rules name.
        self.oddities = []

    def piece(self):
        """A part of a word, or a sign."""
        word = self._rng.choice([*self.words, *SIGNS])
        start = self._rng.randrange(len(word))
        self.oddities.append(word[start : start + self._rng.randint(1, 3)])
        return self.oddities[-1]

    def sentences(self, count):
        parts, rng = [*self.words, *SIGNS, *self.oddities * 3], self._rng
        return [
            "".join(rng.choice(GAPS) + rng.choice(parts) for _ in range(rng.randint(1, 8)))[rng.randint(0, 1) :]
            + rng.choice(("", "", " ", "\n"))
            for _ in range(count)
        ]

    def trials(self, seed):
        """None of these is a probe of tokcheck's."""
        around = texts_around(self.oddities, 100, seed) if self.oddities else []
        return [*self.sentences(300), *seeded_texts(150, seed), *around]
