"""A byte-level BPE as someone would port it, which can have one fault. As a script, it answers JSON lines."""

import json
import sys
import unicodedata
from itertools import pairwise

import regex

PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
OTHERS = [byte for byte in range(256) if byte not in PRINTABLE]
LETTERS = {byte: chr(byte) for byte in PRINTABLE} | {byte: chr(256 + place) for place, byte in enumerate(OTHERS)}
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


class SmallPort:
    def __init__(self, path, fault=None):
        with open(path, encoding="utf-8") as file:
            document = json.load(file)
        self.fault, model = fault, document["model"]
        self.vocab, self.ignores_merges = model["vocab"], model.get("ignore_merges")
        merges = [tuple(merge.split(" ") if isinstance(merge, str) else merge) for merge in model["merges"]]
        if fault == "merges reversed":
            merges.reverse()
        if fault == "merges sorted":
            merges.sort()
        self.ranks = {pair: rank for rank, pair in enumerate(merges)}
        self.added = {token["content"]: token["id"] for token in document["added_tokens"]}
        self.texts = {token_id: text for text, token_id in self.vocab.items()}
        self.form = (document["normalizer"] or {}).get("type")
        steps = document["pre_tokenizer"].get("pretokenizers", [])
        self.pattern = next((step["pattern"]["Regex"] for step in steps if "pattern" in step), GPT2)
        self.pattern = PATTERNS.get(fault, self.pattern)
        templates = [step for step in processors(document["post_processor"]) if "special_tokens" in step]
        self.bos = [i for step in templates for token in step["special_tokens"].values() for i in token["ids"]]

    def encode(self, text, add_special=False):
        is_wrapped = {"always bos": True, "never bos": False}.get(self.fault, add_special)
        added = [] if self.fault == "specials split" else sorted(self.added, key=len, reverse=True)
        parts = regex.split(f"({'|'.join(map(regex.escape, added)) or '(?!)'})", text)
        ids = list(self.bos) if is_wrapped else []
        for place, part in enumerate(parts):
            ids += [self.added[part]] if place % 2 else self._ordinary(part)
        return ids

    def _ordinary(self, text):
        if self.form and self.fault != "no normalizer":
            text = unicodedata.normalize(self.form, text)
        if self.fault == "lowercase":
            text = text.lower()
        if self.fault == "prefix" and text:
            text = " " + text
        return [i for word in regex.findall(self.pattern, text) for i in self._word(word)]

    def _word(self, word):
        if self.fault == "characters for bytes":
            symbols = [LETTERS[ord(character)] for character in word if ord(character) < 256]
        elif self.fault == "ascii only":
            symbols = [LETTERS[byte] for byte in word.encode("ascii")]
        else:
            symbols = [LETTERS[byte] for byte in word.encode()]
        if self.ignores_merges and "".join(symbols) in self.vocab and "merges" not in str(self.fault):
            return [self.vocab["".join(symbols)]]
        while places := [(self.ranks[pair], at) for at, pair in enumerate(pairwise(symbols)) if pair in self.ranks]:
            at = places[0][1] if self.fault == "merges from the left" else min(places)[1]
            symbols[at : at + 2] = [symbols[at] + symbols[at + 1]]
        return [self.vocab[symbol] for symbol in symbols]

    def decode(self, ids):
        byte_of = {letter: byte for byte, letter in LETTERS.items()}
        pieces = [bytes(map(byte_of.get, self.texts[i])) for i in ids]
        if self.fault == "decodes each token":
            return "".join(piece.decode(errors="replace") for piece in pieces)
        return b"".join(pieces).decode(errors="replace")


def processors(step):
    return (step or {}).get("processors", [step or {}])


PATTERNS = {
    "gpt-2's pattern": GPT2,
    "single digits": GPT2.replace(r" ?\p{N}+", r"\p{N}"),
    "splits at spaces": r" ?\S+|\s+",
    "spaces apart": r"\p{L}+|\p{N}{1,3}|\s|[^\s\p{L}\p{N}]+",
}

if __name__ == "__main__":
    port = SmallPort(*sys.argv[1:])
    for line in sys.stdin:
        print(json.dumps(port.encode(**json.loads(line))), flush=True)
