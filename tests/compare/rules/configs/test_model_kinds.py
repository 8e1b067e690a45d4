"""What a model's class builds and writes decides which findings apply. The numbers are transformers 5.27's."""

import json
import struct

import pytest

import tokcheck
from tests.compare.rules.configs.changing import CONFIG, GENERATION, SETTINGS, folder_with
from tests.compare.rules.files.converter_cases import with_stops
from tests.support import problems
from tokcheck.knowledge import families as knowledge

TOKENS = 640
ROWS = "embedding-rows-mismatch"


def found_by(rule, folder):
    return [severity for name, severity in problems(tokcheck.check(folder, select=[rule])) if name == rule]


def model_of(folder, config, **tables):
    """The BPE fixture's tokenizer, beside this config and tables of these heights."""
    folder_with(folder, "bpe")
    (folder / GENERATION).unlink()
    (folder / CONFIG).write_text(json.dumps(config))
    header, end = {}, 0
    for name, rows in tables.items():
        header[name] = {"dtype": "F32", "shape": [rows, 2], "data_offsets": [end, end + 8 * rows]}
        end += 8 * rows
    if tables:
        text = json.dumps(header).encode()
        (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + bytes(end))
    return folder


@pytest.mark.parametrize(
    "config_for",
    [
        pytest.param(lambda rows: {"model_type": "llama", "vocab_size": rows}, id="llama"),
        pytest.param(lambda rows: {"model_type": "csm", "vocab_size": 50, "text_vocab_size": rows}, id="csm"),
        pytest.param(lambda rows: {"model_type": "mllama", "text_config": {"vocab_size": rows - 8}}, id="mllama"),
        pytest.param(lambda rows: {"model_type": "qwen2_vl", "vocab_size": rows}, id="an old flat config"),
        pytest.param(
            lambda rows: {"model_type": "idefics", "vocab_size": rows - 2, "additional_vocab_size": 2}, id="idefics"
        ),
    ],
)
def test_the_rows_are_those_that_the_class_builds(tmp_path, config_for):
    assert found_by(ROWS, model_of(tmp_path / "good", config_for(TOKENS))) == []
    assert found_by(ROWS, model_of(tmp_path / "bad", config_for(TOKENS - 1))) == ["error"]


def test_an_unknown_class_is_judged_only_by_its_tensor(tmp_path):
    config, name = {"model_type": "novel", "vocab_size": 600}, "model.embed_tokens.weight"
    assert found_by(ROWS, model_of(tmp_path / "bare", config)) == ["warning"]
    assert found_by(ROWS, model_of(tmp_path / "padded", config, **{name: TOKENS})) == ["warning"]
    assert found_by(ROWS, model_of(tmp_path / "short", config, **{name: 600})) == ["error"]


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ({"model_type": "csm", "vocab_size": 50, "text_vocab_size": TOKENS}, "embed_text_tokens.weight"),
        ({"model_type": "mllama_text_model", "vocab_size": TOKENS - 8}, "model.embed_tokens.weight"),
    ],
)
def test_the_tensor_is_held_to_what_the_class_builds(tmp_path, config, name):
    assert found_by(ROWS, model_of(tmp_path / "good", config, **{name: TOKENS})) == []
    assert found_by(ROWS, model_of(tmp_path / "short", config, **{name: TOKENS - 1})) == ["error"]
    tall = model_of(tmp_path / "tall", config, **{name: TOKENS + 8})
    assert found_by(ROWS, tall) == ["error"]
    tokcheck.fix(tall, in_place=True, select=[ROWS])
    assert found_by(ROWS, tall) == []


def test_a_model_without_an_embedding_has_no_rows_to_miss(tmp_path):
    config = {"model_type": "wav2vec2", "architectures": ["Wav2Vec2ForCTC"], "vocab_size": TOKENS - 2}
    assert found_by(ROWS, model_of(tmp_path, config)) == []


def phonemes(folder, config, settings=None):
    """A tokenizer that puts the ordinary symbol `$` on both sides of a text."""
    symbol, text = {"SpecialToken": {"id": "$", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    around = {"single": [symbol, text, symbol], "pair": [text], "special_tokens": {}}
    around["special_tokens"]["$"] = {"id": "$", "ids": [0], "tokens": ["$"]}
    documents = {
        CONFIG: config,
        SETTINGS: {"tokenizer_class": "PreTrainedTokenizer", **(settings or {})},
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [],
            "post_processor": {"type": "TemplateProcessing", **around},
            "model": {"type": "WordLevel", "unk_token": "?", "vocab": {"$": 0, "a": 1, "?": 2}},
        },
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    return folder


@pytest.mark.parametrize(
    ("config", "settings", "expected"),
    [
        ({"model_type": "novel"}, None, []),
        ({"model_type": "vits", "architectures": ["VitsModel"]}, {"eos_token": "$"}, []),
        ({"model_type": "csm", "architectures": ["CsmForConditionalGeneration"], "eos_token_id": 0}, None, []),
        ({"model_type": "detr"}, None, []),
        ({"model_type": "novel", "eos_token_id": 0}, None, ["error"]),
        ({"model_type": "novel", "architectures": ["NovelForCausalLM"]}, None, ["error"]),
        ({"model_type": "llama"}, None, ["error"]),
    ],
)
def test_only_a_model_that_writes_text_needs_marks_at_its_ends(tmp_path, config, settings, expected):
    folder = phonemes(tmp_path, config, settings)
    assert found_by("stop-token-ordinary", folder) == found_by("bos-ordinary", folder) == expected


def test_a_decoder_of_sound_needs_no_start_in_the_outer_config(tmp_path):
    dia = {"model_type": "dia", "architectures": ["DiaForConditionalGeneration"], "is_encoder_decoder": True}
    assert (
        found_by("decoder-start-missing", model_of(tmp_path, {**dia, "decoder_config": {"bos_token_id": 1026}})) == []
    )


@pytest.mark.parametrize(("model_type", "expected"), [("musicflamingo", []), ("llama", ["warning"])])
def test_a_float_is_refused_only_by_a_class_that_wants_an_integer(tmp_path, model_type, expected):
    folder = model_of(tmp_path, {"model_type": model_type, "max_position_embeddings": 1200.0})
    assert found_by("value-mistyped", folder) == expected


@pytest.mark.parametrize(
    ("architecture", "lost"), [("Glm4MoeForCausalLM", []), ("Glm4ForCausalLM", [641]), ("LlamaForCausalLM", [640, 641])]
)
def test_an_architecture_may_write_stop_tokens_of_its_own(tmp_path, architecture, lost):
    report = tokcheck.check(with_stops(tmp_path, "bpe", architecture), select=["converter-drops-stops"])
    assert [token_id for finding in report.findings for token_id in finding.evidence["ids"]] == lost


def with_boxes(folder, **config):
    folder_with(folder, "bpe", {CONFIG: {"vocab_size": 644, **config}})
    document = json.loads((folder / "tokenizer.json").read_bytes())
    texts = ["<|box_start|>", "<box>", "</box>", "<region>"]
    like = document["added_tokens"][0]
    document["added_tokens"] += [{**like, "id": i, "content": text} for i, text in enumerate(texts, TOKENS)]
    (folder / "tokenizer.json").write_text(json.dumps(document))
    return folder


@pytest.mark.parametrize(
    ("token_id", "code", "expected"),
    [
        (641, None, []),
        (642, None, ["warning"]),
        (643, {"AutoModel": "a.B"}, []),
        (40, {"AutoModel": "a.B"}, ["warning"]),
    ],
)
def test_a_model_may_have_its_own_token_for_a_job(tmp_path, token_id, code, expected):
    assert found_by("config-id-stale", with_boxes(tmp_path, box_start_token_id=token_id, auto_map=code)) == expected


@pytest.mark.parametrize(("bos", "expected"), [(None, []), ("<|begin_of_text|>", ["warning"])])
def test_a_borrowed_vocabulary_needs_no_bos(tmp_path, monkeypatch, bos, expected):
    family = knowledge.Family("Tiny", {633: "<|begin_of_text|>"}, adds_bos=True)
    monkeypatch.setattr(knowledge, "FAMILIES", (family,))
    changes = {SETTINGS: {"bos_token": bos, "add_bos_token": ...}, "tokenizer.json": {"post_processor": None}}
    assert found_by("bos-not-added", folder_with(tmp_path, "bpe", changes)) == expected


def test_empty_special_tokens(tmp_path):
    folder = folder_with(tmp_path, "spm", {SETTINGS: dict.fromkeys(["bos_token", "eos_token", "unk_token"], "")})
    assert found_by("config-value-refused", folder) == ["warning"]
    (folder / "tokenizer.json").unlink()
    assert found_by("config-value-refused", folder) == ["error"]
    tokcheck.fix(folder, in_place=True, unsafe=True, select=["config-value-refused"])
    assert json.loads((folder / SETTINGS).read_bytes())["eos_token"] == "</s>"
    assert found_by("config-value-refused", folder) == []
