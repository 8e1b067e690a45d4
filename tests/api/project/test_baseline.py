import json
import shutil
from pathlib import Path

import pytest

import tokcheck
from tests.support import copy_folder, rewrite_gguf

SAMPLE = Path(__file__).parent / "samples" / "baseline-1.json"
FAULTY = ("compare", "bpe", "bpe-faulty.gguf")


def save(report):
    Path("saved.json").write_text(json.dumps(report.to_dict()))
    return "saved.json"


def new_rules(baseline, path="bpe-faulty.gguf"):
    return [finding.rule for finding in tokcheck.compare("bpe", path, baseline=baseline).findings]


def edited_sample(edit):
    document = json.loads(SAMPLE.read_text())
    edit({finding["rule"]: finding for finding in document["findings"]})
    Path("saved.json").write_text(json.dumps(document))
    return "saved.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_first_releases_sample_still_hides_its_findings(project, cli, encoding):
    """Users have files like this one, so it is never saved again."""
    Path("saved.json").write_text(SAMPLE.read_text(), encoding, newline="\r\n")
    run = cli(*FAULTY, "--baseline", "saved.json")
    assert run.status == 0
    assert "3 hidden by the baseline" in run.out


def test_the_same_file_in_any_spelling_is_known_and_another_is_not(project):
    assert new_rules(SAMPLE, "./bpe-faulty.gguf") == new_rules(SAMPLE, project / "bpe-faulty.gguf") == []
    assert len(new_rules(SAMPLE, shutil.copy("bpe-faulty.gguf", "other.gguf"))) == 3


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("tokenizer.ggml.eos_token_id", 5, 6),
        ("tokenizer.ggml.eos_token_id", 70_000, 70_001),
        ("tokenizer.ggml.pre", "qwen2", "gpt-2"),
        ("tokenizer.ggml.pre", "unheard-of", "also-unheard-of"),
        ("tokenizer.chat_template", "a{{ messages[0].content }}", "b{{ messages[0].content }}"),
        ("tokenizer.ggml.tokens", lambda old: [*old[:300], "zzq", *old[301:]], lambda o: [*o[:300], "qqz", *o[301:]]),
    ],
)
def test_another_wrong_value_at_the_same_key_is_new(project, key, first, second):
    before = tokcheck.compare("bpe", rewrite_gguf("bpe.gguf", "m.gguf", {key: first}))
    assert not before.ok
    assert new_rules(save(before), "m.gguf") == []
    rewrite_gguf("bpe.gguf", "m.gguf", {key: second})
    assert not tokcheck.compare("bpe", "m.gguf", baseline="saved.json").ok


def test_another_wrong_value_is_new_without_a_reference(project):
    def folder(eos):
        return copy_folder("bpe", "m", {"generation_config.json": lambda config: config.update(eos_token_id=eos)})

    saved = save(tokcheck.check(folder(70_000)))
    assert tokcheck.check("m", baseline=saved).hidden
    assert tokcheck.check(folder(70_001), baseline=saved).findings


def test_a_finding_that_became_more_severe_is_new(project):
    assert new_rules(edited_sample(lambda old: old["pre-mismatch"].update(severity="warning"))) == ["pre-mismatch"]


def test_a_finding_that_gained_a_consequence_is_still_known(project):
    assert new_rules(edited_sample(lambda old: old["token-type-mismatch"].update(consequences=[]))) == []


def test_a_finding_that_was_folded_into_another_is_still_known(project):
    document = tokcheck.compare("bpe", "bpe-faulty.gguf").to_dict()
    head, *others = document["findings"]
    Path("saved.json").write_text(json.dumps(document | {"findings": [head | {"consequences": others}]}))
    assert others
    assert new_rules("saved.json") == []


def test_other_wording_and_other_probes_are_not_new(project):
    def as_another_release(old):
        old["pre-mismatch"]["message"] = "use `llama-bpe` instead of `default`"
        old["pre-mismatch"]["evidence"].update(notes=["on 7 probes"], fits=[], retired=1)

    assert new_rules(edited_sample(as_another_release)) == []


def test_a_report_made_against_a_baseline_can_replace_it(project):
    assert new_rules(save(tokcheck.compare("bpe", "bpe-faulty.gguf", baseline=SAMPLE))) == []


def test_fix_still_repairs_what_is_known(project):
    report = tokcheck.fix("bpe-faulty.gguf", reference="bpe", baseline=SAMPLE)
    assert "pre-mismatch" in {edit.rule for edit in report.edits}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("{}", "not a tokcheck report"),
        ('{"schema": 2, "findings": []}', "schema 2"),
        ('{"schema": 1, "findings": [{"path": 3}]}', "finding 1 is damaged"),
    ],
)
def test_a_bad_baseline_is_named(project, cli, text, cause):
    Path("saved.json").write_text(text)
    run = cli(*FAULTY, "--baseline", "saved.json")
    assert run.status == 2
    assert "saved.json" in run.err
    assert cause in run.err
