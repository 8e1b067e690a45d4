"""The markers with which model families open and close a turn."""

import re

_FORMATS = {
    "ChatML": ("<|im_start|>", "<|im_end|>"),
    "Llama 3": ("<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|end_of_text|>"),
    "Llama 4": ("<|header_start|>", "<|header_end|>", "<|eot|>"),
    "Llama 2 and Mistral": ("[INST]", "[/INST]", "<<SYS>>", "<</SYS>>"),
    "Gemma": ("<start_of_turn>", "<end_of_turn>", "<|turn>", "<turn|>"),
    "Phi and Zephyr": ("<|system|>", "<|user|>", "<|assistant|>", "<|end|>"),
    "gpt-oss": ("<|start|>", "<|message|>", "<|channel|>", "<|return|>"),
    "DeepSeek": ("<｜User｜>", "<｜Assistant｜>", "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"),
    "Command R": ("<|START_OF_TURN_TOKEN|>", "<|END_OF_TURN_TOKEN|>", "<|USER_TOKEN|>", "<|CHATBOT_TOKEN|>"),
    "Granite": ("<|start_of_role|>", "<|end_of_role|>"),
    "GPT-2 and Qwen": ("<|endoftext|>",),
}
FORMAT_BY_MARKER = {marker: name for name, markers in _FORMATS.items() for marker in markers}
# These are markup too, as in HTML, so they count as markers only at the start or the end of a text.
FORMAT_BY_EDGE_MARKER = {
    "<s>": "Llama 2 and Mistral",
    "</s>": "Llama 2 and Mistral",
    "<bos>": "Gemma",
    "<eos>": "Gemma",
}
# A model whose EOS is one of these was tuned for the format that opens a turn with the token beside it.
OPENER_BY_TURN_END = {
    "<|im_end|>": "<|im_start|>",
    "<|eot_id|>": "<|start_header_id|>",
    "<|eot|>": "<|header_start|>",
    "<end_of_turn>": "<start_of_turn>",
    "<turn|>": "<|turn>",
    "<|END_OF_TURN_TOKEN|>": "<|START_OF_TURN_TOKEN|>",
}
# What a marker looks like. One bar may be missing, since that is the commonest typo.
MARKER = re.compile(r"<[|｜][^<>\s]{1,48}>|</?[A-Za-z_][\w:▁-]{0,48}[|｜]?>|\[/?[A-Z][A-Z_]{2,31}\]")
