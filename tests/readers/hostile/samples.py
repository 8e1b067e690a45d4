"""Healthy files of each format that tokcheck parses itself, for the fuzzer and the tests to damage."""

import base64
import json
import struct

import numpy as np

from tests.runtimes.llama2c import files as llama2c_files
from tests.sources.test_load_log import FORMS
from tests.support import FIXTURES

MODELFILE = b'''# A comment
FROM model.gguf
TEMPLATE """{{ if .System }}<|im_start|>system
{{ .System }}<|im_end|>{{ end }}{{ .Prompt }}"""
SYSTEM "Be brief."
PARAMETER stop "<|im_end|>"
PARAMETER num_ctx 2048
MESSAGE user Hello
'''


def string(text):
    return struct.pack("<Q", len(text)) + text


def gguf(*entries, tensors=()):
    return b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(entries)) + b"".join((*entries, *tensors))


def array(key, item_type, count, items=b""):
    return string(key.encode()) + struct.pack("<IIQ", 9, item_type, count) + items


def safetensors(header, data=b""):
    return string(header if isinstance(header, bytes) else json.dumps(header).encode()) + data


def rank_tokens():
    return [base64.b64encode(token).decode() for token in (*(bytes([byte]) for byte in range(256)), b"he", b"the")]


def tekken(pattern=r"\s?\S+|\s+", size=278, specials=20):
    config = {"pattern": pattern, "default_vocab_size": size, "default_num_special_tokens": specials}
    vocab = [{"rank": rank, "token_bytes": token} for rank, token in enumerate(rank_tokens())]
    return json.dumps({"config": config, "vocab": vocab}).encode()


def seeds(scratch):
    """By format. `scratch` is a folder to build them in."""
    nested = array("nested", 9, 1, struct.pack("<IQ", 8, 2) + string(b"a") + string(b"\xff" * 300))
    tensor = string(b"token_embd.weight") + struct.pack("<I2QIQ", 2, 4, 2, 0, 0)
    embedding = {"dtype": "F32", "shape": [2, 4], "data_offsets": [0, 32]}
    weights = llama2c_files.random_weights()
    tiny_model = struct.pack("<7i", 2, 2, 1, 1, 1, 3, 1) + np.ones(42, "<f4").tobytes()
    return {
        "gguf": [gguf(nested, tensors=[tensor]), *(path.read_bytes() for path in sorted(FIXTURES.glob("*.gguf")))],
        "safetensors": [
            safetensors({"__metadata__": {"format": "pt"}, "model.embed_tokens.weight": embedding}, bytes(32))
        ],
        "llama2c-tokenizer": [
            llama2c_files.write_tokenizer(scratch / "seed", llama2c_files.tokenizer_entries()).read_bytes()
        ],
        "llama2c-model": [
            tiny_model,
            *(llama2c_files.write_model(scratch / "seed", weights, version).read_bytes() for version in range(3)),
        ],
        "tiktoken": ["".join(f"{token} {rank}\n" for rank, token in enumerate(rank_tokens())).encode()],
        "modelfile": [MODELFILE, MODELFILE.decode().encode("utf-16")],
        "log": list(FORMS.values()),
    }
