import pytest

import tokcheck
from tests.compare.rules.chat.models import CHATML, END, FOLDER, START, entries, flagged, gguf, repaired, severities
from tests.support import problems
from tokcheck.model.vocab import Kind


def typed_normal(token_id):
    return lambda types: [1 if i == token_id else kind for i, kind in enumerate(types)]


def test_marker_typed_as_ordinary_text(tmp_path):
    path = gguf(tmp_path, token_type=typed_normal(START))
    assert severities(path, "marker-split") == ["error"]
    assert repaired(path, "marker-split").vocab.kind(START) is Kind.CONTROL


def test_marker_that_llama_cpp_retypes_by_its_name(tmp_path):
    assert severities(gguf(tmp_path, token_type=typed_normal(END)), "marker-split") == []


def test_marker_that_matches_only_as_a_word(tmp_path):
    path = flagged(tmp_path, START, single_word=True)
    assert severities(path, "marker-split") == ["error"]
    repaired(path, "marker-split")


@pytest.mark.parametrize("typo", ["<|im_start>", "<im_start|>", "<|im_strat|>", "<｜im_start｜>", "|im_start|>"])
def test_misspelt_marker(tmp_path, typo):
    path = gguf(tmp_path, CHATML.replace("<|im_start|>", typo, 1))
    (entry,) = entries(path, "marker-unknown")
    assert (entry.fault.severity, entry.fault.edits[0].safe) == ("error", False)
    assert repaired(path, "marker-unknown").templates["default"].value == CHATML


def test_plain_text_markers_are_legitimate(tmp_path):
    template = (
        "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}</think><|reserved_1|>{{ eos_token }}"
        "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )
    path = gguf(tmp_path, template)
    assert severities(path, "marker-unknown") == ["note"]
    assert problems(tokcheck.check(path)) == []


def test_newline_swallowed_by_a_strip_flag(tmp_path):
    assert severities(flagged(tmp_path, END, rstrip=True), "template-space-stripped") == ["warning"]
    assert severities(flagged(tmp_path, START, rstrip=True), "template-space-stripped") == []
    assert severities(FOLDER, "template-space-stripped") == []
