import os

import pytest

from tests.compare.rules.weights.models import random_weights, write_folder
from tests.sources.hub.server import REPO
from tests.support import FIXTURES, rewrite_gguf

NAME = f"hf://{REPO}"
OPEN = """
import sys, tokcheck
from tokcheck.model.errors import FileError
try:
    tokcheck.check(sys.argv[1])
except FileError as error:
    print(error)
"""


@pytest.fixture
def failure(hub, python, tmp_path):
    model = rewrite_gguf(FIXTURES / "bpe.gguf", tmp_path / "m.gguf", {"general.description": "long " * 20_000})
    os.truncate(model, 3 << 30)
    (empty := tmp_path / "empty").touch()
    hub.publish({"m-Q8_0.gguf": model, "empty.gguf": empty})
    write_folder(tmp_path / "source", random_weights())
    hub.publish(tmp_path / "source", "acme/source")

    def failure(name, *faults):
        hub.faults.update(faults)
        run = python("-c", OPEN, name, HF_HUB_DOWNLOAD_TIMEOUT="1" if "stall" in faults else "60")
        assert run.err == ""
        assert hub.sent < 20e6
        return run.out

    yield failure
    model.unlink()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("gated", "gated: accept its terms"),
        ("rate-limit", "try again in 42 seconds"),
        ("long-limit", "try again in 251 seconds"),
        ("stall", "timed out"),
        ("outage", "HTTP 503"),
        ("ignore-range", "ignores Range"),
        ("cut", "cut short"),
        ("shift", "another range"),
        ("change", "changed on the server"),
        ("no-listing", "needs its full name"),
    ],
)
def test_a_server_that_does_not_deliver(failure, fault, cause):
    assert cause in failure(f"{NAME}:Q8_0", fault)


@pytest.mark.parametrize(("fault", "cause"), [("gated", "gated"), ("ignore-range", "ignores Range")])
def test_a_refusal_is_no_finding_about_a_folder(failure, fault, cause):
    assert cause in failure("hf://acme/source", fault)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("hf://acme/other", "no such repository"),
        ("acme/other", "acme/other: neither a path on this computer nor a repository"),
        (f"{NAME}@v2", "no such branch, tag or commit"),
        (f"{NAME}/other.gguf", "no such file or folder in the repository"),
        (f"{NAME}:Q8", "no such quant in the repository; its GGUF models: empty.gguf, m-Q8_0.gguf"),
        (f"{NAME}/empty.gguf", "the file is empty"),
    ],
)
def test_what_is_not_there(failure, name, cause):
    assert cause in failure(name)


@pytest.mark.parametrize("name", ["source/typo", "typo/model.gguf"])
def test_a_mistyped_path_stays_off_the_network(hub, failure, name):
    assert failure(name).strip() == f"{name}: no such file or folder"
    assert not hub.requests


def test_a_small_file_that_never_arrives_is_not_kept(hub, failure, tmp_path):
    hub.publish(FIXTURES / "spm", "acme/spm")
    assert "tokenizer.model: the server's response was cut short" in failure("hf://acme/spm", "drop")
    assert not list((tmp_path / "home").rglob("tokenizer.model"))


@pytest.mark.parametrize(
    ("name", "token", "cause"),
    [(NAME, "hf_revoked", "refused the access token"), ("hf://acme/other", "hf_valid", "no such repository")],
)
def test_a_bad_token_is_told_from_a_missing_repository(hub, python, name, token, cause):
    hub.publish(FIXTURES / "bpe")
    shown = python("-c", OPEN, name, HF_TOKEN=token).out
    assert cause in shown
    assert token not in shown
