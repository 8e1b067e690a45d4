"""`check` on the default config of every model type gives no error that transformers itself does not bear out."""

import json
from importlib.metadata import version
from pathlib import Path

import pytest

import tokcheck
from tests.conformance import default_configs
from tests.conformance.conftest import cached, digest, require_modules
from tests.support import ROOT
from tokcheck.knowledge.networks import model_kind

GENERATOR = ROOT / "scripts" / "generate_config_models.py"
BORNE_OUT = {
    # `generate` raises unless it has one of these two.
    "decoder-start-missing": lambda case: case["decoder_start"] is None and case["roles"]["bos"] is None,
    # The model cannot write an id for which it has no row.
    "id-out-of-range": lambda case: case["roles"]["eos"] >= case["rows"],
    # A type that reads no text has a table of one row as a placeholder.
    "embedding-rows-mismatch": lambda case: case["config"].get("vocab_size") == 1,
}


@pytest.fixture(scope="module")
def cases():
    require_modules("torch", "transformers")
    key = digest([Path(default_configs.__file__), GENERATOR], version("transformers"))
    return json.loads(cached(f"default-configs/{key}.json", default_configs.save_defaults).read_text())


def test_every_error_is_borne_out(cases, tmp_path):
    assert len(cases) > 700
    alarms = []
    for name, case in cases.items():
        for finding in tokcheck.check(default_configs.write_folder(tmp_path / name, case)).failing:
            if finding.rule not in BORNE_OUT or not BORNE_OUT[finding.rule](case):
                alarms.append(f"{name}: {finding.rule}: {finding.message}")
    assert alarms == []


def test_the_table_of_model_kinds_is_current():
    require_modules("torch", "transformers")
    from transformers import CONFIG_MAPPING

    from scripts.generate_config_models import row_of

    for name in ["llama", "csm", "mllama", "dia", *sorted(CONFIG_MAPPING.keys())[::60]]:
        known = model_kind(name)
        embedding = known.embedding and known.embedding._asdict()
        stored = {key: part for key, part in (known._asdict() | {"embedding": embedding}).items() if part}
        assert stored == row_of(CONFIG_MAPPING[name]), name
