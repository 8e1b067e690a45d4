"""An input that is refused is described as what it is."""

import json
import struct

import pytest
from sentencepiece.sentencepiece_model_pb2 import ModelProto

import tokcheck
from tests.support import FIXTURES, copy_folder
from tokcheck.model.blob import MemoryBlob
from tokcheck.model.errors import ReadError
from tokcheck.readers.safetensors import read_tensors

MIB = 1 << 20


@pytest.mark.parametrize("text", ["a" * (MIB + 1), "é" * (MIB // 2 + 1), "🙂" * (MIB // 4 + 1)], ids=len)
def test_the_limit_on_a_token_counts_bytes(tmp_path, text):
    edit = {"tokenizer.json": lambda document: document["model"]["vocab"].update({text: 5000})}
    proto = ModelProto.FromString((FIXTURES / "spm/tokenizer.model").read_bytes())
    proto.pieces.add(piece=text)
    (tmp_path / "tokenizer.model").write_bytes(proto.SerializeToString())
    for path in (copy_folder(FIXTURES / "bpe", tmp_path / "model", edit), tmp_path / "tokenizer.model"):
        with pytest.raises(ReadError, match="bytes in one token is past the limit"):
            tokcheck.load(path)


def test_a_token_at_the_limit_is_read(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps({"model": {"vocab": {"é" * (MIB // 2): 0}}}))
    assert len(tokcheck.load(tmp_path / "t.json").tokens) == 1


@pytest.mark.parametrize("length", [100_000_001, 1 << 40, (1 << 64) - 1])
def test_an_oversized_safetensors_header(length):
    with pytest.raises(ReadError, match="bytes of safetensors header is past the limit of 100,000,000"):
        read_tensors(MemoryBlob("m", struct.pack("<Q", length) + b'{"a": {}}'))


@pytest.mark.parametrize("content", [b'{"data":{"error": 1}}', b"GGUF\3\0\0\0" + bytes(20)])
def test_another_kind_of_file_has_no_oversized_header(content):
    with pytest.raises(ReadError, match="not a safetensors file"):
        read_tensors(MemoryBlob("m", content))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("vocab.json", '{"<pad>": 0, "[UNK]": 1, "|": 2, "E": 3, "T": 4}', "vocab.json lists 3 single characters"),
        ("vocab.json", '{"a": 0, "b": 1, "ab": 2}', "has vocab.json, which tokcheck reads only with a merges.txt"),
        ("merges.txt", "a b", "has merges.txt, but not the vocab.json"),
        ("vocab.bpe", "a b", "does not know the format of vocab.bpe"),
        ("config.json", "{}", "no tokenizer in this folder"),
    ],
)
def test_a_folder_without_a_readable_tokenizer(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(ReadError, match=cause):
        tokcheck.load(tmp_path)
