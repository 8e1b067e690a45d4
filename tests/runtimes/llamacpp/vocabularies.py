"""Tiny vocabularies, as GGUF metadata."""

from tokcheck.model.gguf import Field, GgufType
from tokcheck.model.spelling import BYTE_ALPHABET
from tokcheck.model.vocab import Kind

BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
_SCALARS = {str: GgufType.STRING, bool: GgufType.BOOL, int: GgufType.UINT32}
_ITEMS = {"scores": GgufType.FLOAT32, "token_type": GgufType.INT32, "precompiled_charsmap": GgufType.UINT8}


def metadata(model, tokens, kinds=None, name=None, **keys):
    """`kinds` maps a text to its type. Other keywords are keys under `tokenizer.ggml.`, where None means absent."""
    kinds = dict.fromkeys(BYTE_TOKENS, Kind.BYTE) | (kinds or {})
    keys = {"model": model, "tokens": tokens, "token_type": [kinds.get(t, Kind.NORMAL) for t in tokens or ()], **keys}
    fields = {"general.architecture": "llama", "general.name": name}
    fields |= {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return {key: _field(key, value) for key, value in fields.items() if value is not None}


def spm(*tokens, kinds=None, **keys):
    """`tokens` start at id 3, and the byte tokens follow them."""
    kinds = {"<unk>": Kind.UNKNOWN, "<s>": Kind.CONTROL, "</s>": Kind.CONTROL, **(kinds or {})}
    return metadata("llama", ["<unk>", "<s>", "</s>", *tokens, *BYTE_TOKENS], kinds, **keys)


def bpe(*tokens, model="gpt2", merges=(), **keys):
    """A byte's id is its value, and `tokens` start at 256."""
    merges = list(merges) if isinstance(merges, tuple) else merges
    return metadata(model, [*BYTE_ALPHABET, *tokens], merges=merges, **{"pre": "gpt-2", **keys})


def _field(key, value):
    if isinstance(value, Field):
        return value
    if isinstance(value, list):
        return Field(GgufType.ARRAY, value, _ITEMS.get(key.rpartition(".")[2], GgufType.STRING))
    return Field(_SCALARS[type(value)], value)
