"""Adapters written by hand, with the names and shapes that tests/conformance/test_adapters.py gets from PEFT."""

import json

import gguf
import numpy as np
import pytest

import tokcheck
from tests.compare.rules.weights import models as tiny
from tests.compare.rules.weights.models import EMBEDDING, LAYERS, OUTPUT, WIDTH
from tests.support import copy_folder, problems
from tokcheck.api.inputs import open_model

ROWS, EOS = len(tiny.TOKENS), 2
BOTH = ["embed_tokens", "lm_head"]
DELTA = "model.embed_tokens.token_adapter.trainable_tokens_delta"

# Settings for tensors of rank 4 in q_proj, and the key that is wrong. The conformance tests give them to PEFT.
SETTINGS = [
    ({"r": 8}, "r"),
    ({"r": "4"}, "r"),
    ({"r": 4.0}, "r"),
    ({"lora_alpha": "8"}, "lora_alpha"),
    ({"lora_dropout": "0.1"}, "lora_dropout"),
    ({"rank_pattern": {"layers.1.self_attn.q_proj": 2}}, "rank_pattern"),
    ({"target_modules": "q_proj"}, "target_modules"),
    ({"target_modules": ["proj"]}, "target_modules"),
    ({"target_modules": ["layers.0.self_attn.q_proj"]}, "target_modules"),
    ({"r": 8, "rank_pattern": {"q_proj": 4}}, None),
    ({"lora_alpha": 8.5, "lora_dropout": 0}, None),
    ({"target_modules": r".*\.(q|k)_proj"}, None),
    ({"target_modules": "all-linear"}, None),
    ({"target_modules": ["self_attn.q_proj"]}, None),
]


def noise(*shape):
    return np.random.default_rng(1).normal(0, 0.2, shape).astype("f4")


def low_rank(layers=LAYERS, width=WIDTH, module="self_attn.q_proj"):
    shapes = {"A": (4, width), "B": (width, 4)}
    return {f"model.layers.{i}.{module}.lora_{x}.weight": noise(*shapes[x]) for i in range(layers) for x in "AB"}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def base(tmp_path):
    return tiny.write_folder(tmp_path / "base", tiny.random_weights())


@pytest.fixture
def adapter(tmp_path, base):
    def write(tensors=None, new=(), tokenizer=True, eos=None, **config):
        def add(document):
            flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
            document["added_tokens"] += [{"id": ROWS + i, "content": text, **flags} for i, text in enumerate(new)]

        def end_turns(document):
            template = "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
            document.update({"eos_token": eos, "chat_template": template} if eos else {})

        folder = tmp_path / "adapter"
        copy_folder(base, folder, {"tokenizer.json": add, "tokenizer_config.json": end_turns})
        for file in list(folder.iterdir()):
            if not (tokenizer and file.name.startswith(("tokenizer", "chat_template"))):
                file.unlink()
        stated = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "target_modules": ["q_proj"]}
        (folder / "adapter_config.json").write_text(
            json.dumps(stated | {"base_model_name_or_path": str(base)} | config)
        )
        saved = {f"base_model.model.{name}": values for name, values in (tensors or low_rank()).items()}
        tiny.write_safetensors(folder / "adapter_model.safetensors", saved)
        return folder

    return write


def lora_gguf(path, width=WIDTH, architecture="llama"):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_tensor("blk.0.attn_q.weight.lora_a", noise(4, width))
    writer.add_tensor("blk.0.attn_q.weight.lora_b", noise(width, 4))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def about_loading(report):
    return [found for found in problems(report) if found[0].startswith("adapter-") or found[1] == "error"]


@pytest.mark.parametrize("tokenizer", [True, False])
def test_a_healthy_adapter_passes_however_it_is_named(adapter, base, tokenizer):
    folder = adapter(tokenizer=tokenizer)
    compared = [tokcheck.compare(base, folder, base=flag) for flag in (True, False)]
    for report in (tokcheck.check(folder), tokcheck.compare(folder, base=True), *compared):
        assert (problems(report), report.skipped, report.exit_status) == ([], (), 0)


def test_the_model_is_what_will_be_loaded(adapter, base):
    bare, whole = open_model(adapter(tokenizer=False)), open_model(base)
    assert (bare.vocab, bare.template_texts, list(bare.stops)) == (whole.vocab, whole.template_texts, list(whole.stops))
    assert bare.embedding_rows.value == ROWS
    assert open_model(adapter({**low_rank(), EMBEDDING: noise(ROWS + 8, WIDTH)})).embedding_rows.value == ROWS + 8


def test_a_new_token_without_a_row(adapter, base):
    folder = adapter(new=["<pad>"])
    for report in (tokcheck.check(folder), tokcheck.compare(base, folder)):
        assert about_loading(report) == [("adapter-rows-missing", "error")]


@pytest.mark.parametrize(("spare", "severity"), [(0, "warning"), (7, "error")])
def test_saved_rows_need_the_base_resized(adapter, spare, severity):
    rows = noise(ROWS + 1 + spare, WIDTH)
    report = tokcheck.check(adapter({**low_rank(), EMBEDDING: rows, OUTPUT: rows}, ["<x>"], modules_to_save=BOTH))
    assert about_loading(report) == [("adapter-needs-resize", severity)]
    assert tiny.found(report, "adapter-needs-resize").evidence.items() >= {("adapter", len(rows)), ("base", ROWS)}


@pytest.mark.parametrize(("ids", "is_unsaved"), [([ROWS + 1], True), ([ROWS, ROWS + 1], False)])
def test_trainable_tokens_must_cover_the_new_rows(adapter, ids, is_unsaved):
    folder = adapter({**low_rank(), DELTA: noise(len(ids), WIDTH)}, ["<x>", "<y>"], trainable_token_indices=ids)
    assert (("adapter-rows-unsaved", "error") in problems(tokcheck.check(folder))) == is_unsaved


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_stop_that_is_untrained_in_the_base(adapter, base, is_trained):
    weights = tiny.random_weights()
    weights[EMBEDDING][EOS] = 0
    tiny.write_safetensors(base / "model.safetensors", weights)
    tensors = {**low_rank(), **({DELTA: noise(1, WIDTH)} if is_trained else {})}
    report = tokcheck.check(adapter(tensors, trainable_token_indices=[EOS] if is_trained else None))
    assert about_loading(report) == [("adapter-token-untrained", "error")] * (not is_trained)


def test_the_stops_are_the_bases_until_the_adapter_has_its_own(adapter, base):
    tensors = {**low_rank(), DELTA: noise(1, WIDTH)}
    folder, before = adapter(tensors, ["<|done|>"], eos="<|done|>", trainable_token_indices=[ROWS]), contents(base)
    for report in (tokcheck.check(folder), tokcheck.compare(base, folder)):
        assert [finding.rule for finding in report.failing] == ["turn-end-not-stop"]
        assert f"eos_token_id=[{ROWS}, {EOS}]" in report.failing[0].help
    assert tokcheck.fix(folder, in_place=True, unsafe=True).ok
    assert contents(base) == before


@pytest.mark.parametrize(
    "tensors",
    [low_rank(width=64), low_rank(LAYERS + 1), low_rank(LAYERS - 1), low_rank(module="self_attn.qkv_proj")],
    ids=["narrower", "deeper", "shallower", "fused"],
)
def test_an_adapter_for_another_base(adapter, tensors):
    folder = adapter(tensors, target_modules=["q_proj", "qkv_proj"])
    assert about_loading(tokcheck.check(folder)) == [("adapter-base-mismatch", "error")]


def test_an_adapter_may_choose_its_layers(adapter):
    assert problems(tokcheck.check(adapter(low_rank(2), layers_to_transform=[0, 1]))) == []


@pytest.mark.parametrize(
    ("extra", "config", "rule"),
    [
        ({"model.layers.0.self_attn.q_proj.lora_magnitude_vector": noise(WIDTH)}, {}, "lora-converter-stops"),
        ({"model.norm.weight": noise(WIDTH)}, {}, "lora-converter-drops"),
        (
            {"lm_head.lora_A.weight": noise(4, WIDTH), "lm_head.lora_B.weight": noise(ROWS, 4)},
            {},
            "lora-converter-drops",
        ),
        ({}, {"use_rslora": True}, "lora-converter-drops"),
    ],
)
def test_the_lora_converter(adapter, extra, config, rule):
    assert problems(tokcheck.check(adapter(low_rank() | extra, **config))) == [(rule, "warning")]


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("adapter_config.json", lambda data: data[:-1]),
        ("adapter_model.safetensors", lambda data: data[:-8]),
        ("adapter_model.safetensors", lambda data: b"\2\0\0\0\0\0\0\0{}"),
        ("adapter_model.safetensors", lambda data: b"<html>Not found</html>"),
    ],
)
def test_a_damaged_adapter(adapter, file, damage):
    path = adapter() / file
    path.write_bytes(damage(path.read_bytes()))
    assert problems(tokcheck.check(path.parent)) == [("adapter-damaged", "error")]


@pytest.mark.parametrize(("settings", "wrong_key"), SETTINGS, ids=str)
def test_the_config_must_fit_the_tensors(adapter, settings, wrong_key):
    folder = adapter(**settings)
    found = [(it.rule, it.location) for it in tokcheck.check(folder).failing]
    assert found == ([("adapter-damaged", f"adapter_config.json, {wrong_key}")] if wrong_key else [])
    assert tokcheck.fix(folder, in_place=True, unsafe=True).ok


@pytest.mark.parametrize("tokenizer", [True, False])
def test_a_mistyped_config_is_mended_and_undone(adapter, base, tokenizer):
    right = json.loads((adapter(tokenizer=tokenizer) / "adapter_config.json").read_text())
    folder = adapter(tokenizer=tokenizer, r="4", lora_alpha="8", target_modules="q_proj")
    before = contents(base), contents(folder)
    assert tokcheck.fix(folder, in_place=True).written == (str(folder / "adapter_config.json"),)
    assert repr(json.loads((folder / "adapter_config.json").read_text())) == repr(right)
    tokcheck.undo(folder)
    assert (contents(base), contents(folder)) == before
    assert tokcheck.fix(adapter(r=8)).edits == ()  # its alpha may be another run's too


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_that_is_not_plain_utf_8(adapter, encoding):
    path = adapter() / "adapter_config.json"
    path.write_text(text := path.read_text(), encoding)
    assert problems(tokcheck.check(path.parent)) == [("adapter-damaged", "error")]
    assert tokcheck.fix(path.parent, in_place=True).ok
    assert path.read_bytes() == text.encode()


def test_an_endless_pattern_is_a_skip(adapter):
    report = tokcheck.check(adapter(target_modules=r"((.|..?)*)*(.*)*(.*)*(.*)*(.*)*(.*)*\1\2\3!"))
    assert any(skip.rule == "adapter-damaged" for skip in report.skipped) or not report.ok


@pytest.mark.parametrize("value", [None, 7, "x", [[]], {"a": {}}, [-1, 1 << 80]])
def test_odd_settings_are_no_crash(adapter, base, value):
    keys = "r peft_type task_type revision target_modules modules_to_save trainable_token_indices alpha_pattern"
    folder = adapter({**low_rank(), DELTA: noise(1, WIDTH)}, use_rslora=True, **dict.fromkeys(keys.split(), value))
    assert tokcheck.check(folder).checked


@pytest.mark.parametrize(("tokenizer", "status"), [(True, 0), (False, 2)])
def test_without_its_base_the_rules_are_skipped(adapter, base, tokenizer, status):
    folder = adapter(tokenizer=tokenizer, base_model_name_or_path="/gone/base")
    report = tokcheck.check(folder)
    reasons = {skip.rule: skip.reason for skip in report.skipped}
    assert all("compare --base BASE" in reasons[rule] for rule in ("adapter-rows-missing", "adapter-base-mismatch"))
    assert (problems(report), report.exit_status) == ([], status)
    assert tokcheck.compare(base, folder, base=True).skipped == ()


def test_a_relative_base_is_found_beside_the_adapter(adapter):
    assert tokcheck.check(adapter(tokenizer=False, base_model_name_or_path="./base")).ok


def test_an_adapter_that_names_itself(adapter):
    report = tokcheck.check(adapter(base_model_name_or_path="adapter"))
    assert any("not a whole model" in skip.reason for skip in report.skipped)


def test_a_pickle_is_not_read(adapter):
    folder = adapter(new=["<x>"])
    (folder / "adapter_model.safetensors").rename(folder / "adapter_model.bin")
    report = tokcheck.check(folder)
    assert about_loading(report) == []
    assert any(skip.rule == "adapter-rows-missing" and "pickle" in skip.reason for skip in report.skipped)


def test_a_pickle_without_a_tokenizer_is_no_pass(adapter):
    folder = adapter(tokenizer=False)
    (folder / "adapter_model.safetensors").rename(folder / "adapter_model.bin")
    assert tokcheck.check(folder).exit_status == 2


def test_the_bare_base_is_no_merge_of_an_adapter(adapter, base):
    assert problems(tokcheck.compare(adapter(), base)) == [("merge-differs", "error")]


def test_the_base_is_not_edited_through_an_adapter(adapter, base, cli):
    folder = adapter(tokenizer=False)
    before = contents(base), contents(folder)
    assert cli("set", folder, "pad=0", "--in-place").status == 2
    tokcheck.fix(folder, in_place=True, unsafe=True)
    assert (contents(base), contents(folder)) == before


@pytest.mark.parametrize("change", [{}, {"width": 64}, {"architecture": "gemma"}])
def test_a_lora_gguf_against_a_folder_or_a_gguf(base, tmp_path, change):
    lora = lora_gguf(tmp_path / "lora.gguf", **change)
    for reference in (base, tiny.write_gguf(tmp_path / "base.gguf", tiny.converted(tiny.random_weights()))):
        assert problems(tokcheck.compare(reference, lora)) == [("adapter-base-mismatch", "error")] * len(change)


def test_a_peft_folder_against_a_gguf(adapter, tmp_path):
    model = tiny.write_gguf(tmp_path / "base.gguf", tiny.converted(tiny.random_weights()))
    assert tokcheck.compare(model, adapter(tokenizer=False)).ok
    assert not tokcheck.compare(model, adapter(low_rank(width=64), tokenizer=False)).ok


def test_a_lora_gguf_in_a_release_is_skipped(base, tmp_path, cli):
    (release := tmp_path / "release").mkdir()
    model = tiny.write_gguf(release / "model.gguf", tiny.converted(tiny.random_weights()))
    lora = lora_gguf(release / "lora.gguf", width=64)
    for words in (["check", release], ["check", lora, model], ["compare", base, release], ["pre-commit", lora]):
        assert cli(*words).status == 0
    alone = cli("check", lora)
    assert (alone.status, "compare --base BASE" in alone.err) == (2, True)
