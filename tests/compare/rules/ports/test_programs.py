"""`--command`: one program answers JSON lines, and its failures get one clear line."""

import json
import shlex
import sys
from pathlib import Path

import psutil
import pytest

import tokcheck
from tests.support import FIXTURES
from tokcheck.model import limits

BPE = FIXTURES / "bpe"
PORT = [sys.executable, str(Path(__file__).with_name("small_port.py")), str(BPE / "tokenizer.json")]
EACH_LINE = "import os, sys, time\nfor line in sys.stdin:\n"


def test_a_faithful_program_passes(cli):
    run = cli("compare", BPE, "--command", shlex.join(PORT))
    assert (run.status, run.out.splitlines()[-1]) == (0, "passed: no findings")


def test_a_faulty_program_gets_its_cause(cli):
    run = cli("compare", BPE, "--command", shlex.join([*PORT, "prefix"]), "--format", "json")
    assert (run.status, [it["evidence"]["cause"] for it in json.loads(run.out)["findings"]]) == (1, ["space-prefix"])


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_it_is_started_once_and_ended(tmp_path):
    script = f"import os, time; open({str(tmp_path / 'pids')!r}, 'a').write(str(os.getpid()) + ' ')\n"
    script += f"{EACH_LINE} print('[1]', flush=True)\ntime.sleep(30)\n"
    script += f"open({str(tmp_path / 'outlived')!r}, 'w'); time.sleep(30)"
    assert not tokcheck.compare(BPE, command=shlex.join([sys.executable, "-c", script])).ok
    [pid] = map(int, (tmp_path / "pids").read_text().split())
    while is_running(pid):
        assert not (tmp_path / "outlived").exists()


FAILURES = {
    "dies": (
        " if 'ferry' in line: sys.exit('no\\nboats')\n print([1], flush=True)",
        ["status 1", "ferry", "`no boats`"],
    ),
    "is killed": (" os.kill(os.getpid(), 9)", ["given the text `Hello world`"]),
    "hangs": (" print('thinking', file=sys.stderr, flush=True); time.sleep(600)", ["no answer in", "`thinking`"]),
    "does not flush": (" sys.stdout.write('[1]')", ["no answer in", "flush"]),
    "prints a banner": (" print('ready \\x1b[0m', flush=True)", ["`ready \\x1b[0m`, which is no JSON list of ids"]),
    "answers texts": (" print('[\"a\"]', flush=True)", ["no JSON list of ids"]),
    "answers a negative id": (" print([-1], flush=True)", ["no JSON list of ids"]),
    "answers twice": (" print([len(line)], [len(line)], sep='\\n', flush=True)", ["more than one line"]),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_is_one_line(cli, monkeypatch, tmp_path, name):
    body, words = FAILURES[name]
    if "no answer in" in words:
        monkeypatch.setattr(limits, "MAX_FIRST_ANSWER_SECONDS", 2.0)
    (tmp_path / "tok.py").write_text(EACH_LINE + body)
    run = cli("compare", BPE, "--command", shlex.join([sys.executable, str(tmp_path / "tok.py")]))
    [line] = run.err.splitlines()
    assert run.status == 2
    assert [word for word in words if word not in line] == []


@pytest.mark.parametrize("command", ["no-such-program-anywhere", ["no-such-program-anywhere"]])
def test_a_program_that_cannot_start(command):
    with pytest.raises(tokcheck.TokcheckError, match="could not be started"):
        tokcheck.compare(BPE, command=command)


def test_a_configuration_cannot_name_a_program(cli, tmp_path):
    (tmp_path / "tokcheck.toml").write_text(f'command = "touch {tmp_path / "ran"}"')
    assert cli("compare", BPE, BPE, "--config", tmp_path / "tokcheck.toml").status == 2
    assert not (tmp_path / "ran").exists()
