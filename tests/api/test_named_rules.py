import tokcheck
from tests.support import FIXTURES

MODEL = FIXTURES / "bpe.gguf"


def test_a_required_rule_that_needs_a_reference_does_not_pass_without_one(cli):
    run = cli("check", MODEL, "--require", "eos-mismatch")
    assert run.status == 2
    assert "eos-mismatch was skipped: there is no reference" in run.err
    assert cli("compare", FIXTURES / "bpe", MODEL, "--require", "eos-mismatch").status == 0
    assert cli("check", MODEL, "--require", "marker-split").status == 0


def test_a_selected_rule_that_needs_a_reference_is_listed_as_skipped():
    assert [skip.rule for skip in tokcheck.check(MODEL, select="eos-mismatch").skipped] == ["eos-mismatch"]


def test_one_configuration_serves_check_and_compare(tmp_path):
    config = tmp_path / "tokcheck.toml"
    config.write_text('require = ["eos-mismatch"]')
    assert tokcheck.check(MODEL, config=config).ok
    assert not tokcheck.check(MODEL, config=config, require="eos-mismatch").ok
