"""A made-up vocabulary with every id shifted, at Gemma's size and at ten times that."""

import itertools
import json
import struct
import subprocess
import tempfile
from pathlib import Path

from timing import TOKCHECK, measure

from tokcheck.model.spelling import BYTE_ALPHABET
from tokcheck.readers.vocab_files import added_entry, byte_level_stages

LETTERS = "abcdefghijklmnopqrstuvwxyz"


def strings(texts):
    return b"".join(struct.pack("<Q", len(raw)) + raw for raw in map(str.encode, texts))


def write_gguf(path, tokens, merges, types):
    def array(key, item_type, count, body):
        return strings([f"tokenizer.ggml.{key}"]) + struct.pack("<IIQ", 9, item_type, count) + body

    names = {"general.architecture": "llama", "tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "gpt-2"}
    entries = [strings([key]) + struct.pack("<I", 8) + strings([value]) for key, value in names.items()]
    entries += [array(key, 8, len(texts), strings(texts)) for key, texts in (("tokens", tokens), ("merges", merges))]
    entries.append(array("token_type", 5, len(types), struct.pack(f"<{len(types)}i", *types)))
    path.write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, len(entries)) + b"".join(entries))


def write_pair(folder, size, added_count):
    words = ("".join(word) for length in range(2, 6) for word in itertools.product(LETTERS, repeat=length))
    merged = list(itertools.islice(words, size - 256 - added_count))
    tokens, merges = [*BYTE_ALPHABET, *merged], [f"{word[:-1]} {word[-1]}" for word in merged]
    added = [f"<|added_{number}|>" for number in range(added_count)]
    document = {
        "version": "1.0",
        "added_tokens": [added_entry(token_id, text) for token_id, text in enumerate(added, len(tokens))],
        **byte_level_stages(),
        "model": {"type": "BPE", "vocab": {text: token_id for token_id, text in enumerate(tokens)}, "merges": merges},
    }
    (folder / "tokenizer.json").write_text(json.dumps(document))
    write_gguf(
        folder / "shifted.gguf", ["<|new|>", *tokens, *added], merges, [3, *[1] * len(tokens), *[3] * added_count]
    )
    return folder / "tokenizer.json", folder / "shifted.gguf"


def main():
    costs = []
    for size, added_count in ((262_144, 1_000), (2_621_440, 10_000)):
        with tempfile.TemporaryDirectory() as folder:
            command = [*TOKCHECK, "compare", *write_pair(Path(folder), size, added_count)]
            costs.append(measure(*command))
            lines = subprocess.run(command, capture_output=True).stdout.count(b"\n")
        print(f"{size:9,} tokens {costs[-1]}   a report of {lines} lines")
    small, large = costs
    time, memory = large.seconds / small.seconds, large.megabytes / small.megabytes
    print(f"time {time:.1f}x, memory {memory:.1f}x   target: about 10x")


if __name__ == "__main__":
    main()
