"""A GGUF's chat is judged as llama-server renders it. tests/conformance holds that rendering to the real one."""

import json
import re

import pytest

import tokcheck
from tests.compare.rules.chat.models import CHATML, FOLDER, GGUF, folder, gguf
from tests.support import problems

CONTENT = "message['content']"
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + CHATML
FIND = "{{ messages[0].role.find('x') }}"


def before(text):
    return re.sub(r"(?=\{%-? for)", lambda _: text, CHATML, count=1)


def findings(report, rule):
    return [finding for finding in report.findings if finding.rule == rule]


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        (f"{CONTENT}.replace('/think', '', 1)", "`replace` with a count"),
        (f"{CONTENT}.removeprefix('a')", "the method `removeprefix` of a string"),
        (f"('%s' % {CONTENT})", "`%` between a string and a string"),
        (f"{CONTENT}.strip('\\u3000')", "the escape `\\u`"),
    ],
)
def test_construct_that_llama_cpp_lacks(tmp_path, cli, expression, named):
    template = "{# first #}\n" + CHATML.replace(CONTENT, expression)
    report = tokcheck.check(gguf(tmp_path, template))
    assert problems(report) == [("template-not-portable", "error")]
    line = template[: template.index(expression)].count("\n") + 1
    assert f"will not start: line {line} of the chat template uses {named}" in report.findings[0].message
    assert problems(tokcheck.check(folder(tmp_path, template), ignore="converter-stops")) == [
        ("template-not-portable", "warning")
    ]
    run = cli("set", GGUF, f"chat_template={template}", "-o", tmp_path / "out.gguf")
    assert (run.status, named in run.err, (tmp_path / "out.gguf").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("addition", "expected"),
    [
        ("{% if tools %}" + FIND + "{% endif %}", [("template-not-portable", "error")]),
        ("{% if messages | length > 99 %}" + FIND + "{% endif %}", [("template-not-portable", "warning")]),
        ("{% if tools is not none %}{{ tools | tojson }}{% endif %}", [("template-not-portable", "error")]),
        ("{% if messages | length < 2 %}{{ raise_exception('Too short') }}{% endif %}", [("template-fails", "error")]),
        ("{{ 'find'.replace('find', '') }}", []),
    ],
)
def test_severity_follows_what_the_server_reaches(tmp_path, addition, expected):
    assert problems(tokcheck.check(gguf(tmp_path, before(addition)))) == expected


def test_what_is_not_modelled_is_a_skip(tmp_path):
    report = tokcheck.check(gguf(tmp_path, before("{{ (messages[0].role ~ 'b') | title }}")))
    assert problems(report) == []
    assert "template-not-portable" in [skip.rule for skip in report.skipped]


@pytest.mark.parametrize(
    ("addition", "advice"),
    [
        (
            "{% if date_string is not defined %}{% set date_string = '26 Jul 2024' %}{% endif %}{{ date_string }}",
            """--chat-template-kwargs '{"date_string": "26 Jul 2024"}'""",
        ),
        ("{{ 'On' if enable_thinking is not defined or enable_thinking }}", """'{"enable_thinking": true}'"""),
        ("{{ 'Tools' if tools is not none }}", '"chat_template_kwargs": {"tools": null}'),
        ("{{ [1, 2] }}", "edit the template"),
    ],
)
@pytest.mark.parametrize("rewording", ["", "{# reworded #}"])
def test_servers_defaults_are_one_warning_and_no_fault_of_the_file(tmp_path, addition, advice, rewording):
    report = tokcheck.compare(folder(tmp_path, before(addition)), gguf(tmp_path, before(addition) + rewording))
    assert problems(report) == [("served-prompt-differs", "warning")]
    (finding,) = findings(report, "served-prompt-differs")
    assert (finding.blame, advice in finding.help) == ("runtime", True)


def test_defaults_that_change_nothing_are_not_reported(tmp_path):
    template = before("{{ 'Tools' if tools }}{{ 'Think' if enable_thinking }}")
    assert (
        findings(tokcheck.compare(folder(tmp_path, template), gguf(tmp_path, template)), "served-prompt-differs") == []
    )


def test_show_has_the_servers_prompt_for_the_users_conversation(tmp_path, cli):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    path = tmp_path / "chat.json"
    for document, encoding in ((messages, "utf-8"), ({"model": "m", "messages": messages}, "utf-16")):
        path.write_text(json.dumps(document), encoding=encoding)
        shown = cli("show", gguf(tmp_path, NO_SYSTEM), "--chat", path, "--format", "json").json
        assert "user\nBe brief.\nHi<|im_end|>" in shown["text"]
        assert shown["renderer"].startswith("llama-server")
    assert "as transformers renders it" in cli("show", FOLDER, "--chat", path).out


def test_show_says_when_the_server_falls_back_or_needs_a_flag(tmp_path, cli):
    assert "falls back to ChatML" in cli("show", gguf(tmp_path, None), "--chat").out
    assert "--no-prefill-assistant" in cli("show", GGUF, "--chat", "answer").out


@pytest.mark.parametrize(
    ("text", "cause"),
    [("[]", "no messages"), ('{"a": 1}', "not a conversation"), ('[{"content": "a"}]', "message 1"), (None, "neither")],
)
def test_bad_conversation_file(tmp_path, cli, text, cause):
    if text:
        (tmp_path / "chat.json").write_text(text)
    run = cli("show", GGUF, "--chat", tmp_path / "chat.json")
    assert (run.status, cause in run.err) == (2, True)
