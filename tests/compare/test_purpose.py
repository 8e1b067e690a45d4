"""Embedding, speech and base models are not judged, or repaired, as chat models."""

import numpy as np
import pytest

import tokcheck
from tests.compare.rules.weights import models as tiny
from tests.compare.variants import END, END_OF_TEXT, FOLDER, GGUF, T, embedder, embedder_gguf, updating
from tests.support import FIXTURES, copy_folder, problems, read_gguf, rewrite_gguf

AUDIO_TEMPLATE = (
    "{% for m in messages if m.role == 'system' %}{{ m.content }}{% endfor %}"
    "{% for m in messages if m.content is not string %}{% for c in m.content if c.type == 'audio' %}<|pad|>"
    "{% endfor %}{% endfor %}"
)


@pytest.mark.parametrize("file", ["modules.json", "1_Pooling/config.json"])
def test_an_embedding_model_keeps_the_token_that_it_pools_on(tmp_path, file):
    report = tokcheck.fix(embedder(tmp_path / "source", [file]), unsafe=True)
    assert report.edits == ()
    assert "eos-appended" not in dict(problems(report))


def test_without_its_pooling_files_that_token_is_removed_only_on_a_guess(tmp_path):
    (finding,) = tokcheck.check(embedder(tmp_path / "source", []), select="eos-appended").findings
    assert finding.fix == "unsafe"


@pytest.mark.parametrize(("keys", "mended"), [({}, []), ({"llama.pooling_type": None}, ["pooling-mismatch"])])
def test_its_conversion_keeps_that_token_too(tmp_path, keys, mended):
    model = embedder_gguf(tmp_path / "model.gguf", **keys)
    report = tokcheck.fix(model, reference=embedder(tmp_path / "source"), unsafe=True)
    assert [rule for rule, _ in problems(report)] == [change.rule for change in report.edits] == mended


def test_a_conversion_that_lost_the_token_gets_it_back(tmp_path):
    source, model = embedder(tmp_path / "source"), rewrite_gguf(GGUF, tmp_path / "m.gguf", {"llama.pooling_type": 3})
    (finding,) = tokcheck.compare(source, model).failing
    assert (finding.rule, finding.fix) == ("add-eos-mismatch", "safe")
    assert "<|endoftext|>" in finding.help
    assert tokcheck.fix(model, reference=source, in_place=True).ok
    assert tokcheck.load(model).encode("a")[-1] == END_OF_TEXT
    assert END in tokcheck.load(model).stop_ids


def test_a_conversion_that_appends_another_token_is_mended(tmp_path):
    model = embedder_gguf(tmp_path / "model.gguf", **{T + "eos_token_id": END})
    assert tokcheck.fix(model, reference=embedder(tmp_path / "source"), in_place=True).ok
    assert read_gguf(model)[T + "eos_token_id"] == END_OF_TEXT


def test_a_speech_model_need_not_pass_on_text(tmp_path):
    for name, edits in {
        "by-class": {
            "config.json": updating(architectures=["TinyASRForConditionalGeneration"]),
            "tokenizer_config.json": updating(chat_template="<|im_start|>assistant\n"),
        },
        "by-template": {"tokenizer_config.json": updating(chat_template=AUDIO_TEMPLATE)},
    }.items():
        report = tokcheck.check(copy_folder(FOLDER, tmp_path / name, edits))
        assert report.ok
        assert any(skip.rule == "template-drops-content" and "speech" in skip.reason for skip in report.skipped)


def test_a_chat_model_must(tmp_path):
    edits = {"tokenizer_config.json": updating(chat_template=AUDIO_TEMPLATE.replace("audio", "image"))}
    assert ("template-drops-content", "error") in problems(tokcheck.check(copy_folder(FOLDER, tmp_path / "m", edits)))


@pytest.mark.parametrize(("is_trained", "is_reported"), [(True, True), (False, False)])
def test_a_base_model_is_known_by_the_untrained_end_of_its_turns(tmp_path, is_trained, is_reported):
    weights, ender = tiny.random_weights(), tokcheck.load(FIXTURES / "spm").special_ids["unk"]
    weights[tiny.EMBEDDING][ender] *= np.float32(is_trained)
    folder = tiny.write_folder(tmp_path / "model", weights)
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<unk>{% endfor %}"
    copy_folder(folder, folder, {"tokenizer_config.json": updating(chat_template=template)})
    assert ("turn-end-not-stop" in dict(problems(tokcheck.check(folder)))) is is_reported
