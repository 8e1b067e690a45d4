import csv
import html
import json

import pytest

import tokcheck
from tests.support import FIXTURES, read_gguf, rewrite_gguf

BPE = FIXTURES / "bpe"
# Only the first and last hold the swapped tokens, three times in all.
DOCUMENTS = ["the boat, the boat", "nothing here;\nnor here", 'a "quoted" light']


@pytest.fixture
def swapped(tmp_path):
    tokens = read_gguf(FIXTURES / "bpe.gguf")["tokenizer.ggml.tokens"]
    other = {"Ġboat": "Ġlight", "Ġlight": "Ġboat"}
    changes = {"tokenizer.ggml.tokens": [other.get(token, token) for token in tokens]}
    return rewrite_gguf(FIXTURES / "bpe.gguf", tmp_path / "swapped.gguf", changes)


def write_csv(path, delimiter=",", title=(), encoding="utf-8"):
    with path.open("w", newline="", encoding=encoding) as file:
        rows = [*title, ["id", "Text"], *enumerate(DOCUMENTS)]
        csv.writer(file, delimiter=delimiter).writerows(rows)


WRITERS = {
    "a.txt": lambda path: path.write_text("\n\n".join(DOCUMENTS)),
    "crlf.txt": lambda path: path.write_bytes("\n\n".join(DOCUMENTS).replace("\n", "\r\n").encode("utf-16")),
    "a.jsonl": lambda path: path.write_text("".join(json.dumps({"n": 1, "text": d}) + "\n\n" for d in DOCUMENTS)),
    "chat.JSONL": lambda path: path.write_text(
        "\n".join(json.dumps({"messages": [{"content": d}]}) for d in DOCUMENTS)
    ),
    "array.json": lambda path: path.write_text(json.dumps([{"text": d} for d in DOCUMENTS], indent=1), "utf-16"),
    "a.csv": write_csv,
    "excel.tsv": lambda path: write_csv(path, "\t", encoding="utf-16"),
    "excel.csv": lambda path: write_csv(path, ";", [["Export"], []], "utf-8-sig"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_form_gives_the_same_counts(swapped, tmp_path, name):
    WRITERS[name](tmp_path / name)
    measured = tokcheck.compare(BPE, swapped, corpus=tmp_path / name).pairs[0].corpus
    assert (measured["documents"], measured["documents_differing"], measured["tokens_differing"]) == (3, 2, 3)
    assert measured["reference_tokens"] == measured["candidate_tokens"]
    assert (measured["commonest"][0]["count"], measured["commonest"][0]["reference"]["tokens"]) == (2, ["Ġboat"])


def test_jobs_do_not_change_the_result(swapped, tmp_path):
    (tmp_path / "texts/inner").mkdir(parents=True)
    (tmp_path / "texts/inner/long.txt").write_text("\n\n".join(DOCUMENTS * 6000))
    (tmp_path / "texts/picture.png").write_bytes(b"\x89PNG\0\0")
    one, two = (tokcheck.compare(BPE, swapped, corpus=tmp_path / "texts", jobs=n).pairs[0].corpus for n in (1, 2))
    assert one == two
    assert one["documents_differing"] == 12000


def test_a_healthy_pair_differs_nowhere(cli):
    run = cli("compare", BPE, FIXTURES / "bpe.gguf", "--corpus", FIXTURES / "text.txt")
    assert run.status == 0
    assert "corpus: 0 of" in run.out


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"body": "x", "n": 1}\n', "--corpus-field"),
        ("a.jsonl", '{"text": "x"}\n{"text"\n', "line 2"),
        ("a.csv", "question,answer\nx,y\n", "question, answer"),
        ("a.txt", "", "no text"),
    ],
)
def test_an_unclear_corpus_names_the_cause(cli, tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    run = cli("compare", BPE, FIXTURES / "bpe.gguf", "--corpus", tmp_path / name)
    assert run.status == 2
    assert cause in run.err


@pytest.fixture
def partly_readable(tmp_path):
    (folder := tmp_path / "texts").mkdir()
    (folder / "a.jsonl").write_text('{"text": "x"}\n' + '{"bo\\u001bdy": "x"}\n' * 7)
    (folder / "b.parquet").write_bytes(b"PAR1\x15\0\0\0")
    return folder


@pytest.mark.parametrize("name", ["text", "markdown", "html", "github", "sarif"])
def test_every_format_says_what_was_not_measured(cli, partly_readable, name):
    run = cli("compare", BPE, FIXTURES / "bpe.gguf", "--corpus", partly_readable, "--format", name)
    assert run.status == 0
    for words in ("not measured: 7 rows", "a.jsonl, rows 2, 3, 4, 5, 6", "and 2 more", "b.parquet"):
        assert words in html.unescape(run.out)
    assert "\x1b" not in run.out


def test_the_json_counts_what_was_not_measured(partly_readable):
    measured = tokcheck.compare(BPE, FIXTURES / "bpe.gguf", corpus=partly_readable).to_dict()["pairs"][0]["corpus"]
    assert (measured["documents"], measured["unread_rows"], measured["unread_files"]) == (1, 7, 1)
    assert [unread["row"] for unread in measured["first_unread_rows"]] == [2, 3, 4, 5, 6]
    assert measured["first_unread_files"] == [str(partly_readable / "b.parquet")]


@pytest.mark.parametrize("reference", ["spm", "spm/tokenizer.model", "unigram/spiece.model"])
def test_jobs_take_a_sentencepiece_model(reference):
    pair = FIXTURES / reference, FIXTURES / f"{reference.partition('/')[0]}.gguf"
    one, two = (tokcheck.compare(*pair, corpus=FIXTURES / "text.txt", jobs=n).pairs[0].corpus for n in (1, 2))
    assert one == two
