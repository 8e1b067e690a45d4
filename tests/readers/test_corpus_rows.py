import csv
import io
import json
import random
import tracemalloc

import pytest

from tokcheck.model.errors import ReadError
from tokcheck.readers.corpus import Corpus


def read(tmp_path, name, content, field=None):
    """Return the documents, and the numbers of the rows that were not understood."""
    (tmp_path / name).write_text(content, encoding="utf-8")
    corpus = Corpus(str(tmp_path / name), field)
    return [it.text for it in corpus], [unread.row for unread in corpus.unread.first_unread_rows]


def said(content, **more):
    return {"role": "user", "content": content, **more}


IMAGE = {"type": "image_url", "image_url": {"url": "a.png"}}


@pytest.mark.parametrize(
    ("row", "document"),
    [
        ({"messages": [said([{"type": "text", "text": "a"}, IMAGE]), said("b")]}, "a\nb"),
        ({"content": [{"type": "text", "text": "a"}, "b"]}, "a\nb"),
        ({"messages": [said(None, tool_calls=[{"name": "é"}]), said("b")]}, '[{"name": "é"}]\nb'),
        ({"messages": [said("b", reasoning_content="a")]}, "a\nb"),
        ({"completion": "b", "prompt": "a"}, "a\nb"),
        ({"prompt": "a", "completion": 42}, "a\n42"),
        ({"prompt": [said("a")], "chosen": [said("b")], "rejected": said("c")}, "a\nb\nc"),
        ({"instruction": "a", "input": "", "output": "b"}, "a\nb"),
        ({"system": "a", "conversations": [{"from": "human", "value": "b"}]}, "a\nb"),
        ({"text": None, "content": "", "prompt": "a"}, "a"),
        ({"Text": "a b", "instruction": "a", "output": "b"}, "a b"),
        ("a\ud800", "a?"),
    ],
)
def test_all_the_text_of_a_row_is_read(tmp_path, row, document):
    assert read(tmp_path, "a.jsonl", json.dumps(row)) == ([document], [])


@pytest.mark.parametrize(
    "row",
    [
        {"body": "a"},
        {"question": "a", "response": "b"},
        {"text": None},
        {"text": {"en": "a"}},
        {"text": [1, 2]},
        {"messages": []},
        {"messages": [said([IMAGE])]},
        {"messages": [said("a"), {"role": "user", "utterance": "b"}]},
        None,
    ],
)
def test_a_row_that_is_not_understood_is_counted(tmp_path, row):
    content = f'{{"text": "x"}}\n\n{json.dumps(row)}\n{{"text": ""}}\n{{"text": "y"}}'
    assert read(tmp_path, "a.jsonl", content) == (["x", "y"], [3])


def test_a_named_field_is_read_alone(tmp_path):
    assert read(tmp_path, "a.csv", "prompt,completion\na,b\n") == (["a\nb"], [])
    assert read(tmp_path, "a.csv", "prompt,completion\na,b\n", "Completion") == (["b"], [])


@pytest.mark.parametrize("chunk", [1, 7, 50, 1 << 16])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_read_wherever_its_chunks_end(tmp_path, monkeypatch, chunk, indent):
    monkeypatch.setattr("tokcheck.readers.rows._CHUNK", chunk)
    chance = random.Random(0)
    texts = ["".join(chance.choices('a ],"\\\n😀', k=chance.randint(1, 60))) for _ in range(200)]
    rows = [{"score": chance.choice([float("-inf"), -1.5e-30, None]), "text": text} for text in texts]
    assert read(tmp_path, "a.json", json.dumps([*rows, 1.25e30, "z"], indent=indent)) == ([*texts, "z"], [201])
    assert read(tmp_path, "a.json", "\n".join(json.dumps(row, indent=indent) for row in rows)) == (texts, [])


def test_an_indented_array_may_be_named_jsonl(tmp_path):
    assert read(tmp_path, "a.jsonl", json.dumps([{"text": "a"}, {"text": "b"}], indent=2)) == (["a", "b"], [])


def test_memory_does_not_grow_with_a_json_array(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"text": "a" * 2000}, {"body": "b"}] * 3000))
    corpus = Corpus(str(tmp_path / "a.json"))
    tracemalloc.start()
    try:
        assert sum(1 for _ in corpus) == corpus.unread.unread_rows == 3000
        assert tracemalloc.get_traced_memory()[1] < corpus.files.size / 5
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "texts",
    [
        ['"Stop, he said', "b", "c"],
        ['"Stop," he said', '"Yes"'],
        ['"one speech', "over three", 'rows"'],
        ['"Yes"', "a, b; c"],
    ],
)
@pytest.mark.parametrize("layout", ["{}\n", "1\t{}\n", "{}\t1\n"])
def test_a_quote_in_plain_tsv_is_text(tmp_path, texts, layout):
    assert read(tmp_path, "a.tsv", "".join(map(layout.format, ["text", *texts]))) == (texts, [])


@pytest.mark.parametrize("text", ['"Stop," he said', "two\nlines", "a\ttab", "plain"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_tsv_from_a_spreadsheet_is_unquoted(tmp_path, text, quoting):
    csv.writer(saved := io.StringIO(), "excel-tab", quoting=quoting).writerows([["id", "text"], [1, "a"], [2, text]])
    assert read(tmp_path, "a.tsv", saved.getvalue()) == (["a", text], [])


def test_table_rows_that_do_not_fit_the_header_are_counted(tmp_path):
    content = 'Export\nid,text\n1,"a\nb"\n2\n3,cut, here\n,\n4,"Stop" he said\n5,c,\n'
    assert read(tmp_path, "a.csv", content) == (["a\nb", "c"], [5, 6, 8])


def test_data_above_a_line_that_looks_like_the_header_is_counted(tmp_path):
    assert read(tmp_path, "a.csv", "kind,body\nimage,a\ntext,b\nimage,c\n")[1] == [1, 2]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", '[{"text": "a"},\n{"text": "b"}', "line 2: the file ends inside its array"),
        ("a.json", '[{"text": "a"},\n{"text": "b', "line 2: unterminated string"),
        ("a.json", '[{"text": "a"}\n\n{"text": "b"}]', "line 3: expecting ','"),
        ("a.csv", 'text\n"open\nb\nc\n', "line 2"),
    ],
)
def test_a_file_whose_rows_cannot_be_told_apart_is_refused(tmp_path, name, content, cause):
    with pytest.raises(ReadError, match=cause):
        read(tmp_path, name, content)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"])
@pytest.mark.parametrize("binary", [b"\0\0\0\x20ftypisom\0\0\2\0", b"\x93\0\x01\xd8" * 9, b"\1\0\0\0" + bytes(60)])
def test_wide_text_is_read_and_binary_files_beside_it_are_not(tmp_path, encoding, binary):
    (tmp_path / "a.txt").write_text(text := "a 🙂" * 200, encoding=encoding)
    (tmp_path / "b.bin").write_bytes(binary)
    corpus = Corpus(str(tmp_path))
    assert ([it.text for it in corpus], corpus.unread.unread_files) == ([text], 1)


def test_two_tables_with_long_cells_can_be_read_at_once(tmp_path):
    """Threads interleave like this, and the csv module's limit on a cell is shared by all of them."""
    limit = csv.field_size_limit()
    long_cell = "x" * (limit + 1)
    (tmp_path / "a.csv").write_text(f"text\nshort\n{long_cell}\n")
    first, second = (iter(Corpus(str(tmp_path / "a.csv"), None)) for _ in range(2))
    assert next(first).text == next(second).text == "short"
    assert csv.field_size_limit() == limit
    assert [it.text for it in first] == [it.text for it in second] == [long_cell]
    assert csv.field_size_limit() == limit
