"""Values of another JSON type. Which of them load was taken from transformers 5.27 and 4.57."""

import json

import pytest

import tokcheck
from tests.readers.ordinary.folders import SETTINGS, make, meaning
from tests.support import problems
from tokcheck.api.inputs import open_model

RULE = ["value-mistyped"]
CONFIG, TOKENS, GENERATION = "config.json", "tokenizer_config.json", "generation_config.json"
OBJECT = {"content": "<|im_end|>", "lstrip": False}
TYPED = {"__type": "AddedToken", **OBJECT}
DECODER = SETTINGS["added_tokens_decoder"]
ABSENT = "absent"
REFUSED = [
    ("bpe", CONFIG, "eos_token_id", "636", 636, "warning"),
    ("bpe", CONFIG, "eos_token_id", [636.0], [636], "warning"),
    ("bpe", CONFIG, "bos_token_id", [633], 633, "warning"),
    ("bpe", CONFIG, "hidden_size", 64.0, 64, "warning"),
    ("bpe", GENERATION, "eos_token_id", ["636", "634"], [636, 634], "error"),
    ("bpe", TOKENS, "eos_token", OBJECT, TYPED, "error"),
    ("bpe", TOKENS, "added_tokens_decoder", None, ABSENT, "error"),
    ("bpe", TOKENS, "added_tokens_decoder", {**DECODER, "636": "<|im_end|>"}, DECODER, "error"),
    ("bpe", TOKENS, "extra_special_tokens", None, {}, "warning"),
    ("old", "added_tokens.json", "<|im_end|>", "636", 636, "warning"),
]


def with_value(layout, target, file, key, value):
    return make(layout, target, {file: lambda d: d.pop(key) if value == ABSENT else d.update({key: value})})


@pytest.mark.parametrize(("layout", "file", "key", "written", "right", "severity"), REFUSED)
def test_a_refused_form_is_understood_and_rewritten(tmp_path, layout, file, key, written, right, severity):
    folder = with_value(layout, tmp_path / "written", file, key, written)
    model, clean = open_model(folder), open_model(with_value(layout, tmp_path / "clean", file, key, right))
    assert (meaning(model), model.config) == (meaning(clean), clean.config)
    assert problems(tokcheck.check(folder, select=RULE)) == [("value-mistyped", severity)]

    report = tokcheck.fix(folder, in_place=True, select=RULE)
    assert (report.findings, len(report.edits)) == ((), 1)
    stored = json.loads((folder / file).read_bytes()).get(key, ABSENT)
    assert json.dumps(stored, sort_keys=True) == json.dumps(right, sort_keys=True)


@pytest.mark.usefixtures("every_rule")
def test_forms_that_load_are_no_fault(tmp_path):
    edits = {
        TOKENS: lambda d: d.update(eos_token=TYPED, model_max_length=1e30, unk_token=None, add_bos_token=None),
        CONFIG: lambda d: d.update(eos_token_id=[636], sliding_window=10**30, limit=[float("nan"), float("inf")]),
        GENERATION: lambda d: d.update(bos_token_id=633.0, pad_token_id=None),
    }
    folder, clean = make("bpe", tmp_path / "written", edits), make("bpe", tmp_path / "clean")
    assert problems(tokcheck.check(folder)) == problems(tokcheck.check(clean))


@pytest.mark.parametrize("written", [0.0, "0", None, float("inf")])
def test_a_vocabulary_id_that_does_not_load_is_named(tmp_path, written):
    folder = make("bpe", tmp_path, {"tokenizer.json": lambda d: d["model"]["vocab"].update({"!": written})})
    with pytest.raises(tokcheck.TokcheckError, match=f"the id of .!. is {written!r}"):
        tokcheck.load(folder)
