"""A name that tokcheck does not know may be next month's. It is an error only where something shows it to be wrong."""

import struct

import pytest

import tokcheck
from tests.compare.rules.weights import models as tiny
from tests.support import FIXTURES, copy_folder, problems, read_gguf, rewrite_gguf

TEMPLATE = "tokenizer.chat_template"
NEW_NAMES = {
    "pre": {"tokenizer.ggml.pre": "gemma5"},
    "pre, with its own default for BOS": {"tokenizer.ggml.pre": "gemma5", "tokenizer.ggml.add_bos_token": None},
    "tokenizer model": {"tokenizer.ggml.model": "gemma5"},
    "tokenizer model, with its own defaults": {"tokenizer.ggml.model": "gemma5", "tokenizer.ggml.add_bos_token": None},
    "filter": {TEMPLATE: lambda text: "{{ '' | sparkle }}" + text},
    "method": {TEMPLATE: lambda text: "{{ ''.casefold() }}" + text},
}
ONE_WARNING = [("architecture-unknown", "warning")]


def relabelled(tmp_path, architecture, changes, source=FIXTURES / "bpe.gguf"):
    own = {key: value for key, value in read_gguf(source).items() if key.startswith("llama.")}
    renamed = {key.replace("llama", architecture, 1): value for key, value in own.items()}
    changes = dict.fromkeys(own) | renamed | {"general.architecture": architecture} | changes
    return rewrite_gguf(source, tmp_path / f"{architecture}.gguf", changes)


def new_source(tmp_path, template):
    edits = {
        "config.json": lambda config: config.update(model_type="gemma5", architectures=["Gemma5ForCausalLM"]),
        "tokenizer_config.json": lambda config: config.update(chat_template=template),
    }
    return copy_folder(FIXTURES / "bpe", tmp_path / "source", edits)


@pytest.mark.parametrize("name", NEW_NAMES)
def test_on_a_new_architecture_it_is_one_warning_and_nothing_is_changed(tmp_path, name):
    model = relabelled(tmp_path, "gemma5", NEW_NAMES[name])
    report = tokcheck.check(model)
    assert problems(report) == ONE_WARNING
    assert "tokcheck may be out of date" in report.findings[0].consequences[0].message
    source = new_source(tmp_path, read_gguf(model)[TEMPLATE])
    assert problems(tokcheck.compare(source, model)) == ONE_WARNING
    assert tokcheck.fix(model, reference=source, unsafe=True).edits == ()


@pytest.mark.parametrize("name", NEW_NAMES)
def test_on_a_known_architecture_it_is_an_error(tmp_path, name):
    assert not tokcheck.check(rewrite_gguf(FIXTURES / "bpe.gguf", tmp_path / "m.gguf", NEW_NAMES[name])).ok


@pytest.mark.parametrize("source", ["bpe", "bpe.gguf"])
def test_a_source_that_converts_to_a_known_name_shows_a_mistake(tmp_path, source):
    model = relabelled(tmp_path, "lama", {})
    (finding,) = tokcheck.compare(FIXTURES / source, model).failing
    assert "architecture-unknown" in [it.rule for it in (finding, *finding.consequences)]
    assert problems(tokcheck.check(model)) == ONE_WARNING


@pytest.mark.parametrize(
    ("architecture", "kind", "is_new"), [("gemma5", 77, True), ("gemma5", 31, False), ("qwen2", 77, False)]
)
def test_a_tensor_type_is_new_only_past_the_known_ones(tmp_path, architecture, kind, is_new):
    whole = tiny.write_gguf(tmp_path / "whole.gguf", tiny.converted(tiny.random_weights()))
    model = relabelled(tmp_path, architecture, {}, whole)
    data = bytearray(model.read_bytes())
    struct.pack_into("<I", data, data.index(b"blk.0.attn_q.weight") + len("blk.0.attn_q.weight") + 4 + 2 * 8, kind)
    model.write_bytes(data)
    assert (problems(tokcheck.check(model)) == ONE_WARNING) == is_new


def test_a_new_folder_may_have_a_new_rope_type_and_filter(tmp_path):
    folder = new_source(tmp_path, "{{ '' | sparkle }}" + read_gguf(FIXTURES / "bpe.gguf")[TEMPLATE])
    copy_folder(folder, folder, {"config.json": lambda config: config.update(rope_scaling={"rope_type": "spiral"})})
    (finding,) = [
        it for it in tokcheck.check(folder).findings if it.severity != "note" and it.rule != "converter-stops"
    ]
    assert (finding.severity, "out of date" in finding.message) == ("warning", True)
