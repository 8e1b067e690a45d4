"""Prints what the installed transformers makes of each folder named. It runs under versions 4 and 5."""

import json
import sys

from transformers import AutoTokenizer, GenerationConfig


def stops(folder):
    try:
        config = GenerationConfig.from_pretrained(folder)
    except OSError:
        config = GenerationConfig.from_pretrained(folder, "config.json")
    return config.eos_token_id


def values(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    templates = tokenizer.chat_template or {}
    return {
        "ids": {role: getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "unk", "pad", "sep", "mask")},
        "plain": tokenizer.encode("boat", add_special_tokens=False),
        "wrapped": tokenizer.encode("boat"),
        "size": len(tokenizer),
        "stops": stops(folder),
        "templates": {"default": templates} if isinstance(templates, str) else templates,
    }


if __name__ == "__main__":
    json.dump([values(folder) for folder in sys.argv[1:]], sys.stdout)
