"""One cause gives one finding, and no finding hides another."""

from itertools import combinations

import pytest

import tokcheck
from tests.compare.expecting import CLASS_REBUILD, assert_edits_mend, assert_finds, assert_proofs_hold
from tests.compare.planting import NORMAL, healthy, id_of, replacing
from tests.support import FIXTURES, problems
from tokcheck.api.inputs import open_model
from tokcheck.compare.runner import run_rules
from tokcheck.editing.apply import apply


def exchange(base, one, other):
    first, second = id_of(base, one), id_of(base, other)
    return lambda old: replacing({first: old[second], second: old[first]})(old)


FAULTS = {
    "bpe": {
        "tokens-swapped": {"tokens": exchange("bpe", " Paris", " water")},
        "token-type-mismatch": {"token_type": replacing({635: NORMAL})},
        "merges-mismatch": {"merges": lambda old: old[:-40]},
        "pre-mismatch": {"pre": "qwen2"},
        "add-bos-mismatch": {"add_bos_token": False},
        "eos-mismatch": {"eos_token_id": id_of("bpe", ",")},
    },
    "spm": {
        "tokens-swapped": {"tokens": exchange("spm", " Paris", " water")},
        "scores-mismatch": {"scores": lambda old: [-1000.0] * len(old)},
        "space-prefix-mismatch": {"add_space_prefix": False},
        "bos-mismatch": {"bos_token_id": 0},
    },
}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}


def errors(report):
    return sorted(rule for rule, severity in problems(report) if severity == "error")


@pytest.mark.parametrize(("base", "one", "other"), [(b, *two) for b in FAULTS for two in combinations(FAULTS[b], 2)])
def test_two_faults_give_two_findings(plant, base, one, other):
    planted = plant.gguf(base, **FAULTS[base][one], **FAULTS[base][other])
    report = tokcheck.compare(healthy(base), planted)
    assert sorted(problems(report)) == sorted([(one, "error"), (other, "error")])
    assert_proofs_hold(healthy(base), planted, report)
    assert_edits_mend(healthy(base), planted)


def test_demo_file_has_its_three_faults():
    report = tokcheck.compare(healthy("bpe"), FIXTURES / "bpe-faulty.gguf")
    assert errors(report) == ["pre-mismatch", "token-type-mismatch", "tokens-swapped"]


def test_special_ids_that_follow_a_shift_are_its_consequences(plant):
    planted = plant.gguf(plant.spliced("bpe", 400, 401), bos_token_id=632, eos_token_id=635, padding_token_id=636)
    finding = assert_finds(healthy("bpe"), planted, "ids-shifted", fix="unsafe")
    assert {"bos-mismatch", "eos-mismatch"} <= {effect.rule for effect in finding.consequences}


def test_default_that_comes_with_a_wrong_pre_is_reported_once(plant):
    planted = plant.gguf("bpe", pre=None, add_bos_token=None)
    assert errors(tokcheck.compare(healthy("bpe"), planted)) == ["add-bos-mismatch", "pre-mismatch"]
    assert_edits_mend(healthy("bpe"), planted)


@pytest.mark.parametrize(
    ("base", "limit", "edit", "fault"),
    [
        (base, limit, edit, fault)
        for base, limit, edit in [
            ("bpe", "normalizer-mismatch", lambda document: document.update(normalizer={"type": "NFC"})),
            ("bpe", "token-matching-mismatch", lambda document: document["added_tokens"][2].update(rstrip=True)),
            ("spm", "space-after-special", lambda document: document.update(normalizer=None, pre_tokenizer=METASPACE)),
        ]
        for fault in FAULTS[base]
    ],
)
def test_runtime_limit_hides_no_fault(plant, base, limit, edit, fault):
    source = plant.json(base, edit, "folder")
    report = tokcheck.compare(source, healthy(base, "gguf"), ignore=CLASS_REBUILD)
    assert (problems(report), [it.rule for it in report.findings if it.blame == "runtime"]) == ([], [limit])
    planted, fix = plant.gguf(base, **FAULTS[base][fault]), "unsafe" if fault == "tokens-swapped" else "safe"
    assert_finds(source, planted, fault, proof=fault != "eos-mismatch", fix=fix, besides=[limit, CLASS_REBUILD])


def test_bos_forced_by_a_wrong_pre_goes_with_it(plant):
    source = plant.gguf("bpe", add_bos_token=False)
    reference, model = map(open_model, (source, plant.gguf(source, pre="granite-embed-multi-311m")))
    assert model.add_bos.value
    edits = [edit for entry in run_rules(reference, model).ledger.entries for edit in entry.edits]
    assert run_rules(reference, apply(model, edits)).pair.verdict == "identical"
