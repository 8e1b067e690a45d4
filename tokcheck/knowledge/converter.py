"""Facts about llama.cpp's convert_hf_to_gguf.py, as of `llamacpp.REVISION`. A conformance test compares them."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

# The converter encodes this text, and looks the SHA-256 of the ids up to choose `tokenizer.ggml.pre`.
PROBE = (
    "\n \n\n \n\n\n \t \t\t \t\n  \n   \n    \n     \n🚀 (normal) 😶\u200d🌫️ "
    "(multiple emojis concatenated) ✅ 🦙🦙 3 33 333 3333 "
    "33333 333333 3333333 33333333 3.3 3..3 3...3 កាន់ត"
    "ែពិសេសអាច😁 ?我想在apple工作1314151天～ ------======= нещо"
    " на Български ''''''```````\"\"\"\"......!!!!!!?????? "
    "I've been 'told he's there, 'RE you sure? 'M not s"
    "ure I'll make it, 'D you like some tea? We'Ve a'lL"
)

# The converter gives an added token the type CONTROL if it has this shape, whatever its `special` flag says.
CONTROL_BY_SHAPE = re.compile(r"(?s)<\|.*\|>|<｜.*｜>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\]")
# It gives these the type USER_DEFINED although they are special, so that the chat parser sees them.
VISIBLE_BY_DESIGN = frozenset(
    {"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", '<|"|>'}
)
# It leaves these out: they stand for an image, and the text model has no row for them.
DROPPED_BY_DESIGN = frozenset({"<image_soft_token>"})
# No architecture maps a tensor with one of these in its name. Each comes with what left it there, and the remedy.
UNMAPPED_TENSORS = {
    r"\.(?:lora_[AB]|lora_embedding_[AB]|base_layer)\b": (
        "an unmerged adapter",
        "save merge_and_unload()'s result",
    ),
    r"(?:^|\.)_orig_mod\.": ("torch.compile", "save the model's `_orig_mod`"),
    r"\.(?:absmax|SCB)$": ("bitsandbytes", "convert the unquantized model"),
    r"^v_head\.": ("a value head", "save the model's `pretrained_model`"),
}


@cache
def table() -> dict[str, Any]:
    """The architectures and their steps, as written by scripts/generate_converter_table.py."""
    found: dict[str, Any] = json.loads(Path(__file__).with_name("converter_table.json").read_bytes())
    return found


# In transformers these model types route to their experts by sigmoid, whatever the config says.
ALWAYS_SIGMOID = ("deepseek_v3", "deepseek_v32")
