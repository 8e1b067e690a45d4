"""Addresses, keys, models, and servers that misbehave."""

import socket
import threading

import pytest

import tokcheck
from tests.runtimes.servers.stand_ins import Sglang, StandIn, Tgi, Vllm
from tests.support import FIXTURES
from tokcheck.runtimes.servers import client
from tokcheck.runtimes.servers.address import is_address

SECRET = "s3cr3t-w0rd"


def one_line(run):
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)
    assert "internal error" not in run.err
    assert SECRET not in run.err
    return run.err


@pytest.mark.parametrize("prefix", ["", "/llm/a"])
@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_an_address_may_be_written_as_for_a_client(serve, prefix, suffix):
    assert tokcheck.load(serve(Vllm(prefix=prefix)).url + prefix + suffix).runtime == "vLLM 0.32.0 serving ferry"


@pytest.mark.parametrize(
    "name",
    ["https://huggingface.co/a/b", "https://u:p@hf.co/a/b", "http://127.0.0.1/mirror/a/b", "http://a/b.gguf", "a/b"],
)
def test_the_hub_and_files_are_no_servers(monkeypatch, name):
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1/mirror")
    assert not is_address(name)


def test_one_of_several_models_must_be_named(serve, cli):
    server = serve(Vllm())
    server.models = ("first", "second")
    assert "name one with --model: first, second" in one_line(cli("show", server.url))
    assert "no model named `third`" in one_line(cli("show", server.url, "--model", "third"))
    assert not any(body for _, body, _ in server.requests)
    assert tokcheck.check(server.url, model="second").ok
    assert {body["model"] for _, body, _ in server.requests if body} == {"second"}


def test_the_key_comes_from_the_environment_and_is_never_printed(serve, cli, monkeypatch):
    server = serve(Sglang(key=SECRET))
    assert "put it in TOKCHECK_API_KEY" in one_line(cli("check", server.url))
    monkeypatch.setenv("TOKCHECK_API_KEY", SECRET + "x")
    assert "refuses the key in TOKCHECK_API_KEY" in one_line(cli("check", server.url))
    monkeypatch.setenv("TOKCHECK_API_KEY", SECRET)
    assert cli("check", server.url).status == 0
    server.on_tokenize = lambda _: (500, {"error": f"bad\x1b[2J\nBearer {SECRET}"})
    assert "bad\\x1b[2J Bearer ***" in one_line(cli("check", server.url))


def test_a_servers_own_variable_goes_only_to_that_kind(serve, cli, monkeypatch):
    for name in ("VLLM_API_KEY", "LLAMA_API_KEY", "OPENAI_API_KEY", "HF_TOKEN"):
        monkeypatch.setenv(name, SECRET)
    other = serve(Tgi(key=SECRET))
    one_line(cli("show", other.url))
    assert SECRET not in repr(other.requests)
    assert cli("show", serve(Vllm(key=SECRET)).url).status == 0


def test_a_password_in_the_address_is_sent_and_not_printed(serve, cli):
    server = serve(Vllm())
    url = server.url.replace("//", f"//me:{SECRET}@")
    run = cli("check", url, "--format", "json")
    assert (run.json["checked"][0]["path"], SECRET in run.out) == (server.url, False)
    assert server.requests[0][2]["Authorization"].startswith("Basic ")
    for words in (
        ["show", server.url, url],
        ["undo", url],
        ["show", url + "/m.gguf"],
        ["show", url.replace("@", "/@")],
    ):
        one_line(cli(*words))


def test_neither_a_redirect_nor_a_proxy_is_followed(serve, cli, monkeypatch):
    elsewhere, server = serve(Vllm()), serve(StandIn())
    monkeypatch.setenv("http_proxy", elsewhere.url)
    server.answer, server.headers = lambda *_: (307, b""), {"Location": elsewhere.url + "/v1/models"}
    assert "follows no redirect" in one_line(cli("check", server.url))
    assert elsewhere.requests == []


def test_a_server_that_is_down(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "cannot connect" in one_line(cli("check", f"http://127.0.0.1:{closed.getsockname()[1]}"))


def test_a_server_that_is_slow(serve, cli, monkeypatch):
    server, over = serve(StandIn()), threading.Event()
    server.answer = lambda *_: over.wait()
    monkeypatch.setenv("TOKCHECK_SERVER_TIMEOUT", "0.1")
    try:
        assert "no reply to /v1/models within 0.1 s" in one_line(cli("check", server.url))
    finally:
        over.set()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((200, b"<html>"), "should be JSON"),
        ({"tokens": "many"}, "makes no sense"),
        ({"tokens": [-5]}, "a list of token ids"),
        ({"tokens": []}, "gives no ids"),
        ((200, b" " * (9 << 20)), "longer than 8 MiB"),
        ((429, b""), "is limiting requests"),
        ((404, b""), "fails on /tokenize"),
    ],
    ids=range(7),
)
def test_a_server_that_answers_nonsense(serve, cli, reply, cause):
    server = serve(Vllm())
    server.on_tokenize = lambda _: reply
    assert cause in one_line(cli("compare", FIXTURES / "bpe", server.url))


def test_a_server_of_another_kind(serve, cli):
    assert "does not answer as llama-server" in one_line(cli("check", serve(StandIn()).url))


def test_the_requests_of_one_call_are_bounded(serve, cli, monkeypatch):
    monkeypatch.setattr(client, "MOST_REQUESTS", 20)
    server = serve(Vllm())
    assert "stopped after 20 requests" in one_line(cli("compare", FIXTURES / "bpe", server.url))
    assert len(server.requests) == 20
    tokenizer = tokcheck.load(server.url)
    assert all(tokenizer.encode(str(number)) for number in range(30))
