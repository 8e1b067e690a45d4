"""Abilities, purposes and the way back of a reply, held to llama.cpp and its servers."""

import json
import socket
import subprocess
import sys
import tempfile

import pytest
import urllib3

import tokcheck
from tests.compare.rules.chat.thinker import TAGS, as_gguf, reranker_gguf, thinker
from tests.compare.rules.purposes.test_laws import SEEING
from tests.conformance.conftest import require_modules
from tests.conformance.real_chat import build_driver
from tests.conformance.real_llama_server import llama_server, wait_for
from tests.conformance.test_chat import MARKER, STOPS
from tests.support import FIXTURES, ROOT, problems, rewrite_gguf

MISREAD = "server-reply-misread"


def post(url, **body):
    return urllib3.request("POST", url, json=body, timeout=60).json()


@pytest.fixture
def served(old_llama_bin):
    return lambda model, flags="": llama_server(old_llama_bin, "-m", model, "-c", 4096, *flags.split())


def test_abilities_agree_with_llama_cpp_or_the_docs_say_why_not(llama_source, corpus, tmp_path):
    files = sorted((corpus / "templates").glob("*.jinja"))
    jobs = "".join(json.dumps({"template": file.read_text(), "requests": []}) + "\n" for file in files)
    command = [build_driver(llama_source), FIXTURES / "bpe.gguf"]
    answers = map(
        json.loads, subprocess.run(command, input=jobs.encode(), capture_output=True, check=True).stdout.splitlines()
    )
    differing = set()
    for file, real in zip(files, answers, strict=True):
        model = rewrite_gguf(
            FIXTURES / "bpe.gguf", tmp_path / "model.gguf", {"tokenizer.chat_template": file.read_text()}
        )
        ours = tokcheck.show(model)["abilities"]
        assert (ours["system"], ours["tools"]) == (real["caps"]["supports_system_role"], real["caps"]["supports_tools"])
        differing |= {file.stem} if ours["reasoning"] != real["thinking"] else set()
    documented = (
        (ROOT / "docs/contributing/measurements.md").read_text().partition("| Template |")[2].partition("\n\n")[0]
    )
    assert differing == {file.stem for file in files if f"`{file.stem}`" in documented.partition("\n\n")[0]}


def test_the_real_server_reads_the_replies_of_published_templates(served, corpus, tmp_path):
    wrong, forced = [], 0
    for file in sorted((corpus / "templates").glob("*.jinja")):
        source, stop = file.read_text(), next(STOPS[key] for key in STOPS if key in file.name)
        tags = list(dict.fromkeys([stop, *MARKER.findall(source)]))[:64]
        special = [tag for tag in tags if "|" in tag or "｜" in tag or tag.startswith("[") or tag == stop]
        model = as_gguf(thinker(tmp_path / file.stem, source, tags, special, (stop,)), tmp_path / "model.gguf")
        with served(model) as url:
            report = tokcheck.check(url, select=[MISREAD, "eos-appended"])
        wrong += [file.stem for it in report.findings if it.severity != "note"]
        forced += MISREAD not in [skip.rule for skip in report.skipped]
    assert wrong == ["llama-cpp-rwkv-world"]  # this build does leave its reasoning in the answer
    assert forced >= 40


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", []),
        ("--reasoning-format none", [("warning", "thinking runs into the answer")]),
        ("--skip-chat-parsing", [("warning", "thinking runs into the answer")]),
        ("--special", [("warning", "answers come back with")]),
    ],
)
def test_a_flag_that_spoils_replies_is_named(served, tmp_path, flags, expected):
    with served(as_gguf(thinker(tmp_path / "source"), tmp_path / "model.gguf"), flags) as url:
        report = tokcheck.check(url)
    found = [it for it in report.findings if it.rule == MISREAD]
    assert flags or MISREAD not in [skip.rule for skip in report.skipped]
    assert sorted(it.severity for it in found) == sorted(severity for severity, _ in expected)
    assert all(any(words in it.message for it in found) for _, words in expected)
    assert all(flags.split()[0] in it.help for it in found)


def forced_ids(url, text):
    ids = post(f"{url}/tokenize", content=text)["tokens"]
    return "root ::= " + " ".join(f"<[{token_id}]>" for token_id in ids)


def test_control_tags_are_dropped_on_the_raw_route_alone(served, tmp_path):
    model = as_gguf(thinker(tmp_path / "source", special=TAGS), tmp_path / "model.gguf")
    [finding] = tokcheck.check(model, select="reply-tag-skipped").findings
    assert (finding.severity, "/completion" in finding.evidence["notes"][0]) == ("note", True)
    with served(model) as url:
        assert post(f"{url}/completion", prompt="a", grammar=forced_ids(url, "b</think>c"))["content"] == "bc"
        assert tokcheck.check(url, select=MISREAD).findings == ()


@pytest.mark.parametrize("stops", [("<|im_end|>",), ("<|im_end|>", "</think>")])
def test_a_reply_ends_where_we_say(served, tmp_path, stops):
    model = as_gguf(thinker(tmp_path / "source", stops=stops), tmp_path / "model.gguf")
    with served(model) as url:
        bias = [[post(f"{url}/tokenize", content="</think>")["tokens"][0], 100]]
        ends_there = post(f"{url}/completion", prompt="a", n_predict=3, logit_bias=bias)["stop_type"] == "eos"
    assert bool(tokcheck.check(model, select="stop-token-opens-turn").findings) == ends_there == (len(stops) > 1)


def test_a_server_without_its_projector(served, tmp_path):
    source = thinker(tmp_path / "source", SEEING, (*TAGS, "<|image_pad|>"), vision_config={"depth": 1})
    with served(as_gguf(source, tmp_path / "model.gguf")) as url:
        assert ("projector-missing", "warning") in problems(tokcheck.check(url))
        assert ("projector-lost", "warning") in problems(tokcheck.compare(source, url))


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_served_reranker(served, tmp_path, is_whole):
    with served(
        (reranker_gguf if is_whole else as_gguf)(thinker(tmp_path / "a"), tmp_path / "m.gguf"), "--reranking"
    ) as url:
        report = tokcheck.check(url)
    assert report.checked[0].purpose == "reranking"
    assert problems(report) == [("reranker-incomplete", "error")] * (not is_whole)


@pytest.mark.parametrize(
    ("name", "purpose", "flag"),
    [
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "reranking", "--reranking"),
        ("intfloat/e5-small-v2", "embedding", "--embeddings"),
    ],
)
def test_published_encoders_keep_their_laws(hub_folder, convert, served, name, purpose, flag):
    source = hub_folder(name, weights=True)
    model = convert(source, "--outtype", "f16")
    with served(model, f"{flag} -c 512") as url:
        reports = [tokcheck.check(it) for it in (source, model, url)]
    assert [report.checked[0].purpose for report in reports] == [purpose] * 3
    assert [problems(report) for report in reports] == [[]] * 3
    assert any("BERT's pooler" in it.message for it in reports[1].findings) == (purpose == "reranking")


def test_llama_cpp_pythons_server_is_judged_by_its_ids(smollm2, smollm2_f16, tmp_path):
    require_modules("llama_cpp", "fastapi", "uvicorn")
    faulty = rewrite_gguf(smollm2_f16, tmp_path / "faulty.gguf", {"tokenizer.ggml.add_bos_token": True})
    config = tmp_path / "config.json"
    with socket.create_server(("127.0.0.1", 0)) as spare:
        url = f"http://127.0.0.1:{(port := spare.getsockname()[1])}"
    models = [{"model": str(it), "model_alias": name, "n_ctx": 64} for name, it in (("a", smollm2_f16), ("b", faulty))]
    config.write_text(json.dumps({"host": "127.0.0.1", "port": port, "models": models}))
    command = [sys.executable, "-m", "llama_cpp.server", "--config_file", config]
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            wait_for(f"{url}/v1/models", process, log)
            healthy, wrong = (tokcheck.compare(smollm2, url, model=name) for name in "ab")
            assert problems(tokcheck.check(url, model="a")) == []
        finally:
            process.kill()
    assert (problems(healthy), healthy.pairs[0].verdict) == ([], "equivalent")
    assert "template-mismatch" in [skip.rule for skip in healthy.skipped]
    assert [it.rule for it in wrong.failing] == ["add-bos-mismatch"]
