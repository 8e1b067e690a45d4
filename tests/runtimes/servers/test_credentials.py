"""No user, password or key in an address is printed, however the address is spelled and wherever it is given."""

import traceback
from pathlib import Path

import pytest

import tokcheck
from tests.runtimes.servers.stand_ins import StandIn, Vllm
from tests.support import FIXTURES
from tokcheck.cli.output import FORMATS
from tokcheck.model.credentials import without_credentials

BPE = FIXTURES / "bpe"
# HOST is a stand-in. Each secret is made of the two words, so that half of one is noticed too.
SPELLINGS = [
    *("me:sEcr3t@HOST", "me:sEcr3t@HOST/v1", "sEcr3t@HOST", ":sEcr3t@HOST", "HTTP://sEcr3t:w0rd@HOST"),
    *(f"{lead}me:sEcr3t{mark}w0rd@HOST" for lead in ("", "http://") for mark in "@/?# \\'\n"),
    *(f"{lead}me:sEcr3t@HOST" for lead in ("//", "http:/", "htp://", " http://", "ollama:", "hf://")),
    *("http://sEcr3t/w0rd@HOST", "me:sEcr3t@HOST/m.gguf", "http://me:sEcr3t@HOST:x", "http://me:sEcr3t@"),
    *("HOST?key=sEcr3t", "http://HOST/v1?key=sEcr3t", "http://HOST/m.gguf?key=sEcr3t", "http://HOST/#key=sEcr3t"),
    *("http://HOST?key=sEcr3t@w0rd", "http://HOST/m.gguf?key=sEcr3t@w0rd"),
]


def assert_keeps_the_secret(text):
    assert "secr3t" not in text.lower()
    assert "w0rd" not in text
    assert "internal error" not in text


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_no_command_prints_a_credential(serve, cli, spelling, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    address = spelling.replace("HOST", serve(StandIn()).url.removeprefix("http://"))
    for words in (
        ["check", address, address, "--format", "json"],
        ["compare", address, BPE],
        ["show", address],
        ["show", BPE, address],
        ["show", BPE, f"--server={address}"],
        ["check", BPE, "--config", address],
        ["check", BPE, "--select", address],
        ["undo", address],
        [address],
    ):
        run = cli(*words)
        assert run.status == 2
        assert_keeps_the_secret(run.out + run.err)


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("kind", [str, Path])
def test_no_traceback_holds_a_credential(serve, spelling, kind):
    address = kind(spelling.replace("HOST", serve(StandIn()).url.removeprefix("http://")))
    with pytest.raises(tokcheck.TokcheckError) as caught:
        tokcheck.load(address)
    assert_keeps_the_secret("".join(traceback.format_exception(caught.value)))


@pytest.mark.parametrize("name", FORMATS)
def test_a_login_without_a_scheme_is_sent_and_is_in_no_report(serve, cli, name):
    server = serve(Vllm(template="{% for m in messages %}{{ m.content }}{% endfor %}"))
    run = cli("check", server.url.replace("http://", "me:sEcr3t@"), "--format", name)
    assert (run.status, server.requests[0][2]["Authorization"]) == (0, "Basic bWU6c0VjcjN0")
    assert "server-prompt-bare" in run.out
    assert_keeps_the_secret(run.out + run.err)


def test_a_redirect_is_named_without_its_credentials(serve, cli):
    server = serve(StandIn())
    server.answer, server.headers = lambda *_: (307, b""), {"Location": server.url.replace("//", "//me:sEcr3t@")}
    assert f"to {server.url}," in cli("check", server.url).err


@pytest.mark.parametrize(
    "name",
    [
        *("org/repo@v2:Q4_0", "hf://org/repo@refs/pr/3/m.gguf", "https://hf.co/org/repo@v2", "ollama:name:tag"),
        *("model@v2.gguf", "/home/me@work/m.gguf", r"C:\models\m@2.gguf", "C:/models/m@2.gguf", "m-Q?_0.gguf"),
    ],
)
def test_other_names_are_printed_as_typed(name):
    assert without_credentials(name) == name
