"""The verdicts on what the real vLLM answered, in healthy and faulty set-ups."""

import pytest

import tokcheck
from tests.runtimes.servers.stand_ins import RecordedVllm, Vllm, recorded
from tests.runtimes.servers.vllm_setups import SETUPS
from tests.support import problems

# What `check` finds, what `compare` finds, and words of the cause.
EXPECTED = {
    "healthy": ([], [], ""),
    "reasoning": ([], [], ""),
    "base model": ([], [], ""),
    "content as parts": ([("template-fails", "error")], [("template-mismatch", "error")], "can only concatenate"),
    "no system messages": ([("template-fails", "warning")], [("template-mismatch", "error")], "System role not"),
    "another template": ([("generation-prompt-mismatch", "error")], [("template-mismatch", "error")], "model"),
}


@pytest.mark.parametrize("name", SETUPS)
def test_each_setup(serve, tmp_path, name):
    server, (alone, compared, cause) = serve(RecordedVllm(name)), EXPECTED[name]
    reports = tokcheck.check(server.url), tokcheck.compare(SETUPS[name].source(tmp_path), server.url)
    assert server.unrecorded == []
    assert [problems(report) for report in reports] == [alone, compared]
    assert all(cause in str(report) for report in reports)


def test_plain_texts_are_answered_as_the_real_one_did():
    texts = [entry for entry in recorded("healthy").values() if "request" in entry]
    assert texts
    for entry in texts:
        reply = Vllm().answer(entry["route"], entry["request"], {})
        assert reply | {"max_model_len": 0} == entry["reply"] | {"max_model_len": 0}
