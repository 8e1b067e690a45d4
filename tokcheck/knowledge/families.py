"""The model families that tokcheck knows. To add one, edit this file alone.

A new vocabulary is one `Family` row in `FAMILIES`, and a new network is one `Architecture` row in `_ARCHITECTURES`.
The two are independent, since models borrow each other's vocabularies. Every other lookup is derived from these rows.

The rows were checked against transformers 4.57.6 and 5.27.1, mlx-lm 0.32.2 and the llama.cpp in `llamacpp.REVISION`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tokcheck.knowledge.tiktoken import CL100K_PATTERN, O200K_PATTERN, R50K_PATTERN
from tokcheck.knowledge.transformers import QWEN_PATTERN
from tokcheck.model.artifact import Logged
from tokcheck.model.vocab import Vocab

# What the special tokens of any family look like: `<s>`, `<|im_end|>`, `[INST]`.
MARKER_SHAPE = re.compile(r"▁?(<[^<>\s]+>|\[[^\[\]\s]+\])")


class PublishedModels(NamedTuple):
    """The sizes of a family's own models."""

    head_size: int
    # The name of each model, by its layer count, hidden size, feed-forward size and head count.
    by_shape: Mapping[tuple[int, ...], str]


class Glimpse(NamedTuple):
    """How to tell a vocabulary from a load log, which prints its size, its first tokens and its special ones."""

    sizes: range  # with room for padding and added tokens
    token_id: int
    text: str

    def matches(self, logged: Logged) -> bool:
        return (logged.size or 0) in self.sizes and logged.tokens.get(self.token_id) == self.text


class Family(NamedTuple):
    """A published vocabulary. Where a field is left out, the rules that need it draw no conclusion."""

    # As reports show it.
    name: str
    # A few tokens by id, written as the vocabulary stores them. A model that has them all is of this family, so choose
    # tokens that fine-tunes leave alone and that no other family has at the same ids.
    landmarks: Mapping[int, str]
    # The number of tokens in the largest vocabulary that its makers publish. A token past these is a fine-tune's.
    size: int | None = None
    # The `tokenizer.ggml.pre` that a GGUF of it needs: one of the names in llamacpp_pre.py.
    pre: str | None = None
    # Whether its models are trained with a BOS token at the start of every text.
    adds_bos: bool | None = None
    # For a SentencePiece vocabulary, whether a space is put before the text.
    adds_space_prefix: bool | None = None
    # The token that opens a chat turn. Leave it out if some of its models are trained on markers in plain text.
    turn_marker: str | None = None
    # The split pattern, if the vocabulary is published as a tiktoken file. Such a file does not hold its pattern.
    tiktoken_pattern: str | None = None
    # The row only supplies `tiktoken_pattern`. Unrelated models share its tokens, so no report calls it a family.
    is_pattern_only: bool = False
    # Only for a family whose models are not Llamas: a GGUF with these sizes is reported if it says `llama`.
    unlike_llama: PublishedModels | None = None
    # Leave it out if another vocabulary looks the same in a log, as Mistral's and Llama 2's do.
    in_logs: Glimpse | None = None

    def matches(self, vocab: Vocab) -> bool:
        return all(vocab.has(token_id) and vocab.texts[token_id] == text for token_id, text in self.landmarks.items())


# The first row that matches counts.
FAMILIES = (
    Family(
        "Llama 3",
        {9906: "Hello", 101798: "ĠViá»ĩt", 128000: "<|begin_of_text|>"},
        size=128_256,
        pre="llama-bpe",
        adds_bos=True,
        in_logs=Glimpse(range(128_256, 129_025), 128000, "<|begin_of_text|>"),
    ),
    Family(
        "Qwen 2",
        {9707: "Hello", 1879: "Ġworld", 151642: "â½Ĺ"},
        size=151_680,
        pre="qwen2",
        tiktoken_pattern=QWEN_PATTERN,
        in_logs=Glimpse(range(151_646, 152_065), 151643, "<|endoftext|>"),
    ),
    Family(
        "GPT-2",
        {15496: "Hello", 995: "Ġworld", 50255: "Ġgazed"},
        pre="gpt-2",
        size=50_257,
        tiktoken_pattern=R50K_PATTERN,
        in_logs=Glimpse(range(50_257, 51_201), 50256, "<|endoftext|>"),
    ),
    Family(
        "GPT-NeoX",
        {12092: "Hello", 1533: "Ġworld", 1: "<|padding|>"},
        size=50_280,
        pre="mpt",
        in_logs=Glimpse(range(50_254, 50_689), 1, "<|padding|>"),
    ),
    Family(
        "Falcon",
        {9856: "Hello", 1079: "Ġworld", 0: ">>TITLE<<"},
        size=65_024,
        pre="falcon",
        in_logs=Glimpse(range(65_024, 65_153), 0, ">>TITLE<<"),
    ),
    Family(
        "Tekken",
        {22177: "Hello", 4304: "Ġworld", 3: "[INST]"},
        size=131_072,
        pre="tekken",
        adds_bos=True,
        in_logs=Glimpse(range(131_072, 131_201), 3, "[INST]"),
    ),
    Family(
        "SmolLM",
        {19556: "Hello", 905: "Ġworld", 3: "<repo_name>"},
        size=49_152,
        pre="smollm",
        in_logs=Glimpse(range(49_152, 49_281), 1, "<|im_start|>"),
    ),
    Family("Llama 2", {15043: "▁Hello", 3186: "▁world", 31999: "给"}, size=32_000, adds_space_prefix=True),
    Family(
        "Gemma",
        {4521: "Hello", 2134: "▁world", 2: "<bos>"},
        size=256_000,
        in_logs=Glimpse(range(256_000, 256_129), 2, "<bos>"),
        adds_bos=True,
        adds_space_prefix=False,
        turn_marker="<start_of_turn>",
        unlike_llama=PublishedModels(
            head_size=256,
            by_shape={
                (18, 2048, 16384, 8): "Gemma 2B",
                (28, 3072, 24576, 16): "Gemma 7B",
                (26, 2304, 9216, 8): "Gemma 2 2B",
                (42, 3584, 14336, 16): "Gemma 2 9B",
                (46, 4608, 36864, 32): "Gemma 2 27B",
            },
        ),
    ),
    Family(
        "Gemma 3",
        {9259: "Hello", 1902: "▁world", 2: "<bos>"},
        size=262_145,
        in_logs=Glimpse(range(262_144, 262_401), 2, "<bos>"),
        adds_bos=True,
        adds_space_prefix=False,
        turn_marker="<start_of_turn>",
        unlike_llama=PublishedModels(
            head_size=256,
            by_shape={
                (18, 640, 2048, 4): "Gemma 3 270M",
                (26, 1152, 6912, 4): "Gemma 3 1B",
                (34, 2560, 10240, 8): "Gemma 3 4B",
                (48, 3840, 15360, 16): "Gemma 3 12B",
                (62, 5376, 21504, 32): "Gemma 3 27B",
            },
        ),
    ),
    # Llama 3 extends cl100k and keeps its pattern, so this row serves Llama 3's tiktoken file too.
    Family(
        "cl100k",
        {9906: "Hello", 1917: "Ġworld", 100255: "ĠConveyor"},
        tiktoken_pattern=CL100K_PATTERN,
        is_pattern_only=True,
    ),
    Family("o200k", {13225: "Hello", 2375: "Ġworld"}, tiktoken_pattern=O200K_PATTERN, is_pattern_only=True),
)


def family_of(vocab: Vocab, logged: Logged | None = None) -> Family | None:
    """Pass `logged` for a model that may come from a load log, which shows none of the landmarks."""
    if logged:
        return next((family for family in FAMILIES if family.in_logs and family.in_logs.matches(logged)), None)
    return next((family for family in FAMILIES if not family.is_pattern_only and family.matches(vocab)), None)


def tiktoken_pattern_of(vocab: Vocab) -> str | None:
    return next((row.tiktoken_pattern for row in FAMILIES if row.tiktoken_pattern and row.matches(vocab)), None)


USUAL_THETA = 10_000.0


class ModelType(NamedTuple):
    """A `model_type` of config.json, and how each tool's class for it reads the rope settings."""

    name: str
    # The theta that each tool assumes when config.json has no `rope_theta`. None if the tool then fails.
    transformers_theta: float | None = USUAL_THETA
    mlx_theta: float | None = USUAL_THETA
    exl2_theta: float | None = USUAL_THETA
    # Whether mlx-lm applies rope scaling. Many of its classes ignore every type of it.
    mlx_scales: bool = True
    # Of "transformers" (version 4), "mlx" and "exl2", those for which `rope_parameters` alone is not reported. As a
    # rule these tools read only the older keys, `rope_theta` and `rope_scaling`.
    needs_no_old_keys_for: tuple[str, ...] = ()
    # Among the older keys, its sliding layers have a theta of their own, `rope_local_base_freq`.
    has_sliding_theta: bool = False
    # Its class accepts nothing in `rope_scaling` but the type and the two lists of factors.
    has_strict_scaling: bool = False


class Architecture(NamedTuple):
    """What the generated tables cannot show of a network's rope and attention."""

    # llama.cpp's name for it, as in `general.architecture`. The `gguf` package gives the tensor names under this name.
    name: str
    # The model types that llama.cpp's converter turns into it.
    model_types: Sequence[ModelType]
    # Fields of `ModelConfig` that mean one thing in a GGUF and another in config.json, and so are not compared.
    incomparable: tuple[str, ...] = ()
    # Without `head_dim`, transformers uses a fixed head size, and not the hidden size divided by the head count.
    has_fixed_head_size: bool = False
    # The query matrix also holds a gate, and so has twice the rows.
    has_gated_queries: bool = False
    # llama.cpp applies `attention.sliding_window`.
    slides: bool = False
    # The window that llama.cpp assumes without that key; 0 for no window.
    default_window: int | None = None
    # Without `partial_rotary_factor`, rope covers only a part of each head.
    rotates_part: bool = False
    # The rope types whose factor tensors llama.cpp loads: "llama3", "longrope" or both.
    factor_tensors: tuple[str, ...] = ()
    # The converter writes longrope's factor tensors, but no `rope.scaling.type`.
    omits_longrope_type: bool = False
    # Scripts exist that rearrange its weights for Llama's class, so a folder that calls itself `llama` may be right.
    runs_as_llama: bool = False


_EVERY_TOOL = ("transformers", "mlx", "exl2")
_ARCHITECTURES = (
    Architecture(
        "llama",
        [
            ModelType("llama"),
            ModelType("mistral"),
            ModelType("mixtral", transformers_theta=1e6, mlx_theta=1e6, mlx_scales=False),
        ],
        factor_tensors=("llama3", "longrope"),
    ),
    Architecture("arcee", [ModelType("arcee")], factor_tensors=("llama3",)),
    Architecture(
        "granite",
        [ModelType("granite", mlx_theta=None)],
        factor_tensors=("llama3", "longrope"),
        runs_as_llama=True,
    ),
    Architecture("smollm3", [ModelType("smollm3", transformers_theta=2e6)]),
    Architecture("gemma", [ModelType("gemma", mlx_scales=False)], has_fixed_head_size=True),
    Architecture(
        "gemma2",
        [ModelType("gemma2", mlx_scales=False)],
        has_fixed_head_size=True,
        slides=True,
        default_window=4096,
    ),
    Architecture(
        "gemma3",
        [
            ModelType(name, transformers_theta=1e6, mlx_theta=1e6, exl2_theta=1e6, has_sliding_theta=True)
            for name in ("gemma3_text", "gemma3")
        ],
        has_fixed_head_size=True,
        slides=True,
        default_window=0,
    ),
    Architecture("qwen2", [ModelType("qwen2", mlx_theta=1e6)], runs_as_llama=True),
    Architecture("qwen2moe", [ModelType("qwen2_moe", mlx_theta=1e6, mlx_scales=False)]),
    Architecture("qwen3", [ModelType("qwen3", needs_no_old_keys_for=("mlx",))], has_fixed_head_size=True),
    Architecture("qwen3moe", [ModelType("qwen3_moe", mlx_theta=None, mlx_scales=False)], has_fixed_head_size=True),
    Architecture(
        "qwen3next",
        [ModelType("qwen3_next", mlx_theta=None)],
        has_fixed_head_size=True,
        has_gated_queries=True,
        rotates_part=True,
    ),
    Architecture(
        "qwen35",
        [ModelType(name, needs_no_old_keys_for=_EVERY_TOOL) for name in ("qwen3_5_text", "qwen3_5")],
        has_fixed_head_size=True,
        has_gated_queries=True,
        rotates_part=True,
    ),
    Architecture("phi2", [ModelType("phi", mlx_scales=False)], rotates_part=True),
    Architecture(
        "phi3",
        [ModelType("phi3", has_strict_scaling=True)],
        factor_tensors=("longrope",),
        omits_longrope_type=True,
        runs_as_llama=True,
    ),
    Architecture("olmo", [ModelType("olmo")], incomparable=("epsilon",)),
    Architecture("olmo2", [ModelType("olmo2"), ModelType("olmo3", mlx_theta=None)], slides=True),
    Architecture("command-r", [ModelType("cohere", mlx_theta=8e6, mlx_scales=False)], incomparable=("context",)),
    Architecture("cohere2", [ModelType("cohere2", mlx_theta=5e4, mlx_scales=False)], slides=True),
    Architecture("stablelm", [ModelType("stablelm", mlx_theta=None, mlx_scales=False)], rotates_part=True),
    Architecture("starcoder2", [ModelType("starcoder2", mlx_theta=1e5, mlx_scales=False)]),
    Architecture("nemotron", [ModelType("nemotron")], rotates_part=True),
    Architecture(
        "glm4",
        [ModelType("glm4", mlx_theta=None, mlx_scales=False)],
        has_fixed_head_size=True,
        rotates_part=True,
    ),
    Architecture(
        "ernie4_5",
        [ModelType("ernie4_5", transformers_theta=5e5, mlx_theta=None, mlx_scales=False)],
        has_fixed_head_size=True,
    ),
    Architecture("exaone4", [ModelType("exaone4", mlx_theta=None)], slides=True, factor_tensors=("llama3",)),
)

# The architectures whose settings are known, by llama.cpp's name and by model type.
ARCHITECTURES = {row.name: row for row in _ARCHITECTURES}
BY_MODEL_TYPE = {model_type.name: row for row in ARCHITECTURES.values() for model_type in row.model_types}
MODEL_TYPES = {model_type.name: model_type for row in ARCHITECTURES.values() for model_type in row.model_types}


# What a vision model's template writes for a picture. Text-only relatives often have the token, but do not write it.
# Mistral's `[IMG]` and Kimi's `<|media_pad|>` are left out, since the templates of their text models write them too.
PICTURE_TOKENS = (
    *("<|image_pad|>", "<start_of_image>", "<|image|>", "<image>", "<|begin_of_image|>"),
    *("<|image_start|>", "<|IMAGE|>", "<|IMAGE_START|>", "<|imgpad|>", "<im_patch>"),
)
# The hidden sizes of a family's text-only members, where those share the template of the others: the small Gemma 3s.
TEXT_ONLY_WIDTHS = {"<start_of_image>": (640, 1152)}
