"""Prints what the installed `AutoTokenizer` does with each folder. It runs under transformers 4 or 5.

Standard input holds {"folders": [...], "texts": [...]}. A folder that does not load gives null.
"""

import json
import sys

import transformers


def behaviour(folder, texts):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        ids = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
        return {
            "class": type(tokenizer).__name__,
            "ids": ids,
            "wrapped": tokenizer.encode(texts[0]),
            "decoded": [tokenizer.decode(it, clean_up_tokenization_spaces=False) for it in ids],
        }
    except Exception:
        return None


if __name__ == "__main__":
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    asked = json.load(sys.stdin)
    print("\n" + json.dumps([behaviour(folder, asked["texts"]) for folder in asked["folders"]]))
