"""The command as a real process: colour, pipes, signals and completion."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

import tokcheck
from tests.support import FIXTURES, ROOT
from tokcheck.model.progress import silent

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")
COMMAND = [sys.executable, "-m", "tokcheck"]
FAULTY = ["compare", str(FIXTURES / "bpe"), str(FIXTURES / "bpe-faulty.gguf")]


def start(words, env=None, **options):
    unset = ("NO_COLOR", "FORCE_COLOR", "PYTHONUNBUFFERED")
    inherited = {name: value for name, value in os.environ.items() if name not in unset}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    variables = {**inherited, "PYTHONPATH": str(ROOT), "TERM": "xterm", **(env or {})}
    return subprocess.Popen([*COMMAND, *map(str, words)], env=variables, **options)


def test_version():
    process = start(["--version"])
    assert process.communicate() == (f"tokcheck {tokcheck.__version__}\n".encode(), b"")
    assert process.returncode == 0


def test_help_loads_no_rules_and_no_completion():
    imports = start(["--help"], {"PYTHONPROFILEIMPORTTIME": "1"}).communicate()[1]
    assert b"tokcheck.cli.output" in imports
    assert b"shtab" not in imports
    assert b"tokcheck.compare.catalog" not in imports


@pytest.mark.parametrize(
    ("env", "coloured"), [({}, True), ({"NO_COLOR": ""}, True), ({"NO_COLOR": "1", "FORCE_COLOR": "1"}, False)]
)
def test_colour_on_a_terminal(env, coloured):
    ours, theirs = os.openpty()
    process, shown = start(FAULTY, env, stdout=theirs, stderr=theirs), b""
    os.close(theirs)
    with suppress(OSError):  # how Linux ends a terminal
        while chunk := os.read(ours, 65536):
            shown += chunk
    os.close(ours)
    assert process.wait() == 1
    assert (b"\x1b[" in shown) == coloured


@pytest.mark.parametrize("words", [["--help"], ["--version"], ["rules"], FAULTY, [*FAULTY, "--format=json"]])
def test_a_closed_pipe_is_quiet(words):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(words, stdout=writer)
    os.close(writer)
    assert process.communicate()[1] == b""
    assert process.returncode == 141


def test_a_closed_pipe_for_errors_is_no_crash():
    reader, writer = os.pipe()
    os.close(reader)
    process = start(["check", "absent"], stdout=writer, stderr=writer)
    os.close(writer)
    assert process.wait() == 141


def redirected(words, redirection, **variables):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", sys.executable, "-m", "tokcheck", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env={**os.environ, **variables})


needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


@needs_full_device
@pytest.mark.parametrize(("redirection", "cause"), [(">&-", "it is closed"), (">/dev/full", "no space left on device")])
@pytest.mark.parametrize("words", [["--help"], ["rules"], FAULTY, [*FAULTY, "--format=html"]])
def test_an_unwritable_stdout_is_a_failure_to_run(words, redirection, cause):
    done = redirected(words, redirection, PYTHONUNBUFFERED="")
    assert (done.returncode, done.stderr) == (2, f"tokcheck: cannot write to standard output: {cause}\n")


@needs_full_device
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_an_unwritable_stderr_changes_neither_the_status_nor_the_report(redirection):
    done = redirected(["check", "absent", "--format=json"], redirection)
    assert (done.returncode, json.loads(done.stdout)["errors"][0]["path"]) == (2, "absent")


def living(session):
    found = []
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, _, owner = file.read_text().rpartition(")")[2].split()[:4]
            found += [file.parent.name] if int(owner) == session and state != "Z" else []
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("send", ["killpg", "kill"])
@pytest.mark.parametrize(("jobs", "processes"), [(1, 2), (2, 5)])
def test_ctrl_c_is_quiet_and_leaves_no_child(tmp_path, send, jobs, processes):
    (corpus := tmp_path / "corpus.txt").write_bytes((FIXTURES / "text.txt").read_bytes() * 2000)
    process = start(
        [*FAULTY, "--corpus", corpus, "--jobs", jobs],
        start_new_session=True,
        # A shell's background jobs inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while process.poll() is None and len(living(process.pid)) < processes:
        time.sleep(0.02)
    time.sleep(0.2)
    getattr(os, send)(process.pid, signal.SIGINT)
    assert process.communicate() == (b"", b"")
    assert process.returncode == 130
    assert living(process.pid) == []


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("compa", "compare"),
        ("check --base", "--baseline"),
        ("check --fail-on w", "warning"),
        ("check m.gguf --ignore eos-mism", "eos-mismatch"),
        ("rules pre-unk", "pre-unknown"),
        ("check bpe-f", "bpe-faulty.gguf"),
        ("compare bpe bpe-f", "bpe-faulty.gguf"),
        ("fix m.gguf --from bpe-f", "bpe-faulty.gguf"),
    ],
)
def test_bash_completes(project, cli, line, offered):
    (project / "script").write_text(cli("completion", "bash").out)
    driver = """source ./script; COMP_WORDS=(tokcheck "$@"); COMP_CWORD=$#
        [[ $(complete -p tokcheck) =~ -F\\ ([^ ]+) ]] && "${BASH_REMATCH[1]}"; echo "${COMPREPLY[@]}" """
    done = subprocess.run(["bash", "-c", driver, "bash", *line.split()], capture_output=True, text=True)
    assert done.stdout.split() == [offered]


def test_ctrl_c_in_a_guarded_script_is_quiet(tmp_path):
    (script := tmp_path / "convert.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)")
    process = start(["guard", "--", script], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert process.communicate() == (b"", b"")
    assert process.returncode == 130


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_copy_shows_its_progress_only_on_a_terminal(cli, tmp_path, monkeypatch, is_terminal):
    jobs = []
    monkeypatch.setattr("tokcheck.cli.output._progress_bar", lambda *job: jobs.append(job[0]) or silent(*job))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    cli("set", FAULTY[-1], "general.name=Other", "-o", tmp_path / "set.gguf")
    cli("fix", FAULTY[-1], "-o", tmp_path / "fixed.gguf")
    assert jobs == (["writing set.gguf", "writing fixed.gguf"] if is_terminal else [])
