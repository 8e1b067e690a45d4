"""The prediction of llama.cpp's converter against the real one, under the transformers 4 that it pins."""

import json
import re
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import pytest

from tests.compare.rules.files.converter_cases import CASES, build, with_stops
from tests.conformance.conftest import cached, digest, require_modules, run
from tests.support import ROOT
from tokcheck.api.inputs import open_model
from tokcheck.knowledge.converter import table
from tokcheck.model.errors import UnsupportedError
from tokcheck.runtimes.llamacpp.converter.prediction import predict
from tokcheck.runtimes.llamacpp.converter.settings import weight_stop
from tokcheck.runtimes.llamacpp.converter.stop_tokens import stops_written

RUNNER = Path(__file__).with_name("real_converter.py")
HUB_MODELS = [
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-bert/bert-base-uncased",
    "google-t5/t5-small",
    "openai-community/gpt2",
]
# How the real converter fails for each of our causes.
ERRORS = {
    "unsupported": "Architecture .* not supported",
    "architecture": "Architecture .* not supported|Failed to detect model architecture",
    "setting": "^KeyError",
    "quantization": "NotImplementedError in dequant_model",
    "tensor": "Can not map tensor",
    "file": "FileNotFoundError|Error: Missing|in LoadFromFile|custom code",
    "class": "Tokenizer class .* does not exist",
    "code": "custom code",
    "size": "^IndexError|^AssertionError in get_vocab_base",
    "pre": "pre-tokenizer was not recognized",
}


@pytest.fixture(scope="session")
def real_errors(llama_source, transformers4_python):
    """`real_errors(folders)` gives the converter's error for each folder, or None where it wrote a GGUF."""
    require_modules("torch")

    def real_errors(folders):
        def make(target):
            command = [transformers4_python, RUNNER, llama_source, sysconfig.get_path("purelib"), target, *folders]
            # With no input, the question whether to run a folder's code goes unanswered.
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
            assert done.returncode == 0, done.stderr[-3000:]

        contents = [digest([file for file in folder.rglob("*") if file.is_file()]) for folder in folders]
        key = digest([RUNNER, *(llama_source / "conversion").glob("*.py")], *contents)
        return json.loads(cached(f"converter-outcomes/{key}.json", make).read_text())

    return real_errors


def disagreement(folder, error):
    model = open_model(folder)
    prediction = predict(model)
    stop = prediction.stops[0] if prediction.stops else weight_stop(model.artifact, prediction.settings)
    if stop:
        return None if re.search(ERRORS[stop.cause], error or "") else (stop.reason, error)
    # A doubt is right only where the converter runs code that tokcheck may not.
    if prediction.doubt:
        return None if any(folder.glob("*.py")) else (prediction.doubt, error)
    return error and ("no stop", error)


def assert_agrees(folders, real_errors):
    outcomes = zip(folders.items(), real_errors(list(folders.values())), strict=True)
    assert {name: wrong for (name, folder), error in outcomes if (wrong := disagreement(folder, error))} == {}


def test_on_damaged_fixtures(real_errors, tmp_path):
    assert_agrees({name: build(name, tmp_path) for name in CASES}, real_errors)


def test_on_every_corpus_folder_with_a_config(real_errors, corpus):
    configs = sorted([*corpus.glob("hf/*/config.json"), *corpus.glob("published/*/config.json")])
    assert configs
    # The converter runs GLM's own tokenizer class before anything else, and the corpus does not hold that code.
    assert_agrees({it.parent.name: it.parent for it in configs if it.parent.name != "glm-4-9b-chat"}, real_errors)


def test_on_hub_models(real_errors, hub_folder):
    assert_agrees({name: hub_folder(name) for name in HUB_MODELS}, real_errors)


@pytest.mark.parametrize("base", ["bpe", "spm"])
def test_the_stop_tokens_of_every_architecture(llama_source, tmp_path, base):
    require_modules("torch", "transformers")
    predicted = {}
    for name in table()["architectures"]:
        folder = with_stops(tmp_path / name, base, name)
        with suppress(UnsupportedError):
            if (written := stops_written(open_model(folder))) is not None:
                predicted[folder] = written
    run(sys.executable, RUNNER.with_name("real_stop_tokens.py"), llama_source, tmp_path / "real.json", *predicted)
    real = dict(zip(predicted, json.loads((tmp_path / "real.json").read_text()), strict=True))
    # A class whose `set_vocab` needs more of its network's config gives its exception instead.
    real = {folder: written for folder, written in real.items() if isinstance(written, dict)}
    assert len(real) > 50
    wrong = [f"{it.name}: {predicted[it]}, really {real[it]}" for it in real if real[it] != predicted[it]]
    assert not wrong, "\n".join(wrong)


def test_the_tables_are_what_the_script_writes(llama_source, transformers4_python):
    require_modules("torch", "transformers")
    scripts = [ROOT / "scripts" / name for name in ("generate_converter_table.py", "converter_steps.py")]

    def make(target):
        target.mkdir()
        run(sys.executable, scripts[0], llama_source, transformers4_python, target)

    written = cached(f"converter-tables/{digest([*scripts, *(llama_source / 'conversion').glob('*.py')])}", make)
    for name in ("converter_table.json", "converter_hashes.py"):
        assert (ROOT / "tokcheck" / "knowledge" / name).read_text() == (written / name).read_text()
