"""The generated tables about networks, against the pinned upstreams and against real conversions."""

import sys

import pytest

import tokcheck
from tests.conformance.conftest import require_modules, run
from tests.conformance.tiny_models import tiny_gguf, tiny_model
from tests.support import ROOT, copy_folder
from tokcheck.knowledge.networks import config_class

KNOWLEDGE = ROOT / "tokcheck" / "knowledge"


def test_the_tables_of_llama_cpp_are_current(llama_source, tmp_path):
    require_modules("torch", "transformers")
    run(sys.executable, ROOT / "scripts" / "generate_gguf_networks.py", llama_source, tmp_path)
    for name in ("gguf_networks.tsv", "gguf_conversions.tsv"):
        assert (tmp_path / name).read_text() == (KNOWLEDGE / name).read_text()


def test_the_config_defaults_are_current():
    require_modules("torch", "transformers")
    from transformers import CONFIG_MAPPING

    from scripts.generate_config_defaults import row_of

    for model_type in ["llama", "gemma3", "bert", "t5", *sorted(CONFIG_MAPPING.keys())[::8]]:
        known = config_class(model_type)
        assert {name: part for name, part in (known._asdict() if known else {}).items() if part} == (
            row_of(model_type) or {}
        )


@pytest.mark.parametrize("model_type", ["gemma2", "gemma3_text", "granite", "mixtral"])
def test_a_real_conversion_and_a_saved_copy_are_quiet(model_type, tmp_path):
    source = tiny_model(model_type)
    from transformers import AutoConfig

    copy = copy_folder(source, tmp_path / "copy")
    AutoConfig.from_pretrained(source).save_pretrained(copy)
    rules = {
        finding.rule for other in (copy, tiny_gguf(source)) for finding in tokcheck.compare(source, other).findings
    }
    assert not {
        rule for rule in rules if "tensor" in rule or "field" in rule or rule in ("setting-not-carried", "key-required")
    }
