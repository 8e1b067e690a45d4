"""What each value of `tokenizer.ggml.pre` does."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from enum import Enum

from tokcheck.model.spelling import Spelling
from tokcheck.runtimes.llamacpp import patterns as p

REVISION = "f5e6915"
OLD_BUILD = 9222


class Step(Enum):
    """What a few families do besides splitting and merging."""

    WHOLE_NEWLINES = "a run of newlines that is a token is not merged"
    METASPACE_WORDS = "each line starts with a metaspace, and each metaspace starts a word"
    DROP_GUARDS = "U+200C is dropped after `[` and `<`"
    FOLD = "text is lowercased and whitespace collapsed; what is left over becomes the unknown token"


@dataclass(frozen=True)
class PreTokenizer:
    patterns: tuple[str, ...]  # applied in turn; what a pattern does not match is a piece too
    spelling: Spelling = Spelling.BYTE_LEVEL
    steps: frozenset[Step] = frozenset()
    ignore_merges: bool = False
    add_bos: bool = False  # the default, unless `forces_bos`
    forces_bos: bool = False
    has_default_bos: bool = True
    add_sep: bool = False
    clean_spaces: bool = False
    in_old_builds: bool = True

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


_GPT2 = _split(p.GPT2)
_STARCODER = _split(p.DIGIT, p.GPT2)
_LLAMA3 = _split(p.LLAMA3)
_QWEN2 = _split(p.QWEN2)
_GPT4O = _split(p.GPT4O)
_TEKKEN = _whole_words(_split(p.TEKKEN), add_bos=True)
_LINES = PreTokenizer((p.LINES,), Spelling.METASPACE)
_CHAMELEON = _split(
    r"<sentinel:[0-9]+>", r"IMGIMG[A-I]{1,4}Z", r"[\t\n]|    |  ", p.DIGIT, r"[\p{P}!-/:-@\[-`{-~]", p.GPT2
)

# Names that load alike share a row.
_FAMILIES = {
    "default": _cleaned(_split(r"[\p{P}$+<=>^~|]+", p.GPT2, p.DIGITS, p.ASCII_TRIPLE)),
    "falcon": _cleaned(_split(r"[\p{P}$+<=>^~|`]+", p.GPT2, p.ASCII_TRIPLE)),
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
    "qwen35": _split(p.QWEN35),
    "deepseek-llm": _split(r"[\r\n]", p.DEEPSEEK_LETTERS, p.DEEPSEEK_SIGNS, r"\s+\Z", p.DEEPSEEK_CJK, p.DIGITS),
    "deepseek-coder": _split(r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", p.DEEPSEEK_CJK, p.DIGIT),
    "deepseek-v3 hunyuan-dense joyai-llm hy_v4": _split(p.THREE_DIGITS, p.HAN_AND_KANA, p.DEEPSEEK_V3),
    "spark2_5": _split(p.THREE_DIGITS, p.HAN_AND_KANA, p.SPARK, p.DIGIT),
    "flint": _split(p.THREE_DIGITS, p.HAN_AND_KANA, p.FLINT),
    "poro-chat": _split(p.BLOOM),
    "bloom gpt3-finnish": _cleaned(_split(p.BLOOM)),
    "viking": _split(p.BLOOM, p.DIGIT),
    "tekken pixtral": _TEKKEN,
    "tekken-num3": replace(_TEKKEN, patterns=(p.TEKKEN_NUM3,)),
    "nemotron-3.5-embed": _cleaned(_with_steps(_TEKKEN, Step.DROP_GUARDS)),
    "chameleon": replace(_CHAMELEON, add_bos=True),
    "gpt-4o llama4 minimax-m2 kanana2 talkie": _GPT4O,
    "granite-embed-multi-97m": _whole_words(_GPT4O),
    "inkling2": replace(_whole_words(_GPT4O), has_default_bos=False),
    "superbpe": _split(p.DIGITS, r"(?=(?:\d{3})+(?!\d))"),
    "seed-coder": _split(p.SEED_CODER),
    "kimi-k2": _split(p.KIMI_K2),
    "afmoe": _split(p.DIGIT_GROUPS, p.AFMOE_SCRIPTS, p.DEEPSEEK_V3),
    "tiny_aya cohere2moe": _split(p.DIGIT_GROUPS, p.TINY_AYA),
    "youtu": _whole_words(_split(p.YOUTU_SCRIPTS, p.YOUTU)),
    "exaone-moe": _cleaned(_split(p.EXAONE_MOE)),
    "jais-2": _cleaned(_split(p.JAIS2)),
    "minicpm5": _whole_words(_split(p.THREE_DIGITS, p.MINICPM5)),
    "laguna": _split(p.LINES, p.QWEN2),
    "ufakzeka": _split(p.UFAKZEKA),
    "k2-horizon": _split(p.K2_HORIZON),
    "zonos3": _split(p.ZONOS3),
    "gemma4 granite-embed-multi-311m": replace(_with_steps(_LINES, Step.WHOLE_NEWLINES), add_bos=True, forces_bos=True),
    "mmbert": _cleaned(_with_steps(_LINES, Step.WHOLE_NEWLINES, Step.METASPACE_WORDS)),
    "sarvam-moe": _LINES,
    "domyn-small": _cleaned(_LINES),
    "whitespace": _cleaned(PreTokenizer((r"\S+",), Spelling.PLAIN)),
    "soprano": _cleaned(_with_steps(PreTokenizer((p.DIGIT, p.SOPRANO), Spelling.PLAIN), Step.FOLD)),
}

# Both lists are about in order of age, with the name that the converter writes ahead of its aliases.
_IN_OLD_BUILD = """
default llama-bpe llama3 llama-v3 deepseek-llm deepseek-coder falcon gpt-2 mpt starcoder refact command-r qwen2 olmo
dbrx jina-v2-es jina-v2-de jina-es jina-de stablelm2 smaug-bpe jina-v2-code poro-chat viking jais chatglm-bpe tekken
codeshell smollm bloom gpt3-finnish exaone phi-2 jina-v1-en chameleon minerva-7b roberta-bpe gigachat falcon3 megrez
deepseek-v3 deepseek-r1-qwen gpt-4o superbpe trillion bailingmoe llama4 glm4 pixtral seed-coder hunyuan falcon-h1
a.x-4.0 midm-2.0 lfm2 kimi-k2 exaone4 hunyuan-dense mellum grok-2 llada-moe granite-docling bailingmoe2 minimax-m2
afmoe modern-bert kormo youtu solar-open exaone-moe qwen35 tiny_aya joyai-llm jais-2 jina-v5-nano kanana2 f2llmv2
gemma4 sarvam-moe
"""
_NEWER = """
talkie minicpm5 whitespace granite-embed-multi-97m granite-embed-multi-311m mellum2 cohere2moe laguna hy_v4 spark2_5
ufakzeka glm5 mmbert k2-horizon inkling2 domyn-small domyn-edge flint tekken-num3 nemotron-3.5-embed soprano zonos3
"""

_BY_NAME = {name: family for names, family in _FAMILIES.items() for name in names.split()}
PRE_TOKENIZERS: dict[str, PreTokenizer] = {
    **{name: _BY_NAME[name] for name in _IN_OLD_BUILD.split()},
    **{name: replace(_BY_NAME[name], in_old_builds=False) for name in _NEWER.split()},
}
