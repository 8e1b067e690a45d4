"""Facts about transformers that are written by hand. Checked against 4.57.6 and 5.27.1.

What each tokenizer class builds is in `transformers_classes`.
"""

# The usual texts of the fill-in-the-middle tokens. Configs rarely name them, so they are found by their text.
FIM_NAMES = {
    "fim_pre": ("<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<|code_prefix|>"),
    "fim_suf": ("<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<|code_suffix|>"),
    "fim_mid": ("<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<|code_middle|>"),
}


# These classes add the tokens of these roles to every text, whatever the config's flags say.
ALWAYS_ADDED = {"RobertaTokenizer": ("bos", "eos"), "XLMRobertaTokenizer": ("bos", "eos"), "T5Tokenizer": ("eos",)}
# These number their tokens as fairseq does, one higher than their SentencePiece model.
FAIRSEQ_CLASSES = frozenset({"XLMRobertaTokenizer"})

# The class of version 5 that runs tokenizer.json as it is written.
GENERIC = "TokenizersBackend"
# Both versions know this name, and load tokenizer.json under it as it is written.
PORTABLE = "PreTrainedTokenizerFast"

# The split patterns that classes have in their code.
CLIP_PATTERN = r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def situation(family: str, declared: str | None, registered: str | None, is_known: bool, is_byte_level: bool) -> str:
    """All that `AutoTokenizer` of version 5 goes by as it picks a class, as the key of its generated `choices`.

    `declared` is the class that the folder names, and `registered` that of its model type.
    """
    plain = declared and declared.removesuffix("Fast")
    if not plain or not is_known:
        named = "unknown" if plain else "none"
    elif plain in (GENERIC, "PythonBackend", "PreTrainedTokenizer"):
        named = "generic"
    elif plain == "LlamaTokenizer" and is_byte_level:
        named = "llama over bytes"
    else:
        named = "same" if plain == registered else "other"
    return f"{family}, {named}"


def type_family(has_type: bool, registered: str | None, is_overriding: bool) -> str:
    """The model types that `AutoTokenizer` treats alike."""
    if registered is None:
        return "none" if has_type else "untyped"
    families = {GENERIC: "generic", "MistralCommonBackend": "mistral", "LlamaTokenizer": "llama"}
    return families.get(registered, "own") + (" overriding" if is_overriding else "")
