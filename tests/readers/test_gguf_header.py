import struct

import gguf
import numpy as np
import pytest
from gguf import GGUFValueType as Type

from tests.support import FIXTURES, read_gguf
from tokcheck.api.inputs import read

VALUES = {
    Type.UINT8: 255,
    Type.INT8: -128,
    Type.UINT16: 65535,
    Type.INT16: -32768,
    Type.UINT32: 2**32 - 1,
    Type.INT32: -(2**31),
    Type.UINT64: 2**64 - 1,
    Type.INT64: -(2**63),
    Type.FLOAT32: 0.5,
    Type.FLOAT64: 0.1,
    Type.BOOL: True,
    Type.STRING: "a\0▁🙂",
}


def written(path, fill):
    """By llama.cpp's own writer."""
    writer = gguf.GGUFWriter(path, "llama")
    fill(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(("kind", "value"), VALUES.items())
def test_every_value_type_alone_and_in_an_array(tmp_path, kind, value):
    def fill(writer):
        writer.add_key_value("one", value, kind)
        writer.add_key_value("many", [value, value], Type.ARRAY, kind)

    metadata = read(written(tmp_path / "file", fill)).content.metadata
    assert (metadata["one"].type, metadata["one"].value) == (kind, value)
    assert (metadata["many"].item_type, metadata["many"].value) == (kind, [value, value])


def test_nested_array(tmp_path):
    path = written(tmp_path / "file", lambda writer: writer.add_array("nested", [["a"], ["b", "c"]]))
    assert [inner.value for inner in read(path).content.metadata["nested"].value] == [["a"], ["b", "c"]]


def test_strings_across_many_reads_and_bytes_that_are_not_utf8(tmp_path):
    texts = [b"\xff", *(b"%d" % number * 100 for number in range(10_000))]
    path = written(tmp_path / "file", lambda writer: writer.add_key_value("texts", texts, Type.ARRAY, Type.STRING))
    assert [text.encode("utf-8", "surrogateescape") for text in read(path).content.metadata["texts"].value] == texts


def test_tensor_data_is_not_needed(tmp_path):
    path = written(tmp_path / "file", lambda writer: writer.add_tensor("token_embd.weight", np.ones((7, 32), "f4")))
    path.write_bytes(path.read_bytes()[: -7 * 32 * 4])
    assert [(tensor.name, tensor.dims) for tensor in read(path).content.tensors] == [("token_embd.weight", (32, 7))]


@pytest.mark.parametrize("version", [2, 3])
def test_versions(tmp_path, version):
    source, path = FIXTURES / "spm.gguf", tmp_path / "any-name"
    path.write_bytes(b"GGUF" + struct.pack("<I", version) + source.read_bytes()[8:])
    header = read(path).content
    assert header.version == version
    assert {key: field.value for key, field in header.metadata.items()} == read_gguf(source)
