"""What each format carries, and where it points."""

import json
import os
import subprocess
import sys

import pytest

from tests.report.models import FAULTY, FORMATS, HEALTHY, REFERENCE
from tests.support import ROOT, copy_folder
from tokcheck.report.annotations import place_of


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", FORMATS[1:])
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["check", "absent.gguf"], "absent.gguf"),
        (["compare", "absent.gguf", HEALTHY], "absent.gguf"),
        (["set", "--unheard"], "required"),
        (["guard"], "name the converter"),
    ],
)
def test_a_failed_run_is_reported_in_its_format(cli, name, words, cause):
    run = cli(*words, f"--format={name}")
    assert run.status == 2
    assert cause in run.out


def test_a_failed_run_has_results_and_says_that_it_failed(cli):
    (run,) = cli("check", "absent.gguf", "--format", "sarif").json["runs"]
    assert run["results"] == []
    assert run["invocations"][0]["executionSuccessful"] is False
    assert cli("check", HEALTHY, "--format", "sarif").json["runs"][0]["results"] == []


def test_sarif_gives_a_binary_file_no_line(cli):
    results = cli("compare", REFERENCE, FAULTY, "--format", "sarif").json["runs"][0]["results"]
    assert {tuple(result["locations"][0]["physicalLocation"]) for result in results} == {("artifactLocation",)}


@pytest.mark.parametrize("name", FORMATS)
def test_edits_are_listed(cli, name):
    assert "tokenizer.ggml.pre" in cli("set", HEALTHY, "pre=qwen2", "--format", name).out
    assert "would change" in cli("fix", FAULTY, "--from", REFERENCE, "--format", name).out or name == "json"


@pytest.mark.parametrize("name", FORMATS[2:])
def test_guard_keeps_standard_output_for_the_report(tmp_path, name):
    script = tmp_path / "convert.py"
    script.write_text(
        "import gguf\nprint('converting')\nwriter = gguf.GGUFWriter('out.gguf', 'llama')\n"
        "writer.add_tokenizer_model('gpt2')\nwriter.add_token_list(['a', 'b'])\nwriter.write_header_to_file()\n"
    )
    done = run_process("guard", "--format", name, "--", script)
    assert done.returncode == 1
    assert b"error" in done.stdout
    assert b"converting" not in done.stdout


def test_annotations_point_at_the_key(cli, tmp_path):
    config = json.loads((REFERENCE / "tokenizer_config.json").read_text("utf-8")) | {"eos_token": "<|pad|>"}
    text = json.dumps(config, indent=2)
    copy_folder(REFERENCE, tmp_path / "my, model", {"tokenizer_config.json": text})
    line = text.splitlines().index('  "eos_token": "<|pad|>",') + 1
    words = ("compare", REFERENCE, "my, model", "--format")
    assert f"file=my%2C model/tokenizer_config.json,line={line}," in cli(*words, "github").out
    places = [result["locations"][0]["physicalLocation"] for result in cli(*words, "sarif").json["runs"][0]["results"]]
    uri = "my%2C%20model/tokenizer_config.json"
    assert {"artifactLocation": {"uri": uri}, "region": {"startLine": line}} in places


@pytest.mark.parametrize(
    ("location", "place"),
    [
        ("c.json, size", ("m/c.json", 5)),
        ("c.json, inner.size", ("m/c.json", 3)),
        ("c.json, absent", ("m/c.json", 1)),
        ("c.json", ("m/c.json", 1)),
        ("absent.json, size", ("m", 1)),
        ("../m/c.json, size", ("m", 1)),
    ],
)
def test_places(tmp_path, location, place):
    (tmp_path / "m").mkdir()
    (tmp_path / "m/c.json").write_text(json.dumps({"inner": {"size": 1}, "size": 2}, indent=1))
    assert place_of("m", location, ".") == place


@pytest.mark.parametrize("name", ["markdown", "html"])
def test_documents_are_utf8_on_any_console(name):
    done = run_process("compare", REFERENCE, FAULTY, "--format", name, PYTHONIOENCODING="cp1252")
    assert "Ġboat" in done.stdout.decode("utf-8")


def run_process(*words, **variables):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
    return subprocess.run([sys.executable, "-m", "tokcheck", *map(str, words)], capture_output=True, env=environment)
