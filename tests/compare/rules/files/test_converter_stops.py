import pytest

import tokcheck
from tests.compare.rules.files.converter_cases import CASES, OWN_CLASS, build, named
from tests.support import FIXTURES, copy_folder
from tokcheck.api.inputs import open_model
from tokcheck.knowledge.converter import table
from tokcheck.runtimes.llamacpp.converter.prediction import predict


def check(folder):
    return tokcheck.check(folder, select=["converter-stops"])


@pytest.mark.parametrize("name", CASES)
def test_the_stop_is_named(name, tmp_path):
    cause, report = CASES[name][0], check(build(name, tmp_path))
    found = [f for first in report.findings for f in (first, *first.consequences) if f.rule == "converter-stops"]
    expected = [(cause, "note" if cause == "unsupported" else "warning")] if cause else []
    stops = [(finding.evidence["cause"], finding.severity) for finding in found]
    assert expected[0] in stops if expected else stops == []
    assert all(finding.help for finding in found if finding.severity == "warning")


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        (named("ChatterboxModel"), "not modelled"),
        (named("QWenLMHeadModel") | OWN_CLASS | {"own.py": ""}, "own tokenizer code"),
    ],
)
def test_what_cannot_be_predicted_is_a_skip(edits, reason, tmp_path):
    (skip,) = check(copy_folder(FIXTURES / "bpe", tmp_path, edits)).skipped
    assert reason in skip.reason


def test_an_architecture_with_special_steps_is_warned_of_flat_scores(tmp_path):
    folder = copy_folder(FIXTURES / "spm", tmp_path, named("JambaForCausalLM") | {"tokenizer.model": None})
    assert "converter-flattens-scores" in [finding.rule for finding in tokcheck.check(folder).findings]


@pytest.mark.parametrize("base", ["spm", "bpe"])
def test_every_list_of_steps_ends_in_an_answer(base, tmp_path):
    for architecture in table()["steps"]:
        prediction = predict(open_model(copy_folder(FIXTURES / base, tmp_path, named(architecture))))
        assert prediction.stops or prediction.route or prediction.doubt, architecture
