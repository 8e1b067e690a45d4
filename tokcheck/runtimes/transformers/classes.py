"""What transformers' tokenizer classes add to a folder that has no tokenizer.json."""

from __future__ import annotations

from typing import Any

from tokcheck.knowledge.families import CLASS_DEFAULT_TOKENS
from tokcheck.model.artifact import Artifact
from tokcheck.readers import claims
from tokcheck.readers import folder as names

# The class that `AutoTokenizer` takes when no config names one.
_BY_MODEL_TYPE = {
    "bert": "BertTokenizer",
    "gemma": "GemmaTokenizer",
    "gpt2": "GPT2Tokenizer",
    "llama": "LlamaTokenizer",
    "qwen2": "Qwen2Tokenizer",
    "roberta": "RobertaTokenizer",
    "t5": "T5Tokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
}
# These put their tokens around every text, and read no flag.
ALWAYS_ADDED = {"RobertaTokenizer": ("bos", "eos"), "XLMRobertaTokenizer": ("bos", "eos"), "T5Tokenizer": ("eos",)}
FAIRSEQ_CLASSES = frozenset({"XLMRobertaTokenizer"})
_STRIP_BEFORE_MASK = frozenset({"RobertaTokenizer", "XLMRobertaTokenizer"})
_T5_SENTINELS = 100
_MOST_SENTINELS = 10_000


def tokenizer_class(folder: Artifact) -> str:
    declared = [folder.document(file).get("tokenizer_class") for file in (names.TOKENIZER_CONFIG, names.CONFIG)]
    implied = _BY_MODEL_TYPE.get(str(folder.document(names.CONFIG).get("model_type")), "")
    return next((name.removesuffix("Fast") for name in declared if isinstance(name, str)), implied)


def class_tokens(folder: Artifact) -> list[dict[str, Any]]:
    """The special tokens that the class brings, as tokenizer.json entries without an id."""
    name = tokenizer_class(folder)
    entries: list[dict[str, Any]] = [{"content": text} for text in _sentinels(folder)]
    for role, text in CLASS_DEFAULT_TOKENS.get(name, {}).items():
        if not claims.name_claims(folder, role):
            entries.append({"content": text, "lstrip": role == "mask" and name in _STRIP_BEFORE_MASK})
    return [{"id": -1, "special": True, **entry} for entry in entries]


def _sentinels(folder: Artifact) -> list[str]:
    """T5 numbers them down from the end of the table."""
    total = folder.document(names.TOKENIZER_CONFIG).get("extra_ids", _T5_SENTINELS)
    if tokenizer_class(folder) != "T5Tokenizer" or type(total) is not int or total > _MOST_SENTINELS:
        return []
    return [f"<extra_id_{number}>" for number in reversed(range(total))]
