"""What a model is for, and the laws that follow from that."""

import json

import numpy as np
import pytest

import tokcheck
from tests.compare.rules.chat.thinker import TAGS, THINKER, as_gguf, projector, reranker_gguf, thinker
from tests.compare.rules.weights.models import write_safetensors
from tests.compare.variants import FOLDER, GGUF, T, embedder, embedder_gguf, updating
from tests.support import FIXTURES, copy_folder, problems, rewrite_gguf

RANKING_CARD = "---\npipeline_tag: text-ranking\n---\n# Tiderank\n"
PROMPTS = "config_sentence_transformers.json"
SEEING = THINKER.replace(
    "{{ m.content or '' }}",
    "{% if m.content is string or not m.content %}{{ m.content or '' }}{% else %}{% for part in m.content %}"
    "{{ '<|image_pad|>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}",
)


def graded(report, rule):
    return [finding.severity for finding in report.findings if finding.rule == rule]


@pytest.mark.parametrize(
    ("card", "purpose"),
    [
        (RANKING_CARD, "reranking"),
        ("\ufeff" + RANKING_CARD.replace("\n", "\r\n"), "reranking"),
        ("---\ntags:\n- gguf\n\n# what it is\n- Reranker\nlicense: mit\n---\n", "reranking"),
        ("---\ntags: [reranker]\npipeline_tag: text-classification\n---\n", "reranking"),
        ("---\ntags: [reranker]\npipeline_tag: text-generation\n---\n", "chat"),
        ("---\npipeline_tag: 'sentence-similarity'\n---\n", "embedding"),
        ("---\ntags: [unclosed\n---\n", "chat"),
        ("---\ntags: " + "[" * 50_000 + "\n---\n", "chat"),
        ("pipeline_tag: text-ranking\n", "chat"),
    ],
    ids=range(9),
)
def test_the_card_says_what_a_model_is_for(tmp_path, card, purpose):
    assert tokcheck.show(copy_folder(FOLDER, tmp_path / "model", {"README.md": card}))["purpose"] == purpose


def test_so_do_its_keys_and_files(tmp_path):
    models = {
        "chat": GGUF,
        "completion": rewrite_gguf(GGUF, tmp_path / "bare.gguf", {"tokenizer.chat_template": None}),
        "embedding": embedder(tmp_path / "source"),
        "reranking": rewrite_gguf(GGUF, tmp_path / "ranks.gguf", {"llama.pooling_type": 4}),
        "other": FIXTURES / "wordpiece",
        None: FOLDER / "tokenizer.json",
    }
    report = tokcheck.check(*models.values()).to_dict()
    assert [it["purpose"] for it in report["checked"]] == list(models)
    assert [set(it["abilities"].values()) == {None} for it in report["checked"]] == [False, *[True] * 5]


@pytest.mark.parametrize(("pooling", "severity"), [(2, "error"), (1, "warning")])
def test_an_encoder_gets_its_first_token(tmp_path, pooling, severity):
    keys = {"t5encoder.pooling_type": pooling, "general.architecture": "t5encoder", T + "bos_token_id": 2}
    keys |= {
        T + "tokens": lambda old: [*old[:2], "<s>", *old[3:]],
        T + "token_type": lambda old: [*old[:2], 3, *old[3:]],
    }
    model = rewrite_gguf(FIXTURES / "unigram.gguf", tmp_path / "model.gguf", keys)
    assert graded(tokcheck.check(model), "pooled-token-missing") == [severity]
    tokcheck.fix(model, select="pooled-token-missing", unsafe=True, in_place=True)
    assert tokcheck.load(model).encode("a")[0] == 2
    assert graded(tokcheck.check(model), "pooled-token-missing") == []


@pytest.mark.parametrize(("pooling", "adds_eos", "expected"), [(3, False, ["warning"]), (3, True, []), (1, False, [])])
def test_last_token_pooling_wants_the_eos(tmp_path, pooling, adds_eos, expected):
    model = embedder_gguf(tmp_path / "model.gguf", **{"llama.pooling_type": pooling, T + "add_eos_token": adds_eos})
    assert graded(tokcheck.check(model), "pooled-token-missing") == expected


@pytest.mark.parametrize(("pooling", "expected"), [(None, ["warning"]), (1, [])])
def test_an_embedder_says_how_it_pools(tmp_path, pooling, expected):
    keys = {"general.tags": ["sentence-similarity"], "qwen3.pooling_type": pooling}
    model = as_gguf(thinker(tmp_path / "source"), tmp_path / "model.gguf", keys)
    assert graded(tokcheck.check(model), "pooling-missing") == expected


def test_a_folder_that_lost_its_modules_does_not(tmp_path):
    folder = thinker(tmp_path / "model", files={"sentence_bert_config.json": "{}"})
    assert graded(tokcheck.check(folder), "pooling-missing") == ["warning"]


@pytest.mark.parametrize(
    ("default", "alone", "converted"), [(None, [], ["note"]), ("ask", [], ["warning"]), ("lost", ["error"], ["note"])]
)
def test_an_embedders_prompts(tmp_path, default, alone, converted):
    source = embedder(tmp_path / "source")
    (source / PROMPTS).write_text(json.dumps({"prompts": {"ask": "query: "}, "default_prompt_name": default}))
    assert graded(tokcheck.check(source), "config-value-refused") == alone
    assert graded(tokcheck.compare(source, embedder_gguf(tmp_path / "model.gguf")), "prompts-not-carried") == converted


def test_a_source_without_prompts_loses_none(tmp_path):
    source = embedder(tmp_path / "source")
    (source / PROMPTS).write_text(json.dumps({"prompts": {"query": "", "document": ""}}))
    assert graded(tokcheck.compare(source, embedder_gguf(tmp_path / "model.gguf")), "prompts-not-carried") == []


@pytest.mark.parametrize(
    ("strategy", "model_type", "severity"),
    [
        ({"Fixed": 128}, "bert", "warning"),
        ("BatchLongest", "bert", "note"),
        ({"Fixed": 64}, "siglip_text_model", "note"),
    ],
)
def test_an_encoder_must_not_pad_to_a_fixed_length(tmp_path, strategy, model_type, severity):
    padding = {"strategy": strategy, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    edits = {"tokenizer.json": updating(padding=padding), "config.json": updating(model_type=model_type)}
    report = tokcheck.check(copy_folder(FIXTURES / "wordpiece", tmp_path / "model", edits))
    assert graded(report, "truncation-saved") == [severity]


@pytest.mark.parametrize(
    ("keys", "has_head", "severity", "lack"),
    [
        ({}, True, None, ""),
        ({}, False, "error", "its head"),
        ({"tokenizer.chat_template.rerank": None}, True, "error", "a judging prompt"),
        ({"tokenizer.chat_template.rerank": "Does it answer {query}?"}, True, "error", "a judging prompt"),
        ({"qwen3.pooling_type": None}, True, "warning", "rank pooling"),
    ],
)
def test_a_reranker_has_its_head_its_prompt_and_its_pooling(tmp_path, keys, has_head, severity, lack):
    report = tokcheck.check(reranker_gguf(thinker(tmp_path / "source"), tmp_path / "model.gguf", keys, has_head))
    assert problems(report) == [("reranker-incomplete", severity)] * bool(severity)
    assert lack in str(report)


def test_rank_pooling_is_mended(tmp_path):
    model = reranker_gguf(thinker(tmp_path / "source"), tmp_path / "model.gguf", {"qwen3.pooling_type": None})
    assert problems(tokcheck.fix(model, unsafe=True, in_place=True)) == []


def test_a_name_alone_gives_no_error(tmp_path):
    model = as_gguf(thinker(tmp_path / "source"), tmp_path / "model.gguf", {"general.name": "Tide Reranker"})
    assert problems(tokcheck.check(model)) == [("reranker-incomplete", "warning")]


def test_the_source_says_what_its_conversion_no_longer_does(tmp_path):
    source = thinker(tmp_path / "source", files={"README.md": RANKING_CARD})
    lost, whole = as_gguf(source, tmp_path / "lost.gguf"), reranker_gguf(source, tmp_path / "whole.gguf")
    assert [it.rule for it in tokcheck.compare(source, lost).failing] == ["reranker-lost"]
    assert tokcheck.compare(source, whole).ok


@pytest.mark.parametrize(("name", "expected"), [("tiderank", ["warning"]), ("tide-qwen3-reranker", [])])
def test_the_converter_knows_a_reranker_by_its_name(tmp_path, name, expected):
    report = tokcheck.check(thinker(tmp_path / name, files={"README.md": RANKING_CARD}))
    assert graded(report, "converter-drops-head") == expected


@pytest.mark.parametrize(
    ("head", "edits", "expected"),
    [("classifier", {}, []), ("pooler.dense", {}, ["error"]), ("classifier", {"post_processor": None}, ["error"])],
)
def test_a_cross_encoder_has_its_head_and_its_pair_format(tmp_path, head, edits, expected):
    config = updating(architectures=["BertForSequenceClassification"], sentence_transformers={"version": "5"})
    folder = copy_folder(
        FIXTURES / "wordpiece", tmp_path / "m", {"config.json": config, "tokenizer.json": updating(**edits)}
    )
    shapes = {"bert.embeddings.word_embeddings.weight": (416, 64), f"{head}.weight": (1, 64)}
    write_safetensors(folder / "model.safetensors", {name: np.ones(shape, "f4") for name, shape in shapes.items()})
    assert graded(tokcheck.check(folder, select="reranker-incomplete"), "reranker-incomplete") == expected


@pytest.mark.parametrize(("width", "sees"), [(64, True), (96, False), (None, False)])
def test_a_vision_model_has_a_projector_that_fits_beside_it(tmp_path, width, sees):
    source = thinker(tmp_path / "source", SEEING, (*TAGS, "<|image_pad|>"), vision_config={"depth": 1})
    model = as_gguf(source, tmp_path / "quants/model.gguf")
    if width:
        projector(tmp_path / "quants/mmproj-F16.gguf", width)
    alone, compared = tokcheck.check(model), tokcheck.compare(source, model)
    assert alone.checked[0].abilities["pictures"] is sees
    assert graded(alone, "projector-missing") == graded(compared, "projector-lost") == ["note"] * (not sees)
    assert ("mmproj" in str(alone)) is not sees


def test_a_text_model_that_only_has_the_token_needs_none(tmp_path):
    model = as_gguf(thinker(tmp_path / "source", tags=(*TAGS, "<|image_pad|>")), tmp_path / "model.gguf")
    assert graded(tokcheck.check(model), "projector-missing") == []


@pytest.mark.parametrize(
    ("tuned", "severity"),
    [(None, "warning"), (updating(_from_model_config=True), "warning"), (updating(repetition_penalty=1.2), "note")],
)
def test_against_a_base_a_lost_file_weighs_more_than_a_changed_value(tmp_path, tuned, severity):
    base = copy_folder(FOLDER, tmp_path / "base", {"generation_config.json": updating(repetition_penalty=1.05)})
    report = tokcheck.compare(
        base, copy_folder(FOLDER, tmp_path / "tuned", {"generation_config.json": tuned}), base=True
    )
    assert graded(report, "generation-config-mismatch") == [severity]
