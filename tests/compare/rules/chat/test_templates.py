import pytest

import tokcheck
from tests.compare.rules.chat.models import (
    CHATML,
    END,
    FOLDER,
    GGUF,
    START,
    TEMPLATE,
    entries,
    flagged,
    folder,
    gguf,
    severities,
)
from tests.support import FIXTURES, problems, rewrite_gguf
from tokcheck.runtimes.chat import rendering

SPIN = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
IF_SYSTEM = "{% if messages[0].role == 'system' %}ACTION{% endif %}" + CHATML


def found(path):
    return problems(tokcheck.check(path))


def test_go_syntax(tmp_path):
    (entry,) = entries(gguf(tmp_path, "{{ if .System }}{{ .System }}{{ end }}{{ .Prompt }}"), "template-invalid")
    assert entry.fault.severity == "error"
    assert "Go" in entry.fault.message


@pytest.mark.parametrize("template", [CHATML + "{% endif %}", "{{ messages | nonesuch }}", "{% break %}"])
def test_broken_jinja_is_one_finding_and_hides_no_skip(tmp_path, template):
    report = tokcheck.check(gguf(tmp_path, template))
    assert problems(report) == [("template-invalid", "error")]
    assert "turn-end-not-stop" in [skip.rule for skip in report.skipped]


def test_name_of_a_built_in_format(tmp_path):
    assert found(gguf(tmp_path, "mistral-v3-tekken")) == []
    assert found(gguf(tmp_path, "mistral-v99")) == [("template-drops-content", "error")]
    assert problems(tokcheck.compare(FOLDER, gguf(tmp_path, "chatml"))) == [("template-mismatch", "warning")]


@pytest.mark.parametrize(
    "template",
    [
        SPIN,
        "{{ 'a' * 10 ** 10 }}",
        "{{ 'a' * 20000000 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% set n = namespace(s='ab') %}{% for i in range(64) %}{% set n.s = n.s + n.s %}{% endfor %}",
        "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}",
        "a" * (2**20 + 1),
    ],
    ids=["loop", "product", "output", "power", "recursion", "doubling", "nesting", "length"],
)
def test_runaway_template(tmp_path, template):
    assert found(gguf(tmp_path, template)) == [("template-runaway", "error")]
    assert found(gguf(tmp_path, f"{{# {len(template)} #}}{CHATML}")) == []


def test_templates_share_one_allowance(tmp_path):
    report = tokcheck.check(gguf(tmp_path, **{f"{TEMPLATE}.n{i}": SPIN + str(i) for i in range(20)}))
    assert problems(report) == [("template-runaway", "error")]
    assert "template-runaway" in [skip.rule for skip in report.skipped]


@pytest.mark.parametrize(
    "reach",
    [
        "{{ messages.__class__ }}",
        "{% if false %}{{ messages['__class__'] }}{% endif %}",
        "{{ messages | attr('__cla' ~ 'ss__') }}",
        "{% if false %}{% include 'other.jinja' %}{% endif %}",
    ],
)
def test_reach_for_internals(tmp_path, reach):
    assert found(gguf(tmp_path, CHATML + reach)) == [("template-unsafe", "error")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\u202e", ["error"]),
        ("\U000e0041", ["error"]),
        ("{{ '\\u202e' }}", ["error"]),
        ("a\u200bb", ["warning"]),
        ("a\u200db", ["warning"]),
        ("\u0645\u06cc\u200c\u0631\u0648\u0645 \U0001f469\u200d\U0001f4bb", []),
    ],
)
def test_hidden_characters(tmp_path, text, expected):
    assert severities(gguf(tmp_path, CHATML + text), "template-hidden-characters") == expected


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (CHATML + "{{ nothing.at_all }}", [("template-fails", "error")]),
        (IF_SYSTEM.replace("ACTION", "{{ nothing.at_all }}"), [("template-fails", "warning")]),
        (IF_SYSTEM.replace("ACTION", "{{ raise_exception('No system role') }}"), []),
        ("{% for tool in tools %}{% endfor %}" + CHATML, [("template-fails", "warning")]),
        (CHATML.replace("message['content']", "''"), [("template-drops-content", "error")]),
        (CHATML.replace("in messages", "in messages | reverse"), [("template-drops-content", "error")]),
        (
            CHATML.replace("in messages", "in messages if message.role != 'system'"),
            [("template-drops-content", "warning")],
        ),
        (CHATML.replace("add_generation_prompt", "false"), [("generation-prompt-ignored", "error")]),
        ("{% generation %}" + CHATML + "{% endgeneration %}{% for a in [1] %}{% break %}{% endfor %}", []),
        ("{# what __init__ does #}" + CHATML, []),
    ],
)
def test_conversations(tmp_path, template, expected):
    assert problems(tokcheck.check(folder(tmp_path, template), ignore="converter-stops")) == expected


def test_assistant_header_after_every_conversation(tmp_path):
    path = folder(tmp_path, CHATML.replace("add_generation_prompt", "true"))
    assert severities(path, "generation-prompt-ignored") == ["warning"]
    assert severities(FIXTURES / "spm", "generation-prompt-ignored") == []


def test_reworded_template_is_a_note(tmp_path):
    report = tokcheck.compare(FOLDER, gguf(tmp_path, CHATML.replace("message['role']", "message.role")))
    assert [finding.severity for finding in report.findings if finding.rule == "template-mismatch"] == ["note"]


def test_other_text_with_the_same_ids_is_a_note(tmp_path):
    reference = flagged(tmp_path, END, rstrip=True)
    template = CHATML.replace("<|im_end|>", "<|im_end|> ")
    candidate = folder(tmp_path, template, name="candidate")
    report = tokcheck.compare(reference, candidate)
    assert [finding.severity for finding in report.findings if finding.rule == "template-mismatch"] == ["note"]


def test_clock_is_the_same_for_both_sides(tmp_path):
    clock = "{{ strftime_now('%S.%f') }}"
    assert tokcheck.compare(folder(tmp_path, CHATML + clock), gguf(tmp_path, CHATML + clock + "{# #}")).ok


def test_named_template_that_differs_or_is_lost(tmp_path):
    key = f"{TEMPLATE}.tool_use"
    reference = rewrite_gguf(GGUF, tmp_path / "reference.gguf", {key: CHATML + "{{ tools | tojson }}"})
    assert problems(tokcheck.compare(reference, gguf(tmp_path, **{key: CHATML}))) == [("template-mismatch", "error")]
    assert problems(tokcheck.compare(reference, GGUF)) == [("template-lost", "error")]


def test_fault_of_the_source_is_marked_as_inherited(tmp_path):
    template = CHATML.replace("<|im_end|>", "<|reserved_0|>")
    report = tokcheck.compare(folder(tmp_path, template), gguf(tmp_path, template))
    assert [(f.rule, f.blame) for f in report.findings if f.severity == "error"] == [("turn-end-not-stop", "reference")]


def test_no_child_without_a_template(tmp_path, monkeypatch):
    monkeypatch.setattr(rendering, "_renderer", lambda: pytest.fail("a child was started"))
    assert tokcheck.check(gguf(tmp_path, None)).ok


def test_show_chat(cli):
    assert "<|begin_of_text|>·<|im_start|>·system·\\n\n" in cli("show", GGUF, "--chat").out
    tokens = cli("show", FOLDER, "--chat", "question", "--format", "json").json["tokens"]
    assert [(token["id"], token["stop"]) for token in tokens if token["whole"]][1:] == [
        (START, False),
        (END, True),
        (START, False),
    ]


def test_show_chat_names_what_is_wrong(cli, tmp_path):
    run = cli("show", folder(tmp_path, None), "--chat")
    assert (run.status, "no chat template" in run.err) == (2, True)
    assert "\x1b" not in cli("show", gguf(tmp_path, CHATML + "\x1b[2J"), "--chat").out


def test_template_written_for_llama_cpps_own_jinja(tmp_path):
    template = "{% for m in messages if m.role == 'assistant' %}{% set m.seen = true %}{% endfor %}" + CHATML
    assert severities(gguf(tmp_path, template), "template-fails") == ["warning"]
    assert severities(folder(tmp_path, template), "template-fails") == ["error"]


def test_a_lost_default_system_prompt_is_named(tmp_path):
    default = "{% if messages[0].role != 'system' %}<|im_start|>system\nBe kind.<|im_end|>\n{% endif %}"
    with_default = CHATML.replace("{% for", default + "{% for", 1)
    source = folder(tmp_path, with_default)
    for template, is_named in ((CHATML, True), (with_default.replace("kind", "brief"), False)):
        report = tokcheck.compare(source, gguf(tmp_path, template), select=["template-mismatch"])
        [finding] = report.findings
        assert ("leaves out the default system prompt" in finding.message) == is_named
