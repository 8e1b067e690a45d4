"""Facts about tokenizer classes, converters and model families.

Checked against transformers 4.57.6 and 5.27.1, and llama.cpp f5e6915.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from tokcheck.knowledge.transformers import QWEN_PATTERN
from tokcheck.model.vocab import Vocab

MARKER_SHAPE = re.compile(r"▁?(<[^<>\s]+>|\[[^\[\]\s]+\])")


class Family(NamedTuple):
    """A published vocabulary, known by a few tokens that fine-tunes leave alone."""

    name: str
    landmarks: dict[int, str]
    pre: str | None = None
    adds_bos: bool | None = None
    adds_space_prefix: bool | None = None
    pattern: str | None = None
    # Its chat models open a turn with this token, and are not known to be trained on markers in plain text.
    turn_marker: str | None = None

    def matches(self, vocab: Vocab) -> bool:
        return all(vocab.has(token_id) and vocab.texts[token_id] == text for token_id, text in self.landmarks.items())


_GEMMA: dict[str, Any] = {"adds_bos": True, "adds_space_prefix": False, "turn_marker": "<start_of_turn>"}
FAMILIES = (
    Family("Llama 3", {9906: "Hello", 101798: "ĠViá»ĩt", 128000: "<|begin_of_text|>"}, "llama-bpe", adds_bos=True),
    Family("Qwen 2", {9707: "Hello", 1879: "Ġworld", 151642: "â½Ĺ"}, "qwen2"),
    Family("GPT-2", {15496: "Hello", 995: "Ġworld", 50255: "Ġgazed"}, "gpt-2"),
    Family("GPT-NeoX", {12092: "Hello", 1533: "Ġworld", 1: "<|padding|>"}, "mpt"),
    Family("Falcon", {9856: "Hello", 1079: "Ġworld", 0: ">>TITLE<<"}, "falcon"),
    Family("Tekken", {22177: "Hello", 4304: "Ġworld", 3: "[INST]"}, "tekken", adds_bos=True),
    Family("SmolLM", {19556: "Hello", 905: "Ġworld", 3: "<repo_name>"}, "smollm"),
    Family("Llama 2", {15043: "▁Hello", 3186: "▁world", 31999: "给"}, adds_space_prefix=True),
    Family("Gemma", {4521: "Hello", 2134: "▁world", 2: "<bos>"}, **_GEMMA),
    Family("Gemma 3", {9259: "Hello", 1902: "▁world", 2: "<bos>"}, **_GEMMA),
)


_CL100K = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
_O200K_WORD = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]%s[\p{Ll}\p{Lm}\p{Lo}\p{M}]%s(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
)
_O200K_REST = r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"

# The split patterns that go with published tiktoken files. Llama 3 extends cl100k and keeps its pattern.
RANK_TABLES = (
    Family("cl100k", {9906: "Hello", 1917: "Ġworld", 100255: "ĠConveyor"}, pattern=_CL100K),
    Family("Qwen", {9707: "Hello", 1879: "Ġworld", 151642: "â½Ĺ"}, pattern=QWEN_PATTERN),
    Family(
        "o200k",
        {13225: "Hello", 2375: "Ġworld"},
        pattern="|".join([_O200K_WORD % ("*", "+"), _O200K_WORD % ("+", "*"), _O200K_REST]),
    ),
    Family(
        "r50k",
        {15496: "Hello", 995: "Ġworld", 50255: "Ġgazed"},
        pattern=r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    ),
)


def family_of(vocab: Vocab) -> Family | None:
    return next((family for family in FAMILIES if family.matches(vocab)), None)


class Architecture(NamedTuple):
    name: str  # llama.cpp's
    model_types: tuple[str, ...]
    # Settings of a GGUF that do not mean what the config's mean.
    incomparable: tuple[str, ...] = ()
    slides: bool = False  # llama.cpp applies `attention.sliding_window`
    default_window: int | None = None  # what it takes without that key
    factor_tensors: tuple[str, ...] = ()  # the rope types whose tensors it loads
    rotates_part: bool = False  # by default, rope covers less than the whole head
    has_gated_queries: bool = False  # the query matrix has twice the rows
    runs_as_llama: bool = False  # a script can rearrange the weights for Llama's class


_BOTH = ("llama3", "longrope")
_ALL = (
    Architecture("llama", ("llama", "mistral", "mixtral"), factor_tensors=_BOTH),
    Architecture("arcee", ("arcee",), factor_tensors=("llama3",)),
    Architecture("granite", ("granite",), factor_tensors=_BOTH, runs_as_llama=True),
    Architecture("smollm3", ("smollm3",)),
    Architecture("gemma", ("gemma",)),
    Architecture("gemma2", ("gemma2",), slides=True, default_window=4096),
    Architecture("gemma3", ("gemma3_text", "gemma3"), slides=True, default_window=0),
    Architecture("qwen2", ("qwen2",), runs_as_llama=True),
    Architecture("qwen2moe", ("qwen2_moe",)),
    Architecture("qwen3", ("qwen3",)),
    Architecture("qwen3moe", ("qwen3_moe",)),
    Architecture("qwen3next", ("qwen3_next",), rotates_part=True, has_gated_queries=True),
    Architecture("qwen35", ("qwen3_5_text", "qwen3_5"), rotates_part=True, has_gated_queries=True),
    Architecture("phi2", ("phi",), rotates_part=True),
    Architecture("phi3", ("phi3",), factor_tensors=("longrope",), runs_as_llama=True),
    Architecture("olmo", ("olmo",), incomparable=("epsilon",)),
    Architecture("olmo2", ("olmo2", "olmo3"), slides=True),
    Architecture("command-r", ("cohere",), incomparable=("context",)),
    Architecture("cohere2", ("cohere2",), slides=True),
    Architecture("stablelm", ("stablelm",), rotates_part=True),
    Architecture("starcoder2", ("starcoder2",)),
    Architecture("nemotron", ("nemotron",), rotates_part=True),
    Architecture("glm4", ("glm4",), rotates_part=True),
    Architecture("ernie4_5", ("ernie4_5",)),
    Architecture("exaone4", ("exaone4",), slides=True, factor_tensors=("llama3",)),
)
ARCHITECTURES = {architecture.name: architecture for architecture in _ALL}
BY_MODEL_TYPE = {model_type: architecture for architecture in _ALL for model_type in architecture.model_types}

# Published sizes, as (layers, hidden, feed forward, heads), by the name of the vocabulary's family.
PUBLISHED_SHAPES: dict[str, dict[tuple[int, ...], str]] = {
    "Gemma": {
        (18, 2048, 16384, 8): "Gemma 2B",
        (28, 3072, 24576, 16): "Gemma 7B",
        (26, 2304, 9216, 8): "Gemma 2 2B",
        (42, 3584, 14336, 16): "Gemma 2 9B",
        (46, 4608, 36864, 32): "Gemma 2 27B",
    },
    "Gemma 3": {
        (18, 640, 2048, 4): "Gemma 3 270M",
        (26, 1152, 6912, 4): "Gemma 3 1B",
        (34, 2560, 10240, 8): "Gemma 3 4B",
        (48, 3840, 15360, 16): "Gemma 3 12B",
        (62, 5376, 21504, 32): "Gemma 3 27B",
    },
}
GEMMA_HEAD_SIZE = 256
# Parts of a layer for which llama.cpp's `llama` has no place.
FOREIGN_TO_LLAMA = ("post_attention_norm", "post_ffw_norm", "attn_q_norm", "attn_k_norm")
