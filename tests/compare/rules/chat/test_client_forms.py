"""Conversations as clients send them back, and the laws that every template obeys."""

import pytest

import tokcheck
from tests.compare.rules.chat.models import FOLDER
from tests.compare.variants import updating
from tests.support import copy_folder, problems

ARGUMENTS = "c.function.arguments"
PARTS = (
    "{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content or [] %}{{ PICTURE if p.type == 'image' else p.text }}{% endfor %}{% endif %}"
)


def template(content="{{ m.content }}", header="<|im_start|>assistant\\n"):
    turns = "{% for m in messages %}<|im_start|>{{ m.role + '\\n' }}" + content + "{{ '<|im_end|>\\n' }}{% endfor %}"
    return "{{ bos_token }}" + turns + "{% if add_generation_prompt %}{{ '" + header + "' }}{% endif %}"


def calling(arguments):
    return template("{{ m.content or '' }}{% for c in m.tool_calls or [] %}{{ " + arguments + " }}{% endfor %}")


@pytest.fixture
def folder(tmp_path):
    def make(source, name="model", **config):
        edits = {"tokenizer_config.json": updating(chat_template=source), "config.json": updating(**config)}
        return copy_folder(FOLDER, tmp_path / name, edits)

    return make


def severities(path, rule):
    return [finding.severity for finding in tokcheck.check(path, select=rule).findings]


@pytest.mark.parametrize(
    ("good", "bad", "harm"),
    [
        (
            calling(f"{ARGUMENTS} if {ARGUMENTS} is string else {ARGUMENTS} | tojson"),
            calling(f"{ARGUMENTS} | tojson"),
            "encodes a call's `arguments` twice",
        ),
        (
            template("{{ m.content if loop.last else (m.content | string).split('</think>')[-1] }}"),
            template("{{ (m.content | string).split('</think>')[-1] }}"),
            "final turn: it leaves out the reasoning",
        ),
        (template("{{ m.content or '' }}"), template("{{ m.content }}"), "a tool call with null content"),
    ],
)
def test_a_difference_in_a_form_that_clients_send_is_a_warning(folder, good, bad, harm):
    report = tokcheck.compare(folder(good, "good"), folder(bad, "bad"))
    assert problems(report) == [("template-mismatch", "warning")]
    assert harm in report.findings[0].message


def test_a_template_that_mends_the_references_is_not_replaced(folder):
    good = calling(f"{ARGUMENTS} if {ARGUMENTS} is string else {ARGUMENTS} | tojson")
    flawed = folder(calling(f"{ARGUMENTS} | tojson"), "flawed")
    assert tokcheck.fix(folder(good), reference=flawed).edits == ()
    assert severities(flawed, "tool-arguments-requoted") == ["note"]
    assert severities(folder(good), "tool-arguments-requoted") == []


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("<|im_start|>model\\n", ["error"]),
        ("<|im_start|> assistant\\n", ["warning"]),
        ("<|im_start|>assistant\\n\\n", ["warning"]),
        ("<|im_start|>assistant", []),
        ("<|im_start|>assistant\\n<think>\\n", []),
        ("<|im_start|>system\\nBe brief.<|im_end|>\\n<|im_start|>assistant\\n", []),
    ],
)
def test_the_generation_prompt_is_how_a_finished_turn_starts(folder, header, expected):
    assert severities(folder(template(header=header)), "generation-prompt-mismatch") == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (PARTS.replace("PICTURE", "'<|pad|>'"), []),
        (PARTS.replace("PICTURE", "''"), ["warning"]),
        ("{{ m.content }}", ["warning"]),
        ("{{ '' + m.content }}", ["warning"]),
    ],
)
def test_a_vision_models_template_must_place_the_picture(folder, content, expected):
    rule = "template-ignores-pictures"
    assert severities(folder(template(content), vision_config={"image_size": 8}), rule) == expected
    assert severities(folder(template(content), "text-only"), rule) == []
