"""Facts about llama.cpp's convert_lora_to_gguf.py, as of `llamacpp.REVISION`. A conformance test compares them."""

import re

# It sorts an adapter's tensors by name, in this order, and stops at the first that is none of these.
OTHER_MODALITY = re.compile(
    r"^(?:model\.)?(?:mlp|(?:vit|vpm|siglip2|conformer|connector|merger|resampler|sound_encoder|sound_projection"
    r"|speech_embeddings)\.)"
    r"|(?:visual|vision|audio|talker|token2wav|code2wav|projector|patch_merger|patch_merge_mlp)\."
    r"|vision_|audio_|pre_mm_projector_norm|image_newline|view_seperator|patch_embed"
)
LOW_RANK = re.compile(r"\.lora_(?:[AB]\.weight|embedding_[AB])")
FROZEN_COPY = re.compile(r"\.base_layer\.weight")
NORM = re.compile(r"_layernorm|\.norm")

# For these classes it passes over the output matrix, and whatever an adapter holds for it.
IGNORES_OUTPUT = frozenset({"GemmaForCausalLM", "Gemma2ForCausalLM"})
