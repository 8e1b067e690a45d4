import hashlib
import json
import shutil

import pytest

import tokcheck
from tests.support import FIXTURES, problems, read_gguf, rewrite_gguf
from tokcheck.readers.ollama import parse_modelfile

HEALTHY = FIXTURES / "bpe.gguf"
CHATML = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
USUAL_STOPS = ["<|im_start|>", "<|im_end|>"]
# The model itself writes `<|reserved_0|>` before each answer.
CHANNELLED = (
    "{{ bos_token }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ '<|reserved_0|>' if m.role == 'assistant' }}"
    "{{ m.content }}<|im_end|>\n{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """`store(name, gguf, template=..., params=...)` adds a model as `ollama create` would."""
    root = tmp_path / "models"
    (root / "blobs").mkdir(parents=True)
    monkeypatch.setenv("OLLAMA_MODELS", str(root))

    def layer(kind, data):
        digest = hashlib.sha256(data).hexdigest()
        (root / "blobs" / f"sha256-{digest}").write_bytes(data)
        return {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}

    def add(name, gguf, **texts):
        layers = [layer("model", gguf.read_bytes()), *(layer(kind, text.encode()) for kind, text in texts.items())]
        manifest = root / "manifests" / name
        manifest.parent.mkdir(parents=True, exist_ok=True)
        manifest.write_text(json.dumps({"config": layer("config", b"{}"), "layers": layers}))
        return root

    return add


def modelfile(folder, gguf=HEALTHY, template=CHATML, stops=USUAL_STOPS):
    if gguf.parent != folder:
        shutil.copy(gguf, folder)
    lines = [f"# a comment\nFROM ./{gguf.name}", *[f'TEMPLATE """{template}"""'] * (template is not None)]
    text = "\n".join([*lines, *(f'PARAMETER stop "{stop}"' for stop in stops), ""])
    (folder / "Modelfile").write_text(text, encoding="utf-8")
    return folder / "Modelfile"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (CHATML, []),
        (None, []),
        ("{{ .Prompt }}", [("ollama-template-missing", "error")]),
        ("[INST] {{ .System }} {{ .Prompt }} [/INST]", [("ollama-template-mismatch", "error")]),
        (CHANNELLED, [("ollama-template-mismatch", "error")]),
    ],
)
def test_template(tmp_path, template, expected):
    assert problems(tokcheck.check(modelfile(tmp_path, template=template))) == expected


def test_a_base_model_needs_no_template(tmp_path):
    base = rewrite_gguf(HEALTHY, tmp_path / "base.gguf", {"tokenizer.chat_template": None})
    assert problems(tokcheck.check(modelfile(tmp_path, base, "{{ .Prompt }}", []))) == []


def test_a_stop_that_the_model_writes_first_is_an_error(tmp_path):
    gguf = rewrite_gguf(HEALTHY, tmp_path / "m.gguf", {"tokenizer.chat_template": CHANNELLED})
    template = CHATML.replace("{{ .Content }}", '{{ if eq .Role "assistant" }}<|reserved_0|>{{ end }}{{ .Content }}')
    assert problems(tokcheck.check(modelfile(tmp_path, gguf, template))) == []
    report = tokcheck.check(modelfile(tmp_path, gguf, template, [*USUAL_STOPS, "<|reserved_0|>"]))
    assert problems(report) == [("ollama-stop-too-early", "error")]


def test_a_stop_string_does_not_stand_in_for_a_control_token(tmp_path):
    changes = {"tokenizer.chat_template": lambda old: old.replace("<|im_end|>", "<|reserved_0|>")}
    gguf, template = rewrite_gguf(HEALTHY, tmp_path / "m.gguf", changes), CHATML.replace("im_end", "reserved_0")
    assert problems(tokcheck.check(modelfile(tmp_path, gguf, template, []))) == [("turn-end-not-stop", "error")]
    report = tokcheck.check(modelfile(tmp_path, gguf, template, ["<|reserved_0|>"]))
    assert problems(report) == [("turn-end-not-stop", "error")]
    assert "only in Ollama before 0.30" in report.findings[0].evidence["notes"][-1]


def test_a_stop_string_ends_a_turn_in_plain_text(tmp_path):
    changes = {"tokenizer.chat_template": lambda old: old.replace("<|im_end|>", "END")}
    gguf, template = rewrite_gguf(HEALTHY, tmp_path / "m.gguf", changes), CHATML.replace("<|im_end|>", "END")
    assert problems(tokcheck.check(modelfile(tmp_path, gguf, template, []))) == [("turn-end-not-stop", "error")]
    assert problems(tokcheck.check(modelfile(tmp_path, gguf, template, ["END"]))) == []


@pytest.mark.parametrize(
    ("name", "manifest"),
    [
        ("tiny", "registry.ollama.ai/library/tiny/latest"),
        ("me/Tiny:q4_k_m", "registry.ollama.ai/me/tiny/Q4_K_M"),
        ("hf.co/org/repo:Q8_0", "hf.co/org/repo/Q8_0"),
    ],
)
def test_a_stored_model_is_found_by_name(store, name, manifest):
    store(manifest, HEALTHY, template=CHATML)
    report = tokcheck.compare(FIXTURES / "bpe", f"ollama:{name}")
    assert (problems(report), report.checked[0].path) == ([], f"ollama:{name}")


def test_a_modelfile_inherits_from_a_stored_model(store, tmp_path):
    store("registry.ollama.ai/library/tiny/latest", HEALTHY, template="{{ .Prompt }}")
    (tmp_path / "Modelfile").write_text("from tiny\n")
    assert problems(tokcheck.check(tmp_path / "Modelfile")) == [("ollama-template-missing", "error")]
    (tmp_path / "Modelfile").write_text(f'from tiny\ntemplate """{CHATML}"""')
    assert problems(tokcheck.check(tmp_path / "Modelfile")) == []


def test_fix_writes_a_gguf_and_a_modelfile_and_leaves_the_store_alone(store, tmp_path):
    changes = {"tokenizer.chat_template": CHANNELLED, "tokenizer.ggml.add_eos_token": True}
    gguf = rewrite_gguf(HEALTHY, tmp_path / "m.gguf", changes)
    params = json.dumps({"stop": ["<|im_end|>", "<|reserved_0|>"], "temperature": 0.5})
    root = store("registry.ollama.ai/library/tiny/latest", gguf, template=CHATML, params=params, system='Say "hi"')
    before = {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}

    with pytest.raises(tokcheck.TokcheckError, match="not changed in place"):
        tokcheck.fix("ollama:tiny", in_place=True)
    assert tokcheck.fix("ollama:tiny", output=tmp_path / "fixed.gguf").ok
    edited = [edit.location for edit in tokcheck.fix("ollama:tiny", unsafe=True).edits]
    assert sorted(edited) == ["PARAMETER stop", "TEMPLATE", "tokenizer.ggml.add_eos_token"]

    assert read_gguf(tmp_path / "fixed.gguf")["tokenizer.ggml.add_eos_token"] is False
    commands = parse_modelfile((tmp_path / "fixed.Modelfile").read_text(), "")
    assert {(command.name, command.key, command.value) for command in commands} == {
        ("FROM", "", "./fixed.gguf"),
        ("TEMPLATE", "", CHATML),
        ("SYSTEM", "", 'Say "hi"'),
        ("PARAMETER", "temperature", "0.5"),
        ("PARAMETER", "stop", "<|im_end|>"),
    }
    assert {path: path.read_bytes() for path in root.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_modelfile_saved_on_windows(tmp_path, encoding):
    path = modelfile(tmp_path)
    text = path.read_text()
    path.write_bytes(text.replace("\n", "\r\n").replace(CHATML.replace("\n", "\r\n"), CHATML).encode(encoding))
    assert problems(tokcheck.check(path)) == []
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert problems(tokcheck.compare(FIXTURES / "bpe", path)) == [("ollama-template-crlf", "error")]
    assert tokcheck.fix(path, output=tmp_path / "fixed.gguf").ok
    assert CHATML.encode() in (tmp_path / "fixed.Modelfile").read_bytes()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("FROM ./gone.gguf", "FROM ./gone.gguf: no such file"),
        ("FROM python:3", "no such model"),
        ('FROM x\nTEMPLATE """{{ .Prompt }}', 'line 2 opens a value with """'),
        ("FROM x\nRUN make", "line 2 is not a Modelfile command"),
        ("SYSTEM hello", "no FROM line"),
    ],
)
def test_a_bad_modelfile_names_the_cause(cli, store, tmp_path, text, cause):
    (tmp_path / "Modelfile").write_text(text)
    run = cli("check", tmp_path / "Modelfile")
    assert run.status == 2
    assert cause in run.err


@pytest.mark.parametrize(("name", "cause"), [("absent", "no such model"), ("../../x", "not an Ollama model name")])
def test_a_bad_name_names_the_cause(cli, store, name, cause):
    assert cause in cli("check", f"ollama:{name}").err


def test_a_stored_model_without_a_template_gets_the_bare_prompt_in_old_versions(store, cli):
    store("registry.ollama.ai/library/bare/latest", HEALTHY)
    assert problems(tokcheck.check("ollama:bare")) == [("ollama-template-missing", "warning")]
    assert "before 0.30 sends the question's text" in cli("show", "ollama:bare", "--chat").out
