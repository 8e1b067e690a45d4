"""The repairs of a chat template. Jinja itself renders the prompts here, and both real engines in conformance."""

import json

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

import tokcheck
from tests.compare.rules.chat.flawed_templates import (
    BOS,
    CALLS,
    DOUBLED_BOS,
    NOT_PORTABLE,
    PROMPT,
    TURN,
    chatml,
)
from tests.compare.rules.chat.models import FOLDER, TEMPLATE, gguf
from tests.support import copy_folder, problems, read_gguf

CHAT = [
    {"role": "user", "content": " Is it é-a-b? "},
    {"role": "assistant", "content": "<think>so</think>Yes."},
    {"role": "user", "content": "Is that all"},
]


def rendered(template, messages=CHAT):
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = json.dumps
    return environment.from_string(template).render(messages=messages, bos_token=BOS, add_generation_prompt=True)


def folder(tmp_path, template):
    edits = {"tokenizer_config.json": lambda config: config.update(chat_template=template)}
    return copy_folder(FOLDER, tmp_path / "model", edits)


def about_chat(report):
    """The converter does not know the fixture's tokenizer."""
    return [it for it in problems(report) if it[0] != "converter-stops"]


def fixed(path, **options):
    """The template after one `fix`. A second changes nothing, and the original advises no way back."""
    out = path.with_name("out" + path.suffix)
    assert about_chat(tokcheck.fix(path, output=out, **options)) == []
    assert tokcheck.fix(out, **options).edits == ()
    assert [it.message for it in tokcheck.compare(path, out).findings if it.fix and it.severity != "note"] == []
    if out.is_dir():
        return json.loads((out / "tokenizer_config.json").read_text())["chat_template"]
    return read_gguf(out)[TEMPLATE]


def rules(path, **options):
    return {it.rule: it.fix for it in tokcheck.check(path, **options).findings}


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
@pytest.mark.parametrize("expression", NOT_PORTABLE)
def test_a_portable_spelling_changes_that_expression_alone(tmp_path, expression):
    before, after = chatml("{{ m.content }}{{ X }}").split("X")
    mended = fixed(gguf(tmp_path, before + expression + after))
    assert mended.startswith(before)
    assert mended.endswith(after)
    assert rendered(mended) == rendered(before + expression + after)


def test_raw_text_keeps_the_white_space_around_it(tmp_path):
    template = chatml("{{ m.content }}\n  {% raw %}{{ 'x' }}\n{% endraw %}\n.")
    assert rendered(fixed(gguf(tmp_path, template))) == rendered(template)


def test_a_construct_with_no_exact_form_keeps_its_advice(tmp_path):
    path = gguf(tmp_path, chatml("{{ m.content }}{{ m.content.find('a') }}{{ m.content.splitlines() | length }}"))
    assert rules(path)["template-not-portable"] is None


@pytest.mark.parametrize("opening", DOUBLED_BOS)
def test_a_doubled_bos(tmp_path, opening):
    mended = fixed(gguf(tmp_path, chatml(opening=opening)))
    assert rendered(mended) == rendered(chatml())


def test_a_bos_that_opens_every_question_is_kept(tmp_path):
    turn = "{% if m.role == 'user' %}{{ bos_token }}{% endif %}" + TURN
    template = "{{ bos_token }}{% for m in messages %}" + turn + "{% endfor %}" + PROMPT
    assert rendered(fixed(folder(tmp_path, template))) == rendered(template).removeprefix(BOS)


def test_hidden_characters_go_only_with_unsafe(tmp_path):
    path = gguf(tmp_path, chatml("\u200b{{ m.content }}"))
    assert tokcheck.fix(path).edits == ()
    assert fixed(path, unsafe=True) == chatml()


def call(content, arguments):
    return [CHAT[0], {"role": "assistant", "content": content, "tool_calls": [{"function": arguments}]}]


def test_arguments_and_null_content(tmp_path):
    template = chatml("{{ '' + m.content }}" + CALLS)
    path = folder(tmp_path, template)
    assert (rules(path)["tool-arguments-requoted"], rules(path)["template-fails"]) == ("unsafe", "unsafe")
    assert tokcheck.fix(path).edits == tokcheck.fix(path, reference=path.with_name("model"), unsafe=True).edits == ()
    mended = fixed(path, unsafe=True)
    expected = rendered(template, call("", {"arguments": {"a": 1}}))
    assert rendered(mended, call(None, {"arguments": '{"a": 1}'})) == expected
    assert rendered(mended, call("", {"arguments": {"a": 1}})) == expected
    assert rendered(mended) == rendered(template)
    assert not {"tool-arguments-requoted", "template-fails"} & rules(path.with_name("out")).keys()


def test_only_the_content_that_fails_is_guarded(tmp_path):
    body = "{% if m.role == 'user' %}{{ m.content }}{% else %}{{ m['content'] }}{% endif %}"
    template = chatml(
        body + CALLS.replace("| tojson", "if c.function.arguments is string else c.function.arguments | tojson")
    )
    assert fixed(folder(tmp_path, template), unsafe=True) == template.replace("m['content']", "(m['content'] or '')")


MARKED = (
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}"
    "{% else %}{{ m.content }}{% endif %}"
)


@pytest.mark.parametrize(("body", "severity"), [("{{ m.content }}", "warning"), (MARKED, "error")])
def test_marks_for_the_assistants_turns(tmp_path, body, severity):
    path = folder(tmp_path, chatml(body))
    assert "template-marks-missing" not in rules(path)
    assert about_chat(tokcheck.check(path, assistant_only=True)) == [("template-marks-missing", severity)]
    mended = fixed(path, assistant_only=True)
    shown = rendered(mended.replace("{% generation %}", "[").replace("{% endgeneration %}", "]"))
    assert shown == rendered(chatml()).replace("<think>", "[<think>").replace("Yes.<|im_end|>\n", "Yes.<|im_end|>\n]")
    report = tokcheck.check(path.with_name("out"), data=[{"messages": CHAT[:2]}], assistant_only=True)
    assert about_chat(report) == []


def test_a_healthy_model_is_left_alone():
    assert tokcheck.fix(FOLDER, unsafe=True).edits == ()
