import pytest
import sentencepiece

from tests.support import FIXTURES

BPE, FAULTY = FIXTURES / "bpe", FIXTURES / "bpe-faulty.gguf"


@pytest.mark.parametrize("name", ["spm", "spm.gguf", "spm/tokenizer.json"])
def test_ids_are_sentencepieces_with_and_without_bos(cli, name):
    text = "This is the boat's 3333rd trip.\n"
    expected = sentencepiece.SentencePieceProcessor(str(FIXTURES / "spm/tokenizer.model")).encode(text)
    for flags, ids in (([], [1, *expected]), (["--no-special"], expected)):
        run = cli("encode", FIXTURES / name, "--text", text, "--format", "json", *flags)
        [result] = run.json["results"]
        assert (run.status, run.json["schema"], result["ids"]) == (0, 1, ids)
        assert len(result["tokens"]) == len(ids)


def test_a_file_keeps_its_line_ends_and_loses_its_byte_order_mark(cli, tmp_path):
    (tmp_path / "prompt").write_bytes("a\r\nb".encode("utf-8-sig"))
    [result] = cli("encode", BPE, "--file", tmp_path / "prompt", "--no-special", "--format", "json").json["results"]
    assert "".join(result["pieces"]) == "a\r\nb"


def test_sides_are_drawn_with_their_boundaries_lined_up(cli):
    run = cli("encode", BPE, FAULTY, "--text", "<|im_start|>user")
    one, other = (line for line in run.out.splitlines() if "│user" in line)
    assert one.index("│user") == other.index("│user")
    assert "the ids differ" in run.out


@pytest.mark.parametrize(
    ("path", "text", "hint"),
    [
        (FAULTY, "<|im_start|>", "of type NORMAL"),
        (BPE, "<|im_start>", "did you mean `<|im_start|>`"),
        (BPE, "[INST]", "no such token"),
        (BPE, "user\\nHi", "not a newline"),
        (BPE, "<|im_start|>user\n<b>print('\\n')", None),
    ],
)
def test_hints(cli, path, text, hint):
    hints = cli("encode", path, "--text", text, "--format", "json").json["results"][0]["hints"]
    assert [hint in found for found in hints] == ([True] if hint else [])


def test_a_missing_engine_names_its_install_command(cli, monkeypatch):
    monkeypatch.setattr("tokcheck.runtimes.registry.find_spec", lambda _: None)
    run = cli("encode", FAULTY, "--text", "a", "--engine", "llama.cpp")
    assert run.status == 2
    assert "pip install llama-cpp-python" in run.err
