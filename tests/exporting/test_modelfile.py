"""`export --to modelfile`. tests/conformance/test_ollama.py asks the real Ollama for the same prompts."""

import pytest

import tokcheck
from tests.support import FIXTURES, problems, read_gguf, rewrite_gguf

KEY = "tokenizer.chat_template"
TURN = "{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}"
PROMPT = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
CHATML = "{% for m in messages %}" + TURN + "{% endfor %}" + PROMPT
DEFAULT_SYSTEM = (
    "{% if messages[0].role != 'system' %}{{ '<|im_start|>system\nBe {{ kind }}.<|im_end|>\n' }}{% endif %}"
)
WITH_TOOLS = (
    "{% if tools %}{{ '<|im_start|>tools\n' }}{% for tool in tools %}{{ tool | tojson + '\n' }}{% endfor %}"
    "{{ '<|im_end|>\n' }}{% endif %}{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content }}"
    "{% for call in m.tool_calls or [] %}<call>{{ call.function.name }} {{ call.function.arguments | tojson }}</call>"
    "{% endfor %}{{ '<|im_end|>\n' }}{% endfor %}" + PROMPT
)
NUMBERED = CHATML.replace("m.role +", "m.role ~ loop.index ~").replace("'\n' + m", "'\n' ~ m")


@pytest.fixture
def export(tmp_path):
    def run(template, **options):
        source = rewrite_gguf(FIXTURES / "bpe.gguf", tmp_path / "model.gguf", {KEY: template})
        return tokcheck.export(source, "modelfile", tmp_path / "Modelfile", **options), tmp_path / "Modelfile"

    return run


@pytest.mark.parametrize("template", [CHATML, DEFAULT_SYSTEM + CHATML, WITH_TOOLS])
def test_the_modelfile_passes_against_its_source(export, template):
    report, path = export(template)
    assert (report.ok, report.exact, report.written) == (True, True, (str(path),))
    assert "PARAMETER stop <|im_end|>\n" in path.read_text()
    assert (".Tools" in path.read_text()) == (template == WITH_TOOLS)
    assert problems(tokcheck.check(path)) == problems(tokcheck.compare(path.with_name("model.gguf"), path)) == []


def test_the_default_system_prompt_is_given_only_where_there_is_no_other(cli, export):
    _, path = export(DEFAULT_SYSTEM + CHATML)
    assert "Be {{ kind }}." in cli("show", path, "--chat", "question").out.replace("·", "")
    assert "Be {{ kind }}." not in cli("show", path, "--chat", "system").out.replace("·", "")


def test_a_template_that_go_cannot_follow_is_refused_with_its_conversation(export):
    report, path = export(NUMBERED)
    [finding] = report.findings
    assert (finding.rule, finding.severity, path.exists()) == ("export-differs", "error", False)
    assert finding.evidence["expected"] != finding.evidence["found"]
    assert all(message["content"] in finding.evidence["expected"] for message in finding.evidence["messages"])
    report, path = export(NUMBERED, inexact=True)
    assert (problems(report), report.exact, path.exists()) == ([("export-differs", "warning")], False, True)


def test_trimming_is_said_to_be_lost(export):
    report, _ = export(CHATML.replace("m.content", "m.content | trim"))
    assert report.exact
    assert any("trims the white space" in notice for notice in report.notices)
    assert not any("trims" in notice for notice in export(CHATML)[0].notices)


def test_a_model_without_a_template_is_an_error(export):
    with pytest.raises(tokcheck.TokcheckError, match="no chat template"):
        export(None)


def test_a_wrong_template_is_mended_without_copying_the_weights(tmp_path):
    rewrite_gguf(FIXTURES / "bpe.gguf", tmp_path / "model.gguf", {})
    wrong, mended = tmp_path / "Modelfile", tmp_path / "new" / "Modelfile"
    wrong.write_text('FROM ./model.gguf\nTEMPLATE "[INST] {{ .Prompt }} [/INST]"\nPARAMETER temperature 0.5\n')
    report = tokcheck.fix(wrong, output=mended)
    assert (problems(report), report.written) == ([], (str(mended),))
    assert "PARAMETER temperature 0.5" in mended.read_text()
    assert read_gguf(mended.read_text().splitlines()[0].removeprefix("FROM "))[KEY]
