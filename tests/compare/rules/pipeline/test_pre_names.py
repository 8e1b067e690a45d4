import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder, problems, rewrite_gguf


def labelled(tmp_path, pre, fixture="bpe.gguf"):
    return rewrite_gguf(FIXTURES / fixture, tmp_path / "model.gguf", {"tokenizer.ggml.pre": pre})


@pytest.mark.parametrize(
    ("pre", "expected"),
    [
        (None, [("pre-missing", "error")]),
        ("llama_bpe", [("pre-unknown", "error")]),
        ("default", [("pre-unusual", "warning")]),
        ("llama3", []),
    ],
)
def test_name_of_a_bpe_vocabulary(tmp_path, pre, expected):
    assert problems(tokcheck.check(labelled(tmp_path, pre))) == expected


@pytest.mark.parametrize("pre", [None, "default", "no-such-name"])
def test_sentencepiece_ignores_the_name(tmp_path, pre):
    assert problems(tokcheck.check(labelled(tmp_path, pre, "spm.gguf"))) == []


def test_an_unknown_name_may_be_newer(tmp_path):
    [finding] = tokcheck.check(labelled(tmp_path, "from-next-year"), select="pre-unknown").findings
    assert "newer" in finding.evidence["notes"][0]


@pytest.mark.parametrize(
    ("pre", "expected"), [("glm5", [("warning", True)]), ("laguna", [("note", False)]), ("llama-bpe", [])]
)
def test_a_name_that_older_builds_refuse_is_a_warning_if_an_older_one_will_do(tmp_path, pre, expected):
    findings = tokcheck.check(labelled(tmp_path, pre), select="pre-recent").findings
    assert [(finding.severity, "`glm4`" in finding.help) for finding in findings] == expected


def test_a_folder_is_told_which_name_fits():
    [finding] = tokcheck.check(FIXTURES / "bpe", select="pre-for-conversion").findings
    assert (finding.severity, finding.evidence["fits"][0]) == ("note", "llama-bpe")


def test_a_folder_is_told_that_no_name_fits(tmp_path):
    def split_every_two_letters(document):
        document["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = r"\p{L}{1,2}"

    folder = copy_folder(FIXTURES / "bpe", tmp_path / "model", {"tokenizer.json": split_every_two_letters})
    [finding] = tokcheck.check(folder, select="pre-for-conversion").findings
    assert (finding.severity, finding.blame, finding.evidence["exact"]) == ("note", "runtime", False)
