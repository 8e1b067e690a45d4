"""The verdicts on what the real vLLM answered, in healthy and faulty set-ups."""

import pytest

import tokcheck
from tests.runtimes.servers.stand_ins import RecordedVllm, Vllm, recorded
from tests.runtimes.servers.vllm_setups import SETUPS
from tests.support import problems
from tokcheck.api.inputs import open_model
from tokcheck.runtimes.chat.conversations import CONVERSATIONS

_MISREAD = ("server-reply-misread", "error")
# What `check` finds, what `compare` finds, and words of the cause.
EXPECTED = {
    "healthy": ([], [], ""),
    "reasoning": ([], [], ""),
    "base model": ([], [], ""),
    "joins the system text": (
        [("template-fails", "warning")],
        [("template-mismatch", "error")],
        "can only concatenate",
    ),
    "content as parts": ([("template-fails", "error")], [("template-mismatch", "error")], "can only concatenate"),
    "no system messages": ([("template-fails", "warning")], [("template-mismatch", "error")], "System role not"),
    "another template": ([("generation-prompt-mismatch", "error")], [("template-mismatch", "error")], "model"),
    "right parsers": ([], [], "passed"),
    "wrong parsers": ([_MISREAD] * 2, [_MISREAD] * 2, "--reasoning-parser qwen3"),
    "no parser": ([], [], "--enable-auto-tool-choice --tool-call-parser hermes"),
    "no parser, special tags": ([(_MISREAD[0], "warning")], [(_MISREAD[0], "warning")], "--reasoning-parser qwen3"),
    "another family's reasoning": ([_MISREAD], [_MISREAD], "thinking runs into the answer"),
    "embedder": ([], [], ""),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_each_setup(serve, tmp_path, name):
    source, (alone, compared, cause) = SETUPS[name].source(tmp_path), EXPECTED[name]
    server = serve(RecordedVllm(name, source))
    reports = tokcheck.check(server.url), tokcheck.compare(source, server.url)
    assert server.unrecorded == []
    assert [problems(report) for report in reports] == [alone, compared]
    assert all(cause in str(report) for report in reports)


def test_plain_texts_are_answered_as_the_real_one_did():
    texts = [entry for entry in recorded("healthy").values() if "request" in entry]
    assert texts
    for entry in texts:
        reply = Vllm().answer(entry["route"], entry["request"], {})
        assert reply | {"max_model_len": 0} == entry["reply"] | {"max_model_len": 0}


@pytest.mark.parametrize(
    ("name", "purpose", "tools", "chats"),
    [("right parsers", "chat", True, 3), ("no parser", "chat", False, 3), ("embedder", "embedding", None, 0)],
)
def test_what_it_is_served_for_takes_a_few_short_chats_to_learn(serve, tmp_path, name, purpose, tools, chats):
    server = serve(RecordedVllm(name, SETUPS[name].source(tmp_path)))
    [checked] = tokcheck.check(server.url).checked
    assert (checked.purpose, checked.abilities["tools"]) == (purpose, tools)
    limits = [body["max_tokens"] for route, body, _ in server.requests if body and route == "/v1/chat/completions"]
    assert len(limits) == chats
    assert all(limit < 200 for limit in limits)


def test_a_server_that_only_renders_gets_a_skip(serve):
    report = tokcheck.check(serve(RecordedVllm("healthy")).url)
    assert ["no reply can be forced" in skip.reason for skip in report.skipped if skip.rule == _MISREAD[0]] == [True]


@pytest.mark.parametrize("name", ["healthy", "reasoning", "echo", "echo with a loop", "joins the system text"])
def test_our_prompts_for_a_folder_are_the_real_ones(serve, tmp_path, name):
    source = SETUPS[name].source(tmp_path)
    server, folder = open_model(serve(RecordedVllm(name, source)).url), open_model(source)
    asked = list(CONVERSATIONS.values())
    real = server.chat.render_conversations("default", {}, asked)
    chat = folder.runtime.views(folder)["vllm"].model.chat
    ours = chat.render_conversations("default", chat.template_variables(), asked)
    assert len(real.texts) > 15
    assert {name: ours.texts.get(name) for name in real.texts} == real.texts
    assert real.failures.keys() <= ours.failures.keys()
