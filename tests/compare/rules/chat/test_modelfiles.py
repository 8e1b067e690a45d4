import json

import pytest

import tokcheck
from tests.support import FIXTURES, problems, read_gguf, rewrite_gguf

SOURCE, HEALTHY = FIXTURES / "bpe", FIXTURES / "bpe.gguf"
JINJA = "tokenizer.chat_template"
CHATML = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
LEGACY = (
    "{{ if .System }}<|im_start|>system\n{{ .System }}<|im_end|>\n{{ end }}"
    "<|im_start|>user\n{{ .Prompt }}<|im_end|>\n<|im_start|>assistant\n{{ .Response }}<|im_end|>\n"
)
BOS = read_gguf(HEALTHY)["tokenizer.ggml.tokens"][read_gguf(HEALTHY)["tokenizer.ggml.bos_token_id"]]
WITH_TOOLS = {JINJA: lambda old: old + "{% if tools %}{{ tools | tojson }}{% endif %}"}


@pytest.fixture
def modelfile(tmp_path):
    def write(template=CHATML, lines="", changes=None, gguf=HEALTHY):
        rewrite_gguf(gguf, tmp_path / "m.gguf", changes or {})
        text = f'FROM ./m.gguf\nTEMPLATE """{template}"""\n{lines}\n' if template else f"FROM ./m.gguf\n{lines}\n"
        (tmp_path / "Modelfile").write_bytes(text.encode())
        return tmp_path / "Modelfile"

    return write


@pytest.mark.parametrize("template", [CHATML, LEGACY, None])
def test_healthy(modelfile, template):
    path = modelfile(template, "SYSTEM Be brief.\nMESSAGE user Hi\nMESSAGE assistant Ho\nPARAMETER mirostat 1")
    assert problems(tokcheck.check(path)) == problems(tokcheck.compare(SOURCE, path)) == []


@pytest.mark.parametrize(
    ("template", "rule"),
    [
        (BOS + CHATML, "chat-bos-doubled"),
        (CHATML.replace("{{ .Content }}", ""), "template-drops-content"),
        (CHATML.replace("<|im_end|>", ""), "ollama-template-mismatch"),
        (LEGACY.removesuffix("<|im_end|>\n"), "ollama-template-mismatch"),
        (CHATML.replace("assistant", "model"), "ollama-template-mismatch"),
        (CHATML.removesuffix("<|im_start|>assistant\n"), "ollama-template-mismatch"),
        (CHATML.replace("{{ end }}", ""), "ollama-modelfile-refused"),
        (CHATML.replace(".Content", ".Text"), "template-fails"),
    ],
)
def test_a_broken_template_is_one_error(modelfile, template, rule):
    path = modelfile(template)
    assert problems(tokcheck.check(path)) == [(rule, "error")]
    report = tokcheck.compare(SOURCE, path)
    assert [(it.severity, it.location) for it in report.findings if it.severity != "note"] == [("error", "TEMPLATE")]
    mended = path.with_name("mended.Modelfile")
    assert tokcheck.fix(path, output=mended, unsafe=True).written == (str(mended),)
    assert problems(tokcheck.check(mended)) == problems(tokcheck.compare(SOURCE, mended)) == []


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("PARAMETER max_tokens 5", [("ollama-modelfile-refused", "error")]),
        ("PARAMETER temperature 0.7 # warm", [("ollama-modelfile-refused", "error")]),
        ("PARAMETER temperature .7", []),
        ("RENDERER gemma4", [("ollama-renderer-mismatch", "error")]),
        ("RENDERER qwen9", [("ollama-renderer-mismatch", "warning")]),
        ("RENDERER qwen3-coder", []),
        ("PARSER qwen3-coder", [("ollama-template-missing", "error")]),
    ],
)
def test_other_lines(modelfile, lines, expected):
    assert problems(tokcheck.check(modelfile(None, lines))) == expected


@pytest.mark.parametrize(("template", "lines"), [(None, "RENDERER qwen3-coder"), ("{{ html .Prompt }}", "")])
def test_what_is_not_rendered_is_a_skip(modelfile, template, lines):
    report = tokcheck.compare(SOURCE, modelfile(template, lines))
    assert problems(report) == []
    assert "template-mismatch" in {skip.rule for skip in report.skipped}


def test_a_capable_jinja_overrides_the_bare_prompt(modelfile):
    report = tokcheck.check(modelfile("{{ .Prompt }}", changes=WITH_TOOLS))
    assert problems(report) == [("ollama-template-missing", "warning")]
    assert "before 0.30" in report.findings[0].evidence["notes"][0]


def test_lost_tools(modelfile):
    report = tokcheck.check(modelfile(changes=WITH_TOOLS))
    assert problems(report) == [("ollama-template-mismatch", "warning")]
    assert "`.Tools`" in report.findings[0].message
    assert (
        problems(tokcheck.check(modelfile("{{ if .Tools }}{{ .Tools }}{{ end }}" + CHATML, changes=WITH_TOOLS))) == []
    )


def test_a_lost_default_system_prompt(modelfile):
    default = (
        "{% if messages[0].role != 'system' %}{% set messages = [dict(role='system', content='Hi.')] + messages %}"
    )
    changes = {JINJA: lambda old: default + "{% endif %}" + old}
    report = tokcheck.check(modelfile(changes=changes))
    assert problems(report) == [("ollama-template-mismatch", "warning")]
    assert "SYSTEM" in report.findings[0].help
    assert problems(tokcheck.check(modelfile(lines="SYSTEM Hi.", changes=changes))) == []


def test_the_ggufs_template_counts_only_where_ollama_uses_it(modelfile):
    assert problems(tokcheck.compare(SOURCE, modelfile(changes={JINJA: None}))) == []
    assert problems(tokcheck.compare(SOURCE, modelfile(None, changes={JINJA: None}))) == [("template-lost", "error")]
    unsafe = {JINJA: lambda old: old + "{% if false %}{{ messages.__class__ }}{% endif %}"}
    assert problems(tokcheck.check(modelfile(changes=unsafe))) == [("template-unsafe", "error")]


def test_a_go_template_is_never_copied_into_a_gguf(modelfile):
    assert problems(tokcheck.compare(modelfile(), HEALTHY)) == []


def test_show_gives_ollamas_prompt(cli, modelfile, tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps([{"role": "user", "content": "Hi"}]))
    path = modelfile("{{ .System }}|{{ .Prompt }}|", "SYSTEM Ho")
    assert '"text": "Ho|Hi|"' in cli("show", path, "--chat", tmp_path / "chat.json", "--format", "json").out


def test_ollama_gives_its_gpt_oss_the_right_pre(modelfile, tmp_path):
    right = rewrite_gguf(HEALTHY, tmp_path / "right.gguf", {"tokenizer.ggml.pre": "gpt-4o"})
    path = modelfile(changes={"general.architecture": "gptoss", "tokenizer.ggml.pre": "default"})
    assert problems(tokcheck.compare(right, path)) == []
    assert ("pre-mismatch", "error") in problems(tokcheck.compare(right, tmp_path / "m.gguf"))


def test_ollamas_gemma_3_gets_a_space_only_in_the_new_engine(modelfile, tmp_path):
    key, spm, gemma = "tokenizer.ggml.add_space_prefix", FIXTURES / "spm.gguf", {"general.architecture": "gemma3"}
    right = rewrite_gguf(spm, tmp_path / "right.gguf", {**gemma, key: False})
    assert problems(tokcheck.compare(right, modelfile(None, gguf=right))) == []
    path = modelfile(None, changes={key: None}, gguf=right)
    assert problems(tokcheck.compare(right, path)) == [("ollama-key-replaced", "warning")]
    tokcheck.fix(path, output=tmp_path / "fixed.gguf")
    assert read_gguf(tmp_path / "fixed.gguf")[key] is False


@pytest.mark.parametrize(("spare", "fails"), [("<|return|>", False), ("<|rest|>", True)])
def test_harmony_ends_past_answers_with_a_token_that_must_not_stop(modelfile, spare, fails):
    names = {"<|im_start|>": "<|start|>", "<|im_end|>": "<|end|>" if not fails else "<|done|>", "<|pad|>": "<|call|>"}
    tokens = [names.get(text, text) for text in read_gguf(HEALTHY)["tokenizer.ggml.tokens"]]
    tokens[638] = spare
    changes = {JINJA: None, "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.eos_token_id": 638}
    template = CHATML.replace("<|im_start|>", "<|start|>").replace("<|im_end|>", names["<|im_end|>"])
    assert ("turn-end-not-stop" in dict(problems(tokcheck.check(modelfile(template, changes=changes))))) == fails


@pytest.mark.parametrize(("lines", "is_error"), [("", True), ('PARAMETER stop "<|eot_id|>"', False)])
def test_foreign_markers_are_an_error_also_where_the_last_answer_is_left_open(modelfile, lines, is_error):
    ender = "{{ if ne (len (slice $.Messages $i)) 1 }}<|eot_id|>{{ else if eq .Role `user` }}<|eot_id|>{{ end }}"
    template = "{{ range $i, $_ := .Messages }}<|turn_id|>{{ .Role }}\n{{ .Content }}" + ender + "{{ end }}"
    found = [it for cause in tokcheck.check(modelfile(template, lines)).findings for it in (cause, *cause.consequences)]
    assert any((it.rule, it.severity) == ("template-foreign", "error") for it in found) == is_error
