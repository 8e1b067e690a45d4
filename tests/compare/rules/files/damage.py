"""GGUFs that llama.cpp will not load, each with the rule that must say so. Conformance gives them to llama.cpp."""

import json
import struct

import gguf
import numpy as np
from gguf import GGUFValueType as Type

import tokcheck
from tests.support import FIXTURES, Typed, read_gguf, rewrite_gguf
from tokcheck.api.inputs import open_model
from tokcheck.compare.runner import run_rules
from tokcheck.editing.apply import apply

TOKENS, TYPES, SCORES, MERGES = (f"tokenizer.ggml.{key}" for key in ("tokens", "token_type", "scores", "merges"))
EOS = "tokenizer.ggml.eos_token_id"
WIDTH = 32
_SHAPES = {"output_norm": (WIDTH,), "blk.0.attn_norm": (WIDTH,), "blk.0.ffn_norm": (WIDTH,)}
_SHAPES |= {f"blk.0.{name}": (WIDTH, WIDTH) for name in ("attn_q", "attn_k", "attn_v", "attn_output")}
_SHAPES |= {f"blk.0.ffn_{name}": (WIDTH, WIDTH) for name in ("gate", "up", "down")}


def found(path, *ignored):
    """(rule, severity) above a note. No converter knows the fixtures' hashes, which is beside most points."""
    findings = tokcheck.check(path, ignore=ignored).findings
    return [(f.rule, f.severity) for f in findings if f.severity != "note" and "hash" not in f.evidence]


def finding(path, rule):
    (only,) = [each for each in tokcheck.check(path).findings if each.rule == rule]
    return only


def assert_mends(path, rule):
    model = open_model(path)
    (entry,) = [entry for entry in run_rules(None, model).ledger.entries if entry.rule.name == rule]
    assert entry.edits
    after = run_rules(None, apply(model, entry.edits)).ledger.entries
    assert [other.rule.name for other in after if other.rule.name == rule or other.severity == "error"] == []


def tiny_model(folder, spare_rows=0, **splitting):
    """A one-block Llama with the SentencePiece fixture's vocabulary. Returns its files."""
    metadata = read_gguf(FIXTURES / "spm.gguf")
    writer = gguf.GGUFWriter(folder / "tiny.gguf", "llama", **splitting)
    sizes = {"block_count": 1, "context_length": 64, "embedding_length": WIDTH, "feed_forward_length": WIDTH}
    for key, size in (sizes | {"attention.head_count": 1}).items():
        writer.add_uint32(f"llama.{key}", size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(metadata[TOKENS])
    writer.add_token_types(metadata[TYPES])
    writer.add_token_scores(metadata[SCORES])
    for name, shape in (_SHAPES | {"token_embd": (len(metadata[TOKENS]) + spare_rows, WIDTH)}).items():
        writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(folder.glob("tiny*.gguf"))


def safetensors(rows, name="model.embed_tokens.weight"):
    header = json.dumps({name: {"dtype": "F16", "shape": [rows, 4], "data_offsets": [0, rows * 8]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(rows * 8)


def changed(changes, base=None):
    def make(folder):
        return rewrite_gguf(FIXTURES / base if base else tiny_model(folder)[0], folder / "changed.gguf", changes)

    return make


def patched(patch, changes=None):
    def make(folder):
        path = changed(changes or {})(folder)
        path.write_bytes(patch(path.read_bytes()))
        return path

    return make


def in_embedding_entry(place, new):
    """Overwrites bytes of the tensor's entry, counted from the end of its name."""

    def patch(data):
        start = data.index(b"token_embd.weight") + len(b"token_embd.weight") + place
        return data[:start] + new + data[start + len(new) :]

    return patched(patch)


def split(damage, spare_rows=0):
    def make(folder):
        files = tiny_model(folder, spare_rows, split_max_tensors=4)
        named = damage(files)
        return named if hasattr(named, "name") else files[0]

    return make


def _nest(data):
    flat, nested = struct.pack("<IQ", Type.UINT8, 12) + bytes(12), struct.pack("<IQIQ", Type.ARRAY, 1, Type.UINT8, 0)
    return data.replace(
        b"extra" + struct.pack("<I", Type.ARRAY) + flat, b"extra" + struct.pack("<I", Type.ARRAY) + nested
    )


UNLOADABLE = {
    "repeated key": (
        "key-malformed",
        patched(lambda data: data.replace(b"extra.b", b"extra.a"), {"extra.a": 1, "extra.b": 2}),
    ),
    "empty key": ("key-malformed", changed({"": 1})),
    "nested array": ("key-malformed", patched(_nest, {"extra": Typed([0] * 12, Type.ARRAY, Type.UINT8)})),
    "odd alignment": ("alignment-invalid", changed({"general.alignment": 24})),
    "wide alignment": ("alignment-invalid", changed({"general.alignment": Typed(32, Type.UINT64)})),
    "tensor out of place": ("tensor-list-invalid", in_embedding_entry(24, struct.pack("<Q", 64))),
    "retired tensor type": ("tensor-list-invalid", in_embedding_entry(20, struct.pack("<I", 31))),
    "repeated tensor": ("tensor-list-invalid", patched(lambda data: data.replace(b"attn_k", b"attn_q"))),
    "half a download": ("file-truncated", patched(lambda data: data[:-1000])),
    "half a shard": ("file-truncated", split(lambda files: files[2].write_bytes(files[2].read_bytes()[:-1000]))),
    "shard absent": ("shard-missing", split(lambda files: files[1].unlink())),
    "first shard renamed": ("shard-missing", split(lambda files: files[0].rename(files[0].with_name("m.gguf")))),
    "shard copied over another": ("shard-missing", split(lambda files: files[1].write_bytes(files[2].read_bytes()))),
    "later shard alone": ("shard-not-first", split(lambda files: files[1])),
    "no tokenizer": ("tokenizer-missing", changed(dict.fromkeys([TOKENS, TYPES, SCORES, "tokenizer.ggml.model"]))),
    "signed id": ("key-mistyped", changed({EOS: Typed(2, Type.INT32)})),
    "flag as text": ("key-mistyped", changed({"tokenizer.ggml.add_bos_token": "true"})),
    "unsigned types": ("key-mistyped", changed({TYPES: lambda old: Typed(old, Type.ARRAY, Type.UINT32)})),
    "repeated token": ("token-repeated", changed({TOKENS: lambda old: [*old[:-1], old[-2]]})),
    "equal up to a NUL": ("token-repeated", changed({TOKENS: lambda old: [*old[:-1], old[-2] + "\0x"]})),
    "short types": ("array-too-short", changed({TYPES: lambda old: old[:-1]})),
    "short scores": ("array-too-short", changed({SCORES: lambda old: old[:-1]})),
    "no merges": ("merges-missing", changed({MERGES: None}, "bpe.gguf")),
    "token without a row": ("embedding-rows-mismatch", lambda folder: tiny_model(folder, -1)[0]),
    "row without a token": ("embedding-rows-mismatch", lambda folder: tiny_model(folder, 1)[0]),
    "rows in a later shard": ("embedding-rows-mismatch", split(lambda files: None, spare_rows=-1)),
    "named Phi-3": ("load-refused", changed({"general.name": "Phi-3"})),
}
