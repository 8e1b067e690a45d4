"""The real Hub, by name."""

import pytest

import tokcheck
from tests.support import problems

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_remote_reference_says_what_its_download_says(smollm2, smollm2_f16):
    remote, local = tokcheck.compare(f"hf://{REPO}", smollm2_f16), tokcheck.compare(smollm2, smollm2_f16)
    assert problems(remote) == problems(local)
    assert [skip.rule for skip in remote.skipped] == [skip.rule for skip in local.skipped]
    assert "error" not in dict(problems(remote)).values()


@pytest.fixture
def base(hub_folder):
    hub_folder(name := REPO.removesuffix("-Instruct"))
    return name


def test_a_fine_tune_drifts_from_the_base_in_its_card(base):
    report = tokcheck.compare(REPO, base=True)
    assert report.pairs[0].reference == f"hf://{base}"
    assert ("eos-mismatch", "note") in [(finding.rule, finding.severity) for finding in report.findings]
    assert "error" not in dict(problems(report)).values()
