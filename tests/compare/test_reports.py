"""Verdicts, and the options that decide which findings count."""

import pytest

import tokcheck
from tests.compare.planting import healthy
from tests.support import FIXTURES, problems

BPE, FAULTY = healthy("bpe"), FIXTURES / "bpe-faulty.gguf"


def verdict(reference, candidate):
    return tokcheck.compare(reference, candidate).pairs[0].verdict


def rules(**options):
    return {rule for rule, _ in problems(tokcheck.compare(BPE, FAULTY, **options))}


def test_verdicts(plant):
    gguf = healthy("bpe", "gguf")
    assert verdict(BPE, healthy("bpe", "json")) == "identical"
    assert verdict(gguf, plant.gguf("bpe", {"general.name": "Another"})) == "identical"
    assert verdict(BPE, gguf) == "equivalent"
    assert verdict(gguf, plant.gguf("bpe", merges=lambda old: [*old[:-2], old[-1], old[-2]])) == "equivalent"
    assert verdict(BPE, FAULTY) == "different"
    assert verdict(gguf, plant.gguf("bpe", add_bos_token=False)) == "different"
    assert verdict(BPE, plant.gguf("bpe", pre="no-such-name")) == "unknown"


def test_select_and_ignore():
    assert rules(select="pre-mismatch") == {"pre-mismatch"}
    assert rules(select=["pre-mismatch,tokens-swapped"], ignore="tokens-swapped") == {"pre-mismatch"}
    assert rules(ignore=["pre-mismatch"]) == {"tokens-swapped", "token-type-mismatch"}
    assert tokcheck.compare(BPE, FAULTY, select="eos-mismatch").ok


def test_misspelled_rule_is_refused():
    with pytest.raises(tokcheck.TokcheckError, match="did you mean pre-mismatch"):
        rules(select="pre-mismach")


def test_ignoring_a_cause_does_not_bring_its_effects_back(plant):
    planted = plant.renamed("bpe", "gguf", {"ĠParis": "boat"})
    assert problems(tokcheck.compare(BPE, planted, ignore="tokens-duplicated")) == []
    effect = tokcheck.compare(BPE, planted).findings[0].consequences[0]
    assert not tokcheck.compare(BPE, planted, select=effect.rule).ok


def test_required_rule_that_is_skipped_gives_status_2():
    assert tokcheck.compare(BPE, FAULTY, require="pre-mismatch").exit_status == 1
    assert tokcheck.compare(BPE, healthy("spm"), require="pre-mismatch").exit_status == 2


def test_fail_on(plant):
    planted = plant.gguf("bpe", padding_token_id=638)
    assert tokcheck.compare(BPE, planted).ok
    with pytest.raises(tokcheck.TokcheckError, match="special-id-mismatch"):
        tokcheck.compare(BPE, planted, fail_on="warning").raise_for_errors()


def test_fingerprint_outlives_the_path_and_other_faults(plant):
    reports = [
        tokcheck.compare(BPE, path, select="pre-mismatch") for path in (FAULTY, plant.gguf("bpe", pre="default"))
    ]
    assert reports[0].findings[0].fingerprint == reports[1].findings[0].fingerprint


def test_unreadable_candidate_does_not_stop_the_others(tmp_path):
    report = tokcheck.compare(BPE, tmp_path / "absent.gguf", FAULTY)
    assert (report.exit_status, len(report.errors), len(report.failing)) == (2, 1, 3)
