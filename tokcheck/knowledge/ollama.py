"""Facts about Ollama, from its source at 0.24.0 and at the 0.33 candidate. Conformance holds them to 0.24.0."""

from __future__ import annotations

from typing import NamedTuple

from tokcheck.knowledge.pins import OLLAMA_NEW_ENGINE as NEW_ENGINE

PARAMETERS: dict[str, type] = {
    **dict.fromkeys(("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "num_keep", "num_predict"), int),
    **dict.fromkeys(("seed", "top_k", "repeat_last_n", "draft_num_predict"), int),
    **dict.fromkeys(("temperature", "top_p", "min_p", "typical_p"), float),
    **dict.fromkeys(("repeat_penalty", "presence_penalty", "frequency_penalty"), float),
    "use_mmap": bool,
    "stop": str,
}
# `ollama create` warns of these and drops them.
DEPRECATED_PARAMETERS = (
    *("penalize_newline", "low_vram", "f16_kv", "logits_all", "vocab_only", "use_mlock"),
    *("mirostat", "mirostat_tau", "mirostat_eta"),
)
MESSAGE_ROLES = ("system", "user", "assistant")

_CHATML = ("<|im_start|>", "<|im_end|>")
# The chat formats that are written in Ollama's code, each with markers that it puts around an ordinary turn.
RENDERERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("qwen3-coder", "qwen3-vl-instruct", "qwen3-vl-thinking", "qwen3.5", "qwen3.8", "ornith"), _CHATML),
    **dict.fromkeys(("olmo3", "olmo3.1", "olmo3-think", "olmo3-32b-think", "lfm2", "lfm2-thinking"), _CHATML),
    **dict.fromkeys(("nemotron-3-nano", "nemotron-3.5-nano"), _CHATML),
    **dict.fromkeys(("cogito", "deepseek3.1"), ("<｜User｜>", "<｜Assistant｜>")),
    **dict.fromkeys(("gemma4", "gemma4-small", "gemma4-large"), ("<|turn>", "<turn|>")),
    **dict.fromkeys(("glm-4.7", "glm-ocr"), ("[gMASK]", "<sop>")),
    **dict.fromkeys(("laguna", "poolside-v1"), ("〈|EOS|〉", "<assistant>")),
    "functiongemma": ("<start_of_turn>", "<end_of_turn>"),
    "cohere": ("<|START_OF_TURN_TOKEN|>", "<|END_OF_TURN_TOKEN|>"),
    "glimmer": ("<|start|>", "<|message|>"),
}
# `ollama create` gives these architectures a renderer, unless the Modelfile names one.
RENDERER_BY_ARCHITECTURE = {
    "gemma4": "gemma4",
    "laguna": "laguna",
    **dict.fromkeys(("nemotron_h", "nemotron_h_moe", "nemotron_h_omni"), "nemotron-3-nano"),
}
HARMONY_ARCHITECTURES = ("gptoss", "gpt-oss")
HARMONY_MARKERS = ("<|start|>", "<|end|>")
# Ollama cuts the reasoning from the earlier answers of these, whatever the template does.
FORGETS_REASONING_ARCHITECTURE, FORGETS_REASONING_NAME = "qwen3", "deepseek-r1"
# The only BOS that the new engine removes from the start of a Go template's prompt, before it adds its own.
STRIPPED_BOS = "<bos>"

# The new engine searches the templates' sources for these, to choose between them.
JINJA_TOOLS = ("tools", "tool_call")
JINJA_TOOL_CALLS = ("tool_calls", "assistant_tool_call")
JINJA_TOOL_RESULTS = (
    *("tool_response", "tool_results", "ipython"),
    *(f"{role} == {q}tool{q}" for role in ("role']", 'role"]', "message.role") for q in "'\""),
)
JINJA_REASONING_SPLITS = ("content.split('</think>')", 'content.split("</think>")')
GO_TOOL_RESULTS = ('eq .Role "tool"', "tool_response", "TOOL_RESULTS")

# Names that only Ollama's converter gives. llama.cpp loads these files only once Ollama has translated them.
OWN_ARCHITECTURES = ("gptoss", "glmocr", "glm4moelite", "olmo3", "qwen25vl", "deepseekocr", "nemotron_h_omni", "mllama")
OWN_TENSOR_PREFIXES = ("v.", "a.", "mm.")
OWN_KEYS = {
    "gemma3": (
        *("gemma3.mm.tokens_per_image", "gemma3.rope.global.freq_base", "gemma3.rope.local.freq_base"),
        *("tokenizer.ggml.add_padding_token", "tokenizer.ggml.add_unknown_token"),
    ),
    "mistral3": (
        "mistral3.rope.scaling.beta_fast",
        "mistral3.rope.scaling.mscale_all_dim",
        "mistral3.rope.scaling_beta",
    ),
}


class ForcedPre(NamedTuple):
    name: str
    # Whether the old engine splits so too. The new one always does.
    is_in_old_engine: bool
    only_for_default: bool = False


# For files in Ollama's own layout.
FORCED_PRE = {
    "gptoss": ForcedPre("gpt-4o", True),
    "glmocr": ForcedPre("chatglm-bpe", True),
    "glm4moelite": ForcedPre("glm4", False),
    "lfm2": ForcedPre("lfm2", False),
    "mistral3": ForcedPre("tekken", True, only_for_default=True),
}
LLAMA3_PRE = ForcedPre("llama-bpe", False, only_for_default=True)
LLAMA3_LANDMARKS = {128006: "<|start_header_id|>", 128009: "<|eot_id|>"}
# The old engine runs these with a SentencePiece of its own, which never puts a space before a text.
UNPREFIXED_ARCHITECTURES = ("gemma3", "gemma3n")
# The new engine drops the tokens for which this tensor has no row.
VOCABULARY_TENSORS = {"gemma3": "token_embd.weight", "gemma3n": "per_layer_token_embd.weight"}

# The two ranges of versions, as messages name them.
BEFORE, SINCE = f"Ollama before {NEW_ENGINE}", f"Ollama from {NEW_ENGINE}"
