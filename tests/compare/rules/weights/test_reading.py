"""NaN and Inf, how much is read, and vectors that are added."""

import gguf
import numpy as np
import pytest

import tokcheck
from tests.compare.rules.weights.models import EMBEDDING, converted, found, stored_tensors, write_folder, write_gguf
from tests.support import FIXTURES, copy_folder, problems, read_gguf
from tokcheck.api.inputs import open_model
from tokcheck.editing.apply import apply
from tokcheck.fix.storage.copying import write_copy
from tokcheck.model.edit import Edit
from tokcheck.model.tensor_edit import SetValues
from tokcheck.sources.local import FileBlob

pytestmark = [pytest.mark.filterwarnings("error::RuntimeWarning:tokcheck"), pytest.mark.counts_reads]


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", [EMBEDDING, "model.norm.weight", "model.layers.0.self_attn.q_proj.weight"])
def test_a_sampled_value_that_is_no_number(source, weights, path, name, value):
    weights[name].flat[3] = value
    write_gguf(path, converted(weights), kind="F16")
    assert problems(tokcheck.check(path)) == [("weights-not-finite", "error")]
    assert problems(tokcheck.compare(source, path)) == [("weights-not-finite", "error")]


def test_only_a_scan_finds_what_lies_outside_the_sample(cli, source, weights, tmp_path):
    weights["model.layers.1.mlp.up_proj.weight"][77, 5] = np.nan
    folder = write_folder(tmp_path / "model", weights)
    assert cli("check", folder).status == cli("check", "--scan-weights", source).status == 0
    assert "row 77" in cli("check", "--scan-weights", folder).out
    assert found(tokcheck.compare(source, folder, scan_weights=True), "weights-not-finite").severity == "error"


def wide_model(path):
    """Writes the header of a 405B model in float32, and returns the size that the file would have."""
    width, heads, layers = 16384, 128, 126
    shapes = {"token_embd": (128_000, width), "output": (128_000, width)}
    for i in range(layers):
        shapes |= {f"blk.{i}.attn_q": (width, width), f"blk.{i}.attn_k": (1024, width)}
        shapes |= {f"blk.{i}.attn_norm": (width,), f"blk.{i}.ffn_norm": (width,)}
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in read_gguf(path.with_name("model.gguf")).items():
        if key.startswith("tokenizer."):
            value_type = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, value_type)
    writer.add_head_count(heads)
    writer.add_head_count_kv(8)
    sizes = [4 * int(np.prod(shape)) for shape in shapes.values()]
    for (name, shape), size in zip(shapes.items(), sizes, strict=True):
        writer.add_tensor_info(f"{name}.weight", shape, np.dtype("f4"), size)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    return sum(sizes) + path.stat().st_size + 32


@pytest.mark.parametrize("are_related", [True, False])
def test_little_is_read_of_a_huge_model(path, tmp_path, monkeypatch, are_related):
    write_gguf(path, {})
    paths = [tmp_path / "one.gguf", tmp_path / "other.gguf"]
    sizes = {str(file): wide_model(file) for file in paths}
    opened, read, lengths = FileBlob.__init__, FileBlob.read, []

    def open_as_huge(blob, name):
        opened(blob, name)
        blob.size = sizes[name]

    def read_made_up_data(blob, offset, length):
        if offset < blob.local_path.stat().st_size:
            return read(blob, offset, length)
        lengths.append(length)
        seed = offset + (not are_related and blob.name.endswith("other.gguf"))
        return np.random.default_rng(seed).normal(size=length // 4).astype("f4").tobytes()

    monkeypatch.setattr(FileBlob, "__init__", open_as_huge)
    monkeypatch.setattr(FileBlob, "read", read_made_up_data)
    assert (found(tokcheck.compare(*paths), "weights-differ") is None) == are_related
    assert 1e6 < sum(lengths) <= 300e6  # in float32, and from both sides


@pytest.mark.parametrize(
    "options", [{}, {"split_max_tensors": 20}, {"split_max_tensors": 20, "small_first_shard": True}]
)
def test_vectors_are_replaced_and_added(weights, path, output, tmp_path, options):
    write_gguf(path, converted(weights) | {"old.weight": np.zeros(3, "f4")}, **options)
    parts = sorted(tmp_path.glob("*.gguf"))
    vectors = {"old.weight": (1, 2, 3), "new.weight": (4.5,) * 5, "newer.weight": (6,)}
    model = open_model(parts[0])
    edited = apply(model, [Edit("tensor", SetValues(values), name, safe=False) for name, values in vectors.items()])
    written = write_copy(model.artifact, edited.artifact, output).paths
    expected = {name: np.array(values, "f4").tobytes() for name, values in vectors.items()}
    assert stored_tensors(*written) == stored_tensors(*parts) | expected
    assert problems(tokcheck.check(written[0])) == [("gguf-tensor-unplaced", "error")]  # the made-up names


@pytest.mark.parametrize("file", ["model.onnx", "onnx/model_q4.onnx", "openvino_model.bin", "pytorch_model.bin"])
def test_weights_that_were_not_read_are_said_without_verbose(tmp_path, file):
    folder = copy_folder(FIXTURES / "bpe", tmp_path / "exported", {file: b"weights"})
    for report in (tokcheck.check(folder), tokcheck.compare(FIXTURES / "bpe", folder)):
        assert report.ok
        assert f"were not read: tokcheck does not read {file}" in str(report)


def test_a_trainers_own_files_are_no_weights(tmp_path):
    folder = copy_folder(FIXTURES / "bpe", tmp_path / "trained", {"training_args.bin": b"x", "optimizer.pt": b"x"})
    assert "not read" not in str(tokcheck.check(folder))
