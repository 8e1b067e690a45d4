"""tokcheck as a user gets it: installed in a new environment, and run away from the checkout."""

import json
import os
import re
import subprocess
import sys

from tests.conformance.conftest import require_modules, unavailable
from tests.support import FIXTURES, ROOT, writer_script
from tokcheck.knowledge import pins

CONVERTER = writer_script("sys.argv[1]") + "writer.write_header_to_file()\n"


def run(folder, *command, status=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def install(folder, *requirements):
    run(folder, sys.executable, "-m", "venv", "--without-pip", "venv")
    programs = folder / "venv" / "bin"
    run(folder, sys.executable, "-m", "pip", "--python", programs / "python", "install", "--no-compile", *requirements)
    return programs


def tokenizers_major(programs):
    return int(run(programs, "./python", "-c", "import tokenizers; print(tokenizers.__version__)").split(".")[0])


def assert_compare_works(programs):
    for name in ("spm", "bpe", "unigram", "wordpiece"):
        run(programs, "./tokcheck", "compare", FIXTURES / name, FIXTURES / f"{name}.gguf")
    faulty = [FIXTURES / "bpe", FIXTURES / "bpe-faulty.gguf"]
    report = json.loads(run(programs, "./tokcheck", "compare", *faulty, "--format", "json", status=1))
    errors = sorted(finding["rule"] for finding in report["findings"] if finding["severity"] == "error")
    assert errors == ["pre-mismatch", "token-type-mismatch", "tokens-swapped"]


def assert_each_command_runs(programs):
    folder, file = FIXTURES / "bpe", FIXTURES / "bpe.gguf"
    (programs / "convert.py").write_text(CONVERTER)
    commands = [
        ["check", folder, "--data", FIXTURES / "chats.jsonl"],
        ["compare", folder, file, "--format", "html"],
        ["fix", FIXTURES / "bpe-faulty.gguf", "--from", folder, "--unsafe", "-o", "fixed.gguf"],
        ["set", "fixed.gguf", "general.name=Tiny", "--in-place"],
        ["undo", "fixed.gguf"],
        ["export", file, "--to", "folder", "-o", "exported"],
        ["show", file, "--chat"],
        ["encode", file, "--text", "boat"],
        ["decode", file, "--ids", "288"],
        ["map", file, FIXTURES / "spm"],
        ["guard", "--from", folder, "--", "convert.py", file],
        ["pre-commit", file],
        ["rules"],
        ["completion", "bash"],
    ]
    for words in commands:
        assert run(programs, "./tokcheck", *words)
    listed = re.findall(r"(?m)^    ([a-z-]+)\b", run(programs, "./tokcheck", "--help"))
    assert set(listed) == {words[0] for words in commands}


def test_wheel_runs_with_the_newest_tokenizers(tmp_path):
    require_modules("build")
    # With no --wheel, the wheel is built from the sdist, which tests both.
    run(tmp_path, sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    programs = install(tmp_path, *tmp_path.glob("dist/*.whl"))
    assert tokenizers_major(programs) >= 1
    assert list(tmp_path.glob("venv/lib/*/site-packages/tokcheck/py.typed"))
    assert_compare_works(programs)
    assert_each_command_runs(programs)


def test_git_url_runs_beside_transformers(tmp_path):
    if not (ROOT / ".git").exists():
        unavailable("the checkout is not a git repository")
    programs = install(tmp_path, f"git+{ROOT.as_uri()}", f"transformers=={pins.TRANSFORMERS_5}")
    assert tokenizers_major(programs) == 0
    assert_compare_works(programs)
    assert_each_command_runs(programs)
