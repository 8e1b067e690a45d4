"""A file that claims or costs too much is refused, and the message says why."""

import json
import os
import struct

import pytest

from tests.readers.hostile.samples import FORMS, array, gguf, safetensors, string, tekken
from tests.support import FIXTURES, HAS_TOKENIZERS_1, copy_folder, rewrite_gguf
from tokcheck.readers.sentencepiece_model import new_proto

BPE, MIB, HUGE, MANY = FIXTURES / "bpe", 1 << 20, 1 << 60, 4_000_000
TOKENS, MERGES = "tokenizer.ggml.tokens", "tokenizer.ggml.merges"
STRING, ARRAY, FLOAT = 8, 9, 6
THREE_TOKENS = struct.pack("<I", 1) + b"".join(struct.pack("<fIc", 0, 1, text) for text in (b"a", b"b", b"c"))
BACKTRACKING = {"Regex": r"(.*)*(.*)*(.*)*\d{40}"}
GROWING = {
    "type": "Sequence",
    "normalizers": [{"type": "Replace", "pattern": {"Regex": "."}, "content": "a" * 999}] * 4,
}

# The start of a file, the MiB to which zeros extend it, and what it has too many of.
CLAIMS = {
    "keys": (b"GGUF" + struct.pack("<IQQ", 3, 0, HUGE), 0, "metadata keys"),
    "tensors": (b"GGUF" + struct.pack("<IQQ", 3, HUGE, 0), 0, "tensors"),
    "key length": (gguf(struct.pack("<Q", HUGE)), 0, "bytes in one string"),
    "text length": (gguf(string(b"x") + struct.pack("<IQ", STRING, HUGE)), 0, "bytes of text"),
    "tokens": (gguf(array(TOKENS, STRING, HUGE)), 0, "tokens"),
    "merges": (gguf(array(MERGES, STRING, HUGE)), 0, "merges"),
    "numbers": (gguf(array("x", FLOAT, HUGE)), 0, "items in x"),
    "token length": (gguf(array(TOKENS, STRING, 1, struct.pack("<Q", 2 * MIB))), 3, "bytes in one string"),
    "tensor name": (gguf(tensors=[struct.pack("<Q", HUGE)]), 0, "bytes in one string"),
    "dimensions": (gguf(tensors=[string(b"x") + b"\xff" * 4]), 0, "tensor dimensions"),
    "nesting": (gguf(array("x", ARRAY, 1, struct.pack("<IQ", ARRAY, 1) * 5000)), 0, "nested arrays"),
    "empty keys": (b"GGUF" + struct.pack("<IQQ", 3, 0, MIB), 20, "metadata keys"),
    "empty merges": (gguf(array(MERGES, STRING, 4 * MANY)), 130, "empty strings"),
    "empty arrays": (gguf(array("x", ARRAY, MIB)), 20, "arrays in arrays"),
    "zero floats": (gguf(array("x", FLOAT, 4 * MANY)), 70, "numbers in arrays"),
    "zero text": (gguf(string(b"x") + struct.pack("<IQ", STRING, 500 * MIB)), 600, "bytes of text"),
    "big json": (b'{"model": ', 600, "bytes"),
    "json id": (json.dumps({"model": {"vocab": {"a": MANY}}}).encode(), 0, "ids without a token"),
    "json nesting": (b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", 0, "JSON nested"),
    "tiktoken rank": (b"IQ== 0\nIg== %d\n" % MANY, 0, "ids without a token"),
    "big tiktoken": (b"IQ== 0\n" * 1000, 500, "bytes"),
    "tekken size": (tekken(size=HUGE), 0, "tokens"),
    "tekken specials": (tekken(size=MANY, specials=MANY), 0, "unlisted special tokens"),
    "log": (FORMS["current"].replace(b"640", b"%d" % MANY), 0, "tokens in a log"),
    "tokenizer.bin": (THREE_TOKENS, 32, "ids without a token"),
    "llama2.c model": (struct.pack("<7i", 2, 2, 1, 1, 1, 2 * MANY, 1), 0, "tokens"),
}


def rules_of(run):
    return {finding["rule"] for finding in run.json["findings"] if finding["severity"] == "error"}


@pytest.mark.parametrize("name", CLAIMS)
def test_a_claim_past_a_limit_is_refused(cli, tmp_path, name):
    start, size, what = CLAIMS[name]
    (tmp_path / "input").write_bytes(start)
    os.truncate(tmp_path / "input", size * MIB or len(start))
    run = cli("check", tmp_path / "input")
    assert run.status == 2
    assert what in run.err and "past the limit" in run.err


def test_a_table_with_a_modest_gap_is_read(cli, tmp_path):
    (tmp_path / "input").write_bytes(b"IQ== 0\nIg== 5000\n")
    assert cli("check", tmp_path / "input").status == 0


def test_a_big_json_that_ends_in_zeros_is_not_parsed(cli, tmp_path):
    (tmp_path / "input").write_bytes(b'{"model": ')
    os.truncate(tmp_path / "input", 500 * MIB)
    assert "ends in zero bytes" in cli("check", tmp_path / "input").err


@pytest.mark.parametrize(
    "template",
    [
        "a" * 2 * MIB,
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}",
        "{{ 'a' * 10**9 }}",
    ],
    ids=["long", "loop", "recursion", "product"],
)
def test_a_runaway_template_is_a_finding(cli, tmp_path, template):
    changes = {f"tokenizer.chat_template{name}": template + name for name in ("", ".tool_use", ".rag")}
    path = rewrite_gguf(FIXTURES / "bpe.gguf", tmp_path / "m.gguf", changes)
    assert "template-runaway" in rules_of(cli("check", path, "--format", "json"))


@pytest.mark.parametrize(
    "normalizer",
    [
        {"type": "Replace", "pattern": BACKTRACKING, "content": ""},
        GROWING,
        {"type": "Precompiled", "precompiled_charsmap": "/////w=="},
    ],
    ids=["backtracking", "growing", "charsmap"],
)
def test_a_normalizer_that_ends_the_library_is_a_finding(cli, tmp_path, normalizer):
    folder = copy_folder(BPE, tmp_path, {"tokenizer.json": lambda document: document.update(normalizer=normalizer)})
    run = cli("check", folder, "--format", "json")
    copes = HAS_TOKENIZERS_1 and normalizer.get("pattern") == BACKTRACKING  # its regex engine does not run away here
    assert ("load-refused" in rules_of(run)) != copes
    assert not run.err
    assert cli("check", BPE).status == 0


def test_a_damaged_sentencepiece_charsmap_is_a_finding(cli, tmp_path):
    proto = new_proto()
    proto.ParseFromString((FIXTURES / "unigram/spiece.model").read_bytes())
    proto.normalizer_spec.precompiled_charsmap = struct.pack("<I", 1024) + b"\xff" * 1030
    (tmp_path / "tokenizer.model").write_bytes(proto.SerializeToString())
    assert "load-refused" in rules_of(cli("check", tmp_path / "tokenizer.model", "--format", "json"))


@pytest.mark.parametrize("is_absolute", [False, True])
def test_an_index_cannot_lead_out_of_the_folder(cli, tmp_path, is_absolute):
    outside = tmp_path / "outside.safetensors"
    outside.write_bytes(safetensors({}))
    index = {"weight_map": {"model.embed_tokens.weight": str(outside) if is_absolute else f"../{outside.name}"}}
    folder = copy_folder(BPE, tmp_path / "model", {"model.safetensors.index.json": json.dumps(index)})
    assert "outside the folder" in cli("check", folder).out


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("name", ["tokenizer.json", "config.json", "chat_template.jinja", "model.safetensors"])
def test_a_pipe_is_never_opened(cli, tmp_path, name):
    folder = copy_folder(BPE, tmp_path)
    (folder / name).unlink(missing_ok=True)
    os.mkfifo(folder / name)
    for path in (folder, folder / name):
        run = cli("check", path)
        assert "not a regular file" in run.out + run.err


@pytest.mark.parametrize(("pattern", "rules"), [(r"(.*)*(.*)*(?=\d{40})\1", {"load-refused"}), (r"\S+|\s+", set())])
def test_a_tekken_pattern_that_backtracks_is_a_finding(cli, tmp_path, pattern, rules):
    (tmp_path / "tekken.json").write_bytes(tekken(pattern))
    assert rules_of(cli("check", tmp_path / "tekken.json", "--format", "json")) == rules
