"""The built-in probes. They use only Unicode 13, since old and new libraries treat later characters differently."""

from __future__ import annotations

import random
import string
from functools import cache

_PROSE = (
    "Hello world",
    "The ferry leaves at dawn, and the harbour master waves it off.",
    "This is the third time that the kettle has boiled dry!",
    'She asked, "Which way to the mill?" and nobody knew.',
    "UPPER lower Title mIxEd camelCase PascalCase HTTPServer iPhone eBay NaOH pH mL McDonald",
    "well-known mother-in-law re-enter e.g. i.e. U.S.A. Dr. Who",
    "wait... what?! (really) [maybe] {never} — so – then ‘single’ “double” «angle» „low“",
    "antidisestablishmentarianism pneumonoultramicroscopic",
)
_CONTRACTIONS = (
    "I'm sure you're right, it's what we've said and he'd say they'll say. Don't.",
    "I'M SURE YOU'RE RIGHT, IT'S WHAT WE'VE SAID AND HE'D SAY THEY'LL SAY. DON'T.",
    "it’s we’ve don’t o'clock rock'n'roll l'homme d'être 'tis 'sup 'The 'Mary' 'red' 'Very' 'llama' 'Done' ''s",
    "'SELECT' 'TRUE' 'READ' 'VERSION' 'MAX' 'DELETE' 'Re' 'Ll' x'S y'Ve",
)
_NUMBERS = (
    " ".join("1234567890123"[:length] for length in range(1, 14)),
    " ".join("3" * length for length in range(1, 10)),
    "3333+777=4110 1,000,000 3.14159 0.001 1e-5 0x1F 10000 2024-12-31 23:59:59 $19.99 50% #1 v2.10.3",
    "a1 b22 c333 4th 100km x86_64 1st2nd 00 000 0000 20 200 2000",
    "½ ² ³ Ⅻ ① ٣٤٥٦ ४५६७ ๑๒๓ １２３４ 一二三四 10² x₁",
)
_CODE = (
    "def area(r):\n    if r < 0:\n        raise ValueError(f'{r!r}')\n\n    return 3.14 * r ** 2\n",
    "for (int i = 0; i <= n; ++i) {\r\n\tsum += a[i]->value;\r\n}\r\n\r\n// done\n/* note */\n",
    '<div class="row"><a href="/a/b?c=1&d=2#e">go</a></div>\n</p>\n<br/>\n',
    '{"key": [1, 2.5, null], "nested": {"on": true}}\n',
    "https://example.org/path/to_file.tar.gz user@example.org C:\\Users\\me ~/.config $HOME ${x} @name",
    "snake_case __dunder__ CONST_NAME a::b x=>y a!=b p&&q ||r `tick` ^caret ~tilde +plus <less =equal |bar",
    "# Title\n\n- item\n- item\n\n---\n\n**bold** _it_\n\n\n| a | b |\n|---|---|\n",
    ";\n/ ;\n// }\n\n/** .\n/usr );\r\n */\n\n",
)
_SCRIPTS = (
    "Ça coûte très cher, garçon. Größe Straße über. Año niño ¿qué? ¡sí! Łódź příliš İstanbul ığ",
    "Cửa hàng Việt Nam không nhiều người",
    "Утренний поезд опоздал на ДВА часа. Їжак ґанок",
    "Το πρωί η θάλασσα ΕΙΝΑΙ ήρεμη",
    "早上的火车晚点了两个小时。他说：“没关系！”，然后、走了…",
    "朝の電車は遅れました。カタカナとひらがな、ｶﾀｶﾅ、ラーメン々",
    "아침 기차가 두 시간 늦었습니다. ㅋㅋ",
    "सुबह की गाड़ी दो घंटे देर से आई। क्षत्रिय",
    "সকালের ট্রেন காலை ரயில் ఉదయం రైలు",
    "รถไฟเที่ยวเช้ามาช้าสองชั่วโมง ສະບາຍດີ សួស្តី မင်္ဂလာပါ",
    "تأخَّرَ قِطار الصباح ساعتين، لماذا؟ רַכֶּבֶת הבוקר",
    "Բարեւ გამარჯობა ሰላም བཀྲ་ཤིས ᏣᎳᎩ",
    "中文mixed日本語text한국어123数字 x中 中x 。a ，b",
)
_MARKS_AND_SYMBOLS = (
    "cafe\u0301 n\u0303 a\u0308\u0304 e\u0323\u0302 \u0301 \u1112\u1161\u11ab \u212b \u2126",
    "ﬁne ｆｕｌｌ ™ ℃ ǅ ʰ ª µ 𝐀𝑏 ſ",
    "🙂 👍🏽 👩\u200d🔬 🇳🇴 ❤\ufe0f 🚀🚀 a🙂b 1\ufe0f\u20e3",
    "€5 £ ¥ © ° ± × → ∑ ≠ ─── █ ★ • § 𓀀 \ue000",
    "zero\u200bwidth soft\u00adhyphen \ufeffmark \u200ejoin\u200c \ufffd \x01 \x1b[0m \x7f",
    "no\u00a0break\u00a0\u00a0 thin\u2009 wide\u3000\u3000x line\u2028 next\x85 tab\x0b feed\x0c \x1c",
    "low▁block ▁lead ▁▁ Ġ Ċ ##ing",
)
_GAPS = ("", " ", " ", " ", "  ", "\n", "\n\n", "\t", " \n", "\n ", "\r\n", "   ", ", ", ".", ".\n", "'", "-", "/", "_")
_MIXTURES = 300


def _white_space() -> list[str]:
    runs = [unit * length for unit in (" ", "\n", "\t", "\r\n") for length in (1, 2, 3, 4, 5, 8, 17, 33)]
    runs += [" \n", "\n ", " \n ", "\n  \n", " \t ", "\r", "\n\n  ", "  \n\n", "\t\n\t", "\n\r"]
    return [form.format(run) for run in runs for form in ("{}", "a{}b", "{}Hello", "Hello{}", ".{}1", "1{}(")]


def _punctuation() -> list[str]:
    return [f"a{mark}the {mark}in {mark}{mark} {mark}1{mark}\n{mark}A){mark}({mark}" for mark in string.punctuation]


def mixtures(pieces: list[str], count: int) -> list[str]:
    # Of all its methods, only `random()` gives the same numbers in every version of Python.
    draw = random.Random(0).random

    def piece() -> str:
        return pieces[int(draw() * len(pieces))] + _GAPS[int(draw() * len(_GAPS))]

    return ["".join(piece() for _ in range(2 + int(draw() * 4))) for _ in range(count if pieces else 0)]


@cache
def built_in_probes() -> tuple[str, ...]:
    lines = [*_PROSE, *_CONTRACTIONS, *_NUMBERS, *_CODE, *_SCRIPTS, *_MARKS_AND_SYMBOLS]
    words = list(dict.fromkeys(word for line in lines for word in line.split(" ") if word))
    return tuple(dict.fromkeys([*lines, *words, *_white_space(), *_punctuation(), *mixtures(words, _MIXTURES)]))
