"""A folder's effective values are those of transformers 5, and version 4's are among the alternatives."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conformance.conftest import require_modules
from tests.support import FIXTURES, copy_folder
from tokcheck.api.inputs import open_model

JSON, SETTINGS, MAP = "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"


def change(*dropped, **values):
    def edit(document):
        for key in dropped:
            document.pop(key, None)
        document.update(values)

    return edit


NAMED = [{"name": "default", "template": "A"}, {"name": "tool_use", "template": "B"}]
NO_CLASS = change("tokenizer_class", "bos_token", "eos_token", "unk_token", "pad_token")
CASES = {
    **{base: (base, {}) for base in ("bpe", "spm", "unigram", "wordpiece")},
    **{f"{base}-without-json": (base, {JSON: None}) for base in ("spm", "unigram", "wordpiece")},
    "flag-off-llama": ("spm", {SETTINGS: change(add_bos_token=False)}),
    "flag-off-generic": ("bpe", {SETTINGS: change(add_bos_token=False)}),
    "eos-flag-on": ("spm", {SETTINGS: change(add_eos_token=True)}),
    "null-post-processor": ("spm", {JSON: change(post_processor=None)}),
    "model-without-flag": ("spm", {JSON: None, SETTINGS: change("add_bos_token")}),
    "model-with-flag-off": ("spm", {JSON: None, SETTINGS: change(add_bos_token=False)}),
    "map-ignored": ("bpe", {MAP: '{"eos_token": "<|pad|>"}'}),
    "map-wins": ("bpe", {MAP: '{"eos_token": "<|pad|>"}', SETTINGS: change("added_tokens_decoder")}),
    "config-ids-ignored": ("bpe", {"config.json": change(bos_token_id=5, pad_token_id=6)}),
    "stops-from-config": ("bpe", {"generation_config.json": None}),
    "class-from-model-type": ("spm", {SETTINGS: NO_CLASS}),
    "sentinels": ("unigram", {JSON: None, SETTINGS: change("additional_special_tokens", extra_ids=3)}),
    "token-appended": ("spm", {JSON: None, SETTINGS: change(pad_token="<new>")}),
    "template-file": ("bpe", {"chat_template.jinja": "B"}),
    "template-json-ignored": ("bpe", {"chat_template.json": '{"chat_template": "B"}'}),
    "named-templates": ("bpe", {SETTINGS: change(chat_template=NAMED)}),
    "additional-template": ("bpe", {"additional_chat_templates/rag.jinja": "B"}),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: copy_folder(FIXTURES / base, tmp_path_factory.mktemp("hf"), e) for name, (base, e) in CASES.items()}


@pytest.fixture(scope="module", params=[5, 4])
def real(request, folders):
    require_modules("transformers")
    python = sys.executable if request.param == 5 else request.getfixturevalue("transformers4_python")
    command = [python, Path(__file__).with_name("transformers_values.py"), *folders.values()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return request.param, dict(zip(folders, json.loads(done.stdout), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_effective_values(folders, real, name):
    version, values = real[0], real[1][name]
    model = open_model(folders[name])
    stated = {role: token_id for role, token_id in values["ids"].items() if token_id is not None}
    assert {role: model.id_of(role) for role in stated} == stated
    assert len(model.vocab) == values["size"]
    assert {name: template.value for name, template in model.templates.items()} == values["templates"]
    if (stops := values["stops"]) is not None:
        assert list(model.stops) == (stops if isinstance(stops, list) else [stops])
    if version == 5:
        assert model.encode("boat", add_special=True) == values["wrapped"]
    for flag, end in ((model.add_bos, 0), (model.add_eos, -1)):
        assert flag.allows(values["wrapped"][end] != values["plain"][end])
