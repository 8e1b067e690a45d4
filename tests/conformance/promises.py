"""The texts for which an exact export promises its source's ids: all but those that its notices name."""

import unicodedata2

from tokcheck.model.spelling import to_byte_level
from tokcheck.model.vocab import SPECIAL_KINDS

FINDS_SPECIAL_TOKENS = ("folder", "tokenizer.json", "gguf")


def has_overlap(text, markers):
    present = [marker for marker in markers if marker in text]
    spans = [(at, at + len(marker)) for marker in present for at in range(len(text)) if text.startswith(marker, at)]
    return any(start < other_start < end < other_end for start, end in spans for other_start, other_end in spans)


def promised(texts, model, to, notices):
    said = " ".join(notices)
    if not (model.parses_specials and to in FINDS_SPECIAL_TOKENS):
        specials = [model.text_of(i) for i in model.vocab.ids_of(*SPECIAL_KINDS)]
        texts = [text for text in texts if not any(special in text for special in specials)]
    if "`▁` in a text" in said:
        texts = [text for text in texts if "▁" not in text]
    if to == "llama2.c" or model.path.endswith(".bin"):
        texts = [text for text in texts if "\0" not in text]
    if "lacks some bytes" in said:
        texts = [text for text in texts if all(map(model.vocab.index.__contains__, to_byte_level(text.encode())))]
    if "overlap" in said:
        markers = [model.text_of(i) for i in model.whole_ids]
        texts = [text for text in texts if not has_overlap(text, markers)]
    if "a space beyond ASCII" in said:
        texts = [text for text in texts if all(character.isascii() for character in text if character.isspace())]
    if "versions of Unicode" in said:
        texts = [text for text in texts if "Cn" not in map(unicodedata2.category, text)]
    return texts
