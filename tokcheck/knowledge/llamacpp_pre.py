"""What llama.cpp does for each value of `tokenizer.ggml.pre`.

First come its split patterns. Where it has a hand-written splitter, the pattern that matches the same is given. To add
a name, put it in `_BY_NAMES` and at the end of `_NEWER`.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from enum import Enum

from tokcheck.model.spelling import Spelling

_CONTRACTION = r"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_WORD = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+"
_SIGNS = r" ?[^\s\p{L}\p{N}]+[\r\n]*"
_SIGNS_AND_SLASHES = r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_THOUSANDS = r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))"
_DEEPSEEK_WORD = r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
# llama.cpp reads each letter subclass as any letter, so these two match alike.
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
# These two do tell upper case from lower, but only in ASCII.
_NOT_LOWER = r"(?:(?=[\p{L}\p{M}])[^a-z])"
_NOT_UPPER = r"(?:(?=[\p{L}\p{M}])[^A-Z])"


def _either(*alternatives: str) -> str:
    return "|".join(alternatives)


def _cased_word(upper: str, lower: str, ending: str = "") -> str:
    return f"{_LEAD}{upper}*{lower}+{ending}|{_LEAD}{upper}+{lower}*{ending}"


_ANY_CASE_WORD = _cased_word(_UPPER, _LOWER, _CONTRACTION + "?")

DIGIT = r"\p{N}"
DIGITS = r"\p{N}+"
THREE_DIGITS = r"\p{N}{1,3}"
ASCII_TRIPLE = r"[0-9][0-9][0-9]"
# Groups of three from the right. The text before a number stays with its first group.
DIGIT_GROUPS = r"[^\p{N}]*" + _THOUSANDS + r"|[^\p{N}]+"
LINES = r"[^\n]+|[\n]+"
HAN_AND_KANA = r"[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
DEEPSEEK_CJK = r"[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
BLOOM = r" ?[^(\s|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c)]+"
LLAMA3 = _either(_WORD, THREE_DIGITS, _SIGNS, _SPACES)
QWEN2 = _either(_WORD, DIGIT, _SIGNS, _SPACES)
QWEN35 = _either(_CONTRACTION, _LEAD + r"[\p{L}\p{M}]+", DIGIT, r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", _SPACES)
MINICPM5 = _either(_WORD, DIGITS, _SIGNS, _SPACES)
SEED_CODER = _either(_WORD, DIGIT, r" ?[^\s\p{L}\p{N}\r\n]+", _SPACES)
UFAKZEKA = _either(_LEAD + r"\p{L}+", DIGIT, _SIGNS, _SPACES)
JAIS2 = _either(
    _WORD,
    THREE_DIGITS,
    _SIGNS,
    r"\s*[\r\n]+",
    *(rf"\s{{{count}}}(?!\S)" for count in (512, 256, 128, 64, 32, 16, 8, 4, "1,2")),
    r"\s",
)
EXAONE_MOE = _either(
    _CONTRACTION, _LEAD + r"(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+", DIGIT, r" ?[^\s\p{L}\p{N}]+[\r\n/]?", _SPACES
)
K2_HORIZON = _either(_CONTRACTION, r"'\u017f", _LEAD + r"[\p{L}\p{M}\u200c\u200d]+", THREE_DIGITS, _SIGNS, _SPACES)
KIMI_K2 = _either(r"\p{Han}+", _LEAD + r"(?:(?!\p{Han})\p{L})+" + _CONTRACTION + "?", THREE_DIGITS, _SIGNS, _SPACES)
TEKKEN = _either(_cased_word(_NOT_LOWER, _NOT_UPPER), DIGIT, _SIGNS_AND_SLASHES, _SPACES)
TEKKEN_NUM3 = _either(_cased_word(_NOT_LOWER, _NOT_UPPER), _THOUSANDS, r"\p{N}{1,2}", _SIGNS_AND_SLASHES, _SPACES)
GPT4O = _either(_cased_word(_NOT_LOWER, _NOT_UPPER, _CONTRACTION + "?"), THREE_DIGITS, _SIGNS_AND_SLASHES, _SPACES)
TINY_AYA = _either(_ANY_CASE_WORD, THREE_DIGITS, _SIGNS_AND_SLASHES, _SPACES)
YOUTU = _either(_ANY_CASE_WORD, DIGIT, _SIGNS_AND_SLASHES, _SPACES)
FLINT = _either(_ANY_CASE_WORD, r" ?[\p{P}\p{S}]+[\r\n]*", _SPACES)
DEEPSEEK_V3 = _either(_DEEPSEEK_WORD, r" ?[\p{P}\p{S}]+[\r\n]*", _SPACES)
SPARK = _either(_DEEPSEEK_WORD, r" ?[\p{P}\p{S}]+|[\r\n]|\s+(?!\S)|\s+")
ZONOS3 = r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)"
SOPRANO = r"\s+|[\p{L}\p{N}_]+|[^\p{L}\p{N}_\s]+"

YOUTU_SCRIPTS = _either(
    r"[\uac00-\ud7a3\u3131-\u318e]+",
    r"[\uff01\u2026\u201c\u201d\u2018\u2019\u2014\uff1a\uff1b\uff0c\u3001-\u303f\ufe30-\ufe4f]+",
    r"[\u3105-\u312f]+",
    HAN_AND_KANA,
)
# The third range starts at U+8C48 in llama.cpp: the NFC form of the U+F900 that was meant.
AFMOE_SCRIPTS = (
    r"[\u4e00-\u9fff\u3400-\u4dbf\u8c48-\ufaff\u3040-\u309f\u30a0-\u30ff\uff65-\uff9f\u2f00-\u2fdf\u0e40-\u0e7f"
    r"\u0e80-\u0eff\u1780-\u17ff\u1000-\u109f\uaa60-\uaa7f\ua9e0-\ua9ff\uac00-\ud7af\u1100-\u11ff]+"
)
DEEPSEEK_SIGNS = r"\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"
DEEPSEEK_LETTERS = (
    r"\s?[A-Za-z\xb5\xc0-\xd6\xd8-\xf6\xf8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373\u0376\u0377"
    r"\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f\u0531-\u0556"
    r"\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a"
    r"\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4"
    r"\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc"
    r"\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f"
    r"\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b"
    r"\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a"
    r"\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2\U00010cc0-\U00010cf2"
    r"\U000118a0-\U000118df\U0001e900-\U0001e943]+"
)


class Step(Enum):
    """What a few pre-tokenizers do besides splitting and merging."""

    WHOLE_NEWLINES = "a run of newlines that is a token is not merged"
    METASPACE_WORDS = "each line starts with a metaspace, and each metaspace starts a word"
    DROP_GUARDS = "U+200C is dropped after `[` and `<`"
    FOLD = "text is lowercased and whitespace collapsed; what is left over becomes the unknown token"


@dataclass(frozen=True)
class PreTokenizer:
    patterns: tuple[str, ...]  # applied in turn; what a pattern does not match is a piece too
    spelling: Spelling = Spelling.BYTE_LEVEL
    steps: frozenset[Step] = frozenset()
    ignore_merges: bool = False  # a word that is a token is taken whole, without merging
    add_bos: bool = False  # the default for `add_bos_token`
    forces_bos: bool = False  # BOS is added whatever that key says
    has_default_bos: bool = True  # without a key for BOS, the tokenizer model's default id is used
    add_sep: bool = False  # the default for `add_sep_token`
    clean_spaces: bool = False  # by default, decoding drops the space before punctuation

    @property
    def behaviour(self) -> Hashable:
        """Equal for two names exactly when they split and merge alike."""
        return self.patterns, self.spelling, self.steps, self.ignore_merges


def _split(*patterns: str) -> PreTokenizer:
    return PreTokenizer(patterns)


def _cleaned(base: PreTokenizer) -> PreTokenizer:
    return replace(base, clean_spaces=True)


def _whole_words(base: PreTokenizer, *, add_bos: bool = False) -> PreTokenizer:
    return replace(base, ignore_merges=True, add_bos=add_bos)


def _with_steps(base: PreTokenizer, *steps: Step) -> PreTokenizer:
    return replace(base, steps=frozenset(steps))


_GPT2 = _split(GPT2)
_STARCODER = _split(DIGIT, GPT2)
_LLAMA3 = _split(LLAMA3)
_QWEN2 = _split(QWEN2)
_GPT4O = _split(GPT4O)
_TEKKEN = _whole_words(_split(TEKKEN), add_bos=True)
_LINES = PreTokenizer((LINES,), Spelling.METASPACE)
_CHAMELEON = _split(r"<sentinel:[0-9]+>", r"IMGIMG[A-I]{1,4}Z", r"[\t\n]|    |  ", DIGIT, r"[\p{P}!-/:-@\[-`{-~]", GPT2)

# Names that llama.cpp treats alike share a row.
_BY_NAMES = {
    "default": _cleaned(_split(r"[\p{P}$+<=>^~|]+", GPT2, DIGITS, ASCII_TRIPLE)),
    "falcon": _cleaned(_split(r"[\p{P}$+<=>^~|`]+", GPT2, ASCII_TRIPLE)),
    "gpt-2 mpt olmo phi-2 jais jina-es jina-de jina-v2-es jina-v2-de gigachat a.x-4.0 mellum modern-bert": (
        _cleaned(_GPT2)
    ),
    "jina-v1-en jina-v2-code roberta-bpe": replace(_cleaned(_GPT2), add_sep=True),
    "trillion exaone4 granite-docling": _GPT2,
    "starcoder refact codeshell exaone minerva-7b": _cleaned(_STARCODER),
    "command-r smollm mellum2": _STARCODER,
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 jina-v5-nano": _cleaned(_whole_words(_LLAMA3, add_bos=True)),
    "lfm2": _whole_words(_LLAMA3, add_bos=True),
    "dbrx": _LLAMA3,
    "smaug-bpe": _cleaned(_LLAMA3),
    "chatglm-bpe": replace(_LLAMA3, has_default_bos=False),
    "glm4 glm5": replace(_whole_words(_LLAMA3), has_default_bos=False),
    "qwen2 deepseek-r1-qwen kormo f2llmv2 domyn-edge hunyuan solar-open grok-2": _QWEN2,
    # llama.cpp spells this pattern differently, but it matches the same.
    "bailingmoe bailingmoe2 llada-moe": _QWEN2,
    "stablelm2 megrez": _cleaned(_QWEN2),
    "qwen35": _split(QWEN35),
    "deepseek-llm": _split(r"[\r\n]", DEEPSEEK_LETTERS, DEEPSEEK_SIGNS, r"\s+\Z", DEEPSEEK_CJK, DIGITS),
    "deepseek-coder": _split(r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_CJK, DIGIT),
    "deepseek-v3 hunyuan-dense joyai-llm hy_v4": _split(THREE_DIGITS, HAN_AND_KANA, DEEPSEEK_V3),
    "spark2_5": _split(THREE_DIGITS, HAN_AND_KANA, SPARK, DIGIT),
    "flint": _split(THREE_DIGITS, HAN_AND_KANA, FLINT),
    "poro-chat": _split(BLOOM),
    "bloom gpt3-finnish": _cleaned(_split(BLOOM)),
    "viking": _split(BLOOM, DIGIT),
    "tekken pixtral": _TEKKEN,
    "tekken-num3": replace(_TEKKEN, patterns=(TEKKEN_NUM3,)),
    "nemotron-3.5-embed": _cleaned(_with_steps(_TEKKEN, Step.DROP_GUARDS)),
    "chameleon": replace(_CHAMELEON, add_bos=True),
    "gpt-4o llama4 minimax-m2 kanana2 talkie": _GPT4O,
    "granite-embed-multi-97m": _whole_words(_GPT4O),
    "inkling2": replace(_whole_words(_GPT4O), has_default_bos=False),
    "superbpe": _split(DIGITS, r"(?=(?:\d{3})+(?!\d))"),
    "seed-coder": _split(SEED_CODER),
    "kimi-k2": _split(KIMI_K2),
    "afmoe": _split(DIGIT_GROUPS, AFMOE_SCRIPTS, DEEPSEEK_V3),
    "tiny_aya cohere2moe": _split(DIGIT_GROUPS, TINY_AYA),
    "youtu": _whole_words(_split(YOUTU_SCRIPTS, YOUTU)),
    "exaone-moe": _cleaned(_split(EXAONE_MOE)),
    "jais-2": _cleaned(_split(JAIS2)),
    "minicpm5": _whole_words(_split(THREE_DIGITS, MINICPM5)),
    "laguna": _split(LINES, QWEN2),
    "ufakzeka": _split(UFAKZEKA),
    "k2-horizon": _split(K2_HORIZON),
    "zonos3": _split(ZONOS3),
    "gemma4 granite-embed-multi-311m": replace(_with_steps(_LINES, Step.WHOLE_NEWLINES), add_bos=True, forces_bos=True),
    "mmbert": _cleaned(_with_steps(_LINES, Step.WHOLE_NEWLINES, Step.METASPACE_WORDS)),
    "sarvam-moe": _LINES,
    "domyn-small": _cleaned(_LINES),
    "whitespace": _cleaned(PreTokenizer((r"\S+",), Spelling.PLAIN)),
    "soprano": _cleaned(_with_steps(PreTokenizer((DIGIT, SOPRANO), Spelling.PLAIN), Step.FOLD)),
}

# Where several names fit a model, the first is chosen. So the list is roughly in order of age, and the name that
# the converter writes comes ahead of its aliases.
_IN_ORDER = """
default llama-bpe llama3 llama-v3 deepseek-llm deepseek-coder falcon gpt-2 mpt starcoder refact command-r qwen2 olmo
dbrx jina-v2-es jina-v2-de jina-es jina-de stablelm2 smaug-bpe jina-v2-code poro-chat viking jais chatglm-bpe tekken
codeshell smollm bloom gpt3-finnish exaone phi-2 jina-v1-en chameleon minerva-7b roberta-bpe gigachat falcon3 megrez
deepseek-v3 deepseek-r1-qwen gpt-4o superbpe trillion bailingmoe llama4 glm4 pixtral seed-coder hunyuan falcon-h1
a.x-4.0 midm-2.0 lfm2 kimi-k2 exaone4 hunyuan-dense mellum grok-2 llada-moe granite-docling bailingmoe2 minimax-m2
afmoe modern-bert kormo youtu solar-open exaone-moe qwen35 tiny_aya joyai-llm jais-2 jina-v5-nano kanana2 f2llmv2
gemma4 sarvam-moe
talkie minicpm5 whitespace granite-embed-multi-97m granite-embed-multi-311m mellum2 cohere2moe laguna hy_v4 spark2_5
ufakzeka glm5 mmbert k2-horizon inkling2 domyn-small domyn-edge flint tekken-num3 nemotron-3.5-embed soprano zonos3
"""

_BY_NAME = {name: row for names, row in _BY_NAMES.items() for name in names.split()}
PRE_TOKENIZERS: dict[str, PreTokenizer] = {name: _BY_NAME[name] for name in _IN_ORDER.split()}
