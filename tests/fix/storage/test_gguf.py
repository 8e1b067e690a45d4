import struct
import tempfile
from dataclasses import replace
from pathlib import Path

import gguf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fix.storage.models import (
    NOTE,
    NOTE_LENGTH,
    WAYS,
    edit,
    fix,
    make_gguf,
    make_model,
    snapshot,
    tensors,
    with_fields,
)
from tests.support import read_gguf
from tokcheck.api.inputs import read
from tokcheck.fix.storage import copying, disk
from tokcheck.fix.storage.copying import write_copy
from tokcheck.fix.storage.in_place import undo, write_in_place
from tokcheck.fix.storage.refusals import Written
from tokcheck.model.errors import WriteError
from tokcheck.model.gguf import Field, GgufType

VALUES = {
    GgufType.STRING: st.text(max_size=20) | st.integers(0, 9000).map(lambda length: "é" * length),
    GgufType.BOOL: st.booleans(),
    GgufType.FLOAT32: st.floats(width=32, allow_nan=False),
    GgufType.FLOAT64: st.floats(allow_nan=False),
    **{GgufType[f"UINT{bits}"]: st.integers(0, 2**bits - 1) for bits in (8, 16, 32, 64)},
    **{GgufType[f"INT{bits}"]: st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
}
FIELDS = st.one_of(
    *(st.builds(Field, st.just(kind), values) for kind, values in VALUES.items()),
    *(
        st.builds(Field, st.just(GgufType.ARRAY), st.lists(values, max_size=4), st.just(kind))
        for kind, values in VALUES.items()
    ),
)
CHANGES = st.dictionaries(st.sampled_from([NOTE, "a", "b"]) | st.text(min_size=1, max_size=9), FIELDS | st.none())


def as_gguf_reads_it(path):
    fields = gguf.GGUFReader(path).fields
    ours = ("GGUF.", "tokcheck.padding")
    return [(key, field.types[0], field.contents()) for key, field in fields.items() if not key.startswith(ours)]


@settings(max_examples=60)
@given(st.lists(CHANGES, min_size=1, max_size=3), st.sampled_from([None, 8, 64, 8192]), st.sampled_from([1, 6000]))
def test_arbitrary_metadata_round_trips(rounds, alignment, note_length):
    with tempfile.TemporaryDirectory() as folder:
        path, copy = make_gguf(Path(folder, "m.gguf"), note_length, alignment), Path(folder, "copy.gguf")
        weights, history = tensors(path), []
        for changes in rounds:
            original, before = read(path), path.read_bytes()
            edited = with_fields(original, changes)
            write_copy(original, edited, copy)
            history += [before] * len(write_in_place(original, edited).paths)
            expected = [(k, f.type, f.value) for k, f in edited.content.metadata.items() if k != "tokcheck.padding"]
            assert as_gguf_reads_it(path) == as_gguf_reads_it(copy) == expected
            assert tensors(path) == tensors(copy) == weights
        for before in reversed(history):
            undo(str(path))
            assert path.read_bytes() == before


@pytest.mark.parametrize("way", WAYS)
def test_in_place_keeps_the_file_and_touches_only_its_header(tmp_path, way):
    path = make_model(tmp_path, way)
    old, weights = path.stat(), tensors(path)
    assert fix(path, WAYS[way]) == Written((str(path),))
    assert path.stat().st_ino == old.st_ino and (path.stat().st_size > old.st_size) == (way == "insert")
    assert ("tokcheck.padding" in read_gguf(path)) == (way != "overwrite")
    assert read_gguf(path)[NOTE] == "n" * WAYS[way] and tensors(path) == weights


def test_every_small_amount_of_slack_is_taken_up(tmp_path):
    path = make_gguf(tmp_path / "m.gguf")
    size, weights = path.stat().st_size, tensors(path)
    for shorter in range(80):
        assert not fix(path, NOTE_LENGTH - shorter).notices
        assert path.stat().st_size == size and tensors(path) == weights


def test_without_an_insert_the_file_is_copied_and_that_is_said(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "block_size", lambda fd: None)
    monkeypatch.delattr("os.copy_file_range", raising=False)
    path = make_gguf(tmp_path / "m.gguf")
    path.chmod(0o640)
    before, weights, mode = snapshot(tmp_path), tensors(path), path.stat().st_mode
    assert "copied and renamed" in fix(path).notices[0]
    assert tensors(path) == weights and path.stat().st_mode == mode and "tokcheck.padding" not in read_gguf(path)
    undo(str(path))
    assert snapshot(tmp_path) == before


def test_no_change_writes_nothing_in_place_and_an_identical_copy(tmp_path):
    path = make_gguf(tmp_path / "m.gguf")
    fix(path, 10)
    before = snapshot(tmp_path)
    assert fix(path, 10) == Written() and snapshot(tmp_path) == before
    write_copy(*edit(path, 10), tmp_path / "copy.gguf")
    assert (tmp_path / "copy.gguf").read_bytes() == path.read_bytes()


def test_untouched_keys_keep_bytes_that_python_would_change(tmp_path):
    signalling_nan, odd_bool = b"x\6\0\0\0\1\0\x80\x7f", b"y\7\0\0\0\2"
    entries = b"".join(struct.pack("<Q", 1) + entry for entry in (signalling_nan, odd_bool))
    (path := tmp_path / "m.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 2, 0, 3) + entries + entries[-14:])
    fix(path, 1)
    assert path.read_bytes().startswith(b"GGUF" + struct.pack("<IQQ", 2, 0, 3) + entries)
    assert list(read_gguf(path)) == ["x", "y", NOTE]


def test_nested_arrays_invalid_text_and_a_field_from_another_key(tmp_path):
    original = read(path := make_gguf(tmp_path / "m.gguf"))
    inner = [Field(GgufType.ARRAY, ["\udcff"], GgufType.STRING), Field(GgufType.ARRAY, [], GgufType.INT8)]
    fields = {
        "nested": Field(GgufType.ARRAY, inner, GgufType.ARRAY),
        NOTE: original.content.metadata["general.architecture"],
    }
    write_in_place(original, with_fields(original, fields))
    assert struct.pack("<IIQIQQcIQ", 9, 9, 2, 8, 1, 1, b"\xff", 1, 0) in path.read_bytes()
    assert read(path).content.value(NOTE) == "llama"


@pytest.mark.parametrize(
    ("key", "field", "cause"),
    [
        ("general.alignment", Field(GgufType.UINT32, 64), "cannot change"),
        ("a", Field(GgufType.UINT8, 256), "does not fit"),
        ("a", Field(GgufType.ARRAY, ["a" * 2**21], GgufType.STRING), "limit"),
    ],
)
def test_what_would_not_open_again_is_refused(tmp_path, key, field, cause):
    original = read(make_gguf(tmp_path / "m.gguf"))
    before = snapshot(tmp_path)
    with pytest.raises(WriteError, match=cause):
        write_in_place(original, with_fields(original, {key: field}))
    assert snapshot(tmp_path) == before


def test_a_split_is_copied_whole_with_patches(tmp_path, monkeypatch):
    make_gguf(tmp_path / "m.gguf", split_max_tensors=2)
    shards = sorted(tmp_path.iterdir())
    blobs = [read(shard).source for shard in shards]
    patches = ((blob, blob.size - 4, b"abcd") for blob in blobs)
    monkeypatch.setattr(copying, "tensor_patches", lambda *_: patches)
    written = write_copy(*edit(shards[0]), tmp_path / "out")
    assert written.paths == tuple(str(tmp_path / "out" / shard.name) for shard in shards)
    for shard in shards:
        assert (
            b"".join(tensors(tmp_path / "out" / shard.name).values())
            == b"".join(tensors(shard).values())[:-4] + b"abcd"
        )
    with pytest.raises(WriteError, match="is the input"):
        write_copy(*edit(shards[0]), tmp_path)
    shards[1].unlink()
    with pytest.raises(WriteError, match="cannot be copied whole"):
        write_copy(*edit(shards[0]), tmp_path / "other")


@pytest.mark.parametrize("offset", [0, 10**9])
def test_a_patch_outside_the_tensor_data_leaves_no_output(tmp_path, monkeypatch, offset):
    original = read(make_gguf(tmp_path / "m.gguf"))
    monkeypatch.setattr(copying, "tensor_patches", lambda *_: [(original.source, offset, b"x")])
    with pytest.raises(WriteError, match="outside its data"):
        write_copy(original, replace(original), tmp_path / "out")
    assert list(snapshot(tmp_path)) == ["m.gguf"]


def test_a_copy_of_a_sparse_file_has_the_same_data(tmp_path):
    path = make_gguf(tmp_path / "m.gguf")
    with open(path, "r+b") as file:
        file.seek(3_000_000)
        file.write(b"island")
        file.truncate(6_000_000)
    write_copy(*edit(path), tmp_path / "out")
    assert (tmp_path / "out").read_bytes().endswith(path.read_bytes()[read(path).content.data_start :])
