"""Which of a folder's templates counts, what a repair may take away, and templates of another family."""

import json

import pytest

import tokcheck
from tests.compare.rules.chat.models import CHATML, END_OF_TEXT, FOLDER, TEMPLATE, folder, gguf
from tests.compare.rules.weights import models as tiny
from tests.support import problems, read_gguf, rewrite_gguf

WITH_PICTURES = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for part in m.content %}{{ part.text if part.type == 'text' else '<|pad|>' }}{% endfor %}{% endif %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TEXT_ONLY = (
    "{{ bos_token }}Be brief.{% for m in messages %}<|im_start|>{{ m.role }}\n{{ '' + m.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def format_of(opener, ender):
    turns = f"{{% for m in messages %}}{opener}{{{{ m.role }}}}\n{{{{ m.content }}}}{ender}{{% endfor %}}"
    return f"{{{{ bos_token }}}}{turns}{{% if add_generation_prompt %}}{opener}assistant\n{{% endif %}}"


def test_the_processors_template_is_the_reference(tmp_path):
    source = folder(tmp_path, TEXT_ONLY)
    (source / "preprocessor_config.json").write_text("{}")
    (source / "chat_template.json").write_text(json.dumps({"chat_template": WITH_PICTURES}))
    report = tokcheck.fix(gguf(tmp_path, WITH_PICTURES), reference=source)
    assert (report.ok, report.edits) == (True, ())
    assert tokcheck.fix(gguf(tmp_path, TEXT_ONLY), reference=source, in_place=True).ok
    assert read_gguf(tmp_path / "model.gguf")[TEMPLATE] == WITH_PICTURES


@pytest.mark.parametrize(
    ("template", "fix"), [(WITH_PICTURES, "unsafe"), (WITH_PICTURES.replace("assistant", "bot"), "safe")]
)
def test_a_repair_that_takes_pictures_from_the_same_format_is_unsafe(tmp_path, template, fix):
    (finding,) = tokcheck.compare(folder(tmp_path, TEXT_ONLY), gguf(tmp_path, template)).failing
    assert (finding.rule, finding.fix) == ("template-mismatch", fix)


@pytest.mark.parametrize(
    ("opener", "ender", "eos", "severity"),
    [
        ("<|start_header_id|>", "<|eot_id|>", None, "error"),
        ("<start_of_turn>", "<end_of_turn>", None, "error"),
        ("<|start_header_id|>", "<|eot_id|>", END_OF_TEXT, "error"),
        ("<|speaker|>", "{{ eos_token }}", None, None),
        ("<|speaker|>", "{{ eos_token }}", END_OF_TEXT, None),
    ],
)
def test_markers_that_are_no_tokens(tmp_path, opener, ender, eos, severity):
    """A model whose answers end in its EOS may have been tuned on plain markers."""
    keys = {"eos_token_id": eos} if eos else {}
    report = tokcheck.check(gguf(tmp_path, format_of(opener, ender), **keys))
    assert problems(report) == ([("template-foreign", severity)] if severity else [])


def test_against_the_source_the_foreign_template_is_one_finding(tmp_path):
    report = tokcheck.compare(FOLDER, gguf(tmp_path, format_of("<|start_header_id|>", "<|eot_id|>")))
    assert problems(report) == [("template-mismatch", "error")]


@pytest.mark.parametrize(("asked", "fails"), [("give each part a source_lang_code", False), ("no, thank you", True)])
def test_a_template_may_ask_for_fields_of_its_own(tmp_path, asked, fails):
    demand = (
        f"{{% if not messages[0].content[0]['source_lang_code'] %}}{{{{ raise_exception('{asked}') }}}}{{% endif %}}"
    )
    found = dict(problems(tokcheck.check(folder(tmp_path, demand + CHATML))))
    assert found.get("template-fails") == ("error" if fails else None)


@pytest.mark.parametrize("is_appended", [True, False])
def test_an_untrained_end_of_turn_that_was_appended_marks_a_fine_tune(tmp_path, is_appended):
    weights, tokens = tiny.random_weights(), list(tiny.TOKENS)
    ender = len(tokens) - 1 if is_appended else 300
    tokens[ender], weights[tiny.EMBEDDING][ender] = "<|done|>", 0
    model = tiny.write_gguf(tmp_path / "m.gguf", tiny.converted(weights), tokens=tokens)
    changes = {
        TEMPLATE: format_of("\n", "<|done|>"),
        "tokenizer.ggml.token_type": lambda old: [3 if place == ender else kind for place, kind in enumerate(old)],
    }
    report = tokcheck.check(rewrite_gguf(model, model, changes))
    assert (("turn-end-not-stop", "error") in problems(report)) == is_appended
