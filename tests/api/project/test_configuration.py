import shutil
from pathlib import Path

import pytest

import tokcheck
from tests.support import rewrite_gguf

SAMPLE = (Path(__file__).parent / "samples" / "tokcheck-1.toml").read_text()
FAULTY = ("compare", "bpe", "bpe-faulty.gguf")
FAULTS = {"tokens-swapped", "token-type-mismatch", "pre-mismatch"}
IGNORE_ALL = f"ignore = {sorted(FAULTS)}\n"


def shown(run):
    return {finding["rule"] for finding in run.json["findings"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("name", ["tokcheck.toml", "pyproject.toml"])
def test_the_first_releases_sample_opens_however_it_is_saved(project, cli, name, encoding):
    nested = "[tool.tokcheck]\n" + SAMPLE.replace("[severity]", "[tool.tokcheck.severity]")
    (project / name).write_text(SAMPLE if name == "tokcheck.toml" else nested, encoding, newline="\r\n")
    run = cli(*FAULTY, "--format", "json")
    assert run.status == 1
    assert [(f["rule"], f["severity"]) for f in run.json["findings"]] == [("pre-mismatch", "warning")]
    assert {item["finding"]["rule"]: item["reason"] for item in run.json["hidden"]} == {
        "tokens-swapped": "the embedding rows moved too",
        "token-type-mismatch": "",
    }


@pytest.mark.parametrize(
    ("text", "summary"),
    [
        (IGNORE_ALL, "3 hidden by the configuration"),
        ('select = ["eos-mismatch"]', "3 hidden by the configuration"),
        ("[severity]\n" + "".join(f'{rule} = "note"\n' for rule in sorted(FAULTS)), "3 regraded by the configuration"),
    ],
)
def test_what_is_excused_is_counted(project, cli, text, summary):
    (project / "tokcheck.toml").write_text(text)
    run = cli(*FAULTY)
    assert run.status == 0
    assert summary in run.out.splitlines()[-1]


def test_flags_win(project, cli):
    (project / "tokcheck.toml").write_text(SAMPLE)
    (project / "other.toml").write_text(IGNORE_ALL)
    assert cli(*FAULTY, "--fail-on", "error").status == 0
    assert shown(cli(*FAULTY, "--format=json", "--select", "tokens-swapped")) == {"tokens-swapped"}
    assert shown(cli(*FAULTY, "--format=json", "--ignore", "pre-mismatch")) == set()
    assert shown(cli(*FAULTY, "--format=json", "--no-config")) == FAULTS
    assert cli(*FAULTY, "--config", "other.toml").status == 0


def test_a_required_rule_that_is_skipped_stops_the_run(project, cli):
    (project / "tokcheck.toml").write_text('require = ["shape-mismatch"]')
    assert cli("compare", "bpe", "bpe.gguf").status == 2
    assert cli("compare", "bpe", "bpe.gguf", "--ignore", "shape-mismatch").status == 0


def test_a_raised_rule_raises_its_cause(project):
    (project / "c.toml").write_text('[severity]\ntoken-type-mismatch = "note"\nmarker-split = "error"')
    report = tokcheck.compare("bpe", "bpe-faulty.gguf", config="c.toml")
    assert "token-type-mismatch" in {finding.rule for finding in report.failing}


@pytest.mark.parametrize(
    ("pattern", "applies"),
    [
        *[(glob, True) for glob in ("old", "old/", "./old/q/m.gguf", "old/*/*.gguf", "**/m.gguf", "old\\q")],
        *[(glob, True) for glob in ("o**", "old/q/**.gguf", "old/q/m.gguf/**", "[mno]ld", "[!x]l?", "[^o]ld")],
        *[(glob, False) for glob in ("**.gguf", "[!o]ld", "[^x]ld", "[old", "old[!x]*")],
        *[(glob, False) for glob in ("ol", "*.gguf", "q", "old/m.gguf", "hf://old")],
    ],
)
def test_paths_start_at_the_file_which_is_found_upwards(project, cli, monkeypatch, pattern, applies):
    (folder := project / "old" / "q").mkdir(parents=True)
    shutil.copy("bpe-faulty.gguf", folder / "m.gguf")
    (project / "tokcheck.toml").write_text(f"[[ignore]]\nrule = 'pre-mismatch'\npath = '{pattern}'")
    (project / "old" / "pyproject.toml").write_text("[another project's, and broken")
    monkeypatch.chdir(folder)
    assert (FAULTS - shown(cli("compare", "../../bpe", "m.gguf", "--format=json"))) == (
        {"pre-mismatch"} if applies else set()
    )


def test_a_model_cannot_excuse_itself(project, cli):
    (project / "download").mkdir()
    shutil.copy("bpe-faulty.gguf", "download")
    for folder in ("download", "bpe"):
        (project / folder / "tokcheck.toml").write_text(IGNORE_ALL)
    assert shown(cli("compare", "bpe", "download", "--format=json")) == FAULTS


def test_the_library_reads_only_what_it_is_given(project):
    (project / "tokcheck.toml").write_text(IGNORE_ALL)
    assert not tokcheck.compare("bpe", "bpe-faulty.gguf").ok
    assert tokcheck.compare("bpe", "bpe-faulty.gguf", config=project / "tokcheck.toml").ok


def test_fix_leaves_what_is_ignored(project, cli):
    (project / "tokcheck.toml").write_text('ignore = [{rule = "pre-mismatch", path = "m.gguf"}]')
    for name, expected in (("m.gguf", set()), ("n.gguf", {"pre-mismatch"})):
        rewrite_gguf("bpe.gguf", name, {"tokenizer.ggml.pre": "qwen2"})
        run = cli("fix", name, "--from", "bpe", "--format=json")
        assert {edit["rule"] for edit in run.json["edits"]} == expected


def test_guard_takes_the_configured_threshold(project, cli):
    (project / "tokcheck.toml").write_text('fail-on = "warning"')
    (project / "convert.py").write_text("")
    assert cli("guard", "--format=json", "--", "convert.py").json["fail_on"] == "warning"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('fail_on = "note"', "unknown key 'fail_on'; did you mean fail-on?"),
        ('fail-on = ["note"]', "fail-on must be error, warning or note"),
        ('select = ["eos-mismach"]', "did you mean eos-mismatch?"),
        ('select = "eos-mismatch"', "select must be a list"),
        ("require = [1]", "must be a rule name"),
        ('ignore = [{path = "a"}]', "names no rule"),
        ('ignore = [{rule = "eos-mismatch", paths = "a"}]', "did you mean path?"),
        ('ignore = [{rule = "eos-mismatch", path = ""}]', "ignore.path is empty"),
        ('ignore = [{rule = "eos-mismatch", path = ["a"]}]', "ignore.path must be a string"),
        ('severity = {eos-mismatch = "off"}', "severity.eos-mismatch must be"),
        ('severity = {nothing = "note"}', "no rule named 'nothing'"),
        ("select = [", "invalid TOML"),
    ],
)
def test_a_mistake_is_named(project, cli, text, cause):
    (project / "tokcheck.toml").write_text(text)
    run = cli("check", "bpe")
    assert run.status == 2
    assert "tokcheck.toml" in run.err
    assert cause in run.err
