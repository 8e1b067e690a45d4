import json
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import pytest
import sentencepiece
import tokenizers

import tokcheck
from tests.support import FIXTURES, HAS_TOKENIZERS_1, problems, read_gguf

BPE = FIXTURES / "bpe"
CONVERTER = """
import sys
from pathlib import Path
sys.path.insert(1, str(Path(__file__).parent / "vendored"))
import gguf
assert "vendored" in gguf.__file__
print("converting")
writer = gguf.GGUFWriter(None, "llama")
for key, field in gguf.GGUFReader(sys.argv[1]).fields.items():
    if key.startswith("tokenizer."):
        writer.add_key_value(key, field.contents(), field.types[0])
try:
    writer.write_header_to_file(path=Path(sys.argv[2]))
except Exception:
    print("carrying on")
writer.write_kv_data_to_file()
writer.close()
"""


def writer_like(source, target):
    writer = gguf.GGUFWriter(target, read_gguf(FIXTURES / source)["general.architecture"])
    for key, field in gguf.GGUFReader(FIXTURES / source).fields.items():
        if key.startswith("tokenizer."):
            value = field.contents()
            as_converters_do = [text.encode() for text in value] if key.endswith(".tokens") else value
            writer.add_key_value(key, as_converters_do, *field.types)
    return writer


def python(*words):
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(tokcheck.__file__).parents[1])


@pytest.fixture
def converter(tmp_path):
    shutil.copytree(Path(gguf.__file__).parent, tmp_path / "vendored/gguf")
    (tmp_path / "convert.py").write_text(CONVERTER)
    return tmp_path / "convert.py"


def test_guard_raises_before_a_byte_is_written(tmp_path):
    with pytest.raises(tokcheck.CheckError, match="tokens-swapped") as caught:
        tokcheck.guard(writer_like("bpe-faulty.gguf", tmp_path / "out.gguf"), reference=BPE)
    assert problems(caught.value.report) == problems(tokcheck.compare(BPE, FIXTURES / "bpe-faulty.gguf"))
    assert not (tmp_path / "out.gguf").exists()


def test_guard_corrects_the_writer(tmp_path):
    writer = writer_like("bpe.gguf", tmp_path / "out.gguf")
    writer.add_tokenizer_pre("default")
    writer.add_token_types([1] * len(writer.kv_data[0]["tokenizer.ggml.tokens"].value))
    report = tokcheck.guard(writer, reference=BPE, fix=True)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert {change.rule for change in report.edits} == {"pre-mismatch", "token-type-mismatch"}
    assert "changed " in str(report) and "nothing was written" not in str(report)
    assert read_gguf(tmp_path / "out.gguf").items() <= read_gguf(FIXTURES / "bpe.gguf").items()


def test_guard_does_not_guess(tmp_path):
    with pytest.raises(tokcheck.CheckError) as caught:
        tokcheck.guard(writer_like("bpe-faulty.gguf", tmp_path / "out.gguf"), reference=BPE, fix=True)
    assert problems(caught.value.report) == [("tokens-swapped", "error")]


@pytest.mark.parametrize("name", ["bpe", "spm", "unigram", "wordpiece"])
def test_a_writer_is_read_as_its_file_would_be(tmp_path, name):
    writer = writer_like(f"{name}.gguf", tmp_path / "out.gguf")
    assert tokcheck.guard(writer, reference=FIXTURES / name).ok
    assert tokcheck.compare(FIXTURES / f"{name}.gguf", writer).pairs[0].verdict == "identical"


@pytest.mark.parametrize(
    ("file", "make"),
    [
        ("bpe.gguf", gguf.GGUFReader),
        ("bpe/tokenizer.json", tokenizers.Tokenizer.from_file),
        ("spm/tokenizer.model", sentencepiece.SentencePieceProcessor),
    ],
)
def test_a_live_object_is_identical_to_its_file(file, make):
    live = make(str(FIXTURES / file))
    is_respelled = HAS_TOKENIZERS_1 and file.endswith(".json")  # 1.x saves a pipeline in its own terms
    assert tokcheck.compare(FIXTURES / file, live).pairs[0].verdict == ("equivalent" if is_respelled else "identical")
    assert tokcheck.check(live).ok


def test_a_foreign_object_is_refused():
    with pytest.raises(tokcheck.TokcheckError, match="cannot read a dict"):
        tokcheck.check({})


@pytest.mark.parametrize(("source", "status"), [("bpe.gguf", 0), ("bpe-faulty.gguf", 1)])
def test_a_script_with_its_own_gguf_is_guarded(converter, tmp_path, source, status):
    output = tmp_path / "out.gguf"
    run = python(
        "-m", "tokcheck", "guard", "--from", BPE, "--format", "json", "--", converter, FIXTURES / source, output
    )
    assert (run.returncode, output.exists()) == (status, status == 0)
    assert json.loads(run.stdout)["pairs"][0]["candidate"] == str(output)
    assert "converting" in run.stderr


@pytest.mark.parametrize(
    ("body", "cause"), [("pass", "wrote no GGUF"), ("raise SystemExit(3)", "exited with 3"), ("1/0", "ZeroDivision")]
)
def test_a_script_that_fails_or_writes_nothing_is_status_2(cli, tmp_path, body, cause):
    (tmp_path / "script.py").write_text(body)
    run = cli("guard", "--", tmp_path / "script.py")
    assert run.status == 2
    assert cause in run.err


def test_importing_loads_nothing_heavy():
    code = "import sys; before = set(sys.modules); import tokcheck; print(*set(sys.modules) - before)"
    assert {name.partition(".")[0] for name in python("-c", code).stdout.split()} == {"tokcheck"}


@pytest.mark.parametrize(
    "imports",
    [
        "import tokcheck.compare.rule, tokcheck.fix, tokcheck",
        "import tokcheck; tokcheck.compare; import tokcheck.compare.rule, tokcheck.fix",
    ],
)
def test_a_subpackage_never_replaces_the_function_of_its_name(imports):
    run = python("-c", f"{imports}; print(*[callable(getattr(tokcheck, n)) for n in tokcheck.__all__ if n[0] != '_'])")
    assert set(run.stdout.split()) == {"True"}
