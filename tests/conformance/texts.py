"""Seeded texts that mix the things on which tokenizers disagree."""

import random

PROSE = """
the The THE quick brown fox jumps over lazy dog Hello world tokenizer unbelievable internationalization a I of and
camelCaseName HTTPServer snake_case_name McDonald iPhone x86 3rd naïve café Straße Ærø İstanbul Cửa Việt nghiệp
Привет МИР данные Ελληνικά ΟΔΟΣ שלום مرحبا بالعالم नमस्ते हिन्दी বাংলা தமிழ் ภาษาไทย ខ្មែរ မြန်မာ ქართული አማርኛ
你好 世界 中文分词 日本語 ひらがな カタカナ ｶﾀｶﾅ 한국어 안녕하세요 ㄱㄴ ㄅㄆ 𠀀𠀁 ＡＢＣ ﬁne ǅemal 𝐀𝐛 ª
"""
SIGNS = r"""
. , ! ? ; : ... ?! -- — … “ ” ‘ ’ " ' ` ``` ( ) [ ] { } </ /> // /* */ == != <= => -> ++ ## $ € ¥ % ^ ~ | \ _ __ @ &
。 ， 、 ！ ： । ۔ ، ¿ « » · © ° ± × → ∑ ▁ ▁▁ Ġ Ċ <0x41> \n
"""
CODE = ("def f(x):\n    return x**2\n", "if (a<b) {\n\tc[i]++;\r\n}", "https://example.org/a/b?q=1", "a/\n/b", ";\n\n/")
MARKUP = ("<div>", "<sentinel:12>", "IMGIMGABCZ", "IMGIMGABCDEZ", "[\u200cINST]", "<\u200c\u200cs>", "<|", "|>")
CONTRACTIONS = ("'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'S", "'T", "'RE", "'Ve", "'lL", "'D", "’s", "'ſ", "'x")
EMOJI = ("😀", "🦙", "👍🏽", "👩\u200d💻", "🇯🇵", "❤\ufe0f", "1\ufe0f\u20e3", "🫨", "\U0001fae9")
MARKS = ("\u0301", "e\u0301", "\u0323\u0302", "\u093f", "\u200c", "\u200d", "\ufeff", "\xad", "\u1112\u1161\u11ab")
CONTROLS = ("\0", "\x01", "\x1b", "\x1c", "\x1f", "\x7f", "\x80", "\ufffd", "\ue000", "\uee00", "\u200b", "\U0002a6e0")
SPACES = (" ", " ", " ", "\n", "\n", "\t", "\r\n", "\r", "\v", "\f", "\x85", "\xa0", "\u2003", "\u2028", "\u3000")
DIGITS = ("0123456789", "0123456789", "0123456789", "٠١٢٣٤٥", "０１２３", "12²½Ⅷ〇")
BLOCKS = ((0x20, 0x7F), (0x80, 0x600), (0x600, 0x3400), (0x3400, 0xD800), (0xE000, 0x20000), (0x20000, 0x32400))
_WORDS, _SIGNS = PROSE.split(), SIGNS.split()
_POOLS = (_WORDS, _WORDS, _WORDS, _WORDS, _SIGNS, _SIGNS, CODE, MARKUP, CONTRACTIONS, EMOJI, MARKS, CONTROLS)


def seeded_texts(count, seed=0):
    rng = random.Random(seed)
    return ["".join(_part(rng) for _ in range(rng.randint(1, 12))) for _ in range(count)]


def texts_around(markers, count, seed=0):
    """Texts in which the markers, whole and cut short, meet each other, whitespace and words."""
    rng = random.Random(seed)

    def part():
        marker = rng.choice(markers)
        return rng.choice((marker, marker, marker[1:], marker[:-1], rng.choice(SPACES), _part(rng)))

    return ["".join(part() for _ in range(rng.randint(1, 8))) for _ in range(count)]


def invalid_texts(count, seed=0):
    """Texts with bytes that are not UTF-8, as surrogate escapes."""
    rng = random.Random(seed)
    junk = (b"\x80", b"\xc3", b"\xe2\x96", b"\xf0\x9f", b"\xff", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80")

    def spoil(raw):
        place = rng.randint(0, len(raw))
        return (raw[:place] + rng.choice(junk) + raw[place:]).decode("utf-8", "surrogateescape")

    return [spoil(text.encode()) for text in seeded_texts(count, seed)]


def _part(rng):
    return (" " if rng.random() < 0.4 else "") + _atom(rng)


def _atom(rng):
    roll = rng.random()
    if roll < 0.15:
        return rng.choice(SPACES) * rng.choice((1, 1, 1, 2, 2, 3, 4, 5, 9, 17, 35))
    if roll < 0.27:
        return "".join(rng.choices(rng.choice(DIGITS), k=rng.randint(1, 10)))
    if roll < 0.37:
        start = rng.randrange(*rng.choice(BLOCKS))
        return (
            "".join(chr(start - rng.randrange(16)) for _ in range(rng.randint(1, 3))).encode(errors="ignore").decode()
        )
    return rng.choice(rng.choice(_POOLS))
