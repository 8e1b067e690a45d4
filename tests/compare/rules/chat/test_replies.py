"""What a chat model takes, and whether its replies can come back whole."""

import pytest

import tokcheck
from tests.compare.rules.chat.models import CHATML
from tests.compare.rules.chat.thinker import TAGS, THINKER, as_gguf, thinker

IN_PARTS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for part in m.content %}"
    "{{ '<|pad|>' if part['type'] == 'image' else part['text'] }}{% endfor %}ENDER\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# As GLM's: nothing ends a turn but the marker of the next.
BY_OPENERS = (
    "{{ tools | tojson if tools }}{% for m in messages %}<|{{ m.role }}|>{{ m.content or '' }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
OPENERS = ("<|system|>", "<|user|>", "<|assistant|>", "<|tool|>")


def findings(path, *rules):
    return [(it.rule, it.severity, it.message) for it in tokcheck.check(path, select=rules).findings]


@pytest.mark.parametrize("is_gguf", [False, True])
@pytest.mark.parametrize(
    ("template", "taken"),
    [
        (THINKER, ["system", "tools", "reasoning"]),
        (CHATML, ["system"]),
        (CHATML.replace("in messages", "in messages if message.role != 'system'"), []),
        (THINKER.replace("m.reasoning_content %}", "false %}"), ["system", "tools", "reasoning"]),  # by its switch
    ],
)
def test_abilities(tmp_path, template, taken, is_gguf):
    folder = thinker(tmp_path / "model", template)
    [checked] = tokcheck.check(as_gguf(folder, tmp_path / "model.gguf") if is_gguf else folder).checked
    assert checked.purpose == "chat"
    assert checked.abilities == {name: name in taken for name in ("system", "tools", "reasoning", "pictures")}


def test_the_summary_and_show_say_them_in_one_line(tmp_path, cli):
    folder, line = thinker(tmp_path / "model"), "takes system messages, tools and reasoning; does not take pictures"
    assert line in cli("check", folder).out
    assert line in (shown := cli("show", folder).out)
    assert "--tool-call-parser hermes --reasoning-parser qwen3" in shown


def test_a_lost_ability_heads_the_finding_and_other_wording_does_not(tmp_path):
    source = thinker(tmp_path / "source")
    changes = {"no tools": ("{% if tools %}", "{% if false %}"), "reworded": ("Call these", "Use these")}
    lost, reworded = (
        tokcheck.compare(source, thinker(tmp_path / name, THINKER.replace(*change))).failing[0]
        for name, change in changes.items()
    )
    assert lost.message.startswith("the model loses tools: ")
    assert lost.evidence["lost_abilities"] == ["tools"]
    assert "loses" not in reworded.message


@pytest.mark.parametrize(("ender", "errors"), [("<|im_end|>", []), ("<|reserved_0|>", ["turn-end-not-stop"])])
def test_a_template_that_takes_only_parts_gets_every_rule(tmp_path, ender, errors):
    report = tokcheck.check(thinker(tmp_path / "model", IN_PARTS.replace("ENDER", ender), vision_config={"depth": 1}))
    assert [it.rule for it in report.failing] == errors
    assert not [skip for skip in report.skipped if "template" in skip.reason]
    assert report.checked[0].abilities["pictures"] is True
    assert [it.severity for it in report.findings if it.rule == "template-drops-content"] == ["note"]


def test_taking_only_parts_is_still_a_difference_from_taking_text(tmp_path):
    candidate = thinker(tmp_path / "model", "{{ bos_token }}" + IN_PARTS.replace("ENDER", "<|im_end|>"))
    assert [it.rule for it in tokcheck.compare(thinker(tmp_path / "source", CHATML), candidate).failing] == [
        "template-mismatch"
    ]


@pytest.mark.parametrize(
    ("stops", "severity", "words"),
    [
        ((), "error", "replies will not stop"),
        (("<|user|>",), "warning", "a call ends with `<|tool|>`"),
        (("<|user|>", "<|tool|>"), None, ""),
    ],
)
def test_the_next_roles_marker_must_stop_a_reply_that_nothing_else_ends(tmp_path, stops, severity, words):
    folder = thinker(tmp_path / "model", BY_OPENERS, (*TAGS, *OPENERS), OPENERS, ("<|endoftext|>", *stops))
    for path in (folder, as_gguf(folder, tmp_path / "model.gguf")):
        found = findings(path, "turn-end-not-stop")
        assert [(level, words in message) for _, level, message in found] == [(severity, True)] * bool(severity)
    assert tokcheck.fix(folder, select="turn-end-not-stop", unsafe=True, in_place=True).ok


@pytest.mark.parametrize(
    ("stop", "within"), [("</think>", "reasoning"), ("<tool_call>", "a tool call"), ("<|endoftext|>", None)]
)
def test_no_stop_may_come_within_a_reply(tmp_path, stop, within):
    found = findings(thinker(tmp_path / "model", stops=("<|im_end|>", stop)), "stop-token-opens-turn")
    assert [(level, message.endswith(within)) for _, level, message in found] == [("error", True)] * bool(within)


@pytest.mark.parametrize(
    ("template", "tags", "expected"),
    [
        (THINKER, TAGS, []),
        (THINKER.replace('"arguments"', '"id": "a", "arguments"'), TAGS, []),
        (THINKER.replace("<tool_call>\n", "<call>\n").replace("\n</tool_call>", "\n</call>"), TAGS, ["warning"]),
        (THINKER.replace("tool_call>", "call>"), TAGS, ["note"]),
        (THINKER.replace("think>", "muse>"), TAGS, ["note"]),
    ],
)
def test_the_tags_are_those_that_a_parser_looks_for(tmp_path, template, tags, expected):
    found = findings(thinker(tmp_path / "model", template, tags), "reply-form-unparsed")
    assert [severity for _, severity, _ in found] == expected


def test_a_parser_that_needs_a_token_is_not_advised_without_it(tmp_path):
    always = THINKER.partition("{% if enable_thinking")[0] + "<think>\n{% endif %}"
    with_token, without = (thinker(tmp_path / str(len(tags)), always, tags) for tags in (TAGS, TAGS[1:]))
    assert tokcheck.show(with_token)["vllm_parsers"]["--reasoning-parser"][0] == "deepseek_r1"
    assert "deepseek_r1" not in tokcheck.show(without)["vllm_parsers"]["--reasoning-parser"]
