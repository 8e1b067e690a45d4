"""The real llama-server and the real Ollama, serving SmolLM2."""

import json
import urllib.request

import pytest

import tokcheck
from tests.conformance.real_llama_server import llama_server
from tests.support import problems

_FAITHFUL = """TEMPLATE "{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"
SYSTEM You are a helpful AI assistant named SmolLM, trained by Hugging Face
"""


def own_problems(report):
    return [(it.rule, it.severity) for it in report.findings if it.severity != "note" and it.blame == "candidate"]


def test_a_healthy_llama_server_passes(old_llama_bin, smollm2, smollm2_q4, monkeypatch):
    monkeypatch.delenv("TOKCHECK_API_KEY", raising=False)
    monkeypatch.delenv("LLAMA_API_KEY", raising=False)
    with llama_server(old_llama_bin, "-m", smollm2_q4, "--api-key", "sesame") as url:
        with pytest.raises(tokcheck.TokcheckError, match="wants an API key"):
            tokcheck.load(url)
        monkeypatch.setenv("LLAMA_API_KEY", "sesame")
        served, stored = tokcheck.load(url + "/v1"), tokcheck.load(smollm2_q4)
        report = tokcheck.compare(smollm2, served)
        assert (own_problems(report), report.pairs[0].verdict) == ([], "equivalent")
        assert {"template-mismatch", "stop-token-lost", "decoding-mismatch"}.isdisjoint(
            it.rule for it in report.skipped
        )
        assert problems(tokcheck.compare(smollm2_q4, served)) == problems(tokcheck.check(served)) == []
        assert (list(served.tokens), served.stop_ids) == (list(stored.tokens), stored.stop_ids)
        assert served.decode(served.encode("Größe 🙂<|im_end|>"), skip_special=True) == "Größe 🙂"


@pytest.mark.parametrize(
    ("flags", "rule", "advice"),
    [
        ("--chat-template chatml", "template-mismatch", "--chat-template"),
        ("--no-jinja --chat-template llama3", "template-mismatch", "--chat-template"),
        ("--override-kv tokenizer.ggml.add_bos_token=bool:true", "add-bos-mismatch", "add_bos_token=bool:false"),
        ("--override-kv tokenizer.ggml.eos_token_id=int:28", "eos-mismatch", "eos_token_id=int:2"),
        ("--override-kv tokenizer.ggml.pre=str:falcon", "server-pre-mismatch", "pre=str:smollm"),
        ("--ignore-eos", "stop-token-lost", "without --ignore-eos"),
    ],
)
def test_a_wrong_flag_is_the_one_error(old_llama_bin, smollm2, smollm2_q4, flags, rule, advice):
    with llama_server(old_llama_bin, "-m", smollm2_q4, *flags.split()) as url:
        failing = tokcheck.compare(smollm2, url).failing
    assert [(finding.rule, finding.fix) for finding in failing] == [(rule, None)]
    assert advice in failing[0].help


def test_a_router_loads_only_the_model_that_is_named(old_llama_bin, smollm2, smollm2_q4, tmp_path):
    for name in ("one", "other"):
        (tmp_path / f"{name}.gguf").symlink_to(smollm2_q4)
    with llama_server(old_llama_bin, "--models-dir", tmp_path) as url:
        with pytest.raises(tokcheck.TokcheckError, match="name one with --model"):
            tokcheck.check(url)
        assert own_problems(tokcheck.compare(smollm2, url, model="other")) == []
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/v1/models") as reply:
            states = {model["id"]: model["status"]["value"] for model in json.load(reply)["data"]}
    assert states == {"one": "unloaded", "other": "loaded"}


@pytest.fixture
def served_by_ollama(ollama, smollm2_q4):
    return lambda name, lines: ollama.create(name, f"FROM {smollm2_q4}\nPARAMETER num_thread 1\n{lines}")


def test_a_healthy_ollama_passes(ollama, served_by_ollama, smollm2):
    report = tokcheck.compare(smollm2, ollama.url, model=served_by_ollama("served-healthy", _FAITHFUL))
    assert (own_problems(report), report.pairs[0].verdict) == ([], "equivalent")
    assert {"template-mismatch", "server-ids-differ"}.isdisjoint(skip.rule for skip in report.skipped)
    assert report.pairs[0].probes > 1000  # so the server's own ids confirmed the tables
    assert problems(tokcheck.check(ollama.url, model="served-healthy")) == []


def test_ollamas_own_choice_of_template_loses_the_system_message(ollama, served_by_ollama, smollm2):
    report = tokcheck.compare(smollm2, ollama.url, model=served_by_ollama("served-plain", ""))
    assert own_problems(report) == [("template-mismatch", "warning")]


def test_a_wrong_ollama_template_fails(ollama, served_by_ollama, smollm2):
    name = served_by_ollama("served-wrong", 'TEMPLATE "[INST] {{ .Prompt }} [/INST]"\n')
    (finding,) = tokcheck.compare(smollm2, ollama.url, model=name).failing
    assert (finding.rule, "TEMPLATE" in finding.help) == ("template-mismatch", True)


def test_a_stop_string_within_answers_is_found_in_a_running_ollama(ollama, served_by_ollama):
    name = served_by_ollama("served-stop", _FAITHFUL + 'PARAMETER stop " "\n')
    assert problems(tokcheck.check(ollama.url, model=name)) == [("ollama-stop-too-early", "warning")]
