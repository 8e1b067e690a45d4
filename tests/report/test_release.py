"""Several models in one report, and what was left unchecked."""

import re

import pytest

from tests.report.models import FAULTY, FORMATS, HEALTHY, REFERENCE, projector, release
from tokcheck.model.report import Checked, Report, Skip
from tokcheck.report.style import Style
from tokcheck.report.text import render_text


@pytest.fixture(scope="module")
def quants(tmp_path_factory):
    return release(tmp_path_factory.mktemp("report") / "release") / "*.gguf"


def test_one_table_shows_the_odd_files(cli, quants):
    run = cli("compare", REFERENCE, quants)
    *lines, status = run.out.partition("\nto repair: ")[0].splitlines()[-14:]
    rows = {name: cells for name, *cells in (re.split(r"  +", line.strip()) for line in lines)}
    assert rows.pop("mmproj.gguf")[2].startswith("skipped: it is a projector")
    assert rows.pop("tiny-Q9.gguf")[2].startswith("not checked: truncated")
    for name in ("tiny-Q3.gguf", "tiny-Q7.gguf"):
        letter, verdict, result = rows.pop(name)
        assert (letter, verdict) == ("B", "different")
        assert "pre-mismatch" in result
    assert list(rows.values()) == [["A", "equivalent", "passed"]] * 9
    assert status.startswith("could not finish: 3 errors")
    assert run.out.count("against") == 1


@pytest.mark.parametrize("name", ["text", "markdown", "html", "github"])
def test_a_shared_finding_is_said_once(cli, quants, name):
    out = cli("compare", REFERENCE, quants, "--format", name).out
    assert out.count("2 tokens changed places") == 1
    assert "tiny-Q3.gguf, tiny-Q7.gguf" in out.replace("`", "")


def test_sarif_has_a_result_for_each_file(cli, quants):
    results = cli("compare", REFERENCE, quants, "--format", "sarif").json["runs"][0]["results"]
    assert [result["ruleId"] for result in results].count("tokens-swapped") == 2


def test_twelve_healthy_quants_fit_a_screen(cli, tmp_path):
    for number in range(12):
        (tmp_path / f"Q{number}.gguf").write_bytes(HEALTHY.read_bytes())
    assert len(cli("compare", REFERENCE, tmp_path).out.splitlines()) < 24


def test_shared_edits_are_listed_once(cli, quants):
    out = cli("fix", quants, "--from", REFERENCE).out
    assert out.count("would change") == 1
    assert "would change tiny-Q3.gguf, tiny-Q7.gguf" in out


@pytest.mark.parametrize("name", FORMATS)
def test_skips_and_errors_show_in_every_format(cli, quants, name):
    run = cli("compare", REFERENCE, quants, "--format", name)
    assert run.status == 2
    for words in ("it is a projector", "truncated GGUF", "vocabulary-only"):
        assert words in run.out


@pytest.mark.parametrize("name", FORMATS)
def test_a_lone_projector_does_not_look_clean(cli, tmp_path, name):
    out = cli("check", projector(tmp_path / "mmproj.gguf"), "--format", name).out
    assert "it is a projector" in out
    assert "passed" not in out


def test_a_hundred_skips_take_one_line():
    skips = tuple(Skip(rule=f"rule-{n}", path="log", reason=f"reason {n % 7}") for n in range(100))
    report = Report(checked=(Checked(path="log", runtime="llama.cpp"),), skipped=skips)
    assert render_text(report, Style()).count("\nskipped ") == 1
    assert len(set(re.findall(r"rule-\d+", render_text(report, Style(), verbose=True)))) == 100


@pytest.mark.parametrize("name", FORMATS[2:])
def test_hidden_findings_leave_a_trace(cli, tmp_path, name):
    baseline = tmp_path / "baseline.json"
    baseline.write_text(cli("compare", REFERENCE, FAULTY, "--format", "json").out)
    run = cli("compare", REFERENCE, FAULTY, "--baseline", baseline, "--format", name)
    assert run.status == 0
    assert "by the baseline" in run.out
