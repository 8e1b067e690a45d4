"""`fix --data`. tests/conformance/test_training_data.py has the real TRL train on the same copies."""

import bz2
import csv
import gzip
import json
import lzma
import shlex
import tracemalloc
import zipfile

import lz4.frame
import pyarrow
import pytest
from pyarrow import feather, ipc, parquet

import tokcheck
from tests.compare.rules.training.sets import (
    ANSWERED,
    ASKED,
    CHAT,
    DROPPED,
    MENDED,
    SHAPE,
    SOUND,
    WRITES_TOOLS,
    calling,
    said,
)
from tests.support import FIXTURES, copy_folder, problems

BAD = {"messages": [ASKED, said("assistant", "")]}
RENAMED = {"messages": [said("human", "hello"), ANSWERED]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return copy_folder(FIXTURES / "bpe", tmp_path_factory.mktemp("model"), {"chat_template.jinja": WRITES_TOOLS})


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def saved(path, rows):
    path.write_bytes(lines(rows))
    return path


def rows_in(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def about_data(report):
    return [(it.rule, it.fix) for it in report.findings if it.rule.startswith("data-")]


@pytest.mark.parametrize("name", MENDED)
def test_what_has_one_reading_is_mended(model, tmp_path, name):
    rule, rows, expected = MENDED[name]
    data, clean = saved(tmp_path / "a.jsonl", rows), tmp_path / "b.jsonl"
    assert (rule, "safe") in about_data(tokcheck.check(model, data=data))
    report = tokcheck.fix(model, data=data, output=clean)
    assert (rows_in(clean), rows_in(data), report.written) == (expected, rows, (str(clean),))
    assert about_data(report) == about_data(tokcheck.check(model, data=clean)) == []
    assert all(edit.safe for edit in report.edits)
    assert tokcheck.fix(model, data=clean, unsafe=True).edits == ()


@pytest.mark.parametrize("name", DROPPED)
def test_a_row_is_dropped_only_with_unsafe_and_is_listed(model, tmp_path, name):
    rule, row = DROPPED[name]
    data, clean = saved(tmp_path / "a.jsonl", [SOUND, row, SOUND]), tmp_path / "b.jsonl"
    assert about_data(tokcheck.fix(model, data=data, output=clean)) == [(rule, "unsafe")]
    assert (clean.read_bytes(), sorted(tmp_path.iterdir())) == (data.read_bytes(), [data, clean])
    assert about_data(tokcheck.fix(model, data=data, output=clean, unsafe=True)) == []
    [listed] = rows_in(tmp_path / "b.dropped.jsonl")
    assert (rows_in(clean), listed["row"], listed["value"], bool(listed["reason"])) == ([SOUND] * 2, 2, row, True)
    assert tokcheck.fix(model, data=data, output=clean, unsafe=True, ignore=rule).edits == ()
    assert rows_in(tmp_path / "b.dropped.jsonl") == []


def test_tools_that_the_template_never_writes(tmp_path):
    data = saved(tmp_path / "a.jsonl", [SOUND, calling({}), calling({"for": "it"}, "One moment.")])
    [finding] = [it for it in tokcheck.check(FIXTURES / "bpe", data=data).findings if it.rule == "data-text-dropped"]
    assert (finding.evidence["rows"], finding.fix) == (2, "unsafe")
    only_calls = saved(tmp_path / "b.jsonl", [calling({})])
    assert about_data(tokcheck.check(FIXTURES / "bpe", data=only_calls)) == [("data-text-dropped", None)]
    with pytest.raises(tokcheck.TokcheckError, match="every row would be dropped"):
        tokcheck.fix(FIXTURES / "bpe", data=only_calls, output="c.jsonl", unsafe=True)
    assert sorted(tmp_path.iterdir()) == [data, only_calls]


def test_a_second_call_that_is_left_out_and_a_message_that_is_repeated(tmp_path):
    template = WRITES_TOOLS.replace("m.tool_calls or []", "(m.tool_calls or [])[:1]").replace(
        "{{ m.content }}", "{{ m.content * 2 }}"
    )
    folder, row = copy_folder(FIXTURES / "bpe", tmp_path / "m", {"chat_template.jinja": template}), calling({"a": "b"})
    assert about_data(tokcheck.check(folder, data=[row])) == []
    row["messages"][1]["tool_calls"] += calling({"a": "elsewhere"})["messages"][1]["tool_calls"]
    assert about_data(tokcheck.check(folder, data=[row])) == [("data-text-dropped", None)]
    long = {"messages": [said("user", "a question of more than a few words"), ANSWERED]}
    assert about_data(tokcheck.check(folder, data=[long])) == [("data-text-garbled", None)]


@pytest.mark.parametrize(
    ("row", "shape"),
    [
        ({"prompt": "hello"}, "prompt only"),
        ({"prompt": [ASKED], "answer": "42"}, "prompt only"),
        ({"prompt": "a", "answer": " 42"}, "prompt and completion"),
        ({"prompt": "a", "completions": ["b", "c"], "labels": [True, False]}, "stepwise"),
        (calling({"for": "it"}) | {"tools": json.dumps(calling({})["tools"])}, "messages"),
    ],
)
def test_sound_rows_of_other_trainers(model, row, shape):
    report = tokcheck.check(model, data=[row])
    assert (about_data(report), report.checked[0].data["shapes"]) == ([], {shape: 1})


def test_flaws_of_prompts_and_steps(model):
    assert about_data(tokcheck.check(model, data=[{"prompt": [said("user", "[INST]")]}])) == [
        ("data-marker-foreign", None)
    ]
    steps = [{"prompt": "a", "completions": ["b"], "labels": labels} for labels in ([True], [])]
    assert about_data(tokcheck.check(model, data=steps)) == [("data-row-unreadable", None)]
    assert (SHAPE, "warning") in problems(tokcheck.check(model, data=[{"text": "a"}], assistant_only=True))


def test_sound_rows_keep_their_very_bytes(model, tmp_path):
    odd = b'{ "n": 1e400, "messages":' + json.dumps(CHAT).encode() + b', "s":"\\u00e9", "n": 0.10}\n'
    (tmp_path / "a.jsonl").write_bytes(odd + lines([RENAMED]) + odd)
    tokcheck.fix(model, data="a.jsonl", output="b.jsonl")
    assert (tmp_path / "b.jsonl").read_bytes() == odd + lines([SOUND]) + odd


def zstd():
    return pytest.importorskip("compression.zstd" if hasattr(zipfile, "ZIP_ZSTANDARD") else "backports.zstd")


def zipped(data):
    with zipfile.ZipFile("made.zip", "w") as archive:
        archive.writestr("in/a.jsonl", data)
    with open("made.zip", "rb") as file:
        return file.read()


def columnar(write):
    def save(rows):
        sink = pyarrow.BufferOutputStream()
        write(pyarrow.Table.from_pylist(rows), sink)
        return sink.getvalue().to_pybytes()

    return save


def write_stream(table, sink):
    with ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


# By name: how to save rows, and how to read them back.
FORMATS = {
    **dict.fromkeys(("a.txt", "a.jl", "a"), (lines, rows_in)),
    **{
        f"a.jsonl{suffix}": (
            lambda rows, codec=codec: codec().compress(lines(rows)),
            lambda path, codec=codec: [json.loads(it) for it in codec().decompress(path.read_bytes()).splitlines()],
        )
        for suffix, codec in {
            ".gz": lambda: gzip,
            ".bz2": lambda: bz2,
            ".xz": lambda: lzma,
            ".zst": zstd,
            ".lz4": lambda: lz4.frame,
        }.items()
    },
    "a.zip": (lambda rows: zipped(lines(rows)), lambda path: rows_in(zipfile.Path(path, "in/a.jsonl"))),
    "a.json": (lambda rows: json.dumps(rows, indent=1).encode("utf-16"), lambda path: json.loads(path.read_text())),
    "wrapped.json": (
        lambda rows: json.dumps({"version": "1", "data": rows, "by": {"a": 1}}, indent=1).encode(),
        lambda path: (it := json.loads(path.read_text())).keys() == {"version", "data", "by"} and it["data"],
    ),
    "a.parquet": (columnar(parquet.write_table), lambda path: parquet.read_table(path).to_pylist()),
    "a.arrow": (columnar(write_stream), lambda path: ipc.open_stream(path).read_all().to_pylist()),
    "file.arrow": (columnar(feather.write_feather), lambda path: ipc.open_file(path).read_all().to_pylist()),
}


@pytest.mark.parametrize("name", FORMATS)
def test_the_copy_has_the_format_of_its_input(model, tmp_path, name):
    save, read = FORMATS[name]
    (tmp_path / name).write_bytes(save([row | {"id": place} for place, row in enumerate([SOUND, BAD, RENAMED])]))
    assert about_data(tokcheck.check(model, data=name)) == [
        ("data-role-unknown", "safe"),
        ("data-mask-empty", "unsafe"),
    ]
    report = tokcheck.fix(model, data=name, output=f"clean-{name}", unsafe=True)
    assert read(tmp_path / f"clean-{name}") == [SOUND | {"id": 0}, SOUND | {"id": 2}]
    assert [row["row"] for row in rows_in(tmp_path / report.written[1])] == [2]


def test_calls_in_parquet_keep_their_own_arguments(model, tmp_path):
    rows = [calling('{"a": 1}'), calling('{"b": "c"}')]
    parquet.write_table(pyarrow.Table.from_pylist(rows), "a.parquet")
    tokcheck.fix(model, data="a.parquet", output="b.parquet")
    calls = [json.loads(row["messages"][1])["tool_calls"][0] for row in parquet.read_table("b.parquet").to_pylist()]
    assert [call["function"]["arguments"] for call in calls] == [{"a": 1}, {"b": "c"}]
    assert about_data(tokcheck.check(model, data="b.parquet")) == []


def test_a_table_stays_one_unless_json_lines_are_asked_for(model, tmp_path):
    cells = [["note", "talk"], ["a\r\nb", json.dumps(CHAT)], ["c", json.dumps(RENAMED["messages"])]]
    with open("a.csv", "w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(cells)
    assert about_data(tokcheck.fix(model, data="a.csv", data_field="talk", output="b.csv")) == [(SHAPE, "safe")]
    with open("b.csv", newline="") as file:
        assert list(csv.reader(file, delimiter=";")) == [["note", "messages"], cells[1], ["c", json.dumps(CHAT)]]
    assert about_data(tokcheck.fix(model, data="a.csv", data_field="talk", output="b.jsonl")) == []
    assert rows_in(tmp_path / "b.jsonl") == [{"note": "a\r\nb", **SOUND}, {"note": "c", **SOUND}]
    with pytest.raises(tokcheck.TokcheckError, match=r"has the format of a\.csv"):
        tokcheck.fix(model, data="a.csv", output="b.parquet")


def test_every_file_of_a_folder_is_accounted_for(cli, model, tmp_path):
    (folder := tmp_path / "set").mkdir()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (folder / "train.jsonl.gz").write_bytes(gzip.compress(lines([SOUND, RENAMED])))
    saved(elsewhere / "valid", [SOUND, BAD])
    (folder / "linked").symlink_to(elsewhere)
    (elsewhere / "loop").symlink_to(folder)
    (folder / "README.md").write_text("About")
    data = tokcheck.check(model, data="set").checked[0].data
    assert (data["rows"], [it["path"] for it in data["assumed"]]) == (4, ["set/linked/valid"])
    assert {it["path"] for it in data["files_not_read"]} == {"set/README.md", "set/linked/loop"}
    assert "set/README.md was not read" in cli("check", model, "--data", "set").out
    tokcheck.fix(model, data="set", output="clean", unsafe=True)
    assert gzip.decompress((tmp_path / "clean/train.jsonl.gz").read_bytes()) == lines([SOUND] * 2)
    assert rows_in(tmp_path / "clean/linked/valid") == [SOUND]
    assert [(it["file"], it["row"]) for it in rows_in(tmp_path / "clean.dropped.jsonl")] == [("set/linked/valid", 2)]


def test_a_list_of_paths_is_read_and_a_list_of_texts_is_not(model, tmp_path):
    saved(tmp_path / "a.jsonl", [SOUND] * 2)
    assert tokcheck.check(model, data=["a.jsonl", tmp_path / "a.jsonl"]).checked[0].data["shapes"] == {"messages": 4}
    assert tokcheck.check(model, data=["open a.jsonl", "b"]).checked[0].data["shapes"] == {"text": 2}
    with pytest.raises(tokcheck.TokcheckError, match=r"b\.jsonl"):
        tokcheck.check(model, data=["b.jsonl"])


def test_one_bad_byte_costs_one_row(model, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(b'{"text": "a"}\n{"text": "caf\xe9"}\n')
    [finding] = [it for it in tokcheck.fix(model, data="a.jsonl", output="b.jsonl").findings if it.severity == "error"]
    assert finding.evidence["notes"] == ["row 2: it is not UTF-8: it has the byte 0xe9 after 13 characters"]
    assert (tmp_path / "b.jsonl").read_bytes() == (tmp_path / "a.jsonl").read_bytes()
    tokcheck.fix(model, data="a.jsonl", output="b.jsonl", unsafe=True)
    assert rows_in(tmp_path / "b.dropped.jsonl")[0]["text"].encode(errors="surrogateescape") == b'{"text": "caf\xe9"}\n'


def test_a_row_past_our_limit_is_not_blamed_and_not_dropped(model, tmp_path):
    data = saved(tmp_path / "a.jsonl", [SOUND, {"messages": [said("user", "a " * 3_000_000), ANSWERED]}])
    report = tokcheck.fix(model, data=data, output="b.jsonl", unsafe=True)
    assert (about_data(report), (tmp_path / "b.jsonl").read_bytes()) == ([], data.read_bytes())
    assert any("row 2" in skip.reason and "tokcheck's limit" in skip.reason for skip in report.skipped)


def test_a_file_that_is_cut_short_is_an_error_and_leaves_no_copy(model, tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(lines({"text": str(n)} for n in range(9999)))[:-500])
    with pytest.raises(tokcheck.TokcheckError, match="cut short"):
        tokcheck.fix(model, data="a.jsonl.gz", output="b.jsonl.gz")
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl.gz"]


@pytest.mark.parametrize("output", ["a.jsonl", "link.jsonl", "notes.jsonl", "taken.jsonl"])
def test_nothing_but_an_earlier_copy_is_replaced(cli, model, tmp_path, output):
    saved(tmp_path / "a.jsonl", [SOUND, BAD])
    (tmp_path / "link.jsonl").symlink_to("a.jsonl")
    for name in ("notes.jsonl", "taken.dropped.jsonl"):
        saved(tmp_path / name, [{"loss": 1}])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cli("fix", model, "--data", "a.jsonl", "--unsafe", "-o", output).status == 2
    assert cli("fix", model, "--data", "a.jsonl", "--in-place").status == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_printed_command_cleans_the_set(cli, model, tmp_path):
    saved(tmp_path / "my set.jsonl", [SOUND, BAD, RENAMED, {"messages": [ASKED, said("assistant", "word " * 99)]}])
    command = cli("check", model, "--data", "my set.jsonl", "--max-length", 64).out.splitlines()[-1].partition(": ")[2]
    assert cli(*shlex.split(command)[1:]).status == 0
    assert rows_in(tmp_path / "my set-clean.jsonl") == [SOUND] * 2


def test_memory_does_not_grow_with_the_set(model, tmp_path):
    peaks = []
    for rows in (1, 150, 600):
        data = saved(tmp_path / "a.jsonl", [{"text": "hello " * 600}] * rows)
        tracemalloc.start()
        tokcheck.fix(model, data=data, output="b.jsonl")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
