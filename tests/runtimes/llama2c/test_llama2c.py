import pytest

import tokcheck
from tests.runtimes.llama2c import files
from tests.support import FIXTURES, problems

SOURCE = FIXTURES / "spm/tokenizer.model"
WEIGHTS = files.random_weights()
VERSIONS = pytest.mark.parametrize("version", [0, 1, 2])


def errors(report):
    return [rule for rule, severity in problems(report) if severity == "error"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return files.write_source(tmp_path_factory.mktemp("source") / "model", WEIGHTS)


def test_an_exported_tokenizer_encodes_as_sentencepiece_does(tmp_path):
    exported = files.write_tokenizer(tmp_path / "tokenizer.bin", files.tokenizer_entries())
    text = (FIXTURES / "text.txt").read_text(encoding="utf-8") + "𓀀"
    assert tokcheck.load(exported).encode(text) == [1, *files.PIECES.encode(text)]
    assert errors(tokcheck.compare(SOURCE, exported)) == []


def swap(entries):
    entries[400], entries[410] = entries[410], entries[400]


def flatten(entries):
    for entry in entries:
        entry[1] = 0.0


def keep_metaspace(entries):
    for entry in entries:
        entry[0] = entry[0].replace(b" ", "▁".encode())


@pytest.mark.parametrize(
    ("damage", "rule"), [(swap, "tokens-swapped"), (flatten, "scores-mismatch"), (keep_metaspace, "space-respelled")]
)
def test_a_faulty_export_is_named_once(tmp_path, damage, rule):
    entries = files.tokenizer_entries()
    damage(entries)
    assert errors(tokcheck.compare(SOURCE, files.write_tokenizer(tmp_path / "tokenizer.bin", entries))) == [rule]


def test_byte_tokens_must_be_where_the_runner_looks(tmp_path):
    entries = files.tokenizer_entries()
    entries.insert(3, [b"[INST]", 0.0])
    assert errors(tokcheck.check(files.write_tokenizer(tmp_path / "t.bin", entries))) == ["llama2c-byte-tokens"]


def test_the_old_byte_layout_is_a_warning_and_is_not_run(tmp_path):
    entries = files.tokenizer_entries()
    entries[3:259] = [[chr(byte).encode(), 0.0] for byte in range(256)]
    report = tokcheck.compare(SOURCE, files.write_tokenizer(tmp_path / "t.bin", entries))
    assert (problems(report), report.pairs[0].verdict) == ([("llama2c-byte-tokens", "warning")], "unknown")


@VERSIONS
def test_a_correct_model_passes_and_says_that_it_has_no_tokenizer(source, tmp_path, version):
    report = tokcheck.compare(source, files.write_model(tmp_path / "model.bin", WEIGHTS, version))
    assert problems(report) == []
    assert {skip.reason for skip in report.skipped} == {
        "a llama2.c model file holds no tokenizer; compare its tokenizer.bin too"
    }


@VERSIONS
@pytest.mark.parametrize(
    ("orders", "cause"),
    [
        ({"order_q": lambda m: m, "order_k": lambda m: m}, "not permuted"),
        ({"order_q": lambda m: files.interleaved(files.interleaved(m, files.HEADS), files.HEADS)}, "twice"),
        ({"order_k": lambda m: files.interleaved(m, files.HEADS)}, "head count"),
    ],
)
def test_a_wrong_row_order_is_told_apart(source, tmp_path, version, orders, cause):
    [finding] = tokcheck.compare(source, files.write_model(tmp_path / "model.bin", WEIGHTS, version, **orders)).failing
    assert cause in finding.message


def test_a_source_that_needs_another_theta_cannot_be_repaired(tmp_path):
    source = files.write_source(tmp_path / "source", WEIGHTS, rope_theta=500000.0)
    [finding] = tokcheck.compare(source, files.write_model(tmp_path / "model.bin", WEIGHTS, 1)).failing
    assert (finding.location, finding.fix) == ("fixed in run.c", None)


@pytest.mark.parametrize("version", [None, 0, 1, 2])
def test_a_cut_file_says_so(tmp_path, version):
    path = tmp_path / "cut.bin"
    files.write_tokenizer(path, files.tokenizer_entries()) if version is None else files.write_model(
        path, WEIGHTS, version
    )
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(tokcheck.TokcheckError, match=r"truncated llama2\.c"):
        tokcheck.check(path)
