"""The published folders and conversions in the corpus's archive come out as their real runtimes say."""

import tarfile
from pathlib import Path

import pytest

import tokcheck
from tests.conformance.conftest import cached, digest
from tests.support import problems

SOUND_FOLDERS = [
    "baichuan2-7b",
    "chatglm3-6b-32k",
    "clip-g-cascade",
    "codefuse-codellama",
    "deepseek-r1",
    "granite-3.1-moe",
    "hunyuan-bert",
    "kolors-chatglm",
    "locate-anything",
    "minicpm3",
    "mistral-7b-v0.2",
    "pythia-410m",
    "qwen2-audio",
    "qwen2.5-vl",
    "qwen3-vl",
    "starcoder",
    "t5xxl-sd3",
]
SOUND_PAIRS = ["deepseek-r1", "minicpm3", "mistral-7b-v0.2", "qwen2.5-vl", "qwen3-vl"]


@pytest.fixture(scope="module")
def more(corpus):
    def unpack(target):
        with tarfile.open(archive) as packed:
            packed.extractall(target, filter="data")

    archive = corpus / "more.tar.xz"
    return cached(Path("more", digest([archive])), unpack) / "more"


def errors(report):
    return [rule for rule, severity in problems(report) if severity == "error"]


def test_no_folder_is_left_out(more):
    assert {it.name for it in more.iterdir() if it.is_dir()} == {*SOUND_FOLDERS, "llama-1-7b"}


@pytest.mark.parametrize("name", SOUND_FOLDERS)
def test_a_sound_folder_passes(more, name):
    report = tokcheck.check(more / name)
    assert report.ok, str(report)


def test_a_folder_that_no_transformers_loads_fails(more):
    assert tokcheck.check(more / "llama-1-7b").exit_status == 1


@pytest.mark.parametrize("name", SOUND_PAIRS)
def test_a_correct_conversion_passes_and_keeps_its_template(more, name):
    report = tokcheck.fix(more / f"{name}.gguf", reference=more / name)
    assert report.ok, str(report)
    assert not [edit for edit in report.edits if "chat_template" in edit.location]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("baichuan2-7b", "space-prefix-mismatch"),
        ("t5xxl-sd3", "special-token-placeholder"),
        ("granite-3.1-moe", "pre-mismatch"),
    ],
)
def test_what_the_converter_gets_wrong_is_named(more, name, cause):
    assert cause in errors(tokcheck.compare(more / name, more / f"{name}.gguf"))
